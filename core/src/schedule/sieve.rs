//! Which shapes might still start in a pass, whoever asks for them. It decides nothing: it only spares
//! a pass the queues for which [`Want::fit`] would say no. The property tests hold the two together.
//!
//! [`Want::fit`]: super::fit::Want::fit

use smallvec::SmallVec;

use super::board::Board;
use super::queue::Shape;
use crate::cluster::Node;
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::job::Request;
use crate::prelude::*;

pub(super) struct Sieve<'a> {
    /// By address, for looking up.
    left: Vec<&'a Shape>,
    /// After how many of the pass's decisions the waiting jobs were last allowed for.
    pub as_of: Option<usize>,
}

impl<'a> Sieve<'a> {
    pub fn new(shapes: impl Iterator<Item = &'a Shape>, board: &Board) -> Sieve<'a> {
        let free_cpus = (0..board.nodes.len()).map(|at| board.offer(at).room.0[CPUS]);
        let most = free_cpus.max().unwrap_or(0);
        let left = shapes.filter(|shape| i64::from(shape.request.cpus) <= most).collect();
        let mut sieve = Sieve { left, as_of: None };
        sieve.sift(board, |_, _| true);
        sieve.left.sort_unstable_by_key(|&shape| core::ptr::from_ref(shape));
        sieve
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    pub fn passes(&self, shape: &Shape) -> bool {
        self.left
            .binary_search_by_key(&core::ptr::from_ref(shape), |&other| core::ptr::from_ref(other))
            .is_ok()
    }

    /// Keeps the shapes for which enough nodes have room, and pass the further test.
    pub fn sift(&mut self, board: &Board, mut test: impl FnMut(usize, &Request) -> bool) {
        if self.is_empty() {
            return;
        }
        let each = board
            .nodes
            .iter()
            .enumerate()
            .map(|(at, node)| (cards_in(node, board.offer(at).room, true, |_| true), at));
        let mut nodes: SmallVec<[(i64, usize); 4]> =
            each.filter(|&(_, at)| board.offer(at).room.0[CPUS] > 0).collect();
        nodes.sort_unstable_by(|a, b| b.cmp(a));
        let has_walls = board.config.partitions.iter().any(|partition| partition.nodes.is_some());
        self.left.retain(|Shape { request, partitions }| {
            let is_open = |node: &Node| {
                request.allows_node(&node.name)
                    && request
                        .constraint
                        .as_ref()
                        .is_none_or(|wanted| wanted.is_met_by(&node.features))
                    && (!has_walls
                        || partitions
                            .iter()
                            .filter_map(|name| board.config.partition(name))
                            .any(|partition| partition.has_node(&node.name)))
            };
            let able =
                nodes.iter().take_while(|&&(cards, _)| cards >= i64::from(request.least_gpus()));
            let mut able = able.filter(|&&(_, at)| {
                might_fit(request, &board.nodes[at], board.offer(at).room)
                    && is_open(&board.nodes[at])
                    && test(at, request)
            });
            able.nth(request.nodes as usize - 1).is_some()
        });
    }
}

/// Leaves out limits, owners, and whom the node is closed to.
pub(super) fn might_fit(request: &Request, node: &Node, room: &Amounts) -> bool {
    let has = |slot: usize, wanted: u64| room.0[slot].max(0) as u64 >= wanted;
    has(CPUS, request.cpus.into())
        && has(MEM, request.host_memory().map_or(0, |size| size.0))
        && request
            .gres
            .iter()
            .all(|(name, &count)| node.gres_slot(name).is_some_and(|slot| has(slot, count.into())))
        && (request.gpus == 0
            || cards_in(node, room, request.share, |card| node.cards[card].info.suits(request))
                >= i64::from(request.least_gpus()))
}

fn cards_in(node: &Node, room: &Amounts, with_shared: bool, suits: impl Fn(usize) -> bool) -> i64 {
    let whole = node
        .first_of_each_class
        .iter()
        .map(|&card| (card, node.stock(room, node.cards[card].class)));
    let whole: i64 =
        whole.filter(|&(card, stock)| stock > 0 && suits(card)).map(|(_, stock)| stock).sum();
    whole
        + if with_shared {
            node.open_cards(room).filter(|&card| suits(card)).count() as i64
        } else {
            0
        }
}

//! Which queues might still start or preempt in a pass. It decides nothing: it only spares a pass
//! those for which [`PlacementRequest::fit`] would say no. The property tests hold the two together.
//!
//! [`PlacementRequest::fit`]: super::fit::PlacementRequest::fit

use smallvec::SmallVec;

use super::order::{Candidate, Turn};
use super::queue::{QueueKey, Shape};
use super::snapshot::PassSnapshot;
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::cluster::{Holding, Node};
use crate::job::{Request, Spec};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Span, Time};

pub(super) struct ShapeFilter<'a> {
    state: &'a State,
    /// The shapes that might start on what is free. By address, for looking up.
    pub with_room: Vec<&'a Shape>,
    pub allows_for_waiters: bool,
    /// For each kind of job that has been asked about.
    prospects: Vec<Prospect<'a>>,
    /// A group's queues are asked about in a row.
    last_asked: Option<(&'a Spec, usize)>,
    has_evictors: bool,
    any_has_victims: Option<bool>,
    /// The queues that have found neither room nor victims, each with its job's likely length.
    refused: Vec<(&'a QueueKey, Span)>,
    /// The number of the pass's decisions that it allows for.
    as_of: usize,
}

/// What the jobs of one account, QOS and list of partitions could have by preempting.
struct Prospect<'a> {
    like: &'a Spec,
    /// Each node with a possible victim, and its room without them all. For a job that needs cards,
    /// and for one that does not.
    rooms: [Vec<(usize, Amounts)>; 2],
}

impl<'a> ShapeFilter<'a> {
    pub fn new(state: &'a State, board: &PassSnapshot) -> ShapeFilter<'a> {
        let free_cpus = (0..board.nodes.len()).map(|at| board.offer(at).room.0[CPUS]);
        let (most, shapes) = (free_cpus.max().unwrap_or(0), state.jobs.queues.shapes());
        let mut sieve = ShapeFilter {
            state,
            with_room: shapes.filter(|shape| i64::from(shape.request.cpus) <= most).collect(),
            allows_for_waiters: false,
            prospects: Vec::new(),
            last_asked: None,
            has_evictors: board.config.has_evictors(),
            any_has_victims: None,
            refused: Vec::new(),
            as_of: board.decisions(),
        };
        sieve.sift(board, |_, _| true);
        sieve.with_room.sort_unstable_by_key(|&shape| core::ptr::from_ref(shape));
        sieve
    }

    /// A preemption or a reservation that moves can make room, so each decision calls for a new look.
    pub fn renew(&mut self, board: &PassSnapshot) {
        if self.as_of != board.decisions() {
            *self = ShapeFilter::new(self.state, board);
        }
    }

    pub fn is_empty(&mut self, board: &PassSnapshot) -> bool {
        if !self.with_room.is_empty() || !self.has_evictors {
            return self.with_room.is_empty();
        }
        let jobs = &self.state.jobs;
        let any = self.any_has_victims.unwrap_or_else(|| {
            jobs.queues.groups().any(|heads| {
                let Some(&(_, first)) = heads.keys().next() else { return false };
                let prospect = self.prospect(board, &jobs.record(first).spec);
                prospect.rooms.iter().any(|rooms| !rooms.is_empty())
                    && heads.values().any(|key| prospect.suits(board, &key.shape.request))
            })
        });
        !*self.any_has_victims.insert(any)
    }

    pub fn passes(&mut self, board: &PassSnapshot, next: Candidate<'a>) -> bool {
        (self.has_room(&next.key.shape) || (self.has_evictors && self.has_victims(board, next)))
            && !self.has_refused(board, next)
    }

    /// Notes that the job cannot start, and that no limit has a part in that. The same then goes for
    /// other users' jobs that are like it, unless a node tells users apart.
    pub fn note_refusal(&mut self, board: &PassSnapshot, turn: Turn<'a>) {
        let is_personal = |node: &Node| node.users.is_some() || node.desk.is_some();
        if turn.job.spec.partitions.len() == 1 && !board.nodes.iter().any(is_personal) {
            self.renew(board);
            // No reservation is planned on predictions while every job has a limit.
            let mut all = (0..board.nodes.len()).flat_map(|at| board.all_on(at));
            let is_predicted = all.any(|held| held.end == Time::NEVER);
            let likely =
                if is_predicted { board.length(&turn.job.spec).likely } else { Span::ZERO };
            self.refused.push((turn.key, likely));
        }
    }

    pub fn has_refused(
        &self,
        board: &PassSnapshot,
        Candidate { key, like, .. }: Candidate,
    ) -> bool {
        let mut alike = self.refused.iter().filter(|(refused, _)| refused.is_like(key));
        alike.any(|&(_, likely)| {
            likely == Span::ZERO || likely <= board.length_as(like, &key.shape.request).likely
        })
    }

    /// Owners are served on other terms than the line.
    pub fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    /// Whether any waiting job might fit the node if nothing ran there.
    pub fn is_wanted(&self, node: &Node) -> bool {
        self.state.jobs.queues.shapes().any(|shape| might_fit(&shape.request, node, &node.capacity))
    }

    pub fn has_room(&self, shape: &Shape) -> bool {
        let address = |shape: &Shape| core::ptr::from_ref(shape);
        self.with_room.binary_search_by_key(&address(shape), |other| address(other)).is_ok()
    }

    pub fn has_victims(&mut self, board: &PassSnapshot, next: Candidate<'a>) -> bool {
        self.renew(board);
        self.prospect(board, next.like).suits(board, &next.key.shape.request)
    }

    fn prospect(&mut self, board: &PassSnapshot, spec: &'a Spec) -> &Prospect<'a> {
        if let Some((_, nth)) = self.last_asked.filter(|&(last, _)| core::ptr::eq(last, spec)) {
            return &self.prospects[nth];
        }
        let known = self.prospects.iter().position(|Prospect { like, .. }| {
            (&like.account, &like.qos, &like.partitions)
                == (&spec.account, &spec.qos, &spec.partitions)
        });
        let nth = known.unwrap_or_else(|| {
            self.prospects.push(Prospect::of(board, spec));
            self.prospects.len() - 1
        });
        self.last_asked = Some((spec, nth));
        &self.prospects[nth]
    }

    /// Keeps the shapes for which enough nodes have room, and pass the further test.
    pub fn sift(&mut self, board: &PassSnapshot, mut test: impl FnMut(usize, &Request) -> bool) {
        if self.with_room.is_empty() {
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
        self.with_room.retain(|Shape { request, partitions }| {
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

impl<'a> Prospect<'a> {
    fn of(board: &PassSnapshot, like: &'a Spec) -> Prospect<'a> {
        let (config, mut rooms) = (board.config, [Vec::new(), Vec::new()]);
        let lineage = config.accounts.lineage(&like.account);
        let by_class =
            config.partitions_of(like).any(|partition| config.preempts_any(like, partition));
        for (at, node) in board.nodes.iter().enumerate() {
            let shares = || {
                (0..node.shares.len()).filter(|&nth| lineage.contains(&node.shares[nth].account))
            };
            if !by_class && shares().next().is_none() {
                continue;
            }
            let is_guest = |held: &Holding, share: usize| {
                board.is_leaving(held)
                    || !config.accounts.is_within(&held.spec.account, &node.shares[share].account)
            };
            let is_outranked = |held: &Holding| {
                let theirs = config.partition(&held.partition);
                by_class
                    && !board.tenancies[at].tenants.contains_key(&held.job)
                    && config.partitions_of(like).any(|own| {
                        theirs.is_some_and(|theirs| {
                            config.preempts((like, own), (&held.spec, theirs))
                        })
                    })
            };
            let has_cards_left = shares().any(|share| {
                let mut named = node.cards.iter().filter(|card| card.owner == Some(share));
                board.offer(at).unused[share].any_cards > 0
                    || named.any(|card| {
                        card.job.is_none_or(|job| is_guest(&node.holdings[&job], share))
                    })
            });
            let mut without: [Option<Amounts>; 2] = [None, None];
            for held in node.holdings.values() {
                let (outranked, guest) =
                    (is_outranked(held), shares().any(|share| is_guest(held, share)));
                for (room, may_reclaim) in without.iter_mut().zip([has_cards_left, true]) {
                    if outranked || (guest && may_reclaim) {
                        *room.get_or_insert_with(|| board.offer(at).room.clone()) += &held.take;
                    }
                }
            }
            for (rooms, room) in rooms.iter_mut().zip(without) {
                rooms.extend(room.map(|room| (at, room)));
            }
        }
        Prospect { like, rooms }
    }

    /// Of a job across nodes, it looks only for the part that preempts.
    fn suits(&self, board: &PassSnapshot, request: &Request) -> bool {
        let rooms = &self.rooms[usize::from(request.least_gpus() == 0)];
        rooms.iter().any(|(at, room)| might_fit(request, &board.nodes[*at], room))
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

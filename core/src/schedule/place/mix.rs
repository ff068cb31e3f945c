//! What the jobs that wait or run ask for, and how much a placement strands of what such jobs could
//! use. After Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), but for one thing: idle
//! cards count as usable only as far as the CPUs and memory beside them go.

use core::cmp::Reverse;

use crate::cluster::Node;
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::hardware::CardInfo;
use crate::job::{HostMemory, Job, Request, WHOLE_CARD};
use crate::prelude::*;

/// How many of the commonest requests count.
const MAX_REQUESTS: usize = 32;

/// Jobs with cards, counted by what they ask of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequestMix {
    counts: BTreeMap<Arc<Request>, i64>,
    ranked: BTreeSet<(Reverse<i64>, Arc<Request>)>,
}

/// One shared card, or all the whole cards of a class.
struct Idle<'a> {
    info: &'a CardInfo,
    count: i64,
    /// `None` for whole cards.
    left_mib: Option<i64>,
    thousandths: i64,
}

impl RequestMix {
    pub fn set(&mut self, job: &Job, present: bool) {
        let request = job.request();
        if request.gpus == 0 {
            return;
        }
        let need = Request {
            cpus: request.cpus,
            gpus: request.gpus_at(0),
            vram: request.vram,
            share: request.share,
            gpu_type: request.gpu_type.clone(),
            mem: request.host_memory().map(HostMemory::PerNode),
            ..Request::default()
        };
        let (need, old) = self.counts.remove_entry(&need).unwrap_or_else(|| (Arc::new(need), 0));
        self.ranked.remove(&(Reverse(old), need.clone()));
        let new = old + i64::from(job.count) * if present { 1 } else { -1 };
        if new > 0 {
            self.ranked.insert((Reverse(new), need.clone()));
            self.counts.insert(need, new);
        }
    }

    /// By how much less the node's cards would serve the mix with `take` gone from `room`.
    pub fn loss(&self, node: &Node, room: &Amounts, take: &Amounts) -> i64 {
        self.worth(node, room) - self.worth(node, &room.less(take))
    }

    fn worth(&self, node: &Node, room: &Amounts) -> i64 {
        let idle = idle_cards(node, room);
        let commonest = self.ranked.iter().take(if idle.is_empty() { 0 } else { MAX_REQUESTS });
        commonest.map(|(Reverse(count), need)| count * usable(need, &idle, room)).sum()
    }
}

fn idle_cards<'a>(node: &'a Node, room: &Amounts) -> Vec<Idle<'a>> {
    let whole = node.first_of_each_class.iter().map(|&at| {
        let card = &node.cards[at];
        let count = node.free_cards(room, node.cards[at].class);
        Idle { info: &card.info, count, left_mib: None, thousandths: count * WHOLE_CARD as i64 }
    });
    let shared = node.open_cards(room).map(|at| {
        let card = &node.cards[at];
        let left = card.shareable.0 as i64 - node.shared(room, at);
        let thousandths = left * WHOLE_CARD as i64 / card.info.vram.0.max(1) as i64;
        Idle { info: &card.info, count: 1, left_mib: Some(left), thousandths }
    });
    whole.chain(shared).filter(|idle| idle.thousandths > 0).collect()
}

/// The thousandths of a card that jobs with this need could use.
fn usable(need: &Request, idle: &[Idle], room: &Amounts) -> i64 {
    let has_room = |left: i64| need.slice().is_some_and(|size| size.0 as i64 <= left);
    let suiting =
        idle.iter().filter(|idle| idle.left_mib.is_none_or(has_room) && idle.info.suits(need));
    let (cards, all) =
        suiting.fold((0, 0), |(cards, all), idle| (cards + idle.count, all + idle.thousandths));
    let gpus = i64::from(need.gpus);
    let mem = need.host_memory().map_or(0, |size| size.0 as i64);
    let within = |most: i64, (have, each): (i64, i64)| {
        let reach = have.saturating_mul(gpus * WHOLE_CARD as i64);
        if each == 0 {
            most
        } else if have < each {
            0
        } else if reach < most.saturating_mul(each) {
            reach / each
        } else {
            most
        }
    };
    let beside = [(room[CPUS], need.cpus.into()), (room[MEM], mem)];
    if cards < gpus { 0 } else { beside.into_iter().fold(all, within) }
}

//! Whether a request fits a node, and which of several fits is best.
//!
//! [`fit`] is the only place that decides the first. Submission, the pass, reservations and `why`
//! differ only in the amounts that they offer it.

use crate::cluster::Node;
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::config::Placement;
use crate::job::Request;
use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    /// Positions in the node's `cards`, rising.
    pub cards: Vec<usize>,
    pub take: Amounts,
}

/// The first thing that is short, with how much of it there is. A greater misfit came closer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit<'a> {
    Features,
    Gpus(i64),
    Cpus(i64),
    Mem(i64),
    Gres(&'a str, i64),
}

/// What a node has to give.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub node: &'a Node,
    pub room: &'a Amounts,
    /// Which cards cannot be had, for a start now. A plan for later counts cards by class, and
    /// leaves this `None`.
    pub taken: Option<&'a [bool]>,
}

impl<'a> Offer<'a> {
    pub fn later(node: &'a Node, room: &'a Amounts) -> Offer<'a> {
        Offer { node, room, taken: None }
    }
}

pub(crate) fn fit<'a>(
    request: &'a Request,
    offer: Offer,
    placement: Placement,
) -> Result<Fit, Misfit<'a>> {
    let Offer { node, room, .. } = offer;
    if request.constraint.as_ref().is_some_and(|wanted| !wanted.is_met_by(&node.features)) {
        return Err(Misfit::Features);
    }
    let cards = choose_cards(request, offer, placement)?;
    if room.0[CPUS] < request.cpus.into() {
        return Err(Misfit::Cpus(room.0[CPUS].max(0)));
    }
    if request.host_memory().is_some_and(|size| room.0[MEM].max(0) < size.0 as i64) {
        return Err(Misfit::Mem(room.0[MEM].max(0)));
    }
    for (name, &count) in &request.gres {
        let have = node.gres_slot(name).map_or(0, |slot| room.0[slot].max(0));
        if have < count.into() {
            return Err(Misfit::Gres(name, have));
        }
    }
    Ok(Fit { take: node.take(request, &cards), cards })
}

fn choose_cards(
    request: &Request,
    Offer { node, room, taken }: Offer,
    placement: Placement,
) -> Result<Vec<usize>, Misfit<'static>> {
    let mut chosen: Vec<usize> = Vec::new();
    for (by_index, &by_size) in node.smallest_first.iter().enumerate() {
        if chosen.len() == request.gpus as usize {
            break;
        }
        let at = if placement == Placement::FirstFit { by_index } else { by_size };
        let card = &node.cards[at];
        if taken.is_some_and(|taken| taken[at]) {
            continue;
        }
        let of_class = chosen.iter().filter(|&&other| node.cards[other].class == card.class);
        if (of_class.count() as i64) < room.0[card.class] && card.info.suits(request) {
            chosen.push(at);
        }
    }
    if chosen.len() < request.gpus as usize {
        return Err(Misfit::Gpus(chosen.len() as i64));
    }
    chosen.sort_unstable();
    Ok(chosen)
}

/// Ranks fits on different nodes; the lowest wins, and ties go to the first node by name.
pub(crate) type Score = [i64; 6];

/// `free` is what the node has before the job takes its part.
pub(crate) fn score(node: &Node, free: &Amounts, fit: &Fit, placement: Placement) -> Score {
    let (gpus, cpus) = (node.gpus_in(free), free.0[CPUS]);
    match placement {
        Placement::FirstFit => Score::default(),
        Placement::Spread => {
            let used = |free: i64, all: i64| (all - free) * 1_000_000 / all.max(1);
            let gpus_used = used(gpus, node.gpus_in(&node.capacity));
            let cpus_used = used(cpus, node.capacity.0[CPUS]);
            match fit.cards.len() {
                0 => [cpus_used, -cpus, gpus_used, 0, 0, 0],
                _ => [gpus_used, -gpus, cpus_used, 0, 0, 0],
            }
        }
        Placement::Pack => {
            let sizes = fit.cards.iter().map(|&card| node.cards[card].info.vram.0 as i64);
            let (gpus_left, cpus_left) = (gpus - fit.cards.len() as i64, cpus - fit.take.0[CPUS]);
            // A free card is of no use without a CPU and some memory beside it.
            let usable = if free.0[MEM] > fit.take.0[MEM] { cpus_left } else { 0 };
            let stranded = (gpus_left - usable).max(0);
            let largest = sizes.clone().max().unwrap_or(0);
            [largest, sizes.sum(), node.weight.into(), stranded, gpus_left, cpus_left]
        }
    }
}

//! Whether a job fits a node.
//!
//! [`PlacementRequest::fit`] is the only place that decides that. Submission, the pass,
//! reservations, preemption and `why` differ only in what they offer it. [`might_fit`] is a cheaper
//! test that may wrongly say yes, and never wrongly says no.

use super::limits::Cap;
use super::mix::RequestMix;
use super::ownership::{Allowances, Ownership};
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::cluster::{Node, OwnedAmounts};
use crate::config::{Config, Partition, Placement};
use crate::hardware::CardInfo;
use crate::job::{Request, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};

/// What a job asks of its next node, on the terms that hold for it in one partition.
#[derive(Clone)]
pub(crate) struct PlacementRequest<'a> {
    pub config: &'a Config,
    pub spec: &'a Arc<Spec>,
    pub partition: &'a Partition,
    pub strategy: Placement,
    /// The job's account and those above it, whose shares count as its own.
    pub lineage: &'a [Name],
    pub may_borrow: bool,
    /// The job may take only its own cards; or, if it needs none, only its own CPUs and memory.
    pub own_only: bool,
    /// False for the question whether the job could ever run, since bookings come and go.
    pub heeds_bookings: bool,
    /// How long the job may wait on a claim before it starts, if it preempts.
    pub delay: Option<Span>,
    pub caps: Vec<Cap<'a>>,
    /// The UUIDs of cards that are kept for another owner for now.
    pub barred: Vec<&'a Name>,
    /// The nodes of the job's earlier parts.
    pub placed: Vec<Name>,
    /// The job takes the first node that will do, whatever the strategy.
    pub unscored: bool,
    /// The jobs that `pack` leaves room for.
    pub mix: Option<&'a RequestMix>,
}

/// What a node has to give.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub node: &'a Node,
    pub room: &'a Amounts,
    /// Which cards cannot be had, for a start now. A plan for later counts cards by class, and
    /// leaves this `None`.
    pub taken: Option<&'a [bool]>,
    /// By share, what its owner is not using.
    pub unused: &'a [OwnedAmounts],
    /// When the job would start, as [`Node::closure`] takes it.
    pub start: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    /// Positions in the node's `cards`, rising.
    pub cards: Vec<usize>,
    pub take: Amounts,
    /// How many of the cards belong to the job's account, and how many to another.
    pub owned: u32,
    pub borrowed: u32,
}

/// The first thing that is short, with how much of it there is. A greater misfit came closer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit<'a> {
    Partition,
    Features,
    Gpus(i64),
    Cpus(i64),
    Mem(i64),
    Gres(&'a str, i64),
    Closed,
}

impl Fit {
    pub fn infos<'n>(&self, node: &'n Node) -> impl Iterator<Item = &'n CardInfo> {
        self.cards.iter().map(|&at| &node.cards[at].info)
    }
}

impl<'a> Offer<'a> {
    /// An offer for a time when the owners use none of their shares.
    pub fn later(node: &'a Node, room: &'a Amounts) -> Offer<'a> {
        Offer { node, room, taken: None, unused: &node.allowances, start: None }
    }

    /// All that the node could give at `start`.
    pub fn idle(node: &'a Node, start: Time) -> Offer<'a> {
        Offer { start: Some(start), ..Offer::later(node, &node.capacity) }
    }

    /// How many of the offered cards have no named owner.
    fn unnamed_cards(&self) -> i64 {
        let classes = self.node.unnamed_classes.iter();
        classes.map(|&class| self.node.free_cards(self.room, class).max(0)).sum()
    }
}

impl<'a> PlacementRequest<'a> {
    /// A request without limits, kept cards or other people's bookings.
    pub fn new(config: &'a Config, spec: &'a Arc<Spec>, partition: &'a Partition) -> Self {
        PlacementRequest {
            config,
            spec,
            partition,
            strategy: config.scheduler.placement,
            lineage: config.accounts.lineage(&spec.account),
            may_borrow: spec.requeueable,
            own_only: spec.request.booking.is_some(),
            heeds_bookings: false,
            delay: None,
            caps: Vec::new(),
            barred: Vec::new(),
            placed: Vec::new(),
            unscored: false,
            mix: None,
        }
    }

    /// The same job, taking only what its account owns.
    pub fn only_own(&self) -> PlacementRequest<'a> {
        PlacementRequest { own_only: true, ..self.clone() }
    }

    pub fn heeding_bookings(&self) -> PlacementRequest<'a> {
        PlacementRequest { heeds_bookings: true, ..self.clone() }
    }

    /// The same job, starting on a claim within this time.
    pub fn after(&self, grace: Span) -> PlacementRequest<'a> {
        PlacementRequest { delay: Some(Span(grace.0 + 1)), ..self.clone() }
    }

    /// The same job, leaving alone what other accounts own.
    pub fn without_borrowing(&self) -> PlacementRequest<'a> {
        PlacementRequest { may_borrow: false, ..self.clone() }
    }

    /// Whether the CPUs and memory that the job asks of the node are within this much of a share.
    pub fn is_within(&self, node: &Node, allowance: OwnedAmounts) -> bool {
        let asked = node.take(self.request(), &[]);
        asked[CPUS] <= allowance.cpus && asked[MEM] <= allowance.mem
    }

    pub fn request(&self) -> &'a Request {
        &self.spec.request
    }

    pub fn gpus(&self) -> u32 {
        self.request().gpus_at(self.placed.len() as u32)
    }

    /// Whether the job would fit if the node were idle and had this much.
    pub fn fits_in(&self, node: &Node, room: &Amounts) -> bool {
        self.fit(Offer::later(node, room)).is_ok()
    }

    /// [`PlacementRequest::fit`] for callers that need no reason. It first rules out the many offers
    /// that plainly have too few cards or CPUs.
    pub fn try_fit(&self, offer: Offer) -> Option<Fit> {
        let request = self.request();
        if offer.room[CPUS] < request.cpus.into()
            || cards_in(offer.node, offer.room, request.share, |_| true) < self.gpus().into()
        {
            return None;
        }
        self.fit(offer).ok()
    }

    pub fn fit(&self, offer: Offer) -> Result<Fit, Misfit<'a>> {
        let Offer { node, room, .. } = offer;
        let request = self.request();
        if !self.partition.has_node(&node.name)
            || !request.allows_node(&node.name)
            || self.placed.contains(&node.name)
            || !self.has_its_booking(node)
        {
            return Err(Misfit::Partition);
        }
        if !has_features(node, request) {
            return Err(Misfit::Features);
        }
        let Allowances { own, lent, barred } = self.allowances(offer);
        let unnamed = if node.shares.is_empty() { i64::MAX } else { offer.unnamed_cards() };
        let most_unnamed = available(unnamed, own.any_cards, barred.any_cards, self.own_only);
        let cards = self.choose_cards(offer, most_unnamed)?;
        let own_only = self.own_only && cards.is_empty() && self.heeds_bookings;
        let cpus = available(room[CPUS], own.cpus, barred.cpus, own_only);
        let take = node.take(request, &cards);
        if cpus < take[CPUS] {
            return Err(Misfit::Cpus(cpus));
        }
        let mem = available(room[MEM], own.mem, barred.mem, own_only);
        if mem < take[MEM] || !node.has_memory_for(request) {
            return Err(Misfit::Mem(mem));
        }
        for (name, &count) in &request.gres {
            let have = node.gres_slot(name).map_or(0, |slot| room.0[slot].max(0));
            if have < count.into() {
                return Err(Misfit::Gres(name, have));
            }
        }
        if node.closed_reason(self.spec, offer.start).is_some() {
            return Err(Misfit::Closed);
        }
        let count = |ownership: Ownership| {
            cards
                .iter()
                .filter(|&&at| self.ownership(node, &node.cards[at], offer.start) == ownership)
                .count() as i64
        };
        let by_count = count(Ownership::Unnamed).min(own.any_cards);
        let beyond_spare = count(Ownership::Unnamed) - (unnamed - lent.any_cards).max(by_count);
        let (owned, borrowed) =
            (count(Ownership::Own) + by_count, count(Ownership::Other) + beyond_spare.max(0));
        debug_assert_eq!(cards.len(), self.gpus() as usize);
        Ok(Fit { take, cards, owned: owned as u32, borrowed: borrowed as u32 })
    }

    fn has_its_booking(&self, node: &Node) -> bool {
        let Some(name) = &self.request().booking else { return true };
        let mut bookings = node.cards.iter().flat_map(|card| &card.bookings);
        bookings.any(|&nth| self.config.bookings[nth].name == *name)
    }
}

/// How much a job may take of a resource of which `room` is free, `own` its own, and `barred` to be
/// left to other owners.
fn available(room: i64, own: i64, barred: i64, own_only: bool) -> i64 {
    let amount = if own_only { room.min(own) } else { (room - barred).max(room.min(own)) };
    amount.max(0)
}

/// Looks only at amounts. Limits, owners, and whom the node is closed to are left out.
pub(crate) fn might_fit(request: &Request, node: &Node, room: &Amounts) -> bool {
    let has = |slot: usize, wanted: u64| room.0[slot].max(0) as u64 >= wanted;
    let has_gres = |name, count: u32| node.gres_slot(name).is_some_and(|at| has(at, count.into()));
    has(CPUS, request.cpus.into())
        && has(MEM, node.memory_taken(request) as u64)
        && node.has_memory_for(request)
        && request.gres.iter().all(|(name, &count)| has_gres(name, count))
        && (request.gpus == 0
            || cards_in(node, room, request.share, |card| node.cards[card].info.suits(request))
                >= i64::from(request.min_gpus_per_node()))
}

/// How many suitable cards `room` has idle, and if `with_shared`, partly used.
pub(crate) fn cards_in(
    node: &Node,
    room: &Amounts,
    with_shared: bool,
    suits: impl Fn(usize) -> bool,
) -> i64 {
    let free = |&card: &usize| (card, node.free_cards(room, node.cards[card].class));
    let classes = node.first_of_each_class.iter().map(free);
    let suitable = classes.filter(|&(card, free)| free > 0 && suits(card));
    let whole: i64 = suitable.map(|(_, free)| free).sum();
    let shared = || node.open_cards(room).filter(|&card| suits(card)).count() as i64;
    if with_shared { whole + shared() } else { whole }
}

pub(crate) fn has_features(node: &Node, request: &Request) -> bool {
    request.constraint.as_ref().is_none_or(|wanted| wanted.is_met_by(&node.features))
}

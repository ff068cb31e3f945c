//! Whether a job fits a node, and which of several fits is best.
//!
//! [`PlacementRequest::fit`] is the only place that decides the first. Submission, the pass, reservations,
//! preemption and `why` differ only in what they offer it.

use super::cards::Title;
use super::limits::Cap;
use super::mix::Mix;
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::cluster::{Allowance, Node};
use crate::config::{Config, Partition, Placement};
use crate::job::{Request, Spec};
use crate::prelude::*;
use crate::units::Time;

/// What a job wants of its next node, on the terms that hold for it in one partition.
#[derive(Clone)]
pub(crate) struct PlacementRequest<'a> {
    pub spec: &'a Arc<Spec>,
    pub partition: &'a Partition,
    pub placement: Placement,
    /// Its account and those above it: the owners whose shares are its own.
    pub lineage: &'a [Name],
    pub may_borrow: bool,
    /// It may take only its own cards; or, if it needs none, only its own CPUs and memory.
    pub own_only: bool,
    pub caps: Vec<Cap<'a>>,
    /// The UUIDs of cards that are kept for another owner for now.
    pub barred: Vec<&'a Name>,
    /// The nodes of its earlier parts.
    pub placed: Vec<Name>,
    /// It takes the first node that will do, whatever the placement.
    pub unscored: bool,
    /// Whom `pack` leaves room for.
    pub mix: Option<&'a Mix>,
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
    pub unused: &'a [Allowance],
    /// As for [`Node::closure`].
    pub start: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    /// Positions in the node's `cards`, rising.
    pub cards: Vec<usize>,
    pub take: Amounts,
    /// How many of the cards are its own account's, and how many another's.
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

/// Ranks fits on different nodes; the lowest wins, and ties go to the first node by name.
pub(crate) type Score = [i64; 11];

impl<'a> Offer<'a> {
    /// For a time when the owners use none of their shares.
    pub fn later(node: &'a Node, room: &'a Amounts) -> Offer<'a> {
        Offer { node, room, taken: None, unused: &node.allowances, start: None }
    }

    /// All that the node could give at `start`.
    pub fn idle(node: &'a Node, start: Time) -> Offer<'a> {
        Offer { start: Some(start), ..Offer::later(node, &node.capacity) }
    }

    /// How many of its cards have no named owner.
    fn unnamed_cards(&self) -> i64 {
        self.node
            .unnamed_classes
            .iter()
            .map(|&class| self.node.stock(self.room, class).max(0))
            .sum()
    }
}

impl<'a> PlacementRequest<'a> {
    /// Without limits or kept cards.
    pub fn new(
        config: &'a Config,
        spec: &'a Arc<Spec>,
        partition: &'a Partition,
    ) -> PlacementRequest<'a> {
        PlacementRequest {
            spec,
            partition,
            placement: config.scheduler.placement,
            lineage: config.accounts.lineage(&spec.account),
            may_borrow: spec.requeueable,
            own_only: false,
            caps: Vec::new(),
            barred: Vec::new(),
            placed: Vec::new(),
            unscored: false,
            mix: None,
        }
    }

    pub fn request(&self) -> &'a Request {
        &self.spec.request
    }

    pub fn gpus(&self) -> u32 {
        self.request().gpus_at(self.placed.len() as u32)
    }

    pub fn owns(&self, node: &Node, share: usize) -> bool {
        self.lineage.contains(&node.shares[share].account)
    }

    /// Its own shares of the node, its nearest account's first.
    pub fn shares(&self, node: &Node) -> impl Iterator<Item = usize> + Clone {
        self.lineage
            .iter()
            .filter_map(|account| node.shares.iter().position(|share| share.account == *account))
    }

    /// Whether it would fit if the node were idle and had this much.
    pub fn fits_in(&self, node: &Node, room: &Amounts) -> bool {
        self.fit(Offer::later(node, room)).is_ok()
    }

    /// [`PlacementRequest::fit`] for those who need no reason. Most offers plainly have too few cards or CPUs.
    pub fn try_fit(&self, offer: Offer) -> Option<Fit> {
        let (Offer { node, room, .. }, request) = (offer, self.request());
        let has_cards = || {
            let classes = node.first_of_each_class.iter().map(|&card| node.cards[card].class);
            let whole: i64 = classes.map(|class| node.stock(room, class).max(0)).sum();
            let open = if request.share { node.open_cards(room).count() as i64 } else { 0 };
            whole + open >= self.gpus().into()
        };
        if room.0[CPUS] < request.cpus.into() || !has_cards() { None } else { self.fit(offer).ok() }
    }

    pub fn fit(&self, offer: Offer) -> Result<Fit, Misfit<'a>> {
        let (Offer { node, room, .. }, request) = (offer, self.request());
        if !self.partition.has_node(&node.name)
            || !request.allows_node(&node.name)
            || self.placed.contains(&node.name)
        {
            return Err(Misfit::Partition);
        }
        if request.constraint.as_ref().is_some_and(|wanted| !wanted.is_met_by(&node.features)) {
            return Err(Misfit::Features);
        }
        let (own, lent) = self.allowances(offer);
        let unnamed = if node.shares.is_empty() { i64::MAX } else { offer.unnamed_cards() };
        let cards = self.choose_cards(
            offer,
            self.reach(unnamed, own.any_cards, lent.any_cards, self.own_only),
        )?;
        let own_only = self.own_only && cards.is_empty();
        let cpus = self.reach(room.0[CPUS], own.cpus, lent.cpus, own_only);
        let take = node.take(request, &cards);
        if cpus < take.0[CPUS] {
            return Err(Misfit::Cpus(cpus));
        }
        let mem = self.reach(room.0[MEM], own.mem, lent.mem, own_only);
        if mem < take.0[MEM] {
            return Err(Misfit::Mem(mem));
        }
        for (name, &count) in &request.gres {
            let have = node.gres_slot(name).map_or(0, |slot| room.0[slot].max(0));
            if have < count.into() {
                return Err(Misfit::Gres(name, have));
            }
        }
        if node.closure(self.spec, offer.start).is_some() {
            return Err(Misfit::Closed);
        }
        let count = |title: Title| {
            cards.iter().filter(|&&at| self.title(node, &node.cards[at]) == title).count() as i64
        };
        let by_count = count(Title::Unnamed).min(own.any_cards);
        let beyond_spare = count(Title::Unnamed) - (unnamed - lent.any_cards).max(by_count);
        let (owned, borrowed) =
            (count(Title::Own) + by_count, count(Title::Other) + beyond_spare.max(0));
        Ok(Fit { take, cards, owned: owned as u32, borrowed: borrowed as u32 })
    }

    /// `offer` is what the node has before the job takes its part. A lone node needs no score.
    pub fn score(&self, nodes: &[Node], offer: Offer, fit: &Fit) -> Score {
        if nodes.len() == 1 || self.unscored {
            return Score::default();
        }
        let (node, free) = (offer.node, offer.room);
        let (gpus, cpus) = (node.gpus_in(free), free.0[CPUS]);
        match self.placement {
            Placement::FirstFit => Score::default(),
            Placement::Spread => {
                let used = |free: i64, all: i64| (all - free) * 1_000_000 / all.max(1);
                let gpus_used = used(gpus, node.gpus_in(&node.capacity));
                let cpus_used = used(cpus, node.capacity.0[CPUS]);
                match fit.cards.len() {
                    0 => [cpus_used, -cpus, gpus_used, 0, 0, 0, 0, 0, 0, 0, 0],
                    _ => [gpus_used, -gpus, cpus_used, 0, 0, 0, 0, 0, 0, 0, 0],
                }
            }
            Placement::Pack => {
                let sizes = fit.cards.iter().map(|&card| node.cards[card].info.vram.0 as i64);
                let opened =
                    fit.cards.iter().filter(|&&card| node.shared(free, card) <= 0).count() as i64;
                let (gpus_left, cpus_left) = (gpus - opened, cpus - fit.take.0[CPUS]);
                // A free card is of no use without a CPU and some memory beside it.
                let usable = if free.0[MEM] > fit.take.0[MEM] { cpus_left } else { 0 };
                let stranded = (gpus_left - usable).max(0);
                let borrows_cpus =
                    fit.cards.is_empty() && cpus_left < self.allowances(offer).1.cpus;
                let (borrowed, owned) =
                    (i64::from(fit.borrowed) + i64::from(borrows_cpus), i64::from(fit.owned));
                let largest = sizes.clone().max().unwrap_or(0);
                [
                    borrowed,
                    -owned,
                    largest,
                    sizes.sum(),
                    node.weight.into(),
                    opened,
                    self.looseness(offer, &fit.cards),
                    stranded,
                    self.mix.map_or(0, |mix| mix.loss(node, free, &fit.take)),
                    gpus_left,
                    cpus_left,
                ]
            }
        }
    }

    /// What is unused of its own shares, and of other owners'.
    fn allowances(&self, offer: Offer) -> (Allowance, Allowance) {
        offer.unused.iter().enumerate().fold(
            Default::default(),
            |(own, lent): (Allowance, Allowance), (share, &unused)| {
                if self.owns(offer.node, share) {
                    (own.plus(unused), lent)
                } else {
                    (own, lent.plus(unused))
                }
            },
        )
    }

    /// How much it may take of something of which `room` is free, `own` its own and `lent` others'.
    fn reach(&self, room: i64, own: i64, lent: i64, own_only: bool) -> i64 {
        let reach = match (own_only, self.may_borrow) {
            (true, _) => room.min(own),
            (false, true) => room,
            (false, false) => (room - lent).max(room.min(own)),
        };
        reach.max(0)
    }
}

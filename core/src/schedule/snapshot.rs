//! A pass's working copy of the cluster: what is free once its decisions so far are carried out.

use super::predict::Predictor;
use super::reserve::timeline::Timeline;
use super::{Budgets, Inputs, LimitUsage, Offer, PlacementRequest, Reserved, Start};
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node, OwnedAmounts, Share, ShareUsage};
use crate::config::Config;
use crate::job::{JobId, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};

pub(crate) struct PassSnapshot<'a> {
    pub inputs: Inputs<'a>,
    pub config: &'a Config,
    pub nodes: &'a [Node],
    pub now: Time,
    /// Only under `predict`.
    pub predictor: Option<Predictor<'a>>,
    free: Vec<Amounts>,
    taken: Vec<Vec<bool>>,
    pub share_usages: Vec<ShareUsage>,
    pub limit_usage: LimitUsage,
    pub budgets: Budgets,
    /// The starts of this pass in the order made, each with its node. A job's parts lie together,
    /// here and in `claims`.
    pub started: Vec<(usize, Holding)>,
    pub claims: Vec<Claimed>,
}

/// What a preemptor will hold once the jobs that are stopping on its node have gone.
pub(crate) struct Claimed {
    pub node: usize,
    pub holding: Holding,
    /// The part of the holding that is free already, and is kept from everyone else.
    pub withheld: Amounts,
    pub as_owner: bool,
    /// For a claim that this pass makes, the jobs to stop.
    pub victims: Option<Vec<JobId>>,
}

/// What a node could give beside some jobs.
pub(crate) struct Vacancy<'a> {
    pub node: &'a Node,
    room: Amounts,
    pub taken: Vec<bool>,
    unused: Vec<OwnedAmounts>,
    now: Time,
}

impl Vacancy<'_> {
    pub fn offer(&self) -> Offer<'_> {
        let Vacancy { node, room, taken, unused, now } = self;
        Offer { node, room, taken: Some(taken), unused, start: Some(*now) }
    }
}

impl<'a> PassSnapshot<'a> {
    pub fn new(inputs: Inputs<'a>, now: Time) -> PassSnapshot<'a> {
        let config = inputs.config;
        let nodes = inputs.nodes();
        let taken = |node: &Node| {
            node.cards.iter().map(|card| card.job.is_some() || card.set_aside.is_some()).collect()
        };
        let usage = |node: &Node| ShareUsage::of(node, node.holdings.values(), config);
        let budgets = Budgets::at(inputs, now);

        PassSnapshot {
            inputs,
            config,
            nodes,
            now,
            predictor: inputs.predictor(now),
            free: nodes.iter().map(|node| node.free.clone()).collect(),
            taken: nodes.iter().map(taken).collect(),
            share_usages: nodes.iter().map(usage).collect(),
            limit_usage: LimitUsage::of_running(config, nodes).with_budgets(&budgets),
            budgets,
            started: Vec::new(),
            claims: Vec::new(),
        }
    }

    /// What the node could give to a job that starts now.
    pub fn offer(&self, node: usize) -> Offer<'_> {
        Offer {
            node: &self.nodes[node],
            room: &self.free[node],
            taken: Some(&self.taken[node]),
            unused: &self.share_usages[node].unused,
            start: Some(self.now),
        }
    }

    /// A copy of [`PassSnapshot::offer`].
    pub fn vacancy(&self, at: usize) -> Vacancy<'a> {
        let (room, taken) = (self.free[at].clone(), self.taken[at].clone());
        let unused = self.share_usages[at].unused.clone();
        Vacancy { node: &self.nodes[at], room, taken, unused, now: self.now }
    }

    /// What the node could give once some jobs have gone and every claim has started.
    pub fn vacancy_without(&self, at: usize, goes: impl Fn(&Holding) -> bool) -> Vacancy<'a> {
        let node = &self.nodes[at];
        let staying = || self.all_on(at).filter(|held| !goes(held));
        let mut room = node.capacity.clone();
        let mut taken: Vec<bool> = node.cards.iter().map(|card| card.set_aside.is_some()).collect();
        for held in staying() {
            room -= &held.take;
            for &card in &held.cards {
                taken[card] |= !held.spec.request.share;
            }
        }
        let unused = ShareUsage::of(node, staying(), self.config).unused;
        Vacancy { node, room, taken, unused, now: self.now }
    }

    /// Whether the job could start now if nobody else were waiting.
    pub fn has_room(&self, placement: &PlacementRequest) -> bool {
        placement.fits_among(self.nodes, |node| self.offer(node))
    }

    /// The holdings of the jobs that run on the node, or start there in this pass.
    pub fn holdings(&self, node: usize) -> impl Iterator<Item = &Holding> {
        let started = self.started.iter().filter(move |(on, _)| *on == node);
        self.nodes[node].holdings.values().chain(started.map(|(_, holding)| holding))
    }

    pub fn claims_on(&self, node: usize) -> impl Iterator<Item = &Claimed> {
        self.claims.iter().filter(move |claim| claim.node == node)
    }

    /// What runs, starts or has a claim on the node.
    pub fn all_on(&self, node: usize) -> impl Iterator<Item = &Holding> {
        self.holdings(node).chain(self.claims_on(node).map(|claim| &claim.holding))
    }

    /// [`PassSnapshot::all_on`] for every node, each holding with its node.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Holding)> {
        (0..self.nodes.len()).flat_map(|at| self.all_on(at).map(move |held| (at, held)))
    }

    /// What ran before this pass.
    pub fn running(&self) -> impl Iterator<Item = &Holding> {
        self.nodes.iter().flat_map(|node| node.holdings.values())
    }

    /// Whether the job is not one of those whose share this is.
    pub fn is_guest(&self, spec: &Spec, share: &Share) -> bool {
        !share.includes(self.config, spec)
    }

    /// The jobs that are not running yet, but start in this pass or have a claim.
    pub fn coming(&self) -> impl Iterator<Item = &Holding> {
        let started = self.started.iter().map(|(_, held)| held);
        started.chain(self.claims.iter().map(|claim| &claim.holding)).filter(|held| held.rank == 0)
    }

    pub fn is_coming(&self, job: JobId) -> bool {
        self.coming().any(|held| held.job == job)
    }

    pub fn starts(&self, job: JobId) -> bool {
        self.started.iter().any(|(_, held)| held.job == job)
    }

    /// What each claim sets aside, and when the last job in its way must have gone.
    pub fn reserved_by_claims(&self) -> impl Iterator<Item = Reserved> {
        self.claims.iter().map(|Claimed { node, holding, .. }| {
            let leaving = self.holdings(*node).filter(|held| self.is_leaving(held));
            Reserved {
                job: holding.job,
                node: *node,
                take: holding.take.clone(),
                cards: holding.cards.clone(),
                start: Start::At(leaving.map(|held| self.end_of(held)).fold(self.now, Time::max)),
            }
        })
    }

    /// Whether a job was told to stop, before this pass or in it.
    pub fn is_leaving(&self, held: &Holding) -> bool {
        let mut victims = self.claims.iter().flat_map(|claim| &claim.victims).flatten();
        held.stopped.is_some() || victims.any(|&victim| victim == held.job)
    }

    /// Whether a job would be leaving if these victims were stopped too.
    pub fn leaves_with(&self, held: &Holding, victims: &[JobId]) -> bool {
        self.is_leaving(held) || victims.contains(&held.job)
    }

    /// The first moment at which a job that is stopped now has surely gone.
    pub fn after_grace(&self) -> Time {
        self.now + self.config.scheduler.grace + Span(1)
    }

    /// What limits will have in use once some jobs have gone and every claim has started.
    pub fn limit_usage_without(&self, goes: impl Fn(&Holding) -> bool) -> LimitUsage {
        let staying = self.all().filter(|(_, held)| !goes(held));
        LimitUsage::of(self.config, staying.map(|(at, held)| (&self.nodes[at], held)))
            .with_budgets(&self.budgets)
    }

    /// When a running job should be gone. A job that is past its limit is in its grace, and could
    /// end at any moment.
    pub fn end_of(&self, held: &Holding) -> Time {
        let grace = self.config.scheduler.grace;
        let end = if self.is_leaving(held) { held.end.min(self.now + grace) } else { held.end };
        end.max(self.now + Span(1))
    }

    /// What the node has free over time, if its jobs end and its claims last as these say.
    pub fn timeline(
        &self,
        at: usize,
        end: impl Fn(&Holding) -> Time,
        length: impl Fn(&Spec) -> Option<Span>,
    ) -> Timeline {
        let end = |held: &Holding| end(held).max(self.now + Span(1));
        let ends = self.holdings(at).map(|held| (end(held), &held.take));
        let mut timeline = Timeline::new(self.now, &self.free[at], ends.collect());
        for Claimed { holding, withheld, .. } in self.claims_on(at) {
            let leaving = self.holdings(at).filter(|held| self.is_leaving(held));
            let ready = leaving.map(end).max().unwrap_or(self.now);
            timeline.release(ready, Time::NEVER, withheld);
            timeline.hold(ready, ready.after_limit(length(&holding.spec)), &holding.take);
        }
        timeline
    }

    /// Grows whenever anything is booked.
    pub fn decisions(&self) -> usize {
        self.started.len() + self.claims.len()
    }

    /// Whether the pass has started a job or made a claim.
    pub fn has_decided(&self) -> bool {
        !self.started.is_empty() || self.claims.iter().any(|claim| claim.victims.is_some())
    }

    /// The next place on its account's share of the node, if a new holding would be on that share.
    pub fn seniority_for(&self, node: usize, new: &Holding) -> Option<u32> {
        let with_it = self.all_on(node).chain([new]);
        let share_usage = ShareUsage::of(&self.nodes[node], with_it, self.config);
        share_usage.owner_jobs.get(&new.job)?;
        let last = self.all_on(node).filter_map(|held| held.seniority).max();
        Some(last.map_or(0, |last| last.saturating_add(1)))
    }

    pub fn start(&mut self, node: usize, holding: Holding) {
        debug_assert!(holding.cards.iter().all(|&card| !self.taken[node][card]), "given twice");
        self.book(node, &holding, &holding.take);
        self.started.push((node, holding));
        self.review_share_usage(node);
    }

    pub fn claim(
        &mut self,
        node: usize,
        holding: Holding,
        made: Time,
        as_owner: bool,
        victims: Option<Vec<JobId>>,
    ) {
        let goes = |held: &Holding| match &victims {
            Some(victims) => self.leaves_with(held, victims),
            None => held.stopped.is_some_and(|since| since <= made),
        };
        let withheld = self.withholding(node, holding.take.clone(), &holding.cards, goes);
        self.book(node, &holding, &withheld);
        self.claims.push(Claimed { node, holding, withheld, as_owner, victims });
        self.review_share_usage(node);
    }

    /// The part of a claim that must come out of what is free now, since the jobs that go will not
    /// give it back.
    pub fn withholding(
        &self,
        node: usize,
        mut take: Amounts,
        cards: &[usize],
        goes: impl Fn(&Holding) -> bool,
    ) -> Amounts {
        let host = &self.nodes[node];
        let is_whole = cards.iter().all(|&card| host.shared(&take, card) == 0);
        let mut coming_back = Amounts::zero(take.0.len());
        for held in host.holdings.values().filter(|held| goes(held)) {
            coming_back += &held.take;
        }
        for earlier in self.claims_on(node) {
            coming_back -= &earlier.holding.take.less(&earlier.withheld);
        }
        for (part, &back) in take.0.iter_mut().zip(&coming_back.0) {
            *part = (*part - back.max(0)).max(0);
        }
        for card in &host.cards {
            take.0[card.class] = 0;
        }
        // A card that is taken, or that a claim to all of it finds open, is out of the stock already.
        for &card in cards {
            if self.taken[node][card] {
                host.clear_slot(&mut take, card);
            } else if is_whole && host.shared(&self.free[node], card) <= 0 {
                take.0[host.cards[card].class] += 1;
            }
        }
        take
    }

    fn book(&mut self, node: usize, holding: &Holding, now_taken: &Amounts) {
        self.free[node] -= now_taken;
        for &card in &holding.cards {
            self.taken[node][card] |= !holding.spec.request.share;
        }
        self.limit_usage.add(self.config, &self.nodes[node], holding);
        self.budgets.add(self.config, holding);
    }

    fn review_share_usage(&mut self, node: usize) {
        self.share_usages[node] = ShareUsage::of(&self.nodes[node], self.all_on(node), self.config);
    }
}

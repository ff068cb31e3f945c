//! Turns that are kept from one pass to the next, under `predict`.
//!
//! A large job needs several others to end. Fair share would give the room away whenever the order
//! changed in the meantime, so a job that has begun to accumulate room keeps its turn until it
//! starts. A job that has waited for a third of `max_wait` gets such a turn whatever its user has
//! used, but only every second turn goes by age. A job that accumulates nothing keeps no turn, so a
//! sweep cannot shut out a newcomer.

use super::EARLY_QUEUES;
use crate::cluster::{Holding, Node};
use crate::config::{Order, Per};
use crate::job::{Job, Request};
use crate::prelude::*;
use crate::schedule::place::suits;
use crate::schedule::reserve::WaitingJob;
use crate::schedule::table::queues::Shape;
use crate::schedule::{Breach, Misfit, Offer, Pass, PassSnapshot, PlacementRequest, of_request};
use crate::units::{Span, Time};

/// How many jobs of different shapes are tried for a turn by age.
const MAX_AGED_SHAPES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeptTurns {
    /// In the order in which they come.
    pub all: Vec<KeptTurn>,
    /// The place of the last job to get a turn by age, until another job has started in its turn.
    pub by_age: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptTurn {
    /// The job's place, which a promotion hands on.
    pub place: u64,
    pub since: Time,
    /// Where the job's reservation lay when another job last overtook it.
    pub nodes: Vec<Name>,
}

impl Pass<'_> {
    /// The turns to keep after this pass. `rivals` are the shapes that had room before it. Only a
    /// pass that starts or preempts drops the turn of a job that still waits, so the passes in
    /// between can add only so many.
    pub fn turns_to_keep(&self, rivals: &[&Shape]) -> KeptTurns {
        let snapshot = &self.snapshot;
        let old = self.inputs.kept_turns;
        if snapshot.predictor.is_none() {
            return KeptTurns::default();
        }
        let mut turns = KeptTurns { all: self.order.kept_turns().cloned().collect(), ..*old };
        let new = |place: u64, since: Time, nodes: Vec<Name>| KeptTurn { place, since, nodes };
        if snapshot.has_decided() {
            let kept = self.waiting.all().filter(|waiter| waiter.has_kept_turn);
            let nodes = |waiter: &WaitingJob| self.waiting.nodes_of(snapshot, waiter);
            turns.all = kept.map(|one| new(one.place(), one.since, nodes(one))).collect();
            turns.by_age.take_if(|place| self.order.has_served_in_turn_besides(*place));
        }
        if turns.by_age.is_none()
            && let Some(job) = self.oldest_accumulating_job(&turns, rivals)
        {
            turns.by_age = Some(job.place);
            turns.all.push(new(job.place, self.now, Vec::new()));
        }
        // Keeping a turn must not put a job ahead of an earlier one that wants the same nodes.
        let mut earlier: Vec<&PlacementRequest> = Vec::new();
        for waiter @ WaitingJob { placement, .. } in self.waiting.all() {
            if waiter.has_kept_turn || turns.has(waiter.place()) {
                continue;
            }
            let is_contested = |node: &Node| {
                earlier.iter().any(|other| suits(other, node)) && suits(placement, node)
            };
            if accumulates_room(snapshot, placement, rivals)
                && !snapshot.nodes.iter().any(is_contested)
            {
                let nodes = self.waiting.nodes_of(snapshot, waiter);
                turns.all.push(new(waiter.place(), self.now, nodes));
            } else {
                earlier.push(placement);
            }
        }
        turns
    }

    fn oldest_accumulating_job(&self, turns: &KeptTurns, rivals: &[&Shape]) -> Option<&Job> {
        let inputs = self.inputs;
        let snapshot = &self.snapshot;
        if inputs.config.scheduler.order != Order::Fairshare {
            return None;
        }
        let long = Span(inputs.config.scheduler.max_wait.0 / 3);
        let heads = inputs.jobs.queues().groups().flat_map(|heads| heads.iter().take(EARLY_QUEUES));
        let mut old: Vec<(&Job, &_)> = heads
            .map(|(&(_, id), key)| (inputs.jobs.record(id), &key.shape))
            .filter(|(job, _)| snapshot.as_of() - job.placed >= long && !turns.has(job.place))
            .collect();
        old.sort_unstable_by_key(|(job, _)| job.place);
        let mut shapes = BTreeSet::new();
        let unlike = old.into_iter().filter(|(_, shape)| shapes.insert(Arc::as_ptr(shape)));
        unlike.take(MAX_AGED_SHAPES).map(|(job, _)| job).find(|job| {
            let is_admitted = |placement: &PlacementRequest| {
                self.waiting.admits(snapshot, placement, |other| other.has_kept_turn)
            };
            let would_accumulate = |placement: Result<PlacementRequest, Breach>| match placement {
                Ok(placement) => {
                    !snapshot.has_room(&placement)
                        && accumulates_room(snapshot, &placement, rivals)
                        && is_admitted(&placement)
                }
                // Under a limit of the user's own, their order is that of their places.
                Err(breach) => {
                    let limit = &inputs.config.limits[breach.limit];
                    let asked = |request: &Request| of_request(&limit.resource, request);
                    let is_smaller = |rival: &&Shape| {
                        (Some(1)..asked(job.request())).contains(&asked(&rival.request))
                    };
                    limit.per == Per::Total
                        && rivals.iter().any(is_smaller)
                        && self.placement_when_idle(job).as_ref().is_some_and(is_admitted)
                }
            };
            !snapshot.is_coming(job.id)
                && self.check_gates(job, 0).is_ok()
                && self.placements(job).any(would_accumulate)
        })
    }
}

impl KeptTurns {
    fn has(&self, place: u64) -> bool {
        self.all.iter().any(|turn| turn.place == place)
    }
}

/// Whether the job is accumulating room: some of what it needs is free, or was before this pass,
/// and a job that needs less of that had room. A job of one card that can take the place of one of
/// its user's is part of a sweep, and accumulates nothing.
fn accumulates_room(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    rivals: &[&Shape],
) -> bool {
    let own = placement.request();
    let follows = |held: &Holding| {
        let other = &held.spec.request;
        held.spec.user == placement.spec.user
            && (other.gpus, other.slice()) == (own.gpus, own.slice())
            && (other.cpus >= own.cpus && other.host_memory() >= own.host_memory())
    };
    if own.gpus == 1 && (0..snapshot.nodes.len()).any(|at| snapshot.holdings(at).any(follows)) {
        return false;
    }
    let is_rivalled = |amount: &dyn Fn(&Request) -> u64| {
        rivals.iter().any(|rival| (1..amount(own)).contains(&amount(&rival.request)))
    };
    let has_some = |offer: Offer| match placement.fit(offer) {
        Ok(_) => is_rivalled(&|request| request.nodes.into()),
        Err(Misfit::Gpus(have)) => {
            let halves = |request: &Request| request.gpus_at(0) * if request.share { 1 } else { 2 };
            (have > 0 || offer.node.open_cards(offer.room).next().is_some())
                && is_rivalled(&|request| halves(request).into())
        }
        Err(Misfit::Cpus(1..)) => is_rivalled(&|request| request.cpus.into()),
        Err(Misfit::Mem(1..)) => {
            is_rivalled(&|request| request.host_memory().map_or(0, |mem| mem.0))
        }
        Err(Misfit::Gres(name, 1..)) => {
            is_rivalled(&|request| request.gres.get(name).map_or(0, |&count| count.into()))
        }
        Err(_) => false,
    };
    snapshot.nodes.iter().enumerate().any(|(at, node)| {
        let before = Offer { room: &node.free, taken: None, ..snapshot.offer(at) };
        (has_some(before) || has_some(snapshot.offer(at)))
            && placement.fit(Offer::idle(node, snapshot.now)).is_ok()
    })
}

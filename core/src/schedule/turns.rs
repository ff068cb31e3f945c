//! Turns that are kept from one pass to the next, under `predict`.
//!
//! A large job needs several others to end. Fair share would give the room away whenever the order
//! changed in the meantime, so a job that has begun to gather room keeps its turn until it starts.
//! A job that has waited for a third of `max_wait` gets such a turn whatever its user's standing,
//! but only every second one. A job that gathers nothing keeps nothing, so a sweep cannot shut out a newcomer.

use super::Pass;
use super::fit::{Misfit, Offer, PlacementRequest};
use super::limits::{Breach, of_request};
use super::order::EARLY_QUEUES;
use super::place::suits;
use super::queue::Shape;
use super::snapshot::PassSnapshot;
use crate::cluster::{Holding, Node};
use crate::config::{Order, Per};
use crate::job::{Job, JobId, Request};
use crate::prelude::*;
use crate::units::{Span, Time};

/// How many jobs of different shapes are tried for a turn by age.
const OLDEST_SHAPES: usize = 8;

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
    /// Where its reservation lay when a job last passed it.
    pub nodes: Vec<Name>,
}

/// A job that has had its turn in this pass, and reserves what it waits for.
#[derive(Clone)]
pub(super) struct Waiter<'a> {
    pub id: JobId,
    pub job: &'a Job,
    pub want: PlacementRequest<'a>,
    /// Since when later jobs have been passing it.
    pub since: Time,
    pub nodes: &'a [Name],
    pub has_kept_turn: bool,
}

impl<'a> Waiter<'a> {
    /// One whose turn is not kept.
    pub fn new(id: JobId, job: &'a Job, want: PlacementRequest<'a>, since: Time) -> Waiter<'a> {
        Waiter { id, job, want, since, nodes: &[], has_kept_turn: false }
    }

    fn place(&self) -> u64 {
        self.job.place + u64::from(self.id.since(self.job.id))
    }
}

impl Pass<'_> {
    /// The turns to keep after this pass, before which `rivals` had room. Only a pass that starts or preempts drops one whose job
    /// still waits, so the passes in between can add only so many.
    pub(super) fn turns_to_keep(&self, rivals: &[&Shape]) -> KeptTurns {
        let (board, old) = (&self.board, &self.state.counters.turns);
        if board.predictor.is_none() {
            return KeptTurns::default();
        }
        let mut turns = KeptTurns { all: self.line.kept_turns().cloned().collect(), ..*old };
        let new = |place: u64, since: Time, nodes: Vec<Name>| KeptTurn { place, since, nodes };
        if board.has_decided() {
            let kept = self.waiters.all().filter(|waiter| waiter.has_kept_turn);
            let nodes = |waiter: &Waiter| self.waiters.nodes_of(board, waiter);
            turns.all = kept.map(|one| new(one.place(), one.since, nodes(one))).collect();
            let mut served = self.line.served.iter();
            turns.by_age.take_if(|place| served.any(|(at, &is_in_turn)| is_in_turn && at != place));
        }
        if turns.by_age.is_none()
            && let Some(job) = self.oldest_gatherer(&turns, rivals)
        {
            turns.by_age = Some(job.place);
            turns.all.push(new(job.place, self.now, Vec::new()));
        }
        // To keep a turn is not to gain one, over an earlier job that wants the same nodes.
        let mut earlier: Vec<&PlacementRequest> = Vec::new();
        for waiter @ Waiter { want, .. } in self.waiters.all() {
            if waiter.has_kept_turn || turns.has(waiter.place()) {
                continue;
            }
            let is_contested =
                |node: &Node| earlier.iter().any(|other| suits(other, node)) && suits(want, node);
            if gathers(board, want, rivals) && !board.nodes.iter().any(is_contested) {
                let nodes = self.waiters.nodes_of(board, waiter);
                turns.all.push(new(waiter.place(), self.now, nodes));
            } else {
                earlier.push(want);
            }
        }
        turns
    }

    fn oldest_gatherer(&self, turns: &KeptTurns, rivals: &[&Shape]) -> Option<&Job> {
        let (state, board) = (self.state, &self.board);
        if state.config.scheduler.order != Order::Fairshare {
            return None;
        }
        let long = Span(state.config.scheduler.max_wait.0 / 3);
        let heads = state.jobs.queues.groups().flat_map(|heads| heads.iter().take(EARLY_QUEUES));
        let mut old: Vec<(&Job, &_)> = heads
            .map(|(&(_, id), key)| (state.jobs.record(id), &key.shape))
            .filter(|(job, _)| board.as_of() - job.placed >= long && !turns.has(job.place))
            .collect();
        old.sort_unstable_by_key(|(job, _)| job.place);
        let mut shapes = BTreeSet::new();
        let unlike = old.into_iter().filter(|(_, shape)| shapes.insert(Arc::as_ptr(shape)));
        unlike.take(OLDEST_SHAPES).map(|(job, _)| job).find(|job| {
            let is_admitted = |want: &PlacementRequest| {
                self.waiters.admits(board, want, |other| other.has_kept_turn)
            };
            let gathers_room = |want: Result<PlacementRequest, Breach>| match want {
                Ok(want) => {
                    !board.has_room(&want) && gathers(board, &want, rivals) && is_admitted(&want)
                }
                // Under a limit of the user's own, their order is that of their places.
                Err(breach) => {
                    let limit = &state.config.limits[breach.limit];
                    let asked = |request: &Request| of_request(&limit.resource, request);
                    let is_smaller = |rival: &&Shape| {
                        (Some(1)..asked(job.request())).contains(&asked(&rival.request))
                    };
                    limit.per == Per::Total
                        && rivals.iter().any(is_smaller)
                        && self.want_alone(job).is_some_and(|want| is_admitted(&want))
                }
            };
            board.coming().all(|held| held.job != job.id)
                && self.gate(job, 0).is_ok()
                && self.wants(job).any(gathers_room)
        })
    }
}

impl KeptTurns {
    fn has(&self, place: u64) -> bool {
        self.all.iter().any(|turn| turn.place == place)
    }
}

/// Whether some of what the job needs is free, or was before this pass, and a job that needs less of
/// it had room. A job of one card that can take the place of one of its user's is part of a sweep.
fn gathers(board: &PassSnapshot, want: &PlacementRequest, rivals: &[&Shape]) -> bool {
    let own = want.request();
    let follows = |held: &Holding| {
        let other = &held.spec.request;
        held.spec.user == want.spec.user
            && (other.gpus, other.slice()) == (own.gpus, own.slice())
            && (other.cpus >= own.cpus && other.host_memory() >= own.host_memory())
    };
    if own.gpus == 1 && (0..board.nodes.len()).any(|at| board.holdings(at).any(follows)) {
        return false;
    }
    let is_rivalled = |amount: &dyn Fn(&Request) -> u64| {
        rivals.iter().any(|rival| (1..amount(own)).contains(&amount(&rival.request)))
    };
    let has_some = |offer: Offer| match want.fit(offer) {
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
    board.nodes.iter().enumerate().any(|(at, node)| {
        let before = Offer { room: &node.free, taken: None, ..board.offer(at) };
        (has_some(before) || has_some(board.offer(at)))
            && want.fit(Offer::idle(node, board.now)).is_ok()
    })
}

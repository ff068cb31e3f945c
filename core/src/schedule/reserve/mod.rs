//! Reservations and backfill. The first few jobs that wait for resources reserve them, and a later
//! job starts only where it delays none of those. `scheduler.backfill` sets how many reserve.
//!
//! [`WaitingJobs`] collects those jobs, and judges each later start and preemption against them.
//! `plan.rs` finds when and where each reservation lies, on a `timeline.rs` for each node.
//! `predicted.rs` does so where no time limit gives a start, and `limits.rs` reserves a job's part
//! of a limit.

pub(super) mod limits;
pub(super) mod plan;
pub(super) mod predicted;
pub(super) mod timeline;

use super::order::Turn;
use super::place::fit::might_fit;
use super::place::{Choice, free_fits, suits, why_no_fit};
use super::predict::{Length, MIN_LENGTH};
use super::preempt::owners::WaitingOwners;
use super::preempt::victims::Preemption;
use super::shape_filter::ShapeFilter;
use super::{Blocked, KeptTurn, Offer, Pass, PassSnapshot, PlacementRequest, Wait};
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node};
use crate::config::{Backfill, Order};
use crate::job::{Job, JobId, Request};
use crate::prelude::*;
use crate::units::Time;
use plan::{NodeFit, Plan, Reserved, Start};

/// How many waiting jobs get a reservation under conservative backfill.
const CONSERVATIVE_DEPTH: usize = 256;

/// A job that has had its turn in this pass, and reserves what it waits for.
#[derive(Clone)]
pub(crate) struct WaitingJob<'a> {
    pub id: JobId,
    pub job: &'a Job,
    pub placement: PlacementRequest<'a>,
    /// Since when later jobs have been overtaking this job.
    pub since: Time,
    /// Where the job's reservation lay in an earlier pass.
    pub nodes: &'a [Name],
    pub has_kept_turn: bool,
}

impl<'a> WaitingJob<'a> {
    /// A job without a kept turn.
    pub fn new(id: JobId, job: &'a Job, placement: PlacementRequest<'a>, since: Time) -> Self {
        WaitingJob { id, job, placement, since, nodes: &[], has_kept_turn: false }
    }

    pub fn place(&self) -> u64 {
        self.job.place + u64::from(self.id.since(self.job.id))
    }
}

/// The jobs that have had their turn and wait for resources.
pub(crate) struct WaitingJobs<'a> {
    backfill: Backfill,
    /// How many jobs reserve.
    depth: usize,
    all: Vec<WaitingJob<'a>>,
    /// The depth counts for each node, among the jobs that could use it. Kept turns and missing
    /// limits make reservations stand for long, and that must not hold up the rest of the lab.
    is_by_node: bool,
    /// The nodes for which the depth has not been reached.
    open_nodes: Vec<usize>,
    /// How many of `all` are in the plan. Planning is put off until a later job would fit, since in
    /// most passes none does.
    reserved: usize,
    plan: Option<Plan<'a>>,
    /// Each waiting job with a node of its reservation, as of the last start.
    overtaken: Vec<(JobId, usize)>,
    pub owners: WaitingOwners<'a>,
}

impl<'a> WaitingJobs<'a> {
    pub fn new(snapshot: &PassSnapshot) -> WaitingJobs<'a> {
        let backfill = snapshot.config.scheduler.backfill;
        let depth = match backfill {
            Backfill::Predict if snapshot.has_lasting_job() => 2,
            Backfill::Predict | Backfill::Easy => 1,
            Backfill::Conservative => CONSERVATIVE_DEPTH,
            Backfill::None => snapshot.config.partitions.len(),
        };
        // With a fixed order and a limit on every running job, `predict` gives EASY's schedule.
        let is_as_easy = snapshot.config.scheduler.order != Order::Fairshare
            && snapshot.running().all(|held| held.end < Time::NEVER);
        let is_by_node = backfill == Backfill::Predict && !is_as_easy && snapshot.nodes.len() > 1;
        WaitingJobs {
            open_nodes: if is_by_node { (0..snapshot.nodes.len()).collect() } else { Vec::new() },
            is_by_node,
            backfill,
            depth,
            all: Vec::new(),
            reserved: 0,
            plan: None,
            overtaken: Vec::new(),
            owners: WaitingOwners::default(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &WaitingJob<'a>> {
        self.all.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether no further job could get a reservation, unless it [`WaitingJobs::might_reserve`].
    pub fn is_full(&self) -> bool {
        self.all.len() >= self.depth
    }

    pub fn has_open_nodes(&self) -> bool {
        !self.open_nodes.is_empty()
    }

    pub fn might_reserve(&self, snapshot: &PassSnapshot, request: &Request) -> bool {
        let mut nodes = self.open_nodes.iter().map(|&at| &snapshot.nodes[at]);
        nodes.any(|node| might_fit(request, node, &node.capacity))
    }

    /// Keeps the shapes for which the waiting jobs might leave room, and the open nodes that some
    /// shape might reserve. A node that nobody wants must not make the pass look at every queue.
    pub fn retain_shapes(&mut self, snapshot: &PassSnapshot, filter: &mut ShapeFilter) {
        self.open_nodes.retain(|&at| filter.is_wanted(&snapshot.nodes[at]));
        let (now, mut movable) = (snapshot.now, vec![None; snapshot.nodes.len()]);
        filter.retain_shapes(snapshot, |node, request| {
            if self.backfill == Backfill::None {
                return self.first_for(snapshot, node).is_none();
            }
            let plan = self.plan(snapshot);
            // A shape does not say whose job it is, so any prediction is possible.
            let length = Length { limit: request.time_limit, likely: MIN_LENGTH };
            might_fit(request, &snapshot.nodes[node], &plan.room(node, now, length))
                || *movable[node].get_or_insert_with(|| plan.might_make_way(snapshot, node))
        });
    }

    /// Notes a job's right to a reservation, and says whether the next of its queue may have one.
    pub fn add(&mut self, snapshot: &PassSnapshot, waiter: WaitingJob<'a>) -> bool {
        if !self.admits(snapshot, &waiter.placement, |_| true) {
            return false;
        }
        // Behind a throttled task or a singleton, the next job waits on more than resources.
        let job = waiter.job;
        let gated = job.awaits.singleton || job.task.is_some_and(|task| task.throttle.is_some());
        self.all.push(waiter);
        self.open_nodes.retain(|&at| {
            let node = &snapshot.nodes[at];
            let rivals = self.all.iter().filter(|one| suits(&one.placement, node));
            node.why_unavailable().is_none() && rivals.count() < self.depth
        });
        !gated && self.backfill == Backfill::Conservative
    }

    /// Whether the job gets a reservation after the waiting jobs that count. Under `predict` a second
    /// one on the same nodes is of use only to a smaller job.
    pub fn admits(
        &self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        counts: impl Fn(&WaitingJob) -> bool,
    ) -> bool {
        let size = |placement: &PlacementRequest| match placement.gpus() {
            0 => (0, placement.request().cpus),
            gpus => (gpus, 0),
        };
        let earlier = || self.all.iter().filter(|one| counts(one)).map(|one| &one.placement);
        match self.backfill {
            Backfill::Easy | Backfill::Conservative => earlier().count() < self.depth,
            Backfill::None => {
                earlier().all(|other| other.partition.name != placement.partition.name)
            }
            Backfill::Predict => {
                let may_follow = |is_rival: &dyn Fn(&PlacementRequest) -> bool| {
                    let mut rivals = earlier().filter(|other| is_rival(other)).zip(1..);
                    rivals.all(|(other, nth)| nth < self.depth && size(placement) < size(other))
                };
                let has_depth =
                    |node: &Node| suits(placement, node) && may_follow(&|other| suits(other, node));
                may_follow(&|_| true) || (self.is_by_node && snapshot.nodes.iter().any(has_depth))
            }
        }
    }

    /// When the job's reservation begins.
    pub fn start_of(&mut self, snapshot: &PassSnapshot, id: JobId) -> Option<Start> {
        self.plan(snapshot).start_of(id)
    }

    /// Where the job's reservation lies, if another job has overtaken it in this pass, and
    /// otherwise where it lay.
    pub fn nodes_of(&self, snapshot: &PassSnapshot, waiter: &WaitingJob) -> Vec<Name> {
        let overtaken = self.overtaken.iter().filter(|(id, _)| *id == waiter.id);
        let nodes: Vec<Name> = overtaken.map(|&(_, at)| snapshot.nodes[at].name.clone()).collect();
        if nodes.is_empty() { waiter.nodes.into() } else { nodes }
    }

    /// Where the job can start now without delaying a reservation, or why it cannot.
    pub fn place(
        &mut self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
    ) -> Result<Vec<Choice>, Wait> {
        if placement.spans_nodes() && !snapshot.has_room(placement) {
            return Err(why_no_fit(snapshot, placement));
        }
        // The job has room, so if one part finds no node, the room left to it is another job's.
        let behind = self.all.first().map_or(Wait::Resources, |first| Wait::Priority {
            behind: first.id,
            start: Some(Start::Unknown),
        });
        placement.gather(snapshot.nodes, |part| {
            self.place_part(snapshot, part).map_err(|wait| match wait {
                Wait::Resources | Wait::Unavailable if placement.spans_nodes() => behind,
                wait => wait,
            })
        })
    }

    pub fn place_part(
        &mut self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
    ) -> Result<Choice, Wait> {
        let mut owed = None;
        let mut fits = free_fits(snapshot, placement);
        if snapshot.inputs.has_owners() {
            let left = fits.into_iter().filter_map(|choice| {
                let choice = self.beside_owners(snapshot, placement, choice);
                owed = choice.as_ref().err().copied().or(owed);
                choice.ok()
            });
            fits = left.collect();
        }
        if fits.is_empty() || self.all.is_empty() {
            let why = || owed.unwrap_or_else(|| why_no_fit(snapshot, placement));
            return Choice::best(fits).ok_or_else(why);
        }
        let first = self.all[0].id;
        if self.backfill == Backfill::None {
            let closed_by = |choice: &Choice| self.first_for(snapshot, choice.node);
            let behind = fits.iter().find_map(closed_by).unwrap_or(first);
            let open = fits.into_iter().filter(|choice| closed_by(choice).is_none());
            return Choice::best(open).ok_or(Wait::Priority { behind, start: None });
        }
        let now = snapshot.now;
        let length = snapshot.length(placement.spec);
        let plan = self.plan(snapshot);
        let in_the_way = fits.iter().find_map(|choice| plan.first_in_the_way(choice.node, length));
        let (behind, start) = in_the_way.unwrap_or((first, Start::Unknown));
        // Keep a choice if the reservations allow it or can move. Otherwise try other cards of its
        // node.
        let allowed = fits.into_iter().filter_map(|choice| {
            let node = choice.node;
            let room = plan.room(choice.node, now, length);
            if snapshot.nodes[node].covers(&room, &choice.fit.take) {
                return Some(choice);
            }
            // Two parts could each move the reservation onto the other's node.
            if !placement.spans_nodes()
                && let Some(moved) = plan.relocate(snapshot, node, &choice.fit.take)
            {
                return Some(Choice { moved: Some(moved), ..choice });
            }
            Choice::of(snapshot, placement, node, Offer { room: &room, ..snapshot.offer(node) })
        });
        Choice::best(allowed).ok_or(Wait::Priority { behind, start: Some(start) })
    }

    /// The choice, or other cards of its node, as the owners that wait there allow.
    pub fn beside_owners(
        &self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        mut choice: Choice,
    ) -> Result<Choice, Wait> {
        let offer = snapshot.offer(choice.node);
        let mut left: Option<Amounts> = None;
        for (room, wait) in self.owners.rooms(snapshot, placement, choice.node, snapshot.now) {
            let left = left.get_or_insert_with(|| offer.room.clone());
            left.cap(&room.0);
            choice = Choice::of(snapshot, placement, choice.node, Offer { room: left, ..offer })
                .ok_or(wait)?;
        }
        Ok(choice)
    }

    /// Whether the waiting jobs can spare what a preemptor takes. Of an owner's reclaim, that is
    /// only the part that is free now; otherwise it is also what the victims would have given back.
    pub fn can_spare(
        &mut self,
        snapshot: &PassSnapshot,
        preemption: &Preemption,
        placement: &PlacementRequest,
    ) -> bool {
        let length = snapshot.length(placement.spec);
        let &Preemption { node, ref fit, ref victims, kind, .. } = preemption;
        let goes = |held: &Holding| snapshot.leaves_with(held, victims);
        let from_free = snapshot.withholding(node, fit.take.clone(), &fit.cards, goes);
        let is_all_own = kind.is_reclaim() && from_free.0.iter().all(|&amount| amount == 0);
        if self.all.is_empty() || is_all_own {
            return true;
        }
        if self.backfill == Backfill::None {
            return self.first_for(snapshot, node).is_none();
        }
        let plan = self.plan(snapshot);
        let host = &snapshot.nodes[node];
        let gone = snapshot.holdings(node).filter(|held| victims.contains(&held.job));
        let room_later = || plan.room_without(node, gone, snapshot.after_grace(), length);
        host.covers(&plan.room(node, snapshot.now, length), &from_free)
            && (kind.is_reclaim() || host.covers(&room_later(), &fit.take))
    }

    pub fn book_start(
        &mut self,
        snapshot: &PassSnapshot,
        at: usize,
        held: &Holding,
        moved: Option<Vec<NodeFit>>,
    ) {
        let Some(plan) = &mut self.plan else { return };
        plan.start(snapshot, at, held, moved);
        if snapshot.predictor.is_some() {
            let ids = self.all.iter().map(|waiter| waiter.id);
            self.overtaken = ids.flat_map(|id| plan.nodes_of(id).map(move |at| (id, at))).collect();
        }
    }

    /// A preemption changes when running jobs end, so the reservations are made again.
    pub fn replan(&mut self) {
        (self.plan, self.reserved) = (None, 0);
    }

    pub fn reservations(&mut self, snapshot: &PassSnapshot) -> Vec<Reserved> {
        if self.backfill == Backfill::None { Vec::new() } else { self.plan(snapshot).reserved() }
    }

    /// Without backfill, a waiting job closes every node of its partition.
    fn first_for(&self, snapshot: &PassSnapshot, node: usize) -> Option<JobId> {
        let name = &snapshot.nodes[node].name;
        self.all.iter().find(|one| one.placement.partition.has_node(name)).map(|one| one.id)
    }

    fn plan(&mut self, snapshot: &PassSnapshot) -> &Plan<'a> {
        let plan = self.plan.get_or_insert_with(|| Plan::new(snapshot, &|_, _| Time::NEVER));
        for waiter in &self.all[self.reserved..] {
            plan.reserve(snapshot, waiter, &|_, _| Time::NEVER);
        }
        self.reserved = self.all.len();
        plan
    }
}

impl<'a> Pass<'a> {
    /// Enters a blocked job for a reservation. A job with a kept turn goes on reserving its nodes
    /// while a job that overtook it fills a limit.
    pub fn reserve(&mut self, turn: Turn<'a>, blocked: &Blocked<'a>) {
        let kept = self.order.kept_turn(&turn);
        let placement = match blocked.wait {
            Wait::Priority { .. } | Wait::Resources => blocked.placement.clone(),
            Wait::Limit(_) if kept.is_some() => self.placement_when_idle(turn.job),
            _ => None,
        };
        let Some(placement) = placement else { return };
        let mut waiter = WaitingJob::new(turn.id(), turn.job, placement, self.snapshot.as_of());
        if let Some(KeptTurn { since, nodes, .. }) = kept {
            waiter = WaitingJob { since: *since, nodes, has_kept_turn: true, ..waiter };
        }
        if self.waiting.add(&self.snapshot, waiter) {
            self.order.resume(turn);
        }
    }
}

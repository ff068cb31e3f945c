//! One job's turn: whether the job starts, preempts or waits, and booking what it gets.
#![expect(clippy::result_large_err, reason = "waiting is usual, and no larger than a start")]

use smallvec::SmallVec;

use super::order::Turn;
use super::place::Choice;
use super::place::fit::Fit;
use super::place::parts::OnNode;
use super::preempt::victims::Preemption;
use super::{Blocked, Breach, KeptCard, LimitUsage, Pass, PlacementRequest, Wait};
use crate::cluster::Holding;
use crate::config::Partition;
use crate::job::{Job, JobId};
use crate::prelude::*;

/// What a job gets, node by node.
pub(super) struct Decision<'a> {
    pub placement: PlacementRequest<'a>,
    pub parts: Vec<Assignment>,
}

/// How one part of a job comes by its node. If any part preempts, the job claims all its nodes.
pub(super) enum Assignment {
    Free(Choice),
    Preempting(Preemption),
}

impl OnNode for Assignment {
    fn node_and_fit(&self) -> (usize, &Fit) {
        match self {
            Assignment::Free(choice) => choice.node_and_fit(),
            Assignment::Preempting(preemption) => (preemption.node, &preemption.fit),
        }
    }
}

impl Assignment {
    pub fn preemption(&self) -> Option<&Preemption> {
        match self {
            Assignment::Free(_) => None,
            Assignment::Preempting(preemption) => Some(preemption),
        }
    }
}

impl<'a> Pass<'a> {
    /// A start in the first partition that allows one; failing that, a preemption.
    pub fn decide(&mut self, turn: Turn<'a>) -> Result<Decision<'a>, Blocked<'a>> {
        let mut attempts = SmallVec::<[Blocked; 1]>::new();
        for partition in self.inputs.config.partitions_of(&turn.job.spec).take(turn.partitions) {
            match self.start_in(turn, partition) {
                Ok(decision) => return Ok(decision),
                Err(blocked) => attempts.push(blocked),
            }
        }
        if self.may_preempt(turn) {
            for Blocked { wait, placement } in &mut attempts {
                if !matches!(wait, Wait::LimitReserved { .. })
                    && let Some(placement) = placement
                    && let Some(decision) = self.preempt(placement)
                {
                    match self.limit_conflict(turn, &decision) {
                        Some(conflict) => *wait = conflict,
                        None => return Ok(decision),
                    }
                }
            }
        }
        Err(self.closest(turn.job, attempts))
    }

    fn start_in(
        &mut self,
        turn: Turn<'a>,
        partition: &'a Partition,
    ) -> Result<Decision<'a>, Blocked<'a>> {
        let placement = self
            .placement(turn.job, partition)
            .map_err(|breach| Blocked { wait: Wait::Limit(breach), placement: None })?;
        let parts = match self.waiting.place(&self.snapshot, &placement) {
            Ok(choices) => choices.into_iter().map(Assignment::Free).collect(),
            Err(wait) => return Err(Blocked { wait, placement: Some(placement) }),
        };
        let decision = Decision { placement, parts };
        match self.limit_conflict(turn, &decision) {
            Some(wait) => Err(Blocked { wait, placement: Some(decision.placement) }),
            None => Ok(decision),
        }
    }

    /// A job does not preempt while there is room in a partition that it gets a later turn for.
    fn may_preempt(&mut self, turn: Turn<'a>) -> bool {
        let snapshot = &self.snapshot;
        let filter = self.filter.as_mut();
        let has_room = |later: PlacementRequest| snapshot.has_room(&later);
        self.inputs.has_preemptors()
            && filter.is_none_or(|filter| filter.has_victims(snapshot, turn.candidate()))
            && !self.placements(turn.job).skip(turn.partitions).flatten().any(has_room)
    }

    /// The attempt to report, of those in the job's partitions. A partition in which the job could
    /// never run says nothing about its wait, unless there is no other.
    fn closest(&self, job: &'a Job, attempts: SmallVec<[Blocked<'a>; 1]>) -> Blocked<'a> {
        let is_in_doubt = attempts.len() > 1 && !attempts.iter().any(|one| one.wait.reserves());
        let never_runs_in = |partition: &'a Partition| {
            is_in_doubt
                && (partition.forward.is_some()
                    || self.inputs.viable_in(&job.spec, partition).is_err())
        };
        let each = self.inputs.config.partitions_of(&job.spec).zip(attempts);
        each.min_by_key(|(partition, blocked)| (never_runs_in(partition), blocked.wait.distance()))
            .map_or(Blocked { wait: Wait::Unavailable, placement: None }, |(_, blocked)| blocked)
    }

    /// The job's request in the first partition where it could start if nothing ran.
    pub fn placement_when_idle(&self, job: &'a Job) -> Option<PlacementRequest<'a>> {
        let config = self.inputs.config;
        let each = config.partitions_of(&job.spec).map(|one| self.without_limits(job, one));
        each.filter(|placement| self.snapshot.budgets.last_until(config, placement, self.now))
            .filter_map(|placement| LimitUsage::default().apply(config, placement).ok())
            .find(|placement| placement.fits_when_idle(self.snapshot.nodes, self.now))
    }

    /// The job's request in each of its partitions, under the limits as they now stand.
    pub fn placements(
        &self,
        job: &'a Job,
    ) -> impl Iterator<Item = Result<PlacementRequest<'a>, Breach>> {
        let partitions = self.inputs.config.partitions_of(&job.spec);
        partitions.map(move |partition| self.placement(job, partition))
    }

    fn placement(
        &self,
        job: &'a Job,
        partition: &'a Partition,
    ) -> Result<PlacementRequest<'a>, Breach> {
        self.snapshot.limit_usage.apply(self.inputs.config, self.without_limits(job, partition))
    }

    pub fn without_limits(&self, job: &'a Job, partition: &'a Partition) -> PlacementRequest<'a> {
        let placement = PlacementRequest::new(self.inputs.config, &job.spec, partition);
        let is_for_others =
            |(_, kept): &(&Name, &KeptCard)| !placement.lineage.contains(&kept.account);
        let kept = self.inputs.kept_cards.iter().filter(is_for_others);
        PlacementRequest {
            barred: kept.map(|(uuid, _)| uuid).collect(),
            heeds_bookings: true,
            mix: Some(self.inputs.jobs.mix()),
            ..placement
        }
    }

    pub fn carry_out(&mut self, turn: Turn<'a>, Decision { placement, parts }: Decision<'a>) {
        self.order.count_start(&turn.job.spec, !self.waiting.is_empty());
        self.order.mark_served(turn, self.waiting.is_empty());
        debug_assert_eq!(parts.len(), placement.request().nodes as usize);
        let preemptions = || parts.iter().filter_map(Assignment::preemption);
        let preempts = preemptions().next().is_some();
        let as_owner = preemptions().any(|one| one.kind.is_reclaim() || one.fit.owned > 0);
        for (rank, part) in parts.into_iter().enumerate() {
            let (node, fit, moved, victims) = match part {
                Assignment::Free(Choice { node, fit, moved, .. }) => (node, fit, moved, Vec::new()),
                Assignment::Preempting(Preemption { node, fit, victims, .. }) => {
                    (node, fit, None, victims)
                }
            };
            let mut holding = self.holding(turn.id(), rank, &placement, fit);
            holding.seniority = self.snapshot.seniority_for(node, &holding);
            if preempts {
                self.snapshot.claim(node, holding, self.now, as_owner, Some(victims));
                self.waiting.replan();
            } else {
                self.waiting.book_start(&self.snapshot, node, &holding, moved);
                self.snapshot.start(node, holding);
            }
        }
        self.order.resume(turn);
    }

    pub fn holding(
        &self,
        job: JobId,
        rank: usize,
        placement: &PlacementRequest,
        Fit { cards, take, owned, borrowed }: Fit,
    ) -> Holding {
        Holding {
            job,
            rank,
            spec: placement.spec.clone(),
            partition: placement.partition.name.clone(),
            take,
            cards,
            owned,
            borrowed,
            seniority: None,
            start: self.now,
            end: self.now.after_limit(placement.request().time_limit),
            backfilled: !self.waiting.is_empty(),
            stopped: None,
            // A pass never preempts its own starts.
            put_first: false,
        }
    }
}

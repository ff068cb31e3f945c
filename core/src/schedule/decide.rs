//! One job's turn in the line: whether it starts, preempts or waits, and booking what it gets.

use smallvec::SmallVec;

use super::fit::{Fit, PlacementRequest};
use super::limits::Breach;
use super::order::Turn;
use super::place::Choice;
use super::preempt::{Eviction, Right};
use super::{Decision, Pass, Taking, Verdict, Wait};
use crate::cluster::Holding;
use crate::config::Partition;
use crate::job::{Job, JobId};
use crate::prelude::*;

impl<'a> Pass<'a> {
    /// For the job at `offset` in this record.
    pub(super) fn gate(&self, job: &Job, offset: u32) -> Result<(), Wait> {
        let jobs = &self.state.jobs;
        if job.awaits.singleton {
            let coming = |other: &Job| self.board.coming().any(|held| held.job == other.id);
            if offset > 0 || jobs.namesakes(job).any(|other| other.excludes(job) || coming(other)) {
                return Err(Wait::Singleton);
            }
        }
        self.throttle(job)
    }

    pub(super) fn throttle(&self, job: &Job) -> Result<(), Wait> {
        let jobs = &self.state.jobs;
        let Some((task, most)) = job.task.and_then(|task| Some((task, task.throttle?))) else {
            return Ok(());
        };
        let (first, last) = task.ids();
        let coming = self.board.coming().filter(|held| (first..=last).contains(&held.job));
        let running = (jobs.running_tasks(task).count() + coming.count()) as u32;
        if running < most { Ok(()) } else { Err(Wait::Throttle(running)) }
    }

    /// A start in the first partition that allows one; failing that, a preemption.
    #[expect(
        clippy::result_large_err,
        reason = "waiting is the usual answer, and no larger than a start"
    )]
    pub(super) fn decide(&mut self, turn: Turn<'a>) -> Result<Decision<'a>, Verdict<'a>> {
        let mut verdicts = SmallVec::<[Verdict; 1]>::new();
        for partition in self.state.config.partitions_of(&turn.job.spec).take(turn.partitions) {
            let want = self.want(turn.job, partition);
            verdicts.push(match want.map(|want| (self.waiters.place(&self.board, &want), want)) {
                Ok((Ok(choices), want)) => {
                    let parts = choices.into_iter().map(Taking::Free).collect();
                    let decision = Decision { want, parts };
                    match self.objection(turn, &decision) {
                        Some(wait) => Verdict { wait, want: Some(decision.want) },
                        None => return Ok(decision),
                    }
                }
                Ok((Err(wait), want)) => Verdict { wait, want: Some(want) },
                Err(breach) => Verdict { wait: Wait::Limit(breach), want: None },
            });
        }
        let may_preempt = self.state.config.has_evictors()
            && self
                .sieve
                .as_mut()
                .is_none_or(|sieve| sieve.has_victims(&self.board, turn.candidate()));
        let fits_later = || {
            let mut later = self.wants(turn.job).skip(turn.partitions).flatten();
            later.any(|want| self.board.has_room(&want))
        };
        if may_preempt && !fits_later() {
            for Verdict { wait, want } in &mut verdicts {
                let is_open = !matches!(wait, Wait::LimitReserved { .. });
                if let Some(decision) =
                    want.as_ref().filter(|_| is_open).and_then(|want| self.preempt(want))
                {
                    match self.objection(turn, &decision) {
                        Some(objection) => *wait = objection,
                        None => return Ok(decision),
                    }
                }
            }
        }
        Err(self.closest(turn.job, verdicts))
    }

    /// Of the verdicts in the job's partitions, in their order. A partition in which it could
    /// never run says nothing about its wait, unless there is no other.
    fn closest(&self, job: &'a Job, verdicts: SmallVec<[Verdict<'a>; 1]>) -> Verdict<'a> {
        let is_in_doubt = verdicts.len() > 1 && !verdicts.iter().any(|one| one.wait.reserves());
        let viable = is_in_doubt.then(|| self.state.viable(&job.spec).ok()).flatten();
        let never_runs_in = |partition: &Partition| {
            !viable.iter().flatten().any(|want| want.partition.name == partition.name)
        };
        let each = self.state.config.partitions_of(&job.spec).zip(verdicts);
        each.min_by_key(|(partition, verdict)| (never_runs_in(partition), verdict.wait.distance()))
            .map_or(Verdict { wait: Wait::Unavailable, want: None }, |(_, verdict)| verdict)
    }

    pub(super) fn wants(
        &self,
        job: &'a Job,
    ) -> impl Iterator<Item = Result<PlacementRequest<'a>, Breach>> {
        self.state.config.partitions_of(&job.spec).map(move |partition| self.want(job, partition))
    }

    fn want(&self, job: &'a Job, partition: &'a Partition) -> Result<PlacementRequest<'a>, Breach> {
        self.board.tally.apply(&self.state.config, self.unlimited(job, partition))
    }

    pub(super) fn unlimited(&self, job: &'a Job, partition: &'a Partition) -> PlacementRequest<'a> {
        let want = PlacementRequest::new(&self.state.config, &job.spec, partition);
        let kept = self
            .state
            .counters
            .kept
            .iter()
            .filter(|(_, kept)| !want.lineage.contains(&kept.account));
        PlacementRequest {
            barred: kept.map(|(uuid, _)| uuid).collect(),
            mix: Some(&self.state.jobs.mix),
            ..want
        }
    }

    pub(super) fn carry_out(&mut self, turn: Turn<'a>, Decision { want, parts }: Decision<'a>) {
        self.line.count_start(&turn.job.spec, !self.waiters.is_empty());
        self.line.served.insert(turn.place(), self.waiters.is_empty());
        let evictions = || {
            parts.iter().filter_map(|part| {
                if let Taking::Evict(eviction) = part { Some(eviction) } else { None }
            })
        };
        let (evicts, as_owner) = (
            evictions().next().is_some(),
            evictions().any(|eviction| eviction.right != Right::Class || eviction.fit.owned > 0),
        );
        for (rank, part) in parts.into_iter().enumerate() {
            let (node, fit, moved, victims) = match part {
                Taking::Free(Choice { node, fit, moved, .. }) => (node, fit, moved, Vec::new()),
                Taking::Evict(Eviction { node, fit, victims, .. }) => (node, fit, None, victims),
            };
            let mut holding = self.holding(turn.id(), rank, &want, fit);
            holding.seniority = self.board.seniority_for(node, &holding);
            if evicts {
                self.board.claim(node, holding, (self.now, as_owner), Some(victims));
                self.waiters.replan();
            } else {
                self.waiters.book_start(&self.board, node, &holding, moved);
                self.board.start(node, holding);
            }
        }
        self.line.resume(turn);
    }

    pub(super) fn holding(
        &self,
        job: JobId,
        rank: usize,
        want: &PlacementRequest,
        Fit { cards, take, owned, borrowed }: Fit,
    ) -> Holding {
        Holding {
            job,
            rank,
            spec: want.spec.clone(),
            partition: want.partition.name.clone(),
            take,
            cards,
            owned,
            borrowed,
            seniority: None,
            start: self.now,
            end: self.now.after_limit(want.request().time_limit),
            backfilled: !self.waiters.is_empty(),
            stopped: None,
            // A pass never preempts its own starts.
            put_first: false,
        }
    }
}

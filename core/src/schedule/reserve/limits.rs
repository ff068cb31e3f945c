//! Under `predict`, a waiting job also reserves what it needs of the limits on it. Otherwise small
//! jobs under one cap would keep a large one out for as long as they came.

use super::WaitingJob;
use super::plan::Start;
use super::predicted::PredictedWait;
use crate::cluster::Holding;
use crate::config::Limit;
use crate::job::Spec;
use crate::prelude::*;
use crate::schedule::decide::Decision;
use crate::schedule::order::Turn;
use crate::schedule::place::fit::Fit;
use crate::schedule::place::parts::OnNode;
use crate::schedule::predict::Length;
use crate::schedule::{Pass, PassSnapshot, Wait, counts_against, share_of};
use crate::units::{Span, Time};

/// What a waiting job needs of the limits that it shares with other jobs.
pub(crate) struct LimitNeeds<'a> {
    spec: &'a Spec,
    /// Each limit, and how much of it other jobs may be using when this one starts.
    others_may_use: Vec<(usize, u64)>,
}

impl<'a> LimitNeeds<'a> {
    pub fn of(snapshot: &PassSnapshot, WaitingJob { placement, .. }: &WaitingJob<'a>) -> Self {
        let limits = snapshot.config.limits_on(placement.spec, placement.partition);
        let shared = limits.filter(|&(limit, _)| {
            snapshot.predictor.is_some()
                && counts_against(&snapshot.config.limits[limit], placement.spec, placement.spec)
        });
        let others_may_use = shared.filter_map(|(limit, max)| {
            let asked = placement.least_use(&snapshot.config.limits[limit], snapshot.nodes);
            (1..=max).contains(&asked).then(|| (limit, max - asked))
        });
        LimitNeeds { spec: placement.spec, others_may_use: others_may_use.collect() }
    }

    /// When every limit has room, if running jobs end as `end` says.
    pub fn met_at(&self, snapshot: &PassSnapshot, end: impl Fn(&Holding) -> Time) -> Time {
        let each = self.others_may_use.iter().filter_map(|&(limit, most)| {
            let mut ends: Vec<(Time, u64)> =
                self.users(snapshot, limit).map(|(held, used)| (end(held), used)).collect();
            ends.sort_unstable();
            let mut staying: u64 = 0;
            ends.into_iter().rev().find_map(|(end, used)| {
                staying = staying.saturating_add(used);
                (staying > most).then_some(end)
            })
        });
        each.fold(snapshot.now, Time::max)
    }

    /// The jobs that use some of a limit, and how much.
    fn users<'b>(
        &self,
        snapshot: &'b PassSnapshot,
        limit: usize,
    ) -> impl Iterator<Item = (&'b Holding, u64)> {
        let each =
            snapshot.all().map(move |(at, held)| (held, self.share(snapshot, limit, at, held)));
        each.filter(|&(_, used)| used > 0)
    }

    fn share(&self, snapshot: &PassSnapshot, limit: usize, at: usize, held: &Holding) -> u64 {
        let limit = &snapshot.config.limits[limit];
        let is_counted = counts_against(limit, &held.spec, self.spec);
        if is_counted { share_of(snapshot.config, limit, &snapshot.nodes[at], held) } else { 0 }
    }

    /// When the job's limits have room, unless they have now.
    fn start(&self, snapshot: &PassSnapshot, since: Time) -> Option<Start> {
        match self.met_at(snapshot, |held| snapshot.end_of(held)) {
            Time::NEVER => Some(Start::Predicted(self.predicted_wait(snapshot, since))),
            at => (at > snapshot.now).then_some(Start::At(at)),
        }
    }

    fn predicted_wait(&self, snapshot: &PassSnapshot, since: Time) -> PredictedWait {
        PredictedWait {
            likely: self.met_at(snapshot, |held| snapshot.likely_end(held)) - snapshot.now,
            trusted: self.met_at(snapshot, |held| snapshot.trusted_end(held, since)) - snapshot.now,
        }
    }

    /// `easy` promises nothing under a limit, so a job may overtake on a prediction even if the
    /// start is known. Otherwise one long time limit would shut a user out of an idle lab.
    fn lets_overtake(
        &self,
        snapshot: &PassSnapshot,
        length: Length,
        start: Start,
        since: Time,
    ) -> bool {
        let short_job = snapshot.config.scheduler.short_job;
        let overtakes =
            |start: Start| start.lets_overtake(snapshot.now, Span::ZERO, length, short_job);
        let Start::At(at) = start else { return overtakes(start) };
        let waits_for_nodes = at > self.met_at(snapshot, |held| snapshot.end_of(held));
        let wait = if waits_for_nodes {
            PredictedWait { likely: at - snapshot.now, trusted: at - snapshot.now }
        } else {
            self.predicted_wait(snapshot, since)
        };
        overtakes(start) || (length.limit.is_none() && overtakes(Start::Predicted(wait)))
    }

    /// The first limit of which a job with these parts would leave too little at `start`.
    fn limit_overdrawn_by(
        &self,
        snapshot: &PassSnapshot,
        parts: &[(usize, Holding)],
        start: Start,
        since: Time,
    ) -> Option<usize> {
        if self.lets_overtake(snapshot, snapshot.length(&parts[0].1.spec), start, since) {
            return None;
        }
        let stays = |held: &Holding| match start {
            Start::At(at) => snapshot.end_of(held) > at,
            Start::Predicted(wait) => {
                !wait.is_gone(held, snapshot.likely_end(held) - snapshot.now, since)
            }
            Start::Unknown => true,
        };
        let overdrawn = self.others_may_use.iter().find(|&&(limit, most)| {
            let taken: u64 =
                parts.iter().map(|(at, held)| self.share(snapshot, limit, *at, held)).sum();
            let staying = self.users(snapshot, limit).filter(|(held, _)| stays(held));
            taken > 0 && staying.map(|(_, used)| used).fold(taken, u64::saturating_add) > most
        });
        overdrawn.map(|&(limit, _)| limit)
    }
}

impl<'a> Pass<'a> {
    /// Why the decision must not be carried out, if an earlier job has reserved a limit that it uses.
    /// That is a job with a reservation of nodes, or one for which the limit has no room now.
    pub fn limit_conflict(&mut self, turn: Turn<'a>, decision: &Decision<'a>) -> Option<Wait> {
        if let Some(wait) = self.budget_conflict(decision) {
            return Some(wait);
        }
        if self.snapshot.predictor.is_none() || self.inputs.config.limits.is_empty() {
            return None;
        }
        let Decision { placement, parts } = decision;
        let held = |(rank, (at, fit)): (usize, (usize, &Fit))| {
            (at, self.holding(turn.id(), rank, placement, fit.clone()))
        };
        let parts: Vec<(usize, Holding)> =
            parts.iter().map(OnNode::node_and_fit).enumerate().map(held).collect();
        let config = self.inputs.config;
        let limits = config.limits_on(placement.spec, placement.partition);
        let shared: Vec<&Limit> = limits.map(|(at, _)| &config.limits[at]).collect();
        let is_rival =
            |other: &Spec| shared.iter().any(|limit| counts_against(limit, placement.spec, other));
        let conflict_with = |snapshot: &PassSnapshot, waiter: &WaitingJob, start: Option<Start>| {
            let needs = LimitNeeds::of(snapshot, waiter);
            let start = start.or_else(|| needs.start(snapshot, waiter.since))?;
            let limit = needs.limit_overdrawn_by(snapshot, &parts, start, waiter.since)?;
            Some(Wait::LimitReserved { behind: waiter.id, start, limit })
        };
        let on_nodes: Vec<WaitingJob> =
            self.waiting.all().filter(|one| is_rival(&one.job.spec)).cloned().collect();
        for waiter in &on_nodes {
            let start = self.waiting.start_of(&self.snapshot, waiter.id);
            if let Some(wait) = conflict_with(&self.snapshot, waiter, start) {
                return Some(wait);
            }
        }
        let mut others = self.order.ahead_of(turn, is_rival).filter(|job| {
            on_nodes.iter().all(|waiter| waiter.id != job.id) && self.check_gates(job, 0).is_ok()
        });
        others.find_map(|job| {
            let waiter = WaitingJob::new(job.id, job, self.placement_when_idle(job)?, job.placed);
            conflict_with(&self.snapshot, &waiter, None)
        })
    }
}

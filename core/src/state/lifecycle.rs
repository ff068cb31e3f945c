//! What happens to jobs without anyone asking: starts, ends, and the passing of time.

use super::{Context, Kept, State};
use crate::cluster::{Holding, Node, Tenancy};
use crate::command::{Effect, Finish, RunEnd};
use crate::job::{
    Cause, Claim, Ending, HeldCard, Hold, Job, JobId, JobState, Run, Status, StopPurpose,
};
use crate::prelude::*;
use crate::schedule::board::{Board, Claimed};
use crate::schedule::{Outcome, pass};
use crate::units::{Span, Time};

impl State {
    /// Starts every job that can start, and preempts for those that may. A second call with nothing
    /// new in between does neither.
    pub fn schedule(&mut self, cx: Context) {
        self.wake_timers(cx.now);
        while self.jobs.queues.count() > 0 || self.jobs.claimants().next().is_some() {
            let Outcome { board: Board { started, mut claims, .. }, lapsed, .. } =
                pass(self, cx.now);
            claims.retain(|claim| claim.victims.is_some());
            if started.is_empty() && claims.is_empty() && lapsed.is_empty() {
                break;
            }
            lapsed.into_iter().for_each(|id| self.edit(cx, (id, id), |_, job| job.claim = None));
            claims.into_iter().for_each(|claim| self.preempt(cx, claim));
            // A start can meet an `after` condition, or move a reservation.
            self.start_all(cx, started);
        }
        self.counters.last_change = self.ordering_time(cx.now);
        self.jobs.touched = false;
    }

    /// Takes a node's word that a run is over. Word of any but a present run is a repeat.
    pub fn run_ended(&mut self, cx: Context, end: RunEnd) {
        let current = |job: &&Job| job.run_id() == end.run && job.current_run().is_some();
        let Some(id) = self.live_job(end.run.job).filter(current).map(|job| job.id) else { return };
        self.keep_cards(id, end.at.min(cx.now));
        let Some(mut job) = self.jobs.take(id) else { return };
        let (state, exit_code, cause) = natural_end(&end.finish);
        let (outcome, cause) = match job.stop().map(|stop| &stop.purpose) {
            Some(StopPurpose::Cancel { by }) => {
                (JobState::Cancelled, Some(Cause::CancelledBy(by.clone())))
            }
            Some(StopPurpose::Requeue) => (JobState::Requeued, None),
            // A job that ended before the order reached it need not run again.
            Some(StopPurpose::Preempt { .. }) if matches!(end.finish, Finish::Stopped(_)) => {
                let limit =
                    job.current_run().map(|run| run.start.after_limit(job.request().time_limit));
                let had_its_time = limit.is_some_and(|limit| limit <= end.at.min(cx.now));
                (if had_its_time { JobState::Timeout } else { JobState::Preempted }, None)
            }
            _ => (state, cause),
        };
        let at = self.close_run(cx, &mut job, end.at, outcome);
        let runs_again = outcome == JobState::Preempted
            || end.finish == Finish::Rebooted && outcome == JobState::NodeFail;
        match outcome {
            JobState::Requeued => self.send_to_back(&mut job, cx.now),
            _ if runs_again && job.spec.requeueable => job.status = Status::Pending,
            _ => job.end(at, outcome, exit_code, cause),
        }
        self.jobs.put(job.clone());
        match job.status {
            Status::Pending => drop(self.review_conditions(cx, (id, id))),
            _ => self.tell_waiters(cx, vec![job]),
        }
    }

    /// Books the run's use, and returns when it ended.
    fn close_run(&mut self, cx: Context, job: &mut Job, at: Time, outcome: JobState) -> Time {
        let Some(run) = job.runs.last_mut().filter(|run| run.end.is_none()) else { return cx.now };
        let at = at.min(cx.now).max(run.start);
        run.end = Some((at, outcome));
        self.ledger.charge(&self.config, &job.spec, at - run.start, cx.now);
        at
    }

    /// Closes an ending job's own cards to guests, if its account has `keep` there.
    fn keep_cards(&mut self, id: JobId, from: Time) {
        let Some(node) = self
            .jobs
            .cluster
            .nodes
            .iter()
            .find(|node| !node.shares.is_empty() && node.holdings.contains_key(&id))
        else {
            return;
        };
        let tenancy = Tenancy::of(node, node.holdings.values(), &self.config.accounts);
        let Some(at) = tenancy.tenants.get(&id).map(|tenant| tenant.share) else { return };
        let (share, held) = (&node.shares[at], &node.holdings[&id]);
        let by_count = node.allowances[at].any_cards > 0;
        let own = held
            .cards
            .iter()
            .map(|&card| &node.cards[card])
            .filter(|card| card.owner.map_or(by_count, |owner| owner == at));
        for card in own.take(held.owned as usize).filter(|_| share.keep > Span::ZERO) {
            self.counters.kept.insert(
                card.info.uuid.clone(),
                Kept { account: share.account.clone(), until: from + share.keep },
            );
        }
    }

    fn preempt(&mut self, cx: Context, Claimed { node, holding, victims, as_owner, .. }: Claimed) {
        let by = holding.job;
        for victim in victims.into_iter().flatten() {
            self.edit(cx, (victim, victim), |state, job| {
                // One that was started a moment ago, and is not launched yet, simply does not
                // start.
                match state
                    .effects
                    .iter()
                    .position(|&effect| effect == Effect::Launch(job.run_id()))
                {
                    Some(launch) => {
                        state.effects.remove(launch);
                        job.runs.pop();
                        job.status = Status::Pending;
                    }
                    None => state.stop(cx, job, StopPurpose::Preempt { by }),
                }
            });
        }
        let node = &self.jobs.cluster.nodes[node];
        let Holding { partition, owned, borrowed, cards, .. } = holding;
        let claim = Arc::new(Claim {
            as_owner,
            node: node.name.clone(),
            partition,
            cards: held_cards(node, &cards),
            owned,
            borrowed,
        });
        self.edit(cx, (by, by), |_, job| job.claim = Some(claim.clone()));
    }

    /// The wall clock was set by this much. Live jobs' times move with it, so that no run gets
    /// longer or shorter; only a start time given as a date stays.
    pub fn clock_was_set(&mut self, millis: i64) {
        self.ledger.shift(millis);
        self.counters.kept.values_mut().for_each(|kept| kept.until = kept.until.shifted(millis));
        let records: Vec<JobId> = self.jobs.all().map(|job| job.id).collect();
        for id in records {
            if let Some(mut job) = self.jobs.take(id) {
                job.movable_times().for_each(|time| *time = time.shifted(millis));
                self.jobs.put(job);
            }
        }
    }

    /// For trying things out on a copy: ends records that were taken out, with all that follows
    /// for the jobs that wait on them.
    pub(crate) fn end_as_cancelled(&mut self, cx: Context, mut records: Vec<Job>) {
        for job in &mut records {
            self.close_run(cx, job, cx.now, JobState::Cancelled);
            job.end(cx.now, JobState::Cancelled, None, None);
            self.jobs.put(job.clone());
        }
        self.tell_waiters(cx, records);
    }

    pub(super) fn wake_timers(&mut self, now: Time) {
        self.counters.kept.retain(|_, kept| kept.until > now);
        while let Some((_, id)) = self.jobs.next_timer().filter(|&(at, _)| at <= now)
            && let Some(mut job) = self.jobs.take(id)
        {
            if let Some(over) =
                job.hold.take_if(|hold| hold.until.is_some_and(|until| until <= now))
            {
                job.hold =
                    over.beneath.map(|(by, rank)| Hold { by, rank, until: None, beneath: None });
            }
            job.not_before.take_if(|begin| begin.time <= now);
            self.jobs.put(job);
        }
    }

    pub(super) fn start_all(&mut self, cx: Context, starts: Vec<(usize, Holding)>) {
        for (node, Holding { job: id, spec, partition, cards, owned, borrowed, backfilled, .. }) in
            starts
        {
            let node = &self.jobs.cluster.nodes[node];
            let (account, cpus, cards) =
                (spec.account.clone(), spec.request.cpus, held_cards(node, &cards));
            let run = Run {
                start: cx.now,
                node: node.name.clone(),
                account,
                partition,
                cpus,
                cards,
                owned,
                borrowed,
                backfilled,
                end: None,
            };
            self.counters.kept.retain(|uuid, _| run.cards.iter().all(|card| card.uuid != *uuid));
            if !backfilled {
                self.ledger.note_turn(&self.config, &spec, cx.now);
            }
            let record = self.live_job(id).expect("a pass starts only live jobs").clone();
            let mut job = Job {
                status: Status::Running(None),
                claim: None,
                ..self.jobs.carve(&record, id, id)
            };
            job.runs.push(run);
            self.effects.push(Effect::Launch(job.run_id()));
            self.jobs.put(job.clone());
            self.tell_waiters(cx, vec![job]);
        }
    }
}

fn held_cards(node: &Node, cards: &[usize]) -> Vec<HeldCard> {
    cards
        .iter()
        .map(|&at| HeldCard { index: node.cards[at].index, uuid: node.cards[at].info.uuid.clone() })
        .collect()
}

/// The state, exit code and cause of a job that nobody stopped.
fn natural_end(finish: &Finish) -> (JobState, Option<i32>, Option<Cause>) {
    match *finish {
        Finish::Exited(0) => (JobState::Completed, Some(0), None),
        Finish::Exited(code) => (JobState::Failed, Some(code), None),
        Finish::TimedOut(code) => (JobState::Timeout, Some(code), None),
        Finish::Stopped(code) => (JobState::Cancelled, code, None),
        Finish::NotLaunched { code, ref why } => {
            (JobState::Failed, Some(code), Some(Cause::NotLaunched(why.clone())))
        }
        Finish::SupervisorLost => (JobState::NodeFail, None, Some(Cause::SupervisorLost)),
        Finish::Rebooted => (JobState::NodeFail, None, Some(Cause::Reboot)),
    }
}

impl Job {
    pub(super) fn end(
        &mut self,
        at: Time,
        state: JobState,
        exit_code: Option<i32>,
        cause: Option<Cause>,
    ) {
        self.status = Status::Ended(Ending { at, state, exit_code, cause });
        self.claim = None;
    }

    fn movable_times(&mut self) -> impl Iterator<Item = &mut Time> {
        let stop = match &mut self.status {
            Status::Running(stop) => stop.as_mut().map(|stop| &mut stop.since),
            _ => None,
        };
        let runs = self.runs.iter_mut().flat_map(|run| {
            core::iter::once(&mut run.start).chain(run.end.as_mut().map(|(at, _)| at))
        });
        runs.chain([&mut self.submit, &mut self.placed])
            .chain(stop)
            .chain(self.deeds.iter_mut().map(|deed| &mut deed.at))
            .chain(self.hold.as_mut().and_then(|hold| hold.until.as_mut()))
            .chain(self.not_before.as_mut().filter(|at| at.relative).map(|at| &mut at.time))
    }
}

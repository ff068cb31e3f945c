//! What happens to jobs without anyone asking: starts, ends, and the passing of time.

use super::{Context, State};
use crate::cluster::Holding;
use crate::command::{Effect, Finish, RunEnd};
use crate::job::{Cause, Ending, HeldCard, Job, JobId, JobState, Run, Status, StopPurpose};
use crate::prelude::*;
use crate::schedule::pass;
use crate::units::Time;

impl State {
    /// Starts every job that can start. A second call at the same instant starts none.
    pub fn schedule(&mut self, cx: Context) {
        self.wake_timers(cx.now);
        while self.jobs.queues.count() > 0 {
            let starts = pass(self, cx.now).board.started;
            if starts.is_empty() {
                break;
            }
            // A start can meet an `after` condition, or move a reservation.
            self.start_all(cx, starts);
        }
    }

    /// Takes a node's word that a run is over. Word of any but a present run is a repeat.
    pub fn run_ended(&mut self, cx: Context, end: RunEnd) {
        let current = |job: &&Job| job.run_id() == end.run && job.current_run().is_some();
        let record = self.live_job(end.run.job).filter(current).map(|job| job.id);
        let Some(mut job) = record.and_then(|id| self.jobs.take(id)) else { return };
        let purpose = job.stop().map(|stop| stop.purpose.clone());
        let (state, exit_code, cause) = natural_end(&end.finish);
        let (outcome, cause) = match &purpose {
            Some(StopPurpose::Cancel { by }) => {
                (JobState::Cancelled, Some(Cause::CancelledBy(by.clone())))
            }
            Some(StopPurpose::Requeue) => (JobState::Requeued, None),
            None => (state, cause),
        };
        let mut at = end.at.min(cx.now);
        if let Some(run) = job.runs.last_mut() {
            at = at.max(run.start);
            run.end = Some((at, outcome));
        }
        match outcome {
            JobState::Requeued => self.send_to_back(&mut job),
            JobState::NodeFail if end.finish == Finish::Rebooted && job.spec.requeueable => {
                job.status = Status::Pending;
            }
            _ => job.end(at, outcome, exit_code, cause),
        }
        self.jobs.put(job.clone());
        match job.status {
            Status::Pending => drop(self.review_conditions(cx, (job.id, job.id))),
            _ => self.tell_waiters(cx, vec![job]),
        }
    }

    /// The wall clock was set by this much. Live jobs' times move with it, so that no run gets
    /// longer or shorter; only a start time given as a date stays.
    pub fn clock_was_set(&mut self, millis: i64) {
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
            job.end(cx.now, JobState::Cancelled, None, None);
            self.jobs.put(job.clone());
        }
        self.tell_waiters(cx, records);
    }

    pub(super) fn wake_timers(&mut self, now: Time) {
        while let Some((_, id)) = self.jobs.next_timer().filter(|&(at, _)| at <= now)
            && let Some(mut job) = self.jobs.take(id)
        {
            job.hold.take_if(|hold| hold.until.is_some_and(|until| until <= now));
            job.not_before.take_if(|begin| begin.time <= now);
            self.jobs.put(job);
        }
    }

    pub(super) fn start_all(&mut self, cx: Context, starts: Vec<(usize, Holding)>) {
        for (node, Holding { job: id, cards, backfilled, .. }) in starts {
            let node = &self.jobs.cluster.nodes[node];
            let cards = cards.into_iter().map(|at| &node.cards[at]);
            let run = Run {
                start: cx.now,
                node: node.name.clone(),
                cards: cards
                    .map(|c| HeldCard { index: c.index, uuid: c.info.uuid.clone() })
                    .collect(),
                backfilled,
                end: None,
            };
            let record = self.live_job(id).expect("a pass starts only live jobs").clone();
            let mut job = self.jobs.carve(&record, id, id);
            job.status = Status::Running(None);
            job.runs.push(run);
            self.effects.push(Effect::Launch(job.run_id()));
            self.jobs.put(job.clone());
            self.tell_waiters(cx, vec![job]);
        }
    }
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
    }

    fn movable_times(&mut self) -> impl Iterator<Item = &mut Time> {
        let stop = match &mut self.status {
            Status::Running(stop) => stop.as_mut().map(|stop| &mut stop.since),
            _ => None,
        };
        let runs = self.runs.iter_mut().flat_map(|run| {
            core::iter::once(&mut run.start).chain(run.end.as_mut().map(|(at, _)| at))
        });
        runs.chain([&mut self.submit])
            .chain(stop)
            .chain(self.hold.as_mut().and_then(|hold| hold.until.as_mut()))
            .chain(self.not_before.as_mut().filter(|at| at.relative).map(|at| &mut at.time))
    }
}

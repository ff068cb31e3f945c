//! When a job starts if nothing new arrives and every job runs to its time limit.

use crate::command::{Effect, Finish, RunEnd};
use crate::job::{Job, JobId, RunId};
use crate::prelude::*;
use crate::state::{Archive, Context, State};
use crate::units::Time;

/// Bounds the time for which one question keeps the scheduler. A step costs about as much as
/// there are queues and running jobs, and a little for itself.
pub(crate) const MOST_WORK: usize = 500_000;
const WORK_PER_STEP: usize = 20;

/// Why there is no estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unknown {
    /// It was still waiting when only jobs without a limit were left running.
    NoLimit,
    /// It waits for a person, a node or a failure.
    Never,
    TooFar,
}

pub(super) fn start_of(state: &State, cx: Context, job: &Job) -> Result<Time, Unknown> {
    if job.hold.as_ref().is_some_and(|hold| hold.until.is_none()) {
        return Err(Unknown::Never);
    }
    let mut future = Future::of(state.clone(), cx.now);
    while future.work < MOST_WORK {
        if future.decide(cx.archive).contains(&job.id) {
            return Ok(future.now);
        }
        if future.state.live_job(job.id).is_none() || !future.advance(cx.archive, Time::NEVER) {
            return Err(stalled(&future.state, job.id));
        }
    }
    Err(Unknown::TooFar)
}

/// A copy of the state that runs on by itself.
pub(crate) struct Future {
    pub state: State,
    pub now: Time,
    ends: BTreeSet<(Time, RunId)>,
    pub work: usize,
}

impl Future {
    pub fn of(mut state: State, now: Time) -> Future {
        state.take_effects();
        let ends = state.jobs.running().map(|job| end_of(&state, job)).collect();
        Future { state, now, ends, work: 0 }
    }

    /// Runs the scheduler, and returns the jobs that it starts.
    pub fn decide(&mut self, archive: &dyn Archive) -> Vec<JobId> {
        self.work += WORK_PER_STEP + self.state.jobs.queues.count() + self.ends.len();
        self.state.schedule(Context { now: self.now, archive });
        let mut started = Vec::new();
        for effect in self.state.take_effects() {
            if let Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) = effect {
                self.ends.retain(|&(_, other)| other != run);
                self.ends.extend(self.state.live_job(run.job).map(|job| end_of(&self.state, job)));
                started.extend((effect == Effect::Launch(run)).then_some(run.job));
            }
        }
        started
    }

    /// Goes to the next moment at which anything happens, if there is one before `horizon`.
    pub fn advance(&mut self, archive: &dyn Archive, horizon: Time) -> bool {
        let next_end = self.ends.first().map_or(Time::NEVER, |&(at, _)| at);
        self.now = next_end
            .min(self.state.next_fresh_deadline(self.now).unwrap_or(Time::NEVER))
            .max(self.now);
        while let Some(&(at, run)) =
            self.ends.first().filter(|&&(at, _)| at <= self.now && self.now < horizon)
        {
            self.ends.pop_first();
            let stopped = self.state.live_job(run.job).is_some_and(|job| job.stop().is_some());
            let finish = if stopped { Finish::Stopped(None) } else { Finish::Exited(0) };
            self.state.run_ended(
                Context { now: self.now, archive },
                RunEnd { run, node: None, at, finish },
            );
        }
        self.now < horizon
    }
}

fn end_of(state: &State, job: &Job) -> (Time, RunId) {
    (job.expected_end(state.config.scheduler.grace), job.run_id())
}

fn stalled(state: &State, id: JobId) -> Unknown {
    match state.live_job(id).and(state.jobs.running().next()) {
        Some(_) => Unknown::NoLimit,
        None => Unknown::Never,
    }
}

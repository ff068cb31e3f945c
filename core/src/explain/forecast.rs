//! When a job starts if nothing new arrives and every job runs to its time limit, or for as
//! long as is likely.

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

/// When a running job is taken to end, as seen at some time.
type Ending = fn(&State, &Job, Time) -> Time;

pub(super) fn start_of(state: &State, cx: Context, job: &Job) -> Result<Time, Unknown> {
    start_with(state, cx, job, by_limit)
}

/// Never later than the `estimate` by time limits.
pub(super) fn likely_start_of(
    state: &State,
    cx: Context,
    job: &Job,
    estimate: Result<Time, Unknown>,
) -> Option<Time> {
    let has_past = || state.jobs.all().any(|job| !state.ledger.past(&job.spec).is_empty());
    let is_open = matches!(estimate, Ok(_) | Err(Unknown::NoLimit)) && has_past();
    let likely = is_open.then(|| start_with(state, cx, job, by_past).ok()).flatten();
    likely.into_iter().chain(estimate).min()
}

fn start_with(state: &State, cx: Context, job: &Job, ending: Ending) -> Result<Time, Unknown> {
    if job.hold.as_ref().is_some_and(|hold| hold.until.is_none()) {
        return Err(Unknown::Never);
    }
    let mut future = Future::with(state.clone(), cx.now, ending);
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
    ending: Ending,
    pub work: usize,
}

impl Future {
    pub fn of(state: State, now: Time) -> Future {
        Future::with(state, now, by_limit)
    }

    fn with(mut state: State, now: Time, ending: Ending) -> Future {
        state.take_effects();
        let ends =
            state.jobs.running().map(|job| (ending(&state, job, now), job.run_id())).collect();
        Future { state, now, ends, ending, work: 0 }
    }

    /// Runs the scheduler, and returns the jobs that it starts.
    pub fn decide(&mut self, archive: &dyn Archive) -> Vec<JobId> {
        self.work += WORK_PER_STEP + self.state.jobs.queues.count() + self.ends.len();
        self.state.schedule(Context { now: self.now, archive });
        let mut started = Vec::new();
        for effect in self.state.take_effects() {
            if let Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) = effect {
                self.ends.retain(|&(_, other)| other != run);
                self.ends.extend(
                    self.state
                        .live_job(run.job)
                        .map(|job| ((self.ending)(&self.state, job, self.now), job.run_id())),
                );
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
                RunEnd { run, node: None, at, finish, facts: Default::default() },
            );
        }
        self.now < horizon
    }
}

fn by_limit(state: &State, job: &Job, _: Time) -> Time {
    job.expected_end(state.config.scheduler.grace)
}

fn by_past(state: &State, job: &Job, now: Time) -> Time {
    by_limit(state, job, now).min(state.likely_end(job, now).unwrap_or(Time::NEVER))
}

fn stalled(state: &State, id: JobId) -> Unknown {
    match state.live_job(id).and(state.jobs.running().next()) {
        Some(_) => Unknown::NoLimit,
        None => Unknown::Never,
    }
}

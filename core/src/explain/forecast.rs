//! When a job starts if nothing new arrives and every job runs to its time limit.

use crate::command::{Effect, Finish, RunEnd};
use crate::job::{Job, JobId, RunId};
use crate::prelude::*;
use crate::state::{Context, State};
use crate::units::Time;

/// Bounds the time for which one question keeps the scheduler. A step costs about as much as
/// there are queues and running jobs, and a little for itself.
const MOST_WORK: usize = 500_000;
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

pub(super) fn start_of(state: &State, mut cx: Context, job: &Job) -> Result<Time, Unknown> {
    if job.hold.as_ref().is_some_and(|hold| hold.until.is_none()) {
        return Err(Unknown::Never);
    }
    let mut state = state.clone();
    let grace = state.config.scheduler.grace;
    let end_of = |job: &Job| (job.expected_end(grace), job.run_id());
    let mut ends: BTreeSet<(Time, RunId)> = state.jobs.running().map(end_of).collect();
    state.take_effects();
    let mut work = 0;
    while work < MOST_WORK {
        work += WORK_PER_STEP + state.jobs.queues.count() + ends.len();
        state.schedule(cx);
        for effect in state.take_effects() {
            match effect {
                Effect::Launch(run) if run.job == job.id => return Ok(cx.now),
                Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) => {
                    ends.retain(|&(_, other)| other != run);
                    ends.extend(state.live_job(run.job).map(end_of));
                }
                _ => {}
            }
        }
        let next_end = ends.first().map_or(Time::NEVER, |&(at, _)| at);
        cx.now = next_end.min(state.next_fresh_deadline(cx.now).unwrap_or(Time::NEVER)).max(cx.now);
        if cx.now == Time::NEVER || state.live_job(job.id).is_none() {
            return Err(stalled(&state, job.id));
        }
        while let Some(&(at, run)) = ends.first().filter(|&&(at, _)| at <= cx.now) {
            ends.pop_first();
            let stopped = state.live_job(run.job).is_some_and(|job| job.stop().is_some());
            let finish = if stopped { Finish::Stopped(None) } else { Finish::Exited(0) };
            state.run_ended(cx, RunEnd { run, node: None, at, finish });
        }
    }
    Err(Unknown::TooFar)
}

fn stalled(state: &State, id: JobId) -> Unknown {
    match state.live_job(id).and(state.jobs.running().next()) {
        Some(_) => Unknown::NoLimit,
        None => Unknown::Never,
    }
}

//! When a job starts if nothing new arrives and every job runs to its time limit, or for as
//! long as is likely.

mod departures;

pub use departures::departures;

use crate::command::{Effect, RunEnd};
use crate::job::{Finish, Job, JobId, Pipes, Rerun, RunId};
use crate::prelude::*;
use crate::state::{Archive, Context, State};
use crate::units::{Span, Time};

/// Bounds the time that one answer takes. A step costs about as much as there are queues and
/// running jobs, and some for itself, most of all where jobs may preempt.
const MAX_WORK: usize = 500_000;
const WORK_PER_STEP: usize = 20;
const WORK_WITH_PREEMPTORS: usize = 500;

/// Why there is no estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unknown {
    /// The job was still waiting when only jobs without a limit were left running.
    NoLimit,
    /// The job waits for a person, a node or a failure.
    Never,
    TooFar,
}

/// When a running job is taken to end, as seen at some time.
type Ending = fn(&State, &Job, Time) -> Time;

/// The forecasts of one state, for all who ask about it. Each runs only as far as it has been asked to.
#[derive(Default)]
pub struct Forecasts {
    by_limit: Option<Forecast>,
    by_past: Option<Forecast>,
}

struct Forecast {
    projection: Projection,
    /// The next start of each job so far, and the work that it took to get there.
    starts: BTreeMap<JobId, (Time, usize)>,
    has_stalled: bool,
}

impl Forecasts {
    /// When each of these waiting jobs starts, going by time limits, if that is known.
    pub fn starts(&mut self, state: &State, cx: Context, jobs: &[JobId]) -> BTreeMap<JobId, Time> {
        let waiting = jobs.iter().filter_map(|&id| Some(state.live_job(id)?.within(id, id)));
        waiting.filter_map(|job| Some((job.id, self.start_of(state, cx, &job).ok()?))).collect()
    }

    pub(crate) fn start_of(
        &mut self,
        state: &State,
        cx: Context,
        job: &Job,
    ) -> Result<Time, Unknown> {
        self.by_limit
            .get_or_insert_with(|| Forecast::of(state, cx.now, by_limit))
            .start_of(cx, job, MAX_WORK)
    }

    /// The start going by past runs, which is never later than the start by time limits.
    pub(crate) fn likely_start_of(
        &mut self,
        state: &State,
        cx: Context,
        job: &Job,
    ) -> Option<Time> {
        let estimate = self.start_of(state, cx, job);
        let has_past = || state.jobs().all().any(|job| !state.ledger().past(&job.spec).is_empty());
        if !matches!(estimate, Ok(_) | Err(Unknown::NoLimit))
            || (self.by_past.is_none() && !has_past())
        {
            return estimate.ok();
        }
        let spent = self.by_limit.as_ref().map_or(0, |forecast| forecast.work_for(job.id));
        let forecast = self.by_past.get_or_insert_with(|| Forecast::of(state, cx.now, by_past));
        forecast.start_of(cx, job, MAX_WORK.saturating_sub(spent)).into_iter().chain(estimate).min()
    }
}

impl Forecast {
    fn of(state: &State, now: Time, ending: Ending) -> Forecast {
        let projection = Projection::with(state.clone(), now, ending);
        Forecast { projection, starts: BTreeMap::new(), has_stalled: false }
    }

    fn work_for(&self, job: JobId) -> usize {
        self.starts.get(&job).map_or(self.projection.work, |&(_, work)| work)
    }

    fn start_of(&mut self, cx: Context, job: &Job, most_work: usize) -> Result<Time, Unknown> {
        if job.detached.is_some() || job.hold.as_ref().is_some_and(|hold| hold.until.is_none()) {
            return Err(Unknown::Never);
        }
        let projection = &mut self.projection;
        loop {
            if let Some(&(start, _)) = self.starts.get(&job.id) {
                return Ok(start.max(cx.now));
            }
            if projection.state.live_job(job.id).is_none() || self.has_stalled {
                return Err(stalled(&projection.state, job.id));
            }
            if projection.work >= most_work {
                return Err(Unknown::TooFar);
            }
            for id in projection.decide(cx.archive) {
                self.starts.entry(id).or_insert((projection.now, projection.work));
            }
            self.has_stalled = !projection.advance(cx.archive, Time::NEVER);
        }
    }
}

/// A copy of the state that runs on by itself.
pub(crate) struct Projection {
    pub state: State,
    pub now: Time,
    ends: BTreeSet<(Time, RunId)>,
    ending: Ending,
    work: usize,
}

impl Projection {
    pub fn of(state: State, now: Time) -> Projection {
        Projection::with(state, now, by_limit)
    }

    fn with(mut state: State, now: Time, ending: Ending) -> Projection {
        state.take_effects();
        let ends =
            state.jobs().running().map(|job| (ending(&state, job, now), job.run_id())).collect();
        Projection { state, now, ends, ending, work: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.work >= MAX_WORK
    }

    /// Runs the scheduler, and returns the jobs that it starts.
    pub fn decide(&mut self, archive: &dyn Archive) -> Vec<JobId> {
        let own =
            if self.state.inputs().has_preemptors() { WORK_WITH_PREEMPTORS } else { WORK_PER_STEP };
        self.work += own + self.state.jobs().queues().count() + self.ends.len();
        self.state.schedule(Context { now: self.now, archive });
        let mut started = Vec::new();
        for effect in self.state.take_effects() {
            if let Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) = effect {
                self.ends.retain(|&(_, other)| other != run);
                if let Some(job) = self.state.live_job(run.job) {
                    self.ends.insert(((self.ending)(&self.state, job, self.now), job.run_id()));
                }
                if effect == Effect::Launch(run) {
                    started.push(run.job);
                }
            }
        }
        started
    }

    /// Goes to the next moment at which anything happens, if there is one before `horizon`.
    pub fn advance(&mut self, archive: &dyn Archive, horizon: Time) -> bool {
        let next_end = self.ends.first().map_or(Time::NEVER, |&(at, _)| at);
        let deadline = self.state.next_fresh_deadline(self.now).unwrap_or(Time::NEVER);
        self.now = next_end.min(deadline).max(self.now);
        while let Some(&(at, run)) =
            self.ends.first().filter(|&&(at, _)| at <= self.now && self.now < horizon)
        {
            self.ends.pop_first();
            let finish = match self.state.live_job(run.job) {
                Some(job) if job.stop().is_some() => Finish::Stopped(None),
                Some(job) if resumes_at(job, at) => Finish::TimedOut(0),
                _ => Finish::Exited(0),
            };
            let end = RunEnd { run, node: None, at, finish, facts: Default::default() };
            self.state.run_ended(Context { now: self.now, archive }, end);
        }
        self.now < horizon
    }
}

/// A job that runs to its limit is taken to need every `--resume` that it has, and then to complete.
fn resumes_at(job: &Job, end: Time) -> bool {
    job.has_rerun_left(Rerun::Resume)
        && job.expected_end(Span::ZERO) <= end
        && (job.spec.repeats_pipes || job.spec.pipes == Pipes::default())
}

fn by_limit(state: &State, job: &Job, _: Time) -> Time {
    job.expected_end(state.config().scheduler.grace)
}

fn by_past(state: &State, job: &Job, now: Time) -> Time {
    by_limit(state, job, now).min(state.inputs().likely_end(job, now).unwrap_or(Time::NEVER))
}

fn stalled(state: &State, id: JobId) -> Unknown {
    match state.live_job(id).and(state.jobs().running().next()) {
        Some(_) => Unknown::NoLimit,
        None => Unknown::Never,
    }
}

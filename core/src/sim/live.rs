//! A real lab as a timeline: what has run, what runs, and what is expected to.

use super::timeline::{Timeline, TimelineSource};
use crate::explain::{self, Reason};
use crate::forecast::{Forecasts, Projection};
use crate::job::{Job, JobId, JobState, Status};
use crate::prelude::*;
use crate::state::{Context, MemoryArchive, State};
use crate::units::{Span, Time};
use crate::view::{BookingView, GpuView, NodeView};

const MAX_AHEAD: Span = Span::from_secs(24 * 3600);
const MIN_AHEAD: Span = Span::from_secs(600);
/// How many waiting jobs a page is sent.
pub(super) const MAX_WAITING: usize = 200;
const MAX_EXPECTED: usize = 2000;

/// What the server's `live.json` holds.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Live {
    #[serde(flatten)]
    pub timeline: LiveTimeline,
    pub gpus: Vec<GpuView>,
    pub nodes: Vec<NodeView>,
    /// Their times count from the epoch.
    pub bookings: Vec<BookingView>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct LiveTimeline {
    /// Time 0, in seconds since the epoch. Other times count from it. It moves between answers.
    origin: u64,
    now: u64,
    /// The past day and the expected future. Its last instant is its right edge.
    timeline: Timeline,
    /// The first few, in the order of their turns.
    waiting: Vec<QueuedJob>,
    waiting_count: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct QueuedJob {
    id: JobId,
    label: String,
    name: Name,
    user: Name,
    asks: String,
    reason: Option<Reason>,
    /// More than 1 for the tasks of an array.
    count: u32,
    /// When it is expected to start, going by time limits.
    start: Option<u64>,
    /// Going by past runs, if it has no `start` on the timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    likely_start: Option<u64>,
}

/// `past` has the ended jobs to show, from `since` on. The call takes as long as one `why`.
pub fn live_timeline(state: &State, now: Time, since: Time, past: &[Job]) -> LiveTimeline {
    let archive = MemoryArchive::default();
    let jobs = past_and_expected(state, now, past, &archive);
    let runs = || jobs.values().flat_map(|job| &job.runs);
    let first = runs().map(|run| run.start).min().unwrap_or(now);
    let origin = first.min(Time(now.0.saturating_sub(MIN_AHEAD.0))).max(since);
    let origin = Time(origin.secs() * 1000);
    let last = runs().map(|run| run.end.map_or(run.start, |(end, _)| end)).max().unwrap_or(now);
    let booked = state.config().bookings.iter().flat_map(|booking| {
        booking.term.stretches(now, state.zone()).take_while(|&(from, _)| from < now + MAX_AHEAD)
    });
    let last = booked.map(|(_, until)| until).fold(last, Time::max);
    let margin = Span((now - origin).0 / 10).max(MIN_AHEAD);
    let edge = (last.max(now) + margin).min(now + MAX_AHEAD);
    let source = TimelineSource {
        cluster: state.cluster(),
        config: state.config(),
        zone: state.zone(),
        jobs: jobs.values().collect(),
        preemptions: &BTreeMap::new(),
        origin,
        edge,
    };

    let survey = explain::survey(state, now);
    let cx = Context { now, archive: &archive };
    let mut forecasts = Forecasts::default();
    let waiting = waiting_in_order(state, now).take(MAX_WAITING).map(|job| {
        let next_run = jobs.get(&job.id).and_then(|later| later.runs.get(job.runs.len()));
        let likely =
            if next_run.is_none() { forecasts.likely_start_of(state, cx, job) } else { None };
        QueuedJob {
            id: job.id,
            label: job.label().to_string(),
            name: job.spec.name.clone(),
            user: job.spec.user.clone(),
            asks: job.request().to_string(),
            reason: survey.reason(job),
            count: job.count,
            start: next_run.map(|run| (run.start - origin).secs()),
            likely_start: likely.map(|start| (start - origin).secs()),
        }
    });
    LiveTimeline {
        origin: origin.secs(),
        now: (now - origin).secs(),
        timeline: source.timeline(&source.layout(), &[origin, edge]),
        waiting: waiting.collect(),
        waiting_count: waiting_count(state),
    }
}

/// Preemptors, then the records in the order of their turns, then those that have none.
pub(super) fn waiting_in_order(state: &State, now: Time) -> impl Iterator<Item = &Job> {
    let turns = state.turn_order(now);
    let in_turn: BTreeSet<JobId> = turns.iter().copied().collect();
    (pending(state).filter(|job| job.claim.is_some()))
        .chain(turns.into_iter().filter_map(|id| state.live_job(id)))
        .chain(pending(state).filter(move |job| job.claim.is_none() && !in_turn.contains(&job.id)))
}

fn pending(state: &State) -> impl Iterator<Item = &Job> {
    state.live_jobs().filter(|job| job.status == Status::Pending)
}

pub(super) fn waiting_count(state: &State) -> u64 {
    pending(state).map(|job| u64::from(job.count)).sum()
}

/// The jobs that have run, and the live ones with the runs that a forecast gives them.
fn past_and_expected(
    state: &State,
    now: Time,
    past: &[Job],
    archive: &MemoryArchive,
) -> BTreeMap<JobId, Job> {
    let mut future = Projection::of(state.clone(), now);
    let mut starts = BTreeSet::new();
    loop {
        starts.extend(future.decide(archive));
        if future.is_spent()
            || starts.len() > MAX_EXPECTED
            || !future.advance(archive, now + MAX_AHEAD)
        {
            break;
        }
    }
    let has_run = |job: &&Job| !job.runs.is_empty();
    let mut jobs: BTreeMap<JobId, Job> =
        past.iter().filter(has_run).map(|job| (job.id, job.clone())).collect();
    let ended = future.state.jobs().ended().values().map(|job| &**job);
    for mut job in ended.chain(future.state.live_jobs()).filter(has_run).cloned() {
        // A run that has yet to end is shown as far as its limit, and its job as it is now.
        let by_limit =
            Some(job.expected_end(state.config().scheduler.grace)).filter(|&end| end < Time::NEVER);
        let Some(present) = state.live_job(job.id) else { continue };
        let settled = present.runs.iter().filter(|run| run.end.is_some()).count();
        for run in job.runs.iter_mut().skip(settled) {
            run.end = run.end.map(|(end, _)| end).or(by_limit).map(|end| (end, JobState::Running));
        }
        jobs.insert(job.id, Job { status: present.status.clone(), ..job });
    }
    jobs
}

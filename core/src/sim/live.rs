//! A real lab as a timeline: what has run, what runs, and what is expected to.

use super::timeline::{Picture, Timeline};
use crate::explain::Reason;
use crate::explain::forecast::{Forecasts, Future};
use crate::job::{Job, JobId, JobState, Status};
use crate::prelude::*;
use crate::state::{Context, MemoryArchive, State};
use crate::units::{Span, Time};

const AHEAD: Span = Span::from_secs(24 * 3600);
const LEAST_AHEAD: Span = Span::from_secs(600);
const MAX_WAITING: usize = 200;
const MAX_EXPECTED: usize = 2000;

#[derive(Serialize)]
pub struct Outlook {
    /// The timeline's 0, in seconds since the epoch. Other times count from it.
    origin: u64,
    now: u64,
    timeline: Timeline,
    waiting: Vec<Waiting>,
    waiting_count: u64,
}

#[derive(Serialize)]
struct Waiting {
    id: JobId,
    label: String,
    name: Name,
    user: Name,
    asks: String,
    reason: Option<Reason>,
    count: u32,
    /// Going by time limits.
    start: Option<u64>,
    /// Going by past runs, if it has no `start` on the timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    likely_start: Option<u64>,
}

impl State {
    /// `past` has the ended jobs to show, from `since` on. It takes as long as one `why`.
    pub fn outlook(&self, now: Time, since: Time, past: &[Job]) -> Outlook {
        let (archive, mut future, mut starts) =
            (MemoryArchive::default(), Future::of(self.clone(), now), BTreeSet::new());
        loop {
            starts.extend(future.decide(&archive));
            if future.is_spent()
                || starts.len() > MAX_EXPECTED
                || !future.advance(&archive, now + AHEAD)
            {
                break;
            }
        }
        let (grace, later) = (self.config.scheduler.grace, &future.state);
        let expected = later
            .jobs
            .ended
            .values()
            .map(|job| &**job)
            .chain(later.live_jobs())
            .filter(|job| !job.runs.is_empty());
        let mut jobs: BTreeMap<JobId, Job> = past
            .iter()
            .filter(|job| !job.runs.is_empty())
            .map(|job| (job.id, job.clone()))
            .collect();
        for mut job in expected.cloned() {
            // What has yet to end is shown as far as its limit, and as it is now.
            let by_limit = Some(job.expected_end(grace)).filter(|&end| end < Time::NEVER);
            let Some(present) = self.live_job(job.id) else { continue };
            let settled = present.runs.iter().filter(|run| run.end.is_some()).count();
            for run in job.runs.iter_mut().skip(settled) {
                run.end =
                    run.end.map(|(end, _)| end).or(by_limit).map(|end| (end, JobState::Running));
            }
            jobs.insert(job.id, Job { status: present.status.clone(), ..job });
        }
        let runs = || jobs.values().flat_map(|job| &job.runs);
        let origin = runs()
            .map(|run| run.start)
            .min()
            .unwrap_or(now)
            .min(Time(now.0.saturating_sub(LEAST_AHEAD.0)))
            .max(since);
        let origin = Time(origin.secs() * 1000);
        let last = runs().map(|run| run.end.map_or(run.start, |(end, _)| end)).max().unwrap_or(now);
        let edge = (last.max(now) + Span((now - origin).0 / 10).max(LEAST_AHEAD)).min(now + AHEAD);
        let picture = Picture {
            cluster: &self.jobs.cluster,
            accounts: &self.config.accounts,
            jobs: jobs.values().collect(),
            preemptions: &BTreeMap::new(),
            origin,
            edge,
        };

        let survey = self.survey(now);
        let (cx, mut forecasts) = (Context { now, archive: &archive }, Forecasts::default());
        let waiting = self.waiting_in_order(now).take(MAX_WAITING).map(|job| {
            let next_run = jobs.get(&job.id).and_then(|later| later.runs.get(job.runs.len()));
            let likely =
                if next_run.is_none() { forecasts.likely_start_of(self, cx, job) } else { None };
            Waiting {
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
        Outlook {
            origin: origin.secs(),
            now: (now - origin).secs(),
            timeline: picture.timeline(&picture.layout(), &[origin, edge]),
            waiting: waiting.collect(),
            waiting_count: self
                .live_jobs()
                .filter(|job| job.status == Status::Pending)
                .map(|job| u64::from(job.count))
                .sum(),
        }
    }

    /// Preemptors, then the records in the order of their turns, then those that have none.
    pub(super) fn waiting_in_order(&self, now: Time) -> impl Iterator<Item = &Job> {
        let (turns, pending) =
            (self.turn_order(now), || self.live_jobs().filter(|job| job.status == Status::Pending));
        let in_turn: BTreeSet<JobId> = turns.iter().copied().collect();
        (pending().filter(|job| job.claim.is_some()))
            .chain(turns.into_iter().filter_map(|id| self.live_job(id)))
            .chain(pending().filter(move |job| job.claim.is_none() && !in_turn.contains(&job.id)))
    }
}

//! Figures that sum up a schedule. No decision depends on them, so they may be floats.

use crate::job::{Job, JobState, Run};
use crate::prelude::*;
use crate::units::Time;

/// Runs shorter than this count as this long in the bounded slowdown.
const MIN_RUN_MS: u64 = 10_000;

/// Times are seconds. A wait lasts from submission to the first start, or in a comparison to the
/// start of the run that was not preempted. A job that never started has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Metrics {
    pub jobs: usize,
    pub mean_wait: f64,
    pub p95_wait: u64,
    pub max_wait: u64,
    pub mean_bounded_slowdown: f64,
    /// The share of all card time within the makespan that jobs held, from 0 to 1.
    pub gpu_utilisation: f64,
    pub preemptions: usize,
    /// From the first submission to the last end.
    pub makespan: u64,
}

impl Metrics {
    /// `awaited` gives the run whose start ends a job's wait.
    pub(super) fn of<'a>(
        jobs: impl Iterator<Item = &'a Job>,
        gpus: usize,
        awaited: fn(&Job) -> Option<&Run>,
    ) -> Metrics {
        let mut metrics = Metrics::default();
        let mut waits_ms = Vec::new();
        let (mut slowdowns, mut held_ms) = (0.0, 0.0);
        let (mut first, mut last) = (Time::NEVER, Time(0));
        for job in jobs {
            metrics.jobs += 1;
            metrics.preemptions += times_preempted(job);
            first = first.min(job.submit);
            let mut last_run = None;
            for (run, (end, _)) in job.runs.iter().filter_map(|run| Some((run, run.end?))) {
                held_ms += (end - run.start).0 as f64 * run.card_equivalents();
                last = last.max(end);
                last_run = Some((end - job.submit, end - run.start));
            }
            if let Some(((turnaround, ran), awaited)) = last_run.zip(awaited(job)) {
                waits_ms.push((awaited.start - job.submit).0);
                slowdowns += (turnaround.0 as f64 / ran.0.max(MIN_RUN_MS) as f64).max(1.0);
            }
        }
        waits_ms.sort_unstable();
        let Some(longest) = waits_ms.last() else { return metrics };
        let count = waits_ms.len();
        let makespan = last - first;
        let total_wait_ms: f64 = waits_ms.iter().map(|&wait| wait as f64).sum();
        Metrics {
            mean_wait: total_wait_ms / 1000.0 / count as f64,
            p95_wait: waits_ms[(count * 95).div_ceil(100) - 1] / 1000,
            max_wait: longest / 1000,
            mean_bounded_slowdown: slowdowns / count as f64,
            gpu_utilisation: held_ms / (gpus as f64 * makespan.0 as f64).max(1.0),
            makespan: makespan.secs(),
            ..metrics
        }
    }
}

pub(super) fn times_preempted(job: &Job) -> usize {
    job.runs.iter().filter(|run| matches!(run.end, Some((_, JobState::Preempted)))).count()
}

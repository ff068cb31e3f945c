//! What running jobs are measured to use. A reading changes every few seconds, so it joins its
//! job's record only when the run ends.

use super::{Context, State};
use crate::job::{Job, Reading, RunId, StopPurpose};
use crate::prelude::*;
use crate::units::{Mib, Span};

/// A peak is a sample, and the next run may need a little more.
const HEADROOM_PERCENT: u64 = 115;
/// A shorter run has probably not shown what it needs.
const TELLING_RUN: Span = Span::from_secs(2);
/// CUDA takes up to this much just by starting. A run shorter than `TELLING_IDLE_RUN` that was seen
/// with no more has probably done its work between two samples.
const CUDA_CONTEXT: Mib = Mib(1024);
const TELLING_IDLE_RUN: Span = Span::from_secs(60);

impl State {
    /// Takes a node's reading, and says whether the job has just come to count as idle. One that
    /// has been so for too long is stopped.
    pub fn take_reading(&mut self, cx: Context, run: RunId, node: &Name, reading: Reading) -> bool {
        let Some(job) = self.job_in(run).filter(|job| {
            job.current_run().is_some_and(|run| run.busy_nodes().any(|name| name == node))
        }) else {
            return false;
        };
        let was_idle = self.is_idle(job);
        let is_stopping = job.stop().is_some();
        self.readings.insert((run, node.clone()), reading);
        let idle = self.job_in(run).map_or(Span::ZERO, |job| self.idle_time(job));
        if !is_stopping
            && self
                .config
                .cards
                .release_idle_after
                .is_some_and(|most| idle >= most && idle > Span::ZERO)
        {
            self.edit((run.job, run.job), |state, job| {
                state.stop(cx, job, StopPurpose::Idle(idle))
            });
        }
        !was_idle && self.job_in(run).is_some_and(|job| self.is_idle(job))
    }

    /// The record, with the readings of its present run.
    pub fn measured(&self, mut job: Job) -> Job {
        let id = job.run_id();
        for part in job
            .runs
            .last_mut()
            .filter(|run| run.end.is_none())
            .into_iter()
            .flat_map(|run| &mut run.parts)
        {
            part.reading =
                self.readings.get(&(id, part.node.clone())).cloned().or(part.reading.take());
        }
        job
    }

    pub(super) fn forget_readings(&mut self, job: &Job) {
        for node in job.runs.last().into_iter().flat_map(|run| run.nodes()) {
            self.readings.remove(&(job.run_id(), node.clone()));
        }
    }

    pub fn is_idle(&self, job: &Job) -> bool {
        self.config.cards.idle_after.is_some_and(|least| self.idle_time(job) >= least.max(Span(1)))
    }

    fn idle_time(&self, job: &Job) -> Span {
        let nodes = job.current_run().into_iter().flat_map(|run| run.busy_nodes());
        nodes
            .map(|node| {
                self.readings
                    .get(&(job.run_id(), node.clone()))
                    .map_or(Span::ZERO, |reading| reading.idle)
            })
            .min()
            .unwrap_or_default()
    }

    /// What to ask for next time, if a smaller card or part of one would have done.
    pub fn hint_for(&self, job: &Job) -> Option<String> {
        let run = job.runs.last()?;
        let ((end, outcome), peak) = (run.end?, run.reading()?.peak_vram?);
        let least = if peak <= CUDA_CONTEXT { TELLING_IDLE_RUN } else { TELLING_RUN };
        if outcome != crate::job::JobState::Completed || end - run.start < least {
            return None;
        }
        if peak == Mib(0) {
            return Some("it never used its GPU; leave that out, and it starts sooner".into());
        }
        let enough = Mib((peak.0 * HEADROOM_PERCENT / 100).div_ceil(1024) * 1024);
        let had = run
            .parts
            .iter()
            .filter_map(|part| self.cards_of(part))
            .flatten()
            .map(|(_, card)| card.vram)
            .min()?;
        let cards = self.jobs.cluster.nodes.iter().flat_map(|node| &node.cards);
        let smaller = cards
            .map(|card| &card.info)
            .filter(|card| {
                (enough..had).contains(&card.vram)
                    && card.vram.sold_as().is_none_or(|sold| Some(sold) != had.sold_as())
            })
            .min_by_key(|card| card.vram);
        let advice = match (job.request().slice(), smaller) {
            (Some(slice), _) if enough.0 * 2 <= slice.0 => {
                format!("--vram {enough} would have done")
            }
            (None, Some(card)) => format!(
                "a smaller card would have done, such as the {}: ask for --vram {enough}",
                card.kind
            ),
            (None, None) if enough.0 * 2 <= had.0 => {
                format!("--share --vram {enough} would have done")
            }
            _ => return None,
        };
        Some(format!("it used at most {} of GPU memory; {advice}", peak.rough()))
    }

    /// Whether to end a process that has been on a card for this long; if so, whether by force.
    pub fn eviction(&self, node: &str, pid: u32, seen_for: Span) -> Option<bool> {
        let (after, node) = (self.config.cards.kill_outside_after?, self.jobs.cluster.node(node)?);
        let is_unwelcome = |at: usize| {
            // A job's container is no descendant of it, and runs as root or as the job's user.
            let may_be_holders = |user: &Name| {
                node.holders(at).any(|held| &**user == "root" || *user == held.spec.user)
            };
            node.cards[at].outside.iter().any(|one| {
                one.pid == pid
                    && (one.job.is_some() || !one.user.as_ref().is_some_and(may_be_holders))
            })
        };
        (seen_for >= after && (0..node.cards.len()).any(is_unwelcome))
            .then(|| seen_for.0 >= after.0.saturating_add(self.config.scheduler.grace.0.max(1)))
    }
}

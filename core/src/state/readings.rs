//! What running jobs are measured to use. A reading changes every few seconds, so it joins its
//! job's record only when the run ends.

use crate::job::{Job, Reading, RunId};
use crate::prelude::*;
use crate::units::Span;

/// By run and node.
#[derive(Clone, Debug, Default)]
pub(super) struct Readings(BTreeMap<(RunId, Name), Reading>);

impl Readings {
    pub fn insert(&mut self, run: RunId, node: &Name, reading: Reading) {
        let known = self.0.entry((run, node.clone())).or_default();
        *known = Reading { consumed: reading.consumed.or(known.consumed.take()), ..reading };
    }

    /// Copies the readings of the job's present run into its record.
    pub fn add_to(&self, job: &mut Job) {
        let id = job.run_id();
        let Some(run) = job.runs.last_mut().filter(|run| run.end.is_none()) else { return };
        for part in &mut run.parts {
            if let Some(reading) = self.0.get(&(id, part.node.clone())) {
                part.reading = Some(reading.clone());
            }
        }
    }

    pub fn forget(&mut self, job: &Job) {
        for node in job.runs.last().into_iter().flat_map(|run| run.nodes()) {
            self.0.remove(&(job.run_id(), node.clone()));
        }
    }

    /// For how long the job's cards have been idle on all its nodes.
    pub fn idle_time(&self, job: &Job) -> Span {
        self.least(job, |reading| reading.idle)
    }

    /// For how long the job has been unused on all its nodes.
    pub fn unused_time(&self, job: &Job) -> Span {
        self.least(job, |reading| reading.unused)
    }

    fn least(&self, job: &Job, span: fn(&Reading) -> Span) -> Span {
        let on = |node: &Name| self.0.get(&(job.run_id(), node.clone())).map_or(Span::ZERO, span);
        job.current_run().and_then(|run| run.busy_nodes().map(on).min()).unwrap_or_default()
    }
}

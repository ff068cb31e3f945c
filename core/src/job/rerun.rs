//! Why a job runs again, and how much of `--retries` and `--resume` it has used.
//!
//! Each run says what followed it, so the counts are read from the runs and are not stored.

use super::{Job, Run, Spec};
use crate::prelude::*;
use crate::words::worded_enum;

/// The most that `--retries` or `--resume` may be. A record keeps every run.
pub(crate) const MAX_RERUNS: u32 = 1000;

worded_enum! {
    /// Why a job went back to the queue after a run.
    Rerun {
        /// The run failed, and the job has `--retries`.
        Retry = "retry",
        /// The run reached its time limit, and the job has `--resume`.
        Resume = "resume",
        /// The run was preempted, or its node went down.
        Interruption = "interruption",
        Requeue = "requeue",
    }
}

impl Spec {
    /// The job's `--retries` or `--resume`. `None` for a kind of rerun that is not counted.
    pub fn max_reruns(&self, kind: Rerun) -> Option<u32> {
        match kind {
            Rerun::Retry => Some(self.retries.unwrap_or(0)),
            Rerun::Resume => Some(self.resume.unwrap_or(0)),
            Rerun::Interruption | Rerun::Requeue => None,
        }
    }

    /// Whether the job has `--retries` or `--resume`.
    pub(crate) fn reruns_itself(&self) -> bool {
        self.retries.max(self.resume) > Some(0)
    }
}

impl Job {
    /// The runs since the job was submitted or last requeued that were followed by such a rerun.
    pub(crate) fn runs_followed_by(&self, kind: Rerun) -> impl Iterator<Item = &Run> {
        let counted = self.runs.iter().rev().take_while(|run| run.rerun != Some(Rerun::Requeue));
        counted.filter(move |run| run.rerun == Some(kind))
    }

    pub fn reruns_used(&self, kind: Rerun) -> u32 {
        self.runs_followed_by(kind).count() as u32
    }

    pub fn has_rerun_left(&self, kind: Rerun) -> bool {
        // A requeue was checked when it was asked for.
        (self.spec.requeueable || kind == Rerun::Requeue)
            && self.spec.max_reruns(kind).is_none_or(|max| self.reruns_used(kind) < max)
    }
}

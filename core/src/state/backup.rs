//! Going on from a backup, which knows nothing of what the lab has done since it was taken.

use super::lifecycle::{new_run, part_on};
use super::{Context, Counters, State};
use crate::job::{Dependency, Hold, Job, JobId, JobState, Rank, RunId, Status};
use crate::prelude::*;
use crate::units::{Span, Time};

/// Who holds the jobs that may have run since.
const IMPORT: &str = "the import";
/// Two arrays of the largest size.
const IDS_SKIPPED: u64 = 2_000_000;
/// One more id is skipped for so much of a backup's age, so a second import gives other ids again.
const AGE_PER_ID: Span = Span(100);

impl Counters {
    /// Passes over the ids that may have been given since a backup of this age.
    pub fn skip_ids(&mut self, age: Span) {
        self.next_id = JobId(self.next_id.0 + IDS_SKIPPED + age.0 / AGE_PER_ID.0);
    }
}

impl Job {
    /// Holds a backup's job if it waits and may have run since, and says whether it did.
    pub fn hold_if_it_may_have_run(&mut self, now: Time) -> bool {
        let is_due = self.not_before.is_none_or(|begin| begin.time <= now);
        let stays_held =
            self.hold.as_ref().is_some_and(|hold| hold.until.is_none_or(|at| at > now));
        if self.status != Status::Pending || self.sent.is_some() || !is_due || stays_held {
            return false;
        }
        let beneath = self.hold.take().and_then(|hold| hold.beneath);
        let (by, rank) = beneath.unwrap_or((IMPORT.into(), Rank::User));
        (self.hold, self.claim) = (Some(Hold { by, rank, until: None, beneath: None }), None);
        true
    }

    /// Whether the import holds the job.
    pub fn may_have_run(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| &*hold.by == IMPORT)
    }

    /// Whether it is for this job's user to judge how `other` went. After an import, a job that
    /// has gone or is cancelled may well have completed since the backup.
    pub(super) fn leaves_to_its_user(&self, other: &Job) -> bool {
        self.may_have_run() && matches!(other.state(), JobState::NodeFail | JobState::Cancelled)
    }
}

impl State {
    /// Takes a run that a node began after the backup for the next run of its waiting job, and says
    /// whether that was possible. `cards` are UUIDs.
    pub fn adopt(
        &mut self,
        cx: Context,
        run: RunId,
        node: &Name,
        cards: &[Name],
        start: Time,
    ) -> bool {
        let waiting = self.live_job(run.job).filter(|job| {
            job.status == Status::Pending
                && job.sent.is_none()
                && job.request().nodes == 1
                && job.runs.len() == run.attempt as usize
        });
        let Some((job, node)) = waiting.zip(self.cluster().node(node)) else { return false };
        let found: Option<Vec<usize>> = cards.iter().map(|uuid| node.card_at(uuid)).collect();
        let Some(held) = found else { return false };
        if held.iter().any(|&at| node.cards[at].job.is_some()) {
            return false;
        }
        let part = part_on(node, &held, job.request());
        let Some(partition) = job.spec.partitions.first().cloned() else { return false };
        let adopted = new_run(&job.spec, start.max(job.submit).min(cx.now), partition, vec![part]);
        self.edit((run.job, run.job), |_, job| {
            (job.hold, job.claim, job.not_before) = (None, None, None);
            (job.status, job.awaits) = (Status::Running(None), Dependency::default());
            job.runs.push(adopted.clone());
        });
        self.notify_dependents(cx, vec![self.jobs.record(run.job).clone()]);
        true
    }
}

//! Edits that no command could make, for asking "what if" of a copy of the state.

use super::{Context, State};
use crate::job::{Job, JobId, JobState};
use crate::prelude::*;

impl State {
    /// A copy in which this job has a record of its own.
    pub(crate) fn isolated(&self, id: JobId) -> State {
        let mut copy = self.clone();
        copy.jobs.isolate(id);
        copy.jobs.set_touched(self.jobs.is_touched());
        copy
    }

    pub(crate) fn replace_record(&mut self, job: Job) {
        self.jobs.replace(job);
    }

    /// Takes a live record out, without a word to the jobs that wait on it.
    pub(crate) fn remove_record(&mut self, id: JobId) -> Option<Job> {
        self.jobs.take(id)
    }

    /// Ends records that were taken out, with all that follows for the jobs that wait on them.
    pub(crate) fn end_as_cancelled(&mut self, cx: Context, mut records: Vec<Job>) {
        for job in &mut records {
            self.close_run(cx, job, cx.now, JobState::Cancelled);
            job.end(cx.now, JobState::Cancelled, None, None);
            self.jobs.put(job.clone());
        }
        self.notify_dependents(cx, records);
    }
}

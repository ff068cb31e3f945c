//! The rules that hold a job back whatever is free: a booking that is not in force, a singleton
//! dependency, and an array's throttle.

use super::{JobRecords, Pass, Wait};
use crate::job::{Job, JobId, Task};

impl JobRecords {
    /// The records that keep a singleton from starting: those of the same user and name that are
    /// older, or are under way already. `is_coming` names the jobs that the present pass lets start.
    pub fn singleton_rivals(
        &self,
        job: &Job,
        is_coming: impl Fn(JobId) -> bool,
    ) -> impl Iterator<Item = &Job> {
        self.namesakes(job).filter(move |other| {
            other.id < job.id
                || other.current_run().is_some()
                || other.claim.is_some()
                || other.sent.is_some()
                || is_coming(other.id)
        })
    }

    /// Whether the job waits on its singleton dependency, whatever a pass decides.
    pub fn is_blocked_singleton(&self, job: &Job) -> bool {
        job.awaits.singleton && self.singleton_rivals(job, |_| false).next().is_some()
    }
}

impl Pass<'_> {
    /// Checks the rules for the job at `offset` in this record.
    pub fn check_gates(&self, job: &Job, offset: u32) -> Result<(), Wait> {
        if job.request().booking.as_ref().is_some_and(|name| !self.inputs.is_in_force(name)) {
            return Err(Wait::Booking);
        }
        if job.awaits.singleton {
            let mut rivals =
                self.inputs.jobs.singleton_rivals(job, |id| self.snapshot.is_coming(id));
            if offset > 0 || rivals.next().is_some() {
                return Err(Wait::Singleton);
            }
        }
        self.check_throttle(job)
    }

    pub fn check_throttle(&self, job: &Job) -> Result<(), Wait> {
        let Some(task @ Task { throttle: Some(max), .. }) = job.task else { return Ok(()) };
        let (first, last) = task.ids();
        let coming = self.snapshot.coming().filter(|held| (first..=last).contains(&held.job));
        let running = (self.inputs.jobs.running_tasks(task).count() + coming.count()) as u32;
        if running < max { Ok(()) } else { Err(Wait::Throttle(running)) }
    }
}

//! Finding jobs, live or ended, by the ids that people write.

use alloc::boxed::Box;

use super::jobs::overlapping;
use super::{Changes, Context, State};
use crate::job::{Job, JobId, JobRef, Task};
use crate::prelude::*;
use crate::refusal::Refusal;

/// Where ended jobs are kept.
pub trait Archive {
    /// The whole records of ended jobs that hold any id from `first` to `last`.
    fn ended(&self, first: JobId, last: JobId) -> Vec<Job>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryArchive(pub BTreeMap<JobId, Box<Job>>);

impl Archive for MemoryArchive {
    fn ended(&self, first: JobId, last: JobId) -> Vec<Job> {
        overlapping(&self.0, first, last).cloned().collect()
    }
}

impl MemoryArchive {
    pub fn store(&mut self, changes: Changes) {
        for job in changes.jobs {
            match job.state().is_final() {
                true => self.0.insert(job.id, job.into()),
                false => self.0.remove(&job.id),
            };
        }
    }
}

/// What an id stands for.
#[expect(clippy::large_enum_variant, reason = "it is never kept")]
pub(crate) enum Target {
    One(Job),
    /// Any one of the array's tasks, for its id and size.
    Array(Task),
}

impl Target {
    pub fn ids(&self) -> (JobId, JobId) {
        match self {
            Target::One(job) => (job.id, job.id),
            Target::Array(task) => task.ids(),
        }
    }
}

impl State {
    /// The job, or every task of the array, as records in id order.
    pub fn find(&self, cx: Context, wanted: JobRef) -> Result<Vec<Job>, Refusal> {
        match self.resolve(cx, wanted).ok_or(Refusal::UnknownJob(wanted))? {
            Target::One(job) => Ok(vec![job]),
            Target::Array(task) => Ok(self.records(cx, task.ids())),
        }
    }

    /// The first and last id of the job or array.
    pub fn ids_of(&self, cx: Context, wanted: JobRef) -> Result<(JobId, JobId), Refusal> {
        Ok(self.resolve(cx, wanted).ok_or(Refusal::UnknownJob(wanted))?.ids())
    }

    pub fn any_live(&self, (first, last): (JobId, JobId)) -> bool {
        self.jobs.overlapping(first, last).next().is_some()
    }

    pub(crate) fn resolve(&self, cx: Context, wanted: JobRef) -> Option<Target> {
        if let Some(job) = self.one(cx, wanted.id) {
            return wanted.index.is_none().then_some(Target::One(job));
        }
        let task = self.one(cx, wanted.id.plus(1))?.task.filter(|task| task.array == wanted.id)?;
        let Some(index) = wanted.index else { return Some(Target::Array(task)) };
        // Indices rise with ids.
        let (mut low, mut high) = task.ids();
        while low <= high {
            let job = self.one(cx, JobId(low.0.midpoint(high.0)))?;
            match job.task?.index.cmp(&index) {
                core::cmp::Ordering::Less => low = job.id.plus(1),
                core::cmp::Ordering::Greater => high = JobId(job.id.0 - 1),
                core::cmp::Ordering::Equal => return Some(Target::One(job)),
            }
        }
        None
    }

    fn one(&self, cx: Context, id: JobId) -> Option<Job> {
        match self.live_job(id) {
            Some(record) => Some(record.within(id, id)),
            None => Some(self.records(cx, (id, id)).first()?.within(id, id)),
        }
    }

    /// The whole records that hold any of these ids.
    pub(crate) fn records(&self, cx: Context, (first, last): (JobId, JobId)) -> Vec<Job> {
        let fresh =
            overlapping(&self.jobs.ended, first, last).chain(self.jobs.overlapping(first, last));
        // The first part of a split record keeps its id, so a stale record always has a fresh
        // one of the same id, in this range or before it.
        let stale =
            |job: &Job| self.jobs.ended.contains_key(&job.id) || self.live_job(job.id).is_some();
        let mut records = cx.archive.ended(first, last);
        records.retain(|job| !stale(job));
        records.extend(fresh.cloned());
        records.sort_by_key(|job| job.id);
        records
    }

    /// Changes every job in this range of ids, splitting records at its ends.
    pub(super) fn edit(
        &mut self,
        cx: Context,
        (first, last): (JobId, JobId),
        mut change: impl FnMut(&mut State, &mut Job),
    ) {
        for record in self.records(cx, (first, last)) {
            let mut job = self.jobs.carve(&record, first, last);
            change(self, &mut job);
            self.jobs.put(job);
        }
    }
}

//! Finding jobs, live or ended, by the ids that people write.

use alloc::boxed::Box;

use super::{Changes, Context, State};
use crate::job::{Job, JobId, JobRef, JobState, Refusal, Status, Task};
use crate::prelude::*;
use crate::schedule::records_between;

/// The first and the last id of a range.
pub(super) type Ids = (JobId, JobId);

impl Job {
    pub(super) fn id_range(&self) -> Ids {
        (self.id, self.last_id())
    }
}

/// Where ended jobs are kept.
pub trait Archive {
    /// The whole records of ended jobs that hold any id from `first` to `last`.
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal>;

    /// Refuses an ended job of which too little is kept to run it again.
    fn check_repeatable(&self, _job: &Job) -> Result<(), Refusal> {
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryArchive(pub BTreeMap<JobId, Box<Job>>);

impl Archive for MemoryArchive {
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal> {
        Ok(records_between(&self.0, first, last).cloned().collect())
    }
}

impl MemoryArchive {
    pub fn store(&mut self, changes: Changes) {
        for job in changes.jobs {
            if job.state().is_final() {
                self.0.insert(job.id, job.into());
            } else {
                self.0.remove(&job.id);
            }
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
    pub fn ids(&self) -> Ids {
        match self {
            Target::One(job) => (job.id, job.id),
            Target::Array(task) => task.ids(),
        }
    }
}

impl State {
    /// The job, or every task of the array, as records in id order.
    pub fn find(&self, cx: Context, wanted: JobRef) -> Result<Vec<Job>, Refusal> {
        match self.resolve(cx, wanted)?.ok_or(Refusal::UnknownJob(wanted))? {
            Target::One(job) => Ok(vec![job]),
            Target::Array(task) => self.records(cx, task.ids()),
        }
    }

    /// The job itself. Of an array, the task that is next to start, or else the first that
    /// runs, or else one that did not complete.
    pub fn representative(&self, cx: Context, wanted: JobRef) -> Result<Job, Refusal> {
        let records = self.find(cx, wanted)?;
        let urgency = |job: &&Job| match job.status {
            Status::Pending => (0, job.hold.is_some(), job.place),
            Status::Running(_) => (1, false, 0),
            Status::Ended(_) if job.state() != JobState::Completed => (2, false, 0),
            Status::Ended(_) => (3, false, 0),
        };
        let record = records.iter().min_by_key(urgency).ok_or(Refusal::UnknownJob(wanted))?;
        Ok(record.slice(0, 1))
    }

    /// The first and last id of the job or array.
    pub fn ids_of(&self, cx: Context, wanted: JobRef) -> Result<Ids, Refusal> {
        Ok(self.resolve(cx, wanted)?.ok_or(Refusal::UnknownJob(wanted))?.ids())
    }

    pub fn any_live(&self, (first, last): Ids) -> bool {
        self.jobs.overlapping(first, last).next().is_some()
    }

    pub(crate) fn resolve(&self, cx: Context, wanted: JobRef) -> Result<Option<Target>, Refusal> {
        // An array with a live first task is found without the archive, which may be damaged.
        let is_its_task = |job: &&Job| job.task.is_some_and(|task| task.array == wanted.id);
        let second = wanted.id.plus(1);
        let first = if let Some(record) = self.live_job(second).filter(is_its_task) {
            record.task
        } else if let Some(job) = self.one(cx, wanted.id)? {
            return Ok(wanted.index.is_none().then_some(Target::One(job)));
        } else {
            self.one(cx, second)?.as_ref().filter(is_its_task).and_then(|job| job.task)
        };
        let Some(task) = first else { return Ok(None) };
        let Some(index) = wanted.index else { return Ok(Some(Target::Array(task))) };
        // Indices rise with ids.
        let (mut low, mut high) = task.ids();
        while low <= high {
            let Some(job) = self.one(cx, JobId(low.0.midpoint(high.0)))? else { break };
            match job.task.map(|task| task.index.cmp(&index)) {
                Some(core::cmp::Ordering::Less) => low = job.id.plus(1),
                Some(core::cmp::Ordering::Greater) => high = JobId(job.id.0 - 1),
                Some(core::cmp::Ordering::Equal) => return Ok(Some(Target::One(job))),
                None => break,
            }
        }
        Ok(None)
    }

    fn one(&self, cx: Context, id: JobId) -> Result<Option<Job>, Refusal> {
        Ok(match self.live_job(id) {
            Some(record) => Some(record.within(id, id)),
            None => self.records(cx, (id, id))?.first().map(|record| record.within(id, id)),
        })
    }

    /// The whole records that hold any of these ids.
    pub(crate) fn records(&self, cx: Context, (first, last): Ids) -> Result<Vec<Job>, Refusal> {
        let mut records = self.records_in_memory((first, last));
        let held = records
            .iter()
            .map(|job| u64::from(job.last_id().min(last).since(job.id.max(first))) + 1);
        if held.sum::<u64>() <= last.0 - first.0 {
            // The first part of a split record keeps its id, so a stale record always has a fresh
            // one of the same id, in this range or before it.
            let is_current = |job: &Job| {
                !self.jobs.ended().contains_key(&job.id) && self.live_job(job.id).is_none()
            };
            records.extend(cx.archive.ended(first, last)?.into_iter().filter(is_current));
            records.sort_by_key(|job| job.id);
        }
        Ok(records)
    }

    /// The records of the first `most` of these ids, and the ids that are left. The last record may
    /// hold more.
    pub fn first_records(
        &self,
        cx: Context,
        (first, last): Ids,
        most: usize,
    ) -> Result<(Vec<Job>, Option<Ids>), Refusal> {
        let reach = JobId(first.0.saturating_add(most as u64 - 1)).min(last);
        let records = self.records(cx, (first, reach))?;
        let records: Vec<Job> = records.iter().map(|record| record.within(first, last)).collect();
        let read = records.last().map_or(reach, |record| reach.max(record.last_id()));
        Ok((records, (read < last).then(|| (read.plus(1), last))))
    }

    /// The records that are live, or that the driver has yet to store.
    pub(super) fn records_in_memory(&self, (first, last): Ids) -> Vec<Job> {
        let ended = records_between(self.jobs.ended(), first, last);
        let mut records: Vec<Job> =
            ended.chain(self.jobs.overlapping(first, last)).cloned().collect();
        records.sort_by_key(|job| job.id);
        records
    }

    /// Changes every job in memory in this range of ids, splitting records at its ends.
    pub(super) fn edit(&mut self, ids: Ids, mut change: impl FnMut(&mut State, &mut Job)) {
        for record in self.records_in_memory(ids) {
            let mut job = self.jobs.carve(&record, ids.0, ids.1);
            change(self, &mut job);
            self.jobs.put(job);
        }
    }
}

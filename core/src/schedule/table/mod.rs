//! The job records and every index on them.
//!
//! A record changes only while it is out of the indexes, so each index is a function of the
//! records alone, and a restored table equals the one that was stored.

pub(super) mod queues;

use alloc::boxed::Box;
use alloc::collections::btree_map::Entry;

use super::place::mix::RequestMix;
use crate::cluster::Cluster;
use crate::job::{Job, JobId, Spec, Status, Task};
use crate::prelude::*;
use crate::units::Time;
use queues::Queues;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobRecords {
    /// Boxed, since ids rise and so leave the tree's nodes half empty.
    live: BTreeMap<JobId, Box<Job>>,
    queues: Queues,
    mix: RequestMix,
    cluster: Cluster,
    /// The jobs that run on the lab's own nodes.
    running: BTreeSet<JobId>,
    sent: BTreeSet<JobId>,
    claimants: BTreeSet<JobId>,
    timers: BTreeSet<(Time, JobId)>,
    /// A job or array, and a record that waits on it.
    dependents: BTreeSet<(JobId, JobId)>,
    /// A hash of user and name, and the record.
    named: BTreeSet<(u64, JobId)>,
    /// Jobs and records, by all that a limit on their number can go by.
    headcounts: BTreeMap<Affiliation, Headcount>,
    /// Live records that the driver has yet to store.
    changed: BTreeSet<JobId>,
    ended: BTreeMap<JobId, Box<Job>>,
    touched: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Headcount {
    jobs: u64,
    records: u64,
}

/// User, account, partitions and QOS.
type Affiliation = (Name, Name, Arc<[Name]>, Name);

fn affiliation(spec: &Spec) -> Affiliation {
    (spec.user.clone(), spec.account.clone(), spec.partitions.clone(), spec.qos.clone())
}

fn name_hash(spec: &Spec) -> u64 {
    crate::text::fnv1a(spec.user.bytes().chain([0]).chain(spec.name.bytes()))
}

pub(super) fn set<T: Ord>(index: &mut BTreeSet<T>, entry: T, present: bool) {
    if present {
        index.insert(entry);
    } else {
        index.remove(&entry);
    }
}

impl JobRecords {
    pub fn restore(cluster: Cluster, live: impl IntoIterator<Item = Job>) -> JobRecords {
        let mut jobs = JobRecords {
            live: BTreeMap::new(),
            queues: Queues::default(),
            mix: RequestMix::default(),
            cluster,
            running: BTreeSet::new(),
            sent: BTreeSet::new(),
            claimants: BTreeSet::new(),
            timers: BTreeSet::new(),
            dependents: BTreeSet::new(),
            named: BTreeSet::new(),
            headcounts: BTreeMap::new(),
            changed: BTreeSet::new(),
            ended: BTreeMap::new(),
            touched: false,
        };
        for job in live {
            jobs.put_new(job);
        }
        jobs.changed.clear();
        jobs.touched = false;
        jobs
    }

    pub fn replace_cluster(&mut self, mut cluster: Cluster) {
        if self.cluster.has_sharing {
            cluster.allow_sharing();
        }
        for job in self.running() {
            cluster.occupy(job);
        }
        self.cluster = cluster;
    }

    /// A sweep's jobs share one spec. In a long queue, others share what names and request they can.
    pub fn put_new(&mut self, mut job: Job) {
        const LONG: usize = 1000;
        let before = self.namesakes(&job).next_back().map(|other| &other.spec);
        if let Some(spec) = before.filter(|&spec| *spec == job.spec).cloned() {
            job.spec = spec;
        } else if self.live.len() > LONG
            && let Some(spec) = Arc::get_mut(&mut job.spec)
        {
            if let Some((known, _)) = self.headcounts.get_key_value(&affiliation(spec)) {
                (spec.user, spec.account, spec.partitions, spec.qos) = known.clone();
            }
            spec.request = self.queues.known_request(spec);
        }
        self.put(job);
    }

    pub fn put(&mut self, job: Job) {
        self.touched = true;
        if job.state().is_final() {
            self.ended.insert(job.id, job.into());
            return;
        }
        self.ended.remove(&job.id);
        self.changed.insert(job.id);
        self.index(&job, true);
        self.live.insert(job.id, Box::new(job));
    }

    pub fn take(&mut self, record: JobId) -> Option<Job> {
        let job = *self.live.remove(&record)?;
        self.changed.remove(&record);
        self.index(&job, false);
        Some(job)
    }

    /// Puts a record in the place of the live one with its id.
    pub fn replace(&mut self, job: Job) {
        self.take(job.id);
        self.put(job);
    }

    /// Takes out the part of a record, live or ended, that lies from `first` to `last`.
    pub fn carve(&mut self, record: &Job, first: JobId, last: JobId) -> Job {
        self.take(record.id);
        if record.id < first {
            self.put(record.within(record.id, JobId(first.0 - 1)));
        }
        if last < record.last_id() {
            self.put(record.within(last.plus(1), record.last_id()));
        }
        record.within(first, last)
    }

    /// Gives a live job a record of its own.
    pub fn isolate(&mut self, id: JobId) {
        if let Some(record) = self.record_containing(id).filter(|record| record.count > 1).cloned()
        {
            let alone = self.carve(&record, id, id);
            self.put(alone);
        }
    }

    /// Makes a change that leaves a record live, and its ids and spec as they are.
    pub fn revise(&mut self, record: JobId, change: impl FnOnce(&mut Job)) {
        let Some(mut job) = self.live.remove(&record) else { return };
        self.index_status(&job, false);
        change(&mut job);
        assert_eq!(job.id, record, "a revision must keep the id that the indexes hold");
        self.index_status(&job, true);
        self.live.insert(record, job);
        self.changed.insert(record);
        self.touched = true;
    }

    /// Drops the records from this id on, which the driver has not yet seen.
    pub fn forget_from(&mut self, first: JobId) {
        while let Some((&id, _)) = self.live.range(first..).next() {
            self.take(id);
        }
        self.ended.split_off(&first);
    }

    pub fn take_changed(&mut self) -> Vec<Job> {
        let live =
            core::mem::take(&mut self.changed).into_iter().map(|id| Job::clone(&self.live[&id]));
        live.chain(core::mem::take(&mut self.ended).into_values().map(|job| *job)).collect()
    }

    /// Moves the ended records to the archive. A record that has come back to life stays there,
    /// hidden by the live one.
    pub fn shed_ended(&mut self, archive: &mut BTreeMap<JobId, Box<Job>>) {
        self.changed.clear();
        archive.extend(core::iter::from_fn(|| self.ended.pop_first()));
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn mix(&self) -> &RequestMix {
        &self.mix
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The ended records that the driver has yet to store.
    pub fn ended(&self) -> &BTreeMap<JobId, Box<Job>> {
        &self.ended
    }

    /// Whether a record has changed since the scheduler last ran.
    pub fn is_touched(&self) -> bool {
        self.touched
    }

    pub fn set_touched(&mut self, touched: bool) {
        self.touched = touched;
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.live.values().map(|job| &**job)
    }

    /// The live record with this id, which an index has named.
    pub fn record(&self, id: JobId) -> &Job {
        &self.live[&id]
    }

    /// The live record that holds this id.
    pub fn record_containing(&self, id: JobId) -> Option<&Job> {
        self.live.range(..=id).next_back().map(|(_, job)| &**job).filter(|job| job.last_id() >= id)
    }

    pub fn overlapping(&self, first: JobId, last: JobId) -> impl DoubleEndedIterator<Item = &Job> {
        records_between(&self.live, first, last)
    }

    pub fn running(&self) -> impl Iterator<Item = &Job> {
        self.running.iter().map(|&id| self.record(id))
    }

    pub fn sent(&self) -> impl Iterator<Item = &Job> {
        self.sent.iter().map(|&id| self.record(id))
    }

    pub fn claimants(&self) -> impl Iterator<Item = &Job> {
        self.claimants.iter().map(|&id| self.record(id))
    }

    /// The array's tasks that run. Tasks that were sent may start at any moment, so they count too.
    pub fn running_tasks(&self, task: Task) -> impl Iterator<Item = JobId> {
        let (first, last) = task.ids();
        self.running.range(first..=last).chain(self.sent.range(first..=last)).copied()
    }

    /// The other records of this user and name, oldest first.
    pub fn namesakes(&self, job: &Job) -> impl DoubleEndedIterator<Item = &Job> {
        let hash = name_hash(&job.spec);
        let ids = self.named.range((hash, JobId(0))..=(hash, JobId(u64::MAX)));
        ids.map(|&(_, id)| self.record(id)).filter(move |other| {
            other.id != job.id
                && other.spec.user == job.spec.user
                && other.spec.name == job.spec.name
        })
    }

    /// Each job or array from `first` to `last` that is waited on, with a record that waits.
    pub fn waiting_on(&self, first: JobId, last: JobId) -> impl Iterator<Item = (JobId, &Job)> {
        let pairs = self.dependents.range((first, JobId(0))..=(last, JobId(u64::MAX)));
        pairs.map(|&(target, dependent)| (target, self.record(dependent)))
    }

    pub fn has_dependents(&self) -> bool {
        !self.dependents.is_empty()
    }

    pub fn next_timer(&self) -> Option<(Time, JobId)> {
        self.timers.first().copied()
    }

    /// Whether a user has this many live records.
    pub fn has_as_many(&self, user: &Name, records: u64) -> bool {
        let own = self.headcounts.iter().filter(|((other, ..), _)| other == user);
        self.live.len() as u64 >= records
            && own.map(|(_, count)| count.records).sum::<u64>() >= records
    }

    /// How many live jobs there are whose user, account, partitions and QOS pass the test. The
    /// other fields of the spec that the test is shown are those of `like`.
    pub fn headcount(&self, like: &Spec, counts: impl Fn(&Spec) -> bool) -> u64 {
        let mut spec = like.clone();
        let counted = self.headcounts.iter().filter(|&(affiliation, _)| {
            (spec.user, spec.account, spec.partitions, spec.qos) = affiliation.clone();
            counts(&spec)
        });
        counted.map(|(_, count)| count.jobs).sum()
    }

    fn count(&mut self, Job { spec, count, .. }: &Job, present: bool) {
        let count = u64::from(*count);
        match self.headcounts.entry(affiliation(spec)) {
            Entry::Occupied(last) if !present && last.get().records == 1 => drop(last.remove()),
            entry => {
                let counted = entry.or_default();
                counted.jobs = if present { counted.jobs + count } else { counted.jobs - count };
                counted.records = if present { counted.records + 1 } else { counted.records - 1 };
            }
        }
    }

    fn index(&mut self, job: &Job, present: bool) {
        if job.request().share {
            self.cluster.allow_sharing();
        }
        self.mix.set(job, present);
        self.count(job, present);
        set(&mut self.named, (name_hash(&job.spec), job.id), present);
        self.index_status(job, present);
    }

    fn index_status(&mut self, job: &Job, present: bool) {
        self.queues.set(job, present);
        if present {
            self.cluster.occupy(job)
        } else {
            self.cluster.vacate(job)
        }
        if job.sent.is_some() {
            set(&mut self.sent, job.id, present);
        } else if job.status != Status::Pending {
            set(&mut self.running, job.id, present);
        }
        if job.claim.is_some() {
            set(&mut self.claimants, job.id, present);
        }
        let hold_ends = job.hold.as_ref().and_then(|hold| hold.until);
        for at in hold_ends.into_iter().chain(job.not_before.map(|begin| begin.time)) {
            set(&mut self.timers, (at, job.id), present);
        }
        for condition in &job.awaits.conditions {
            set(&mut self.dependents, (condition.on.id, job.id), present);
        }
    }
}

/// The records that hold any id from `first` to `last`.
pub(crate) fn records_between(
    records: &BTreeMap<JobId, Box<Job>>,
    first: JobId,
    last: JobId,
) -> impl DoubleEndedIterator<Item = &Job> {
    let before = records.range(..first).next_back().map(|(_, job)| &**job);
    let before = before.filter(|job| job.last_id() >= first);
    before.into_iter().chain(records.range(first..=last).map(|(_, job)| &**job))
}

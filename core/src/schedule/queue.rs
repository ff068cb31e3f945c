//! The jobs that could start, queued by user and shape.
//!
//! When one job of a queue must wait, so must those behind it. A pass therefore costs the number
//! of queues, not the number of jobs.

use alloc::collections::{BinaryHeap, btree_set};
use core::cmp::Reverse;

use crate::job::{Job, JobId, Request, Status};
use crate::prelude::*;
use crate::state::Jobs;

/// Everything that can make one eligible job wait while another starts, apart from its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    request: Arc<Request>,
    user: Name,
    throttled_array: Option<JobId>,
    singleton: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues(BTreeMap<QueueKey, BTreeSet<(u64, JobId)>>);

impl QueueKey {
    /// The job's queue, unless it is running or waits on a hold, a start time or another job.
    pub fn of(job: &Job) -> Option<QueueKey> {
        let eligible = job.status == Status::Pending
            && job.hold.is_none()
            && job.not_before.is_none()
            && job.awaits.conditions.is_empty();
        eligible.then(|| QueueKey {
            request: job.spec.request.clone(),
            user: job.spec.user.clone(),
            throttled_array: job.task.and_then(|task| task.throttle.map(|_| task.array)),
            singleton: job.awaits.singleton.then(|| job.spec.name.clone()),
        })
    }
}

impl Queues {
    pub fn insert(&mut self, job: &Job) {
        if let Some(key) = QueueKey::of(job) {
            self.0.entry(key).or_default().insert((job.place, job.id));
        }
    }

    pub fn remove(&mut self, job: &Job) {
        if let Some(key) = QueueKey::of(job)
            && let Some(queue) = self.0.get_mut(&key)
            && queue.remove(&(job.place, job.id))
            && queue.is_empty()
        {
            self.0.remove(&key);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The records in one queue, in order.
    pub fn members(&self, key: &QueueKey) -> impl Iterator<Item = JobId> {
        self.0.get(key).into_iter().flatten().map(|&(_, id)| id)
    }
}

/// One job's turn in a pass.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub key: &'a QueueKey,
    pub job: &'a Job,
    /// Which of the record's jobs it is.
    pub offset: u32,
    queue: usize,
}

impl Turn<'_> {
    pub fn id(&self) -> JobId {
        self.job.id.plus(self.offset)
    }
}

/// Merges the queues into one line. A queue drops out after each turn unless it is put back.
pub(crate) struct Line<'a> {
    jobs: &'a Jobs,
    queues: Vec<(&'a QueueKey, btree_set::Iter<'a, (u64, JobId)>)>,
    /// Place, record, offset in the record, and queue.
    heads: BinaryHeap<Reverse<(u64, JobId, u32, usize)>>,
}

impl<'a> Line<'a> {
    pub fn new(jobs: &'a Jobs) -> Line<'a> {
        let queues: Vec<_> = jobs.queues.0.iter().map(|(key, queue)| (key, queue.iter())).collect();
        let mut line = Line { jobs, heads: BinaryHeap::with_capacity(queues.len()), queues };
        (0..line.queues.len()).for_each(|queue| line.advance(queue));
        line
    }

    pub fn next(&mut self) -> Option<Turn<'a>> {
        let Reverse((_, id, offset, queue)) = self.heads.pop()?;
        Some(Turn { key: self.queues[queue].0, job: self.jobs.record(id), offset, queue })
    }

    /// Puts the queue back, with the job after this one at its head.
    pub fn resume(&mut self, Turn { job, offset, queue, .. }: Turn) {
        match offset + 1 {
            next if next < job.count => {
                self.heads.push(Reverse((job.place + u64::from(next), job.id, next, queue)));
            }
            _ => self.advance(queue),
        }
    }

    /// Puts the queue back, with the record after this one at its head.
    pub fn skip_record(&mut self, turn: Turn) {
        self.advance(turn.queue);
    }

    fn advance(&mut self, queue: usize) {
        if let Some(&(place, id)) = self.queues[queue].1.next() {
            self.heads.push(Reverse((place, id, 0, queue)));
        }
    }
}

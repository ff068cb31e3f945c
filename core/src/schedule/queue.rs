//! The jobs that could start, queued by user and shape.
//!
//! When one job of a queue must wait, so must those behind it. A pass therefore costs the number
//! of queues, not the number of jobs.

use crate::job::{Job, JobId, Promotion, Request, Status};
use crate::prelude::*;

/// Everything that can make one eligible job wait while another starts, apart from its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    request: Arc<Request>,
    user: Name,
    account: Name,
    partitions: Arc<[Name]>,
    qos: Name,
    requeueable: bool,
    from_untrusted: bool,
    passed_over: Arc<[(Name, String)]>,
    promotion: Option<Promotion>,
    throttled_array: Option<JobId>,
    singleton: Option<Name>,
}

/// Records by their places.
pub(crate) type Queue = BTreeSet<(u64, JobId)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues(pub BTreeMap<QueueKey, Queue>);

impl QueueKey {
    /// The job's queue, unless it is running, has a claim, or waits on a hold, a start time or
    /// another job.
    pub fn of(job: &Job) -> Option<QueueKey> {
        let eligible = job.status == Status::Pending
            && job.claim.is_none()
            && job.hold.is_none()
            && job.not_before.is_none()
            && job.awaits.conditions.is_empty();
        eligible.then(|| QueueKey {
            request: job.spec.request.clone(),
            user: job.spec.user.clone(),
            account: job.spec.account.clone(),
            partitions: job.spec.partitions.clone(),
            qos: job.spec.qos.clone(),
            requeueable: job.spec.requeueable,
            from_untrusted: job.spec.from_untrusted,
            passed_over: job.spec.passed_over.clone(),
            promotion: job.promotion.clone(),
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

//! The jobs that could start, queued by user and shape.
//!
//! When one job of a queue must wait, so must those behind it. The queues are also listed by group,
//! in the order of their heads, and counted by shape. So a pass opens only those whose turn comes.

use crate::job::{Job, JobId, Promotion, Request, Status};
use crate::prelude::*;

/// Everything that can make one eligible job wait while another starts, apart from its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    group: Group,
    /// In [`Queues`], equal shapes are one allocation.
    pub shape: Arc<Shape>,
    requeueable: bool,
    from_untrusted: bool,
    passed_over: Arc<[(Name, String)]>,
    throttled_array: Option<JobId>,
    singleton: Option<Name>,
}

/// Jobs that stand alike in the line but for their places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    user: Name,
    account: Name,
    partitions: Arc<[Name]>,
    qos: Name,
    promotion: Option<Promotion>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub request: Arc<Request>,
    pub partitions: Arc<[Name]>,
}

/// Records by their places.
pub(crate) type Queue = BTreeSet<(u64, JobId)>;

/// One group's queues, by their first records.
pub(crate) type Heads = BTreeMap<(u64, JobId), Arc<QueueKey>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues {
    all: BTreeMap<Arc<QueueKey>, Queue>,
    groups: BTreeMap<Group, Heads>,
    /// Each with its number of queues.
    shapes: BTreeMap<Arc<Shape>, usize>,
}

impl QueueKey {
    /// The job's queue, unless it is running or sent, has a claim, or waits on a hold, a start time or
    /// another job.
    pub fn of(job: &Job) -> Option<QueueKey> {
        let eligible = job.status == Status::Pending
            && job.claim.is_none()
            && job.sent.is_none()
            && job.hold.is_none()
            && job.not_before.is_none()
            && job.awaits.conditions.is_empty();
        let spec = &job.spec;
        eligible.then(|| QueueKey {
            group: Group {
                user: spec.user.clone(),
                account: spec.account.clone(),
                partitions: spec.partitions.clone(),
                qos: spec.qos.clone(),
                promotion: job.promotion.clone(),
            },
            shape: Arc::new(Shape {
                request: spec.request.clone(),
                partitions: spec.partitions.clone(),
            }),
            requeueable: spec.requeueable,
            from_untrusted: spec.from_untrusted,
            passed_over: spec.passed_over.clone(),
            throttled_array: job.task.and_then(|task| task.throttle.map(|_| task.array)),
            singleton: job.awaits.singleton.then(|| spec.name.clone()),
        })
    }
}

impl Queues {
    /// Puts the record in its queue, or takes it out.
    pub fn set(&mut self, job: &Job, present: bool) {
        let Some(key) = QueueKey::of(job) else { return };
        let (key, mut queue) =
            self.all.remove_entry(&key).unwrap_or_else(|| (self.adopt(key), Queue::new()));
        let heads = self.groups.entry(key.group.clone()).or_default();
        queue.first().map(|head| heads.remove(head));
        let _ = if present {
            queue.insert((job.place, job.id))
        } else {
            queue.remove(&(job.place, job.id))
        };
        if let Some(&head) = queue.first() {
            heads.insert(head, key.clone());
            self.all.insert(key, queue);
            return;
        }
        if heads.is_empty() {
            self.groups.remove(&key.group);
        }
        match self.shapes.get_mut(&key.shape) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.shapes.remove(&key.shape)),
        }
    }

    fn adopt(&mut self, key: QueueKey) -> Arc<QueueKey> {
        let entry = self.shapes.entry(key.shape.clone());
        let shape = entry.key().clone();
        *entry.or_default() += 1;
        Arc::new(QueueKey { shape, ..key })
    }

    /// The job's request, as a queue holds it if one does.
    pub fn known_request(&self, spec: &crate::job::Spec) -> Arc<Request> {
        let shape = Shape { request: spec.request.clone(), partitions: spec.partitions.clone() };
        self.shapes.get_key_value(&shape).map_or(&shape, |(known, _)| known).request.clone()
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Queue> {
        self.all.values()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Heads> {
        self.groups.values()
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.keys().map(|shape| &**shape)
    }

    /// The records in one queue, in order.
    pub fn members<'a>(&'a self, key: &QueueKey) -> impl Iterator<Item = JobId> + use<'a> {
        self.all.get(key).into_iter().flatten().map(|&(_, id)| id)
    }

    pub fn behind_head(
        &self,
        key: &QueueKey,
    ) -> alloc::collections::btree_set::Iter<'_, (u64, JobId)> {
        let mut records = self.all.get(key).map(Queue::iter).unwrap_or_default();
        records.next();
        records
    }
}

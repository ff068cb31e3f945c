//! The jobs that could start, queued by user and shape.
//!
//! When one job of a queue must wait, so must those behind it. The queues are also listed by group,
//! in the order of their heads, and counted by shape. So a pass opens only those whose turn comes.

use alloc::collections::btree_map::Entry;
use alloc::collections::btree_set;

use super::set;
use crate::job::{Job, JobId, Promotion, Request, Spec, Status};
use crate::prelude::*;

/// Everything that can make one eligible job wait while another starts, apart from its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    group: GroupKey,
    /// In [`Queues`], equal shapes are one allocation.
    pub shape: Arc<Shape>,
    requeueable: bool,
    from_untrusted: bool,
    passed_over: Arc<[(Name, String)]>,
    /// The nodes that its folder keeps it from.
    lacking_folder: Vec<Name>,
    /// For a snapshot job, the nodes that have its files.
    returns_to: Option<Arc<[Name]>>,
    throttled_array: Option<JobId>,
    singleton: Option<Name>,
    /// A nice job can fall due before later jobs, whose places are ahead of its own.
    nice: u32,
}

/// Jobs that stand alike in the order but for their places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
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

/// Records by their places. Many queues have only one, which then takes no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    head: (u64, JobId),
    rest: BTreeSet<(u64, JobId)>,
}

/// One group's queues, by their first records.
pub(crate) type Heads = BTreeMap<(u64, JobId), Arc<QueueKey>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues {
    all: BTreeMap<Arc<QueueKey>, Queue>,
    groups: BTreeMap<GroupKey, Heads>,
    /// Each shape with its number of queues.
    shapes: BTreeMap<Arc<Shape>, usize>,
}

impl QueueKey {
    /// The job's queue, unless it is running or sent, has a claim, or waits on a hold, a client, a
    /// start time or another job.
    pub fn of(job: &Job) -> Option<QueueKey> {
        let eligible = job.status == Status::Pending
            && job.claim.is_none()
            && job.sent.is_none()
            && job.hold.is_none()
            && job.detached.is_none()
            && job.not_before.is_none()
            && job.awaits.conditions.is_empty();
        let spec = &job.spec;
        let keeps_off = |node: &&Name| spec.needs_very_folder_on(node);
        eligible.then(|| QueueKey {
            group: GroupKey {
                user: spec.user.clone(),
                account: spec.account.clone(),
                partitions: spec.partitions.clone(),
                qos: spec.qos.clone(),
                promotion: job.promotion.clone(),
            },
            shape: Arc::new(Shape::of(spec)),
            requeueable: spec.requeueable,
            from_untrusted: spec.from_untrusted,
            passed_over: spec.passed_over.clone(),
            lacking_folder: spec.lacking_folder.iter().filter(keeps_off).cloned().collect(),
            returns_to: spec.snapshot.then(|| spec.returns_to.clone()),
            throttled_array: job.task.and_then(|task| task.throttle.map(|_| task.array)),
            singleton: job.awaits.singleton.then(|| spec.name.clone()),
            nice: spec.nice.unwrap_or(0),
        })
    }

    /// Whether the jobs of two queues of one pass ask for the same on the same terms, whoever asks.
    pub fn is_like(&self, other: &QueueKey) -> bool {
        Arc::ptr_eq(&self.shape, &other.shape)
            && (&self.group.account, &self.group.qos) == (&other.group.account, &other.group.qos)
            && (self.requeueable, self.from_untrusted) == (other.requeueable, other.from_untrusted)
            && (&self.passed_over, &self.lacking_folder, &self.returns_to)
                == (&other.passed_over, &other.lacking_folder, &other.returns_to)
    }
}

impl Shape {
    fn of(spec: &Spec) -> Shape {
        Shape { request: spec.request.clone(), partitions: spec.partitions.clone() }
    }
}

impl Queue {
    pub fn first(&self) -> JobId {
        self.head.1
    }

    pub fn records(&self) -> impl Iterator<Item = JobId> {
        [&self.head].into_iter().chain(&self.rest).map(|&(_, id)| id)
    }
}

impl Queues {
    /// Puts the record in its queue, or takes it out.
    pub fn set(&mut self, job: &Job, present: bool) {
        let Some(key) = QueueKey::of(job) else { return };
        let entry = (job.place, job.id);
        match self.all.entry(Arc::new(key)) {
            Entry::Vacant(vacant) if present => {
                let mut key = vacant.into_key();
                let known = self.shapes.entry(key.shape.clone());
                Arc::make_mut(&mut key).shape = known.key().clone();
                *known.or_default() += 1;
                self.groups.entry(key.group.clone()).or_default().insert(entry, key.clone());
                self.all.insert(key, Queue { head: entry, rest: BTreeSet::new() });
            }
            Entry::Vacant(_) => {}
            Entry::Occupied(mut found) => {
                let Queue { head, rest } = found.get_mut();
                if entry > *head {
                    return set(rest, entry, present);
                }
                let new =
                    if present { rest.insert(*head).then_some(entry) } else { rest.pop_first() };
                let old = core::mem::replace(head, new.unwrap_or(entry));
                let key = if new.is_some() { found.key().clone() } else { found.remove_entry().0 };
                self.move_head(key, old, new);
            }
        }
    }

    /// Lists a queue under its new head. Without one, the queue has gone.
    fn move_head(&mut self, key: Arc<QueueKey>, old: (u64, JobId), new: Option<(u64, JobId)>) {
        let Some(heads) = self.groups.get_mut(&key.group) else { return };
        heads.remove(&old);
        if let Some(new) = new {
            heads.insert(new, key);
            return;
        }
        if heads.is_empty() {
            self.groups.remove(&key.group);
        }
        if let Entry::Occupied(mut count) = self.shapes.entry(key.shape.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// The job's request, as a queue holds it if one does.
    pub fn known_request(&self, spec: &Spec) -> Arc<Request> {
        let shape = Shape::of(spec);
        self.shapes.get_key_value(&shape).map_or(&shape, |(known, _)| known).request.clone()
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Queue> {
        self.all.values()
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Heads> {
        self.groups.values()
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.keys().map(|shape| &**shape)
    }

    /// The records in one queue, in order.
    pub fn members<'a>(&'a self, key: &QueueKey) -> impl Iterator<Item = JobId> + use<'a> {
        self.all.get(key).into_iter().flat_map(Queue::records)
    }

    pub fn behind_head(&self, key: &QueueKey) -> btree_set::Iter<'_, (u64, JobId)> {
        self.all.get(key).map(|queue| queue.rest.iter()).unwrap_or_default()
    }
}

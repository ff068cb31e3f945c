//! Which job has the next turn. Turns go by class (partition tier and QOS), then by rank, then by
//! place, which is the order of arrival. The rank is nothing under `fifo`, comes from
//! `fairshare.rs` under fair share, and from `short_first.rs` under `short-first`.
//!
//! There are two exceptions. Under fair share, a job with a kept turn comes first in its class. A
//! promoted job takes the turn of any job of its scope.
//!
//! Only the first job of each queue is in the heap, and a queue is opened only as its turn draws
//! near. So a pass costs the number of users and of shapes of request, not of jobs.

pub(super) mod fairshare;
pub(super) mod kept_turns;
pub(super) mod short_first;

use alloc::collections::{BinaryHeap, btree_map, btree_set};
use core::cmp::Reverse;

use super::table::queues::Heads;
use super::{Inputs, QueueKey};
use crate::config::{Class, Config, Order};
use crate::job::{Job, JobId, Promotion, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};
use fairshare::FairShareTree;
use kept_turns::KeptTurn;

/// How many of each group's first queues can reserve a limit, or get a turn by age.
pub(crate) const EARLY_QUEUES: usize = 4;

/// One job's turn. The job's queue is out of the order until it is put back.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub key: &'a QueueKey,
    pub job: &'a Job,
    /// Which of the record's jobs has the turn.
    pub offset: u32,
    /// How many of its partitions the job may use in this turn. The job gets another turn for
    /// partitions of a lower class, so that naming a high one does not move it up in the rest.
    pub partitions: usize,
    class: Class,
    queue: usize,
}

/// A queue that has been opened.
struct Cursor<'a> {
    turn: Turn<'a>,
    group: usize,
    /// The group's next queue is opened when this queue has its first turn.
    leads: bool,
    /// The queue's later records, once one has been asked for.
    rest: Option<btree_set::Iter<'a, (u64, JobId)>>,
}

/// The queues of one user with the same account, partitions, QOS and promotion.
struct Group<'a> {
    first: &'a Job,
    heads: &'a Heads,
    unopened: btree_map::Iter<'a, (u64, JobId), Arc<QueueKey>>,
    is_admitted: bool,
    rank: u64,
}

/// A queue whose turn has come, before it is opened.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub id: JobId,
    pub key: &'a QueueKey,
    /// The spec of some job with the same user, account, QOS and partitions.
    pub like: &'a Spec,
}

/// Where a queue stands in the order, field by field. The least is next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    class: Reverse<Class>,
    /// From [`QueueOrder::rank_of`].
    rank: u64,
    place: u64,
    queue: usize,
}

pub(crate) struct QueueOrder<'a> {
    inputs: Inputs<'a>,
    has_classes: bool,
    groups: Vec<Group<'a>>,
    cursors: Vec<Cursor<'a>>,
    heap: BinaryHeap<Reverse<Position>>,
    /// The queues in the heap whose jobs are promoted.
    promoted: BTreeSet<usize>,
    fair_share: Option<FairShareTree<'a>>,
    /// The kept turns whose jobs still wait, each with the place that has it in this pass.
    kept: Vec<(u64, &'a KeptTurn)>,
    /// The places of the jobs that have started or preempted, each with whether it overtook nobody.
    served: BTreeMap<u64, bool>,
}

impl<'a> Turn<'a> {
    pub fn candidate(&self) -> Candidate<'a> {
        Candidate { id: self.id(), key: self.key, like: &self.job.spec }
    }

    pub fn id(&self) -> JobId {
        self.job.id.plus(self.offset)
    }

    pub fn place(&self) -> u64 {
        self.job.place + u64::from(self.offset)
    }

    pub fn is_last(&self) -> bool {
        self.partitions >= self.job.spec.partitions.len()
    }
}

/// A job with several partitions gets one turn for each fall in class along its list. This gives the
/// class of the turn that begins with the partition at `from`, and the index at which that turn ends.
pub(crate) fn class_stage(config: &Config, spec: &Spec, from: usize) -> (Class, usize) {
    let classes = || config.partitions_of(spec).map(|partition| config.class(spec, partition));
    let class = classes().take(from + 1).min().unwrap_or_default();
    (class, classes().position(|other| other < class).unwrap_or(spec.partitions.len()))
}

/// The lowest class of the job's partitions.
pub(crate) fn lowest_class(config: &Config, spec: &Spec) -> Class {
    class_stage(config, spec, spec.partitions.len()).0
}

impl<'a> Group<'a> {
    fn head_at(&self, place: u64) -> Option<(JobId, &'a QueueKey)> {
        let mut found = self.heads.range((place, JobId(0))..=(place, JobId(u64::MAX)));
        found.next().map(|(&(_, id), key)| (id, &**key))
    }
}

impl<'a> QueueOrder<'a> {
    /// The order is empty until [`QueueOrder::admit`].
    pub fn new(inputs: Inputs<'a>, now: Time) -> QueueOrder<'a> {
        let mut groups = Vec::with_capacity(inputs.jobs.queues().groups().len());
        groups.extend(inputs.jobs.queues().groups().filter_map(|heads| {
            let first = inputs.jobs.record(heads.keys().next()?.1);
            Some(Group { first, heads, unopened: heads.iter(), is_admitted: false, rank: 0 })
        }));
        let turns = inputs.kept_turns.all.iter().filter(|turn| {
            inputs.predictor(now).is_some()
                && groups.iter().any(|group| group.head_at(turn.place).is_some())
        });
        let kept = turns.map(|turn| (turn.place, turn)).collect();
        let is_contested = || {
            let party = |group: &Group<'a>| (&group.first.spec.account, &group.first.spec.user);
            groups.iter().any(|group| party(group) != party(&groups[0]))
        };
        let fair_share = (inputs.config.scheduler.order == Order::Fairshare && is_contested())
            .then(|| FairShareTree::new(inputs, now, groups.iter().map(|group| group.first)));
        let mut order = QueueOrder {
            inputs,
            has_classes: inputs.config.has_classes(),
            cursors: Vec::with_capacity(groups.len() + 2),
            heap: BinaryHeap::with_capacity(groups.len()),
            groups,
            promoted: BTreeSet::new(),
            fair_share,
            kept,
            served: BTreeMap::new(),
        };
        order.rank();
        order
    }

    /// Starts over with the groups whose jobs pass the test, and without the jobs that have been served.
    /// If a group's queues go by arrival, each is opened only as its turn draws near.
    pub fn admit(&mut self, test: impl Fn(&Spec) -> bool) {
        let is_lazy = self.inputs.config.scheduler.order != Order::ShortFirst;
        self.cursors.clear();
        self.heap.clear();
        self.promoted.clear();
        for nth in 0..self.groups.len() {
            let group = &mut self.groups[nth];
            (group.unopened, group.is_admitted) = (group.heads.iter(), test(&group.first.spec));
            if !group.is_admitted {
                continue;
            }
            for kept in 0..self.kept.len() {
                if let Some((id, key)) = self.groups[nth].head_at(self.kept[kept].1.place) {
                    self.open(nth, id, key, false);
                }
            }
            if is_lazy {
                self.open_next(nth, true, |_, _| true);
            } else {
                while self.open_next(nth, false, |_, _| true) {}
            }
        }
    }

    /// Opens the group's next wanted queue, and says whether there was one.
    fn open_next(
        &mut self,
        nth: usize,
        leads: bool,
        mut is_wanted: impl FnMut(u64, Candidate<'a>) -> bool,
    ) -> bool {
        while let Some((&(place, id), key)) = self.groups[nth].unopened.next() {
            let like = &self.groups[nth].first.spec;
            let is_served = self.served.contains_key(&place);
            if self.kept.iter().any(|(_, kept)| kept.place == place) {
                continue;
            }
            // When a queue's head has been served, its place says nothing of when the next turn
            // comes.
            if is_served || is_wanted(place, Candidate { id, key, like }) {
                self.open(nth, id, key, leads && !is_served);
                if !is_served {
                    return true;
                }
            }
        }
        false
    }

    fn open(&mut self, group: usize, id: JobId, key: &'a QueueKey, leads: bool) {
        let first = self.groups[group].first;
        let job = if first.id == id { first } else { self.inputs.jobs.record(id) };
        let (class, partitions) = self.first_class_stage(&job.spec);
        let turn = Turn { key, job, offset: 0, partitions, class, queue: self.cursors.len() };
        self.cursors.push(Cursor { turn, group, leads, rest: None });
        self.put_back(turn);
    }

    fn first_class_stage(&self, spec: &Spec) -> (Class, usize) {
        if self.has_classes {
            class_stage(self.inputs.config, spec, 0)
        } else {
            (Class::default(), spec.partitions.len())
        }
    }

    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }

    pub fn next(&mut self) -> Option<Turn<'a>> {
        self.next_among(|_| true)
    }

    /// Drops the turns that come before the next that is wanted.
    pub fn next_among(
        &mut self,
        mut is_wanted: impl FnMut(Candidate<'a>) -> bool,
    ) -> Option<Turn<'a>> {
        loop {
            let turn = self.pop()?;
            let is_taken = is_wanted(turn.candidate());
            let Cursor { group, leads, .. } = &mut self.cursors[turn.queue];
            let group = *group;
            if core::mem::take(leads) {
                // A queue is judged only when its turn has come, since a decision before that could make room.
                let rival = self.heap.peek().map(|next| next.0);
                let rank = self.groups[group].rank;
                let is_plain = self.promoted.is_empty();
                let class = Reverse(turn.class);
                let is_next = |place: u64| {
                    let position = Position { class, rank, place, queue: 0 };
                    is_plain && rival.is_none_or(|rival| position < rival)
                };
                self.open_next(group, true, |place, next| {
                    is_taken || !is_next(place) || is_wanted(next)
                });
            }
            if is_taken {
                return Some(turn);
            }
        }
    }

    /// The heads of the [`EARLY_QUEUES`] that come before this turn and have not been served, in the
    /// groups whose jobs pass the test.
    pub fn ahead_of(
        &self,
        turn: Turn<'a>,
        test: impl Fn(&Spec) -> bool,
    ) -> impl Iterator<Item = &'a Job> {
        let Reverse(Position { class, rank, place, .. }) = self.position(turn.queue);
        let rivals = self.groups.iter().filter(move |group| {
            group.is_admitted
                && (turn.job.promotion.is_none() || group.first.promotion.is_some())
                && test(&group.first.spec)
        });
        rivals.flat_map(move |group| {
            let heads =
                group.heads.keys().take(EARLY_QUEUES).map(|&(_, id)| self.inputs.jobs.record(id));
            heads.filter(move |job| {
                let own_class = Reverse(self.first_class_stage(&job.spec).0);
                (own_class, self.rank_of(group, job, job.place), job.place) < (class, rank, place)
                    && job.id != turn.job.id
                    && !self.served.contains_key(&job.place)
            })
        })
    }

    fn pop(&mut self) -> Option<Turn<'a>> {
        let first = self.heap.peek()?.0.queue;
        let queue = self.promoted_substitute(first).unwrap_or(first);
        if queue == first {
            self.heap.pop();
        } else {
            self.heap.retain(|other| other.0.queue != queue);
            self.hand_on_kept_turn(first, queue);
        }
        self.promoted.remove(&queue);
        Some(self.cursors[queue].turn)
    }

    /// A job that stands in for one with a kept turn has that turn, unless it has its own.
    fn hand_on_kept_turn(&mut self, from: usize, to: usize) {
        let (from, to) = (self.cursors[from].turn, self.cursors[to].turn);
        if self.kept_turn(&to).is_none()
            && let Some((place, _)) = self.kept.iter_mut().find(|(place, _)| *place == from.place())
        {
            *place = to.place();
            self.reorder();
        }
    }

    pub fn kept_turn(&self, turn: &Turn) -> Option<&'a KeptTurn> {
        self.kept.iter().find(|(place, _)| *place == turn.place()).map(|&(_, kept)| kept)
    }

    pub fn kept_turns(&self) -> impl Iterator<Item = &'a KeptTurn> {
        self.kept.iter().map(|&(_, kept)| kept)
    }

    /// Returns a queue to the heap, skipping its jobs that have been served.
    fn put_back(&mut self, mut turn: Turn<'a>) {
        while self.served.contains_key(&turn.place()) {
            let Some(next) = self.after(turn) else { return };
            turn = next;
        }
        self.cursors[turn.queue].turn = turn;
        self.heap.push(self.position(turn.queue));
        if turn.job.promotion.is_some() {
            self.promoted.insert(turn.queue);
        }
    }

    fn position(&self, queue: usize) -> Reverse<Position> {
        let Cursor { turn, group, .. } = &self.cursors[queue];
        let rank = self.rank_of(&self.groups[*group], turn.job, turn.place());
        Reverse(Position { class: Reverse(turn.class), rank, place: turn.place(), queue })
    }

    /// The rule of order within a class. A lower rank goes first, and equal ranks go by place.
    fn rank_of(&self, group: &Group, job: &Job, place: u64) -> u64 {
        match self.kept.iter().position(|&(kept, _)| kept == place) {
            Some(nth) if self.inputs.config.scheduler.order == Order::Fairshare => nth as u64,
            _ => self.inputs.due(job).map_or(group.rank, |due| due.0),
        }
    }

    /// Puts the queue back, with the job after this one at its head.
    pub fn resume(&mut self, turn: Turn<'a>) {
        if let Some(next) = self.after(turn) {
            self.put_back(next);
        }
    }

    /// Puts the queue back, with the record after this one at its head.
    pub fn skip_record(&mut self, turn: Turn<'a>) {
        self.resume(Turn { offset: turn.job.count - 1, ..turn });
    }

    fn after(&mut self, turn: Turn<'a>) -> Option<Turn<'a>> {
        if turn.offset + 1 < turn.job.count {
            return Some(Turn { offset: turn.offset + 1, ..turn });
        }
        let rest = &mut self.cursors[turn.queue].rest;
        let &(_, id) =
            rest.get_or_insert_with(|| self.inputs.jobs.queues().behind_head(turn.key)).next()?;
        Some(Turn { job: self.inputs.jobs.record(id), offset: 0, ..turn })
    }

    /// Gives the job a turn among the class of its next partitions.
    pub fn step_down(&mut self, turn: Turn<'a>) {
        let (class, partitions) = class_stage(self.inputs.config, &turn.job.spec, turn.partitions);
        self.put_back(Turn { class, partitions, ..turn });
    }

    pub fn mark_served(&mut self, turn: Turn<'a>, is_in_turn: bool) {
        self.served.insert(turn.place(), is_in_turn);
    }

    /// Whether a job other than the one at `place` has been served without overtaking anybody.
    pub fn has_served_in_turn_besides(&self, place: u64) -> bool {
        self.served.iter().any(|(&other, &is_in_turn)| is_in_turn && other != place)
    }

    /// Counts a start, which may change who is next.
    pub fn count_start(&mut self, spec: &'a Spec, backfilled: bool) {
        if let Some(fair_share) = &mut self.fair_share {
            fair_share.count_running(spec, Span::ZERO, !backfilled);
            self.rank();
        }
    }

    /// Ranks the groups anew. The lowest ranks are those of kept turns.
    fn rank(&mut self) {
        let ranks = self.fair_share.as_ref().map(FairShareTree::ranks);
        for (nth, group) in self.groups.iter_mut().enumerate() {
            group.rank = self.kept.len() as u64 + ranks.as_ref().map_or(0, |ranks| ranks[nth]);
        }
        self.reorder();
    }

    fn reorder(&mut self) {
        let mut entries = core::mem::take(&mut self.heap).into_vec();
        for entry in &mut entries {
            *entry = self.position(entry.0.queue);
        }
        self.heap = entries.into();
    }

    /// The promoted queue that takes the turn of `first`: that of the widest scope, and then the
    /// latest.
    fn promoted_substitute(&self, first: usize) -> Option<usize> {
        let accounts = &self.inputs.config.accounts;
        let due = self.cursors[first].turn;
        let claims = self.promoted.iter().filter_map(|&queue| {
            let turn = self.cursors[queue].turn;
            let Promotion { scope, serial } = turn.job.promotion.as_ref()?;
            let covers =
                |scope| turn.class == due.class && accounts.is_within(&due.job.spec.account, scope);
            let depth = match scope {
                None => 0,
                Some(scope) if covers(scope) => accounts.lineage(scope).len(),
                Some(_) => return None,
            };
            Some((depth, Reverse(*serial), turn.place(), queue))
        });
        claims.min().map(|(.., queue)| queue)
    }
}

impl Inputs<'_> {
    /// The records that could start, in the order in which they would if each did in its turn.
    pub fn turn_order(self, now: Time) -> Vec<JobId> {
        // Beyond these, the order is no longer revised after each turn.
        const EXACT_TURNS: usize = 200;
        let mut order = QueueOrder::new(self, now);
        let mut records = Vec::new();
        order.admit(|_| true);
        while let Some(turn) = order.next() {
            records.push(turn.job.id);
            if records.len() <= EXACT_TURNS {
                order.count_start(&turn.job.spec, false);
            }
            order.skip_record(turn);
        }
        records
    }
}

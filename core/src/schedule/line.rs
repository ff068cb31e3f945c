//! The order of turns in a pass: by class, then by fair share or expected work, then by place.
//! Under fair share a [kept turn](super::turns) comes first in its class. A promoted job takes the turn of any job of its scope.

use alloc::collections::{BinaryHeap, btree_map, btree_set};
use core::cmp::Reverse;

use super::fairshare::Standings;
use super::queue::{QueueKey, Shape};
use super::turns::KeptTurn;
use crate::config::{Class, Config, Order};
use crate::job::{Job, JobId, Promotion, Spec};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Span, Time};

/// How many of each group's first queues can reserve a limit, or get a turn by age. A pass looks at
/// these even if they have no room.
pub(super) const EARLY_QUEUES: usize = 4;

/// One job's turn. Its queue leaves the line with it, until it is put back.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub key: &'a QueueKey,
    pub job: &'a Job,
    /// Which of the record's jobs it is.
    pub offset: u32,
    /// How many of its partitions it may use in this turn. It gets another for those of a lower
    /// class, so that naming a high one does not move it up in the rest.
    pub partitions: usize,
    /// Its queue is one of its group's [`EARLY_QUEUES`].
    pub is_early: bool,
    class: Class,
    queue: usize,
}

/// A queue that has been opened.
struct Cursor<'a> {
    turn: Turn<'a>,
    group: usize,
    /// Its group's next queue is opened when it has its first turn.
    leads: bool,
    /// It was opened only as its turn drew near.
    is_lazy: bool,
    /// Its later records, once one has been asked for.
    rest: Option<btree_set::Iter<'a, (u64, JobId)>>,
}

struct Group<'a> {
    first: &'a Job,
    unopened: btree_map::Iter<'a, (u64, JobId), Arc<QueueKey>>,
    opened: usize,
    /// How many of its queues have been passed over or opened, at least, by the time that its kept
    /// turns have come.
    up_to_kept: usize,
    rank: u64,
}

/// Class, rank or due time, place and queue. The least is next.
type Position = (Reverse<Class>, u64, u64, usize);

pub(crate) struct Line<'a> {
    state: &'a State,
    has_classes: bool,
    groups: Vec<Group<'a>>,
    cursors: Vec<Cursor<'a>>,
    heap: BinaryHeap<Reverse<Position>>,
    /// The queues in the heap whose jobs are promoted.
    promoted: BTreeSet<usize>,
    standings: Option<Standings<'a>>,
    /// The kept turns whose jobs still wait, each with the place that has it in this pass.
    kept: Vec<(u64, &'a KeptTurn)>,
    /// The places of the jobs that have passed nobody.
    pub started_in_turn: Vec<u64>,
}

impl Turn<'_> {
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

/// The class of the partition at `from`, if no earlier one's is lower, and where that class ends.
pub(crate) fn stage(config: &Config, spec: &Spec, from: usize) -> (Class, usize) {
    let classes = || config.partitions_of(spec).map(|partition| config.class(spec, partition));
    let class = classes().take(from + 1).min().unwrap_or_default();
    (class, classes().position(|other| other < class).unwrap_or(spec.partitions.len()))
}

impl<'a> Line<'a> {
    /// The line is empty until [`Line::admit`] or [`Line::admit_rest`].
    pub fn new(state: &'a State, now: Time) -> Line<'a> {
        let groups = state.jobs.queues.groups().filter_map(|heads| {
            let first = state.jobs.record(heads.keys().next()?.1);
            Some(Group { first, unopened: heads.iter(), opened: 0, up_to_kept: 0, rank: 0 })
        });
        let mut all = Vec::with_capacity(state.jobs.queues.groups().len());
        all.extend(groups);
        let mut groups: Vec<Group> = all;
        let mut kept = Vec::new();
        for turn in state.counters.turns.all.iter().filter(|_| state.predictor(now).is_some()) {
            let after = (turn.place, JobId(u64::MAX));
            for (group, heads) in groups.iter_mut().zip(state.jobs.queues.groups()) {
                if heads.range((turn.place, JobId(0))..=after).next().is_some() {
                    group.up_to_kept = group.up_to_kept.max(heads.range(..=after).count());
                    kept.push((turn.place, turn));
                }
            }
        }
        let is_contested = || {
            let party = |group: &Group<'a>| (&group.first.spec.account, &group.first.spec.user);
            groups.iter().any(|group| party(group) != party(&groups[0]))
        };
        let standings =
            (state.config.scheduler.order == Order::Fairshare && is_contested()).then(|| {
                let heads = groups.iter().map(|group| group.first);
                Standings::new(
                    &state.config,
                    &state.ledger,
                    state.ordering_time(now),
                    heads,
                    state.jobs.running(),
                )
            });
        let mut line = Line {
            state,
            has_classes: state.config.has_classes(),
            cursors: Vec::with_capacity(groups.len() + 2),
            heap: BinaryHeap::with_capacity(groups.len()),
            groups,
            promoted: BTreeSet::new(),
            standings,
            kept,
            started_in_turn: Vec::new(),
        };
        line.rank();
        line
    }

    /// Opens every queue of the groups whose jobs pass the test.
    pub fn admit(&mut self, test: impl Fn(&Spec) -> bool) {
        for group in 0..self.groups.len() {
            while test(&self.groups[group].first.spec) && self.open(group, false, |_, _| true) {}
        }
    }

    /// The other queues are opened as their turns draw near, where places tell when that is.
    pub fn admit_rest(&mut self) {
        if self.state.config.scheduler.order == Order::ShortFirst {
            return self.admit(|_| true);
        }
        let early = if self.state.config.limits.is_empty() { 0 } else { EARLY_QUEUES };
        for group in 0..self.groups.len() {
            while self.groups[group].opened < early.max(self.groups[group].up_to_kept)
                && self.open(group, false, |_, _| true)
            {}
            self.open(group, true, |_, _| true);
        }
    }

    /// Says whether the group had another queue that is wanted, by its place and shape.
    fn open(&mut self, group: usize, leads: bool, is_wanted: impl Fn(u64, &Shape) -> bool) -> bool {
        let Some((&(_, id), key)) =
            self.groups[group].unopened.find(|((place, _), key)| is_wanted(*place, &key.shape))
        else {
            return false;
        };
        let first = self.groups[group].first;
        let job = if first.id == id { first } else { self.state.jobs.record(id) };
        let (class, partitions) = match self.has_classes {
            true => stage(&self.state.config, &job.spec, 0),
            false => (Class::default(), job.spec.partitions.len()),
        };
        self.groups[group].opened += 1;
        let (is_early, queue) = (self.groups[group].opened <= EARLY_QUEUES, self.cursors.len());
        let turn = Turn { key, job, offset: 0, partitions, is_early, class, queue };
        self.cursors.push(Cursor { turn, group, leads, is_lazy: leads, rest: None });
        self.put_back(turn);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }

    pub fn next(&mut self) -> Option<Turn<'a>> {
        self.next_among(|_| true)
    }

    /// Drops the turns that come before the next of a wanted shape. It drops none of a queue that was
    /// opened ahead of its turn.
    pub fn next_among(&mut self, is_wanted: impl Fn(&Shape) -> bool) -> Option<Turn<'a>> {
        loop {
            let turn = self.pop()?;
            let Cursor { group, leads, is_lazy, .. } = &mut self.cursors[turn.queue];
            let is_due = !*is_lazy || is_wanted(&turn.key.shape);
            let group = *group;
            if core::mem::take(leads) {
                // A queue is judged only when its turn has come, since a decision before that could make room.
                let (rival, rank, is_plain) = (
                    self.heap.peek().map(|next| next.0),
                    self.groups[group].rank,
                    self.promoted.is_empty(),
                );
                let is_next = |place: u64| {
                    is_plain
                        && rival.is_none_or(|rival| (Reverse(turn.class), rank, place, 0) < rival)
                };
                self.open(group, true, |place, shape| {
                    is_due || is_wanted(shape) || !is_next(place)
                });
            }
            if is_due {
                return Some(turn);
            }
        }
    }

    fn pop(&mut self) -> Option<Turn<'a>> {
        let &Reverse((.., first)) = self.heap.peek()?;
        let queue = self.stand_in(first).unwrap_or(first);
        if queue == first {
            self.heap.pop();
        } else {
            self.heap.retain(|&Reverse((.., other))| other != queue);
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

    pub fn put_back(&mut self, turn: Turn<'a>) {
        self.cursors[turn.queue].turn = turn;
        self.heap.push(self.position(turn.queue));
        self.promoted.extend(turn.job.promotion.as_ref().map(|_| turn.queue));
    }

    fn position(&self, queue: usize) -> Reverse<Position> {
        let Cursor { turn, group, .. } = &self.cursors[queue];
        let kept = self.kept.iter().position(|(place, _)| *place == turn.place());
        let rank = match kept {
            Some(nth) if self.state.config.scheduler.order == Order::Fairshare => nth as u64,
            _ => self.state.due(turn.job).map_or(self.groups[*group].rank, |due| due.0),
        };
        Reverse((Reverse(turn.class), rank, turn.place(), queue))
    }

    /// Puts the queue back, with the job after this one at its head.
    pub fn resume(&mut self, turn: Turn<'a>) {
        match turn.offset + 1 {
            offset if offset < turn.job.count => self.put_back(Turn { offset, ..turn }),
            _ => self.skip_record(turn),
        }
    }

    /// Puts the queue back, with the record after this one at its head.
    pub fn skip_record(&mut self, turn: Turn<'a>) {
        let rest = self.cursors[turn.queue]
            .rest
            .get_or_insert_with(|| self.state.jobs.queues.behind_head(turn.key));
        if let Some(&(_, id)) = rest.next() {
            self.put_back(Turn { job: self.state.jobs.record(id), offset: 0, ..turn });
        }
    }

    /// Gives the job a turn among the class of its next partitions.
    pub fn step_down(&mut self, turn: Turn<'a>) {
        let (class, partitions) = stage(&self.state.config, &turn.job.spec, turn.partitions);
        self.put_back(Turn { class, partitions, ..turn });
    }

    /// Counts a start, which may change who is next.
    pub fn count_start(&mut self, spec: &'a Spec, backfilled: bool) {
        if let Some(standings) = &mut self.standings {
            standings.count_running(spec, Span::ZERO, !backfilled);
            self.rank();
        }
    }

    /// The lowest ranks are those of kept turns.
    fn rank(&mut self) {
        let ranks = self.standings.as_ref().map(Standings::ranks);
        for (nth, group) in self.groups.iter_mut().enumerate() {
            group.rank = self.kept.len() as u64 + ranks.as_ref().map_or(0, |ranks| ranks[nth]);
        }
        self.reorder();
    }

    fn reorder(&mut self) {
        let mut entries = core::mem::take(&mut self.heap).into_vec();
        for entry in &mut entries {
            *entry = self.position(entry.0.3);
        }
        self.heap = entries.into();
    }

    /// The promoted queue that takes this one's turn: of the widest scope, and then the latest.
    fn stand_in(&self, first: usize) -> Option<usize> {
        let (accounts, due) = (&self.state.config.accounts, self.cursors[first].turn);
        let claims = self.promoted.iter().filter_map(|&queue| {
            let turn = self.cursors[queue].turn;
            let Promotion { scope, serial } = turn.job.promotion.as_ref()?;
            let depth = match scope {
                None => 0,
                Some(scope)
                    if turn.class == due.class
                        && accounts.is_within(&due.job.spec.account, scope) =>
                {
                    accounts.lineage(scope).len()
                }
                Some(_) => return None,
            };
            Some((depth, Reverse(*serial), turn.place(), queue))
        });
        claims.min().map(|(.., queue)| queue)
    }
}

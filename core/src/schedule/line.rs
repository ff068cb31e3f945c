//! The order of turns in a pass: by class, then by fair share if that is the order, then by place.
//! A promoted job takes the turn of any job of its scope.

use alloc::collections::{BinaryHeap, btree_set};
use core::cmp::Reverse;

use super::fairshare::{Party, Standings};
use super::queue::QueueKey;
use crate::config::{Class, Config, Order};
use crate::job::{Job, JobId, Promotion, Spec};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Span, Time};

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
    class: Class,
    queue: usize,
}

struct Cursor<'a> {
    turn: Turn<'a>,
    rest: btree_set::Iter<'a, (u64, JobId)>,
    party: Party,
    rank: u32,
}

/// Class, rank, place and queue. The least is next.
type Position = (Reverse<Class>, u32, u64, usize);

pub(crate) struct Line<'a> {
    state: &'a State,
    cursors: Vec<Cursor<'a>>,
    heap: BinaryHeap<Reverse<Position>>,
    /// The queues in the heap whose jobs are promoted.
    promoted: BTreeSet<usize>,
    standings: Option<Standings<'a>>,
}

impl Turn<'_> {
    pub fn id(&self) -> JobId {
        self.job.id.plus(self.offset)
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
    /// Every queue is out of the line at first; [`Line::heads`] gives their turns.
    pub fn new(state: &'a State, now: Time) -> Line<'a> {
        let mut cursors = Vec::with_capacity(state.jobs.queues.count());
        for (key, queue) in &state.jobs.queues.0 {
            let mut rest = queue.iter();
            let Some(job) = rest.next().map(|&(_, id)| state.jobs.record(id)) else { continue };
            let (class, partitions) = stage(&state.config, &job.spec, 0);
            let turn = Turn { key, job, offset: 0, partitions, class, queue: cursors.len() };
            cursors.push(Cursor {
                turn,
                rest,
                party: (job.spec.account.clone(), Some(job.spec.user.clone())),
                rank: 0,
            });
        }
        let contested = cursors.iter().any(|cursor| cursor.party != cursors[0].party);
        let standings =
            (contested && state.config.scheduler.order == Order::Fairshare).then(|| {
                let heads = cursors.iter().map(|cursor| cursor.turn.job);
                Standings::new(
                    &state.config,
                    &state.ledger,
                    state.ordering_time(now),
                    heads,
                    state.jobs.running(),
                )
            });
        let mut line =
            Line { state, cursors, heap: BinaryHeap::new(), promoted: BTreeSet::new(), standings };
        line.rank();
        line
    }

    pub fn heads(&self) -> Vec<Turn<'a>> {
        self.cursors.iter().map(|cursor| cursor.turn).collect()
    }

    pub fn next(&mut self) -> Option<Turn<'a>> {
        let &Reverse((.., first)) = self.heap.peek()?;
        let queue = self.stand_in(first).unwrap_or(first);
        if queue == first {
            self.heap.pop();
        } else {
            self.heap.retain(|&Reverse((.., other))| other != queue);
        }
        self.promoted.remove(&queue);
        Some(self.cursors[queue].turn)
    }

    pub fn put_back(&mut self, turn: Turn<'a>) {
        self.cursors[turn.queue].turn = turn;
        self.heap.push(Reverse((
            Reverse(turn.class),
            self.cursors[turn.queue].rank,
            turn.job.place + u64::from(turn.offset),
            turn.queue,
        )));
        self.promoted.extend(turn.job.promotion.as_ref().map(|_| turn.queue));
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
        if let Some(&(_, id)) = self.cursors[turn.queue].rest.next() {
            self.put_back(Turn { job: self.state.jobs.record(id), offset: 0, ..turn });
        }
    }

    /// Gives the job a turn among the class of its next partitions.
    pub fn step_down(&mut self, turn: Turn<'a>) {
        let (class, partitions) = stage(&self.state.config, &turn.job.spec, turn.partitions);
        self.put_back(Turn { class, partitions, ..turn });
    }

    /// Counts a start, which may change who is next.
    pub fn count_start(&mut self, spec: &Spec, backfilled: bool) {
        if let Some(standings) = &mut self.standings {
            standings.count_running(spec, Span::ZERO, !backfilled);
            self.rank();
        }
    }

    fn rank(&mut self) {
        let Some(ranks) = self.standings.as_ref().map(Standings::ranks) else { return };
        self.cursors.iter_mut().for_each(|cursor| cursor.rank = ranks[&cursor.party]);
        let entries = core::mem::take(&mut self.heap).into_iter();
        self.heap = entries
            .map(|Reverse((class, _, place, queue))| {
                Reverse((class, self.cursors[queue].rank, place, queue))
            })
            .collect();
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
            Some((depth, Reverse(*serial), turn.job.place + u64::from(turn.offset), queue))
        });
        claims.min().map(|(.., queue)| queue)
    }
}

//! One scheduling pass. It reads the state and changes nothing: it says which jobs start, which
//! are preempted, and for each queue why its other jobs wait.
//!
//! There is one order of rights: the claims of jobs that have preempted, oldest first; then owners
//! on what they own; then the line. Each is served from what those before it leave, and whether a
//! job fits what is left is always for [`PlacementRequest::fit`] to say.
//!
//! So a job preempts only for a start. It claims all that it needs as it stops its victims, no right
//! comes before a claim, and the claim is kept by the function that it was made by. An owner that
//! arrives in the meantime lets the claimant start, and reclaims then.
//!
//! [`State::schedule`] repeats the pass until it decides nothing, and that ends. Claims lapse only
//! before the first pass, and a start that follows a claim is never taken back, so each job claims at
//! most once. Any other start is taken back only by a new claim, so there are only so many starts.

mod backfill;
mod cards;
mod claims;
mod decide;
pub(crate) mod departures;
mod evict;
pub(crate) mod fairshare;
pub(crate) mod fit;
mod likely;
mod limit_reservations;
pub(crate) mod limits;
pub(crate) mod mix;
pub(crate) mod order;
mod owners;
mod parts;
mod place;
pub(crate) mod predict;
mod preempt;
pub(crate) mod queue;
mod shape_filter;
pub(crate) mod snapshot;
mod timeline;
pub(crate) mod turns;

pub(crate) use backfill::{Reserved, Start};
pub use departures::Departure;
pub use fairshare::Use;
pub use predict::PastRun;
pub use turns::{KeptTurn, KeptTurns};

use fit::{Fit, Offer, PlacementRequest};
use limits::{Breach, Tally};
use order::{QueueOrder, Turn};
use parts::Seat;
use place::{Choice, Waiters};
use preempt::Eviction;
use queue::QueueKey;
use shape_filter::ShapeFilter;
use snapshot::{Claimed, PassSnapshot};
use turns::Waiter;

use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;

/// Why an eligible job does not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It would fit, but an earlier job comes first. That job's start is `None` without backfill.
    Priority {
        behind: JobId,
        start: Option<Start>,
    },
    /// It would fit, but an earlier job has reserved what is left of this limit.
    LimitReserved {
        behind: JobId,
        start: Start,
        limit: usize,
    },
    /// Running jobs hold what it needs.
    Resources,
    Limit(Breach),
    /// It would not fit even if nothing ran: its nodes are down or closed to it, or its cards set aside.
    Unavailable,
    /// This many of its array's tasks are running, and no more may.
    Throttle(u32),
    /// Another job of the same user and name goes first.
    Singleton,
}

/// A [`Wait`], with the job's terms in the partition where it came closest to starting.
#[derive(Clone)]
pub(crate) struct Verdict<'a> {
    pub wait: Wait,
    pub want: Option<PlacementRequest<'a>>,
}

pub(crate) struct Outcome<'a> {
    pub board: PassSnapshot<'a>,
    /// Jobs whose claims can no longer be met.
    pub lapsed: Vec<JobId>,
    /// `None` if no job had room, which leaves them as they are.
    pub turns: Option<KeptTurns>,
    pub verdicts: Vec<(&'a QueueKey, Verdict<'a>)>,
}

struct Decision<'a> {
    want: PlacementRequest<'a>,
    parts: Vec<Taking>,
}

/// How one part of a job comes by its node. If any part evicts, the job claims them all.
enum Taking {
    Free(Choice),
    Evict(Eviction),
}

impl Seat for Taking {
    fn seat(&self) -> (usize, &Fit) {
        match self {
            Taking::Free(choice) => choice.seat(),
            Taking::Evict(eviction) => (eviction.node, &eviction.fit),
        }
    }
}

struct Pass<'a> {
    state: &'a State,
    now: Time,
    board: PassSnapshot<'a>,
    line: QueueOrder<'a>,
    waiters: Waiters<'a>,
    /// Only in a quick pass.
    sieve: Option<ShapeFilter<'a>>,
}

/// With a verdict on every queue, and what is kept for preemptors and for waiting jobs afterwards, in
/// the order of their rights.
pub(crate) fn pass(state: &State, now: Time) -> (Outcome<'_>, Vec<Reserved>) {
    let (outcome, mut waiters) = Pass::new(state, PassSnapshot::new(state, now), None).run();
    let board = &outcome.board;
    let claimed = board.claims.iter().map(|Claimed { node, holding, .. }| {
        let leaving = board.holdings(*node).filter(|held| board.is_leaving(held));
        Reserved {
            job: holding.job,
            node: *node,
            take: holding.take.clone(),
            cards: holding.cards.clone(),
            start: Start::At(leaving.map(|held| board.end_of(held)).fold(now, Time::max)),
        }
    });
    let reserved = claimed.chain(waiters.reservations(board)).collect();
    (outcome, reserved)
}

/// The same decisions, without the verdicts. It passes over the queues that cannot start.
pub(crate) fn quick_pass(state: &State, now: Time) -> Outcome<'_> {
    let board = PassSnapshot::new(state, now);
    let mut sieve = ShapeFilter::new(state, &board);
    if state.jobs.claimants().next().is_none() && sieve.is_empty(&board) {
        return Outcome { board, lapsed: Vec::new(), turns: None, verdicts: Vec::new() };
    }
    Pass::new(state, board, Some(sieve)).run().0
}

/// The jobs whose claims can no longer be met.
pub(crate) fn lapsed_claims(state: &State, now: Time) -> Vec<JobId> {
    if state.jobs.claimants().next().is_none() {
        return Vec::new();
    }
    Pass::new(state, PassSnapshot::new(state, now), None).honour_claims()
}

impl<'a> Pass<'a> {
    fn new(state: &'a State, board: PassSnapshot<'a>, sieve: Option<ShapeFilter<'a>>) -> Pass<'a> {
        let (now, waiters) = (board.now, Waiters::new(&board));
        Pass { state, now, board, line: QueueOrder::new(state, now), waiters, sieve }
    }

    fn run(mut self) -> (Outcome<'a>, Waiters<'a>) {
        let with_room = match &self.sieve {
            Some(sieve) => sieve.with_room.clone(),
            None => ShapeFilter::new(self.state, &self.board).with_room,
        };
        let lapsed = self.honour_claims();
        self.serve_owners();
        let verdicts = self.serve_line();
        let turns = (!with_room.is_empty()).then(|| self.turns_to_keep(&with_room));
        (Outcome { board: self.board, lapsed, turns, verdicts }, self.waiters)
    }

    fn serve_line(&mut self) -> Vec<(&'a QueueKey, Verdict<'a>)> {
        let mut verdicts = Vec::new();
        self.line.admit(|_| true);
        while let Some(turn) = self.next_turn() {
            let decided = match self.gate(turn.job, turn.offset) {
                Ok(()) => self.decide(turn),
                Err(wait) => Err(Verdict { wait, want: None }),
            };
            let verdict = match decided {
                Ok(decision) => {
                    self.carry_out(turn, decision);
                    continue;
                }
                Err(verdict) => verdict,
            };
            if let Some(sieve) = self.sieve.as_mut().filter(|_| self.waiters.is_full())
                && verdict.wait.reserves()
                && verdict.want.as_ref().is_some_and(|want| want.caps.is_empty())
            {
                sieve.note_refusal(&self.board, turn);
            }
            if verdict.wait == Wait::Singleton {
                self.line.skip_record(turn);
            } else if !turn.is_last() {
                self.line.step_down(turn);
            } else {
                self.reserve(turn, &verdict);
                if self.sieve.is_none() {
                    verdicts.push((turn.key, verdict));
                }
            }
        }
        verdicts
    }

    /// A job with a kept turn goes on reserving its nodes while a job that passed it fills a limit.
    fn reserve(&mut self, turn: Turn<'a>, verdict: &Verdict<'a>) {
        let kept = self.line.kept_turn(&turn);
        let want = match verdict.wait {
            Wait::Priority { .. } | Wait::Resources => verdict.want.clone(),
            Wait::Limit(_) if kept.is_some() => self.want_alone(turn.job),
            _ => None,
        };
        let Some(want) = want else { return };
        let mut waiter = Waiter::new(turn.id(), turn.job, want, self.board.as_of());
        if let Some(kept) = kept {
            (waiter.since, waiter.nodes, waiter.has_kept_turn) = (kept.since, &kept.nodes, true);
        }
        if self.waiters.add(&self.board, waiter) {
            self.line.resume(turn);
        }
    }

    /// Its terms in the first partition where it could start if nothing ran.
    fn want_alone(&self, job: &'a Job) -> Option<PlacementRequest<'a>> {
        let (config, nodes) = (&self.state.config, self.board.nodes);
        let each = config.partitions_of(&job.spec).map(|partition| self.unlimited(job, partition));
        each.filter_map(|want| Tally::default().apply(config, want).ok())
            .find(|want| want.fits_among(nodes, |at| Offer::idle(&nodes[at], self.now)))
    }

    /// Once no job can get a reservation, one that cannot start has no effect on the others.
    fn next_turn(&mut self) -> Option<Turn<'a>> {
        let (board, waiters) = (&self.board, &mut self.waiters);
        let Some(sieve) =
            self.sieve.as_mut().filter(|_| waiters.is_full() && !self.line.is_empty())
        else {
            return self.line.next();
        };
        sieve.renew(board);
        if !core::mem::replace(&mut sieve.allows_for_waiters, true) {
            waiters.sift(board, sieve);
        }
        if !waiters.leave_nodes() && sieve.is_empty(board) {
            return None;
        }
        self.line.next_among(|next| {
            sieve.passes(board, next)
                || waiters.owners.includes(next.id)
                || (waiters.might_reserve(board, &next.key.shape.request)
                    && !sieve.has_refused(board, next))
        })
    }
}

impl Wait {
    fn reserves(self) -> bool {
        matches!(self, Wait::Priority { .. } | Wait::Resources)
    }

    fn distance(self) -> u8 {
        match self {
            Wait::Priority { .. } | Wait::Resources => 0,
            Wait::Limit(_) | Wait::LimitReserved { .. } => 1,
            _ => 2,
        }
    }
}

impl Job {
    /// Whether this job keeps a singleton of the same user and name from starting.
    pub(crate) fn excludes(&self, singleton: &Job) -> bool {
        self.id < singleton.id
            || self.current_run().is_some()
            || self.claim.is_some()
            || self.sent.is_some()
    }
}

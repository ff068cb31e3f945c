//! One scheduling pass. It reads the state and changes nothing: it says which jobs start, which
//! are preempted, and for each queue why its other jobs wait.
//!
//! There is one order of rights: the claims of jobs that have preempted, oldest first; then owners
//! on what they own; then the line. Each is served from what those before it leave, and whether a
//! job fits what is left is always for [`Want::fit`] to say.
//!
//! So a job preempts only for a start. It claims all that it needs as it stops its victims, no right
//! comes before a claim, and the claim is kept by the function that it was made by. An owner that
//! arrives in the meantime lets the claimant start, and reclaims then.
//!
//! [`State::schedule`] repeats the pass until it decides nothing, and that ends. Claims lapse only
//! before the first pass, and a start that follows a claim is never taken back, so each job claims at
//! most once. Any other start is taken back only by a new claim, so there are only so many starts.

mod backfill;
pub(crate) mod board;
mod cards;
mod claims;
pub(crate) mod departures;
mod evict;
pub(crate) mod fairshare;
pub(crate) mod fit;
pub(crate) mod limits;
pub(crate) mod line;
pub(crate) mod mix;
mod owners;
mod parts;
mod place;
pub(crate) mod predict;
mod preempt;
pub(crate) mod queue;
mod sieve;
mod timeline;

pub(crate) use backfill::Reserved;
use board::Board;
use fit::{Fit, Want};
use limits::Breach;
use line::{Line, Turn};
use parts::Seat;
use place::{Choice, Waiters};
use preempt::{Eviction, Right};
use queue::QueueKey;
use sieve::Sieve;
use smallvec::SmallVec;

use crate::cluster::Holding;
use crate::config::Partition;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;

/// Why an eligible job does not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It would fit, but an earlier job comes first. That job's start is `None` without backfill,
    /// and [`Time::NEVER`] if it is unknown.
    Priority {
        behind: JobId,
        start: Option<Time>,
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
    pub want: Option<Want<'a>>,
}

pub(crate) struct Outcome<'a> {
    pub board: Board<'a>,
    /// Jobs whose claims can no longer be met.
    pub lapsed: Vec<JobId>,
    pub verdicts: Vec<(&'a QueueKey, Verdict<'a>)>,
}

struct Decision<'a> {
    want: Want<'a>,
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
    board: Board<'a>,
    line: Line<'a>,
    waiters: Waiters<'a>,
}

/// With a verdict on every queue.
pub(crate) fn pass(state: &State, now: Time) -> Outcome<'_> {
    pass_with_waiters(state, Board::new(&state.config, &state.jobs.cluster.nodes, now), None).0
}

/// The same decisions, without the verdicts. It passes over the queues that cannot start.
pub(crate) fn quick_pass(state: &State, now: Time) -> Outcome<'_> {
    let (jobs, board) = (&state.jobs, Board::new(&state.config, &state.jobs.cluster.nodes, now));
    let sieve = Sieve::new(jobs.queues.shapes(), &board);
    let mut firsts = jobs
        .queues
        .groups()
        .filter_map(|heads| heads.keys().next())
        .map(|&(_, id)| jobs.record(id));
    if sieve.is_empty()
        && jobs.claimants().next().is_none()
        && !(state.config.has_evictors() && firsts.any(|job| state.config.may_evict(&job.spec)))
    {
        return Outcome { board, lapsed: Vec::new(), verdicts: Vec::new() };
    }
    pass_with_waiters(state, board, Some(sieve)).0
}

/// What is kept for preemptors and for waiting jobs after a pass, in the order of their rights.
pub(crate) fn reservations(state: &State, now: Time) -> Vec<Reserved> {
    let (Outcome { board, .. }, mut waiters) =
        pass_with_waiters(state, Board::new(&state.config, &state.jobs.cluster.nodes, now), None);
    let claimed = board.claims.iter().map(|claim| Reserved {
        job: claim.holding.job,
        node: claim.node,
        take: claim.holding.take.clone(),
        cards: claim.holding.cards.clone(),
        start: board
            .holdings(claim.node)
            .filter(|held| board.is_leaving(held))
            .map(|held| board.end_of(held, now))
            .max(),
    });
    claimed.chain(waiters.reservations(&board)).collect()
}

fn pass_with_waiters<'a>(
    state: &'a State,
    board: Board<'a>,
    sieve: Option<Sieve<'a>>,
) -> (Outcome<'a>, Waiters<'a>) {
    let mut pass = Pass::new(state, board);
    let lapsed = pass.honour_claims();
    pass.serve_owners();
    let verdicts = pass.serve_line(sieve);
    (Outcome { board: pass.board, lapsed, verdicts }, pass.waiters)
}

/// The jobs whose claims can no longer be met.
pub(crate) fn lapsed_claims(state: &State, now: Time) -> Vec<JobId> {
    if state.jobs.claimants().next().is_none() {
        return Vec::new();
    }
    Pass::new(state, Board::new(&state.config, &state.jobs.cluster.nodes, now)).honour_claims()
}

impl<'a> Pass<'a> {
    fn new(state: &'a State, board: Board<'a>) -> Pass<'a> {
        let (now, backfill) = (board.now, state.config.scheduler.backfill);
        Pass {
            state,
            now,
            board,
            line: Line::new(state, now),
            waiters: Waiters::new(now, backfill),
        }
    }

    #[expect(
        clippy::result_large_err,
        reason = "waiting is the usual answer, and no larger than a start"
    )]
    fn serve_line(&mut self, mut sieve: Option<Sieve<'a>>) -> Vec<(&'a QueueKey, Verdict<'a>)> {
        let (config, mut verdicts, is_quick) = (&self.state.config, Vec::new(), sieve.is_some());
        if config.has_evictors() {
            self.line.admit(|spec| config.may_evict(spec));
        }
        let has_evictors = !self.line.is_empty();
        self.line.admit_rest();
        while let Some(turn) = self.next_turn(sieve.as_mut(), has_evictors) {
            match self
                .gate(turn.job, turn.offset)
                .map_err(|wait| Verdict { wait, want: None })
                .and_then(|()| self.decide(turn))
            {
                Ok(decision) => self.carry_out(turn, decision),
                Err(Verdict { wait: Wait::Singleton, .. }) => self.line.skip_record(turn),
                Err(_) if !turn.is_last() => self.line.step_down(turn),
                Err(verdict) => {
                    let want = verdict.want.clone().filter(|_| verdict.wait.reserves());
                    if want.is_some_and(|want| self.waiters.add(turn.id(), turn.job, want)) {
                        self.line.resume(turn);
                    }
                    if !is_quick {
                        verdicts.push((turn.key, verdict));
                    }
                }
            }
        }
        verdicts
    }

    /// Once no job can get a reservation, one that cannot start has no effect on the others.
    fn next_turn(&mut self, sieve: Option<&mut Sieve<'a>>, has_evictors: bool) -> Option<Turn<'a>> {
        let (state, board) = (self.state, &self.board);
        let Some(sieve) = sieve.filter(|_| !self.line.is_empty() && self.waiters.is_full(board))
        else {
            return self.line.next();
        };
        // A preemption or a reservation that moves can make room, so each decision calls for a new look.
        let decisions = Some(board.started.len() + board.claims.len());
        if sieve.as_of != decisions {
            if decisions != Some(0) {
                *sieve = Sieve::new(state.jobs.queues.shapes(), board);
            }
            self.waiters.sift(board, sieve);
            sieve.as_of = decisions;
        }
        if sieve.is_empty() && !has_evictors {
            return None;
        }
        self.line.next_among(
            |shape| sieve.passes(shape),
            |spec| has_evictors && state.config.may_evict(spec),
        )
    }

    /// For the job at `offset` in this record.
    fn gate(&self, job: &Job, offset: u32) -> Result<(), Wait> {
        let jobs = &self.state.jobs;
        if job.awaits.singleton {
            let coming = |other: &Job| self.board.coming().any(|held| held.job == other.id);
            if offset > 0 || jobs.namesakes(job).any(|other| other.excludes(job) || coming(other)) {
                return Err(Wait::Singleton);
            }
        }
        let Some((task, most)) = job.task.and_then(|task| Some((task, task.throttle?))) else {
            return Ok(());
        };
        let (first, last) = task.ids();
        let coming = self.board.coming().filter(|held| (first..=last).contains(&held.job));
        let running = (jobs.running_tasks(task).count() + coming.count()) as u32;
        if running < most { Ok(()) } else { Err(Wait::Throttle(running)) }
    }

    /// A start in the first partition that allows one; failing that, a preemption.
    #[expect(
        clippy::result_large_err,
        reason = "waiting is the usual answer, and no larger than a start"
    )]
    fn decide(&mut self, turn: Turn<'a>) -> Result<Decision<'a>, Verdict<'a>> {
        let mut verdicts = SmallVec::<[Verdict; 1]>::new();
        for partition in self.state.config.partitions_of(&turn.job.spec).take(turn.partitions) {
            let want = self.want(turn.job, partition);
            verdicts.push(match want.map(|want| (self.waiters.place(&self.board, &want), want)) {
                Ok((Ok(choices), want)) => {
                    return Ok(Decision {
                        want,
                        parts: choices.into_iter().map(Taking::Free).collect(),
                    });
                }
                Ok((Err(wait), want)) => Verdict { wait, want: Some(want) },
                Err(breach) => Verdict { wait: Wait::Limit(breach), want: None },
            });
        }
        let fits_later = || {
            let mut later = self.wants(turn.job).skip(turn.partitions).flatten();
            later.any(|want| self.board.has_room(&want))
        };
        if self.state.config.has_evictors() && !fits_later() {
            let mut wants = verdicts.iter().filter_map(|verdict| verdict.want.as_ref());
            if let Some(decision) = wants.find_map(|want| self.preempt(want)) {
                return Ok(decision);
            }
        }
        Err(self.closest(turn.job, verdicts))
    }

    /// Of the verdicts in the job's partitions, in their order. A partition in which it could
    /// never run says nothing about its wait, unless there is no other.
    fn closest(&self, job: &'a Job, verdicts: SmallVec<[Verdict<'a>; 1]>) -> Verdict<'a> {
        let is_in_doubt = verdicts.len() > 1 && !verdicts.iter().any(|one| one.wait.reserves());
        let viable = is_in_doubt.then(|| self.state.viable(&job.spec).ok()).flatten();
        let never_runs_in = |partition: &Partition| {
            !viable.iter().flatten().any(|want| want.partition.name == partition.name)
        };
        let each = self.state.config.partitions_of(&job.spec).zip(verdicts);
        each.min_by_key(|(partition, verdict)| (never_runs_in(partition), verdict.wait.distance()))
            .map_or(Verdict { wait: Wait::Unavailable, want: None }, |(_, verdict)| verdict)
    }

    fn wants(&self, job: &'a Job) -> impl Iterator<Item = Result<Want<'a>, Breach>> {
        self.state.config.partitions_of(&job.spec).map(move |partition| self.want(job, partition))
    }

    fn want(&self, job: &'a Job, partition: &'a Partition) -> Result<Want<'a>, Breach> {
        self.board.tally.apply(&self.state.config, self.unlimited(job, partition))
    }

    fn unlimited(&self, job: &'a Job, partition: &'a Partition) -> Want<'a> {
        let want = Want::new(&self.state.config, &job.spec, partition);
        let kept = self
            .state
            .counters
            .kept
            .iter()
            .filter(|(_, kept)| !want.lineage.contains(&kept.account));
        Want {
            barred: kept.map(|(uuid, _)| uuid).collect(),
            mix: Some(&self.state.jobs.mix),
            ..want
        }
    }

    fn carry_out(&mut self, turn: Turn<'a>, Decision { want, parts }: Decision<'a>) {
        self.line.count_start(&turn.job.spec, !self.waiters.is_empty());
        let evictions = || {
            parts.iter().filter_map(|part| {
                if let Taking::Evict(eviction) = part { Some(eviction) } else { None }
            })
        };
        let (evicts, as_owner) = (
            evictions().next().is_some(),
            evictions().any(|eviction| eviction.right != Right::Class || eviction.fit.owned > 0),
        );
        for (rank, part) in parts.into_iter().enumerate() {
            let (node, fit, moved, victims) = match part {
                Taking::Free(Choice { node, fit, moved, .. }) => (node, fit, moved, Vec::new()),
                Taking::Evict(Eviction { node, fit, victims, .. }) => (node, fit, None, victims),
            };
            let holding = self.holding(turn.id(), rank, &want, fit);
            if evicts {
                self.board.claim(node, holding, (self.now, as_owner), Some(victims));
                self.waiters.replan();
            } else {
                self.waiters.book_start(node, &holding, moved);
                self.board.start(node, holding);
            }
        }
        self.line.resume(turn);
    }

    fn holding(
        &self,
        job: JobId,
        rank: usize,
        want: &Want,
        Fit { cards, take, owned, borrowed }: Fit,
    ) -> Holding {
        Holding {
            job,
            rank,
            spec: want.spec.clone(),
            partition: want.partition.name.clone(),
            take,
            cards,
            owned,
            borrowed,
            start: self.now,
            end: self.now.after_limit(want.request().time_limit),
            backfilled: !self.waiters.is_empty(),
            stopped: None,
            // A pass never preempts its own starts.
            put_first: false,
        }
    }
}

impl Wait {
    fn reserves(self) -> bool {
        matches!(self, Wait::Priority { .. } | Wait::Resources)
    }

    fn distance(self) -> u8 {
        match self {
            Wait::Priority { .. } | Wait::Resources => 0,
            Wait::Limit(_) => 1,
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

//! One scheduling pass. It reads the state and changes nothing: it says which jobs start, and
//! for each queue why its other jobs wait.

mod backfill;
pub(crate) mod board;
pub(crate) mod fit;
pub(crate) mod queue;
mod timeline;

use backfill::{Pin, Plan};
use board::Board;
use fit::{Fit, Offer, Score, fit, score};
use queue::{Line, QueueKey, Turn};

use crate::cluster::Holding;
use crate::config::{Backfill, Scheduler};
use crate::job::{Job, JobId, Request};
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;

/// How many waiting jobs get a reservation under conservative backfill.
const CONSERVATIVE_DEPTH: usize = 256;

/// Why an eligible job does not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Running jobs hold what it needs.
    Resources,
    /// It would fit, but an earlier job comes first. That job's start is `None` without backfill,
    /// and [`Time::NEVER`] if it is unknown.
    Priority { behind: JobId, start: Option<Time> },
    /// It would not fit even if nothing ran: its nodes are down, or its cards set aside.
    Unavailable,
    /// This many of its array's tasks are running, and no more may.
    Throttle(u32),
    /// Another job of the same user and name goes first.
    Singleton,
}

pub(crate) struct Outcome<'a> {
    pub board: Board<'a>,
    pub waits: Vec<(&'a QueueKey, Wait)>,
}

struct Pass<'a> {
    state: &'a State,
    now: Time,
    settings: Scheduler,
    board: Board<'a>,
    /// The jobs with a right to a reservation, in order. Making one is put off until a later job
    /// would fit, since in most passes none does.
    waiting: Vec<Turn<'a>>,
    reserved: usize,
    plan: Option<Plan<'a>>,
    running_tasks: BTreeMap<JobId, u32>,
}

struct Choice {
    score: Score,
    node: usize,
    fit: Fit,
    moved: Option<Pin>,
}

pub(crate) fn pass(state: &State, now: Time) -> Outcome<'_> {
    let mut pass = Pass {
        state,
        now,
        settings: state.config.scheduler,
        board: Board::new(&state.jobs.cluster.nodes),
        waiting: Vec::new(),
        reserved: 0,
        plan: None,
        running_tasks: BTreeMap::new(),
    };
    let mut line = Line::new(&state.jobs);
    let mut waits = Vec::new();
    while let Some(turn) = line.next() {
        match pass.decide(turn) {
            Ok(choice) => {
                pass.start(turn, choice);
                line.resume(turn);
            }
            Err(Wait::Singleton) => line.skip_record(turn),
            Err(wait) => {
                waits.push((turn.key, wait));
                if pass.keep_place(turn, wait) {
                    line.resume(turn);
                }
            }
        }
    }
    Outcome { board: pass.board, waits }
}

impl<'a> Pass<'a> {
    fn decide(&mut self, turn: Turn<'a>) -> Result<Choice, Wait> {
        self.check_gates(turn)?;
        let request = turn.job.request();
        let fits = self.fits_now(request)?;
        let Some(first) = self.waiting.first() else {
            return fits.into_iter().min_by_key(Choice::rank).ok_or(Wait::Resources);
        };
        let mut wait = Wait::Priority { behind: first.id(), start: None };
        if self.settings.backfill == Backfill::None {
            return Err(wait);
        }
        let plan = self.plan.get_or_insert_with(|| Plan::new(&self.board, self.now, self.settings));
        for waiter in &self.waiting[self.reserved..] {
            plan.reserve(&self.board, waiter.job, waiter.id());
        }
        self.reserved = self.waiting.len();
        let in_the_way = |choice: &Choice| plan.first_in_the_way(choice.node, request.time_limit);
        if let Some((behind, start)) = fits.iter().find_map(in_the_way) {
            wait = Wait::Priority { behind, start: Some(start) };
        }
        let allowed = fits.into_iter().filter_map(|fit| self.around_reservations(request, fit));
        allowed.min_by_key(Choice::rank).ok_or(wait)
    }

    fn check_gates(&mut self, turn: Turn) -> Result<(), Wait> {
        let (job, jobs) = (turn.job, &self.state.jobs);
        if job.awaits.singleton {
            let started = |other: &Job| self.board.started.iter().any(|(_, h)| h.job == other.id);
            let mut namesakes = jobs.namesakes(job);
            if turn.offset > 0 || namesakes.any(|other| other.excludes(job) || started(other)) {
                return Err(Wait::Singleton);
            }
        }
        if let Some(task) = job.task
            && let Some(most) = task.throttle
        {
            let running = || jobs.running_tasks(task).count() as u32;
            let running = *self.running_tasks.entry(task.array).or_insert_with(running);
            if running >= most {
                return Err(Wait::Throttle(running));
            }
        }
        Ok(())
    }

    /// The best fit on each node that has room now; at least one.
    fn fits_now(&self, request: &Request) -> Result<Vec<Choice>, Wait> {
        let (nodes, placement) = (self.board.nodes, self.settings.placement);
        let fit_on = |node| self.choice(request, node, self.board.offer(node));
        let fits: Vec<Choice> = (0..nodes.len()).filter_map(fit_on).collect();
        if !fits.is_empty() {
            Ok(fits)
        } else if nodes
            .iter()
            .any(|n| fit(request, Offer::later(n, &n.capacity), placement).is_ok())
        {
            Err(Wait::Resources)
        } else {
            Err(Wait::Unavailable)
        }
    }

    fn choice(&self, request: &Request, node: usize, offer: Offer) -> Option<Choice> {
        let placement = self.settings.placement;
        let fit = fit(request, offer, placement).ok()?;
        let score = score(offer.node, self.board.offer(node).room, &fit, placement);
        Some(Choice { score, node, fit, moved: None })
    }

    /// The choice itself if the reservations allow it or can move; else other cards of its node.
    fn around_reservations(&self, request: &Request, choice: Choice) -> Option<Choice> {
        let (plan, node) = (self.plan.as_ref()?, choice.node);
        let room = plan.room(node, self.now, request.time_limit);
        if room.covers(&choice.fit.take) {
            return Some(choice);
        }
        match plan.repin(&self.board, node, &choice.fit.take) {
            Some(pin) => Some(Choice { moved: Some(pin), ..choice }),
            None => self.choice(request, node, Offer { room: &room, ..self.board.offer(node) }),
        }
    }

    fn start(&mut self, turn: Turn, Choice { node, fit, moved, .. }: Choice) {
        let holding = Holding {
            job: turn.id(),
            take: fit.take,
            cards: fit.cards,
            start: self.now,
            end: self.now.after_limit(turn.job.request().time_limit),
            backfilled: !self.waiting.is_empty(),
        };
        if let Some(plan) = &mut self.plan {
            plan.start(node, &holding, moved);
        }
        if let Some(running) = turn.job.task.and_then(|t| self.running_tasks.get_mut(&t.array)) {
            *running += 1;
        }
        self.board.start(node, holding);
    }

    /// Notes a waiting job's right to a reservation, and says whether the next may have one too.
    fn keep_place(&mut self, turn: Turn<'a>, wait: Wait) -> bool {
        let depth = match self.settings.backfill {
            Backfill::None | Backfill::Easy => 1,
            Backfill::Conservative => CONSERVATIVE_DEPTH,
        };
        if !matches!(wait, Wait::Resources | Wait::Priority { .. }) || self.waiting.len() == depth {
            return false;
        }
        self.waiting.push(turn);
        // Behind a throttled task or a singleton, the next job waits on more than resources.
        let gated =
            turn.job.awaits.singleton || turn.job.task.is_some_and(|t| t.throttle.is_some());
        self.waiting.len() < depth && !gated
    }
}

impl Choice {
    fn rank(&self) -> (Score, usize) {
        (self.score, self.node)
    }
}

impl Job {
    /// Whether this job keeps a singleton of the same user and name from starting.
    pub(crate) fn excludes(&self, singleton: &Job) -> bool {
        self.id < singleton.id || self.current_run().is_some()
    }
}

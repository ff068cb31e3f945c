//! Queries that take a forecast. Another thread answers them on a copy of the state, so they
//! never delay a command or a start. One copy and its forecasts serve all who ask until the state
//! changes.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::explain::{self, Forecasts, Survey};
use rota_core::job::{Job, JobId, Refusal};
use rota_core::state::{Archive, Context, State};
use rota_core::units::Time;

use super::connection::Replies;
use super::message::{Inbox, Message};
use super::shared::Shared;
use crate::wire::Reply;

/// Predicted ends move with the clock, so no copy is used for longer than this.
const MAX_COPY_AGE: Duration = Duration::from_secs(10);
/// After a background round, the next waits for this many times as long as that one took.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Forecaster {
    urgent: VecDeque<ForecastQuery>,
    background: VecDeque<ForecastQuery>,
    next_background_round: Option<Instant>,
    /// Tells a background round to stop.
    has_urgent: Arc<AtomicBool>,
    is_busy: bool,
    /// Kept here between rounds.
    copy: Option<StateCopy>,
    /// The state has changed since the last round began.
    is_stale: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Urgent,
    /// For a waiting `rota run`. These queries give way to any other, and take only a small part of
    /// the time, however many there are.
    Background,
}

type Answerer = Box<dyn FnOnce(ForecastInput) -> Result<Reply> + Send>;

struct ForecastQuery {
    replies: Replies,
    answer: Answerer,
}

pub struct ForecastInput<'a> {
    pub state: &'a State,
    pub cx: Context<'a>,
    pub survey: &'a Survey<'a>,
    pub forecasts: &'a mut Forecasts,
}

struct StateCopy {
    state: State,
    forecasts: Forecasts,
    expires: Instant,
}

/// Queries of one priority that are answered together. Those that are left come back with it.
pub struct Round {
    queries: VecDeque<ForecastQuery>,
    priority: Priority,
    began: Instant,
    copy: StateCopy,
    has_panicked: bool,
}

impl Forecaster {
    pub fn ask(
        &mut self,
        replies: Replies,
        priority: Priority,
        answer: impl FnOnce(ForecastInput) -> Result<Reply> + Send + 'static,
    ) {
        self.queue(priority).push_back(ForecastQuery { replies, answer: Box::new(answer) });
        self.has_urgent.fetch_or(priority == Priority::Urgent, Ordering::Relaxed);
    }

    pub fn forget_state(&mut self) {
        self.is_stale = true;
    }

    #[cfg(test)]
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let has_waiting = !self.is_busy && !self.background.is_empty();
        let resumes = if has_waiting { self.next_background_round } else { None };
        self.copy.iter().map(|copy| copy.expires).chain(resumes).min()
    }

    /// Begins a round, if one is due. Call it after the commit.
    pub fn begin_round(&mut self, shared: &Shared) {
        if self.is_busy {
            return;
        }
        let began = Instant::now();
        if let Some(old) = self.copy.take_if(|old| self.is_stale || old.expires <= began) {
            // Freeing a long queue takes about as long as copying it.
            tokio::task::spawn_blocking(move || drop(old));
        }
        self.urgent.retain(|query| !query.replies.is_closed());
        self.has_urgent.store(false, Ordering::Relaxed);
        let priority = if self.urgent.is_empty() { Priority::Background } else { Priority::Urgent };
        if self.urgent.is_empty() && self.next_background_round.is_some_and(|at| at > began) {
            return;
        }
        let mut queries = std::mem::take(self.queue(priority));
        queries.retain(|query| !query.replies.is_closed());
        if queries.is_empty() {
            return;
        }
        let copy = self.copy.take().unwrap_or_else(|| StateCopy {
            state: shared.state().clone(),
            forecasts: Forecasts::default(),
            expires: began + MAX_COPY_AGE,
        });
        self.is_busy = true;
        self.is_stale = false;
        let mut round = Box::new(Round { queries, priority, began, copy, has_panicked: false });
        let (inbox, now, has_urgent) = (shared.inbox.clone(), shared.now, self.has_urgent.clone());
        tokio::task::spawn_blocking(move || {
            let work = AssertUnwindSafe(|| round.answer(now, &inbox, &has_urgent));
            round.has_panicked = catch_unwind(work).is_err();
            let _ = inbox.send(Message::ForecastsDone(round));
        });
    }

    pub fn end_round(&mut self, mut round: Round) {
        debug_assert!(!round.has_panicked, "a question has no answer");
        self.is_busy = false;
        self.copy = (!round.has_panicked).then_some(round.copy);
        if round.priority == Priority::Background {
            let pause = (PAUSE_FACTOR * round.began.elapsed()).min(MAX_PAUSE);
            self.next_background_round = Some(Instant::now() + pause);
            round.queries.append(&mut self.background);
            self.background = round.queries;
        }
    }

    fn queue(&mut self, priority: Priority) -> &mut VecDeque<ForecastQuery> {
        if priority == Priority::Urgent { &mut self.urgent } else { &mut self.background }
    }
}

impl Round {
    fn answer(&mut self, now: Time, inbox: &Inbox, has_urgent: &AtomicBool) {
        let StateCopy { state, forecasts, .. } = &mut self.copy;
        let survey = explain::survey(state, now);
        let cx = Context { now, archive: inbox };
        while let Some(ForecastQuery { replies, answer }) = self.queries.pop_front() {
            if !replies.is_closed() {
                let reply = answer(ForecastInput { state, cx, survey: &survey, forecasts });
                let _ = replies.send(reply.unwrap_or_else(|why| Reply::refusal(&why)));
            }
            if self.priority == Priority::Background && has_urgent.load(Ordering::Relaxed) {
                return;
            }
        }
    }
}

/// Another thread has the engine look ended jobs up, since only the engine may use the store.
impl Archive for Inbox {
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal> {
        let (answer, answered) = mpsc::channel();
        let _ = self.send(Message::FindEnded { first, last, answer });
        answered.recv().unwrap_or_else(|_| Err(Refusal::Invalid("the server is stopping".into())))
    }
}

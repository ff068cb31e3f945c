//! Questions that take a forecast. Another thread answers them on a copy of the state, so they
//! never delay a command or a start. One copy and its forecasts serve all who ask until the state
//! changes.
//!
//! A waiting `rota run` is patient. Its questions give way to any other, and take only a small
//! part of the time, however many there are.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::explain::{Forecasts, Survey};
use rota_core::job::{Job, JobId, Refusal};
use rota_core::state::{Archive, Context, State};
use rota_core::units::Time;

use super::connection::{Inbox, Replies};
use super::engine::{Engine, Event};
use crate::wire::Reply;

/// Predicted ends move with the clock, so no copy is used for longer than this.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// After a round of patient questions, the next waits for this many times as long as that one took.
const PAUSE_FACTOR: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Questions {
    urgent: VecDeque<Question>,
    patient: VecDeque<Question>,
    patient_from: Option<Instant>,
    /// It tells a round of patient questions to stop.
    has_urgent: Arc<AtomicBool>,
    pub is_busy: bool,
    /// Between rounds.
    snapshot: Option<Snapshot>,
    /// The state has changed since the last round began.
    is_stale: bool,
}

type Answer = Box<dyn FnOnce(Facts) -> Result<Reply> + Send>;

struct Question {
    replies: Replies,
    answer: Answer,
}

/// What a question is answered from.
pub struct Facts<'a> {
    pub state: &'a State,
    pub cx: Context<'a>,
    pub survey: &'a Survey<'a>,
    pub forecasts: &'a mut Forecasts,
}

struct Snapshot {
    state: State,
    forecasts: Forecasts,
    expires: Instant,
}

/// Has the engine look ended jobs up, since the store is its alone.
struct EnginesArchive(Inbox);

impl Questions {
    pub fn add(
        &mut self,
        replies: Replies,
        is_patient: bool,
        answer: impl FnOnce(Facts) -> Result<Reply> + Send + 'static,
    ) {
        let line = if is_patient { &mut self.patient } else { &mut self.urgent };
        line.push_back(Question { replies, answer: Box::new(answer) });
        self.has_urgent.fetch_or(!is_patient, Ordering::Relaxed);
    }

    pub fn forget_state(&mut self) {
        self.is_stale = true;
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let resumes = self.patient_from.filter(|_| !self.is_busy && !self.patient.is_empty());
        self.snapshot.iter().map(|snapshot| snapshot.expires).chain(resumes).min()
    }
}

impl Engine {
    /// Begins a round, if one is due. Call it after the commit.
    pub(super) fn take_up_questions(&mut self) {
        let (questions, began) = (&mut self.questions, Instant::now());
        if questions.is_busy {
            return;
        }
        let old = questions.snapshot.take_if(|old| questions.is_stale || old.expires <= began);
        if let Some(old) = old {
            // Freeing a long queue takes about as long as copying it.
            tokio::task::spawn_blocking(move || drop(old));
        }
        questions.urgent.retain(|question| !question.replies.is_closed());
        questions.has_urgent.store(false, Ordering::Relaxed);
        let is_patient = questions.urgent.is_empty();
        if is_patient && questions.patient_from.is_some_and(|from| from > began) {
            return;
        }
        let mut round =
            std::mem::take(if is_patient { &mut questions.patient } else { &mut questions.urgent });
        round.retain(|question| !question.replies.is_closed());
        if round.is_empty() {
            return;
        }
        let mut snapshot = questions.snapshot.take().unwrap_or_else(|| Snapshot {
            state: self.state.clone(),
            forecasts: Forecasts::default(),
            expires: began + FRESH_FOR,
        });
        (questions.is_busy, questions.is_stale) = (true, false);
        let (inbox, now, has_urgent) = (self.inbox.clone(), self.now, questions.has_urgent.clone());
        tokio::task::spawn_blocking(move || {
            let gives_way = || is_patient && has_urgent.load(Ordering::Relaxed);
            let work = || snapshot.answer(&mut round, now, &inbox, gives_way);
            let is_sound = catch_unwind(AssertUnwindSafe(work)).is_ok();
            let _ = inbox.send(Event::Resume(Box::new(move |engine, _| {
                debug_assert!(is_sound, "a question has no answer");
                let questions = &mut engine.questions;
                (questions.is_busy, questions.snapshot) = (false, is_sound.then_some(snapshot));
                if is_patient {
                    let pause = (PAUSE_FACTOR * began.elapsed()).min(LONGEST_PAUSE);
                    questions.patient_from = Some(Instant::now() + pause);
                    round.append(&mut questions.patient);
                    questions.patient = round;
                }
                Ok(())
            })));
        });
    }
}

impl Snapshot {
    fn answer(
        &mut self,
        round: &mut VecDeque<Question>,
        now: Time,
        inbox: &Inbox,
        gives_way: impl Fn() -> bool,
    ) {
        let (archive, survey) = (EnginesArchive(inbox.clone()), self.state.survey(now));
        let cx = Context { now, archive: &archive };
        while let Some(Question { replies, answer }) = round.pop_front() {
            if !replies.is_closed() {
                let forecasts = &mut self.forecasts;
                let reply = answer(Facts { state: &self.state, cx, survey: &survey, forecasts });
                let _ = replies.send(reply.unwrap_or_else(|why| Reply::refusal(&why)));
            }
            if gives_way() {
                return;
            }
        }
    }
}

impl Archive for EnginesArchive {
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal> {
        let (answer, answered) = mpsc::channel();
        let _ = self.0.send(Event::Resume(Box::new(move |engine, _| {
            let _ = answer.send(engine.store.ended(first, last));
            Ok(())
        })));
        answered.recv().unwrap_or_else(|_| Err(Refusal::Invalid("the server is stopping".into())))
    }
}

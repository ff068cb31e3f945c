//! The thread that answers visitors, one at a time. One snapshot serves all who ask until it is
//! stale, so the engine's work does not grow with their number.

use std::cell::{Cell, LazyCell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use rota_core::job::{Job, JobId, Refusal};
use rota_core::sim::{JobSearch, LiveLab};
use rota_core::state::Archive;
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Snapshot, SnapshotRequest, calendar, metrics};
use crate::server::message::{Inbox, Message};

const MIN_FRESH: Duration = Duration::from_secs(1);
/// A snapshot lasts this many times as long as the engine took to make it.
const ENGINE_FACTOR: u32 = 50;
/// And this many times as long as its overview took, which leaves time for other questions.
const OVERVIEW_FACTOR: u32 = 3;
/// After the engine has looked jobs up, it is left alone for this many times as long.
const LOOKUP_FACTOR: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub enum Question {
    Overview,
    CardUse,
    Calendar,
    Metrics,
    Jobs(JobSearch),
    Why(JobId),
}

struct Asked {
    question: Question,
    answer: oneshot::Sender<Bytes>,
}

/// A handle on the thread, which ends when the last is dropped.
#[derive(Clone)]
pub struct Answers(mpsc::Sender<Asked>);

/// Ended jobs, which a forecast needs for dependencies. The engine is asked for each only once.
struct Lookups<'a> {
    inbox: &'a Inbox,
    known: RefCell<BTreeMap<(JobId, JobId), Vec<Job>>>,
    waited: Cell<Duration>,
}

impl Answers {
    pub fn start(inbox: Inbox) -> std::io::Result<Answers> {
        let (sender, questions) = mpsc::channel();
        super::spawn_at_low_priority("web-answers", move || {
            let mut next = None;
            while let Some(first) = next.take().or_else(|| questions.recv().ok()) {
                let (request, snapshot) = mpsc::channel();
                let _ = inbox.send(Message::WebSnapshot(SnapshotRequest(request)));
                let Ok(snapshot) = snapshot.recv() else { return };
                let round = || answer_while_fresh(&snapshot, &inbox, first, &questions);
                next = catch_unwind(AssertUnwindSafe(round)).unwrap_or_else(|_| {
                    std::thread::sleep(MIN_FRESH);
                    None
                });
            }
        })?;
        Ok(Answers(sender))
    }

    pub async fn ask(&self, question: Question) -> Option<Bytes> {
        let (answer, answered) = oneshot::channel();
        self.0.send(Asked { question, answer }).ok()?;
        answered.await.ok()
    }
}

/// Returns the question that came too late for this snapshot, if one did.
fn answer_while_fresh(
    snapshot: &Snapshot,
    inbox: &Inbox,
    mut asked: Asked,
    questions: &Receiver<Asked>,
) -> Option<Asked> {
    let mut stale = Instant::now() + MIN_FRESH.max(ENGINE_FACTOR * snapshot.cost);
    let lookups = Lookups { inbox, known: RefCell::default(), waited: Cell::default() };
    // The metrics and the calendar need no pass.
    let lab = LazyCell::new(|| RefCell::new(LiveLab::new(&snapshot.lab, &lookups)));
    let metrics = LazyCell::new(|| Bytes::from(metrics::render(&snapshot.lab)));
    let calendar =
        LazyCell::new(|| Bytes::from(calendar::render(&snapshot.lab.state, snapshot.lab.now)));
    let card_use = LazyCell::new(|| json(&*snapshot.card_use));
    let overview = LazyCell::new(|| json(&lab.borrow_mut().overview()));
    let mut has_overview = false;
    loop {
        let Asked { question, answer } = asked;
        if !answer.is_closed() {
            let began = Instant::now();
            let _ = answer.send(match &question {
                Question::Overview => overview.clone(),
                Question::CardUse => card_use.clone(),
                Question::Calendar => calendar.clone(),
                Question::Metrics => metrics.clone(),
                Question::Jobs(search) => json(&lab.borrow_mut().jobs(search)),
                Question::Why(id) => json(&lab.borrow_mut().why(*id)),
            });
            // A later overview is ready-made, and must not keep the snapshot alive for ever.
            if matches!(question, Question::Overview) && !std::mem::replace(&mut has_overview, true)
            {
                stale = stale.max(Instant::now() + OVERVIEW_FACTOR * began.elapsed());
            }
            std::thread::sleep((LOOKUP_FACTOR * lookups.waited.take()).min(MAX_PAUSE));
        }
        asked = questions.recv_timeout(stale.saturating_duration_since(Instant::now())).ok()?;
        if stale <= Instant::now() {
            return Some(asked);
        }
    }
}

fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

impl Archive for Lookups<'_> {
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal> {
        if let Some(known) = self.known.borrow().get(&(first, last)) {
            return Ok(known.clone());
        }
        let began = Instant::now();
        let found = self.inbox.ended(first, last)?;
        self.waited.set(self.waited.get() + began.elapsed());
        self.known.borrow_mut().insert((first, last), found.clone());
        Ok(found)
    }
}

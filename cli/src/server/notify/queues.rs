//! The notices that wait for their receivers. Each receiver gets one at a time, and the next only
//! after the commit that has removed the one before. So a crash repeats at most one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::config::Notify;
use rota_core::units::Span;
use tracing::{info, warn};

use super::event::{Event, JobMail};
use super::ways::{Failure, Way, describe};
use crate::server::message::Message;
use crate::server::shared::Shared;
use crate::store::{Notice, Receiver, Store};

const MAX_WAITING: usize = 4096;
/// A notice that fails at this age is given up.
const MAX_AGE: Span = Span::from_secs(3 * 24 * 3600);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

type Outcome = (Receiver, Result<(), Failure>);

pub struct Queues {
    /// None is empty.
    queues: BTreeMap<Receiver, Queue>,
    reporter: mpsc::Sender<Outcome>,
    outcomes: mpsc::Receiver<Outcome>,
    /// The table under which the present pauses began.
    rules: Notify,
    stop_deadline: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    /// Each with its event's serial.
    waiting: VecDeque<(u64, Notice)>,
    /// The first notice is on its way.
    is_sending: bool,
    retry_at: Option<Instant>,
    pause: Duration,
    /// The log tells of a failure or an overflow once, and not at each try.
    logged_failure: Option<String>,
    has_overflowed: bool,
}

impl Queues {
    pub fn recover(store: &Store) -> Result<Queues> {
        let mut queues = BTreeMap::<Receiver, Queue>::new();
        for ((receiver, serial), notice) in store.notice_records::<Notice>()? {
            queues.entry(receiver).or_default().waiting.push_back((serial, notice));
        }
        let (reporter, outcomes) = mpsc::channel();
        Ok(Queues { queues, reporter, outcomes, rules: Notify::default(), stop_deadline: None })
    }

    pub fn waiting(&self, receiver: &Receiver) -> usize {
        self.queues.get(receiver).map_or(0, |queue| queue.waiting.len())
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.queues.values().filter_map(|queue| queue.retry_at).min()
    }

    pub fn add(
        &mut self,
        shared: &mut Shared,
        event: &Event,
        receivers: Vec<Receiver>,
        mail: Option<&JobMail>,
    ) -> Result<()> {
        if receivers.is_empty() {
            return Ok(());
        }
        let serial = shared.store.next_event_serial()?;
        // What room a full disk has left is for the ends of jobs, so their events wait in memory.
        let is_stored = shared.paused().is_none() || !event.is_of_job();
        for receiver in receivers {
            let notice = event.notice(shared, serial, &receiver, mail);
            if is_stored {
                shared.store.put_notice_record(&(receiver.clone(), serial), &notice)?;
            }
            let queue = self.queues.entry(receiver.clone()).or_default();
            queue.waiting.push_back((serial, notice));
            // The oldest goes, since the newest says how things stand.
            if queue.waiting.len() > MAX_WAITING {
                if !std::mem::replace(&mut queue.has_overflowed, true) {
                    let to = describe(&receiver);
                    warn!("{MAX_WAITING} events wait for {to}; the oldest are dropped");
                }
                queue.remove(shared, &receiver, queue.is_sending.into())?;
            }
        }
        Ok(())
    }

    pub fn take_outcomes(&mut self, shared: &mut Shared) -> Result<()> {
        while let Ok(outcome) = self.outcomes.try_recv() {
            self.take_outcome(shared, outcome)?;
        }
        let has_new_rules = self.rules != shared.config().notify;
        if has_new_rules {
            self.rules = shared.config().notify.clone();
        }
        for (receiver, queue) in &mut self.queues {
            if has_new_rules {
                (queue.retry_at, queue.pause) = (None, Duration::ZERO);
            }
            if !queue.is_sending && Way::to(receiver, shared).is_none() {
                while !queue.waiting.is_empty() {
                    queue.remove(shared, receiver, 0)?;
                }
            }
        }
        self.queues.retain(|_, queue| !queue.waiting.is_empty());
        Ok(())
    }

    fn take_outcome(&mut self, shared: &mut Shared, (receiver, outcome): Outcome) -> Result<()> {
        let Some(queue) = self.queues.get_mut(&receiver) else { return Ok(()) };
        let to = describe(&receiver);
        queue.is_sending = false;
        match outcome {
            Ok(()) if queue.logged_failure.take().is_some() => info!("{to} works again"),
            Ok(()) => {}
            Err(Failure { why, may_pass: false }) => warn!("{to} {why}"),
            Err(Failure { why, may_pass: true }) => {
                if queue.logged_failure.as_ref() != Some(&why) {
                    warn!("{to} {why}; its events wait, and it is tried again");
                    queue.logged_failure = Some(why);
                }
                queue.pause = (queue.pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
                queue.retry_at = Some(Instant::now() + queue.pause);
                while queue.waiting.front().is_some_and(|(_, it)| shared.now - it.time > MAX_AGE) {
                    warn!("an event for {to} is given up after {MAX_AGE}");
                    queue.remove(shared, &receiver, 0)?;
                }
                return Ok(());
            }
        }
        queue.pause = Duration::ZERO;
        queue.remove(shared, &receiver, 0)
    }

    pub fn send(&mut self, shared: &Shared) {
        for (receiver, queue) in &mut self.queues {
            queue.retry_at.take_if(|due| *due <= Instant::now());
            if self.stop_deadline.is_none()
                && !queue.is_sending
                && queue.retry_at.is_none()
                && let Some((_, notice)) = queue.waiting.front()
                && let Some(way) = Way::to(receiver, shared)
            {
                queue.is_sending = true;
                let (receiver, notice) = (receiver.clone(), notice.clone());
                let (reporter, inbox) = (self.reporter.clone(), shared.inbox.clone());
                tokio::spawn(async move {
                    let _ = reporter.send((receiver, way.send(notice).await));
                    inbox.send(Message::NoticeSent)
                });
            }
        }
    }

    pub fn stop(&mut self, shared: &mut Shared) -> Result<()> {
        let deadline = *self.stop_deadline.get_or_insert(Instant::now() + STOP_TIMEOUT);
        while self.queues.values().any(|queue| queue.is_sending)
            && let Ok(outcome) =
                self.outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.take_outcome(shared, outcome)?;
        }
        Ok(())
    }
}

impl Queue {
    fn remove(&mut self, shared: &mut Shared, receiver: &Receiver, at: usize) -> Result<()> {
        let Some((serial, _)) = self.waiting.remove(at) else { return Ok(()) };
        shared.store.remove_notice_record::<Notice>(&(receiver.clone(), serial))
    }
}

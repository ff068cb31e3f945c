//! The engine's loop. One turn applies everything that has arrived, schedules, and commits once.
//! Only then does it answer anyone or launch anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rota_core::config::Happening;
use rota_core::job::{Job, RunId};
use rota_core::state::{Changes, Context, State};
use rota_core::units::Time;
use rota_core::words::Name;
use tokio::sync::{oneshot, watch};
use tracing::{error, info, warn};

use super::connection::{Inbox, Peer, Replies};
use super::launch::Preparation;
use super::links::Link;
use super::listener::{Knock, Listener};
use super::notify::Notifier;
use super::queries::Watcher;
use super::reach::{Answer, Reach};
use super::web::{Snapshot, Web};
use crate::instance::Instance;
use crate::store::{Store, Trust};
use crate::wire::link::{Order, Report};
use crate::wire::{Query, Reply, Request};

const MAX_EVENTS_PER_TURN: usize = 512;

/// A start time given as a date must be noticed even if the clock is set in the meantime.
const LONGEST_TIMER: Duration = Duration::from_secs(30);
const SPACE_RECHECK: Duration = Duration::from_secs(1);
/// After so long without a command or a change, the server gives back memory.
const REST: Duration = Duration::from_secs(10);

pub enum Event {
    Request {
        peer: Peer,
        request: Request,
        replies: Replies,
    },
    Reach(Reach),
    Knock(Knock),
    Report {
        node: Name,
        link: u64,
        report: Report,
    },
    Lost {
        node: Name,
        link: u64,
        why: String,
    },
    Snapshot {
        has_past: bool,
        answer: oneshot::Sender<Snapshot>,
    },
    /// The rest of a request, after a part that was done on another thread.
    Resume(Continuation),
    Stop,
}

pub type Continuation = Box<dyn FnOnce(&mut Engine, &mut Turn) -> Result<()> + Send>;

pub type Look = Box<dyn FnOnce(&mut Engine)>;

pub struct Engine {
    pub(super) instance: Instance,
    pub(super) state: State,
    pub(super) store: Store,
    /// The text that the rules in force were read from.
    pub(super) config_text: String,
    pub(super) gate: super::policy::Gate,
    pub(super) allowances: super::allowance::Allowances,
    pub(super) inbox: Inbox,
    pub(super) watchers: Vec<Watcher>,

    pub(super) own_name: Name,
    pub(super) own_node: Arc<super::OwnNode>,
    pub(super) trust: Trust,
    pub(super) listener: Option<Listener>,
    pub(super) web: Option<Web>,
    pub(super) notifier: Notifier,
    pub(super) forwarding: super::forwarding::Forwarding,
    pub(super) questions: super::questions::Questions,
    pub(super) folders: super::folders::Folders,
    /// The outside processes that are being ended, and when each was last reported.
    pub(super) evicted: BTreeMap<(Name, u32), Time>,
    pub(super) links: BTreeMap<Name, Link>,
    /// Dropping a node's ends its other connections.
    pub(super) passes: BTreeMap<Name, watch::Sender<()>>,
    /// The clients that wait for a node to dial in.
    pub(super) tickets: BTreeMap<u64, (Name, Answer)>,
    pub(super) preparations: BTreeMap<RunId, Preparation>,
    /// Those that take several turns. A stop waits for them.
    pub(super) commands_under_way: usize,
    pub(super) last_serial: u64,
    /// It has stopped in order to start again on an imported state.
    pub(super) imports: bool,

    /// The time of this turn.
    pub(super) now: Time,
    /// Something has happened since the last pass.
    pub(super) stirred: bool,
    /// When the next pass is due if nothing happens.
    pub(super) deadline: Option<Time>,
    /// Why nothing may be started for now.
    pub(super) paused: Option<String>,
    /// Before this, the disk may have been full.
    pub(super) space_since: Time,
    pub(super) next_housekeeping: Instant,
}

/// What waits for a turn's commit.
#[derive(Default)]
pub(super) struct Turn {
    pub replies: Vec<(Replies, Reply)>,
    pub queries: Vec<(Peer, Query, Replies)>,
    /// The next parts of long answers.
    pub looks: Vec<Look>,
    pub orders: Vec<(Name, Order)>,
    /// Runs that a node which has just come must hear of again.
    pub reassigned: Vec<(Name, RunId)>,
    pub reaches: Vec<Reach>,
    pub snapshots: Vec<(bool, oneshot::Sender<Snapshot>)>,
    /// For the notify hook. A job that starts may also end in this turn, so it is kept as it was.
    pub starts: Vec<Job>,
    pub happenings: Vec<(Happening, RunId)>,
    pub after_commit: Vec<Box<dyn FnOnce()>>,
    pub stopping: bool,
}

impl Engine {
    /// Returns when told to stop, or when the store fails.
    pub fn run(&mut self, inbox: &Receiver<Event>) -> Result<()> {
        let (mut first, mut rests_at) = (None, None);
        loop {
            let mut turn = Turn::default();
            let events = first.into_iter().chain(inbox.try_iter().take(MAX_EVENTS_PER_TURN));
            let changes = self.decide(events, &mut turn).context(
                "the server stops, since it cannot store its state; jobs keep running. Check the \
                 disk and its free space, then start it again",
            );
            let changes = changes.inspect_err(|why| {
                error!("{why:#}");
                turn.replies
                    .drain(..)
                    .for_each(|(to, _)| drop(to.send(Reply::Refused(format!("{why:#}")))));
            })?;
            let stopping = turn.stopping;
            if !(turn.replies.is_empty() && turn.queries.is_empty() && changes.jobs.is_empty()) {
                rests_at = Some(Instant::now() + REST);
            } else if rests_at.take_if(|at| *at <= Instant::now()).is_some() {
                crate::sys::release_code();
            }
            self.act(turn, &changes);
            if stopping && self.commands_under_way > 0 {
                let _ = self.inbox.send(Event::Stop);
            } else if stopping {
                self.watchers
                    .drain(..)
                    .for_each(|watcher| drop(watcher.replies.send(Reply::Stopping)));
                info!("stopping; running jobs go on");
                return Ok(());
            }
            let shelving = self
                .store
                .shelve()
                .context("the server stops, since it cannot store its history; jobs keep running");
            let shelving = shelving.inspect_err(|why| error!("{why:#}"))?.unwrap_or(Duration::MAX);
            let rest =
                rests_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            first = match inbox.recv_timeout(self.time_to_sleep().min(shelving).min(rest)) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                event => event.ok(),
            };
        }
    }

    pub(super) fn cx(&self) -> Context<'_> {
        Context { now: self.now, archive: &self.store }
    }

    pub(super) fn with_state<T>(&mut self, change: impl FnOnce(&mut State, Context) -> T) -> T {
        (self.stirred, self.forwarding.is_stale) = (true, true);
        change(&mut self.state, Context { now: self.now, archive: &self.store })
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn decide(&mut self, events: impl Iterator<Item = Event>, turn: &mut Turn) -> Result<Changes> {
        let events: Vec<Event> = events.collect();
        if let Some(step) = self.store.meta.clock.follow_step() {
            warn!(
                "the clock was set by {} s; waiting and running jobs' times move with it",
                step / 1000
            );
            self.with_state(|state, _| state.clock_was_set(step));
        }
        self.now = self.store.meta.clock.now();
        // Readings come every second, and change nothing that is stored.
        if events.iter().all(|event| {
            matches!(
                event,
                Event::Report { report: Report::Readings(_), .. } | Event::Snapshot { .. }
            )
        }) {
            self.keep_house()?;
        }
        for event in events {
            match event {
                // Whatever came after that would be lost with the state that is replaced.
                _ if self.imports => {}
                Event::Request { peer, request, replies } => {
                    self.take_request(peer, request, replies, turn)?
                }
                Event::Reach(reach) => turn.reaches.push(reach),
                Event::Knock(knock) => self.take_knock(knock, turn)?,
                Event::Report { node, link, report } => {
                    self.take_report(&node, link, report, turn)?
                }
                Event::Lost { node, link, why } => self.lose_link(&node, link, &why),
                Event::Snapshot { has_past, answer } => turn.snapshots.push((has_past, answer)),
                Event::Resume(rest) => rest(self, turn)?,
                Event::Stop => turn.stopping = true,
            }
        }
        self.send_departures();
        if self.stirred || self.deadline.is_some_and(|at| at <= self.now) {
            self.questions.forget_state();
            let paused = self.store.space.check(0).err().map(|full| full.to_string());
            if paused != self.paused {
                warn!("{}", paused.as_deref().unwrap_or("there is space again"));
                self.space_since = self.now;
            }
            self.paused = paused;
            if self.paused.is_none() && !turn.stopping {
                self.with_state(State::schedule);
                (self.stirred, self.deadline) = (false, self.state.next_deadline(self.now));
            }
        }
        let changes = self.state.take_changes();
        self.audit_preemptions(&changes)?;
        self.store.commit(&changes)?;
        Ok(changes)
    }

    /// A run's id can be used again once it has been declined, so its node must forget it first.
    pub(super) fn act(&mut self, turn: Turn, changes: &Changes) {
        let effects = self.state.take_effects();
        self.notify(&turn, changes, &effects);
        turn.orders.into_iter().for_each(|(node, order)| self.order(&node, order));
        turn.reassigned.iter().for_each(|(node, run)| self.assign(*run, Some(node)));
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        turn.replies.into_iter().for_each(|(to, reply)| drop(to.send(reply)));
        turn.after_commit.into_iter().for_each(|event| event());
        self.tell_watchers(&changes.jobs);
        turn.queries
            .into_iter()
            .for_each(|(peer, query, replies)| self.answer(peer, query, replies));
        turn.looks.into_iter().for_each(|look| look(self));
        self.take_up_questions();
        turn.reaches.into_iter().for_each(|reach| self.reach(reach));
        self.call_clusters(&changes.jobs);
        self.inspect_lacking();
        turn.snapshots
            .into_iter()
            .for_each(|(has_past, to)| drop(to.send(self.snapshot(has_past))));
    }

    pub(super) fn time_to_sleep(&self) -> Duration {
        if self.paused.is_some() {
            return SPACE_RECHECK;
        }
        let until = |at: Time| Duration::from(at - self.store.meta.clock.now()).min(LONGEST_TIMER);
        let chore = self
            .forwarding
            .next_wake()
            .into_iter()
            .chain(self.folders.next_round)
            .chain(self.questions.next_wake())
            .fold(self.next_housekeeping, Instant::min)
            .saturating_duration_since(Instant::now());
        self.deadline.map_or(chore, |at| until(at).min(chore))
    }
}

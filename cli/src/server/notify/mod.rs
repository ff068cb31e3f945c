//! Alerts. An event is stored in the commit that causes it, once for each of its receivers, and is
//! sent after that commit, away from the engine.
//!
//! `jobs` and `faults` find the events, `event` words them for each way, `queues` keeps them until
//! they have arrived, and `ways` sends them.

mod event;
mod faults;
mod jobs;
mod queues;
mod ways;

use std::time::Instant;

use anyhow::{Result, ensure};
pub use event::Event;
use faults::Faults;
use jobs::JobEvents;
pub use jobs::{mail_warning, note_start};
use queues::Queues;
use rota_core::command::Caller;
use rota_core::state::Changes;
use rota_core::words::Name;
pub use ways::find_sendmail;
use ways::{Way, describe};

use super::connection::Replies;
use super::links::Links;
use super::members::Members;
use super::shared::Shared;
use crate::store::Store;
use crate::wire::{Delivery, Reply};

pub struct Notifier {
    jobs: JobEvents,
    faults: Faults,
    queues: Queues,
}

impl Notifier {
    pub fn recover(store: &Store) -> Result<Notifier> {
        Ok(Notifier {
            jobs: JobEvents::recover(store)?,
            faults: Faults::recover(store)?,
            queues: Queues::recover(store)?,
        })
    }

    /// Stages the turn's events, and the removal of those that have arrived. Call it just before the
    /// commit.
    pub fn record(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        members: &Members,
        changes: &Changes,
    ) -> Result<()> {
        self.queues.take_outcomes(shared)?;
        let has_news = shared.outbox.health_changed || !changes.machines.is_empty();
        let mut events = self.faults.find(shared, links, members, has_news)?;
        events.append(&mut shared.outbox.events);
        for event in events {
            self.queues.add(shared, &event, event.receivers(&shared.config().notify), None)?;
        }
        self.jobs.record(shared, changes, &mut self.queues)
    }

    pub fn rename_node(&mut self, store: &mut Store, old: &Name, new: &Name) -> Result<()> {
        self.faults.rename_node(store, old, new)
    }

    /// Call it once the turn is committed.
    pub fn send(&mut self, shared: &Shared) {
        self.queues.send(shared);
    }

    /// Waits briefly for the messages that are on their way, so that the next server does not repeat
    /// them, and sends no more.
    pub fn stop(&mut self, shared: &mut Shared) -> Result<()> {
        self.queues.stop(shared)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.queues.next_wake().into_iter().chain(self.faults.next_wake()).min()
    }

    /// Sends one event by each way, past the queues, and replies when all have answered.
    pub fn test(&self, shared: &mut Shared, caller: &Caller, replies: &Replies) -> Result<()> {
        shared.state().require_admin(caller, "test notifications")?;
        let event = Event::test(&caller.user);
        let mut tests = Vec::new();
        for receiver in event.receivers(&shared.config().notify) {
            let Some(way) = Way::to(&receiver, shared) else { continue };
            let notice = event.notice(shared, 0, &receiver, None);
            tests.push((describe(&receiver), self.queues.waiting(&receiver), way, notice));
        }
        ensure!(
            !tests.is_empty(),
            "the rules in force have no `webhook`, `mail` or `command` under [notify]; add one, then \
             run `rota config reload`"
        );
        let replies = replies.clone();
        let report = async move {
            let mut running = Vec::new();
            for (to, waiting, way, notice) in tests {
                running.push((to, waiting, tokio::spawn(way.send(notice))));
            }
            let mut deliveries = Vec::new();
            for (to, waiting, sending) in running {
                let error = match sending.await {
                    Ok(outcome) => outcome.err().map(|failure| failure.why),
                    Err(error) => Some(error.to_string()),
                };
                deliveries.push(Delivery { to, error, waiting });
            }
            replies.send(Reply::Deliveries(deliveries))
        };
        shared.after_commit(|| tokio::spawn(report));
        Ok(())
    }
}

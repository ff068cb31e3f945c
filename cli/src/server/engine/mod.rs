//! The engine's loop. One turn applies every message that has arrived, schedules, and commits once.
//! Only then does it answer anyone or launch anything.

mod recovery;
mod routing;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rota_core::state::{Changes, State};
use rota_core::units::Time;
use tracing::{error, info, warn};

use super::connection::{Peer, Replies};
use super::message::Message;
use super::shared::Shared;
use super::{
    audit, folders, forecasts, forwarding, housekeeping, intake, launch, links, long_commands,
    members, notify, policies, ports, queries, rules, snapshots, tunnels, users, web,
};
use crate::wire::link::Report;
use crate::wire::{Query, Reply};

const MAX_MESSAGES_PER_TURN: usize = 512;
/// A start time given as a date must be noticed even if the clock is set in the meantime.
const MAX_SLEEP: Duration = Duration::from_secs(30);
const SPACE_RECHECK: Duration = Duration::from_secs(1);

pub struct Engine {
    shared: Shared,
    /// When the next pass is due if nothing happens.
    deadline: Option<Time>,
    /// The engine stops in order to start again on an imported state.
    is_importing: bool,

    intake: intake::Intake,
    policies: policies::Policies,
    folders: folders::Folders,
    long_commands: long_commands::LongCommands,
    rules: rules::Rules,
    ports: ports::Ports,
    members: members::Members,
    users: users::Users,
    links: links::Links,
    launches: launch::Launches,
    tunnels: tunnels::Tunnels,
    snapshots: snapshots::Snapshots,
    forwarding: forwarding::Forwarding,
    watchers: queries::Watchers,
    clients: queries::Clients,
    forecaster: forecasts::Forecaster,
    notifier: notify::Notifier,
    housekeeping: housekeeping::Housekeeping,
    past_day: web::PastDay,
}

#[derive(Default)]
struct Turn {
    is_stopping: bool,
    // These only read, and wait for the commit so that they never show what could still be lost.
    queries: Vec<(Peer, Query, Replies)>,
    listings: Vec<queries::Listing>,
    tunnels: Vec<tunnels::TunnelRequest>,
    web_snapshots: Vec<web::SnapshotRequest>,
}

impl Engine {
    /// Returns when told to stop, or when the store fails.
    pub fn run(&mut self, inbox: &Receiver<Message>) -> Result<()> {
        let mut first = None;
        loop {
            let mut turn = Turn::default();
            let messages = first.into_iter().chain(inbox.try_iter().take(MAX_MESSAGES_PER_TURN));
            let changes = self.decide(messages.collect(), &mut turn).context(
                "the server stops, since it cannot store its state; jobs keep running. Check the \
                 disk and its free space, then start it again",
            );
            let changes = changes.inspect_err(|why| self.refuse_all(format!("{why:#}")))?;
            let is_stopping = turn.is_stopping;
            self.act(turn, &changes);
            if is_stopping && self.long_commands.are_under_way() {
                let _ = self.shared.inbox.send(Message::Stop);
            } else if is_stopping {
                self.watchers.say_stopping();
                self.past_day.save(&self.shared);
                info!("stopping; running jobs go on");
                return Ok(());
            }
            let next_erasing = (self.users.erase(&mut self.shared))
                .context("the server stops, since it cannot erase a user's jobs; jobs keep running")
                .inspect_err(|why| error!("{why:#}"))?;
            let shelved = self.shared.store.shelve();
            let next_shelving = shelved
                .context("the server stops, since it cannot store its history; jobs keep running")
                .inspect_err(|why| error!("{why:#}"))?;
            let sleep =
                next_shelving.into_iter().chain(next_erasing).fold(self.time_to_sleep(), Ord::min);
            first = match inbox.recv_timeout(sleep) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                message => message.ok(),
            };
        }
    }

    pub fn directory(&self) -> super::directory::Directory {
        self.shared.directory.clone()
    }

    pub fn is_importing(&self) -> bool {
        self.is_importing
    }

    /// The first half of a turn, which ends with the commit.
    fn decide(&mut self, messages: Vec<Message>, turn: &mut Turn) -> Result<Changes> {
        if let Some(step) = self.shared.store.meta.clock.follow_step() {
            let seconds = step / 1000;
            warn!("the clock was set by {seconds} s; waiting and running jobs' times move with it");
            self.shared.change(|state, _| state.clock_was_set(step));
        }
        self.shared.now = self.shared.store.meta.clock.now();
        if messages.iter().all(is_routine) {
            self.housekeeping.run_if_due(&mut self.shared, &self.links, &self.snapshots)?;
        }
        for message in messages {
            // Whatever comes after an import would be lost with the state that is replaced.
            if !self.is_importing {
                self.route(message, turn)?;
            }
        }
        let shared = &mut self.shared;
        self.clients.remove_departed(shared);
        self.forwarding.send_departures(shared);
        if shared.needs_pass || self.deadline.is_some_and(|at| at <= shared.now) {
            self.forecaster.forget_state();
            shared.pause_if_disk_is_full();
            if shared.paused().is_none() && !turn.is_stopping {
                shared.change(State::schedule);
                shared.needs_pass = false;
                self.deadline = shared.state().next_deadline(shared.now);
            }
        }
        let changes = shared.change_without_pass(|state, _| state.take_changes());
        audit::preemptions(shared, &changes)?;
        for news in shared.change_without_pass(|state, cx| state.take_booking_news(cx.now)) {
            audit::booking(shared, &news)?;
            shared.outbox.events.push(super::notify::Event::of_booking(&news));
        }
        self.notifier.record(shared, &self.links, &self.members, &changes)?;
        if turn.is_stopping {
            self.notifier.stop(shared)?;
        }
        shared.store.commit(&changes)?;
        Ok(changes)
    }

    /// The second half of a turn: orders, replies, and the answers to queries.
    fn act(&mut self, turn: Turn, changes: &Changes) {
        let shared = &mut self.shared;
        let outbox = std::mem::take(&mut shared.outbox);
        let effects = shared.change_without_pass(|state, _| state.take_effects());
        self.notifier.send(shared);
        // A declined run's id is used again, so its node must forget it before any launch.
        for (node, order) in outbox.orders {
            self.links.order(&node, order);
        }
        for (node, run) in outbox.reassigned {
            self.launches.assign(shared, &self.links, run, Some(&node));
        }
        for effect in effects {
            self.launches.carry_out(shared, &self.links, effect);
        }
        for (node, service, client) in outbox.services {
            self.tunnels.connect(shared, &self.links, node, service, client);
        }
        for (to, reply) in outbox.replies {
            let _ = to.send(reply);
        }
        for action in outbox.after_commit {
            action();
        }
        self.watchers.tell(shared, &changes.jobs);
        let mut queries = queries::Queries {
            shared,
            links: &self.links,
            rules: &self.rules,
            policies: &self.policies,
            forwarding: &mut self.forwarding,
            forecaster: &mut self.forecaster,
            watchers: &mut self.watchers,
        };
        for (peer, query, replies) in turn.queries {
            queries.answer(peer, query, replies);
        }
        for listing in turn.listings {
            listing.send_part(shared);
        }
        self.forecaster.begin_round(shared);
        for request in turn.tunnels {
            self.tunnels.open(shared, &self.links, &mut self.forwarding, request);
        }
        self.forwarding.call_clusters(shared, &changes.jobs);
        if outbox.folder_was_lacking {
            self.folders.recheck_soon();
        }
        self.folders.recheck_if_due(shared, &self.links);
        self.past_day.record(shared, &self.links, &changes.jobs);
        for request in turn.web_snapshots {
            request.answer(shared, &self.links, &mut self.past_day);
        }
    }

    /// After a failed commit, nothing in the outbox holds.
    fn refuse_all(&mut self, why: String) {
        error!("{why}");
        for (to, _) in std::mem::take(&mut self.shared.outbox).replies {
            let _ = to.send(Reply::Refused(why.clone()));
        }
    }

    fn time_to_sleep(&self) -> Duration {
        if self.shared.paused().is_some() {
            return SPACE_RECHECK;
        }
        let wakes = [
            self.forwarding.next_wake(&self.shared),
            self.folders.next_wake(),
            self.forecaster.next_wake(),
            self.notifier.next_wake(),
            self.past_day.next_wake(),
        ];
        let wake = wakes.into_iter().flatten().fold(self.housekeeping.next_wake(), Instant::min);
        let sleep = wake.saturating_duration_since(Instant::now());
        let Some(deadline) = self.deadline else { return sleep };
        Duration::from(deadline - self.shared.store.meta.clock.now()).min(MAX_SLEEP).min(sleep)
    }
}

/// Whether the message is one of those that come every second and change nothing that is stored.
fn is_routine(message: &Message) -> bool {
    matches!(
        message,
        Message::Report { report: Report::Readings(_) | Report::Disk(_), .. }
            | Message::WebSnapshot(_)
    )
}

/// What the simulation sees of an engine.
#[cfg(test)]
impl Engine {
    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn own_node(&self) -> &std::sync::Arc<super::OwnNode> {
        self.links.own_node()
    }

    pub fn is_forecasting(&self) -> bool {
        self.forecaster.is_busy()
    }

    pub fn keep_house_in(&mut self, delay: Duration) {
        self.housekeeping = housekeeping::Housekeeping::due_in(delay);
    }

    /// `None` if no pass is due without a message.
    pub fn time_to_pass(&self) -> Option<Duration> {
        (self.deadline.is_some() || self.shared.paused().is_some()).then(|| self.time_to_sleep())
    }
}

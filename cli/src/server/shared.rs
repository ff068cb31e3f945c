//! What the engine lends to every part: the core's state, the store, and the turn's outbox.
//!
//! A part that is lent `&Shared` can change none of them. A `Result` that a part returns to the
//! engine is the store's, and stops the server; a refusal is a reply in the outbox.

use anyhow::Result;
use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::job::{Job, JobRef, Refusal, RunId};
use rota_core::policy;
use rota_core::state::{Context, State};
use rota_core::units::Time;
use rota_core::words::Name;
use tracing::warn;

use super::connection::Replies;
use super::directory::Directory;
use super::message::Inbox;
use super::tunnels::TunnelClient;
use crate::instance::Instance;
use crate::store::{Rename, Store};
use crate::wire::Reply;
use crate::wire::link::{Order, Service};

pub struct Shared {
    pub instance: Instance,
    /// The name of the server's own node.
    pub own_name: Name,
    pub inbox: Inbox,
    pub directory: Directory,
    pub store: Store,
    pub outbox: Outbox,
    /// The time of this turn.
    pub now: Time,
    /// Something has happened since the last pass.
    pub needs_pass: bool,
    state: State,
    revision: u64,
    last_serial: u64,
    paused: Option<String>,
    /// When `paused` last changed. Before this, the disk may have been full.
    space_since: Time,
}

/// What must not leave the server before the turn is committed.
#[derive(Default)]
pub struct Outbox {
    pub replies: Vec<(Replies, Reply)>,
    pub orders: Vec<(Name, Order)>,
    /// Tunnels that the server itself opens to a node.
    pub services: Vec<(Name, Service, TunnelClient)>,
    /// Runs that a node which has just connected must hear of again.
    pub reassigned: Vec<(Name, RunId)>,
    /// For the notify hook. A job that starts may also end in this turn, so it is kept as it was.
    pub started: Vec<Job>,
    /// For the notify hook.
    pub gone_idle: Vec<RunId>,
    /// Alerts, which are stored with the turn's commit.
    pub events: Vec<super::notify::Event>,
    /// A node or a card may have gone bad or come back.
    pub health_changed: bool,
    /// A node has put a run off because it lacks the job's folder.
    pub folder_was_lacking: bool,
    pub after_commit: Vec<Box<dyn FnOnce()>>,
}

impl Shared {
    pub fn new(
        instance: Instance,
        own_name: Name,
        inbox: Inbox,
        store: Store,
        state: State,
        now: Time,
    ) -> Shared {
        Shared {
            instance,
            own_name,
            directory: Directory::new(inbox.clone()),
            inbox,
            store,
            state,
            now,
            outbox: Outbox::default(),
            needs_pass: true,
            revision: 0,
            last_serial: 0,
            paused: None,
            space_since: now,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn config(&self) -> &Config {
        self.state.config()
    }

    /// A text of the rules, whose errors name this server's file.
    pub fn source(&self, text: &str) -> Source {
        Source::new(&self.instance.config.display().to_string(), text)
    }

    pub fn cx(&self) -> Context<'_> {
        Context { now: self.now, archive: &self.store }
    }

    pub fn change<T>(&mut self, change: impl FnOnce(&mut State, Context) -> T) -> T {
        self.needs_pass = true;
        self.revision += 1;
        self.change_without_pass(change)
    }

    /// For a change that cannot let a job start.
    pub fn change_without_pass<T>(&mut self, change: impl FnOnce(&mut State, Context) -> T) -> T {
        change(&mut self.state, Context { now: self.now, archive: &self.store })
    }

    /// Counts the calls of [`Shared::change`].
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Why nothing may be started for now.
    pub fn paused(&self) -> Option<&String> {
        self.paused.as_ref()
    }

    pub fn pause_if_disk_is_full(&mut self) {
        let paused = self.store.space.check(0).err().map(|full| full.to_string());
        if paused != self.paused {
            warn!("{}", paused.as_deref().unwrap_or("there is space again"));
            self.space_since = self.now;
        }
        self.paused = paused;
    }

    pub fn disk_may_have_been_full(&mut self, at: Time) -> bool {
        at <= self.space_since || self.store.space.check(0).is_err()
    }

    pub fn reply(&mut self, to: Replies, outcome: Result<Reply>) {
        self.outbox.replies.push((to, outcome.unwrap_or_else(|why| Reply::refusal(&why))));
    }

    pub fn after_commit<T>(&mut self, action: impl FnOnce() -> T + 'static) {
        self.outbox.after_commit.push(Box::new(|| drop(action())));
    }

    /// The record that stands for a job or an array, ended or not.
    pub fn job(&self, wanted: JobRef) -> Result<Job, Refusal> {
        self.state.representative(self.cx(), wanted)
    }

    pub fn uid_of(&self, job: &Job) -> u32 {
        self.store.submission(job.origin()).map_or(u32::MAX, |submission| submission.uid)
    }

    /// What a submit policy is told of the lab. `is_wanted` picks among the costly parts.
    pub fn cluster_facts(&self, is_wanted: impl Fn(&str) -> bool) -> policy::ClusterFacts {
        policy::cluster_facts(&self.state, is_wanted, self.now, |job| self.uid_of(job))
    }

    /// Notes a node's new name, for the history and for what is yet to be sent in this turn.
    pub fn rename_node(&mut self, old: &Name, new: &Name) {
        self.store.meta.renames.push(Rename { old: old.clone(), new: new.clone(), at: self.now });
        let Outbox { orders, services, reassigned, .. } = &mut self.outbox;
        let names = (orders.iter_mut().map(|(node, _)| node))
            .chain(services.iter_mut().map(|(node, ..)| node))
            .chain(reassigned.iter_mut().map(|(node, _)| node))
            .chain(&mut self.store.meta.node)
            .chain([&mut self.own_name]);
        for name in names.filter(|name| *name == old) {
            *name = new.clone();
        }
    }

    pub fn host_of<'a>(&'a self, caller: &'a Caller) -> &'a Name {
        caller.node.as_ref().unwrap_or(&self.own_name)
    }
}

//! The scheduler's state machine.
//!
//! To drive a [`State`]: apply every command and report that has arrived; call
//! [`State::schedule`]; store [`State::take_changes`]; only then answer the callers and carry out
//! [`State::take_effects`]. Call `schedule` again by [`State::next_deadline`].
//!
//! It holds only jobs that have not ended. Those that have leave with the changes, and it asks
//! its driver's [`Archive`] when a command names one.

mod actions;
mod depend;
mod jobs;
mod lifecycle;
mod lookup;
mod rights;
mod submit;
mod update;

pub(crate) use jobs::Jobs;
pub use lookup::{Archive, MemoryArchive};

use crate::cluster::{Cluster, Hardware, NodeReport};
use crate::command::Effect;
use crate::config::Config;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::units::Time;

#[derive(Clone, Debug)]
pub struct State {
    pub(crate) config: Arc<Config>,
    pub(crate) counters: Counters,
    pub(crate) jobs: Jobs,
    reports: BTreeMap<Name, NodeReport>,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub next_id: JobId,
    pub next_place: u64,
}

/// What the driver lends to each call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Time,
    /// It must hold every ended job from the changes taken so far.
    pub archive: &'a dyn Archive,
}

/// Records to store in one batch. Each replaces the record with its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub counters: Counters,
    pub jobs: Vec<Job>,
}

impl Default for Counters {
    fn default() -> Counters {
        Counters { next_id: JobId(1), next_place: 0 }
    }
}

impl State {
    pub fn new(config: Config) -> State {
        State::restore(config, Counters::default(), [])
    }

    /// Rebuilds the state from the stored jobs that had not ended. Every node is down at first.
    pub fn restore(
        config: Config,
        counters: Counters,
        live: impl IntoIterator<Item = Job>,
    ) -> State {
        let reports = BTreeMap::new();
        let jobs = Jobs::restore(Cluster::new(&config, &reports), live);
        State { config: Arc::new(config), counters, jobs, reports, effects: Vec::new() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Running jobs keep what they hold. A waiting job that no longer fits anywhere keeps waiting.
    pub fn reconfigure(&mut self, config: Config) {
        self.config = Arc::new(config);
        self.rebuild_cluster();
    }

    /// A simulated node's hardware comes from the configuration, whatever it reports.
    pub fn nodes_up(&mut self, nodes: impl IntoIterator<Item = (Name, Hardware)>) {
        for (node, hardware) in nodes {
            self.reports.entry(node).or_default().hardware = hardware;
        }
        self.rebuild_cluster();
    }

    /// Takes a card out of use for a reason, or with `None` puts it back.
    pub fn set_card_aside(&mut self, node: &str, uuid: Name, reason: Option<String>) {
        if let Some(report) = self.reports.get_mut(node) {
            match reason {
                Some(reason) => report.set_aside.insert(uuid, reason),
                None => report.set_aside.remove(&uuid),
            };
            self.rebuild_cluster();
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        Changes { counters: self.counters, jobs: self.jobs.take_changed() }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        core::mem::take(&mut self.effects)
    }

    /// When a hold runs out or a start time comes.
    pub fn next_deadline(&self) -> Option<Time> {
        self.jobs.next_timer().map(|(at, _)| at)
    }

    /// The records of all pending and running jobs, in id order.
    pub fn live_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.all()
    }

    pub fn running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.running()
    }

    /// The record that holds this id, if the job has not ended.
    pub fn live_job(&self, id: JobId) -> Option<&Job> {
        self.jobs.overlapping(id, id).next()
    }

    fn rebuild_cluster(&mut self) {
        self.jobs.replace_cluster(Cluster::new(&self.config, &self.reports));
    }

    /// The job table as a restart would build it.
    pub(crate) fn rebuilt_jobs(&self) -> Jobs {
        Jobs::restore(Cluster::new(&self.config, &self.reports), self.jobs.all().cloned())
    }

    fn take_places(&mut self, count: u32) -> u64 {
        self.counters.next_place += u64::from(count);
        self.counters.next_place - u64::from(count)
    }
}

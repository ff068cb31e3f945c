//! The scheduler's state machine.
//!
//! To drive a [`State`]: apply every command and report that has arrived; call
//! [`State::schedule`]; store [`State::take_changes`]; only then answer the callers and carry out
//! [`State::take_effects`]. Call `schedule` again by [`State::next_deadline`].
//!
//! It holds only jobs that have not ended. Those that have leave with the changes, and it asks
//! its driver's [`Archive`] when a command names one.

mod accounts;
mod actions;
mod admission;
mod depend;
mod jobs;
mod lifecycle;
mod lookup;
mod promote;
mod rights;
mod submit;
mod update;

pub(crate) use jobs::Jobs;
pub use lookup::{Archive, MemoryArchive};

use crate::cluster::{Cluster, Hardware, NodeReport};
use crate::command::Effect;
use crate::config::{Config, Order};
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::refusal::Refusal;
use crate::schedule::fairshare::{Ledger, Use};
use crate::units::Time;

#[derive(Clone, Debug)]
pub struct State {
    pub(crate) config: Arc<Config>,
    pub(crate) counters: Counters,
    pub(crate) jobs: Jobs,
    pub(crate) ledger: Ledger,
    reports: BTreeMap<Name, NodeReport>,
    effects: Vec<Effect>,
}

/// What is stored of the state besides its jobs and their use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub next_id: JobId,
    pub next_place: u64,
    /// The serial of the latest command on jobs.
    pub last_deed: u64,
    /// When a job last changed. Fair share is reckoned as of then, so the order of the line does
    /// not depend on when a pass happens to run.
    pub last_change: Time,
    /// By UUID, the cards that are closed to guests for a while.
    pub kept: BTreeMap<Name, Kept>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub account: Name,
    pub until: Time,
}

/// What the driver lends to each call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Time,
    /// It must hold every ended job from the changes taken so far.
    pub archive: &'a dyn Archive,
}

/// Records to store in one batch. Each replaces the record with its id, or its account and user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub counters: Counters,
    pub jobs: Vec<Job>,
    pub uses: Vec<Use>,
}

impl Default for Counters {
    fn default() -> Counters {
        Counters {
            next_id: JobId(1),
            next_place: 0,
            last_deed: 0,
            last_change: Time(0),
            kept: BTreeMap::new(),
        }
    }
}

impl State {
    pub fn new(config: Config) -> State {
        State::restore(config, Counters::default(), [], [])
    }

    /// Rebuilds the state from the stored jobs that had not ended. Every node is down at first.
    pub fn restore(
        config: Config,
        counters: Counters,
        live: impl IntoIterator<Item = Job>,
        uses: impl IntoIterator<Item = Use>,
    ) -> State {
        let reports = BTreeMap::new();
        let jobs = Jobs::restore(Cluster::new(&config, &reports), live);
        State {
            config: Arc::new(config),
            counters,
            jobs,
            ledger: Ledger::restore(uses),
            reports,
            effects: Vec::new(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Running jobs keep what they hold, whatever the new limits. A waiting job that no longer fits
    /// keeps waiting.
    pub fn reconfigure(&mut self, config: Config) -> Result<(), Refusal> {
        self.check_jobs_survive(&config)?;
        self.config = Arc::new(config);
        self.counters
            .kept
            .retain(|_, kept| self.config.owners.iter().any(|owner| owner.account == kept.account));
        self.rebuild_cluster();
        Ok(())
    }

    /// A simulated node's hardware comes from the configuration, whatever it reports.
    pub fn nodes_up(&mut self, nodes: impl IntoIterator<Item = (Name, Hardware)>) {
        for (node, hardware) in nodes {
            self.reports.entry(node).or_default().hardware = hardware;
        }
        self.rebuild_cluster();
    }

    /// What each node has said of itself.
    pub fn hardware(&self) -> BTreeMap<Name, Hardware> {
        self.reports.iter().map(|(node, report)| (node.clone(), report.hardware.clone())).collect()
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
        Changes {
            counters: self.counters.clone(),
            jobs: self.jobs.take_changed(),
            uses: self.ledger.take_changed(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        core::mem::take(&mut self.effects)
    }

    /// When a hold, a start time, a kept card or a guest's least run time next runs out, given
    /// that the scheduler last ran at `now`.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let guests =
            self.jobs.cluster.nodes.iter().filter(|_| self.jobs.queues.count() > 0).flat_map(
                |node| {
                    node.shares.iter().flat_map(|share| {
                        node.holdings.values().map(|held| held.start + share.guest_min_run)
                    })
                },
            );
        let kept = self.counters.kept.values().map(|kept| kept.until);
        self.jobs
            .next_timer()
            .map(|(at, _)| at)
            .into_iter()
            .chain(kept)
            .chain(guests.filter(|&at| at > now))
            .min()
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

    pub(crate) fn ordering_time(&self, now: Time) -> Time {
        if self.jobs.touched { now } else { self.counters.last_change }
    }

    /// Whether two jobs' places decide which of them goes first.
    pub(crate) fn goes_by_place(&self, one: &Job, other: &Job) -> bool {
        self.config.scheduler.order == Order::Fifo
            || (&one.spec.user, &one.spec.account) == (&other.spec.user, &other.spec.account)
    }

    /// A copy to try things on, in which this job has a record of its own.
    pub(crate) fn isolated(&self, id: JobId) -> State {
        let mut copy = self.clone();
        if let Some(record) = self.live_job(id) {
            let alone = copy.jobs.carve(record, id, id);
            copy.jobs.put(alone);
            copy.jobs.touched = self.jobs.touched;
        }
        copy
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

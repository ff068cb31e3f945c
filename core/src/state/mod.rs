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
mod backup;
mod depend;
mod ending;
mod folders;
mod jobs;
mod lifecycle;
mod lookup;
mod machines;
mod pins;
mod promote;
mod readings;
mod remote;
mod rights;
mod selection;
mod silence;
mod sizing;
mod submit;
mod suspicion;
mod update;

pub(crate) use jobs::Jobs;
pub use lookup::{Archive, MemoryArchive};
pub(crate) use remote::CANCEL_TIMEOUT;
pub use selection::Acting;

use crate::cluster::{Cluster, Machine, NodeReport};
use crate::command::Effect;
use crate::config::{Config, Order, WEEK, Zone};
use crate::job::{Job, JobId, Reading, Refusal, RunId};
use crate::prelude::*;
use crate::schedule::fairshare::{Ledger, Use};
use crate::schedule::turns::KeptTurns;
use crate::units::Time;

#[derive(Clone, Debug)]
pub struct State {
    pub(crate) config: Arc<Config>,
    pub(crate) counters: Counters,
    pub(crate) jobs: Jobs,
    pub(crate) ledger: Ledger,
    reports: BTreeMap<Name, NodeReport>,
    /// The nodes whose records the driver has yet to store.
    changed_machines: BTreeSet<Name>,
    track_records: BTreeMap<Name, suspicion::TrackRecord>,
    readings: BTreeMap<(RunId, Name), Reading>,
    /// By user and partition, why another cluster does not answer.
    pub(crate) troubles: BTreeMap<(Name, Name), String>,
    pub(crate) zone: Zone,
    effects: Vec<Effect>,
    /// The server's own host.
    server_node: Option<Name>,
    /// Some job's condition may be decided by a record that has not been read.
    has_open_conditions: bool,
}

/// What is stored of the state besides its jobs and their use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    pub next_id: JobId,
    pub next_place: u64,
    /// The serial of the latest command on jobs.
    pub last_event: u64,
    /// When a job last changed. Fair share is reckoned as of then, so the order of the line does
    /// not depend on when a pass happens to run.
    pub last_change: Time,
    /// By UUID, the cards that are closed to guests for a while.
    pub kept: BTreeMap<Name, Kept>,
    pub turns: KeptTurns,
}

#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// `None` removes the node's record.
    pub machines: Vec<(Name, Option<Machine>)>,
}

impl Default for Counters {
    fn default() -> Counters {
        Counters {
            next_id: JobId(1),
            next_place: 0,
            last_event: 0,
            last_change: Time(0),
            kept: BTreeMap::new(),
            turns: KeptTurns::default(),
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
        let jobs = Jobs::restore(Cluster::new(&config, &reports, Zone::default()), live);
        State {
            config: Arc::new(config),
            counters,
            jobs,
            ledger: Ledger::restore(uses),
            reports,
            changed_machines: BTreeSet::new(),
            track_records: BTreeMap::new(),
            readings: BTreeMap::new(),
            troubles: BTreeMap::new(),
            zone: Zone::default(),
            effects: Vec::new(),
            server_node: None,
            has_open_conditions: true,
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
        self.pin_cards(None);
        self.rebuild_cluster();
        Ok(())
    }

    pub fn take_changes(&mut self) -> Changes {
        Changes {
            counters: self.counters.clone(),
            jobs: self.jobs.take_changed(),
            uses: self.ledger.take_changed(),
            machines: core::mem::take(&mut self.changed_machines)
                .into_iter()
                .map(|name| {
                    let machine = self.machine(&name).cloned();
                    (name, machine)
                })
                .collect(),
        }
    }

    /// For a driver that stores nothing, in place of [`State::take_changes`].
    pub(crate) fn shed_ended(&mut self, archive: &mut MemoryArchive) {
        self.jobs.shed_ended(&mut archive.0);
        self.ledger.forget_changes();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        core::mem::take(&mut self.effects)
    }

    /// When time alone may next change a decision, given that the scheduler last ran at `now`.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.next_timeout(now).into_iter().chain(self.next_desk_opening(now)).min()
    }

    /// The same, for those who run on until nothing more can happen. Desk hours never cease, but a
    /// week of them in which no job has changed is like any later one.
    pub(crate) fn next_fresh_deadline(&self, now: Time) -> Option<Time> {
        let last = self.window_ends().fold(self.counters.last_change, Time::max) + WEEK + WEEK;
        self.next_timeout(now)
            .into_iter()
            .chain(self.next_desk_opening(now).filter(|&at| at <= last))
            .min()
    }

    fn window_ends(&self) -> impl Iterator<Item = Time> {
        self.jobs.cluster.nodes.iter().flat_map(|node| &node.windows).map(|window| window.until)
    }

    fn next_desk_opening(&self, now: Time) -> Option<Time> {
        let nodes = self.jobs.cluster.nodes.iter().filter(|_| self.jobs.queues.count() > 0);
        nodes.filter_map(|node| Some(node.desk.as_ref()?.hours.next(now, node.zone)?.1)).min()
    }

    fn next_timeout(&self, now: Time) -> Option<Time> {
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
            .chain(guests.chain(self.window_ends()).filter(|&at| at > now))
            .chain(self.next_giving_up())
            .chain(self.next_renewal(now))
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
        self.jobs.holding(id)
    }

    pub(crate) fn ordering_time(&self, now: Time) -> Time {
        if self.jobs.touched { now } else { self.counters.last_change }
    }

    /// Whether two jobs' places, and their turns under `short-first`, decide which of them goes first.
    pub(crate) fn goes_by_place(&self, one: &Job, other: &Job) -> bool {
        self.config.scheduler.order != Order::Fairshare
            || (&one.spec.user, &one.spec.account) == (&other.spec.user, &other.spec.account)
    }

    /// A copy to try things on, in which this job has a record of its own.
    pub(crate) fn isolated(&self, id: JobId) -> State {
        let mut copy = self.clone();
        copy.jobs.isolate(id);
        copy.jobs.touched = self.jobs.touched;
        copy
    }

    fn rebuild_cluster(&mut self) {
        self.jobs.replace_cluster(Cluster::new(&self.config, &self.reports, self.zone));
    }

    /// The job table as a restart would build it.
    pub(crate) fn rebuilt_jobs(&self) -> Jobs {
        let mut cluster = Cluster::new(&self.config, &self.reports, self.zone);
        if self.jobs.cluster.has_sharing {
            cluster.allow_sharing();
        }
        Jobs::restore(cluster, self.jobs.all().cloned())
    }

    fn take_places(&mut self, count: u32) -> u64 {
        self.counters.next_place += u64::from(count);
        self.counters.next_place - u64::from(count)
    }
}

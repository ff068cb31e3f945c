//! The scheduler's state machine.
//!
//! To drive a [`State`]: apply every command and report that has arrived; call
//! [`State::schedule`]; store [`State::take_changes`]; only then answer the callers and carry out
//! [`State::take_effects`]. Call `schedule` again by [`State::next_deadline`].
//!
//! The state holds only jobs that have not ended. An ended job leaves with the changes, and the state
//! asks its driver's [`Archive`] when a command names one. A refused command changes nothing, and
//! `crate::message` words every refusal and note.

// The parts, each of which owns its data. The job records and the ledger are in `crate::schedule`.
mod auto_drain;
mod machines;
mod readings;

// Rules that only read, and never see the `State`.
mod admission;
mod rights;
mod sizing;

// Commands on jobs, nodes and rules.
mod actions;
mod nodes;
mod promote;
mod rename;
mod requeue;
mod rules;
mod selection;
mod submit;
mod update;

// What follows from reports and from time.
mod backup;
mod bookings;
mod budgets;
mod clients;
mod deadlines;
mod depend;
mod ending;
mod folders;
mod lifecycle;
mod remote;
mod rerun;
mod silence;

// Questions.
mod health;
mod invariants;
mod lookup;
mod queries;
mod trial;

pub use crate::schedule::KeptCard;
pub use bookings::BookingNews;
pub(crate) use clients::TIED_CLIENT_TIMEOUT;
pub use health::{CardHealth, NodeHealth};
pub use lookup::{Archive, MemoryArchive};
pub(crate) use remote::CANCEL_TIMEOUT;
pub use selection::ActionInProgress;

use crate::cluster::{Cluster, Machine};
use crate::command::{Caller, Effect};
use crate::config::{Config, Zone};
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::schedule::{Inputs, JobRecords, KeptTurns, Ledger, PartyUse};
use crate::units::Time;
use auto_drain::TrackRecords;
use bookings::Diary;
use clients::ExpectedClients;
use machines::Machines;
use readings::Readings;
use rights::Rights;

#[derive(Clone, Debug)]
pub struct State {
    config: Arc<Config>,
    counters: Counters,
    jobs: JobRecords,
    ledger: Ledger,
    machines: Machines,
    diary: Diary,
    track_records: TrackRecords,
    readings: Readings,
    expected_clients: ExpectedClients,
    /// By user and partition, why another cluster does not answer.
    troubles: BTreeMap<(Name, Name), String>,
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
    /// When a job last changed. Fair share is reckoned as of then, so the order does not depend on
    /// when a pass happens to run.
    pub last_change: Time,
    /// By UUID, the cards that are closed to guests for a while.
    pub kept: BTreeMap<Name, KeptCard>,
    pub turns: KeptTurns,
}

/// What the driver lends to each call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Time,
    /// The archive must hold every ended job from the changes taken so far.
    pub archive: &'a dyn Archive,
}

/// Records to store in one batch. Each replaces the record with its id, or its account and user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub counters: Counters,
    pub jobs: Vec<Job>,
    pub uses: Vec<PartyUse>,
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
        uses: impl IntoIterator<Item = PartyUse>,
    ) -> State {
        let machines = Machines::default();
        let jobs = JobRecords::restore(machines.cluster(&config), live);
        State {
            config: Arc::new(config),
            counters,
            jobs,
            ledger: Ledger::restore(uses),
            machines,
            diary: Diary::default(),
            track_records: TrackRecords::default(),
            readings: Readings::default(),
            expected_clients: ExpectedClients::default(),
            troubles: BTreeMap::new(),
            effects: Vec::new(),
            server_node: None,
            has_open_conditions: true,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn jobs(&self) -> &JobRecords {
        &self.jobs
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.jobs.cluster()
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn zone(&self) -> Zone {
        *self.machines.zone()
    }

    /// The view of the state that a pass reads.
    pub(crate) fn inputs(&self) -> Inputs<'_> {
        Inputs {
            config: &self.config,
            jobs: &self.jobs,
            ledger: &self.ledger,
            zone: self.machines.zone(),
            kept_turns: &self.counters.turns,
            kept_cards: &self.counters.kept,
            last_change: self.counters.last_change,
        }
    }

    fn rights<'a>(&'a self, caller: &'a Caller) -> Rights<'a> {
        Rights { config: &self.config, caller }
    }

    /// Gives no later job an id below `least`, and returns the next id.
    pub(crate) fn skip_to_id(&mut self, least: JobId) -> JobId {
        self.counters.next_id = self.counters.next_id.max(least);
        self.counters.next_id
    }

    pub fn take_changes(&mut self) -> Changes {
        Changes {
            counters: self.counters.clone(),
            jobs: self.jobs.take_changed(),
            uses: self.ledger.take_changed(),
            machines: self.machines.take_changed(),
        }
    }

    /// For a driver that stores nothing, in place of [`State::take_changes`].
    pub(crate) fn shed_ended(&mut self, archive: &mut MemoryArchive) {
        self.jobs.shed_ended(&mut archive.0);
        self.ledger.forget_changes();
    }

    /// What [`State::take_effects`] will return.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        core::mem::take(&mut self.effects)
    }

    fn rebuild_cluster(&mut self) {
        self.diary.is_outdated = true;
        self.jobs.replace_cluster(self.machines.cluster(&self.config));
    }

    fn take_places(&mut self, count: u32) -> u64 {
        self.counters.next_place += u64::from(count);
        self.counters.next_place - u64::from(count)
    }
}

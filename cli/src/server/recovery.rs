//! Starting from what is stored. Records are loaded, never replayed: a later release may decide
//! differently.

use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use rota_core::internal::{
    Config, Finish, Hardware, Job, JobId, Name, RunEnd, RunId, State, Time, counted, listed,
};
use tokio::sync::mpsc::UnboundedSender;
use tracing::{info, warn};

use super::engine::Engine;
use crate::instance::Instance;
use crate::node::{self, Assignment, Order, hardware};
use crate::store::Store;
use crate::supervisor::protocol::{RunFiles, ToSupervisor};
use crate::sys::{self, clock::Clock};

impl Engine {
    pub fn recover(
        instance: Instance,
        (config, config_text): (Config, String),
        name: Option<String>,
        orders: UnboundedSender<Order>,
    ) -> Result<Engine> {
        let (store, live) =
            Store::open(&instance.state()).map_err(|why| with_survivors(why, &instance))?;
        node::prepare(&instance.state()).context("cannot make the folders for runs")?;
        let node = node_name(name, &live)?;
        config.check_nodes(&[(node.clone(), None)])?;
        let mut engine = Engine {
            state: State::restore(config, store.meta.counters.clone(), live, store.uses()?),
            config_text,
            hardware: Hardware::default(),
            deadline: None,
            now: store.meta.clock.now(),
            instance,
            store,
            node,
            orders,
            watchers: Vec::new(),

            stirred: true,
            paused: None,
            next_housekeeping: Instant::now(),
        };
        engine
            .state
            .check_jobs_survive(engine.state.config())
            .with_context(|| engine.instance.config.display().to_string())?;
        engine.bring_node_up();
        let clock = Clock::new();
        if clock.boot_id != engine.store.meta.clock.boot_id {
            engine.after_reboot(clock);
        }
        let changes = engine.state.take_changes();
        engine.store.commit(&changes).context("cannot store the state")?;
        engine.state.running_jobs().for_each(|job| engine.assign(job));
        node::runs_on_disk(&engine.instance.state())
            .into_iter()
            .for_each(|run| engine.clear_if_stray(run));
        Ok(engine)
    }

    pub fn announce(&self) {
        let running = counted(self.state.running_jobs().count(), "running job");
        info!("serving {} as node {}, with {running}", self.instance.home.display(), self.node);
        for node in self.state.nodes() {
            let kind = if node.simulated { "simulated " } else { "" };
            match node.note {
                _ if node.name != self.node => warn!(
                    "node {} is down; `rota serve --name {0}` would run its jobs here",
                    node.name
                ),
                Some(note) => warn!("{}: {note}", counted(node.gpus, "GPU")),
                None => info!("{}", counted(node.gpus, &format!("{kind}GPU"))),
            }
        }
    }

    pub(super) fn bring_node_up(&mut self) {
        let simulated =
            self.state.config().nodes.get(&self.node).is_some_and(|node| node.simulated.is_some());
        let (hardware, driver) = if simulated {
            (Hardware::default(), Default::default())
        } else {
            hardware::discover()
        };
        self.state.nodes_up([(self.node.clone(), hardware.clone())]);
        if let Err(why) = self.state.config().check_nodes(&[(self.node.clone(), Some(&hardware))]) {
            warn!("{why}");
        }
        self.hardware = hardware;
        self.order(Order::UseDriver(driver));
    }

    /// No supervisor is left, and a run's files may not have reached the disk: a run without an
    /// end record may have started, so it ends here and is never launched under that attempt.
    fn after_reboot(&mut self, clock: Clock) {
        self.now = clock.now();
        self.store.meta.clock = clock;
        for run in self.state.running_jobs().map(Job::run_id).collect::<Vec<RunId>>() {
            let record = RunFiles::new(&self.instance.state(), run).read_end();
            let (at, finish) =
                record.map_or((Time::NEVER, Finish::Rebooted), |end| (end.wall_time, end.finish));
            self.with_state(|state, cx| state.run_ended(cx, RunEnd { run, at, finish }));
        }
    }

    /// Files stay behind if the server dies just after it commits an end. If the state was
    /// restored from a backup, their run may even be alive, on cards that now count as free.
    fn clear_if_stray(&self, run: RunId) {
        if self.state.running_jobs().any(|job| job.run_id() == run) {
            return;
        }
        let files = RunFiles::new(&self.instance.state(), run);
        if sys::socket::connect(&files.socket()).is_ok() && files.read_end().is_none() {
            let launch = Err("it is unknown to the server".into());
            let stray = Assignment {
                launch,
                stop: Some(ToSupervisor::Stop),
                limit: None,
                cards: Vec::new(),
                mark: self.mark(run),
            };
            self.order(Order::SeeThrough(run, stray));
        } else {
            files.remove();
        }
    }
}

/// The node keeps its name while jobs run under it; otherwise their cards would seem free.
fn node_name(given: Option<String>, live: &[Job]) -> Result<Name> {
    match (given, live.iter().find_map(Job::current_run)) {
        (Some(given), Some(run)) if *given != *run.node => {
            bail!(
                "jobs are running here as node {0}; start with `--name {0}` until they have ended",
                run.node
            )
        }
        (_, Some(run)) => Ok(run.node.clone()),
        (given, None) => Ok(given.unwrap_or_else(sys::host_name).into()),
    }
}

/// A server that starts afresh would not know that these jobs hold cards.
fn with_survivors(why: anyhow::Error, instance: &Instance) -> anyhow::Error {
    let alive = |run: &RunId| {
        sys::socket::connect(&RunFiles::new(&instance.state(), *run).socket()).is_ok()
    };
    let jobs: Vec<JobId> = node::runs_on_disk(&instance.state())
        .into_iter()
        .filter(alive)
        .map(|run| run.job)
        .collect();
    match jobs.is_empty() {
        true => why,
        false => anyhow!(
            "{why:#}.\nStill running: job {}. Let those end before starting afresh, or their cards would be given again",
            listed(jobs)
        ),
    }
}

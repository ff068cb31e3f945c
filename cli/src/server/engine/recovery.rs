//! Starting from what is stored. Records are loaded, never replayed: a later release may decide
//! differently.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rota_core::config::Config;
use rota_core::job::{JobId, RunId};
use rota_core::state::State;
use rota_core::words::{Name, counted, enumerated};
use tracing::{info, warn};

use super::{Engine, Turn};
use crate::instance::Instance;
use crate::node;
use crate::server::housekeeping::Housekeeping;
use crate::server::links::{Links, is_simulated};
use crate::server::members::Members;
use crate::server::message::Inbox;
use crate::server::notify::Notifier;
use crate::server::policies::Policies;
use crate::server::rules::{self, Rules};
use crate::server::shared::Shared;
use crate::server::users::Users;
use crate::server::{OwnNode, audit};
use crate::store::{IMPORTED_BOOT, Store};
use crate::sys::{self, clock::Clock};
use crate::wire::run::RunFiles;

impl Engine {
    /// Call it inside a runtime.
    pub fn recover(
        instance: Instance,
        (config, config_text): (Config, String),
        name: Option<String>,
        inbox: Inbox,
    ) -> Result<Engine> {
        let (mut store, live) =
            Store::open(&instance.state()).map_err(|why| with_survivors(why, &instance))?;
        let clock = Clock::new();
        if clock.boot_id != store.meta.clock.boot_id {
            store.meta.clock = clock;
        }
        let now = store.meta.clock.now();
        let mut state =
            State::restore(config, store.meta.counters.clone(), shrinking(live), store.uses()?);
        state
            .check_jobs_survive(state.config())
            .with_context(|| instance.config.display().to_string())?;
        state.set_zone(sys::clock::zone(now));
        // A damaged volume of the history must not keep the server from starting.
        state.count_earlier_runs(now, store.ended_before(JobId(u64::MAX)).flatten());
        state.restore_machines(now, store.machines()?);
        // A name that `rota node rename` gave holds over the host's and the one in a service's file.
        let is_renamed = store.meta.was_own_name(&name.clone().unwrap_or_else(sys::host_name));
        let name = if is_renamed { store.meta.node.as_deref().map(Into::into) } else { name };
        let own_name = own_name(name, store.meta.node.as_ref(), &state)?;
        state.set_server_node(&own_name);
        let policies = Policies::recover(&state.config().policy, &mut store, inbox.clone())?;
        let own_node = OwnNode::new(&instance, is_simulated(state.config(), &own_name))
            .context("cannot make the folders for runs")?;
        let mut shared = Shared::new(instance, own_name, inbox, store, state, now);
        let source = shared.source(&config_text);
        let mut engine = Engine {
            notifier: Notifier::recover(&shared.store)?,
            members: Members::load(&shared.store)?,
            users: Users::recover(&mut shared, &source)?,
            shared,
            deadline: None,
            is_importing: false,
            policies,
            rules: Rules::new(config_text),
            links: Links::new(own_node),
            snapshots: Default::default(),
            housekeeping: Housekeeping::due_in(Duration::ZERO),
            intake: Default::default(),
            folders: Default::default(),
            long_commands: Default::default(),
            ports: Default::default(),
            launches: Default::default(),
            tunnels: Default::default(),
            forwarding: Default::default(),
            watchers: Default::default(),
            clients: Default::default(),
            forecaster: Default::default(),
            past_day: Default::default(),
        };
        engine.take_first_turn()?;
        let now = engine.shared.store.meta.clock.now();
        engine.shared.change(|state, _| state.expect_clients(now));
        Ok(engine)
    }

    fn take_first_turn(&mut self) -> Result<()> {
        let shared = &mut self.shared;
        take_own_name(shared, &mut self.members)?;
        for what in self.policies.load_errors() {
            audit::policy(shared, "policy", what.clone())?;
        }
        rules::check_nodes(shared, shared.config(), false)?;
        let (listen, web) = (shared.config().network.listen, shared.config().network.web);
        self.ports.configure(shared, &mut self.members, listen, web)?;
        let (link, report) = self.links.connect_own_node(shared);
        self.route_report(&self.shared.own_name.clone(), link, report)?;
        rules::protect_file(&self.shared);
        let changes = self.shared.change_without_pass(|state, _| state.take_changes());
        self.notifier.record(&mut self.shared, &self.links, &self.members, &changes)?;
        self.shared.store.commit(&changes).context("cannot store the state")?;
        self.act(Turn::default(), &changes);
        Ok(())
    }

    /// Logs how the server has started.
    pub fn announce(&self) {
        let shared @ Shared { instance, own_name, .. } = &self.shared;
        let running = counted(shared.state().running_jobs().count(), "running job");
        info!("serving {} as node {own_name}, with {running}", instance.home.display());
        if let Some(address) = self.ports.for_nodes() {
            info!("listening for nodes on {address}");
        }
        if let Some(address) = self.ports.for_web() {
            info!("the live page is at http://{address}/");
        }
        for node in rota_core::view::nodes(shared.state(), shared.now)
            .iter()
            .filter(|node| node.name == *own_name)
        {
            match &node.note {
                Some(note) => warn!("{}: {note}", counted(node.gpus, "GPU")),
                None if node.simulated => info!("{}", counted(node.gpus, "simulated GPU")),
                None => info!("{}", counted(node.gpus, "GPU")),
            }
        }
        let own_node = shared.state().health(shared.now).filter(|node| node.name == own_name);
        for card in own_node.flat_map(|node| node.cards) {
            if let Some(why) = card.trouble {
                warn!("card {} is unhealthy: {why}", card.id);
            }
        }
        if let Err(why) = rules::check_nodes(shared, shared.config(), true) {
            warn!("{why}");
        }
        for what in self.policies.load_errors() {
            warn!("{what}");
        }
    }
}

/// After an import, a machine that was a node may be the server, and the old server a node.
fn take_own_name(shared: &mut Shared, members: &mut Members) -> Result<()> {
    let name = shared.own_name.clone();
    if members.contains(&name) {
        if !was_imported(shared.state(), &name) {
            bail!("another machine has joined as {name}; give this one another --name");
        }
        members.forget_key(&mut shared.store, &name)?;
    }
    if let Some(old) = shared.store.meta.node.replace(name.clone())
        && old != name
        && shared.state().jobs_on(&old).is_empty()
    {
        let keep = shared.config().names_node(&old) && was_imported(shared.state(), &old);
        shared.change(|state, cx| state.remove_node(cx, &old, keep));
    }
    Ok(())
}

fn was_imported(state: &State, node: &str) -> bool {
    state.machine(node).is_some_and(|machine| machine.boot.as_deref() == Some(IMPORTED_BOOT))
}

/// The node keeps its name while jobs run under it; otherwise their cards would seem free.
fn own_name(given: Option<String>, previous: Option<&Name>, state: &State) -> Result<Name> {
    let busy =
        previous.filter(|name| !state.jobs_on(name).is_empty() && !was_imported(state, name));
    match (given, busy) {
        (Some(given), Some(busy)) if *given != **busy => bail!(
            "jobs are running here as node {busy}; start with `--name {busy}` until they have ended"
        ),
        (_, Some(busy)) => Ok(busy.clone()),
        (given, None) => Ok(given.unwrap_or_else(sys::host_name).into()),
    }
}

/// Names the jobs that still run: a server that starts afresh would not know that they hold cards.
fn with_survivors(why: anyhow::Error, instance: &Instance) -> anyhow::Error {
    let alive = |run: &RunId| {
        sys::socket::connect(&RunFiles::new(&instance.state(), *run).socket()).is_ok()
    };
    let runs = node::runs_on_disk(&instance.state());
    let jobs: Vec<JobId> = runs.into_iter().filter(alive).map(|run| run.job).collect();
    if jobs.is_empty() {
        return why;
    }
    anyhow!(
        "{why:#}.\nStill running: {}. Let those end before starting afresh, or their cards would be given again",
        enumerated("job", jobs)
    )
}

/// Gives the list's memory back as it is read, so that a long queue is never held twice.
fn shrinking<T>(mut list: Vec<T>) -> impl Iterator<Item = T> {
    list.reverse();
    std::iter::from_fn(move || {
        if list.len().is_multiple_of(4096) {
            list.shrink_to_fit();
        }
        list.pop()
    })
}

//! Starting from what is stored. Records are loaded, never replayed: a later release may decide
//! differently.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use rota_core::config::Config;
use rota_core::job::{JobId, RunId};
use rota_core::state::State;
use rota_core::words::{Name, counted, listed};
use tracing::{info, warn};

use super::connection::Inbox;
use super::engine::{Engine, Event, Turn};
use super::links::Link;
use crate::instance::Instance;
use crate::node;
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
        let (mut state, now) = (
            State::restore(config, store.meta.counters.clone(), shrinking(live), store.uses()?),
            store.meta.clock.now(),
        );
        state
            .check_jobs_survive(state.config())
            .with_context(|| instance.config.display().to_string())?;
        state.set_zone(sys::clock::zone(now));
        state.restore_machines(now, store.machines()?);
        let own_name = own_name(name, store.meta.node.as_ref(), &state)?;
        let is_simulated =
            state.config().nodes.get(&own_name).is_some_and(|node| node.simulated.is_some());
        state.set_server_node(&own_name);
        let (gate, programs) =
            super::policy::Gate::recover(&state.config().policy, &store.programs()?);
        store.put_programs(&programs)?;
        let mut engine = Engine {
            gate,
            allowances: Default::default(),
            own_node: super::OwnNode::new(&instance, is_simulated)
                .context("cannot make the folders for runs")?,
            own_name,
            trust: store.trust()?,
            state,
            store,
            instance,
            config_text,
            inbox,
            now,
            listener: None,
            web: None,
            notifier: super::notify::Notifier::start(),
            forwarding: Default::default(),
            folders: Default::default(),
            questions: Default::default(),
            evicted: BTreeMap::new(),
            links: BTreeMap::new(),
            passes: BTreeMap::new(),
            tickets: BTreeMap::new(),
            preparations: BTreeMap::new(),
            watchers: Vec::new(),
            commands_under_way: 0,
            last_serial: 0,
            imports: false,
            stirred: true,
            deadline: None,
            paused: None,
            space_since: now,
            next_housekeeping: Instant::now(),
        };
        engine.take_own_name()?;
        engine
            .gate
            .troubles
            .clone()
            .into_iter()
            .try_for_each(|what| engine.audit_policy("policy", what))?;
        engine.check_nodes(engine.state.config(), false)?;
        engine.listener = engine.new_listener(engine.state.config().network.listen)?;
        engine.web = engine.new_web(engine.state.config().network.web)?;
        let mut turn = Turn::default();
        engine.connect_own_node(&mut turn)?;
        engine.guard_rules();
        let changes = engine.state.take_changes();
        engine.store.commit(&changes).context("cannot store the state")?;
        engine.act(turn, &changes);
        Ok(engine)
    }

    pub fn announce(&self) {
        let running = counted(self.state.running_jobs().count(), "running job");
        info!("serving {} as node {}, with {running}", self.instance.home.display(), self.own_name);
        self.listener
            .iter()
            .for_each(|listener| info!("listening for nodes on {}", listener.address));
        self.web.iter().for_each(|web| info!("the live page is at http://{}/", web.address));
        for node in self.state.nodes(self.now).into_iter().filter(|node| node.name == self.own_name)
        {
            match node.note {
                Some(note) => warn!("{}: {note}", counted(node.gpus, "GPU")),
                None => info!(
                    "{}",
                    counted(node.gpus, if node.simulated { "simulated GPU" } else { "GPU" })
                ),
            }
        }
        self.check_nodes(self.state.config(), true).unwrap_or_else(|why| warn!("{why}"));
        self.gate.troubles.iter().for_each(|what| warn!("{what}"));
    }

    fn connect_own_node(&mut self, turn: &mut Turn) -> Result<()> {
        let ((orders, mut incoming), link) =
            (tokio::sync::mpsc::unbounded_channel(), self.next_serial());
        let (node, name, inbox) =
            (self.own_node.clone(), self.own_name.clone(), self.inbox.clone());
        self.links.insert(name.clone(), Link::new(link, orders, node.boot(), None));

        let here = node.report_to(move |report| {
            drop(inbox.send(Event::Report { node: name.clone(), link, report }))
        });
        self.take_report(&self.own_name.clone(), link, here, turn)?;
        tokio::spawn(async move {
            while let Some(order) = incoming.recv().await {
                node.obey(order);
            }
        });
        Ok(())
    }

    /// After an import, a machine that was a node may be the server, and the old server a node.
    fn take_own_name(&mut self) -> Result<()> {
        let name = self.own_name.clone();
        if self.trust.members.remove(&name).is_some() {
            if !was_imported(&self.state, &name) {
                bail!("another machine has joined as {name}; give this one another --name");
            }
            self.store.put_trust(&self.trust)?;
        }
        if let Some(old) = self
            .store
            .meta
            .node
            .replace(name.clone())
            .filter(|old| *old != name && self.state.jobs_on(old).is_empty())
        {
            let keep = self.state.config().names_node(&old) && was_imported(&self.state, &old);
            self.with_state(|state, cx| state.remove_node(cx, &old, keep));
        }
        Ok(())
    }
}

fn was_imported(state: &State, node: &str) -> bool {
    state.machine(node).is_some_and(|machine| machine.boot.as_deref() == Some(IMPORTED_BOOT))
}

/// The node keeps its name while jobs run under it; otherwise their cards would seem free.
fn own_name(given: Option<String>, previous: Option<&Name>, state: &State) -> Result<Name> {
    match (
        given,
        previous.filter(|name| !state.jobs_on(name).is_empty() && !was_imported(state, name)),
    ) {
        (Some(given), Some(busy)) if *given != **busy => bail!(
            "jobs are running here as node {busy}; start with `--name {busy}` until they have ended"
        ),
        (_, Some(busy)) => Ok(busy.clone()),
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

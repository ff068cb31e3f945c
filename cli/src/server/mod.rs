//! The server. One thread, the engine, owns the scheduler and the store. A second serves the
//! sockets of clients, nodes and supervisors, and the two speak through channels.

mod adoption;
mod allowance;
mod audit;
mod cards;
mod connection;
mod engine;
mod folders;
mod forwarding;
mod housekeeping;
mod intake;
mod launch;
mod links;
mod listener;
mod long_commands;
mod members;
mod notify;
mod policy;
mod public_rules;
mod queries;
mod questions;
mod reach;
mod recovery;
mod remote_output;
mod requests;
mod rules;
mod rules_file;
#[cfg(test)]
mod simulation;
mod web;

use std::os::unix::process::CommandExt;
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail};
use connection::Inbox;
use engine::{Engine, Event};
pub use public_rules::keep_private;

#[cfg(test)]
use simulation::OwnNode;

use crate::instance::Instance;
#[cfg(not(test))]
use crate::node::Node as OwnNode;
use crate::{daemon, store, sys};

pub fn serve(instance: Instance, name: Option<String>, on_demand: bool) -> Result<()> {
    if instance.is_node() {
        bail!(
            "{} belongs to a node of another server; start it with `rota node`",
            instance.home.display()
        );
    }
    daemon::prepare_process(on_demand)?;
    let config = instance.read_config()?;
    instance.create_home()?;
    let _lock = daemon::lock(&instance)?;

    let ((events, incoming), (replying, replies_sent)) = (mpsc::channel(), mpsc::channel());
    let replying = Arc::new(replying);
    let inbox = Inbox { events, replying: Arc::downgrade(&replying) };
    let runtime = daemon::runtime()?;
    let handle = runtime.handle().clone();
    let _context = handle.enter();
    let mut engine = Engine::recover(instance.clone(), config, name, inbox.clone())?;
    let (terminated, stopper) = (daemon::termination()?, inbox.clone());
    runtime.spawn(async move {
        terminated.await;
        stopper.send(Event::Stop)
    });
    daemon::accept_commands(&instance, move |stream, credentials, quota| {
        connection::serve_local(stream, credentials, quota, inbox.clone())
    })?;
    daemon::start_log(&instance, on_demand)?;
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));

    engine.announce();
    crate::sys::release_code();
    let (outcome, imports) = (engine.run(&incoming), engine.imports);
    let _ = std::fs::remove_file(instance.socket());
    drop((engine, incoming, replying));
    let _ = replies_sent.recv_timeout(daemon::PARTING);
    if outcome.is_ok() && imports {
        store::replace_state(&instance.state(), &instance.imported_state())?;
        let mut again = sys::this_program();
        again.args(std::env::args_os().skip(1)).envs(
            (instance.kind == crate::instance::Kind::Named)
                .then_some(("ROTA_HOME", &instance.home)),
        );
        return Err(again.exec().into());
    }
    outcome
}

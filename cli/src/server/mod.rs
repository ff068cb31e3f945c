//! The server. One thread, the engine, owns the scheduler and the store. A second serves the
//! sockets of clients, nodes and supervisors, and the two speak through channels.
//!
//! `engine` runs the turns and routes each `message` to a part. A part keeps its own state private,
//! and is lent `shared` and any other part that it needs as arguments. No part sees the engine.

mod allowance;
mod audit;
mod connection;
mod directory;
mod engine;
mod folders;
mod forecasts;
mod forwarding;
mod housekeeping;
mod intake;
mod launch;
mod links;
mod listener;
mod long_commands;
mod members;
mod message;
mod notify;
mod policies;
mod ports;
mod queries;
mod rules;
mod shared;
#[cfg(test)]
mod simulation;
mod snapshots;
mod tunnels;
mod users;
mod web;

use std::os::unix::process::CommandExt;
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail};
use engine::Engine;
use message::{Inbox, Message};
pub use notify::find_sendmail;
pub use rules::public::keep_private;
#[cfg(test)]
use simulation::OwnNode;

use crate::instance::{Instance, Kind};
#[cfg(not(test))]
use crate::node::Node as OwnNode;
use crate::{daemon, store, sys};

pub fn serve(instance: Instance, name: Option<String>, on_demand: bool) -> Result<()> {
    if instance.is_node() {
        let home = instance.home.display();
        bail!("{home} belongs to a node of another server; start it with `rota node`");
    }
    daemon::prepare_process(on_demand)?;
    let config = instance.read_config()?;
    instance.create_home()?;
    let _lock = daemon::lock(&instance)?;

    let (messages, incoming) = mpsc::channel();
    let (replying, replies_sent) = mpsc::channel();
    let replying = Arc::new(replying);
    let inbox = Inbox { messages, replying: Arc::downgrade(&replying) };
    let runtime = daemon::runtime()?;
    let handle = runtime.handle().clone();
    let _context = handle.enter();
    let mut engine = Engine::recover(instance.clone(), config, name, inbox.clone())?;
    let terminated = daemon::termination()?;
    let stopper = inbox.clone();
    runtime.spawn(async move {
        terminated.await;
        stopper.send(Message::Stop)
    });
    let directory = engine.directory();
    directory.keep_fresh();
    daemon::accept_commands(&instance, move |stream, credentials, quota| {
        connection::serve_local(stream, credentials, quota, inbox.clone(), directory.clone())
    })?;
    daemon::start_log(&instance, on_demand)?;
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));

    engine.announce();
    let outcome = engine.run(&incoming);
    let is_importing = engine.is_importing();
    let _ = std::fs::remove_file(instance.socket());
    drop((engine, incoming, replying));
    let _ = replies_sent.recv_timeout(daemon::SHUTDOWN_TIMEOUT);
    if outcome.is_ok() && is_importing {
        store::replace_state(&instance.state(), &instance.imported_state())?;
        let mut again = sys::this_program();
        again.args(std::env::args_os().skip(1));
        if instance.kind == Kind::Named {
            again.env("ROTA_HOME", &instance.home);
        }
        return Err(again.exec().into());
    }
    outcome
}

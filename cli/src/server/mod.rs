//! The server. One thread, the engine, owns the scheduler and the store. A second serves the
//! sockets of clients and supervisors, and the two speak through channels.

mod audit;
mod connection;
mod engine;
mod housekeeping;
mod launch;
mod queries;
mod recovery;
mod requests;
mod rules;
mod rules_file;

use std::fs::{File, TryLockError};
use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine::{Engine, Event};
use rustix::process::{Resource, Rlimit};
use rustix::thread::CpuSet;
use tokio::signal::unix::{SignalKind, signal};

use crate::instance::Instance;
use crate::sys::{self, socket};

/// How long a server that is going may take to let go, and to send its last replies.
const PARTING: Duration = Duration::from_secs(5);

pub fn serve(instance: Instance, name: Option<String>, on_demand: bool) -> Result<()> {
    prepare_process(on_demand)?;
    let config = instance.read_config()?;
    instance.create_home()?;
    let _lock = lock(&instance)?;
    let (orders, node_orders) = tokio::sync::mpsc::unbounded_channel();
    let mut engine = Engine::recover(instance.clone(), config, name, orders)?;

    let (events, inbox) = mpsc::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let context = runtime.enter();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, events) = (signal(kind)?, events.clone());
        runtime.spawn(async move { signal.recv().await.map(|()| events.send(Event::Stop).ok()) });
    }
    let listener = socket::listen(&instance.socket())
        .with_context(|| format!("cannot listen on {}", instance.socket().display()))?;
    listener.set_nonblocking(true)?;
    let (replying, replies_sent) = mpsc::channel();
    let replying = Arc::new(replying);
    let listener = tokio::net::UnixListener::from_std(listener)?;
    runtime.spawn(connection::accept(listener, events.clone(), Arc::downgrade(&replying)));
    drop(context);
    let report = Arc::new(move |report| drop(events.send(Event::Node(report))));
    let state = instance.state();
    std::thread::spawn(move || {
        runtime.block_on(async {
            crate::node::work(state, node_orders, report).await;
            std::future::pending::<()>().await;
        });
    });

    start_log(&instance, on_demand)?;
    engine.announce();
    let outcome = engine.run(&inbox);
    let _ = std::fs::remove_file(instance.socket());
    drop((engine, inbox, replying));
    let _ = replies_sent.recv_timeout(PARTING);
    outcome
}

/// Lets go of what the shell or command that started the server handed down.
fn prepare_process(on_demand: bool) -> Result<()> {
    if on_demand {
        rustix::process::setsid()?;
        rustix::thread::set_name(c"rota")?;
        let mut every_cpu = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
        let _ = rustix::thread::sched_setaffinity(None, &every_cpu);
    }
    std::env::set_current_dir("/")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    // A pipe or a lock that was left open here would pass on to every job.
    let listed = std::fs::read_dir("/proc/self/fd").context("Rota needs /proc")?.flatten();
    let inherited: Vec<i32> =
        listed.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in inherited.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet, and it has one thread. The
        // listing's own descriptor is closed already, which makes that call fail harmlessly.
        unsafe { libc::close(fd) };
    }
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok(())
}

/// The lock's file holds the id of the process that has it.
fn lock(instance: &Instance) -> Result<File> {
    let (home, path) = (instance.home.display(), instance.home.join("server.lock"));
    let file = File::options().create(true).write(true).truncate(false).open(&path);
    let mut file = file.with_context(|| format!("cannot write to {home}"))?;
    let deadline = Instant::now() + PARTING;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock {home}"));
            }
            Err(TryLockError::WouldBlock) if Instant::now() > deadline || answers(instance) => {
                let pid = std::fs::read_to_string(path).unwrap_or_default();
                bail!(
                    "a server is already running in {home}; `rota stop` or `kill {}` ends it and leaves its jobs running",
                    pid.trim()
                )
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    let _ = writeln!(file, "{:<10}", std::process::id());
    Ok(file)
}

/// A server that was just killed still takes connections for a moment, but greets nobody.
fn answers(instance: &Instance) -> bool {
    socket::connect(&instance.socket()).is_ok_and(|server| {
        let _ = server.set_read_timeout(Some(PARTING));
        crate::wire::frame::read::<crate::wire::Hello>(&server).is_ok()
    })
}

/// On demand, closing the old standard error tells the waiting command that the server is ready.
fn start_log(instance: &Instance, on_demand: bool) -> Result<()> {
    const LARGEST_LOG: u64 = 8 << 20;
    if on_demand {
        let path = instance.log();
        if path.metadata().is_ok_and(|log| log.len() > LARGEST_LOG) {
            let _ = std::fs::rename(&path, path.with_added_extension("old"));
        }
        let log = File::options()
            .create(true)
            .append(true)
            .open(path)
            .or_else(|_| File::create("/dev/null"))?;
        rustix::stdio::dup2_stderr(log)?;
    }
    let format = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    format.log_internal_errors(false).init();
    Ok(())
}

fn serves(uid: u32) -> bool {
    [0, uid].contains(&sys::own_uid())
}

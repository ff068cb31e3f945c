//! The keeper: a small process that a node has under systemd, and that stays until the node and its
//! jobs have gone. It keeps two things for them.
//!
//! One is the delegated scope that holds a root node's jobs, since systemd removes a scope that has no
//! process. Each start of the node makes a new scope, and an earlier one goes with its last job. The
//! jobs cannot be in the service's own cgroup, because systemd before 254 could not restart it then.
//!
//! The other is [linger](super::linger) for each user who has a job.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::linger::Linger;
use crate::supervisor;
use crate::sys::cgroup::Cgroup;
use crate::sys::{self, processes, systemd};

/// The first argument that makes this binary a keeper.
pub const ARGUMENT: &str = "__keep";
pub const SLICE: &str = "rota.slice";
/// A shutdown stops the jobs before any of these.
const NEEDED_BY_JOBS: [&str; 9] = [
    "basic.target",
    "network.target",
    "network-online.target",
    "remote-fs.target",
    "nss-user-lookup.target",
    "systemd-logind.service",
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
    "docker.service",
];
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a node's start waits for a unit that is still starting, or for logind.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long linger outlasts the start of a job, so that a sweep of short ones turns it on only once.
const MIN_LINGER: Duration = Duration::from_secs(5);

/// The node's handle on its keeper.
pub struct Keeper {
    socket: UnixStream,
    pid: u32,
}

impl Keeper {
    pub fn start(home: &Path) -> Result<Keeper> {
        Keeper::start_by(sys::this_program(), home)
    }

    /// Also returns the new scope's cgroup.
    pub fn start_in_scope(home: &Path) -> Result<(Keeper, Cgroup)> {
        let keeper = Keeper::start_by(scope_command(), home)?;
        let scope = Cgroup::of(keeper.pid).context("the scope has no cgroup")?;
        // A group that has processes cannot give controllers to its children.
        scope.take_as_supervisor(keeper.pid).context("cannot write to the scope's cgroup")?;
        Ok((keeper, scope))
    }

    fn start_by(mut command: Command, home: &Path) -> Result<Keeper> {
        let (mut socket, theirs) = UnixStream::pair()?;
        command.arg(ARGUMENT).env("ROTA_HOME", home).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        drop(command);
        socket.set_read_timeout(Some(START_TIMEOUT))?;
        if socket.read_exact(&mut [0]).is_err() {
            process.kill()?;
            let complaint = process.wait_with_output()?.stderr;
            bail!("the keeper did not start: {}", String::from_utf8_lossy(&complaint).trim());
        }
        let pid = process.id();
        sys::on_own_thread(move || process.wait());
        socket.set_nonblocking(true)?;
        Ok(Keeper { socket, pid })
    }

    /// Says that a job of this user's is about to start. False if the keeper has been told to end.
    pub fn announce(&self, uid: u32) -> bool {
        let sent = (&self.socket).write_all(&uid.to_ne_bytes());
        sent.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

fn scope_command() -> Command {
    let mut command = Command::new("systemd-run");
    command.args(["--scope", "--quiet", "--collect", "--description=Rota's jobs"]);
    command.args(["--slice", SLICE, "--unit", &systemd::new_scope_name("rota-jobs")]);
    // The service stops first, so that it starts no job in the place of one that a shutdown ends.
    command.args(["-pDelegate=yes", "-pTasksMax=infinity", "-pBefore=rota.service"]);
    command.arg(format!("-pAfter={}", settled_units().join(" ")));
    command.arg(format!("/proc/{}/exe", std::process::id()));
    command
}

/// A scope cannot start before the units that it follows, and Docker can take minutes after a boot.
fn settled_units() -> Vec<&'static str> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let unsettled = systemd::unsettled(&NEEDED_BY_JOBS);
        if unsettled.is_empty() || Instant::now() > deadline {
            return NEEDED_BY_JOBS.into_iter().filter(|unit| !unsettled.contains(unit)).collect();
        }
        std::thread::sleep(PATIENCE / 20);
    }
}

pub fn main() -> Result<ExitCode> {
    rustix::thread::set_name(c"rota-keeper")?;
    let home = PathBuf::from(std::env::var_os("ROTA_HOME").context("this is for a node to call")?);
    let node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let starts = listen(node.try_clone()?)?;
    // The newest keeper of an instance takes over the linger of those before it.
    let (newest, own_id) = (home.join("keeper.pid"), std::process::id().to_string());
    let _ = fs::write(&newest, &own_id);
    let is_newest = || !fs::read_to_string(&newest).is_ok_and(|id| !id.is_empty() && id != own_id);
    let mut linger = Linger::load(&home);
    // The node waits for this, since its user may log out as soon as their first command returns.
    let (done, turned_on) = mpsc::channel::<()>();
    sys::on_own_thread(move || {
        let _ = turned_on.recv_timeout(PATIENCE);
        (&node).write_all(&[0])
    });
    linger.turn_on(sys::own_uid());
    drop(done);

    let mut last_starts: BTreeMap<u32, Instant> = BTreeMap::new();
    let mut next_poll = Some(Instant::now());
    loop {
        let wait =
            next_poll.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match starts.recv_timeout(wait) {
            Ok(uid) if last_starts.insert(uid, Instant::now()).is_none() => linger.turn_on(uid),
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if *next_poll.get_or_insert(Instant::now() + POLL_INTERVAL) <= Instant::now() {
            last_starts.retain(|_, at| at.elapsed() < MIN_LINGER);
            let mut users = BTreeSet::from([sys::own_uid()]);
            // A personal server needs linger even while its jobs only wait.
            if sys::own_uid() == 0 {
                users = &users_with_jobs(&home) | &last_starts.keys().copied().collect();
            }
            linger.keep_only(&users);
            let is_idle = users.is_empty() && !linger.is_in_use();
            next_poll = (!is_idle).then(|| Instant::now() + POLL_INTERVAL);
        }
    }
    while is_newest() {
        linger.keep_only(&users_with_jobs(&home));
        if !linger.is_in_use() {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(ExitCode::SUCCESS)
}

/// The users whose jobs the node announces, until it goes or this process is told to end.
fn listen(mut node: UnixStream) -> Result<mpsc::Receiver<u32>> {
    let (mut signals, to_close) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, node.try_clone()?);
    sys::on_own_thread(move || signals.forever().next().map(|_| to_close.shutdown(Shutdown::Both)));
    let (sender, starts) = mpsc::channel();
    sys::on_own_thread(move || {
        let mut uid = [0; 4];
        while node.read_exact(&mut uid).is_ok() && sender.send(u32::from_ne_bytes(uid)).is_ok() {}
    });
    Ok(starts)
}

fn users_with_jobs(home: &Path) -> BTreeSet<u32> {
    let table = processes::Table::read();
    let ours = table.named(supervisor::NAME).filter(|&pid| {
        processes::owner(pid) == Some(sys::own_uid())
            && processes::arguments(pid).get(2).is_some_and(|run| Path::new(run).starts_with(home))
    });
    ours.flat_map(|pid| table.children(pid)).filter_map(processes::owner).collect()
}

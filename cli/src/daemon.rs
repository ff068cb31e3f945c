//! What the processes of a server and of a node have in common.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit};
use rustix::thread::CpuSet;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::instance::Instance;
use crate::quota::{Quota, User};
use crate::sys::systemd::{self, Place};
use crate::sys::{self, socket};
use crate::wire::link::Duplex;
use crate::wire::{HELLO, Hello, Reply, frame};

/// How long a server that is going may take to let go, and to send its last replies.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The runtime keeps a thread for blocking work, since that work would panic if none could be started.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(YEAR)
        .build()?;
    runtime.spawn_blocking(|| ());
    Ok(runtime)
}

/// Listens on the instance's socket, and hands over each connection that may be served. Call it
/// inside a runtime.
pub fn accept_commands<F: Future<Output = ()> + Send + 'static>(
    instance: &Instance,
    serve: impl Fn(UnixStream, UCred, Quota) -> F + Send + 'static,
) -> Result<()> {
    let listener = socket::listen(&instance.socket())
        .with_context(|| format!("cannot listen on {}", instance.socket().display()))?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(credentials) = stream.peer_cred() else { continue };
            let uid = credentials.uid();
            let quota =
                if serves(uid) { Quota::claim(User::Local(uid)) } else { Err(serves_only_owner()) };
            match quota {
                Ok(quota) => tokio::spawn(serve(stream, credentials, quota)),
                Err(why) => tokio::spawn(answer_once(stream, Reply::Refused(why))),
            };
        }
    });
    Ok(())
}

/// Greets a client and sends it one reply.
pub async fn answer_once(mut stream: impl Duplex, reply: Reply) {
    let _ = frame::write_async(&mut stream, &HELLO).await;
    let _ = frame::write_async(&mut stream, &reply).await;
}

/// Closing a TCP connection with bytes unread would reset it, and the reason could be lost.
pub async fn refuse(mut stream: impl Duplex, why: String) {
    answer_once(&mut stream, Reply::Refused(why)).await;
    let mut sink = tokio::io::sink();
    let _ =
        tokio::time::timeout(Duration::from_secs(1), tokio::io::copy(&mut stream, &mut sink)).await;
}

/// A future that ends when the process gets TERM or INT. Call it inside a runtime.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let mut term = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Lets go of what the shell or command that started the server handed down.
pub fn prepare_process(on_demand: bool) -> Result<()> {
    if on_demand {
        // A server that starts itself again leads its session already.
        let _ = rustix::process::setsid();
        rustix::thread::set_name(c"rota")?;
        let mut every_cpu = CpuSet::new();
        for cpu in 0..CpuSet::MAX_CPU {
            every_cpu.set(cpu);
        }
        let _ = rustix::thread::sched_setaffinity(None, &every_cpu);
    }
    // If this fails the server still works until the logout, and `rota doctor` says so.
    if sys::own_uid() != 0 && Place::of(std::process::id()).ends_at_logout() {
        systemd::leave_login();
    }
    std::env::set_current_dir("/")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    // A pipe or a lock that was left open here would pass on to every job.
    let listed = std::fs::read_dir("/proc/self/fd").context("Rota needs /proc")?.flatten();
    let inherited: Vec<i32> =
        listed.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in inherited.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: F_GETFD only reads a flag. Every descriptor that this program opens is closed on
        // exec, so one without that flag was inherited, and nothing here owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok(())
}

/// The lock's file holds the id of the process that has it.
pub fn lock(instance: &Instance) -> Result<File> {
    let home = instance.home.display();
    let path = instance.home.join("server.lock");
    let file = sys::open_to_overwrite(&path);
    let mut file = file.with_context(|| format!("cannot write to {home}"))?;
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock {home}"));
            }
            Err(TryLockError::WouldBlock) if Instant::now() > deadline || answers(instance) => {
                let pid = std::fs::read_to_string(path).unwrap_or_default();
                bail!(
                    "a server or node is already running in {home}; `rota stop` or `kill {}` ends it and leaves its jobs running",
                    pid.trim()
                )
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    let _ = writeln!(file, "{:<10}", std::process::id());
    systemd::keep_from_ageing(&instance.home);
    Ok(file)
}

/// A server that was just killed still takes connections for a moment, but greets nobody.
fn answers(instance: &Instance) -> bool {
    socket::connect(&instance.socket()).is_ok_and(|server| {
        let _ = server.set_read_timeout(Some(SHUTDOWN_TIMEOUT));
        frame::read::<Hello>(&server).is_ok()
    })
}

/// On demand, closing the old standard error tells the waiting command that the server is ready.
pub fn start_log(instance: &Instance, on_demand: bool) -> Result<()> {
    const MAX_LOG_BYTES: u64 = 8 << 20;
    if on_demand {
        let path = instance.log();
        if path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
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

pub fn serves(uid: u32) -> bool {
    [0, uid].contains(&sys::own_uid())
}

/// The refusal for a user whom the server does not serve.
pub fn serves_only_owner() -> String {
    let owner = sys::user_name(sys::own_uid());
    format!("this server serves only {owner}; one that root starts serves everyone")
}

//! A byte stream to a TCP port or a unix socket, made inside a job as its user.
//!
//! The far end is a step that runs the supervisor's own program, wherever that is installed and even
//! if an upgrade has deleted it. The step's input is the bytes for the service. Its output is frames
//! of bytes: first why it could not connect, which is empty if it could, then the service's bytes,
//! then an empty frame for their end. The two ends may be of different releases, so this is fixed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use rota_core::words::printable;
use rustix::net::{self, sockopt};

use crate::client::relay::SupervisorAddress;
use crate::client::steps::Supervisor;
use crate::supervisor::CHUNK;
use crate::sys::{self, socket};
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Stream, Task, ToSupervisor};

/// The first argument that makes this binary the far end of a stream.
pub const ARGUMENT: &str = "__connect";
/// The exit code with which a release that lacks [`ARGUMENT`] refuses it.
const USAGE_ERROR: i32 = 2;

#[derive(Clone)]
pub enum Endpoint {
    /// A port on the node's loopback, and the one here that leads to it.
    Port {
        remote: u16,
        local: u16,
    },
    Socket(PathBuf),
    /// A socket whose streams outlast a restart of the server, for a client that cannot ask again for
    /// what it has missed.
    LastingSocket(PathBuf),
}

/// A step's connection. Reading it gives the step's standard output.
pub struct Step {
    supervisor: UnixStream,
    unread: VecDeque<u8>,
    refusal: Option<String>,
    exit_code: Option<i32>,
}

impl Step {
    pub fn start(address: &SupervisorAddress, words: Vec<OsString>) -> Result<Step> {
        let supervisor = address.connect()?;
        frame::write(&supervisor, &ToSupervisor::Step(Task { words, ..Task::default() }.into()))?;
        Ok(Step::on(supervisor))
    }

    /// Puts a socket of its own before a connection that is made again when it is lost.
    fn start_lasting(address: &SupervisorAddress, words: Vec<OsString>) -> Result<Step> {
        let opening = |ticket| ToSupervisor::Step(Task { words, ticket, ..Task::default() }.into());
        let connection = Supervisor(address.clone()).connect(opening)?;
        let (ours, theirs) = UnixStream::pair()?;
        let (feeder, input) = (connection.feeder.clone(), theirs.try_clone()?);
        thread::Builder::new().spawn(move || {
            loop {
                match frame::read(&input) {
                    Ok(ToSupervisor::Input(bytes)) => feeder.feed(&bytes.into()),
                    Ok(_) => feeder.end(),
                    Err(_) => return feeder.send(&ToSupervisor::Stop),
                }
            }
        })?;
        thread::Builder::new().spawn(move || {
            connection.listen(|message| frame::write(&theirs, &message).err());
            let _ = theirs.shutdown(Shutdown::Both);
        })?;
        Ok(Step::on(ours))
    }

    fn on(supervisor: UnixStream) -> Step {
        Step { supervisor, unread: VecDeque::new(), refusal: None, exit_code: None }
    }

    /// All of the output of a step that succeeds.
    pub fn output(mut self) -> Result<String> {
        let output = io::read_to_string(&mut self)?;
        ensure!(self.exit_code == Some(0), "the step failed");
        Ok(output)
    }
}

impl Read for Step {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.exit_code.is_none() {
            match frame::read(&self.supervisor)? {
                FromSupervisor::Output(Stream::Out, bytes) => self.unread = bytes.into(),
                FromSupervisor::Refused(why) => self.refusal = Some(why),
                FromSupervisor::StepEnded(code, _) => self.exit_code = Some(code),
                _ => {}
            }
        }
        self.unread.read(buffer)
    }
}

/// Without an endpoint, this only finds out whether the caller could open a stream into the job.
pub fn open(address: &SupervisorAddress, endpoint: Option<&Endpoint>) -> Result<Step> {
    let mut words: Vec<OsString> = vec!["/proc/self/exe".into(), ARGUMENT.into()];
    match endpoint {
        None => {}
        Some(Endpoint::Socket(path) | Endpoint::LastingSocket(path)) => words.push(path.into()),
        Some(Endpoint::Port { remote, local }) => {
            words.push(remote.to_string().into());
            if remote == local {
                words.extend(loopback_id().map(Into::into));
            }
        }
    }
    let mut step = match endpoint {
        Some(Endpoint::LastingSocket(_)) => Step::start_lasting(address, words)?,
        _ => Step::start(address, words)?,
    };
    let node = &address.place.node;
    match (frame::read::<Vec<u8>>(&mut step), &step.refusal) {
        (Ok(why), _) if why.is_empty() => Ok(step),
        (Ok(why), _) => bail!("on {node}, {}", printable(&String::from_utf8_lossy(&why))),
        (Err(_), Some(why)) => bail!(printable(why)),
        (Err(_), None) if step.exit_code == Some(USAGE_ERROR) => bail!(
            "an older Rota started it, which cannot forward; upgrade {node}, and start the job again"
        ),
        (Err(_), None) => bail!("the connection to {node} is lost"),
    }
}

/// Passes bytes between a socket and an open stream, until both directions have ended.
pub fn carry(local: &File, mut step: Step) -> io::Result<()> {
    let supervisor = step.supervisor.try_clone()?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            let send = |message| frame::write(&supervisor, &message);
            let sent = each_chunk(local, |bytes| send(ToSupervisor::Input(bytes.into())));
            if sent.and_then(|()| send(ToSupervisor::InputEnd)).is_err() {
                let _ = supervisor.shutdown(Shutdown::Both);
            }
        })?;
        let received = receive(&mut step, local);
        if received.is_err() {
            // Closing then resets the connection, so that a cut download cannot pass for whole.
            let _ = sockopt::set_socket_linger(local, Some(Duration::ZERO));
        }
        let _ = supervisor.shutdown(Shutdown::Both);
        let _ = net::shutdown(local, net::Shutdown::Read);
        received
    })
}

fn receive(step: &mut Step, mut local: &File) -> io::Result<()> {
    loop {
        let bytes: Vec<u8> = frame::read(&mut *step)?;
        if bytes.is_empty() {
            break;
        }
        local.write_all(&bytes)?;
    }
    net::shutdown(local, net::Shutdown::Write)?;
    // The service may still be reading, and the step would be hung up on if we left now.
    io::copy(step, &mut io::sink()).map(drop)
}

fn each_chunk(
    mut source: impl Read,
    mut pass: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => pass(&buffer[..length])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// The same for two processes only if 127.0.0.1 means the same to both.
fn loopback_id() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{}/{}", boot.trim(), fs::read_link("/proc/self/ns/net").ok()?.display()))
}

/// The far end.
pub fn main() -> Result<ExitCode> {
    // `rota signal` reaches every step, and is meant for the user's programs.
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGHUP);
    blocked.remove(Signal::SIGTERM);
    blocked.thread_block()?;
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let send = |bytes: &[u8]| frame::write(&output, &bytes.to_vec());
    let mut words = std::env::args().skip(2);
    let Some(endpoint) = words.next() else {
        send(b"")?;
        return Ok(ExitCode::SUCCESS);
    };
    let connected = match endpoint.parse() {
        Ok(port) => connect_to_port(port, words.next()),
        Err(_) => connect_to_socket(endpoint.as_ref()),
    };
    let service = match connected {
        Ok(service) => File::from(service),
        Err(why) => {
            send(format!("{why:#}").as_bytes())?;
            return Ok(ExitCode::FAILURE);
        }
    };
    send(b"")?;
    let mut to_service = service.try_clone()?;
    let feeding = thread::Builder::new().spawn(move || {
        let _ = each_chunk(io::stdin(), |bytes| to_service.write_all(bytes));
        let _ = net::shutdown(&to_service, net::Shutdown::Write);
    })?;
    each_chunk(&service, send)?;
    send(b"")?;
    let _ = feeding.join();
    Ok(ExitCode::SUCCESS)
}

/// `listening_in` is the [`loopback_id`] of a client that listens on this same port.
fn connect_to_port(port: u16, listening_in: Option<String>) -> Result<OwnedFd> {
    ensure!(
        listening_in.is_none() || listening_in != loopback_id(),
        "port {port} is this command's own, since that node is this machine; give another LOCAL"
    );
    let service = TcpStream::connect(&socket::loopback(port)[..])
        .map_err(|_| anyhow!("nothing listens on port {port} yet"))?;
    service.set_nodelay(true)?;
    Ok(service.into())
}

fn connect_to_socket(path: &Path) -> Result<OwnedFd> {
    let service =
        socket::connect(path).with_context(|| format!("cannot connect to {}", path.display()))?;
    let owner = sockopt::socket_peercred(&service)?.uid.as_raw();
    ensure!(owner == sys::own_uid(), "{} is another user's socket", path.display());
    Ok(service.into())
}

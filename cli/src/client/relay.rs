//! Passing the user's keyboard and signals on to a job or a step.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Once, mpsc::Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rota_core::job::{Job, Pipes};
use rota_core::words::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::{fs::FileType, io::Errno, stdio};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};

use super::{Client, feeder::Feeder, keyboard};
use crate::supervisor::CHUNK;
use crate::sys::terminal::Size;
use crate::wire::run::{RunFiles, ToSupervisor};
use crate::wire::{Detail, Place, Target, frame};

/// The sending side of the connection to the present run's supervisor.
#[derive(Clone)]
pub struct Relay {
    feeder: Arc<Feeder>,
    reading_input: Arc<Once>,
    /// Runs on a thread of its own from the first connection on.
    read_input: Arc<dyn Fn(Arc<Feeder>) + Send + Sync>,
}

impl Relay {
    /// With `resends`, no input is lost with a connection.
    pub fn new(resends: bool) -> Relay {
        Relay::reading(resends, |feeder| {
            read_all(io::stdin(), |bytes| feeder.feed(&bytes.into()));
            feeder.end();
        })
    }

    /// For a job's terminal, whose input never ends. `detach` is called when the user has left.
    pub fn for_terminal(detach: impl Fn() + Send + Sync + 'static) -> Relay {
        Relay::reading(false, move |feeder| {
            if io::stdin().is_terminal() {
                keyboard::pass_keys(feeder);
                detach();
            } else {
                read_all(io::stdin(), |bytes| feeder.feed(&bytes.into()));
            }
        })
    }

    fn reading(resends: bool, read: impl Fn(Arc<Feeder>) + Send + Sync + 'static) -> Relay {
        let reading_input = Arc::new(Once::new());
        Relay { feeder: Feeder::new(resends), reading_input, read_input: Arc::new(read) }
    }

    /// Sends the opening message, then all input. Input is left unread until the first call.
    pub fn connect(
        &self,
        supervisor: &UnixStream,
        opening: &ToSupervisor,
        is_new_process: bool,
    ) -> io::Result<()> {
        frame::write(supervisor, opening)?;
        self.feeder.connect(supervisor.try_clone()?, is_new_process);
        let (feeder, read_input) = (self.feeder.clone(), self.read_input.clone());
        self.reading_input.call_once(|| drop(thread::spawn(move || read_input(feeder))));
        Ok(())
    }

    /// Returns at once, even behind input that the job is not reading.
    pub fn send_soon(&self, message: ToSupervisor) {
        let feeder = self.feeder.clone();
        thread::spawn(move || feeder.send(&message));
    }

    /// Makes a full-screen program draw itself anew, which many do only when their size changes.
    pub fn provoke_redraw(&self) {
        const TIME_TO_NOTICE: Duration = Duration::from_millis(200);
        let feeder = self.feeder.clone();
        thread::spawn(move || {
            let size = Size::current();
            feeder.send(&ToSupervisor::Resize(Size { columns: size.columns - 1, ..size }));
            thread::sleep(TIME_TO_NOTICE);
            feeder.send(&ToSupervisor::Resize(Size::current()));
        });
    }
}

/// The device and inode of a pipe or a file; `None` for a device, such as a terminal or /dev/null.
fn pipe_or_file(fd: BorrowedFd) -> Option<(u64, u64)> {
    let found = rustix::fs::fstat(fd).ok()?;
    (!FileType::from_raw_mode(found.st_mode).is_char_device())
        .then_some((found.st_dev, found.st_ino))
}

/// Which of this process's streams are pipes or files.
pub fn own_pipes() -> Pipes {
    let [input, output, errors] =
        [stdio::stdin(), stdio::stdout(), stdio::stderr()].map(pipe_or_file);
    Pipes {
        input: input.is_some(),
        output: output.is_some(),
        errors: output.is_some() && errors == output,
    }
}

/// Passes on all input, from a terminal also once the process has come to the foreground. If a pipe
/// or a file cannot be read, the process exits, since the job must not take that for its end.
pub fn read_all(source: impl AsFd, mut pass: impl FnMut(&[u8])) {
    // SAFETY: ignoring a signal runs no code. With this one ignored, a read from the terminal
    // fails in the background instead of stopping the process.
    unsafe { libc::signal(libc::SIGTTIN, libc::SIG_IGN) };
    let source = source.as_fd();
    let mut buffer = vec![0; CHUNK];
    loop {
        match rustix::io::read(source, &mut buffer) {
            Ok(0) => break,
            Ok(length) => pass(&buffer[..length]),
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&source, PollFlags::IN)], None)),
            Err(_) if source.is_terminal() => thread::sleep(Duration::from_millis(500)),
            // A terminal that has hung up, or what `nohup` leaves.
            Err(_) if pipe_or_file(source).is_none() => break,
            Err(error) => {
                note!("rota: cannot read the job's input: {}", crate::sys::reason(&error.into()));
                std::process::exit(1)
            }
        }
    }
}

/// The nodes of the job's last run, by rank. Only the job's owner and admins are told them.
pub fn last_places(detail: &Detail) -> impl Iterator<Item = &Place> {
    detail.private.iter().flat_map(|private| &private.places).filter(|place| place.in_last_run)
}

/// The way to the supervisor of a job's present run on one of its nodes.
#[derive(Clone)]
pub struct SupervisorAddress {
    pub client: Client,
    pub job: Job,
    pub place: Place,
}

impl SupervisorAddress {
    pub fn connect(&self) -> Result<UnixStream> {
        let SupervisorAddress { client, job, place } = self;
        if place.is_here {
            let files = RunFiles::new(&client.instance.state(), job.run_id());
            return files.await_supervisor().context("it has just ended");
        }
        let (supervisor, _) = client
            .open_tunnel(job.id, &place.node, Target::Supervisor)
            .map_err(|why| anyhow!(printable(&why.why)))?;
        supervisor.set_read_timeout(None)?;
        Ok(supervisor)
    }
}

/// Turns into events the signals that concern every attached client, and the `extra` ones.
pub fn catch_signals<E: Send + 'static>(
    extra: &[i32],
    events: Sender<E>,
    event: fn(i32) -> E,
) -> Result<()> {
    let mut caught = [&[SIGINT, SIGTERM, SIGWINCH], extra].concat();
    // Under nohup, a hang-up must stay ignored.
    if !crate::sys::processes::has_in_mask("self", "SigIgn:", SIGHUP) {
        caught.push(SIGHUP);
    }
    let mut signals = signal_hook::iterator::Signals::new(caught)?;
    thread::spawn(move || signals.forever().try_for_each(|signal| events.send(event(signal))).ok());
    Ok(())
}

/// Ends as a process that this signal killed. At a terminal it really dies of it, since a shell
/// leaves a loop only for a command that did. Call it last.
pub fn exit_by_signal(signal: i32) -> std::process::ExitCode {
    if io::stdin().is_terminal() || io::stderr().is_terminal() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    (128 + signal as u8).into()
}

//! What is said to and by a supervisor, and the files of a run.
//!
//! A supervisor outlives upgrades, so servers and clients of any later version talk to it. It
//! passes over the fields and orders that it does not know, and refuses such an opening.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rota_core::job::{
    Consumed, EndFacts, Finish, JobId, Pipes, Recipients, RunId, Signal, Warning,
};
use rota_core::units::{Mib, Span, Time};

use crate::formats::Record;
use crate::payload::{Environment, Mode};
use crate::sys::{clock, inherited::Inherited, socket, terminal::Size};

/// How long a task that lost its connection waits for another. A server's restart takes less.
pub const REJOIN_TIMEOUT: Duration = Duration::from_secs(600);

/// The first message tells what a connection is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToSupervisor {
    /// Opens the server's connection.
    Control,
    /// Ignored if the command has been started.
    Launch(Box<Launch>),
    Stop,
    Signal {
        signal: Signal,
        to: Recipients,
    },
    SetLimit(Option<Span>),
    /// Opens the connection of `rota run`. A direct one closes only when the client has gone.
    Attach {
        is_direct: bool,
        /// A random number by which a client that takes the job's terminal is known when it
        /// reconnects. Such a client is sent [`FromSupervisor::Modes`] first.
        seat: Option<u64>,
    },
    /// Opens the connection of `rota exec`, or of one of `srun`'s tasks. The process is hung up on when
    /// it closes.
    Step(Box<Task>),
    Input(Vec<u8>),
    InputEnd,
    Resize(Size),
    SignalStep(Signal),
    /// As `Stop`, but the job's warning signal comes first.
    Preempt,
    /// Kill the job at once, for this reason.
    OutOfMemory(String),
    /// As `Stop`, for a job that goes back to the queue.
    Requeue,
    /// Opens a connection that holds part of the job's resources for a step.
    Reserve(Reservation),
    /// Opens a connection that takes over from the lost one with this ticket, on which the client
    /// had `received` messages.
    Rejoin {
        ticket: u64,
        received: u64,
    },
    /// As `Attach`, for a job that ends with its input. Its ticket does what a [`Task`]'s does.
    Tether(Option<u64>),
    /// Signals a step's tasks. This is the only message on its connection.
    SignalTasks {
        step: u64,
        signal: Signal,
    },
    /// Piped input that may have been sent before, on a connection that was lost.
    InputAt {
        offset: u64,
        bytes: Vec<u8>,
    },
    /// How far a client has read the kept output. These have a connection of their own, since input
    /// may be blocked until they arrive.
    Read(u64),
    /// Signals the tasks of the step with this number. The connection closes when that is done.
    SignalNumbered {
        number: u32,
        signal: Signal,
        /// The caller's uid, for the record.
        by: u32,
    },
    /// Opens a connection that gets one [`FromSupervisor::Measured`].
    Measure,
}

impl ToSupervisor {
    pub fn is_stop(&self) -> bool {
        matches!(self, ToSupervisor::Stop | ToSupervisor::Preempt | ToSupervisor::Requeue)
    }
}

/// One process of a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub words: Vec<OsString>,
    pub terminal: Option<Size>,
    /// Replaces the job's environment, apart from what Rota has set there.
    pub environment: Option<Environment>,
    /// Variables that are set last, over any environment.
    pub variables: Environment,
    pub folder: Option<OsString>,
    /// Positions among the job's cards, unless the task sees them all.
    pub cards: Option<Vec<u32>>,
    /// The key of its [`Reservation`].
    pub step: Option<u64>,
    /// A task with a ticket outlasts its connection for [`REJOIN_TIMEOUT`], unless the connection
    /// ends with [`ToSupervisor::Stop`].
    pub ticket: Option<u64>,
    /// Only a task with a label is recorded.
    pub label: Option<StepLabel>,
    /// Replaces the job's.
    pub umask: Option<u32>,
}

/// The processes of each numbered step, and of none.
pub type StepPids = BTreeMap<Option<u32>, Vec<i32>>;

/// What is recorded of a task of a numbered step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepLabel {
    pub number: u32,
    pub name: String,
    pub rank: u32,
    /// The step's first task on each node stands for all the CPUs and cards that it has there.
    pub cpus: u32,
    pub gpus: u32,
}

/// A step's part of the job's resources, held until its connection and its tasks have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub key: u64,
    pub cpus: u32,
    pub gpus: u32,
    /// The job's first node numbers its steps.
    pub takes_number: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FromSupervisor {
    Ended(EndRecord),
    Refused(String),
    /// The captured output has grown.
    Grew,
    Output(Stream, Vec<u8>),
    /// The exit code, and whether it stands for a signal.
    StepEnded(i32, Option<bool>),
    /// The id of the command's session, for the server to clear should the supervisor die.
    Session(i32),
    /// The step's number and its cards, unless other steps have too much.
    Reserved(Option<(u32, Vec<u32>)>),
    /// The output that takes a plain terminal to the modes of the job's.
    Modes(String),
    /// For how long the run has been unused, if its launch `reports_use`.
    Unused(Span),
    /// Sent to the node when a step has started or ended.
    Consumed(Arc<Consumed>),
    /// The figures of this moment.
    Measured {
        consumed: Arc<Consumed>,
        pids: StepPids,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub label: String,
    pub uid: u32,
    pub gid: u32,
    pub words: Vec<OsString>,
    pub script: Option<Vec<u8>>,
    pub environment: Environment,
    pub folder: OsString,
    pub inherited: Inherited,
    pub mode: Mode,
    /// Only the first node of a job takes input.
    pub takes_input: bool,
    pub output_file: Option<OsString>,
    pub empty_output_first: bool,
    pub capture: Option<OsString>,
    pub time_limit: Option<Span>,
    pub warning: Option<Warning>,
    pub grace: Span,
    pub bounds: Bounds,
    /// The path, and whether to empty the file first.
    pub error_file: Option<(OsString, bool)>,
    pub input_file: Option<OsString>,
    /// The CPUs and cards that steps divide among them.
    pub for_steps: (u32, u32),
    /// For a job that came through Slurm's commands: the node and id that its messages name.
    pub slurm_stamp: Option<(String, JobId)>,
    /// The name of a program that passes signals on to the job's steps. A signal for all of the
    /// job's processes leaves it out, or the steps would get that signal twice.
    pub signal_relay: Option<String>,
    pub pipes: Pipes,
    pub reports_use: bool,
    /// The output file must not exist yet.
    pub claims_output: bool,
    /// Where to put the script, if not among the run's files.
    pub script_copy: Option<OsString>,
    /// For a rerun, the line that goes before its output.
    pub heading: Option<String>,
    /// For a job with an image, the words that run its command there.
    pub image_prefix: Vec<OsString>,
}

/// What the node has set up for a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub cgroup: Option<OsString>,
    /// Empty if the run is not pinned.
    pub cpus: Vec<u32>,
    pub mem: Option<Mib>,
}

/// Kept in the run's `end` file until the server has committed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndRecord {
    pub finish: Finish,
    pub wall_time: Time,
    pub uptime_ms: i64,
    /// The peak memory of the run's largest process.
    pub peak_mem: Option<Mib>,
    /// The supervisor was told to end too, as everything is at a shutdown.
    pub was_interrupted: bool,
    pub facts: EndFacts,
    pub consumed: Option<Arc<Consumed>>,
}

impl EndRecord {
    pub fn now(finish: Finish) -> EndRecord {
        EndRecord {
            finish,
            wall_time: clock::wall_time(),
            uptime_ms: clock::uptime_ms(),
            peak_mem: None,
            was_interrupted: false,
            facts: EndFacts::default(),
            consumed: None,
        }
    }

    pub fn read(end_file: &std::fs::File) -> Option<EndRecord> {
        let bytes: Vec<u8> = crate::wire::frame::read(end_file).ok()?;
        EndRecord::decode(&bytes).ok()
    }
}

/// A run's files share a stem, `runs/JOB.ATTEMPT`.
#[derive(Clone, Debug)]
pub struct RunFiles(pub PathBuf);

impl RunFiles {
    pub fn new(state: &Path, run: RunId) -> RunFiles {
        RunFiles(state.join(format!("runs/{}.{}", run.job, run.attempt)))
    }

    pub fn run_of(file_name: &str) -> Option<RunId> {
        let mut parts = file_name.split('.');
        let job = JobId(parts.next()?.parse().ok()?);
        Some(RunId { job, attempt: parts.next()?.parse().ok()? })
    }

    pub fn socket(&self) -> PathBuf {
        self.0.with_added_extension("sock")
    }

    /// Made, full of zeros, before the command is started: a run that has one never starts again.
    pub fn end(&self) -> PathBuf {
        self.0.with_added_extension("end")
    }

    pub fn script(&self) -> PathBuf {
        self.0.with_added_extension("script")
    }

    /// What the node has measured of the run.
    pub fn meter(&self) -> PathBuf {
        self.0.with_added_extension("meter")
    }

    /// A job counts as running from its commit, a moment before its supervisor listens.
    pub fn await_supervisor(&self) -> Option<UnixStream> {
        for doublings in 0..14 {
            if self.read_end().is_some() {
                break;
            }
            if let Ok(supervisor) = socket::connect(&self.socket()) {
                return Some(supervisor);
            }
            std::thread::sleep(Duration::from_micros(250 << doublings));
        }
        None
    }

    pub fn read_end(&self) -> Option<EndRecord> {
        EndRecord::read(&std::fs::File::open(self.end()).ok()?)
    }

    pub fn remove(&self) {
        for path in [self.socket(), self.script(), self.meter(), self.end()] {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Bounds {
    pub fn cgroup(&self) -> Option<crate::sys::cgroup::Cgroup> {
        self.cgroup.clone().map(|path| crate::sys::cgroup::Cgroup(path.into()))
    }
}

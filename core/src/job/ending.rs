//! How a job ended.

use super::{Condition, JobState, Signal};
use crate::prelude::*;
use crate::units::{Span, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub at: Time,
    pub state: JobState,
    /// The code as a shell gives it, so 128 + the signal if one killed the command.
    pub exit_code: Option<i32>,
    pub cause: Option<Cause>,
    /// For an exit code that looks like a signal's, whether it is one, if that is known.
    pub by_signal: Option<bool>,
    /// The programs that the command left running, and that were killed.
    pub killed: Vec<String>,
    pub pipe_fault: Option<PipeFault>,
    /// The memory that a failed job ran out of, going by its output.
    pub lacked: Option<Memory>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Gpu,
    Host,
}

/// Why a job ended, where its state and exit code do not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    CancelledBy(Name),
    /// This dependency can no longer be met.
    Unmeetable(Condition),
    NotLaunched(String),
    SupervisorLost,
    Reboot,
    NodeLost,
    /// Of several nodes, this one's part failed first.
    FailedOn(Name),
    OutOfMemory(String),
    /// The job's cards stood idle for this long.
    Idle(Span),
    /// The command failed, and CUDA then proved unable to start on its node, for this reason.
    NoCuda(String),
}

/// Which streams of a `rota run` are pipes or files. Those must not be cut or repeated silently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pipes {
    pub input: bool,
    pub output: bool,
    /// Standard error goes to the same pipe or file as the output.
    pub errors: bool,
}

/// Why a `rota run` failed, whatever its command returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PipeFault {
    /// The job wanted more input than reached it.
    InputCut,
    /// Some output could not be stored on the way to the client.
    OutputCut,
    /// The job would have started over without the input that it had been given.
    InputUsed,
    /// The job would have started over, and written its output twice.
    OutputUsed,
}

/// What a supervisor saw of a run's end, beside its [`Finish`]. The default is "nothing known".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndFacts {
    pub by_signal: Option<bool>,
    pub killed: Vec<String>,
    /// The pipes that no byte has passed through.
    pub unused: Pipes,
    pub pipe_fault: Option<PipeFault>,
    pub lacked: Option<Memory>,
    /// Why CUDA could not start on the run's cards when the node tried it after the failure.
    pub cuda_fault: Option<String>,
}

impl Ending {
    pub fn new(at: Time, state: JobState, exit_code: Option<i32>, cause: Option<Cause>) -> Ending {
        Ending {
            at,
            state,
            exit_code,
            cause,
            by_signal: None,
            killed: vec![],
            pipe_fault: None,
            lacked: None,
        }
    }

    /// The signal that killed the command.
    pub fn signal(&self) -> Option<Signal> {
        Signal::from_exit_code(self.exit_code?, self.by_signal)
    }
}

impl Pipes {
    pub const ALL: Pipes = Pipes { input: true, output: true, errors: true };

    /// What keeps a job with these pipes from starting over, after a run that left some unused.
    pub(crate) fn spent(self, unused: Pipes) -> Option<PipeFault> {
        if self.input && !unused.input {
            Some(PipeFault::InputUsed)
        } else if self.output && !unused.output || self.errors && !unused.errors {
            Some(PipeFault::OutputUsed)
        } else {
            None
        }
    }
}

impl EndFacts {
    /// The facts of a run whose command was never started.
    pub(crate) fn unstarted() -> EndFacts {
        EndFacts { unused: Pipes::ALL, ..EndFacts::default() }
    }

    /// Adds the facts from another of the run's nodes.
    pub(crate) fn absorb(&mut self, other: EndFacts) {
        self.killed.extend(other.killed);
        self.unused.input &= other.unused.input;
        self.unused.output &= other.unused.output;
        self.unused.errors &= other.unused.errors;
        self.pipe_fault = self.pipe_fault.or(other.pipe_fault);
        self.lacked = self.lacked.or(other.lacked);
        self.cuda_fault = self.cuda_fault.take().or(other.cuda_fault);
    }
}

/// How a run ended. A command that a signal killed has the code 128 + the signal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The command ended by itself.
    Exited(i32),
    /// The command ended after it reached its time limit.
    TimedOut(i32),
    /// The run was told to stop. There is no code if the command had not begun.
    Stopped(Option<i32>),
    NotLaunched {
        code: i32,
        why: String,
    },
    SupervisorLost,
    Rebooted,
    /// The node lacks the job's user or folder, and did not start it.
    Declined(String),
    /// The node could not start the run, through no fault of the job's.
    NodeFault(String),
    /// The node has not said how the run ended, and is no longer waited for.
    GivenUp {
        requeue: bool,
    },
    /// The command was killed for taking more memory than it asked for.
    OutOfMemory {
        code: i32,
        why: String,
    },
    /// The check before the launch found a card unfit, so the run was not started.
    Postponed,
    /// The run was not started, and the job waits again.
    PutOff(PutOffReason),
}

/// Why a node put off a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PutOffReason {
    /// The node lacks the very folder that the job was submitted from.
    OtherFolder,
    /// A file that the job did not make has the name of its default output file.
    OutputTaken,
    /// The node is short of something for now, and will say when to try again.
    Shortage(String),
}

impl Finish {
    /// What this end means if the run's node rebooted before it could report it. A shutdown sends
    /// HUP, KILL or TERM to a job before it reaches the supervisor, so the job did not fail by itself.
    pub fn before_reboot(self) -> Finish {
        if matches!(self, Finish::Exited(129 | 137 | 143)) { Finish::Rebooted } else { self }
    }
}

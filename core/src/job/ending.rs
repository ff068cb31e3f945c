//! How a job ended.

use super::{Condition, JobState, Signal};
use crate::prelude::*;
use crate::units::{Span, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub at: Time,
    pub state: JobState,
    /// As a shell gives it, so 128 + the signal if one killed the command.
    pub exit_code: Option<i32>,
    pub cause: Option<Cause>,
    /// For an exit code that looks like a signal's, whether it is one, if that is known.
    pub by_signal: Option<bool>,
    /// The programs that its command left running, and that were killed.
    pub killed: Vec<String>,
    pub pipe_fault: Option<PipeFault>,
}

/// Why a job ended, where its state and exit code do not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    CancelledBy(Name),
    Unmeetable(Condition),
    NotLaunched(String),
    SupervisorLost,
    Reboot,
    NodeLost,
    /// Of several nodes, this one's part failed first.
    FailedOn(Name),
    OutOfMemory(String),
    /// Its cards stood idle for this long.
    Idle(Span),
}

/// The streams of a `rota run` that are pipes or files, and so can be neither cut nor repeated
/// unseen.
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
    /// It wanted more input than reached it.
    InputCut,
    /// Some of its output could not be stored on the way to its client.
    OutputCut,
    /// It would have started over without the input that it had been given.
    InputUsed,
    /// It would have started over, and written its output twice.
    OutputUsed,
}

/// What a supervisor saw of a run's end, beside how it finished. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndFacts {
    pub by_signal: Option<bool>,
    pub killed: Vec<String>,
    /// The pipes that no byte has passed through.
    pub unused: Pipes,
    pub pipe_fault: Option<PipeFault>,
}

impl Ending {
    pub fn new(at: Time, state: JobState, exit_code: Option<i32>, cause: Option<Cause>) -> Ending {
        let (by_signal, killed, pipe_fault) = (None, Vec::new(), None);
        Ending { at, state, exit_code, cause, by_signal, killed, pipe_fault }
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
    /// Those of a run whose command was never started.
    pub(crate) fn unstarted() -> EndFacts {
        EndFacts { unused: Pipes::ALL, ..EndFacts::default() }
    }

    /// Adds those of another of the run's nodes.
    pub(crate) fn absorb(&mut self, other: EndFacts) {
        self.killed.extend(other.killed);
        self.unused.input &= other.unused.input;
        self.unused.output &= other.unused.output;
        self.unused.errors &= other.unused.errors;
        self.pipe_fault = self.pipe_fault.or(other.pipe_fault);
    }
}

/// How a run ended. A command that a signal killed has the code 128 + the signal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// By itself.
    Exited(i32),
    /// After it reached its time limit.
    TimedOut(i32),
    /// After it was told to stop; without a code if the command had not begun.
    Stopped(Option<i32>),
    NotLaunched {
        code: i32,
        why: String,
    },
    SupervisorLost,
    Rebooted,
    /// The node lacks its user or its folder, and did not start it.
    Declined(String),
    /// The node could not start it, through no fault of the job's.
    NodeFault(String),
    /// Its node has not said how it ended, and is no longer waited for.
    GivenUp {
        requeue: bool,
    },
    /// It was killed for taking more memory than it asked for.
    OutOfMemory {
        code: i32,
        why: String,
    },
    /// A last look at its cards found one unfit, so it was not started.
    Postponed,
    /// It was not started, and waits again.
    PutOff(Hindrance),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// The node lacks the very folder that the job was submitted from.
    OtherFolder,
    /// A file that the job did not make has the name of its default output file.
    OutputTaken,
    /// The node is short of something for now, and will say when to try again.
    Shortage(String),
}

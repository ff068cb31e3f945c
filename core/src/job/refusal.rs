use crate::job::{JobRef, JobSet, JobState};
use crate::prelude::*;

/// Why a command was refused. A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The options contradict each other or the configuration.
    #[error("{0}")]
    Invalid(String),
    /// As `Invalid` or `Impossible`, where Slurm has words of its own for it.
    #[error("{1}")]
    About(Topic, String),
    /// The job could never run; the text names the nearest thing on offer.
    #[error("{0}")]
    Impossible(String),
    #[error("the job cannot start now, as --immediate asks. {0}")]
    NotNow(String),
    #[error("there is no job {0}; `rota queue` and `rota history` list the jobs")]
    UnknownJob(JobRef),
    #[error("the dependency names job {0}, which does not exist; `rota history` lists past jobs")]
    UnknownDependency(JobRef),
    #[error("cannot {verb} job {job} ({state}): {way_out}")]
    WrongState { verb: &'static str, job: JobRef, state: JobState, way_out: &'static str },
    #[error("{0} names no task; `rota show {array}` counts an array's tasks", array = .0.job)]
    NoSuchTasks(JobSet),
    /// The driver cannot read the record of an ended job that the command needs.
    #[error("{0}")]
    Unreadable(String),
    #[error("you may not {what}; {who} can")]
    Forbidden { what: String, who: String },
}

/// What a refusal concerns, for a program to go by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topic {
    Account,
    Qos,
    Partition(Name),
    PartitionAccess,
    Node,
    Feature,
    Gres,
    Memory,
    Hardware,
    /// A limit, with Slurm's code for it.
    Limit(String),
    /// The submit policy, with what its script returned.
    Policy(i64),
    Dependency,
    NotNow,
    UnknownJob,
    Forbidden,
    Ended,
    Started,
    WrongState,
    Other,
    /// A booking that is unknown, or has ended.
    Booking,
    /// A booking that is for other people.
    BookingAccess,
}

impl Refusal {
    pub fn topic(&self) -> Topic {
        match self {
            Refusal::About(topic, _) => topic.clone(),
            Refusal::Invalid(_) | Refusal::Unreadable(_) => Topic::Other,
            Refusal::Impossible(_) => Topic::Hardware,
            Refusal::NotNow(_) => Topic::NotNow,
            Refusal::UnknownJob(_) | Refusal::NoSuchTasks(_) => Topic::UnknownJob,
            Refusal::UnknownDependency(_) => Topic::Dependency,
            Refusal::WrongState { state, .. } if state.is_final() => Topic::Ended,
            Refusal::WrongState { state: JobState::Running, verb, .. } if *verb != "requeue" => {
                Topic::Started
            }
            Refusal::WrongState { .. } => Topic::WrongState,
            Refusal::Forbidden { .. } => Topic::Forbidden,
        }
    }
}

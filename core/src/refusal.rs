use crate::job::{JobRef, JobState};
use crate::prelude::*;

/// Why a command was refused. A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The options contradict each other or the configuration.
    #[error("{0}")]
    Invalid(String),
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
    #[error("you may not {what}; {who} can")]
    Forbidden { what: String, who: String },
}

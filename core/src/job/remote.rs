//! A job that has been handed to a Slurm cluster.

use super::{JobState, Run};
use crate::prelude::*;
use crate::units::Time;

/// A job's submission to another cluster. This record is stored before the cluster is asked, so
/// from then on the job may be there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteSubmission {
    pub partition: Name,
    /// With the job's id, this time names the submission there, so it never moves with the clock.
    pub since: Time,
    /// The cluster's id for the job, once that is known.
    pub id: Option<u64>,
    /// Why the job waits: Slurm's reason code, or what keeps `sbatch` from taking it.
    pub reason: Option<String>,
    pub expected_start: Option<Time>,
    /// Who has cancelled the job, and when.
    pub withdrawn: Option<(Name, Time)>,
}

/// What a poll of the other cluster finds out about a forwarded job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemoteStatus {
    /// The job is not there yet, for a reason that may pass.
    Delayed(String),
    Refused(String),
    /// The job is not there, and never will be.
    Unsent,
    Seen(RemoteJobInfo),
    /// The job was there, and nothing tells how it ended.
    Forgotten,
}

/// A forwarded job as the other cluster's Slurm lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteJobInfo {
    pub id: u64,
    pub state: JobState,
    pub reason: Option<String>,
    /// The job's host list; empty unless it has started.
    pub nodes: String,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub exit_code: Option<i32>,
    pub by_signal: Option<bool>,
}

/// The partition in a place such as `campus/gpu07`. No node of the lab has such a name.
pub fn forwarding_partition(place: &str) -> Option<&str> {
    place.split_once('/').map(|(partition, _)| partition)
}

impl Run {
    pub fn is_remote(&self) -> bool {
        self.nodes().any(|node| forwarding_partition(node).is_some())
    }
}

//! A job's record.
//!
//! One record stands for `count` jobs with consecutive ids that are alike in everything else.
//! That is how an array stays a range: its tasks leave the record one by one, as they start or
//! as someone acts on them. Records split and never merge.

mod action;
mod array;
mod constraint;
mod conventions;
mod dependency;
mod dependents;
mod ending;
mod history;
mod id;
mod options;
mod refusal;
mod remote;
mod request;
mod rerun;
mod run;
mod set;
mod signal;
mod slurm;
mod steps;

pub use action::{Action, Rank, Recipients};
pub use array::{ArraySpec, MAX_TASKS, Task};
pub use constraint::Constraint;
pub use conventions::{Conventions, SlurmVariables};
pub(crate) use dependency::MAX_CONDITIONS;
pub use dependency::{Condition, Dependency, Trigger};
pub use dependents::cancelled_because_of;
pub use ending::{Cause, EndFacts, Ending, Finish, Memory, PipeFault, Pipes, PutOffReason};
pub(crate) use history::MAX_EVENTS;
pub use history::{Given, JobEvent};
pub use id::{JobId, JobRef, RunId};
pub use options::{Begin, Gpus, GresList, JOB_OPTIONS, JobOption, JobOptions, OptionKind};
pub use refusal::{Refusal, Topic};
pub use remote::{RemoteJobInfo, RemoteStatus, RemoteSubmission, forwarding_partition};
pub use request::{HostMemory, Request};
pub(crate) use rerun::MAX_RERUNS;
pub use rerun::Rerun;
pub use run::{Claim, HeldCard, Part, Reading, Rendezvous, Run, WHOLE_CARD};
pub use set::{JobList, JobSet};
pub use signal::{Signal, Warning};
pub use slurm::{SlurmJob, SubmitCommand, spread};
pub use steps::{Consumed, CpuTime, MAX_STEPS, Step, Tally};

use crate::prelude::*;
use crate::units::{Mib, Span, Time};
use crate::words::worded_enum;

/// The QOS of a job that asks for none.
pub(crate) const NORMAL_QOS: &str = "normal";
/// What `--booking` takes for no booking.
pub(crate) const NO_BOOKING: &str = "none";

/// The record of one job, or of `count` tasks of an array from `id` on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: JobId,
    pub count: u32,
    /// The first job's place in its array, if it is in one.
    pub task: Option<Task>,
    pub spec: Arc<Spec>,
    pub submit: Time,
    /// The job's place in the queue; lower is earlier. The record's other jobs follow it.
    pub place: u64,
    /// When `place` was taken. A promotion hands this time on with the place.
    pub placed: Time,
    /// The job's turn under `short-first`, if a promotion has exchanged it for another job's.
    pub due: Option<Time>,
    pub status: Status,
    pub hold: Option<Hold>,
    /// A start time that has not yet come.
    pub not_before: Option<NotBefore>,
    /// The conditions that are not yet met.
    pub awaits: Dependency,
    pub promotion: Option<Promotion>,
    /// What the job has preempted for, and gets as soon as that is free.
    pub claim: Option<Arc<Claim>>,
    /// The job's submission to another cluster. The job is pending until it starts there.
    pub sent: Option<Arc<RemoteSubmission>>,
    /// Since when a job that needs a client has had none.
    pub detached: Option<Time>,
    /// Each start of the job, oldest first.
    pub runs: Vec<Run>,
    pub events: Vec<JobEvent>,
}

/// What was submitted, with defaults filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    pub user: Name,
    pub name: Name,
    pub account: Name,
    /// The job runs in the first of these partitions that can start it.
    pub partitions: Arc<[Name]>,
    pub qos: Name,
    pub request: Arc<Request>,
    /// What the job waited for at first, and waits for again after `requeue`.
    pub dependency: Dependency,
    pub requeueable: bool,
    /// How often the job runs again after a failure, and after reaching its time limit.
    pub retries: Option<u32>,
    pub resume: Option<u32>,
    /// How far back in the queue the job has asked to be. See [`Spec::place_for`].
    pub nice: Option<u32>,
    /// The image that the job runs in, and what is mounted there, with commas between the mounts.
    pub image: Option<String>,
    pub mounts: Option<String>,
    pub warning: Option<Warning>,
    pub given: Given,
    /// The job is an admin's or a coordinator's, from a node that is not trusted. It would have
    /// their rights on a trusted node, so it may not run on one.
    pub from_untrusted: bool,
    pub comment: Option<Name>,
    pub slurm: Option<Arc<SlurmJob>>,
    /// The nodes that declined the job, each with its reason. A node that comes back is tried
    /// again, so this is not stored.
    pub passed_over: Arc<[(Name, String)]>,
    /// The node that the job was submitted on.
    pub from: Option<Name>,
    /// The node in `from` does not speak for the user, so `nodelist` has been narrowed to it.
    pub is_confined: bool,
    /// A key for the folder that the job was submitted from, if that is known.
    pub folder: Option<u64>,
    /// Any folder of the same path will do.
    pub any_folder: bool,
    /// The nodes that have been found to lack that very folder.
    pub lacking_folder: Arc<[Name]>,
    pub pipes: Pipes,
    /// The job is of no use without the command that submitted it, or one that attaches.
    pub needs_client: bool,
    /// The job may start over even after it has used its pipes.
    pub repeats_pipes: bool,
    /// How many names for the default output file were found taken.
    pub outputs_taken: u32,
    /// The job runs on a copy of its project, so it needs no node to have its folder.
    pub snapshot: bool,
    /// The nodes on which such a job has last had its copy, where its checkpoints are.
    pub returns_to: Arc<[Name]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    /// A job that was told to stop holds its resources until its node reports the end.
    Running(Option<Stop>),
    Ended(Ending),
}

/// An order to stop a run that has not yet ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub since: Time,
    pub purpose: StopPurpose,
    /// The job was requeued while being preempted, so it waits again however the run ends.
    pub requeues: bool,
    /// The job was requeued with new options, and gets this spec when the run has ended.
    pub next_spec: Option<Arc<Spec>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopPurpose {
    Cancel {
        by: Name,
    },
    Requeue,
    Preempt {
        by: JobId,
    },
    /// The run has come to this end on one of its nodes.
    PartEnded(Finish),
    /// The job's cards stood idle for this long, or the job did while it was detached.
    Idle(Span),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub by: Name,
    /// The least rank that can lift the hold.
    pub rank: Rank,
    pub until: Option<Time>,
    /// The maker and rank of a lower hold with no end, which is back when this one runs out.
    pub beneath: Option<(Name, Rank)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotBefore {
    pub time: Time,
    /// The time was given as a delay, so it moves along when the clock is set.
    pub relative: bool,
    /// The time ends the pause before a retry, and is not the job's `--begin`.
    pub is_pause: bool,
}

/// The mark of a job that takes the turns of others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Promotion {
    /// The account within which the job goes first; `None` is the whole cluster.
    pub scope: Option<Name>,
    /// A later promotion has a higher serial, and goes first.
    pub serial: u64,
}

worded_enum! {
    /// A job's state, or a run's outcome.
    #[cfg_attr(test, derive(ts_rs::TS))]
    JobState {
        Pending = "pending",
        Running = "running",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
        Timeout = "timeout",
        OutOfMemory = "out_of_memory",
        NodeFail = "node_fail",
        Preempted = "preempted",
        /// Only ever a run's outcome.
        Requeued = "requeued",
    }
}

impl JobState {
    pub fn is_final(self) -> bool {
        !matches!(self, JobState::Pending | JobState::Running)
    }

    /// Whether a job ended other than as completed or cancelled, which is what `--failed` picks.
    pub fn is_failure(self) -> bool {
        self.is_final() && !matches!(self, JobState::Completed | JobState::Cancelled)
    }
}

impl Job {
    pub fn state(&self) -> JobState {
        match &self.status {
            Status::Pending => JobState::Pending,
            Status::Running(_) => JobState::Running,
            Status::Ended(ending) => ending.state,
        }
    }

    /// Whether the scheduler could have made this record. One from a disk or a backup may be
    /// damaged.
    pub fn is_sound(&self) -> bool {
        let Some(others) = self.count.checked_sub(1) else { return false };
        let indices_fit = self.task.map_or(others == 0, |task| {
            let last = others.checked_mul(task.step).and_then(|far| far.checked_add(task.index));
            last.is_some() && task.step > 0 && task.array < self.id && others < task.size
        });
        let running = self.state() == JobState::Running;
        indices_fit
            && self.id.0.max(self.place) < 1 << 62
            && running == self.current_run().is_some()
            && (self.runs.is_empty() && self.sent.is_none() || others == 0)
            && self.request().nodes > 0
            && self.runs.iter().all(|run| !run.parts.is_empty())
            && self.request().host_memory() <= Some(Mib::MAX)
            && self.request().vram.is_none_or(|vram| vram.size <= Mib::MAX)
    }

    pub fn request(&self) -> &Request {
        &self.spec.request
    }

    pub fn last_id(&self) -> JobId {
        self.id.plus(self.count - 1)
    }

    /// The id that the submission returned: the array's, or the job's own.
    pub fn origin(&self) -> JobId {
        self.task.map_or(self.id, |task| task.array)
    }

    /// How people write the record's first job: `12`, or `12_3`.
    pub fn label(&self) -> JobRef {
        JobRef { id: self.origin(), index: self.task.map(|task| task.index) }
    }

    pub fn current_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.end.is_none())
    }

    pub fn has_run_on(&self, node: &Name) -> bool {
        self.runs.iter().flat_map(Run::nodes).any(|name| name == node)
    }

    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, attempt: self.runs.len().saturating_sub(1) as u32 }
    }

    pub fn stop(&self) -> Option<&Stop> {
        match &self.status {
            Status::Running(stop) => stop.as_ref(),
            _ => None,
        }
    }

    /// When the present run should be over, going by its limit and by any order to stop.
    pub fn expected_end(&self, grace: Span) -> Time {
        let Some(run) = self.current_run() else { return Time::NEVER };
        let by_limit = run.start.after_limit(self.request().time_limit);
        self.stop().map_or(by_limit, |stop| by_limit.min(stop.since + grace))
    }

    /// The record for `count` of its jobs, from the one at `offset`.
    pub fn slice(&self, offset: u32, count: u32) -> Job {
        Job {
            id: self.id.plus(offset),
            count,
            task: self.task.map(|task| task.advanced(offset)),
            place: self.place + u64::from(offset),
            ..self.clone()
        }
    }

    /// The part of the record whose ids lie from `first` to `last`. They must overlap it.
    pub fn within(&self, first: JobId, last: JobId) -> Job {
        let (first, last) = (first.max(self.id), last.min(self.last_id()));
        self.slice(first.since(self.id), last.since(first) + 1)
    }

    /// One record for each job.
    pub fn singles(&self) -> impl DoubleEndedIterator<Item = Job> {
        (0..self.count).map(|offset| self.slice(offset, 1))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = JobId> + use<> {
        (self.id.0..=self.last_id().0).map(JobId)
    }
}

impl Spec {
    /// The place in the queue of a job that arrives at `place`. Niceness is in a place's high bits,
    /// so a job goes behind every less nice one, whenever that arrives.
    pub(crate) fn place_for(&self, place: u64) -> u64 {
        const ARRIVALS: u64 = 1 << 40;
        const MAX_NICE: u32 = (1 << 21) - 1;
        u64::from(self.nice.unwrap_or(0).min(MAX_NICE)) * ARRIVALS + place % ARRIVALS
    }

    /// Whether only the command that submitted the job can give it its input, as with a kernel.
    pub(crate) fn is_tied_to_client(&self) -> bool {
        self.needs_client && self.pipes.input && !self.repeats_pipes
    }

    /// Whether another folder of the same path on this node does not count as the job's.
    pub fn needs_very_folder_on(&self, node: &Name) -> bool {
        self.folder.is_some()
            && !self.any_folder
            && self.from.as_ref() != Some(node)
            && (self.snapshot || !self.request.nodelist.contains(node))
    }

    pub fn lacks_folder_on(&self, node: &Name) -> bool {
        self.lacking_folder.contains(node) && self.needs_very_folder_on(node)
    }

    /// Whether the job has left its checkpoints in a copy that this node does not see.
    pub(crate) fn has_files_elsewhere(&self, node: &Name) -> bool {
        let sees_other_disk = |had: &Name| self.lacks_folder_on(had) || self.lacks_folder_on(node);
        !self.returns_to.contains(node) && self.returns_to.iter().any(sees_other_disk)
    }
}

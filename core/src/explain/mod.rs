//! Why a job waits. Every answer comes from the scheduler itself: the reason from a pass, the
//! jobs in the way from passes without them, and the estimate from running it forward.

mod blockers;
mod forecast;
mod impossible;
mod text;

pub(crate) use impossible::{impossible, out_of_use};

use crate::job::{Job, JobId, JobRef, Status};
use crate::prelude::*;
use crate::refusal::Refusal;
use crate::schedule::queue::QueueKey;
use crate::schedule::{Outcome, Wait, pass};
use crate::state::{Context, State};
use crate::units::Time;
use crate::words::worded_enum;

worded_enum! {
    Reason {
        Resources = "resources",
        Priority = "priority",
        Limit = "limit",
        Held = "held",
        Dependency = "dependency",
        BeginTime = "begin_time",
        Preempting = "preempting",
        NodeUnavailable = "node_unavailable",
    }
}

/// The answer of `rota why`. A job that is not waiting has only a text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Why {
    pub reason: Option<Reason>,
    pub text: String,
    pub blocked_by: Vec<JobId>,
    pub limit: Option<LimitUse>,
    pub estimated_start: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitUse {
    pub scope: String,
    pub resource: String,
    pub used: u64,
    pub max: u64,
}

/// What keeps one pending job waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Hold,
    Dependency,
    BeginTime,
    Pass(Wait),
}

/// One pass's verdict on every pending job.
pub struct Survey<'a> {
    state: &'a State,
    outcome: Outcome<'a>,
    /// The first verdict on each queue.
    waits: BTreeMap<&'a QueueKey, Wait>,
}

impl Obstacle {
    fn reason(self) -> Reason {
        match self {
            Obstacle::Hold => Reason::Held,
            Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => Reason::Dependency,
            Obstacle::BeginTime => Reason::BeginTime,
            Obstacle::Pass(Wait::Resources) => Reason::Resources,
            Obstacle::Pass(Wait::Priority { .. }) => Reason::Priority,
            Obstacle::Pass(Wait::Unavailable) => Reason::NodeUnavailable,
            Obstacle::Pass(Wait::Throttle(_)) => Reason::Limit,
        }
    }
}

impl Survey<'_> {
    /// The reason for a record's first job.
    pub fn reason(&self, job: &Job) -> Option<Reason> {
        self.obstacle(job).map(Obstacle::reason)
    }

    /// `None` if the job is not pending, or is about to start.
    fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        let starts = self.outcome.board.started.iter().any(|(_, holding)| holding.job == job.id);
        if job.status != Status::Pending || starts {
            None
        } else if job.hold.is_some() {
            Some(Obstacle::Hold)
        } else if !job.awaits.conditions.is_empty() {
            Some(Obstacle::Dependency)
        } else if job.not_before.is_some() {
            Some(Obstacle::BeginTime)
        } else if job.awaits.singleton && self.state.jobs.namesakes(job).any(|o| o.excludes(job)) {
            Some(Obstacle::Pass(Wait::Singleton))
        } else {
            let wait = self.waits.get(&QueueKey::of(job)?);
            Some(Obstacle::Pass(wait.copied().unwrap_or(Wait::Singleton)))
        }
    }
}

impl State {
    pub fn survey(&self, now: Time) -> Survey<'_> {
        let outcome = pass(self, now);
        let waits = outcome.waits.iter().rev().fold(BTreeMap::new(), |mut waits, &(key, wait)| {
            waits.insert(key, wait);
            waits
        });
        Survey { state: self, outcome, waits }
    }

    /// For a whole array, the answer for its next task.
    pub fn why(&self, cx: Context, wanted: JobRef) -> Result<Why, Refusal> {
        let job = self.representative(cx, wanted)?;
        let survey = self.survey(cx.now);
        let Some(obstacle) = survey.obstacle(&job) else {
            return Ok(Why { text: text::not_waiting(&job, cx.now), ..Why::default() });
        };
        let blocked_by = blockers::of(self, cx, &job, obstacle);
        let estimate = forecast::start_of(self, cx, &job);
        let limit = match obstacle {
            Obstacle::Pass(Wait::Throttle(running)) => job.task.map(|task| LimitUse {
                scope: format!("array {}", task.array),
                resource: "running".into(),
                used: running.into(),
                max: task.throttle.unwrap_or(running).into(),
            }),
            _ => None,
        };
        Ok(Why {
            reason: Some(obstacle.reason()),
            text: text::waiting(&survey, cx.now, &job, obstacle, &blocked_by, estimate),
            blocked_by,
            limit,
            estimated_start: estimate.ok().map(Time::secs),
        })
    }

    /// The job itself; of an array, the first task that waits, else runs, else did not complete.
    pub fn representative(&self, cx: Context, wanted: JobRef) -> Result<Job, Refusal> {
        let records = self.find(cx, wanted)?;
        let urgency = |job: &&Job| match job.status {
            Status::Pending => 0,
            Status::Running(_) => 1,
            Status::Ended(_) if job.state() != crate::job::JobState::Completed => 2,
            Status::Ended(_) => 3,
        };
        let record = records.iter().min_by_key(urgency).ok_or(Refusal::UnknownJob(wanted))?;
        Ok(record.slice(0, 1))
    }
}

//! Why a job waits. Every answer comes from the scheduler itself: the reason from a pass, the
//! jobs in the way from passes without them, and the estimate from running it forward.

mod blockers;
mod codes;
pub(crate) mod forecast;
mod impossible;
mod remote;
mod rules;
mod sooner;
mod text;

pub(crate) use codes::{limit_code, shortage};
pub use forecast::Forecasts;
pub(crate) use impossible::{confinement, impossible, kept_off_by_folder, out_of_use};
pub(crate) use rules::describe_limit;

use core::cell::Cell;

use crate::job::{Job, JobId, JobRef, Refusal, Spec, Status};
use crate::prelude::*;
use crate::schedule::fit::PlacementRequest;
use crate::schedule::order::QueueOrder;
use crate::schedule::queue::QueueKey;
use crate::schedule::{Outcome, Reserved, Verdict, Wait, pass};
use crate::state::{Context, State};
use crate::units::{Figure, Time};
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
    /// Going by time limits.
    pub estimated_start: Option<u64>,
    /// Going by each user's past runs.
    pub likely_start: Option<u64>,
    /// Options for `rota update`, each of which would start it now.
    pub sooner: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitUse {
    pub scope: String,
    pub resource: String,
    pub used: Figure,
    pub max: Figure,
    /// `total`, `per_user` or `per_job`.
    pub per: String,
    /// Where it is set.
    pub place: String,
    /// The jobs that count towards it.
    pub jobs: Vec<JobId>,
}

/// What keeps one pending job waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Hold,
    Dependency,
    BeginTime,
    Preempting,
    /// Another cluster.
    Remote(Reason),
    Pass(Wait),
}

/// One pass's verdict on every pending job.
pub struct Survey<'a> {
    state: &'a State,
    outcome: Outcome<'a>,
    pub(crate) reserved: Vec<Reserved>,
    /// The first verdict on each queue.
    verdicts: BTreeMap<&'a QueueKey, Verdict<'a>>,
    /// In each partition, the first job that waits for resources.
    first_short: BTreeMap<&'a Name, JobId>,
    /// Of the last job that stood in line with nothing but its spec, as a sweep's all do.
    last: Cell<Option<(Arc<Spec>, Wait)>>,
}

impl Obstacle {
    fn reason(self) -> Reason {
        match self {
            Obstacle::Hold => Reason::Held,
            Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => Reason::Dependency,
            Obstacle::BeginTime => Reason::BeginTime,
            Obstacle::Pass(Wait::Resources) => Reason::Resources,
            Obstacle::Pass(Wait::Priority { .. } | Wait::LimitReserved { .. }) => Reason::Priority,
            Obstacle::Pass(Wait::Unavailable) => Reason::NodeUnavailable,
            Obstacle::Pass(Wait::Throttle(_) | Wait::Limit(_)) => Reason::Limit,
            Obstacle::Preempting => Reason::Preempting,
            Obstacle::Remote(reason) => reason,
        }
    }
}

impl<'a> Survey<'a> {
    /// The reason for a record's first job.
    pub fn reason(&self, job: &Job) -> Option<Reason> {
        self.obstacle(job).map(Obstacle::reason)
    }

    /// `None` if the job is not pending, or is about to start.
    fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        let starts = self.outcome.board.started.iter().any(|(_, holding)| holding.job == job.id);
        if job.status != Status::Pending || starts {
            None
        } else if self.outcome.board.claims.iter().any(|claim| claim.holding.job == job.id) {
            Some(Obstacle::Preempting)
        } else if let Some(sent) = &job.sent {
            Some(Obstacle::Remote(remote::reason(self.state, job, &sent.partition)))
        } else if job.hold.is_some() {
            Some(Obstacle::Hold)
        } else if !job.awaits.conditions.is_empty() {
            Some(Obstacle::Dependency)
        } else if job.not_before.is_some() {
            Some(Obstacle::BeginTime)
        } else if job.awaits.singleton && self.state.jobs.namesakes(job).any(|o| o.excludes(job)) {
            Some(Obstacle::Pass(Wait::Singleton))
        } else if job.task.is_some()
            || job.promotion.is_some()
            || job.awaits.singleton
            || job.claim.is_some()
        {
            self.obstacle_in_line(job)
        } else {
            let known = self.last.take().filter(|(spec, _)| Arc::ptr_eq(spec, &job.spec));
            let obstacle =
                known.map(|(_, wait)| Obstacle::Pass(wait)).or_else(|| self.obstacle_in_line(job));
            if let Some(Obstacle::Pass(wait)) = obstacle {
                self.last.set(Some((job.spec.clone(), wait)));
            }
            obstacle
        }
    }

    fn obstacle_in_line(&self, job: &Job) -> Option<Obstacle> {
        let verdict = self.verdicts.get(&QueueKey::of(job)?);
        let wait = verdict.map_or(Wait::Singleton, |verdict| verdict.wait);
        let has_no_home = || self.state.viable(&job.spec).is_ok_and(|wants| wants.is_empty());
        match self.state.exit_for(&job.spec) {
            Some(exit) if !matches!(wait, Wait::Throttle(_)) && has_no_home() => {
                Some(Obstacle::Remote(remote::reason(self.state, job, &exit.partition.name)))
            }
            _ => Some(Obstacle::Pass(wait)),
        }
    }

    /// The job's terms where it came closest to starting.
    fn want(&self, job: &Job) -> Option<&PlacementRequest<'a>> {
        self.verdicts.get(&QueueKey::of(job)?)?.want.as_ref()
    }

    fn limit_use(&self, job: &Job, obstacle: Obstacle) -> Option<LimitUse> {
        match obstacle {
            Obstacle::Pass(Wait::Throttle(running)) => job.task.map(|task| LimitUse {
                scope: format!("array {}", task.array),
                resource: "running".into(),
                used: Figure::whole(running),
                max: Figure::whole(task.throttle.unwrap_or(running)),
                per: "total".into(),
                place: "--array".into(),
                jobs: self.state.jobs.running_tasks(task).collect(),
            }),
            Obstacle::Pass(Wait::Limit(breach)) => {
                let limit = &self.state.config.limits[breach.limit];
                Some(LimitUse {
                    scope: limit.scope.to_string(),
                    resource: limit.resource.to_string(),
                    used: limit.resource.figure(breach.used),
                    max: limit.resource.figure(breach.max),
                    per: limit.per.to_string(),
                    place: limit.bound(&job.spec.user)?.place.clone(),
                    jobs: blockers::counted_by(&self.outcome.board, breach, job),
                })
            }
            _ => None,
        }
    }
}

impl State {
    pub fn survey(&self, now: Time) -> Survey<'_> {
        let ((mut outcome, reserved), mut verdicts) = (pass(self, now), BTreeMap::new());
        let mut first_short = BTreeMap::new();
        for (key, mut verdict) in core::mem::take(&mut outcome.verdicts) {
            if matches!(verdict.wait, Wait::Limit(_) | Wait::Throttle(_))
                && self
                    .jobs
                    .queues
                    .members(key)
                    .next()
                    .is_some_and(|head| self.lacks_nodes(head, now))
            {
                verdict.wait = Wait::Unavailable;
            }
            if let Some((want, head)) = verdict
                .want
                .as_ref()
                .filter(|_| verdict.wait == Wait::Resources)
                .zip(self.jobs.queues.members(key).next())
            {
                first_short.entry(&want.partition.name).or_insert(head);
            }
            verdicts.entry(key).or_insert(verdict);
        }
        Survey { state: self, outcome, reserved, verdicts, first_short, last: Cell::new(None) }
    }

    /// Whether it could not start even if nothing ran. A limit is then not what it waits for.
    fn lacks_nodes(&self, record: JobId, now: Time) -> bool {
        let (cluster, spec) = (&self.jobs.cluster, &self.jobs.record(record).spec);
        self.viable(spec).is_ok_and(|wants| {
            !wants.is_empty() && wants.iter().all(|want| out_of_use(cluster, want, now).is_some())
        })
    }

    /// The records that could start, in the order in which they would if each did in its turn.
    pub fn turn_order(&self, now: Time) -> Vec<JobId> {
        // Beyond these, the order is no longer revised after each turn.
        const EXACT_TURNS: usize = 200;
        let (mut line, mut order) = (QueueOrder::new(self, now), Vec::new());
        line.admit(|_| true);
        while let Some(turn) = line.next() {
            order.push(turn.job.id);
            if order.len() <= EXACT_TURNS {
                line.count_start(&turn.job.spec, false);
            }
            line.skip_record(turn);
        }
        order
    }

    /// For a whole array, the answer for its next task.
    pub fn why(&self, cx: Context, wanted: JobRef) -> Result<Why, Refusal> {
        self.survey(cx.now).why(cx, wanted, &mut Forecasts::default())
    }

    /// For refusing `--immediate`, which keeps the scheduler. The full answer takes several copies
    /// of the state, so a large cluster or a long queue gives only the cause.
    pub(crate) fn why_not_now(&self, cx: Context, wanted: JobRef) -> Result<String, Refusal> {
        const MAX_NODES: usize = 128;
        const MAX_JOBS: u32 = 100;
        let (job, mut survey) = (self.representative(cx, wanted)?, self.survey(cx.now));
        // A job that is refused reserves nothing.
        survey.reserved.clear();
        let mut counts = self.jobs.all().map(|job| job.count);
        let is_short = counts.try_fold(MAX_JOBS, u32::checked_sub).is_some();
        match survey.obstacle(&job) {
            Some(obstacle) if self.jobs.cluster.nodes.len() > MAX_NODES || !is_short => {
                let why = Why { limit: survey.limit_use(&job, obstacle), ..Why::default() };
                let unknown = (Err(forecast::Unknown::Never), None);
                Ok(text::waiting(&survey, cx.now, &job, obstacle, &why, unknown))
            }
            _ => Ok(survey.why(cx, wanted, &mut Forecasts::default())?.text),
        }
    }

    /// The job itself; of an array, the task that is next to start, else the first that runs, else did not complete.
    pub fn representative(&self, cx: Context, wanted: JobRef) -> Result<Job, Refusal> {
        let records = self.find(cx, wanted)?;
        let urgency = |job: &&Job| match job.status {
            Status::Pending => (0, job.hold.is_some(), job.place),
            Status::Running(_) => (1, false, 0),
            Status::Ended(_) if job.state() != crate::job::JobState::Completed => (2, false, 0),
            Status::Ended(_) => (3, false, 0),
        };
        let record = records.iter().min_by_key(urgency).ok_or(Refusal::UnknownJob(wanted))?;
        Ok(record.slice(0, 1))
    }
}

impl Survey<'_> {
    /// As [`State::why`], for many who ask about one state.
    pub fn why(
        &self,
        cx: Context,
        wanted: JobRef,
        forecasts: &mut Forecasts,
    ) -> Result<Why, Refusal> {
        let state = self.state;
        let job = state.representative(cx, wanted)?;
        let Some(obstacle) = self.obstacle(&job) else {
            return Ok(Why { text: text::not_waiting(state, &job, cx.now), ..Why::default() });
        };
        if let Obstacle::Remote(reason) = obstacle {
            return Ok(remote::why(state, cx.now, &job, reason));
        }
        // New rules or less hardware can leave a job that no wait will help.
        let stranded =
            state.viable(&job.spec).err().filter(|_| matches!(obstacle, Obstacle::Pass(_)));
        if let Some(cause) = stranded {
            let (limit, sooner) =
                (self.limit_use(&job, obstacle), sooner::options(state, cx.now, &job, obstacle));
            let missing = text::missing_cards(state).filter(|_| job.request().gpus > 0);
            let missing = missing.unwrap_or_default();
            let text = format!(
                "It can never start as things are: {cause}. {missing}Change it with `rota update`, or cancel it."
            );
            return Ok(Why {
                reason: Some(obstacle.reason()),
                text,
                limit,
                sooner,
                ..Why::default()
            });
        }
        let estimate = forecasts.start_of(state, cx, &job);
        let likely = forecasts.likely_start_of(state, cx, &job);
        let why = Why {
            reason: Some(obstacle.reason()),
            text: String::new(),
            blocked_by: blockers::of(state, cx, &job, obstacle),
            limit: self.limit_use(&job, obstacle),
            estimated_start: estimate.ok().map(Time::secs),
            likely_start: likely.map(Time::secs),
            sooner: sooner::options(state, cx.now, &job, obstacle),
        };
        Ok(Why {
            text: text::waiting(self, cx.now, &job, obstacle, &why, (estimate, likely))
                + &remote::other_ways(state, cx, &job),
            ..why
        })
    }
}

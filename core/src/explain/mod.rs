//! Why a job waits. Every answer comes from the scheduler itself: the reason from a pass, the
//! jobs in the way from passes without them, and the estimate from running it forward.

mod blockers;
mod bookings;
mod codes;
mod hint;
mod out_of_memory;
mod remote;
mod rules;
mod sooner;
mod text;

pub use crate::forecast::Forecasts;
pub use hint::hint_for;

use core::cell::Cell;

use crate::command::Caller;
use crate::forecast::Unknown;
use crate::forward::route_for;
use crate::job::{Job, JobId, JobOptions, JobRef, Refusal, Spec, Status};
use crate::prelude::*;
use crate::schedule::{Blocked, Outcome, PlacementRequest, QueueKey, Reserved, Wait, full_pass};
use crate::state::{Context, State};
use crate::units::{Figure, Time};
use crate::words::worded_enum;

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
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
#[cfg_attr(test, derive(ts_rs::TS))]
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
#[cfg_attr(test, derive(ts_rs::TS))]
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
    /// For a budget, when its next period begins.
    pub renews: Option<u64>,
}

/// What keeps one pending job waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Hold,
    Detached,
    Dependency,
    BeginTime,
    Preempting,
    /// Another cluster.
    Remote(Reason),
    Pass(Wait),
}

/// One pass's reasons for all pending jobs.
pub struct Survey<'a> {
    state: &'a State,
    outcome: Outcome<'a>,
    pub(crate) reserved: Vec<Reserved>,
    /// For each queue, why its first job waits.
    blocked_queues: BTreeMap<&'a QueueKey, Blocked<'a>>,
    /// The queues whose jobs no node of the lab could run, even if all were in order.
    impossible: BTreeSet<&'a QueueKey>,
    /// In each partition, the first job that waits for resources.
    first_short: BTreeMap<&'a Name, JobId>,
    /// The wait of the last job that was queued by nothing but its spec, which a sweep's jobs all
    /// share.
    last: Cell<Option<(Arc<Spec>, Wait)>>,
}

impl Obstacle {
    fn reason(self) -> Reason {
        match self {
            Obstacle::Hold | Obstacle::Detached => Reason::Held,
            Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => Reason::Dependency,
            Obstacle::BeginTime | Obstacle::Pass(Wait::Booking) => Reason::BeginTime,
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

    /// One for each node of the job's reservation.
    fn reservations(&self, job: &Job) -> impl Iterator<Item = &Reserved> {
        let id = job.id;
        self.reserved.iter().filter(move |reserved| reserved.job == id)
    }

    fn has_reserved(&self, job: &Job, node: usize) -> bool {
        self.reservations(job).any(|reserved| reserved.node == node)
    }

    fn can_never_start(&self, job: &Job) -> bool {
        !self.impossible.is_empty()
            && QueueKey::of(job).is_some_and(|key| self.impossible.contains(&key))
    }

    /// `None` if the job is not pending, or is about to start.
    fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        if job.status != Status::Pending || self.outcome.snapshot.starts(job.id) {
            None
        } else if self.outcome.snapshot.claims.iter().any(|claim| claim.holding.job == job.id) {
            Some(Obstacle::Preempting)
        } else if let Some(sent) = &job.sent {
            Some(Obstacle::Remote(remote::reason(self.state, job, &sent.partition)))
        } else if job.hold.is_some() {
            Some(Obstacle::Hold)
        } else if job.detached.is_some() {
            Some(Obstacle::Detached)
        } else if !job.awaits.conditions.is_empty() {
            Some(Obstacle::Dependency)
        } else if job.not_before.is_some() {
            Some(Obstacle::BeginTime)
        } else if self.state.jobs().is_blocked_singleton(job) {
            Some(Obstacle::Pass(Wait::Singleton))
        } else if job.task.is_some()
            || job.promotion.is_some()
            || job.awaits.singleton
            || job.claim.is_some()
        {
            self.obstacle_in_queue(job)
        } else {
            let known = self.last.take().filter(|(spec, _)| Arc::ptr_eq(spec, &job.spec));
            let obstacle =
                known.map(|(_, wait)| Obstacle::Pass(wait)).or_else(|| self.obstacle_in_queue(job));
            if let Some(Obstacle::Pass(wait)) = obstacle {
                self.last.set(Some((job.spec.clone(), wait)));
            }
            obstacle
        }
    }

    fn obstacle_in_queue(&self, job: &Job) -> Option<Obstacle> {
        let blocked = self.blocked_queues.get(&QueueKey::of(job)?);
        let wait = blocked.map_or(Wait::Singleton, |blocked| blocked.wait);
        let has_no_home =
            || self.state.viable(&job.spec).is_ok_and(|placements| placements.is_empty());
        match route_for(self.state.config(), &job.spec) {
            Some(route) if !matches!(wait, Wait::Throttle(_)) && has_no_home() => {
                Some(Obstacle::Remote(remote::reason(self.state, job, &route.partition.name)))
            }
            _ => Some(Obstacle::Pass(wait)),
        }
    }

    /// The job's terms where it came closest to starting.
    fn placement(&self, job: &Job) -> Option<&PlacementRequest<'a>> {
        self.blocked_queues.get(&QueueKey::of(job)?)?.placement.as_ref()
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
                jobs: self.state.jobs().running_tasks(task).collect(),
                renews: None,
            }),
            Obstacle::Pass(Wait::Limit(breach)) => {
                let limit = &self.state.config().limits[breach.limit];
                Some(LimitUse {
                    scope: limit.scope.to_string(),
                    resource: limit.resource.to_string(),
                    used: limit.resource.figure(breach.used),
                    max: limit.resource.figure(breach.max),
                    per: limit.per.to_string(),
                    place: limit.bound(&job.spec.user)?.place.clone(),
                    jobs: blockers::counted_by(&self.outcome.snapshot, breach, job),
                    renews: breach
                        .is_of_budget(self.state.config())
                        .then(|| self.outcome.snapshot.budgets.renewal.secs()),
                })
            }
            _ => None,
        }
    }
}

/// Runs one pass, for the reasons of all pending jobs.
pub fn survey(state: &State, now: Time) -> Survey<'_> {
    let (mut outcome, reserved) = full_pass(state.inputs(), now);
    let mut blocked_queues = BTreeMap::new();
    let mut impossible = BTreeSet::new();
    let mut first_short = BTreeMap::new();
    for (key, mut blocked) in core::mem::take(&mut outcome.blocked_queues) {
        let head = || state.jobs().queues().members(key).next();
        if matches!(blocked.wait, Wait::Limit(_) | Wait::Throttle(_))
            && head().is_some_and(|head| lacks_nodes(state, head, now))
        {
            blocked.wait = Wait::Unavailable;
        }
        if matches!(blocked.wait, Wait::Unavailable | Wait::Booking)
            && head().is_some_and(|head| is_impossible(state, state.jobs().record(head)))
        {
            blocked.wait = Wait::Unavailable;
            impossible.insert(key);
        }
        if let Blocked { wait: Wait::Resources, placement: Some(placement) } = &blocked
            && let Some(head) = head()
        {
            first_short.entry(&placement.partition.name).or_insert(head);
        }
        blocked_queues.entry(key).or_insert(blocked);
    }
    let last = Cell::new(None);
    Survey { state, outcome, reserved, blocked_queues, impossible, first_short, last }
}

/// Whether the rules and nodes leave the job no place. A repair may bring back a missing card.
fn is_impossible(state: &State, job: &Job) -> bool {
    state.viable(&job.spec).is_err()
        && (job.request().gpus == 0 || text::missing_cards(state).is_none())
}

/// Whether the job could not start even if nothing ran. A limit is then not what it waits for.
fn lacks_nodes(state: &State, record: JobId, now: Time) -> bool {
    let placements = state.viable(&state.jobs().record(record).spec).unwrap_or_default();
    let nodes = &state.cluster().nodes;
    !placements.is_empty()
        && !placements.iter().any(|one| one.heeding_bookings().fits_when_idle(nodes, now))
}

/// Why a job waits. For a whole array, the answer is that for its next task.
pub fn why(state: &State, cx: Context, wanted: JobRef) -> Result<Why, Refusal> {
    survey(state, cx.now).why(cx, wanted, &mut Forecasts::default())
}

/// The text for refusing `--immediate`, which [`State::submit`] asks for while it holds up the
/// scheduler. The full answer takes several copies of the state, so a large cluster or a long queue
/// gives only the cause.
pub fn why_not_now(state: &State, cx: Context, wanted: JobRef) -> Result<String, Refusal> {
    const MAX_NODES: usize = 128;
    const MAX_JOBS: u32 = 100;
    let job = state.representative(cx, wanted)?;
    let mut survey = survey(state, cx.now);
    // A job that is refused reserves nothing.
    survey.reserved.clear();
    let mut counts = state.live_jobs().map(|job| job.count);
    let is_short = counts.try_fold(MAX_JOBS, u32::checked_sub).is_some();
    match survey.obstacle(&job) {
        Some(obstacle) if state.cluster().nodes.len() > MAX_NODES || !is_short => {
            let why = Why { limit: survey.limit_use(&job, obstacle), ..Why::default() };
            let unknown = (Err(Unknown::Never), None);
            Ok(text::waiting(&survey, cx.now, &job, obstacle, &why, unknown))
        }
        _ => Ok(survey.why(cx, wanted, &mut Forecasts::default())?.text),
    }
}

/// What would become of a job: its record after a pass, and why it would wait. Nothing is changed.
pub fn try_submit(
    state: &State,
    cx: Context,
    caller: &Caller,
    options: &JobOptions,
) -> Result<(Job, Why), Refusal> {
    let mut trial = state.clone();
    let id = trial.submit(cx, caller, options, why_not_now)?.id.into();
    trial.schedule(cx);
    Ok((trial.representative(cx, id)?, why(&trial, cx, id)?))
}

impl Survey<'_> {
    /// As [`why`], for many who ask about one state.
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
        let mut why = Why {
            reason: Some(obstacle.reason()),
            limit: self.limit_use(&job, obstacle),
            sooner: sooner::options(state, cx.now, &job, obstacle),
            ..Why::default()
        };
        // New rules or less hardware can leave a job that no wait will help.
        if let Obstacle::Pass(_) = obstacle
            && let Err(cause) = state.viable(&job.spec)
        {
            let missing = if job.request().gpus > 0 { text::missing_cards(state) } else { None };
            let missing = missing.unwrap_or_default();
            why.text = format!(
                "It can never start as things are: {cause}. {missing}Change it with `rota update`, or cancel it."
            );
            return Ok(why);
        }
        let estimate = forecasts.start_of(state, cx, &job);
        let likely = forecasts.likely_start_of(state, cx, &job);
        why.blocked_by = blockers::of(state, cx, &job, obstacle);
        why.estimated_start = estimate.ok().map(Time::secs);
        why.likely_start = likely.map(Time::secs);
        why.text = text::waiting(self, cx.now, &job, obstacle, &why, (estimate, likely))
            + &remote::other_ways(state, cx, &job);
        Ok(why)
    }
}

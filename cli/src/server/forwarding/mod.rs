//! When to call another cluster, and for whom. One call serves all of a user's jobs there.
//!
//! A job is sent only while the cluster answers its user, so until then it can still be changed,
//! cancelled at once, or started here.

mod output;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_core::forecast;
use rota_core::job::{Job, JobId, RemoteStatus, RemoteSubmission};
use rota_core::units::Time;
use rota_core::words::Name;
use tracing::{info, warn};

use super::folders;
use super::message::Message;
use super::shared::Shared;
use crate::forward::answer::Answer;
use crate::forward::script::{self, RemoteJob, Script, quoted};
use crate::forward::snapshot::Delivery;
use crate::forward::{CallOutput, Route};
use crate::snapshot::objects::Objects;

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// An answer this recent shows that the cluster is there.
const FRESH: Duration = Duration::from_millis(500);
/// A call submits no more than this, so that it ends well within its time.
const MAX_SUBMISSIONS: usize = 20;
const MAX_SCRIPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Forwarding {
    pollers: BTreeMap<Login, Poller>,
    /// Each user's newest job, which has their newest credentials.
    newest: BTreeMap<Name, JobId>,
    /// The state's revision when the core was last asked which jobs leave.
    asked_at_revision: u64,
    /// Asking can take a forecast, so it gets at most a tenth of the time.
    rests_until: Option<Instant>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Login {
    user: Name,
    partition: Name,
}

/// The calls that are made under one login.
struct Poller {
    /// A job that would leave if the cluster answered.
    waiting: Option<JobId>,
    /// The cluster has answered since that job began to wait.
    is_cleared: bool,
    /// When the last call ended, and why it failed if it did.
    last: Option<(Instant, Option<String>)>,
    pause: Duration,
    next_call: Instant,
    is_busy: bool,
}

/// One call to a cluster, as it comes back to the engine.
pub struct Call {
    login: Login,
    asked: Vec<AskedJob>,
    /// The snapshots that must be there first, by their arrays or jobs.
    deliveries: BTreeMap<JobId, Delivery>,
    output: CallOutput,
}

/// A job that a call asks about, with what was known of it.
struct AskedJob {
    job: JobId,
    since: Time,
    token: String,
    id: Option<u64>,
    /// Why the job cannot be put to the cluster at all.
    refusal: Option<String>,
}

impl Forwarding {
    pub fn next_wake(&self, shared: &Shared) -> Option<Instant> {
        let idle = self.pollers.values().filter(|poller| !poller.is_busy);
        let is_stale = self.asked_at_revision != shared.revision();
        let next_asking = is_stale.then(|| self.rests_until.unwrap_or_else(Instant::now));
        idle.map(|poller| poller.next_call).chain(next_asking).min()
    }

    /// Someone has asked about this job, and may just have logged in.
    pub fn retry_for(&mut self, job: &Job) {
        for (login, poller) in &mut self.pollers {
            if login.user == job.spec.user && poller.error().is_some() {
                poller.hurry();
            }
        }
    }

    /// Marks as sent the jobs that leave now. Call it before the turn's pass and commit.
    pub fn send_departures(&mut self, shared: &mut Shared) {
        let began = Instant::now();
        let is_resting = self.rests_until.is_some_and(|until| began < until);
        if self.asked_at_revision == shared.revision() || is_resting {
            return;
        }
        let is_paused = shared.paused().is_some();
        let departures =
            if is_paused { Vec::new() } else { forecast::departures(shared.state(), shared.cx()) };
        for poller in self.pollers.values_mut() {
            let is_fresh = poller.last.as_ref().is_some_and(|(at, _)| began < *at + FRESH);
            poller.is_cleared = poller.error().is_none() && (is_fresh || poller.is_cleared);
            poller.waiting = None;
        }
        self.asked_at_revision = shared.revision();
        self.rests_until = Some(began + began.elapsed() * 10);
        for departure in departures {
            let (user, partition) = (departure.user.clone(), departure.partition.clone());
            let poller = self.pollers.entry(Login { user, partition }).or_insert_with(Poller::new);
            if poller.error().is_none() {
                poller.hurry();
            }
            if poller.is_cleared {
                shared.change(|state, cx| state.send(cx, &departure));
            } else {
                poller.waiting = Some(departure.job);
            }
        }
        for poller in self.pollers.values_mut() {
            poller.is_cleared = false;
        }
    }

    /// Begins the calls that are due. Call it once the turn is committed.
    pub fn call_clusters(&mut self, shared: &mut Shared, changed: &[Job]) {
        if !shared.config().forwards() {
            *self = Forwarding { asked_at_revision: shared.revision(), ..Forwarding::default() };
            return;
        }
        let mut pollers = std::mem::take(&mut self.pollers);
        let mut away: BTreeMap<Login, Vec<&Job>> = BTreeMap::new();
        for job in shared.state().sent_jobs() {
            if let Some(login) = Login::of(job) {
                away.entry(login).or_default().push(job);
            }
        }
        for login in away.keys() {
            pollers.entry(login.clone()).or_insert_with(Poller::new);
        }
        for job in changed {
            if !job.spec.is_confined {
                let newest = self.newest.entry(job.spec.user.clone()).or_insert(job.origin());
                *newest = job.origin().max(*newest);
            }
            if job.sent.as_ref().is_some_and(|sent| sent.withdrawn.is_some())
                && let Some(poller) = Login::of(job).and_then(|login| pollers.get_mut(&login))
            {
                poller.hurry();
            }
        }
        let mut unused = Vec::new();
        for (login, poller) in &mut pollers {
            if poller.is_busy || poller.next_call > Instant::now() {
                continue;
            }
            let jobs = away.get(login).map_or(&[][..], Vec::as_slice);
            let waiting = poller.waiting.and_then(|id| shared.state().live_job(id));
            if let Some(newest) = waiting.or(jobs.last().copied()) {
                poller.is_busy = true;
                poller.next_call = Instant::now() + Duration::from_secs(24 * 3600);
                self.call(shared, login.clone(), newest, jobs);
            } else {
                unused.push(login.clone());
            }
        }
        for login @ Login { user, partition } in &unused {
            pollers.remove(login);
            shared.change_without_pass(|state, _| state.set_cluster_error(user, partition, None));
        }
        self.pollers = pollers;
    }

    fn call(&self, shared: &Shared, login: Login, newest: &Job, jobs: &[&Job]) {
        let route = self.route(shared, newest, &login.partition);
        let mut call = Call {
            login,
            asked: Vec::new(),
            deliveries: BTreeMap::new(),
            output: CallOutput::default(),
        };
        let prepared = route.and_then(|route| Ok((route, call.write_script(shared, jobs)?)));
        let inbox = shared.inbox.clone();
        tokio::spawn(async move {
            match prepared {
                Ok((route, (purpose, mut script))) => {
                    for delivery in std::mem::take(&mut call.deliveries).into_values() {
                        if let Err(why) = delivery.send(&route).await {
                            script
                                .splice(..0, [&b"undelivered="[..], &quoted(why), b"\n"].concat());
                        }
                    }
                    call.output = route.call(purpose, script).await
                }
                // An empty output has no news of any job.
                Err(why) => call.output.error = format!("{why:#}"),
            }
            inbox.send(Message::ClusterAnswered(call.into()))
        });
    }

    pub fn take_answer(&mut self, shared: &mut Shared, call: Call) {
        for asked in &call.asked {
            let Some(status) = asked.refusal.clone().map(RemoteStatus::Refused) else { continue };
            shared
                .change(|state, cx| state.apply_remote_status(cx, asked.job, asked.since, status));
        }
        let answer = Answer::read(&call.output.bytes, shared.now);
        let progress = |job: &Job| (job.state(), job.sent.as_ref().map(|sent| sent.id));
        let mut has_moved = false;
        for AskedJob { job, since, token, id, .. } in call.asked {
            let Some(status) = answer.status_of(&token, id) else { continue };
            let before = shared.state().live_job(job).map(progress);
            shared.change(|state, cx| state.apply_remote_status(cx, job, since, status));
            let after = shared.state().live_job(job);
            if before != after.map(progress) {
                has_moved = true;
                if let Some(job) = after
                    && job.current_run().is_some()
                {
                    shared.outbox.started.push(job.clone());
                }
            }
        }
        let Login { user, partition } = &call.login;
        let error = (!answer.is_whole).then_some(call.output.error);
        shared.change(|state, _| state.set_cluster_error(user, partition, error.clone()));
        let Some(poller) = self.pollers.get_mut(&call.login) else { return };
        match (poller.error(), &error) {
            (None, Some(why)) => warn!("{partition} cannot be reached as {user}: {why}"),
            (Some(_), None) => info!("{partition} answers {user} again"),
            _ => {}
        }
        let poll = shared.config().forward(partition).map_or(MIN_PAUSE, |to| to.poll.into());
        poller.end_call(error, has_moved, poll);
    }

    fn route(&self, shared: &Shared, job: &Job, partition: &str) -> Result<Route> {
        let forward =
            shared.config().forward(partition).context("the partition no longer forwards")?;
        let submission = shared.store.submission(job.origin())?;
        let user = folders::needs(shared, job, &submission, &shared.own_name);
        let (mut environment, _) = shared.store.contents(job.origin())?;
        if let Some(&newest) = self.newest.get(&job.spec.user)
            && let Ok((newer, _)) = shared.store.contents(newest)
        {
            environment.extend(newer);
        }
        Ok(Route::new(forward.via.clone(), user, environment))
    }
}

impl Login {
    fn of(job: &Job) -> Option<Login> {
        Some(Login { user: job.spec.user.clone(), partition: job.sent.as_ref()?.partition.clone() })
    }
}

impl Poller {
    fn new() -> Poller {
        let (pause, next_call) = (MIN_PAUSE, Instant::now());
        Poller { waiting: None, is_cleared: false, last: None, pause, next_call, is_busy: false }
    }

    fn error(&self) -> Option<&String> {
        self.last.as_ref()?.1.as_ref()
    }

    fn hurry(&mut self) {
        let soonest = match self.last {
            Some((failed_at, Some(_))) => failed_at + MIN_PAUSE,
            _ => Instant::now(),
        };
        self.next_call = self.next_call.min(soonest);
    }

    /// The pause grows while calls bring no news, up to `poll`, or twice that while they fail.
    fn end_call(&mut self, error: Option<String>, has_moved: bool, poll: Duration) {
        self.pause = match (&error, self.error()) {
            (Some(_), Some(_)) => (self.pause * 2).min(poll * 2),
            (None, None) if !has_moved && self.last.is_some() => (self.pause * 3 / 2).min(poll),
            _ => MIN_PAUSE,
        };
        // What came up during the call is not kept waiting, unless the call failed.
        let usual = Instant::now() + self.pause;
        self.next_call = if error.is_some() { usual } else { self.next_call.min(usual) };
        self.is_cleared = error.is_none() && self.waiting.is_some();
        self.is_busy = false;
        self.last = Some((Instant::now(), error));
    }
}

impl Call {
    /// Returns the call's purpose and its script, and notes the jobs that it asks about or refuses.
    fn write_script(&mut self, shared: &Shared, jobs: &[&Job]) -> Result<(&'static str, Vec<u8>)> {
        let forward = shared.config().forward(&self.login.partition);
        let forward = forward.context("the partition no longer forwards")?;
        let mut script = Script::new(forward);
        let mut purpose = "squeue";
        let mut all: Vec<_> =
            jobs.iter().filter_map(|&job| Some((job, job.sent.as_deref()?))).collect();
        // Jobs that were put off must not keep the others from their first try.
        all.sort_by_key(|(_, sent)| sent.reason.is_some());
        let cancelled = all.iter().filter_map(|(_, sent)| sent.withdrawn.as_ref().and(sent.id));
        let cancelled: Vec<_> = cancelled.map(|id| quoted(id.to_string())).collect();
        if !cancelled.is_empty() {
            script.line("scancel", cancelled);
            purpose = "scancel";
        }
        script.line("look", []);
        let mut submitted = 0;
        for (job, sent) in all {
            let submission = shared.store.submission_for(job)?;
            let remote = RemoteJob { job, sent, submission: &submission, forward };
            let mut refusal = None;
            match sent.id {
                Some(id) => script
                    .line("track", remote.address().into_iter().chain([quoted(id.to_string())])),
                None if sent.withdrawn.is_some() => script.line("withdraw", remote.address()),
                None if submitted == MAX_SUBMISSIONS || script.len() > MAX_SCRIPT_BYTES => continue,
                None => match remote.submission(shared.store.contents(job.origin())?) {
                    Ok(words) => {
                        script.line("submit", words);
                        submitted += 1;
                        if let Some(snapshot) = submission.command.snapshot.clone() {
                            let objects = Objects::of(&shared.instance.state(), &job.spec.user);
                            let delivery = Delivery {
                                job: job.clone(),
                                snapshot,
                                forward: forward.clone(),
                                objects,
                            };
                            self.deliveries.insert(job.origin(), delivery);
                        }
                        purpose = "sbatch";
                    }
                    Err(why) => refusal = Some(why),
                },
            }
            let &RemoteSubmission { since, id, .. } = sent;
            let token = script::token(job, sent);
            self.asked.push(AskedJob { job: job.id, since, token, id, refusal });
        }
        script.line(if submitted > 0 { "report; tidy" } else { "report" }, []);
        Ok((purpose, script.finish()))
    }
}

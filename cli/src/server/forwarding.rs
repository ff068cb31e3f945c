//! When to call another cluster, and for whom. One call serves all of a user's jobs there.
//!
//! A job is sent only while the cluster answers its user, so until then it can still be changed,
//! cancelled at once, or started here.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_core::job::{Job, JobId, News};
use rota_core::units::Time;
use rota_core::words::Name;
use tracing::{info, warn};

use super::engine::{Engine, Event};
use crate::forward::answer::Answer;
use crate::forward::script::{self, Parcel, Script, quoted};
use crate::forward::{Route, Said};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// An answer this recent shows that the cluster is there.
const FRESH: Duration = Duration::from_millis(500);
/// A call submits no more than this, so that it ends well within its time.
const MAX_SUBMISSIONS: usize = 20;
const FULL_SCRIPT: usize = 4 << 20;

/// A user and a partition.
type Key = (Name, Name);

#[derive(Default)]
pub struct Forwarding {
    lines: BTreeMap<Key, Line>,
    /// Each user's newest job, which has their newest credentials.
    newest: BTreeMap<Name, JobId>,
    /// The state has changed since the core was last asked who leaves.
    pub is_stale: bool,
    /// That can take a forecast, so it gets at most a tenth of the time.
    rests_until: Option<Instant>,
}

struct Line {
    /// A job that would leave if the cluster answered.
    waiting: Option<JobId>,
    /// It has answered since that job began to wait.
    is_cleared: bool,
    /// When the last call ended, and why it failed if it did.
    last: Option<(Instant, Option<String>)>,
    pause: Duration,
    next_call: Instant,
    is_busy: bool,
}

/// A job that a call asks about, with what was known of it.
struct Asked {
    job: JobId,
    since: Time,
    token: String,
    id: Option<u64>,
}

impl Line {
    fn new() -> Line {
        Line {
            waiting: None,
            is_cleared: false,
            last: None,
            pause: SHORTEST_PAUSE,
            next_call: Instant::now(),
            is_busy: false,
        }
    }

    fn trouble(&self) -> Option<&String> {
        self.last.as_ref()?.1.as_ref()
    }

    fn hurry(&mut self) {
        let soonest = self
            .last
            .as_ref()
            .filter(|_| self.trouble().is_some())
            .map(|(at, _)| *at + SHORTEST_PAUSE);
        self.next_call = self.next_call.min(soonest.unwrap_or_else(Instant::now));
    }
}

impl Forwarding {
    pub fn next_wake(&self) -> Option<Instant> {
        let calls = self.lines.values().filter(|line| !line.is_busy).map(|line| line.next_call);
        calls.chain(self.is_stale.then(|| self.rests_until.unwrap_or_else(Instant::now))).min()
    }

    pub fn trouble(&self, key: &Key) -> Option<&String> {
        self.lines.get(key)?.trouble()
    }

    /// Someone has asked about this job, and may just have logged in.
    pub fn retry_for(&mut self, job: &Job) {
        let own = self
            .lines
            .iter_mut()
            .filter(|((user, _), line)| *user == job.spec.user && line.trouble().is_some());
        own.for_each(|(_, line)| line.hurry());
    }
}

impl Engine {
    /// Call it before the turn's pass and commit.
    pub(super) fn send_departures(&mut self) {
        let began = Instant::now();
        if !self.forwarding.is_stale
            || self.forwarding.rests_until.is_some_and(|until| began < until)
        {
            return;
        }
        let departures =
            if self.paused.is_some() { Vec::new() } else { self.state.departures(self.cx()) };
        for line in self.forwarding.lines.values_mut() {
            let is_fresh = line.last.as_ref().is_some_and(|(at, _)| began < *at + FRESH);
            line.is_cleared = line.trouble().is_none() && (is_fresh || line.is_cleared);
            line.waiting = None;
        }
        (self.forwarding.is_stale, self.forwarding.rests_until) =
            (false, Some(began + began.elapsed() * 10));
        for departure in departures {
            let line = self
                .forwarding
                .lines
                .entry((departure.user.clone(), departure.partition.clone()))
                .or_insert_with(Line::new);
            if line.trouble().is_none() {
                line.hurry();
            }
            if line.is_cleared {
                self.with_state(|state, cx| state.send(cx, &departure));
            } else {
                line.waiting = Some(departure.job);
            }
        }
        self.forwarding.lines.values_mut().for_each(|line| line.is_cleared = false);
    }

    /// Call it once the turn is committed.
    pub(super) fn call_clusters(&mut self, changed: &[Job]) {
        if !self.state.config().forwards() {
            return self.forwarding = Forwarding::default();
        }
        for job in changed.iter().filter(|job| !job.spec.is_confined) {
            let newest =
                self.forwarding.newest.entry(job.spec.user.clone()).or_insert(job.origin());
            *newest = job.origin().max(*newest);
        }
        let key_of =
            |job: &Job| Some((job.spec.user.clone(), job.sent.as_ref()?.partition.clone()));
        let mut away: BTreeMap<Key, Vec<&Job>> = BTreeMap::new();
        self.state
            .sent_jobs()
            .filter_map(|job| Some((key_of(job)?, job)))
            .for_each(|(key, job)| away.entry(key).or_default().push(job));
        let mut lines = std::mem::take(&mut self.forwarding.lines);
        for key in away.keys() {
            lines.entry(key.clone()).or_insert_with(Line::new);
        }
        for job in changed
            .iter()
            .filter(|job| job.sent.as_ref().is_some_and(|sent| sent.withdrawn.is_some()))
        {
            key_of(job).and_then(|key| lines.get_mut(&key)).into_iter().for_each(Line::hurry);
        }
        let mut unused = Vec::new();
        for (key, line) in
            lines.iter_mut().filter(|(_, line)| !line.is_busy && line.next_call <= Instant::now())
        {
            let jobs = away.get(key).map_or(&[][..], Vec::as_slice);
            match line.waiting.and_then(|id| self.state.live_job(id)).or(jobs.last().copied()) {
                Some(newest) => {
                    (line.is_busy, line.next_call) =
                        (true, Instant::now() + Duration::from_secs(24 * 3600));
                    self.call(key.clone(), newest, jobs);
                }
                None => unused.push(key.clone()),
            }
        }
        for key in unused {
            lines.remove(&key);
            self.state.set_trouble(&key.0, &key.1, None);
        }
        self.forwarding.lines = lines;
    }

    fn call(&self, key: Key, newest: &Job, jobs: &[&Job]) {
        let (mut refusals, inbox) = (Vec::new(), self.inbox.clone());
        let prepared = self
            .route(newest, &key.1)
            .and_then(|route| Ok((route, self.round(&key.1, jobs, &mut refusals)?)));
        tokio::spawn(async move {
            let (asked, said) = match prepared {
                Ok((route, (purpose, script, asked))) => (asked, route.call(purpose, script).await),
                Err(why) => {
                    (Vec::new(), Said { output: Vec::new(), complaint: format!("{why:#}") })
                }
            };
            inbox.send(Event::Resume(Box::new(move |engine, turn| {
                for (job, since, why) in refusals {
                    engine
                        .with_state(|state, cx| state.hear_of(cx, job, since, News::Refused(why)));
                }
                let started = engine.take_answer(&key, &asked, said);
                turn.starts
                    .extend(started.into_iter().filter(|_| engine.state.config().notify.is_some()));
                Ok(())
            })))
        });
    }

    /// `refusals` gets the jobs that cannot be put to the cluster at all.
    fn round(
        &self,
        partition: &str,
        jobs: &[&Job],
        refusals: &mut Vec<(JobId, Time, String)>,
    ) -> Result<(&'static str, Vec<u8>, Vec<Asked>)> {
        let forward =
            self.state.config().forward(partition).context("the partition no longer forwards")?;
        let (mut script, mut asked, mut submitted, mut purpose) =
            (Script::new(forward), Vec::new(), 0, "squeue");
        let mut all: Vec<_> =
            jobs.iter().filter_map(|&job| Some((job, job.sent.as_deref()?))).collect();
        // Those that were put off must not keep the others from their first try.
        all.sort_by_key(|(_, sent)| sent.reason.is_some());
        let cancelled: Vec<_> = all
            .iter()
            .filter_map(|(_, sent)| sent.withdrawn.as_ref().and(sent.id))
            .map(|id| quoted(id.to_string()))
            .collect();
        if !cancelled.is_empty() {
            script.line("scancel", cancelled);
            purpose = "scancel";
        }
        script.line("look", []);
        for (job, sent) in all {
            let submission = self.store.submission(job.origin())?;
            let parcel = Parcel { job, sent, submission: &submission, forward };
            match sent.id {
                Some(id) => script
                    .line("track", parcel.address().into_iter().chain([quoted(id.to_string())])),
                None if sent.withdrawn.is_some() => script.line("withdraw", parcel.address()),
                None if submitted == MAX_SUBMISSIONS || script.len() > FULL_SCRIPT => continue,
                None => match parcel.submission(self.store.contents(job.origin())?) {
                    Ok(words) => {
                        script.line("submit", words);
                        (submitted, purpose) = (submitted + 1, "sbatch");
                    }
                    Err(why) => refusals.push((job.id, sent.since, why)),
                },
            }
            asked.push(Asked {
                job: job.id,
                since: sent.since,
                token: script::token(job, sent),
                id: sent.id,
            });
        }
        script.line(if submitted > 0 { "report; tidy" } else { "report" }, []);
        Ok((purpose, script.finish(), asked))
    }

    /// Returns the jobs that have started.
    fn take_answer(
        &mut self,
        key @ (user, partition): &Key,
        asked: &[Asked],
        said: Said,
    ) -> Vec<Job> {
        let (answer, mut has_moved, mut started) =
            (Answer::read(&said.output, self.now), false, Vec::new());
        for &Asked { job, since, ref token, id } in asked {
            let Some(news) = answer.news(token, id) else { continue };
            let progress = |job: &Job| (job.state(), job.sent.as_ref().map(|sent| sent.id));
            let before = self.state.live_job(job).map(progress);
            self.with_state(|state, cx| state.hear_of(cx, job, since, news));
            let after = self.state.live_job(job);
            if before != after.map(progress) {
                has_moved = true;
                started.extend(after.filter(|job| job.current_run().is_some()).cloned());
            }
        }
        let trouble = (!answer.is_whole).then_some(said.complaint);
        self.with_state(|state, _| state.set_trouble(user, partition, trouble.clone()));
        let poll = self
            .state
            .config()
            .forward(partition)
            .map_or(SHORTEST_PAUSE, |forward| forward.poll.into());
        let Some(line) = self.forwarding.lines.get_mut(key) else { return started };
        match (line.trouble(), &trouble) {
            (None, Some(why)) => warn!("{partition} cannot be reached as {user}: {why}"),
            (Some(_), None) => info!("{partition} answers {user} again"),
            _ => {}
        }
        line.pause = match (&trouble, line.trouble()) {
            (Some(_), Some(_)) => (line.pause * 2).min(poll * 2),
            (None, None) if !has_moved && line.last.is_some() => (line.pause * 3 / 2).min(poll),
            _ => SHORTEST_PAUSE,
        };
        // What came up during the call is not kept waiting, unless the call failed.
        let usual = Instant::now() + line.pause;
        line.next_call = if trouble.is_some() { usual } else { line.next_call.min(usual) };
        line.is_cleared = trouble.is_none() && line.waiting.is_some();
        (line.is_busy, line.last) = (false, Some((Instant::now(), trouble)));
        started
    }

    pub(super) fn route(&self, job: &Job, partition: &str) -> Result<Route> {
        let forward =
            self.state.config().forward(partition).context("the partition no longer forwards")?;
        let user = self.needs(job, &self.store.submission(job.origin())?, &self.own_name);
        let newest =
            self.forwarding.newest.get(&job.spec.user).and_then(|&id| self.store.contents(id).ok());
        let environments = [Some(self.store.contents(job.origin())?), newest].into_iter().flatten();
        Ok(Route::new(
            forward.via.clone(),
            user,
            environments.flat_map(|(variables, _)| variables).collect(),
        ))
    }
}

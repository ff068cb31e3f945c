//! Steps a scenario through virtual time, playing the part of the users and the nodes.
//!
//! At each instant: ends, then jobs, then actions; then the scheduler; then each `why`.

use alloc::boxed::Box;

use super::report::{ActionRecord, ActionResult, Refused, RefusedJob, SimulatedJob, Simulation};
use super::scenario::{JobCopy, Scenario, SimJob, When, Work};
use super::tables::{array_of, split_copy};
use crate::cluster::Cluster;
use crate::command::{Caller, Effect, RunEnd, Selection};
use crate::explain;
use crate::forecast;
use crate::job::{
    Action, Condition, Dependency, Finish, Job, JobId, JobOptions, JobRef, JobState, Refusal,
    RemoteJobInfo, RemoteStatus, Rerun, RunId, Status, StopPurpose,
};
use crate::prelude::*;
use crate::state::{Context, MemoryArchive, State};
use crate::units::{Span, Time};

/// How many instants pass between two reports of progress.
const PROGRESS_INTERVAL: usize = 256;

#[derive(Clone)]
pub(super) struct Runner {
    scenario: Scenario,
    pub state: State,
    archive: MemoryArchive,
    pub now: Time,
    /// The jobs still to come, as positions in `Scenario::jobs`, the earliest last.
    arrivals: Vec<(Time, usize)>,
    /// The actions whose time is known, each with the run that must still be going, if any.
    due_actions: BTreeMap<(Time, usize), Option<RunId>>,
    /// The actions that are timed from the start of a run, by the name of its job.
    actions_by_job: BTreeMap<String, Vec<usize>>,
    /// Those actions with the run that each waits for, once the job has an id.
    triggers: BTreeSet<(RunId, usize)>,
    /// When and how each run will end, if nothing stops it first.
    ends: BTreeMap<(Time, RunId), Finish>,
    /// What each accepted submission was made from.
    copies: BTreeMap<JobId, JobCopy>,
    by_name: BTreeMap<String, Vec<Submission>>,
    /// Whether any action or dependency will look in `by_name`, which otherwise stays empty.
    uses_names: bool,
    refused: Vec<RefusedJob>,
    actions: Vec<ActionRecord>,
    preemptions: BTreeMap<RunId, (Time, JobId)>,
}

#[derive(Clone, Copy)]
struct Submission {
    tasks: u32,
    /// `None` if it was refused.
    id: Option<JobId>,
}

impl Scenario {
    /// `progress` is told how many jobs have ended, and how many there are.
    pub fn run(&self, mut progress: impl FnMut(u64, u64)) -> Simulation {
        let mut runner = Runner::new(self);
        let cluster = runner.state.cluster().clone();
        let mut instants = Vec::new();
        let size = self.size();
        while runner.step(Time::NEVER) {
            instants.push(runner.now);
            if instants.len() % PROGRESS_INTERVAL == 0 {
                progress((runner.archive.0.len() + runner.refused.len()) as u64, size);
            }
        }
        runner.finish(cluster, instants)
    }
}

fn caller(user: &Name) -> Caller {
    Caller::local(user.clone(), &**user == "root")
}

impl Runner {
    pub fn new(scenario: &Scenario) -> Runner {
        let mut state = State::new(scenario.config.clone());
        state.set_zone(scenario.zone);
        state.all_nodes_up();
        state.keep_bookings(Time(0));
        let mut arrivals: Vec<(Time, usize)> =
            scenario.jobs.iter().map(|job| job.at).zip(0..).collect();
        arrivals.sort_unstable_by(|a, b| b.cmp(a));
        let mut due_actions = BTreeMap::new();
        let mut actions_by_job = BTreeMap::<_, Vec<_>>::new();
        for (nth, action) in scenario.actions.iter().enumerate() {
            if let When::At(at) = action.when {
                due_actions.insert((at, nth), None);
            } else {
                actions_by_job.entry(stem(&action.jobs[0]).to_owned()).or_default().push(nth);
            }
        }
        Runner {
            scenario: scenario.clone(),
            state,
            archive: MemoryArchive::default(),
            now: Time(0),
            arrivals,
            due_actions,
            actions_by_job,
            triggers: BTreeSet::new(),
            ends: BTreeMap::new(),
            copies: BTreeMap::new(),
            by_name: BTreeMap::new(),
            uses_names: !scenario.actions.is_empty()
                || scenario.jobs.iter().any(|job| job.dependency.is_some()),
            refused: Vec::new(),
            actions: vec![Default::default(); scenario.actions.len()],
            preemptions: BTreeMap::new(),
        }
    }

    /// Goes through the next instant, unless there is none up to `until`.
    pub fn step(&mut self, until: Time) -> bool {
        let next = [
            self.arrivals.last().map(|&(at, _)| at),
            self.due_actions.keys().next().map(|&(at, _)| at),
            self.ends.keys().next().map(|&(at, _)| at),
            self.state.next_fresh_deadline(self.now),
        ];
        let Some(next) = next.into_iter().flatten().min() else { return false };
        // A booking's start or end is an instant too, but it does not keep a simulation going.
        let now = self.state.next_booking_edge().map_or(next, |edge| edge.min(next));
        if now > until {
            return false;
        }
        self.now = now;
        self.end_runs();
        while let Some((_, entry)) = self.arrivals.pop_if(|(at, _)| *at == now) {
            self.submit(entry);
        }
        let mut questions = Vec::new();
        while let Some(entry) = self.due_actions.first_entry().filter(|entry| entry.key().0 == now)
        {
            let ((_, nth), run) = entry.remove_entry();
            if run.is_none_or(|run| self.state.job_in(run).is_some()) {
                match self.scenario.actions[nth].action {
                    Some(action) => self.act(nth, action),
                    None => questions.push(nth),
                }
            }
        }
        self.schedule();
        for nth in questions {
            self.ask_why(nth);
        }
        true
    }

    pub fn cx(&self, now: Time) -> Context<'_> {
        Context { now, archive: &self.archive }
    }

    fn with_state<T>(&mut self, step: impl FnOnce(&mut State, Context) -> T) -> T {
        step(&mut self.state, Context { now: self.now, archive: &self.archive })
    }

    fn end_runs(&mut self) {
        while let Some(entry) = self.ends.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let ((at, run), finish) = entry.remove_entry();
            let end = RunEnd { run, node: None, at, finish, facts: Default::default() };
            self.with_state(|state, cx| state.run_ended(cx, end));
        }
    }

    fn schedule(&mut self) {
        loop {
            self.with_state(State::schedule);
            self.carry_out_effects();
            if self.forward() {
                continue;
            }
            if self.ends.keys().next().is_none_or(|&(at, _)| at > self.now) {
                break;
            }
            self.end_runs();
        }
        self.state.shed_ended(&mut self.archive);
    }

    /// Plays the other cluster, which starts each forwarded job and confirms each cancellation at
    /// once. Returns whether any job was forwarded.
    fn forward(&mut self) -> bool {
        let now = self.now;
        let departures = forecast::departures(&self.state, self.cx(now));
        for departure in &departures {
            let seen = RemoteJobInfo {
                id: departure.job.0,
                state: JobState::Running,
                reason: None,
                nodes: "remote".into(),
                start: None,
                end: None,
                exit_code: None,
                by_signal: None,
            };
            self.with_state(|state, cx| {
                state.send(cx, departure);
                state.apply_remote_status(cx, departure.job, now, RemoteStatus::Seen(seen));
            });
            if let Some(job) = self.state.live_job(departure.job) {
                let (at, finish) = natural_end(job, self.work_of(job), now);
                self.ends.insert((at, job.run_id()), finish);
            }
        }
        let withdrawn: Vec<RunId> =
            self.state.sent_jobs().filter(|job| job.stop().is_some()).map(Job::run_id).collect();
        for run in withdrawn {
            self.ends.retain(|&(_, other), _| other != run);
            self.ends.insert((now, run), Finish::Stopped(None));
        }
        !departures.is_empty()
    }

    /// A preempted job uses all its grace. Any other that is told to stop does so at once.
    fn carry_out_effects(&mut self) {
        for effect in self.state.take_effects() {
            let (Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run)) = effect else {
                continue;
            };
            let Some(job) = self.state.live_job(run.job) else { continue };
            let (at, finish) = match effect {
                Effect::Launch(_) => {
                    for &(_, nth) in self.triggers.range((run, 0)..=(run, usize::MAX)) {
                        if let When::Into { after, .. } = self.scenario.actions[nth].when {
                            self.due_actions.insert((self.now + after, nth), Some(run));
                        }
                    }
                    natural_end(job, self.work_of(job), self.now)
                }
                Effect::Preempt(_) => {
                    if let Some(&StopPurpose::Preempt { by }) = job.stop().map(|stop| &stop.purpose)
                    {
                        self.preemptions.insert(run, (self.now, by));
                    }
                    (job.expected_end(self.scenario.config.scheduler.grace), Finish::Stopped(None))
                }
                _ => (self.now, Finish::Stopped(None)),
            };
            if job.stop().is_some() {
                self.ends.retain(|&(_, other), _| other != run);
            }
            self.ends.insert((at, run), finish);
        }
    }

    /// The job's entry in the scenario, and its position among that entry's copies and tasks.
    fn source_of(&self, job: &Job) -> (usize, usize) {
        let JobCopy { entry, copy } = self.copies[&job.origin()];
        let within = job.task.map_or(copy, |task| copy * task.size + job.id.since(task.array) - 1);
        (entry, within as usize)
    }

    fn work_of(&self, job: &Job) -> Work {
        let (entry, within) = self.source_of(job);
        let work = &self.scenario.jobs[entry].work;
        work[within % work.len()]
    }

    fn submit(&mut self, entry: usize) {
        let jobs = self.scenario.jobs.clone();
        let job = &jobs[entry];
        let options = self.options(job);
        // A replayed job keeps its id, unless others have taken it.
        let first_id = self.state.skip_to_id(JobId(job.id.unwrap_or(0)));
        let label = job.id.map(|id| format!("#{id}"));
        let names = || [job.name()].into_iter().chain(label.as_deref());
        for copy in 0..job.count {
            let copy = JobCopy { entry, copy };
            let outcome = match &options {
                Ok(options) => self.submit_copy(job, options, copy),
                Err(refusal) => Err(refusal.clone()),
            };
            if self.uses_names {
                let submission =
                    Submission { tasks: job.tasks(), id: outcome.as_ref().ok().copied() };
                for name in names() {
                    self.by_name.entry(name.into()).or_default().push(submission);
                }
            }
            if let Err(why) = outcome {
                let refusal = Refused { name: job.name().into(), message: why.to_string() };
                self.refused.push(RefusedJob { entry, refusal });
            }
        }
        for &nth in names().filter_map(|name| self.actions_by_job.get(name)).flatten() {
            let action = &self.scenario.actions[nth];
            if let When::Into { attempt, .. } = action.when
                && let Ok(named) = self.named(&action.jobs[0])
                && let Ok((job, _)) = self.state.ids_of(self.cx(self.now), named[0])
                && job >= first_id
            {
                self.triggers.insert((RunId { job, attempt }, nth));
            }
        }
    }

    fn submit_copy(
        &mut self,
        job: &SimJob,
        options: &JobOptions,
        copy: JobCopy,
    ) -> Result<JobId, Refusal> {
        let amended = match &self.scenario.policy {
            Some(policy) => Some(policy.apply(&self.state, self.now, job, options, copy)?),
            None => None,
        };
        let options = amended.as_ref().unwrap_or(options);
        let cx = Context { now: self.now, archive: &self.archive };
        let id = self.state.submit(cx, &caller(&job.user), options, explain::why_not_now)?.id;
        self.copies.insert(id, copy);
        Ok(id)
    }

    fn options<'a>(&self, job: &'a SimJob) -> Result<Cow<'a, JobOptions>, Refusal> {
        let mut options = self.scenario.options(job);
        if let Some(named) = &job.dependency {
            let mut conditions = Vec::new();
            for &Condition { trigger, ref on } in &named.conditions {
                conditions.extend(self.named(on)?.into_iter().map(|on| Condition { trigger, on }));
            }
            options.to_mut().dependency =
                Some(Dependency { conditions, any: named.any, singleton: named.singleton });
        }
        Ok(options)
    }

    /// Every job so far that has this name, or one of them as `train[3]` or `#12_3`; failing that,
    /// the job with this id. Never empty.
    fn named(&self, name: &str) -> Result<Vec<JobRef>, Refusal> {
        let found: Vec<JobRef> = if let Some(all) = self.by_name.get(name) {
            all.iter().filter_map(|submission| Some(submission.id?.into())).collect()
        } else if let Some(all) = self.by_name.get(stem(name)) {
            let index = name.rsplit('_').next().and_then(|index| index.parse().ok());
            Vec::from_iter(match split_copy(name) {
                Some((_, copy)) => self.nth_job(all, copy - 1),
                None => all[0].id.map(|id| JobRef { id, index }),
            })
        } else {
            name.parse().into_iter().collect()
        };
        if !found.is_empty() {
            return Ok(found);
        }
        Err(Refusal::Invalid(match self.by_name.get(stem(name)) {
            Some(all) if all.iter().all(|submission| submission.id.is_none()) => {
                "it names a job that was refused".into()
            }
            _ => format!("no job named `{name}` has been accepted yet"),
        }))
    }

    fn nth_job(&self, submissions: &[Submission], mut nth: usize) -> Option<JobRef> {
        for &Submission { tasks, id } in submissions {
            if nth < tasks as usize {
                let (first, _) = self.state.ids_of(self.cx(self.now), id?.into()).ok()?;
                return Some(first.plus(nth as u32).into());
            }
            nth -= tasks as usize;
        }
        None
    }

    /// The jobs that an action names. A recorded action does without those that the rules refused.
    fn targets(&self, nth: usize) -> Result<Vec<JobRef>, Refusal> {
        let mut lists: Vec<_> =
            self.scenario.actions[nth].jobs.iter().map(|name| self.named(name)).collect();
        if self.scenario.recorded && lists.iter().any(Result::is_ok) {
            lists.retain(Result::is_ok);
        }
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn act(&mut self, nth: usize, action: Action) {
        let caller = caller(&self.scenario.actions[nth].user);
        let outcome = self.targets(nth).and_then(|jobs| {
            let selection = Selection { jobs, ..Selection::default() };
            self.with_state(|state, cx| state.act(cx, &caller, action, &selection))
        });
        if outcome.is_ok() {
            self.carry_out_effects();
            self.end_runs();
        }
        let result = outcome.map_or_else(ActionResult::refused, |_| ActionResult::default());
        self.actions[nth] = ActionRecord { at: Some(self.now), result };
    }

    /// Asks about the first of the named jobs that is waiting.
    fn ask_why(&mut self, nth: usize) {
        let (state, cx) = (&self.state, self.cx(self.now));
        let waits = |job: &&JobRef| {
            state.representative(cx, **job).is_ok_and(|job| job.status == Status::Pending)
        };
        let answer = self
            .targets(nth)
            .and_then(|jobs| explain::why(state, cx, *jobs.iter().find(waits).unwrap_or(&jobs[0])));
        let result = answer.map_or_else(ActionResult::refused, ActionResult::answered);
        self.actions[nth] = ActionRecord { at: Some(self.now), result };
    }

    fn finish(mut self, cluster: Cluster, instants: Vec<Time>) -> Simulation {
        let mut records = core::mem::take(&mut self.archive.0);
        records.extend(self.state.live_jobs().map(|job| (job.id, job.clone().into())));
        let survey = explain::survey(&self.state, self.now);
        let mut jobs = Vec::with_capacity(records.len());
        let simulated = |job: Box<Job>| {
            let (entry, within) = self.source_of(&job);
            SimulatedJob { entry, within, reason: survey.reason(&job), job }
        };
        for record in records.into_values() {
            match record.count {
                1 => jobs.push(simulated(record)),
                _ => jobs.extend(record.singles().map(Box::new).map(simulated)),
            }
        }
        Simulation {
            jobs,
            cluster,
            scenario: self.scenario,
            refused: self.refused,
            actions: self.actions,
            preemptions: self.preemptions,
            instants,
        }
    }
}

/// The name or `#ID` under which a job is known, without what picks one of its copies or tasks.
fn stem(name: &str) -> &str {
    split_copy(name).map(|(stem, _)| stem).or(array_of(name)).unwrap_or(name)
}

/// A job that reaches its time limit ends at the limit. If it resumes, it goes on from there.
fn natural_end(job: &Job, work: Work, now: Time) -> (Time, Finish) {
    const KILLED_BY_TERM: i32 = 128 + 15;
    let outcomes = job.runs.iter().filter_map(|run| run.end);
    let failed = outcomes.filter(|&(_, outcome)| outcome == JobState::Failed).count();
    let fails = work.exit_code > 0 && (work.failures == 0 || failed < work.failures as usize);
    let (length, code) = if fails {
        (work.fails_after.unwrap_or(work.runs), work.exit_code)
    } else {
        (work.runs, 0)
    };
    let resumed = job.runs_followed_by(Rerun::Resume);
    let saved: u64 = resumed.filter_map(|run| Some((run.end?.0 - run.start).0)).sum();
    let left = Span(length.0.saturating_sub(saved));
    match job.request().time_limit.filter(|&limit| limit < left) {
        Some(limit) => (now + limit, Finish::TimedOut(KILLED_BY_TERM)),
        None => (now + left, Finish::Exited(code.into())),
    }
}

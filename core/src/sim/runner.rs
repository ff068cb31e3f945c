//! Steps a scenario through virtual time, playing the part of the users and the nodes.
//!
//! At each instant: ends, then jobs, then actions; then the scheduler; then each `why`.

use alloc::boxed::Box;

use super::report::{ActionResult, Refused, Simulated, Simulation};
use super::scenario::{Scenario, SimAction, SimJob, When, Work};
use super::tables::split_copy;

use crate::command::{Caller, Effect, RunEnd, Selection};
use crate::job::{
    Action, Condition, Dependency, Finish, Job, JobId, JobOptions, JobRef, JobState, News, Refusal,
    RunId, Sighting, Status, StopPurpose,
};
use crate::prelude::*;
use crate::state::{Context, MemoryArchive, State};
use crate::units::Time;

/// How many instants pass between two reports of progress.
const PROGRESS_EVERY: usize = 256;

#[derive(Clone)]
pub(super) struct Runner {
    scenario: Scenario,
    pub state: State,
    archive: MemoryArchive,
    pub now: Time,
    /// The jobs still to come, by position, the earliest last.
    arrivals: Vec<(Time, usize)>,
    /// The actions still to come, each with the run that must still be going, if any.
    agenda: BTreeMap<(Time, usize), Option<RunId>>,
    /// By the name of their job, the actions that wait for one of its runs.
    followers: BTreeMap<String, Vec<usize>>,
    /// The same, once the job has an id.
    triggers: BTreeSet<(RunId, usize)>,
    ends: BTreeMap<(Time, RunId), Finish>,
    /// For each accepted submission, which of the scenario's jobs it is, and which copy.
    origins: BTreeMap<JobId, (usize, u32)>,
    /// Each submission under a name, with its number of jobs, and its id unless it was refused.
    by_name: BTreeMap<String, Vec<(u32, Option<JobId>)>>,
    /// Whether any action or dependency will look there.
    uses_names: bool,
    refused: Vec<(usize, Refused)>,
    actions: Vec<(Option<Time>, ActionResult)>,
    preemptions: BTreeMap<RunId, (Time, JobId)>,
}

impl Scenario {
    /// `progress` hears how many jobs have ended, and how many there are.
    pub fn run(&self, mut progress: impl FnMut(u64, u64)) -> Simulation {
        let (mut runner, mut instants, size) = (Runner::new(self), Vec::new(), self.size());
        while runner.step(Time::NEVER) {
            instants.push(runner.now);
            if instants.len() % PROGRESS_EVERY == 0 {
                progress((runner.archive.0.len() + runner.refused.len()) as u64, size);
            }
        }
        runner.finish(instants)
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
        let mut arrivals: Vec<(Time, usize)> =
            scenario.jobs.iter().map(|job| job.at).zip(0..).collect();
        arrivals.sort_unstable_by(|a, b| b.cmp(a));
        let (mut agenda, mut followers) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (nth, action) in scenario.actions.iter().enumerate() {
            match action.when {
                When::At(at) => drop(agenda.insert((at, nth), None)),
                When::Into { .. } => {
                    followers.entry(stem(&action.jobs[0]).to_owned()).or_default().push(nth)
                }
            }
        }
        Runner {
            scenario: scenario.clone(),
            state,
            archive: MemoryArchive::default(),
            now: Time(0),
            arrivals,
            agenda,
            followers,
            triggers: BTreeSet::new(),
            ends: BTreeMap::new(),
            origins: BTreeMap::new(),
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
            self.agenda.keys().next().map(|&(at, _)| at),
            self.ends.keys().next().map(|&(at, _)| at),
            self.state.next_fresh_deadline(self.now),
        ];
        let Some(now) = next.into_iter().flatten().min().filter(|&at| at <= until) else {
            return false;
        };
        self.now = now;
        self.end_runs();
        while let Some((_, nth)) = self.arrivals.pop_if(|(at, _)| *at == now) {
            self.submit(nth);
        }
        let mut questions = Vec::new();
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 == now) {
            let ((_, nth), run) = entry.remove_entry();
            if run.is_none_or(|run| self.state.job_in(run).is_some()) {
                match self.scenario.actions[nth].action {
                    Some(action) => self.act(nth, action),
                    None => questions.push(nth),
                }
            }
        }
        self.schedule();
        questions.into_iter().for_each(|nth| self.ask_why(nth));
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
            self.with_state(|state, cx| {
                state.run_ended(
                    cx,
                    RunEnd { run, node: None, at, finish, facts: Default::default() },
                )
            });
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

    /// A preempted job uses all its grace. Any other that is told to stop does so at once.
    /// Another cluster starts each job at once. Says whether any job has left.
    fn forward(&mut self) -> bool {
        let (departures, now) = (self.state.departures(self.cx(self.now)), self.now);
        for departure in &departures {
            let seen = Sighting {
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
                state.hear_of(cx, departure.job, now, News::Seen(seen));
            });
            if let Some(job) = self.state.live_job(departure.job) {
                let (at, finish) = natural_end(job, self.work_of(job), now);
                self.ends.insert((at, job.run_id()), finish);
            }
        }
        // It also confirms a cancellation at once.
        let withdrawn: Vec<RunId> =
            self.state.sent_jobs().filter(|job| job.stop().is_some()).map(Job::run_id).collect();
        for run in withdrawn {
            self.ends.retain(|&(_, other), _| other != run);
            self.ends.insert((now, run), Finish::Stopped(None));
        }
        !departures.is_empty()
    }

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
                            self.agenda.insert((self.now + after, nth), Some(run));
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

    /// Which of the scenario's jobs this is, and its position among that one's copies and tasks.
    fn source_of(&self, job: &Job) -> (usize, usize) {
        let (nth, copy) = self.origins[&job.origin()];
        let within = job.task.map_or(copy, |task| copy * task.size + job.id.since(task.array) - 1);
        (nth, within as usize)
    }

    fn work_of(&self, job: &Job) -> Work {
        let (nth, within) = self.source_of(job);
        let work = &self.scenario.jobs[nth].work;
        work[within % work.len()]
    }

    fn submit(&mut self, nth: usize) {
        let jobs = self.scenario.jobs.clone();
        let (job, options) = (&jobs[nth], self.options(&jobs[nth]));
        // A replayed job keeps its id, unless others have taken it.
        let counters = &mut self.state.counters;
        counters.next_id = counters.next_id.max(JobId(job.id.unwrap_or(0)));
        let (label, first) = (job.id.map(|id| format!("#{id}")), counters.next_id);
        let names = || [job.name()].into_iter().chain(label.as_deref());
        for copy in 0..job.count {
            let accepted = options.as_ref().map_err(Refusal::clone).and_then(|options| {
                let gate = self.scenario.gate.as_ref();
                let passed = gate
                    .map(|gate| gate.pass(&self.state, self.now, job, options, (nth, copy)))
                    .transpose()?;
                self.with_state(|state, cx| {
                    state.submit(cx, &caller(&job.user), passed.as_ref().unwrap_or(options))
                })
            });
            let id = accepted.as_ref().ok().map(|accepted| accepted.id);
            names().filter(|_| self.uses_names).for_each(|name| {
                self.by_name.entry(name.into()).or_default().push((job.tasks(), id))
            });
            match accepted {
                Ok(accepted) => drop(self.origins.insert(accepted.id, (nth, copy))),
                Err(why) => self
                    .refused
                    .push((nth, Refused { name: job.name().into(), message: why.to_string() })),
            }
        }
        for action in names().filter_map(|name| self.followers.get(name)).flatten() {
            let SimAction { when: When::Into { attempt, .. }, jobs, .. } =
                &self.scenario.actions[*action]
            else {
                continue;
            };
            let ids = self
                .named(&jobs[0])
                .ok()
                .and_then(|all| self.state.ids_of(self.cx(self.now), all[0]).ok());
            if let Some((job, _)) = ids.filter(|&(id, _)| id >= first) {
                self.triggers.insert((RunId { job, attempt: *attempt }, *action));
            }
        }
    }

    fn options<'a>(&self, job: &'a SimJob) -> Result<Cow<'a, JobOptions>, Refusal> {
        let mut options = self.scenario.options(job);
        if let Some(named) = &job.dependency {
            let mut conditions = Vec::new();
            for Condition { trigger, on } in &named.conditions {
                conditions.extend(
                    self.named(on)?.into_iter().map(|on| Condition { trigger: *trigger, on }),
                );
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
            all.iter().filter_map(|&(_, id)| Some(id?.into())).collect()
        } else if let Some(all) = self.by_name.get(stem(name)) {
            let by_index =
                || Some(JobRef { id: all[0].1?, index: name.rsplit('_').next()?.parse().ok() });
            split_copy(name)
                .map_or_else(by_index, |(_, copy)| self.nth_job(all, copy - 1))
                .into_iter()
                .collect()
        } else {
            name.parse().into_iter().collect()
        };
        Some(found).filter(|found| !found.is_empty()).ok_or_else(|| {
            Refusal::Invalid(match self.by_name.get(stem(name)) {
                Some(all) if all.iter().all(|(_, id)| id.is_none()) => {
                    "it names a job that was refused".into()
                }
                _ => format!("no job named `{name}` has been accepted yet"),
            })
        })
    }

    fn nth_job(&self, submissions: &[(u32, Option<JobId>)], mut nth: usize) -> Option<JobRef> {
        for &(size, id) in submissions {
            if nth < size as usize {
                let (first, _) = self.state.ids_of(self.cx(self.now), id?.into()).ok()?;
                return Some(first.plus(nth as u32).into());
            }
            nth -= size as usize;
        }
        None
    }

    /// Of a recorded command, the jobs that other rules have refused are left out.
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
        self.actions[nth] = (
            Some(self.now),
            outcome.map_or_else(ActionResult::refused, |_| ActionResult::default()),
        );
    }

    /// Asks about the first of the named jobs that is waiting.
    fn ask_why(&mut self, nth: usize) {
        let (state, cx) = (&self.state, self.cx(self.now));
        let waits = |job: &&JobRef| {
            state.representative(cx, **job).is_ok_and(|job| job.status == Status::Pending)
        };
        let answer = self
            .targets(nth)
            .and_then(|jobs| state.why(cx, *jobs.iter().find(waits).unwrap_or(&jobs[0])));
        self.actions[nth] =
            (Some(self.now), answer.map_or_else(ActionResult::refused, ActionResult::answered));
    }

    fn finish(mut self, instants: Vec<Time>) -> Simulation {
        let mut records = core::mem::take(&mut self.archive.0);
        records.extend(self.state.live_jobs().map(|job| (job.id, job.clone().into())));
        let (survey, mut jobs) = (self.state.survey(self.now), Vec::with_capacity(records.len()));
        let mut add = |job: Box<Job>| {
            let (nth, within) = self.source_of(&job);
            jobs.push(Simulated { nth, within, reason: survey.reason(&job), job })
        };
        for record in records.into_values() {
            match record.count {
                1 => add(record),
                _ => record.singles().map(Box::new).for_each(&mut add),
            }
        }
        Simulation {
            jobs,
            cluster: self.state.jobs.cluster.clone(),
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
    let array = name.rsplit_once('_').filter(|_| name.starts_with('#')).map(|(id, _)| id);
    split_copy(name).map(|(stem, _)| stem).or(array).unwrap_or(name)
}

/// A job that reaches its time limit ends at the limit.
fn natural_end(job: &Job, work: Work, now: Time) -> (Time, Finish) {
    const KILLED_BY_TERM: i32 = 128 + 15;
    match job.request().time_limit.filter(|&limit| limit < work.runs) {
        Some(limit) => (now + limit, Finish::TimedOut(KILLED_BY_TERM)),
        None => (now + work.runs, Finish::Exited(work.exit_code.into())),
    }
}

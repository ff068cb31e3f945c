//! Steps a scenario through virtual time, playing the part of the users and the nodes.
//!
//! At each instant: ends, then jobs, then actions; then the scheduler; then each `why`.

use super::report::{ActionResult, Refused, Report};
use super::scenario::{Scenario, SimAction, SimJob};
use crate::cluster::Hardware;
use crate::command::{Action, Caller, Effect, Finish, RunEnd, Selection};
use crate::job::{Condition, Dependency, Job, JobId, JobOptions, JobRef, RunId};
use crate::prelude::*;
use crate::refusal::Refusal;
use crate::state::{Context, MemoryArchive, State};
use crate::units::Time;

struct Runner<'a> {
    scenario: &'a Scenario,
    state: State,
    archive: MemoryArchive,
    now: Time,
    ends: BTreeMap<(Time, RunId), Finish>,
    /// For each accepted submission, which of the scenario's jobs it is.
    origins: BTreeMap<JobId, usize>,
    by_name: BTreeMap<&'a str, Vec<JobId>>,
    refused: Vec<(usize, Refused)>,
    actions: Vec<ActionResult>,
}

impl Scenario {
    pub fn run(&self) -> Report {
        let mut runner = Runner::new(self);
        let mut jobs = in_time_order(self.jobs.iter().map(|job| job.at));
        let mut actions = in_time_order(self.actions.iter().map(|action| action.at));
        loop {
            let scripted = [jobs.last(), actions.last()].into_iter().flatten().map(|&(at, _)| at);
            let Some(now) = scripted.chain(runner.next_event()).min() else { break };
            runner.now = now;
            runner.end_runs();
            while let Some((_, nth)) = jobs.pop_if(|(at, _)| *at == now) {
                runner.submit(nth);
            }
            let mut questions = Vec::new();
            while let Some((_, nth)) = actions.pop_if(|(at, _)| *at == now) {
                match self.actions[nth].action {
                    Some(action) => runner.act(nth, action),
                    None => questions.push(nth),
                }
            }
            runner.schedule();
            questions.into_iter().for_each(|nth| runner.ask_why(nth));
        }
        runner.report()
    }
}

/// Times with their positions, the earliest last.
fn in_time_order(times: impl Iterator<Item = Time>) -> Vec<(Time, usize)> {
    let mut order: Vec<(Time, usize)> = times.zip(0..).collect();
    order.sort_unstable_by(|a, b| b.cmp(a));
    order
}

fn caller(user: &Name) -> Caller {
    Caller { user: user.clone(), owns_server: &**user == "root" }
}

impl<'a> Runner<'a> {
    fn new(scenario: &'a Scenario) -> Runner<'a> {
        let mut state = State::new(scenario.config.clone());
        state
            .nodes_up(scenario.config.nodes.keys().map(|name| (name.clone(), Hardware::default())));
        Runner {
            scenario,
            state,
            archive: MemoryArchive::default(),
            now: Time(0),
            ends: BTreeMap::new(),
            origins: BTreeMap::new(),
            by_name: BTreeMap::new(),
            refused: Vec::new(),
            actions: vec![ActionResult::default(); scenario.actions.len()],
        }
    }

    fn next_event(&self) -> Option<Time> {
        self.ends
            .keys()
            .next()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.state.next_deadline(self.now))
            .min()
    }

    fn with_state<T>(&mut self, step: impl FnOnce(&mut State, Context) -> T) -> T {
        step(&mut self.state, Context { now: self.now, archive: &self.archive })
    }

    fn end_runs(&mut self) {
        while let Some(entry) = self.ends.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let ((at, run), finish) = entry.remove_entry();
            self.with_state(|state, cx| state.run_ended(cx, RunEnd { run, at, finish }));
        }
    }

    fn schedule(&mut self) {
        loop {
            self.with_state(State::schedule);
            self.carry_out_effects();
            if self.ends.keys().next().is_none_or(|&(at, _)| at > self.now) {
                break;
            }
            self.end_runs();
        }
        self.archive.store(self.state.take_changes());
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
                    natural_end(job, &self.scenario.jobs[self.origins[&job.origin()]], self.now)
                }
                Effect::Preempt(_) => {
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

    fn submit(&mut self, nth: usize) {
        let job = &self.scenario.jobs[nth];
        let name = job.options.name.as_deref().unwrap_or_default();
        let options = self.options(job);
        for _ in 0..job.count {
            let accepted = options.as_ref().map_err(Refusal::clone).and_then(|options| {
                self.with_state(|state, cx| state.submit(cx, &caller(&job.user), options))
            });
            match accepted {
                Ok(accepted) => {
                    self.origins.insert(accepted.id, nth);
                    self.by_name.entry(name).or_default().push(accepted.id);
                }
                Err(why) => self
                    .refused
                    .push((nth, Refused { name: name.into(), message: why.to_string() })),
            }
        }
    }

    fn options(&self, job: &SimJob) -> Result<JobOptions, Refusal> {
        let Some(named) = &job.dependency else { return Ok(job.options.clone()) };
        let mut conditions = Vec::new();
        for Condition { trigger, on } in &named.conditions {
            conditions
                .extend(self.named(on)?.into_iter().map(|on| Condition { trigger: *trigger, on }));
        }
        let dependency = Dependency { conditions, any: named.any, singleton: named.singleton };
        Ok(JobOptions { dependency: Some(dependency), ..job.options.clone() })
    }

    /// Every job so far that has this name; failing that, the job with this id.
    fn named(&self, name: &str) -> Result<Vec<JobRef>, Refusal> {
        let by_name = self.by_name.get(name).map(|ids| ids.iter().map(|&id| id.into()).collect());
        (by_name.or_else(|| Some(vec![name.parse().ok()?])))
            .ok_or_else(|| Refusal::Invalid(format!("no job named `{name}` has been accepted yet")))
    }

    fn targets(&self, action: &SimAction) -> Result<Vec<JobRef>, Refusal> {
        let lists: Result<Vec<_>, _> = action.jobs.iter().map(|name| self.named(name)).collect();
        Ok(lists?.concat())
    }

    fn act(&mut self, nth: usize, action: Action) {
        let scripted = &self.scenario.actions[nth];
        let outcome = self.targets(scripted).and_then(|jobs| {
            let selection = Selection { jobs, ..Selection::default() };
            self.with_state(|state, cx| state.act(cx, &caller(&scripted.user), action, &selection))
        });
        self.actions[nth] = outcome.map_or_else(ActionResult::refused, |_| ActionResult::default());
        self.carry_out_effects();
        self.end_runs();
    }

    /// Asks about the first of the named jobs that is waiting.
    fn ask_why(&mut self, nth: usize) {
        let answer = self.targets(&self.scenario.actions[nth]).and_then(|jobs| {
            self.with_state(|state, cx| {
                let waits = |job: &&JobRef| {
                    state
                        .representative(cx, **job)
                        .is_ok_and(|job| job.status == crate::job::Status::Pending)
                };
                state.why(cx, *jobs.iter().find(waits).unwrap_or(&jobs[0]))
            })
        });
        self.actions[nth] = answer.map_or_else(ActionResult::refused, ActionResult::answered);
    }

    fn report(self) -> Report {
        let survey = self.state.survey(self.now);
        let mut records: Vec<&Job> =
            self.archive.0.values().chain(self.state.live_jobs()).collect();
        records.sort_by_key(|job| job.id);
        let jobs = records.into_iter().flat_map(Job::singles).map(|job| {
            let reason = survey.reason(&job);
            (self.origins[&job.origin()], job, reason)
        });
        Report::new(
            self.scenario,
            self.state.gpus().len(),
            jobs.collect(),
            self.refused,
            self.actions,
        )
    }
}

/// A job that reaches its time limit ends at the limit.
fn natural_end(job: &Job, scripted: &SimJob, now: Time) -> (Time, Finish) {
    const KILLED_BY_TERM: i32 = 128 + 15;
    match job.request().time_limit.filter(|&limit| limit < scripted.runs) {
        Some(limit) => (now + limit, Finish::TimedOut(KILLED_BY_TERM)),
        None => (now + scripted.runs, Finish::Exited(scripted.exit_code)),
    }
}

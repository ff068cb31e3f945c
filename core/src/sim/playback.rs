//! A simulation that can be looked at from any moment. To show one, it runs the scenario again up
//! to there, so every answer is the scheduler's own.

use super::layout::{Layout, Stretch};
use super::lesson::Choice;
use super::live::{MAX_WAITING, waiting_count};
use super::metrics::Metrics;
use super::narration::narrate;
use super::report::{Refused, Simulation};
use super::runner::Runner;
use super::timeline::{Timeline, seconds};
use crate::explain::{self, Forecasts, Reason, Why};
use crate::job::{Action, JobId};
use crate::policy::CaseResult;
use crate::prelude::*;
use crate::schedule::Start;
use crate::units::Time;
use crate::words::listed;

/// Going back costs a run from the nearest of this many copies of the state.
const MAX_CHECKPOINTS: usize = 6;
const MIN_CHECKPOINT_SPACING: usize = 500;

pub struct Playback {
    pub simulation: Simulation,
    layout: Layout,
    /// The state at the moment last asked for.
    runner: Runner,
    /// How many instants `runner` has been through.
    passed: usize,
    /// Copies of `runner`, by `passed`.
    checkpoints: BTreeMap<usize, Runner>,
}

/// A whole run. Times here and in each `Moment` are seconds since the simulation began.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Overview {
    title: Option<String>,
    timeline: Timeline,
    metrics: Metrics,
    refused: Vec<Refused>,
    actions: Vec<ActionView>,
    /// Each way in which the run differs from an `expect`. The cases are not among them.
    unmet: Vec<String>,
    /// Order, backfill and placement.
    settings: Vec<Choice>,
    /// Everyone who could act.
    people: Vec<Person>,
    accounts: Vec<Name>,
    /// The submit policy, if it is written in the scenario.
    policy: Option<String>,
    /// A case passes if it has no differences.
    cases: Vec<CaseResult>,
}

/// One of the scenario's actions, and what came of it.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct ActionView {
    at: f64,
    user: Name,
    #[serde(rename = "do")]
    verb: &'static str,
    jobs: Vec<String>,
    /// Why the action was refused.
    refusal: Option<String>,
    /// The answer, if the action asks why.
    answer: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Person {
    name: Name,
    /// As `admin` or `coordinates optics`, or empty.
    role: String,
}

/// The scheduler's state once everything up to an instant has happened.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Moment {
    at: f64,
    running: Vec<JobId>,
    /// The first few: in the order of their turns, then those that wait for something else.
    waiting: Vec<WaitingJob>,
    waiting_count: u64,
    reservations: Vec<Reservation>,
    /// Sentences on what happened at the latest instant, which is `happened_at`.
    happened: Vec<String>,
    happened_at: Option<f64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct WaitingJob {
    id: JobId,
    reason: Option<Reason>,
    promoted: bool,
}

/// Room that is kept for a waiting job. A null time is unknown, or never comes.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Reservation {
    id: JobId,
    start: Option<f64>,
    end: Option<f64>,
    /// If it has no `start`: the likely start of `why`, or else the prediction that it is planned on.
    likely_start: Option<f64>,
    at: Vec<Stretch>,
}

impl Playback {
    pub fn new(simulation: Simulation) -> Playback {
        Playback {
            layout: simulation.timeline_source().layout(),
            runner: Runner::new(&simulation.scenario),
            passed: 0,
            checkpoints: BTreeMap::new(),
            simulation,
        }
    }

    pub fn overview(&self) -> Overview {
        let (simulation, scenario) = (&self.simulation, &self.simulation.scenario);
        let actions = scenario.actions.iter().zip(&simulation.actions);
        let actions = actions.filter_map(|(action, record)| {
            Some(ActionView {
                at: seconds(record.at?),
                user: action.user.clone(),
                verb: action.action.map_or("why", Action::verb),
                jobs: action.jobs.clone(),
                refusal: record.result.message.clone(),
                answer: record.result.why.as_ref().map(|why| why.text.clone()),
            })
        });
        Overview {
            title: scenario.title.clone(),
            timeline: simulation.timeline_in(&self.layout),
            metrics: simulation.metrics(),
            refused: simulation.refusals(),
            actions: actions.collect(),
            unmet: simulation.expectations().unmet,
            settings: Choice::of_scheduler(&scenario.config).into(),
            people: self.people(),
            policy: scenario.policy.as_ref().and_then(|policy| Some(policy.inline()?.into())),
            cases: scenario.cases.clone(),
            accounts: scenario.config.accounts.all.keys().cloned().collect(),
        }
    }

    pub fn moment(&mut self, at: Time) -> Moment {
        self.seek(at);
        let state = &self.runner.state;
        let survey = explain::survey(state, at);
        let waiting = super::live::waiting_in_order(state, at).flat_map(|job| {
            let reason = survey.reason(job);
            let last_action = job.events.last().map(|event| event.action);
            let promoted = job.promotion.is_some() || last_action == Some(Action::Promote);
            job.ids().map(move |id| WaitingJob { id, reason, promoted })
        });
        let placed = survey.reserved.iter().zip(self.layout.place(state, &survey.reserved));
        let mut forecasts = Forecasts::default();
        let reservations = placed.map(|(reserved, area)| Reservation {
            id: reserved.job,
            start: reserved.start.time().map(seconds),
            end: (area.end < Time::NEVER).then(|| seconds(area.end)),
            likely_start: match reserved.start {
                Start::Predicted(window) => state.live_job(reserved.job).map(|record| {
                    let job = record.within(reserved.job, reserved.job);
                    let likely = forecasts.likely_start_of(state, self.runner.cx(at), &job);
                    seconds(likely.unwrap_or(at + window.likely))
                }),
                _ => None,
            },
            at: area.stretches,
        });
        let latest = self.passed.checked_sub(1).map(|last| self.simulation.instants[last]);
        Moment {
            at: seconds(at),
            running: state.running_jobs().map(|job| job.id).collect(),
            waiting: waiting.take(MAX_WAITING).collect(),
            waiting_count: waiting_count(state),
            reservations: reservations.collect(),
            happened: latest.map(|at| narrate(&self.simulation, at)).unwrap_or_default(),
            happened_at: latest.map(seconds),
        }
    }

    /// `None` if the simulation has no such job.
    pub fn why(&mut self, id: JobId, at: Time) -> Option<Why> {
        let submit = self.simulation.job(id)?.submit;
        if submit > at {
            let text =
                format!("It has not been submitted yet; that is {} away.", (submit - at).rough());
            return Some(Why { text, ..Why::default() });
        }
        self.seek(at);
        explain::why(&self.runner.state, self.runner.cx(at), id.into()).ok()
    }

    fn seek(&mut self, at: Time) {
        let instants = &self.simulation.instants;
        let wanted = instants.partition_point(|&instant| instant <= at);
        let spacing = instants.len().div_ceil(MAX_CHECKPOINTS).max(MIN_CHECKPOINT_SPACING);
        let nearest = self.checkpoints.range(..=wanted).next_back();
        if self.passed > wanted || nearest.is_some_and(|(&passed, _)| passed > self.passed) {
            (self.passed, self.runner) = match nearest {
                Some((&passed, runner)) => (passed, runner.clone()),
                None => (0, Runner::new(&self.simulation.scenario)),
            };
        }
        while self.runner.step(at) {
            self.passed += 1;
            if self.passed.is_multiple_of(spacing) {
                self.checkpoints.entry(self.passed).or_insert_with(|| self.runner.clone());
            }
        }
    }

    fn people(&self) -> Vec<Person> {
        let scenario = &self.simulation.scenario;
        let (admins, accounts) = (&scenario.config.admins, &scenario.config.accounts.all);
        let root = Name::from("root");
        let person = |name: &Name| {
            let led = accounts.iter().filter(|(_, account)| account.coordinators.contains(name));
            let role = match listed(led.map(|(account, _)| account)) {
                _ if *name == root || admins.contains(name) => "admin".into(),
                led if led.is_empty() => led,
                led => format!("coordinates {led}"),
            };
            Person { name: name.clone(), role }
        };
        let users = scenario.people().into_iter().filter(|&name| *name != root);
        users.chain([&root]).map(person).collect()
    }
}

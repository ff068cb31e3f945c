//! A simulation that can be looked at from any moment. To show one, it runs the scenario again up
//! to there, so every answer is the scheduler's own.

use super::lesson::Choice;
use super::metrics::Metrics;
use super::report::{Refused, Simulation};
use super::runner::Runner;
use super::timeline::{Layout, Stretch, Timeline, seconds};
use crate::explain::{Reason, Why};
use crate::job::{Job, JobId, JobState, RunId, Status};
use crate::prelude::*;
use crate::schedule::Start;
use crate::units::Time;
use crate::words::{counted, listed};

const MAX_WAITING: usize = 200;
const MAX_HAPPENED: usize = 12;
/// Going back costs a run from the nearest of this many copies of the state.
const CHECKPOINTS: usize = 6;

pub struct Playback {
    pub simulation: Simulation,
    layout: Layout,
    /// The state at the moment last asked for, and how many instants it has been through.
    cursor: (usize, Runner),
    checkpoints: BTreeMap<usize, Runner>,
}

#[derive(Serialize)]
pub struct Overview {
    title: Option<String>,
    timeline: Timeline,
    metrics: Metrics,
    refused: Vec<Refused>,
    actions: Vec<Taken>,
    unmet: Vec<String>,
    settings: Vec<Choice>,
    people: Vec<Person>,
    accounts: Vec<Name>,
    policy: Option<String>,
    cases: Vec<crate::policy::CaseResult>,
}

#[derive(Serialize)]
struct Taken {
    at: f64,
    user: Name,
    #[serde(rename = "do")]
    verb: &'static str,
    jobs: Vec<String>,
    refusal: Option<String>,
    answer: Option<String>,
}

#[derive(Serialize)]
struct Person {
    name: Name,
    role: String,
}

#[derive(Serialize)]
pub struct Moment {
    at: f64,
    running: Vec<JobId>,
    waiting: Vec<Waiting>,
    waiting_count: u64,
    reservations: Vec<Reservation>,
    happened: Vec<String>,
    happened_at: Option<f64>,
}

#[derive(Serialize)]
struct Waiting {
    id: JobId,
    reason: Option<Reason>,
    promoted: bool,
}

#[derive(Serialize)]
struct Reservation {
    id: JobId,
    start: Option<f64>,
    end: Option<f64>,
    /// The prediction that it is planned on, if it has no `start`.
    likely_start: Option<f64>,
    at: Vec<Stretch>,
}

impl Playback {
    pub fn new(simulation: Simulation) -> Playback {
        let (layout, cursor) =
            (simulation.picture().layout(), (0, Runner::new(&simulation.scenario)));
        Playback { simulation, layout, cursor, checkpoints: BTreeMap::new() }
    }

    pub fn overview(&self) -> Overview {
        let (simulation, scenario) = (&self.simulation, &self.simulation.scenario);
        let actions = scenario.actions.iter().zip(&simulation.actions).filter_map(
            |(action, (at, result))| {
                Some(Taken {
                    at: seconds((*at)?),
                    user: action.user.clone(),
                    verb: action.action.map_or("why", |action| action.verb()),
                    jobs: action.jobs.clone(),
                    refusal: result.message.clone(),
                    answer: result.why.as_ref().map(|why| why.text.clone()),
                })
            },
        );
        Overview {
            title: scenario.title.clone(),
            timeline: simulation.timeline_in(&self.layout),
            metrics: simulation.metrics(),
            refused: simulation.refused.iter().map(|(_, refusal)| refusal.clone()).collect(),
            actions: actions.collect(),
            // The page lists the cases by themselves, and theirs come last.
            unmet: {
                let mut unmet = simulation.expectations().1;
                unmet.truncate(
                    unmet.len()
                        - scenario.cases.iter().map(|case| case.differences.len()).sum::<usize>(),
                );
                unmet
            },
            settings: Choice::of_scheduler(&scenario.config).into(),
            people: self.people(),
            policy: scenario.gate.as_ref().and_then(|gate| Some(gate.inline()?.into())),
            cases: scenario.cases.clone(),
            accounts: scenario.config.accounts.all.keys().cloned().collect(),
        }
    }

    pub fn moment(&mut self, at: Time) -> Moment {
        self.seek(at);
        let (passed, state) = (self.cursor.0, &self.cursor.1.state);
        let pending = || state.live_jobs().filter(|job| job.status == Status::Pending);
        let (survey, records) = (state.survey(at), state.waiting_in_order(at));
        let waiting = records.flat_map(|job| {
            let (reason, last) = (survey.reason(job), job.events.last().map(|event| event.action));
            let promoted = job.promotion.is_some() || last == Some(crate::job::Action::Promote);
            job.ids().map(move |id| Waiting { id, reason, promoted })
        });
        let reserved = &survey.reserved;
        let placed = reserved.iter().zip(self.layout.place(state, reserved)).map(
            |(reserved, (stretches, end))| Reservation {
                id: reserved.job,
                start: reserved.start.time().map(seconds),
                end: (end < Time::NEVER).then(|| seconds(end)),
                likely_start: match reserved.start {
                    Start::Predicted(window) => Some(seconds(at + window.likely)),
                    _ => None,
                },
                at: stretches,
            },
        );
        let latest = passed.checked_sub(1).map(|last| self.simulation.instants[last]);
        Moment {
            at: seconds(at),
            running: state.running_jobs().map(|job| job.id).collect(),
            waiting: waiting.take(MAX_WAITING).collect(),
            waiting_count: pending().map(|job| u64::from(job.count)).sum(),
            reservations: placed.collect(),
            happened: latest.map(|at| self.happened(at)).unwrap_or_default(),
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
        self.cursor.1.state.why(self.cursor.1.cx(at), id.into()).ok()
    }

    fn seek(&mut self, at: Time) {
        let instants = &self.simulation.instants;
        let (wanted, spacing) = (
            instants.partition_point(|&instant| instant <= at),
            instants.len().div_ceil(CHECKPOINTS).max(500),
        );
        let nearest = self.checkpoints.range(..=wanted).next_back();
        if self.cursor.0 > wanted || nearest.is_some_and(|(&passed, _)| passed > self.cursor.0) {
            self.cursor = nearest.map_or_else(
                || (0, Runner::new(&self.simulation.scenario)),
                |(&passed, runner)| (passed, runner.clone()),
            );
        }
        let (passed, runner) = &mut self.cursor;
        while runner.step(at) {
            *passed += 1;
            if *passed % spacing == 0 {
                self.checkpoints.entry(*passed).or_insert_with(|| runner.clone());
            }
        }
    }

    fn people(&self) -> Vec<Person> {
        let (scenario, root) = (&self.simulation.scenario, Name::from("root"));
        let (admins, accounts) = (&scenario.config.admins, &scenario.config.accounts.all);
        let members =
            accounts.values().flat_map(|account| account.users.iter().chain(&account.coordinators));
        let names: BTreeSet<&Name> =
            scenario.jobs.iter().map(|job| &job.user).chain(members).chain(admins).collect();
        let person = |name: &Name| {
            let led = listed(
                accounts
                    .iter()
                    .filter(|(_, account)| account.coordinators.contains(name))
                    .map(|(name, _)| name),
            );
            let role = match led {
                _ if *name == root || admins.contains(name) => "admin".into(),
                led if led.is_empty() => led,
                led => format!("coordinates {led}"),
            };
            Person { name: name.clone(), role }
        };
        names.into_iter().filter(|&name| *name != root).chain([&root]).map(person).collect()
    }

    /// What happened at an instant, in the order in which it did.
    fn happened(&self, at: Time) -> Vec<String> {
        let simulation = &self.simulation;
        let called = |job: &Job| format!("{} ({})", job.spec.name, job.label());
        let mut news: Vec<(u8, String)> = Vec::new();
        for job in simulation.jobs.iter().map(|one| &one.job).take_while(|job| job.submit <= at) {
            news.extend(
                (job.submit == at)
                    .then(|| (1, format!("{} submits {}.", job.spec.user, called(job)))),
            );
            for event in job.events.iter().filter(|event| event.at == at) {
                news.push((2, format!("{} {}s {}.", event.by, event.action.verb(), called(job))));
            }
            if job.runs.is_empty()
                && matches!(&job.status, Status::Ended(ending) if ending.at == at)
                && job.events.iter().all(|event| event.at != at)
            {
                news.push((
                    0,
                    format!("{} ends: {}.", called(job), job.ending_note().unwrap_or_default()),
                ));
            }
            for (attempt, run) in (0..).zip(&job.runs) {
                if let Some((_, outcome)) = run.end.filter(|&(end, _)| end == at) {
                    let how = match outcome {
                        JobState::Completed => "completes".into(),
                        JobState::Timeout => "is stopped at its time limit".into(),
                        JobState::Preempted => {
                            format!("has stopped, and loses {} of work", (at - run.start).rough())
                        }
                        other => format!("ends as {other}"),
                    };
                    news.push((
                        if outcome == JobState::Cancelled { 3 } else { 0 },
                        format!("{} {how}.", called(job)),
                    ));
                }
                if let Some(&(_, by)) = simulation
                    .preemptions
                    .get(&RunId { job: job.id, attempt })
                    .filter(|&&(told, _)| told == at)
                {
                    news.push((
                        4,
                        format!(
                            "{} is preempted for {}.",
                            called(job),
                            simulation.job(by).map(called).unwrap_or_default()
                        ),
                    ));
                }
                if run.start == at {
                    let notes = [
                        (run.backfilled, ", ahead of its turn"),
                        (run.borrowed() > 0, ", borrowing"),
                    ];
                    let notes: String =
                        notes.iter().filter(|(holds, _)| *holds).map(|&(_, note)| note).collect();
                    news.push((5, format!("{} starts on {}{notes}.", called(job), run.place())));
                }
            }
        }
        let refused =
            simulation.refused.iter().filter(|(nth, _)| simulation.scenario.jobs[*nth].at == at);
        news.extend(refused.map(|(_, refusal)| (1, format!("{} is refused.", refusal.name))));
        news.sort_by_key(|&(stage, _)| stage);
        // Decisions come last, and matter most.
        let skipped = news.len().saturating_sub(MAX_HAPPENED);
        let summary = (skipped > 0).then(|| format!("After {}:", counted(skipped, "other event")));
        summary
            .into_iter()
            .chain(news.into_iter().skip(skipped).map(|(_, sentence)| sentence))
            .collect()
    }
}

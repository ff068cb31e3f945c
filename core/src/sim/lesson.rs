//! A scenario's `[lesson]`: a few sentences, a prediction, and a challenge that a run can meet.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ScenarioSource;
use super::report::Simulation;
use super::scenario::{Scenario, SimAction};
use super::tables::{ScenarioFile, Verb};
use crate::config::value::{Lapse, OneOrMany};
use crate::config::{Backfill, Config, ConfigError, Order, Placement};
use crate::job::{Job, JobState, Status};
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::{counted, listed, suggestion};

#[derive(Serialize)]
pub struct Lesson {
    pub title: String,
    #[serde(flatten)]
    table: LessonTable,
    #[serde(skip)]
    original: Scenario,
    #[serde(skip)]
    values: Values,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct LessonTable {
    text: String,
    prediction: Prediction,
    challenge: Challenge,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Prediction {
    question: String,
    choices: Vec<String>,
    /// The text of one of the choices.
    #[serde(skip_serializing)]
    answer: Spanned<String>,
    explanation: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Challenge {
    task: String,
    hint: Option<String>,
    debrief: Option<String>,
    /// Keys, or whole tables.
    #[serde(default, skip_serializing)]
    may_change: Vec<Spanned<String>>,
    #[serde(default, skip_serializing)]
    may_do: OneOrMany<Verb>,
    /// The jobs that need not complete any more.
    #[serde(default, skip_serializing)]
    may_stop: OneOrMany<String>,
    /// Who may do that; anyone if it is empty.
    #[serde(default, rename = "as", skip_serializing)]
    actors: OneOrMany<String>,
    #[serde(skip_serializing)]
    goals: Spanned<Vec<Spanned<Goal>>>,
}

/// Bounds on the jobs of one name or user, or on all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a goal, as { job = \"train\", start_by = \"1h\" }")]
struct Goal {
    job: Option<String>,
    user: Option<String>,
    start_by: Option<Lapse>,
    end_by: Option<Lapse>,
    max_wait: Option<Lapse>,
    max_gpus: Option<u64>,
    max_preemptions: Option<usize>,
}

/// A setting and its value. Without `choices`, it is free text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Choice {
    path: String,
    value: String,
    choices: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub solved: bool,
    pub goals: Vec<Finding>,
    /// Changes that the challenge does not allow, and jobs that no longer complete.
    pub objections: Vec<String>,
    pub knobs: Vec<Choice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub text: String,
    pub met: bool,
    pub found: String,
}

/// Every value of a scenario's rules and jobs, by paths such as `jobs.train.time`.
type Values = BTreeMap<String, String>;

impl Choice {
    pub(super) fn of_scheduler(config: &Config) -> [Choice; 3] {
        let choice = |key: &str, value: &dyn Display, choices| Choice {
            path: format!("scheduler.{key}"),
            value: value.to_string(),
            choices,
        };
        let scheduler = config.scheduler;
        [
            choice("order", &scheduler.order, Order::WORDS),
            choice("backfill", &scheduler.backfill, Backfill::WORDS),
            choice("placement", &scheduler.placement, Placement::WORDS),
        ]
    }
}

impl LessonTable {
    pub fn check(&self, scenario: &Scenario, source: &ScenarioSource) -> Result<(), ConfigError> {
        let Prediction { choices, answer, .. } = &self.prediction;
        if choices.len() < 2 || !choices.contains(answer.get_ref()) {
            return Err(
                source.error(answer.span(), "`answer` must repeat one of two or more `choices`")
            );
        }
        let (names, users) = (
            || scenario.jobs.iter().map(|job| job.name()),
            || scenario.jobs.iter().map(|job| &*job.user),
        );
        let no_job = |name: &str| format!("no job is named `{name}`{}", suggestion(name, names()));
        let Challenge { may_change, may_do, goals, .. } = &self.challenge;
        for path in may_change {
            let job = path.get_ref().strip_prefix("jobs.");
            if let Some(job) = job.filter(|&job| !names().any(|name| is_within(job, name))) {
                return Err(
                    source.error(path.span(), no_job(job.split('.').next().unwrap_or_default()))
                );
            }
        }
        if goals.get_ref().is_empty() || (may_change.is_empty() && may_do.0.is_empty()) {
            return Err(source
                .error(goals.span(), "a challenge needs `goals`, and `may_change` or `may_do`"));
        }
        for goal in goals.get_ref() {
            let why = match goal.get_ref() {
                Goal { job: Some(job), .. } if !names().any(|name| name == job) => no_job(job),
                Goal { user: Some(user), .. } if !users().any(|name| name == user) => {
                    format!("{user} submits no job")
                }
                goal if goal.findings(&[]).is_empty() => {
                    "a goal needs start_by, end_by, max_wait, max_gpus or max_preemptions".into()
                }
                _ => continue,
            };
            return Err(source.error(goal.span(), why));
        }
        Ok(())
    }
}

impl Lesson {
    pub fn read(source: &ScenarioSource) -> Result<Lesson, ConfigError> {
        let (original, table) = source.read::<ScenarioFile>()?.scenario(source)?;
        let (title, table) =
            original.title.clone().zip(table).ok_or_else(|| {
                source.error(0..0, "a lesson needs a `title` and a [lesson] table")
            })?;
        Ok(Lesson {
            title,
            table: table.into_inner(),
            values: values(source, &original)?,
            original,
        })
    }

    /// The position of the right choice.
    pub fn answer(&self) -> usize {
        let Prediction { choices, answer, .. } = &self.table.prediction;
        choices.iter().position(|choice| choice == answer.get_ref()).unwrap_or_default()
    }

    /// Judges a run of the scenario in `source`.
    pub fn judge(
        &self,
        source: &ScenarioSource,
        attempt: &Simulation,
    ) -> Result<Verdict, ConfigError> {
        let (challenge, values) = (&self.table.challenge, values(source, &attempt.scenario)?);
        let goals = challenge.goals.get_ref().iter().map(Spanned::get_ref).flat_map(|goal| {
            let jobs = attempt.jobs.iter().map(|one| &*one.job).filter(|job| goal.concerns(job));
            goal.findings(&jobs.collect::<Vec<_>>())
        });
        let cases = &attempt.scenario.cases;
        let passed = cases.iter().filter(|case| case.differences.is_empty()).count();
        let of_cases = (!cases.is_empty()).then(|| Finding {
            text: "Every case of the policy passes".into(),
            met: passed == cases.len(),
            found: format!("{passed} of {}", cases.len()),
        });
        let goals: Vec<Finding> = goals.chain(of_cases).collect();
        let objections = [
            self.forbidden_changes(&values),
            self.forbidden_actions(&attempt.scenario),
            self.casualties(attempt),
        ];
        let objections: Vec<String> = objections.into_iter().flatten().collect();
        let settings = Choice::of_scheduler(&attempt.scenario.config);
        // A table or a script is changed in an editor.
        let is_table = |path: &str| {
            !path.contains('.')
                || path == "policy.source"
                || self.values.keys().any(|key| key != path && is_within(key, path))
        };
        let knobs = challenge
            .may_change
            .iter()
            .map(Spanned::get_ref)
            .filter(|path| !is_table(path))
            .map(|path| {
                let free = || Choice {
                    path: path.clone(),
                    value: values.get(path).cloned().unwrap_or_default(),
                    choices: &[],
                };
                settings.iter().find(|setting| setting.path == *path).cloned().unwrap_or_else(free)
            });
        Ok(Verdict {
            solved: objections.is_empty() && goals.iter().all(|goal| goal.met),
            goals,
            objections,
            knobs: knobs.collect(),
        })
    }

    fn forbidden_changes(&self, values: &Values) -> Option<String> {
        let allowed = &self.table.challenge.may_change;
        let changed: BTreeSet<&String> = (self.values.keys().chain(values.keys()))
            .filter(|&path| self.values.get(path) != values.get(path))
            .filter(|path| !allowed.iter().any(|allowed| is_within(path, allowed.get_ref())))
            .collect();
        (!changed.is_empty())
            .then(|| format!("The challenge does not let you change {}.", listed(changed)))
    }

    fn forbidden_actions(&self, attempt: &Scenario) -> Option<String> {
        let Challenge { may_do, actors, .. } = &self.table.challenge;
        let events = |scenario: &Scenario| {
            scenario
                .actions
                .iter()
                .filter(|action| action.action.is_some())
                .cloned()
                .collect::<Vec<SimAction>>()
        };
        let mut added = events(attempt);
        for own in events(&self.original) {
            let same = |other: &SimAction| {
                (other.when, &other.user, other.action, &other.jobs)
                    == (own.when, &own.user, own.action, &own.jobs)
            };
            match added.iter().position(same) {
                Some(at) => drop(added.remove(at)),
                None => {
                    return Some(
                        "The challenge does not let you change the lesson's own actions.".into(),
                    );
                }
            }
        }
        added.iter().find_map(|SimAction { user, action, .. }| {
            let verb = action.as_ref()?.verb();
            let allowed = may_do.0.iter().any(|may| may.to_string() == verb)
                && (actors.0.is_empty() || actors.0.iter().any(|actor| **actor == **user));
            (!allowed).then(|| format!("The challenge does not let you {verb} a job as {user}."))
        })
    }

    /// A goal must not be met by getting rid of other work.
    fn casualties(&self, attempt: &Simulation) -> Option<String> {
        let completed = |simulation: &Simulation| {
            let mut counts: BTreeMap<Name, usize> = BTreeMap::new();
            let jobs = simulation.jobs.iter().filter(|one| one.job.state() == JobState::Completed);
            jobs.for_each(|one| *counts.entry(one.job.spec.name.clone()).or_default() += 1);
            counts
        };
        let (before, after) = (completed(&self.original.run(|_, _| {})), completed(attempt));
        let lost = listed(
            before
                .iter()
                .filter(|&(name, count)| {
                    after.get(name) < Some(count)
                        && self.table.challenge.may_stop.0.iter().all(|other| **other != **name)
                })
                .map(|(name, _)| name),
        );
        (!lost.is_empty())
            .then(|| format!("Every job must still complete, and now this does not: {lost}."))
    }
}

impl Goal {
    fn concerns(&self, job: &Job) -> bool {
        self.job.as_deref().is_none_or(|name| *name == *job.spec.name)
            && self.user.as_deref().is_none_or(|user| *user == *job.spec.user)
    }

    fn findings(&self, jobs: &[&Job]) -> Vec<Finding> {
        let subject = match (&self.job, &self.user) {
            (Some(name), _) if jobs.len() > 1 => format!("Every {name} job"),
            (Some(name), _) => name.clone(),
            (None, Some(user)) => format!("Every job of {user}"),
            (None, None) => "Every job".into(),
        };
        // The worst of the jobs; nothing if any of them, or all, never got that far.
        let timed = |verb: &str, bound: Option<Lapse>, of: fn(&Job) -> Option<Span>| {
            let (bound, all) =
                (bound?.span(), jobs.iter().map(|job| of(job)).collect::<Option<Vec<Span>>>());
            let worst = all.and_then(|all| all.into_iter().max());
            Some(Finding {
                text: format!("{subject} {verb} {bound}"),
                met: worst.is_some_and(|worst| worst <= bound),
                found: worst.map_or("never".into(), |worst| worst.to_string()),
            })
        };
        let completion = |job: &Job| match &job.status {
            Status::Ended(ending) if ending.state == JobState::Completed => {
                Some(ending.at - Time(0))
            }
            _ => None,
        };
        let outcomes = jobs.iter().flat_map(|job| &job.runs).filter_map(|run| run.end);
        let (gpus, preemptions) = (
            most_gpus(jobs),
            outcomes.filter(|&(_, outcome)| outcome == JobState::Preempted).count(),
        );
        let who = self.job.as_deref().or(self.user.as_deref()).unwrap_or("The lab");
        let all = [
            timed("starts by", self.start_by, |job| Some(job.runs.first()?.start - Time(0))),
            timed("completes by", self.end_by, completion),
            timed("waits at most", self.max_wait, |job| Some(job.runs.first()?.start - job.submit)),
            self.max_gpus.map(|most| Finding {
                text: format!("{who} holds at most {} at once", counted(most, "GPU")),
                met: gpus <= most,
                found: counted(gpus, "GPU"),
            }),
            self.max_preemptions.map(|most| Finding {
                text: match most {
                    0 => format!("{who} suffers no preemption"),
                    _ => format!("{who} suffers at most {}", counted(most, "preemption")),
                },
                met: preemptions <= most,
                found: counted(preemptions, "preemption"),
            }),
        ];
        all.into_iter().flatten().collect()
    }
}

fn most_gpus(jobs: &[&Job]) -> u64 {
    let runs = jobs
        .iter()
        .flat_map(|job| &job.runs)
        .filter_map(|run| Some((run.start, run.end?.0, i64::from(run.gpus()))));
    let mut changes: Vec<(Time, i64)> =
        runs.flat_map(|(start, end, cards)| [(start, cards), (end, -cards)]).collect();
    changes.sort_unstable();
    changes
        .iter()
        .fold((0, 0), |(held, most), (_, change)| (held + change, most.max(held + change)))
        .1 as u64
}

/// Whether `path` is `table`, or lies inside it.
fn is_within(path: &str, table: &str) -> bool {
    path.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn values(source: &ScenarioSource, scenario: &Scenario) -> Result<Values, ConfigError> {
    let mut values = Values::new();
    collect_table(&mut values, "", &source.tree()?);
    values.extend(
        Choice::of_scheduler(&scenario.config).map(|setting| (setting.path, setting.value)),
    );
    Ok(values)
}

fn collect_table(values: &mut Values, prefix: &str, table: &DeTable) {
    for (key, value) in table {
        match (prefix, &**key.get_ref()) {
            ("", "title" | "lesson" | "actions") => {}
            (_, "expect") if prefix.starts_with("jobs.") => {}
            (_, key) => collect(values, format!("{prefix}{key}"), value.get_ref()),
        }
    }
}

fn collect(values: &mut Values, path: String, value: &DeValue) {
    match value {
        DeValue::Table(table) => collect_table(values, &format!("{path}."), table),
        DeValue::Array(items) if items.iter().any(|item| item.get_ref().is_table()) => {
            for (nth, item) in items.iter().enumerate() {
                let name = item.get_ref().get("name").and_then(|name| name.get_ref().as_str());
                let named = name
                    .map(|name| format!("{path}.{name}"))
                    .filter(|named| !values.contains_key(&format!("{named}.name")));
                collect(values, named.unwrap_or(format!("{path}.{nth}")), item.get_ref());
            }
        }
        other => drop(values.insert(path, written(other))),
    }
}

fn written(value: &DeValue) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) => format!(
            "[{}]",
            items.iter().map(|item| written(item.get_ref())).collect::<Vec<_>>().join(", ")
        ),
        DeValue::Datetime(_) | DeValue::Table(_) => String::new(),
    }
}

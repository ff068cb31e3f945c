//! A scenario's `[lesson]`: a few sentences, a prediction, and a challenge that a run can meet.

mod goal;
mod values;

use toml::Spanned;

use super::ScenarioSource;
use super::report::Simulation;
use super::scenario::{Scenario, SimAction};
use super::tables::{ScenarioFile, Verb};
use crate::config::value::OneOrMany;
use crate::config::{Backfill, Config, ConfigError, Order, Placement, Source};
use crate::job::JobState;
use crate::prelude::*;
use crate::words::{listed, suggestion};
use goal::{Finding, Goal};
use values::{Values, is_within};

pub struct Lesson {
    title: String,
    table: LessonTable,
    /// The scenario before a student changes it, and its values.
    original: Scenario,
    values: Values,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct LessonTable {
    text: String,
    prediction: Prediction,
    challenge: Challenge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Prediction {
    question: String,
    choices: Vec<String>,
    /// The text of one of the choices.
    answer: Spanned<String>,
    explanation: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Challenge {
    task: String,
    hint: Option<String>,
    debrief: Option<String>,
    /// Keys, or whole tables.
    #[serde(default)]
    may_change: Vec<Spanned<String>>,
    #[serde(default)]
    may_do: OneOrMany<Verb>,
    /// The jobs that need not complete any more.
    #[serde(default)]
    may_stop: OneOrMany<String>,
    /// Who may take the actions in `may_do`; anyone if the list is empty.
    #[serde(default, rename = "as")]
    actors: OneOrMany<String>,
    goals: Spanned<Vec<Spanned<Goal>>>,
}

/// What a page shows of a lesson. In its texts, a blank line parts paragraphs.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct LessonView {
    title: String,
    text: String,
    /// What the student works on: the file without its lesson and its `expect` tables.
    scenario: String,
    question: String,
    choices: Vec<String>,
    /// A position in `choices`.
    answer: usize,
    explanation: String,
    task: String,
    hint: Option<String>,
    /// Shown once the challenge is solved.
    debrief: Option<String>,
}

/// A setting such as `scheduler.order`, and its value. Without `choices`, the value is free text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Choice {
    path: String,
    value: String,
    choices: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Verdict {
    pub solved: bool,
    pub goals: Vec<Finding>,
    /// Changes that the challenge does not allow, and jobs that no longer complete.
    pub objections: Vec<String>,
    /// The values that the challenge lets the student set.
    pub knobs: Vec<Choice>,
}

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
    pub fn check(&self, scenario: &Scenario, source: &Source) -> Result<(), ConfigError> {
        let Prediction { choices, answer, .. } = &self.prediction;
        if choices.len() < 2 || !choices.contains(answer.get_ref()) {
            return Err(
                source.error(answer.span(), "`answer` must repeat one of two or more `choices`")
            );
        }
        let names = || scenario.jobs.iter().map(|job| job.name());
        let submits = |user: &str| scenario.jobs.iter().any(|job| *job.user == *user);
        let no_job = |name: &str| format!("no job is named `{name}`{}", suggestion(name, names()));
        let Challenge { may_change, may_do, goals, .. } = &self.challenge;
        for path in may_change {
            if let Some(job) = path.get_ref().strip_prefix("jobs.")
                && !names().any(|name| is_within(job, name))
            {
                let name = job.split('.').next().unwrap_or_default();
                return Err(source.error(path.span(), no_job(name)));
            }
        }
        if goals.get_ref().is_empty() || (may_change.is_empty() && may_do.0.is_empty()) {
            return Err(source
                .error(goals.span(), "a challenge needs `goals`, and `may_change` or `may_do`"));
        }
        for goal in goals.get_ref() {
            let why = match goal.get_ref() {
                Goal { job: Some(job), .. } if !names().any(|name| name == job) => no_job(job),
                Goal { user: Some(user), .. } if !submits(user) => {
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
        let (Some(title), Some(table)) = (original.title.clone(), table) else {
            return Err(source.error(0..0, "a lesson needs a `title` and a [lesson] table"));
        };
        let values = values::of(source, &original)?;
        Ok(Lesson { title, table: table.into_inner(), values, original })
    }

    pub fn into_view(self, scenario: String) -> LessonView {
        let LessonTable { text, prediction, challenge } = self.table;
        let Prediction { question, choices, answer, explanation } = prediction;
        LessonView {
            title: self.title,
            text,
            scenario,
            question,
            answer: choices.iter().position(|choice| choice == answer.get_ref()).unwrap_or(0),
            choices,
            explanation,
            task: challenge.task,
            hint: challenge.hint,
            debrief: challenge.debrief,
        }
    }

    /// Judges a run of the scenario in `source`.
    pub fn judge(&self, source: &Source, attempt: &Simulation) -> Result<Verdict, ConfigError> {
        let values = values::of(source, &attempt.scenario)?;
        let mut goals = Vec::new();
        for goal in self.table.challenge.goals.get_ref().iter().map(Spanned::get_ref) {
            let jobs = attempt.jobs.iter().map(|one| &*one.job).filter(|job| goal.concerns(job));
            goals.extend(goal.findings(&jobs.collect::<Vec<_>>()));
        }
        let cases = &attempt.scenario.cases;
        if !cases.is_empty() {
            let passed = cases.iter().filter(|case| case.differences.is_empty()).count();
            goals.push(Finding {
                text: "Every case of the policy passes".into(),
                met: passed == cases.len(),
                found: format!("{passed} of {}", cases.len()),
            });
        }
        let objections = [
            self.forbidden_changes(&values),
            self.forbidden_actions(&attempt.scenario),
            self.lost_jobs(attempt),
        ];
        let objections: Vec<String> = objections.into_iter().flatten().collect();
        Ok(Verdict {
            solved: objections.is_empty() && goals.iter().all(|goal| goal.met),
            goals,
            objections,
            knobs: self.knobs(&values, &attempt.scenario.config),
        })
    }

    /// A whole table or a script has no knob, since it is changed in an editor.
    fn knobs(&self, values: &Values, config: &Config) -> Vec<Choice> {
        let is_table = |path: &str| {
            !path.contains('.')
                || path == "policy.source"
                || self.values.keys().any(|key| key != path && is_within(key, path))
        };
        let settings = Choice::of_scheduler(config);
        let knob = |path: &String| match settings.iter().find(|setting| setting.path == *path) {
            Some(setting) => setting.clone(),
            None => {
                let value = values.get(path).cloned().unwrap_or_default();
                Choice { path: path.clone(), value, choices: &[] }
            }
        };
        let paths = self.table.challenge.may_change.iter().map(Spanned::get_ref);
        paths.filter(|path| !is_table(path)).map(knob).collect()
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
        let is_command = |action: &&SimAction| action.action.is_some();
        let mut added: Vec<&SimAction> = attempt.actions.iter().filter(is_command).collect();
        for own in self.original.actions.iter().filter(is_command) {
            let same = |other: &&SimAction| {
                (other.when, &other.user, other.action, &other.jobs)
                    == (own.when, &own.user, own.action, &own.jobs)
            };
            let Some(at) = added.iter().position(same) else {
                return Some(
                    "The challenge does not let you change the lesson's own actions.".into(),
                );
            };
            added.remove(at);
        }
        added.iter().find_map(|SimAction { user, action, .. }| {
            let verb = action.as_ref()?.verb();
            let allowed = may_do.0.iter().any(|may| may.to_string() == verb)
                && (actors.0.is_empty() || actors.0.iter().any(|actor| **actor == **user));
            (!allowed).then(|| format!("The challenge does not let you {verb} a job as {user}."))
        })
    }

    /// A goal must not be met by getting rid of other work.
    fn lost_jobs(&self, attempt: &Simulation) -> Option<String> {
        let completed = |simulation: &Simulation| {
            let mut counts: BTreeMap<Name, usize> = BTreeMap::new();
            for one in simulation.jobs.iter().filter(|one| one.job.state() == JobState::Completed) {
                *counts.entry(one.job.spec.name.clone()).or_default() += 1;
            }
            counts
        };
        let (before, after) = (completed(&self.original.run(|_, _| {})), completed(attempt));
        let may_stop = |name: &str| self.table.challenge.may_stop.0.iter().any(|may| may == name);
        let lost =
            before.keys().filter(|&name| after.get(name) < before.get(name) && !may_stop(name));
        let lost = listed(lost);
        (!lost.is_empty())
            .then(|| format!("Every job must still complete, and now this does not: {lost}."))
    }
}

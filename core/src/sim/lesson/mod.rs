//! A scenario's `[lesson]`: a few sentences, a prediction, and a challenge that a run can meet.
//!
//! `check` refuses a faulty lesson. An attempt is judged by `goal`, on what its run achieves, and
//! by `changes`, on how its text differs from the lesson's.

mod changes;
mod check;
mod goal;
mod handed_in;
mod values;

use toml::Spanned;

use super::ScenarioSource;
use super::report::Simulation;
use super::scenario::Scenario;
use super::tables::{ScenarioFile, Verb};
use crate::config::value::OneOrMany;
use crate::config::{Backfill, Config, ConfigError, Order, Placement, Source};
use crate::job::JobState;
use crate::policy::{CaseResult, CaseTable, Cases};
use crate::prelude::*;
use changes::Change;
use goal::{Finding, Goal};
use values::{Values, label};

/// As many as a page runs. Reading a lesson runs it.
const MAX_JOBS: u64 = 200_000;

pub struct Lesson {
    title: String,
    table: LessonTable,
    /// The run before a student changes anything, and the values of its scenario.
    original: Simulation,
    values: Values,
    /// The challenge's own cases for the policy.
    cases: Cases,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct LessonTable {
    text: Spanned<String>,
    /// The scenario that the lesson begins with, in a file whose own scenario is an attempt.
    start: Option<Spanned<String>>,
    prediction: Prediction,
    challenge: Challenge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Prediction {
    question: Spanned<String>,
    choices: Vec<Spanned<String>>,
    /// The text of one of the choices.
    answer: Spanned<String>,
    explanation: Spanned<String>,
}

type List<T> = Option<Spanned<OneOrMany<T>>>;

fn items<T>(list: &List<T>) -> &[T] {
    list.as_ref().map_or(&[], |list| &list.get_ref().0)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Challenge {
    task: Spanned<String>,
    hint: Option<String>,
    debrief: Option<String>,
    /// Keys, or whole tables.
    #[serde(default)]
    may_change: Vec<Spanned<String>>,
    may_do: List<Verb>,
    /// How many jobs the student's actions may name, all together.
    max_actions: Option<Spanned<u32>>,
    /// The jobs that need not complete any more.
    may_stop: List<String>,
    /// Who may take the actions in `may_do`; anyone if the list is empty.
    #[serde(rename = "as")]
    actors: List<String>,
    goals: Spanned<Vec<Spanned<Goal>>>,
    /// Cases for the policy that only the verdict shows.
    cases: Option<Spanned<Vec<Spanned<CaseTable>>>>,
}

/// What a page shows of a lesson. In its texts, a blank line parts paragraphs.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct LessonView {
    title: String,
    text: String,
    /// What the student begins with: the scenario without its lesson and its `expect` tables.
    scenario: String,
    /// The student's changed scenario, if the file was saved from an attempt.
    attempt: Option<String>,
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
    pub path: String,
    /// The path in words.
    label: String,
    pub value: String,
    pub choices: &'static [&'static str],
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
    /// The student's actions, and each change that the challenge does not allow.
    pub changes: Vec<Change>,
}

impl Choice {
    fn new(path: &str, value: String, choices: &'static [&'static str]) -> Choice {
        Choice { path: path.into(), label: label(path), value, choices }
    }

    pub(super) fn of_scheduler(config: &Config) -> [Choice; 3] {
        let scheduler = config.scheduler;
        [
            Choice::new("scheduler.order", scheduler.order.to_string(), Order::WORDS),
            Choice::new("scheduler.backfill", scheduler.backfill.to_string(), Backfill::WORDS),
            Choice::new("scheduler.placement", scheduler.placement.to_string(), Placement::WORDS),
        ]
    }
}

impl Lesson {
    /// Refuses a scenario whose `[lesson]` is faulty. One without that table passes.
    pub fn check_any_in(source: &ScenarioSource) -> Result<(), ConfigError> {
        if source.has_word("lesson") && source.tree()?.contains_key("lesson") {
            Lesson::read(source)?;
        }
        Ok(())
    }

    pub fn read(source: &ScenarioSource) -> Result<Lesson, ConfigError> {
        let (scenario, table) = source.read::<ScenarioFile>()?.scenario(source)?;
        let at = table.as_ref().map_or(0..0, Spanned::span);
        let Some(mut table) = table.map(Spanned::into_inner) else {
            return Err(source.error(at, "a lesson needs a [lesson] table"));
        };
        let read_start = |start: &Spanned<String>| {
            let text = Source::new(&source.file_at(start.span()), start.get_ref());
            let begun = ScenarioSource { text, ..source.clone() };
            let read = Scenario::read(&begun).and_then(|one| Ok((Values::of(&begun, &one)?, one)));
            read.map_err(|why| source.error(start.span(), format!("in `start`: {}", why.message)))
        };
        let (values, scenario) = match &table.start {
            Some(start) => read_start(start)?,
            None => (Values::of(source, &scenario)?, scenario),
        };
        let Some(title) = scenario.title.clone() else {
            return Err(source.error(at, "a lesson needs a `title`, on the file's first line"));
        };
        if scenario.size() > MAX_JOBS {
            return Err(source.error(at, format!("a lesson has at most {MAX_JOBS} jobs")));
        }
        let cases = table.challenge.cases.take();
        if let (None, Some(cases)) = (&scenario.policy, &cases) {
            return Err(source.error(cases.span(), "`cases` need a script in [policy]"));
        }
        let cases = Cases::new(scenario.config.clone(), cases, source)?;
        let lesson = Lesson { title, table, original: scenario.run(|_, _| {}), values, cases };
        lesson.check(source)?;
        Ok(lesson)
    }

    pub fn title(&self) -> &str {
        &self.title
    }

    /// `scenario` is the file without its lesson and its `expect` tables.
    pub fn into_view(self, scenario: String) -> LessonView {
        let LessonTable { text, start, prediction, challenge } = self.table;
        let Prediction { question, choices, answer, explanation } = prediction;
        let (scenario, attempt) = match start {
            Some(start) => (start.into_inner(), Some(scenario)),
            None => (scenario, None),
        };
        LessonView {
            title: self.title,
            text: text.into_inner(),
            scenario,
            attempt,
            question: question.into_inner(),
            answer: choices.iter().position(|choice| *choice == answer).unwrap_or(0),
            choices: choices.into_iter().map(Spanned::into_inner).collect(),
            explanation: explanation.into_inner(),
            task: challenge.task.into_inner(),
            hint: challenge.hint,
            debrief: challenge.debrief,
        }
    }

    /// Judges a run of the scenario in `source`.
    pub fn judge(&self, source: &Source, attempt: &Simulation) -> Result<Verdict, ConfigError> {
        let values = Values::of(source, &attempt.scenario)?;
        let goals = self.findings(attempt);
        let mut changes = self.forbidden_changes(&values, &attempt.scenario);
        changes.extend(self.added_actions(attempt));
        let mut objections: Vec<String> = changes.iter().filter_map(Change::objection).collect();
        objections.extend(self.lost_jobs(attempt));
        Ok(Verdict {
            solved: objections.is_empty() && goals.iter().all(|goal| goal.met),
            goals,
            objections,
            knobs: self.knobs(&values, &attempt.scenario.config),
            changes,
        })
    }

    fn findings(&self, run: &Simulation) -> Vec<Finding> {
        let mut findings = Vec::new();
        for goal in self.table.challenge.goals.get_ref().iter().map(Spanned::get_ref) {
            let jobs = run.jobs.iter().map(|one| &*one.job);
            let jobs = jobs.filter(|job| goal.concerns(&job.spec.name, &job.spec.user));
            findings.extend(goal.findings(&jobs.collect::<Vec<_>>()));
        }
        let own = &run.scenario.cases;
        findings.extend(passing("Every case of the policy passes", own, own.len()));
        let further = run.scenario.policy.as_ref().map(|policy| policy.check(&self.cases));
        let text = "The policy is right for other jobs too";
        findings.extend(passing(text, &further.unwrap_or_default(), self.cases.len()));
        findings
    }

    /// A whole table or a script has no knob, since it is changed in an editor.
    fn knobs(&self, values: &Values, config: &Config) -> Vec<Choice> {
        let is_table = |path: &str| {
            !path.contains('.') || path == "policy.source" || self.values.is_table(path)
        };
        let settings = Choice::of_scheduler(config);
        let knob = |path: &String| match settings.iter().find(|setting| setting.path == *path) {
            Some(setting) => setting.clone(),
            None => Choice::new(path, values.keys.get(path).cloned().unwrap_or_default(), &[]),
        };
        let paths = self.table.challenge.may_change.iter().map(Spanned::get_ref);
        paths.filter(|path| !is_table(path)).map(knob).collect()
    }

    /// A goal must not be met by getting rid of other work.
    fn lost_jobs(&self, attempt: &Simulation) -> Vec<String> {
        let completed = |simulation: &Simulation| {
            let mut counts: BTreeMap<Name, usize> = BTreeMap::new();
            for one in simulation.jobs.iter().filter(|one| one.job.state() == JobState::Completed) {
                *counts.entry(one.job.spec.name.clone()).or_default() += 1;
            }
            counts
        };
        let (before, after) = (completed(&self.original), completed(attempt));
        let may_stop = items(&self.table.challenge.may_stop);
        let is_lost = |name: &&Name| {
            after.get(*name) < before.get(*name) && !may_stop.iter().any(|may| **may == ***name)
        };
        let objection = |name: &Name| {
            format!("Every job must still complete, but {name} {}.", fate(name, attempt))
        };
        before.keys().filter(is_lost).take(changes::MAX_LISTED).map(objection).collect()
    }
}

/// What becomes of a job of this name that does not complete.
fn fate(name: &str, run: &Simulation) -> &'static str {
    if run.refused.iter().any(|refused| refused.refusal.name == name) {
        return "is now refused when it is submitted";
    }
    let named = run.jobs.iter().filter(|one| *one.job.spec.name == *name);
    match named.map(|one| one.job.state()).find(|&state| state != JobState::Completed) {
        Some(JobState::Timeout) => "now reaches its time limit before its work is done",
        Some(JobState::Cancelled) => "is now cancelled",
        Some(JobState::Pending) => "now waits for ever",
        Some(_) => "is now stopped before its work is done",
        None => "is no longer submitted",
    }
}

/// Whether all `total` cases pass. It names the first that does not.
fn passing(text: &str, results: &[CaseResult], total: usize) -> Option<Finding> {
    let passed = results.iter().filter(|case| case.differences.is_empty()).count();
    let mut found = format!("{passed} of {total}");
    if let Some(case) = results.iter().find(|case| !case.differences.is_empty()) {
        found += &format!(". This fails: {} ({})", case.name, case.differences[0]);
    }
    (total > 0).then(|| Finding { text: text.into(), met: passed == total, found })
}

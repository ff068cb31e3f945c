//! The faults that a teacher can make in a `[lesson]` table, each refused at its line.

use toml::Spanned;

use super::goal::Goal;
use super::values::{is_within, parents};
use super::{Challenge, Lesson, LessonTable, Prediction, items};
use crate::config::{ConfigError, Source};
use crate::prelude::*;
use crate::sim::tables::{ScenarioFile, Verb};
use crate::units::Time;
use crate::words::suggestion;

/// The tables whose keys are names that the scenario gives.
const NAMED: [&str; 9] =
    ["jobs", "nodes", "accounts", "groups", "partitions", "qos", "owners", "bookings", "cases"];

/// Places a fault, if there is one, at the line of `value`.
fn refuse<T>(
    source: &Source,
    value: &Spanned<T>,
    fault: Option<String>,
) -> Result<(), ConfigError> {
    fault.map_or(Ok(()), |why| Err(source.error(value.span(), why)))
}

impl Lesson {
    pub(super) fn check(&self, source: &Source) -> Result<(), ConfigError> {
        self.table.check_texts(source)?;
        let Challenge { may_change, may_do, max_actions, may_stop, actors, goals, .. } =
            &self.table.challenge;
        let verbs = items(may_do);
        if goals.get_ref().is_empty() || (may_change.is_empty() && verbs.is_empty()) {
            let why = "a challenge needs `goals`, and `may_change` or `may_do`";
            return Err(source.error(goals.span(), why));
        }
        for path in may_change {
            refuse(source, path, self.path_fault(path.get_ref()))?;
        }
        if let Some(list) = may_do
            && verbs.contains(&Verb::Why)
        {
            return Err(source.error(list.span(), "`why` changes nothing, and anyone may ask it"));
        }
        let about_actions =
            [actors.as_ref().map(Spanned::span), max_actions.as_ref().map(Spanned::span)];
        if let Some(at) = about_actions.into_iter().flatten().next()
            && verbs.is_empty()
        {
            return Err(source.error(at, "`as` and `max_actions` go with `may_do`"));
        }
        if let Some(max) = max_actions
            && *max.get_ref() == 0
        {
            return Err(source.error(max.span(), "`max_actions` must be at least 1"));
        }
        if let Some(list) = actors {
            refuse(source, list, items(actors).iter().find_map(|user| self.unknown_user(user)))?;
        }
        if let Some(list) = may_stop {
            refuse(source, list, items(may_stop).iter().find_map(|job| self.unknown_job(job)))?;
        }
        for goal in goals.get_ref() {
            refuse(source, goal, self.goal_fault(goal.get_ref()))?;
        }
        if self.findings(&self.original).iter().all(|goal| goal.met) {
            let why = "the challenge is solved before anything is changed; tighten a goal, or \
                       put the scenario back as students should find it";
            return Err(source.error(goals.span(), why));
        }
        Ok(())
    }

    fn unknown_job(&self, name: &str) -> Option<String> {
        let names = || self.original.scenario.jobs.iter().map(|job| job.name());
        let is_unknown = names().all(|known| known != name);
        is_unknown.then(|| format!("no job is named `{name}`{}", suggestion(name, names())))
    }

    fn unknown_user(&self, name: &str) -> Option<String> {
        let people = self.original.scenario.people();
        let names = || people.iter().map(|name| &***name).chain(["root"]);
        let is_unknown = names().all(|known| known != name);
        is_unknown
            .then(|| format!("the scenario has no user `{name}`{}", suggestion(name, names())))
    }

    fn goal_fault(&self, goal: &Goal) -> Option<String> {
        let unknown = (goal.job.as_ref().and_then(|job| self.unknown_job(job)))
            .or_else(|| self.unknown_user(goal.user.as_ref()?));
        if unknown.is_some() {
            return unknown;
        }
        let all = self.original.scenario.jobs.iter();
        let mut jobs = all.filter(|job| goal.concerns(job.name(), &job.user)).peekable();
        if jobs.peek().is_none() {
            let user = goal.user.as_deref().unwrap_or("the lab");
            let named = goal.job.as_ref().map_or(String::new(), |job| format!(" named `{job}`"));
            return Some(format!("this goal matches no job: {user} submits no job{named}"));
        }
        if goal.findings(&[]).is_empty() {
            let bounds =
                "start_by, end_by, max_wait, min_gpus, max_gpus, max_preemptions or backfilled";
            return Some(format!("a goal needs {bounds}"));
        }
        let deadline = goal.deadline()?;
        let late = jobs.find(|job| {
            job.at - Time(0) > deadline && !self.may_change(&format!("jobs.{}.at", job.name()))
        })?;
        Some(format!(
            "nobody can meet this goal, since {} is submitted only at {}; `start_by` and `end_by` \
             count from the scenario's start, and `max_wait` from a job's submission",
            late.name(),
            late.at - Time(0)
        ))
    }

    /// Why `path` is nothing that a student could change.
    fn path_fault(&self, path: &str) -> Option<String> {
        let values = &self.values;
        if values.keys.contains_key(path) || values.is_table(path) {
            return None;
        }
        let parts: Vec<&str> = path.split('.').collect();
        match parts[..] {
            ["actions", ..] => return Some("allow actions with `may_do`".into()),
            ["title" | "lesson", ..] | ["jobs", _, "expect", ..] => {
                return Some(format!("`{path}` changes nothing in a run"));
            }
            ["users", name, ..] if let Some(why) = self.unknown_user(name) => return Some(why),
            [table, name, ..] if NAMED.contains(&table) => {
                let own = format!("{table}.{name}");
                let is_empty_account = table == "accounts"
                    && self.original.scenario.config.accounts.all.contains_key(name);
                if !is_empty_account && !values.keys.keys().any(|key| is_within(key, &own)) {
                    let inside = values.keys.keys().filter(|key| is_within(key, table));
                    let nearest = suggestion(name, inside.filter_map(|key| key.split('.').nth(1)));
                    return Some(format!(
                        "the scenario has no `{name}` among its {table}{nearest}"
                    ));
                }
            }
            _ => {}
        }
        if let Some(key) = parents(path).find(|parent| values.keys.contains_key(*parent)) {
            return Some(format!("`{key}` is a value, and has no keys"));
        }
        self.unset_key_fault(path)
    }

    /// Asks the parser about a key that the scenario leaves unset, in a file that has only that key.
    fn unset_key_fault(&self, path: &str) -> Option<String> {
        let (mut opening, mut closing) = (String::new(), String::new());
        for (table, key) in parents(path).zip(path.split('.')) {
            if self.values.entries.contains_key(table) {
                // The list's key has opened a table, which becomes the list's one entry.
                opening.insert(opening.len() - 1, '[');
                closing.insert(1, ']');
            } else {
                opening += &format!("{} = {{", serde_json::Value::from(key));
                closing.insert(0, '}');
            }
        }
        let key = serde_json::Value::from(path.rsplit('.').next()?);
        let probe = Source::new("", &format!("{opening}{key} = 1{closing}"));
        let read = probe.read::<ScenarioFile>().and_then(|file| file.config(&probe, true));
        let why = read.err()?.message;
        // That 1 is no value for the key, or that other keys are missing, is the probe's own fault.
        let is_about_the_key =
            why.starts_with("unknown key") || why.starts_with("invalid type: map");
        is_about_the_key.then(|| format!("`{path}` is no setting: {why}"))
    }
}

impl LessonTable {
    fn check_texts(&self, source: &Source) -> Result<(), ConfigError> {
        let Prediction { question, choices, answer, explanation } = &self.prediction;
        let mut texts =
            [&self.text, question, explanation, &self.challenge.task].into_iter().chain(choices);
        if let Some(empty) = texts.find(|text| text.get_ref().trim().is_empty()) {
            return Err(source.error(empty.span(), "this text is empty"));
        }
        let mut seen = BTreeSet::new();
        if let Some(twice) = choices.iter().find(|choice| !seen.insert(choice.get_ref().clone())) {
            return Err(source.error(twice.span(), "two of the `choices` are the same"));
        }
        if choices.len() < 2 || !seen.contains(answer.get_ref()) {
            let why = "`answer` must repeat one of two or more `choices`";
            return Err(source.error(answer.span(), why));
        }
        Ok(())
    }
}

//! How a student's scenario differs from the lesson's, in words, and how to take each step back.

use super::values::{Values, is_within, label, parents};
use super::{Challenge, Lesson, items};
use crate::prelude::*;
use crate::sim::Simulation;
use crate::sim::scenario::{Scenario, SimAction};
use crate::units::Time;
use crate::words::{counted, listed};

/// Of each kind of change. Whoever has made more starts again.
pub(super) const MAX_LISTED: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Change {
    /// What the student did.
    text: String,
    /// Why the challenge does not allow it, and how to take it back.
    fault: Option<String>,
    /// The paths to set, in this order, to take it back. An empty value removes what is there.
    undo: Vec<(String, String)>,
}

impl Change {
    fn forbidden(text: String, remedy: &str, undo: Vec<(String, String)>) -> Change {
        Change { text, fault: Some(format!("The challenge does not allow that. {remedy}")), undo }
    }

    pub(super) fn objection(&self) -> Option<String> {
        Some(format!("{} {}", self.text, self.fault.as_ref()?))
    }
}

fn removal(path: String) -> (String, String) {
    (path, String::new())
}

/// A table of a list in words, as `the job train`.
fn entry_label(path: &str, values: &Values) -> String {
    match (path.split_once('.'), values.keys.get(&format!("{path}.name"))) {
        (Some((list, _)), Some(name)) => format!("the {} {name}", list.trim_end_matches('s')),
        _ => format!("the {}", label(path)),
    }
}

impl Lesson {
    pub(super) fn may_change(&self, path: &str) -> bool {
        self.table.challenge.may_change.iter().any(|allowed| is_within(path, allowed.get_ref()))
    }

    pub(super) fn forbidden_changes(&self, now: &Values, attempt: &Scenario) -> Vec<Change> {
        let before = &self.values;
        let is_in_one =
            |path: &str| before.entries.contains_key(path) != now.entries.contains_key(path);
        // A job that was added or removed is one change, however many keys it has.
        let counts = |path: &&String| !self.may_change(path) && !parents(path).any(is_in_one);
        let mut changes = Vec::new();

        let entries = before.entries.keys().chain(now.entries.keys());
        for path in entries.filter(|path| is_in_one(path)).filter(counts).take(MAX_LISTED) {
            changes.push(if let Some(&entry) = now.entries.get(path) {
                let is_job = parents(path).eq(["jobs"]);
                let mut undo = if is_job { actions_on(entry, attempt) } else { Vec::new() };
                undo.push(removal(path.clone()));
                Change::forbidden(
                    format!("You added {}.", entry_label(path, now)),
                    "Take it out.",
                    undo,
                )
            } else {
                let text = format!("You removed {}.", entry_label(path, before));
                Change::forbidden(text, "Put it back.", Vec::new())
            });
        }

        let added = now.keys.keys().filter(|path| !before.keys.contains_key(*path));
        let keys = before.keys.keys().chain(added);
        let differs = |path: &&String| before.keys.get(*path) != now.keys.get(*path);
        for path in keys.filter(differs).filter(counts).take(MAX_LISTED) {
            let old = before.keys.get(path).cloned().unwrap_or_default();
            let remedy = match &*old {
                "" => "Leave it unset.".into(),
                script if script.contains('\n') => "Put it back as it was.".into(),
                old => format!("Set it back to {old}."),
            };
            let text = format!("You changed the {}.", label(path));
            changes.push(Change::forbidden(text, &remedy, vec![(path.clone(), old)]));
        }

        // Jobs that are submitted at one instant arrive in the order of the file.
        let mut places = BTreeMap::new();
        for (path, &old) in before.entries.iter().filter(|(path, _)| path.starts_with("jobs.")) {
            if let Some(&new) = now.entries.get(path).filter(|_| parents(path).count() == 1) {
                places.insert(old, new);
            }
        }
        if !places.values().is_sorted() && !self.may_change("jobs") {
            let text = "You changed the order of the jobs.".into();
            changes.push(Change::forbidden(text, "Put them back as they were.", Vec::new()));
        }
        changes
    }

    /// An action that the scheduler refused has changed nothing, so it is no fault.
    pub(super) fn added_actions(&self, attempt: &Simulation) -> Vec<Change> {
        let is_command = |action: &&SimAction| action.action.is_some();
        let mut own: Vec<&SimAction> =
            self.original.scenario.actions.iter().filter(is_command).collect();
        let (mut changes, mut taken, mut faults) = (Vec::new(), 0, 0);
        for (nth, added) in attempt.scenario.actions.iter().enumerate() {
            let SimAction { when, user, action, jobs, .. } = added;
            let same = |own: &&SimAction| {
                (&own.when, &own.user, &own.action, &own.jobs) == (when, user, action, jobs)
            };
            if let Some(at) = own.iter().position(same) {
                own.remove(at);
                continue;
            }
            let record = &attempt.actions[nth];
            let (Some(action), Some(at)) = (action, record.at) else { continue };
            let (verb, at, names) = (action.verb(), at - Time(0), listed(jobs));
            let (text, fault) = if record.result.refused {
                let text = format!("At {at}, {user} tries to {verb} {names}.");
                (text + " The scheduler refuses, so it does not count.", None)
            } else {
                let fault = self.table.challenge.fault_of(verb, user, taken + jobs.len());
                taken += if fault.is_none() { jobs.len() } else { 0 };
                (format!("At {at}, {user} {verb}s {names}."), fault)
            };
            faults += usize::from(fault.is_some());
            if changes.len() < MAX_LISTED || (fault.is_some() && faults == 1) {
                changes.push(Change { text, fault, undo: vec![removal(format!("actions.{nth}"))] });
            }
        }
        if !own.is_empty() {
            let text = "You changed one of the lesson's own actions.".into();
            changes.push(Change::forbidden(text, "Put it back as it was.", Vec::new()));
        }
        changes
    }
}

impl Challenge {
    /// Why an action is not allowed, if with it the student has acted on `total` jobs.
    fn fault_of(&self, verb: &str, user: &str, total: usize) -> Option<String> {
        let (verbs, actors) = (items(&self.may_do), items(&self.actors));
        let max = self.max_actions.as_ref().map_or(u32::MAX, |max| *max.get_ref());
        let rule = if verbs.is_empty() {
            "allows no actions on jobs. Take it back".into()
        } else if !verbs.iter().any(|may| may.to_string() == verb) {
            format!("lets you only {} jobs. Take it back", listed(verbs))
        } else if !actors.is_empty() && !actors.iter().any(|actor| actor == user) {
            format!("lets only {} act. Take it back", listed(actors))
        } else if total > max as usize {
            format!("allows only {}. Take one back", counted(max, "action"))
        } else {
            return None;
        };
        Some(format!("The challenge {rule}."))
    }
}

/// The removal of each action on the added job in this position, which could not stand without it.
fn actions_on(entry: usize, attempt: &Scenario) -> Vec<(String, String)> {
    let is_it = |job: &String| attempt.table_of(job).is_some_and(|(table, _)| table == entry);
    let on_it = attempt.actions.iter().enumerate().filter(|(_, one)| one.jobs.iter().any(is_it));
    on_it.rev().map(|(nth, _)| removal(format!("actions.{nth}"))).collect()
}

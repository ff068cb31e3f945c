//! Judging a scenario that a student has handed in, which runs on the teacher's machine.

use super::values::{Values, is_within};
use super::{Change, Lesson};
use crate::config::{ConfigError, Source};
use crate::prelude::*;
use crate::sim::{Scenario, ScenarioSource};

/// The keys with which a policy reaches files and programs.
const REACHING: [&str; 4] = ["policy.allow", "policy.script", "policy.shadow", "policy.canary"];

/// One answer must not hold up the marking of a class.
const MAX_ADDED_JOBS: u64 = 1000;
const MAX_ADDED_ACTIONS: usize = 200;

impl Lesson {
    /// Whether its policy is in a file, which neither a page nor an answer has.
    pub fn has_policy_file(&self) -> bool {
        self.values.keys.contains_key("policy.script")
    }

    /// Refuses an answer that gives its policy files or programs which the lesson does not. Reading a
    /// scenario runs its policy, so this comes first.
    pub fn check_reach(&self, answer: &Source) -> Result<(), ConfigError> {
        for (key, value) in &Values::of(answer, &self.original.scenario)?.keys {
            if self.values.keys.get(key) != Some(value)
                && REACHING.iter().any(|it| is_within(key, it))
            {
                let why =
                    format!("an answer may not change `{key}`, which reaches outside the scenario");
                let at = answer.tree()?.get("policy").map_or(0..0, toml::Spanned::span);
                return Err(answer.error(at, why));
            }
        }
        Ok(())
    }

    /// Passes a scenario that solves the challenge, and otherwise gives the first reason why it
    /// does not. One that changes what it may not is refused before any of it runs.
    pub fn accepts(&self, answer: &ScenarioSource) -> Result<(), String> {
        let unreadable =
            |error: ConfigError| format!("The scenario has an error: {}.", error.message);
        let values = Values::of(answer, &self.original.scenario).map_err(unreadable)?;
        let changes = self.forbidden_changes(&values, &self.original.scenario);
        if let Some(objection) = changes.iter().find_map(Change::objection) {
            return Err(objection);
        }
        self.check_reach(answer).map_err(unreadable)?;
        let scenario = Scenario::read(answer).map_err(unreadable)?;
        let original = &self.original.scenario;
        if scenario.size() > original.size() + MAX_ADDED_JOBS {
            return Err(format!("An answer adds at most {MAX_ADDED_JOBS} jobs."));
        } else if scenario.actions.len() > original.actions.len() + MAX_ADDED_ACTIONS {
            return Err(format!("An answer adds at most {MAX_ADDED_ACTIONS} actions."));
        }
        let verdict = self.judge(answer, &scenario.run(|_, _| {})).map_err(unreadable)?;
        let unmet = verdict.goals.iter().filter(|goal| !goal.met);
        let unmet = unmet.map(|goal| format!("Not met: {} ({}).", goal.text, goal.found));
        verdict.objections.into_iter().chain(unmet).next().map_or(Ok(()), Err)
    }
}

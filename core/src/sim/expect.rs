//! A scenario's `expect` tables, and how a run differs from them.

use super::metrics::times_preempted;
use super::report::{ActionResult, Refused};
use crate::config::value::{OneOrMany, SpanText, SpanWithUnit, Text, given};
use crate::explain::Reason;
use crate::job::{Job, JobState, Status};
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::counted;

/// A job may have a thousand copies that all go wrong alike, so only the first few are reported.
const MAX_REPORTED: usize = 5;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as { start = \"1h\" }")]
pub(super) struct JobExpect {
    start: Option<OneOrMany<SpanWithUnit>>,
    end: Option<OneOrMany<SpanWithUnit>>,
    on: Option<OneOrMany<String>>,
    state: Option<Text<JobState>>,
    preempted: Option<usize>,
    refused: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as { refused = true }")]
pub(super) struct ActionExpect {
    refused: Option<bool>,
    reason: Option<Text<Reason>>,
}

impl JobExpect {
    pub fn differences(&self, copies: &[&Job], refusals: &[&Refused]) -> Vec<String> {
        if self.refused == Some(true) {
            if let Some(name) = copies.first().map(|job| &job.spec.name) {
                return vec![format!("job `{name}` was accepted; expected it to be refused")];
            }
        } else if let Some(Refused { name, message }) = refusals.first() {
            return vec![format!("job `{name}` was refused: {message}")];
        }
        for (key, list) in [("start", &self.start), ("end", &self.end)] {
            if list.as_ref().is_some_and(|list| ![1, copies.len()].contains(&list.0.len())) {
                let jobs = counted(copies.len(), "job");
                return vec![format!("`{key}` needs one time, or one for each of {jobs}")];
            }
        }
        let of_copy = |(nth, job): (usize, &&Job)| {
            let copy =
                if copies.len() > 1 { format!(" (copy {})", nth + 1) } else { String::new() };
            let name = job.spec.name.clone();
            self.of_one(nth, job).into_iter().map(move |what| format!("job `{name}`{copy} {what}"))
        };
        copies.iter().enumerate().flat_map(of_copy).take(MAX_REPORTED).collect()
    }

    fn of_one(&self, nth: usize, job: &Job) -> Vec<String> {
        let mut found = Vec::new();
        let start = job.runs.first().map(|run| run.start);
        let end = match &job.status {
            Status::Ended(ending) => Some(ending.at),
            _ => None,
        };
        for (verb, times, actual) in [("started", &self.start, start), ("ended", &self.end, end)] {
            let Some(&time) = times.as_ref().and_then(|times| times.0.get(nth).or(times.0.first()))
            else {
                continue;
            };
            let expected: Span = SpanText::span(Text(time));
            match actual.map(|at| at - Time(0)) {
                Some(at) if at == expected => {}
                Some(at) => found.push(format!("{verb} at {at}; expected {expected}")),
                None => found.push(format!("never {verb}; expected {expected}")),
            }
        }
        if let Some(difference) = self.on.as_ref().and_then(|places| misplaced(job, &places.0)) {
            found.push(difference);
        }
        if let Some(state) = given(self.state).filter(|&state| state != job.state()) {
            found.push(format!("is {}; expected {state}", job.state()));
        }
        let preempted = times_preempted(job);
        if let Some(times) = self.preempted.filter(|&times| times != preempted) {
            found.push(format!("was preempted {}; expected {times}", counted(preempted, "time")));
        }
        found
    }
}

fn misplaced(job: &Job, places: &[String]) -> Option<String> {
    let expected = places.join(" or ");
    let Some(run) = job.runs.first() else {
        return Some(format!("never ran; expected {expected}"));
    };
    let as_expected = run.parts.iter().all(|part| {
        let on_named_cards = !part.cards.is_empty()
            && part
                .cards
                .iter()
                .all(|card| places.contains(&format!("{}:{}", part.node, card.index)));
        on_named_cards || places.iter().any(|place| **place == *part.node)
    });
    (!as_expected).then(|| format!("ran on {}; expected {expected}", run.place()))
}

impl ActionExpect {
    pub fn differences(&self, result: &ActionResult) -> Vec<String> {
        let difference = match (&result.message, given(self.reason)) {
            (None, _) if self.refused == Some(true) => {
                "the action was allowed; expected a refusal".into()
            }
            (Some(message), _) if self.refused != Some(true) => {
                format!("the action was refused: {message}")
            }
            (_, Some(reason)) if result.reason != Some(reason) => {
                let actual = result.reason.map_or("none".into(), |reason| reason.to_string());
                format!("the reason is {actual}; expected {reason}")
            }
            _ => return Vec::new(),
        };
        vec![difference]
    }
}

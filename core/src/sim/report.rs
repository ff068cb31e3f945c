//! What a simulation gives back.

use alloc::boxed::Box;

use super::compare::Comparison;
use super::lesson::Verdict;
use super::metrics::Metrics;
use super::scenario::Scenario;
use super::trace::Dropped;
use crate::cluster::Cluster;
use crate::explain::{Reason, Why};
use crate::job::{Job, JobId, Refusal, RunId};
use crate::prelude::*;
use crate::units::Time;
use crate::view::JobView;

/// A scenario that has run to its end.
pub struct Simulation {
    pub scenario: Scenario,
    pub(super) cluster: Cluster,
    /// In id order.
    pub(super) jobs: Vec<Simulated>,
    /// Each with the position of the scenario's job.
    pub(super) refused: Vec<(usize, Refused)>,
    /// Each with its time, if that came.
    pub(super) actions: Vec<(Option<Time>, ActionResult)>,
    /// When each preempted run was told to stop, and for which job.
    pub preemptions: BTreeMap<RunId, (Time, JobId)>,
    pub(super) instants: Vec<Time>,
}

pub(super) struct Simulated {
    pub job: Box<Job>,
    /// The position of the scenario's job, and of this one among its copies and tasks.
    pub nth: usize,
    pub within: usize,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub title: Option<String>,
    pub jobs: Vec<JobView>,
    pub refused: Vec<Refused>,
    pub actions: Vec<ActionResult>,
    pub metrics: Metrics,
    /// How many `expect` tables were checked.
    pub expectations: usize,
    /// Each way in which the run differs from an `expect`.
    pub unmet: Vec<String>,
    /// For a trace, the records that the filter left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Dropped>,
    /// How it differs from a run under other rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// For an attempt at a lesson's challenge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refused {
    pub name: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ActionResult {
    pub refused: bool,
    /// Why it was refused.
    pub message: Option<String>,
    pub reason: Option<Reason>,
    pub why: Option<Why>,
}

impl ActionResult {
    pub(super) fn refused(refusal: Refusal) -> ActionResult {
        ActionResult { refused: true, message: Some(refusal.to_string()), ..Self::default() }
    }

    pub(super) fn answered(why: Why) -> ActionResult {
        ActionResult { reason: why.reason, why: Some(why), ..Self::default() }
    }
}

impl Simulation {
    pub fn metrics(&self) -> Metrics {
        let gpus = self.cluster.nodes.iter().map(|node| node.cards.len()).sum();
        Metrics::of(self.jobs.iter().map(|one| &*one.job), gpus)
    }

    pub fn report(&self) -> Report {
        let jobs = self.jobs.iter().map(|one| JobView::new(&one.job, one.reason)).collect();
        Report { jobs, ..self.summary() }
    }

    /// The report without its jobs.
    pub fn summary(&self) -> Report {
        let (expectations, unmet) = self.expectations();
        Report {
            title: self.scenario.title.clone(),
            jobs: Vec::new(),
            refused: self.refused.iter().map(|(_, refusal)| refusal.clone()).collect(),
            actions: self.actions.iter().map(|(_, result)| result.clone()).collect(),
            metrics: self.metrics(),
            expectations,
            unmet,
            dropped: None,
            comparison: None,
            challenge: None,
        }
    }

    /// How many `expect` tables there are, and each way in which the run differs from one.
    pub(super) fn expectations(&self) -> (usize, Vec<String>) {
        let scenario = &self.scenario;
        let mut copies: BTreeMap<usize, (Vec<&Job>, Vec<&Refused>)> = BTreeMap::new();
        let expected = |nth: usize| scenario.jobs[nth].expect.is_some();
        for one in self.jobs.iter().filter(|one| expected(one.nth)) {
            copies.entry(one.nth).or_default().0.push(&one.job);
        }
        for (nth, refusal) in self.refused.iter().filter(|(nth, _)| expected(*nth)) {
            copies.entry(*nth).or_default().1.push(refusal);
        }
        let of_jobs = copies.iter().filter_map(|(&nth, (jobs, refusals))| {
            let (place, expect) = scenario.jobs[nth].expect.as_deref()?;
            Some((place, expect.differences(jobs, refusals)))
        });
        let of_actions =
            scenario.actions.iter().zip(&self.actions).filter_map(|(action, (_, result))| {
                action.expect.as_ref().map(|(place, expect)| (place, expect.differences(result)))
            });
        let of_cases = scenario.cases.iter().map(|case| {
            (
                &case.place,
                case.differences
                    .iter()
                    .map(|what| format!("case `{}`: {what}", case.name))
                    .collect(),
            )
        });
        let checked: Vec<(&String, Vec<String>)> =
            of_jobs.chain(of_actions).chain(of_cases).collect();
        let unmet = checked
            .iter()
            .flat_map(|(place, all)| all.iter().map(move |one| format!("{place}: {one}")));
        (checked.len(), unmet.collect())
    }

    pub(super) fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.binary_search_by_key(&id, |one| one.job.id).ok().map(|at| &*self.jobs[at].job)
    }
}

impl Report {
    /// The same bytes on every platform.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
    }
}

//! What a simulation gives back.

use alloc::boxed::Box;

use super::compare::Comparison;
use super::lesson::Verdict;
use super::metrics::Metrics;
use super::scenario::{Located, Scenario};
use super::trace::Dropped;
use crate::cluster::Cluster;
use crate::explain::{Reason, Why};
use crate::job::{Job, JobId, Refusal, Run, RunId};
use crate::prelude::*;
use crate::units::Time;
use crate::view::JobView;

/// A scenario that has run to its end.
pub struct Simulation {
    pub scenario: Scenario,
    /// As at the start, when every booking has its cards.
    pub(super) cluster: Cluster,
    /// In id order.
    pub(super) jobs: Vec<SimulatedJob>,
    pub(super) refused: Vec<RefusedJob>,
    /// One for each of the scenario's actions.
    pub(super) actions: Vec<ActionRecord>,
    /// When each preempted run was told to stop, and for which job.
    pub preemptions: BTreeMap<RunId, (Time, JobId)>,
    pub(super) instants: Vec<Time>,
}

pub(super) struct SimulatedJob {
    pub job: Box<Job>,
    /// The position in `Scenario::jobs` of what it was submitted from.
    pub entry: usize,
    /// Its position among that entry's copies and tasks.
    pub within: usize,
    pub reason: Option<Reason>,
}

#[derive(Clone)]
pub(super) struct RefusedJob {
    pub entry: usize,
    pub refusal: Refused,
}

#[derive(Clone, Default)]
pub(super) struct ActionRecord {
    /// `None` if its time never came.
    pub at: Option<Time>,
    pub result: ActionResult,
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
    /// How the run differs from one under other rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// For an attempt at a lesson's challenge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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
        self.metrics_waiting_for(|job| job.runs.first())
    }

    pub(super) fn metrics_waiting_for(&self, awaited: fn(&Job) -> Option<&Run>) -> Metrics {
        let gpus = self.cluster.nodes.iter().map(|node| node.cards.len()).sum();
        Metrics::of(self.jobs.iter().map(|one| &*one.job), gpus, awaited)
    }

    pub fn report(&self) -> Report {
        let jobs = self.jobs.iter().map(|one| JobView::new(&one.job, one.reason)).collect();
        Report { jobs, ..self.summary() }
    }

    /// The report without its jobs.
    pub fn summary(&self) -> Report {
        let mut expectations = self.expectations();
        for case in &self.scenario.cases {
            let differences =
                case.differences.iter().map(|what| format!("case `{}`: {what}", case.name));
            expectations.add(&case.place, differences);
        }
        Report {
            title: self.scenario.title.clone(),
            jobs: Vec::new(),
            refused: self.refusals(),
            actions: self.actions.iter().map(|record| record.result.clone()).collect(),
            metrics: self.metrics(),
            expectations: expectations.checked,
            unmet: expectations.unmet,
            dropped: None,
            comparison: None,
            challenge: None,
        }
    }

    pub(super) fn refusals(&self) -> Vec<Refused> {
        self.refused.iter().map(|refused| refused.refusal.clone()).collect()
    }

    /// Checks the `expect` tables of the jobs and actions.
    pub(super) fn expectations(&self) -> Expectations {
        let scenario = &self.scenario;
        let mut copies: BTreeMap<usize, (Vec<&Job>, Vec<&Refused>)> = BTreeMap::new();
        let expected = |entry: usize| scenario.jobs[entry].expect.is_some();
        for one in self.jobs.iter().filter(|one| expected(one.entry)) {
            copies.entry(one.entry).or_default().0.push(&one.job);
        }
        for refused in self.refused.iter().filter(|refused| expected(refused.entry)) {
            copies.entry(refused.entry).or_default().1.push(&refused.refusal);
        }
        let mut all = Expectations::default();
        for (entry, (jobs, refusals)) in copies {
            if let Some(Located { place, value }) = scenario.jobs[entry].expect.as_deref() {
                all.add(place, value.differences(&jobs, &refusals));
            }
        }
        for (action, record) in scenario.actions.iter().zip(&self.actions) {
            if let Some(Located { place, value }) = &action.expect {
                all.add(place, value.differences(&record.result));
            }
        }
        all
    }

    pub(super) fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.binary_search_by_key(&id, |one| one.job.id).ok().map(|at| &*self.jobs[at].job)
    }
}

#[derive(Default)]
pub(super) struct Expectations {
    checked: usize,
    pub unmet: Vec<String>,
}

impl Expectations {
    fn add(&mut self, place: &str, differences: impl IntoIterator<Item = String>) {
        self.checked += 1;
        self.unmet.extend(differences.into_iter().map(|what| format!("{place}: {what}")));
    }
}

impl Report {
    /// The same bytes on every platform.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
    }
}

//! What a simulation gives back.

use super::metrics::Metrics;
use super::scenario::Scenario;
use super::swf::Dropped;
use crate::explain::{Reason, Why};
use crate::job::Job;
use crate::prelude::*;
use crate::refusal::Refusal;
use crate::view::JobView;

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

impl Report {
    /// Each job and refusal comes with the position of the scenario's job that it stems from.
    pub(super) fn new(
        scenario: &Scenario,
        gpus: usize,
        jobs: Vec<(usize, Job, Option<Reason>)>,
        refused: Vec<(usize, Refused)>,
        actions: Vec<ActionResult>,
    ) -> Report {
        let mut copies: BTreeMap<usize, (Vec<&Job>, Vec<&Refused>)> = BTreeMap::new();
        let expected = |nth: usize| scenario.jobs[nth].expect.is_some();
        for (nth, job, _) in jobs.iter().filter(|(nth, ..)| expected(*nth)) {
            copies.entry(*nth).or_default().0.push(job);
        }
        for (nth, refusal) in refused.iter().filter(|(nth, _)| expected(*nth)) {
            copies.entry(*nth).or_default().1.push(refusal);
        }
        let of_jobs = copies.iter().filter_map(|(&nth, (jobs, refusals))| {
            let (place, expect) = scenario.jobs[nth].expect.as_ref()?;
            Some((place, expect.differences(jobs, refusals)))
        });
        let of_actions = scenario.actions.iter().zip(&actions).filter_map(|(action, result)| {
            action.expect.as_ref().map(|(place, expect)| (place, expect.differences(result)))
        });
        let checked: Vec<(&String, Vec<String>)> = of_jobs.chain(of_actions).collect();
        let unmet = checked
            .iter()
            .flat_map(|(place, all)| all.iter().map(move |one| format!("{place}: {one}")));
        Report {
            title: scenario.title.clone(),
            expectations: checked.len(),
            unmet: unmet.collect(),
            metrics: Metrics::of(jobs.iter().map(|(_, job, _)| job), gpus),
            jobs: jobs.iter().map(|(_, job, reason)| JobView::new(job, *reason)).collect(),
            refused: refused.into_iter().map(|(_, refusal)| refusal).collect(),
            actions,
            dropped: None,
        }
    }

    /// The same bytes on every platform.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
    }
}

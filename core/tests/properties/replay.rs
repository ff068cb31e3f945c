//! A simulated history, replayed under unchanged rules, is the same history.

use proptest::prelude::*;
use rota_core::job::Job;
use rota_core::sim::{Report, ScenarioSource, TraceOptions, Workload};
use rota_core::view::JobView;

use crate::generate::steps;
use crate::lab::lab;
use crate::{played, seeded};

fn simulated(workload: Result<Workload, String>, rules: &str) -> Option<Report> {
    match workload.ok()?.under(&ScenarioSource::new("lab", rules), None) {
        // Some made-up labs book more cards than they have, or than their owners leave.
        Err(refusal) if refusal.contains(": booking `") => None,
        trace => Some(trace.unwrap().scenario.run(|_, _| {}).report()),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_history_replays_exactly(past in lab(true), lab in lab(true), steps in steps(true)) {
        // What happened in one lab is only a source of jobs and actions for the other.
        let world = played(&past.text, &steps);
        let records = world.archive.0.values().map(|job| &**job).chain(world.state.live_jobs());
        let jobs = records.flat_map(Job::singles).map(|job| JobView::new(&job, None));
        if let Some(first) = simulated(Workload::of_history("past", world.now, jobs), &lab.text).filter(|report| !report.jobs.is_empty()) {
            let again = simulated(Workload::read("first", &first.to_json(), &TraceOptions::default()), &lab.text).unwrap();
            let outline = |report: &Report| report.jobs.iter().map(|job| (job.id, job.state, job.submit, job.end, job.runs.clone())).collect::<Vec<_>>();
            prop_assert_eq!(outline(&first), outline(&again));
        }
    }
}

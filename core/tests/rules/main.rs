//! The scheduling rules, each as a small scenario with what is expected of it.

mod agreement;
mod backfill;
mod bookings;
mod budgets;
mod calendar;
mod claims;
mod clients;
mod config;
mod cuda;
mod dependencies;
mod exercises;
mod fairshare;
mod forwarding;
mod limits;
mod owners;
mod pages;
mod partitions;
mod people;
mod placement;
mod predict;
mod reruns;
mod sharing;
mod short_first;
mod spanning;
mod tags;
mod traces;

use rota_core::sim::{Report, Scenario, ScenarioSource};

/// One node with four alike cards.
const FOUR: &str =
    r#"nodes.ws1 = { cpus = 16, mem = "64G", gpus = [{ type = "a", vram = "24G", count = 4 }] }"#;

/// Runs `jobs` and `actions`, given as inline tables, in arrival order unless the rules say more.
#[track_caller]
fn check_with(rules: &str, jobs: &str, actions: &str) -> Report {
    let mut source = ScenarioSource::new("order", "scheduler.order = 'fifo'");
    source.overlay("rules", rules);
    source.overlay("workload", &format!("jobs = [{jobs}]\nactions = [{actions}]"));
    let report = Scenario::read(&source).unwrap().run(|_, _| {}).report();
    assert_eq!(report.unmet, [""; 0]);
    assert!(report.expectations > 0);
    report
}

#[track_caller]
fn check(rules: &str, jobs: &str) -> Report {
    check_with(rules, jobs, "")
}

use rota_core::job::JobState;
use rota_core::sim::{TraceOptions, Workload};

use crate::*;

fn starts(report: &Report, job: usize) -> Vec<u64> {
    report.jobs[job].runs.iter().map(|run| run.start).collect()
}

#[test]
fn the_pause_before_a_retry_doubles_up_to_a_minute() {
    let report = check_with(
        FOUR,
        r#"{ name = "a", retries = 7, runs = "100s", exit_code = 3, expect = { state = "failed" } }"#,
        r#"{ at = "205s", do = "why", jobs = "a", expect = { reason = "begin_time" } }"#,
    );
    assert_eq!(starts(&report, 0), [0, 102, 206, 314, 430, 562, 722, 882]);
    assert_eq!(
        report.actions[0].why.as_ref().unwrap().text,
        "It pauses for 1s more before retry 2 of 7, after run 2 failed with exit code 3. It should start in 1s."
    );
}

#[test]
fn dependents_wait_for_the_last_run() {
    check(
        FOUR,
        r#"{ name = "a", array = "0-1", retries = 1, runs = "1h", failures = [1, 2], fails_after = "58s" },
           { dependency = "afterok:1_0", runs = "1m", expect = { start = "61m" } },
           { dependency = "afterany:1_0", runs = "1m", expect = { start = "61m" } },
           { dependency = "afternotok:1_0", runs = "1m", expect = { state = "cancelled", end = "61m" } },
           { dependency = "afternotok:1_1", runs = "1m", expect = { start = "118s" } },
           { array = "0-1", dependency = "aftercorr:a", runs = "1m", expect = { end = ["62m", "118s"] } }"#,
    );
}

#[test]
fn a_resumed_job_goes_to_the_back_and_on_from_where_it_stopped() {
    let report = check_with(
        FOUR,
        r#"{ name = "a", gpus = 4, time = "1h", resume = 2, runs = "150m", expect = { state = "completed", end = "210m" } },
           { gpus = 4, time = "1h", expect = { start = "1h" } },
           { name = "next", dependency = "afterok:a", runs = "1m", expect = { start = "210m" } },
           { time = "1h", resume = 1, retries = 5, runs = "9h", expect = { state = "timeout", end = "2h" } }"#,
        r#"{ at = "1m", do = "why", jobs = "next" }"#,
    );
    assert_eq!(report.actions[0].why.as_ref().unwrap().estimated_start, Some(4 * 3600));
}

#[test]
fn a_resume_does_not_wait_for_its_dependency_again() {
    check_with(
        FOUR,
        r#"{ name = "a", runs = "1h" },
           { dependency = "afterok:a", time = "1h", resume = 1, runs = "2h", expect = { end = "3h" } }"#,
        r#"{ at = "90m", do = "requeue", hold = true, jobs = "a" }"#,
    );
}

#[test]
fn a_cancel_is_final_and_a_requeue_starts_the_count_afresh() {
    let report = check_with(
        FOUR,
        r#"{ name = "a", retries = 1, runs = "58s", exit_code = 1, expect = { state = "failed" } },
           { name = "b", retries = 1, runs = "1h", expect = { state = "cancelled", end = "1m" } },
           { name = "c", retries = 1, runs = "58s", failures = 1, expect = { state = "completed" } }"#,
        r#"{ at = "1h", do = "requeue", jobs = "a" }, { at = "1m", do = "cancel", jobs = "b" },
           { at = "59s", do = "cancel", jobs = "c" }, { at = "59s", do = "requeue", jobs = "c" }"#,
    );
    assert_eq!((starts(&report, 0), starts(&report, 2)), (vec![0, 60, 3600, 3660], vec![0, 59]));
}

#[test]
fn a_preemption_uses_up_no_retry() {
    let rules = format!(
        "{FOUR}\naccounts.optics.users = ['ann']\nowners = [{{ account = 'optics', node = 'ws1' }}]"
    );
    let report = check(
        &rules,
        r#"{ gpus = 4, retries = 1, runs = "2h", failures = 1, expect = { state = "completed", preempted = 1 } },
           { user = "ann", at = "1h", gpus = 4, runs = "1h" }"#,
    );
    let outcomes: Vec<_> = report.jobs[0].runs.iter().filter_map(|run| run.outcome).collect();
    assert_eq!(outcomes, [JobState::Preempted, JobState::Failed, JobState::Completed]);
}

#[test]
fn parallel_takes_the_place_of_an_arrays_own_throttle() {
    check(
        FOUR,
        r#"{ array = "0-2%1", parallel = 2, runs = "1h", expect = { start = ["0s", "0s", "1h"] } },
           { array = "0-1%1", parallel = 0, runs = "1h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn options_that_could_have_no_effect_are_refused() {
    check(
        FOUR,
        r#"{ parallel = 2, runs = "1h", expect = { refused = true } },
           { retries = 1, no_requeue = true, runs = "1h", expect = { refused = true } },
           { resume = 1001, time = "1h", expect = { refused = true } }"#,
    );
}

#[test]
fn a_history_with_reruns_replays_as_it_went() {
    let first = check(
        FOUR,
        r#"{ retries = 3, runs = "1h", failures = 2, fails_after = "1m", exit_code = 7, expect = { state = "completed" } },
           { time = "1h", resume = 3, runs = "150m" }, { time = "1h", resume = 1, runs = "9h" }"#,
    );
    let history = Workload::read("first", &first.to_json(), &TraceOptions::default()).unwrap();
    let replay = history.under(&ScenarioSource::new("lab", FOUR), None).unwrap().scenario;
    let runs = |report: Report| report.jobs.into_iter().map(|job| job.runs).collect::<Vec<_>>();
    assert_eq!(runs(replay.run(|_, _| {}).report()), runs(first));
}

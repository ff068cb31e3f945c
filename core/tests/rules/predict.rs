//! The default backfill, where time limits are missing.

use rota_core::sim::Playback;
use rota_core::units::Time;

use crate::*;

const FAIR: &str = "scheduler.order = 'fairshare'";
const BIG_AND_SMALL: &str = "nodes.big.gpus = [{ type = 'big', vram = '24G', count = 4 }]
    nodes.small.gpus = [{ type = 'small', vram = '24G', count = 4 }]\n";

/// The default order on one node of four cards.
fn fair() -> String {
    format!("{FOUR}\n{FAIR}")
}

fn text(report: &Report, nth: usize) -> &str {
    &report.actions[nth].why.as_ref().unwrap().text
}

#[test]
fn a_short_job_uses_the_cards_that_idle_beside_a_long_one() {
    let report = check_with(
        &fair(),
        "{ user = 'ann', gpus = 1, runs = '5d' },
         { name = 'big', user = 'bo', at = '1h', gpus = 4, runs = '6h', expect = { start = '5d' } },
         { user = 'cy', at = '2h', gpus = 1, runs = '10m', expect = { start = '2h' } }",
        "{ at = '3h', do = 'why', jobs = 'big' }",
    );
    let told = "It has reserved room on ws1, which a later job gets only if it has a time limit of at most 1h, or is likely to end within";
    assert!(text(&report, 0).contains(told), "{}", text(&report, 0));
}

#[test]
fn a_job_passes_once_the_one_in_the_way_has_run_for_long_enough() {
    let report = check_with(
        &fair(),
        "{ user = 'cy', gpus = 1, runs = '5h' }, { user = 'ann', at = '5h', gpus = 1, runs = '5d' },
         { user = 'bo', at = '6h', gpus = 4, runs = '1h', expect = { start = '5d5h' } },
         { name = 'five', user = 'cy', at = '7h', gpus = 1, runs = '5h', expect = { start = '12h20m' } }",
        "{ at = '7h', do = 'why', jobs = 'five', expect = { reason = 'priority' } }",
    );
    let told = "likely to end within 2h, and this one is taken to last 5h, going by cy's past runs";
    assert!(text(&report, 0).contains(told), "{}", text(&report, 0));
    assert_eq!(report.actions[0].why.as_ref().unwrap().sooner, ["--time 2h"]);
}

#[test]
fn a_job_that_is_likely_to_run_for_days_does_not_pass() {
    check(
        &fair(),
        "{ user = 'cy', gpus = 1, runs = '2d' }, { user = 'ann', gpus = 1, runs = '14d' },
         { user = 'bo', at = '3d', gpus = 4, runs = '1h', expect = { start = '14d' } },
         { user = 'cy', at = '13d', gpus = 1, runs = '2d', expect = { start = '14d1h' } }",
    );
}

#[test]
fn no_prediction_puts_a_promised_start_at_risk() {
    check(
        &fair(),
        "{ user = 'cy', gpus = 1, runs = '1m', count = 3 }, { user = 'ann', gpus = 1, time = '10h' },
         { user = 'bo', at = '1h', gpus = 4, runs = '1h', expect = { start = '10h' } },
         { user = 'cy', at = '2h', gpus = 1, runs = '3d', expect = { start = '11h' } }",
    );
}

#[test]
fn a_job_that_outlasts_its_prediction_runs_on_and_others_pass_again() {
    check(
        &fair(),
        "{ user = 'ann', gpus = 1, runs = '5h' },
         { user = 'bo', at = '1h', gpus = 4, runs = '1h', expect = { start = '9d3h' } },
         { user = 'cy', at = '3h', gpus = 1, runs = '9d', expect = { start = '3h', state = 'completed', preempted = 0 } },
         { user = 'di', at = '1d', gpus = 1, runs = '1h', expect = { start = '1d' } }",
    );
}

#[test]
fn a_job_that_has_begun_to_gather_cards_keeps_its_turn_from_newcomers() {
    let newcomers: String = (1..40)
        .map(|n| format!("{{ user = 'u{n}', at = '{}m', gpus = 1, time = '3h' }},", 600 + 20 * n))
        .collect();
    let jobs = |start: &str| {
        format!(
            "{{ user = 'bo', gpus = 4, runs = '10h' }}, {{ user = 'ann', at = '10h', gpus = 2, time = '2h' }},
             {{ user = 'bo', at = '601m', gpus = 4, time = '1h', expect = {{ start = '{start}' }} }}, {newcomers}"
        )
    };
    check(&fair(), &jobs("13h20m"));
    check(&format!("{}\nscheduler.backfill = 'easy'", fair()), &jobs("42h"));
}

#[test]
fn a_heavy_users_large_job_gets_a_turn_after_a_day() {
    let stream: String = (0..300)
        .map(|n| format!("{{ user = 'u{n}', at = '{}m', gpus = 1, time = '1h' }},", 6000 + 10 * n))
        .collect();
    check(
        &fair(),
        &format!(
            "{{ user = 'bo', gpus = 4, runs = '100h' }}, {stream}
             {{ user = 'bo', at = '101h', gpus = 4, time = '1h', expect = {{ start = '126h' }} }}"
        ),
    );
}

#[test]
fn a_smaller_job_reserves_too_while_the_first_waits_for_a_notebook() {
    let sweep: String = (0..200)
        .map(|n| format!("{{ user = 'cy', at = '{}m', gpus = 1, runs = '1h' }},", 2880 + 7 * n))
        .collect();
    check(
        &fair(),
        &format!(
            "{{ user = 'ann', gpus = 1, runs = '14d' }}, {{ user = 'bo', at = '1h', gpus = 4, runs = '1h' }}, {sweep}
             {{ user = 'di', at = '50h30m', gpus = 2, runs = '1h', expect = {{ start = '51h7m' }} }}"
        ),
    );
}

#[test]
fn small_jobs_leave_a_cap_to_their_users_earlier_large_one() {
    let rules = format!("{}\nlimits.per_user.gpus = 2", fair());
    let report = check_with(
        &rules,
        "{ user = 'ann', gpus = 1, time = '2h' },
         { user = 'ann', at = '1m', gpus = 2, time = '1h', expect = { start = '2h' } },
         { name = 'late', user = 'ann', at = '1h', gpus = 1, time = '2h', expect = { start = '3h' } },
         { user = 'ann', at = '1h', gpus = 1, time = '1h', expect = { start = '1h' } },
         { user = 'bo', at = '1h', gpus = 1, runs = '9h', expect = { start = '1h' } }",
        "{ at = '59m', do = 'why', jobs = '2', expect = { reason = 'limit' } }",
    );
    assert_eq!(report.actions[0].why.as_ref().unwrap().estimated_start, Some(2 * 3600));
}

#[test]
fn why_names_the_limit_that_an_earlier_job_has_reserved() {
    let report = check_with(
        &format!("{}\nlimits.total.gpus = 2", fair()),
        "{ user = 'ann', gpus = 1, time = '2h' }, { user = 'bo', at = '1m', gpus = 2, time = '1h', expect = { start = '2h' } },
         { name = 'late', user = 'ann', at = '1h', gpus = 1, time = '2h' }",
        "{ at = '1h', do = 'why', jobs = 'late', expect = { reason = 'priority' } }",
    );
    let told = "needs what is left of a limit in 1h. That limit: the cluster allows 2 GPUs in all";
    assert!(text(&report, 0).contains(told), "{}", text(&report, 0));
    assert_eq!(report.actions[0].why.as_ref().unwrap().sooner, ["--time 1h"]);
}

#[test]
fn short_jobs_pass_under_a_cap_and_in_an_owners_share_too() {
    let owner = "accounts.optics.users = 'ann'\nowners = [{ account = 'optics', node = 'ws1' }]";
    for rule in ["limits.per_user.gpus = 4", owner] {
        check(
            &format!("{}\n{rule}", fair()),
            "{ user = 'ann', gpus = 1, runs = '5d' },
             { user = 'ann', at = '1h', gpus = 4, runs = '6h', expect = { start = '5d' } },
             { user = 'ann', at = '3h', gpus = 1, runs = '10m', expect = { start = '3h' } }",
        );
    }
}

#[test]
fn a_job_that_declares_days_does_not_pass_on_its_short_tests() {
    check(
        &fair(),
        "{ user = 'cy', gpus = 1, runs = '5m', count = 3 }, { user = 'ann', gpus = 1, runs = '8h' },
         { user = 'bo', at = '3h', gpus = 4, runs = '1h', expect = { start = '8h' } },
         { user = 'cy', at = '4h', gpus = 1, time = '7d', runs = '6d', expect = { start = '9h' } }",
    );
}

#[test]
fn a_kept_turn_on_one_node_leaves_a_reservation_for_another() {
    let stream: String = (0..100)
        .map(|n| format!("{{ user = 'cy', at = '{}h', gpus = 'small:1', time = '8h' }},", 2 * n))
        .collect();
    check(
        &format!("{BIG_AND_SMALL}{FAIR}"),
        &format!(
            "{{ user = 'di', gpus = 'big:1', time = '14d' }}, {{ user = 'ann', at = '1m', gpus = 'big:4', time = '1h' }},
             {{ user = 'di', at = '2m', gpus = 'big:1', time = '10m' }}, {stream}
             {{ user = 'bo', at = '1h', gpus = 'small:4', time = '1h', expect = {{ start = '8h' }} }}"
        ),
    );
}

#[test]
fn a_job_that_gathers_cards_elsewhere_does_not_get_before_the_first_in_line() {
    check(
        &format!("{BIG_AND_SMALL}{FAIR}"),
        "{ user = 'di', gpus = 'small:1', time = '60d' }, { user = 'ann', gpus = 'big:4', time = '2h' },
         { user = 'bo', at = '10m', gpus = 'big:1', time = '1h', expect = { start = '2h' } },
         { user = 'ann', at = '30m', gpus = 4, time = '2h', count = 300 },
         { user = 'cy', at = '40m', gpus = 'small:1', time = '10m' }",
    );
}

#[test]
fn a_queue_for_another_node_leaves_the_smaller_job_its_reservation() {
    let stream: String = (24..200)
        .map(|n| format!("{{ user = 'cy', at = '{n}h', gpus = 'big:1', runs = '170m' }},"))
        .collect();
    check(
        BIG_AND_SMALL,
        &format!(
            "{{ user = 'di', gpus = 'big:1', runs = '20d' }}, {{ user = 'ann', at = '1m', gpus = 'big:4', runs = '1h' }},
             {{ user = 'ann', at = '2m', gpus = 'small:4', runs = '5h', count = 100 }}, {stream}
             {{ user = 'bo', at = '47h30m', gpus = 'big:3', runs = '1h', expect = {{ start = '49h50m' }} }}"
        ),
    );
}

#[test]
fn a_reservation_leaves_its_node_only_for_a_notebook() {
    let stream: String = (0..200)
        .map(|n| {
            format!(
                "{{ user = 'cy', at = '{}m', gpus = 1, runs = '{}m' }},",
                10 + 7 * n,
                100 + n * 37 % 200
            )
        })
        .collect();
    let report = check(
        &fair().replace("nodes.ws1", "nodes.'ws[1-2]'"),
        &format!(
            "{{ user = 'ann', gpus = 1, runs = '14d', expect = {{ on = 'ws1' }} }}, {stream}
             {{ name = 'large', user = 'bo', at = '1h', gpus = 4, runs = '1h', expect = {{ on = 'ws2' }} }}"
        ),
    );
    let large = report.jobs.iter().find(|job| &*job.name == "large").unwrap();
    assert!(large.runs[0].start < 24 * 3600);
}

#[test]
fn a_long_limit_under_a_cap_does_not_keep_short_jobs_out() {
    check(
        &format!("{}\nlimits.per_user.gpus = 4", fair().replace("nodes.ws1", "nodes.'ws[1-2]'")),
        "{ user = 'ann', gpus = 1, time = '14d' }, { user = 'ann', at = '1m', gpus = 4, time = '1h', expect = { start = '14d' } },
         { user = 'ann', at = '3h', gpus = 1, runs = '10m', expect = { start = '3h' } }",
    );
}

#[test]
fn a_turn_by_age_also_comes_under_a_limit_that_others_fill() {
    let stream: String = (0..300)
        .map(|n| format!("{{ user = 'u{n}', at = '{}m', gpus = 1, time = '1h' }},", 6000 + 10 * n))
        .collect();
    check(
        &format!("{}\nlimits.total.gpus = 4", fair()),
        &format!(
            "{{ user = 'bo', gpus = 4, runs = '100h' }}, {stream}
             {{ user = 'bo', at = '101h', gpus = 4, time = '1h', expect = {{ start = '126h' }} }}"
        ),
    );
}

#[test]
fn a_sweep_that_is_short_of_cpus_keeps_no_turn() {
    check(
        &fair(),
        "{ user = 'ann', gpus = 1, cpus = 5, time = '2h', count = 30 }, { user = 'cy', at = '1m', time = '10m' },
         { user = 'bo', at = '1h', gpus = 1, cpus = 5, time = '1h', expect = { start = '2h' } }",
    );
}

#[test]
fn the_timeline_has_the_prediction_that_a_reservation_is_planned_on() {
    let jobs = "jobs = [{ gpus = 1, runs = '5d' }, { at = '3h', gpus = 4, runs = '1h' }]";
    let scenario = Scenario::read(&ScenarioSource::new("lab", &format!("{FOUR}\n{jobs}"))).unwrap();
    let moment = Playback::new(scenario.run(|_, _| {})).moment(Time(3 * 3_600_000));
    let reservation = &serde_json::to_value(moment).unwrap()["reservations"][0];
    assert!(reservation["start"].is_null());
    assert_eq!(reservation["likely_start"], 6.0 * 3600.0);
}

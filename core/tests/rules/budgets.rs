//! `gpu_hours`. A scenario begins on a Monday that is the first of a month of 30 days.

use rota_core::config::{Config, Source, Zone};
use rota_core::units::{Figure, Time};

use crate::*;

const HOUR: u64 = 3600;

#[test]
fn a_spent_budget_stops_nothing_and_holds_jobs_until_it_renews() {
    for (period, renewal, day) in
        [("month", 30, "Wednesday 2026-07-01"), ("week", 7, "Monday 2026-06-08")]
    {
        let report = check_with(
            &format!(
                "{FOUR}\ncluster.period = '{period}'\naccounts.optics = {{ users = ['ann', 'bo'], limits.total.gpu_hours = 10 }}"
            ),
            &format!(
                r#"{{ user = "ann", gpus = 2, runs = "8h", expect = {{ end = "8h" }} }},
                   {{ user = "bo", at = "299m", gpus = 1, runs = "1m", expect = {{ start = "299m" }} }},
                   {{ name = "late", user = "bo", at = "5h", gpus = 1, runs = "1h", expect = {{ start = "{renewal}d" }} }},
                   {{ user = "bo", at = "6h", runs = "1h", expect = {{ start = "6h" }} }},
                   {{ user = "gus", at = "6h", gpus = 1, runs = "1h", expect = {{ start = "6h" }} }}"#
            ),
            r#"{ at = "359m", do = "why", jobs = "late", expect = { reason = "limit" } }"#,
        );
        let why = report.actions[0].why.clone().unwrap();
        let limit = why.limit.unwrap();
        assert_eq!(
            (&*limit.resource, limit.used, limit.max),
            ("gpu_hours", Figure(11_984), Figure::whole(10))
        );
        assert_eq!([limit.renews, why.estimated_start], [Some(renewal * 24 * HOUR); 2]);
        assert!(why.blocked_by.is_empty());
        for words in ["optics allows 10 GPU hours in all", "Used: 11.984 GPU hours", day] {
            assert!(why.text.contains(words), "{}", why.text);
        }
    }
}

#[test]
fn each_user_has_a_budget_of_their_own_and_a_shared_card_counts_as_its_part() {
    let second = |user: &str, start: &str| {
        format!(
            r#"{{ user = "{user}", at = "5h", gpus = 1, runs = "1h", expect = {{ start = "{start}" }} }},"#
        )
    };
    check(
        &format!(
            "{FOUR}\nlimits = {{ per_user.gpu_hours = 1.5, except.bo.per_user.gpu_hours = 'unlimited' }}"
        ),
        &format!(
            r#"{{ user = "ann", gpus = 1, runs = "90m" }}, {{ user = "bo", gpus = 1, runs = "4h" }},
               {{ user = "cy", gpus = 1, share = true, vram = "6G", runs = "4h" }}, {}"#,
            [second("ann", "30d"), second("bo", "5h"), second("cy", "5h")].concat()
        ),
    );
}

#[test]
fn a_job_goes_to_the_partition_whose_budget_is_not_spent() {
    for budget in ["partitions.p.limits.total", "partitions.p.qos = 'q'\nqos.q.limits.per_user"] {
        check(
            &format!("{FOUR}\n{budget}.gpu_hours = 1\npartitions.other = {{}}"),
            r#"{ partition = "p", gpus = 1, runs = "1h" },
               { at = "2h", partition = "p", gpus = 1, runs = "1h", expect = { start = "30d" } },
               { at = "2h", partition = "p,other", gpus = 1, runs = "1h", expect = { start = "2h" } }"#,
        );
    }
}

#[test]
fn a_run_across_a_renewal_counts_in_each_period_for_its_part() {
    check(
        &format!("{FOUR}\ncluster.period = 'week'\nlimits.total.gpu_hours = 10"),
        r#"{ at = "6d", gpus = 1, runs = "33h" },
           { at = "6d12h", gpus = 1, runs = "30m", expect = { start = "7d" } },
           { at = "8d", gpus = 1, runs = "30m", expect = { start = "8d" } },
           { at = "9d", gpus = 1, runs = "30m", expect = { start = "14d" } }"#,
    );
}

#[test]
fn a_job_gives_up_its_reservation_at_the_moment_that_its_budget_runs_out() {
    for backfill in ["predict", "easy", "conservative", "none"] {
        check(
            &format!(
                "{FOUR}\nscheduler.backfill = '{backfill}'\nlimits.except.ann.per_user.gpu_hours = 6"
            ),
            r#"{ user = "ann", gpus = 2, time = "10h" },
               { user = "ann", gpus = 4, time = "1h", expect = { start = "30d" } },
               { user = "bo", gpus = 2, time = "20h", expect = { start = "3h" } }"#,
        );
    }
}

#[test]
fn a_job_on_a_spent_budget_reserves_no_other_limit() {
    check(
        &format!("{FOUR}\nlimits = {{ total.gpus = 3, except.ann.per_user.gpu_hours = 1 }}"),
        r#"{ user = "ann", gpus = 1, time = "10h" },
           { user = "ann", at = "2h", gpus = 3, time = "1h", expect = { start = "30d" } },
           { user = "bo", at = "3h", gpus = 2, time = "20h", expect = { start = "3h" } }"#,
    );
}

#[test]
fn nobody_is_preempted_for_a_job_whose_budget_is_spent_or_will_be_within_the_grace() {
    let owner = "owners = [{ account = 'optics', node = 'ws1', gpus = [0, 1] }]";
    let qos = "accounts.optics.qos = 'urgent'\nqos.urgent.preempts = 'normal'";
    for (right, option) in [(owner, ""), (qos, "qos = 'urgent',")] {
        for at in ["2h", "59m45s"] {
            check(
                &format!(
                    "{FOUR}\n{right}\naccounts.optics.users = 'ann'\naccounts.optics.limits.total.gpu_hours = 1"
                ),
                &format!(
                    r#"{{ user = "ann", {option} gpus = 1, runs = "5h" }},
                       {{ gpus = 1, runs = "9h", count = 3, expect = {{ preempted = 0 }} }},
                       {{ user = "ann", {option} at = "{at}", gpus = 1, runs = "1h", expect = {{ start = "30d" }} }}"#
                ),
            );
        }
    }
}

#[test]
fn a_budget_renews_at_midnight_after_the_clocks_have_gone_forward() {
    let text = format!(
        "{FOUR}\nlimits.total.gpu_hours = 1
         jobs = [{{ gpus = 4, runs = '1h' }}, {{ gpus = 1, runs = '1h', expect.start = '29d23h' }}]"
    );
    let mut scenario = Scenario::read(&ScenarioSource::new("lab", &text)).unwrap();
    let winter = scenario.zone.offset_at(Time(0));
    scenario.zone = Zone::new(winter, [(Time(27 * 24 * HOUR * 1000), winter + 3_600_000)]);
    let report = scenario.run(|_, _| {}).report();
    assert_eq!((report.expectations, report.unmet), (1, vec![]));
}

#[test]
fn a_budget_of_nothing_refuses_jobs_that_need_a_card() {
    check(
        &format!("{FOUR}\nlimits.per_user.gpu_hours = 0"),
        r#"{ gpus = 1, runs = "1h", expect = { refused = true } }, { runs = "1h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn a_budget_that_makes_no_sense_is_refused_with_its_line() {
    let units = ["'500G'", "'20d'", "'90m'", "-5", "-0.5", "true", "nan", "inf", "1e30", "''"];
    let units = units
        .map(|value| (format!("limits.total.gpu_hours = {value}"), "not a number of GPU hours"));
    let others = [
        ("limits.per_job.gpu_hours = 5", "belongs under total or per_user"),
        ("limits.except.ann.per_job.gpu_hours = 5", "belongs under total or per_user"),
        ("limits.total.gpu_hour = 5", "the nearest is `gpu_hours`"),
        ("limits.total.gpu_hours = [5]", "a string or a number"),
        ("cluster.period = 'year'", "month"),
        (
            "partitions.p = { forward.via = ['ssh', 'campus'], limits.total.gpu_hours = 5 }",
            "forwards its jobs",
        ),
    ];
    for (line, saying) in
        units.into_iter().chain(others.map(|(line, saying)| (line.into(), saying)))
    {
        let error =
            Config::read(&Source::new("lab", &format!("\n{line}"))).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(saying), "{line}: {error}");
    }
    for value in ["500", "0.5", "'500'", "'500h'", "'unlimited'"] {
        Config::read(&Source::new("lab", &format!("limits.total.gpu_hours = {value}"))).unwrap();
    }
}

#[test]
fn no_job_that_starts_around_a_preemption_spends_the_preemptors_budget() {
    let rules = format!(
        "{FOUR}\nscheduler.grace = '30s'\nowners = [{{ account = 'optics', node = 'ws1', gpus = [0] }}]
         accounts.optics = {{ users = ['ann', 'bo'], qos = ['normal', 'urgent'], limits.total.gpu_hours = 1 }}
         qos.urgent.preempts = 'normal'"
    );
    // Ten seconds of the budget are left, and a card comes free during the grace.
    check(
        &rules,
        r#"{ user = "ann", gpus = 1, runs = "3590s" },
           { at = "1h", gpus = 1, runs = "3605s" },
           { at = "1h", gpus = 1, runs = "9h", count = 3 },
           { user = "ann", at = "2h", gpus = 1, runs = "1h", expect = { start = "7230s" } },
           { user = "bo", at = "7201s", gpus = 1, runs = "1h" }"#,
    );
    // The first job takes the free card, and would spend the budget before the second could start.
    check(
        &rules,
        r#"{ user = "ann", gpus = 1, runs = "3590s" },
           { at = "1h", gpus = 1, runs = "9h", count = 3, expect = { preempted = 0 } },
           { user = "ann", qos = "urgent", at = "2h", gpus = 1, runs = "1h", expect = { start = "2h" } },
           { user = "ann", qos = "urgent", at = "2h", gpus = 1, runs = "1h", expect = { start = "30d" } }"#,
    );
}

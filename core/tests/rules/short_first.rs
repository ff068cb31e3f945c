use crate::*;

const ONE: &str =
    "scheduler.order = 'short-first'\nnodes.ws1.gpus = [{ type = 'a', vram = '24G' }]";

/// Ann's runs take five hours and Bo's a minute. From 6h to 7h, Cy has the card.
const PAST: &str = r#"{ user = "ann", gpus = 1, runs = "5h" }, { user = "bo", gpus = 1, runs = "1m" },
    { user = "cy", at = "6h", gpus = 1, time = "1h", runs = "1h" },"#;

#[test]
fn without_a_past_the_limit_and_the_size_tell_the_work() {
    check(
        &format!("{FOUR}\nscheduler = {{ order = 'short-first', backfill = 'none' }}"),
        r#"{ gpus = 4, runs = "1h" }, { user = "u1", at = "1m", gpus = 4, runs = "1h", expect = { start = "4h" } },
           { user = "u2", at = "2m", gpus = 4, time = "3h", runs = "1h", expect = { start = "3h" } },
           { user = "u3", at = "3m", gpus = 3, time = "3h", runs = "1h", expect = { start = "2h" } },
           { user = "u4", at = "4m", gpus = 4, time = "1h", runs = "1h", expect = { start = "1h" } }"#,
    );
}

#[test]
fn a_past_of_short_runs_goes_first_and_no_job_is_stopped_for_belying_it() {
    let jobs = r#"{ user = "ann", at = "6h1m", gpus = 1, runs = "1m", expect = { start = "17h" } },
        { user = "bo", at = "6h2m", gpus = 1, runs = "10h", expect = { start = "7h", state = "completed" } }"#;
    check(ONE, &[PAST, jobs].concat());
}

#[test]
fn a_stream_of_short_jobs_passes_a_long_one_for_less_than_max_delay() {
    let short =
        |hour| format!(r#"{{ user = "bo", at = "{hour}h", gpus = 1, time = "1h", runs = "1h" }},"#);
    let long =
        r#"{ user = "ann", gpus = 1, time = "30d", runs = "1h", expect = { start = "10h" } }"#;
    let jobs: String = (0..100).map(short).collect();
    check(ONE, &(jobs.clone() + long));
    check(&format!("{ONE}\nscheduler.max_delay = '0s'"), &(jobs + &long.replace("10h", "1h")));
}

#[test]
fn a_higher_class_passes_less_work() {
    check(
        &format!(
            "{ONE}\nqos.urgent.priority = 1\naccounts.a = {{ users = 'ann', qos = 'urgent' }}"
        ),
        r#"{ gpus = 1, time = "1m", runs = "1m", expect = { start = "9h" } },
           { user = "ann", qos = "urgent", gpus = 1, time = "9h", runs = "9h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn a_promoted_job_takes_the_turn_of_its_users_short_one_and_hands_on_its_own() {
    check_with(
        ONE,
        r#"{ user = "cy", gpus = 1, runs = "1h" },
           { name = "long", user = "ann", at = "1m", gpus = 1, time = "9h", runs = "1h", expect = { start = "1h" } },
           { user = "bo", at = "2m", gpus = 1, time = "4h", runs = "1h", expect = { start = "2h" } },
           { user = "ann", at = "3m", gpus = 1, time = "1h", runs = "1h", expect = { start = "3h" } }"#,
        r#"{ at = "5m", user = "ann", do = "promote", jobs = "long" }"#,
    );
}

#[test]
fn why_says_that_less_work_comes_first() {
    let report = check_with(
        &format!("{FOUR}\nscheduler.order = 'short-first'"),
        r#"{ gpus = 3, time = "1h", runs = "1h" }, { name = "long", at = "1m", gpus = 1, time = "2d", runs = "1h" },
           { at = "1m", gpus = 4, time = "1h", runs = "1h" }"#,
        r#"{ at = "2m", user = "root", do = "why", jobs = "long", expect = { reason = "priority" } }"#,
    );
    let text = &report.actions[0].why.as_ref().unwrap().text;
    assert!(text.contains("job 3 comes first (as less expected work)"), "{text}");
}

#[test]
fn why_gives_a_likely_start_from_past_runs_under_every_order() {
    for order in ["fifo", "fairshare", "short-first"] {
        for (limit, guaranteed) in [("9h", Some(11 * 3600)), ("none", None)] {
            let report = check_with(
                &ONE.replace("short-first", order),
                &format!(
                    r#"{{ user = "ann", gpus = 1, runs = "1h" }}, {{ user = "ann", at = "2h", gpus = 1, time = "{limit}", runs = "8h" }},
                       {{ name = "next", user = "bo", at = "2h1m", gpus = 1, runs = "1h", expect = {{ start = "10h" }} }}"#
                ),
                r#"{ at = "2h30m", user = "bo", do = "why", jobs = "next" }, { at = "4h", user = "bo", do = "why", jobs = "next" }"#,
            );
            let [early, late] = [0, 1].map(|nth| report.actions[nth].why.as_ref().unwrap());
            assert_eq!([early.estimated_start, late.estimated_start], [guaranteed; 2]);
            assert_eq!([early.likely_start, late.likely_start], [Some(3 * 3600), Some(6 * 3600)]);
            assert!(
                early.text.contains("Going by past runs, it is likely to start in 30m."),
                "{}",
                early.text
            );
        }
    }
}

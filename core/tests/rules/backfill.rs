use crate::*;

/// One-card jobs every ten minutes, far more than four cards can take.
fn stream(options: &str) -> String {
    (0..200)
        .map(|n| format!(r#"{{ at = "{}m", gpus = 1, runs = "95m", {options} }},"#, n * 10))
        .collect()
}

#[test]
fn field_case_9_a_wide_job_starts_when_promised_under_an_endless_stream() {
    let wide =
        r#"{ name = "wide", at = "25m", gpus = 4, runs = "1h", expect = { start = "115m" } }"#;
    let ask = r#"{ at = "25m", do = "why", jobs = "wide" }"#;
    let report = check_with(FOUR, &(stream("time = '95m'") + wide), ask);
    assert_eq!(report.actions[0].why.as_ref().unwrap().estimated_start, Some(115 * 60));
}

#[test]
fn field_case_9_jobs_without_limits_cannot_starve_it() {
    for (gpus, start) in [(4, "115m"), (3, "115m")] {
        let wide = format!(
            r#"{{ at = "25m", gpus = {gpus}, runs = "1h", expect = {{ start = "{start}" }} }}"#
        );
        check(FOUR, &(stream("user = 'bo'") + &wide));
    }
}

#[test]
fn only_short_jobs_pass_an_unknown_start() {
    let jobs = |two_hours_starts: &str| {
        format!(
            r#"{{ gpus = 2, runs = "5h" }}, {{ gpus = 4, runs = "1h", expect = {{ start = "5h" }} }},
               {{ gpus = 1, time = "2h", expect = {{ start = "{two_hours_starts}" }} }},
               {{ gpus = 1, time = "1h", expect = {{ start = "0s" }} }},
               {{ cpus = 2, runs = "9h", expect = {{ start = "0s" }} }}"#
        )
    };
    let easy = format!("{FOUR}\nscheduler.backfill = 'easy'");
    check(&easy, &jobs("6h"));
    check(&format!("{easy}\nscheduler.short_job = '2h'"), &jobs("0s"));
}

#[test]
fn cpus_and_memory_are_reserved_too() {
    check(
        FOUR,
        r#"{ gpus = 1, time = "1h" }, { gpus = 4, cpus = 12, mem = "48G", time = "1h", expect = { start = "1h" } },
           { cpus = 5, time = "2h", expect = { start = "2h" } }, { mem = "17G", time = "2h", expect = { start = "2h" } },
           { cpus = 4, mem = "16G", time = "2h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn easy_protects_the_first_waiting_job_conservative_all_and_none_lets_nobody_pass() {
    for (backfill, third, long, short) in
        [("easy", "5h", "0s", "5h"), ("conservative", "2h", "3h", "0s"), ("none", "2h", "3h", "3h")]
    {
        let short = if backfill == "easy" { "1h" } else { short };
        check(
            &format!("{FOUR}\nscheduler.backfill = '{backfill}'"),
            &format!(
                r#"{{ gpus = 3, time = "1h" }}, {{ gpus = 2, time = "1h", expect = {{ start = "1h" }} }},
                   {{ gpus = 4, time = "1h", expect = {{ start = "{third}" }} }},
                   {{ gpus = 1, time = "5h", expect = {{ start = "{long}" }} }},
                   {{ gpus = 1, time = "30m", expect = {{ start = "{short}" }} }}"#
            ),
        );
    }
}

#[test]
fn a_reservation_moves_to_an_equal_node_to_let_a_job_in() {
    check(
        r#"nodes.a = { features = "x", gpus = [{ type = "a", vram = "24G", count = 2 }] }
           nodes.b.gpus = [{ type = "a", vram = "24G", count = 2 }]"#,
        r#"{ gpus = 1, time = "1h" }, { gpus = 2, time = "1h" },
           { gpus = 2, time = "1h", expect = { start = "1h", on = "b" } },
           { gpus = 1, constraint = "x", runs = "9h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn a_later_job_takes_a_larger_card_when_the_small_one_is_reserved() {
    check(
        r#"nodes.a.gpus = [{ type = "t4", vram = "16G", count = 2 }, { type = "a100", vram = "40G" }]"#,
        r#"{ gpus = 1, time = "1h" }, { gpus = "t4:2", time = "1h", expect = { start = "1h" } },
           { gpus = 1, runs = "9h", expect = { start = "0s", on = "a:2" } }"#,
    );
}

#[test]
fn a_job_that_waits_on_anything_else_reserves_nothing() {
    check(
        FOUR,
        r#"{ name = "first", gpus = 1, time = "1h" }, { gpus = 4, time = "1h", hold = true },
           { gpus = 4, time = "1h", begin = "9h", expect = { start = "9h" } },
           { gpus = 4, time = "1h", dependency = "afterok:first" },
           { gpus = 3, runs = "2h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn why_tells_priority_from_resources_and_says_what_limit_would_pass() {
    let report = check_with(
        FOUR,
        r#"{ gpus = 2, time = "2h" }, { name = "wide", gpus = 4, time = "1h" }, { name = "long", gpus = 1, time = "3h" }"#,
        r#"{ do = "why", jobs = "wide", expect = { reason = "resources" } }, { do = "why", jobs = "long", expect = { reason = "priority" } }"#,
    );
    let why = report.actions[1].why.clone().unwrap();
    assert_eq!((why.blocked_by[0].0, why.estimated_start), (2, Some(3 * 3600)));
    assert_eq!(why.sooner, ["--time 2h"]);
}

#[test]
fn immediate_jobs_are_decided_in_file_order() {
    check(
        FOUR,
        r#"{ gpus = 2, time = "1h" }, { gpus = 3, time = "1h", immediate = true, expect = { refused = true } },
           { gpus = 2, time = "1h", immediate = true, expect = { start = "0s" } }"#,
    );
}

#[test]
fn conservative_reservations_add_up_when_their_start_is_unknown() {
    check(
        &format!("{FOUR}\nscheduler.backfill = 'conservative'"),
        r#"{ gpus = 3, runs = "1h" }, { gpus = 2, runs = "4h", count = 2, expect = { start = "1h" } }, { gpus = 1, runs = "9h" }"#,
    );
}

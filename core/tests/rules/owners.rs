use crate::*;

/// Three cards and 24 CPUs. optics (ann) owns what `owned` says.
fn lab(owned: &str) -> String {
    format!(
        r#"scheduler.grace = "1m"
           nodes.ws1 = {{ cpus = 24, mem = "96G", gpus = [{{ type = "a", vram = "24G", count = 3 }}] }}
           accounts.optics.users = ["ann"]
           owners = [{{ account = "optics", node = "ws1", {owned} }}]"#
    )
}

#[test]
fn field_case_4_ten_owner_jobs_in_a_row_preempt_once() {
    let report = check(
        &lab("gpus = [1]"),
        r#"{ gpus = 1, runs = "20h", count = 2, expect = { on = ["ws1:0", "ws1:2"], preempted = 0 } },
           { gpus = 1, runs = "20h", expect = { on = "ws1:1", preempted = 1, end = "31h1m" } },
           { user = "ann", at = "1h", gpus = 1, runs = "1h", count = 10, expect = { on = "ws1:1" } }"#,
    );
    assert_eq!(report.metrics.preemptions, 1);
}

#[test]
fn an_owner_takes_a_free_card_before_it_reclaims() {
    check(
        &lab("gpus = [0]"),
        r#"{ gpus = 2, runs = "1h" }, { gpus = 1, runs = "9h", expect = { on = "ws1:0", preempted = 0 } },
           { user = "ann", at = "2h", gpus = 1, runs = "1h", expect = { start = "2h", on = "ws1:1" } }"#,
    );
}

#[test]
fn an_owner_of_any_card_stops_the_guest_that_loses_least_and_no_more() {
    check_with(
        &lab("count = 1"),
        r#"{ gpus = 2, runs = "9h", expect = { preempted = 0 } }, { at = "1m", gpus = 1, runs = "9h", expect = { preempted = 1 } },
           { name = "lab", user = "ann", at = "1h", gpus = 1, runs = "1h", count = 2, expect = { start = ["61m", "121m"] } }"#,
        r#"{ at = "1h", do = "why", jobs = "lab", expect = { reason = "preempting" } }"#,
    );
}

#[test]
fn nobody_is_stopped_for_a_job_that_would_still_not_fit() {
    check(
        &lab("gpus = [0]"),
        r#"{ gpus = 1, runs = "5h", count = 3, expect = { preempted = 0 } },
           { user = "ann", at = "1h", gpus = 2, runs = "1h", expect = { start = "5h" } }"#,
    );
}

#[test]
fn cpus_are_reclaimed_up_to_the_share() {
    for (cpus, start, preempted) in [(8, "61m", 1), (9, "5h", 0)] {
        check(
            &lab("gpus = [0]"),
            &format!(
                r#"{{ cpus = 12, runs = "5h", expect = {{ preempted = 0 }} }},
                   {{ at = "1m", cpus = 12, runs = "5h", expect = {{ preempted = {preempted} }} }},
                   {{ user = "ann", at = "1h", gpus = 1, cpus = {cpus}, runs = "1h", expect = {{ start = "{start}" }} }}"#
            ),
        );
    }
}

#[test]
fn an_owner_passes_waiting_guests_only_on_its_own_card() {
    check(
        &lab("gpus = [0]"),
        r#"{ gpus = 3, time = "1h" }, { gpus = 1, time = "1h", count = 3, expect = { start = ["1h", "1h", "2h"] } },
           { user = "ann", at = "1h", gpus = 1, time = "5h", count = 2, expect = { start = ["1h", "2h"] } }"#,
    );
}

#[test]
fn no_requeue_jobs_never_borrow() {
    for owned in ["gpus = [0]", "count = 1"] {
        check(
            &lab(owned),
            r#"{ gpus = 1, no_requeue = true, runs = "1h", count = 3, expect = { start = ["0s", "0s", "1h"] } },
               { gpus = 3, no_requeue = true, runs = "1h", expect = { refused = true } },
               { cpus = 17, no_requeue = true, runs = "1h", expect = { refused = true } }"#,
        );
    }
}

#[test]
fn a_card_is_kept_for_its_owner_and_a_guest_gets_its_least_run() {
    check(
        &lab(r#"gpus = [0], keep = "10m", guest_min_run = "30m""#),
        r#"{ gpus = 2, runs = "9h" }, { user = "ann", gpus = 1, runs = "1h" },
           { gpus = 1, runs = "5h", expect = { start = "85m", preempted = 1 } },
           { user = "ann", at = "65m", gpus = 1, runs = "10m", expect = { start = "65m" } },
           { user = "ann", at = "90m", gpus = 1, runs = "10m", expect = { start = "116m" } }"#,
    );
}

#[test]
fn owners_cannot_evict_each_other_in_a_circle() {
    let owners = (0..3).map(|n| format!("accounts.g{n}.users = 'u{n}'\n")).collect::<String>()
        + &(0..3)
            .map(|n| format!("[[owners]]\naccount = 'g{n}'\nnode = 'ws1'\ngpus = [{n}]\n"))
            .collect::<String>();
    let jobs = (0..3).map(|n| format!(r#"{{ user = "u{n}", gpus = 2, runs = "1h", expect = {{ start = "{n}h", preempted = 0 }} }},"#));
    check(
        &format!("nodes.ws1.gpus = [{{ type = 'a', vram = '24G', count = 3 }}]\n{owners}"),
        &jobs.collect::<String>(),
    );
}

#[test]
fn a_tier_or_qos_preempts_only_where_it_says_so() {
    let rules = |preempts: &str| {
        format!(
            r#"{FOUR}
               partitions.regular.default = true
               partitions.special = {{ tier = 2, qos = "one" }}
               qos.one = {{ limits.total.gpus = 1, preempts = {preempts} }}"#
        )
    };
    let jobs = |starts: &str, state: &str| {
        format!(
            r#"{{ gpus = 3, runs = "5h" }}, {{ at = "1m", gpus = 1, runs = "5h", no_requeue = true, expect = {{ state = "{state}" }} }},
               {{ at = "1h", partition = "special,regular", gpus = 1, runs = "9h", count = 2, expect = {{ start = {starts} }} }}"#
        )
    };
    check(&rules("['normal']"), &jobs(r#"["1h30s", "5h"]"#, "preempted"));
    check(&rules("[]"), &jobs(r#"["5h", "5h"]"#, "completed"));
}

#[test]
fn an_owners_wide_job_is_not_starved_by_its_own_account() {
    let small: String = (0..9)
        .map(|n| format!(r#"{{ user = "ann", at = "{}m", gpus = 1, time = "1h" }},"#, 2 + 30 * n))
        .collect();
    for (guest, start) in [("", "1h"), (r#"{ gpus = 1, runs = "20h", count = 2 },"#, "61m")] {
        let wide = format!(
            r#"{{ user = "ann", at = "1m", gpus = 3, time = "1h", expect = {{ start = "{start}" }} }},"#
        );
        check(
            &lab("gpus = [0, 1, 2]"),
            &format!(r#"{{ user = "ann", gpus = 1, time = "1h" }}, {guest} {wide} {small}"#),
        );
    }
}

#[test]
fn a_guests_least_run_does_not_let_more_guests_in_before_an_owner() {
    check(
        &lab(r#"gpus = [0, 1, 2], guest_min_run = "30m""#),
        r#"{ gpus = 2, time = "10m" }, { gpus = 1, time = "20m", count = 20 },
           { user = "ann", at = "1m", gpus = 3, time = "1h", expect = { start = "20m" } }"#,
    );
}

#[test]
fn a_sub_account_takes_its_own_card_before_its_parents() {
    check(
        &format!(
            r#"{FOUR}
               accounts = {{ physics = {{}}, optics = {{ parent = "physics", users = "ann" }} }}
               owners = [{{ account = "physics", node = "ws1", gpus = [0] }}, {{ account = "optics", node = "ws1", gpus = [1] }}]"#
        ),
        r#"{ user = "ann", gpus = 1, runs = "1h", expect = { on = "ws1:1" } }, { user = "ann", gpus = 1, runs = "1h", expect = { on = "ws1:0" } }"#,
    );
}

#[test]
fn a_job_that_an_admin_put_first_is_not_preempted_by_tier() {
    check_with(
        &format!("{FOUR}\npartitions = {{ low.default = true, high.preempts = 'low' }}"),
        r#"{ partition = "high", gpus = 4, runs = "1h", count = 3, expect = { start = ["0s", "2h", "3h"] } },
           { name = "low", gpus = 4, runs = "1h", expect = { preempted = 0 } }"#,
        r#"{ at = "1m", user = "root", do = "promote", jobs = "low" }"#,
    );
}

#[test]
fn a_preemptor_does_not_take_what_an_earlier_job_has_reserved() {
    check(
        &format!(
            "{FOUR}\nqos = {{ top.priority = 9, high.preempts = 'normal' }}\naccounts.default.qos = ['top', 'high']"
        ),
        r#"{ gpus = 4, time = "1h", expect = { preempted = 0 } },
           { at = "1m", qos = "top", gpus = 4, time = "1h", expect = { start = "1h" } },
           { at = "2m", qos = "high", gpus = 1, time = "5h", expect = { start = "2h" } }"#,
    );
}

#[test]
fn an_owner_of_any_card_adds_a_free_one_to_the_one_that_it_reclaims() {
    let ann = |gpus, start| {
        format!(
            r#"{{ user = "ann", at = "1h", gpus = {gpus}, runs = "1h", expect = {{ start = "{start}" }} }}"#
        )
    };
    for guests in [r#"{ gpus = 1, runs = "5h", count = 2 }"#, r#"{ gpus = 2, runs = "5h" }"#] {
        check(&lab("count = 1"), &format!("{guests}, {}", ann(2, "61m")));
        check(&lab("count = 1"), &format!("{guests}, {}", ann(3, "5h")));
    }
}

#[test]
fn a_limit_that_its_guest_fills_does_not_keep_an_owner_out() {
    check(
        &format!("limits.total.gpus = 3\n{}", lab("gpus = [0]")),
        r#"{ gpus = 1, runs = "5h", count = 3 }, { user = "ann", at = "1h", gpus = 1, runs = "1h", expect = { start = "61m" } }"#,
    );
}

#[test]
fn a_guest_that_reaches_its_limit_during_the_grace_has_timed_out() {
    check(
        &lab("gpus = [0]"),
        r#"{ gpus = 3, time = "1h", runs = "2h", expect = { end = "1h", state = "timeout" } },
           { user = "ann", at = "59m50s", gpus = 1, runs = "1h", expect = { start = "1h" } }"#,
    );
}

#[test]
fn an_owner_that_preempts_by_partition_is_not_passed_by_its_own_next_job() {
    check(
        r#"scheduler.placement = "first-fit"
           nodes.ws1 = { cpus = 4, gpus = [{ type = "a", vram = "16G", count = 2 }, { type = "b", vram = "40G" }] }
           accounts.optics.users = "ann"
           partitions = { main.default = true, side.preempts = "main" }
           owners = [{ account = "optics", node = "ws1", gpus = [2] }]"#,
        r#"{ user = "ann", runs = "5h", count = 4 },
           { name = "first", user = "ann", at = "30s", partition = "side", gpus = 1, cpus = 2, runs = "1h", expect = { start = "1m", on = "ws1:2" } },
           { name = "next", user = "ann", at = "30s", partition = "side", gpus = 1, cpus = 2, runs = "1h" }"#,
    );
}

#[test]
fn nobody_is_stopped_for_cpus_that_it_would_take_back_as_an_owner() {
    check(
        r#"nodes.ws1 = { cpus = 8, gpus = [{ type = "a", vram = "24G", count = 3 }] }
           accounts.optics.users = "ann"
           partitions = { main.default = true, side.preempts = "main" }
           owners = [{ account = "optics", node = "ws1", gpus = [0] }]"#,
        r#"{ name = "small", user = "bo", runs = "9h", count = 2, expect = { start = "0s" } },
           { name = "own", user = "ann", gpus = 1, runs = "1h", expect = { on = "ws1:0" } },
           { name = "old", user = "bo", gpus = 1, runs = "9h" },
           { name = "beside", user = "ann", at = "59m", gpus = 1, cpus = 4, runs = "5h", expect = { preempted = 0 } },
           { name = "own-cpu", user = "ann", at = "1h", runs = "5h", expect = { start = "1h" } },
           { name = "guest", user = "cy", at = "1h30s", partition = "side", no_requeue = true, runs = "1h", expect = { start = "61m" } }"#,
    );
}

#[test]
fn an_owner_that_fits_beside_a_guest_on_a_shared_card_stops_nobody() {
    let shared = r#"gpus = 1, share = true, vram = "4G""#;
    // The waiting job keeps the owner from starting as anyone else would.
    let waiting = r#"{ at = "1m", gpus = 3, runs = "1h" },"#;
    for (ahead, option) in [("", ""), ("", "no_requeue = true,"), (waiting, "")] {
        check(
            &lab("count = 1"),
            &format!(
                r#"{{ gpus = 2, runs = "9h", expect = {{ preempted = 0 }} }},
                   {{ {shared}, runs = "9h", expect = {{ preempted = 0 }} }}, {ahead}
                   {{ user = "ann", at = "1h", {shared}, {option} runs = "20h", expect = {{ start = "1h", on = "ws1:2" }} }}"#
            ),
        );
    }
}

#[test]
fn an_owner_stops_no_guest_for_more_shared_cards_than_it_owns() {
    check(
        &lab("count = 1"),
        r#"{ gpus = 1, runs = "9h", expect = { preempted = 0 } },
           { gpus = 1, share = true, vram = "14G", runs = "9h", count = 2, expect = { preempted = 0 } },
           { user = "ann", at = "1h", gpus = 2, share = true, vram = "4G", no_requeue = true, runs = "1h" }"#,
    );
}

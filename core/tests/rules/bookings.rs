use rota_core::config::{Config, Source};

use crate::*;

/// Four cards, of which ann has booked what `booking` says.
fn lab(booking: &str) -> String {
    format!(
        r#"{FOUR}
           scheduler.grace = "1m"
           bookings = [{{ name = "paper", users = "ann", {booking} }}]"#
    )
}

fn refusal(rules: &str) -> String {
    Scenario::read(&ScenarioSource::new("lab", rules)).unwrap_err().to_string()
}

#[test]
fn booked_cards_are_borrowed_before_and_during_and_given_up_when_the_holder_comes() {
    let report = check_with(
        &lab(r#"gpus = 2, at = "10h", for = "5h""#),
        r#"{ gpus = 1, runs = "30h", count = 2, expect = { on = ["ws1:2", "ws1:3"], preempted = 0 } },
           { name = "guest", gpus = 1, runs = "30h", count = 2, expect = { start = "0s", preempted = 1 } },
           { name = "own", user = "ann", at = "12h", gpus = 2, runs = "1h", expect = { start = "12h1m", on = ["ws1:0", "ws1:1"] } }"#,
        r#"{ at = "12h", do = "why", jobs = "own", expect = { reason = "preempting" } }"#,
    );
    assert_eq!(report.metrics.preemptions, 2);
}

#[test]
fn a_holder_waits_like_anyone_until_the_booking_begins() {
    check(
        &lab(r#"gpus = 2, at = "10h", for = "5h""#),
        r#"{ gpus = 4, runs = "30h", expect = { preempted = 1 } },
           { user = "ann", at = "1h", gpus = 2, runs = "1h", expect = { start = "10h1m" } }"#,
    );
}

#[test]
fn nobody_is_preempted_after_the_booking_or_in_its_last_moments() {
    check(
        &lab(r#"gpus = 4, at = "1h", for = "1h""#),
        r#"{ gpus = 4, runs = "5h", expect = { preempted = 0 } },
           { user = "ann", at = "119m30s", gpus = 1, runs = "1h", expect = { start = "5h" } }"#,
    );
}

#[test]
fn a_job_with_no_requeue_gets_booked_cards_only_if_it_ends_in_time() {
    for (time, start) in [("10h", "0s"), ("10h1s", "15h"), ("none", "15h")] {
        check(
            &lab(r#"gpus = 2, at = "10h", for = "5h""#),
            &format!(
                r#"{{ gpus = 3, no_requeue = true, time = "{time}", runs = "1h", expect = {{ start = "{start}" }} }}"#
            ),
        );
    }
}

#[test]
fn a_job_with_no_requeue_leaves_the_cpus_that_go_with_booked_cards() {
    for (cpus, start) in [(8, "0s"), (9, "15h")] {
        check(
            &lab(r#"gpus = 2, at = "10h", for = "5h""#),
            &format!(
                r#"{{ cpus = {cpus}, no_requeue = true, runs = "20h", expect = {{ start = "{start}" }} }},
                   {{ user = "ann", at = "10h", gpus = 2, cpus = 8, runs = "1h", expect = {{ start = "10h" }} }}"#
            ),
        );
    }
}

#[test]
fn a_holders_job_that_outlasts_the_booking_is_an_ordinary_job() {
    let rules = format!(
        r#"{FOUR}
           scheduler.grace = "1m"
           bookings = [{{ name = "first", users = "ann", gpus = 4, at = "0s", for = "2h" }},
                       {{ name = "second", users = "bo", gpus = 4, at = "3h", for = "2h" }}]"#
    );
    check(
        &rules,
        r#"{ user = "ann", booking = "first", gpus = 4, runs = "9h", expect = { preempted = 1, end = "13h1m" } },
           { user = "bo", at = "1h", gpus = 1, runs = "1h", expect = { start = "3h1m" } }"#,
    );
    check(
        &rules,
        r#"{ user = "ann", gpus = 1, no_requeue = true, time = "3h", runs = "1h", expect = { start = "0s" } },
           { user = "ann", gpus = 1, no_requeue = true, time = "4h", runs = "1h", expect = { start = "5h" } }"#,
    );
}

#[test]
fn a_job_that_names_the_booking_runs_only_within_it() {
    check_with(
        &lab(r#"gpus = 1, at = "10h", for = "90m""#),
        r#"{ name = "in", user = "ann", booking = "paper", gpus = 1, runs = "1h", count = 2,
             expect = { start = ["10h", "11h"], on = "ws1:0" } },
           { user = "ann", booking = "paper", gpus = 1, runs = "1h", expect = { state = "pending" } },
           { user = "ann", booking = "paper", gpus = 2, runs = "1h", expect = { refused = true } },
           { user = "bo", booking = "paper", gpus = 1, runs = "1h", expect = { refused = true } },
           { user = "ann", booking = "papr", gpus = 1, runs = "1h", expect = { refused = true } },
           { user = "ann", at = "12h", booking = "paper", gpus = 1, runs = "1h", expect = { refused = true } }"#,
        r#"{ at = "1h", do = "why", jobs = "in", expect = { reason = "begin_time" } }"#,
    );
}

#[test]
fn a_weekly_class_has_its_cards_each_tuesday() {
    check(
        &format!(
            r#"{FOUR}
               scheduler.grace = "1m"
               accounts.class.users = ["sam", "sue"]
               bookings = [{{ name = "class", account = "class", gpus = 4, every = "Tue 14:00-16:00" }}]"#
        ),
        r#"{ gpus = 4, runs = "30d", expect = { preempted = 2 } },
           { user = "sam", at = "1h", gpus = 2, runs = "1h", expect = { start = "1d14h1m" } },
           { user = "sue", at = "1d16h", gpus = 2, runs = "1h", expect = { start = "8d14h1m" } }"#,
    );
}

#[test]
fn no_tier_preempts_for_booked_cards_or_from_their_holder() {
    check(
        &format!(
            "{}\npartitions.low.default = true\npartitions.high = {{ tier = 1, preempts = true }}",
            lab(r#"gpus = 4, at = "0s", for = "5h""#)
        ),
        r#"{ gpus = 2, runs = "9h", expect = { preempted = 0 } },
           { user = "ann", gpus = 2, runs = "4h", expect = { preempted = 0 } },
           { partition = "high", at = "1h", gpus = 2, runs = "1h", expect = { start = "4h" } }"#,
    );
}

#[test]
fn an_owner_by_count_keeps_cards_that_are_not_booked() {
    let owner = r#"accounts.optics.users = ["pat"]
                   owners = [{ account = "optics", node = "ws1", count = 2 }]"#;
    check(
        &format!("{}\n{owner}", lab(r#"gpus = 2, at = "1h", for = "5h""#)),
        r#"{ user = "pat", gpus = 2, runs = "9h", expect = { on = ["ws1:2", "ws1:3"], preempted = 0 } },
           { user = "ann", at = "2h", gpus = 2, runs = "1h", expect = { start = "2h" } }"#,
    );
    let why = refusal(&format!("{}\n{owner}", lab(r#"gpus = 3, at = "1h", for = "5h""#)));
    assert!(why.contains("can have 2: optics owns ws1:2,3"), "{why}");
}

#[test]
fn a_clash_is_refused_with_the_earliest_time_that_would_do() {
    let why = refusal(&format!(
        r#"{FOUR}
           [[bookings]]
           name = "class"
           users = "sam"
           gpus = 3
           every = "Tue 14:00-16:00"
           [[bookings]]
           name = "paper"
           users = "ann"
           gpus = 2
           at = "1d15h"
           for = "2d""#
    ));
    assert_eq!(
        why,
        "lab, line 8: booking `paper` asks for 2 GPUs, and can have 1: booking class has ws1:0,1,2. \
         The earliest time that would do is 1d16h"
    );
}

#[test]
fn bookings_take_the_smallest_cards_that_suit_and_make_room_for_each_other() {
    let nodes =
        r#"nodes.ws1 = { gpus = [{ type = "a", vram = "24G" }, { type = "b", vram = "80G" }] }"#;
    check(
        &format!(
            r#"{nodes}
               bookings = [{{ name = "any", users = "ann", gpus = 1, at = "1h", for = "2h" }},
                           {{ name = "big", users = "bo", gpus = 1, vram = "80G", at = "2h", for = "2h" }}]"#
        ),
        r#"{ user = "ann", booking = "any", gpus = 1, runs = "1h", expect = { on = "ws1:0" } },
           { user = "bo", booking = "big", gpus = 1, runs = "1h", expect = { on = "ws1:1" } }"#,
    );
}

#[test]
fn a_scenario_with_dates_begins_in_the_week_of_the_first() {
    check(
        &lab(r#"gpus = 1, at = 2027-01-05T09:00:00, for = "2h""#),
        r#"{ user = "ann", booking = "paper", gpus = 1, runs = "1h", expect = { start = "1d9h" } }"#,
    );
}

#[test]
fn bad_bookings_are_refused_with_their_line() {
    for (booking, why) in [
        (r#"gpus = 0, at = "1h", for = "1h""#, "at least one card"),
        (r#"gpus = 5, at = "1h", for = "1h""#, "asks for 5 GPUs, and the lab has 4"),
        (r#"gpus = 1, vram = "80G", at = "1h", for = "1h""#, "the lab has 0"),
        (r#"gpus = 1, node = "ws2", at = "1h", for = "1h""#, "there is no node `ws2`"),
        (r#"gpus = 1, at = "1h""#, "both `at` and `for`"),
        (r#"gpus = 1, at = "1h", for = 2"#, "needs a unit"),
        (r#"gpus = 1, at = "1h", for = "0s""#, "last some time"),
        (r#"gpus = 1, at = "09:00", for = "1h""#, "not a date and time"),
        (r#"gpus = 1, at = "2027-02-30T09:00", for = "1h""#, "not a date and time"),
        (r#"gpus = 1, at = "1h", every = "Tue 9-10""#, "takes the place of"),
        (r#"gpus = 1, every = "Tuesdays""#, "not hours"),
        (r#"gpus = 1, every = "Tue 9-10", account = "clas""#, "there is no account"),
    ] {
        let message = refusal(&lab(booking));
        assert!(message.starts_with("lab, line 3: ") && message.contains(why), "{message}");
    }
    let counted = Config::read(&Source::new("lab", &lab(r#"gpus = 1, at = "1h", for = "1h""#)));
    assert!(counted.unwrap_err().message.contains("give a date"));
}

use crate::*;

#[test]
fn each_trigger_fires_on_its_own_event() {
    check(
        FOUR,
        r#"{ name = "good", begin = "1h", runs = "1h" }, { name = "bad", runs = "3h", exit_code = 1 },
           { dependency = "after:good", runs = "1m", expect = { start = "1h" } },
           { dependency = "afterok:good", runs = "1m", expect = { start = "2h" } },
           { dependency = "afternotok:bad", runs = "1m", expect = { start = "3h" } },
           { dependency = "afterany:good:bad", runs = "1m", expect = { start = "3h" } },
           { dependency = "afterok:bad?afterok:good", runs = "1m", expect = { start = "2h" } },
           { at = "9h", dependency = "afterok:good", runs = "1m", expect = { start = "9h" } }"#,
    );
}

#[test]
fn what_can_never_run_is_cancelled_down_the_chain_and_can_be_requeued() {
    check_with(
        FOUR,
        r#"{ name = "a", runs = "1h" }, { name = "b", dependency = "afterok:a", runs = "1h", expect = { start = "3h" } },
           { dependency = "afterok:b", runs = "1h", expect = { state = "cancelled", end = "10m" } }"#,
        r#"{ at = "10m", do = "cancel", jobs = "a" }, { at = "2h", do = "requeue", jobs = ["a", "b"] }"#,
    );
}

#[test]
fn aftercorr_pairs_tasks_and_a_task_without_a_partner_waits_for_all() {
    check_with(
        FOUR,
        r#"{ name = "a", array = "0-2%1", runs = "1h" },
           { array = "0-3", dependency = "aftercorr:a", runs = "1m", expect = { start = ["1h", "2h", "3h", "3h"] } },
           { at = "90m", array = "0,2", dependency = "aftercorr:a", runs = "1m", expect = { start = ["90m", "3h"] } },
           { dependency = "afterok:a", runs = "1m", expect = { start = "3h" } },
           { dependency = "afterok:1_1", runs = "1m", expect = { start = "2h" } }"#,
        "",
    );
}

#[test]
fn singletons_of_one_user_and_name_take_turns() {
    check(
        FOUR,
        r#"{ name = "s", dependency = "singleton", runs = "1h", count = 3, expect = { start = ["0s", "1h", "2h"] } },
           { name = "s", user = "bo", dependency = "singleton", runs = "1h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn a_held_job_keeps_its_place_and_a_requeued_one_goes_to_the_back() {
    check_with(
        FOUR,
        r#"{ name = "a", gpus = 4, runs = "1h", expect = { end = "210m" } },
           { name = "b", gpus = 4, runs = "1h", expect = { start = "30m" } }, { gpus = 4, runs = "1h", expect = { start = "90m" } }"#,
        r#"{ at = "1m", do = "hold", jobs = "b", for = "10m" }, { at = "30m", do = "requeue", jobs = "a" },
           { at = "31m", user = "bo", do = "cancel", jobs = "b", expect = { refused = true } }"#,
    );
}

#[test]
fn a_requeued_pipeline_runs_in_order_again() {
    check_with(
        FOUR,
        r#"{ name = "a", runs = "1h" }, { name = "b", dependency = "afterok:a", runs = "1h", expect = { end = "7h" } }"#,
        r#"{ at = "5h", do = "requeue", jobs = ["a", "b"] }"#,
    );
}

use crate::*;

const ONE: &str = "scheduler.order = 'fairshare'\nnodes.ws1.gpus = [{ type = 'a', vram = '24G' }]";

/// The first letters of the users of the first jobs to start.
fn turns(report: &Report, count: usize) -> String {
    let mut jobs: Vec<_> = report.jobs.iter().filter(|job| !job.runs.is_empty()).collect();
    jobs.sort_by_key(|job| (job.runs[0].start, job.id));
    jobs.iter().take(count).map(|job| &job.user[..1]).collect()
}

fn sweeps(users: &[&str]) -> String {
    let sweep = |user: &&str| {
        format!(
            r#"{{ name = "{user}", user = "{user}", gpus = 1, runs = "1h", count = 60, expect = {{ state = "completed" }} }},"#
        )
    };
    users.iter().map(sweep).collect()
}

#[test]
fn with_no_accounts_users_take_turns_and_running_jobs_count() {
    assert_eq!(turns(&check(ONE, &sweeps(&["ann", "bo"])), 6), "ababab");
    assert_eq!(
        turns(
            &check(&format!("{FOUR}\nscheduler.order = 'fairshare'"), &sweeps(&["ann", "bo"])),
            4
        ),
        "aabb"
    );
}

#[test]
fn shares_divide_time_between_accounts_whatever_their_size() {
    let rules = format!(
        "{ONE}\naccounts = {{ many.users = ['ann', 'bo', 'cy'], one = {{ users = 'di', shares = 2 }} }}"
    );
    let turns = turns(&check(&rules, &sweeps(&["ann", "bo", "cy", "di"])), 45);
    assert_eq!(["a", "b", "c", "d"].map(|user| turns.matches(user).count()), [5, 5, 5, 30]);
}

#[test]
fn old_use_fades_and_gpu_time_outweighs_cpu_time() {
    let first = |history: &str| {
        let race = r#"{ user = "bo", at = "60d", gpus = 1, runs = "1h" }, { user = "ann", at = "60d", gpus = 1, runs = "1h", expect = { start = "60d" } }"#;
        check(ONE, &format!("{history}, {race}"));
    };
    first(
        r#"{ user = "ann", gpus = 1, runs = "100h" }, { user = "bo", at = "59d", gpus = 1, runs = "2h" }"#,
    );
    first(
        r#"{ user = "ann", at = "59d", cpus = 4, runs = "5h" }, { user = "bo", at = "59d", gpus = 1, runs = "2h" }"#,
    );
}

#[test]
fn a_heavy_user_is_not_starved_by_a_stream_of_newcomers() {
    let stream: String = (0..200)
        .map(|n| format!(r#"{{ user = "u{n}", at = "{}h", gpus = 1, runs = "1h" }},"#, 100 + n))
        .collect();
    check(
        ONE,
        &(stream
            + r#"{ user = "ann", gpus = 1, runs = "100h" }, { user = "ann", at = "100h", gpus = 1, runs = "1h", expect = { start = "172h" } }"#),
    );
}

#[test]
fn an_old_sweep_does_not_age_past_a_newcomer() {
    check(
        ONE,
        r#"{ user = "ann", gpus = 1, runs = "1h", count = 500 }, { user = "bo", at = "10d", gpus = 1, runs = "1h", expect = { start = "10d" } }"#,
    );
}

#[test]
fn field_case_7_promoted_jobs_take_their_accounts_turns() {
    let rules = format!(
        "{ONE}\naccounts = {{ vision = {{ users = ['ann', 'bo'], coordinators = 'cora' }}, speech.users = 'oli' }}"
    );
    let jobs = sweeps(&["ann", "oli", "bo"]);
    assert_eq!(turns(&check(&rules, &jobs), 8), "aoboaobo");
    let promote = r#"{ at = "1m", user = "cora", do = "promote", jobs = "bo" }, { at = "1m", user = "cora", do = "promote", jobs = "oli", expect = { refused = true } }"#;
    assert_eq!(turns(&check_with(&rules, &jobs, promote), 8), "aobobobo");
    assert_eq!(
        turns(
            &check_with(
                &rules,
                &jobs,
                r#"{ at = "1m", user = "root", do = "promote", jobs = "bo" }"#
            ),
            4
        ),
        "abbb"
    );
}

#[test]
fn a_user_promotes_only_past_their_own_jobs() {
    for order in ["fifo", "fairshare", "short-first"] {
        check_with(
            &ONE.replace("fairshare", order),
            r#"{ user = "cy", gpus = 1, runs = "1h" }, { user = "bo", at = "1m", gpus = 1, runs = "1h", expect = { start = "1h" } },
               { user = "ann", at = "2m", gpus = 1, runs = "1h", array = "0-2", expect = { start = ["3h", "4h", "5h"] } },
               { name = "last", user = "ann", at = "3m", gpus = 1, runs = "1h", expect = { start = "2h" } }"#,
            r#"{ at = "5m", user = "ann", do = "promote", jobs = "last" }"#,
        );
    }
}

#[test]
fn the_place_of_a_held_job_is_no_turn_to_hand_on_and_its_hold_outlasts_a_timed_one() {
    check_with(
        &format!(
            "{}\naccounts.vision = {{ users = ['ann', 'bo'], coordinators = 'cora' }}",
            ONE.replace("fairshare", "fifo")
        ),
        r#"{ gpus = 1, runs = "1h" }, { name = "parked", user = "ann", gpus = 1, runs = "1h", hold = true, expect = { state = "pending" } },
           { gpus = 1, runs = "1h", expect = { start = "1h" } }, { name = "urgent", user = "bo", gpus = 1, runs = "1h", expect = { start = "2h" } }"#,
        r#"{ at = "1m", user = "cora", do = "hold", jobs = "parked", for = "4h" }, { at = "1m", user = "cora", do = "promote", jobs = "urgent" }"#,
    );
}

use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::job::JobOptions;
use rota_core::state::{Context, MemoryArchive, State};
use rota_core::units::Time;

use crate::*;

const MIXED: &str = r#"nodes.ws1.gpus = [{ type = "t4", vram = "16G" }, { type = "a100", vram = "40G", count = 3 }]"#;

#[test]
fn field_case_6_three_accounts_and_two_partitions_do_not_beat_a_cap() {
    let rules = format!(
        "{FOUR}\nlimits.per_user.gpus = 2\npartitions = {{ p = {{}}, q = {{}} }}\naccounts = {{ a.users = 'ann', b.users = 'ann', c.users = 'ann' }}"
    );
    let job = |(name, partition, start)| {
        format!(
            r#"{{ name = "{name}", user = "ann", account = "{name}", partition = "{partition}", gpus = 1, time = "1h", expect = {{ start = "{start}" }} }},"#
        )
    };
    let jobs = [("a", "p", "0s"), ("b", "q", "0s"), ("c", "q,p", "1h")].map(job).concat();
    let why =
        check_with(&rules, &jobs, r#"{ do = "why", jobs = "c" }"#).actions[0].why.clone().unwrap();
    let limit = why.limit.unwrap();
    let two = rota_core::units::Figure::whole(2);
    assert_eq!(
        (&*limit.scope, &*limit.resource, limit.used, limit.max),
        ("cluster", "gpus", two, two)
    );
    assert!(
        why.text.contains("the cluster allows each user 2 GPUs (per_user.gpus at rules, line 2)"),
        "{}",
        why.text
    );
}

#[test]
fn an_untyped_request_cannot_slip_past_a_limit_on_a_type_or_on_memory() {
    for limit in [r#""gpus:A100" = 1"#, r#"vram = "60G""#] {
        check_with(
            &format!("{MIXED}\nlimits.per_user = {{ {limit} }}"),
            r#"{ name = "j", gpus = 1, runs = "1h", count = 3, expect = { start = ["0s", "0s", "1h"] } },
               { gpus = 3, runs = "1h", expect = { refused = true } }"#,
            r#"{ do = "why", jobs = "j", expect = { reason = "limit" } }"#,
        );
    }
}

#[test]
fn a_named_user_has_an_exception() {
    check(
        &format!(
            "{FOUR}\n[limits]\nper_user.gpus = 1\nexcept.ann.per_user.gpus = 'unlimited'\nexcept.cy.per_user.gpus = 0"
        ),
        r#"{ user = "bo", gpus = 1, runs = "1h", count = 2, expect = { start = ["0s", "1h"] } },
           { user = "ann", gpus = 3, runs = "1h", expect = { start = "0s" } },
           { user = "cy", gpus = 1, runs = "1h", expect = { refused = true } }, { user = "cy", runs = "1h", expect = { start = "0s" } }"#,
    );
}

#[test]
fn arrays_and_requeues_count_as_queued() {
    check_with(
        &format!("{FOUR}\nlimits.per_user = {{ queued = 3, running = 1 }}"),
        r#"{ name = "old", runs = "1m" }, { array = "0-2", runs = "1h", expect = { refused = true } },
           { at = "1h", array = "0-2", runs = "1h", expect = { start = ["1h", "2h", "3h"] } }"#,
        r#"{ at = "90m", do = "requeue", jobs = "old", expect = { refused = true } }, { at = "2h", do = "requeue", jobs = "old", expect = { refused = false } }"#,
    );
}

#[test]
fn a_job_without_a_time_limit_gets_the_longest_allowed() {
    check(
        &format!("{FOUR}\npartitions.short.limits.per_job.time = '2h'"),
        r#"{ runs = "9h", expect = { end = "2h", state = "timeout" } },
           { time = "3h", expect = { refused = true } }, { time = "none", runs = "1m", expect = { refused = true } }"#,
    );
}

#[test]
fn a_job_runs_in_the_first_partition_that_can_start_it_and_admits_it() {
    check(
        r#"nodes."n[1-3]".gpus = [{ type = "a", vram = "24G" }]
           accounts.inner.users = "ann"
           partitions = { one.nodes = "n1", two = { nodes = "n2", tier = 9 }, closed = { nodes = "n3", accounts = "inner" } }"#,
        r#"{ partition = "one,two,closed", gpus = 1, runs = "1h", expect = { on = "n1" } },
           { at = "1m", partition = "one,two,closed", gpus = 1, runs = "1h", count = 2, expect = { start = ["1m", "1h"] } },
           { partition = "closed", gpus = 1, runs = "1h", expect = { refused = true } }"#,
    );
}

#[test]
fn field_case_10_why_says_what_would_start_sooner() {
    let report = check_with(
        MIXED,
        r#"{ gpus = 3, vram = "40G", time = "1h" }, { name = "big", vram = "40G", time = "1h", expect = { start = "1h" } }"#,
        r#"{ do = "why", jobs = "big" }"#,
    );
    assert_eq!(report.actions[0].why.as_ref().unwrap().sooner, ["--vram 16G"]);
}

#[test]
fn a_second_partitions_limit_does_not_cut_a_job_short() {
    check(
        &format!(
            "{FOUR}\npartitions = {{ short.limits.per_job.time = '1h', long.limits.per_job.time = '9h' }}"
        ),
        r#"{ partition = "short,long", runs = "5h", expect = { state = "completed" } }"#,
    );
}

#[test]
fn why_passes_over_a_partition_in_which_the_job_could_never_run() {
    for never in ["limits.total.gpus = 2", "limits.total.'gpus:a' = 2", "limits.per_user.cpus = 1"]
    {
        for order in ["small,main", "main,small"] {
            let report = check_with(
                &format!(
                    "{FOUR}\npartitions = {{ small.{never}, main = {{ default = true, limits.total.gpus = 3 }} }}"
                ),
                &format!(
                    "{{ gpus = 1, time = '1h' }},
                     {{ name = 'wide', partition = '{order}', gpus = 3, cpus = 3, time = '1h', expect = {{ start = '1h' }} }}"
                ),
                "{ do = 'why', jobs = 'wide' }",
            );
            let why = report.actions[0].why.as_ref().unwrap();
            assert_eq!(why.limit.as_ref().unwrap().scope, "partition main");
            assert_eq!(why.blocked_by.iter().map(|job| job.0).collect::<Vec<_>>(), [1]);
        }
    }
}

#[test]
fn a_raised_time_limit_counts_in_place_of_the_old_one() {
    let lasting = |time: &str| JobOptions { time: time.parse().ok(), ..JobOptions::default() };
    // What the tasks of an array get adds up.
    let cases = [(None, "10h", "11h"), ("0-1".parse().ok(), "5h", "6h")];
    for per in ["per_user", "total"] {
        for (array, most, too_much) in cases.clone() {
            let rules =
                format!("nodes.ws1 = {{ simulated = true, cpus = 4 }}\nlimits.{per}.time = '10h'");
            let mut state = State::new(Config::read(&Source::new("rota.toml", &rules)).unwrap());
            state.all_nodes_up();
            let cx = Context { now: Time(0), archive: &MemoryArchive::default() };
            let root = Caller::local("root".into(), true);
            let options = JobOptions { array, ..lasting("4h") };
            let job = state.submit(cx, &root, &options, explain::why_not_now).unwrap().id.into();
            state.schedule(cx);
            assert_eq!(state.running_jobs().count(), state.live_jobs().count());

            let refusal = state.update(cx, &root, job, &lasting(too_much)).unwrap_err();
            assert!(refusal.to_string().contains("more than a limit allows"), "{refusal}");
            state.update(cx, &root, job, &lasting(most)).unwrap();
        }
    }
}

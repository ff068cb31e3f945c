use crate::*;

const UNLIKE: &str = r#"
    nodes.ws1.gpus = [{ type = "big", vram = "80G" }, { type = "small", vram = "16G" }]
    nodes.ws2.gpus = [{ type = "small", vram = "16G", count = 4 }]"#;

#[test]
fn the_three_placements_differ() {
    for (placement, on) in [
        ("pack", ["ws1:1", "ws2:0"]),
        ("first-fit", ["ws1:0", "ws1:1"]),
        ("spread", ["ws2:0", "ws1:1"]),
    ] {
        let job = |on: &str| format!(r#"{{ gpus = 1, runs = "1h", expect = {{ on = "{on}" }} }},"#);
        check(&format!("{UNLIKE}\nscheduler.placement = '{placement}'"), &on.map(job).concat());
    }
}

#[test]
fn a_preferred_node_is_taken_while_it_has_room() {
    for placement in ["pack", "first-fit", "spread"] {
        check(
            &format!(
                r#"scheduler.placement = "{placement}"
                   nodes.a.gpus = [{{ type = "x", vram = "16G", count = 4 }}]
                   nodes.b = {{ features = ["fast"], gpus = [{{ type = "x", vram = "80G" }}] }}"#
            ),
            r#"{ gpus = 1, prefer = "fast", runs = "1h", expect = { on = "b" } },
               { gpus = 1, prefer = "fast", runs = "1h", expect = { on = "a", start = "0s" } }"#,
        );
    }
}

#[test]
fn a_nice_job_lets_later_ones_go_first() {
    for order in ["fairshare", "fifo", "short-first"] {
        check(
            &format!(
                "scheduler.order = '{order}'\nnodes.a.gpus = [{{ type = 'x', vram = '16G' }}]"
            ),
            r#"{ gpus = 1, runs = "1h" },
               { gpus = 1, nice = 20, at = "1m", runs = "10m", expect = { start = "80m" } },
               { gpus = 1, at = "2m", runs = "10m", expect = { start = "1h" } },
               { gpus = 1, nice = 0, at = "3m", runs = "10m", expect = { start = "70m" } }"#,
        );
    }
}

#[test]
fn under_short_first_a_nice_job_waits_for_max_delay_at_most() {
    let later =
        (1..6).map(|hour| format!("{{ gpus = 1, at = '{}m', runs = '1h' }},", hour * 60 - 5));
    check(
        "scheduler = { order = 'short-first', max_delay = '2h' }\nnodes.a.gpus = [{ type = 'x', vram = '16G' }]",
        &format!(
            "{{ gpus = 1, runs = '1h' }}, {{ gpus = 1, nice = 1, at = '1m', runs = '1h', expect = {{ start = '1h' }} }}, {}",
            later.collect::<String>()
        ),
    );
}

#[test]
fn a_promotion_gives_no_other_job_a_nice_ones_place() {
    check_with(
        "nodes.a.gpus = [{ type = 'x', vram = '16G' }]",
        "{ gpus = 1, runs = '1h' },
         { name = 'nice', user = 'ann', gpus = 1, nice = 9, at = '1m', runs = '1h', expect = { start = '1h' } },
         { user = 'ann', gpus = 1, at = '2m', runs = '1h', expect = { start = '2h' } },
         { user = 'bo', gpus = 1, at = '9m', runs = '1h', expect = { start = '3h' } }",
        "{ at = '5m', user = 'ann', do = 'promote', jobs = ['nice'] }",
    );
}

#[test]
fn weight_counts_after_the_size_of_the_card() {
    check(
        r#"nodes.a = { weight = 1, gpus = [{ type = "x", vram = "40G" }] }
           nodes.b = { weight = 9, gpus = [{ type = "x", vram = "24G" }] }
           nodes.c = { weight = 5, gpus = [{ type = "x", vram = "24G", count = 2 }] }"#,
        r#"{ gpus = 1, runs = "1h", count = 2, expect = { on = "c" } }, { gpus = 1, runs = "1h", expect = { on = "b" } }"#,
    );
}

#[test]
fn a_cpu_job_does_not_strand_cards() {
    check(
        r#"nodes.a = { cpus = 4, gpus = [{ type = "x", vram = "24G" }] }
           nodes.b = { cpus = 64, gpus = [{ type = "x", vram = "24G", count = 2 }] }"#,
        r#"{ cpus = 4, runs = "1h", expect = { on = "b" } }"#,
    );
}

#[test]
fn features_and_counted_resources_choose_and_limit() {
    check(
        r#"nodes.a.features = ["nvme"]
           nodes.b = { features = ["nvme", "ib"], gres = { licence = 2 } }
           nodes.c.features = ["big"]"#,
        r#"{ constraint = "nvme&ib", runs = "1h", expect = { on = "b" } },
           { constraint = "tape|big", runs = "1h", expect = { on = "c" } },
           { constraint = "big&ib", runs = "1h", expect = { refused = true } },
           { gres = "licence:3", runs = "1h", expect = { refused = true } },
           { gres = "licence", runs = "1h", count = 3, expect = { start = ["0s", "0s", "1h"], on = "b" } }"#,
    );
}

#[test]
fn defaults_fill_in_what_a_job_leaves_out() {
    check(
        &format!("{FOUR}\ndefaults = {{ gpus = 2, time = '1h', mem_per_gpu = '32G' }}"),
        r#"{ runs = "2h", count = 2, expect = { start = ["0s", "1h"], state = "timeout" } },
           { at = "5h", gpus = 0, time = "none", runs = "2h", expect = { state = "completed" } }"#,
    );
}

#[test]
fn pack_leaves_the_cpus_that_the_jobs_around_need_beside_a_card() {
    for (cpus, on) in [(2, "a"), (8, "b")] {
        check(
            r#"nodes.a = { cpus = 10, gpus = [{ type = "x", vram = "24G" }] }
               nodes.b = { cpus = 32, gpus = [{ type = "x", vram = "24G" }] }"#,
            &format!(
                r#"{{ gpus = 1, cpus = {cpus}, runs = "1h", hold = true }},
                   {{ cpus = 4, runs = "1m", expect = {{ on = "{on}" }} }}"#
            ),
        );
    }
}

//! Jobs on several nodes, and desk hours.

use crate::{check, check_with};

const THREE: &str =
    r#"nodes."ws[1-3]" = { cpus = 8, gpus = [{ type = "a", vram = "24G", count = 2 }] }"#;

#[test]
fn a_job_starts_on_all_its_nodes_or_none_and_is_backfilled_around() {
    let report = check(
        THREE,
        "{ name = 'long', gpus = 2, time = '4h' }, { name = 'longer', gpus = 2, time = '6h' },
         { name = 'wide', nodes = 2, gpus = 4, time = '1h', expect = { start = '4h', on = ['ws1', 'ws3'] } },
         { name = 'late', gpus = 1, time = '5h', expect = { start = '5h' } },
         { name = 'fits', gpus = 1, time = '4h', expect = { start = '0s' } }",
    );
    assert_eq!(report.jobs[2].runs[0].gpus.len(), 4);
}

#[test]
fn cards_count_for_the_whole_job_and_cpus_for_each_node() {
    let report = check(
        &format!("{THREE}\nlimits.per_user = {{ cpus = 12 }}"),
        "{ name = 'odd', nodes = 2, gpus = 3, cpus = 6, runs = '1h', expect = { start = '0s' } },
         { name = 'capped', runs = '1h', expect = { start = '1h' } },
         { name = 'each', user = 'bo', at = '2h', nodes = 3, gpus_per_node = 2, runs = '1h' },
         { name = 'implied', user = 'bo', at = '3h', nodes = 2, vram = '8G', runs = '1h' },
         { name = 'too-few', nodes = 2, gpus = 1, runs = '1h', expect = { refused = true } },
         { name = 'too-wide', nodes = 4, runs = '1h', expect = { refused = true } }",
    );
    assert_eq!(report.jobs[0].runs[0].gpus, ["ws1:0", "ws1:1", "ws2:0"]);
    assert_eq!([report.jobs[2].runs[0].gpus.len(), report.jobs[3].runs[0].gpus.len()], [6, 2]);
    assert!(report.refused[1].message.contains("needs 4 nodes, and only ws1, ws2 and ws3"));
}

#[test]
fn a_limit_on_a_type_counts_the_cards_of_every_node() {
    check(
        &format!("{THREE}\nlimits.per_user = {{ 'gpus:a' = 3 }}"),
        "{ name = 'over', nodes = 2, gpus = 4, runs = '1h', expect = { refused = true } }",
    );
}

#[test]
fn an_owner_reclaims_on_every_node_and_a_guest_leaves_all_of_its_own() {
    check(
        &format!("{THREE}\naccounts.optics.users = 'dee'\nowners = [{{ account = 'optics', node = 'ws[1-2]' }}]"),
        "{ name = 'guest', nodes = 3, gpus = 6, runs = '5h', expect = { preempted = 1, end = '7h30s' } },
         { name = 'own', user = 'dee', at = '1h', nodes = 2, gpus = 4, runs = '1h', expect = { start = '1h30s', on = ['ws1', 'ws2'] } }",
    );
}

#[test]
fn desk_hours_are_their_users_alone() {
    let report = check_with(
        "nodes.desk = { gpus = [{ type = 'a', vram = '24G' }], desk = { user = 'ann', hours = 'Mon-Fri 09:00-18:00' } }",
        "{ name = 'before', user = 'bo', at = '7h', gpus = 1, time = '2h', expect = { start = '7h' } },
         { name = 'evening', user = 'bo', at = '8h', gpus = 1, time = '3h', expect = { start = '18h' } },
         { name = 'hers', user = 'ann', at = '10h', gpus = 1, runs = '1h', expect = { start = '10h' } },
         { name = 'weekend', user = 'bo', at = '12h', gpus = 1, time = '2d', expect = { start = '4d18h' } },
         { name = 'endless', user = 'bo', gpus = 1, runs = '1h', expect = { refused = true } }",
        "{ at = '12h', do = 'why', jobs = 'evening', expect = { reason = 'node_unavailable' } }",
    );
    let why = report.actions[0].why.as_ref().unwrap();
    assert!(
        why.text.contains("desk is ann's alone for 6h more")
            && why.estimated_start == Some(18 * 3600),
        "{}",
        why.text
    );
}

#[test]
fn the_best_node_for_one_part_does_not_use_up_the_limit_that_the_next_needs() {
    check(
        r#"nodes."ws[1-2]" = { cpus = 4, gpus = [{ type = "a", vram = "16G", count = 2 }, { type = "b", vram = "40G" }] }
           limits.total.gpus = 3"#,
        "{ gpus = 2, runs = '5h' },
         { name = 'wide', nodes = 2, vram = '12G', share = true, runs = '1h', expect = { start = '0s' } }",
    );
}

#[test]
fn a_large_card_for_one_part_does_not_use_up_the_memory_that_the_next_needs() {
    check(
        r#"nodes.ws1.gpus = [{ type = "b", vram = "40G" }]
           nodes."ws[2-3]".gpus = [{ type = "a", vram = "16G" }]
           scheduler.placement = "first-fit"
           limits.total.vram = "48G""#,
        "{ nodes = 2, gpus = 2, runs = '1h', expect = { start = '0s', on = ['ws2', 'ws3'] } }",
    );
}

#[test]
fn why_names_the_jobs_on_both_nodes_when_a_limit_ties_the_parts_together() {
    let report = check_with(
        "nodes.a = { cpus = 8, gpus = [{ type = 'small', vram = '16G' }, { type = 'big', vram = '40G' }] }
         nodes.b = { cpus = 1, gpus = [{ type = 'big', vram = '40G' }] }
         limits.total.'gpus:big' = 1",
        "{ gpus = 'small:1', time = '1h' }, { nodelist = 'b', time = '2h' },
         { name = 'wide', nodes = 2, gpus = 2, time = '1h', expect = { start = '2h' } }",
        "{ do = 'why', jobs = 'wide' }",
    );
    let why = report.actions[0].why.as_ref().unwrap();
    assert_eq!(why.blocked_by.iter().map(|job| job.0).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn why_blames_no_owner_on_a_node_that_has_room() {
    let report = check_with(
        &format!(
            "{THREE}\naccounts.optics = {{}}\nowners = [{{ account = 'optics', node = 'ws3' }}]"
        ),
        "{ nodes = 2, gpus = 4, time = '1h' },
         { name = 'wide', nodes = 2, gpus = 4, time = '1h', expect = { start = '1h' } }",
        "{ do = 'why', jobs = 'wide' }",
    );
    let text = &report.actions[0].why.as_ref().unwrap().text;
    assert!(text.contains("there is room on 1 of them") && !text.contains("borrows"), "{text}");
}

//! Shared cards, and cards that are linked.

use rota_core::units::Figure;

use crate::{FOUR, check, check_with};

const ONE: &str = r#"nodes.ws1 = { cpus = 16, gpus = [{ type = "a", vram = "24G" }] }"#;

#[test]
fn field_case_2_jobs_pack_by_what_they_asked_for() {
    check(
        ONE,
        "{ vram = '6G', share = true, runs = '1h', count = 5, expect = { start = ['0s', '0s', '0s', '0s', '1h'] } }",
    );
    check(
        &ONE.replace("24G", "24564M"),
        "{ vram = '24G', share = true, runs = '1h', expect = { refused = true } }, { name = 'bare', share = true, runs = '1h', expect = { refused = true } }",
    );
}

#[test]
fn field_case_9_a_stream_of_slices_starves_neither_a_large_slice_nor_a_whole_card() {
    for (rules, large) in
        [(ONE, "vram = '20G', share = true"), (ONE, "gpus = 1"), (FOUR, "gpus = 4")]
    {
        for limit in ["time", "runs"] {
            let small = |nth: u32| {
                format!(
                    "{{ name = 's{nth}', at = '{}m', vram = '6G', share = true, {limit} = '90m' }},",
                    nth * 30
                )
            };
            check(
                rules,
                &format!(
                    "{} {{ name = 'large', at = '45m', {large}, time = '1h', expect = {{ start = '2h' }} }}",
                    (0..40).map(small).collect::<String>()
                ),
            );
        }
    }
}

#[test]
fn a_short_slice_backfills_and_a_long_one_opens_a_card_that_is_not_reserved() {
    check(
        FOUR,
        "{ name = 'a', vram = '6G', share = true, time = '2h' }, { name = 'b', gpus = 2, time = '2h' },
         { name = 'wide', gpus = 4, time = '1h', expect = { start = '2h' } },
         { name = 'short', vram = '6G', share = true, time = '1h', expect = { start = '0s', on = 'ws1:0' } },
         { name = 'long', vram = '7G', share = true, time = '5h', expect = { start = '3h' } }",
    );
}

#[test]
fn a_slice_counts_towards_a_limit_as_its_fraction_of_the_card() {
    let report = check_with(
        &format!("{FOUR}\nlimits.per_user = {{ gpus = 1 }}"),
        "{ name = 'third', vram = '8G', share = true, runs = '1h', count = 4, expect = { start = ['0s', '0s', '0s', '1h'] } },
         { name = 'whole', gpus = 1, runs = '1h', expect = { start = '2h' } }",
        "{ at = '90m', do = 'why', jobs = 'whole', expect = { reason = 'limit' } }",
    );
    assert_eq!(report.actions[0].why.as_ref().unwrap().limit.as_ref().unwrap().used, Figure(333));
}

#[test]
fn an_owner_takes_back_as_much_of_a_shared_card_as_it_needs() {
    let rules = format!(
        "{ONE}\naccounts.optics.users = 'dee'\nowners = [{{ account = 'optics', node = 'ws1' }}]"
    );
    for (own, preempted) in [("vram = '8G', share = true", 1), ("gpus = 1", 3)] {
        let report = check(
            &rules,
            &format!(
                "{{ vram = '8G', share = true, runs = '5h', count = 3 }}, {{ name = 'own', user = 'dee', at = '1h', {own}, runs = '1h', expect = {{ start = '1h30s' }} }}"
            ),
        );
        assert_eq!(report.metrics.preemptions, preempted);
    }
}

#[test]
fn a_pair_gets_linked_cards_and_a_single_job_spares_them() {
    check(
        "nodes.ws1 = { links = [[0, 2], [1, 4]], gpus = [{ type = 'a', vram = '24G', count = 5 }] }",
        "{ name = 'one', gpus = 1, runs = '1h', expect = { on = 'ws1:3' } },
         { name = 'pair', gpus = 2, runs = '1h', expect = { on = ['ws1:0', 'ws1:2'] } },
         { name = 'other', gpus = 2, runs = '1h', expect = { on = ['ws1:1', 'ws1:4'] } }",
    );
}

//! Who may use a partition, its defaults, its `preempt_mode`, and what `--mem` reserves.

use rota_core::config::{Config, Source};

use crate::*;

const TWO: &str =
    "partitions = { regular = { default = true }, special = { tier = 2 }, other = {} }";

/// Whether each user's job is let into the partition after their name.
#[track_caller]
fn admits(rules: &str, attempts: &[(&str, &str, bool)]) {
    let job = |&(user, partition, is_admitted): &(&str, &str, bool)| {
        let named = if partition.is_empty() {
            String::new()
        } else {
            format!("partition = '{partition}',")
        };
        let expect = if is_admitted { "state = 'completed'" } else { "refused = true" };
        format!("{{ user = '{user}', {named} runs = '1m', expect = {{ {expect} }} }},")
    };
    check(&format!("{FOUR}\n{rules}"), &attempts.iter().map(job).collect::<String>());
}

#[test]
fn a_member_with_partitions_may_use_only_those() {
    let rules = format!(
        "{TWO}\ngroups.students = ['di', 'ann']\n[accounts.lab]\nusers = ['ann', 'bo', 'cy', 'ed', '@students']
         partitions = {{ ann = ['special'], bo = 'regular', ed = ['special', '*'], '@students' = ['other'] }}"
    );
    admits(
        &rules,
        &[
            ("ann", "special", true),
            ("ann", "other", false),
            ("ann", "", false),
            ("bo", "", true),
            ("bo", "special", false),
            ("bo", "special,regular", true),
            ("cy", "special", true),
            ("di", "other", true),
            ("di", "regular", false),
            ("ed", "other", true),
        ],
    );
}

#[test]
fn someone_in_no_account_stays_out_of_a_partition_that_members_are_given() {
    let rules = format!(
        "{TWO}\naccounts.lab = {{ users = 'ann', partitions.ann = ['regular', 'special'] }}"
    );
    admits(&rules, &[("zed", "special", false), ("zed", "regular", true), ("zed", "other", true)]);
}

#[test]
fn a_partition_may_list_its_users() {
    let rules =
        "groups.staff = ['bo']\npartitions = { open = {}, staff.users = ['ann', '@staff'] }";
    admits(rules, &[("ann", "staff", true), ("bo", "staff", true), ("cy", "staff", false)]);
}

#[test]
fn preempt_mode_says_what_higher_tiers_do_to_a_partitions_jobs() {
    for (mode, preempts, victim, start) in [
        ("requeue", "false", "state = 'completed', end = '4h'", "1h"),
        ("cancel", "false", "state = 'preempted', end = '1h'", "1h"),
        ("off", "true", "state = 'completed', end = '2h'", "2h"),
    ] {
        check(
            &format!(
                "{FOUR}\nscheduler.grace = '0s'
                 partitions = {{ low.preempt_mode = '{mode}', high = {{ tier = 1, preempts = {preempts} }} }}"
            ),
            &format!(
                "{{ partition = 'low', gpus = 4, runs = '2h', expect = {{ {victim} }} }},
                 {{ partition = 'high', gpus = 1, at = '1h', runs = '1h', expect = {{ start = '{start}' }} }}"
            ),
        );
    }
}

#[test]
fn a_partitions_defaults_hold_before_the_labs() {
    let rules = format!(
        "{FOUR}\ndefaults = {{ time = '1h', cpus_per_gpu = 8 }}
         partitions = {{ usual = {{}}, own.defaults = {{ time = '3h', cpus_per_gpu = 4, mem_per_cpu = '6G' }} }}"
    );
    let three = |options: &str, starts: &str| {
        let job = format!(
            "{{ gpus = 1, runs = '9h', count = 3, {options} expect = {{ start = {starts} }} }}"
        );
        check(&rules, &job);
    };
    // The node has 16 CPUs and 64G.
    three("", "['0s', '0s', '1h']");
    three("cpus = 2,", "'0s'");
    three("partition = 'own',", "['0s', '0s', '3h']");
    three("partition = 'own', mem = '1G',", "'0s'");
}

#[test]
fn unreserved_memory_only_keeps_a_job_off_smaller_nodes() {
    for (rule, starts) in
        [("capped", "['0s', '1h']"), ("reserved", "['0s', '1h']"), ("unreserved", "'0s'")]
    {
        check(
            &format!("{FOUR}\nscheduler.memory = '{rule}'"),
            &format!(
                "{{ gpus = 1, mem = '60G', runs = '1h', count = 2, expect = {{ start = {starts} }} }},
                 {{ mem = '65G', runs = '1h', expect = {{ refused = true }} }}"
            ),
        );
    }
}

#[test]
fn mistakes_in_these_rules_are_named() {
    for (rules, words) in [
        (
            "partitions.special = {}\naccounts.a.partitions.ann = 'specal'",
            "the nearest is `special`",
        ),
        ("partitions.p.defaults = { mem = '1G', mem_per_cpu = '1G' }", "not both"),
        ("partitions.p.defaults.gpus = 1", "for the whole lab"),
        ("defaults.cpus_per_gpu = 0", "at least 1"),
        ("partitions.p.preempt_mode = 'suspend'", "not one of off, requeue, cancel"),
        ("partitions = { a = { preempt_mode = 'cancel', preempts = 'b' }, b.tier = 1 }", "cycle"),
    ] {
        let error = Config::read(&Source::new("rota.toml", rules)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

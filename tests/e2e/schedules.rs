//! What the default settings owe a lab in which nobody gives a time limit.

use rota_tests::workloads::*;

#[test]
fn short_jobs_run_beside_a_notebook_and_the_large_job_follows_it() {
    let (quick, large) = behind_a_notebook();
    assert!(quick <= HOUR && large <= DAY, "{quick} s and {large} s");
}

#[test]
fn a_large_job_starts_within_two_days_in_an_endless_stream() {
    assert!(in_an_endless_stream() <= 2 * DAY);
}

#[test]
fn a_newcomer_gets_the_next_free_card_from_an_old_sweep() {
    assert_eq!(ahead_of_a_newcomer(), 0);
}

#[test]
fn a_users_small_jobs_do_not_starve_their_large_one_under_a_cap() {
    assert_eq!(under_a_cap(), 90 * 60);
}

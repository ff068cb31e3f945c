use std::ops::Range;

use super::World;
use super::server::on_runtime;

/// `ROTA_SEEDS=FROM..TO` names them; otherwise `ROTA_TEST_SCALE` multiplies the usual number.
pub fn seeds(usual: u64) -> Range<u64> {
    let scale = std::env::var("ROTA_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    std::env::var("ROTA_SEEDS").map_or(0..usual * scale, |range| {
        let (from, to) = range.split_once("..").expect("ROTA_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

/// Goes on after a failure, since a few side by side show more than one.
pub fn assert_all_pass(seeds: Range<u64>, mut work: impl FnMut(u64)) {
    let fails = |&seed: &u64| {
        on_runtime(|| work(seed)).inspect_err(|_| eprintln!("seed {seed} fails")).is_err()
    };
    let failed: Vec<u64> = seeds.filter(fails).take(20).collect();
    assert!(failed.is_empty(), "failing seeds: {failed:?}; ROTA_TRACE=1 shows each step");
}

#[test]
fn faults_lose_nothing_and_all_work_ends() {
    let (mut acknowledged, mut starts, mut crashes) = (0, 0, 0);
    assert_all_pass(seeds(100), |seed| {
        let world = World::new(seed).run();
        acknowledged += world.commands.iter().filter(|command| command.is_acknowledged).count();
        starts += world.ledger.starts.len();
        crashes += world.ledger.crashes;
    });
    println!(
        "{acknowledged} commands acknowledged, {starts} processes started, {crashes} server crashes"
    );
}

#[test]
fn a_seed_reproduces_its_run() {
    let run = |seed| {
        let world = World::new(seed).run();
        (world.now, world.last_serial, world.ledger, super::host(|host| host.disk.clone()))
    };
    assert_all_pass(0..10, |seed| assert!(run(seed) == run(seed)));
}

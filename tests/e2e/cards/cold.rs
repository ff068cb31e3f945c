//! Drivers that are slow to start, and how often and for how long a node opens them.

use rota_tests::cards::*;
use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

fn await_release(lab: &Lab) {
    until("no probe holds the driver", || !lab.starts("nvml").into_iter().any(is_alive));
}

#[test]
fn cards_that_are_slow_to_wake_appear_and_doctor_advises_persistence_mode() {
    let lab = Lab::on(&(equal_cards(2) + "delay wake 2000\n"), "");
    lab.await_cards(&["free", "free"]);
    lab.ok("run --gpus 2 -- true");
    let findings: Value = lab.doctor("--json").ok().parse().unwrap();
    assert_eq!(findings[0]["text"], "this machine has 2 cards");
    assert!(findings[1]["mend"].as_str().unwrap().contains("persistence"), "{findings}");
}

#[test]
fn jobs_that_follow_each_other_do_not_start_the_driver() {
    for delay in [0, 1500] {
        let lab = Lab::on(&format!("{ONE_CARD}delay init {delay}\n"), "");
        lab.await_cards(&["free"]);
        lab.gated("--gpus 1", "gate");
        lab.at_gate("gate");
        let sweep = lab.submit("--gpus 1 --array 1-30 -- true");
        let before = lab.starts("nvml").len();
        lab.open("gate");
        lab.ok(&format!("wait {sweep}"));
        // A new probe takes over once a minute.
        assert!(lab.starts("nvml").len() <= before + 1, "{:?}", lab.starts("nvml"));
        assert_eq!(lab.starts("cuda").len(), 1);
    }
}

#[test]
fn an_idle_node_lets_go_of_the_driver_and_still_looks_before_a_launch() {
    let (lab, bystander) = (Lab::on(&equal_cards(2), ""), Bystander::start());
    await_release(&lab);
    assert_eq!(lab.starts("nvml").len(), 1);
    lab.write("cards", format!("{}process GPU-0 C {} 9000\n", equal_cards(2), bystander.0.id()));
    assert_eq!(lab.ok("run --gpus 1 :: echo $ROTA_GPUS $ROTA_RESTART_COUNT"), "1 0\n");
}

#[test]
fn an_idle_node_looks_now_and_then_and_lets_go_again() {
    let lab = Lab::on(ONE_CARD, "");
    await_release(&lab);
    lab.write("cards", format!("{ONE_CARD}ecc GPU-0 1\n"));
    until("it has looked", || lab.starts("nvml").len() == 2);
    await_release(&lab);
    assert_eq!(lab.starts("nvml").len(), 2);
    assert_eq!(lab.column("state"), ["unhealthy"]);
}

#[test]
fn an_idle_node_opens_the_driver_when_the_kernel_counts_a_cuda_program() {
    let lab = Lab::on(ONE_CARD, "");
    await_release(&lab);
    lab.write("system/sys/module/nvidia_uvm/refcnt", "2\n");
    until("it has looked", || lab.starts("nvml").len() == 2);
    // One probe sees all the changes, where a node that only looks now and then would need several.
    for used in [100, 200, 300] {
        lab.write("cards", ONE_CARD.replace("24576 0", &format!("24576 {used}")));
        until("the memory is seen", || lab.column("used_mib") == [used]);
    }
    assert_eq!(lab.starts("nvml").len(), 2);
    lab.write("system/sys/module/nvidia_uvm/refcnt", "0\n");
    await_release(&lab);
}

#[test]
fn the_first_job_waits_for_cards_that_wake_later_than_the_server() {
    let lab = Lab::on(&(equal_cards(3) + "delay handle 2000\n"), "");
    lab.ok("run -- true");
    assert_eq!(lab.ok("run --gpus 3 :: echo $ROTA_GPUS"), "0,1,2\n");
    assert_eq!(lab.starts("nvml").len(), 1);
}

/// One probe sees all these changes, where a node that only looks now and then would need several.
fn watch_changes(hardware: &Lab, used_mib: impl Fn() -> Vec<Value>) {
    await_release(hardware);
    for used in [100, 200, 300] {
        hardware.write("cards", ONE_CARD.replace("24576 0", &format!("24576 {used}")));
        until("the memory is seen", || used_mib() == [used]);
    }
    assert_eq!(hardware.starts("nvml").len(), 2);
    await_release(hardware);
}

#[test]
fn an_idle_node_looks_for_as_long_as_someone_asks() {
    let lab = Lab::on(ONE_CARD, "");
    watch_changes(&lab, || lab.column("used_mib"));
}

#[test]
fn another_idle_node_looks_for_as_long_as_someone_asks() {
    let hardware = Lab::idle_on(ONE_CARD, "", &[]);
    let address = format!("{}:7682", own_loopback());
    let rules = format!("cluster.listen = '{address}'\nnodes.ws1.simulated = true\n");
    let mut cluster = Cluster::of(&address, &rules);
    cluster.node_env.clone_from(&hardware.server_env);
    cluster.start();
    cluster.join("ws2", "");
    cluster.await_cards(&["free"]);
    watch_changes(&hardware, || cluster.column("used_mib"));
}

#[test]
fn an_idle_node_that_nobody_asks_ends_an_outside_process() {
    let (lab, intruder) =
        (Lab::on(ONE_CARD, "cards.kill_outside_after = '1s'"), Bystander::start());
    await_release(&lab);
    // A node that had only its growing pauses would take over two minutes for these looks.
    until("it has looked five times more", || lab.starts("nvml").len() > 5);
    lab.write("cards", format!("{ONE_CARD}process GPU-0 C {} 9000\n", intruder.0.id()));
    until("the intruder has been ended", || !is_alive(intruder.0.id()));
}

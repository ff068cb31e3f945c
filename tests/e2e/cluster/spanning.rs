use rota_tests::cluster::Cluster;
use rota_tests::*;
use rustix::process::Signal;

/// Each rank writes its process id and its supervisor's, then waits.
fn pair(lab: &Cluster, then: &str) -> (u64, [[u32; 2]; 2]) {
    let job = lab.submit(&format!(
        "--nodes 2 --gpus 4 :: echo $$ $PPID > $ROTA_NODE.pids; {}; {then}",
        lab.gate("gate")
    ));
    let pids = |node| {
        lab.await_line(&format!("{node}.pids"))
            .split(' ')
            .map(|pid| pid.parse().unwrap())
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    (job, ["ws1", "ws2"].map(pids))
}

#[test]
fn two_nodes_meet_through_the_given_address_and_port() {
    if !has(std::process::Command::new("python3").arg("-V").output().is_ok(), "Python") {
        return;
    }
    let lab = Cluster::with(2, "");
    lab.write("rota-1.out", "from an older job\n");
    let job = lab.submit(&format!(
        "--nodes 2 --gpus 3 -- python3 {}",
        checkout().join("tests/fixtures/meet.py").display()
    ));
    lab.ok(&format!("wait {job}"));
    let logs = lab.ok(&format!("logs {job}"));
    assert!(
        logs.contains("met 1 on ws1,ws2")
            && logs.contains("rank 1 has GPUs 0\n")
            && logs.lines().count() == 2,
        "{logs}"
    );
    assert_eq!(lab.show(job)["runs"][0]["gpus"], json!(["ws1:0", "ws1:1", "ws2:0"]));
    let mut apart = lab
        .ok("run --nodes 2 --output %N.out :: echo $ROTA_NODE_RANK; cat")
        .lines()
        .map(String::from)
        .collect::<Vec<_>>();
    apart.sort();
    assert_eq!((apart, lab.read("ws2.out")), (vec!["0".into(), "1".into()], "1\n".into()));
}

#[test]
fn a_failure_on_one_node_ends_it_on_both_and_a_success_waits() {
    let lab = Cluster::with(2, "");
    let job = lab.submit(&format!(
        "--nodes 2 :: [ $ROTA_NODE = ws1 ] && exit; {}; exit 9",
        lab.gate("late")
    ));
    lab.at_gate("late");
    assert_eq!(lab.show(job)["state"], "running");
    lab.open("late");
    assert_eq!(lab.await_state(job, "failed")["exit_code"], 9);
    let (job, [first, _]) = pair(&lab, "[ $ROTA_NODE = ws2 ] && exit 5; sleep 600");
    lab.open("gate");
    assert_eq!(lab.await_state(job, "failed")["exit_code"], 5);
    assert!(!is_alive(first[0]));
}

#[test]
fn losing_one_node_ends_it_on_both_and_does_not_start_it_again() {
    let mut lab = Cluster::with(2, "partner_wait = '1s'");
    let (job, [first, second]) = pair(&lab, "");
    lab.kill_node("ws2");
    signal(second[1], Signal::KILL);
    assert_eq!(lab.await_state(job, "node_fail")["reason"], "node_lost");
    assert!(!is_alive(first[0]) && lab.node("ws1")["gpus_free"] == 2);
}

#[test]
fn it_runs_on_while_the_server_is_away() {
    let mut lab = Cluster::with(2, "");
    let (job, _) = pair(&lab, "");
    lab.kill_server();
    lab.start();
    lab.await_node("ws2", "up");
    assert_eq!(lab.ok(&format!("exec {job} --node ws2 :: echo $ROTA_NODE_RANK")), "1\n");
    lab.open("gate");
    lab.await_state(job, "completed");
}

use std::collections::BTreeSet;

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::network::{Hosts, Relay};
use rota_tests::*;
use rustix::process::Signal;

/// Logs its start, and logs a clash if another job has its card.
const CLAIM: &str = "echo $ROTA_JOB_ID.$ROTA_NODE_RANK >> starts; card=$ROTA_NODE.$ROTA_GPUS; mkdir $card || echo $ROTA_JOB_ID >> clashes; sleep 0.02; rmdir $card";

fn behind_relay(more: &str) -> (Cluster, Relay) {
    let mut lab = Cluster::idle(2, &format!("{}:7682", own_loopback()), more);
    lab.start();
    let relay = Relay::to(&lab.address);
    lab.join("ws2", &format!("--server {}", relay.address));
    (lab, relay)
}

#[test]
fn whatever_dies_at_whatever_stage_of_a_launch_the_job_runs_once() {
    let (mut lab, relay) = behind_relay("silent_after = '10m'\npartner_wait = '10m'");
    for nodes in [1, 2] {
        for stage in ["committed", "running", "ended", "stored"] {
            for victim in ["server", "node", "link"] {
                let name = format!("{nodes}-{stage}-{victim}");
                lab.await_node("ws2", "up");
                (stage == "committed").then(|| relay.lose_orders());
                let place =
                    if nodes == 1 { "--constraint ws2 --gpus 2" } else { "--nodes 2 --gpus 4" };
                let job = lab.submit(&format!(
                    "{place} :: echo $ROTA_NODE >> {name}.starts; {}; exit 7",
                    lab.gate(&name)
                ));
                let starts = |lab: &Cluster| lab.read(&format!("{name}.starts")).lines().count();
                if stage != "committed" {
                    until("it has started", || starts(&lab) == nodes);
                }
                if stage == "ended" || stage == "stored" {
                    if stage == "ended" {
                        relay.lose_reports()
                    } else {
                        relay.lose_orders()
                    }
                    lab.open(&name);
                    let has_record = || {
                        std::fs::read(lab.path(&format!("ws2/state/runs/{job}.0.end")))
                            .is_ok_and(|end| end.iter().any(|&byte| byte != 0))
                    };
                    until("the node has its end", || {
                        has_record() && (stage == "ended" || lab.show(job)["state"] == "failed")
                    });
                }
                // A job on several nodes starts on none until all have answered.
                assert!(stage != "committed" || starts(&lab) == 0, "{name}");
                match victim {
                    "server" => lab.kill_server(),
                    "node" => lab.kill_node("ws2"),
                    _ => {}
                }
                relay.reset();
                match victim {
                    "server" => lab.start(),
                    "node" => lab.start_node("ws2", ""),
                    _ => {}
                }
                until("it has started", || starts(&lab) == nodes);
                (stage == "committed" || stage == "running").then(|| lab.open(&name));
                let ended = lab.await_state(job, "failed");
                assert_eq!(
                    (&ended["exit_code"], ended["runs"].as_array().unwrap().len(), starts(&lab)),
                    (&json!(7), 1, nodes),
                    "{name}"
                );
                until("the node has forgotten it", || {
                    let mut files = std::fs::read_dir(lab.path("ws2/state/runs")).unwrap();
                    files.all(|file| file.unwrap().file_name() == "id")
                });
            }
        }
    }
}

/// Submits between the blows, then checks that all ran exactly once.
fn under_blows(lab: &mut Cluster, rounds: usize, mut blow: impl FnMut(&mut Cluster, usize)) {
    let mut expected = BTreeSet::new();
    for round in 0..rounds {
        for nodes in [1, 1, 2, 1].into_iter().take(1 + round % 4) {
            let job = lab
                .submit(&format!("--nodes {nodes} --gpus {nodes} --output /dev/null :: {CLAIM}"));
            expected.extend((0..nodes).map(|rank| format!("{job}.{rank}")));
        }
        blow(lab, round);
    }
    until("the queue is empty", || lab.list("queue").is_empty());
    let mut starts: Vec<String> = lab.read("starts").lines().map(Into::into).collect();
    starts.sort();
    assert_eq!(starts, Vec::from_iter(expected));
    assert!(
        lab.list("history")
            .iter()
            .all(|job| job["state"] == "completed" && job["runs"].as_array().unwrap().len() == 1)
    );
    assert_eq!(lab.read("clashes"), "");
}

#[test]
fn under_repeated_crashes_of_every_part_each_job_starts_once() {
    under_blows(&mut Cluster::with(3, "partner_wait = '10m'"), 30 * scale(), |lab, round| {
        match ["ws1", "ws2", "ws3"][round % 3] {
            "ws1" => {
                lab.kill_server();
                lab.start();
            }
            node => {
                lab.kill_node(node);
                lab.start_node(node, "");
                (round % 2 == 0).then(|| lab.await_node(node, "up"));
            }
        }
    });
}

#[test]
fn across_real_links_that_are_cut_and_healed_each_job_starts_once() {
    let Some(hosts) = Hosts::new(3) else { return };
    let mut lab = Cluster::idle(3, "0.0.0.0:7682", "silent_after = '2s'\npartner_wait = '10m'");
    lab.server_prefix = hosts.prefix(0);
    lab.prefixes = [("ws2".into(), hosts.prefix(1)), ("ws3".into(), hosts.prefix(2))].into();
    lab.start();
    ["ws2", "ws3"].into_iter().for_each(|node| lab.join(node, "--server 10.0.0.1:7682"));
    under_blows(&mut lab, 4, |lab, round| {
        let (nth, node) = [(1, "ws2"), (2, "ws3")][round % 2];
        hosts.plug(nth, false);
        lab.await_node(node, "silent");
        hosts.plug(nth, true);
        lab.await_node(node, "up");
    });
    for (constraint, first) in
        [("ws1|ws3", "ws1,ws3 at 10.0.0.1"), ("ws2|ws3", "ws2,ws3 at 10.0.0.2")]
    {
        let out = lab.ok(&format!(
            "run --nodes 2 --constraint {constraint} -- python3 {}",
            checkout().join("tests/fixtures/meet.py").display()
        ));
        assert!(out.contains(&format!("met 1 on {first}")), "{out}");
    }
}

#[test]
fn a_silent_nodes_job_runs_on_and_is_not_started_elsewhere() {
    let mut lab = Cluster::with(2, "");
    lab.ok("drain ws1");
    let (ends, cancelled) =
        (lab.submit(&format!("--gpus 1 :: {}; exit 7", lab.gate("a"))), lab.gated("--gpus 1", "b"));
    let (first, second) = (lab.at_gate("a"), lab.at_gate("b"));
    lab.ok("resume ws1");
    lab.kill_node("ws2");
    lab.await_node("ws2", "silent");
    assert!(lab.run(&format!("cancel {cancelled}")).err.contains("takes effect when it is back"));
    lab.open("a");
    until("the first has ended", || !is_alive(first));
    lab.kill_server();
    lab.start();
    assert!(
        lab.json(&format!("why {ends}"))["text"].as_str().unwrap().contains("ws2 has been silent")
    );
    assert!(lab.ok("queue").contains("(silent)") && is_alive(second));
    lab.start_node("ws2", "");
    assert_eq!(lab.await_state(ends, "failed")["exit_code"], 7);
    lab.await_state(cancelled, "cancelled");
    assert!(!is_alive(second));
}

#[test]
fn a_node_that_is_given_up_loses_its_jobs_and_stops_them_when_it_returns() {
    for (rule, command) in [("give_up_after = '1s'", "nodes"), ("", "drain --down ws2")] {
        let mut lab = Cluster::with(2, rule);
        lab.ok("drain ws1");
        let job =
            lab.submit(&format!("--gpus 2 :: [ $ROTA_NODE = ws1 ] && exit; {}", lab.gate("gate")));
        let process = lab.at_gate("gate");
        lab.ok("resume ws1");
        lab.run("drain --down ws2").fails(1, "ws2 is up");
        lab.kill_node("ws2");
        lab.await_node("ws2", "silent");
        lab.ok(command);
        assert_eq!(lab.await_state(job, "completed")["runs"][0]["outcome"], "node_fail");
        assert_eq!(lab.node("ws2")["state"], "down");
        lab.start_node("ws2", "");
        lab.await_node("ws2", "up");
        assert!(!is_alive(process));
    }
}

#[test]
fn a_rebooted_nodes_jobs_start_over_if_they_allow_it() {
    if !has_root() {
        return;
    }
    let mut lab = Cluster::with(2, "");
    let job = |name: &str| {
        format!(
            "--constraint ws2 :: [ $ROTA_RESTART_COUNT = 1 ] && exit; echo $PPID > {name}; {}",
            lab.gate("gate")
        )
    };
    let (again, once) = (lab.submit(&job("a")), lab.submit(&format!("--no-requeue {}", job("b"))));
    let supervisors = ["a", "b"].map(|name| lab.await_line(name).parse().unwrap());
    lab.kill_node("ws2");
    supervisors.into_iter().for_each(|pid| signal(pid, Signal::KILL));
    lab.write("boot_id", "another boot");
    let in_another_boot = "mount --bind boot_id /proc/sys/kernel/random/boot_id && exec \"$@\"";
    lab.prefixes.insert(
        "ws2".into(),
        ["unshare", "--mount", "sh", "-c", in_another_boot, "sh"].map(String::from).into(),
    );
    lab.start_node("ws2", "");
    assert_eq!(lab.await_state(again, "completed")["runs"][0]["outcome"], "node_fail");
    assert_eq!([&lab.show(once)["state"], &lab.show(once)["reason"]], ["node_fail", "reboot"]);
}

#[test]
fn field_case_32_a_clock_step_on_either_side_loses_no_node_and_no_job() {
    let mut lab = Cluster::idle(2, &format!("{}:7682", own_loopback()), "give_up_after = '20m'");
    let shim = lab.compile("clock.c", "clock.so", &[]);
    let stepped =
        |file| vec![("LD_PRELOAD", shim.clone().into()), ("FAKE_CLOCK", lab.path(file).into())];
    (lab.server_env, lab.node_env) = (stepped("server-offset"), stepped("node-offset"));
    lab.start();
    lab.join("ws2", "");
    let job = lab.gated("--constraint ws2 --gpus 1 --time 30m", "gate");
    for (side, offset) in [("node", 3600), ("server", -3600), ("server", 3600), ("node", -3600)] {
        lab.write(&format!("{side}-offset"), offset.to_string());
        lab.ok("run --constraint ws2 -- true");
        assert_eq!([&lab.node("ws2")["state"], &lab.show(job)["state"]], ["up", "running"]);
    }
    assert!(!lab.read("server.log").contains("silent"));
    lab.kill_node("ws2");
    lab.await_node("ws2", "silent");
    lab.write("server-offset", "7200");
    lab.open("gate");
    assert_eq!(lab.node("ws2")["state"], "silent");
    lab.start_node("ws2", "");
    lab.await_state(job, "completed");
    for run in lab.list("history").iter().map(|job| &job["runs"][0]) {
        assert!(
            (0..600).contains(&(run["end"].as_i64().unwrap() - run["start"].as_i64().unwrap())),
            "{run}"
        );
    }
}

#[test]
fn a_job_outlives_an_upgrade_of_everything_with_its_status_and_output() {
    let mut lab = Cluster::with(3, "");
    lab.let_speak_for_everyone("ws3");
    let line = format!(
        "run --constraint ws2 :: echo before; {}; seq 50000; echo oops >&2; exit 6",
        lab.gate("gate")
    );
    let mut client = lab.user_on("ws3", &line);
    let client = client
        .stdout(std::fs::File::create(lab.path("seen")).unwrap())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    until("the client has output", || lab.read("seen") == "before\n");
    lab.replace_binary();
    lab.stop_server();
    let program = lab.path("rota");
    lab.start_from(&program);
    for node in ["ws2", "ws3"] {
        Output::of(&mut lab.command_on(node, "stop")).ok();
        assert_eq!(lab.await_exit(node), Some(0));
        lab.start_node(node, "");
    }
    lab.open("gate");
    let ended = client.wait_with_output().unwrap();
    assert!(
        ended.status.code() == Some(6) && String::from_utf8_lossy(&ended.stderr).contains("oops"),
        "{ended:?}"
    );
    assert_eq!(
        lab.read("seen"),
        (1..=50_000).fold("before\n".to_owned(), |text, line| text + &format!("{line}\n"))
    );
}

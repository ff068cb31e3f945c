use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

fn why(lab: &Lab, job: u64) -> String {
    lab.json(&format!("why {job}"))["text"].as_str().unwrap().into()
}

#[test]
fn a_drained_node_finishes_its_jobs_and_takes_no_more() {
    let mut lab = Cluster::with(2, "");
    let running = lab.gated("--constraint ws2", "gate");
    lab.run("drain ws2 ws7").fails(1, "there is no node `ws7`");
    lab.ok("drain ws2 --reason fan");
    lab.kill_server();
    lab.start();
    lab.await_node("ws2", "drained");
    let waiting = lab.submit("--constraint ws2 -- true");
    assert!(
        why(&lab, waiting).contains("ws2 is drained by") && why(&lab, waiting).contains(": fan")
    );
    lab.open("gate");
    lab.await_state(running, "completed");
    lab.ok("resume ws2");
    lab.await_state(waiting, "completed");
}

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let lab = Lab::workstation();
    lab.ok("drain ws1 --at now+1h --for 2h --reason driver");
    let (long, short) =
        (lab.submit("--gpus 4 --time 90m -- true"), lab.submit("--gpus 4 --time 30m -- true"));
    lab.await_state(short, "completed");
    let answer = lab.json(&format!("why {long}"));
    assert_eq!(answer["estimated_start"], lab.json("nodes")[0]["maintenance"][0]["until"]);
    assert!(
        why(&lab, long).contains("maintenance (driver) in")
            && why(&lab, long).contains("start now with --time"),
        "{answer}"
    );
    lab.ok("resume ws1");
    lab.await_state(long, "completed");
    lab.ok("drain ws1 --for 1s");
    lab.ok("run -- true");
}

#[test]
fn a_node_that_fails_job_after_job_drains_itself_and_a_broken_sweep_drains_none() {
    let lab = Cluster::with(2, "");
    lab.run(&format!("wait {}", lab.submit("--name broken --gpus 2 --array 0-29 -- false")));
    assert_eq!([&lab.node("ws1")["state"], &lab.node("ws2")["state"]], ["up", "up"]);

    let sweep = lab.submit(&format!(
        "--gpus 2 --array 0-199 :: [ $ROTA_NODE = ws2 ] && exit 1; {}",
        lab.gate("gate")
    ));
    lab.await_node("ws2", "drained");
    assert!(lab.node("ws2")["reason"].as_str().unwrap().contains("jobs in a row failed"));
    assert!(lab.show(sweep)["tasks"]["pending"].as_u64().unwrap() > 100);
}

#[test]
fn a_node_that_cannot_launch_costs_no_job() {
    let lab = Cluster::with(2, "");
    std::fs::remove_dir_all(lab.path("ws2/state/runs")).unwrap();
    lab.write("ws2/state/runs", "not a folder");
    lab.ok("drain ws1");
    let jobs: Vec<String> = (0..6).map(|_| lab.submit("-- true").to_string()).collect();
    lab.await_node("ws2", "drained");
    lab.ok("resume ws1");
    lab.ok(&format!("wait {}", jobs.join(" ")));
}

#[test]
fn export_and_import_give_the_same_queue_history_and_usage_and_the_nodes_rejoin() {
    let mut old = Cluster::with(2, "[accounts.optics]\nusers = ['bo']");
    old.run("run --gpus 1 :: exit 3");
    old.write("big.sh", format!("echo travelled\n#{}", "x".repeat(3 << 20)));
    let (held, running) = (
        old.submit("--hold big.sh"),
        old.submit(&format!("--constraint ws2 --gpus 2 :: {}; exit 7", old.gate("gate"))),
    );
    let tasks = old.submit(&format!("--array 0-9%2 --dependency afterany:{running} -- true"));
    old.at_gate("gate");
    old.ok("drain ws1 --at now+9h --for 1h");
    let period = format!("usage --until @{}", old.show(running)["submit"]);
    let outline = |lab: &Lab| {
        let mut all = ["queue", "history", &period, "audit", "account"].map(|line| lab.json(line));
        // What a running job has used so far is not stored.
        all[0].as_array_mut().unwrap().iter_mut().for_each(|job| job["efficiency"] = json!(null));
        all
    };
    let mut before = outline(&old);
    // The tasks may have run since the backup.
    for task in before[0].as_array_mut().unwrap().iter_mut().filter(|job| !job["array"].is_null()) {
        (task["held_by"], task["reason"]) = (json!("the import"), json!("held"));
    }
    old.ok("export backup");
    old.run("import backup").fails(1, "has had jobs");
    old.kill_server();

    let (address, backup) =
        (format!("{}:7682", own_loopback()), old.read("backup").replace(&old.address, "ADDRESS"));
    for is_serving in [false, true] {
        let mut new = Lab::idle("");
        is_serving.then(|| new.start());
        for (damaged, saying) in [
            (&backup[..backup.len() / 2], "is damaged"),
            (backup.trim_end().rsplit_once('\n').unwrap().0, "cut short"),
            ("hello", "not what"),
            ("{\"rota_export\":{\"format\":99}}", "newer"),
        ] {
            new.write("damaged", damaged);
            new.run("import damaged").fails(1, saying);
        }
        new.write("backup", backup.replace("ADDRESS", &address));
        new.ok("import backup");
        (!is_serving).then(|| new.start());
        assert_eq!(outline(&new), before);
        if is_serving {
            old.kill_node("ws2");
            old.start_node("ws2", &format!("--server {address}"));
            old.open("gate");
            assert_eq!(new.await_state(running, "failed")["exit_code"], 7);
            new.ok("resume ws1");
            new.ok(&format!("release {held} {tasks}"));
            new.ok(&format!("wait {held} {tasks}"));
            assert_eq!(new.ok(&format!("logs {held}")), "travelled\n");
        }
    }
}

#[test]
fn a_backup_taken_under_load_is_whole() {
    let lab = Lab::workstation();
    for nth in 0..4 {
        lab.write("big.sh", format!("#{nth}{}", "x".repeat(1 << 20)));
        lab.submit("--hold big.sh");
    }
    let tasks = lab.submit("--array 0-999 --output /dev/null -- true");
    for _ in 0..3 {
        let mut new = Lab::idle("");
        lab.ok(&format!("export {}", new.path("backup").display()));
        new.ok("import backup");
        new.write("home/rota.toml", WORKSTATION.replace("cpus = 16", "cpus = 16\nusers = []"));
        new.start();
        assert_eq!(
            new.show(tasks)["tasks"]
                .as_object()
                .unwrap()
                .values()
                .map(|count| count.as_u64().unwrap())
                .sum::<u64>(),
            1000
        );
    }
}

#[test]
fn a_backup_of_the_first_format_imports() {
    let mut lab = Lab::idle("");
    lab.ok(&format!("import {}", checkout().join("tests/fixtures/export-v1.jsonl").display()));
    lab.start();
    assert_eq!(
        [&lab.show(1)["exit_code"], &lab.show(2)["reason"], &lab.show(2)["command"][0]],
        [&json!(3), &json!("held"), &json!("job.sh")]
    );
}

#[test]
fn install_sets_up_a_server_or_a_node_and_keeps_what_is_there() {
    let lab = Cluster::with(1, "");
    assert!(
        lab.ok("install --root first --dry-run").contains("KillMode=process")
            && !lab.path("first").exists()
    );
    lab.ok("install --root first");
    lab.ok("config check first/etc/rota/rota.toml");
    let uncommented = lab
        .read("first/etc/rota/rota.toml")
        .lines()
        .skip(3)
        .filter(|line| !line.starts_with("# A node"))
        .map(|line| line.trim_start_matches("# "))
        .collect::<Vec<_>>()
        .join("\n");
    lab.write("first/etc/rota/rota.toml", &uncommented);
    let copy = lab.path("first/usr/local/bin/rota");
    lab.write("theirs", "a user's own");
    std::fs::remove_file(&copy).unwrap();
    std::os::unix::fs::symlink(lab.path("theirs"), &copy).unwrap();
    lab.ok("install --root first");
    assert_eq!(lab.read("first/etc/rota/rota.toml"), uncommented);
    assert!(!copy.is_symlink() && lab.read("theirs") == "a user's own");

    lab.ok(&format!("install --root second --join {}", lab.token("ws2")));
    lab.ok("install --root second");
    let unit = lab.read("second/etc/systemd/system/rota.service");
    assert!(
        unit.contains("ExecStart=/usr/local/bin/rota service\n")
            && lab.path("second/var/lib/rota/membership.json").exists()
    );
    if has(
        std::process::Command::new("systemd-analyze").arg("--version").output().is_ok(),
        "systemd-analyze",
    ) {
        lab.write(
            "rota.service",
            unit.replace("/usr/local", lab.path("second/usr/local").to_str().unwrap()),
        );
        let verified = Output::of(&mut lab.command_of("systemd-analyze", "verify ./rota.service"));
        assert_eq!((verified.code, &*verified.err), (0, ""));
    }
}

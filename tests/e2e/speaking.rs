//! What a command from a node may do, since root there can pass for anyone.

use std::os::unix::process::CommandExt;

use rota_tests::cluster::{Cluster, STUDENT, own_loopback};
use rota_tests::*;

/// The folder of the server, for a user who sits there.
const SERVER: &str = "home";

fn cluster(size: usize, more: &str) -> Option<Cluster> {
    has_root().then(|| Cluster::with(size, more))
}

fn submit_on(lab: &Cluster, node: &str, line: &str) -> u64 {
    lab.run_on(node, &format!("submit {line}")).ok().trim().parse().unwrap()
}

/// Puts these settings in the place of any that ws2 was given before.
fn set_ws2(lab: &Cluster, settings: &str) {
    let cards = "gpus = [{ type = 'a', vram = '24G', count = 2 }]";
    let change = |line: &str| match line.starts_with("nodes.ws2 ") {
        true => format!("nodes.ws2 = {{ simulated = true, {settings}, {cards} }}\n"),
        false => format!("{line}\n"),
    };
    lab.write("home/rota.toml", lab.read("home/rota.toml").lines().map(change).collect::<String>());
    lab.ok("config reload");
}

#[test]
fn a_job_from_a_node_runs_only_there() {
    let Some(lab) = cluster(3, "") else { return };
    for options in ["--nodelist ws1", "--nodelist ws3", "--constraint ws1", "--nodes 2"] {
        lab.run_on("ws2", &format!("submit {options} -- true")).fails(1, "speaks_for");
    }
    assert_eq!(lab.run_on("ws2", "run -- printenv ROTA_NODE").ok(), "ws2\n");

    submit_on(&lab, "ws2", &format!("--gpus 2 :: {}", lab.gate("gate")));
    let job = submit_on(&lab, "ws2", "--gpus 1 -- true");
    lab.run_on("ws2", &format!("update {job} --nodelist ws1")).fails(1, "speaks_for");
    assert_eq!(lab.show(job)["state"], "pending");
    lab.open("gate");
    assert_eq!(lab.await_state(job, "completed")["runs"][0]["nodes"], json!(["ws2"]));
}

#[test]
fn a_node_can_look_at_a_job_elsewhere_and_cannot_touch_it() {
    let Some(lab) = cluster(2, "") else { return };
    let work = format!("echo hunter2; {}", lab.gate("gate"));
    submit_on(&lab, SERVER, &format!("--name far --nodelist ws1 :: {work}"));
    submit_on(&lab, SERVER, "--hold -- true");
    lab.at_gate("gate");
    for line in ["queue", "history", "nodes", "gpus", "why 2", "show 1", "show 1 --json"] {
        assert!(!lab.run_on("ws2", line).ok().contains("hunter2"), "`{line}` has the command");
    }
    for line in [
        "logs 1",
        "exec 1 -- true",
        "signal TERM 1",
        "update 1 --name mine",
        "requeue 1",
        "cancel 1",
        "update 2 --name mine",
        "release 2",
        "cancel 2",
    ] {
        let Output { code, out, .. } = lab.run_on("ws2", line);
        assert_eq!((code, &*out), (1, ""), "{line}");
    }
    lab.run_on("ws2", "cancel --name far");
    lab.run_on("ws2", &format!("cancel --user {STUDENT}"));
    lab.open("gate");
    lab.ok("wait 1");
    assert_eq!(lab.show(2)["state"], "pending");
}

#[test]
fn a_node_can_touch_a_job_that_runs_on_it_but_not_send_it_elsewhere() {
    let Some(lab) = cluster(2, "") else { return };
    lab.ok("drain ws1");
    let work = format!("trap 'echo > told' USR1; echo hunter2; {}", lab.gate("gate"));
    submit_on(&lab, SERVER, &format!("--gpus 1 :: {work}"));
    lab.at_gate("gate");
    lab.ok("resume ws1");
    for line in ["logs 1", "show 1", "exec 1 -- echo hunter2"] {
        assert!(lab.run_on("ws2", line).ok().contains("hunter2"), "{line}");
    }
    lab.run_on("ws2", "signal USR1 1").ok();
    lab.await_line("told");
    lab.run_on("ws2", "update 1 --name near").ok();
    lab.run_on("ws2", "cancel 1").ok();
    lab.await_state(1, "cancelled");
    assert_eq!(lab.run_on("ws2", "requeue 1").code, 1, "it could start on the server");

    let own = submit_on(&lab, "ws2", "-- true");
    lab.ok(&format!("wait {own}"));
    lab.run_on("ws2", &format!("requeue {own}")).ok();
    assert_eq!(lab.await_state(own, "completed")["runs"][1]["nodes"], json!(["ws2"]));
}

#[test]
fn speaks_for_opens_the_other_nodes_and_trusted_and_users_imply_it() {
    let Some(lab) = cluster(2, "") else { return };
    let far = || lab.run_on("ws2", "run --nodelist ws1 -- printenv ROTA_NODE");
    for settings in [
        "trusted = true".into(),
        format!("users = ['{STUDENT}']"),
        format!("speaks_for = ['{STUDENT}']"),
        "speaks_for = 'everyone'".into(),
    ] {
        set_ws2(&lab, &settings);
        assert_eq!(far().ok(), "ws1\n", "{settings}");
        let job = submit_on(&lab, SERVER, "--hold -- true");
        lab.run_on("ws2", &format!("cancel {job}")).ok();
    }
    // Unlike `users`, it says nothing about whose jobs may run there.
    set_ws2(&lab, "speaks_for = ['ann']");
    far().fails(1, "speaks_for");
    for node in [SERVER, "ws2"] {
        lab.run_on(node, "run --nodelist ws2 -- true").ok();
    }
}

#[test]
fn a_coordinators_job_from_an_untrusted_node_is_kept_off_the_server() {
    let Some(lab) = cluster(3, &format!("[accounts.optics]\ncoordinators = ['{STUDENT}']")) else {
        return;
    };
    set_ws2(&lab, &format!("users = ['{STUDENT}']"));
    lab.run_on("ws2", "submit --nodelist ws1 -- true").fails(1, "trusted");
    lab.run_on("ws2", "run --nodelist ws3 -- true").ok();

    let job = submit_on(&lab, SERVER, &format!("--nodelist ws1 :: {}", lab.gate("gate")));
    lab.at_gate("gate");
    lab.run_on("ws2", &format!("exec {job} -- true")).fails(1, "trusted");
    set_ws2(&lab, "trusted = true");
    lab.run_on("ws2", "run --nodelist ws1 -- true").ok();
}

#[test]
fn srun_in_a_script_reaches_the_jobs_other_node_though_neither_speaks_for_anyone() {
    let Some(lab) = cluster(3, "") else { return };
    Output::of(&mut lab.command_on(SERVER, "slurm link bin")).ok();
    lab.write("job.sh", "#!/bin/sh\nbin/srun printenv SLURMD_NODENAME | sort\n");
    let mut sbatch = lab.command_of(lab.path("bin/sbatch"), "-W -N2 -x ws1 -o out job.sh");
    Output::of(sbatch.uid(STUDENT).gid(STUDENT).env("PATH", "/usr/bin:/bin")).ok();
    assert_eq!(lab.read("out"), "ws2\nws3\n");
}

#[test]
fn invite_explains_speaks_for_and_can_write_it() {
    let mut lab = Cluster::idle(2, &format!("{}:7682", own_loopback()), "# The optics lab");
    lab.start();
    let before = lab.read("home/rota.toml");
    let plain = lab.run("invite ws8");
    assert!(plain.err.contains("speaks_for"), "{}", plain.err);
    assert_eq!((plain.ok().lines().count(), lab.read("home/rota.toml")), (1, before));

    lab.token("ws9 --speaks-for ann,bo");
    let rules = lab.read("home/rota.toml");
    let line = rules.lines().find(|line| line.contains("speaks_for")).unwrap();
    assert!(line.contains("ann") && line.contains("bo") && rules.contains("ws9"), "{rules}");
    assert!(rules.contains("# The optics lab"), "{rules}");
    lab.ok("config check");
    if has_root() {
        let token = lab.token(&format!("ws2 --speaks-for {STUDENT}"));
        lab.start_node("ws2", &format!("--join {token}"));
        lab.await_node("ws2", "up");
        lab.run_on("ws2", "run --nodelist ws1 -- true").ok();
    }
}

#[test]
fn show_and_audit_say_which_machine_a_command_came_from() {
    let Some(mut lab) = cluster(2, "") else { return };
    for node in [SERVER, "ws2"] {
        let job = submit_on(
            &lab,
            node,
            &format!("--nodelist ws2 :: {}", lab.gate(&format!("{node}-gate"))),
        );
        lab.at_gate(&format!("{node}-gate"));
        lab.run_on(node, &format!("cancel {job}")).ok();
    }
    lab.kill_server();
    lab.start();
    assert_eq!([&lab.show(1)["from"], &lab.show(2)["from"]], ["ws1", "ws2"]);
    let audit = lab.list("audit");
    let cancels = audit.iter().filter(|entry| entry["action"] == "cancel");
    assert_eq!(cancels.map(|entry| &entry["from"]).collect::<Vec<_>>(), ["ws1", "ws2"]);
    assert!(lab.ok("audit").lines().last().unwrap().contains("ws2"));
}

#[test]
fn an_admin_at_a_node_is_not_shown_the_token_that_their_reload_brought() {
    let Some(lab) = cluster(2, &format!("admins = ['{STUDENT}']")) else { return };
    let rules = lab.read("home/rota.toml");
    let secrets = "\n[notify]\ncommand = ['true', 'of-the-hook']\n[partitions.near]\n\
                   [partitions.far]\nforward.via = ['true', 'hunter2']\n";
    lab.write("home/rota.toml", rules + secrets);
    lab.run_on(SERVER, "config reload").ok();
    let shown = lab.run_on(SERVER, "audit").ok();
    assert!(shown.contains("hunter2") && !shown.contains("of-the-hook"), "{shown}");
    assert!(!lab.run_on("ws2", "audit --json").ok().contains("hunter2"));
}

//! A lab that runs format version 1 is upgraded under its jobs. `tests/upgrade.sh` runs these.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

use crate::formats::assert_kept;

/// The folder of the server's host, in the place of a node's name.
const SERVER: &str = "home";
const NODES: &str = "
scheduler.grace = '1s'
nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 2 }] }
nodes.ws2 = { simulated = true, trusted = true, gpus = [{ type = 'a', vram = '24G', count = 2 }] }
";

/// A process that does not outlive its test.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A server and a node of version 1. The user's commands are of that version too until
/// [`upgrade_node`], while those of [`Lab`] are always the new ones.
fn old_lab() -> (Cluster, Process) {
    let address = format!("{}:7682", own_loopback());
    let mut lab = Cluster::of(&address, &format!("cluster.listen = '{address}'{NODES}"));
    let old = std::env::var_os("ROTA_V1_BIN").expect("ROTA_V1_BIN names the binary of version 1");
    lab.install(old, "rota");
    Output::of(&mut lab.command_on(SERVER, "slurm link bin")).ok();
    let log = File::create(lab.path("server.log")).unwrap();
    let server = Process(lab.command_on(SERVER, "serve --name ws1").stderr(log).spawn().unwrap());
    until("the old server answers", || lab.run_on(SERVER, "nodes").code == 0);
    let token = Output::of(&mut lab.command_on(SERVER, "invite ws2")).ok();
    lab.start_node("ws2", &format!("--join {token}"));
    until("ws2 is up", || asked(&lab, SERVER, "nodes")[1]["state"] == "up");
    (lab, server)
}

fn upgrade_server(lab: &mut Cluster, mut old: Process) {
    lab.ok("stop");
    assert!(old.0.wait().unwrap().success());
    lab.start();
    lab.await_node("ws2", "up");
}

fn upgrade_node(lab: &mut Cluster) {
    lab.replace_binary();
    Output::of(&mut lab.command_on("ws2", "stop")).ok();
    assert_eq!(lab.await_exit("ws2"), Some(0));
    lab.await_node("ws2", "silent");
    lab.start_node("ws2", "");
    lab.await_node("ws2", "up");
}

/// The user's command, with Slurm's commands on its path and a variable for its job to find.
fn typed(lab: &Cluster, at: &str, line: &str) -> Command {
    let mut command = lab.user_on(at, line);
    command.env("PATH", format!("{}:/usr/bin:/bin", lab.path("bin").display())).env("SEED", "7");
    command
}

#[track_caller]
fn said(lab: &Cluster, at: &str, line: &str) -> String {
    Output::of(&mut typed(lab, at, line)).ok()
}

#[track_caller]
fn asked(lab: &Cluster, at: &str, line: &str) -> Value {
    serde_json::from_str(&said(lab, at, &format!("{line} --json"))).unwrap()
}

#[track_caller]
fn submit(lab: &Cluster, at: &str, line: &str) -> u64 {
    said(lab, at, &format!("submit {line}")).trim().parse().unwrap()
}

/// The user's `rota` is `sbatch` when it is called by that name.
fn sbatch(lab: &Cluster, at: &str, script: &str) -> u64 {
    lab.write("sbatch.sh", format!("#!/bin/sh\n{script}\n"));
    let mut command = typed(lab, at, "--parsable sbatch.sh");
    Output::of(command.arg0("sbatch")).ok().trim().parse().unwrap()
}

/// Runs 760 short jobs, which sends the earliest jobs to a volume.
fn lengthen_history(lab: &Cluster) {
    let array = submit(lab, SERVER, "--array 1-760%4 --output /dev/null -- true");
    said(lab, SERVER, &format!("wait {array}"));
    until("there is a volume", || lab.path("home/state/db/history/0").exists());
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn an_old_node_and_the_old_commands_there_work_with_a_new_server() {
    let (mut lab, old) = old_lab();
    upgrade_server(&mut lab, old);
    let job = submit(&lab, SERVER, "-w ws2 --gpus 1 :: echo $SEED $CUDA_VISIBLE_DEVICES");
    lab.ok(&format!("wait {job}"));
    assert_eq!(lab.ok(&format!("logs {job}")), "7 0\n");
    for node in ["ws1", "ws2"] {
        let ran = lab.run_on("ws2", &format!("run -w {node} :: echo out; echo err >&2; exit 4"));
        assert_eq!((ran.code, &*ran.out, ran.err.contains("err\n")), (4, "out\n", true));
        let gate = format!("gate-{node}");
        let job = submit(&lab, "ws2", &format!("-w {node} --hold :: echo up; {}", lab.gate(&gate)));
        said(&lab, "ws2", &format!("update {job} --time 1h"));
        assert!(said(&lab, "ws2", &format!("why {job}")).contains("held"));
        said(&lab, "ws2", &format!("release {job}"));
        lab.at_gate(&gate);
        assert_eq!(said(&lab, "ws2", &format!("exec {job} -- printenv SEED")), "7\n");
        assert_eq!(said(&lab, "ws2", &format!("logs {job}")), "up\n");
        assert_kept(&asked(&lab, "ws2", "queue"), &lab.json("queue"), &["efficiency"]);
        said(&lab, "ws2", &format!("cancel {job}"));
        lab.await_state(job, "cancelled");
    }
    let job = sbatch(&lab, "ws2", "#SBATCH -N2 -w ws[1-2]\nsrun printenv SLURMD_NODENAME | sort");
    said(&lab, "ws2", &format!("wait {job}"));
    assert_eq!(lab.read(&format!("slurm-{job}.out")), "ws1\nws2\n");
    // It would run the job in the live folder, so it gets none that has a snapshot.
    lab.write("project/code", "");
    let mut snapshot = lab.command("submit --snapshot -w ws2 -- true");
    snapshot.current_dir(lab.path("project")).env("XDG_CACHE_HOME", lab.path("cache"));
    let job = Output::of(&mut snapshot).ok();
    until("`why` blames the node", || {
        lab.json(&format!("why {job}"))["text"].to_string().contains("too old")
    });
    for report in ["history", "nodes", "gpus", "account"] {
        assert_kept(&asked(&lab, "ws2", report), &lab.json(report), &[]);
    }
}

/// Starts jobs under version 1 on both nodes, and after the upgrade ends each in another way.
fn old_supervisors_obey(upgrade: impl FnOnce(&mut Cluster, Process)) {
    let (mut lab, old) = old_lab();
    let jobs = ["ws1", "ws2"].map(|node| {
        ["signal", "cancel", "limit", "exit"].map(|fate| {
            let gate = format!("{node}-{fate}");
            let script = format!("trap 'exit 9' USR1; {}; exit 3", lab.gate(&gate));
            let job = submit(&lab, SERVER, &format!("-w {node} --time 1h :: {script}"));
            lab.at_gate(&gate);
            job
        })
    });
    upgrade(&mut lab, old);
    for (node, [signalled, cancelled, limited, left]) in ["ws1", "ws2"].into_iter().zip(jobs) {
        let entered = lab.run(&format!("exec {left} :: echo $SEED $ROTA_JOB_ID; exit 5"));
        assert_eq!((entered.code, entered.out), (5, format!("7 {left}\n")), "{}", entered.err);
        lab.ok(&format!("signal USR1 {signalled}"));
        lab.ok(&format!("cancel {cancelled}"));
        lab.ok(&format!("update {limited} --time 1s"));
        lab.open(&format!("{node}-exit"));
        assert_eq!(lab.await_state(signalled, "failed")["exit_code"], 9);
        assert_eq!(lab.await_state(cancelled, "cancelled")["exit_code"], 143);
        assert_eq!(lab.await_state(limited, "timeout")["exit_code"], 143);
        assert_eq!(lab.await_state(left, "failed")["exit_code"], 3);
    }
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn old_supervisors_obey_a_new_server() {
    old_supervisors_obey(upgrade_server);
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn old_supervisors_obey_a_new_node() {
    old_supervisors_obey(|lab, old| {
        upgrade_server(lab, old);
        upgrade_node(lab);
    });
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn ended_jobs_keep_their_records_and_output_and_can_run_again() {
    let (mut lab, old) = old_lab();
    said(&lab, SERVER, "run -w ws1 -- echo one");
    said(&lab, SERVER, "run -w ws2 -- echo two");
    lab.write("job.sh", "#!/bin/sh\necho $SEED >> ran\n");
    said(&lab, SERVER, &format!("wait {}", submit(&lab, SERVER, "-w ws2 job.sh")));
    lengthen_history(&lab);
    let history = asked(&lab, SERVER, "history");
    let check = |lab: &Cluster| {
        assert_kept(&history, &lab.json("history"), &[]);
        assert_eq!([lab.ok("logs 1"), lab.ok("logs 2")], ["one\n", "two\n"]);
    };
    upgrade_server(&mut lab, old);
    check(&lab);
    upgrade_node(&mut lab);
    check(&lab);
    lab.ok("requeue 3");
    lab.ok("wait 3");
    assert_eq!(lab.read("ran"), "7\n7\n");
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn running_and_waiting_jobs_are_whole_and_run_once() {
    let (mut lab, old) = old_lab();
    lengthen_history(&lab);
    let work = |gate: &str| format!("echo before $SEED; {}; echo after", lab.gate(gate));
    let batch = ["ws1", "ws2"].map(|node| {
        let work = work(&format!("batch-{node}"));
        submit(&lab, SERVER, &format!("-w {node} --gpus 2 :: echo $ROTA_JOB_ID >> ran; {work}"))
    });
    let mut clients =
        [(SERVER, "ws1"), (SERVER, "ws2"), ("ws2", "ws1"), ("ws2", "ws2")].map(|(at, node)| {
            let gate = format!("run-{at}-{node}");
            let line =
                format!("run -w {node} :: echo $ROTA_JOB_ID >> ran; {}; exit 6", work(&gate));
            let seen = File::create(lab.path(&format!("{gate}.seen"))).unwrap();
            let client = typed(&lab, at, &line).stdout(seen).stderr(Stdio::null()).spawn();
            lab.at_gate(&gate);
            (gate, Process(client.unwrap()))
        });
    // One step lasts through each upgrade, and one more starts after both.
    let step = |gate| format!("srun sh -c 'touch {gate}-$SLURMD_NODENAME; {}' | sort", work(gate));
    let steps = format!("{}\n{}\nsrun echo last", step("first"), step("second"));
    let slurm = format!("#SBATCH -N2 -w ws[1-2]\necho $SLURM_JOB_ID >> ran\n{steps}");
    let slurm = sbatch(&lab, SERVER, &slurm);
    let await_step = |lab: &Lab, gate: &str| {
        until("both tasks run", || {
            ["ws1", "ws2"].iter().all(|node| lab.path(&format!("{gate}-{node}")).exists())
        })
    };
    await_step(&lab, "first");
    lab.write("job.sh", "#!/bin/sh\necho $ROTA_JOB_ID >> ran\necho waited $SEED\n");
    let after = format!("-w ws2 --dependency afterok:{}", batch[0]);
    let waiting = ["-w ws1 --hold", &after, "-w ws2 --gpus 1 --array 0-2%1"]
        .map(|options| submit(&lab, SERVER, &format!("{options} job.sh")));
    let queue = asked(&lab, SERVER, "queue");

    upgrade_server(&mut lab, old);
    assert_kept(&queue, &lab.json("queue"), &["efficiency"]);
    lab.open("first");
    await_step(&lab, "second");
    upgrade_node(&mut lab);
    assert_kept(&queue, &lab.json("queue"), &["efficiency"]);

    ["second", "batch-ws1", "batch-ws2"].into_iter().for_each(|gate| lab.open(gate));
    lab.ok(&format!("release {}", waiting[0]));
    for (gate, client) in &mut clients {
        lab.open(gate);
        until("the client ends", || client.0.try_wait().unwrap().is_some());
        assert_eq!(client.0.wait().unwrap().code(), Some(6), "{gate}");
        assert_eq!(lab.read(&format!("{gate}.seen")), "before 7\nafter\n", "{gate}");
    }
    until("all jobs have ended", || lab.list("queue").is_empty());
    let ran = lab.read("ran");
    for old in queue.as_array().unwrap() {
        let (id, new) = (old["id"].to_string(), lab.show(&old["id"]));
        let ending = ["state", "reason", "held_by", "end", "exit_code", "outcome", "efficiency"];
        let starting = if old["state"] == "pending" { &["runs", "actions"][..] } else { &[] };
        assert_kept(old, &new, &[&ending, starting, &["note"]].concat());
        assert_eq!(new["runs"].as_array().unwrap().len(), 1, "{new}");
        assert_eq!(ran.lines().filter(|line| *line == id).count(), 1, "{new}");
        let output = match old["state"].as_str() {
            Some("pending") => "waited 7\n",
            _ if old["id"] == slurm => {
                &("after\nafter\nbefore 7\nbefore 7\n".repeat(2) + "last\nlast\n")
            }
            _ => "before 7\nafter\n",
        };
        assert_eq!(lab.ok(&format!("logs {id}")), output, "{new}");
    }
    batch
        .iter()
        .chain(&waiting)
        .chain([&slurm])
        .for_each(|job| drop(lab.ok(&format!("wait {job}"))));
}

#[test]
#[ignore = "it needs ROTA_V1_BIN"]
fn an_old_backup_imports_and_its_waiting_job_runs() {
    let (lab, old) = old_lab();
    lengthen_history(&lab);
    lab.write("job.sh", "#!/bin/sh\necho waited $SEED\n");
    let job = submit(&lab, SERVER, "-w ws1 --hold job.sh");
    let history = asked(&lab, SERVER, "history");
    Output::of(&mut lab.command_on(SERVER, "export backup.jsonl")).ok();
    drop(old);
    fs::remove_file(lab.path("job.sh")).unwrap();

    let new = Lab::with(NODES);
    Output::of(new.command("import").arg(lab.path("backup.jsonl"))).ok();
    assert_kept(&history, &new.json("history"), &[]);
    new.ok(&format!("release {job}"));
    new.ok(&format!("wait {job}"));
    assert_eq!(new.ok(&format!("logs {job}")), "waited 7\n");
}

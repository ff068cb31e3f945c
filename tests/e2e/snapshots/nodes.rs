//! A snapshot on a node that lacks the project.

use rota_tests::cluster::{Cluster, own_loopback};

use super::*;

/// On ws2, `project` and the user's home are other folders, and the first has stale files.
pub fn unshared(more: &str) -> Option<Cluster> {
    let mut lab =
        has_root().then(|| Cluster::idle(2, &format!("{}:7682", own_loopback()), more))?;
    make_project(&lab)?;
    lab.write("stale/code", "stale\n");
    lab.write("stale/data/set", "stale\n");
    lab.write("user2/.keep", "");
    let script = "mount --bind stale project && mount --bind user2 user && exec \"$@\"";
    let prefix = ["unshare", "--mount", "sh", "-c", script, "sh"];
    lab.prefixes.insert("ws2".into(), prefix.map(String::from).into());
    lab.start();
    lab.join("ws2", "");
    Some(lab)
}

#[test]
fn a_sweep_spreads_over_both_nodes_and_its_results_come_back() {
    let Some(lab) = unshared("") else { return };
    shell(&lab, "mkdir results; echo 0 >results/earlier");
    let script = format!(
        "cat code; cat data/set 2>/dev/null; echo $ROTA_NODE >results/$ROTA_NODE; echo $ROTA_NODE >last; \
         while [ -e {} ]; do sleep 0.02; done",
        lab.path("gate").display()
    );
    lab.write("gate", "");
    let submitted = rota(&lab, &format!("submit --snapshot --gpus 2 --array 0-1 :: {script}"));
    assert!(
        submitted.err.contains("ws2") && submitted.err.contains("data/, results/"),
        "{}",
        submitted.err
    );
    until("both tasks run", || lab.show(1)["tasks"]["running"] == 2);
    lab.open("gate");
    lab.ok("wait 1");
    assert_eq!(lab.ok("logs 1_0") + &lab.ok("logs 1_1"), "committed\ndata\ncommitted\n");
    let copy = lab.show(1)["snapshot"]["copies"]["ws2"].as_str().unwrap().to_owned();
    assert!(copy.starts_with(&lab.path("user/.rota").display().to_string()), "{copy}");

    assert_eq!(lab.ok("fetch 1"), "last\nresults/ws2\nrota-1_1.out\nlast.1\n");
    assert_eq!(shell(&lab, "cat results/ws1 results/ws2 last last.1"), "ws1\nws2\nws1\nws2\n");
    assert_eq!(files_in(&lab, "stale"), ["code", "data/set"]);
}

#[test]
fn any_folder_takes_the_ignored_files_of_the_nodes_own_clone() {
    let Some(lab) = unshared("") else { return };
    let ran = rota(&lab, "run --snapshot --any-folder -w ws2 -- cat code data/set");
    assert_eq!((&*ran.out, ran.err.contains("warning")), ("committed\nstale\n", false));
}

#[test]
fn a_job_on_both_nodes_has_the_code_on_each() {
    let Some(lab) = unshared("") else { return };
    let job = submit(&lab, "--nodes 2 :: cp code code-$ROTA_NODE");
    lab.ok(&format!("wait {job}"));
    lab.ok(&format!("fetch {job}"));
    assert_eq!(shell(&lab, "cat code-ws1 code-ws2"), "committed\ncommitted\n");
}

#[test]
fn a_preempted_job_returns_to_the_node_that_has_its_checkpoint() {
    let tiers = "[partitions.low]\ndefault = true\n[partitions.high]\ntier = 1\npreempts = true\n";
    let Some(lab) = unshared(tiers) else { return };
    lab.gated("-p high -w ws1 --gpus 2", "first");
    let job = submit(
        &lab,
        "--gpus 2 :: echo run >>checkpoint; cat checkpoint; [ $ROTA_RESTART_COUNT = 1 ] || sleep 600",
    );
    until("it has a checkpoint", || lab.run(&format!("logs {job}")).out == "run\n");
    lab.gated("-p high -w ws2 --gpus 2", "second");
    lab.at_gate("second");
    lab.open("first");
    lab.ok("wait 1");
    let why = lab.json(&format!("why {job}"))["text"].to_string();
    assert!(why.contains("the files that the job wrote on ws2"), "{why}");
    lab.open("second");
    assert!(output_of(&lab, job).ends_with("run\nrun\n"));
    lab.ok(&format!("requeue {job} --nodelist ws1"));
    lab.await_state(job, "running");
}

#[test]
fn a_node_that_lacks_the_jobs_environment_is_passed_over() {
    let Some(lab) = unshared("") else { return };
    shell(&lab, "mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /bin/cat .venv/bin/python");
    lab.gated("-w ws1 --gpus 2", "gate");
    let mut command = lab.command("submit --snapshot --gpus 1 :: python code");
    command.env(
        "PATH",
        format!("{}:{}", lab.path("project/.venv/bin").display(), std::env::var("PATH").unwrap()),
    );
    assert!(within(&lab, "project", command).err.contains("only on nodes that have"));
    until("`why` says so", || {
        lab.json("why 2")["text"].to_string().contains("no Python environment")
    });
    lab.open("gate");
    assert_eq!(output_of(&lab, 2), "committed\n");
}

#[test]
fn a_user_without_a_home_on_the_node_gets_a_folder_of_the_nodes() {
    let Some(lab) = unshared("") else { return };
    let mut command = lab.command("run --snapshot -w ws2 :: cat code; pwd; touch made");
    let output =
        Output::of(command.current_dir(lab.path("project")).env("HOME", "/dev/null/none")).ok();
    assert!(
        output.starts_with(&format!("committed\n{}/", lab.path("ws2/work").display())),
        "{output}"
    );
    assert_eq!(lab.ok("fetch 1"), "made\n");
}

#[test]
fn fetch_names_a_node_that_is_off_and_brings_the_rest() {
    let Some(mut lab) = unshared("") else { return };
    let job = submit(&lab, "--nodes 2 :: touch $ROTA_NODE");
    lab.ok(&format!("wait {job}"));
    lab.kill_node("ws2");
    lab.await_node("ws2", "silent");
    let fetched = lab.run(&format!("fetch {job}"));
    assert_eq!((fetched.code, &*fetched.out), (1, "ws1\n"));
    assert!(fetched.err.contains("cannot fetch from ws2"), "{}", fetched.err);
}

use rota_tests::*;

#[test]
fn run_streams_both_outputs_and_exits_as_the_job_did() {
    let lab = Lab::workstation();
    let output = lab.run("run :: echo out; echo err >&2; exit 7");
    assert_eq!((output.code, &*output.out, &*output.err), (7, "out\n", "err\n"));
    assert_eq!(
        lab.ok("logs 1").lines().collect::<std::collections::BTreeSet<_>>(),
        ["err", "out"].into()
    );
    assert_eq!(lab.run("run :: kill -KILL $$").code, 137);
    assert_eq!(lab.ok("run -- seq 300000").lines().count(), 300_000);
}

#[test]
fn a_job_gets_the_submitters_environment_folder_and_limits() {
    let lab = Lab::workstation();
    lab.write("sub/.keep", "");
    let mut shell = lab.command_of("sh", "-c");
    shell.arg("umask 027; ulimit -Sn 99; $ROTA run --chdir sub -- sh -c 'echo $GREETING $ROTA_JOB_ID ${SLURM_JOB_ID-none}; pwd; umask; ulimit -Sn'");
    let out = Output::of(shell.env("GREETING", "hello").env("SLURM_JOB_ID", "9")).ok();
    assert_eq!(
        out,
        format!("hello 1 none\n{}\n0027\n99\n", lab.path("sub").canonicalize().unwrap().display())
    );
}

#[test]
fn a_script_is_kept_as_it_was_submitted() {
    let lab = Lab::workstation();
    lab.write("job.sh", "\u{feff}#!/bin/sh -e\r\necho first \"$1\"\r\n");
    let job = lab.submit("--hold job.sh --flag");
    lab.write("job.sh", "echo second\n");
    lab.ok(&format!("release {job}"));
    lab.ok(&format!("wait {job}"));
    assert_eq!(lab.read("rota-1.out"), "first --flag\n");
    assert_eq!(lab.show(job)["name"], "job.sh");
}

#[test]
fn output_folders_are_made_and_a_requeue_appends() {
    let lab = Lab::workstation();
    let job = lab.submit("--name x --output logs/%x/%3j.txt :: echo run $ROTA_RESTART_COUNT");
    lab.ok(&format!("wait {job}"));
    lab.ok(&format!("requeue {job}"));
    lab.ok(&format!("wait {job}"));
    assert_eq!(
        lab.read("logs/x/001.txt"),
        "run 0\nrota: run 2 of job 1 begins: requeued after run 1 completed\nrun 1\n"
    );
}

#[test]
fn an_array_keeps_to_its_throttle_and_a_dependent_job_follows() {
    let lab = Lab::workstation();
    let array = lab
        .submit(&format!("--array 1-7:2%2 :: {}; echo task $ROTA_ARRAY_INDEX", lab.gate("gate")));
    let after = lab.submit(&format!("--dependency afterok:{array} :: cat rota-{array}_*.out"));
    let states: Vec<Value> = lab.list("queue").iter().map(|job| job["state"].clone()).collect();
    assert_eq!(states, ["running", "running", "pending", "pending", "pending"]);
    let why = lab.json(&format!("why {array}_5"));
    assert_eq!(
        (&why["reason"], &why["limit"]["max"], &why["blocked_by"]),
        (&json!("limit"), &json!(2), &json!([2, 3]))
    );
    lab.open("gate");
    lab.ok(&format!("wait {after}"));
    assert_eq!(lab.ok(&format!("logs {after}")), "task 1\ntask 3\ntask 5\ntask 7\n");
    assert_eq!(lab.show(format!("{array}_5"))["array"], json!({"id": array, "index": 5}));
}

#[test]
fn a_million_tasks_are_one_row_until_someone_touches_one() {
    let lab = Lab::workstation();
    lab.submit("--hold --array 0-999999 -- true");
    lab.ok("cancel 1_500");
    let queue = lab.ok("queue");
    assert!(queue.contains("1_[0-499]") && queue.contains("1_[501-999999]"), "{queue}");
    lab.ok("cancel 1");
    assert_eq!(lab.show(1)["tasks"], json!({"cancelled": 1_000_000}));
}

#[test]
fn wait_exits_with_the_first_failures_status() {
    let lab = Lab::workstation();
    let jobs = [lab.submit("-- true"), lab.submit("--array 3-4 :: exit $ROTA_ARRAY_INDEX")];
    assert_eq!(lab.run(&format!("wait {} {}", jobs[0], jobs[1])).code, 3);
    let doomed = lab.submit(&format!("--dependency afterok:{} -- true", jobs[1]));
    lab.run(&format!("wait {doomed}")).fails(1, "can never be met");
}

#[test]
fn why_names_the_numbers_the_blockers_and_a_start() {
    let lab = Lab::workstation();
    let holder = lab.gated("--vram 40G --time 2h --name holder", "gate");
    let waiter = lab.submit("--vram 38G -- true");
    let why = lab.json(&format!("why {waiter}"));
    let start = lab.show(holder)["runs"][0]["start"].as_u64().unwrap();
    assert_eq!((&why["reason"], &why["blocked_by"]), (&json!("resources"), &json!([holder])));
    assert_eq!(why["estimated_start"], start + 7200);
    assert!(why["text"].as_str().unwrap().contains("1 GPU with 38G, and ws1 has 0 free"));
    lab.run("run --vram 38G --immediate -- true").fails(1, "cannot start now");
    let gpus = lab.ok("gpus");
    assert!(
        gpus.lines().nth(1).unwrap().contains("holder") && gpus.contains("simulated"),
        "{gpus}"
    );
}

#[test]
fn update_changes_where_a_waiting_job_can_run() {
    let lab = Lab::workstation();
    let holder = lab.gated("--vram 40G", "gate");
    let waiter = lab.submit("--vram 40G :: echo $CUDA_VISIBLE_DEVICES");
    lab.run(&format!("update {waiter} --vram 90G")).fails(1, "the largest is ws1:0");
    lab.run(&format!("update {holder} --gpus 2")).fails(1, "only --time and --name");
    lab.ok(&format!("update {waiter} --vram 10G"));
    assert_eq!(lab.ok(&format!("logs -f {waiter}")), "1\n");
    lab.ok(&format!("update {holder} --time 1s"));
    lab.await_state(holder, "timeout");
}

#[test]
fn holds_and_start_times_run_out_by_themselves() {
    let lab = Lab::workstation();
    let job = lab.submit("--begin now+1h -- true");
    assert_eq!(lab.show(job)["reason"], "begin_time");
    lab.ok(&format!("hold --for 1s {job}"));
    lab.ok(&format!("update {job} --begin now+1"));
    lab.ok(&format!("wait {job}"));
}

#[test]
fn tables_fit_80_columns_and_hold_no_control_characters() {
    let lab = Lab::workstation();
    let name = format!("\x1b[2J{}", "long".repeat(40));
    lab.gated(&format!("--gpus 4 --time 2d3h --name {name}"), "gate");
    lab.submit(&format!("--vram 24G --array 0-9999:3%20 --name {name} -- true"));
    lab.ok("cancel 2_3");
    for table in ["queue", "gpus", "nodes", "history", "why 2"].map(|command| lab.ok(command)) {
        assert!(
            table.lines().all(|line| line.chars().count() <= 80) && !table.contains('\x1b'),
            "{table}"
        );
    }
}

#[test]
fn the_demo_runs_to_its_end() {
    let out = Lab::idle("").ok("demo");
    for part in
        ["CUDA_VISIBLE_DEVICES=", "is waiting (resources)", "epoch 2, after the server was killed"]
    {
        assert!(out.contains(part), "{out}");
    }
}

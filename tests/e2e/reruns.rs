//! Retries, resumes and requeues, and the hint for a job that ran out of memory.

use rota_tests::*;

const CUDA_ERROR: &str = "echo 'torch.OutOfMemoryError: CUDA out of memory. secret' >&2; exit 1";

fn of_runs(lab: &Lab, job: impl std::fmt::Display, field: &str) -> Value {
    lab.show(job)["runs"].as_array().unwrap().iter().map(|run| run[field].clone()).collect()
}

#[test]
fn a_retry_is_marked_and_only_the_last_end_is_told() {
    let hook = "[notify]\ncommand = ['sh', '-c', 'cat >>told']\nevents = ['end', 'failure']";
    let mut lab = Lab::with(&format!("{WORKSTATION}{hook}"));
    let job = lab.gated("--name other", "other");
    let script =
        format!("printf half; [ $ROTA_RESTART_COUNT = 1 ] || {{ {}; exit 3; }}", lab.gate("first"));
    let retried = lab.submit(&format!(":: {script}"));
    lab.at_gate("first");
    lab.ok(&format!("update {retried} --retries 2"));
    lab.stop_server();
    lab.open("first");
    lab.start();
    lab.ok(&format!("wait {retried}"));
    assert_eq!(
        lab.read("rota-2.out"),
        "half\nrota: run 2 of job 2 begins: retry 1 of 2, after run 1 failed with exit code 3\nhalf"
    );
    assert_eq!(of_runs(&lab, retried, "exit_code"), json!([3, 0]));
    let told: Value = serde_json::from_str(&lab.await_line("home/told")).unwrap();
    assert_eq!((&told["event"], &lab.show(job)["state"]), (&json!("end"), &json!("running")));
}

#[test]
fn a_job_resumes_after_its_limit() {
    let lab = Lab::workstation();
    lab.submit("--time 1s --resume 1 :: [ $ROTA_RESTART_COUNT = 1 ] || exec sleep 600");
    lab.ok("wait 1");
    let output = lab.read("rota-1.out");
    assert!(output.ends_with("resume 1 of 1, after run 1 reached its time limit\n"), "{output}");
}

#[test]
fn run_retries_unless_that_would_repeat_its_piped_output() {
    let lab = Lab::workstation();
    let script = "echo out; [ $ROTA_RESTART_COUNT = 1 ]";
    let piped = lab.run(&format!("run --retries 1 :: {script}"));
    assert_eq!((piped.code, &*piped.out), (1, "out\n"));
    assert!(piped.err.contains("it failed, and starting over would repeat"), "{}", piped.err);
    let allowed = lab.run(&format!("run --retries 1 --requeue :: {script}"));
    assert!(allowed.err.contains("run 2 of job 2 begins: retry 1 of 1"), "{}", allowed.err);
    assert_eq!(allowed.ok(), "out\nout\n");
}

#[test]
fn only_the_failed_tasks_are_requeued_and_with_the_new_options() {
    let lab = Lab::workstation();
    let gate = lab.gate("last");
    let script =
        format!("case $ROTA_ARRAY_INDEX$ROTA_RESTART_COUNT in 10|20) exit 1;; 30) {gate};; esac");
    lab.submit(&format!("--array 0-3 :: {script}"));
    lab.run("wait 1_[0-2]").fails(1, "failed");
    lab.at_gate("last");
    lab.run("requeue 1 --failed --vram 99G").fails(1, "40G");
    assert_eq!(lab.list("queue").len(), 1);

    assert_eq!(lab.run("requeue 1 --failed --vram 40G").err, "Requeued 2 jobs.\n");
    lab.ok("wait 1_[0-2]");
    let runs = [0, 1, 2, 3].map(|index| of_runs(&lab, format!("1_{index}"), "exit_code"));
    assert_eq!(runs, [json!([0]), json!([1, 0]), json!([1, 0]), json!([null])]);
    assert_eq!(of_runs(&lab, "1_2", "gpus")[1], json!(["ws1:0"]));
    assert!(lab.read("rota-1_1.out").contains("requeued after run 1 failed with exit code 1"));
    assert!(lab.ok("audit").contains("with vram = 40G"));
    lab.run("requeue 1 --failed").fails(0, "nothing was requeued");
}

#[test]
fn a_running_job_gets_its_new_options_for_the_next_run() {
    let lab = Lab::workstation();
    let job = lab.gated("--name old --gpu-type t4", "gate");
    lab.at_gate("gate");
    lab.ok("requeue --name old --job-name new --gpu-type a100");
    until("it runs again", || of_runs(&lab, job, "gpus") == json!([["ws1:1"], ["ws1:0"]]));
    assert_eq!(lab.show(job)["name"], "new");
}

#[test]
fn an_update_while_a_job_stops_for_a_requeue_holds_for_the_next_run() {
    let lab = Lab::with(&WORKSTATION.replace("\"1s\"", "\"10m\""));
    let job = lab.submit(&format!(":: trap '' TERM; {}", lab.gate("gate")));
    lab.at_gate("gate");
    lab.ok(&format!("requeue {job} --gpus 2"));
    lab.ok(&format!("update {job} --name later"));
    lab.open("gate");
    let shown = lab.await_state(job, "completed");
    assert_eq!((&shown["name"], &shown["request"]["gpus"]), (&json!("later"), &json!(2)));
}

#[test]
fn new_options_and_parallel_meet_the_policy() {
    let lab = Lab::workstation();
    lab.write(
        "home/p.lua",
        "function slurm_job_submit(job) if job.array_inx == '0-3%4' then job.array_inx = '0-3%2' end return 0 end
         function slurm_job_modify(job, rec)
           if rota.gpus(job) > 1 then slurm.log_user('too many') return slurm.ERROR end
           job.retries = 1 return 0
         end",
    );
    lab.write("home/rota.toml", format!("{WORKSTATION}[policy]\nscript = 'p.lua'\ntime = '20s'"));
    lab.ok("config reload");
    lab.submit("-- false");
    lab.run("wait 1").fails(1, "failed");
    lab.run("requeue 1 --gpus 2").fails(1, "too many");
    assert_eq!(of_runs(&lab, 1, "outcome"), json!(["failed"]));
    lab.ok("requeue 1 --hold --gpus 1");
    assert_eq!(lab.show(1)["options"]["retries"], "1");

    let array = lab.submit("--hold --array 0-3 --parallel 4 -- true");
    assert_eq!(lab.show(array)["options"]["throttle"], "2");
    lab.ok(&format!("update {array} --parallel 0"));
    assert_eq!(lab.show(array)["options"]["throttle"], Value::Null);
    lab.run("update 1 --parallel 2").fails(1, "no array");
}

#[test]
fn a_requeue_offers_the_jobs_that_were_cancelled_for_it() {
    let lab = Lab::workstation();
    lab.submit("--array 0-2 :: [ $ROTA_ARRAY_INDEX = 0 -o $ROTA_RESTART_COUNT = 1 ]");
    let partners = lab.submit("--array 0-2 --dependency aftercorr:1 -- true");
    let last = lab.submit(&format!("--dependency afterok:{partners} -- true"));
    let other = lab.submit("-- false");
    let unrelated = lab.submit(&format!("--dependency afterok:{other} -- true"));
    lab.run(&format!("wait {last} {unrelated}")).fails(1, "cancelled");
    lab.run("requeue 1 --failed").fails(0, "rota requeue '5_[1-2]' 9\n");
    lab.ok("requeue 5_[1-2] 9");
    lab.ok("wait 1 5 9");
}

#[test]
fn a_job_that_ran_out_of_gpu_memory_is_told_the_next_larger_card() {
    let lab = Lab::workstation();
    lab.run(&format!("run --vram 12G :: {CUDA_ERROR}")).fails(1, "with --vram 24G\n");
    for (options, advice) in [
        ("--gpu-type rtx4090", "with --vram 40G --gpu-type a100"),
        ("--vram 40G", "no larger card"),
        ("--share --vram 3G", "with --vram 6G"),
    ] {
        let job = lab.submit(&format!("{options} :: {CUDA_ERROR}"));
        lab.run(&format!("wait {job}")).fails(1, advice);
        assert_eq!(lab.show(job)["state"], "failed");
    }
    assert!(!lab.ok("history --json").contains("secret"));
    let job = lab.submit("--mem 3G :: echo MemoryError; exit 1");
    lab.run(&format!("wait {job}")).fails(1, "--mem 6G");
}

#[test]
fn an_earlier_runs_error_gives_no_hint() {
    let lab = Lab::workstation();
    lab.submit(&format!("--gpus 1 :: [ $ROTA_RESTART_COUNT = 1 ] && exit 2; {CUDA_ERROR}"));
    lab.run("wait 1").fails(1, "hint");
    lab.ok("requeue 1");
    lab.run("wait 1").fails(2, "failed");
    assert_eq!(lab.show(1)["hint"], Value::Null);
}

#[test]
fn names_match_globs_and_themselves() {
    let lab = Lab::workstation();
    for name in ["lr-1", "lr-2", "lr[3]"] {
        lab.submit(&format!("--hold --name {name} -- false"));
    }
    let counts = ["lr*", "lr-?", "lr-[!2]", "lr[3]", "lr"]
        .map(|name| lab.list(&format!("queue --name {name}")).len());
    assert_eq!(counts, [3, 2, 1, 1, 0]);
    lab.ok("release --name lr-*");
    lab.run("wait 1 2").fails(1, "failed");
    assert_eq!(lab.run("requeue --name lr* --failed --hold").err, "Requeued 2 jobs.\n");
}

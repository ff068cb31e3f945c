//! A job that is being stopped has its whole grace to save its work, and keeps its place.

use std::process::Stdio;

use rota_tests::cards::Bystander;
use rota_tests::*;

use crate::patience::{ended, soon};

/// No test outlasts this grace, so a job that ends was not waiting for KILL.
fn patient_lab() -> Lab {
    let urgent = "[qos.urgent]\npriority = 1\npreempts = ['normal']\n\
                  [accounts.default]\nqos = 'urgent'";
    Lab::with(&format!("{}\n{urgent}", WORKSTATION.replace("\"1s\"", "\"10min\"")))
}

/// On TERM, `train.sh` waits at the gate `told`, prints, and only then saves.
fn with_a_trainer() -> Lab {
    let lab = patient_lab();
    let (work, told) = (lab.gate("work"), lab.gate("told"));
    lab.write(
        "train.sh",
        format!("save() {{ {told}; echo saving; echo > saved; exit; }}\ntrap save TERM\n{work}\n"),
    );
    lab
}

#[track_caller]
fn saves(lab: &Lab, log: &str) {
    let trainer = lab.at_gate("work");
    until("it has had TERM", || lab.path("told.pid").exists() || !is_alive(trainer));
    lab.open("told");
    soon("the run is over", || !lab.show(1)["runs"][0]["outcome"].is_null());
    assert!(lab.path("saved").exists(), "it died before it saved");
    assert!(lab.read(log).contains("saving"), "its last words are not in {log}");
}

#[test]
fn tee_outlives_a_cancelled_program_that_saves() {
    let lab = with_a_trainer();
    lab.submit("--gpus 1 :: sh train.sh | tee log");
    lab.at_gate("work");
    lab.ok("cancel 1");
    saves(&lab, "log");
    assert_eq!(ended(&lab, 1)["state"], "cancelled");
}

#[test]
fn tee_outlives_a_program_that_saves_at_its_time_limit() {
    let lab = with_a_trainer();
    lab.submit("--time 2s :: sh train.sh | tee log");
    saves(&lab, "log");
    assert_eq!(ended(&lab, 1)["state"], "timeout");
}

#[test]
fn tee_outlives_a_preempted_program_that_saves() {
    let lab = with_a_trainer();
    lab.submit("--gpus 4 :: [ -e saved ] || sh train.sh | tee log");
    lab.at_gate("work");
    lab.gated("--gpus 4 --qos urgent", "urgent");
    saves(&lab, "log");
    assert_eq!(lab.show(1)["runs"][0]["outcome"], "preempted");
}

#[test]
fn every_stage_of_a_long_pipeline_outlives_the_program_that_saves() {
    let lab = with_a_trainer();
    lab.submit("--gpus 1 :: sh train.sh 2>&1 | cat | grep -v noise | tee log");
    lab.at_gate("work");
    lab.ok("cancel 1");
    saves(&lab, "log");
}

#[test]
fn a_tee_that_the_whole_script_writes_to_outlives_the_program_that_saves() {
    let lab = with_a_trainer();
    lab.write("job.sh", "#!/bin/bash\nexec > >(tee log) 2>&1\nsh train.sh\necho > went-on\n");
    lab.submit("job.sh");
    lab.at_gate("work");
    lab.ok("cancel 1");
    saves(&lab, "log");
    assert!(!lab.path("went-on").exists(), "the script went on to its next command");
}

#[test]
fn tee_outlives_a_program_that_saves_on_a_terminal() {
    let lab = with_a_trainer();
    let mut run = lab.command("run --pty :: sh train.sh | tee log");
    run.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let _client = Bystander(run.spawn().unwrap());
    lab.at_gate("work");
    lab.ok("cancel 1");
    saves(&lab, "log");
}

#[test]
fn tee_outlives_a_program_that_saves_through_a_named_pipe() {
    let lab = with_a_trainer();
    lab.submit("--gpus 1 :: mkfifo pipe; tee log < pipe & sh train.sh > pipe");
    lab.at_gate("work");
    lab.ok("cancel 1");
    saves(&lab, "log");
}

#[test]
fn a_program_saves_though_the_reader_of_its_output_is_stopped() {
    for job in [
        "result=$(sh train.sh); echo > went-on",
        "result=$(sh train.sh | cat); echo > went-on",
        "sh train.sh | bash -c 'trap : EXIT; while read line; do :; done'",
        "python3 -c \"from subprocess import *; run(['sh', 'train.sh'], stdout=PIPE)\"",
    ] {
        let lab = with_a_trainer();
        // It prints more than a pipe holds.
        lab.write("train.sh", lab.read("train.sh").replace("echo saving;", "seq 99999 &&"));
        lab.write("job.sh", job);
        lab.submit("job.sh");
        lab.at_gate("work");
        lab.ok("cancel 1");
        lab.at_gate("told");
        lab.open("told");
        ended(&lab, 1);
        assert!(lab.path("saved").exists() && !lab.path("went-on").exists(), "{job}");
    }
}

#[test]
fn a_spared_reader_is_stopped_once_the_program_has_ended() {
    let lab = with_a_trainer();
    lab.write("reader.sh", format!("{}\n", lab.gate("reader")));
    lab.submit("--gpus 1 :: sh train.sh | sh reader.sh");
    let (_, reader) = (lab.at_gate("work"), lab.at_gate("reader"));
    lab.ok("cancel 1");
    lab.at_gate("told");
    lab.open("told");
    soon("the reader has ended", || !is_alive(reader));
    ended(&lab, 1);
    assert!(lab.path("saved").exists(), "it died before it saved");
}

#[test]
fn a_data_loaders_workers_outlive_the_trainer_that_saves() {
    let worker = "sh -c 'printf pt_data_worker > /proc/$$/comm; . ./worker.sh'";
    let fork_server = "sh -c \"$0; true\" 'from multiprocessing.forkserver import main'";
    let by_fork_server = fork_server.replace("$0", &worker.replace('$', "\\$"));
    let with_a_child = worker.replace(". ./worker.sh", "trap exit TERM; . ./worker.sh & wait");
    for start in [worker.to_owned(), by_fork_server, with_a_child] {
        let lab = with_a_trainer();
        lab.write("worker.sh", lab.gate("worker"));
        lab.write("other.sh", lab.gate("other"));
        lab.write("train.sh", format!("{start} &\nsh other.sh &\n{}", lab.read("train.sh")));
        lab.submit("--gpus 1 -- sh train.sh");
        let [worker, other, _] = ["worker", "other", "work"].map(|gate| lab.at_gate(gate));
        lab.ok("cancel 1");
        lab.at_gate("told");
        soon("its other child has ended", || !is_alive(other));
        assert!(is_alive(worker), "{start}");
        saves(&lab, "rota-1.out");
        assert!(!is_alive(worker), "{start}");
    }
}

#[test]
fn python_is_unbuffered_unless_the_submitter_has_said_otherwise() {
    let lab = Lab::workstation();
    let run = || lab.command("run :: echo ${PYTHONUNBUFFERED-unset}");
    assert_eq!(Output::of(run().env_remove("PYTHONUNBUFFERED")).ok(), "1\n");
    for given in ["", "0"] {
        assert_eq!(Output::of(run().env("PYTHONUNBUFFERED", given)).ok(), format!("{given}\n"));
    }
    let mut submit = lab.command("submit --output out -- printenv PYTHONUNBUFFERED");
    let job = Output::of(submit.env_remove("PYTHONUNBUFFERED")).ok();
    lab.ok(&format!("wait {job}"));
    assert_eq!(lab.read("out"), "1\n");
}

/// Job 1 answers this signal with `requeue`, while job 2 waits behind it and job 3 preempts it.
fn requeues_itself(options: &str, signal: &str, requeue: &str) {
    let lab = patient_lab();
    lab.ok("slurm link bin");
    let (note, work) = ("echo $ROTA_JOB_ID >> order", lab.gate("work"));
    let handler = format!("{requeue} $ROTA_JOB_ID; echo $? > answer; exit");
    lab.submit(&format!(
        "--gpus 4 {options} :: {note}; [ -e answer ] && exit; trap '{handler}' {signal}; {work}"
    ));
    lab.at_gate("work");
    lab.submit(&format!("--gpus 4 :: {note}"));
    lab.submit(&format!("--gpus 4 --qos urgent :: {note}"));
    lab.ok("wait 1 2 3");
    let outcome = lab.show(1)["runs"][0]["outcome"].clone();
    assert_eq!(
        (&*lab.read("order"), outcome, &lab.list("usage")[0]["preemptions"]),
        ("1\n3\n1\n2\n", json!("preempted"), &json!(1))
    );
    assert_eq!(lab.read("answer"), "0\n");
}

#[test]
fn a_preempted_job_that_requeues_itself_keeps_its_place_and_counts_as_preempted() {
    requeues_itself("", "TERM", "$ROTA requeue");
}

#[test]
fn a_preempted_job_that_answers_its_warning_with_scontrol_requeue_keeps_its_place() {
    requeues_itself("--time 1h --signal USR1@90", "USR1", "bin/scontrol requeue");
}

/// A launcher of this name, which passes TERM and USR1 on to its child and to any worker.
fn write_launcher(lab: &Lab, name: &str) {
    let script = format!(
        "printf {name} > /proc/$$/comm
         pass() {{ echo > passed; kill -$1 $child $(cat worker.pid); }}
         trap 'pass TERM' TERM; trap 'pass USR1' USR1
         \"$@\" & child=$!
         while kill -0 $child; do wait $child; done"
    );
    lab.write(&format!("{name}.sh"), script);
}

#[test]
fn a_launcher_passes_no_term_on_while_its_trainer_saves() {
    for launchers in ["sh pt_elastic.sh", "sh uv.sh", "sh uv.sh sh pt_elastic.sh"] {
        let lab = with_a_trainer();
        write_launcher(&lab, "uv");
        write_launcher(&lab, "pt_elastic");
        lab.write(
            "worker.sh",
            format!("printf pt_data_worker > /proc/$$/comm; {}", lab.gate("worker")),
        );
        lab.write("train.sh", format!("sh worker.sh &\n{}", lab.read("train.sh")));
        lab.submit(&format!("--gpus 1 -- {launchers} sh train.sh"));
        let [worker, _] = ["worker", "work"].map(|gate| lab.at_gate(gate));
        lab.ok("cancel 1");
        lab.at_gate("told");
        assert!(is_alive(worker), "{launchers}");
        saves(&lab, "rota-1.out");
        assert!(!lab.path("passed").exists(), "{launchers}");
    }
}

#[test]
fn a_warning_that_nothing_handles_is_not_sent() {
    let lab = patient_lab();
    write_launcher(&lab, "uv");
    lab.write("train.sh", lab.gate("work"));
    let jobs = [
        "USR1@1h -- sh train.sh",
        "B:USR1@1h -- sh train.sh",
        "TERM@1h -- sh train.sh",
        "USR1@1h -- sh uv.sh sh train.sh",
    ]
    .map(|rest| lab.submit(&format!("--time 1h --signal {rest}")));
    for job in jobs {
        soon("it says so", || lab.read(&format!("rota-{job}.out")).contains("has no handler"));
    }
    lab.open("work");
    lab.ok("wait 1 2 3 4");
    assert!(!lab.path("passed").exists());
}

#[test]
fn a_warning_goes_past_a_launcher_to_the_program_that_handles_it() {
    for signal in ["USR1", "B:USR1"] {
        let lab = patient_lab();
        write_launcher(&lab, "uv");
        lab.write("train.sh", format!("trap 'echo > warned' USR1; {}", lab.gate("work")));
        lab.submit(&format!("--signal {signal}@1h -- sh uv.sh sh train.sh"));
        lab.at_gate("work");
        lab.ok("update 1 --time 1h");
        lab.await_line("warned");
        lab.open("work");
        assert_eq!(ended(&lab, 1)["state"], "completed");
    }
}

#[test]
fn a_preempted_program_that_does_not_handle_its_warning_gets_term_at_once() {
    let lab = with_a_trainer();
    lab.submit("--gpus 4 --signal USR1@1h :: [ -e saved ] || exec sh train.sh");
    lab.at_gate("work");
    lab.gated("--gpus 4 --qos urgent", "urgent");
    saves(&lab, "rota-1.out");
    assert_eq!(lab.show(1)["runs"][0]["outcome"], "preempted");
}

//! Parts of the state folder, and backups, that are deleted or damaged while the server is down.

use rota_tests::*;

use crate::patience::ended;

/// Job 1 holds every card, and has noted its start and its supervisor. The server is down.
fn left_running(options: &str) -> (Lab, u32) {
    let mut lab = Lab::workstation();
    let gate = lab.gate("gate");
    lab.submit(&format!("--gpus 4 {options} :: echo $PPID >> starts; {gate}; exit 7"));
    let process = lab.at_gate("gate");
    lab.kill_server();
    (lab, process)
}

fn restart_without_runs(lab: &mut Lab) {
    std::fs::remove_dir_all(lab.path("home/state/runs")).unwrap();
    lab.start();
    // By the end of a new job, the node has dealt with the old one.
    lab.ok("run -- true");
}

fn starts(lab: &Lab) -> usize {
    lab.read("starts").lines().count()
}

#[test]
fn a_job_whose_run_files_are_gone_keeps_its_cards_and_gives_its_exit_code() {
    for options in ["--no-requeue", ""] {
        let (mut lab, process) = left_running(options);
        restart_without_runs(&mut lab);
        let next = lab.submit("--gpus 1 -- true");
        assert_eq!([&lab.show(1)["state"], &lab.show(next)["state"]], ["running", "pending"]);
        assert!(is_alive(process));
        lab.open("gate");
        let job = ended(&lab, 1);
        assert_eq!((starts(&lab), &job["exit_code"]), (1, &json!(7)));
        lab.ok(&format!("wait {next}"));
    }
}

#[test]
fn a_job_whose_run_files_are_gone_can_be_cancelled() {
    let (mut lab, process) = left_running("--no-requeue");
    restart_without_runs(&mut lab);
    lab.ok("cancel 1");
    assert_eq!(ended(&lab, 1)["state"], "cancelled");
    assert!(!is_alive(process), "the job is still running");
    assert_eq!(starts(&lab), 1);
}

#[test]
fn a_job_whose_end_was_lost_with_its_run_files_does_not_run_again() {
    for options in ["--no-requeue", ""] {
        let (mut lab, _) = left_running(options);
        let supervisor = lab.await_line("starts").parse().unwrap();
        lab.open("gate");
        until("its supervisor has gone", || !is_alive(supervisor));
        restart_without_runs(&mut lab);
        let job = ended(&lab, 1);
        assert_eq!((starts(&lab), &job["state"]), (1, &json!("node_fail")), "{options}");
    }
}

/// Job 51 is in the first of several volumes, which is damaged. The job that is returned is held.
fn with_a_damaged_volume() -> (Lab, u64) {
    let mut lab = Lab::idle(WORKSTATION);
    lab.import_history(&(0..1200).map(|nth| 1 + nth * 25).collect::<Vec<_>>());
    lab.start();
    let held = lab.submit("--hold --dependency afterok:51 -- true");
    lab.kill_server();
    lab.write("home/state/db/history/0/db", "");
    lab.start();
    (lab, held)
}

#[test]
fn a_command_that_needs_a_damaged_volume_names_it_and_the_server_goes_on() {
    let (lab, held) = with_a_damaged_volume();
    for line in [
        "show 51",
        "cancel 51",
        "requeue 51",
        "submit --dependency afterok:51 -- true",
        "update 51 --time 1h",
        &format!("update {held} --dependency afterok:76"),
    ] {
        let output = lab.run(line);
        assert_eq!(lab.run("run -- true").code, 0, "the server ended at `{line}`");
        output.fails(1, "history/0");
    }
    // Its condition was met before the damage.
    lab.ok(&format!("release {held}"));
    lab.ok(&format!("wait {held}"));
}

#[test]
fn retention_that_meets_a_damaged_volume_leaves_the_server_up() {
    let (mut lab, _) = with_a_damaged_volume();
    lab.write("home/rota.toml", format!("{WORKSTATION}\n[retention]\nhistory = '0s'"));
    lab.run("config reload");
    assert_eq!(lab.run("run -- true").code, 0, "the server ended at the reload");
    lab.kill_server();
    lab.start();
    lab.ok("run -- true");
}

#[test]
fn a_backup_with_more_gpu_memory_than_can_be_asked_for_is_refused() {
    let (old, new) = (Lab::workstation(), Lab::workstation());
    old.submit("--hold --share --vram 4321M -- true");
    let backup = old.ok("export");
    assert!(backup.contains(r#""size":4321"#), "{backup}");
    new.write("backup", backup.replace(r#""size":4321"#, &format!(r#""size":{}"#, 1u64 << 63)));
    new.run("import backup").fails(1, "job 1 is damaged");
}

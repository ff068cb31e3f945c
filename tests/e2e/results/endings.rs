//! What the record says of how a job ended.

use super::*;

#[test]
fn an_exit_code_is_not_taken_for_a_signal() {
    let lab = Lab::workstation();
    for (script, slurms, signal) in
        [("exit 130", "130:0\n", json!(null)), ("kill -INT $$", "0:2\n", json!(2))]
    {
        let job = lab.submit(&format!("--cpus 1 :: {script}"));
        let ended = lab.await_state(job, "failed");
        assert_eq!(sh(&lab, &format!("sacct -nPX -o ExitCode -j {job}")).ok(), slurms, "{script}");
        assert_eq!((&ended["exit_code"], ended.get("signal")), (&json!(130), Some(&signal)));
    }
}

#[test]
fn what_a_script_leaves_running_is_named_when_it_is_killed() {
    let lab = Lab::workstation();
    let script = "nohup sleep 600 & until grep -qx sleep /proc/$!/comm; do :; done";
    let job = lab.submit(&format!("--cpus 1 :: {script}"));
    lab.ok(&format!("wait {job}"));
    let (ended, output) = (lab.show(job), lab.read("rota-1.out"));
    assert_eq!(ended["state"], "completed");
    assert!(note(&ended).contains("sleep") && output.contains("sleep"), "{ended}\n{output}");
}

#[test]
fn a_tee_that_ends_by_itself_finishes_its_work_and_is_not_named() {
    let lab = Lab::workstation();
    lab.write("job.sh", "#!/bin/bash\nexec > >(tee copy)\necho done\n");
    let ended = lab.await_state(lab.submit("job.sh"), "completed");
    assert_eq!([note(&ended), &lab.ok("logs 1"), &lab.read("copy")], ["", "done\n", "done\n"]);
}

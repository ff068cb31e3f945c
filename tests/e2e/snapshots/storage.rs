//! What is kept of a snapshot, and for how long.

use super::*;

fn stored_files(lab: &Lab) -> Vec<String> {
    let mut all = files_in(lab, "home/state/snapshots");
    all.retain(|path| path.contains("/files/"));
    all
}

#[test]
fn equal_files_are_stored_once() {
    let Some(lab) = with_project() else { return };
    shell(&lab, "cp code twin");
    submit(&lab, "--hold -- true");
    assert_eq!(stored_files(&lab).len(), 2);
    shell(&lab, "echo more >new");
    submit(&lab, "--hold -- true");
    assert_eq!(stored_files(&lab).len(), 3);
}

#[test]
fn only_what_the_job_wrote_outlasts_its_copy_and_its_snapshot() {
    let lab = Lab::with(&format!("{WORKSTATION}[retention]\nenvironment = '2s'\n"));
    let Some(()) = make_project(&lab) else { return };
    shell(&lab, "mkdir -p src/deep; echo same >src/deep/same; echo old >src/edited");
    let job =
        submit(&lab, ":: echo new >src/edited; mkdir made; echo 1 >made/out; echo more >>data/set");
    lab.ok(&format!("wait {job}"));
    lab.write("project/code", "for the waiting job\n");
    let waiting = submit(&lab, "--hold -- cat code src/deep/same");
    let copy = lab.show(job)["snapshot"]["copies"]["ws1"].as_str().unwrap().to_owned();
    until("the copy is pruned", || !std::path::Path::new(&copy).with_file_name(".rota").exists());
    until("the first snapshot is removed", || stored_files(&lab).len() == 4);
    assert_eq!(files_in(&lab, &format!("{copy}/..")), ["project/made/out", "project/src/edited"]);
    assert_eq!(lab.read("project/data/set"), "data\nmore\n");
    assert_eq!(lab.ok(&format!("fetch {job} back")), "made/out\nsrc/edited\n");
    lab.ok(&format!("release {waiting}"));
    assert_eq!(output_of(&lab, waiting), "for the waiting job\nsame\n");
}

#[test]
fn a_rerun_has_the_same_code_and_what_the_earlier_run_wrote() {
    let Some(mut lab) = with_project() else { return };
    let job = submit(
        &lab,
        ":: cat code .gitignore | grep -v data >>checkpoint; : >.gitignore; cp checkpoint data/seen",
    );
    lab.ok(&format!("wait {job}"));
    let copy = lab.show(job)["snapshot"]["copies"]["ws1"].as_str().unwrap().to_owned();
    until("the copy is pruned", || !std::path::Path::new(&copy).with_file_name(".rota").exists());
    lab.write("project/code", "later\n");
    lab.kill_server();
    lab.start();
    lab.ok(&format!("requeue {job}"));
    lab.ok(&format!("wait {job}"));
    assert_eq!(lab.read("project/data/seen"), "committed\nresults/\n.env\ncommitted\n");
}

#[test]
fn a_damaged_snapshot_never_runs_and_is_sent_again() {
    let Some(lab) = with_project() else { return };
    let job = submit(&lab, "--hold -- cat code");
    for file in stored_files(&lab) {
        let path = format!("home/state/snapshots/{file}");
        lab.write(&path, lab.read(&path).replace("committed", "corrupted"));
    }
    lab.ok(&format!("release {job}"));
    lab.run(&format!("wait {job}")).fails(1, "no longer has its snapshot");
    assert_eq!(rota(&lab, "run --snapshot -- cat code").ok(), "committed\n");
}

#[test]
fn a_backup_has_the_snapshots_of_waiting_jobs() {
    let Some(lab) = with_project() else { return };
    let job = submit(&lab, "--hold -- cat code");
    lab.write("project/code", "later\n");
    lab.ok("export backup");
    let other = Lab::workstation();
    other.ok(&format!("import {}", lab.path("backup").display()));
    other.ok(&format!("release {job}"));
    assert_eq!(output_of(&other, job), "committed\n");
}

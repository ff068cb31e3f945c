//! A job runs in the very folder that it was submitted from, and not in another of that path.

use super::*;

/// Fills ws1 until the gate `busy` opens.
fn fill_ws1(lab: &Lab, options: &str) {
    lab.gated(&format!("--nodelist ws1 --gpus 2 {options}"), "busy");
    lab.at_gate("busy");
}

/// Submits a job from `project` that prints `data`. Returns its id and what `submit` remarked.
fn submit_reader(lab: &Lab, options: &str) -> (u64, String) {
    let mut submit = lab.command(&format!("submit --gpus 1 {options} -- cat data"));
    let output = Output::of(submit.current_dir(lab.path("project")));
    let remarks = output.err.clone();
    (output.ok().trim().parse().unwrap(), remarks)
}

#[track_caller]
fn await_output(lab: &Lab, job: u64) -> String {
    lab.ok(&format!("wait {job}"));
    lab.ok(&format!("logs {job}"))
}

fn blames_the_folder(text: &str) -> bool {
    text.contains("ws2") && text.contains("--any-folder")
}

#[track_caller]
fn await_held_back(lab: &Lab, job: u64) {
    until("`why` blames the folder", || {
        assert_eq!(lab.show(job)["runs"][0]["nodes"], Value::Null, "it has started");
        blames_the_folder(&lab.ok(&format!("why {job}")))
    });
}

#[test]
fn a_job_waits_for_a_node_that_has_its_very_folder_and_says_so() {
    let Some(mut lab) = with_unshared_project("") else { return };
    lab.join("ws2", "");
    fill_ws1(&lab, "");
    let (job, remarks) = submit_reader(&lab, "");
    await_held_back(&lab, job);
    assert!(blames_the_folder(&remarks), "{remarks}");
    assert_eq!(lab.ok("run --gpus 1 -- printenv ROTA_NODE"), "ws2\n", "this folder is shared");
    lab.open("busy");
    assert_eq!(await_output(&lab, job), "fresh\n");
}

#[test]
fn a_node_that_joins_later_is_checked_for_the_folder_too() {
    let Some(mut lab) = with_unshared_project("") else { return };
    fill_ws1(&lab, "");
    let (job, _) = submit_reader(&lab, "");
    lab.join("ws2", "");
    // The new node may be offered the job before it has looked. It declines, and no run is left.
    until("ws2 has looked", || blames_the_folder(&lab.ok(&format!("why {job}"))));
    await_held_back(&lab, job);
    lab.open("busy");
    assert_eq!(await_output(&lab, job), "fresh\n");
}

#[test]
fn a_job_takes_another_folder_if_it_names_the_node_or_accepts_any() {
    let Some(mut lab) = with_unshared_project("") else { return };
    lab.join("ws2", "");
    fill_ws1(&lab, "");
    for options in ["--nodelist ws2", "--any-folder"] {
        assert_eq!(await_output(&lab, submit_reader(&lab, options).0), "stale\n", "{options}");
    }
    let (job, _) = submit_reader(&lab, "");
    await_held_back(&lab, job);
    lab.ok(&format!("update {job} --any-folder"));
    assert_eq!(await_output(&lab, job), "stale\n");
}

#[test]
fn copies_under_same_folders_count_as_one() {
    let Some(mut lab) = with_unshared_project("") else { return };
    lab.join("ws2", "");
    fill_ws1(&lab, "");
    let rules = lab.read("home/rota.toml");
    let declare = |folder: &str| {
        lab.write("home/rota.toml", format!("{rules}same_folders = [{:?}]", lab.path(folder)));
        lab.ok("config reload");
    };
    // A path that only begins with the same letters is not under it.
    declare("proj");
    await_held_back(&lab, submit_reader(&lab, "").0);
    lab.ok("cancel --name cat");
    declare("");
    assert_eq!(await_output(&lab, submit_reader(&lab, "").0), "stale\n");
}

#[test]
fn nobody_is_preempted_for_a_job_whose_folder_is_not_there() {
    let Some(mut lab) = with_unshared_project(TIERS) else { return };
    lab.join("ws2", "");
    fill_ws1(&lab, "--partition high");
    let guest = lab.gated("--nodelist ws2 --gpus 2", "gate");
    lab.at_gate("gate");
    let (job, _) = submit_reader(&lab, "--partition high");
    // The server has heard from ws2 since the submission by the time that this ends.
    lab.ok("run --partition high --nodelist ws2 -- true");
    lab.open("busy");
    let output = await_output(&lab, job);
    assert_eq!((&lab.show(guest)["runs"][0]["outcome"], &*output), (&Value::Null, "fresh\n"));
}

//! `docker run` and `podman run` in a job. The test plays the engine: it starts a process outside the
//! job, with the variables that the job's options ask for.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rota_tests::cards::*;
use rota_tests::*;
use rustix::process::Signal;

/// Submits a job that writes down what its engine would be told.
fn submit(lab: &Lab, gate: &str) -> u64 {
    let told = format!("env > {gate}.env; echo $ROTA_DOCKER_OPTIONS > {gate}.options");
    let job = lab.submit(&format!("--gpus 1 :: {told}; {}", lab.gate(gate)));
    lab.at_gate(gate);
    job
}

/// A container that ignores TERM, apart from noting it.
fn container(lab: &Lab, gate: &str) -> Command {
    let mut command = lab.command_of("/bin/sh", "-c");
    command
        .arg(format!("trap 'echo > {gate}.term' TERM; while :; do sleep 0.05; done"))
        .env_clear();
    let job = lab.read(&format!("{gate}.env"));
    for option in lab.read(&format!("{gate}.options")).split_whitespace() {
        let Some(variable) = option.strip_prefix("--env=") else { continue };
        let passed = || job.lines().find_map(|line| line.strip_prefix(variable)?.strip_prefix('='));
        let (name, value) =
            variable.split_once('=').unwrap_or_else(|| (variable, passed().unwrap()));
        command.env(name, value);
    }
    command
}

fn start(command: &mut Command) -> Bystander {
    Bystander(command.spawn().unwrap())
}

#[test]
fn a_container_counts_as_its_jobs_and_ends_before_the_card_is_given_again() {
    let lab = Lab::on(ONE_CARD, "scheduler.grace = '1s'");
    let job = submit(&lab, "gate");
    assert!(lab.read("gate.options").ends_with(" --gpus=\"device=GPU-0\"\n"));
    assert!(lab.read("gate.env").contains(" --device=nvidia.com/gpu=GPU-0\n"));
    let own = start(&mut container(&lab, "gate"));
    let pid = own.0.id();
    lab.write("cards", format!("{ONE_CARD}process GPU-0 C {pid} 9000\n"));
    until("its memory is the job's", || lab.show(job)["efficiency"]["peak_vram_mib"] == 9000);
    assert_eq!(lab.column("outside"), [json!([])]);
    lab.write("cards", ONE_CARD);
    let next = lab.submit(&format!("--gpus 1 :: grep -q ') Z ' /proc/{pid}/stat"));
    lab.ok(&format!("cancel {job}"));
    lab.ok(&format!("wait {next}"));
    assert!(lab.path("gate.term").exists());
}

#[test]
fn a_container_ends_after_a_lost_supervisor_and_after_an_end_that_no_server_saw() {
    let mut lab = Lab::on(&equal_cards(3), "");
    let [lost, unseen, _] = ["lost", "unseen", "other"].map(|gate| submit(&lab, gate));
    let all = ["lost", "unseen", "other"].map(|gate| start(&mut container(&lab, gate)));
    let alive = || all.each_ref().map(|one| is_alive(one.0.id()));
    let supervisor_of = |lab: &Lab, gate| -> u32 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", lab.at_gate(gate))).unwrap();
        stat.split(' ').nth(3).unwrap().parse().unwrap()
    };
    signal(supervisor_of(&lab, "lost"), Signal::KILL);
    until("its run is over", || !lab.show(lost)["runs"][0]["end"].is_null());
    assert_eq!(alive(), [false, true, true]);

    let supervisor = supervisor_of(&lab, "unseen");
    lab.kill_server();
    lab.open("unseen");
    until("the job has ended", || !is_alive(supervisor));
    lab.start();
    lab.await_state(unseen, "completed");
    until("only its container has ended", || alive() == [false, false, true]);
}

#[test]
fn neither_a_made_up_key_nor_another_users_process_with_the_real_one_is_the_jobs() {
    if !has_root() {
        return;
    }
    let lab = Lab::on(ONE_CARD, "");
    let job = submit(&lab, "gate");
    let others = [
        start(container(&lab, "gate").env("ROTA_CONTAINER_KEY", "1.0.0.00")),
        start(container(&lab, "gate").env_remove("ROTA_IN_CONTAINER")),
        start(container(&lab, "gate").uid(people::uid("bo"))),
    ];
    let on_card = others.each_ref().map(|one| format!("process GPU-0 C {} 900\n", one.0.id()));
    lab.write("cards", format!("{ONE_CARD}{}", on_card.concat()));
    until("all are outside", || lab.column("outside")[0].as_array().unwrap().len() == 3);
    lab.open("gate");
    lab.await_state(job, "completed");
    assert!(others.iter().all(|one| is_alive(one.0.id())) && !lab.path("gate.term").exists());
}

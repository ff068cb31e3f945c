//! Cards that answer NVML and still cannot run a job.

use rota_tests::cards::*;
use rota_tests::*;

/// Fails as a CUDA program would, for as long as the stand-in's CUDA does.
const NEEDS_CUDA: &str = ":: ! grep -q 'status cuda' cards";

fn broken(status: i32) -> String {
    format!("{ONE_CARD}status cuda {status}\n")
}

fn await_reason(lab: &Lab, job: u64, reason: &str) {
    until(&format!("job {job} waits because {reason}"), || {
        lab.json(&format!("why {job}"))["text"].as_str().unwrap().contains(reason)
    });
}

fn outcomes(lab: &Lab, job: u64) -> Vec<Value> {
    lab.show(job)["runs"].as_array().unwrap().iter().map(|run| run["outcome"].clone()).collect()
}

#[test]
fn jobs_wait_for_the_fabric_manager_at_boot() {
    let lab = Lab::on(&broken(802), "");
    let job = lab.submit(&format!("--gpus 1 {NEEDS_CUDA}"));
    await_reason(&lab, job, "nvidia-fabricmanager");
    lab.ok("run -- true");
    let doctor = lab.doctor("");
    assert!(doctor.code == 1 && doctor.out.contains("error 802"), "{}", doctor.out);
    lab.write("cards", ONE_CARD);
    lab.ok(&format!("wait {job}"));
    assert_eq!(outcomes(&lab, job), ["completed"]);
}

#[test]
fn no_job_starts_before_a_slow_trial_has_ended() {
    let lab = Lab::on(&(broken(999) + "delay cuda 5000\n"), "");
    lab.await_cards(&["unhealthy"]);
    let job = lab.submit("--gpus 1 -- true");
    await_reason(&lab, job, "error 999");
    assert!(outcomes(&lab, job).is_empty());
}

#[test]
fn a_cuda_that_hangs_or_crashes_sets_the_cards_aside_and_a_stub_does_not() {
    for (status, reason) in [(-1, "CUDA hangs"), (-2, "CUDA crashes")] {
        let lab = Lab::on(&broken(status), "");
        lab.await_cards(&["unhealthy"]);
        await_reason(&lab, lab.submit("--gpus 1 -- true"), reason);
        lab.write("cards", ONE_CARD);
        lab.ok("config reload");
        lab.ok("wait 1");
    }
    Lab::on(&broken(34), "").ok("run --gpus 1 -- true");
}

#[test]
fn after_a_sleep_cuda_is_tried_before_any_start() {
    let mut lab = Lab::idle_on(ONE_CARD, "", &[]);
    let clock = lab.compile("clock.c", "clock.so", &[]);
    lab.server_env.retain(|(name, _)| *name != "LD_PRELOAD");
    lab.server_env.extend([("LD_PRELOAD", clock.into()), ("FAKE_CLOCK", lab.path("clock").into())]);
    let lab = lab.started();
    lab.ok("run --gpus 1 -- true");
    lab.write("cards", broken(999));
    lab.write("clock", "3600");
    let job = lab.submit("--gpus 1 -- true");
    await_reason(&lab, job, "after a suspend");
    assert!(outcomes(&lab, job).is_empty());
}

#[test]
fn a_job_that_fails_for_want_of_cuda_waits_again_and_so_does_the_queue() {
    let lab = Lab::on(ONE_CARD, "");
    lab.run("run --gpus 1 -- false").fails(1, "");
    lab.write("cards", broken(999));
    let jobs = [(); 3].map(|()| lab.submit(&format!("--gpus 1 {NEEDS_CUDA}")));
    await_reason(&lab, jobs[0], "CUDA cannot start (error 999)");
    lab.write("cards", ONE_CARD);
    for job in jobs {
        lab.ok(&format!("wait {job}"));
    }
    assert_eq!(outcomes(&lab, 1), ["failed"]);
    assert_eq!(outcomes(&lab, jobs[0]), ["node_fail", "completed"]);
    assert_eq!(outcomes(&lab, jobs[2]), ["completed"]);
    let log = lab.read(&format!("rota-{}.out", jobs[0]));
    assert!(log.contains("failed while CUDA could not start"), "{log}");
}

#[test]
fn a_job_that_may_not_start_over_ends_with_the_cause() {
    let lab = Lab::on(ONE_CARD, "");
    lab.ok("run --gpus 1 -- true");
    lab.write("cards", broken(999));
    let job = lab.submit(&format!("--gpus 1 --no-requeue {NEEDS_CUDA}"));
    let ended = lab.await_state(job, "node_fail");
    assert_eq!((&ended["reason"], &ended["exit_code"]), (&json!("no_cuda"), &json!(1)));
    let note = ended["note"].as_str().unwrap();
    assert!(note.starts_with("it failed on a node where CUDA cannot start"), "{note}");
}

#[test]
fn a_job_that_breaks_cuda_itself_does_not_run_for_ever() {
    let lab = Lab::on(ONE_CARD, "");
    let job = lab.submit("--gpus 1 :: echo status cuda 999 >> cards; false");
    until("it has failed", || {
        if lab.column("state") == ["unhealthy"] && lab.show(job)["state"] == "pending" {
            lab.write("cards", ONE_CARD);
            until("the card is back", || {
                lab.column("state") != ["unhealthy"] || lab.read("cards") != ONE_CARD
            });
        }
        lab.show(job)["state"] == "failed"
    });
    assert_eq!(outcomes(&lab, job), ["node_fail", "node_fail", "node_fail", "failed"]);
}

#[test]
fn a_sweep_of_broken_jobs_runs_once_and_hides_no_later_fault() {
    let lab = Lab::on(&format!("{ONE_CARD}delay cuda 300\n"), "");
    let sweep = lab.submit("--gpus 1 --array 1-5 :: echo >> runs; false");
    lab.run(&format!("wait {sweep}"));
    assert_eq!(lab.read("runs").len(), 5);
    lab.write("cards", broken(999));
    let job = lab.submit(&format!("--gpus 1 {NEEDS_CUDA}"));
    await_reason(&lab, job, "error 999");
}

#[test]
fn a_job_is_not_run_again_for_a_fault_of_nvml_alone() {
    let lab = Lab::on(ONE_CARD, "");
    let job = lab.submit("--gpus 1 :: touch began; until [ -e end ]; do sleep 0.1; done; false");
    until("it has begun", || lab.path("began").exists());
    lab.write("cards", format!("18{}", &ONE_CARD[1..]));
    lab.ok("config reload");
    lab.await_cards(&["unhealthy"]);
    lab.write("end", "");
    lab.await_state(job, "failed");
    assert_eq!(outcomes(&lab, job), ["failed"]);
}

#[test]
fn the_trial_is_no_outside_process_even_if_the_driver_lists_it() {
    let lab = Lab::on(ONE_CARD, "cards.kill_outside_after = '1s'");
    lab.ok("run --gpus 1 -- true");
    let hanging = broken(-1) + "mode GPU-0 3\n";
    lab.write("cards", &hanging);
    signal(lab.server_pid(), rustix::process::Signal::CONT);
    until("CUDA is tried again", || lab.starts("cuda").len() == 2);
    lab.write("cards", format!("{hanging}process GPU-0 C {} 400\n", lab.starts("cuda")[1]));
    until("its memory is seen", || lab.column("used_mib") == [400]);
    assert_eq!(lab.column("state"), ["free"]);
}

#[test]
fn uncorrectable_errors_and_a_prohibited_mode_set_aside_only_their_card() {
    let lab = Lab::on(&equal_cards(2), "");
    for (fact, reason) in [
        ("ecc GPU-0 2", "2 uncorrectable ECC errors"),
        ("remap GPU-0 failed", "row remapping has failed"),
        ("mode GPU-0 2", "compute mode is Prohibited"),
    ] {
        lab.write("cards", format!("{}{fact}\n", equal_cards(2)));
        assert_eq!(lab.ok("run --gpus 1 :: echo $ROTA_GPUS"), "1\n");
        let job = lab.submit("--gpus 2 -- true");
        await_reason(&lab, job, reason);
        lab.write("cards", equal_cards(2) + "remap GPU-0 pending\necc GPU-0 0\n");
        lab.ok(&format!("wait {job}"));
    }
}

#[test]
fn a_card_that_admits_one_process_takes_one_shared_job_at_a_time() {
    let lab = Lab::on(&format!("{ONE_CARD}mode GPU-0 3\n"), "");
    let sweep = "--share --vram 2G --array 1-4 :: mkdir alone && sleep 0.3 && rmdir alone";
    lab.ok(&format!("wait {}", lab.submit(sweep)));
    assert!(lab.doctor("").out.contains("admits one process"));
}

#[test]
fn a_cuda_that_hung_is_soon_tried_again_and_no_trial_outlives_the_server() {
    let mut lab = Lab::on(&broken(-1), "");
    lab.await_cards(&["unhealthy"]);
    until("it is tried again", || lab.starts("cuda").len() >= 2);
    lab.stop_server();
    until("the trials have ended", || !lab.starts("cuda").into_iter().any(is_alive));
}

#[test]
fn a_trial_that_is_only_slow_is_heard_out() {
    let lab = Lab::on(&format!("{ONE_CARD}delay cuda 13000\n"), "");
    lab.await_cards(&["unhealthy"]);
    lab.await_cards(&["free"]);
}

#[test]
fn the_log_and_doctor_follow_a_cards_health() {
    let lab = Lab::on(&format!("{ONE_CARD}remap GPU-0 failed\n"), "");
    let logged = |text: &str| until(text, || lab.read("server.log").contains(text));
    let remedies = || {
        let all: Vec<Value> = serde_json::from_str(&lab.doctor("--json").out).unwrap();
        let faults = all.iter().filter(|one| one["verdict"] == "fault");
        Vec::from_iter(faults.map(|one| one["mend"].to_string()))
    };
    logged("card ws1:0 is unhealthy: its memory has a fault");
    assert_eq!(remedies().iter().filter(|mend| mend.contains("replace the card")).count(), 2);
    lab.write("cards", broken(999));
    lab.ok("config reload");
    logged("error 999");
    // Only the doctor's own drivers work.
    lab.write("mended", ONE_CARD);
    let mut doctor = lab.command("doctor --json");
    doctor.envs(lab.server_env.iter().cloned()).env("FAKE_NVML", lab.path("mended"));
    assert!(Output::of(&mut doctor).out.contains("the card works now"));
    lab.write("cards", ONE_CARD);
    logged("card ws1:0 is healthy again");
    let log = lab.read("server.log");
    let recovery = log.lines().find(|line| line.contains("all its cards answer")).unwrap();
    assert!(!recovery.contains("WARN"), "{recovery}");
}

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rota_tests::*;
use rustix::process::Signal;

/// Logs its start, and logs a clash if another job has its card.
const CLAIM: &str = "echo $ROTA_JOB_ID >> starts; mkdir card$ROTA_GPUS || echo $ROTA_JOB_ID >> clashes; sleep 0.02; rmdir card$ROTA_GPUS";

#[test]
fn under_repeated_kills_each_job_starts_once_and_no_card_is_given_twice() {
    let mut lab = Lab::workstation();
    let (acknowledged, done) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let submitters: Vec<_> = (0..3)
        .map(|_| lab.command(&format!("submit --gpus 1 --output /dev/null :: {CLAIM}")))
        .collect();
    std::thread::scope(|scope| {
        for mut submit in submitters {
            let (acknowledged, done) = (&acknowledged, &done);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    match Output::of(&mut submit) {
                        Output { code: 0, out, .. } => assert!(
                            acknowledged.lock().unwrap().insert(out.trim().parse::<u64>().unwrap())
                        ),
                        refused => assert!(refused.err.contains("server"), "{}", refused.err),
                    }
                }
            });
        }
        let killing = scope.spawn(|| {
            for round in 0..25 * scale() {
                let goal = acknowledged.lock().unwrap().len() + 1 + round % 7;
                until("more jobs are in", || acknowledged.lock().unwrap().len() >= goal);
                lab.kill_server();
                lab.start();
            }
        });
        let outcome = killing.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    until("the queue is empty", || lab.list("queue").is_empty());

    let mut starts: Vec<u64> = lab.read("starts").lines().map(|id| id.parse().unwrap()).collect();
    starts.sort_unstable();
    let history = lab.list("history");
    assert_eq!(starts, history.iter().map(|job| job["id"].as_u64().unwrap()).collect::<Vec<_>>());
    assert!(acknowledged.lock().unwrap().iter().all(|id| starts.contains(id)));
    assert!(
        history
            .iter()
            .all(|job| job["state"] == "completed" && job["runs"].as_array().unwrap().len() == 1)
    );
    assert_eq!(lab.read("clashes"), "");
}

#[test]
fn field_case_33_jobs_end_and_run_on_while_the_server_is_dead() {
    let mut lab = Lab::workstation();
    let ends = lab.submit(&format!("--gpus 3 :: {}; exit 7", lab.gate("first")));
    let runs_on = lab.gated("--vram 40G", "second");
    let waits = lab.submit("--vram 40G -- true");
    let (first, _) = (lab.at_gate("first"), lab.at_gate("second"));
    lab.kill_server();
    lab.open("first");
    until("the first job has ended", || !is_alive(first));
    lab.start();
    assert_eq!(lab.await_state(ends, "failed")["exit_code"], 7);
    assert_eq!([&lab.show(runs_on)["state"], &lab.show(waits)["state"]], ["running", "pending"]);
    lab.open("second");
    lab.ok(&format!("wait {runs_on} {waits}"));
}

#[test]
fn jobs_outlive_a_stop_and_an_upgrade() {
    let mut lab = Lab::idle(WORKSTATION);
    lab.install(binary(), "rota");
    lab.start_from(&lab.path("rota"));
    let mut client =
        lab.command(&format!("run :: {}; exit 6", lab.gate("attached"))).spawn().unwrap();
    let job = lab.gated("--gpus 1", "batch");
    lab.install(binary(), "rota");
    lab.ok("run -- true");
    let _ = (lab.at_gate("attached"), lab.at_gate("batch"));
    lab.stop_server();
    lab.open("attached");
    assert_eq!(client.wait().unwrap().code(), Some(6));
    lab.start_from(&lab.path("rota"));
    lab.ok(&format!("cancel {job}"));
    lab.await_state(job, "cancelled");
}

#[test]
fn field_case_32_a_clock_step_times_nothing_out() {
    let mut lab = Lab::idle(WORKSTATION);
    let shim = lab.compile("clock.c", "clock.so", &[]);
    lab.server_env = vec![("LD_PRELOAD", shim.into()), ("FAKE_CLOCK", lab.path("offset").into())];
    lab.start();
    let running = lab.gated("--gpus 4 --time 30m", "gate");
    let (held, delayed) = (lab.submit("--gpus 1 -- true"), lab.submit("--begin now+30m -- true"));
    lab.ok(&format!("hold --for 30m {held}"));
    let start = |lab: &Lab| lab.show(running)["runs"][0]["start"].as_i64().unwrap();
    let real_start = start(&lab);
    for (offset, restart) in [(3600, false), (-3600, false), (3600, true), (-3600, true)] {
        lab.write("offset", offset.to_string());
        if restart {
            lab.kill_server();
            lab.start();
        }
        assert!((start(&lab) - real_start - offset).abs() <= 1);
        assert_eq!(
            [&lab.show(running)["state"], &lab.show(held)["reason"], &lab.show(delayed)["reason"]],
            ["running", "held", "begin_time"]
        );
        assert_eq!(lab.json("nodes")[0]["state"], "up");
    }
    lab.open("gate");
    let run = lab.await_state(running, "completed")["runs"][0].clone();
    assert!((0..1800).contains(&(run["end"].as_i64().unwrap() - run["start"].as_i64().unwrap())));
}

#[test]
fn after_a_reboot_jobs_start_over_if_they_allow_it() {
    if !has_root() {
        return;
    }
    let mut lab = Lab::workstation();
    let job = |name: &str| {
        format!("[ $ROTA_RESTART_COUNT = 1 ] && exit; echo $PPID > {name}; {}", lab.gate("gate"))
    };
    let (again, once) = (
        lab.submit(&format!("--gpus 1 :: {}", job("a"))),
        lab.submit(&format!("--no-requeue :: {}", job("b"))),
    );
    let supervisors = ["a", "b"].map(|name| lab.await_line(name).parse().unwrap());
    lab.kill_server();
    supervisors.into_iter().for_each(|pid| signal(pid, Signal::KILL));
    lab.write("boot_id", "another boot");
    let in_another_boot = "mount --bind boot_id /proc/sys/kernel/random/boot_id && exec \"$@\"";
    lab.server_prefix =
        ["unshare", "--mount", "sh", "-c", in_another_boot, "sh"].map(String::from).into();
    lab.start();
    assert_eq!(lab.await_state(again, "completed")["runs"][0]["outcome"], "node_fail");
    assert_eq!(lab.show(once)["state"], "node_fail");
}

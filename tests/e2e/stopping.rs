use rota_tests::*;
use rustix::process::Signal;

/// Leaves a process that has forked twice, has a session of its own and ignores TERM.
const ESCAPE: &str =
    r#"(setsid sh -c 'trap "" TERM; echo $$ > child.pid; while :; do sleep 0.05; done' &)"#;

#[test]
fn field_case_23_cancel_leaves_no_process_before_the_next_job_starts() {
    let lab = Lab::workstation();
    let job = lab.submit(&format!("--vram 40G :: {ESCAPE}; {}", lab.gate("gate")));
    let child = lab.await_line("child.pid");
    let next = lab.submit(&format!("--vram 40G :: ! kill -0 {child}"));
    lab.ok(&format!("cancel {job}"));
    lab.ok(&format!("wait {next}"));
    assert_eq!(lab.show(job)["state"], "cancelled");
}

#[test]
fn a_job_that_ends_by_itself_leaves_no_process() {
    let lab = Lab::workstation();
    lab.ok(&format!("run :: {ESCAPE}; until [ -s child.pid ]; do sleep 0.01; done"));
    assert!(!is_alive(lab.await_line("child.pid").parse().unwrap()));
}

#[test]
fn the_warning_comes_before_the_time_limit() {
    let lab = Lab::workstation();
    let job = lab.submit(&format!(
        "--time 4s --signal USR1@2 :: trap 'echo warned' USR1; {}",
        lab.gate("gate")
    ));
    assert_eq!(lab.run(&format!("wait {job}")).code, 143);
    assert_eq!(lab.show(job)["state"], "timeout");
    let log = lab.read("rota-1.out");
    assert!(log.starts_with("warned\n") && log.contains("time limit of 4s"), "{log}");
}

#[test]
fn signal_reaches_the_command() {
    let lab = Lab::workstation();
    let job = lab.submit(&format!("--name listener :: trap 'exit 5' USR2; {}", lab.gate("gate")));
    lab.at_gate("gate");
    lab.ok("signal USR2 --name listener");
    assert_eq!(lab.run(&format!("wait {job}")).code, 5);
}

#[test]
fn requeue_stops_a_running_job_and_starts_it_over() {
    let lab = Lab::workstation();
    let job = lab
        .submit(&format!("--gpus 1 :: [ $ROTA_RESTART_COUNT = 1 ] && exit; {}", lab.gate("gate")));
    lab.at_gate("gate");
    lab.ok(&format!("requeue {job}"));
    let runs = lab.await_state(job, "completed")["runs"].clone();
    assert_eq!([&runs[0]["outcome"], &runs[1]["outcome"]], ["requeued", "completed"]);
}

#[test]
fn ctrl_c_cancels_but_a_killed_client_does_not() {
    let lab = Lab::workstation();
    for (job, (sent, gate, state)) in
        (1..).zip([(Signal::INT, "a", "cancelled"), (Signal::KILL, "b", "completed")])
    {
        let mut client = lab.command(&format!("run :: {}", lab.gate(gate))).spawn().unwrap();
        lab.at_gate(gate);
        signal(client.id(), sent);
        assert_eq!(client.wait().unwrap().code(), (sent == Signal::INT).then_some(130));
        lab.open(gate);
        lab.await_state(job, state);
    }
}

#[test]
fn the_processes_of_a_dead_supervisor_are_killed() {
    let lab = Lab::workstation();
    let job = lab.submit(&format!(
        "--gpus 1 :: {ESCAPE}; env -i sleep 60 & echo $! > bare.pid; echo $PPID > supervisor.pid; {}",
        lab.gate("gate")
    ));
    let child = lab.await_line("child.pid").parse().unwrap();
    signal(lab.await_line("supervisor.pid").parse().unwrap(), Signal::KILL);
    assert_eq!(lab.await_state(job, "node_fail")["reason"], "supervisor_lost");
    assert!(!is_alive(child) && !is_alive(lab.await_line("bare.pid").parse().unwrap()));
}

#[test]
fn no_job_suffers_when_the_nursery_or_its_spare_child_is_killed() {
    let lab = Lab::workstation();
    let family = |of: u32| -> Vec<u32> {
        let parent = format!("\nPPid:\t{of}\n");
        let is_child = |id: &u32| {
            std::fs::read_to_string(format!("/proc/{id}/status"))
                .is_ok_and(|status| status.contains(&parent) && status.contains("rota-nursery"))
        };
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(is_child).collect()
    };
    let job = lab.gated("--gpus 1", "gate");
    lab.at_gate("gate");
    for is_spare in [true, false, true] {
        until("a spare child", || {
            family(lab.server_pid()).into_iter().flat_map(family).count() == 1
        });
        let nursery = family(lab.server_pid())[0];
        let spare = family(nursery)[0];
        signal(if is_spare { spare } else { nursery }, Signal::KILL);
        until("its end", || !is_alive(if is_spare { spare } else { nursery }));
        assert_eq!(lab.ok("run :: echo started"), "started\n");
        until("the end of the old spare", || !is_alive(spare));
    }
    lab.open("gate");
    assert_eq!(lab.await_state(job, "completed")["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_job_starts_with_no_signal_ignored_or_blocked() {
    let mut lab = Lab::idle(WORKSTATION);
    lab.server_prefix = vec!["nohup".into()];
    lab.start();
    let status = lab.ok("run -- grep -E ^Sig(Ign|Blk) /proc/self/status");
    assert_eq!(status, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn usr1_goes_past_a_script_to_the_program_that_listens() {
    let lab = Lab::workstation();
    lab.write("program.sh", format!("trap 'exit 5' USR1; {}", lab.gate("gate")));
    let job = lab.submit("--name script :: sh program.sh; echo program gave $?");
    lab.at_gate("gate");
    lab.ok(&format!("signal USR1 {job}"));
    assert_eq!(lab.ok(&format!("logs -f {job}")), "program gave 5\n");
    assert!(lab.run("run :: kill -SEGV $$").err.contains("SIGSEGV"));
}

//! No run exits 0 with its input cut short or its output doubled.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rota_tests::network::Relay;
use rustix::process::Signal;

use super::*;

/// Counts the lines of its input, and writes `begun` once it has had the first.
const COUNT: &str = "read first; echo > begun; echo $((1 + $(wc -l)))";

/// A client whose input is a pipe that the test holds, and whose output goes to the file `seen`.
struct Client(Child);

impl Client {
    fn start(lab: &Lab, mut command: Command) -> Client {
        let seen = File::create(lab.path("seen")).unwrap();
        Client(command.stdin(Stdio::piped()).stdout(seen).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Returns once the client has taken the lines, or has ended.
    fn feed(&mut self, lines: usize) {
        let mut pipe = self.0.stdin.take().unwrap();
        let _ = pipe.write_all("line\n".repeat(lines).as_bytes());
        until("the client has read its input", || {
            rustix::io::ioctl_fionread(&pipe) == Ok(0) || self.0.try_wait().unwrap().is_some()
        });
        self.0.stdin = Some(pipe);
    }

    fn end_input(&mut self) {
        self.0.stdin = None;
    }

    /// Ends the input, and says whether the client then exits with 0.
    fn succeeds(&mut self) -> bool {
        self.end_input();
        until("the client has ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().success()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A shell command that waits at `gate` in a job's first run, and in no later one.
fn first_run_waits(lab: &Lab) -> String {
    format!("if [ $ROTA_RESTART_COUNT = 0 ]; then {}; fi", lab.gate("gate"))
}

/// Each of these takes the cards from job 1.
const INTERRUPTIONS: [&str; 2] = ["submit --partition high --gpus 4 -- true", "requeue 1"];

fn with_tiers() -> Lab {
    Lab::with(&format!("{WORKSTATION}{TIERS}"))
}

#[track_caller]
fn assert_failed_after_one_run(lab: &Lab, words: &[&str]) {
    let job = lab.show(1);
    assert!(job["state"] == "failed" && job["runs"].as_array().unwrap().len() == 1, "{job}");
    assert!(words.iter().all(|word| note(&job).contains(word)), "{job}");
}

#[test]
fn a_run_that_has_read_its_input_does_not_start_over() {
    for interruption in INTERRUPTIONS {
        let lab = with_tiers();
        let line = format!("run --gpus 1 :: n=$(wc -l); {}; echo $n", first_run_waits(&lab));
        let mut client = Client::start(&lab, lab.command(&line));
        client.feed(1000);
        client.end_input();
        lab.at_gate("gate");
        lab.ok(interruption);
        assert!(!client.succeeds(), "after `{interruption}` it counted {}", lab.read("seen"));
        assert_failed_after_one_run(&lab, &["input", "--requeue"]);
    }
}

#[test]
fn a_run_that_has_written_its_output_does_not_start_over() {
    for interruption in INTERRUPTIONS {
        let lab = with_tiers();
        let line = format!("run --gpus 1 :: echo once; {}", first_run_waits(&lab));
        let mut client = Client::start(&lab, lab.command(&line));
        lab.await_line("seen");
        lab.ok(interruption);
        assert_eq!((client.succeeds(), &*lab.read("seen")), (false, "once\n"), "{interruption}");
        assert_failed_after_one_run(&lab, &["output", "--requeue"]);
    }
}

#[test]
fn the_notice_of_preemption_promises_a_piped_run_no_new_start() {
    let lab = with_tiers();
    assert!(lab.run("run --gpus 1 -- true").err.contains("fails if it has used its pipes"));
    assert!(lab.run("run --gpus 1 --requeue -- true").err.contains("starts over later"));
}

#[test]
fn a_run_starts_over_if_it_has_used_neither_stream_or_asks_to() {
    for (options, before, seen) in [("", ":", "end\n"), ("--requeue", "echo a", "a\na\nend\n")] {
        let lab = with_tiers();
        let line = format!("run --gpus 1 {options} :: {before}; {}", first_run_waits(&lab));
        let mut client = Client::start(&lab, lab.command(&format!("{line}; echo end")));
        until("it waits or is refused", || {
            lab.path("gate.pid").exists() || client.0.try_wait().unwrap().is_some()
        });
        lab.ok(INTERRUPTIONS[0]);
        assert_eq!((client.succeeds(), &*lab.read("seen")), (true, seen), "`{options}`");
        assert_eq!(lab.show(1)["runs"][0]["outcome"], "preempted");
    }
}

#[test]
fn a_run_that_has_read_a_file_does_not_start_over_after_a_reboot() {
    if !has_root() {
        return;
    }
    let mut lab = Cluster::with(2, "");
    lab.write("input", "line\n");
    let script = format!("cat > got; echo $PPID > supervisor; {}", first_run_waits(&lab));
    let mut run = lab.command(&format!("run --nodelist ws2 :: {script}"));
    run.stdin(File::open(lab.path("input")).unwrap()).stderr(Stdio::null());
    let mut client = Client(run.spawn().unwrap());
    lab.at_gate("gate");
    lab.kill_node("ws2");
    signal(lab.await_line("supervisor").parse().unwrap(), Signal::KILL);
    lab.write("boot_id", "another boot");
    mount_on_ws2(&mut lab, "boot_id", "/proc/sys/kernel/random/boot_id");
    lab.start_node("ws2", "");
    assert_eq!((client.succeeds(), &*lab.read("got")), (false, "line\n"));
    assert_failed_after_one_run(&lab, &["input", "--requeue"]);
}

#[test]
fn when_its_client_dies_only_a_job_that_wants_more_input_fails() {
    let lab = Lab::workstation();
    let mut reader = Client::start(&lab, lab.command(&format!("run :: exec > count; {COUNT}")));
    reader.feed(10);
    lab.await_line("begun");
    let mut other = Client::start(&lab, lab.command(&format!("run :: {}", lab.gate("gate"))));
    lab.at_gate("gate");
    other.feed(10);
    drop((other, reader));
    assert_ne!(lab.run("wait 1").code, 0, "it counted {}", lab.read("count"));
    assert_failed_after_one_run(&lab, &["input"]);
    lab.open("gate");
    lab.ok("wait 2");
}

#[test]
fn a_job_that_watches_for_input_from_a_dead_client_fails() {
    for selector in ["Select", "Poll", "Epoll"] {
        let lab = Lab::workstation();
        let watch = format!(
            "from selectors import *\nit = {selector}Selector()\nit.register(0, EVENT_READ)\n\
             print(flush=True)\nit.select()\n"
        );
        lab.write("watch.py", watch);
        let client = Client::start(&lab, lab.command("run -- python3 watch.py"));
        until("it has begun", || !lab.read("seen").is_empty());
        drop(client);
        lab.await_state(1, "failed");
        assert_failed_after_one_run(&lab, &["input"]);
    }
}

#[test]
fn input_that_does_not_block_is_read_to_its_end() {
    for client in [run_count, srun_count] {
        let lab = Cluster::with(2, "");
        let (reading, mut writing) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&reading, true).unwrap();
        let seen = File::create(lab.path("seen")).unwrap();
        let mut client = Client(client(&lab).stdin(reading).stdout(seen).spawn().unwrap());
        writing.write_all(b"line\n").unwrap();
        until("the job has had input", || lab.path("begun").exists());
        writing.write_all(b"line\nline\n").unwrap();
        drop(writing);
        assert_eq!((client.succeeds(), &*lab.read("seen")), (true, "3\n"));
    }
}

#[test]
fn input_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let lab = Lab::workstation();
    let folder = File::open(lab.path("home")).unwrap();
    Output::of(lab.command("run -- wc -l").stdin(folder)).fails(1, "cannot read the job's input");
    lab.await_state(1, "failed");
}

/// Feeds 30 lines to [`COUNT`] on ws2, and breaks the link after the first 10. If it `loses`, the
/// next 10 are on their way just then. Returns the lab, and whether the client exited with 0.
fn count_across_a_break(client: fn(&Lab) -> Command, loses: bool) -> (Cluster, bool) {
    let mut lab = idle_pair("");
    lab.start();
    let relay = Relay::to(&lab.address);
    lab.join("ws2", &format!("--server {}", relay.address));
    let mut client = Client::start(&lab, client(&lab));
    client.feed(10);
    until("the job has had input", || lab.path("begun").exists());
    if loses {
        relay.lose_orders();
        client.feed(10);
    }
    relay.reset();
    // Once another job has run there, the link is whole again.
    lab.ok("run --nodelist ws2 -- true");
    client.feed(if loses { 10 } else { 20 });
    (lab, client.succeeds())
}

fn run_count(lab: &Lab) -> Command {
    lab.command(&format!("run --nodelist ws2 :: {COUNT}"))
}

fn srun_count(lab: &Lab) -> Command {
    lab.ok("slurm link bin");
    lab.command_of(lab.path("bin/srun"), &format!("-w ws2 :: {COUNT}"))
}

#[test]
fn input_goes_on_after_a_broken_link_that_lost_none() {
    let (lab, succeeded) = count_across_a_break(run_count, false);
    assert_eq!((succeeded, &*lab.read("seen")), (true, "30\n"));
}

#[test]
fn input_that_a_broken_link_lost_is_sent_again_or_fails_the_run() {
    match count_across_a_break(run_count, true) {
        (lab, true) => assert_eq!(lab.read("seen"), "30\n"),
        (lab, false) => assert_failed_after_one_run(&lab, &["input"]),
    }
}

#[test]
fn across_a_broken_link_srun_gives_the_whole_input_or_fails() {
    for loses in [false, true] {
        let (lab, succeeded) = count_across_a_break(srun_count, loses);
        assert!(!succeeded || lab.read("seen") == "30\n", "it counted {}", lab.read("seen"));
    }
}

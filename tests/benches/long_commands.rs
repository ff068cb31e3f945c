//! Commands on very many jobs: how their time grows, and how long they keep others waiting.

use std::process::{Command, Stdio};
use std::time::Instant;

use rota_tests::measure::{summary, time_ms};
use rota_tests::{Lab, WORKSTATION};

/// The command's time, and that of the slowest `rota nodes` beside it.
fn beside(lab: &Lab, mut command: Command) -> (f64, f64) {
    let (began, mut slowest) = (Instant::now(), 0f64);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    loop {
        slowest = slowest.max(time_ms(&mut lab.command("nodes")));
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success(), "{command:?}");
            return (began.elapsed().as_secs_f64() * 1e3, slowest);
        }
    }
}

/// For an array in which every task has a record of its own.
fn of_split_array(tasks: u64) -> [(f64, f64); 4] {
    let lab = Lab::workstation();
    std::os::unix::fs::symlink(rota_tests::binary(), lab.path("sacct")).unwrap();
    lab.submit(&format!("--begin now+9d --array 1-{tasks} -o /dev/null -- true"));
    lab.ok(&format!("hold 1_[1-{tasks}:2]"));
    let sacct = || lab.command_of(lab.path("sacct"), "-j 1");
    let times = [sacct(), lab.command("cancel 1"), sacct(), lab.command("requeue 1")]
        .map(|command| beside(&lab, command));
    lab.ok("cancel 1");
    times
}

fn main() {
    let [few, many] = [10_000, 100_000].map(of_split_array);
    for (name, (few, many)) in
        ["sacct, waiting", "cancel", "sacct, ended", "requeue"].iter().zip(few.iter().zip(many))
    {
        println!(
            "{name}: 10,000 tasks in {:.0} ms, 100,000 in {:.0} ms ({:.1} times); others wait at most {:.0} ms",
            few.0,
            many.0,
            many.0 / few.0,
            many.1
        );
    }
    let (ids, mut lab): (Vec<u64>, _) = ((1..=10_000).collect(), Lab::idle(WORKSTATION));
    lab.import_history(&ids);
    lab.start();
    let usage = |lab: &Lab| summary((0..9).map(|_| time_ms(&mut lab.command("usage"))).collect()).0;
    let before = usage(&lab);
    let mut requeue = lab.command("requeue --hold");
    requeue.args(ids.iter().map(u64::to_string));
    let (requeue, others) = beside(&lab, requeue);
    println!(
        "requeueing 10,000 separate jobs: {requeue:.0} ms; others wait at most {others:.0} ms"
    );
    lab.ok("cancel --name job.sh");
    let after = usage(&lab);
    lab.stop_server();
    lab.start();
    println!(
        "usage over them: {before:.0} ms; after they are cancelled in one command {:.1} times, and after a restart {:.1} times",
        after / before,
        usage(&lab) / before
    );
}

//! What a long history costs, beside a history of one job in the same run. `ROTA_BENCH_JOBS` sets
//! its length.

use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rota_tests::measure::{megabytes, summary, time_ms};
use rota_tests::{Lab, WORKSTATION};

const RESTARTS: usize = 15;

/// One life of a server, which ends in a kill.
fn life(lab: &Lab, old: u64) -> [f64; 6] {
    let began = Instant::now();
    let mut server = lab.command("serve --name ws1").stderr(Stdio::null()).spawn().unwrap();
    while UnixStream::connect(lab.path("home/rota.sock")).is_err() {
        assert!(server.try_wait().unwrap().is_none(), "the server ended");
        std::thread::sleep(Duration::from_micros(200));
    }
    lab.ok("queue");
    let start = began.elapsed().as_secs_f64() * 1e3;
    let median = |line| summary((0..20).map(|_| time_ms(&mut lab.command(line))).collect()).0;
    let (queue, idle) = (median("queue"), megabytes(server.id(), "VmRSS"));
    let show = time_ms(&mut lab.command(&format!("show {old}")));
    let figures = [
        start,
        queue,
        idle,
        show,
        megabytes(server.id(), "VmRSS"),
        median("submit --hold -- true"),
    ];
    server.kill().unwrap();
    server.wait().unwrap();
    figures
}

fn main() {
    let jobs = std::env::var("ROTA_BENCH_JOBS").map_or(1_000_000, |jobs| jobs.parse().unwrap());
    let labs = [1, jobs].map(|count: u64| {
        let lab = Lab::idle(WORKSTATION);
        lab.import_history(&(1..=count).collect::<Vec<_>>());
        (lab, count.div_ceil(2))
    });
    let lives: Vec<_> =
        (0..=RESTARTS).map(|_| labs.each_ref().map(|(lab, old)| life(lab, *old))).collect();
    println!("{:<44}{:>10}{:>14}{:>8}", "", "1 job", format!("{jobs} jobs"), "ratio");
    let names = [
        "start to first answer, ms",
        "queue, ms",
        "idle memory, MB",
        "first show of an old job, ms",
        "memory after that, MB",
        "submit, ms",
    ];
    for (when, lives) in [("first life", &lives[..1]), ("later lives", &lives[1..])] {
        for (nth, name) in names.iter().enumerate() {
            let [short, long] =
                [0, 1].map(|lab| summary(lives.iter().map(|life| life[lab][nth]).collect()).0);
            println!(
                "{:<44}{short:>10.1}{long:>14.1}{:>8.2}",
                format!("{when}: {name}"),
                long / short
            );
        }
    }
}

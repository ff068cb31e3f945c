//! What questions cost, and what they cost others, in a lab with many rules: 5,000 jobs wait, and 200
//! of them have a `rota run`. It needs root.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::measure::{cpu_seconds, summary, time_ms};
use rota_tests::workloads::{job_with_rules, lab_with_rules, scattered};
use rota_tests::{Output, has_root, until};

const JOBS: u64 = 5000;
const CLIENTS: u64 = 200;
/// Each client asks twice in this time.
const WINDOW: Duration = Duration::from_secs(35);
const PAUSE: Duration = Duration::from_millis(200);

fn job(lab: &Cluster, verb: &str, nth: u64) -> Command {
    let (uid, options) = job_with_rules(nth);
    let output = if verb == "submit" { "-o /dev/null" } else { "" };
    let mut command =
        lab.command_of(lab.path("rota"), &format!("{verb} {options} -D / {output} -- sleep 900"));
    command.uid(uid).gid(uid).env("PATH", "/usr/bin:/bin");
    command
}

/// The median and the slowest of submissions at a steady pace.
fn paced(mut submit: impl FnMut() -> f64) -> (f64, f64) {
    let (began, mut times) = (Instant::now(), Vec::new());
    while began.elapsed() < WINDOW {
        times.push(submit());
        std::thread::sleep(PAUSE);
    }
    (summary(times.clone()).0, times.into_iter().fold(0.0, f64::max))
}

fn main() {
    if !has_root() {
        return;
    }
    let address = format!("{}:7682", own_loopback());
    let rules =
        format!("cluster.listen = '{address}'\nscheduler.grace = '1s'\n{}", lab_with_rules());
    let mut lab = Cluster::of(&address, &rules);
    lab.start();
    (2..=6).for_each(|nth| lab.join(&format!("ws{nth}"), ""));
    std::os::unix::fs::symlink(lab.path("rota"), lab.path("squeue")).unwrap();
    let mut count = 0;
    let mut submit = || {
        count += 1;
        time_ms(&mut job(&lab, "submit", count))
    };
    let filling: Vec<f64> = (CLIENTS..JOBS).map(|_| submit()).collect();
    let back_to_back = summary(filling[filling.len() - 200..].to_vec()).0;
    // A machine that has paused is slower to wake, with or without clients.
    let (quiet, slowest_quiet) = paced(&mut submit);
    println!(
        "a quiet submission: {back_to_back:.1} ms back to back; after a pause {quiet:.1} ms, the slowest {slowest_quiet:.1} ms"
    );

    let start = |nth: u64| {
        job(&lab, "run", JOBS + nth).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let total = lab.list("queue").len() as u64 + CLIENTS;
    let mut clients: Vec<Child> = (0..CLIENTS).map(start).collect();
    until("every client has its job", || lab.list("queue").len() as u64 == total);
    let cpu = cpu_seconds(lab.server_pid());
    let (median, slowest) = paced(&mut submit);
    println!(
        "with the clients: {median:.1} ms, the slowest {slowest:.1} ms ({:.1} times a quiet one, {:.1} times one back to back); the server takes {:.0}% of a core",
        slowest / quiet,
        slowest / back_to_back,
        100.0 * (cpu_seconds(lab.server_pid()) - cpu) / WINDOW.as_secs_f64()
    );

    let squeue = |options: &str| lab.command_of(lab.path("squeue"), options);
    let waiting: Vec<_> =
        lab.list("queue").into_iter().filter(|job| job["state"] == "pending").collect();
    let why = |nth: u64| {
        lab.command(&format!(
            "why {}",
            waiting[scattered(nth, waiting.len() as u64) as usize]["id"]
        ))
    };
    let mut samples = [const { Vec::new() }; 5];
    for nth in 0..21 {
        // A submission comes before each first question, so that no forecast is left from the last.
        submit();
        let first_why = time_ms(&mut why(nth));
        let next_why = time_ms(&mut why(100 + nth));
        submit();
        let times = [
            time_ms(&mut squeue("")),
            first_why,
            next_why,
            time_ms(&mut squeue("--start")),
            time_ms(&mut squeue("--start")),
        ];
        samples.iter_mut().zip(times).for_each(|(all, time)| all.push(time));
    }
    let [(plain, _), rest @ ..] = samples.map(summary);
    println!("squeue: {plain:.0} ms");
    for (name, (median, high)) in [
        "why, after a change",
        "why, again",
        "squeue --start, after a change",
        "squeue --start, again",
    ]
    .iter()
    .zip(rest)
    {
        println!(
            "{name}: {median:.0} ms ({:.1} times); 95th percentile {high:.0} ms ({:.1} times)",
            median / plain,
            high / plain
        );
    }
    let listed = Output::of(&mut squeue("--start --noheader --format %S")).ok();
    println!("jobs with a start: {}", listed.lines().filter(|start| *start != "N/A").count());

    for client in &mut clients {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
    lab.ok("drain ws[1-6]");
    (0..4).for_each(|group| drop(lab.ok(&format!("cancel --account g{group}"))));
    until("every job has ended", || lab.list("queue").is_empty());
}

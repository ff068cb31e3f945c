//! What 50 nodes of 8 cards cost the server, through 10,000 separate jobs and at rest. The nodes and
//! the jobs run on the same machine, so the rate is the machine's and not the server's.

use std::time::{Duration, Instant};

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::measure::{cpu_seconds, megabytes};

const NODES: usize = 50;
const JOBS: usize = 10_000;
const AT_REST: Duration = Duration::from_secs(20);

fn main() {
    let address = format!("{}:7682", own_loopback());
    let nodes = format!(
        "[nodes.'n[1-{NODES}]']\nsimulated = true\ngpus = [{{ type = 'a', vram = '24G', count = 8 }}]"
    );
    let mut lab = Cluster::of(&address, &format!("cluster.listen = '{address}'\n{nodes}"));
    lab.start();
    (1..=NODES).for_each(|nth| lab.join(&format!("n{nth}"), ""));
    let server = lab.server_pid();

    // They all wait at first, so that every card is wanted at once.
    let (began, cpu) = (Instant::now(), cpu_seconds(server));
    lab.ok(&format!("drain n[1-{NODES}]"));
    let jobs: Vec<u64> =
        (0..JOBS).map(|_| lab.submit("--gpus 1 --output /dev/null -- sleep 1")).collect();
    lab.ok(&format!("resume n[1-{NODES}]"));
    lab.ok(&format!("wait {}", jobs[JOBS - 1]));
    rota_tests::until("the queue is empty", || lab.list("queue").is_empty());
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), cpu_seconds(server) - cpu);
    let peak = megabytes(server, "VmHWM");
    assert_eq!(lab.list("history").iter().filter(|job| job["state"] == "completed").count(), JOBS);
    assert!(!lab.read("server.log").contains("silent"));

    let before = cpu_seconds(server);
    std::thread::sleep(AT_REST);
    let resting = (cpu_seconds(server) - before) / AT_REST.as_secs_f64();
    println!(
        "{JOBS} jobs on {NODES} nodes, from the first submission to the last end: {seconds:.0} s"
    );
    println!(
        "the server's CPU: {cpu:.1} s, or {:.2} ms a job, or {:.0}% of one core",
        cpu / JOBS as f64 * 1e3,
        cpu / seconds * 100.0
    );
    println!("the server's peak memory: {peak:.0} MB");
    println!("the server's CPU at rest: {:.2}% of one core", resting * 100.0);
}

//! What 100,000 separate waiting jobs, from 200 users in 1,000 shapes, add to a submission and to a
//! hand-over. 50 nodes of 8 cards are all held but for one card, on which the waiting jobs run `date`.
//! The queue comes from a backup, since submitting it would take minutes. It needs root.

use std::io::{BufWriter, Write};

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::measure::{megabytes, summary, time_ms};
use rota_tests::{Value, has_root, json, until};

const NODES: usize = 50;
const USERS: usize = 200;
const SHAPES: usize = 1000;
const SAMPLES: usize = 200;
const OWNER: &str = "accounts.optics = {}\nowners = [{ account = 'optics', node = 'n50' }]";

fn lab(rules: &str) -> Cluster {
    let address = format!("{}:7682", own_loopback());
    let nodes = format!(
        "[nodes.'n[1-{NODES}]']\nsimulated = true\ncpus = 64\ngpus = [{{ type = 'a', vram = '24G', count = 8 }}]"
    );
    let mut lab = Cluster::of(
        &address,
        &format!(
            "cluster.listen = '{address}'\nqos.first.priority = 1\naccounts.default.qos = 'first'\n{rules}\n{nodes}"
        ),
    );
    lab.start();
    lab
}

/// A backup with job 1, whose tasks hold every card, and as many copies of one other as asked for.
fn write_backup(to: &Cluster, rules: &str, jobs: usize, shape_of: fn(usize) -> usize) {
    let first = lab(rules);
    to.write("stamps", "");
    std::fs::set_permissions(
        to.path("stamps"),
        std::os::unix::fs::PermissionsExt::from_mode(0o666),
    )
    .unwrap();
    first.submit(&format!(
        "--array 1-{} --qos first --gpus 1 --time 100h -D / -o /dev/null -- sleep 900",
        NODES * 8
    ));
    let id = first.submit(&format!(
        "--gpus 1 -D / -o /dev/null :: date +%s.%N >> {}",
        to.path("stamps").display()
    )) as usize;
    let (mut out, mut count) =
        (BufWriter::new(std::fs::File::create(to.path("backup")).unwrap()), 0);
    for text in first.ok("export").lines() {
        let mut line: Value = serde_json::from_str(text).unwrap();
        let is_copied = line["job"]["id"] == id || line["manifest"][0] == id;
        for nth in 0..if is_copied { jobs } else { 1 } {
            if let Some(job) = line.get_mut("job").filter(|_| is_copied) {
                let shape = shape_of(nth);
                (job["id"], job["place"], job["spec"]["user"]) =
                    (json!(id + nth), json!(id + nth), json!((62_000 + nth % USERS).to_string()));
                let request = &mut job["spec"]["request"];
                (request["gpus"], request["cpus"]) =
                    (json!([1, 1, 2, 4, 8][shape % 5]), json!(1 + shape % 5 + shape / 5 % 4 * 5));
                request["time_limit"] = json!((1 + shape / 20) * 3_600_000);
            } else if let Some(meta) = line.get_mut("meta") {
                (
                    meta["live_records"],
                    meta["counters"]["next_id"],
                    meta["counters"]["next_place"],
                ) = (json!(1 + jobs), json!(id + jobs), json!(id + jobs));
            } else if let Some(end) = line.get_mut("end") {
                end["lines"] = json!(count);
            } else if is_copied {
                line["manifest"][0] = json!(id + nth);
            }
            writeln!(out, "{line}").unwrap();
            count += 1;
        }
    }
}

/// The median submission and gap in ms, and the server's peak memory.
fn measure(rules: &str, jobs: usize, shape_of: fn(usize) -> usize) -> [f64; 3] {
    let mut lab = lab(rules);
    write_backup(&lab, rules, jobs, shape_of);
    lab.ok("import backup");
    // An import holds the jobs that were waiting. The restart keeps their release out of the peak.
    lab.ok("release 1");
    lab.ok("release --name sh");
    lab.stop_server();
    lab.start();
    (1..=NODES).for_each(|nth| lab.join(&format!("n{nth}"), ""));
    until("every card is held", || lab.list("gpus").iter().all(|card| card["state"] == "busy"));
    std::thread::sleep(std::time::Duration::from_secs(3));
    let submits = (0..SAMPLES)
        .map(|_| time_ms(&mut lab.command("submit --gpus 8 --time 200h -o /dev/null -- true")))
        .collect();
    lab.ok("cancel 1_1");
    until("enough jobs have run", || lab.read("stamps").lines().count() > SAMPLES);
    let peak = megabytes(lab.server_pid(), "VmHWM");
    lab.ok(&format!("drain n[1-{NODES}]"));
    lab.ok("cancel 1");
    lab.run("wait 1");
    lab.kill_server();
    let stamps: Vec<f64> =
        lab.read("stamps").lines().take(SAMPLES).map(|line| line.parse().unwrap()).collect();
    [
        summary(submits).0,
        summary(stamps.windows(2).map(|pair| (pair[1] - pair[0]) * 1e3).collect()).0,
        peak,
    ]
}

fn main() {
    if !has_root() {
        return;
    }
    let [submit, gap, _] = measure("", 2 * SAMPLES, |_| 0);
    println!("{:<44}submit {submit:.1} ms, gap {gap:.1} ms", "a few hundred jobs of one shape:");
    let five_each: fn(usize) -> usize = |nth| nth % USERS * 5 + nth / USERS % 5;
    for (name, rules, shape_of) in [
        ("100,000 jobs, five shapes for each user:", "", five_each),
        ("the same, under short-first:", "scheduler.order = 'short-first'", five_each),
        ("the same, with a node that has an owner:", OWNER, five_each),
        ("100,000 jobs, no two of a user's alike:", "", |nth| {
            (nth / USERS + nth % USERS * 5) % SHAPES
        }),
    ] {
        let [slow_submit, slow_gap, peak] = measure(rules, 100_000, shape_of);
        println!(
            "{name:<44}submit {slow_submit:.1} ms ({:.2} times), gap {slow_gap:.1} ms ({:.2} times), server {peak:.0} MB",
            slow_submit / submit,
            slow_gap / gap
        );
    }
}

//! With default settings, a job gives the right result or says that it has not.

mod endings;
mod folders;
mod ownership;
mod scripts;
mod streams;

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

use crate::slurm::sh;

/// Jobs in `high` preempt all others.
const TIERS: &str =
    "[partitions.low]\ndefault = true\n[partitions.high]\ntier = 1\npreempts = true\n";

/// Rules for the server and ws2, neither of which is running yet.
fn idle_pair(more: &str) -> Cluster {
    Cluster::idle(2, &format!("{}:7682", own_loopback()), more)
}

/// From its next start, ws2 sees `source` in the place of `target`.
fn mount_on_ws2(lab: &mut Cluster, source: &str, target: &str) {
    let script = format!("mount --bind {source} {target} && exec \"$@\"");
    let prefix = ["unshare", "--mount", "sh", "-c", &script, "sh"];
    lab.prefixes.insert("ws2".into(), prefix.map(String::from).into());
}

/// A running server with `project/data`. Once ws2 joins, it has another folder of that path.
fn with_unshared_project(more: &str) -> Option<Cluster> {
    let mut lab = has_root().then(|| idle_pair(more))?;
    lab.write("project/data", "fresh\n");
    lab.write("copy/data", "stale\n");
    mount_on_ws2(&mut lab, "copy", "project");
    lab.start();
    Some(lab)
}

fn note(job: &Value) -> &str {
    job["note"].as_str().unwrap_or_default()
}

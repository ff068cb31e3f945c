//! Files that format version 1 wrote, opened by this release. `tests/fixtures/v1` describes them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rota_tests::cluster::{Cluster, STUDENT, own_loopback};
use rota_tests::*;

const USAGE: &str = "usage --since 2025-01-01 --until 2025-02-01";

/// Every field of `old`, apart from those named, has the same value in `new`, which may have more.
#[track_caller]
pub fn assert_kept(old: &Value, new: &Value, except: &[&str]) {
    if let Some(change) = first_change(old, new, except) {
        panic!("{change}");
    }
}

fn first_change(old: &Value, new: &Value, except: &[&str]) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().filter(|(key, _)| !except.contains(&key.as_str())).find_map(|(key, old)| {
                let Some(new) = new.get(key) else { return Some(format!(".{key} is gone")) };
                Some(format!(".{key}{}", first_change(old, new, except)?))
            })
        }
        (Value::Array(old), Value::Array(new)) if old.len() != new.len() => {
            Some(format!(" had {} entries, and has {}", old.len(), new.len()))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).enumerate().find_map(|(nth, (old, new))| {
                let label = old.get("id").map_or(nth.to_string(), |id| format!("id {id}"));
                Some(format!("[{label}]{}", first_change(old, new, except)?))
            })
        }
        // Hours may be summed in another order.
        _ if old.as_f64().zip(new.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-9) => None,
        _ => (old != new).then(|| format!(" was {old}, and is {new}")),
    }
}

/// The lab's files, with an address of its own, and with whoever sits at the node as its admin.
fn unpacked() -> Cluster {
    let lab = Cluster::of(&format!("{}:7682", own_loopback()), "");
    let mut tar = lab.command_of("tar", "--no-same-owner --touch -xzf");
    Output::of(tar.arg(checkout().join("tests/fixtures/v1/lab.tar.gz"))).ok();
    let admin = match rustix::process::geteuid().is_root() {
        true => STUDENT.to_string(),
        false => Output::of(&mut lab.command_of("id", "-un")).out.trim().into(),
    };
    let rules = lab.read("home/rota.toml").replace("127.0.0.1:7682", &lab.address);
    lab.write("home/rota.toml", rules.replace("\"pat\"", &format!("{admin:?}")));
    lab
}

fn reopened() -> Cluster {
    let mut lab = unpacked();
    lab.start();
    lab
}

fn printed(lab: &Lab, name: &str) -> Value {
    serde_json::from_str(&lab.read(&format!("printed/{name}"))).unwrap()
}

/// An upgrade or an import may add entries of its own after the old ones.
fn assert_reports_kept(lab: &Lab) {
    assert_kept(&printed(lab, "history.json"), &lab.json("history"), &[]);
    assert_kept(&printed(lab, "account.json"), &lab.json("account"), &[]);
    let usage = Output::of(lab.command(USAGE).arg("--json").env("TZ", "UTC")).ok();
    assert_kept(&printed(lab, "usage.json"), &serde_json::from_str(&usage).unwrap(), &[]);
    let (old, mut new) = (printed(lab, "audit.json"), lab.list("audit"));
    new.truncate(old.as_array().unwrap().len());
    assert_kept(&old, &new.into(), &[]);
}

#[test]
fn a_state_of_version_1_gives_the_same_reports_at_each_start() {
    let mut lab = unpacked();
    for _ in 0..2 {
        lab.start();
        assert_reports_kept(&lab);
        assert_kept(&printed(&lab, "queue.json"), &lab.json("queue"), &[]);
        for file in fs::read_dir(lab.path("printed/show")).unwrap() {
            let job = file.unwrap().file_name().into_string().unwrap();
            assert_kept(&printed(&lab, &format!("show/{job}")), &lab.show(job), &[]);
        }
        lab.kill_server();
    }
}

#[test]
fn output_that_version_1_kept_can_be_read() {
    let lab = reopened();
    assert_eq!(lab.ok("logs 1"), "out\nerr\n");
    assert_eq!(lab.ok("logs 773"), "recent\n");
}

#[test]
fn a_state_of_version_1_takes_new_jobs_under_its_stored_policy() {
    let mut lab = unpacked();
    fs::remove_file(lab.path("home/job_submit.lua")).unwrap();
    lab.start();
    assert!(lab.run("submit --name forbidden -- true").err.contains("The lab forbids that name."));
    assert!(lab.submit("--hold -- true") > 792);
}

#[test]
fn a_node_of_version_1_rejoins_and_tells_how_its_runs_ended() {
    let mut lab = reopened();
    // The capture is no longer its user's, so the admin needs leave to read it.
    fs::set_permissions(lab.path("ws2/state/output/775"), fs::Permissions::from_mode(0o644))
        .unwrap();
    let server = format!("--server {}", lab.address);
    lab.start_node("ws2", &server);
    for (job, name, state) in [(774, "away", "failed"), (775, "attached", "completed")] {
        let (old, new) = (printed(&lab, &format!("back-{name}.json")), lab.await_state(job, state));
        // A node tells how long ago a run ended, so the time is off by the report's delay.
        assert_kept(&old, &new, &["end"]);
        assert!(old["end"].as_i64().unwrap().abs_diff(new["end"].as_i64().unwrap()) < 60, "{new}");
    }
    assert_eq!(lab.run_on("ws2", "logs 775").ok(), "before\nafter\n");
}

#[test]
fn a_backup_of_version_1_imports() {
    let mut lab = unpacked();
    fs::remove_dir_all(lab.path("home/state")).unwrap();
    lab.ok("import backup.jsonl");
    lab.start();
    assert_reports_kept(&lab);
    // An import may hold the waiting jobs, and a held job has no turn in the order.
    let by_id = |mut jobs: Value| {
        jobs.as_array_mut().unwrap().sort_by_key(|job| job["id"].as_u64());
        jobs
    };
    let holding = ["reason", "note", "held_by", "hold", "actions"];
    assert_kept(&by_id(printed(&lab, "queue.json")), &by_id(lab.json("queue")), &holding);
    assert!(lab.submit("--hold -- true") > 792);
}

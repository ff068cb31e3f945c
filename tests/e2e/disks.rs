//! Power cuts and a full disk, on a real ext4 image, while several clients submit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rota_tests::*;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// What the clients have been told.
#[derive(Default)]
struct Told {
    /// Each job's tag, which is in its script and its environment.
    accepted: Mutex<BTreeMap<u64, usize>>,
    refusals: AtomicUsize,
}

impl Told {
    fn await_more(&self, more: usize) {
        let goal = self.accepted.lock().unwrap().len() + more;
        until("more jobs are in", || self.accepted.lock().unwrap().len() >= goal);
    }
}

fn sh(lab: &Lab, script: &str) {
    Output::of(lab.command_of("sh", "-ec").arg(script)).ok();
}

/// With so long an interval, only what is synced reaches the image.
const MOUNT: &str = "mount -o loop,commit=600 disk home/state";

/// Its state folder is an image, mounted where only this thread and its children see it.
fn on_an_image() -> Option<Lab> {
    let has_loops = fs::File::open("/dev/loop-control").is_ok();
    let lab = (has_root() && has(has_loops, "loop devices")).then(|| Lab::idle(WORKSTATION))?;
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    sh(&lab, "mount --make-rprivate /; mkdir home/state; truncate -s 512M disk");
    sh(&lab, &format!("mkfs.ext4 -q -m 0 -E lazy_itable_init=0,lazy_journal_init=0 disk; {MOUNT}"));
    Some(lab)
}

/// Jobs with an even tag may not start over.
fn under_load(lab: &mut Lab, faults: impl FnOnce(&mut Lab, &Told) + Send) -> BTreeMap<u64, usize> {
    let (told, done, tags) = (Told::default(), AtomicBool::new(false), AtomicUsize::new(0));
    let line = |client, flag| {
        lab.command(&format!("submit --gpus 1 --output /dev/null {flag} {client}.sh"))
    };
    let clients: Vec<_> = (0..3)
        .map(|n| (lab.path(&format!("{n}.sh")), [line(n, "--no-requeue"), line(n, "")]))
        .collect();
    std::thread::scope(|scope| {
        for (script, mut submits) in clients {
            let (told, done, tags) = (&told, &done, &tags);
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let tag = tags.fetch_add(1, Relaxed);
                    let padding = "#".repeat(if tag % 23 == 0 { 150_000 } else { tag % 7 * 1500 });
                    fs::write(&script, format!("{padding}\necho $ROTA_JOB_ID $ROTA_RESTART_COUNT {tag} $TAG >> starts\n")).unwrap();
                    match Output::of(submits[tag % 2].env("TAG", tag.to_string())) {
                        Output { code: 0, out, .. } => assert_eq!(told.accepted.lock().unwrap().insert(out.trim().parse().unwrap(), tag), None),
                        _ => drop(told.refusals.fetch_add(1, Relaxed)),
                    }
                }
            });
        }
        let outcome = scope.spawn(|| faults(lab, &told)).join();
        done.store(true, Relaxed);
        outcome.unwrap();
    });
    told.accepted.into_inner().unwrap()
}

/// A job that ran shows its script and environment; one that was cut short has them in a backup.
fn check(lab: &mut Lab, accepted: &BTreeMap<u64, usize>) {
    until("the queue is empty", || lab.list("queue").is_empty());
    let starts = |lab: &Lab| -> Vec<[u64; 4]> {
        let numbers = |line: &str| line.split(' ').map(|n| n.parse().unwrap()).collect::<Vec<_>>();
        lab.read("starts").lines().map(|line| numbers(line).try_into().unwrap()).collect()
    };
    let (mut attempts, mut owners) = (BTreeSet::new(), BTreeMap::new());
    for [job, attempt, tag, variable] in starts(lab) {
        assert!(attempts.insert((job, attempt)), "attempt {attempt} of job {job} started twice");
        assert!(tag % 2 == 1 || attempt == 0, "job {job} started over");
        assert_eq!((variable, *owners.entry(tag).or_insert(job)), (tag, job));
    }
    let history = lab.list("history");
    let ids: BTreeSet<u64> = history.iter().map(|job| job["id"].as_u64().unwrap()).collect();
    assert_eq!(accepted.keys().find(|id| !ids.contains(id)), None, "a job is lost");
    let cut_short: Vec<&Value> = history.iter().filter(|job| job["state"] != "completed").collect();
    for job in &cut_short {
        assert_eq!(job["state"], "node_fail", "{job}");
    }
    let backup = lab.ok("export");
    let ran: BTreeMap<u64, u64> = starts(lab).iter().map(|&[job, _, tag, _]| (job, tag)).collect();
    for (id, &tag) in accepted {
        let is_cut_short = cut_short.iter().any(|job| job["id"] == *id);
        let stored = || {
            backup.contains(
                json!(format!(" {tag} $TAG").as_bytes()).to_string().trim_matches(['[', ']']),
            )
        };
        assert!(ran.get(id) == Some(&(tag as u64)) || is_cut_short && stored(), "job {id}");
    }
    // An import refuses a job that lacks its script or environment.
    let other = Lab::idle(WORKSTATION);
    other.write("backup", backup);
    other.ok("import backup");
    println!("{} jobs acknowledged, {} cut short", accepted.len(), cut_short.len());
    lab.kill_server();
    sh(lab, "umount --lazy home/state");
}

#[test]
fn power_cuts_under_load_lose_no_job_and_start_none_twice() {
    let Some(mut lab) = on_an_image() else { return };
    // With a history, ended jobs move to a volume between the cuts.
    sh(&lab, "umount home/state");
    let old: Vec<u64> = (1..500).collect();
    lab.import_history(&old);
    sh(
        &lab,
        &format!(
            "mv home/state old; mkdir home/state; {MOUNT}; cp -a old/. home/state; sync -f home/state"
        ),
    );
    let boot = "mount --bind boot_id /proc/sys/kernel/random/boot_id && \"$@\"; exit";
    lab.server_prefix =
        ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", boot, "sh"]
            .map(String::from)
            .into();
    lab.write("boot_id", "first");
    lab.start();
    let accepted = under_load(&mut lab, |lab, told| {
        for cut in 0..4 * scale() {
            told.await_more(1 + cut * 7 % 30);
            let children = format!("/proc/{0}/task/{0}/children", lab.server_pid());
            let init = fs::read_to_string(children).unwrap().trim().parse().unwrap();
            lab.kill_server();
            until("the machine's processes are gone", || !is_alive(init));
            sh(
                lab,
                &format!("cp --sparse=always disk cut; umount home/state; mv cut disk; {MOUNT}"),
            );
            lab.write("boot_id", cut.to_string());
            lab.start();
        }
    });
    check(&mut lab, &accepted);
}

#[test]
fn a_disk_that_fills_under_load_loses_no_job_and_starts_none_twice() {
    let Some(mut lab) = on_an_image() else { return };
    lab.start();
    let accepted = under_load(&mut lab, |lab, told| {
        for round in 0..3 * scale() {
            told.await_more(1 + round * 7 % 30);
            let (goal, path) = (told.refusals.load(Relaxed) + 6, lab.path("home/state/filler"));
            let filler = fs::File::create(&path).unwrap();
            // All at once, so that the server has no warning.
            let fill = || fallocate(&filler, FallocateFlags::empty(), 0, 1 << 30).unwrap_err();
            fill();
            until("submissions are refused", || {
                // Every other time, what the server gives up is taken too.
                (round % 2 == 1).then(fill);
                told.refusals.load(Relaxed) >= goal
            });
            drop(filler);
            fs::remove_file(path).unwrap();
            sh(lab, "sync -f home/state");
            lab.kill_server();
            lab.start();
        }
    });
    check(&mut lab, &accepted);
}

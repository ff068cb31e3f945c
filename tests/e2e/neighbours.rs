//! One user's output and processes cannot crowd out another's.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rota_tests::cards::Bystander;
use rota_tests::people::uid;
use rota_tests::*;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::patience::soon;

const DISK: u64 = 100 << 20;
/// A tenth of the disk, with some slack.
const MAX_KEPT: u64 = DISK / 7;
/// `seq` prints 22M for it.
const LINES: usize = 3_000_000;

/// Its state folder is a small disk, mounted where only this thread and its children see it.
struct SmallDisk(Lab);

impl SmallDisk {
    fn new() -> Option<SmallDisk> {
        let mut lab = Lab::shared(WORKSTATION)?;
        lab.kill_server();
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let mount = format!("mount -t tmpfs -o size={DISK},mode=711 small home/state");
        Output::of(lab.command_of("sh", "-ec").arg(format!("mount --make-rprivate /; {mount}")))
            .ok();
        lab.start();
        Some(SmallDisk(lab))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // The server has a namespace of its own, and keeps the disk until it ends.
        let _ = self.0.command_of("umount", "--lazy home/state").status();
    }
}

/// The bytes that kept output takes of the disk. Its files have holes.
fn kept(lab: &Lab) -> u64 {
    let files = fs::read_dir(lab.path("home/state/output")).unwrap().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|found| found.blocks() * 512).sum()
}

#[track_caller]
fn keeps_the_start_and_the_end(lab: &Lab) {
    assert!(kept(lab) <= MAX_KEPT, "{}M are kept", kept(lab) >> 20);
    let log = lab.run_as("ann", "logs 1").ok();
    assert!(log.starts_with("1\n2\n3\n") && log.ends_with(&format!("\n{LINES}\n")));
    assert_eq!(log.lines().filter(|line| line.contains("dropped")).count(), 1);
}

/// Ann's `rota run` of this program, whose output nobody has read. It returns when the program has
/// ended, or has written nothing in the time that some whole jobs of bo's took.
fn unread(lab: &Lab, program: &str) -> Bystander {
    let mut run = lab.command_as("ann", &format!("run :: echo $$ > pid; exec {program}"));
    let client = Bystander(run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let process = lab.await_line("ann/pid");
    let progress = || fs::read_to_string(format!("/proc/{process}/io")).ok();
    until("the program is held up", || {
        let before = progress();
        (0..3).for_each(|_| drop(lab.run_as("bo", "run -- true").ok()));
        progress() == before
    });
    client
}

#[test]
fn the_middle_of_a_long_output_is_dropped_once_its_client_has_gone() {
    let Some(SmallDisk(lab)) = &SmallDisk::new() else { return };
    let line = format!("run :: {}; seq {LINES}", lab.gate("gate"));
    let client = Bystander(lab.command_as("ann", &line).spawn().unwrap());
    lab.at_gate("ann/gate");
    drop(client);
    lab.open("gate");
    lab.await_state(1, "completed");
    keeps_the_start_and_the_end(lab);
}

#[test]
fn a_slow_client_gets_every_byte_of_an_output_too_long_to_keep() {
    let Some(SmallDisk(lab)) = &SmallDisk::new() else { return };
    let mut client = unread(lab, &format!("seq {LINES}"));
    let (mut pipe, mut got) = (client.0.stdout.take().unwrap(), Vec::new());
    while (&mut pipe).take(64 << 10).read_to_end(&mut got).unwrap() > 0 {
        assert!(kept(lab) <= MAX_KEPT, "{}M are kept", kept(lab) >> 20);
    }
    assert!(client.0.wait().unwrap().success());
    let whole = Output::of(&mut lab.command_of("seq", &LINES.to_string())).ok();
    assert!(got == whole.as_bytes(), "it got {} of {} bytes", got.len(), whole.len());
    keeps_the_start_and_the_end(lab);
}

#[test]
fn one_users_endless_output_does_not_stall_anothers_job() {
    let Some(SmallDisk(lab)) = &SmallDisk::new() else { return };
    let _flood = unread(lab, "yes");
    let mut run = lab.command_as("bo", "run --gpus 1 -- seq 500000");
    let mut run = Bystander(run.stdout(File::create(lab.path("got")).unwrap()).spawn().unwrap());
    soon("bo's job has ended", || run.0.try_wait().unwrap().is_some());
    assert_eq!(lab.read("got").lines().count(), 500_000);
}

#[test]
fn a_job_and_its_steps_have_the_submitters_soft_and_hard_limits() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let limited = |line: &str| {
        let limits = "--nproc=500:600 --nofile=200:300 --cpu=1000:2000 --core=0:0 \
                      --fsize=1000000:2000000 --sigpending=700:800";
        let mut command = lab.command_of("prlimit", &format!("{limits} {line}"));
        command.uid(uid("ann")).gid(uid("ann")).current_dir(lab.path("ann"));
        Output::of(command.env("PATH", "/usr/bin:/bin")).ok()
    };
    let own = limited("cat /proc/self/limits");
    let lacking = |theirs: String| -> Vec<String> {
        own.lines().filter(|line| !theirs.contains(line)).map(String::from).collect()
    };
    assert_eq!(lacking(limited("../rota run -- cat /proc/self/limits")), [""; 0]);
    let job = limited(&format!("../rota submit :: {}", lab.gate("gate")));
    let step = lab.run_as("ann", &format!("exec {job} -- cat /proc/self/limits"));
    assert_eq!(lacking(step.ok()), [""; 0]);
}

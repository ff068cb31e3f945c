//! A folder that hangs, and a server that is short of descriptors or processes.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rota_tests::cards::Bystander;
use rota_tests::cluster::STUDENT;
use rota_tests::*;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::patience::soon;

/// A lab whose folder `nfs` has a FUSE mount that never answers, where only this thread and its
/// children see it. Whatever waits there is let go when the device is closed, even by a crash.
struct Hanging {
    lab: Lab,
    device: Option<File>,
}

impl Hanging {
    /// Job 1 was submitted while the folder was well, and has just been given every card.
    fn with_a_job(options: &str) -> Option<Hanging> {
        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = (has_root() && has(device.is_ok(), "FUSE")).then(|| device.unwrap())?;
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        Output::of(Command::new("mount").args(["--make-rprivate", "/"])).ok();
        let lab = Lab::workstation();
        fs::create_dir(lab.path("nfs")).unwrap();
        lab.submit(&format!("--hold --gpus 4 {options} -- true"));
        let mut mount = lab.command_of(
            "mount",
            "-i -n -c -t fuse -o fd=0,rootmode=40000,user_id=0,group_id=0,allow_other hangs nfs",
        );
        Output::of(mount.stdin(device.try_clone().unwrap())).ok();
        let hanging = Hanging { lab, device: Some(device) };
        hanging.lab.ok("release 1");
        hanging.lab.await_state(1, "running");
        Some(hanging)
    }
}

impl Drop for Hanging {
    fn drop(&mut self) {
        self.device = None;
        let _ = self.lab.command_of("umount", "-i -n -c --lazy nfs").status();
    }
}

const IN_THE_FOLDER: [&str; 2] = ["--chdir nfs", "--output nfs/out"];

#[test]
fn a_job_whose_folder_hangs_gives_up_its_cards_when_it_is_cancelled() {
    for options in IN_THE_FOLDER {
        let Some(Hanging { lab, .. }) = &Hanging::with_a_job(options) else { return };
        // By the end of a later job, the first has reached the folder.
        lab.ok("run -- true");
        let next = lab.submit("--gpus 4 -- true");
        lab.ok("cancel 1");
        soon("the next job has had the cards", || lab.show(next)["state"] == "completed");
        assert_eq!(lab.show(1)["state"], "cancelled");
    }
}

#[test]
fn a_job_whose_folder_hangs_gives_up_its_cards_at_its_time_limit() {
    for options in IN_THE_FOLDER {
        let Some(Hanging { lab, .. }) = &Hanging::with_a_job(&format!("{options} --time 2s"))
        else {
            return;
        };
        let next = lab.submit("--gpus 4 -- true");
        soon("the next job has had the cards", || lab.show(next)["state"] == "completed");
        assert_ne!(lab.show(1)["state"], "completed");
    }
}

/// An ordinary user's own server, since no limit on processes binds root.
struct Private {
    server: Bystander,
    lab: Lab,
}

impl Private {
    fn start() -> Private {
        let lab = Lab::idle(WORKSTATION);
        for folder in ["", "home"] {
            fs::set_permissions(lab.path(folder), fs::Permissions::from_mode(0o777)).unwrap();
        }
        lab.share_binary();
        let mut serve = as_its_user(&lab, "./rota serve --name ws1");
        serve.stdout(Stdio::null()).stderr(File::create(lab.path("server.log")).unwrap());
        let private = Private { server: Bystander(serve.spawn().unwrap()), lab };
        until("it answers", || private.run("nodes").code == 0);
        private
    }

    fn run(&self, line: &str) -> Output {
        Output::of(&mut as_its_user(&self.lab, &format!("./rota {line}")))
    }

    fn show(&self, job: &str) -> Value {
        serde_json::from_str(&self.run(&format!("show {job} --json")).ok()).unwrap()
    }

    /// Sets a soft limit of those that are still there.
    fn limit(&self, processes: &[u32], resource: &str, soft: &str) {
        for &process in processes {
            let line = format!("prlimit --pid {process} --{resource}={soft}:");
            let set = Output::of(&mut as_its_user(&self.lab, &line));
            assert!(set.code == 0 || !is_alive(process), "{}", set.err);
        }
    }

    /// Starts a job while `short` is the limit of the processes that `of` finds.
    #[track_caller]
    fn waits_out(&self, resource: &str, short: &str, of: impl Fn() -> Vec<u32>) {
        let job = self.run("submit --hold --no-requeue --gpus 1 :: echo ran >> starts").ok();
        let read = format!("prlimit --pid {} --{resource} -o SOFT --noheadings", of()[0]);
        let usual = Output::of(&mut as_its_user(&self.lab, &read)).ok();
        self.limit(&of(), resource, short);
        self.run(&format!("release {job}")).ok();
        soon("the job waits with a reason", || {
            let shown = self.show(&job);
            assert!(shown["end"].is_null(), "it is {}: {}", shown["state"], shown["note"]);
            shown["state"] == "pending" && !shown["reason"].is_null()
        });
        self.limit(&of(), resource, usual.trim());
        until("the job has ended", || !self.show(&job)["end"].is_null());
        assert_eq!(
            (&self.show(&job)["state"], &*self.lab.read("starts")),
            (&json!("completed"), "ran\n")
        );
    }
}

fn as_its_user(lab: &Lab, line: &str) -> Command {
    let mut command = lab.command_of("/usr/bin/env", line);
    if rustix::process::geteuid().is_root() {
        command.uid(STUDENT).gid(STUDENT).env("PATH", "/usr/bin:/bin");
    }
    command
}

/// Its descendants, each before its own.
fn descendants(of: u32) -> Vec<u32> {
    let parent = format!("\nPPid:\t{of}\n");
    let is_child = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/status"))
            .is_ok_and(|status| status.contains(&parent))
    };
    let all = fs::read_dir("/proc").unwrap().flatten();
    let children = all.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(is_child);
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

#[test]
fn a_job_waits_while_the_server_is_short_of_descriptors() {
    let private = Private::start();
    let server = private.server.0.id();
    let is_free = |number: &u32| fs::read_link(format!("/proc/{server}/fd/{number}")).is_err();
    // Four are enough to answer a command, and too few to start a job.
    let short = (0..).filter(is_free).nth(4).unwrap();
    private.waits_out("nofile", &short.to_string(), || vec![server]);
}

#[test]
fn a_job_waits_while_the_server_cannot_fork() {
    let private = Private::start();
    private.waits_out("nproc", "1", || vec![private.server.0.id()]);
}

#[test]
fn a_job_waits_while_its_supervisor_cannot_fork() {
    let private = Private::start();
    private.run("run -- true").ok();
    let helpers = || descendants(private.server.0.id());
    until("only the nursery and its spare child are left", || {
        let name = |id: &u32| fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
        // Where logind runs, there is a keeper too.
        helpers().iter().map(name).filter(|name| name != "rota-keeper\n").eq(["rota-nursery\n"; 2])
    });
    private.waits_out("nproc", "1", helpers);
}

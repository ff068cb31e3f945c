//! Starting a process as the job's user.
//!
//! Under a root server the supervisor stays root, so that a job cannot kill it. It touches the
//! user's paths only through [`Identity::run`], and the user's environment takes effect only
//! after the child has dropped root.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rota_core::job::{Finish, PutOffReason};
use rustix::fs::{Access, Mode, OFlags};
use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::{
    CpuSet, sched_setaffinity, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use super::image::Image;
use crate::payload::{Environment, find_program};
use crate::sys;
use crate::wire::run::Launch;

/// A shell's exit code for a failure to start, and the reason.
pub type Failure = (i32, String);

/// Who the job runs as; `None` if that is the supervisor's own user.
#[derive(Clone)]
pub struct Identity(Option<Credentials>);

#[derive(Clone)]
struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

pub struct Program<'a> {
    pub words: &'a [OsString],
    pub environment: &'a Environment,
    pub folder: &'a OsString,
    /// Replaces the job's.
    pub umask: Option<u32>,
}

/// The child's standard input, output and error.
pub struct ChildStreams {
    pub fds: [OwnedFd; 3],
    pub is_terminal: bool,
}

impl Identity {
    pub fn new(uid: u32, gid: u32) -> Identity {
        if uid == sys::own_uid() {
            return Identity(None);
        }
        let name = CString::new(sys::user_name(uid)).unwrap_or_default();
        let groups = nix::unistd::getgrouplist(&name, gid.into()).unwrap_or_default();
        let groups = groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect();
        Identity(Some(Credentials { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups }))
    }

    /// Does the work with the user's rights, on a thread that ends with it.
    pub fn run<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        if self.0.is_none() {
            return work();
        }
        let as_user = || {
            self.assume().map_err(|error| failure("cannot become the job's user", &error))?;
            work()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, as_user);
            let thread = thread.map_err(|error| node_fault("cannot start a thread", &error))?;
            thread.join().unwrap_or_else(|_| Err((1, "the launch broke down".into())))
        })
    }

    /// Makes the user the owner of an open file.
    pub fn give(&self, fd: impl std::os::fd::AsFd) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |user| Ok(rustix::fs::fchown(fd, Some(user.uid), None)?))
    }

    /// Drops root for good, in the calling thread alone.
    fn assume(&self) -> io::Result<()> {
        let Some(Credentials { uid, gid, groups }) = &self.0 else { return Ok(()) };
        set_thread_groups(groups)?;
        set_thread_res_gid(*gid, *gid, *gid)?;
        Ok(set_thread_res_uid(*uid, *uid, *uid)?)
    }
}

/// These stand in a [`Failure`] in place of an exit code, where the job is not to blame.
const NODE_FAULT: i32 = -1;
pub const SHORTAGE: i32 = -2;
pub const OUTPUT_TAKEN: i32 = -3;

pub fn node_fault(what: &str, error: &io::Error) -> Failure {
    let (code, why) = failure(what, error);
    (code.min(NODE_FAULT), why)
}

pub fn failure(what: &str, error: &io::Error) -> Failure {
    (if sys::is_shortage(error) { SHORTAGE } else { 1 }, format!("{what}: {}", sys::reason(error)))
}

pub fn unlaunched((code, why): Failure) -> Finish {
    match code {
        NODE_FAULT => Finish::NodeFault(why),
        SHORTAGE => Finish::PutOff(PutOffReason::Shortage(why)),
        OUTPUT_TAKEN => Finish::PutOff(PutOffReason::OutputTaken),
        code => Finish::NotLaunched { code, why: why.chars().take(800).collect() },
    }
}

/// Fails unless the calling thread's user can enter the folder.
pub fn check_folder(folder: &OsStr) -> Result<(), Failure> {
    rustix::fs::access(Path::new(folder).join("."), Access::EXEC_OK).map_err(|error| {
        failure(&format!("cannot enter the job's folder {}", folder.display()), &error.into())
    })
}

/// Has the kernel kill the calling process before any with the usual score, whatever their sizes. It only
/// makes system calls.
fn go_first_when_memory_runs_out() -> rustix::io::Result<usize> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    rustix::io::write(rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty())?, b"1000")
}

/// Starts a command in a session of its own. Call it on the main thread: the child is killed
/// when the thread that started it ends.
pub fn spawn(
    launch: &Launch,
    identity: &Identity,
    Program { words, environment, folder, umask }: Program,
    ChildStreams { fds: [input, output, errors], is_terminal }: ChildStreams,
) -> Result<Pid, Failure> {
    let name = words.first().ok_or((127, "there is no command".to_owned()))?;
    let program = identity.run(|| find_program(name, folder.as_ref(), environment))?;
    let cannot_run = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => {
            let why = "the interpreter on its first line is missing, or the line ends in CRLF";
            (127, format!("cannot run {}: {why}", name.display()))
        }
        _ if sys::is_shortage(&error) => failure("cannot start a process", &error),
        _ => (126, format!("cannot run {}: {}", name.display(), sys::reason(&error))),
    };
    let folder =
        CString::new(folder.clone().into_vec()).map_err(|error| cannot_run(error.into()))?;
    let mut image = Image::new(program.as_os_str(), words, environment).map_err(cannot_run)?;
    let cgroup = launch.bounds.cgroup().map(|group| File::open(group.0)).transpose();
    let cgroup = cgroup.map_err(|error| node_fault("cannot enter the job's cgroup", &error))?;
    let mut cpus = CpuSet::new();
    for &cpu in launch.bounds.cpus.iter().filter(|&&cpu| (cpu as usize) < CpuSet::MAX_CPU) {
        cpus.set(cpu as usize);
    }
    let execute = || {
        rustix::stdio::dup2_stdin(&input)?;
        rustix::stdio::dup2_stdout(&output)?;
        rustix::stdio::dup2_stderr(&errors)?;
        if cpus.count() > 0 {
            sched_setaffinity(None, &cpus)?;
        }
        rustix::process::setsid()?;
        if is_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        // Signals may have been ignored, as by nohup. glibc ignores two that it lets nobody reset.
        for signal in 1..=64 {
            // SAFETY: the kernel's `sigaction`, all zeros, is the default action, which runs no code.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &[0u64; 4], 0usize, 8usize) };
        }
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        if launch.bounds.mem.is_none() {
            let _ = go_first_when_memory_runs_out();
        }
        identity.assume()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        launch.inherited.apply();
        if let Some(mask) = umask {
            rustix::process::umask(Mode::from_raw_mode(mask));
        }
        rustix::process::chdir(&*folder)?;
        Err(image.execute())
    };
    // SAFETY: `execute` only makes system calls on data made beforehand.
    let child = unsafe { super::fork::start(cgroup.as_ref(), execute) };
    child.map_err(|error| node_fault("cannot start a process", &error))?.map_err(cannot_run)
}

//! Long work that a node does for a user, in a process of that user's.
//!
//! A thread of the node must not have a user's ids for long, since the user could signal the whole node
//! through it. The user can tamper with an errand, so its answer is no more than a reason.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::formats::frozen;
use crate::image::cache::Entry;
use crate::payload::{Environment, Snapshot, Workdir};
use crate::snapshot::workdir::{self, CopyFolder, Fault};
use crate::snapshot::written;
use crate::supervisor::spawn::{Failure, Identity, SHORTAGE, failure};
use crate::sys;
use crate::wire::frame;

/// The first argument that makes this binary do an errand.
pub const ARGUMENT: &str = "__errand";
pub const NOT_COPIED: &str = "the job's snapshot could not be copied for now";
/// A sweep's next task starts at once, and should find the copy whole.
const PRUNE_PAUSE: Duration = Duration::from_secs(3);
const PULL_NICENESS: i32 = 10;

pub enum Errand {
    CheckOut {
        snapshot: Snapshot,
        workdir: Workdir,
        holder: String,
    },
    /// It answers before it prunes the copy.
    Release {
        snapshot: Snapshot,
        workdir: Workdir,
        holder: String,
    },
    SendWritten(Workdir),
    Pull {
        image: String,
        environment: Environment,
        apptainer: OsString,
    },
}

frozen! {
    enum Errand {
        CheckOut { snapshot: Snapshot, workdir: Workdir, holder: String },
        Release { snapshot: Snapshot, workdir: Workdir, holder: String },
        SendWritten(workdir: Workdir),
        Pull { image: String, environment: Environment, apptainer: OsString }
    }
}

impl Errand {
    /// Blocks until the errand answers. `peer` is the connection that its files pass over.
    pub fn run(
        &self,
        identity: &Identity,
        peer: Option<UnixStream>,
        limit: Option<Duration>,
    ) -> Result<(), Failure> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(limit)?;
            ours.set_write_timeout(limit)?;
            let mut command = sys::this_program();
            command
                .arg(ARGUMENT)
                .current_dir("/")
                .stdin(OwnedFd::from(theirs))
                .stderr(Stdio::null());
            command.stdout(peer.map_or(Stdio::null(), |peer| OwnedFd::from(peer).into()));
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            // SAFETY: setsid is one system call, which neither allocates nor locks.
            unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
            io::Result::Ok((command.spawn()?, ours))
        };
        let (mut child, control) =
            identity.run(|| start().map_err(|error| failure("cannot start a process", &error)))?;
        let answer: io::Result<Option<Failure>> =
            frame::write(&control, self).and_then(|()| frame::read(&control));
        if answer.is_err() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        sys::on_own_thread(move || child.wait());
        match (answer, self) {
            (Ok(None), _) => Ok(()),
            (Ok(Some((code, why))), _) => Err((if code == SHORTAGE { SHORTAGE } else { 1 }, why)),
            (Err(_), Errand::Pull { image, .. }) => {
                Err((1, format!("the pull of {image} was killed")))
            }
            (Err(_), _) => Err((SHORTAGE, NOT_COPIED.into())),
        }
    }
}

pub fn main() -> Result<ExitCode> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let peer = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let answer = |fault: Option<Failure>| frame::write(&control, &fault);
    match frame::read(&control)? {
        Errand::CheckOut { snapshot, workdir, holder } => {
            let made = workdir::check_out(&snapshot, &workdir, &holder, &peer);
            answer(made.err().map(|fault| match fault {
                Fault::Refused(why) => (1, why),
                Fault::Cut => (SHORTAGE, NOT_COPIED.into()),
                Fault::Io(error) => failure(
                    &format!("cannot copy the snapshot to {}", workdir.path.display()),
                    &error,
                ),
            }))?
        }
        Errand::Release { snapshot, workdir, holder } => {
            // What cannot be moved can still be fetched, and what cannot be removed only takes up room.
            let copy = CopyFolder::of(&workdir);
            let _ = copy.release(&snapshot, workdir.has_project, &holder);
            let _ = answer(None);
            if !copy.is_in_use()? {
                std::thread::sleep(PRUNE_PAUSE);
                copy.prune(&snapshot)?;
            }
        }
        Errand::SendWritten(workdir) => {
            written::send(&workdir, &peer).and_then(|()| answer(None))?
        }
        Errand::Pull { image, environment, apptainer } => {
            let _ = rustix::process::setpriority_process(None, PULL_NICENESS);
            let entry = Entry::find(&image, &environment);
            let filled = entry.and_then(|entry| entry.fill(apptainer.as_ref(), &environment));
            answer(filled.err().map(|why| (1, format!("{why:#}"))))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

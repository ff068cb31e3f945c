//! The process that supervisors are forked from, since executing this binary again would cost more
//! than all else in a job's start. A node has one from its first run on, and it ends with the node.
//! The fork server keeps one child ready for the next run. Neither holds anything of a job, and a
//! running supervisor does not need the fork server.

use std::ffi::{OsStr, c_char};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::sys;
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, RunFiles};

/// The stem of a run's files is two numbers and a dot.
const MAX_NAME_BYTES: usize = 31;

/// The node's handle on its fork server.
pub struct ForkServer {
    socket: OwnedFd,
    process: Child,
}

/// What a supervisor starts with.
pub struct Handover {
    pub files: RunFiles,
    pub listener: UnixListener,
    pub server: UnixStream,
}

impl ForkServer {
    /// Starts a fork server for the runs whose files lie beside these.
    pub fn start(files: &RunFiles) -> io::Result<ForkServer> {
        let (socket, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let mut command = sys::this_program();
        command.arg(super::ARGUMENT).arg(files.0.with_file_name(" ".repeat(MAX_NAME_BYTES)));
        command.env_clear().current_dir("/");
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(ForkServer { socket, process: command.spawn()? })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// Fails with `WouldBlock` while many requests are waiting.
    pub fn request_supervisor(&self, handover: &Handover) -> io::Result<()> {
        let Handover { files, listener, server } = handover;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let fds = [listener.as_fd(), server.as_fd()];
        let mut passed = SendAncillaryBuffer::new(&mut space);
        passed.push(SendAncillaryMessage::ScmRights(&fds));
        let name = [IoSlice::new(files.0.file_name().unwrap_or_default().as_bytes())];
        net::sendmsg(&self.socket, &name, &mut passed, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// Returns in each child, and with `None` once the node has gone.
///
/// # Safety
/// The program must not have started a thread, because each child goes on to run ordinary Rust code
/// and would inherit that thread's locks. Counting the threads would not do: an emulator or a preloaded
/// library may have one of its own, which holds none of those locks.
pub unsafe fn serve() -> Result<Option<Handover>> {
    let pattern =
        PathBuf::from(std::env::args_os().nth(2).context("this is for the server to call")?);
    rustix::process::setsid()?;
    rustix::thread::set_name(c"rota-nursery")?;
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    // The supervisors share this lock on the instance's folder, which they may hold longer than the node.
    if let Some(home) = pattern.ancestors().nth(3) {
        sys::systemd::keep_from_ageing(home);
    }
    // An arena for each of a supervisor's threads would take longer to map than all that they do.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a tunable of the allocator, and no other thread runs.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    leave_children_to_kernel(true);
    let node = rustix::stdio::stdin();
    // By its first request, the node has moved this process out of the service's cgroup.
    let mut timeout = None;
    while !poll_node(node, timeout.replace(Timespec::default()))?.contains(PollFlags::HUP) {
        let (mut taken, ready) = io::pipe()?;
        // SAFETY: this process has one thread, so its child finds no lock held.
        match unsafe { libc::fork() } {
            0 => {
                leave_children_to_kernel(false);
                // TERM ends a child that only waits, or systemd would wait for it to stop its scope.
                // A supervisor blocks it, so that `pkill rota` does not end jobs along with the server.
                poll_node(node, None)?;
                SigSet::from(Signal::SIGTERM).thread_block()?;
                let handover = receive(node, &pattern)?;
                // The node must find the socket closed if the fork server dies.
                rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
                if let Some(handover) = &handover {
                    // SAFETY: a child that has just been forked has one thread.
                    unsafe { show_as_last_argument(handover.files.0.as_os_str()) };
                }
                return Ok(handover);
            }
            // The fork is tried again for the next request, which is refused if it still fails.
            ..0 => {
                let why = sys::reason(&io::Error::last_os_error());
                if poll_node(node, timeout)?.contains(PollFlags::IN) {
                    let Some(handover) = receive(node, &pattern)? else { break };
                    let _ = frame::write(&handover.server, &FromSupervisor::Refused(why));
                }
                timeout = None;
            }
            _ => {
                drop(ready);
                let _ = taken.read_exact(&mut [0]);
            }
        }
    }
    Ok(None)
}

/// What the node's socket has to tell. Without `timeout`, it waits until that is something.
fn poll_node(node: BorrowedFd, timeout: Option<Timespec>) -> io::Result<PollFlags> {
    let mut fds = [PollFd::from_borrowed_fd(node, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
    Ok(fds[0].revents())
}

fn receive(from: BorrowedFd, pattern: &std::path::Path) -> io::Result<Option<Handover>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut passed = RecvAncillaryBuffer::new(&mut space);
    let mut name = [0; MAX_NAME_BYTES];
    let length = rustix::io::retry_on_intr(|| {
        net::recvmsg(from, &mut [IoSliceMut::new(&mut name)], &mut passed, RecvFlags::CMSG_CLOEXEC)
    })?
    .bytes;
    let Some(RecvAncillaryMessage::ScmRights(mut fds)) = passed.drain().next() else {
        return Ok(None);
    };
    let (listener, server) = fds.next().zip(fds.next()).ok_or(ErrorKind::InvalidData)?;
    let files = RunFiles(pattern.with_file_name(OsStr::from_bytes(&name[..length])));
    Ok(Some(Handover { files, listener: listener.into(), server: server.into() }))
}

fn leave_children_to_kernel(is_so: bool) {
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(libc::SIGCHLD, if is_so { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Overwrites the last argument, by which `ps` and the node tell which run a supervisor has.
///
/// # Safety
///
/// No other thread may be reading the process's arguments.
unsafe fn show_as_last_argument(text: &OsStr) {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    let mut lengths: Vec<usize> = std::env::args_os().map(|word| word.len() + 1).collect();
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(lengths.pop().map_or(0, |last| last - 1), 0);
    // SAFETY: the name is the first argument, and Linux lays the arguments end to end in writable
    // memory. Only the last one's own bytes are written, and the caller rules out other readers.
    unsafe {
        let last = program_invocation_name.add(lengths.iter().sum());
        last.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
}

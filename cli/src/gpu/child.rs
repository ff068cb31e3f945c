//! The node's handle on one probe process.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::probe::{ARGUMENT, Request};
use crate::formats::Format;
use crate::sys::{self, locked};
use crate::wire::frame;

/// A process that hangs in a driver cannot be killed, and more of them would help nobody.
pub const MAX_UNREAPED: usize = 16;
/// How long the rest of an answer may take once it has begun.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

static KILLED: Mutex<Vec<Child>> = Mutex::new(Vec::new());

/// Dropping it kills the process, and does not wait for its end.
pub struct Probe {
    child: Option<Child>,
    socket: UnixStream,
    started: Instant,
}

/// Returns the ids of the probes that were killed and have yet to end.
pub fn reap() -> Vec<u32> {
    let mut killed = locked(&KILLED);
    killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    killed.iter().map(Child::id).collect()
}

impl Probe {
    /// Starts a probe on its first request. CUDA sees the cards in `mask`, or else all of them.
    pub fn start(request: &Request, mask: Option<String>) -> Option<Probe> {
        if locked(&KILLED).len() >= MAX_UNREAPED {
            return None;
        }
        let (socket, theirs) = UnixStream::pair().ok()?;
        socket.set_read_timeout(Some(READ_TIMEOUT)).ok()?;
        let child = sys::this_program()
            .arg(ARGUMENT)
            .env_remove("CUDA_VISIBLE_DEVICES")
            .envs(mask.map(|mask| ("CUDA_VISIBLE_DEVICES", mask)))
            // MPS serves one user at a time, so a probe that found it would get in the jobs' way.
            .env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let probe = Probe { child: Some(child), socket, started: Instant::now() };
        frame::write(&probe.socket, request).ok()?;
        Some(probe)
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits until the probe has answered or ended, and says whether it has.
    pub fn is_ready_within(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        loop {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], left.as_ref()) {
                Err(Errno::INTR) => {}
                ready => return ready == Ok(1),
            }
        }
    }

    /// `None` if the probe has crashed.
    pub fn answer<T: Format>(&self) -> Option<T> {
        frame::read(&self.socket).ok()
    }

    pub fn ask<T: Format>(&self, request: &Request, timeout: Duration) -> Option<T> {
        frame::write(&self.socket, request).ok()?;
        if self.is_ready_within(timeout) { self.answer() } else { None }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            locked(&KILLED).push(child);
        }
    }
}

//! What a command inherits from its shell besides the environment. A job gets its submitter's,
//! not those of whichever shell started the server.

use rustix::fs::Mode;
use rustix::process::{self, Resource, Rlimit};

/// The limits are stored in this order, so a new one goes at the end.
const LIMITS: [Resource; 16] = [
    Resource::Nofile,
    Resource::Stack,
    Resource::Core,
    Resource::Memlock,
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::As,
    Resource::Nproc,
    Resource::Sigpending,
    Resource::Msgqueue,
    Resource::Nice,
    Resource::Rtprio,
    Resource::Rttime,
    Resource::Locks,
    Resource::Rss,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inherited {
    pub umask: u32,
    pub nice: i32,
    pub soft_limits: Vec<Option<u64>>,
    pub hard_limits: Vec<Option<u64>>,
}

impl Inherited {
    pub fn current() -> Inherited {
        let umask = process::umask(Mode::from_raw_mode(0o077));
        process::umask(umask);
        let limits = LIMITS.map(process::getrlimit);
        Inherited {
            umask: umask.as_raw_mode(),
            nice: process::getpriority_process(None).unwrap_or(0),
            soft_limits: limits.map(|limit| limit.current).into(),
            hard_limits: limits.map(|limit| limit.maximum).into(),
        }
    }

    /// The submitter's `ulimit -u`.
    pub fn max_processes(&self) -> Option<u64> {
        *self.soft_limits.get(LIMITS.iter().position(|&resource| resource == Resource::Nproc)?)?
    }

    pub fn apply_umask(&self) {
        process::umask(Mode::from_raw_mode(self.umask));
    }

    /// Comes as close as the caller's rights allow, so call it after dropping root. It only makes
    /// system calls.
    pub fn apply(&self) {
        self.apply_umask();
        let _ = process::setpriority_process(None, self.nice);
        for (nth, (resource, &soft)) in LIMITS.into_iter().zip(&self.soft_limits).enumerate() {
            let hard = self.hard_limits.get(nth).copied().flatten();
            let maximum = hard.into_iter().chain(process::getrlimit(resource).maximum).min();
            let current = soft.into_iter().chain(maximum).min();
            let _ = process::setrlimit(resource, Rlimit { current, maximum });
        }
    }
}

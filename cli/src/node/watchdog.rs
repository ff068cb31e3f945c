//! Ending a run whose supervisor cannot, as when it hangs on the job's folder.

use std::time::Duration;

use rota_core::job::{Finish, PutOffReason};
use rota_core::units::Span;
use tokio::time::Instant;

use crate::wire::link::Assignment;
use crate::wire::run::ToSupervisor;

/// How long a start may take before the job goes back to the queue.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a supervisor that has started nothing may take to heed a stop or a time limit.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a started run may take to end after its grace. Large processes are slow to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);
const KILLED: i32 = 128 + libc::SIGKILL;
pub const HANGS: &str = "the job's folder or output file does not answer there";

/// The deadlines count from when this node began to watch, so they are never early.
pub struct Watchdog {
    since: Instant,
    has_started: bool,
    grace: Duration,
    stopped: Option<Instant>,
    /// The time limit, and when it was set.
    limit: Option<(Span, Instant)>,
}

impl Watchdog {
    pub fn new(job: &Assignment) -> Watchdog {
        let now = Instant::now();
        Watchdog {
            since: now,
            has_started: false,
            grace: job.grace.into(),
            stopped: job.stop.is_some().then_some(now),
            limit: job.limit.flatten().map(|limit| (limit, now)),
        }
    }

    pub fn note_start(&mut self) {
        if !self.has_started {
            self.has_started = true;
            self.since = Instant::now();
        }
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn note(&mut self, order: &ToSupervisor) {
        if order.is_stop() {
            self.stopped.get_or_insert_with(Instant::now);
        } else if let ToSupervisor::SetLimit(limit) = order {
            self.limit = limit.map(|limit| (limit, Instant::now()));
        }
    }

    /// When to give up on the supervisor, and how the run has then finished.
    pub fn deadline(&self) -> Option<(Instant, Finish)> {
        let margin = if self.has_started { self.grace + KILL_TIMEOUT } else { ANSWER_TIMEOUT };
        let exit_code = self.has_started.then_some(KILLED);
        let stop = self.stopped.map(|at| (at + margin, Finish::Stopped(exit_code)));
        let limit = self.limit.and_then(|(limit, set)| {
            let at = self.since.checked_add(limit.into())?.max(set);
            Some((at + margin, Finish::TimedOut(KILLED)))
        });
        let start = (!self.has_started).then(|| {
            (self.since + START_TIMEOUT, Finish::PutOff(PutOffReason::Shortage(HANGS.into())))
        });
        [stop, limit, start].into_iter().flatten().min_by_key(|&(at, _)| at)
    }
}

//! What a pass returns. Reasons are typed, and only the layers above put them into words.

use super::{Breach, KeptTurns, PassSnapshot, PlacementRequest, QueueKey, Start};
use crate::job::JobId;
use crate::prelude::*;

/// Why an eligible job does not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The job would fit, but an earlier job comes first. That job's start is `None` without
    /// backfill.
    Priority {
        behind: JobId,
        start: Option<Start>,
    },
    /// The job would fit, but an earlier job has reserved what is left of this limit.
    LimitReserved {
        behind: JobId,
        start: Start,
        limit: usize,
    },
    /// Running jobs hold what the job needs.
    Resources,
    Limit(Breach),
    /// The job would not fit even if nothing ran: its nodes are down or closed to it, or its cards
    /// are set aside.
    Unavailable,
    /// This many tasks of the job's array are running, and no more may.
    Throttle(u32),
    /// Another job of the same user and name goes first.
    Singleton,
    /// The job runs only within a booking, which is not in force.
    Booking,
}

/// Why a queue's first job waits, with its request in the partition where it came closest to
/// starting.
#[derive(Clone)]
pub(crate) struct Blocked<'a> {
    pub wait: Wait,
    pub placement: Option<PlacementRequest<'a>>,
}

pub(crate) struct Outcome<'a> {
    /// Holds the decisions: the starts in `started`, and the preemptions in `claims`.
    pub snapshot: PassSnapshot<'a>,
    /// Jobs whose claims can no longer be met.
    pub lapsed: Vec<JobId>,
    /// The turns to keep for the next pass. `None` if no job had room, which leaves them as they
    /// are.
    pub turns: Option<KeptTurns>,
    /// Empty after a quick pass.
    pub blocked_queues: Vec<(&'a QueueKey, Blocked<'a>)>,
}

impl Wait {
    pub fn reserves(self) -> bool {
        matches!(self, Wait::Priority { .. } | Wait::Resources)
    }

    /// How far the job is from starting, for choosing which of its partitions to report on.
    pub fn distance(self) -> u8 {
        match self {
            Wait::Priority { .. } | Wait::Resources => 0,
            Wait::Limit(_) | Wait::LimitReserved { .. } => 1,
            _ => 2,
        }
    }
}

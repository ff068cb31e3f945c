//! What the scheduler knows of a node besides its configuration.

use crate::config::Pins;
use crate::hardware::{CardCondition, Hardware};
use crate::prelude::*;
use crate::units::Time;

/// The part that is stored, so that a node which is switched off stays known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub hardware: Hardware,
    /// The cards in `hardware` that it no longer finds, by UUID.
    pub missing: BTreeSet<Name>,
    /// Which of its boots it last spoke from; `None` once it has been given up.
    pub boot: Option<String>,
    pub drain: Option<Drain>,
    /// By their starts.
    pub windows: Vec<Window>,
    /// `None` until it has had cards.
    pub pins: Option<Pins>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    /// `None` if it drained itself.
    pub by: Option<Name>,
    pub reason: String,
    /// The user and name of the jobs that failed on it, if the fault might be theirs.
    pub doubt: Option<(Name, Name)>,
}

/// A time set apart for maintenance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub from: Time,
    pub until: Time,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Presence {
    /// It has never been heard, or has been given up.
    #[default]
    Down,
    /// Since when. It may still be running its jobs.
    Silent(Time),
    /// It answers again, and is stopping runs that were given up.
    Clearing,
    Up(Time),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeReport {
    pub machine: Machine,
    pub presence: Presence,
    pub is_server: bool,
    /// By UUID.
    pub conditions: BTreeMap<Name, CardCondition>,
}

impl Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.by, &*self.reason) {
            (Some(by), "") => write!(f, "drained by {by}"),
            (Some(by), reason) => write!(f, "drained by {by}: {reason}"),
            (None, reason) => write!(f, "drained itself: {reason}"),
        }
    }
}

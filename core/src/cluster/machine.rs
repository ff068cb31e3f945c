//! What the scheduler knows of a node besides its configuration.

use super::BookedCard;
use crate::config::Pins;
use crate::hardware::{CardCondition, Hardware};
use crate::prelude::*;
use crate::units::Time;

/// What is stored of a node, so that a node which is switched off stays known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub hardware: Hardware,
    /// The cards in `hardware` that the node no longer finds, by UUID.
    pub missing: BTreeSet<Name>,
    /// The id of the boot that the node last spoke from; `None` once it has been given up.
    pub boot: Option<String>,
    pub drain: Option<Drain>,
    /// Maintenance windows, in the order of their starts.
    pub windows: Vec<Window>,
    /// `None` until the node has had cards.
    pub pins: Option<Pins>,
    /// The cards that bookings have here, until those end, in the order of their names.
    pub booked: Vec<BookedCard>,
    /// An admin has removed the node, and `rota.toml` still names it. It is no part of the cluster.
    pub is_removed: bool,
}

/// Why a node takes no new jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    /// The admin who drained the node; `None` if it drained itself.
    pub by: Option<Name>,
    pub reason: String,
    /// The user and name of the jobs that failed on the node, if the fault might be theirs.
    pub doubt: Option<(Name, Name)>,
}

/// A time set apart for maintenance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub from: Time,
    pub until: Time,
    pub reason: String,
}

/// Whether the server is in touch with a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Presence {
    /// The node has never connected, or has been given up.
    #[default]
    Down,
    /// Nothing has come from the node since this time. It may still be running its jobs.
    Silent(Time),
    /// The node answers again, and is stopping runs that were given up.
    Clearing,
    Up(Time),
}

/// All that is known of a node apart from its configuration, whether stored or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeReport {
    pub machine: Machine,
    pub presence: Presence,
    pub is_server: bool,
    /// The state of each card, by UUID.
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

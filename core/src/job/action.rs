//! What a person can do to a job, and with what rank.

use super::Signal;
use crate::prelude::*;
use crate::units::Span;
use crate::words::worded_enum;

worded_enum! {
    /// A caller's rights over one job, lowest first.
    Rank { User = "user", Coordinator = "coordinator", Admin = "admin" }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cancel,
    Hold {
        lasting: Option<Span>,
    },
    Release,
    Requeue {
        hold: bool,
    },
    Signal {
        signal: Signal,
        to: Recipients,
    },
    Promote,
    /// A hold that the job's user can lift, whoever makes it.
    LooseHold,
}

impl Action {
    pub fn verb(self) -> &'static str {
        match self {
            Action::Cancel => "cancel",
            Action::Hold { .. } | Action::LooseHold => "hold",
            Action::Release => "release",
            Action::Promote => "promote",
            Action::Requeue { .. } => "requeue",
            Action::Signal { .. } => "signal",
        }
    }
}

/// Which of a job's processes a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipients {
    CommandAndSteps,
    All,
    Command,
    Steps,
}

//! Refusals for a lack of rights: what the caller may not do, and who may.

use super::rules::{admins, holders_of, overseers_of};
use crate::command::AccountChange;
use crate::config::{Booking, Config, as_written};
use crate::job::{Hold, Job, Rank, Refusal, Topic};
use crate::prelude::*;
use crate::words::listed;

/// An operation is no error. The derive only keeps each text beside its values.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Operation<'a> {
    /// In the words of whoever drives the state, such as "stop the server".
    #[error("{0}")]
    Named(&'a str),
    /// With its verb, such as "cancel".
    #[error("{} job {}", .0, .1.label())]
    OnJob(&'a str, &'a Job),
    #[error("lift {}'s hold on job {}", .0.by, .1.label())]
    LiftHold(&'a Hold, &'a Job),
    #[error("change the account of held job {}", .0.label())]
    MoveHeld(&'a Job),
    #[error("raise the time limit of running job {}", .0.label())]
    RaiseTimeLimit(&'a Job),
    #[error("reach job {} on {}", .0.label(), .1)]
    Connect(&'a Job, &'a Name),
    #[error("start a job on another node")]
    StartElsewhere,
    #[error("remove booking {0}")]
    Unbook(&'a str),
    #[error("drain or resume a node")]
    ChangeNodes,
    #[error("{} account {}", .0.verb(), .1)]
    OnAccount(&'a AccountChange, &'a str),
    #[error("take {user} out of {account}, their default account")]
    LeaveDefault { user: &'a Name, account: &'a Name },
}

/// Who may carry out an operation.
pub(crate) enum Allowed<'a> {
    Admins,
    Bookers,
    /// Whoever made this booking, and the admins.
    Booker(&'a Booking),
    /// The coordinators of this account, and the admins.
    Overseers(&'a str),
    OwnerAndAdmins(&'a Job),
    Rank(Rank, &'a Job),
}

impl Operation<'_> {
    /// `lacks_trust` says that the caller would have a rank on a trusted node.
    pub fn forbidden(self, config: &Config, allowed: Allowed, lacks_trust: bool) -> Refusal {
        let who = match allowed {
            Allowed::Admins => admins(config),
            Allowed::Bookers => match as_written(&config.bookers) {
                [] => admins(config),
                bookers => format!("a booker ({}) or {}", listed(bookers), admins(config)),
            },
            Allowed::Booker(booking) => match &booking.by {
                Some(user) => format!("its booker ({user}) or {}", admins(config)),
                None => admins(config),
            },
            Allowed::Overseers(account) => overseers_of(config, account),
            Allowed::OwnerAndAdmins(job) => {
                format!("its owner ({}) or {}", job.spec.user, admins(config))
            }
            Allowed::Rank(rank, job) => holders_of(config, rank, job),
        };
        let place =
            if lacks_trust { ", on the server or a node with `trusted = true`," } else { "" };
        Refusal::Forbidden { what: self.to_string(), who: who + place }
    }

    /// The refusal for a user who is confined to this node.
    pub fn beyond(self, node: &Name, user: &Name) -> Refusal {
        let why = format!(
            "you may not {self} from {node}, where commands reach only the jobs on {node}; do it on the \
             server, or ask an admin to add {user} to `speaks_for` under [nodes.{node}]"
        );
        Refusal::About(Topic::Forbidden, why)
    }
}

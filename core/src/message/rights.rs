//! Refusals for a lack of rights: what the caller may not do, and who may.

use super::rules::{admins, holders_of, overseers_of};
use crate::command::AccountChange;
use crate::config::Config;
use crate::job::{Hold, Job, Rank, Refusal, Topic};
use crate::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// In the words of whoever drives the state, such as "stop the server".
    Named(&'a str),
    /// With its verb, such as "cancel".
    OnJob(&'a str, &'a Job),
    LiftHold(&'a Hold, &'a Job),
    MoveHeld(&'a Job),
    RaiseTimeLimit(&'a Job),
    Connect(&'a Job, &'a Name),
    StartElsewhere,
    ChangeNodes,
    OnAccount(&'a AccountChange, &'a str),
    LeaveDefault {
        user: &'a Name,
        account: &'a Name,
    },
}

/// Who may carry out an operation.
pub(crate) enum Allowed<'a> {
    Admins,
    /// The coordinators of this account, and the admins.
    Overseers(&'a str),
    OwnerAndAdmins(&'a Job),
    Rank(Rank, &'a Job),
}

impl Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Named(what) => f.write_str(what),
            Self::OnJob(verb, job) => write!(f, "{verb} job {}", job.label()),
            Self::LiftHold(hold, job) => {
                write!(f, "lift {}'s hold on job {}", hold.by, job.label())
            }
            Self::MoveHeld(job) => write!(f, "change the account of held job {}", job.label()),
            Self::RaiseTimeLimit(job) => {
                write!(f, "raise the time limit of running job {}", job.label())
            }
            Self::Connect(job, node) => write!(f, "reach job {} on {node}", job.label()),
            Self::StartElsewhere => f.write_str("start a job on another node"),
            Self::ChangeNodes => f.write_str("drain or resume a node"),
            Self::OnAccount(change, account) => write!(f, "{} account {account}", change.verb()),
            Self::LeaveDefault { user, account } => {
                write!(f, "take {user} out of {account}, their default account")
            }
        }
    }
}

impl Operation<'_> {
    /// `lacks_trust` says that the caller would have a rank on a trusted node.
    pub fn forbidden(self, config: &Config, allowed: Allowed, lacks_trust: bool) -> Refusal {
        let who = match allowed {
            Allowed::Admins => admins(config),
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

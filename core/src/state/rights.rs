//! Who may do what. Rights depend only on the configuration, the caller and the job in question.

use crate::command::Caller;
use crate::config::Config;
use crate::job::{Action, Job, Rank, Refusal, Request};
use crate::message::{Allowed, Denial, Operation};
use crate::prelude::*;

/// One caller's rights under one configuration.
#[derive(Clone, Copy)]
pub(super) struct Rights<'a> {
    pub config: &'a Config,
    pub caller: &'a Caller,
}

/// Whether the user has rights over other people's jobs, on a machine that is trusted with them.
pub(super) fn has_rank(config: &Config, user: &Name) -> bool {
    config.admins.contains(user)
        || config.accounts.all.values().any(|account| account.coordinators.contains(user))
}

/// The caller that a node says is at its keyboard, or why they may only look.
pub(super) fn caller_at(config: &Config, node: &Name, user: Name) -> Result<Caller, String> {
    let least = Caller::at(node.clone(), user);
    match config.nodes.get(node) {
        Some(rules) if rules.speaks_for.includes(&least.user) => {
            Ok(Caller { trusted: rules.trusted, is_confined: false, ..least })
        }
        Some(rules) if !rules.lists(&least.user) => {
            Err(Denial::NotNodeUser { user: &least.user, node }.to_string())
        }
        _ => Ok(least),
    }
}

impl<'a> Rights<'a> {
    pub fn is_admin(self) -> bool {
        let Rights { config, caller } = self;
        caller.trusted && caller.owns_server
            || self.may_have_rank() && config.admins.contains(&caller.user)
    }

    fn may_have_rank(self) -> bool {
        self.caller.trusted && !self.config.roster().barred.contains(&self.caller.user)
    }

    /// The highest account from this one up that the caller may act for as a coordinator.
    pub fn coordinated(self, account: &str) -> Option<&'a Name> {
        if !self.may_have_rank() {
            return None;
        }
        self.config.accounts.coordinated_by(&self.caller.user, account)
    }

    /// Whether the caller is an admin, or coordinates this account or one above it.
    pub fn oversees(self, account: &str) -> bool {
        self.is_admin() || self.coordinated(account).is_some()
    }

    pub fn require_admin(self, operation: Operation) -> Result<(), Refusal> {
        if self.is_admin() { Ok(()) } else { Err(self.forbid(operation, Allowed::Admins)) }
    }

    /// The caller's rank towards a job, if it is at least `needed`.
    pub fn require(self, needed: Rank, job: &Job, operation: Operation) -> Result<Rank, Refusal> {
        let rank = if self.is_admin() {
            Some(Rank::Admin)
        } else if self.oversees(&job.spec.account) {
            Some(Rank::Coordinator)
        } else {
            (self.caller.user == job.spec.user).then_some(Rank::User)
        };
        rank.filter(|&rank| rank >= needed)
            .ok_or_else(|| self.forbid(operation, Allowed::Rank(needed, job)))
    }

    /// For what touches the job's own work, which is no business of a coordinator's.
    pub fn require_owner(self, job: &Job, verb: &str) -> Result<(), Refusal> {
        if self.caller.user != job.spec.user && !self.is_admin() {
            return Err(self.forbid(Operation::OnJob(verb, job), Allowed::OwnerAndAdmins(job)));
        }
        self.require_same_node(job, verb, false)
    }

    /// The caller's rank for an action on a job. Lifting or replacing a hold takes the rank of its
    /// maker.
    pub fn permit(self, action: Action, job: &Job) -> Result<Rank, Refusal> {
        if let Action::Signal { .. } = action {
            self.require_owner(job, action.verb())?;
        }
        let touches_hold = matches!(
            action,
            Action::Hold { .. } | Action::Release | Action::Requeue { hold: true }
        );
        let rank = match &job.hold {
            Some(hold) if touches_hold => {
                self.require(hold.rank, job, Operation::LiftHold(hold, job))?
            }
            _ => self.require(Rank::User, job, Operation::OnJob(action.verb(), job))?,
        };
        self.require_same_node(job, action.verb(), true)?;
        Ok(rank)
    }

    /// Keeps a confined caller to the jobs on their node. `starts` is for a command that could start
    /// the job anew.
    pub fn require_same_node(self, job: &Job, verb: &str, starts: bool) -> Result<(), Refusal> {
        let Some(node) = self.caller.confined_to() else { return Ok(()) };
        let is_there = match job.current_run() {
            Some(run) => run.nodes().any(|name| name == node),
            None => job.request().nodelist == [node.clone()] || !starts && job.has_run_on(node),
        };
        if is_there {
            Ok(())
        } else {
            Err(Operation::OnJob(verb, job).beyond(node, &self.caller.user))
        }
    }

    /// For a connection to the job on one of its nodes. A script with a head node starts its steps
    /// from there.
    pub fn require_access_on(self, job: &Job, node: &Name, is_step: bool) -> Result<(), Refusal> {
        let Some(own) = self.caller.confined_to() else { return Ok(()) };
        let first = job.current_run().and_then(|run| run.nodes().next());
        if own == node || (is_step && job.spec.conventions().has_head_node && first == Some(own)) {
            return Ok(());
        }
        Err(Operation::Connect(job, node).beyond(own, &self.caller.user))
    }

    /// The request, narrowed to the caller's node if they are confined to it.
    pub fn confine(self, request: Request) -> Result<Request, Refusal> {
        match self.caller.confined_to() {
            None => Ok(request),
            Some(node) if request.allows_node(node) && request.nodes == 1 => {
                Ok(Request { nodelist: vec![node.clone()], ..request })
            }
            Some(node) => Err(Operation::StartElsewhere.beyond(node, &self.caller.user)),
        }
    }

    pub fn forbid(self, operation: Operation, allowed: Allowed) -> Refusal {
        let Rights { config, caller } = self;
        let lacks_trust = !caller.trusted && (caller.owns_server || has_rank(config, &caller.user));
        operation.forbidden(config, allowed, lacks_trust)
    }
}

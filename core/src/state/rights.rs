//! Who may do what.

use super::State;
use crate::command::Caller;
use crate::job::{Job, Rank, Refusal};
use crate::prelude::*;

impl State {
    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.trusted && (caller.owns_server || self.config.admins.contains(&caller.user))
    }

    /// Whether the user has rights over other people's jobs, on a machine that is trusted with
    /// them.
    pub fn has_rank(&self, user: &Name) -> bool {
        let mut accounts = self.config.accounts.all.values();
        self.config.admins.contains(user)
            || accounts.any(|account| account.coordinators.contains(user))
    }

    /// The caller that a node says is at its keyboard, or why they may only look.
    pub fn vouched(&self, node: &Name, user: Name) -> Result<Caller, String> {
        let least = Caller::at(node.clone(), user);
        match self.config.nodes.get(node) {
            Some(rules) if rules.speaks_for.includes(&least.user) => {
                Ok(Caller { trusted: rules.trusted, is_confined: false, ..least })
            }
            Some(rules) if !rules.lists(&least.user) => {
                Err(format!("{} is not among the `users` of {node}", least.user))
            }
            _ => Ok(least),
        }
    }

    /// Keeps a confined caller to the jobs on their node. `starts` is for what could start the job
    /// anew.
    pub(super) fn require_reach(
        &self,
        caller: &Caller,
        job: &Job,
        verb: &str,
        starts: bool,
    ) -> Result<(), Refusal> {
        let Some(node) = caller.confined_to() else { return Ok(()) };
        let is_there = match job.current_run() {
            Some(run) => run.nodes().any(|name| name == node),
            None => job.request().nodelist == [node.clone()] || !starts && job.has_run_on(node),
        };
        if is_there {
            Ok(())
        } else {
            Err(beyond_reach(caller, &format!("{verb} job {}", job.label())))
        }
    }

    /// For what reaches into the job on one of its nodes. A script in Slurm's manner starts its
    /// steps from its first node.
    pub fn require_reach_on(
        &self,
        caller: &Caller,
        job: &Job,
        node: &Name,
        is_step: bool,
    ) -> Result<(), Refusal> {
        let first = job.current_run().and_then(|run| run.nodes().next());
        match caller.confined_to() {
            Some(own)
                if own != node
                    && !(is_step && job.spec.conventions().has_head_node && first == Some(own)) =>
            {
                Err(beyond_reach(caller, &format!("reach job {} on {node}", job.label())))
            }
            _ => Ok(()),
        }
    }

    /// The highest account from this one up that the caller may act for as a coordinator.
    pub(super) fn coordinated(&self, caller: &Caller, account: &str) -> Option<&Name> {
        self.config.accounts.coordinated_by(&caller.user, account).filter(|_| caller.trusted)
    }

    /// Says so if all that the caller lacks is a trusted node.
    pub(super) fn forbid(&self, caller: &Caller, what: String, who: String) -> Refusal {
        let place = if (caller.owns_server || self.has_rank(&caller.user)) && !caller.trusted {
            ", on the server or a node with `trusted = true`,"
        } else {
            ""
        };
        Refusal::Forbidden { what, who: who + place }
    }

    pub fn require_admin(&self, caller: &Caller, what: &str) -> Result<(), Refusal> {
        match self.is_admin(caller) {
            true => Ok(()),
            false => Err(self.forbid(caller, what.into(), self.admins())),
        }
    }

    /// Whether the caller is an admin, or coordinates this account or one above it.
    pub fn oversees(&self, caller: &Caller, account: &str) -> bool {
        self.is_admin(caller) || self.coordinated(caller, account).is_some()
    }

    /// The caller's rank towards a job, if it is at least `needed`.
    pub(super) fn require(
        &self,
        caller: &Caller,
        job: &Job,
        needed: Rank,
        verb: &str,
    ) -> Result<Rank, Refusal> {
        self.rank(caller, job).filter(|&rank| rank >= needed).ok_or_else(|| {
            self.forbid(caller, format!("{verb} job {}", job.label()), self.holders_of(needed, job))
        })
    }

    /// For what touches the job's own work, which is no business of a coordinator's.
    pub fn require_owner(&self, caller: &Caller, job: &Job, verb: &str) -> Result<(), Refusal> {
        if caller.user == job.spec.user || self.is_admin(caller) {
            return self.require_reach(caller, job, verb, false);
        }
        let who = format!("its owner ({}) or {}", job.spec.user, self.admins());
        Err(self.forbid(caller, format!("{verb} job {}", job.label()), who))
    }

    fn rank(&self, caller: &Caller, job: &Job) -> Option<Rank> {
        if self.is_admin(caller) {
            Some(Rank::Admin)
        } else if self.oversees(caller, &job.spec.account) {
            Some(Rank::Coordinator)
        } else {
            (caller.user == job.spec.user).then_some(Rank::User)
        }
    }

    /// Everyone with at least this rank towards the job, in words.
    pub(crate) fn holders_of(&self, rank: Rank, job: &Job) -> String {
        let keepers = self.keepers_of(&job.spec.account);
        match rank {
            Rank::User if keepers.contains(" or ") => {
                format!("its owner ({}), {keepers}", job.spec.user)
            }
            Rank::User => format!("its owner ({}) or {keepers}", job.spec.user),
            Rank::Coordinator => keepers,
            Rank::Admin => self.admins(),
        }
    }

    /// Everyone who oversees the account, in words.
    pub(super) fn keepers_of(&self, account: &str) -> String {
        let coordinators: Vec<&str> =
            self.config.accounts.coordinators(account).into_iter().map(|name| &**name).collect();
        match coordinators.is_empty() {
            true => self.admins(),
            false => format!(
                "a coordinator of {account} ({}) or {}",
                coordinators.join(", "),
                self.admins()
            ),
        }
    }

    pub(super) fn admins(&self) -> String {
        let named = self.config.admins.iter().map(|name| &**name).filter(|&name| name != "root");
        format!("an admin ({})", ["root"].into_iter().chain(named).collect::<Vec<_>>().join(", "))
    }
}

pub(super) fn beyond_reach(caller: &Caller, what: &str) -> Refusal {
    let (node, user) = (caller.node.as_deref().unwrap_or_default(), &caller.user);
    let why = format!(
        "you may not {what} from {node}, where commands reach only the jobs on {node}; do it on the \
         server, or ask an admin to add {user} to `speaks_for` under [nodes.{node}]"
    );
    Refusal::About(crate::job::Topic::Forbidden, why)
}

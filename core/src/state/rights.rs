//! Who may do what.

use super::State;
use crate::command::{Caller, Rank};
use crate::job::Job;
use crate::prelude::*;
use crate::refusal::Refusal;

impl State {
    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.trusted && (caller.owns_server || self.config.admins.contains(&caller.user))
    }

    /// The caller that a node speaks for, if the rules let it.
    pub fn vouched(&self, node: &str, user: Name) -> Result<Caller, String> {
        let rules = self.config.nodes.get(node);
        match rules.and_then(|rules| rules.users.as_ref()) {
            Some(users) if users.iter().all(|listed| **listed != *user) => {
                Err(format!("{user} is not among the `users` of {node}"))
            }
            _ => Ok(Caller {
                user,
                owns_server: false,
                trusted: rules.is_some_and(|rules| rules.trusted),
            }),
        }
    }

    /// The highest account from this one up that the caller may act for as a coordinator.
    pub(super) fn coordinated(&self, caller: &Caller, account: &str) -> Option<&Name> {
        self.config.accounts.coordinated_by(&caller.user, account).filter(|_| caller.trusted)
    }

    /// Says so if all that the caller lacks is a trusted node.
    pub(super) fn forbid(&self, caller: &Caller, what: String, who: String) -> Refusal {
        let has_rank = caller.owns_server
            || self.config.admins.contains(&caller.user)
            || self
                .config
                .accounts
                .all
                .values()
                .any(|account| account.coordinators.contains(&caller.user));
        let place = if has_rank && !caller.trusted {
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
            return Ok(());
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

//! Who may do what.

use super::State;
use crate::command::{Caller, Rank};
use crate::job::Job;
use crate::prelude::*;
use crate::refusal::Refusal;

impl State {
    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.owns_server || self.config.admins.contains(&caller.user)
    }

    pub fn require_admin(&self, caller: &Caller, what: &str) -> Result<(), Refusal> {
        match self.is_admin(caller) {
            true => Ok(()),
            false => Err(Refusal::Forbidden { what: what.into(), who: self.admins() }),
        }
    }

    /// Whether the caller is an admin, or coordinates this account or one above it.
    pub fn oversees(&self, caller: &Caller, account: &str) -> bool {
        self.is_admin(caller)
            || self.config.accounts.coordinated_by(&caller.user, account).is_some()
    }

    /// The caller's rank towards a job, if it is at least `needed`.
    pub(super) fn require(
        &self,
        caller: &Caller,
        job: &Job,
        needed: Rank,
        verb: &str,
    ) -> Result<Rank, Refusal> {
        self.rank(caller, job).filter(|&rank| rank >= needed).ok_or_else(|| Refusal::Forbidden {
            what: format!("{verb} job {}", job.label()),
            who: self.holders_of(needed, job),
        })
    }

    /// For what touches the job's own work, which is no business of a coordinator's.
    pub(super) fn require_owner(
        &self,
        caller: &Caller,
        job: &Job,
        verb: &str,
    ) -> Result<(), Refusal> {
        if caller.user == job.spec.user || self.is_admin(caller) {
            return Ok(());
        }
        let who = format!("its owner ({}) or {}", job.spec.user, self.admins());
        Err(Refusal::Forbidden { what: format!("{verb} job {}", job.label()), who })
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

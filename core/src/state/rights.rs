//! Who may do what to a job.

use super::State;
use crate::command::{Caller, Rank};
use crate::job::Job;
use crate::prelude::*;
use crate::refusal::Refusal;

impl State {
    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.owns_server || self.config.admins.iter().any(|admin| *admin == *caller.user)
    }

    pub fn require_admin(&self, caller: &Caller, what: &str) -> Result<(), Refusal> {
        match self.is_admin(caller) {
            true => Ok(()),
            false => Err(Refusal::Forbidden { what: what.into(), who: self.admins() }),
        }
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

    fn rank(&self, caller: &Caller, job: &Job) -> Option<Rank> {
        match self.is_admin(caller) {
            true => Some(Rank::Admin),
            false => (caller.user == job.spec.user).then_some(Rank::User),
        }
    }

    /// Everyone with at least this rank towards the job, in words.
    pub(crate) fn holders_of(&self, rank: Rank, job: &Job) -> String {
        match rank {
            Rank::User => format!("its owner ({}) or {}", job.spec.user, self.admins()),
            Rank::Coordinator | Rank::Admin => self.admins(),
        }
    }

    fn admins(&self) -> String {
        let named = self.config.admins.iter().map(String::as_str).filter(|&name| name != "root");
        format!("an admin ({})", ["root"].into_iter().chain(named).collect::<Vec<_>>().join(", "))
    }
}

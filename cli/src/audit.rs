//! The audit log's entries: who changed what, for whom.

use rota_core::command::Caller;
use rota_core::state::State;
use rota_core::units::Time;
use rota_core::words::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    pub time: Time,
    pub by: Name,
    /// The command's name, or `preempt`.
    pub action: String,
    /// Whose jobs or membership it concerns.
    pub users: Vec<Name>,
    pub account: Option<Name>,
    pub what: String,
    /// The node that the command came from.
    pub from: Option<Name>,
}

impl AuditEntry {
    /// People see what they did and what was done to them, coordinators what happened in their
    /// accounts, and admins all. A reload quotes the rules, which may hold a token, so even its
    /// maker sees it only with an admin's rights.
    pub fn is_visible_to(&self, caller: &Caller, state: &State) -> bool {
        (self.by == caller.user && self.action != "reload")
            || self.users.contains(&caller.user)
            || state.oversees(caller, self.account.as_deref().unwrap_or_default())
    }
}

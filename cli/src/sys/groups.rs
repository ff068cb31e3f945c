//! Unix groups, as the name service gives them. Each call can wait long on a directory, and one that
//! is down mostly answers that it knows no such name.

use std::collections::BTreeSet;
use std::ffi::CString;

use nix::unistd::{Gid, User, getgrouplist};

pub struct Group {
    gid: Gid,
    /// The members that the group itself lists. It never lists those whose primary group it is, and
    /// a directory's group often lists nobody.
    pub listed: BTreeSet<String>,
}

/// A user, and the groups that a login would give them.
pub struct Login<'a> {
    name: &'a str,
    gids: Option<Vec<Gid>>,
}

impl Group {
    /// `name` begins with its `@`.
    pub fn find(name: &str) -> Option<Group> {
        let group = nix::unistd::Group::from_name(name.strip_prefix('@')?).ok()??;
        Some(Group { gid: group.gid, listed: group.mem.into_iter().collect() })
    }

    /// `None` if the group does not list the user, and the system does not know them.
    pub fn has(&self, login: &Login) -> Option<bool> {
        if self.listed.contains(login.name) {
            return Some(true);
        }
        Some(login.gids.as_ref()?.contains(&self.gid))
    }
}

impl Login<'_> {
    pub fn of(name: &str) -> Login<'_> {
        let gids = || {
            let user = User::from_name(name).ok()??;
            getgrouplist(&CString::new(name).ok()?, user.gid).ok()
        };
        Login { name, gids: gids() }
    }
}

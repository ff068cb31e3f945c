//! Groups in lists of users, and barred users.
//!
//! A list of users has its users' names, then its `@groups`, and then those groups' members. So the
//! rest of the core only asks whether a list contains a user, and [`as_written`] gives the list
//! back without the members.

use core::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::limits::Bound;
use super::names::{NameList, Named, check_user_name, is_group};
use super::{Config, ConfigError, Source, SpeaksFor};
use crate::prelude::*;

/// The keys whose values list users.
const LIST_KEYS: [&str; 6] = ["admins", "bookers", "coordinators", "speaks_for", "user", "users"];

/// The members of each group, by the group's name with its `@`.
pub type Groups = BTreeMap<Name, BTreeSet<Name>>;

/// What the rules need to know of people, and `rota.toml` does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    pub groups: Groups,
    pub barred: BTreeSet<Name>,
}

/// A user or a group in the file.
pub struct Mention {
    pub name: Name,
    /// As `rota.toml, line 12`.
    pub place: String,
}

/// A list of users without the members of its groups.
pub(crate) fn as_written(list: &[Name]) -> &[Name] {
    list.iter().rposition(|name| is_group(name)).map_or(list, |last| &list[..=last])
}

impl Config {
    /// The lists that get their groups' members. Each one's key in the file belongs in [`LIST_KEYS`].
    fn user_lists(&mut self) -> Vec<&mut Vec<Name>> {
        let mut lists = vec![&mut self.admins, &mut self.bookers];
        lists.extend(self.bookings.iter_mut().map(|booking| &mut booking.users));
        for account in self.accounts.all.values_mut() {
            lists.extend([&mut account.users, &mut account.coordinators]);
        }
        lists.extend(self.partitions.iter_mut().flat_map(|partition| &mut partition.users));
        for node in self.nodes.values_mut() {
            lists.extend(&mut node.users);
            if let SpeaksFor::Users(users) = &mut node.speaks_for {
                lists.push(users);
            }
        }
        lists
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Puts each group's members wherever the group is named, in place of the members that it had.
    pub fn set_roster(&mut self, roster: Roster) {
        for list in self.user_lists() {
            list.truncate(as_written(list).len());
            let groups = list.iter().filter_map(|name| roster.groups.get(name));
            let members: BTreeSet<&Name> =
                groups.flatten().filter(|member| !list.contains(member)).collect();
            list.extend(members.into_iter().cloned());
        }
        self.accounts.derive(&roster.groups);
        self.derive_exceptions(&roster.groups);
        self.roster = roster;
    }

    /// The users and groups that the file itself excepts from the limit at this position.
    pub(crate) fn written_exceptions(&self, at: usize) -> impl Iterator<Item = &Name> {
        let is_written =
            move |name: &&Name| !self.derived_exceptions.contains(&(at, (*name).clone()));
        self.limits[at].except.keys().filter(is_written)
    }

    /// A user's own exception holds before a group's, and of several groups' the most generous.
    fn derive_exceptions(&mut self, groups: &Groups) {
        for (at, user) in core::mem::take(&mut self.derived_exceptions) {
            self.limits[at].except.remove(&user);
        }
        for (at, limit) in self.limits.iter_mut().enumerate() {
            let of_groups = limit.except.iter().filter(|(name, _)| is_group(name));
            let mut of_groups: Vec<(Name, Bound)> =
                of_groups.map(|(group, bound)| (group.clone(), bound.clone())).collect();
            of_groups.sort_by_key(|(_, bound)| bound.max.unwrap_or(u64::MAX));
            for (group, bound) in of_groups.iter().rev() {
                for member in groups.get(group).into_iter().flatten() {
                    if !limit.except.contains_key(member) {
                        limit.except.insert(member.clone(), bound.clone());
                        self.derived_exceptions.insert((at, member.clone()));
                    }
                }
            }
        }
    }
}

/// Reads a scenario's `[groups]`.
pub(super) fn read_groups(table: &Named<NameList>, source: &Source) -> Result<Groups, ConfigError> {
    let mut groups = Groups::new();
    for (name, list) in table {
        let name = name.get_ref();
        let members =
            groups.entry(format!("@{}", name.trim_start_matches('@')).into()).or_default();
        for member in &list.get_ref().0 {
            check_user_name(member).map_err(|why| source.error(list.span(), why))?;
            members.insert(member.as_str().into());
        }
    }
    Ok(groups)
}

impl Source {
    /// Each place where the rules name a user or a group, in the file's order.
    pub fn mentions(&self) -> Vec<Mention> {
        let mut found = Vec::new();
        find_mentions(&self.tree().unwrap_or_default(), Keys::Sections, &mut found);
        found.sort_by_key(|(_, at)| at.start);
        found.into_iter().map(|(name, at)| Mention { name, place: self.place(at) }).collect()
    }

    /// The groups that the rules name, each with its `@`.
    pub fn groups(&self) -> BTreeSet<Name> {
        let names = self.mentions().into_iter().map(|mention| mention.name);
        names.filter(|name| is_group(name)).collect()
    }

    /// The groups that the rules name and `[groups]` lacks.
    pub fn undeclared_groups(&self) -> BTreeSet<Name> {
        let tree = self.tree().unwrap_or_default();
        let declared = tree.get("groups").and_then(|groups| groups.get_ref().as_table());
        let is_declared = |group: &str| {
            declared
                .is_some_and(|table| table.contains_key(group) || table.contains_key(&group[1..]))
        };
        self.groups().into_iter().filter(|group| !is_declared(group)).collect()
    }

    /// Refuses the first group that is not known, with its line. `advice` ends the message.
    pub fn check_groups(
        &self,
        is_known: impl Fn(&Name) -> bool,
        advice: &str,
    ) -> Result<(), ConfigError> {
        let is_unknown = |mention: &Mention| is_group(&mention.name) && !is_known(&mention.name);
        let Some(Mention { name, place }) = self.mentions().into_iter().find(is_unknown) else {
            return Ok(());
        };
        Err(ConfigError { place, message: format!("there is no group `{}`{advice}", &name[1..]) })
    }

    /// A simulation asks no system, so it must be told of each group.
    pub(crate) fn check_groups_are_declared(&self) -> Result<(), ConfigError> {
        let lacking = self.undeclared_groups();
        let advice = "; a scenario says who is in it under [groups], as optics = [\"ann\"]";
        self.check_groups(|group| !lacking.contains(group), advice)
    }
}

/// What a table's keys are.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Sections,
    Users,
    Other,
}

fn find_mentions(table: &DeTable, keys: Keys, found: &mut Vec<(Name, Range<usize>)>) {
    for (key, value) in table {
        let name: &str = key.get_ref();
        let inner_keys = match (keys, name) {
            (Keys::Sections, "jobs" | "actions" | "cases" | "lesson" | "groups") => continue,
            (Keys::Sections, "users") | (Keys::Other, "except" | "partitions") => Keys::Users,
            _ => Keys::Other,
        };
        if keys == Keys::Users {
            found.push((name.into(), key.span()));
        }
        let values: &[Spanned<DeValue>] = match value.get_ref() {
            DeValue::Array(list) => list,
            _ => core::slice::from_ref(value),
        };
        for value in values {
            match value.get_ref() {
                DeValue::Table(inner) => find_mentions(inner, inner_keys, found),
                DeValue::String(text) if LIST_KEYS.contains(&name) => {
                    found.push((Name::from(&**text), value.span()))
                }
                _ => {}
            }
        }
    }
}

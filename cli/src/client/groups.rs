//! Telling a simulation or a policy's trial who is in the groups that a lab's own rules name.

use std::collections::BTreeSet;

use anyhow::Result;
use rota_core::config::{Groups, Source};
use rota_core::words::Name;
use toml_edit::{Array, DocumentMut};

use crate::sys::groups::{Group, Login};

/// As [`declare`], for trying a policy, which must work on a machine that lacks the lab's groups.
pub fn declare_or_warn(rules: &mut Source, users: &BTreeSet<Name>) {
    if let Err(why) = declare(rules, &Groups::new(), users) {
        note!("rota: warning: {why}, so it counts as empty");
    }
}

/// Adds each group that the rules name and their `[groups]` lacks. Its members are those that the
/// server has `known`, those that the system lists, and those of `users` that are in it.
pub fn declare(rules: &mut Source, known: &Groups, users: &BTreeSet<Name>) -> Result<()> {
    let lacking = rules.undeclared_groups();
    if lacking.is_empty() {
        return Ok(());
    }
    let logins: Vec<Login> = users.iter().map(|user| Login::of(user)).collect();
    let mut table = toml_edit::Table::new();
    for name in &lacking {
        let group = Group::find(name);
        if group.is_none() && !known.contains_key(name) {
            continue;
        }
        let mut members = known.get(name).cloned().unwrap_or_default();
        if let Some(group) = group {
            let inside =
                users.iter().zip(&logins).filter(|(_, login)| group.has(login) == Some(true));
            members.extend(inside.map(|(user, _)| user.clone()));
            members.extend(group.listed.iter().map(|user| user.as_str().into()));
        }
        members.retain(|user| rota_core::config::check_user_name(user).is_ok());
        table.insert(&name[1..], Array::from_iter(members.iter().map(|user| &**user)).into());
    }
    let mut document = DocumentMut::new();
    document.insert("groups", table.into());
    rules.overlay("the system's groups", &document.to_string());
    let unknown = rules.undeclared_groups();
    Ok(rules
        .check_groups(|group| !unknown.contains(group), " on this machine or under [groups]")?)
}

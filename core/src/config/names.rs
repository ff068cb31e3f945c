//! Tables that have names, and references to them.

use toml::Spanned;

use super::value::OneOrMany;
use super::{ConfigError, Source};
use crate::prelude::*;
use crate::words::suggestion;

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;
pub(super) type NameList = Spanned<OneOrMany<String>>;

/// Checks the name of a cluster, account, partition or QOS.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.@+:".contains(c);
    if !name.starts_with(char::is_alphanumeric) || name.len() > 64 || !name.chars().all(allowed) {
        return Err(format!(
            "`{name}` cannot be a name; use up to 64 letters, digits or any of `-_.@+:`"
        ));
    }
    Ok(())
}

pub fn check_user_name(name: &str) -> Result<(), String> {
    let odd = |c: char| c.is_control() || c.is_whitespace() || c == ',';
    if is_group(name) {
        return Err(format!("`{name}` is a group, and a user's name is needed here"));
    }
    if name.is_empty() || name.len() > 256 || name.contains(odd) {
        return Err(format!("`{name}` is not one user's name; list users as [\"ann\", \"bo\"]"));
    }
    Ok(())
}

/// Whether an entry in a list of users stands for a unix group.
pub fn is_group(name: &str) -> bool {
    name.starts_with('@')
}

/// A directory's groups can have spaces in their names, as "domain users" has.
pub fn check_user_or_group(name: &str) -> Result<(), String> {
    let Some(group) = name.strip_prefix('@') else { return check_user_name(name) };
    let odd = |c: char| c.is_control() || c == ',' || c == ':';
    let is_trimmed = group.trim().trim_start_matches('@') == group;
    if group.is_empty() || group.len() > 256 || group.contains(odd) || !is_trimmed {
        return Err(format!("`{name}` is not one group's name; write it as \"@optics\""));
    }
    Ok(())
}

pub(super) fn in_file_order<T>(tables: &Named<T>) -> Vec<(&Spanned<String>, &T)> {
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    tables
}

/// The declared names of one kind of thing, against which references are checked.
pub(super) struct Known<'a> {
    kind: &'static str,
    names: BTreeSet<&'a str>,
    source: &'a Source,
}

impl<'a> Known<'a> {
    /// `implicit` exists whether or not it has a table.
    pub fn new<T>(
        kind: &'static str,
        tables: &'a Named<T>,
        implicit: Option<&'a str>,
        source: &'a Source,
    ) -> Result<Known<'a>, ConfigError> {
        for name in tables.keys() {
            check_name(name.get_ref()).map_err(|why| source.error(name.span(), why))?;
        }
        let names = tables.keys().map(|name| name.get_ref().as_str()).chain(implicit).collect();
        Ok(Known { kind, names, source })
    }

    pub fn one(&self, name: &Spanned<String>) -> Result<Name, ConfigError> {
        self.resolve(name.get_ref(), name.span())
    }

    pub fn all(&self, list: Option<&NameList>) -> Result<Vec<Name>, ConfigError> {
        let Some(list) = list else { return Ok(Vec::new()) };
        list.get_ref().0.iter().map(|name| self.resolve(name, list.span())).collect()
    }

    fn resolve(&self, name: &str, at: core::ops::Range<usize>) -> Result<Name, ConfigError> {
        if self.names.contains(name) {
            return Ok(name.into());
        }
        let nearest = suggestion(name, self.names.iter().copied());
        Err(self.source.error(at, format!("there is no {} `{name}`{nearest}", self.kind)))
    }
}

/// Reads a list of users and groups. Its groups get their members if `Config::user_lists` has it.
pub(super) fn users(list: Option<&NameList>, source: &Source) -> Result<Vec<Name>, ConfigError> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let checked = |name: &String| check_user_or_group(name).map(|()| name.as_str().into());
    let names: Result<Vec<Name>, _> = list.get_ref().0.iter().map(checked).collect();
    let mut names = names.map_err(|why| source.error(list.span(), why))?;
    names.sort_by_key(|name| is_group(name));
    Ok(names)
}

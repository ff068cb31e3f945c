//! The `[policy]` table.

use toml::Spanned;

use super::names::{self, Known, NameList};
use super::value::{Lapse, OneOrMany, Text, given};
use super::{ConfigError, Source};
use crate::prelude::*;
use crate::units::{Mib, Span};
use crate::words::worded_enum;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyRules {
    pub scripts: BTreeMap<Role, ScriptSource>,
    pub(crate) canary_users: Vec<Name>,
    pub(crate) canary_accounts: Vec<Name>,
    pub on_error: OnError,
    pub(crate) spelling: Spelling,
    pub allow: Allow,
    pub limits: PolicyLimits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptSource {
    pub place: String,
    pub text: ScriptText,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScriptText {
    /// A path, and the file that it is relative to.
    File {
        path: String,
        beside: String,
    },
    Inline(String),
}

/// What `io` and `os` may reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allow {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub run: Vec<String>,
    pub env: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyLimits {
    pub instructions: u64,
    pub memory_mib: u64,
    pub millis: u64,
}

worded_enum!(Role { Main = "script", Canary = "canary", Shadow = "shadow" });
worded_enum!(OnError { Refuse = "refuse", Accept = "accept" });
worded_enum!(Spelling { Colon = "gres:gpu", Slash = "gres/gpu", Bare = "gpu" });

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct PolicyTable {
    script: Option<Spanned<String>>,
    source: Option<Spanned<String>>,
    shadow: Option<Spanned<String>>,
    canary: Option<CanaryTable>,
    on_error: Option<Text<OnError>>,
    gres_spelling: Option<Text<Spelling>>,
    #[serde(default)]
    allow: AllowTable,
    instructions: Option<Spanned<u64>>,
    memory: Option<Spanned<Text<Mib>>>,
    time: Option<Spanned<Lapse>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as { script = \"new.lua\", users = [\"ann\"] }")]
struct CanaryTable {
    script: Spanned<String>,
    users: Option<NameList>,
    accounts: Option<NameList>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct AllowTable {
    read: Option<NameList>,
    write: Option<NameList>,
    #[serde(default)]
    run: OneOrMany<String>,
    #[serde(default)]
    env: OneOrMany<String>,
}

impl PolicyTable {
    pub fn rules(&self, accounts: &Known, source: &Source) -> Result<PolicyRules, ConfigError> {
        if let (Some(_), Some(second)) = (&self.script, &self.source) {
            return Err(
                source.error(second.span(), "[policy] takes `script` or `source`, not both")
            );
        }
        let canary = self.canary.as_ref();
        let canary_users = names::users(canary.and_then(|table| table.users.as_ref()), source)?;
        let canary_accounts = accounts.all(canary.and_then(|table| table.accounts.as_ref()))?;
        if let Some(table) =
            canary.filter(|_| canary_users.is_empty() && canary_accounts.is_empty())
        {
            return Err(source.error(table.script.span(), "a canary needs `users` or `accounts`"));
        }
        let files = [
            (Role::Main, self.script.as_ref()),
            (Role::Canary, canary.map(|table| &table.script)),
            (Role::Shadow, self.shadow.as_ref()),
        ];
        let files = files.into_iter().filter_map(|(role, path)| {
            let (path, at) = (path?.get_ref().clone(), path?.span());
            Some((role, at.clone(), ScriptText::File { path, beside: source.file_at(at) }))
        });
        let inline = self
            .source
            .iter()
            .map(|text| (Role::Main, text.span(), ScriptText::Inline(text.get_ref().clone())));
        let scripts = files
            .chain(inline)
            .map(|(role, at, text)| (role, ScriptSource { place: source.place(at), text }));
        Ok(PolicyRules {
            scripts: scripts.collect(),
            canary_users,
            canary_accounts,
            on_error: given(self.on_error).unwrap_or(OnError::Refuse),
            spelling: given(self.gres_spelling).unwrap_or(Spelling::Colon),
            allow: Allow {
                read: paths(self.allow.read.as_ref(), source)?,
                write: paths(self.allow.write.as_ref(), source)?,
                run: self.allow.run.0.clone(),
                env: self.allow.env.0.clone(),
            },
            limits: self.limits(source)?,
        })
    }

    fn limits(&self, source: &Source) -> Result<PolicyLimits, ConfigError> {
        let within = |given: Option<(u64, core::ops::Range<usize>)>,
                      [least, usual, most]: [u64; 3],
                      words: &str| match given {
            Some((value, at)) if !(least..=most).contains(&value) => Err(source.error(at, words)),
            _ => Ok(given.map_or(usual, |(value, _)| value)),
        };
        Ok(PolicyLimits {
            instructions: within(
                self.instructions.as_ref().map(|count| (*count.get_ref(), count.span())),
                [10_000, 2_000_000, 1_000_000_000],
                "`instructions` lies between 10,000 and 1,000,000,000",
            )?,
            memory_mib: within(
                self.memory.as_ref().map(|size| (size.get_ref().0.0, size.span())),
                [8, 32, 1024],
                "`memory` lies between 8M and 1G",
            )?,
            millis: within(
                self.time.as_ref().map(|time| (time.get_ref().span().0, time.span())),
                [10, 700, Span::from_secs(20).0],
                "`time` lies between 10ms and 20s",
            )?,
        })
    }
}

fn paths(list: Option<&NameList>, source: &Source) -> Result<Vec<String>, ConfigError> {
    let Some(list) = list else { return Ok(Vec::new()) };
    match list.get_ref().0.iter().find(|path| !path.starts_with('/')) {
        Some(path) => {
            Err(source.error(list.span(), format!("`{path}` must be a whole path, from /")))
        }
        None => Ok(list.get_ref().0.clone()),
    }
}

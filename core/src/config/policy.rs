//! The `[policy]` table.

use core::ops::RangeInclusive;

use toml::Spanned;

use super::names::{self, Known, NameList};
use super::value::{OneOrMany, SpanText, Text, given};
use super::{ConfigError, Source};
use crate::prelude::*;
use crate::units::Mib;
use crate::words::worded_enum;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyRules {
    pub scripts: BTreeMap<Role, ScriptSource>,
    pub(crate) canary_users: Vec<Name>,
    pub(crate) canary_accounts: Vec<Name>,
    pub on_error: OnError,
    pub(crate) spelling: GresSpelling,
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

/// The paths, commands and variables that a script's `io` and `os` may reach.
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

worded_enum! {
    /// The main script decides; a canary decides for some users; a shadow is only compared.
    Role { Main = "script", Canary = "canary", Shadow = "shadow" }
}
worded_enum!(OnError { Refuse = "refuse", Accept = "accept" });
worded_enum! {
    /// How GPUs are written in `tres_per_node`, which differs between Slurm's releases.
    GresSpelling { Colon = "gres:gpu", Slash = "gres/gpu", Bare = "gpu" }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct PolicyTable {
    script: Option<Spanned<String>>,
    source: Option<Spanned<String>>,
    shadow: Option<Spanned<String>>,
    canary: Option<CanaryTable>,
    on_error: Option<Text<OnError>>,
    gres_spelling: Option<Text<GresSpelling>>,
    #[serde(default)]
    allow: AllowTable,
    instructions: Option<Spanned<u64>>,
    memory: Option<Spanned<Text<Mib>>>,
    time: Option<Spanned<SpanText>>,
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
            let why = "[policy] takes `script` or `source`, not both";
            return Err(source.error(second.span(), why));
        }
        let canary = self.canary.as_ref();
        let canary_users = names::users(canary.and_then(|table| table.users.as_ref()), source)?;
        let canary_accounts = accounts.all(canary.and_then(|table| table.accounts.as_ref()))?;
        if let Some(table) = canary
            && canary_users.is_empty()
            && canary_accounts.is_empty()
        {
            return Err(source.error(table.script.span(), "a canary needs `users` or `accounts`"));
        }
        let files = [
            (Role::Main, self.script.as_ref()),
            (Role::Canary, canary.map(|table| &table.script)),
            (Role::Shadow, self.shadow.as_ref()),
        ];
        let mut scripts = BTreeMap::new();
        for (role, path) in files {
            let Some(path) = path else { continue };
            let beside = source.file_at(path.span());
            let text = ScriptText::File { path: path.get_ref().clone(), beside };
            scripts.insert(role, ScriptSource { place: source.place(path.span()), text });
        }
        if let Some(inline) = &self.source {
            let text = ScriptText::Inline(inline.get_ref().clone());
            scripts.insert(Role::Main, ScriptSource { place: source.place(inline.span()), text });
        }
        Ok(PolicyRules {
            scripts,
            canary_users,
            canary_accounts,
            on_error: given(self.on_error).unwrap_or(OnError::Refuse),
            spelling: given(self.gres_spelling).unwrap_or(GresSpelling::Colon),
            allow: Allow {
                read: source.convert(&self.allow.read, whole_paths)?.unwrap_or_default(),
                write: source.convert(&self.allow.write, whole_paths)?.unwrap_or_default(),
                run: self.allow.run.0.clone(),
                env: self.allow.env.0.clone(),
            },
            limits: self.limits(source)?,
        })
    }

    fn limits(&self, source: &Source) -> Result<PolicyLimits, ConfigError> {
        let within = |value: u64, range: RangeInclusive<u64>, why: &'static str| {
            if range.contains(&value) { Ok(value) } else { Err(why) }
        };
        let instructions = source.convert(&self.instructions, |&count| {
            let why = "`instructions` lies between 10,000 and 1,000,000,000";
            within(count, 10_000..=1_000_000_000, why)
        })?;
        let memory_mib = source.convert(&self.memory, |&Text(Mib(size))| {
            within(size, 8..=1024, "`memory` lies between 8M and 1G")
        })?;
        let millis = source.convert(&self.time, |time| {
            within(time.span().0, 10..=20_000, "`time` lies between 10ms and 20s")
        })?;
        Ok(PolicyLimits {
            instructions: instructions.unwrap_or(2_000_000),
            memory_mib: memory_mib.unwrap_or(32),
            millis: millis.unwrap_or(700),
        })
    }
}

fn whole_paths(OneOrMany(paths): &OneOrMany<String>) -> Result<Vec<String>, String> {
    match paths.iter().find(|path| !path.starts_with('/')) {
        Some(path) => Err(format!("`{path}` must be a whole path, from /")),
        None => Ok(paths.clone()),
    }
}

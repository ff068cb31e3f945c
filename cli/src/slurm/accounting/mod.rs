//! `sacctmgr`. Its changes are made in `rota.toml`, all or none. The account `root` stands for the cluster.

mod change;
mod limits;
mod show;

use std::ffi::OsString;

use anyhow::Result;
use rota_core::config::DEFAULT_ACCOUNT;
use rota_core::view::{AccountView, LabView};
use rota_core::words::Name;

use super::bare_fault;
use super::scontrol::keyword;
use crate::client::Client;

const OPTIONS: &str =
    "associations/s immediate/i noheader/n parsable/p parsable2/P quiet/Q readonly/r help/h";
const VERBS: [&str; 8] = ["show", "list", "add", "create", "modify", "update", "delete", "remove"];
const ENTITIES: [&str; 6] =
    ["accounts", "associations", "users", "qos", "coordinators", "clusters"];
const ROOT: &str = "root";

/// `Key=a,b`, `Key+=a` or `Key-=a`.
#[derive(Clone)]
struct Setting {
    /// In lower case.
    key: String,
    sign: Option<char>,
    value: String,
}

struct Command {
    entity: &'static str,
    /// The words before `set`, with those that stand alone as `name=`; and those after it.
    conditions: Vec<Setting>,
    settings: Vec<Setting>,
    /// As `withassoc`, in lower case.
    flags: Vec<String>,
}

impl Command {
    fn new(entity: &'static str, words: &[String]) -> Command {
        let (mut command, mut is_setting) = (
            Command { entity, conditions: Vec::new(), settings: Vec::new(), flags: Vec::new() },
            false,
        );
        for word in words {
            let (lower, (key, value)) =
                (word.to_ascii_lowercase(), word.split_once('=').unwrap_or(("name", word)));
            let sign = key.chars().last().filter(|c| "+-".contains(*c));
            let setting = Setting {
                key: key.trim_end_matches(['+', '-']).to_ascii_lowercase(),
                sign,
                value: value.trim_matches(['"', '\'']).into(),
            };
            match &*lower {
                "set" | "where" => is_setting = lower == "set",
                _ if lower == "tree"
                    || ["withassoc", "withcoord", "withdeleted"]
                        .iter()
                        .any(|flag| lower.starts_with(flag)) =>
                {
                    command.flags.push(lower)
                }
                _ if is_setting => command.settings.push(setting),
                _ => command.conditions.push(setting),
            }
        }
        command
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given.starts_with(flag))
    }

    /// The values of a condition, whose key may be in the plural. The entity's own is `name` too.
    fn values(&self, key: &str) -> Option<Vec<&str>> {
        let is_own = self.entity.starts_with(key) || self.entity == "coordinators" && key == "user";
        let is_it = |given: &&Setting| {
            [given.key.as_str(), given.key.trim_end_matches('s')]
                .iter()
                .any(|given| *given == key || is_own && *given == "name")
        };
        let mut found = self.conditions.iter().filter(is_it).peekable();
        found.peek().is_some().then(|| {
            found
                .flat_map(|given| given.value.split(','))
                .filter(|value| !value.is_empty())
                .collect()
        })
    }

    fn allows(&self, key: &str, value: &str) -> bool {
        self.values(key).is_none_or(|values| values.contains(&value))
    }
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, words)) = super::parse("sacctmgr", OPTIONS, words)? else { return Ok(0) };
    let [verb, entity, rest @ ..] = &words[..] else {
        return Err(bare_fault("give a command and an entity, as in `sacctmgr show assoc`"));
    };
    let verb = keyword(verb, &VERBS).ok_or_else(|| {
        bare_fault(format!(
            "invalid keyword: {verb}\nRota's sacctmgr has add, modify, delete and show"
        ))
    })?;
    let entity =
        keyword(if entity == "acct" { "account" } else { entity }, &ENTITIES).ok_or_else(|| {
            bare_fault(format!(
                "No valid entity in {verb} command\nRota's sacctmgr has {}",
                ENTITIES.join(", ")
            ))
        })?;
    let (client, command) = (Client::find()?, Command::new(entity, rest));
    let lab = super::lab(&client)?;
    match verb {
        "show" | "list" => show::main(&lab, &command, &parsed).map(|()| 0),
        _ if parsed.has("readonly") => Err(bare_fault("Can't run this command in readonly mode.")),
        _ => change::main(&client, &lab, (verb, &command), &parsed),
    }
}

/// Rota's own `default` is left out while nothing is said of it and nobody has used it.
pub(super) fn accounts(lab: &LabView) -> impl Iterator<Item = &AccountView> {
    let is_in_use = move |account: &AccountView| {
        !account.users.is_empty()
            || !account.limits.is_empty()
            || lab.accounts.iter().any(|other| other.parent.as_ref() == Some(&account.name))
            || !lab.default_accounts.contains_key(&*super::own_name())
    };
    lab.accounts
        .iter()
        .filter(move |account| &*account.name != DEFAULT_ACCOUNT || is_in_use(account))
}

pub(super) fn default_account(lab: &LabView, user: &str) -> Name {
    lab.default_accounts.get(user).cloned().unwrap_or(DEFAULT_ACCOUNT.into())
}

fn scope_of(account: &str) -> String {
    if account == ROOT { "cluster".into() } else { format!("account {account}") }
}

//! `sacctmgr`. Its changes are made in `rota.toml`, all or none.
//! The account `root` stands for the cluster.

mod change;
mod echo;
mod limits;
mod show;

pub use show::limit;

use std::ffi::OsString;

use anyhow::Result;
use rota_core::config::{ANY_PARTITION, DEFAULT_ACCOUNT};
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
    /// The key in lower case.
    key: String,
    sign: Option<char>,
    value: String,
}

/// What follows the verb, as in `user ann where account=optics set maxjobs=2`.
struct Statement {
    entity: &'static str,
    /// The words before `set`, with those that stand alone as `name=`; and those after it.
    conditions: Vec<Setting>,
    settings: Vec<Setting>,
    /// Words such as `withassoc`, in lower case.
    flags: Vec<String>,
}

impl Statement {
    fn new(entity: &'static str, words: &[String]) -> Statement {
        let mut statement =
            Statement { entity, conditions: Vec::new(), settings: Vec::new(), flags: Vec::new() };
        let mut is_setting = false;
        for word in words {
            let lower = word.to_ascii_lowercase();
            let (key, value) = word.split_once('=').unwrap_or(("name", word));
            let sign = key.chars().last().filter(|c| "+-".contains(*c));
            let setting = Setting {
                key: key.trim_end_matches(['+', '-']).to_ascii_lowercase(),
                sign,
                value: value.trim_matches(['"', '\'']).into(),
            };
            let flags = ["withassoc", "withcoord", "withdeleted"];
            let is_flag = lower == "tree" || flags.iter().any(|flag| lower.starts_with(flag));
            match &*lower {
                "set" | "where" => is_setting = lower == "set",
                _ if is_flag => statement.flags.push(lower),
                _ if is_setting => statement.settings.push(setting),
                _ => statement.conditions.push(setting),
            }
        }
        statement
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
        found.peek()?;
        let values = found.flat_map(|given| given.value.split(','));
        Some(values.filter(|value| !value.is_empty()).collect())
    }

    fn allows(&self, key: &str, value: &str) -> bool {
        self.values(key).is_none_or(|values| values.contains(&value))
    }

    /// `partition=""` chooses the associations that have none.
    fn allows_partition(&self, name: &str) -> bool {
        let is_chosen =
            |names: Vec<&str>| names.contains(&name) || names.is_empty() && name == ANY_PARTITION;
        self.values("partition").is_none_or(is_chosen)
    }
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, words)) = super::parse("sacctmgr", OPTIONS, words)? else { return Ok(0) };
    let [verb, entity, rest @ ..] = &words[..] else {
        return Err(bare_fault("give a command and an entity, as in `sacctmgr show assoc`"));
    };
    let Some(verb) = keyword(verb, &VERBS) else {
        let known = "add, modify, delete and show";
        return Err(bare_fault(format!("invalid keyword: {verb}\nRota's sacctmgr has {known}")));
    };
    let Some(entity) = keyword(if entity == "acct" { "account" } else { entity }, &ENTITIES) else {
        let known = ENTITIES.join(", ");
        let why = format!("No valid entity in {verb} command\nRota's sacctmgr has {known}");
        return Err(bare_fault(why));
    };
    let client = Client::find()?;
    let statement = Statement::new(entity, rest);
    let lab = client.lab()?;
    match verb {
        "show" | "list" => show::main(&lab, &statement, &parsed).map(|()| 0),
        _ if parsed.has("readonly") => Err(bare_fault("Can't run this command in readonly mode.")),
        _ => change::main(&client, &lab, verb, &statement, &parsed),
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

/// The partition of each of a member's associations in the account.
fn partitions_of<'a>(lab: &'a LabView, account: &str, user: &str) -> Vec<&'a str> {
    match lab.member_partitions.get(account).and_then(|members| members.get(user)) {
        Some(names) => names.iter().map(|name| &**name).collect(),
        None => vec![ANY_PARTITION],
    }
}

fn scope_of(account: &str) -> String {
    if account == ROOT { "cluster".into() } else { format!("account {account}") }
}

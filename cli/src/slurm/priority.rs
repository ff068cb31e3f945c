//! `sshare` and `sprio`. Rota orders by turns and has no weighted priority, so the figures only rank.

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::slurm::Column;
use rota_core::view::LabView;
use rota_core::words::Name;

use super::fault;
use super::jobs::{self, JobRow};
use super::output::{AccountingTable, print_columns};
use super::squeue::{invalid_format, selector};
use crate::client::Client;

const SHARE_OPTIONS: &str = "accounts/A= all/a clusters/M= format/o= long/l noheader/n parsable/p parsable2/P users/u= Users/U help/h";
const SHARE_FIELDS: &str = "Account:-20 User:10 RawShares:10 NormShares:11 RawUsage:11 NormUsage:11 EffectvUsage:13 FairShare:10 LevelFS:10 Cluster:10 Partition:12 GrpTRESMins:30 TRESRunMins:30";
const PRIORITY_OPTIONS: &str = "clusters/M= format/o= jobs/j= local long/l noheader/h partition/p= user/u= users>user= weights/w";

#[derive(Default)]
struct ShareRow {
    depth: usize,
    account: Name,
    user: Option<Name>,
    shares: u32,
    used: u64,
    /// This row's part of all the shares among its siblings, and of their use.
    of_shares: f64,
    of_use: f64,
}

fn share_rows(lab: &LabView, parent: Option<&Name>, depth: usize) -> Vec<ShareRow> {
    let own = super::own_name();
    let mut users: BTreeSet<Name> = BTreeSet::new();
    if let Some(account) = lab.accounts.iter().find(|account| Some(&account.name) == parent) {
        users.extend(
            account.users.iter().filter(|user| !rota_core::config::is_group(user)).cloned(),
        );
    }
    let uses = lab.uses.keys().filter(|(account, _)| Some(account) == parent);
    users.extend(uses.filter_map(|(_, user)| user.clone()));
    if parent == Some(&super::accounting::default_account(lab, &own)) {
        users.insert(own.into());
    }
    let row = |account: &Name, user: Option<Name>, shares| ShareRow {
        depth,
        used: lab.uses.get(&(account.clone(), user.clone())).copied().unwrap_or(0),
        account: account.clone(),
        user,
        shares,
        ..ShareRow::default()
    };
    let below = super::accounting::accounts(lab)
        .filter(|account| account.parent.as_ref() == parent)
        .map(|account| row(&account.name, None, account.shares));
    let members = users.into_iter().filter_map(|user| Some(row(parent?, Some(user), 1)));
    let siblings: Vec<ShareRow> = members.chain(below).collect();
    let shares: f64 = siblings.iter().map(|row| f64::from(row.shares)).sum();
    let used: f64 = siblings.iter().map(|row| row.used as f64).sum();
    let mut rows = Vec::new();
    for mut row in siblings {
        row.of_shares = f64::from(row.shares) / shares;
        row.of_use = row.used as f64 / used.max(1.0);
        let children = match row.user {
            Some(_) => Vec::new(),
            None => share_rows(lab, Some(&row.account), depth + 1),
        };
        rows.push(row);
        rows.extend(children);
    }
    rows
}

pub fn sshare(words: &[OsString]) -> Result<u8> {
    let Some((parsed, _)) = super::parse("sshare", SHARE_OPTIONS, words)? else { return Ok(0) };
    let usual = if parsed.has("long") {
        "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"
    } else {
        "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
    };
    let table = AccountingTable::new(parsed.last("format").unwrap_or(usual), SHARE_FIELDS, &parsed)
        .map_err(|name| fault(format!("Invalid field requested: \"{name}\"")))?;
    let lab = Client::find()?.lab()?;
    let mut all = share_rows(&lab, None, 1);
    let total = all.iter().filter(|row| row.depth == 1).map(|row| row.used).sum();
    let root = ShareRow { account: "root".into(), used: total, of_use: 1.0, ..ShareRow::default() };
    all.insert(0, root);
    let users = parsed.list("users").map_or_else(|| vec![super::own_name()], super::user_names);
    let is_shown = |row: &&ShareRow| {
        parsed.list("accounts").is_none_or(|names| names.contains(&&*row.account))
            && row.user.as_ref().map_or(!parsed.has("Users"), |user| {
                parsed.has("all") || users.iter().any(|name| **name == **user)
            })
    };
    let least_depth = all.iter().filter(is_shown).map(|row| row.depth).min().unwrap_or(0);
    table.print(all.iter().filter(is_shown), |row, field| match field {
        "account" => format!("{}{}", " ".repeat(row.depth - least_depth), row.account),
        "user" => row.user.as_deref().unwrap_or_default().into(),
        "rawshares" if row.depth > 0 => row.shares.to_string(),
        "normshares" => format!("{:.6}", row.of_shares),
        "rawusage" => row.used.to_string(),
        "normusage" if row.depth > 0 => format!("{:.6}", row.used as f64 / total.max(1) as f64),
        "effectvusage" => format!("{:.6}", row.of_use),
        "fairshare" if row.user.is_some() => {
            format!("{:.6}", (-row.of_use / row.of_shares).exp2())
        }
        "levelfs" if row.depth > 0 => format!("{:.6}", row.of_shares / row.of_use),
        "grptresmins" => super::accounting::limit(&lab, &row.account, row.user.as_deref(), field),
        "cluster" => lab.name.to_string(),
        _ => String::new(),
    })?;
    Ok(0)
}

pub fn sprio(words: &[OsString]) -> Result<u8> {
    const HEADINGS: &str = "i:JOBID r:PARTITION u:USER Y:PRIORITY S:SITE A:AGE B:ASSOC F:FAIRSHARE J:JOBSIZE P:PARTITION Q:QOS N:NICE T:TRES n:QOSNAME o:ACCOUNT";
    let Some((parsed, _)) = super::parse("sprio", PRIORITY_OPTIONS, words)? else { return Ok(0) };
    if parsed.has("weights") {
        bail!(fault("Rota has no weights: jobs go by tier, then QOS, then fair share"));
    }
    let usual = if parsed.has("long") {
        "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T"
    } else {
        "%.15i %9r %.10Y %.10S %.10A %.10F %.10Q"
    };
    let columns = Column::by_letters(parsed.last("format").unwrap_or(usual))
        .map_err(|why| invalid_format(&why))?;
    let heading = |column: &Column| {
        HEADINGS
            .split(' ')
            .find_map(|entry| entry.strip_prefix(&column.field)?.strip_prefix(':'))
            .or(column.field.is_empty().then_some(""))
    };
    let headings: Vec<&str> = columns
        .iter()
        .map(|column| heading(column).ok_or(invalid_format(&column.field)))
        .collect::<Result<_, _>>()?;
    let selects = selector(&parsed)?;
    let client = Client::find()?;
    let mut rows = jobs::rows(&client, jobs::current(&client, false)?, false);
    rows.retain(|row| {
        row.has_turn()
            && selects(&row.job)
            && parsed.list("jobs").is_none_or(|ids| ids.contains(&&*row.raw_id().to_string()))
    });
    let cell = |row: &JobRow, at: usize| match &*columns[at].field {
        "i" => row.raw_id().to_string(),
        "r" => jobs::partition(&row.job),
        "u" => row.job.spec.user.to_string(),
        "n" => row.job.spec.qos.to_string(),
        "o" => row.job.spec.account.to_string(),
        "N" => row.job.spec.nice.unwrap_or(0).to_string(),
        "Y" | "F" => row.priority().to_string(),
        "" | "T" => String::new(),
        _ => "0".into(),
    };
    print_columns(&columns, &parsed, |at| headings[at], rows, cell)?;
    Ok(0)
}

//! `sshare` and `sprio`. Rota orders by turns and has no weighted priority, so the figures only rank.

use std::ffi::OsString;

use anyhow::Result;
use rota_core::slurm::{Column, Fault};
use rota_core::view::LabView;
use rota_core::words::Name;

use super::Sheet;
use super::facts::{self, Facts};
use crate::client::Client;

const SHARE_OPTIONS: &str = "accounts/A= all/a clusters/M= format/o= long/l noheader/n parsable/p parsable2/P users/u= Users/U help/h";
const SHARE_FIELDS: &str = "Account:-20 User:10 RawShares:10 NormShares:11 RawUsage:11 NormUsage:11 EffectvUsage:13 FairShare:10 LevelFS:10 Cluster:10 Partition:12 GrpTRESMins:30 TRESRunMins:30";
const PRIORITY_OPTIONS: &str = "clusters/M= format/o= jobs/j= local long/l noheader/h partition/p= user/u= users>user= weights/w";

struct Party {
    depth: usize,
    account: Name,
    user: Option<Name>,
    shares: u32,
    used: u64,
    /// Its part of its siblings' shares, and of their use.
    of_shares: f64,
    of_use: f64,
}

fn parties(lab: &LabView, parent: Option<&Name>, depth: usize) -> Vec<Party> {
    let own = super::own_name();
    let mut users: Vec<Name> = lab
        .accounts
        .iter()
        .filter(|account| Some(&account.name) == parent)
        .flat_map(|account| account.users.clone())
        .collect();
    users.extend(
        lab.uses
            .keys()
            .filter(|(account, _)| Some(account) == parent)
            .filter_map(|(_, user)| user.clone()),
    );
    users.extend(
        (parent == Some(&super::accounting::default_account(lab, &own))).then(|| own.into()),
    );
    users.sort();
    users.dedup();
    let party = |account: &Name, user: Option<Name>, shares| Party {
        depth,
        used: lab.uses.get(&(account.clone(), user.clone())).copied().unwrap_or(0),
        account: account.clone(),
        user,
        shares,
        of_shares: 0.0,
        of_use: 0.0,
    };
    let below = super::accounting::accounts(lab)
        .filter(|account| account.parent.as_ref() == parent)
        .map(|account| party(&account.name, None, account.shares));
    let siblings: Vec<Party> = users
        .into_iter()
        .filter_map(|user| Some(party(parent?, Some(user), 1)))
        .chain(below)
        .collect();
    let (shares, used) = siblings.iter().fold((0.0, 0.0), |(shares, used), party| {
        (shares + f64::from(party.shares), used + party.used as f64)
    });
    let with_children = siblings.into_iter().flat_map(|party| {
        let children = if party.user.is_none() {
            parties(lab, Some(&party.account), depth + 1)
        } else {
            Vec::new()
        };
        [Party {
            of_shares: f64::from(party.shares) / shares,
            of_use: party.used as f64 / f64::max(used, 1.0),
            ..party
        }]
        .into_iter()
        .chain(children)
    });
    with_children.collect()
}

pub fn sshare(words: &[OsString]) -> Result<u8> {
    let Some((parsed, _)) = super::parse("sshare", SHARE_OPTIONS, words)? else { return Ok(0) };
    let usual = if parsed.has("long") {
        "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"
    } else {
        "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
    };
    let sheet = Sheet::new(parsed.last("format").unwrap_or(usual), SHARE_FIELDS, &parsed)
        .map_err(|name| Fault::new(1, format!("Invalid field requested: \"{name}\"")))?;
    let client = Client::find()?;
    super::check_clusters(&client, &parsed)?;
    let lab = super::lab(&client)?;
    let mut all = parties(&lab, None, 1);
    let total = all.iter().filter(|party| party.depth == 1).map(|party| party.used).sum();
    all.insert(
        0,
        Party {
            depth: 0,
            account: "root".into(),
            user: None,
            shares: 0,
            used: total,
            of_shares: 0.0,
            of_use: 1.0,
        },
    );
    let users = parsed.list("users").map_or_else(|| vec![super::own_name()], super::user_names);
    let is_shown = |party: &&Party| {
        parsed.list("accounts").is_none_or(|names| names.contains(&&*party.account))
            && party.user.as_ref().map_or(!parsed.has("Users"), |user| {
                parsed.has("all") || users.iter().any(|name| **name == **user)
            })
    };
    let least_depth = all.iter().filter(is_shown).map(|party| party.depth).min().unwrap_or(0);
    sheet.print(all.iter().filter(is_shown), |party, field| match field {
        "account" => format!("{}{}", " ".repeat(party.depth - least_depth), party.account),
        "user" => party.user.as_deref().unwrap_or_default().into(),
        "rawshares" if party.depth > 0 => party.shares.to_string(),
        "normshares" => format!("{:.6}", party.of_shares),
        "rawusage" => party.used.to_string(),
        "normusage" if party.depth > 0 => format!("{:.6}", party.used as f64 / total.max(1) as f64),
        "effectvusage" => format!("{:.6}", party.of_use),
        "fairshare" if party.user.is_some() => {
            format!("{:.6}", (-party.of_use / party.of_shares).exp2())
        }
        "levelfs" if party.depth > 0 => format!("{:.6}", party.of_shares / party.of_use),
        "cluster" => lab.name.to_string(),
        _ => String::new(),
    })?;
    Ok(0)
}

pub fn sprio(words: &[OsString]) -> Result<u8> {
    const HEADINGS: &str = "i:JOBID r:PARTITION u:USER Y:PRIORITY S:SITE A:AGE B:ASSOC F:FAIRSHARE J:JOBSIZE P:PARTITION Q:QOS N:NICE T:TRES n:QOSNAME o:ACCOUNT";
    let Some((parsed, _)) = super::parse("sprio", PRIORITY_OPTIONS, words)? else { return Ok(0) };
    if parsed.has("weights") {
        return Err(Fault::new(
            1,
            "Rota has no weights: jobs go by tier, then QOS, then fair share",
        )
        .into());
    }
    let usual = if parsed.has("long") {
        "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T"
    } else {
        "%.15i %9r %.10Y %.10S %.10A %.10F %.10Q"
    };
    let invalid = |what: &str| Fault::new(1, format!("Invalid job format specification: {what}"));
    let columns =
        Column::by_letters(parsed.last("format").unwrap_or(usual)).map_err(|why| invalid(&why))?;
    let heading = |column: &Column| {
        HEADINGS
            .split(' ')
            .find_map(|entry| entry.strip_prefix(&column.field)?.strip_prefix(':'))
            .or(column.field.is_empty().then_some(""))
    };
    let headings: Vec<&str> = columns
        .iter()
        .map(|column| heading(column).ok_or(invalid(&column.field)))
        .collect::<Result<_, _>>()?;
    let (client, selects) = (Client::find()?, super::squeue::selector(&parsed)?);
    super::check_clusters(&client, &parsed)?;
    let mut rows = facts::rows(&client, facts::present(&client, false)?, false);
    rows.retain(|row| {
        row.has_turn()
            && selects(&row.job)
            && parsed.list("jobs").is_none_or(|ids| ids.contains(&&*row.raw_id().to_string()))
    });
    let value = |row: &Facts, letter: &str| match letter {
        "i" => row.raw_id().to_string(),
        "r" => facts::partition(&row.job),
        "u" => row.job.spec.user.to_string(),
        "n" => row.job.spec.qos.to_string(),
        "o" => row.job.spec.account.to_string(),
        "Y" | "F" => row.priority().to_string(),
        "" | "T" => String::new(),
        _ => "0".into(),
    };
    let heading =
        (!parsed.has("noheader")).then(|| super::line(&columns, |at| headings[at].into()));
    super::print_lines(
        heading.into_iter().chain(
            rows.iter().map(|row| super::line(&columns, |at| value(row, &columns[at].field))),
        ),
    )
    .map(|()| 0)
}

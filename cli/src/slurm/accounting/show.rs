//! `sacctmgr show`.

use std::collections::BTreeSet;

use anyhow::Result;
use rota_core::config::ANY_PARTITION;
use rota_core::slurm::Parsed;
use rota_core::view::{AccountView, LabView, QosView};
use rota_core::words::Name;

use super::limits::LimitScope;
use super::{ROOT, Statement, accounts, bare_fault, default_account, partitions_of, scope_of};
use crate::slurm::{output::AccountingTable, own_name};
use crate::sys::comma_list;

const FIELDS: &str = "Account:10 Admin:9 AdminLevel=Admin:9 Cluster:10 ControlHost:15 ControlPort:12 Coordinators=Coord_Accounts:20 DefaultAccount=Def_Acct:10 \
    DefaultQOS=Def_QOS:9 Description=Descr:20 Share:9 Shares=Share:9 FairShare=Share:9 Flags:40 GraceTime:10 GrpJobs:7 GrpSubmit:9 GrpSubmitJobs=GrpSubmit:9 GrpTRES:13 \
    GrpTRESMins:13 GrpTRESRunMins:13 GrpWall:11 MaxCPUMins:11 MaxCPUs:8 MaxJobs:7 MaxJobsPA:9 MaxJobsPU:9 MaxJobsPerUser=MaxJobsPU:9 MaxNodes:8 MaxSubmit:9 MaxSubmitJobs=MaxSubmit:9 \
    MaxSubmitPA:11 MaxSubmitPU:11 MaxSubmitJobsPerUser=MaxSubmitPU:11 MaxSubmitJobsPU=MaxSubmitPU:11 MaxTRES:13 MaxTRESMins:13 MaxTRESPA:13 MaxTRESPerJob=MaxTRES:13 MaxTRESPerNode:14 MaxTRESPU:13 \
    MaxTRESPerUser=MaxTRESPU:13 MaxWall:11 MaxWallDurationPerJob=MaxWall:11 MinTRES:13 Name:10 Organization=Org:20 ParentName=Par_Name:10 Partition:10 Preempt:10 \
    PreemptExemptTime:19 PreemptMode:11 Priority:10 QOS:20 QOSLevel=QOS:20 RPC:5 UsageFactor:11 UsageThres:10 User:10";
const ASSOCIATION: &str = "Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const MEMBERSHIP: &str = "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,\
    MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";

/// An account, or a user in one. Without an account, it is `root`.
#[derive(Clone)]
struct Association<'a> {
    account: Option<&'a AccountView>,
    user: Option<Name>,
    /// A partition's name, or [`ANY_PARTITION`].
    partition: &'a str,
}

pub fn main(lab: &LabView, statement: &Statement, parsed: &Parsed) -> Result<()> {
    let with_associations = statement.has_flag("withassoc") || parsed.has("associations");
    let with_coordinators = statement.has_flag("withcoord") || statement.entity == "coordinators";
    let coordinators = if with_coordinators { ",Coordinators" } else { "" };
    let usual = match (statement.entity, with_associations) {
        ("qos", _) => QOS.into(),
        ("clusters", _) => "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS".into(),
        ("associations", _) => format!("Cluster,Account,User,{ASSOCIATION}"),
        ("accounts", false) => format!("Account,Description,Organization{coordinators}"),
        ("accounts", true) => format!("Account,Description,Organization,Cluster,ParentName,User,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS{coordinators}"),
        (_, false) => format!("User,DefaultAccount,Admin{coordinators}"),
        (_, true) => format!("User,DefaultAccount,Admin,{MEMBERSHIP}{coordinators}"),
    };
    let format = statement.values("format").map_or(usual, |fields| fields.join(","));
    let table = AccountingTable::new(&format, FIELDS, parsed)
        .map_err(|name| bare_fault(format!("Unknown field '{name}'")))?;
    if let Some(unknown) = statement.conditions.iter().find(|given| {
        !["name", "account", "user", "cluster", "partition", "format", "qo"]
            .contains(&given.key.trim_end_matches('s'))
    }) {
        return Err(bare_fault(format!(" Unknown condition: {}={}", unknown.key, unknown.value)));
    }
    if statement.entity == "qos" {
        let mut all: Vec<&QosView> =
            lab.qos.iter().filter(|qos| statement.allows("qos", &qos.name)).collect();
        all.sort_by_key(|qos| &*qos.name != "normal");
        return table.print(all, |qos, field| of_qos(lab, qos, field));
    }
    let mut rows = associations(lab);
    rows.retain(|row| {
        statement.allows("cluster", &lab.name)
            && statement.allows("account", row.name())
            && statement.allows("user", row.user.as_deref().unwrap_or_default())
            && statement.allows_partition(row.partition)
    });
    match statement.entity {
        "clusters" => rows.truncate(1),
        "accounts" => {
            rows.retain(|row| with_associations || row.user.is_none());
            rows.sort_by(|a, b| a.name().cmp(b.name()));
        }
        "users" | "coordinators" => {
            rows.retain(|row| row.user.is_some());
            rows.sort_by(|a, b| (&a.user, a.name()).cmp(&(&b.user, b.name())));
            rows.dedup_by(|a, b| !with_associations && a.user == b.user);
        }
        _ => {}
    }
    table.print(rows, |row, field| row.value(lab, statement, field))
}

fn associations(lab: &LabView) -> Vec<Association<'_>> {
    let own = own_name();
    let mut all = vec![Association { account: None, user: None, partition: ANY_PARTITION }];
    for account in accounts(lab) {
        let known = lab.default_accounts.keys().cloned().chain([own.as_str().into()]);
        let by_default = known.filter(|user| default_account(lab, user) == account.name);
        let users: BTreeSet<Name> = account.users.iter().cloned().chain(by_default).collect();
        all.push(Association { account: Some(account), user: None, partition: ANY_PARTITION });
        for user in users.into_iter().filter(|user| !rota_core::config::is_group(user)) {
            for partition in partitions_of(lab, &account.name, &user) {
                let user = Some(user.clone());
                all.push(Association { account: Some(account), user, partition });
            }
        }
    }
    all
}

impl Association<'_> {
    fn name(&self) -> &str {
        self.account.map_or(ROOT, |account| &account.name)
    }

    fn value(&self, lab: &LabView, statement: &Statement, field: &str) -> String {
        let user = self.user.as_deref();
        let lineage = || {
            std::iter::successors(self.account, |account| {
                lab.accounts.iter().find(|above| Some(&above.name) == account.parent.as_ref())
            })
        };
        let listed = |names: BTreeSet<&str>| comma_list(names);
        match field {
            "cluster" => lab.name.to_string(),
            "account" if statement.has_flag("tree") => {
                " ".repeat(lineage().count() + usize::from(user.is_some())) + self.name()
            }
            "account" | "description" | "organization" => self.name().into(),
            "name" => user.unwrap_or(self.name()).into(),
            "partition" if self.partition != ANY_PARTITION => self.partition.into(),
            "user" => user.unwrap_or_default().into(),
            "parentname" if user.is_none() => {
                self.account.map_or("", |account| account.parent.as_deref().unwrap_or(ROOT)).into()
            }
            "share" | "shares" | "fairshare" => match (self.account, user) {
                (Some(account), None) => account.shares.to_string(),
                _ => "1".into(),
            },
            "defaultaccount" => {
                user.map(|user| default_account(lab, user).to_string()).unwrap_or_default()
            }
            "admin" | "adminlevel" => {
                let is_admin =
                    |user: &str| user == "root" || lab.admins.iter().any(|admin| **admin == *user);
                if user.is_some_and(is_admin) { "Administrator" } else { "None" }.into()
            }
            "qos" | "qoslevel" => {
                let own = user.and_then(|user| lab.user_qos.get(user)).into_iter().flatten();
                let granted = lineage().flat_map(|account| &account.qos).chain(own);
                listed(granted.map(|name| &**name).chain(["normal"]).collect())
            }
            "coordinators" if statement.entity == "accounts" => listed(
                lineage().flat_map(|account| &account.coordinators).map(|name| &**name).collect(),
            ),
            "coordinators" => {
                let Some(user) = &self.user else { return String::new() };
                let theirs = lab.accounts.iter().filter(|one| one.coordinators.contains(user));
                listed(theirs.map(|account| &*account.name).collect())
            }
            _ => self.own_limit(lab, field).unwrap_or_else(|| limit(lab, self.name(), user, field)),
        }
    }

    /// A limit in which the user differs from everyone else in the association's partition.
    fn own_limit(&self, lab: &LabView, field: &str) -> Option<String> {
        let scope = format!("partition {}", self.partition);
        let of = |user| LimitScope { lab, scope: &scope, user }.show(field);
        of(self.user.as_deref()).filter(|own| !own.is_empty() && of(None).as_ref() != Some(own))
    }
}

/// A limit of an account, or of a user in it, as Slurm shows it. Any other field is empty.
pub fn limit(lab: &LabView, account: &str, user: Option<&str>, field: &str) -> String {
    LimitScope { lab, scope: &scope_of(account), user }.show(field).unwrap_or_default()
}

fn of_qos(lab: &LabView, qos: &QosView, field: &str) -> String {
    match field {
        "name" | "description" => qos.name.to_string(),
        "priority" => qos.priority.to_string(),
        "gracetime" => "00:00:00".into(),
        "preempt" => qos.preempts.join(","),
        "preemptmode" => "cluster".into(),
        "flags" if qos.over_partition => "OverPartQOS".into(),
        "usagefactor" => "1.000000".into(),
        _ => LimitScope { lab, scope: &format!("qos {}", qos.name), user: None }
            .show(field)
            .unwrap_or_default(),
    }
}

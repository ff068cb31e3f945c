//! `scontrol create`, `update` and `delete` of a partition.
//! Unlike in Slurm, the changes last, since they are made in `rota.toml`.

use anyhow::Result;
use rota_core::command::{PartitionChange, RuleChange};
use rota_core::config::PreemptMode;
use rota_core::slurm::{parse_time, split_list};
use rota_core::units::Mib;

use super::{bare_fault, unsupported};
use crate::client::{Client, print_notes};

/// The tier of a partition that states none, in Slurm.
const USUAL_TIER: i32 = 1;

pub fn change(client: &Client, verb: &str, name: &str, pairs: &[(String, &str)]) -> Result<()> {
    let lab = client.lab()?;
    if lab.partitions.iter().any(|partition| *partition.name == *name) == (verb == "create") {
        return Err(bare_fault(if verb == "create" {
            "Error creating the partition: it exists already"
        } else {
            "slurm_update error: Invalid partition name specified"
        }));
    }
    let default = lab.partitions.iter().find(|partition| partition.is_default);
    let mut changes = Vec::new();
    let mut change = |name: &str, change| changes.push(RuleChange::Partition(name.into(), change));
    // A default that the file only implies would pass to the new one.
    if verb == "create"
        && let Some(default) = default
    {
        change(&default.name, PartitionChange::Default(true));
    }
    change(name, if verb == "delete" { PartitionChange::Remove } else { PartitionChange::Add });
    if verb == "create" && default.is_some_and(|default| default.tier == i64::from(USUAL_TIER)) {
        change(name, PartitionChange::Tier(USUAL_TIER));
    }
    for (key, value) in pairs {
        let lower = value.to_ascii_lowercase();
        let list = || {
            if lower == "all" { Vec::new() } else { split_list(value).map(Into::into).collect() }
        };
        let setting = match (&*key.to_ascii_lowercase(), &*lower) {
            ("nodes", _) => PartitionChange::Nodes(list()),
            ("allowaccounts", _) => PartitionChange::Accounts(list()),
            ("qos", _) => PartitionChange::Qos((!value.is_empty()).then(|| (*value).into())),
            ("prioritytier" | "priority", tier) => {
                let tier = tier.parse().map_err(|_| unsupported(key, value))?;
                // The partitions that are shown with Slurm's usual tier must now really have it.
                for other in lab.partitions.iter().filter(|other| !other.forwards) {
                    if tier <= USUAL_TIER && lab.tier(other) != other.tier {
                        change(&other.name, PartitionChange::Tier(USUAL_TIER));
                    }
                }
                PartitionChange::Tier(tier)
            }
            ("allowgroups", _) => {
                let groups: Vec<String> = list();
                let mut users: Vec<String> = groups.iter().map(|name| format!("@{name}")).collect();
                // Slurm lets root into every partition.
                if !users.is_empty() {
                    users.push("root".into());
                }
                PartitionChange::Users(users)
            }
            ("preemptmode", mode) => {
                let mode = mode.parse::<PreemptMode>().map_err(|_| unsupported(key, value))?;
                PartitionChange::PreemptMode(mode)
            }
            ("defaulttime", limit) => {
                let limit = parse_time(limit).map_err(bare_fault)?.0;
                let limit = limit.map_or("none".into(), |span| span.to_string());
                PartitionChange::Defaults(vec![("time".into(), Some(limit))])
            }
            ("jobdefaults", _) => {
                let mut settings = Vec::new();
                for item in split_list(&lower) {
                    let one = item.split_once('=').and_then(|(key, value)| defaults(key, value));
                    settings.extend(one.ok_or_else(|| unsupported(key, value))?);
                }
                PartitionChange::Defaults(settings)
            }
            (key, value) if let Some(settings) = defaults(key, value) => {
                PartitionChange::Defaults(settings)
            }
            ("maxtime", limit) => {
                let limit = parse_time(limit).map_err(bare_fault)?.0;
                let limit = limit.map_or("unlimited".into(), |span| span.to_string());
                PartitionChange::Limits(vec![("per_job.time".into(), Some(limit))])
            }
            ("default", "yes") => {
                if let Some(default) = default {
                    change(&default.name, PartitionChange::Default(false));
                }
                PartitionChange::Default(true)
            }
            ("default", "no") => PartitionChange::Default(false),
            ("state", "up") => continue,
            _ => return Err(unsupported(key, value)),
        };
        change(name, setting);
    }
    print_notes("rota", client.change_rules(changes)?);
    Ok(())
}

/// The keys of `defaults` for a default number of CPUs or size of memory, given in lower case.
fn defaults(key: &str, value: &str) -> Option<Vec<(String, Option<String>)>> {
    const MEMORY: [(&str, &str); 3] = [
        ("defmempernode", "mem"),
        ("defmempercpu", "mem_per_cpu"),
        ("defmempergpu", "mem_per_gpu"),
    ];
    let is_unset = ["0", "unlimited"].contains(&value);
    if key == "defcpupergpu" {
        let count = if is_unset { None } else { Some(value.parse::<u32>().ok()?.to_string()) };
        return Some(vec![("cpus_per_gpu".into(), count)]);
    }
    MEMORY.iter().find(|(theirs, _)| *theirs == key)?;
    let size = if is_unset { None } else { Some(value.parse::<Mib>().ok()?.to_string()) };
    // A new default for memory replaces one of another kind.
    let changed = MEMORY.iter().filter(|(theirs, _)| *theirs == key || !is_unset);
    let value_of = |theirs: &str| if theirs == key { size.clone() } else { None };
    Some(changed.map(|(theirs, ours)| ((*ours).into(), value_of(theirs))).collect())
}

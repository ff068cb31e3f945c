//! `scontrol create`, `update` and `delete` of a partition.
//! Unlike in Slurm, the changes last, since they are made in `rota.toml`.

use anyhow::Result;
use rota_core::command::{PartitionChange, RuleChange};
use rota_core::slurm::{parse_time, split_list};

use super::{bare_fault, unsupported};
use crate::client::{Client, print_notes};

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
                PartitionChange::Tier(tier.parse().map_err(|_| unsupported(key, value))?)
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

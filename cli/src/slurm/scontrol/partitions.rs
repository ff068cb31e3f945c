//! `scontrol create`, `update` and `delete` of a partition. Unlike Slurm's, they last: they edit `rota.toml`.

use anyhow::Result;
use rota_core::command::{PartitionChange, RuleChange};
use rota_core::slurm::{parse_time, split_list};

use super::bare_fault;
use crate::client::Client;
use crate::wire::Request;

pub fn change(client: &Client, verb: &str, name: &str, pairs: &[(String, &str)]) -> Result<()> {
    let lab = crate::slurm::lab(client)?;
    if lab.partitions.iter().any(|partition| *partition.name == *name) == (verb == "create") {
        return Err(bare_fault(if verb == "create" {
            "Error creating the partition: it exists already"
        } else {
            "slurm_update error: Invalid partition name specified"
        }));
    }
    let (mut changes, default) = (
        Vec::new(),
        lab.partitions
            .iter()
            .find(|partition| partition.is_default)
            .map(|partition| partition.name.to_string()),
    );
    let mut change = |name: &str, change| changes.push(RuleChange::Partition(name.into(), change));
    // A default that the file only implies would pass to the new one.
    default
        .iter()
        .filter(|_| verb == "create")
        .for_each(|default| change(default, PartitionChange::Default(true)));
    change(name, if verb == "delete" { PartitionChange::Remove } else { PartitionChange::Add });
    for (key, value) in pairs {
        let (lower, unsupported) = (value.to_ascii_lowercase(), || {
            bare_fault(format!(
                "Update of this parameter is not supported: {key}={value}\nRequest aborted"
            ))
        });
        let list = || split_list(value).filter(|_| lower != "all").map(Into::into).collect();
        let setting = match (&*key.to_ascii_lowercase(), &*lower) {
            ("nodes", _) => PartitionChange::Nodes(list()),
            ("allowaccounts", _) => PartitionChange::Accounts(list()),
            ("qos", _) => PartitionChange::Qos(Some((*value).into()).filter(|_| !value.is_empty())),
            ("prioritytier" | "priority", tier) => {
                PartitionChange::Tier(tier.parse().map_err(|_| unsupported())?)
            }
            ("maxtime", limit) => PartitionChange::Limits(vec![(
                "per_job.time".into(),
                Some(
                    parse_time(limit)
                        .map_err(bare_fault)?
                        .0
                        .map_or("unlimited".into(), |span| span.to_string()),
                ),
            )]),
            ("default", "yes") => {
                default.iter().for_each(|default| change(default, PartitionChange::Default(false)));
                PartitionChange::Default(true)
            }
            ("default", "no") => PartitionChange::Default(false),
            ("state", "up") => continue,
            _ => return Err(unsupported()),
        };
        change(name, setting);
    }
    client.instruct(&Request::Rules(changes))
}

//! `--clusters`. A lab is one cluster, and knows others only as its forwarding partitions.

use anyhow::{Result, bail};
use rota_core::slurm::split_list;

use super::fault;
use crate::client::Client;

/// Among a command's options, the forwarding partitions that `--clusters` confines it to.
pub const ELSEWHERE: &str = "elsewhere";

/// The cluster or clusters that a list names.
pub struct Choice {
    /// With commas, if there are several.
    pub name: String,
    /// The name is not the lab's own, but that of partitions which forward their jobs.
    pub is_elsewhere: bool,
}

/// A list that has the lab in it means the lab. `variable` is where the list is from, if from one.
pub fn choose(list: &str, variable: Option<&str>) -> Result<Choice> {
    let lab = super::across_restart(|| Client::find()?.lab())?;
    let is_own = |name: &str| ["all", "-1", &lab.name].contains(&name);
    let forwards = |name: &str| {
        lab.partitions.iter().any(|partition| partition.forwards && *partition.name == *name)
    };
    let names: Vec<&str> = split_list(list).collect();
    if let Some(unknown) = names.iter().find(|name| !is_own(name) && !forwards(name)) {
        let source = variable.unwrap_or("--cluster");
        let advice = "Use 'sacctmgr list clusters' to see available clusters.";
        bail!(
            fault(format!(
                "'{list}' can't be reached now, or it is an invalid entry for {source}.  {advice}"
            ))
            .because(format!("No cluster '{unknown}' known by database."))
        );
    }
    let is_elsewhere = !names.is_empty() && !names.iter().any(|name| is_own(name));
    let name = if is_elsewhere { names.join(",") } else { lab.name.to_string() };
    Ok(Choice { name, is_elsewhere })
}

//! The variables by which the processes of a distributed training find each other.
//!
//! torchrun takes the defaults of its options from `PET_*`, so its command line wins over them.
//! Frameworks take `MASTER_ADDR` and its like as a sign that a launcher has started them, so a job on
//! one node gets only `PET_*`.

use std::ffi::OsString;

use rota_core::job::{Job, Rendezvous, Run};

use crate::payload::{Environment, set_default, set_variables};

/// Each of Rota's own variables, and the names under which frameworks look for its value.
const ALIASES: [(&str, [&str; 2]); 4] = [
    ("ROTA_MASTER_ADDR", ["MASTER_ADDR", "PET_MASTER_ADDR"]),
    ("ROTA_MASTER_PORT", ["MASTER_PORT", "PET_MASTER_PORT"]),
    ("ROTA_NODE_RANK", ["NODE_RANK", "PET_NODE_RANK"]),
    ("ROTA_NNODES", ["NNODES", "PET_NNODES"]),
];
const PROCESS_COUNT: &str = "PET_NPROC_PER_NODE";
/// What a launcher tells each of its workers, besides torchrun's `TORCHELASTIC_*`.
const OF_WORKER: [&str; 12] = [
    "MASTER_ADDR",
    "MASTER_PORT",
    "NODE_RANK",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
];

/// Removes what describes the job in which the submitter ran. A value that the submitter has changed
/// since, or has named in `--export`, is a setting for the new job, and stays.
pub fn forget_enclosing_job(environment: &mut Environment, exported: &[OsString]) {
    let value = |name: &str| environment.iter().find(|(set, _)| set == name).map(|(_, it)| it);
    let Some(cards) = value("ROTA_GPUS") else { return };
    let mut stale = Vec::new();
    if value(PROCESS_COUNT) == Some(&cards.to_string_lossy().split(',').count().to_string().into())
    {
        stale.push(PROCESS_COUNT);
    }
    for (own, aliases) in ALIASES {
        stale.extend(aliases.into_iter().filter(|alias| value(alias) == value(own)));
    }
    let is_worker = value("LOCAL_RANK").is_some();
    environment.retain(|(name, _)| {
        let text = &*name.to_string_lossy();
        let is_of_worker = OF_WORKER.contains(&text) || text.starts_with("TORCHELASTIC_");
        exported.contains(name) || !(stale.contains(&text) || is_worker && is_of_worker)
    });
}

pub fn describe(environment: &mut Environment, job: &Job, run: &Run, rank: usize) {
    // A script that was written for Slurm starts torchrun in its own way.
    if job.spec.conventions().has_head_node {
        return;
    }
    set_default(environment, PROCESS_COUNT, &run.parts[rank].cards.len().max(1).to_string());
    let Some(Rendezvous { address, port }) = &run.meeting else {
        // On seeing this, the node chooses a port.
        return set_default(environment, "PET_NNODES", "1");
    };
    // The submitter cannot have known where the job would run, so these replace any that were set.
    let values = [address.clone(), port.to_string(), rank.to_string(), run.parts.len().to_string()];
    for ((_, aliases), value) in ALIASES.into_iter().zip(values) {
        set_variables(environment, aliases.map(|alias| (alias, &value)).into());
    }
}

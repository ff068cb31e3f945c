//! `sinfo --json`, which lists nodes.

use anyhow::Result;
use rota_core::slurm::{Parsed, tres_size};
use rota_core::units::Mib;
use rota_core::view::NodeState;
use serde_json::{Value, json};

use super::object;
use crate::slurm::VERSION;
use crate::slurm::jobs::or_blank;
use crate::slurm::sinfo::Host;
use crate::sys::comma_list;

pub fn print<'a>(parsed: &Parsed, hosts: impl Iterator<Item = &'a Host<'a>>) -> Result<()> {
    let partitions = parsed.list("partition");
    let is_member = |host: &&Host| {
        let mut own = host.node.partitions.iter();
        partitions.as_ref().is_none_or(|names| own.any(|name| names.contains(&&**name)))
    };
    super::print(false, "nodes", hosts.filter(is_member).map(node).collect())
}

fn node(host: &Host) -> Value {
    let node = host.node;
    let state = match node.state {
        NodeState::Down => "down",
        _ if node.jobs.is_empty() => "idle",
        _ if node.cpus_used < node.cpus => "mixed",
        _ => "allocated",
    };
    let flag = match node.state {
        NodeState::Up => None,
        NodeState::Drained => Some("DRAIN"),
        NodeState::Silent | NodeState::Down => Some("NOT_RESPONDING"),
    };
    let (user, reason) = host.reason().unzip();
    let cards_used = host.cards.iter().filter(|card| !card.jobs.is_empty()).count();
    let used = tres(node.cpus_used, node.mem_used_mib, 0, cards_used);
    let unset = [
        (
            json!(""),
            "architecture burstbuffer_network_address comment extra mcs_label operating_system",
        ),
        (
            json!(0),
            "boot_time cpu_binding cpu_load last_busy port reason_changed_at slurmd_start_time temporary_disk",
        ),
        (json!(1), "boards sockets threads"),
        (json!(null), "owner"),
        (json!("N/A"), "gres_drained"),
        (json!("invalid"), "next_state_after_reboot"),
        (json!([]), "next_state_after_reboot_flags"),
        (json!(node.name), "address hostname name"),
        (json!(node.features.join(",")), "active_features features"),
        (json!(node.cpus), "cores cpus"),
    ];
    let known = [
        ("alloc_cpus", json!(node.cpus_used)),
        ("alloc_memory", json!(node.mem_used_mib)),
        ("free_memory", json!(node.mem_free_mib)),
        ("gres", json!(or_blank(host.gres(false)))),
        ("gres_used", json!(or_blank(host.gres(true)))),
        ("idle_cpus", json!(node.cpus - node.cpus_used)),
        ("partitions", json!(node.partitions)),
        ("real_memory", json!(node.mem_mib)),
        ("reason", json!(reason.unwrap_or_default())),
        ("reason_set_by_user", json!(user)),
        ("slurmd_version", json!(VERSION)),
        ("state", json!(state)),
        ("state_flags", json!(flag.as_slice())),
        ("tres", json!(tres(node.cpus, node.mem_mib, node.cpus, host.cards.len()))),
        ("tres_used", json!((!used.is_empty()).then_some(used))),
        ("tres_weighted", json!(node.cpus_used as f64)),
        ("weight", json!(node.weight)),
    ];
    object(&unset, known)
}

fn tres(cpus: i64, mem_mib: i64, billing: i64, gpus: usize) -> String {
    let all = [
        (cpus > 0).then(|| format!("cpu={cpus}")),
        (mem_mib > 0).then(|| format!("mem={}", tres_size(Mib(mem_mib as u64)))),
        (billing > 0).then(|| format!("billing={billing}")),
        (gpus > 0).then(|| format!("gres/gpu={gpus}")),
    ];
    comma_list(all.into_iter().flatten())
}

//! `rota gpus` and `rota nodes`.

use anyhow::Result;
use rota_core::internal::{GpuView, Job, Mib, NodeState, NodeView, Span, Time, listed, printable};

use super::jobs::time_used;
use super::short_time;
use super::table::Table;
use crate::sys::clock;

pub fn gpus(gpus: &[GpuView], holders: &[Job]) -> Result<()> {
    let mut table =
        Table::new(["CARD", "TYPE", "MEMORY", "OWNER~", "STATE", "JOB", "USER~", "NAME~", "TIME"]);
    let now = clock::wall_time();
    for gpu in gpus {
        let holder = holders.iter().find(|job| gpu.jobs.contains(&job.id));
        let of_holder = |cell: &dyn Fn(&Job) -> String| holder.map(cell).unwrap_or_default();
        let size = Mib(gpu.vram_mib);
        table.row([
            gpu.id.clone(),
            format!("{}{}", gpu.kind, if gpu.simulated { "*" } else { "" }),
            size.sold_as().map_or_else(|| size.rough(), |sold| sold.to_string()),
            gpu.owner.as_deref().unwrap_or_default().into(),
            gpu.state.to_string(),
            of_holder(&|job| job.label().to_string()),
            of_holder(&|job| job.spec.user.to_string()),
            of_holder(&|job| job.spec.name.to_string()),
            of_holder(&|job| time_used(job, now)),
        ]);
    }
    table.print()?;
    if gpus.iter().any(|gpu| gpu.simulated) {
        say!("* simulated");
    }
    let mut noted: Vec<(&String, &String)> =
        gpus.iter().filter_map(|gpu| Some((gpu.note.as_ref()?, &gpu.id))).collect();
    noted.sort_by_key(|&(note, _)| note);
    for alike in noted.chunk_by(|a, b| a.0 == b.0) {
        say!("{}: {}", listed(alike.iter().map(|&(_, card)| card)), printable(alike[0].0));
    }
    Ok(())
}

pub fn nodes(nodes: &[NodeView]) -> Result<()> {
    let mut table = Table::new([
        "NODE",
        "STATE",
        "FREE GPUS",
        "FREE CPUS",
        "FREE MEMORY",
        "PARTITIONS~",
        "FEATURES~",
    ]);
    for node in nodes {
        let memory = |mib: i64| Mib(mib.max(0) as u64).rough();
        let gres = node.gres.iter().map(|(name, count)| format!("{name}:{count}"));
        table.row([
            node.name.to_string(),
            format!("{}{}", node.state, if node.simulated { " (simulated)" } else { "" }),
            format!("{}/{}", node.gpus_free, node.gpus),
            format!("{}/{}", node.cpus_free, node.cpus),
            format!("{}/{}", memory(node.mem_free_mib), memory(node.mem_mib)),
            if node.partitions == ["default".into()] {
                String::new()
            } else {
                node.partitions.join(",")
            },
            node.features.iter().cloned().chain(gres).collect::<Vec<_>>().join(","),
        ]);
    }
    table.print()
}

/// Why nodes see no cards, or take no jobs.
pub fn notes(nodes: &[NodeView]) {
    let at = |secs: u64| short_time(Time(0) + Span::from_secs(secs));
    for node in nodes {
        let silence = node.silent_since.map(|since| {
            format!(
                "silent since {}{}",
                at(since),
                if node.jobs.is_empty() { "" } else { "; its jobs may still be running" }
            )
        });
        let windows = node.maintenance.iter().map(|window| {
            format!(
                "maintenance from {} to {} {}",
                at(window.from),
                at(window.until),
                window.reason
            )
        });
        let desk = node.desk.iter().map(|hours| {
            format!("{}'s alone from {} to {}", hours.reason, at(hours.from), at(hours.until))
        });
        let drain = node.reason.clone().filter(|reason| reason.starts_with("drained"));
        for text in node.note.iter().cloned().chain(silence).chain(drain).chain(windows).chain(desk)
        {
            note!("{}: {}", node.name, printable(text.trim_end()));
        }
    }
    if let Some(node) = nodes.iter().find(|node| node.state == NodeState::Down) {
        note!(
            "A node is down until it connects. `rota invite {0}` lets a machine join as {0}; `rota serve --name {0}` makes it the server's own.",
            node.name
        );
    }
}

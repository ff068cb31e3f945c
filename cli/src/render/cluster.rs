//! `rota gpus` and `rota nodes`.

use anyhow::Result;
use rota_core::hardware::{EnforcedBy, Enforcement};
use rota_core::job::Job;
use rota_core::units::{Mib, Span, Time};
use rota_core::view::queue::time_used;
use rota_core::view::{BookingView, GpuView, NodeState, NodeView, Phrase};
use rota_core::words::{Name, listed, printable};

use super::table::Table;
use super::{bookings, short_time};
use crate::sys::clock;

pub fn gpus(gpus: &[GpuView], holders: &[Job], booked: &[BookingView]) -> Result<()> {
    let mut table = Table::new([
        "CARD", "TYPE", "MEMORY", "IN USE", "OWNER~", "BOOKED", "STATE", "JOB", "USER~", "NAME~",
        "TIME",
    ]);
    for gpu in gpus {
        let mut card = [
            gpu.id.clone(),
            kind(gpu),
            gpu.size(),
            gpu.used_mib.map_or(String::new(), |mib| Mib(mib).rough()),
            gpu.owner.as_deref().unwrap_or_default().into(),
            bookings::cell(gpu, booked),
            gpu.state_word(),
        ];
        for [job, user, name, time] in occupants(gpu, holders) {
            let [id, kind, size, used, owner, booking, state] = std::mem::take(&mut card);
            table.row([id, kind, size, used, owner, booking, state, job, user, name, time]);
        }
    }
    table.print()?;
    for line in card_notes(gpus).into_iter().chain(bookings::notes(booked)) {
        say!("{line}");
    }
    Ok(())
}

pub(super) fn kind(gpu: &GpuView) -> String {
    format!("{}{}", gpu.kind, if gpu.simulated { "*" } else { "" })
}

/// The id, user, name and time of each job and outside process; for neither, one row of blanks.
pub(super) fn occupants(gpu: &GpuView, holders: &[Job]) -> Vec<[String; 4]> {
    let jobs = holders.iter().filter(|job| gpu.jobs.contains(&job.id)).map(|job| {
        let slice =
            job.request().slice().map_or(String::new(), |size| format!(" ({})", size.rough()));
        [
            job.label().to_string(),
            job.spec.user.to_string(),
            format!("{}{slice}", job.spec.name),
            time_used(job, clock::wall_time()),
        ]
    });
    let outsiders = gpu.outside.iter().map(|one| {
        let size = one.vram_mib.map_or(String::new(), |mib| format!(" ({})", Mib(mib).rough()));
        [
            one.job.map_or("-".into(), |job| format!("{job}!")),
            one.user.as_deref().unwrap_or_default().into(),
            format!("pid {}{size}", one.pid),
            String::new(),
        ]
    });
    let all: Vec<[String; 4]> = jobs.chain(outsiders).collect();
    if all.is_empty() { vec![Default::default()] } else { all }
}

pub(super) fn card_notes(gpus: &[GpuView]) -> Vec<String> {
    let mut noted: Vec<(&String, &String)> =
        gpus.iter().filter_map(|gpu| Some((gpu.note.as_ref()?, &gpu.id))).collect();
    noted.sort_by_key(|&(note, _)| note);
    let notes = noted.chunk_by(|a, b| a.0 == b.0).map(|alike| {
        format!("{}: {}", listed(alike.iter().map(|&(_, card)| card)), printable(alike[0].0))
    });
    let legend = gpus.iter().any(|gpu| gpu.simulated).then(|| "* simulated".into());
    legend.into_iter().chain(notes).collect()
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
        let [gpus, cpus, memory] = node.free_amounts();
        let is_default = node.partitions == ["default".into()];
        let gres = node.gres.iter().map(|(name, count)| format!("{name}:{count}"));
        table.row([
            node.name.to_string(),
            format!("{}{}", node.state, if node.simulated { " (simulated)" } else { "" }),
            gpus,
            cpus,
            memory,
            if is_default { String::new() } else { node.partitions.join(",") },
            node.features.iter().cloned().chain(gres).collect::<Vec<_>>().join(","),
        ]);
    }
    table.print()
}

/// Says how each node enforces the limits of its jobs, where that is known.
pub fn enforcement(nodes: &[NodeView]) {
    let mut all: Vec<(String, &Name)> = nodes
        .iter()
        .filter_map(|node| Some((levels(node.enforcement.as_ref()?), &node.name)))
        .collect();
    all.sort();
    for alike in all.chunk_by(|a, b| a.0 == b.0) {
        note!("Limits on {}: {}", listed(alike.iter().map(|&(_, name)| name)), alike[0].0);
    }
}

pub fn levels(Enforcement { devices, memory, cpus, vram, .. }: &Enforcement) -> String {
    let [devices, memory, cpus, vram] = [devices, memory, cpus, vram].map(|means| match means {
        EnforcedBy::Watched => "watched".into(),
        means => format!("by {means}"),
    });
    format!("cards {devices}, memory {memory}, CPUs {cpus}, shared GPU memory {vram}")
}

pub fn notes(nodes: &[NodeView], shown: &[GpuView]) {
    for line in node_notes(nodes, shown) {
        note!("{line}");
    }
}

/// Why nodes see no cards or take no jobs. A note that a card in `shown` has too is left out.
pub(super) fn node_notes(nodes: &[NodeView], shown: &[GpuView]) -> Vec<String> {
    let mut lines = Vec::new();
    let written = |phrase| match phrase {
        Phrase::Text(text) => text,
        Phrase::Time(secs) => short_time(Time(0) + Span::from_secs(secs)),
    };
    for node in nodes {
        let mut say =
            |text: &str| lines.push(format!("{}: {}", node.name, printable(text.trim_end())));
        if let Some(note) = &node.note
            && shown.iter().all(|gpu| gpu.note != node.note)
        {
            say(note);
        }
        for remark in node.remarks() {
            say(&remark.into_iter().map(written).collect::<String>());
        }
    }
    if let Some(node) = nodes.iter().find(|node| node.state == NodeState::Down) {
        lines.push(match node.enforcement {
            Some(_) => format!("{} is down until `rota node` runs there again.", node.name),
            None => format!("A node is down until it connects. `rota invite {0}` lets a machine join as {0}; `rota serve --name {0}` makes it the server's own.", node.name),
        });
    }
    lines
}

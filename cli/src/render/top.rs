//! One frame of `rota top`.

use rota_core::job::{Job, Status};
use rota_core::units::Mib;
use rota_core::view::{GpuState, GpuView, NodeView};
use rota_core::words::counted;

use super::cluster::{card_notes, kind, node_notes, occupants};
use super::table::{Table, fitting};
use super::{date_and_time, jobs};
use crate::sys::clock;
use crate::wire::{Invocations, Listed};

const BAR_CELLS: u64 = 10;

pub struct LabSnapshot {
    pub nodes: Vec<NodeView>,
    pub gpus: Vec<GpuView>,
    pub holders: Vec<Job>,
    /// In the order of the queue.
    pub jobs: Vec<Listed>,
    pub known: Invocations,
}

/// A line, and the parameters of its SGR escape.
pub type StyledLine = (String, &'static str);

const PLAIN: &str = "0";
const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

pub fn frame(lab: &LabSnapshot, columns: usize) -> Vec<StyledLine> {
    let jobs = || lab.jobs.iter().map(|listed| &listed.job);
    let pending: u32 =
        jobs().filter(|job| job.status == Status::Pending).map(|job| job.count).sum();
    let running = jobs().filter(|job| job.status != Status::Pending).count();
    let free = lab.gpus.iter().filter(|gpu| gpu.state == GpuState::Free).count();
    let summary = format!(
        "{free} of {} free, {running} running, {pending} waiting",
        counted(lab.gpus.len(), "GPU")
    );
    let mut lines = vec![
        (format!("{}   {summary}", date_and_time(clock::wall_time())), BOLD),
        (String::new(), PLAIN),
    ];
    lines.extend(cards(lab, columns));
    for note in card_notes(&lab.gpus).into_iter().chain(node_notes(&lab.nodes, &lab.gpus)) {
        lines
            .extend(super::wrapped_to(&note, "", columns).lines().map(|line| (line.into(), PLAIN)));
    }
    lines.push((String::new(), PLAIN));
    if lab.jobs.is_empty() {
        lines.push(("No jobs are waiting or running.".into(), PLAIN));
    } else {
        let queue = jobs::queue_table(&lab.jobs, &lab.known, &lab.nodes).lines(columns);
        lines.extend(queue.into_iter().zip([BOLD].into_iter().chain(std::iter::repeat(PLAIN))));
    }
    lines
}

fn cards(lab: &LabSnapshot, columns: usize) -> Vec<StyledLine> {
    if lab.gpus.is_empty() {
        return vec![("There are no GPUs.".into(), PLAIN)];
    }
    let mut table =
        Table::new(["CARD", "TYPE~", "STATE", "USE", "MEMORY", "JOB", "USER~", "NAME~"]);
    let mut colours = vec![BOLD];
    let bar = |part: u64, whole: u64| {
        let filled =
            (part.saturating_mul(BAR_CELLS).div_ceil(whole.max(1))).min(BAR_CELLS) as usize;
        if columns < 100 {
            String::new()
        } else {
            format!("{}{} ", "█".repeat(filled), "░".repeat(BAR_CELLS as usize - filled))
        }
    };
    for gpu in &lab.gpus {
        let busy = gpu
            .utilisation
            .map_or(String::new(), |percent| format!("{}{percent:>3}%", bar(percent.into(), 100)));
        let memory = gpu.used_mib.map_or_else(
            || gpu.size(),
            |used| format!("{}{}/{}", bar(used, gpu.vram_mib), Mib(used).rough(), gpu.size()),
        );
        let mut card = [gpu.id.clone(), kind(gpu), gpu.state_word(), busy, memory];
        for [job, user, name, _] in occupants(gpu, &lab.holders) {
            let [id, kind, state, busy, memory] = std::mem::take(&mut card);
            table.row([id, kind, state, busy, memory, job, user, name]);
            colours.push(match gpu.state {
                GpuState::Free => GREEN,
                GpuState::Unhealthy => RED,
                _ if gpu.idle || !gpu.outside.is_empty() => YELLOW,
                _ => PLAIN,
            });
        }
    }
    table.lines(columns).into_iter().zip(colours).collect()
}

/// The start of a line, as far as it fits.
pub fn clipped(line: &str, columns: usize) -> String {
    fitting(line.chars(), columns).collect()
}

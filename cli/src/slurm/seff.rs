//! `seff`: how much a job has used of what it was given.

use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::job::{JobState, Run};
use rota_core::slurm::{Fault, long_span, state_names};
use rota_core::units::Span;

use super::jobs::{self, JobPattern, JobRow, identity};
use super::output::print_lines;
use super::{bare_fault, steps};
use crate::client::Client;

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((_, operands)) = super::parse("seff", "help/h", words)? else { return Ok(0) };
    let [id] = &operands[..] else { return Err(bare_fault("Usage: seff JOB")) };
    let client = Client::find()?;
    let records = JobPattern::parse(id).map(|wanted| wanted.find(&client)).transpose()?;
    let rows = jobs::rows(&client, records.unwrap_or_default(), false);
    if rows.is_empty() {
        bail!(Fault { status: 2, lines: vec!["\0Job not found.".into()] });
    }
    for (nth, mut row) in rows.into_iter().enumerate() {
        if nth > 0 {
            say!("");
        }
        if row.job.state() == JobState::Running {
            // Without these figures, the report says that it lacks them.
            let _ = steps::measure(&mut row);
        }
        print_lines(description(&row))?;
        match row.run() {
            Some(run) => print_lines(efficiency(&row, run))?,
            None => say!("Efficiency not available for jobs in the {} state.", row.state().0),
        }
    }
    Ok(0)
}

fn description(row: &JobRow) -> Vec<String> {
    let (job, nodes) = (&row.job, row.job.request().nodes);
    let mut lines = vec![format!("Job ID: {}", row.raw_id())];
    lines.extend(job.task.map(|_| format!("Array Job ID: {}", row.label())));
    lines.push(format!("Cluster: {}", row.cluster()));
    lines.push(format!("User/Group: {}/{}", job.spec.user, identity(&job.spec.user).group));
    let code = row.end().map(|_| format!(" (exit code {})", jobs::exit_code(job).0));
    lines.push(format!("State: {}{}", state_names(job.state()).0, code.unwrap_or_default()));
    match row.cpus() {
        1 => lines.push("Cores: 1".into()),
        cpus => {
            lines.extend([format!("Nodes: {nodes}"), format!("Cores per node: {}", cpus / nodes)])
        }
    }
    lines
}

fn efficiency(row: &JobRow, run: &Run) -> Vec<String> {
    let cpu = steps::cpu_time(row).total();
    let cpus = u64::from(row.cpus());
    // Whole seconds would put a short job's efficiency far from the truth.
    let lasted = row.end().unwrap_or_else(crate::sys::clock::wall_time) - run.start;
    let mut lines = vec![
        format!("CPU Utilized: {}", long_span(Span(cpu.0.saturating_add(500)))),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(cpu.0, lasted.0.saturating_mul(cpus)),
            long_span(Span(row.elapsed().0.saturating_mul(cpus)))
        ),
        format!("Job Wall-clock time: {}", long_span(row.elapsed())),
    ];
    let on_nodes = run.parts.iter().filter_map(|part| part.reading.as_ref()?.peak_mem);
    let in_steps = steps::of(row).into_iter().map(|step| step.all.task_mem_kib.sum);
    let used_kib = in_steps.fold(on_nodes.map(|size| size.0 << 10).sum(), u64::max);
    lines.push(format!("Memory Utilized: {}", size(used_kib)));
    lines.push(match row.memory() {
        None => "Memory Efficiency: not available, since the job has no memory limit".into(),
        Some(all) => {
            let (kib, is_per_cpu) = (all.0 << 10, row.min_memory().1);
            let (count, unit) =
                if is_per_cpu { (cpus, "core") } else { (run.parts.len() as u64, "node") };
            let (share, each) = (percent(used_kib, kib), size(kib / count.max(1)));
            format!("Memory Efficiency: {share} of {} ({each}/{unit})", size(kib))
        }
    });
    if run.gpus() > 0 {
        let reading = run.reading().unwrap_or_default();
        lines.push(format!("GPUs: {}", run.gpus()));
        lines.extend(reading.gpu_percent.map(|mean| format!("GPU Efficiency: {mean}%")));
        let peak = reading.peak_vram.map(|peak| size(peak.0 << 10));
        lines.extend(peak.map(|peak| format!("GPU Memory Utilized: {peak} on the fullest card")));
    }
    let warning = match row.end() {
        None if row.is_measured => Some("The job still runs, so these are its figures so far."),
        None => Some("The job still runs, so its CPU time is that of the steps that have ended."),
        Some(_) if run.parts.iter().any(|part| part.consumed().is_none()) => {
            Some("The CPU time of this run was not recorded on all its nodes.")
        }
        Some(_) => None,
    };
    lines.extend(warning.map(|text| format!("WARNING: {text}")));
    lines
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 })
}

/// `1.50 GB`, where a GB has 1,024 MB.
fn size(kib: u64) -> String {
    let power = kib.checked_ilog(1024).unwrap_or(1).min(4);
    let unit = ["KB", "MB", "GB", "TB", "PB"][power as usize];
    format!("{:.2} {unit}", kib as f64 / 1024f64.powi(power as i32))
}

//! A simulation's report.

use anyhow::Result;
use rota_core::internal::{Dropped, JobState, JobView, Metrics, Report, Span, counted, printable};

use super::table::Table;
use super::wrapped;

/// More rows than this are for `--json`.
const MOST_ROWS: usize = 60;

pub fn print(report: &Report) -> Result<()> {
    if let Some(title) = &report.title {
        say!("{}\n", printable(title));
    }
    if report.dropped.is_none() && !report.jobs.is_empty() {
        jobs(&report.jobs)?;
        say!("");
    }
    let mut remarks: Vec<String> = report
        .refused
        .iter()
        .map(|job| format!("Job `{}` is refused: {}.", job.name, job.message.trim_end_matches('.')))
        .collect();
    remarks.dedup();
    for (nth, action) in (1..).zip(&report.actions) {
        remarks
            .extend(action.message.as_ref().map(|why| format!("Action {nth} is refused: {why}.")));
        remarks
            .extend(action.why.as_ref().map(|why| format!("Action {nth} asks why: {}", why.text)));
    }
    for remark in remarks.iter().take(MOST_ROWS) {
        say!("{}\n", wrapped(remark, ""));
    }
    metrics(&report.metrics)?;
    if let Some(dropped) = &report.dropped {
        say!("{:<24}{}", "Dropped by the filter", describe(dropped));
    }
    if report.expectations > 0 && report.unmet.is_empty() {
        say!("\nEvery expectation holds ({} checked).", report.expectations);
    }
    Ok(())
}

fn duration(secs: u64) -> String {
    Span::from_secs(secs).to_string()
}

fn jobs(jobs: &[JobView]) -> Result<()> {
    let mut table = Table::new([
        "JOB",
        "NAME~",
        "USER~",
        "SUBMIT",
        "START",
        "END",
        "STATE",
        "PREEMPTED",
        "ON~",
    ]);
    for job in jobs.iter().take(MOST_ROWS) {
        let time = |secs: Option<u64>| secs.map_or("-".into(), duration);
        let place = job
            .runs
            .first()
            .map(|run| if run.gpus.is_empty() { run.nodes.join(",") } else { run.gpus.join(",") });
        table.row([
            job.label().to_string(),
            job.name.to_string(),
            job.user.to_string(),
            duration(job.submit),
            time(job.runs.first().map(|run| run.start)),
            time(job.end),
            job.state.to_string(),
            Some(job.runs.iter().filter(|run| run.outcome == Some(JobState::Preempted)).count())
                .filter(|&times| times > 0)
                .map(|times| times.to_string())
                .unwrap_or_default(),
            place.or(job.reason.as_ref().map(|reason| format!("({reason})"))).unwrap_or_default(),
        ]);
    }
    table.print()?;
    if jobs.len() > MOST_ROWS {
        say!("and {}; --json lists them all", counted(jobs.len() - MOST_ROWS, "more job"));
    }
    Ok(())
}

fn metrics(metrics: &Metrics) -> Result<()> {
    let mut lines = vec![
        ("Jobs", metrics.jobs.to_string()),
        ("Mean wait", duration(metrics.mean_wait.round() as u64)),
        ("95th percentile wait", duration(metrics.p95_wait)),
        ("Longest wait", duration(metrics.max_wait)),
        ("Mean bounded slowdown", format!("{:.2}", metrics.mean_bounded_slowdown)),
        ("Makespan", duration(metrics.makespan)),
    ];
    lines.extend(
        (metrics.gpu_utilisation > 0.0)
            .then(|| ("GPU utilisation", format!("{:.1}%", metrics.gpu_utilisation * 100.0))),
    );
    lines.extend(
        (metrics.preemptions > 0).then(|| ("Preemptions", metrics.preemptions.to_string())),
    );
    for (name, value) in lines {
        say!("{name:<24}{value}");
    }
    Ok(())
}

fn describe(dropped: &Dropped) -> String {
    let kinds = [
        (dropped.no_size, "with no size"),
        (dropped.too_large, "larger than the pool"),
        (dropped.no_run_time, "with no run time"),
        (dropped.no_estimate, "with no estimate"),
        (dropped.no_submit_time, "with no submit time"),
    ];
    let parts: Vec<String> = kinds
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, why)| format!("{count} {why}"))
        .collect();
    if parts.is_empty() { "0".into() } else { format!("{} ({})", dropped.total, parts.join(", ")) }
}

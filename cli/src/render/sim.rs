//! A simulation's report.

use anyhow::Result;
use rota_core::job::JobState;
use rota_core::sim::{Comparison, Metrics, Party, Report, Verdict, Waits};
use rota_core::units::Span;
use rota_core::view::JobView;
use rota_core::words::{counted, printable};

use super::table::Table;
use super::what_if::WhatIf;
use super::wrapped;

/// More rows than this are for `--json`.
const MAX_ROWS: usize = 60;

/// The headings of [`party_row`], after the first.
pub(super) const PARTY_HEADINGS: [&str; 5] =
    ["JOBS", "MEAN WAIT", "LONGEST WAIT", "UNFINISHED", "VERDICT"];

/// Only a scenario's jobs and actions are listed; those of a trace are too many to read.
pub fn print(report: &Report, what_if: Option<&WhatIf>, in_detail: bool) -> Result<()> {
    if let Some(title) = &report.title {
        say!("{}\n", printable(title));
    }
    if let Some((what_if, comparison)) = what_if.zip(report.comparison.as_ref()) {
        if !what_if.changes.is_empty() {
            let mut table = Table::new(["SETTING", "BEFORE~", "AFTER~"]);
            for row in &what_if.changes {
                table.row(row.clone());
            }
            table.print()?;
            say!("");
        }
        for sentence in what_if.sentences(comparison) {
            say!("{}", wrapped(&sentence, ""));
        }
        say!("");
    }
    if in_detail && !report.jobs.is_empty() {
        jobs(&report.jobs)?;
        say!("");
    }
    for remark in remarks(report, in_detail) {
        say!("{}\n", wrapped(&remark, ""));
    }
    match &report.comparison {
        Some(comparison) => compared(comparison)?,
        None => {
            for (name, [value]) in figures([&report.metrics]) {
                say!("{name:<24}{value}");
            }
        }
    }
    if let Some(dropped) = report.dropped.filter(|dropped| dropped.total > 0) {
        say!("{:<24}{}", "Dropped by the filter", dropped);
    }
    if report.expectations > 0 && report.unmet.is_empty() {
        say!("\nEvery expectation holds ({} checked).", report.expectations);
    }
    report.challenge.as_ref().map_or(Ok(()), challenge)
}

/// Refusals, one for each reason, and answers.
pub(super) fn remarks(report: &Report, with_actions: bool) -> Vec<String> {
    const MAX_REASONS: usize = 10;
    let mut refused: Vec<_> = report.refused.iter().collect();
    refused.sort_by_key(|job| &job.message);
    let reasons = refused.chunk_by(|a, b| a.message == b.message).map(|alike| {
        let who = match alike.len() - 1 {
            0 => format!("Job `{}` is", alike[0].name),
            others => format!("Job `{}` and {} are", alike[0].name, counted(others, "other")),
        };
        format!("{who} refused: {}.", alike[0].message.trim_end_matches('.'))
    });
    let mut remarks: Vec<String> = reasons.collect();
    if remarks.len() > MAX_REASONS {
        remarks.truncate(MAX_REASONS);
        let jobs = counted(refused.len(), "job");
        remarks.push(format!("In all, {jobs} are refused; --json lists them."));
    }
    if with_actions {
        for (nth, action) in (1..).zip(&report.actions) {
            if let Some(why) = &action.message {
                remarks.push(format!("Action {nth} is refused: {why}."));
            }
            if let Some(why) = &action.why {
                remarks.push(format!("Action {nth} asks why: {}", why.text));
            }
        }
    }
    remarks.truncate(MAX_ROWS);
    remarks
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
    for job in jobs.iter().take(MAX_ROWS) {
        let time = |secs: Option<u64>| secs.map_or("-".into(), duration);
        let first = job.runs.first();
        let place = first
            .map(|run| if run.gpus.is_empty() { run.nodes.join(",") } else { run.gpus.join(",") });
        let preemptions =
            job.runs.iter().filter(|run| run.outcome == Some(JobState::Preempted)).count();
        table.row([
            job.label().to_string(),
            job.name.to_string(),
            job.user.to_string(),
            duration(job.submit),
            time(first.map(|run| run.start)),
            time(job.end),
            job.state.to_string(),
            if preemptions > 0 { preemptions.to_string() } else { String::new() },
            place.or(job.reason.as_ref().map(|reason| format!("({reason})"))).unwrap_or_default(),
        ]);
    }
    table.print()?;
    if jobs.len() > MAX_ROWS {
        say!("and {}; --json lists them all", counted(jobs.len() - MAX_ROWS, "more job"));
    }
    Ok(())
}

/// Each figure that says anything, for each run.
pub(super) fn figures<const N: usize>(runs: [&Metrics; N]) -> Vec<(&'static str, [String; N])> {
    let mut lines = vec![
        ("Jobs", runs.map(|run| run.jobs.to_string())),
        ("Mean wait", runs.map(|run| duration(run.mean_wait.round() as u64))),
        ("95th percentile wait", runs.map(|run| duration(run.p95_wait))),
        ("Longest wait", runs.map(|run| duration(run.max_wait))),
        ("Mean bounded slowdown", runs.map(|run| format!("{:.2}", run.mean_bounded_slowdown))),
        ("Makespan", runs.map(|run| duration(run.makespan))),
    ];
    if runs.iter().any(|run| run.gpu_utilisation > 0.0) {
        let percent = runs.map(|run| format!("{:.1}%", run.gpu_utilisation * 100.0));
        lines.push(("GPU utilisation", percent));
    }
    if runs.iter().any(|run| run.preemptions > 0) {
        lines.push(("Preemptions", runs.map(|run| run.preemptions.to_string())));
    }
    lines
}

/// A job is "unfinished" if it was refused, never started, or was stopped at its time limit.
pub(super) fn party_row(Party { name, before, after, verdict }: &Party) -> [String; 6] {
    let change = |of: fn(&Waits) -> String| match (of(before), of(after)) {
        (old, new) if old == new => old,
        (old, new) => format!("{old} -> {new}"),
    };
    fn wait(waits: &Waits, secs: u64) -> String {
        let any_started = waits.jobs != waits.unstarted;
        if any_started { Span::from_secs(secs).rough().to_string() } else { "-".into() }
    }
    [
        name.to_string(),
        after.jobs.to_string(),
        change(|waits| wait(waits, waits.mean_wait.round() as u64)),
        change(|waits| wait(waits, waits.max_wait)),
        change(|waits| (waits.unstarted + waits.timed_out).to_string()),
        verdict.to_string(),
    ]
}

fn compared(comparison: &Comparison) -> Result<()> {
    for (heading, parties) in [("USER~", &comparison.users), ("ACCOUNT~", &comparison.accounts)] {
        let [jobs, mean, longest, lost, verdict] = PARTY_HEADINGS;
        let mut table = Table::new([heading, jobs, mean, longest, lost, verdict]);
        for party in parties {
            table.row(party_row(party));
        }
        table.print()?;
        say!("");
    }
    say!("{:<24}{:<16}AFTER", "", "BEFORE");
    for (name, [before, after]) in figures([&comparison.before, &comparison.after]) {
        say!("{name:<24}{before:<15} {after}");
    }
    Ok(())
}

fn challenge(verdict: &Verdict) -> Result<()> {
    say!("\nThe challenge is {}.", if verdict.solved { "solved" } else { "not solved" });
    for goal in &verdict.goals {
        let met = if goal.met { "met" } else { "not met" };
        say!("  {met:<9}{} ({})", printable(&goal.text), goal.found);
    }
    for objection in &verdict.objections {
        say!("{}", wrapped(objection, "  "));
    }
    Ok(())
}

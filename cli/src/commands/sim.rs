//! `rota sim`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args};
use rota_core::internal::{Report, SCENARIO_NAME, Scenario, Source, printable, read_swf};

use super::Json;
use crate::render;
use crate::sys::text_file;

#[derive(Args)]
#[command(group = ArgGroup::new("workload").required(true).args(["scenario", "trace"]))]
pub struct Arguments {
    /// A rota.toml with [[jobs]]
    scenario: Option<PathBuf>,
    /// A log in the Standard Workload Format, plain or gzip
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Rules to lay over the scenario's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting to lay over both, as scheduler.backfill=none
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    format: Json,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let name = |path: &Path| path.display().to_string();
    let mut source = Source::default();
    if let Some(file) = &arguments.scenario {
        source.overlay(SCENARIO_NAME, &text_file::read(file)?);
    }
    if let Some(file) = &arguments.config {
        source.overlay(&name(file), &text_file::read(file)?);
    }
    // The result must not depend on the file's path, but a message should lead to the file.
    let located = |message: String| match message
        .strip_prefix(SCENARIO_NAME)
        .zip(arguments.scenario.as_deref())
    {
        Some((rest, file)) if rest.starts_with(", line") => name(file) + rest,
        _ => message,
    };
    for assignment in &arguments.set {
        source.set(assignment)?;
    }
    let report = match &arguments.trace {
        Some(trace) => {
            let (scenario, dropped) = read_swf(&name(trace), &text_file::read(trace)?, &source)
                .map_err(|why| anyhow!(why))?;
            Report { dropped: Some(dropped), ..scenario.run() }
        }
        None => Scenario::read(&source).map_err(|why| anyhow!(located(why.to_string())))?.run(),
    };
    match arguments.format.json {
        true => std::io::stdout().write_all(report.to_json().as_bytes())?,
        false => render::sim::print(&report)?,
    }
    report.unmet.iter().for_each(|difference| note!("rota: {}", located(printable(difference))));
    Ok(if report.unmet.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

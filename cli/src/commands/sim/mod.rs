//! `rota sim`.

mod course;
mod progress;
mod workload;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgGroup, Args};
use rota_core::sim::{
    Comparison, DateOrder, Lesson, Preset, Report, SCENARIO_NAME, ScenarioSource,
};
use rota_core::units::Time;
use rota_core::words::printable;

use super::{Json, exit_code};
use crate::client::{print_notes, when::past_time};
use crate::render::{self, what_if::WhatIf};
use crate::sys::{self, text_file};

#[derive(Args)]
#[command(group = ArgGroup::new("workload").required(true).args(["scenario", "trace", "history", "generate"]))]
pub struct Arguments {
    /// A rota.toml with [[jobs]], or a course
    scenario: Option<PathBuf>,
    /// Past jobs: a CSV file, `sacct -P`, `rota history --json` or the Standard Workload Format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// This lab's own jobs, under its present rules and those of --config and --set
    #[arg(long)]
    history: bool,
    /// Made-up jobs: lab, sweeps, deadline or trainings
    #[arg(long, value_name = "PRESET")]
    generate: Option<Preset>,
    /// Rules to lay over the workload's; with --history, to take the place of the present ones
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting to lay over both, as scheduler.backfill=none
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Run again with this file or setting laid over the rules, and print the difference
    #[arg(long, value_name = "FILE|KEY=VALUE", conflicts_with = "history")]
    compare: Vec<String>,
    /// Judge the scenario as an answer to this lesson's challenge
    #[arg(long, value_name = "FILE", conflicts_with_all = ["trace", "history", "generate", "compare"])]
    lesson: Option<PathBuf>,
    /// Also write a report with the timeline, as one web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the jobs of a trace or a preset as a scenario, or a course as one file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["history", "set"])]
    save: Option<PathBuf>,
    #[command(flatten)]
    format: Json,

    /// Whether 01/02/2027 has the day or the month first: dmy or mdy
    #[arg(long, value_name = "ORDER", conflicts_with_all = ["scenario", "history", "generate"], help_heading = TABLES)]
    dates: Option<DateOrder>,
    /// The column that holds a field, as user=owner
    #[arg(long, value_name = "FIELD=HEADING", conflicts_with_all = ["scenario", "history", "generate"], help_heading = TABLES)]
    column: Vec<String>,
    /// Only the rows with this value, as cluster=a
    #[arg(long, value_name = "HEADING=VALUE", conflicts_with_all = ["scenario", "history", "generate"], help_heading = TABLES)]
    only: Vec<String>,
    /// Only jobs submitted since this date, or this long ago [default: all]
    #[arg(long, value_name = "WHEN", value_parser = past_time, conflicts_with_all = ["scenario", "trace", "generate"], help_heading = "With --history")]
    since: Option<Time>,
    /// The same seed gives the same jobs
    #[arg(long, value_name = "N", default_value = "1", conflicts_with_all = ["scenario", "trace", "history"], help_heading = PRESETS)]
    seed: u32,
    /// How many jobs
    #[arg(long, value_name = "N", default_value = "200", conflicts_with_all = ["scenario", "trace", "history"], help_heading = PRESETS)]
    jobs: u32,
    /// A rota.toml whose people, machines and rules take the place of the made-up lab
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scenario", "trace", "history"], help_heading = PRESETS)]
    lab: Option<PathBuf>,
    #[command(flatten)]
    course: course::Options,
}

const TABLES: &str = "With a table as --trace";
const PRESETS: &str = "With --generate";

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    arguments.check_no_input_is_overwritten()?;
    if let Some(file) = course::named_in(&arguments) {
        return course::main(file, &arguments);
    }
    ensure!(
        arguments.save.is_none() || arguments.scenario.is_none(),
        "--save is for a trace, a preset or a course; a scenario is a file already"
    );
    let lesson = match &arguments.lesson {
        Some(file) => Some(Lesson::read(&crate::policy::equipped(source_of(file)?, None))?),
        None => None,
    };
    let workload = workload::load(&arguments, lesson.as_ref())
        .map_err(|why| anyhow!(arguments.with_file_name(&format!("{why:#}"))))?;
    print_notes("rota", workload.notes.iter().map(|text| printable(text)));
    if let Some((file, text)) = arguments.save.as_deref().zip(workload.text) {
        write(file, &text)?;
    }

    let first = progress::run(&workload.scenario, "Simulating");
    let second = workload
        .other
        .as_ref()
        .map(|(other, _)| progress::run(other, "Simulating the other rules"));
    let last = second.as_ref().unwrap_or(&first);
    let in_detail = arguments.scenario.is_some() && second.is_none();
    let mut report = Report {
        dropped: workload.dropped,
        comparison: second.as_ref().map(|second| Comparison::of(&first, second)),
        challenge: lesson.map(|lesson| lesson.judge(&workload.rules, &first)).transpose()?,
        ..if in_detail || arguments.format.json { last.report() } else { last.summary() }
    };
    // A scenario's expectations are of its own rules, and a challenge is met by departing from them.
    if report.comparison.is_some() || report.challenge.is_some() {
        (report.expectations, report.unmet) = (0, Vec::new());
    }
    let what_if = workload.other.as_ref().map(|(_, rules)| {
        WhatIf::new(&workload.scenario, workload.began.as_ref(), [&workload.rules, rules])
    });
    if let Some(file) = &arguments.html {
        let timelines: Vec<_> =
            [&first].into_iter().chain(&second).map(|run| run.timeline()).collect();
        write(file, &render::page::report(&report, what_if.as_ref(), &timelines, &workload.notes))?;
    }
    if arguments.format.json {
        std::io::stdout().write_all(report.to_json().as_bytes())?;
    } else {
        render::sim::print(&report, what_if.as_ref(), in_detail)?;
    }
    print_notes("rota", report.unmet.iter().map(|text| arguments.with_file_name(&printable(text))));
    let holds =
        report.unmet.is_empty() && report.challenge.as_ref().is_none_or(|verdict| verdict.solved);
    // The process ends here, which is quicker than freeing each job.
    std::mem::forget((first, second, report));
    Ok(exit_code(holds))
}

impl Arguments {
    /// The result must not depend on the scenario's path, but a message should lead to the file.
    fn with_file_name(&self, message: &str) -> String {
        match message.strip_prefix(SCENARIO_NAME).zip(self.scenario.as_deref()) {
            Some((rest, file)) if rest.starts_with(", line") => format!("{}{rest}", file.display()),
            _ => message.into(),
        }
    }

    fn check_no_input_is_overwritten(&self) -> Result<()> {
        let named = [&self.scenario, &self.trace, &self.config, &self.lesson, &self.lab]
            .into_iter()
            .flatten();
        let named = named.map(PathBuf::as_path).chain(self.compare.iter().map(Path::new));
        let inputs: Vec<PathBuf> = named.flat_map(Path::canonicalize).collect();
        for output in self.html.iter().chain(&self.save) {
            ensure!(
                !output.canonicalize().is_ok_and(|path| inputs.contains(&path)),
                "that would overwrite {}, which is read here; name another file",
                output.display()
            );
        }
        Ok(())
    }
}

pub(super) fn source_of(file: &Path) -> Result<ScenarioSource> {
    Ok(ScenarioSource::new(&file.display().to_string(), &text_file::read(file)?))
}

pub(super) fn source_or_default(file: Option<&Path>) -> Result<ScenarioSource> {
    file.map_or(Ok(ScenarioSource::default()), source_of)
}

pub(super) fn write(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text)
        .map_err(|error| anyhow!("cannot write {}: {}", file.display(), sys::reason(&error)))
}

//! Slurm's commands, chosen by the name that this binary is called by. Each only translates: its
//! options into Rota's requests, and the answers into Slurm's output.

mod absent;
mod accounting;
mod clusters;
mod job_environment;
mod jobs;
mod json;
pub mod link;
mod output;
mod priority;
mod reservations;
mod sacct;
mod sbatch;
mod scancel;
mod scontrol;
mod script;
mod seff;
mod sinfo;
mod squeue;
mod srun;
mod sstat;
mod steps;
mod submission;
mod usage;
mod when;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rota_core::job::{Refusal, Topic};
use rota_core::slurm::{Fault, Options, Parsed, getopt, inputs, option_names, spellings};
pub use submission::{command_line, script_options};

use crate::client::NoAnswer;

/// The release whose behaviour these commands follow. Clients choose their options by it.
const VERSION: &str = "22.05.8";

/// Slurm's own commands wait this long for a controller that restarts.
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);

type Main = fn(&[OsString]) -> Result<u8>;

const COMMANDS: [(&str, Main); 13] = [
    ("sacct", sacct::main),
    ("sacctmgr", accounting::main),
    ("salloc", srun::salloc),
    ("sbatch", sbatch::main),
    ("scancel", scancel::main),
    ("scontrol", scontrol::main),
    ("seff", seff::main),
    ("sinfo", sinfo::main),
    ("sprio", priority::sprio),
    ("squeue", squeue::main),
    ("srun", srun::srun),
    ("sshare", priority::sshare),
    ("sstat", sstat::main),
];

/// `None` unless this binary was called by the name of one of Slurm's commands.
pub fn main() -> Option<ExitCode> {
    let mut words = std::env::args_os();
    let called = std::path::PathBuf::from(words.next()?);
    let called = called.file_name()?;
    if let Some(&(name, instead)) = absent::COMMANDS.iter().find(|(name, _)| called == *name) {
        return Some(report_error(name, &absent::refusal(name, instead)).into());
    }
    let &(name, run) = COMMANDS.iter().find(|(name, _)| called == *name)?;
    let outcome = run(&words.collect::<Vec<_>>());
    Some(outcome.unwrap_or_else(|error| report_error(name, &error)).into())
}

fn report_error(name: &str, error: &anyhow::Error) -> u8 {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return 128 + libc::SIGPIPE as u8;
    }
    let failure = error.downcast_ref::<Fault>().cloned();
    let failure = failure.or_else(|| is_unreachable(error).then(|| no_contact(name, error)));
    let Fault { status, lines } = failure.unwrap_or_else(|| fault(format!("{error:#}")));
    for line in &lines {
        match line.strip_prefix('\0') {
            Some(bare) => note!("{bare}"),
            None => note!("{name}: {line}"),
        }
    }
    if let [line] = &lines[..]
        && (!line.contains(": ") || line.starts_with("option"))
        && !line.starts_with('\0')
    {
        note!("Try \"{name} --help\" for more information");
    }
    if status == 1 && ["sbatch", "srun", "salloc"].contains(&name) {
        return chosen_status("SLURM_EXIT_ERROR").unwrap_or(status);
    }
    status
}

/// The exit status that this variable asks for in place of 1.
fn chosen_status(variable: &str) -> Option<u8> {
    std::env::var(variable).ok()?.parse().ok().filter(|&status| status > 0)
}

fn is_unreachable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(NoAnswer::Unreachable(_)))
}

/// Slurm's words come first: batchspawner takes any other beginning to mean that its job has gone.
fn no_contact(command: &str, error: &anyhow::Error) -> Fault {
    const WORDS: &str = "Unable to contact slurm controller (connect failure)";
    let first = match command {
        "squeue" => format!("\0slurm_load_jobs error: {WORDS}"),
        "sinfo" => format!("\0slurm_load_partitions: {WORDS}"),
        "sbatch" => format!("error: Batch job submission failed: {WORDS}"),
        _ => format!("error: {WORDS}"),
    };
    Fault { status: 1, lines: vec![first, format!("error: {error:#}")] }
}

/// Tries again for a while if the request has not reached the server.
fn across_restart<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_unreachable(&error) && began.elapsed() < SERVER_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(250));
            }
            outcome => return outcome,
        }
    }
}

/// An error with exit status 1, printed as `COMMAND: error: TEXT`.
fn fault(text: impl Display) -> Fault {
    Fault::new(1, text)
}

/// An error printed as `COMMAND: fatal: TEXT`.
fn fatal(text: impl Display) -> Fault {
    Fault { status: 1, lines: vec![format!("fatal: {text}")] }
}

/// An error printed without the command's name, which a leading NUL marks.
fn bare_fault(line: impl Display) -> anyhow::Error {
    Fault { status: 1, lines: vec![format!("\0{line}")] }.into()
}

fn topic(error: &anyhow::Error) -> Option<Topic> {
    error.downcast_ref::<Refusal>().map(Refusal::topic)
}

/// The options and operands of a command that submits no job, with the options that variables give.
/// `None` once `--help` or `--version` has been answered.
fn parse(
    name: &str,
    table: &'static str,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<String>)>> {
    let options = Options::of_command(name, table);
    let table = options.table();
    let words = texts(words);
    let mut parsed = getopt(&table, &words, false).map_err(|error| Fault { status: 1, ..error })?;
    if answer_help(name, &options, &parsed)? {
        return Ok(None);
    }
    let mut settings = inputs::settings(name, &table, |name| std::env::var(name).ok());
    settings.retain(|setting| !parsed.has(setting.option));
    // `sinfo` takes only one of these, so either on the command line replaces both variables.
    if name == "sinfo" && (parsed.has("all") || parsed.has("partition")) {
        settings.retain(|setting| !["all", "partition"].contains(&setting.option));
    }
    parsed.options.extend(settings.iter().map(|setting| (setting.option, setting.value.clone())));
    if let Some((option, instead)) = options.refusal(|option| parsed.has(option)) {
        bail!(Fault::unsupported(format!("--{option}"), instead));
    }
    if let Some(list) = parsed.list("clusters") {
        let setting = settings.iter().find(|setting| setting.option == "clusters");
        let choice = clusters::choose(&list.join(","), setting.map(|it| &*it.variable))?;
        if choice.is_elsewhere && ["scontrol", "sshare"].contains(&name) {
            let instead = format!("run {name} on that cluster, or leave it out for the lab");
            bail!(Fault::unsupported(format!("--clusters={}", choice.name), &instead));
        } else if choice.is_elsewhere {
            parsed.options.push((clusters::ELSEWHERE, choice.name));
        }
    }
    let operands = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    Ok(Some((parsed, operands)))
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Answers `--help`, `--usage` or `--version`, and says whether one of them was given.
fn answer_help(name: &str, options: &Options, parsed: &Parsed) -> Result<bool> {
    if parsed.has("version") {
        say!("slurm-wlm {VERSION}");
    } else if parsed.has("help") || parsed.has("usage") {
        say!(
            "Usage: {name} [OPTIONS]...\n\nThis is Rota's {name}, which follows Slurm {VERSION}. Its manual's page on Slurm has the\ndifferences."
        );
        let not_honoured = |list| {
            let each = option_names(list).zip(spellings(list));
            each.filter(|(name, _)| !options.honours(name)).map(|(_, spelling)| spelling)
        };
        let sections: [(&str, Vec<String>); 5] = [
            ("Options", options.honoured.iter().flat_map(|list| spellings(list)).collect()),
            ("Options that change nothing here", not_honoured(options.without_effect).collect()),
            (
                "Options that are refused",
                options.refused.iter().flat_map(|&(list, _)| not_honoured(list)).collect(),
            ),
            ("Variables", inputs::read_by(name, &options.table()).into_iter().collect()),
            (
                "Variables that change nothing here",
                inputs::without_effect(name).map(Into::into).collect(),
            ),
        ];
        for (heading, words) in sections.iter().filter(|(_, words)| !words.is_empty()) {
            say!("\n{heading}:\n{}", crate::render::wrapped(&words.join(" "), "  "));
        }
    }
    Ok(["version", "help", "usage"].iter().any(|option| parsed.has(option)))
}

/// The users' names, also of those who are given by uid.
fn user_names(list: Vec<&str>) -> Vec<String> {
    list.into_iter().map(|user| user.parse().map_or(user.into(), crate::sys::user_name)).collect()
}

fn own_name() -> String {
    crate::sys::user_name(crate::sys::own_uid())
}

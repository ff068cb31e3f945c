//! Slurm's commands, chosen by the name that this binary is called by. Each only translates: its
//! options into Rota's requests, and the answers into Slurm's output.

mod absent;
mod accounting;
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

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rota_core::job::{Refusal, Topic};
use rota_core::slurm::{Fault, Parsed, getopt};
pub use submission::{command_line, script_options};

use crate::client::{Client, NoAnswer};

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
    if lines.last().is_some_and(|line| !line.contains(": ") || line.starts_with("option"))
        && !lines[0].starts_with('\0')
    {
        note!("Try \"{name} --help\" for more information");
    }
    status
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

/// The options and operands of a command that submits no job.
/// `None` once `--help` or `--version` has been answered.
fn parse(
    name: &str,
    table: &'static str,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<String>)>> {
    let table = [table, "help usage version/V verbose/v"];
    let words = texts(words);
    let parsed = getopt(&table, &words, false).map_err(|error| Fault { status: 1, ..error })?;
    let operands = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    Ok((!answer_help(name, &table, &parsed)?).then_some((parsed, operands)))
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Answers `--help`, `--usage` or `--version`, and says whether one of them was given.
fn answer_help(name: &str, table: &[&str], parsed: &Parsed) -> Result<bool> {
    if parsed.has("version") {
        say!("slurm-wlm {VERSION}");
    } else if parsed.has("help") || parsed.has("usage") {
        let spelled = table
            .iter()
            .flat_map(|list| list.split_whitespace())
            .filter(|entry| !entry.contains('>'))
            .map(|entry| {
                let (names, value) = entry
                    .strip_suffix('=')
                    .map_or((entry.trim_end_matches('?'), ""), |names| (names, "=VALUE"));
                names.split_once('/').map_or(format!("--{names}{value}"), |(long, short)| {
                    format!("-{short}|--{long}{value}")
                })
            });
        say!(
            "Usage: {name} [OPTIONS]...\n\nThis is Rota's {name}, which follows Slurm {VERSION}. Its manual's page on Slurm has the\ndifferences. The options are:\n"
        );
        say!("{}", crate::render::wrapped(&spelled.collect::<Vec<_>>().join(" "), "  "));
    }
    Ok(["version", "help", "usage"].iter().any(|option| parsed.has(option)))
}

/// Finds the server, and checks that `--clusters` names no other cluster than the one there is.
fn client_for(parsed: &Parsed) -> Result<Client> {
    let client = Client::find()?;
    let names = parsed.list("clusters").unwrap_or_default();
    if let Some(name) = names.into_iter().find(|name| !["all", "-1"].contains(name))
        && *name != *client.lab()?.name
    {
        bail!(fault(format!("No cluster '{name}' known by database.")));
    }
    Ok(client)
}

/// The users' names, also of those who are given by uid.
fn user_names(list: Vec<&str>) -> Vec<String> {
    list.into_iter().map(|user| user.parse().map_or(user.into(), crate::sys::user_name)).collect()
}

fn own_name() -> String {
    crate::sys::user_name(crate::sys::own_uid())
}

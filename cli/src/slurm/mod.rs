//! Slurm's commands, chosen by the name that this binary is called by. Each only translates: its
//! options into Rota's requests, and the answers into Slurm's output.

mod accounting;
mod facts;
pub mod link;
mod sacct;
mod sbatch;
mod scancel;
mod scontrol;
mod sinfo;
mod squeue;
mod srun;
mod standing;
mod submission;

use std::ffi::OsString;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use rota_core::job::{Refusal, Topic};
use rota_core::slurm::{Column, Fault, Parsed, getopt};
use rota_core::units::Time;
use rota_core::view::LabView;
use rota_core::words::printable;
pub use submission::{command_line, exported, exported_names, job_options};

use crate::client::{Client, unexpected};
use crate::wire::{Query, Reply};

/// The release whose behaviour these commands follow. Clients choose their options by it.
const VERSION: &str = "22.05.8";

type Main = fn(&[OsString]) -> Result<u8>;

const COMMANDS: [(&str, Main); 11] = [
    ("sacct", sacct::main),
    ("sacctmgr", accounting::main),
    ("salloc", srun::salloc),
    ("sbatch", sbatch::main),
    ("scancel", scancel::main),
    ("scontrol", scontrol::main),
    ("sinfo", sinfo::main),
    ("sprio", standing::sprio),
    ("squeue", squeue::main),
    ("srun", srun::srun),
    ("sshare", standing::sshare),
];

/// `None` unless this binary was called as one of them.
pub fn main() -> Option<ExitCode> {
    let mut words = std::env::args_os();
    let called = std::path::PathBuf::from(words.next()?);
    let &(name, run) = COMMANDS
        .iter()
        .find(|(name, _)| called.file_name().is_some_and(|called| called == *name))?;
    Some(ExitCode::from(
        run(&words.collect::<Vec<_>>()).unwrap_or_else(|error| complain(name, &error)),
    ))
}

fn complain(name: &str, error: &anyhow::Error) -> u8 {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return 128 + libc::SIGPIPE as u8;
    }
    let fault = error
        .downcast_ref::<Fault>()
        .cloned()
        .unwrap_or_else(|| Fault::new(1, format!("{error:#}")));
    for line in &fault.lines {
        match line.strip_prefix('\0') {
            Some(bare) => note!("{bare}"),
            None => note!("{name}: {line}"),
        }
    }
    if fault.lines.last().is_some_and(|line| !line.contains(": ") || line.starts_with("option"))
        && !fault.lines[0].starts_with('\0')
    {
        note!("Try \"{name} --help\" for more information");
    }
    fault.status
}

/// A complaint that does not begin with the command's name.
fn bare_fault(line: impl std::fmt::Display) -> anyhow::Error {
    Fault { status: 1, lines: vec![format!("\0{line}")] }.into()
}

fn topic(error: &anyhow::Error) -> Option<Topic> {
    error.downcast_ref::<Refusal>().map(Refusal::topic)
}

/// Reads the options of a command that only looks or acts; `None` once `--help` or `--version` is answered.
fn parse(
    name: &str,
    table: &'static str,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<String>)>> {
    let (table, words) = ([table, "help usage version/V verbose/v"], texts(words));
    let parsed = getopt(&table, &words, false).map_err(|fault| Fault { status: 1, ..fault })?;
    let operands = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    Ok((!is_answered(name, &table, &parsed)?).then_some((parsed, operands)))
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn is_answered(name: &str, table: &[&str], parsed: &Parsed) -> Result<bool> {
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

fn lab(client: &Client) -> Result<LabView> {
    match client.ask(Query::Lab)? {
        Reply::Lab(lab) => Ok(*lab),
        other => Err(unexpected(other)),
    }
}

/// There is one cluster.
fn check_clusters(client: &Client, parsed: &Parsed) -> Result<()> {
    match parsed
        .list("clusters")
        .unwrap_or_default()
        .into_iter()
        .find(|name| !["all", "-1"].contains(name))
    {
        Some(name) if *name != *lab(client)?.name => {
            Err(Fault::new(1, format!("No cluster '{name}' known by database.")).into())
        }
        _ => Ok(()),
    }
}

/// Names, also of those who are given by number.
fn user_names(list: Vec<&str>) -> Vec<String> {
    list.into_iter().map(|user| user.parse().map_or(user.into(), crate::sys::user_name)).collect()
}

fn own_name() -> String {
    crate::sys::user_name(crate::sys::own_uid())
}

pub fn date(time: Time) -> String {
    crate::sys::clock::local(time).strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// The line above a long listing.
fn print_time_of_day() -> Result<()> {
    say!("{}", jiff::Zoned::now().strftime("%a %b %d %H:%M:%S %Y"));
    Ok(())
}

fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    Ok(out.flush()?)
}

/// One line of `squeue`, `sinfo` or `sprio`.
fn line(columns: &[Column], value: impl Fn(usize) -> String) -> String {
    columns.iter().enumerate().fold(String::with_capacity(128), |mut line, (at, column)| {
        column.fit(&value(at), false, &mut line);
        line + &column.suffix
    })
}

/// A table of `sacct`, `sacctmgr` or `sshare`.
struct Sheet {
    columns: Vec<(Column, &'static str)>,
    /// The delimiter, and whether it also ends each line.
    parsable: Option<(String, bool)>,
    has_header: bool,
}

impl Sheet {
    /// `known` has entries such as `JobID:-12`, with a heading in place of the name after a `=`. A name may be cut short.
    fn new(format: &str, known: &'static str, parsed: &Parsed) -> Result<Sheet, String> {
        let known: Vec<(&str, &str, i32)> = known
            .split_whitespace()
            .filter_map(|entry| entry.rsplit_once(':'))
            .map(|(names, width)| {
                let (name, heading) = names.split_once('=').unwrap_or((names, names));
                (name, heading, width.parse().unwrap_or(10))
            })
            .collect();
        let column = |mut column: Column| {
            let begins = |name: &str| name.to_ascii_lowercase().starts_with(&column.field);
            let found = known
                .iter()
                .find(|(name, ..)| name.eq_ignore_ascii_case(&column.field))
                .or(known.iter().find(|(name, ..)| begins(name)));
            let &(name, heading, width) = found.ok_or(column.field.clone())?;
            if column.width == 0 {
                (column.width, column.is_right) = (width.unsigned_abs() as usize, width > 0);
            }
            Ok((Column { field: name.to_ascii_lowercase(), ..column }, heading))
        };
        let style = parsed.options.iter().rev().find(|(name, _)| name.starts_with("parsable"));
        Ok(Sheet {
            columns: Column::for_accounting(format)?
                .into_iter()
                .map(column)
                .collect::<Result<_, String>>()?,
            parsable: style.map(|(name, _)| {
                (parsed.last("delimiter").unwrap_or("|").into(), *name == "parsable")
            }),
            has_header: !parsed.has("noheader"),
        })
    }

    fn print<R>(
        &self,
        rows: impl IntoIterator<Item = R>,
        value: impl Fn(&R, &str) -> String,
    ) -> Result<()> {
        let join = |cell: &dyn Fn(&Column, &str) -> String, marks: bool| {
            let cells =
                self.columns.iter().map(|(column, heading)| (column, cell(column, heading)));
            match &self.parsable {
                Some((mark, ends)) => {
                    cells.map(|(_, cell)| cell).collect::<Vec<_>>().join(mark)
                        + if *ends { mark } else { "" }
                }
                None => cells.fold(String::new(), |mut line, (column, cell)| {
                    column.fit(&cell, marks, &mut line);
                    line + " "
                }),
            }
        };
        let heading = self.has_header.then(|| join(&|_, heading| heading.replace('_', " "), false));
        let rule = (self.has_header && self.parsable.is_none())
            .then(|| join(&|column, _| "-".repeat(column.width), false));
        print_lines(
            heading.into_iter().chain(rule).chain(
                rows.into_iter()
                    .map(|row| join(&|column, _| printable(&value(&row, &column.field)), true)),
            ),
        )
    }
}

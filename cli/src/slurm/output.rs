//! Slurm's two kinds of table, and its dates.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use anyhow::Result;
use rota_core::job::JobState;
use rota_core::slurm::{Column, Parsed};
use rota_core::units::Time;
use rota_core::words::printable;

pub fn date(time: Time) -> String {
    static FORMAT: LazyLock<String> =
        LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default());
    super::when::formatted(&crate::sys::clock::local(time), &FORMAT, jiff::Zoned::now)
}

/// The line above a long listing.
pub fn print_time_of_day() -> Result<()> {
    say!("{}", jiff::Zoned::now().strftime("%a %b %d %H:%M:%S %Y"));
    Ok(())
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    for line in lines {
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// `--helpformat`, for a list of fields as [`AccountingTable::new`] takes it.
pub fn print_field_names(known: &str) -> Result<()> {
    print_names(field_names(known))
}

/// `--helpstate`.
pub fn print_states() -> Result<()> {
    print_names(JobState::WORDS.iter().map(|word| word.to_uppercase()))
}

pub fn print_names(names: impl Iterator<Item = impl Display>) -> Result<()> {
    let names: Vec<String> = names.map(|name| format!("{name:<19}")).collect();
    print_lines(names.chunks(4).map(|names| names.join(" ")))
}

fn field_names(known: &str) -> impl Iterator<Item = &str> {
    known.split_whitespace().filter_map(|entry| entry.split([':', '=']).next())
}

/// A table of `squeue`, `sinfo` or `sprio`. `heading` and `cell` are given the column's index.
pub fn print_columns<R>(
    columns: &[Column],
    parsed: &Parsed,
    heading: impl Fn(usize) -> &'static str,
    rows: impl IntoIterator<Item = R>,
    cell: impl Fn(&R, usize) -> String,
) -> Result<()> {
    let headings = (!parsed.has("noheader")).then(|| line(columns, |at| heading(at).into()));
    let rows = rows.into_iter().map(|row| line(columns, |at| cell(&row, at)));
    print_lines(headings.into_iter().chain(rows))
}

fn line(columns: &[Column], cell: impl Fn(usize) -> String) -> String {
    let mut line = String::with_capacity(128);
    for (at, column) in columns.iter().enumerate() {
        column.fit(&cell(at), false, &mut line);
        line += &column.suffix;
    }
    line
}

/// A table of `sacct`, `sacctmgr` or `sshare`.
pub struct AccountingTable {
    columns: Vec<(Column, &'static str)>,
    /// The delimiter, and whether it also ends each line.
    parsable: Option<(String, bool)>,
    has_header: bool,
}

impl AccountingTable {
    /// `known` has entries such as `JobID:-12`, or `Shares=Share:9` with a heading after the `=`.
    /// A name in `format` may be cut short, and `ALL` stands for every field.
    /// The error is the first name that is not known.
    pub fn new(format: &str, known: &'static str, parsed: &Parsed) -> Result<Self, String> {
        let expand = |name: &str| match name.to_ascii_lowercase().as_str() {
            "all" => field_names(known).collect::<Vec<_>>().join(","),
            _ => name.into(),
        };
        let format = &format.split(',').map(expand).collect::<Vec<_>>().join(",");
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
        let columns = Column::for_accounting(format)?.into_iter().map(column);
        Ok(AccountingTable {
            columns: columns.collect::<Result<_, String>>()?,
            parsable: style.map(|(name, _)| {
                (parsed.last("delimiter").unwrap_or("|").into(), *name == "parsable")
            }),
            has_header: !parsed.has("noheader"),
        })
    }

    pub fn print<R>(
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
        let rows = rows
            .into_iter()
            .map(|row| join(&|column, _| printable(&value(&row, &column.field)), true));
        print_lines(heading.into_iter().chain(rule).chain(rows))
    }
}

//! Accounts, usage and the audit log.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use rota_core::config::Period;
use rota_core::units::{Mib, Span, Time};
use rota_core::usage::UsageRow;
use rota_core::view::{AccountView, gpu_hours};
use rota_core::words::{Name, printable};

use super::table::Table;
use super::{date_and_time, print_json_list, short_time, wrapped};
use crate::audit::AuditEntry;
use crate::sys::clock;

pub fn accounts(accounts: &[AccountView]) -> Result<()> {
    for account in accounts {
        let indent = "  ".repeat(account.depth);
        let AccountView { name, shares, gpus_in_use, .. } = account;
        say!("{indent}{name}  (shares {shares}, GPUs in use {gpus_in_use})");
        let limit = |(key, &max): (&String, &u64)| match key.rsplit('.').next() {
            Some("vram" | "mem") => format!("{key}={}", Mib(max)),
            Some("time") => format!("{key}={}", Span::from_secs(max)),
            Some("gpu_hours") => format!("{key}={}", gpu_hours(max)),
            _ => format!("{key}={max}"),
        };
        let limits: Vec<Name> = account.limits.iter().map(|entry| limit(entry).into()).collect();
        for (title, names) in [
            ("coordinators", &account.coordinators),
            ("users", &account.users),
            ("QOS", &account.qos),
            ("limits", &limits),
        ] {
            if !names.is_empty() {
                let line = format!("{title}: {}", names.join(", "));
                say!("{}", wrapped(&line, &format!("{indent}  | ")));
            }
        }
    }
    Ok(())
}

/// Each column's heading in a table, and in CSV.
const USAGE_COLUMNS: [(&str, &str); 12] = [
    ("ACCOUNT", "account"),
    ("USER", "user"),
    ("JOBS", "jobs"),
    ("GPU", "gpu_hours"),
    ("OWNED", "owned_gpu_hours"),
    ("BORROWED", "borrowed_gpu_hours"),
    ("LOST", "lost_gpu_hours"),
    ("PREEMPTED", "preemptions"),
    ("CPU", "cpu_hours"),
    ("BUSY", "gpu_percent"),
    ("VRAM", "peak_vram_mib"),
    ("MEM", "peak_mem_mib"),
];

/// Each row comes with a time in its `period`, if the report goes by one.
pub fn usage(
    rows: &[(Time, UsageRow)],
    period: Option<Period>,
    since: Time,
    until: Time,
) -> Result<()> {
    let end = if rows.is_empty() { "no job ran." } else { "in hours, with the peaks of memory:" };
    note!("From {} to {}, {end}", date_and_time(since), date_and_time(until));
    if rows.is_empty() {
        return Ok(());
    }
    let headings = USAGE_COLUMNS.map(|(heading, _)| heading);
    let cells = |row| cells(row, 2, "%", |mib| Mib(mib).rough());
    let Some(period) = period else {
        let mut table = Table::new(headings);
        for (_, row) in rows {
            table.row(cells(row));
        }
        return table.print();
    };
    let heading = period.to_string().to_uppercase();
    let mut table = Table::new(led_by(&*heading, headings));
    for (time, row) in rows {
        table.row(led_by(name_of(period, *time), cells(row)));
    }
    table.print()
}

pub fn usage_csv(rows: &[(Time, UsageRow)], period: Option<Period>) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let headings = USAGE_COLUMNS.map(|(_, heading)| heading.to_owned());
    csv.write_record(period.iter().map(Period::to_string).chain(headings))?;
    for (time, row) in rows {
        let cells = cells(row, 6, "", |mib| mib.to_string()).map(inert);
        csv.write_record(period.iter().map(|&period| name_of(period, *time)).chain(cells))?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
}

pub fn usage_json(rows: &[(Time, UsageRow)], period: Option<Period>) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Dated<'a> {
        #[serde(flatten)]
        period: BTreeMap<String, String>,
        #[serde(flatten)]
        row: &'a UsageRow,
    }
    print_json_list(rows.iter().map(|(time, row)| {
        let named = period.iter().map(|&period| (period.to_string(), name_of(period, *time)));
        Dated { period: named.collect(), row }
    }))
}

/// `2027-01` for a month, and its Monday's date for a week.
fn name_of(period: Period, time: Time) -> String {
    let start = clock::local(period.around(time, &clock::zone(time)).0);
    start.strftime(if period == Period::Month { "%Y-%m" } else { "%Y-%m-%d" }).to_string()
}

fn led_by<T: Clone>(first: T, rest: [T; 12]) -> [T; 13] {
    std::array::from_fn(|at| if at == 0 { first.clone() } else { rest[at - 1].clone() })
}

fn cells(
    row: &UsageRow,
    decimals: usize,
    percent_sign: &str,
    size: fn(u64) -> String,
) -> [String; 12] {
    let hours = |hours: f64| format!("{hours:.decimals$}");
    let name = |name: &Option<Name>| name.as_deref().unwrap_or_default().to_owned();
    [
        name(&row.account),
        name(&row.user),
        row.jobs.to_string(),
        hours(row.gpu_hours),
        hours(row.owned_gpu_hours),
        hours(row.borrowed_gpu_hours),
        hours(row.lost_gpu_hours),
        row.preemptions.to_string(),
        hours(row.cpu_hours),
        row.gpu_percent.map_or(String::new(), |percent| format!("{percent:.0}{percent_sign}")),
        row.peak_vram_mib.map(size).unwrap_or_default(),
        row.peak_mem_mib.map(size).unwrap_or_default(),
    ]
}

/// A cell that no spreadsheet takes for a formula. Our numbers are never negative.
pub(super) fn inert(cell: String) -> String {
    let cell = printable(&cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{cell}")
    } else {
        cell
    }
}

pub fn audit(entries: &[AuditEntry], json: bool) -> Result<()> {
    if json {
        return print_json_list(entries.iter().map(|entry| {
            serde_json::json!({
                "time": entry.time.secs(),
                "by": entry.by,
                "from": entry.from,
                "action": entry.action,
                "users": entry.users,
                "account": entry.account,
                "what": entry.what,
            })
        }));
    }
    if entries.is_empty() {
        note!("The audit log has nothing that concerns you.");
        return Ok(());
    }
    let mut table = Table::new(["WHEN", "BY", "FROM~", "DID", "FOR~", "WHAT"]);
    for entry in entries {
        table.row([
            short_time(entry.time),
            entry.by.to_string(),
            entry.from.as_deref().unwrap_or_default().into(),
            entry.action.clone(),
            entry.users.join(","),
            entry.what.clone(),
        ]);
    }
    table.print()
}

#[cfg(test)]
#[test]
fn text_cells_cannot_become_formulas() {
    assert_eq!(
        ["=1+1", " @x", "-2", "\tx", "ann"].map(|cell| inert(cell.into())),
        ["'=1+1", "' @x", "'-2", "?x", "ann"]
    );
}

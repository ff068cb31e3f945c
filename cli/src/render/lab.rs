//! Accounts, usage and the audit log.

use std::io::{self, Write};

use anyhow::Result;
use rota_core::units::{Mib, Span, Time};
use rota_core::usage::UsageRow;
use rota_core::view::AccountView;
use rota_core::words::{Name, printable};

use super::table::Table;
use super::{date_and_time, print_json_list, short_time, wrapped};
use crate::audit::AuditEntry;

pub fn accounts(accounts: &[AccountView]) -> Result<()> {
    for account in accounts {
        let indent = "  ".repeat(account.depth);
        let AccountView { name, shares, gpus_in_use, .. } = account;
        say!("{indent}{name}  (shares {shares}, GPUs in use {gpus_in_use})");
        let limit = |(key, &max): (&String, &u64)| match key.rsplit('.').next() {
            Some("vram" | "mem") => format!("{key}={}", Mib(max)),
            Some("time") => format!("{key}={}", Span::from_secs(max)),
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

pub fn usage(rows: &[UsageRow], since: Time, until: Time) -> Result<()> {
    let end = if rows.is_empty() { "no job ran." } else { "in hours, with the peaks of memory:" };
    note!("From {} to {}, {end}", date_and_time(since), date_and_time(until));
    let mut table = Table::new(USAGE_COLUMNS.map(|(heading, _)| heading));
    for row in rows {
        table.row(cells(row, 2, "%", |mib| Mib(mib).rough()));
    }
    if rows.is_empty() { Ok(()) } else { table.print() }
}

pub fn usage_csv(rows: &[UsageRow]) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(USAGE_COLUMNS.map(|(_, heading)| heading))?;
    for row in rows {
        csv.write_record(cells(row, 6, "", |mib| mib.to_string()).map(inert))?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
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
fn inert(cell: String) -> String {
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

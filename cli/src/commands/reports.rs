//! `rota usage` and `rota audit`.

use anyhow::Result;
use clap::Args;
use jiff::Zoned;
use rota_core::command::Filter;
use rota_core::units::{Span, Time};
use rota_core::usage::{Grouping, Usage};

use super::options::parse_date;
use super::{Json, look, usage_error};
use crate::audit::AuditEntry;
use crate::client::{Client, unexpected};
use crate::render;
use crate::sys::clock;
use crate::wire::{Query, Reply};

#[derive(Args)]
pub struct UsageArguments {
    /// From this date, or from this long ago
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = past_time)]
    since: Time,
    /// Up to this date, or up to this long ago [default: now]
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    until: Option<Time>,
    /// A row for each user, each account, or both
    #[arg(long, value_name = "WHAT", default_value = "both")]
    by: Grouping,
    /// Only this user
    #[arg(short, long)]
    user: Option<String>,
    /// Only this account and those below it
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
pub struct AuditArguments {
    /// Only what this user did, or what was done to them
    #[arg(short, long)]
    user: Option<String>,
    /// Only from this date, or from this long ago
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    since: Option<Time>,
    /// Only the last N entries [default: 40 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    #[command(flatten)]
    format: Json,
}

pub fn past_time(text: &str) -> Result<Time, String> {
    let ago = text.parse::<Span>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    let ago = ago
        .or((text == "now").then_some(Span::ZERO))
        .map(|span| Time(clock::wall_time().0.saturating_sub(span.0)));
    let date = || parse_date(text, Zoned::now).filter(|_| text.contains(['-', '@']));
    ago.or_else(date)
        .ok_or_else(|| format!("`{text}` is not a time; write 7d, 2027-01-31 or 2027-01-31T09:00"))
}

pub fn usage(
    UsageArguments { since, until, by, user, account, csv, format }: UsageArguments,
) -> Result<()> {
    if until.unwrap_or(Time::NEVER).min(clock::wall_time()) < since {
        usage_error(
            "usage",
            "the period ends before it begins; --since is 30 days ago unless it is given",
        );
    }
    let (client, filter) = (Client::find()?, Filter { user, account, name: None });
    // A job that ends between the two looks is in both.
    let mut live: std::collections::BTreeMap<_, _> = client
        .list(Query::Queue(filter.clone()))?
        .into_iter()
        .map(|listed| (listed.job.id, listed.job))
        .collect();
    let until = until.unwrap_or(Time::NEVER).min(clock::wall_time());
    let mut usage = Usage::new(since, until, by);
    match client.ask(Query::Usage { filter: filter.clone(), from: since, until })? {
        Reply::Usage(forgotten) => forgotten.iter().for_each(|row| usage.add_row(row)),
        other => return Err(unexpected(other)),
    }
    look::each_page(&client, &filter, |page, _| {
        for job in &page {
            live.remove(&job.id);
            usage.add(job);
        }
        true
    })?;
    live.values().for_each(|job| usage.add(job));
    let rows = usage.into_rows();
    match (csv, format.json) {
        (true, _) => render::lab::usage_csv(&rows),
        (_, true) => render::print_json_list(rows.iter()),
        _ => render::lab::usage(&rows, since, until),
    }
}

pub fn audit(AuditArguments { user, since, last, format }: AuditArguments) -> Result<()> {
    let (client, most) =
        (Client::find()?, last.unwrap_or(if format.json { usize::MAX } else { 40 }));
    let (mut all, mut before) = (Vec::new(), Some(u64::MAX));
    while let Some(serial) = before.filter(|_| all.len() < most) {
        match client.ask(Query::Audit { before: serial })? {
            Reply::Audit { entries, next } => {
                let concerns = |entry: &AuditEntry| {
                    user.as_deref().is_none_or(|user| {
                        entry.users.iter().chain([&entry.by]).any(|name| **name == *user)
                    })
                };
                all.extend(
                    entries
                        .into_iter()
                        .filter(|entry| concerns(entry) && Some(entry.time) >= since),
                );
                before = next;
            }
            other => return Err(unexpected(other)),
        }
    }
    all.truncate(most);
    all.reverse();
    render::lab::audit(&all, format.json)
}

//! `rota usage` and `rota audit`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use rota_core::command::Filter;
use rota_core::units::Time;
use rota_core::usage::{Grouping, Usage};

use super::{Json, usage_error};
use crate::audit::AuditEntry;
use crate::client::{Client, when::past_time};
use crate::render;
use crate::sys::clock;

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

pub fn usage(arguments: UsageArguments) -> Result<()> {
    let UsageArguments { since, until, by, user, account, csv, format } = arguments;
    if until.unwrap_or(Time::NEVER).min(clock::wall_time()) < since {
        let why = "the period ends before it begins; --since is 30 days ago unless it is given";
        usage_error("usage", why);
    }
    let client = Client::find()?;
    let filter = Filter { user, account, name: None };
    // A job that ends between the two queries is in both answers.
    let queue = client.queue(filter.clone())?;
    let mut live: BTreeMap<_, _> =
        queue.into_iter().map(|listed| (listed.job.id, listed.job)).collect();
    let until = until.unwrap_or(Time::NEVER).min(clock::wall_time());
    let mut usage = Usage::new(since, until, by);
    for row in client.forgotten_usage(filter.clone(), since, until)? {
        usage.add_row(&row);
    }
    for page in client.history(&filter) {
        for job in &page?.jobs {
            live.remove(&job.id);
            usage.add(job);
        }
    }
    for job in live.values() {
        usage.add(job);
    }
    let rows = usage.into_rows();
    match (csv, format.json) {
        (true, _) => render::lab::usage_csv(&rows),
        (_, true) => render::print_json_list(rows.iter()),
        _ => render::lab::usage(&rows, since, until),
    }
}

pub fn audit(AuditArguments { user, since, last, format }: AuditArguments) -> Result<()> {
    let client = Client::find()?;
    let max_count = last.unwrap_or(if format.json { usize::MAX } else { 40 });
    let is_wanted = |entry: &AuditEntry| {
        let concerns =
            |user: &str| entry.users.iter().chain([&entry.by]).any(|name| **name == *user);
        user.as_deref().is_none_or(concerns) && Some(entry.time) >= since
    };
    let mut all = Vec::new();
    let mut pages = client.audit();
    while all.len() < max_count
        && let Some(page) = pages.next()
    {
        all.extend(page?.into_iter().filter(is_wanted));
    }
    all.truncate(max_count);
    all.reverse();
    render::lab::audit(&all, format.json)
}

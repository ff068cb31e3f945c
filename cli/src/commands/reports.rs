//! `rota usage` and `rota audit`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use rota_core::command::Filter;
use rota_core::config::Period;
use rota_core::job::Job;
use rota_core::units::{Span, Time};
use rota_core::usage::{Grouping, Usage, UsageRow};

use super::{Json, usage_error};
use crate::audit::AuditEntry;
use crate::client::{Client, when::past_time};
use crate::render;
use crate::sys::clock;

const THIRTY_DAYS: Span = Span::from_secs(30 * 24 * 3600);
/// How many months or weeks a report by those covers, unless it is told.
const PERIODS: usize = 12;

#[derive(Args)]
pub struct UsageArguments {
    /// From this date, or from this long ago [default: 30d, or 12 months or weeks with --by]
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    since: Option<Time>,
    /// Up to this date, or up to this long ago [default: now]
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    until: Option<Time>,
    /// A row for each user, each account, or both; for each month or week; or as month,user
    #[arg(long, value_name = "WHAT", default_value = "both")]
    by: RowsBy,
    /// Only this user
    #[arg(short, long)]
    user: Option<String>,
    /// Only this account and those below it
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Only the budgets, with what is left of each
    #[arg(long, conflicts_with_all = ["since", "until", "by", "csv"])]
    budgets: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Json,
}

/// What a report of usage has a row for.
#[derive(Clone, Copy)]
struct RowsBy {
    grouping: Grouping,
    period: Option<Period>,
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
    let UsageArguments { since, until, by, user, account, budgets, csv, format } = arguments;
    let filter = Filter { user, account, name: None };
    if budgets {
        let all = Client::find()?.budgets(filter)?;
        if all.is_empty() && !format.json {
            note!("No budget applies. `gpu_hours` among the limits in rota.toml sets one.");
        }
        return if format.json {
            render::print_json_list(all.iter())
        } else {
            render::budgets::table(&all)
        };
    }
    let now = clock::wall_time();
    let is_to_now = until.is_none_or(|until| until >= now);
    let until = until.unwrap_or(now).min(now);
    let since = since.unwrap_or_else(|| by.default_start(now));
    if until < since {
        let default = by.period.map_or("30 days".into(), |period| format!("{PERIODS} {period}s"));
        let why =
            format!("the period ends before it begins; without --since it is the last {default}");
        usage_error("usage", &why);
    }
    let client = Client::find()?;
    let rows = usage_rows(&client, &filter, by, by.stretches(since, until))?;
    match (csv, format.json) {
        (true, _) => render::lab::usage_csv(&rows, by.period),
        (_, true) => render::lab::usage_json(&rows, by.period),
        _ => {
            render::lab::usage(&rows, by.period, since, until)?;
            if is_to_now { render::budgets::table(&client.budgets(filter)?) } else { Ok(()) }
        }
    }
}

/// The rows of each stretch of time, each with the start of its stretch.
fn usage_rows(
    client: &Client,
    filter: &Filter,
    by: RowsBy,
    stretches: Vec<(Time, Time)>,
) -> Result<Vec<(Time, UsageRow)>> {
    // A job that ends between the two queries is in both answers.
    let queue = client.queue(filter.clone())?;
    let mut live: BTreeMap<_, _> =
        queue.into_iter().map(|listed| (listed.job.id, listed.job)).collect();
    let mut sums = Vec::new();
    for &(from, until) in &stretches {
        let mut usage = Usage::new(from, until, by.grouping);
        for row in client.forgotten_usage(filter.clone(), from, until)? {
            usage.add_row(&row);
        }
        sums.push(usage);
    }
    let mut add = |job: &Job| {
        let Some((first, last)) = job.runs.first().zip(job.runs.last()) else { return };
        let end = last.end.map_or(Time::NEVER, |(at, _)| at);
        let before = stretches.partition_point(|&(_, until)| until < first.start);
        let begun = stretches.partition_point(|&(from, _)| from <= end);
        for usage in sums.iter_mut().take(begun).skip(before) {
            usage.add(job);
        }
    };
    for page in client.history(filter) {
        for job in &page?.jobs {
            live.remove(&job.id);
            add(job);
        }
    }
    for job in live.values() {
        add(job);
    }
    let each = stretches.into_iter().zip(sums);
    Ok(each
        .flat_map(|((from, _), sum)| sum.into_rows().into_iter().map(move |row| (from, row)))
        .collect())
}

impl RowsBy {
    fn default_start(self, now: Time) -> Time {
        let Some(period) = self.period else { return Time(now.0.saturating_sub(THIRTY_DAYS.0)) };
        let start = |time: Time| period.around(time, &clock::zone(time)).0;
        (1..PERIODS).fold(start(now), |later, _| start(Time(later.0.saturating_sub(1))))
    }

    /// The time between the two, cut where each period ends.
    fn stretches(self, since: Time, until: Time) -> Vec<(Time, Time)> {
        let mut all = Vec::new();
        let mut from = since;
        while let Some(next) = self.period.map(|period| period.around(from, &clock::zone(from)).1)
            && from < next
            && next < until
        {
            all.push((from, next));
            from = next;
        }
        all.push((from, until));
        all
    }
}

impl FromStr for RowsBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<RowsBy, Self::Err> {
        let (mut grouping, mut period) = (None, None);
        for word in text.split(',') {
            match (word.parse(), word.parse()) {
                (Ok(given), _) if grouping.is_none() => grouping = Some(given),
                (_, Ok(given)) if period.is_none() => period = Some(given),
                _ => {
                    return Err(
                        "write user, account or both; or month or week; or one of each, as month,user",
                    );
                }
            }
        }
        Ok(RowsBy { grouping: grouping.unwrap_or(Grouping::Both), period })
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

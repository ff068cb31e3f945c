//! The commands that report on jobs, cards and nodes, and change nothing.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use rota_core::command::Filter;
use rota_core::job::{Job, JobList, JobSet, JobState, Status};
use rota_core::view::JobView;

use super::{FilterArguments, Json};
use crate::client::{Client, ClusterView, JobUpdate};
use crate::render::{self, print_json, print_json_list};
use crate::wire::Listed;

#[derive(Args)]
pub struct QueueArguments {
    #[command(flatten)]
    filter: FilterArguments,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
pub struct HistoryArguments {
    #[command(flatten)]
    filter: FilterArguments,
    /// Only the last N jobs [default: 40 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Every job
    #[arg(long, conflicts_with = "last")]
    all: bool,
    #[command(flatten)]
    format: Json,
}

#[derive(serde::Serialize)]
struct Hinted<'a> {
    #[serde(flatten)]
    job: JobView,
    hint: Option<&'a String>,
}

pub fn queue(QueueArguments { filter, format }: QueueArguments) -> Result<()> {
    let client = Client::find()?;
    let jobs = client.queue(filter.into())?;
    if format.json {
        return print_json_list(views(&jobs));
    }
    if jobs.is_empty() {
        note!("No jobs are waiting or running.");
        return Ok(());
    }
    render::jobs::queue(jobs, &client.cluster()?.nodes)
}

/// One view for each job that the records stand for.
pub fn views(records: &[Listed]) -> impl Iterator<Item = JobView> {
    records
        .iter()
        .flat_map(|Listed { job, reason, .. }| job.singles().map(|job| JobView::new(&job, *reason)))
}

pub fn history(HistoryArguments { filter, last, all, format }: HistoryArguments) -> Result<()> {
    const TABLE_ROWS: usize = 40;
    let client = Client::find()?;
    let max_count = last.unwrap_or(if all || format.json { usize::MAX } else { TABLE_ROWS });
    let mut records = Vec::new();
    let mut hints = BTreeMap::new();
    let mut count = 0;
    // A table has one row for each record, and JSON one entry for each job.
    let size = |job: &Job| if format.json { job.count as usize } else { 1 };
    for page in client.history(&Filter::from(filter)) {
        let page = page?;
        count += page.jobs.iter().map(size).sum::<usize>();
        records.extend(page.jobs);
        hints.extend(page.hints);
        if count > max_count {
            break;
        }
    }
    records.reverse();
    let left_out = count.saturating_sub(max_count);
    if format.json {
        let jobs = records.iter().flat_map(Job::singles).skip(left_out);
        let hinted = |job: Job| Hinted { hint: hints.get(&job.id), job: JobView::new(&job, None) };
        return print_json_list(jobs.map(hinted));
    }
    if records.is_empty() {
        note!("No jobs have ended.");
        return Ok(());
    }
    render::jobs::history(&records[left_out..], &hints, &client.cluster()?.nodes)?;
    if left_out > 0 && last.is_none() {
        note!("These are the last {TABLE_ROWS}; --all lists every job.");
    }
    Ok(())
}

pub fn show(set: &JobSet, json: bool) -> Result<()> {
    let client = Client::find()?;
    let detail = client.detail(client.members(set)?[0])?;
    if json { print_json(&render::detail::view(&detail)) } else { render::detail::print(&detail) }
}

pub fn why(set: &JobSet, json: bool) -> Result<()> {
    let client = Client::find()?;
    let job = client.members(set)?[0];
    let why = client.why(job)?;
    if json {
        return print_json(&why);
    }
    say!("{}", render::jobs::why(job, &why));
    Ok(())
}

pub fn wait(lists: &[JobList]) -> Result<ExitCode> {
    let client = Client::find()?;
    let mut jobs = Vec::new();
    for set in lists.iter().flat_map(|list| &list.0) {
        // A mistyped id is reported now, not after the others have ended.
        if !jobs.is_empty() {
            client.detail(set.job)?;
        }
        jobs.extend(client.members(set)?);
    }
    let mut first_failure = None;
    for job in jobs {
        client.wait(job, |update| match update {
            JobUpdate::Detail(detail) if detail.job.state() != JobState::Completed => {
                let job = &detail.job;
                let why = job.ending_note().map_or(String::new(), |note| format!(": {note}"));
                note!("rota: job {} ended as {}{why}", job.label(), job.state());
                if let Some(hint) = &detail.hint {
                    note!("rota: hint: {hint}");
                }
                first_failure.get_or_insert(exit_status(job));
            }
            JobUpdate::Detail(_) => {}
            JobUpdate::ServerAway => {
                note!("rota: the server has gone away; waiting for it to come back")
            }
        })?;
    }
    Ok(first_failure.unwrap_or(ExitCode::SUCCESS))
}

/// An ended job's status, which is 0 only if it completed.
pub fn exit_status(job: &Job) -> ExitCode {
    match &job.status {
        Status::Ended(ending) if ending.state == JobState::Completed => ExitCode::SUCCESS,
        Status::Ended(ending) => {
            ExitCode::from(ending.exit_code.map_or(1, |code| code as u8).max(1))
        }
        _ => ExitCode::FAILURE,
    }
}

pub fn gpus(json: bool) -> Result<()> {
    let ClusterView { nodes, gpus, holders } = Client::find()?.cluster()?;
    if json {
        print_json_list(gpus.iter())?;
    } else if gpus.is_empty() {
        note!("There are no GPUs. Jobs that ask for none can run.");
    } else {
        render::cluster::gpus(&gpus, &holders)?;
    }
    render::cluster::notes(&nodes, if json { &[] } else { &gpus });
    Ok(())
}

pub fn nodes(json: bool) -> Result<()> {
    let nodes = Client::find()?.cluster()?.nodes;
    if json {
        return print_json_list(nodes.iter());
    }
    render::cluster::nodes(&nodes)?;
    render::cluster::enforcement(&nodes);
    render::cluster::notes(&nodes, &[]);
    Ok(())
}

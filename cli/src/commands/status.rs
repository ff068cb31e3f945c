//! The commands that report on jobs, cards and nodes, and change nothing.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use rota_core::command::Filter;
use rota_core::job::{Job, JobId, JobList, JobState, Status};

use super::{FilterArguments, Json};
use crate::client::lookup::Wanted;
use crate::client::{Client, ClusterView};
use crate::render::detail::Report;
use crate::render::json::{ListedView, views};
use crate::render::{self, print_json, print_json_list};

/// How many rows of a table get their arguments. The server reads each from its disk.
const MAX_TOLD_APART: usize = 5000;
/// How many of an array's failed tasks get a line of their own.
pub const MAX_DESCRIBED: usize = 10;

#[derive(Args)]
pub struct QueueArguments {
    #[command(flatten)]
    filter: FilterArguments,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
pub struct HistoryArguments {
    /// Only these jobs, whole arrays, or tasks (12_3, 12_[4-10])
    #[arg(value_name = "JOB", value_parser = super::act::parse_ids_beside_filter)]
    jobs: Vec<JobList>,
    /// Only jobs that ended other than completed or cancelled
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    filter: FilterArguments,
    /// Only the last N jobs [default: 40 in a table, all in JSON or of jobs that are named]
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Every job
    #[arg(long, conflicts_with = "last")]
    all: bool,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
pub struct OneJob {
    /// An id, as 12 or 12_3 (of 12_[4-10], the first), or your job's name [default: your latest]
    job: Option<Wanted>,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
pub struct ShowArguments {
    #[command(flatten)]
    one: OneJob,
    /// Print only the script that the job runs, as it was when it was submitted
    #[arg(long, conflicts_with = "json")]
    script: bool,
}

pub fn queue(QueueArguments { filter, format }: QueueArguments) -> Result<()> {
    let client = Client::find()?;
    let mut jobs = client.queue(filter.into())?;
    if format.json {
        let params = client.params_of_tasks(jobs.iter().map(|listed| &*listed.job))?;
        return print_json_list(views(&jobs, &params));
    }
    if jobs.is_empty() {
        note!("No jobs are waiting or running.");
        return Ok(());
    }
    render::jobs::sort_queue(&mut jobs);
    let known = client.invocations_of_rows(jobs.iter().map(|one| &*one.job), MAX_TOLD_APART)?;
    render::jobs::queue(&jobs, &known, &client.cluster()?.nodes)
}

pub fn history(arguments: HistoryArguments) -> Result<()> {
    const TABLE_ROWS: usize = 40;
    let HistoryArguments { jobs, failed, filter, last, all, format } = arguments;
    let (client, filter) = (Client::find()?, Filter::from(filter));
    let sets: Vec<_> = jobs.into_iter().flat_map(|list| list.0).collect();
    let is_whole = all || format.json || !sets.is_empty();
    let max_count = last.unwrap_or(if is_whole { usize::MAX } else { TABLE_ROWS });
    let is_wanted = |job: &Job| !failed || job.state().is_failure();
    // A table has one row for each record, and JSON one entry for each job.
    let size = |job: &Job| if format.json { job.count as usize } else { 1 };
    let (records, hints) = if sets.is_empty() {
        latest_ended(&client, &filter, is_wanted, size, max_count)?
    } else {
        let mut named = client.listed(&sets)?;
        named.retain(|listed| is_wanted(&listed.job));
        client.history_among(&filter, &named)?
    };
    let left_out = records.iter().map(size).sum::<usize>().saturating_sub(max_count);
    if format.json {
        let params = client.params_of_tasks(records.iter())?;
        let jobs = records.iter().flat_map(Job::singles).skip(left_out);
        return print_json_list(jobs.map(|job| ListedView::ended(&job, &params).with_hint(&hints)));
    }
    if records.is_empty() {
        let which = if sets.is_empty() { "No jobs have" } else { "None of these has" };
        note!("{which} {}.", if failed { "failed" } else { "ended" });
        return Ok(());
    }
    let rows = &records[left_out..];
    let known = client.invocations_of_rows(rows.iter().rev(), MAX_TOLD_APART)?;
    render::jobs::history(rows, &hints, &known, &client.cluster()?.nodes)?;
    if left_out > 0 && last.is_none() {
        note!("These are the last {TABLE_ROWS}; --all lists every job.");
    }
    Ok(())
}

/// The latest records, oldest first, and their hints. Reading stops once they pass `max_count`.
fn latest_ended(
    client: &Client,
    filter: &Filter,
    is_wanted: impl Fn(&Job) -> bool,
    size: impl Fn(&Job) -> usize,
    max_count: usize,
) -> Result<(Vec<Job>, BTreeMap<JobId, String>)> {
    let (mut records, mut hints, mut count) = (Vec::new(), BTreeMap::new(), 0);
    for page in client.history(filter) {
        let mut page = page?;
        page.jobs.retain(&is_wanted);
        count += page.jobs.iter().map(&size).sum::<usize>();
        records.extend(page.jobs);
        hints.extend(page.hints);
        if count > max_count {
            break;
        }
    }
    records.reverse();
    Ok((records, hints))
}

pub fn show(ShowArguments { one: OneJob { job, format }, script }: ShowArguments) -> Result<()> {
    let client = Client::find()?;
    let job = client.members(&client.resolve(job)?)?[0];
    if script {
        let Some(script) = client.script(job)? else {
            bail!("job {job} has no script; `rota show {job}` gives its command");
        };
        return Ok(std::io::stdout().write_all(&script)?);
    }
    let detail = client.detail(job)?;
    let mut failed = Vec::new();
    if detail.tally.iter().any(|(state, _)| state.is_failure()) {
        failed = client.records(detail.job.origin().into())?;
        failed.retain(|listed| listed.job.state().is_failure());
    }
    let failed: Vec<&Job> = failed.iter().map(|listed| &*listed.job).collect();
    let described = &failed[..failed.len().min(MAX_DESCRIBED)];
    let params = client.params_of_tasks(described.iter().copied().chain([&detail.job]))?;
    let report = Report { detail: &detail, failed: &failed, described, params: &params };
    if format.json { print_json(&report.view()) } else { report.print() }
}

pub fn why(OneJob { job, format }: OneJob) -> Result<()> {
    let client = Client::find()?;
    let job = client.members(&client.resolve(job)?)?[0];
    let why = client.why(job)?;
    if format.json {
        return print_json(&why);
    }
    say!("{}", render::jobs::why(job, &why));
    Ok(())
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
    let ClusterView { nodes, gpus, holders, bookings } = Client::find()?.cluster()?;
    if json {
        print_json_list(gpus.iter().map(|gpu| render::bookings::with_booking(gpu, &bookings)))?;
    } else if gpus.is_empty() {
        note!("There are no GPUs. Jobs that ask for none can run.");
    } else {
        render::cluster::gpus(&gpus, &holders, &bookings)?;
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

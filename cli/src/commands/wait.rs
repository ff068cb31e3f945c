//! `rota wait`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rota_core::command::Filter;
use rota_core::job::{Job, JobList, JobRef, JobSet, JobState};
use rota_core::units::Span;
use rota_core::words::printable;

use super::Json;
use super::status::{MAX_DESCRIBED, exit_status};
use crate::client::{Client, JobUpdate};
use crate::render::{self, print_json_list, tasks};
use crate::wire::{Detail, Invocations, Listed};

/// As timeout(1) exits.
const TIMED_OUT: u8 = 124;

#[derive(Args)]
pub struct Arguments {
    /// Ids of jobs, whole arrays, or tasks (12_3, 12_[4-10])
    #[arg(required = true, value_name = "JOB", value_parser = super::act::parse_ids::<JobList>)]
    jobs: Vec<JobList>,
    /// Give up after this long, as 2h or a number of seconds, and exit with 124; the jobs go on
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Option<Span>,
    #[command(flatten)]
    format: Json,
}

/// A bare number is seconds, as it is to timeout(1). In a time limit it would be Slurm's minutes.
fn parse_timeout(text: &str) -> Result<Span, String> {
    let is_bare = text.parse::<f64>().is_ok_and(|number| number >= 0.0);
    if is_bare { format!("{text}s").parse() } else { text.parse() }
}

pub fn main(Arguments { jobs, timeout, format }: Arguments) -> Result<ExitCode> {
    let mut deadline = timeout.and_then(|span| Instant::now().checked_add(Duration::from(span)));
    let client = Client::find()?;
    let sets: Vec<JobSet> = jobs.into_iter().flat_map(|list| list.0).collect();
    // A mistyped id is reported now, not after the others have ended. A plain wait for one job does
    // without this, since a list costs the server a look at the whole queue.
    let is_plain = sets.len() == 1 && !format.json && timeout.is_none();
    let mut records = if is_plain { Vec::new() } else { client.listed(&sets)? };
    let params =
        if format.json { client.params_of_tasks(jobs_of(&records))? } else { Invocations::new() };
    if jobs_of(&records).all(|job| job.state().is_final()) {
        deadline = None;
    }
    let members = sets.iter().map(|set| client.members(set)).collect::<Result<Vec<_>>>()?.concat();
    let mut remaining = members.len();
    let updates = await_ends(client.clone(), members);
    let mut first_failure = None;
    let mut reminded = BTreeSet::new();
    let mut has_array = sets.iter().any(|set| set.tasks.is_some());
    while remaining > 0 {
        let left =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let Ok(update) = updates.recv_timeout(left) else { break };
        let JobUpdate::Detail(detail) = update? else {
            note!("rota: the server has gone away; waiting for it to come back");
            continue;
        };
        remaining -= 1;
        has_array |= !detail.tally.is_empty();
        if detail.job.state() != JobState::Completed {
            first_failure.get_or_insert(exit_status(&detail.job));
            describe_end(&client, &detail)?;
            describe_other_failures(&client, &detail)?;
        }
        if reminded.insert(detail.job.origin()) {
            super::fetch::remind(&detail);
        }
    }
    let mut hints = BTreeMap::new();
    let is_wanted = format.json || has_array || remaining > 0;
    // Whoever stopped the server does not want it back because someone has waited.
    if is_wanted && client.connect_if_running()?.is_some() {
        records = client.listed(&sets)?;
        summarise_arrays(&records);
        if format.json {
            hints = client.history_among(&Filter::default(), &records)?.1;
        }
    } else if format.json {
        note!("rota: the server is not running, so this is how the jobs stood at first");
    }
    if format.json {
        print_json_list(render::json::views(&records, &params).map(|one| one.with_hint(&hints)))?;
    }
    if remaining > 0 {
        note!("rota: the time to wait has run out; what has not ended goes on");
        return Ok(TIMED_OUT.into());
    }
    Ok(first_failure.unwrap_or(ExitCode::SUCCESS))
}

fn jobs_of(records: &[Listed]) -> impl Iterator<Item = &Job> + Clone {
    records.iter().map(|listed| &*listed.job)
}

/// Each job's end in turn. A thread waits for them, since the server may never answer.
fn await_ends(client: Client, jobs: Vec<JobRef>) -> Receiver<Result<JobUpdate>> {
    let (updates, inbox) = mpsc::channel();
    std::thread::spawn(move || {
        for job in jobs {
            if let Err(why) = client.wait(job, |update| drop(updates.send(Ok(update)))) {
                return drop(updates.send(Err(why)));
            }
        }
    });
    inbox
}

fn describe_end(client: &Client, Detail { job, hint, .. }: &Detail) -> Result<()> {
    let why = job.ending_note().map_or(String::new(), |note| format!(": {note}"));
    let params = client.params_of(job)?;
    let params = if params.is_empty() {
        String::new()
    } else {
        format!(" ({})", render::arguments::params(&params))
    };
    note!("rota: job {} ended as {}{why}{params}", job.label(), job.state());
    if let Some(hint) = hint {
        note!("rota: hint: {}", printable(hint));
    }
    Ok(())
}

/// Of a whole array, the server reports only the first task that did not complete.
fn describe_other_failures(client: &Client, first: &Detail) -> Result<()> {
    if !first.tally.iter().any(|(state, _)| state.is_failure()) {
        return Ok(());
    }
    let records = client.records(first.job.origin().into())?;
    let others = jobs_of(&records).filter(|job| job.state().is_failure() && job.id != first.job.id);
    for job in others.take(MAX_DESCRIBED - 1) {
        describe_end(client, &client.detail(job.id.into())?)?;
    }
    Ok(())
}

fn summarise_arrays(records: &[Listed]) {
    for array in records.chunk_by(|one, next| one.job.origin() == next.job.origin()) {
        if jobs_of(array).map(|job| job.count).sum::<u32>() == 1 {
            continue;
        }
        let counts = tasks::counts(jobs_of(array).map(|job| (job.state(), job.count)));
        note!("rota: array {}: {counts}", array[0].job.origin());
        let failed: Vec<&Job> = jobs_of(array).filter(|job| job.state().is_failure()).collect();
        if !failed.is_empty() {
            note!("rota: failed: {}", tasks::label(&failed));
        }
    }
}

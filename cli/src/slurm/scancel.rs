//! `scancel`.

use std::ffi::OsString;

use anyhow::Result;
use rota_core::command::Selection;
use rota_core::job::{Action, Job, JobRef, Recipients, Signal, Status, Topic};
use rota_core::slurm::{Fault, Parsed, split_list, state_names, state_word};

use super::facts::{self, Wanted};
use crate::client::{Client, unexpected};
use crate::wire::{Reply, Request};

const OPTIONS: &str = "account/A= batch/b clusters/M= ctld full/f hurry/H name/n= jobname>name= me nodelist/w= partition/p= qos/q= quiet/Q \
    signal/s= state/t= user/u= wckey=";
const FILTERS: [&str; 9] =
    ["account", "name", "me", "nodelist", "partition", "qos", "state", "user", "wckey"];
const DENIED: u8 = 210;

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, operands)) = super::parse("scancel", OPTIONS, words)? else { return Ok(0) };
    let ids = operands.iter().flat_map(|list| split_list(list)).map(|id| match Wanted::parse(id) {
        None if id.split_once('.').and_then(|(job, _)| Wanted::parse(job)).is_some() => {
            Err(Fault::new(1, format!("{id} is a step, which cannot be named; signal its srun")))
        }
        wanted => wanted.ok_or(Fault::new(1, format!("Invalid job id {id}"))),
    });
    let (ids, is_filtered) = (
        ids.collect::<Result<Vec<Wanted>, Fault>>()?,
        FILTERS.iter().any(|option| parsed.has(option)),
    );
    if ids.is_empty() && !is_filtered {
        return Err(Fault::new(1, "No job identification provided").into());
    }
    let state = parsed
        .last("state")
        .map(|state| {
            state_word(state).ok_or(Fault::new(1, format!("Invalid job state specified: {state}")))
        })
        .transpose()?;
    let (client, action, selects) =
        (Client::find()?, action(&parsed)?, super::squeue::selector(&parsed)?);
    super::check_clusters(&client, &parsed)?;
    let mut records = if ids.is_empty() { facts::present(&client, false)? } else { Vec::new() };
    for wanted in &ids {
        records.extend(wanted.find(&client)?);
    }
    let mut jobs: Vec<Job> = records.into_iter().map(|listed| *listed.job).collect();
    jobs.retain(|job| {
        !job.state().is_final()
            && selects(job)
            && state.is_none_or(|state| state == state_names(job.state()).0)
    });
    // One request for each user's jobs, so that none starts in the place of one that has just gone.
    jobs.sort_by(|a, b| a.spec.user.cmp(&b.spec.user));
    let mut status = 0;
    for theirs in
        jobs.chunk_by(|a, b| (&a.spec.user, &a.spec.account) == (&b.spec.user, &b.spec.account))
    {
        let (failure, text) = match act(&client, action, theirs)
            .map_err(|error| (super::topic(&error), error))
        {
            Ok(()) | Err((Some(Topic::Ended), _)) => continue,
            // Someone who names no job and no user means their own.
            Err((Some(Topic::Forbidden), _)) if ids.is_empty() && !parsed.has("user") => continue,
            Err((Some(Topic::Forbidden), _)) => (DENIED, "Access/permission denied"),
            Err((Some(Topic::WrongState), _)) => (1, "Job is pending execution"),
            Err((_, error)) => return Err(error),
        };
        theirs.iter().for_each(|job| {
            note!("scancel: error: Kill job error on job id {}: {text}", job.label())
        });
        status = status.max(failure);
    }
    Ok(status)
}

fn action(parsed: &Parsed) -> Result<Action, Fault> {
    let signal = parsed
        .last("signal")
        .map(|name| {
            name.parse::<Signal>().map_err(|_| Fault {
                status: 1,
                lines: vec![format!("\0Unknown job signal: {name}")],
            })
        })
        .transpose()?;
    let to = if parsed.has("full") {
        Recipients::All
    } else if parsed.has("batch") {
        Recipients::Command
    } else {
        Recipients::Steps
    };
    Ok(match signal {
        Some(signal) if i32::from(signal.0) != libc::SIGKILL || parsed.has("batch") => {
            Action::Signal { signal, to }
        }
        _ => Action::Cancel,
    })
}

/// Acts on these records in one request.
pub(super) fn act(client: &Client, action: Action, jobs: &[Job]) -> Result<()> {
    let mut named: Vec<JobRef> = Vec::new();
    for tasks in jobs.chunk_by(|a, b| a.origin() == b.origin()) {
        let count: u32 = tasks.iter().map(|job| job.count).sum();
        let is_rest_of_array = || {
            client.list(crate::wire::Query::Records(tasks[0].origin().into())).is_ok_and(|all| {
                all.iter()
                    .filter(|listed| !matches!(listed.job.status, Status::Ended(_)))
                    .map(|listed| listed.job.count)
                    .sum::<u32>()
                    == count
            })
        };
        match count > 1 && !matches!(action, Action::Requeue { .. }) && is_rest_of_array() {
            true => named.push(tasks[0].origin().into()),
            false => {
                named.extend(tasks.iter().flat_map(Job::singles).map(|job| JobRef::from(job.id)))
            }
        }
    }
    match client.call(&Request::Act {
        action,
        selection: Selection { jobs: named, ..Selection::default() },
    })? {
        Reply::Acted(_) => Ok(()),
        other => Err(unexpected(other)),
    }
}

//! `scancel`.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, bail};
use rota_core::command::Selection;
use rota_core::job::{Action, Job, JobRef, JobState, Recipients, Signal, Status, Topic};
use rota_core::slurm::{Parsed, split_list, state_names};

use super::jobs;
use super::steps::{self, StepId, StepPattern};
use super::{bare_fault, fault};
use crate::client::Client;
use crate::wire::run::{FromSupervisor, ToSupervisor};
use crate::wire::{Listed, frame};

const OPTIONS: &str = "account/A= batch/b clusters/M= ctld full/f hurry/H interactive/i name/n= jobname>name= me nodelist/w= partition/p= qos/q= quiet/Q \
    reservation/R= signal/s= state/t= user/u= wckey=";
const FILTERS: [&str; 10] = [
    "account",
    "name",
    "me",
    "nodelist",
    "partition",
    "qos",
    "reservation",
    "state",
    "user",
    "wckey",
];
const DENIED: u8 = 210;
const NO_SUCH_STEP: u8 = 225;

pub fn main(words: &[OsString]) -> Result<u8> {
    super::across_restart(|| cancel(words))
}

fn cancel(words: &[OsString]) -> Result<u8> {
    let Some((parsed, operands)) = super::parse("scancel", OPTIONS, words)? else { return Ok(0) };
    let read = |id| {
        let is_numbered = |id: &StepPattern| matches!(id.step, None | Some(StepId::Number(_)));
        StepPattern::parse(id).filter(is_numbered).ok_or(fault(format!("Invalid job id {id}")))
    };
    let typed: Vec<&str> = operands.iter().flat_map(|list| split_list(list)).collect();
    let ids: Vec<StepPattern> = typed.iter().copied().map(read).collect::<Result<_, _>>()?;
    if ids.is_empty() && !FILTERS.iter().any(|option| parsed.has(option)) {
        bail!(fault("No job identification provided"));
    }
    let state = parsed.last("state").map(super::squeue::state_named).transpose()?;
    let action = action(&parsed)?;
    let selects = super::squeue::selector(&parsed)?;
    let client = Client::find()?;
    let mut records = if ids.is_empty() { jobs::current(&client, false)? } else { Vec::new() };
    let is_chosen =
        |job: &Job| selects(job) && state.is_none_or(|state| state == state_names(job.state()).0);
    let mut status = 0;
    for (id, wanted) in typed.iter().zip(&ids) {
        let mut found = wanted.jobs.find(&client)?;
        if let Some(StepId::Number(number)) = wanted.step {
            if found.is_empty() && !parsed.has("quiet") {
                note!(
                    "scancel: error: Kill job error on job step id {id}: Invalid job id specified"
                );
                status = status.max(1);
            }
            found.retain(|listed| is_chosen(&listed.job));
            status = status.max(signal_steps(&client, &parsed, found, number)?);
        } else {
            records.extend(found);
        }
    }
    let mut jobs: Vec<Job> = records.into_iter().map(|listed| *listed.job).collect();
    jobs.retain(|job| !job.state().is_final() && is_chosen(job));
    if parsed.has("interactive") {
        jobs.sort_by_key(|job| job.id);
        let answers = jobs.iter().map(|job| confirms(job, action)).collect::<Result<Vec<_>>>()?;
        jobs = jobs.into_iter().zip(answers).filter(|&(_, yes)| yes).map(|(job, _)| job).collect();
    }
    // One request for each user's jobs, so that none starts in the place of one that has just gone.
    jobs.sort_by(|a, b| a.spec.user.cmp(&b.spec.user));
    for theirs in
        jobs.chunk_by(|a, b| (&a.spec.user, &a.spec.account) == (&b.spec.user, &b.spec.account))
    {
        let Err(error) = act(&client, action, theirs) else { continue };
        let (failure, text) = match super::topic(&error) {
            Some(Topic::Ended) => continue,
            // Someone who names no job and no user means their own.
            Some(Topic::Forbidden) if ids.is_empty() && !parsed.has("user") => continue,
            Some(Topic::Forbidden) => (DENIED, "Access/permission denied"),
            Some(Topic::WrongState) => (1, "Job is pending execution"),
            _ => return Err(error),
        };
        for job in theirs {
            note!("scancel: error: Kill job error on job id {}: {text}", job.label());
        }
        status = status.max(failure);
    }
    Ok(status)
}

/// Signals the step with this number in each job that runs, and returns the exit status.
fn signal_steps(
    client: &Client,
    parsed: &Parsed,
    mut jobs: Vec<Listed>,
    number: u32,
) -> Result<u8> {
    let signal = signal(parsed)?.unwrap_or(Signal(libc::SIGKILL as u8));
    let order = ToSupervisor::SignalNumbered { number, signal, by: crate::sys::own_uid() };
    jobs.retain(|listed| listed.job.state() == JobState::Running);
    let mut status = 0;
    for mut row in jobs::rows(client, jobs, true) {
        if parsed.has("interactive") && !confirms(&row.job, action(parsed)?)? {
            continue;
        }
        // The supervisors know of a step sooner than the server does.
        let mut nodes = steps::measure(&mut row)?;
        if let Some(nodes) = &mut nodes {
            nodes.retain(|(_, pids)| pids.contains_key(&Some(number)));
        }
        let (failure, text) = match nodes {
            None => (DENIED, "Access/permission denied"),
            Some(nodes) if nodes.is_empty() && parsed.has("quiet") => continue,
            Some(nodes) if nodes.is_empty() => (NO_SUCH_STEP, "Invalid job id specified"),
            Some(nodes) => {
                for (supervisor, _) in nodes {
                    if let Ok(FromSupervisor::Refused(why)) = frame::read(&supervisor.open(&order)?)
                    {
                        bail!("cannot signal step {}.{number}: {why}", row.label());
                    }
                }
                continue;
            }
        };
        note!("scancel: error: Kill job error on job step id {}: {text}", row.label());
        status = status.max(failure);
    }
    Ok(status)
}

fn signal(parsed: &Parsed) -> Result<Option<Signal>> {
    let read =
        |name: &str| name.parse().map_err(|_| bare_fault(format!("Unknown job signal: {name}")));
    parsed.last("signal").map(read).transpose()
}

/// Asks until the answer is yes or no. The end of the input is a no.
fn confirms(job: &Job, action: Action) -> Result<bool> {
    let verb = if action == Action::Cancel { "Cancel" } else { "Signal" };
    let id = if job.count > 1 { job.origin().into() } else { job.label() };
    let partition = jobs::partition(job);
    loop {
        let mut out = std::io::stdout();
        write!(out, "{verb} job_id={id} name={} partition={partition} [y/n]? ", job.spec.name)?;
        out.flush()?;
        let Some(answer) = std::io::stdin().lines().next() else { return Ok(false) };
        match answer?.trim_start().chars().next() {
            Some('y' | 'Y') => return Ok(true),
            Some('n' | 'N') => return Ok(false),
            _ => {}
        }
    }
}

fn action(parsed: &Parsed) -> Result<Action> {
    let Some(signal) = signal(parsed)? else { return Ok(Action::Cancel) };
    let to = if parsed.has("full") {
        Recipients::All
    } else if parsed.has("batch") {
        Recipients::Command
    } else {
        Recipients::Steps
    };
    let cancels = i32::from(signal.0) == libc::SIGKILL && !parsed.has("batch");
    Ok(if cancels { Action::Cancel } else { Action::Signal { signal, to } })
}

/// Acts on these records in one request.
pub(super) fn act(client: &Client, action: Action, jobs: &[Job]) -> Result<()> {
    let mut named: Vec<JobRef> = Vec::new();
    for tasks in jobs.chunk_by(|a, b| a.origin() == b.origin()) {
        let count: u32 = tasks.iter().map(|job| job.count).sum();
        let is_rest_of_array = || {
            client.records(tasks[0].origin().into()).is_ok_and(|all| {
                let live =
                    all.iter().filter(|listed| !matches!(listed.job.status, Status::Ended(_)));
                live.map(|listed| listed.job.count).sum::<u32>() == count
            })
        };
        if count > 1 && !matches!(action, Action::Requeue { .. }) && is_rest_of_array() {
            named.push(tasks[0].origin().into());
        } else {
            named.extend(tasks.iter().flat_map(Job::singles).map(|job| JobRef::from(job.id)));
        }
    }
    client.act(action, Selection { jobs: named, ..Selection::default() }).map(drop)
}

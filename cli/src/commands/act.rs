//! The commands that act on jobs.

use anyhow::Result;
use clap::{ArgGroup, Args};
use rota_core::internal::{Action, JobRef, Recipients, Selection, Signal, counted};

use super::options::JobArguments;
use super::{FilterArguments, usage_error};
use crate::client::{Client, unexpected};
use crate::wire::{Reply, Request};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).args(["jobs", "user", "account", "name"]))]
pub struct Targets {
    /// Ids of jobs, whole arrays, or tasks (12_3)
    #[arg(value_name = "JOB", value_delimiter = ',')]
    jobs: Vec<JobRef>,
    #[command(flatten)]
    filter: FilterArguments,
}

#[derive(Args)]
#[command(override_usage = "rota signal [OPTIONS] SIGNAL [JOB]...")]
pub struct SignalArguments {
    /// The signal's name, and the jobs' ids
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// The signal, by name or number
    #[arg(short, long)]
    signal: Option<Signal>,
    /// Send it to every process of the job, not only to its command and steps
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterArguments,
}

#[derive(Args)]
pub struct UpdateArguments {
    job: JobRef,
    #[command(flatten)]
    options: JobArguments,
}

pub fn main(action: Action, Targets { jobs, filter }: Targets) -> Result<()> {
    let holds_a_user =
        matches!(action, Action::Hold { .. }) && jobs.is_empty() && filter.user.is_some();
    let selection = Selection { jobs, filter: filter.into() };
    let acted = match Client::find()?.call(&Request::Act { action, selection })? {
        Reply::Acted(acted) => acted,
        other => return Err(unexpected(other)),
    };
    acted.notes.iter().for_each(|text| note!("rota: {text}"));
    let done = match action {
        Action::Cancel => "Cancelled",
        Action::Hold { .. } | Action::LooseHold => "Holding",
        Action::Release => "Released",
        Action::Promote => "Promoted",
        Action::Requeue { .. } => "Requeued",
        Action::Signal { .. } => "Signalled",
    };
    match acted.count {
        0 => note!("There is no such job to {}.", action.verb()),
        count => note!("{done} {}.", counted(count, "job")),
    }
    if holds_a_user {
        note!("Jobs that they submit from now on are not held.");
    }
    Ok(())
}

pub fn signal(SignalArguments { words, mut signal, all, filter }: SignalArguments) -> Result<()> {
    let mut jobs = Vec::new();
    for word in words {
        match (word.parse(), word.parse()) {
            (Ok(job), _) => jobs.push(job),
            (_, Ok(named)) if signal.is_none() => signal = Some(named),
            (Err(why), Ok(_)) | (_, Err(why)) => usage_error("signal", &why),
        }
    }
    // A number could be a signal or a job, so only a name may stand among the ids.
    let signal = signal.unwrap_or_else(|| {
        usage_error("signal", "name the signal, as USR1, or give its number with --signal")
    });
    if jobs.is_empty()
        && [&filter.user, &filter.account, &filter.name].iter().all(|given| given.is_none())
    {
        usage_error("signal", "name a job, or give --user, --account or --name");
    }
    main(
        Action::Signal {
            signal,
            to: if all { Recipients::All } else { Recipients::CommandAndSteps },
        },
        Targets { jobs, filter },
    )
}

pub fn update(UpdateArguments { job, options }: UpdateArguments) -> Result<()> {
    if options.output.is_some() || options.chdir.is_some() || options.export.is_some() {
        anyhow::bail!(
            "--output, --chdir and --export cannot be changed; cancel the job and submit it again"
        );
    }
    match Client::find()?
        .call(&Request::Update { job, options: options.into_options(Default::default()) })?
    {
        Reply::Accepted(accepted) => accepted.notes.iter().for_each(|text| note!("rota: {text}")),
        other => return Err(unexpected(other)),
    }
    note!("Updated job {job}.");
    Ok(())
}

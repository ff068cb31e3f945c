//! `rota requeue`: run jobs again, perhaps only the failed ones or with new options.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};
use rota_core::command::{Acted, Filter, Selection};
use rota_core::job::{
    Action, JOB_OPTIONS, Job, JobId, JobOption, JobOptions, cancelled_because_of,
};
use rota_core::slurm::ranges;
use rota_core::words::{counted, printable};

use super::act::{self, Targets};
use super::options::argument;
use crate::client::{Client, script};
use crate::formats::Record;
use crate::payload::shell_words;
use crate::sys;
use crate::wire::stored::Blob;
use crate::wire::tls::digest;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// Only the jobs and tasks that ended other than as completed or cancelled
    #[arg(long)]
    failed: bool,
    /// Hold them there
    #[arg(short = 'H', long)]
    hold: bool,
    #[command(flatten)]
    options: NewOptions,
}

/// The job options that a requeue can change. `--name` and `--account` pick jobs here, so the new
/// name is `--job-name`.
struct NewOptions(JobOptions);

fn changeable() -> impl Iterator<Item = &'static JobOption> {
    const LEFT_OUT: [&str; 5] = ["account", "hold", "array", "immediate", "snapshot"];
    JOB_OPTIONS.iter().filter(|option| !LEFT_OUT.contains(&option.key))
}

fn id_of(option: &JobOption) -> &'static str {
    if option.key == "name" { "job_name" } else { option.key }
}

impl Args for NewOptions {
    fn augment_args(command: Command) -> Command {
        command.args(changeable().map(|option| {
            let argument = argument(option).id(id_of(option)).help_heading("New job options");
            if option.key == "name" {
                argument.alias(None).long("job-name").help("A new name for the job")
            } else {
                argument
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for NewOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<NewOptions, Error> {
        let given = changeable().filter_map(|option| matches.get_one(id_of(option)).cloned());
        Ok(NewOptions(given.fold(JobOptions::default(), JobOptions::over)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = NewOptions::from_arg_matches(matches)?;
        Ok(())
    }
}

pub fn main(Arguments { targets, failed, hold, options }: Arguments) -> Result<()> {
    const NO_FAILURES: &str = "None of those jobs or tasks has failed, so nothing was requeued.";
    let (client, NewOptions(options)) = (Client::find()?, options);
    let mut selection = Selection { only_failed: failed, ..targets.into_selection() };
    if failed && selection.jobs.is_empty() && selection.tasks.is_empty() {
        selection.jobs =
            failed_among(&client, &selection.filter)?.into_iter().map(Into::into).collect();
        if selection.jobs.is_empty() {
            note!("{NO_FAILURES}");
            return Ok(());
        }
    }
    if let Some(hint) = options.hint() {
        note!("rota: hint: {hint}");
    }
    let named = selection.jobs.iter().map(|job| job.id);
    let named: BTreeSet<JobId> = named.chain(selection.tasks.iter().map(|&(id, _)| id)).collect();
    let action = Action::Requeue { hold };
    let acted = if options == JobOptions::default() {
        client.act(action, selection)?
    } else {
        client.requeue_with(hold, selection, options)?
    };
    if failed && acted.count == 0 {
        note!("{NO_FAILURES}");
        return Ok(());
    }
    warn_of_changed_scripts(&client, &acted);
    act::report(action, &acted);
    // The requeue has been done, so it must not seem to fail.
    if let Err(why) = offer_dependents(&client, &acted, &named) {
        note!("rota: cannot look for jobs that were cancelled for these: {why:#}");
    }
    Ok(())
}

/// The jobs and arrays with a failure that match. A name alone means the caller's own jobs.
fn failed_among(client: &Client, filter: &Filter) -> Result<BTreeSet<JobId>> {
    let mut filter = filter.clone();
    if filter.user.is_none() && filter.account.is_none() {
        filter.user = Some(sys::user_name(sys::own_uid()));
    }
    let mut failed = BTreeSet::new();
    for page in client.history(&filter) {
        failed.extend(page?.jobs.iter().filter(|job| job.state().is_failure()).map(Job::origin));
    }
    Ok(failed)
}

/// Prints the command that brings back the jobs that were cancelled because of the requeued ones.
fn offer_dependents(client: &Client, acted: &Acted, named: &BTreeSet<JobId>) -> Result<()> {
    let oldest = acted.jobs.values().flatten().map(|(job, _)| job.id).min();
    // A filter alone picks only running jobs, which have had none cancelled for them.
    let (Some(oldest), false) = (oldest, named.is_empty()) else { return Ok(()) };
    let is_offered = |job: &Job| {
        job.unmet_condition().is_some()
            && job.spec.requeueable
            && acted.jobs.keys().any(|(user, _)| *user == job.spec.user)
    };
    // A dependent is submitted after what it waits for, so older history need not be read.
    let mut cancelled = Vec::new();
    for page in client.history(&Filter::default()) {
        let jobs = page?.jobs;
        let is_last = jobs.last().is_none_or(|job| job.id < oldest);
        cancelled.extend(jobs.into_iter().filter(is_offered));
        if is_last {
            break;
        }
    }
    if cancelled.is_empty() {
        return Ok(());
    }
    // The reply names only some of very many jobs, and a requeued job may have ended again by now.
    let mut requeued = Vec::new();
    for &id in named {
        let records = client.records(id.into())?.into_iter().map(|listed| *listed.job);
        requeued.extend(records.filter(|job| {
            job.events.last().is_some_and(|event| matches!(event.action, Action::Requeue { .. }))
        }));
    }
    let mut dependents = cancelled_because_of(&requeued, &cancelled);
    // The server has already said so of any that this requeue could not bring back.
    let tried: BTreeSet<JobId> = requeued.iter().flat_map(Job::singles).map(|job| job.id).collect();
    dependents.retain(|job| !tried.contains(&job.id));
    if !dependents.is_empty() {
        let words: Vec<String> =
            dependents.chunk_by(|a, b| a.origin() == b.origin()).map(job_set).collect();
        note!(
            "{} had been cancelled for a dependency on what is now requeued. To requeue {} too: rota requeue {}",
            counted(dependents.len(), "job"),
            if dependents.len() == 1 { "it" } else { "them" },
            shell_words(&words)
        );
    }
    Ok(())
}

/// One job, or some tasks of one array, as a command takes them.
fn job_set(jobs: &[Job]) -> String {
    match jobs[0].task {
        Some(task) if jobs.len() < task.size as usize && jobs.len() > 1 => {
            let indices: Vec<u32> = jobs.iter().filter_map(|job| Some(job.task?.index)).collect();
            format!("{}_[{}]", task.array, ranges(&indices))
        }
        Some(task) if jobs.len() > 1 => task.array.to_string(),
        _ => jobs[0].label().to_string(),
    }
}

/// A requeued job runs its script as it was submitted, which one who has just mended it does not
/// expect.
fn warn_of_changed_scripts(client: &Client, acted: &Acted) {
    let mut origins = BTreeSet::new();
    let mut warned = BTreeSet::new();
    for &(job, _) in acted.jobs.values().flatten().filter(|(job, _)| origins.insert(job.id)) {
        let private = client.detail(job).ok().and_then(|detail| detail.private);
        if let Some(snapshot) =
            private.as_ref().and_then(|private| private.command.snapshot.as_ref())
        {
            if warned.insert(snapshot.root.clone()) {
                note!(
                    "rota: job {} runs the code of its snapshot; changed code needs a new submission",
                    job.id
                );
            }
            continue;
        }
        let Some((kept, path)) =
            private.and_then(|private| private.script.zip(private.command.script_path))
        else {
            continue;
        };
        let is_file = Path::new(&path).is_file();
        if is_file
            && let Ok(text) = script::read_file(path.as_ref())
            && digest(&Blob::Script(text).encode()) != kept
            && warned.insert(path.clone())
        {
            note!(
                "rota: {} has changed since job {} was submitted, and the job runs the earlier text; submit it again to run the new one",
                printable(&path.to_string_lossy()),
                job.id
            );
        }
    }
}

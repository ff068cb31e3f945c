//! The commands that act on jobs.

use std::str::FromStr;

use anyhow::Result;
use clap::{ArgGroup, Args};
use rota_core::command::{Acted, Selection};
use rota_core::job::{Action, JobList, JobSet, Recipients, Signal};
use rota_core::words::counted;

use super::options::JobArguments;
use super::{FilterArguments, usage_error};
use crate::client::{Client, is_refusal, print_notes};
use crate::payload::shell_words;

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).args(["jobs", "user", "account", "name"]))]
pub struct Targets {
    /// Ids of jobs, whole arrays, or tasks (12_3, 12_[4-10])
    #[arg(value_name = "JOB", value_parser = parse_ids_beside_filter)]
    jobs: Vec<JobList>,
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
    /// The id of a job, a whole array, or tasks (12_3, 12_[4-10])
    #[arg(value_parser = parse_ids::<JobSet>)]
    job: JobSet,
    #[command(flatten)]
    options: JobArguments,
}

/// Reads ids, and shows the way to someone who gives a job's name.
pub fn parse_ids<T: FromStr<Err = String>>(text: &str) -> Result<T, String> {
    if is_name(text) {
        return Err(format!(
            "`{text}` is not a job id; `rota queue` lists your jobs with their ids"
        ));
    }
    text.parse()
}

/// As [`parse_ids`], for a command in which `--name` picks jobs.
pub fn parse_ids_beside_filter(text: &str) -> Result<JobList, String> {
    parse_ids(text).map_err(|why| {
        if is_name(text) {
            format!("{why}, and `--name {}` picks the jobs of that name", shell_words(&[text]))
        } else {
            why
        }
    })
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
}

impl Targets {
    pub(super) fn into_selection(self) -> Selection {
        let mut selection = Selection { filter: self.filter.into(), ..Selection::default() };
        for JobSet { job, tasks } in self.jobs.into_iter().flat_map(|list| list.0) {
            match tasks {
                Some(tasks) => selection.tasks.push((job.id, tasks)),
                None => selection.jobs.push(job),
            }
        }
        selection
    }
}

pub fn main(action: Action, targets: Targets) -> Result<()> {
    let holds_a_user = matches!(action, Action::Hold { .. })
        && targets.jobs.is_empty()
        && targets.filter.user.is_some();
    report(action, &Client::find()?.act(action, targets.into_selection())?);
    if holds_a_user {
        note!("Jobs that they submit from now on are not held.");
    }
    Ok(())
}

pub(super) fn report(action: Action, acted: &Acted) {
    print_notes("rota", &acted.notes);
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
}

pub fn signal(SignalArguments { words, mut signal, all, filter }: SignalArguments) -> Result<()> {
    let mut jobs = Vec::new();
    for word in words {
        match (parse_ids_beside_filter(&word), word.parse()) {
            (Ok(job), _) => jobs.push(job),
            (_, Ok(named)) if signal.is_none() => signal = Some(named),
            (Err(why), _) if !is_name(&word) || signal.is_some() => usage_error("signal", &why),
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
    let to = if all { Recipients::All } else { Recipients::CommandAndSteps };
    main(Action::Signal { signal, to }, Targets { jobs, filter })
}

pub fn update(UpdateArguments { job, options }: UpdateArguments) -> Result<()> {
    if options.output.is_some() || options.chdir.is_some() || options.export.is_some() {
        anyhow::bail!(
            "--output, --chdir and --export cannot be changed; cancel the job and submit it again"
        );
    }
    let client = Client::find()?;
    let options = options.into_options(Default::default());
    let mut notes = Vec::new();
    let mut refusal = None;
    let mut is_changed = false;
    for task in client.members(&job)? {
        match client.update(task, options.clone()) {
            Ok(more) => {
                notes.extend(more);
                is_changed = true;
            }
            Err(why) if is_refusal(&why) => refusal = refusal.or(Some(why)),
            Err(why) => return Err(why),
        }
    }
    notes.dedup();
    print_notes("rota", notes);
    match refusal {
        Some(why) if is_changed => return Err(why.context("only some of the tasks were updated")),
        Some(why) => return Err(why),
        None => {}
    }
    note!("Updated job {job}.");
    Ok(())
}

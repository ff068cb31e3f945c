//! `scontrol`.

mod partitions;
mod show;
mod update;

use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::job::{Action, Job, Status, Topic};
use rota_core::slurm::{Fault, split_list};

use super::jobs::{self, JobPattern};
use super::output::print_lines;
use super::{bare_fault, fault, scancel};
use crate::client::{Client, print_notes};

const OPTIONS: &str = "all/a clusters/M= details/d hide local oneliner/o quiet/Q help/h";
const VERBS: [&str; 14] = [
    "show",
    "update",
    "create",
    "delete",
    "hold",
    "uhold",
    "release",
    "requeue",
    "requeuehold",
    "top",
    "reconfigure",
    "ping",
    "version",
    "write",
];

/// Slurm's other verbs.
const ABSENT_VERBS: [&str; 14] = [
    "cancel_reboot",
    "completing",
    "getaddrs",
    "listpids",
    "notify",
    "pidinfo",
    "reboot",
    "resume",
    "setdebug",
    "setdebugflags",
    "shutdown",
    "suspend",
    "takeover",
    "token",
];

/// The known keyword that the word is or abbreviates, in any letter case.
pub(super) fn keyword<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    let all = || known.iter().copied();
    let abbreviated = all().find(|known| !word.is_empty() && known.starts_with(&word));
    all().find(|known| *known == word).or(abbreviated)
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, words)) = super::parse("scontrol", OPTIONS, words)? else { return Ok(0) };
    let Some((verb, rest)) = words.split_first() else {
        bail!(fault(format!("give a command: {}", VERBS.join(", "))));
    };
    let client = Client::find()?;
    let action = match keyword(verb, &VERBS) {
        Some("show") => return show::main(&client, &parsed, rest).map(|()| 0),
        Some(verb @ ("update" | "create" | "delete")) => return update::main(&client, verb, rest),
        Some("write") => return super::script::write(&client, rest),
        Some("reconfigure") => {
            print_notes("rota", client.reload()?);
            return Ok(0);
        }
        Some("version") => {
            return print_lines([format!("slurm-wlm {}", super::VERSION)]).map(|()| 0);
        }
        Some("ping") => {
            let is_up = client.lab().is_ok();
            let state = if is_up { "UP" } else { "DOWN" };
            say!("Slurmctld(primary) at {} is {state}", crate::sys::host_name());
            return Ok(u8::from(!is_up));
        }
        Some("hold") => Action::Hold { lasting: None },
        Some("uhold") => Action::LooseHold,
        Some("release") => Action::Release,
        Some("top") => Action::Promote,
        Some(requeue) => Action::Requeue { hold: requeue == "requeuehold" },
        None if keyword(verb, &ABSENT_VERBS).is_some() => {
            let instead = format!("Rota's scontrol has {}", VERBS.join(", "));
            bail!(Fault::unsupported(verb, &instead));
        }
        None => return Err(bare_fault(format!("invalid keyword: {verb}"))),
    };
    if rest.is_empty() {
        return Err(bare_fault(format!("too few arguments for keyword:{verb}")));
    }
    let mut named: Vec<&str> = rest.iter().flat_map(|list| split_list(list)).collect();
    // The latest promotion goes first.
    if action == Action::Promote {
        named.reverse();
    }
    named.into_iter().try_fold(0, |status, name| Ok(status.max(act(&client, action, name)?)))
}

fn act(client: &Client, action: Action, name: &str) -> Result<u8> {
    let mut jobs = jobs_named(client, name)?;
    if jobs.is_empty() {
        let status = refused(name, None);
        if matches!(action, Action::Hold { .. } | Action::LooseHold | Action::Release) {
            note!("slurm_suspend error: Invalid job id specified");
        }
        return Ok(status);
    }
    // Slurm accepts these requests in silence, and changes nothing.
    let is_moot = |job: &Job| match action {
        Action::Release => job.hold.is_none() && !job.state().is_final(),
        Action::Promote => matches!(job.status, Status::Running(_)),
        _ => false,
    };
    jobs.retain(|job| !is_moot(job));
    if !jobs.is_empty()
        && let Err(error) = scancel::act(client, action, &jobs)
    {
        return explain(name, error);
    }
    Ok(0)
}

/// `12`, `12_[1-3]`, `jobid=12`, `name=train` or `user=ann`.
fn jobs_named(client: &Client, text: &str) -> Result<Vec<Job>> {
    let (key, value) = text.split_once('=').unwrap_or(("jobid", text));
    let present = |wanted: &dyn Fn(&Job) -> bool| {
        let all = jobs::current(client, false)?.into_iter().map(|listed| *listed.job);
        Ok(all.filter(wanted).collect())
    };
    match (keyword(key, &["jobid", "name", "jobname", "user"]), JobPattern::parse(value)) {
        (Some("jobid"), Some(wanted)) => {
            Ok(wanted.find(client)?.into_iter().map(|listed| *listed.job).collect())
        }
        (Some("name" | "jobname"), _) => present(&|job| *job.spec.name == *value),
        (Some("user"), _) => {
            present(&|job| *job.spec.user == *value && job.status == Status::Pending)
        }
        _ => Err(bare_fault(format!("Invalid job id specified for job {text}"))),
    }
}

/// Gives Rota's reason, and then Slurm's words for it.
fn explain(job: &str, error: anyhow::Error) -> Result<u8> {
    let Some(topic) = super::topic(&error) else { return Err(error) };
    note!("scontrol: error: {error:#}");
    Ok(refused(job, Some(topic)))
}

fn unsupported(key: &str, value: &str) -> anyhow::Error {
    bare_fault(format!("Update of this parameter is not supported: {key}={value}\nRequest aborted"))
}

fn refused(job: &str, topic: Option<Topic>) -> u8 {
    let text = match topic {
        None | Some(Topic::UnknownJob) => "Invalid job id specified",
        Some(Topic::Forbidden) => "Access/permission denied",
        Some(Topic::Started) => "Job is no longer pending execution",
        Some(Topic::Ended) => "Job has already finished",
        Some(Topic::Partition(_)) => "Invalid partition name specified",
        Some(Topic::Account | Topic::PartitionAccess) => {
            "Invalid account or account/partition combination specified"
        }
        Some(Topic::Policy(code)) => rota_core::policy::code_words(code),
        Some(Topic::Booking) => super::reservations::INVALID,
        Some(Topic::BookingAccess) => super::reservations::DENIED,
        Some(Topic::Qos) => "Invalid qos specification",
        Some(Topic::Dependency) => "Job dependency problem",
        Some(Topic::Hardware | Topic::Memory | Topic::Feature | Topic::Gres | Topic::Node) => {
            "Requested node configuration is not available"
        }
        Some(_) => "Requested operation is presently disabled",
    };
    note!("{text} for job {job}");
    1
}

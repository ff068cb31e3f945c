//! `scontrol update`, of a job or of nodes; a partition or a reservation is passed on.

use anyhow::Result;
use rota_core::command::NodeChange;
use rota_core::hostlist::expand as expand_hosts;
use rota_core::job::{Action, Job, JobOptions, JobRef, SubmitCommand};
use rota_core::slurm::{Given, parse_time};
use rota_core::units::{Span, TimeLimit};

use super::{bare_fault, explain, keyword, refused, unsupported};
use crate::client::{Client, is_refusal, print_notes};
use crate::slurm::submission::job_options;

/// Each of Slurm's keys, and the option of `sbatch` that says the same.
const KEYS: [(&str, &str); 24] = [
    ("account", "account"),
    ("comment", "comment"),
    ("dependency", "dependency"),
    ("eligibletime", "begin"),
    ("starttime", "begin"),
    ("excnodelist", "exclude"),
    ("reqnodelist", "nodelist"),
    ("features", "constraint"),
    ("gres", "gres"),
    ("trespernode", "gres"),
    ("name", "job-name"),
    ("jobname", "job-name"),
    ("minmemorynode", "mem"),
    ("numnodes", "nodes"),
    ("nice", "nice"),
    ("prefer", "prefer"),
    ("partition", "partition"),
    ("qos", "qos"),
    ("timelimit", ""),
    ("numcpus", ""),
    ("mincpusnode", ""),
    ("arraytaskthrottle", ""),
    ("requeue", ""),
    ("reservationname", ""),
];

pub fn main(client: &Client, verb: &str, words: &[String]) -> Result<u8> {
    let mut pairs: Vec<(String, &str)> = Vec::new();
    let is_reservation =
        |word: &str| word.len() >= 3 && keyword(word, &["reservationname"]).is_some();
    // In `create reservation Users=ann`, the entity is a word without a value.
    let has_entity = verb != "delete"
        && words.first().is_some_and(|word| is_reservation(word))
        && words.get(1).is_none_or(|word| word.contains('='));
    let mut words = words.iter().skip(has_entity.into());
    while let Some(word) = words.next() {
        // `update job 12` is understood too.
        let pair = word.split_once('=').or_else(|| Some((word.as_str(), words.next()?.as_str())));
        let (key, value) =
            pair.ok_or_else(|| bare_fault(format!("Invalid input: {word}\nRequest aborted")))?;
        pairs.push((key.into(), value));
    }
    let names_job = pairs.iter().any(|(key, _)| keyword(key, &["jobid"]).is_some());
    if has_entity || !names_job && pairs.iter().any(|(key, _)| is_reservation(key)) {
        return crate::slurm::reservations::change(client, verb, &pairs).map(|()| 0);
    }
    let mut take = |names: &[&str]| {
        let at = pairs.iter().position(|(key, _)| names.contains(&&*key.to_ascii_lowercase()))?;
        Some(pairs.remove(at).1)
    };
    if let Some(name) = take(&["partitionname"]) {
        super::partitions::change(client, verb, name, &pairs).map(|()| 0)
    } else if verb != "update" {
        Err(bare_fault(format!(
            "Invalid {verb} entity: Rota's takes PartitionName= or ReservationName="
        )))
    } else if let Some(job) = take(&["jobid", "job"]) {
        job.split(',').try_fold(0, |status, job| Ok(status.max(update_job(client, job, &pairs)?)))
    } else if let Some(nodes) = take(&["nodename", "node"]) {
        update_nodes(client, nodes, &pairs).map(|()| 0)
    } else {
        Err(bare_fault(
            "No valid entity in update command\nRota's takes JobId=, NodeName=, PartitionName= or ReservationName=",
        ))
    }
}

fn update_job(client: &Client, name: &str, pairs: &[(String, &str)]) -> Result<u8> {
    if let [(key, "0")] = pairs
        && key.eq_ignore_ascii_case("priority")
    {
        return super::act(client, Action::Hold { lasting: None }, name);
    }
    let jobs = super::jobs_named(client, name)?;
    let Some(first) = jobs.iter().find(|job| !job.state().is_final()).or(jobs.first()) else {
        return Ok(refused(name, None));
    };
    let options = options(first, pairs)?;
    let targets: Vec<JobRef> = name.parse().map_or_else(
        |_| jobs.iter().flat_map(Job::singles).map(|job| job.id.into()).collect(),
        |whole| vec![whole],
    );
    for job in targets {
        match client.update(job, options.clone().into()) {
            Ok(notes) => print_notes("scontrol", notes),
            Err(error) => return explain(name, error),
        }
    }
    Ok(0)
}

fn options(job: &Job, pairs: &[(String, &str)]) -> Result<JobOptions> {
    let mut given = Given::new(SubmitCommand::Sbatch);
    let mut own = JobOptions::default();
    for (key, value) in pairs {
        let invalid = || bare_fault(format!("scontrol: error: Invalid {key} value"));
        let found = keyword(key.trim_end_matches(['+', '-']), &KEYS.map(|(key, _)| key))
            .and_then(|key| KEYS.iter().find(|(known, _)| *known == key));
        match found {
            Some(("timelimit", _)) => {
                own.time = Some(time_limit(job, key, value).ok_or_else(invalid)?)
            }
            Some(("numcpus", _)) => {
                own.cpus =
                    Some(value.parse::<u32>().map_err(|_| invalid())?.div_ceil(job.request().nodes))
            }
            Some(("mincpusnode", _)) => own.cpus = Some(value.parse().map_err(|_| invalid())?),
            Some(("arraytaskthrottle", _)) => {
                own.parallel = Some(value.parse().map_err(|_| invalid())?)
            }
            Some(("requeue", _)) if *value == "0" => own.no_requeue = true,
            Some(("dependency", _)) if ["", "0"].contains(value) => {
                given.take([("dependency", "none".into())])
            }
            Some(("reservationname", _)) => own.booking = Some((*value).into()),
            Some(("comment", _)) => own.comment = Some((*value).into()),
            Some((_, option)) if !option.is_empty() => given.take([(*option, (*value).into())]),
            _ => return Err(unsupported(key, value)),
        }
    }
    let JobOptions { time, cpus, parallel, no_requeue, comment, booking, .. } = own;
    let options =
        job_options(&given).map_err(|why| bare_fault(format!("scontrol: error: {why}")))?;
    Ok(JobOptions { time, cpus, parallel, no_requeue, comment, booking, slurm: None, ..options })
}

/// `TimeLimit=+30` and `TimeLimit-=30` count from the present one.
fn time_limit(job: &Job, key: &str, value: &str) -> Option<TimeLimit> {
    let mut ends = key.chars().last().into_iter().chain(value.chars().next());
    let sign = match ends.find(|c| "+-".contains(*c)) {
        Some(sign) if value != "-1" => sign,
        _ => return parse_time(value).ok(),
    };
    let present = job.request().time_limit?.0;
    let change = parse_time(value.trim_start_matches(sign)).ok()?.0?.0;
    let limit = if sign == '+' { present + change } else { present.checked_sub(change)? };
    Some(TimeLimit(Some(Span(limit))))
}

fn update_nodes(client: &Client, list: &str, pairs: &[(String, &str)]) -> Result<()> {
    if let Some((key, value)) =
        pairs.iter().find(|(key, _)| !["state", "reason"].contains(&&*key.to_ascii_lowercase()))
    {
        return Err(unsupported(key, value));
    }
    let get = |wanted: &str| {
        pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| *value)
    };
    let states = ["drain", "down", "resume", "undrain", "idle"];
    let change = match (keyword(get("state").unwrap_or_default(), &states), get("reason")) {
        (Some("drain" | "down"), Some(reason)) => NodeChange::Drain { reason: reason.into() },
        (Some("drain" | "down"), None) => {
            return Err(bare_fault(
                "You must specify a reason when DOWNING or DRAINING a node. Request denied",
            ));
        }
        (Some(_), _) => NodeChange::Resume,
        (None, _) => {
            return Err(bare_fault(
                "Invalid input: State is one of DRAIN, DOWN, RESUME, UNDRAIN and IDLE\nRequest aborted",
            ));
        }
    };
    let names =
        expand_hosts(list).map_err(bare_fault)?.iter().map(|name| name.as_str().into()).collect();
    match client.change_nodes(names, change) {
        Err(why) if is_refusal(&why) => Err(bare_fault(format!("slurm_update error: {why:#}"))),
        outcome => outcome.map(drop),
    }
}

//! `squeue`.

mod fields;
mod steps;

use std::cmp::Ordering;
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Result, bail};
use rota_core::hostlist::expand as expand_hosts;
use rota_core::job::{Job, Status};
use rota_core::slurm::{Column, Fault, Parsed, parse_time, state_word, state_words};

use super::jobs::{self, JobRow};
use super::output::{print_columns, print_names, print_states, print_time_of_day};
use super::steps::StepPattern;
use super::{bare_fault, fault, json};
use crate::client::{Client, is_unknown_user};
use fields::{FIELDS, Field, field};

const OPTIONS: &str = "account/A= accounts>account= all/a array/r array-unique clusters/M= cluster>clusters= expand-patterns federation format/o= \
    Format/O= helpformat helpFormat helpstate \
    hide iterate/i= jobs/j? job>jobs? json? licenses/L= local long/l me name/n= noconvert nodelist/w= node>nodelist= nodes>nodelist= \
    noheader/h notme only-job-state partition/p= partitions>partition= priority/P qos/q= reservation/R= running-over= running-under= sibling \
    sort/S= start states/t= steps/s? user/u= users>user= yaml?";

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((mut parsed, operands)) = super::parse("squeue", OPTIONS, words)? else {
        return Ok(0);
    };
    if parsed.has("helpstate") {
        return print_states().map(|()| 0);
    } else if parsed.has("helpFormat") {
        return print_names(FIELDS.iter().map(|(_, name, ..)| name)).map(|()| 0);
    } else if parsed.has("helpformat") {
        return print_names(letters()).map(|()| 0);
    }
    // `-j` and `-s` take a separate list too, although their values are optional.
    let listing = ["jobs", "steps"].into_iter().find(|option| parsed.has(option));
    if let Some(extra) = operands.get(usize::from(listing.is_some())) {
        bail!(fault(format!("Unrecognized option: {extra}")));
    }
    parsed.options.extend(listing.zip(operands.into_iter().next()));
    let columns = columns(&parsed)?;
    let is_json = json::is_wanted(&parsed)?;
    if is_json && parsed.has("steps") {
        bail!(fault("--json lists jobs; `sacct --json` has their steps"));
    }
    let client = Client::find()?;
    // Someone who is unknown here may be a user of other nodes, so the queue is still listed.
    for user in parsed.list("user").into_iter().flatten().filter(|user| is_unknown_user(user)) {
        note!("squeue: error: Invalid user: {user}\n");
    }
    let pause = seconds_between(&parsed)?;
    loop {
        let rows = select(&client, &parsed)?;
        if parsed.has("steps") {
            steps::print(&parsed, &columns, &rows)?;
        } else if is_json {
            json::squeue::print(&in_order(&parsed, &rows)?)?;
        } else {
            print(&parsed, &columns, &rows)?;
        }
        let Some(secs) = pause else {
            // The process ends here, which is quicker than freeing each row.
            std::mem::forget(rows);
            return Ok(0);
        };
        say!("");
        std::thread::sleep(std::time::Duration::from_secs(secs));
    }
}

/// The value of `--iterate`.
pub(super) fn seconds_between(parsed: &Parsed) -> Result<Option<u64>, Fault> {
    let seconds = |text: &str| match text.parse() {
        Ok(secs @ 1..) => Ok(secs),
        _ => Err(fault(format!("--iterate={text}"))),
    };
    parsed.last("iterate").map(seconds).transpose()
}

fn letters() -> impl Iterator<Item = String> {
    FIELDS.iter().filter(|(letter, ..)| !letter.is_empty()).map(|(letter, ..)| format!("%{letter}"))
}

fn columns(parsed: &Parsed) -> Result<Vec<Column>, Fault> {
    let columns = |letters: Option<&str>, names: Option<&str>| match (letters, names) {
        (Some("%all"), _) if parsed.has("steps") => Column::by_letters(steps::ALL),
        (Some("%all"), _) => Column::by_letters(&self::letters().collect::<Vec<_>>().join("|")),
        (Some(letters), _) => Column::by_letters(letters),
        (None, Some(names)) => Column::by_names(names),
        (None, None) => Column::by_letters(USUAL),
    };
    let variable = |name| std::env::var(name).ok();
    match (parsed.last("format"), parsed.last("Format")) {
        (None, None) if parsed.has("steps") => Column::by_letters(steps::USUAL),
        (None, None) if parsed.has("only-job-state") => Column::by_letters("%.18i %.2t"),
        (None, None) if parsed.has("start") => Column::by_letters(START),
        (None, None) if parsed.has("long") => Column::by_letters(LONG),
        (None, None) => {
            columns(variable("SQUEUE_FORMAT").as_deref(), variable("SQUEUE_FORMAT2").as_deref())
        }
        (letters, names) => columns(letters, names),
    }
    .map_err(|why| invalid_format(&why))
}

pub(super) fn invalid_format(what: &str) -> Fault {
    fault(format!("Invalid job format specification: {what}"))
}

fn select<'a>(client: &'a Client, parsed: &Parsed) -> Result<Vec<JobRow<'a>>> {
    let states = states(parsed)?;
    let with_ended = states.as_ref().is_none_or(|states| {
        states.iter().any(|state| !["PENDING", "RUNNING", "COMPLETING"].contains(state))
    });
    let mut records = Vec::new();
    match parsed.list("jobs").filter(|ids| !ids.is_empty()) {
        None => records = jobs::current(client, with_ended)?,
        Some(ids) => {
            for id in &ids {
                let invalid = || fault(format!("Invalid job id: {id}"));
                records.extend(StepPattern::parse(id).ok_or_else(invalid)?.jobs.find(client)?);
            }
            if ids.len() == 1 && records.is_empty() && !ids[0].contains('_') {
                return Err(bare_fault("slurm_load_jobs error: Invalid job id specified"));
            }
        }
    }
    let mut of_jobs = parsed.clone();
    // In a list of steps, a name is a step's.
    of_jobs.options.retain(|(option, _)| *option != "name" || !parsed.has("steps"));
    let selects = selector(&of_jobs)?;
    let others_than = parsed.has("notme").then(super::own_name);
    let licences = parsed.list("licenses");
    records.retain(|listed| {
        let is_held = |name: &&str| listed.job.request().gres.contains_key(*name);
        licences.as_ref().is_none_or(|names| names.iter().any(is_held))
            && selects(&listed.job)
            && others_than.as_ref().is_none_or(|own| **own != *listed.job.spec.user)
    });
    let mut rows = jobs::rows(client, records, parsed.has("array"));
    rows.retain(|row| states.as_ref().is_none_or(|states| states.contains(&row.state().0)));
    for (option, side) in [("running-over", Ordering::Greater), ("running-under", Ordering::Less)] {
        if let Some(text) = parsed.last(option) {
            let span = parse_time(text).ok().and_then(|limit| limit.0);
            let span = span.ok_or_else(|| fault(format!("Invalid --{option}: {text}")))?;
            rows.retain(|row| row.run().is_some() && row.elapsed().cmp(&span) == side);
        }
    }
    if parsed.has("priority") {
        rows = rows.into_iter().flat_map(for_each_partition).collect();
        rows.retain(|row| selects(&row.job));
    }
    Ok(rows)
}

/// A row for each partition in which the job waits.
fn for_each_partition(row: JobRow) -> Vec<JobRow> {
    if row.job.status != Status::Pending {
        return vec![row];
    }
    let each = row.job.spec.partitions.iter().map(|partition| {
        let mut row = row.clone();
        Arc::make_mut(&mut row.job.spec).partitions = [partition.clone()].into();
        row
    });
    each.collect()
}

fn print(parsed: &Parsed, columns: &[Column], rows: &[JobRow]) -> Result<()> {
    let field_of = |column: &Column| match &*column.field {
        "" => Ok(None),
        key => field(key).map(Some).ok_or_else(|| invalid_format(key)),
    };
    let fields: Vec<_> = columns.iter().map(field_of).collect::<Result<_, _>>()?;
    let in_order = in_order(parsed, rows)?;
    print_date(parsed)?;
    let heading = |at: usize| fields[at].map_or("", |(_, _, heading, _)| *heading);
    let is_unconverted = parsed.has("noconvert");
    print_columns(columns, parsed, heading, in_order, |row, at| match fields[at] {
        Some(("m", ..)) if is_unconverted => format!("{}M", row.memory_as_asked().0.0),
        Some((.., value)) => value(row),
        None => String::new(),
    })
}

fn print_date(parsed: &Parsed) -> Result<()> {
    if !parsed.has("noheader") && (parsed.has("long") || parsed.has("iterate")) {
        print_time_of_day()?;
    }
    Ok(())
}

/// The states to list, or `None` for all.
fn states(parsed: &Parsed) -> Result<Option<Vec<&'static str>>, Fault> {
    let variable = std::env::var("SQUEUE_STATES").ok();
    match parsed.list("states").or(variable.as_deref().map(|list| list.split(',').collect())) {
        None if parsed.has("start") => Ok(Some(vec!["PENDING"])),
        None => Ok(Some(vec!["PENDING", "RUNNING", "COMPLETING"])),
        Some(list) if list.iter().any(|state| state.eq_ignore_ascii_case("all")) => Ok(None),
        Some(list) => list.into_iter().map(state_named).collect::<Result<_, _>>().map(Some),
    }
}

pub(super) fn state_named(name: &str) -> Result<&'static str, Fault> {
    state_word(name).ok_or_else(|| {
        let all: Vec<&str> = state_words().map(|(word, _)| word).collect();
        fault(format!("Valid job states include: {}\n", all.join(",")))
            .because(format!("Invalid job state specified: {name}"))
    })
}

/// The options that choose jobs, which `sacct`, `scancel` and `sprio` have too.
pub(super) fn selector(parsed: &Parsed) -> Result<impl Fn(&Job) -> bool, Fault> {
    let users = if parsed.has("me") {
        Some(vec![super::own_name()])
    } else {
        parsed.list("user").map(super::user_names)
    };
    let nodes = parsed.list("nodelist").map(|list| expand_hosts(&list.join(",")));
    let nodes = nodes.transpose().map_err(fault)?;
    let [accounts, names, qos, keys, reservations] =
        ["account", "name", "qos", "wckey", "reservation"].map(|option| parsed.list(option));
    let partitions = ["partition", super::clusters::ELSEWHERE].map(|option| parsed.list(option));
    Ok(move |job: &Job| {
        let spec = &job.spec;
        let key = spec.slurm.as_ref().and_then(|slurm| slurm.remark("wckey")).unwrap_or_default();
        let has = |list: &Option<Vec<&str>>, value: &str| {
            list.as_ref().is_none_or(|list| list.contains(&value))
        };
        users.as_ref().is_none_or(|users| users.iter().any(|user| **user == *spec.user))
            && has(&accounts, &spec.account)
            && has(&names, &spec.name)
            && has(&qos, &spec.qos)
            && has(&keys, key)
            && has(&reservations, spec.request.booking.as_deref().unwrap_or_default())
            && partitions
                .iter()
                .flatten()
                .all(|list| jobs::partition(job).split(',').any(|name| list.contains(&name)))
            && nodes.as_ref().is_none_or(|nodes| {
                job.status != Status::Pending
                    && job.runs.last().is_some_and(|run| {
                        run.nodes().any(|node| nodes.iter().any(|name| **name == **node))
                    })
            })
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SortKey {
    Number(u64, u64),
    Text(String),
}

impl SortKey {
    pub fn of(text: String) -> SortKey {
        text.parse().map_or(SortKey::Text(text), |number| SortKey::Number(number, 0))
    }
}

fn in_order<'r, 'c>(parsed: &Parsed, rows: &'r [JobRow<'c>]) -> Result<Vec<&'r JobRow<'c>>, Fault> {
    let order = parsed.last("sort").unwrap_or(if parsed.has("start") { "S" } else { "P,t,-p" });
    let limit = |row: &JobRow| row.job.request().time_limit;
    let key = |row: &JobRow, &(letter, .., value): &Field| match letter {
        "i" => SortKey::Number(row.job.origin().0, row.job.id.0),
        "p" | "Q" => SortKey::Number(row.priority().into(), 0),
        "M" => SortKey::Number(row.elapsed().0, 0),
        "l" => SortKey::Number(limit(row).map_or(u64::MAX, |limit| limit.0), 0),
        "L" => SortKey::Number(
            limit(row).map_or(u64::MAX, |limit| limit.0.saturating_sub(row.elapsed().0)),
            0,
        ),
        "m" => SortKey::Number(row.memory().unwrap_or_default().0, 0),
        _ => SortKey::of(value(row)),
    };
    sorted(rows, order, field, key)
}

/// `order` lists the fields, each of which `field` looks up and `key` gives a row's value of.
pub(super) fn sorted<'r, R, F: 'static>(
    rows: &'r [R],
    order: &str,
    field: fn(&str) -> Option<&'static F>,
    key: impl Fn(&R, &F) -> SortKey,
) -> Result<Vec<&'r R>, Fault> {
    let keys = order.split(',').filter(|key| !key.is_empty()).map(|key| {
        let found = field(key.trim_start_matches(['+', '-']))
            .ok_or(fault(format!("Invalid sort specification: {key}")))?;
        Ok((found, key.starts_with('-')))
    });
    let keys: Vec<(&F, bool)> = keys.collect::<Result<_, Fault>>()?;
    let columns: Vec<(Vec<SortKey>, bool)> = keys
        .iter()
        .map(|&(field, falls)| (rows.iter().map(|row| key(row, field)).collect(), falls))
        .collect();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by(|&one, &other| {
        columns.iter().fold(Ordering::Equal, |so_far, (keys, falls)| {
            so_far.then_with(|| {
                if *falls { keys[other].cmp(&keys[one]) } else { keys[one].cmp(&keys[other]) }
            })
        })
    });
    Ok(order.into_iter().map(|at| &rows[at]).collect())
}

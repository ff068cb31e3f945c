//! `squeue`.

use std::cmp::Ordering;
use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::hostlist::{compress as compress_hosts, expand as expand_hosts};
use rota_core::job::{Job, JobState, Status};
use rota_core::slurm::{Column, Fault, Parsed, short_span, state_word};
use rota_core::units::{Span, Time};

use super::jobs::{self, JobPattern, JobRow, identity, or_null};
use super::output::{date, print_columns, print_time_of_day};
use super::{bare_fault, fault};
use crate::client::{Client, is_unknown_user};

const OPTIONS: &str = "account/A= all/a array/r clusters/M= format/o= Format/O= hide iterate/i= jobs/j? job>jobs? local long/l me name/n= noconvert \
    nodelist/w= nodes>nodelist= noheader/h partition/p= partitions>partition= priority/P qos/q= reservation/R= sort/S= start states/t= user/u= users>user=";

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

/// A field's letter, name, heading and value.
type Field = (&'static str, &'static str, &'static str, fn(&JobRow) -> String);

fn time(at: Option<Time>) -> String {
    at.map_or("N/A".into(), date)
}

fn limit(span: Option<Span>) -> String {
    span.map_or("UNLIMITED".into(), short_span)
}

const FIELDS: &[Field] = &[
    ("a", "account", "ACCOUNT", |job| job.job.spec.account.to_string()),
    ("b", "tres-per-node", "TRES_PER_NODE", |job| job.gres().unwrap_or("N/A".into())),
    ("c", "mincpus", "MIN_CPUS", |job| job.min_cpus().to_string()),
    ("d", "mintmpdisk", "MIN_TMP_DISK", |_| "0".into()),
    ("e", "endtime", "END_TIME", |job| {
        job.expected_end().map_or(if job.run().is_some() { "NONE" } else { "N/A" }.into(), date)
    }),
    ("f", "feature", "FEATURES", |job| or_null(job.constraint())),
    ("g", "groupname", "GROUP", |job| identity(&job.job.spec.user).group),
    ("h", "oversubscribe", "OVER_SUBSCRIBE", |job| {
        if job.job.request().exclusive { "NO" } else { "OK" }.into()
    }),
    ("i", "jobarrayid", "JOBID", |job| job.label()),
    ("j", "name", "NAME", |job| job.job.spec.name.to_string()),
    ("k", "comment", "COMMENT", |job| or_null(job.job.spec.comment.as_deref().unwrap_or_default())),
    ("l", "timelimit", "TIME_LIMIT", |job| limit(job.job.request().time_limit)),
    ("m", "minmemory", "MIN_MEMORY", |job| job.min_memory().0),
    ("n", "reqnodes", "REQ_NODES", |job| compress_hosts(&job.job.request().nodelist)),
    ("o", "command", "COMMAND", |job| job.command()),
    ("p", "priority", "PRIORITY", |job| {
        format!("{:.14}", f64::from(job.priority()) / f64::from(u32::MAX))
    }),
    ("q", "qos", "QOS", |job| job.job.spec.qos.to_string()),
    ("r", "reason", "REASON", |job| job.reason().into()),
    ("s", "selectjobinfo", "", |_| String::new()),
    ("t", "statecompact", "ST", |job| job.state().1.into()),
    ("u", "username", "USER", |job| job.job.spec.user.to_string()),
    ("v", "reservation", "RESERVATION", |job| or_null(job.reservation())),
    ("w", "wckey", "WCKEY", |job| or_null(job.remark("wckey"))),
    ("x", "excnodes", "EXC_NODES", |job| compress_hosts(&job.job.request().exclude)),
    ("y", "nice", "NICE", |_| "0".into()),
    ("z", "sct", "S:C:T", |_| "*:*:*".into()),
    ("A", "jobid", "JOBID", |job| job.raw_id().to_string()),
    ("B", "batchhost", "EXEC_HOST", |job| job.batch_host().unwrap_or("n/a".into())),
    ("C", "numcpus", "CPUS", |job| job.cpus().to_string()),
    ("D", "numnodes", "NODES", |job| job.job.request().nodes.to_string()),
    ("E", "dependency", "DEPENDENCY", |job| job.dependency()),
    ("F", "arrayjobid", "ARRAY_JOB_ID", |job| job.job.origin().to_string()),
    ("G", "groupid", "GROUP", |job| identity(&job.job.spec.user).gid),
    ("H", "sockets", "SOCKETS_PER_NODE", |_| "*".into()),
    ("I", "cores", "CORES_PER_SOCKET", |_| "*".into()),
    ("J", "threads", "THREADS_PER_CORE", |_| "*".into()),
    ("K", "arraytaskid", "ARRAY_TASK_ID", |job| job.task_index().unwrap_or("N/A".into())),
    ("L", "timeleft", "TIME_LEFT", |job| {
        limit(
            job.job.request().time_limit.map(|limit| Span(limit.0.saturating_sub(job.elapsed().0))),
        )
    }),
    ("M", "timeused", "TIME", |job| short_span(job.elapsed())),
    ("N", "nodelist", "NODELIST", |job| job.nodes()),
    ("O", "contiguous", "CONTIGUOUS", |_| "0".into()),
    ("P", "partition", "PARTITION", |job| jobs::partition(&job.job)),
    ("Q", "prioritylong", "PRIORITY", |job| job.priority().to_string()),
    ("R", "reasonlist", "NODELIST(REASON)", |job| match job.job.state() {
        JobState::Pending | JobState::Failed | JobState::Timeout | JobState::OutOfMemory => {
            ["(", job.reason(), ")"].concat()
        }
        _ => job.nodes(),
    }),
    ("S", "starttime", "START_TIME", |job| time(job.start())),
    ("T", "state", "STATE", |job| job.state().0.into()),
    ("U", "userid", "UID", |job| identity(&job.job.spec.user).uid),
    ("V", "submittime", "SUBMIT_TIME", |job| date(job.job.submit)),
    ("W", "licenses", "LICENSES", |_| or_null("")),
    ("X", "corespec", "CORE_SPEC", |_| "N/A".into()),
    ("Y", "schednodes", "SCHEDNODES", |_| or_null("")),
    ("Z", "workdir", "WORK_DIR", |job| job.folder()),
    ("", "gres", "TRES_PER_NODE", |job| job.gres().unwrap_or("N/A".into())),
    ("", "tres", "TRES_ALLOC", |job| job.tres().join(",")),
    ("", "tres-alloc", "TRES_ALLOC", |job| job.tres().join(",")),
    ("", "tres-per-job", "TRES_PER_JOB", |job| match job.remark("gpus") {
        "" => "N/A".into(),
        gpus => format!("gres:gpu:{gpus}"),
    }),
    ("", "tres-per-task", "TRES_PER_TASK", |job| {
        job.slurm()
            .and_then(|slurm| slurm.gpus_per_task.as_ref())
            .map_or("N/A".into(), |gpus| format!("gres:gpu:{gpus}"))
    }),
    ("", "numtasks", "TASKS", |job| job.tasks().to_string()),
    ("", "cpus-per-task", "CPUS_PER_TASK", |job| job.cpus_per_task().to_string()),
    ("", "eligibletime", "ELIGIBLE_TIME", |job| time(job.eligible())),
    ("", "pendingtime", "PENDING_TIME", |job| {
        (job.run().map_or_else(crate::sys::clock::wall_time, |run| run.start) - job.job.submit)
            .secs()
            .to_string()
    }),
    ("", "exit_code", "EXIT_CODE", |job| {
        let (code, signal) = jobs::exit_code(&job.job);
        (u32::from(code) << 8 | u32::from(signal)).to_string()
    }),
    ("", "requeue", "REQUEUE", |job| u8::from(job.job.spec.requeueable).to_string()),
    ("", "restartcnt", "RESTART_COUNT", |job| job.restarts().to_string()),
    ("", "stdin", "STDIN", |job| job.stream(0)),
    ("", "stdout", "STDOUT", |job| job.stream(1)),
    ("", "stderr", "STDERR", |job| job.stream(2)),
];

pub fn main(words: &[OsString]) -> Result<u8> {
    // `-j` takes a separate list too, although its value is optional.
    let Some((mut parsed, operands)) = super::parse("squeue", OPTIONS, words)? else {
        return Ok(0);
    };
    if let Some(extra) = operands.get(usize::from(parsed.has("jobs"))) {
        bail!(fault(format!("Unrecognized option: {extra}")));
    }
    parsed.options.extend(operands.into_iter().map(|list| ("jobs", list)));
    let columns = columns(&parsed)?;
    let field_of = |column: &Column| match &*column.field {
        "" => Ok(None),
        key => field(key).map(Some).ok_or_else(|| invalid_format(key)),
    };
    let fields: Vec<_> = columns.iter().map(field_of).collect::<Result<_, _>>()?;
    let client = super::client_for(&parsed)?;
    // Someone who is unknown here may be a user of other nodes, so the queue is still listed.
    for user in parsed.list("user").into_iter().flatten().filter(|user| is_unknown_user(user)) {
        note!("squeue: error: Invalid user: {user}\n");
    }
    let seconds = |text: &str| match text.parse() {
        Ok(secs @ 1..) => Ok(secs),
        _ => Err(fault(format!("--iterate={text}"))),
    };
    let pause = parsed.last("iterate").map(seconds).transpose()?;
    loop {
        let rows = print(&client, &parsed, &columns, &fields)?;
        let Some(secs) = pause else {
            // The process ends here, which is quicker than freeing each row.
            std::mem::forget(rows);
            return Ok(0);
        };
        say!("");
        std::thread::sleep(std::time::Duration::from_secs(secs));
    }
}

fn columns(parsed: &Parsed) -> Result<Vec<Column>, Fault> {
    let columns = |letters: Option<&str>, names: Option<&str>| match (letters, names) {
        (Some("%all"), _) => {
            let letters =
                FIELDS.iter().map(|(letter, ..)| letter).filter(|letter| !letter.is_empty());
            let all: Vec<String> = letters.map(|letter| format!("%{letter}")).collect();
            Column::by_letters(&all.join("|"))
        }
        (Some(letters), _) => Column::by_letters(letters),
        (None, Some(names)) => Column::by_names(names),
        (None, None) => Column::by_letters(USUAL),
    };
    let variable = |name| std::env::var(name).ok();
    match (parsed.last("format"), parsed.last("Format")) {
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

fn field(key: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|(letter, name, ..)| key == *letter || key == *name)
}

fn print<'a>(
    client: &'a Client,
    parsed: &Parsed,
    columns: &[Column],
    fields: &[Option<&Field>],
) -> Result<Vec<JobRow<'a>>> {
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
                records.extend(JobPattern::parse(id).ok_or_else(invalid)?.find(client)?);
            }
            if ids.len() == 1 && records.is_empty() && !ids[0].contains('_') {
                return Err(bare_fault("slurm_load_jobs error: Invalid job id specified"));
            }
        }
    }
    let selects = selector(parsed)?;
    records.retain(|listed| selects(&listed.job));
    let mut rows = jobs::rows(client, records, parsed.has("array"));
    rows.retain(|row| states.as_ref().is_none_or(|states| states.contains(&row.state().0)));
    let order = parsed.last("sort").unwrap_or(if parsed.has("start") { "S" } else { "P,t,-p" });
    let in_order = sorted(&rows, order)?;

    if !parsed.has("noheader") && (parsed.has("long") || parsed.has("iterate")) {
        print_time_of_day()?;
    }
    let heading = |at: usize| fields[at].map_or("", |(_, _, heading, _)| *heading);
    print_columns(columns, parsed, heading, in_order, |row, at| {
        fields[at].map(|(.., value)| value(row)).unwrap_or_default()
    })?;
    Ok(rows)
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
    state_word(name).ok_or_else(|| fault(format!("Invalid job state specified: {name}")))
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
    let [accounts, names, partitions, qos, keys, reservations] =
        ["account", "name", "partition", "qos", "wckey", "reservation"]
            .map(|option| parsed.list(option));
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
            && (partitions.is_none()
                || jobs::partition(job).split(',').any(|name| has(&partitions, name)))
            && nodes.as_ref().is_none_or(|nodes| {
                job.status != Status::Pending
                    && job.runs.last().is_some_and(|run| {
                        run.nodes().any(|node| nodes.iter().any(|name| **name == **node))
                    })
            })
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Number(u64, u64),
    Text(String),
}

fn sorted<'r, 'c>(rows: &'r [JobRow<'c>], order: &str) -> Result<Vec<&'r JobRow<'c>>, Fault> {
    let keys = order.split(',').filter(|key| !key.is_empty()).map(|key| {
        let found = field(key.trim_start_matches(['+', '-']))
            .ok_or(fault(format!("Invalid sort specification: {key}")))?;
        Ok((found, key.starts_with('-')))
    });
    let keys: Vec<(&Field, bool)> = keys.collect::<Result<_, Fault>>()?;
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
        _ => {
            let text = value(row);
            text.parse().map_or(SortKey::Text(text), |number| SortKey::Number(number, 0))
        }
    };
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

//! `squeue --steps`.

use anyhow::Result;
use rota_core::slurm::{Column, Fault, Parsed, short_span};

use super::{SortKey, sorted};
use crate::slurm::fault;
use crate::slurm::jobs::{self, JobRow, identity, or_null};
use crate::slurm::output::{date, print_columns};
use crate::slurm::steps::{self, StepId, StepPattern, StepRow};

pub const USUAL: &str = "%.15i %.8j %.9P %.8u %.9M %N";
pub const ALL: &str = "%b|%i|%j|%l|%u|%A|%M|%N|%P|%S|%U|";

/// A field's letter, name, heading and value.
type Field = (&'static str, &'static str, &'static str, fn(&StepRow) -> String);

fn null(_: &StepRow) -> String {
    or_null("")
}

fn gpus(step: &StepRow) -> String {
    or_null(if step.all.gpus > 0 { format!("gres:gpu:{}", step.all.gpus) } else { String::new() })
}

const FIELDS: &[Field] = &[
    ("b", "tres-per-node", "TRES_PER_JOB", null),
    ("i", "stepid", "STEPID", |step| step.label()),
    ("j", "stepname", "NAME", |step| step.all.name.to_string()),
    ("l", "timelimit", "TIME_LIMIT", |_| "UNLIMITED".into()),
    ("u", "username", "USER", |step| step.job.job.spec.user.to_string()),
    ("A", "numtasks", "TASKS", |step| step.all.tasks.to_string()),
    ("M", "timeused", "TIME", |step| short_span(step.elapsed())),
    ("N", "nodes", "NODELIST", |step| step.node_list()),
    ("P", "partition", "PARTITION", |step| jobs::partition(&step.job.job)),
    ("S", "starttime", "START_TIME", |step| date(step.all.start)),
    ("U", "userid", "UID", |step| identity(&step.job.job.spec.user).uid),
    ("", "arrayjobid", "ARRAY_JOB_ID", |step| {
        step.job.job.task.map_or(0, |task| task.array.0).to_string()
    }),
    ("", "arraytaskid", "ARRAY_TASK_ID", |step| step.job.task_index().unwrap_or("N/A".into())),
    ("", "cluster", "CLUSTER", |step| step.job.cluster().into()),
    ("", "container", "CONTAINER", null),
    ("", "containerid", "CONTAINER_ID", null),
    ("", "containertype", "CONTAINER_TYPE", null),
    ("", "cpufreq", "CPU_FREQ", |_| "Unknown-Unknown:Unknown".into()),
    ("", "cpus-per-tres", "CPUS_PER_TRES", null),
    ("", "gres", "TRES_PER_JOB", null),
    ("", "jobid", "JOB_ID", |step| step.job.raw_id().to_string()),
    ("", "mem-per-tres", "MEM_PER_TRES", null),
    ("", "network", "NETWORK", null),
    ("", "numcpus", "NUM_CPUS", |step| step.all.cpus.to_string()),
    ("", "resvports", "RESERVED_PORTS", null),
    ("", "runtime", "RUNTIME", null),
    ("", "stderr", "STDERR", null),
    ("", "stdin", "STDIN", null),
    ("", "stdout", "STDOUT", null),
    ("", "stepstate", "STATE", |step| step.state_word().into()),
    ("", "tres-bind", "TRES_BIND", null),
    ("", "tres-freq", "TRES_FREQ", null),
    ("", "tres-per-job", "TRES_PER_STEP", gpus),
    ("", "tres-per-socket", "TRES_PER_SOCKET", null),
    ("", "tres-per-step", "TRES_PER_STEP", gpus),
    ("", "tres-per-task", "TRES_PER_TASK", null),
];

fn field(key: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|(letter, name, ..)| key == *letter || key == *name)
}

/// The steps that the options name; none if they ask for all.
pub fn patterns(parsed: &Parsed) -> Result<Vec<StepPattern>, Fault> {
    let read = |id| StepPattern::parse(id).ok_or(fault(format!("Invalid job_step id: {id}.??")));
    parsed.list("steps").into_iter().flatten().map(read).collect()
}

/// Lists the steps of these jobs that have not ended.
pub fn print(parsed: &Parsed, columns: &[Column], jobs: &[JobRow]) -> Result<()> {
    let field_of = |column: &Column| match &*column.field {
        "" => Ok(None),
        key => field(key)
            .map(Some)
            .ok_or_else(|| fault(format!("Invalid job step format specification: {key}"))),
    };
    let fields: Vec<Option<&Field>> = columns.iter().map(field_of).collect::<Result<_, _>>()?;
    let (patterns, names) = (patterns(parsed)?, parsed.list("name"));
    let mut rows: Vec<StepRow> = jobs.iter().flat_map(steps::of).collect();
    rows.retain(|step| {
        let is_named = |pattern: &StepPattern| pattern.names(&step.job.job, Some(step.id));
        step.end().is_none()
            && (patterns.is_empty() || patterns.iter().any(is_named))
            && names.as_ref().is_none_or(|names| names.contains(&&*step.all.name))
    });
    let key = |step: &StepRow, &(letter, .., value): &Field| match (letter, step.id) {
        ("i", StepId::Number(number)) => SortKey::Number(step.job.job.id.0, number.into()),
        ("i", _) => SortKey::Number(step.job.job.id.0, u64::MAX),
        ("M", _) => SortKey::Number(step.elapsed().0, 0),
        _ => SortKey::of(value(step)),
    };
    let in_order = sorted(&rows, parsed.last("sort").unwrap_or("P,i"), field, key)?;
    super::print_date(parsed)?;
    let heading = |at: usize| fields[at].map_or("", |(_, _, heading, _)| *heading);
    print_columns(columns, parsed, heading, in_order, |step, at| {
        fields[at].map(|(.., value)| value(step)).unwrap_or_default()
    })
}

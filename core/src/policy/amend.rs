//! From the fields that a script changed back to a job's options.

use serde_json::Value;

use super::fields::{BadField, Fields, INFINITE, MAIL_BITS, is_native, shown};
use super::{Question, ScriptResult, gpus};
use crate::hostlist::Hosts;
use crate::job::{Begin, JOB_OPTIONS, JobOptions, OptionKind};
use crate::prelude::*;
use crate::units::{Mib, Span, Time, TimeLimit};

/// Fields of the job's command, which the core does not hold. The caller applies them.
const COMMAND_FIELDS: [&str; 5] = ["work_dir", "std_out", "std_err", "std_in", "script"];

/// Fields that bear on one another, and that [`resize`] applies together.
const SIZE_FIELDS: [&str; 6] =
    ["num_tasks", "ntasks_per_node", "cpus_per_task", "pn_min_cpus", "min_cpus", "min_mem_per_cpu"];

/// The options with the script's changes. An error says where the script set what. A field that has
/// no effect here is noted in the result's log.
pub(super) fn apply(
    given: &JobOptions,
    question: &Question,
    result: &mut ScriptResult,
) -> Result<JobOptions, String> {
    let mut options = given.clone();
    let mut after = question.job.clone();
    after.extend(result.changes.clone());
    let ScriptResult { changes, environment, places, log, .. } = result;
    let is_update = question.record.is_some();
    let setting = |field: &str| {
        let place = places.get(field).map_or(String::new(), |place| format!("{place}: "));
        format!("{place}job_desc.{field} = {}", shown(after.get(field).unwrap_or(&Value::Null)))
    };
    let fault = |BadField { field, why }| format!("{}: {why}", setting(field));
    // The tasks of `srun` and `salloc` get their folder and variables from that command.
    let is_allocation = !question.is_batch && !is_native(given);
    let mut ignored = Vec::new();
    if is_allocation || is_update {
        ignored.extend(environment.keys().map(|name| format!("job_desc.environment.{name}")));
    }
    for (field, value) in changes.iter().filter(|(field, _)| !gpus::FIELDS.contains(&&***field)) {
        if field == "array_inx" && !question.is_batch {
            return Err(format!("{}: only a new batch job can be an array", setting(field)));
        }
        let is_moot = COMMAND_FIELDS.contains(&&**field)
            && !question.is_batch
            && (is_allocation || field != "work_dir");
        let has_effect = set(&mut options, field, value, is_update)
            .map_err(|why| fault(BadField { field, why }))?;
        if is_moot || !has_effect {
            ignored.push(setting(field));
        }
    }
    if gpus::FIELDS.iter().any(|&field| changes.contains_key(field)) {
        gpus::apply(&mut options, &after, changes).map_err(fault)?;
        // In an update, a field that is unset leaves the job as it is.
        let is_unset = |&field: &&str| after.get(field).is_none_or(Value::is_null);
        if is_update && gpus::FIELDS.iter().all(is_unset) {
            (options.gpus, options.gres) = (None, None);
        }
    }
    if let Some(field) = resize(&mut options, &after, changes).map_err(fault)? {
        ignored.push(setting(field));
    }
    for what in ignored {
        log.push(format!("warning: {what} has no effect on this job"));
    }
    if let Some(list) = changes.get("partition").and_then(Value::as_str) {
        let is_unknown = |name: &&str| !question.lab.partitions.contains_key(name.trim());
        for name in list.split(',').filter(is_unknown) {
            log.push(format!("warning: these rules have no partition `{name}`"));
        }
    }
    Ok(options)
}

fn number(value: &Value) -> Result<Option<u32>, String> {
    match value.as_u64().and_then(|number| number.try_into().ok()) {
        None if !value.is_null() => Err("that number is out of range".into()),
        number => Ok(number),
    }
}

fn parsed<T: FromStr<Err: Display>>(value: &Value) -> Result<Option<T>, String> {
    value.as_str().map(|text| text.parse().map_err(|why: T::Err| why.to_string())).transpose()
}

/// Sets or removes a remark. Returns whether the job can have remarks.
fn set_remark(options: &mut JobOptions, name: &str, value: Option<String>) -> bool {
    let Some(slurm) = &mut options.slurm else { return false };
    match value {
        Some(value) => slurm.remarks.insert(name.into(), value),
        None => slurm.remarks.remove(name),
    };
    true
}

/// Applies one field, and returns whether it has any effect.
fn set(
    options: &mut JobOptions,
    field: &str,
    value: &Value,
    is_update: bool,
) -> Result<bool, String> {
    let text = || value.as_str().map(String::from);
    let after_colon =
        || Value::from(value.as_str().and_then(|text| text.rsplit([':', '=']).next()));
    match field {
        "mail_user" => return Ok(set_remark(options, "mail-user", text())),
        "wckey" => return Ok(set_remark(options, "wckey", text())),
        "mail_type" => {
            let bits = number(value)?.unwrap_or(0);
            let set = (0..).zip(MAIL_BITS).filter(|(bit, _)| bits >> bit & 1 == 1);
            let words: Vec<&str> = set.map(|(_, word)| word).collect();
            return Ok(set_remark(options, "mail-type", (bits > 0).then(|| words.join(","))));
        }
        "max_nodes" => {
            set_remark(options, "max-nodes", number(value)?.map(|most| most.to_string()));
        }
        "comment" => options.comment = text(),
        "array_inx" => {
            // The script has seen `--parallel` as part of this field.
            (options.array, options.parallel) = (parsed(value)?, None);
            if let Some(array) = &options.array {
                set_remark(options, "array", Some(array.outline()));
            }
        }
        "req_nodes" => options.nodelist = parsed::<Hosts>(value)?.map(|hosts| hosts.0),
        "exc_nodes" => options.exclude = parsed::<Hosts>(value)?.map(|hosts| hosts.0),
        "time_limit" => {
            let limit = |minutes: u64| {
                TimeLimit((1..INFINITE).contains(&minutes).then(|| Span::from_secs(minutes * 60)))
            };
            options.time = number(value)?.map(|minutes| limit(minutes.into()));
        }
        "begin_time" => {
            options.begin =
                number(value)?.map(|secs| Begin::At(Time(0) + Span::from_secs(secs.into())))
        }
        "min_mem_per_node" => {
            options.mem = number(value)?.map(|mib| Mib(mib.into()));
            if options.mem.is_some() {
                options.mem_per_gpu = None;
            }
        }
        "mem_per_tres" => {
            options.mem_per_gpu = parsed(&after_colon())?;
            if options.mem_per_gpu.is_some() {
                options.mem = None;
            }
        }
        "cpus_per_tres" if let Some(slurm) = &mut options.slurm => {
            slurm.cpus_per_gpu = parsed(&after_colon())?
        }
        "ntasks_per_tres" if let Some(slurm) = &mut options.slurm => {
            slurm.tasks_per_gpu = number(value)?
        }
        "shared" => options.exclusive = *value == 0,
        "requeue" => options.no_requeue = *value == 0,
        "immediate" if !is_update => options.immediate = !value.is_null(),
        "priority" if !is_update && (value.is_null() || *value == 0) => {
            (options.hold, options.held_by_policy) = (*value == 0, *value == 0)
        }
        "work_dir" if !is_update && value.as_str().is_none_or(|path| !path.starts_with('/')) => {
            return Err("a job's folder is a whole path".into());
        }
        _ if let Some(option) =
            JOB_OPTIONS.iter().find(|option| option.policy_field == Some(field)) =>
        {
            let text = match option.kind {
                OptionKind::Flag => value.as_bool().map(|flag| flag.to_string()),
                OptionKind::Count => number(value)?.map(|count| count.to_string()),
                OptionKind::Text | OptionKind::Parsed => text(),
            };
            (option.set)(options, text.as_deref())?
        }
        _ if COMMAND_FIELDS.contains(&field) => return Ok(!is_update),
        _ => return Ok(SIZE_FIELDS.contains(&field)),
    }
    Ok(true)
}

/// Applies [`SIZE_FIELDS`]. A job of Slurm's keeps its tasks, while one of Rota's has only CPUs on
/// each node. Returns a field that is ignored because it asks for less than the tasks need.
fn resize(
    options: &mut JobOptions,
    after: &Fields,
    changes: &Fields,
) -> Result<Option<&'static str>, BadField<'static>> {
    let read = |fields: &Fields, field: &'static str| {
        number(fields.get(field).unwrap_or(&Value::Null)).map_err(|why| BadField { field, why })
    };
    let changed = |field: &str| changes.contains_key(field);
    if changed("max_nodes")
        && read(after, "max_nodes")?.is_some_and(|most| most < options.nodes.unwrap_or(1))
    {
        return Err(BadField { field: "max_nodes", why: "that is less than min_nodes".into() });
    }
    let tasks = read(after, "num_tasks")?;
    let per_node = read(after, "ntasks_per_node")?;
    let each = read(after, "cpus_per_task")?;
    let nodes = options.nodes.unwrap_or(1).max(1);
    let on_one = per_node.or(tasks.map(|tasks| tasks.div_ceil(nodes))).unwrap_or(1);
    let by_tasks = on_one.saturating_mul(each.unwrap_or(1));
    if changed("num_tasks") || changed("ntasks_per_node") || changed("cpus_per_task") {
        options.cpus = None;
        if let Some(slurm) = &mut options.slurm {
            if changed("num_tasks") {
                slurm.tasks = tasks;
            }
            (slurm.tasks_per_node, slurm.cpus_per_task) = (per_node, each);
            if changed("cpus_per_task") && each.is_some() {
                slurm.cpus_per_gpu = None;
            }
        } else if each.or(tasks).or(per_node).is_some() {
            options.cpus = Some(by_tasks);
        }
    }
    let least = read(changes, "pn_min_cpus")?
        .max(read(changes, "min_cpus")?.map(|all| all.div_ceil(nodes)));
    let is_too_few = options.slurm.is_some() && least.is_some_and(|least| least < by_tasks);
    if !is_too_few {
        options.cpus = least.or(options.cpus);
    }
    if changed("min_mem_per_cpu") {
        let size = read(after, "min_mem_per_cpu")?.map(|mib| Mib(mib.into()));
        if size.is_some() {
            options.mem_per_gpu = None;
        }
        if let Some(slurm) = &mut options.slurm {
            slurm.mem_per_cpu = size;
        } else if let Some(size) = size {
            options.mem = Some(Mib(size.0 * u64::from(options.cpus.unwrap_or(1))));
        }
    }
    Ok(["pn_min_cpus", "min_cpus"].into_iter().find(|field| is_too_few && changed(field)))
}

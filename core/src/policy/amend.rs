//! From the fields that a script changed back to a job's options.

use serde_json::Value;

use super::fields::{Fields, INFINITE, MAIL_BITS, shown};
use super::{Question, Ruling, gpus};
use crate::hostlist::Hosts;
use crate::job::{Begin, JOB_OPTIONS, JobOptions, OptionKind};
use crate::prelude::*;
use crate::units::{Mib, Span, Time, TimeLimit};

/// Whoever holds the job's command applies these.
const OF_THE_COMMAND: [&str; 5] = ["work_dir", "std_out", "std_err", "std_in", "script"];

/// They bear on one another, and are applied together.
const SIZES: [&str; 6] =
    ["num_tasks", "ntasks_per_node", "cpus_per_task", "pn_min_cpus", "min_cpus", "min_mem_per_cpu"];

/// An error says where the script set what. A field that has no effect here is noted in the log.
pub(super) fn apply(
    given: &JobOptions,
    question: &Question,
    ruling: &mut Ruling,
) -> Result<JobOptions, String> {
    let (mut options, mut after) = (given.clone(), question.job.clone());
    after.extend(ruling.changes.clone());
    let (changes, places) = (&ruling.changes, &ruling.places);
    let setting = |field: &str| {
        let place = places.get(field).map_or(String::new(), |place| format!("{place}: "));
        format!("{place}job_desc.{field} = {}", shown(after.get(field).unwrap_or(&Value::Null)))
    };
    let fault = |(field, why): (&str, String)| format!("{}: {why}", setting(field));
    // The tasks of `srun` and `salloc` get their folder and variables from that command.
    let is_allocation = !question.is_batch && !super::fields::is_own(given);
    let mut idle: Vec<String> = ruling
        .environment
        .keys()
        .filter(|_| is_allocation || question.record.is_some())
        .map(|name| format!("job_desc.environment.{name}"))
        .collect();
    for (field, value) in changes.iter().filter(|(field, _)| !gpus::FIELDS.contains(&&***field)) {
        if field == "array_inx" && !question.is_batch {
            return Err(fault((field, "only a new batch job can be an array".into())));
        }
        let is_moot = OF_THE_COMMAND.contains(&&**field)
            && !question.is_batch
            && (is_allocation || field != "work_dir");
        let has_effect = set(&mut options, field, value, question.record.is_some())
            .map_err(|why| fault((field, why)))?;
        idle.extend((is_moot || !has_effect).then(|| setting(field)));
    }
    if gpus::FIELDS.iter().any(|&field| changes.contains_key(field)) {
        gpus::apply(&mut options, &after, changes).map_err(fault)?;
        // In an update, a field that is unset leaves the job as it is.
        let is_unset =
            gpus::FIELDS.iter().all(|&field| after.get(field).is_none_or(Value::is_null));
        if is_unset && question.record.is_some() {
            (options.gpus, options.gres) = (None, None);
        }
    }
    idle.extend(resize(&mut options, &after, changes).map_err(fault)?.map(setting));
    let named = changes
        .get("partition")
        .and_then(Value::as_str)
        .into_iter()
        .flat_map(|list| list.split(','));
    let unknown = named
        .filter(|name| !question.lab.partitions.contains_key(name.trim()))
        .map(|name| format!("warning: these rules have no partition `{name}`"));
    let warnings: Vec<String> = idle
        .iter()
        .map(|what| format!("warning: {what} has no effect on this job"))
        .chain(unknown)
        .collect();
    ruling.log.extend(warnings);
    Ok(options)
}

fn number(value: &Value) -> Result<Option<u32>, String> {
    let small = value.as_u64().and_then(|number| number.try_into().ok());
    if value.is_null() || small.is_some() {
        Ok(small)
    } else {
        Err("that number is out of range".into())
    }
}

fn parsed<T: FromStr<Err: Display>>(value: &Value) -> Result<Option<T>, String> {
    value.as_str().map(|text| text.parse().map_err(|why: T::Err| why.to_string())).transpose()
}

/// Says whether the field has any effect.
fn set(
    options: &mut JobOptions,
    field: &str,
    value: &Value,
    is_update: bool,
) -> Result<bool, String> {
    let text = || value.as_str().map(String::from);
    let after_colon =
        || Value::from(value.as_str().and_then(|text| text.rsplit([':', '=']).next()));
    let mut remark = |name: &str, value: Option<String>| {
        let remarks = options.slurm.as_mut().map(|slurm| &mut slurm.remarks);
        Ok(remarks
            .map(|remarks| {
                value.map_or(remarks.remove(name), |value| remarks.insert(name.into(), value))
            })
            .is_some())
    };
    match field {
        "mail_user" => return remark("mail-user", text()),
        "wckey" => return remark("wckey", text()),
        "mail_type" => {
            let bits = number(value)?.unwrap_or(0);
            let words: Vec<&str> = (0..)
                .zip(MAIL_BITS)
                .filter(|(bit, _)| bits >> bit & 1 == 1)
                .map(|(_, word)| word)
                .collect();
            return remark("mail-type", (bits > 0).then(|| words.join(",")));
        }
        "max_nodes" => drop(remark("max-nodes", number(value)?.map(|most| most.to_string()))),
        "comment" => options.comment = text(),
        "array_inx" => {
            options.array = parsed(value)?;
            let outline = options.array.as_ref().map(|array| ("array".into(), array.outline()));
            options.slurm.iter_mut().for_each(|slurm| slurm.remarks.extend(outline.clone()));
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
            options.mem_per_gpu.take_if(|_| options.mem.is_some());
        }
        "mem_per_tres" => {
            options.mem_per_gpu = parsed(&after_colon())?;
            options.mem.take_if(|_| options.mem_per_gpu.is_some());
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
        _ => return Ok(SIZES.contains(&field) || !is_update && OF_THE_COMMAND.contains(&field)),
    }
    Ok(true)
}

/// A job of Slurm's keeps its tasks. One of Rota's has only CPUs on each node. Returns a field that
/// asks for less than the tasks need.
fn resize(
    options: &mut JobOptions,
    after: &Fields,
    changes: &Fields,
) -> Result<Option<&'static str>, (&'static str, String)> {
    let read = |fields: &Fields, field: &'static str| {
        number(fields.get(field).unwrap_or(&Value::Null)).map_err(|why| (field, why))
    };
    let changed = |field: &str| changes.contains_key(field);
    if changed("max_nodes")
        && read(after, "max_nodes")?.is_some_and(|most| most < options.nodes.unwrap_or(1))
    {
        return Err(("max_nodes", "that is less than min_nodes".into()));
    }
    let (tasks, per_node, each) =
        (read(after, "num_tasks")?, read(after, "ntasks_per_node")?, read(after, "cpus_per_task")?);
    let nodes = options.nodes.unwrap_or(1).max(1);
    let by_tasks = per_node
        .or(tasks.map(|tasks| tasks.div_ceil(nodes)))
        .unwrap_or(1)
        .saturating_mul(each.unwrap_or(1));
    if SIZES[..3].iter().any(|field| changed(field)) {
        options.cpus = Some(by_tasks)
            .filter(|_| options.slurm.is_none() && each.or(tasks).or(per_node).is_some());
        if let Some(slurm) = &mut options.slurm {
            slurm.tasks = if changed("num_tasks") { tasks } else { slurm.tasks };
            (slurm.tasks_per_node, slurm.cpus_per_task) = (per_node, each);
            slurm.cpus_per_gpu.take_if(|_| changed("cpus_per_task") && each.is_some());
        }
    }
    let least = read(changes, "pn_min_cpus")?
        .max(read(changes, "min_cpus")?.map(|all| all.div_ceil(nodes)));
    let is_too_few = options.slurm.is_some() && least.is_some_and(|least| least < by_tasks);
    options.cpus = least.filter(|_| !is_too_few).or(options.cpus);
    if changed("min_mem_per_cpu") {
        let size = read(after, "min_mem_per_cpu")?.map(|mib| Mib(mib.into()));
        options.mem_per_gpu.take_if(|_| size.is_some());
        match &mut options.slurm {
            Some(slurm) => slurm.mem_per_cpu = size,
            None => {
                options.mem = size
                    .map(|size| Mib(size.0 * u64::from(options.cpus.unwrap_or(1))))
                    .or(options.mem)
            }
        }
    }
    Ok(["pn_min_cpus", "min_cpus"].into_iter().find(|field| is_too_few && changed(field)))
}

//! `sacct --json`.

use anyhow::Result;
use rota_core::job::CpuTime;
use rota_core::slurm::state_names;
use rota_core::units::Span;
use serde_json::{Value, json};

use super::{object, time};
use crate::slurm::jobs::{self, JobRow, identity, or_blank};
use crate::slurm::steps::{self, StepId, StepRow};
use crate::slurm::usage::{self, Statistic};
use crate::sys;

pub fn print<'a>(rows: impl Iterator<Item = (&'a JobRow<'a>, Vec<StepRow<'a>>)>) -> Result<()> {
    super::print(true, "jobs", rows.map(|(row, steps)| job(row, &steps)).collect())
}

fn job(row: &JobRow, steps: &[StepRow]) -> Value {
    let (job, spec, run) = (&row.job, &row.job.spec, row.run());
    let mut times = cpu_times(steps::cpu_time(row));
    times["elapsed"] = json!(row.elapsed().secs());
    times["eligible"] = time(row.eligible());
    times["end"] = time(row.end());
    times["limit"] = json!(row.limit_minutes());
    times["start"] = time(run.map(|run| run.start));
    times["submission"] = time(Some(job.submit));
    let throttle = job.task.and_then(|task| task.throttle).unwrap_or(0);
    let array = json!({
        "job_id": job.task.map_or(0, |task| task.array.0),
        "limits": { "max": { "running": { "tasks": throttle } } },
        "task": row.indices,
        "task_id": job.task.filter(|_| row.indices.is_none()).map(|task| task.index),
    });
    let association = json!({
        "account": spec.account, "cluster": row.cluster(), "partition": null, "user": spec.user,
    });
    let allocated = tres(if run.is_some() { row.tres_counts() } else { Vec::new() });
    let flag =
        run.map(|run| if run.backfilled { "STARTED_ON_BACKFILL" } else { "STARTED_ON_SCHEDULE" });
    let memory = row.memory().unwrap_or_default().0;
    let known = [
        ("account", json!(spec.account)),
        ("allocation_nodes", json!(run.map_or(0, |run| run.parts.len()))),
        ("array", array),
        ("association", association),
        ("cluster", json!(row.cluster())),
        ("comment", json!({ "administrator": null, "job": spec.comment, "system": null })),
        ("constraints", json!(row.constraint())),
        ("container", json!(spec.image)),
        ("derived_exit_code", exit_code(steps::derived_exit_code(row))),
        ("exit_code", exit_code(jobs::exit_code(job))),
        ("flags", json!(flag.as_slice())),
        ("group", json!(identity(&spec.user).group)),
        ("het", json!({ "job_id": 0, "job_offset": null })),
        ("job_id", json!(row.raw_id().0)),
        ("kill_request_user", json!(row.cancelled_by())),
        ("mcs", json!({ "label": "" })),
        ("name", json!(spec.name)),
        ("nodes", json!(run.map_or("None assigned".into(), jobs::node_list))),
        ("partition", json!(jobs::partition(job))),
        ("priority", json!(row.priority())),
        ("qos", json!(spec.qos)),
        ("required", json!({ "CPUs": row.cpus(), "memory": memory })),
        ("reservation", json!({ "id": 0, "name": row.reservation() })),
        ("state", json!({ "current": state_names(job.state()).0, "reason": row.waiting_reason() })),
        ("steps", steps.iter().map(step).collect()),
        ("time", times),
        ("tres", json!({ "allocated": allocated, "requested": tres(row.tres_counts()) })),
        ("user", json!(spec.user)),
        ("wckey", json!({ "wckey": row.remark("wckey"), "flags": [] })),
        ("working_directory", json!(or_blank(row.folder()))),
    ];
    object(&[], known)
}

fn step(step: &StepRow) -> Value {
    let mut times = cpu_times(step.all.cpu);
    times["elapsed"] = json!(step.elapsed().secs());
    times["end"] = time(step.end());
    times["start"] = time(Some(step.all.start));
    let id = if let StepId::Number(number) = step.id { json!(number) } else { json!("batch") };
    let name = json!({
        "job_id": step.job.raw_id().0, "het": { "component": null }, "id": id, "name": step.all.name,
    });
    // What Slurm calls requested is what the tasks have taken in: `TRESUsageIn`.
    let taken = json!({
        "average": used(step, Statistic::Mean), "max": used(step, Statistic::Max),
        "min": used(step, Statistic::Min), "total": used(step, Statistic::Total),
    });
    let given_out = json!({ "average": [], "max": [], "min": [], "total": [] });
    let allocated = tres(step.tres_counts());
    let nodes = step.nodes();
    let known = [
        ("CPU", json!({ "requested_frequency": { "min": null, "max": null }, "governor": [] })),
        ("exit_code", exit_code(step.exit_code())),
        ("kill_request_user", json!(step.all.cancelled_by.map(sys::user_name))),
        ("nodes", json!({ "list": nodes, "count": nodes.len(), "range": step.node_list() })),
        ("pid", json!(null)),
        ("state", json!(step.state_word())),
        ("statistics", json!({ "CPU": { "actual_frequency": 0 }, "energy": { "consumed": 0 } })),
        ("step", name),
        ("task", json!({ "distribution": step.layout() })),
        ("tasks", json!({ "count": step.all.tasks })),
        ("time", times),
        ("tres", json!({ "allocated": allocated, "requested": taken, "consumed": given_out })),
    ];
    object(&[], known)
}

fn cpu_times(cpu: CpuTime) -> Value {
    let span = |span: Span| json!({ "seconds": span.secs(), "microseconds": span.0 % 1000 * 1000 });
    json!({
        "suspended": 0, "system": span(cpu.system), "total": span(cpu.total()), "user": span(cpu.user),
    })
}

fn exit_code((code, signal): (u8, u8)) -> Value {
    if signal == 0 {
        return json!({ "status": if code == 0 { "SUCCESS" } else { "ERROR" }, "return_code": code });
    }
    let signal = json!({ "signal_id": signal, "name": jobs::signal_name(signal) });
    json!({ "status": "SIGNALED", "return_code": null, "signal": signal })
}

/// CPU time is in milliseconds, and memory in bytes.
fn used(step: &StepRow, statistic: Statistic) -> Vec<Value> {
    let figures = [("cpu", step.cpu_ms(), 1), ("mem", step.mem_kib(), 1024)];
    let of_tasks = figures.into_iter().filter_map(|(name, figure, unit)| {
        let (count, place) = statistic.of(&figure?);
        let mut entry = tres_entry(name, count.saturating_mul(unit));
        if let Some((task, node)) = place {
            (entry["task"], entry["node"]) = (json!(task), json!(node));
        }
        Some(entry)
    });
    let (vram, percent) = usage::of_cards(step);
    of_tasks
        .chain(vram.map(|size| tres_entry("gres/gpumem", size.0.saturating_mul(1 << 20))))
        .chain(percent.map(|percent| tres_entry("gres/gpuutil", percent)))
        .collect()
}

fn tres(counts: Vec<(&str, u64)>) -> Vec<Value> {
    counts.into_iter().map(|(name, count)| tres_entry(name, count)).collect()
}

fn tres_entry(whole_name: &str, count: u64) -> Value {
    let id = match whole_name {
        "cpu" => 1,
        "mem" => 2,
        "node" => 4,
        "billing" => 5,
        "gres/gpu" => 1001,
        "gres/gpumem" => 1002,
        _ => 1003,
    };
    let (kind, name) = whole_name.split_once('/').map_or((whole_name, None), |(a, b)| (a, Some(b)));
    json!({ "type": kind, "name": name, "id": id, "count": count })
}

//! `squeue --json`.

use anyhow::Result;
use rota_core::hostlist::compress as compress_hosts;
use rota_core::job::Run;
use rota_core::slurm::ranges;
use serde_json::{Value, json};

use super::{id, object, time};
use crate::slurm::jobs::{self, JobRow, identity, or_blank, wait_status};
use crate::slurm::steps;

const EMPTY: &str = "admin_comment batch_features burst_buffer burst_buffer_state cluster_features cpus_per_tres federation_origin \
    federation_siblings_active federation_siblings_viable het_job_id_set licenses mcs_label memory_per_tres prefer state_description \
    system_comment tres_bind tres_freq tres_per_socket";
const ZERO: &str = "association_id deadline delay_boot het_job_id het_job_offset max_cpus max_nodes minimum_tmp_disk_per_node pre_sus_time \
    preempt_time resize_time sockets_per_board suspend_time tasks_per_board time_minimum";
const NULL: &str = "core_spec cores_per_socket cpu_frequency_governor cpu_frequency_maximum cpu_frequency_minimum nice profile \
    sockets_per_node tasks_per_core tasks_per_socket thread_spec threads_per_core";

pub fn print(rows: &[&JobRow]) -> Result<()> {
    super::print(false, "jobs", rows.iter().map(|row| job(row)).collect())
}

fn job(row: &JobRow) -> Value {
    let (job, spec, request, run) = (&row.job, &row.job.spec, row.job.request(), row.run());
    let user = identity(&spec.user);
    let slurm = row.slurm();
    let per_cpu = slurm.and_then(|slurm| slurm.mem_per_cpu).filter(|_| row.min_memory().1);
    let per_node = request.host_memory().filter(|_| per_cpu.is_none());
    let own_index = job.task.filter(|_| row.indices.is_none()).map(|task| task.index);
    let unset = [
        (json!(""), EMPTY),
        (json!(0), ZERO),
        (json!(null), NULL),
        (json!(false), "contiguous reboot"),
        (json!([]), "flags show_flags"),
    ];
    let known = [
        ("account", json!(spec.account)),
        ("accrue_time", time(row.eligible())),
        ("array_job_id", json!(job.task.map_or(0, |task| task.array.0))),
        ("array_max_tasks", json!(job.task.and_then(|task| task.throttle).unwrap_or(0))),
        ("array_task_id", json!(own_index)),
        ("array_task_string", json!(row.indices.as_deref().unwrap_or_default())),
        ("batch_flag", json!(row.is_batch())),
        ("batch_host", json!(row.batch_host().unwrap_or_default())),
        ("billable_tres", json!(run.map(|_| f64::from(row.cpus())))),
        ("cluster", json!(row.cluster())),
        ("command", json!(or_blank(row.command()))),
        ("comment", json!(spec.comment.as_deref().unwrap_or_default())),
        ("container", json!(spec.image.as_deref().unwrap_or_default())),
        ("cpus", json!(row.cpus())),
        ("cpus_per_task", json!(slurm.map_or(Some(request.cpus), |slurm| slurm.cpus_per_task))),
        ("current_working_directory", json!(or_blank(row.folder()))),
        ("dependency", json!(or_blank(row.dependency()))),
        ("derived_exit_code", json!(wait_status(steps::derived_exit_code(row)))),
        ("eligible_time", time(row.eligible())),
        ("end_time", time(row.expected_end())),
        ("excluded_nodes", json!(compress_hosts(&request.exclude))),
        ("exit_code", json!(wait_status(jobs::exit_code(job)))),
        ("features", json!(row.constraint())),
        ("gres_detail", json!(run.map(cards).unwrap_or_default())),
        ("group_id", id(&user.gid)),
        ("group_name", json!(user.group)),
        ("job_id", json!(row.raw_id().0)),
        ("job_resources", run.map_or(json!({}), |run| resources(row, run))),
        ("job_state", json!(row.state().0)),
        ("last_sched_evaluation", time(Some(run.map_or(job.submit, |run| run.start)))),
        ("memory_per_cpu", json!(per_cpu.map(|size| size.0))),
        ("memory_per_node", json!(per_node.map(|size| size.0))),
        ("minimum_cpus_per_node", json!(row.min_cpus())),
        ("name", json!(spec.name)),
        ("node_count", json!(request.nodes)),
        ("nodes", json!(row.nodes())),
        ("partition", json!(jobs::partition(job))),
        ("priority", json!(row.priority())),
        ("qos", json!(spec.qos)),
        ("requeue", json!(spec.requeueable)),
        ("required_nodes", json!(compress_hosts(&request.nodelist))),
        ("restart_cnt", json!(row.restarts())),
        ("resv_name", json!(row.reservation())),
        ("shared", json!(request.exclusive.then_some("none"))),
        ("standard_error", json!(or_blank(row.stream(2)))),
        ("standard_input", json!(or_blank(row.stream(0)))),
        ("standard_output", json!(or_blank(row.stream(1)))),
        ("start_time", time(row.start())),
        ("state_reason", json!(row.reason())),
        ("submit_time", time(Some(job.submit))),
        ("tasks", json!(row.tasks())),
        ("tasks_per_node", json!(slurm.and_then(|slurm| slurm.tasks_per_node).unwrap_or(0))),
        ("time_limit", json!(row.limit_minutes())),
        ("tres_alloc_str", json!(run.map(|_| row.tres().join(",")).unwrap_or_default())),
        ("tres_per_job", json!(row.gpus_per_job().unwrap_or_default())),
        ("tres_per_node", json!(row.gres().unwrap_or_default())),
        ("tres_per_task", json!(row.gpus_per_task().unwrap_or_default())),
        ("tres_req_str", json!(row.tres().join(","))),
        ("user_id", id(&user.uid)),
        ("user_name", json!(spec.user)),
        ("wckey", json!(row.remark("wckey"))),
    ];
    object(&unset, known)
}

/// `gpu:2(IDX:0-1)` for each node.
fn cards(run: &Run) -> Vec<String> {
    let each = run.parts.iter().filter(|part| !part.cards.is_empty()).map(|part| {
        let indices: Vec<u32> = part.cards.iter().map(|card| card.index).collect();
        format!("gpu:{}(IDX:{})", indices.len(), ranges(&indices))
    });
    each.collect()
}

fn resources(row: &JobRow, run: &Run) -> Value {
    let memory = row.job.request().host_memory().unwrap_or_default().0;
    let each = run.nodes().map(|node| {
        json!({
            "nodename": node, "sockets": {}, "cpus_used": run.cpus,
            "memory_allocated": memory, "memory_used": memory,
        })
    });
    json!({
        "nodes": row.nodes(), "allocated_cores": row.cpus(), "allocated_hosts": run.parts.len(),
        "allocated_nodes": each.collect::<Vec<_>>(),
    })
}

//! The `SLURM_*` variables of a job.

use super::repeats;
use crate::hostlist;
use crate::job::{HostMemory, Job, Run, SlurmJob, SubmitCommand, spread};
use crate::prelude::*;

pub type Variables = Vec<(String, String)>;

/// Whether a variable describes a job or a step, rather than being the user's own setting.
pub fn is_job_variable(name: &str) -> bool {
    const BEGINNINGS: &str =
        "ARRAY_ CPUS_ GPUS JOB MEM_PER_ NODE NTASKS SRUN_COMM_ STEP SUBMIT_ TASK_PID TOPOLOGY_";
    const NAMES: &str = "CLUSTER_NAME DISTRIBUTION EXPORT_ENV GPU_BIND GTIDS LAUNCH_NODE_IPADDR LOCALID NNODES NPROCS \
        OPEN_MODE OVERCOMMIT PRIO_PROCESS PROCID RESTART_COUNT TASKS_PER_NODE THREADS_PER_CORE UMASK WORKING_CLUSTER";
    let describes = |rest: &str| {
        BEGINNINGS.split(' ').any(|beginning| rest.starts_with(beginning)) && rest != "STEP_GRES"
            || NAMES.split_whitespace().any(|known| known == rest)
    };
    name == "SLURMD_NODENAME" || name.strip_prefix("SLURM_").is_some_and(describes)
}

/// Whether a script with `#SBATCH` lines would go wrong under `rota submit` without these
/// variables. One that can do without is spared them, since frameworks act on them.
pub fn are_needed(script: &[u8], is_array: bool) -> bool {
    let text = String::from_utf8_lossy(script);
    let lacks_default = |rest: &str| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        !after.trim_start_matches(':').starts_with(['-', '=', '+'])
    };
    is_array || text.contains("$SLURM") || text.split("${SLURM").skip(1).any(lacks_default)
}

/// Sets `SLURM_NAME` for each of the space-separated `names`, if there is a value.
pub fn add(all: &mut Variables, names: &str, value: Option<impl ToString>) {
    if let Some(value) = value.map(|value| value.to_string()) {
        all.extend(names.split(' ').map(|name| (format!("SLURM_{name}"), value.clone())));
    }
}

/// How many of its tasks each node has.
pub fn tasks_by_node(job: &Job, run: &Run) -> Vec<u32> {
    let nodes = run.parts.len() as u32;
    let tasks =
        job.spec.slurm.as_ref().and_then(|slurm| slurm.task_count(nodes, job.request().gpus));
    (0..nodes).map(|rank| spread(tasks.unwrap_or(nodes), nodes, rank)).collect()
}

/// The variables that any job has for a step, even if it did not come through Slurm's commands.
pub fn of_run(job: &Job, run: &Run, rank: usize) -> Variables {
    let part = &run.parts[rank];
    let mut all = vec![("SLURMD_NODENAME".into(), part.node.to_string())];
    let nodes: Vec<&Name> = run.nodes().collect();
    let cards: Vec<String> = part.cards.iter().map(|card| card.index.to_string()).collect();
    add(&mut all, "JOB_ID JOBID", Some(job.id));
    add(&mut all, "JOB_NAME", Some(&job.spec.name));
    add(&mut all, "JOB_USER", Some(&job.spec.user));
    add(&mut all, "JOB_ACCOUNT", Some(&run.account));
    add(&mut all, "JOB_QOS", Some(&job.spec.qos));
    add(&mut all, "JOB_PARTITION", Some(&run.partition));
    add(&mut all, "JOB_NODELIST NODELIST", Some(hostlist::compress(&nodes)));
    add(&mut all, "JOB_NUM_NODES NNODES", Some(run.parts.len()));
    add(&mut all, "CPUS_ON_NODE", Some(run.cpus));
    add(&mut all, "JOB_CPUS_PER_NODE", Some(repeats(&vec![run.cpus; run.parts.len()])));
    add(&mut all, "TASKS_PER_NODE", Some(repeats(&tasks_by_node(job, run))));
    add(&mut all, "GPUS_ON_NODE", Some(cards.len()).filter(|&count| count > 0));
    let command = job.spec.slurm.as_ref().map(|slurm| slurm.submit_command);
    if !cards.is_empty() && command != Some(SubmitCommand::Srun) {
        add(&mut all, "JOB_GPUS", Some(cards.join(",")));
    }
    all
}

/// What the variables say of a submission, beyond the job's record.
pub struct Submitter<'a> {
    pub cluster: &'a str,
    pub uid: u32,
    pub gid: u32,
    pub nice: i32,
}

pub fn of_job(job: &Job, run: &Run, rank: usize, submitter: &Submitter) -> Variables {
    let Submitter { cluster, uid, gid, nice } = *submitter;
    let mut all = of_run(job, run, rank);
    let node = &run.parts[rank].node;
    let dependency = job.spec.dependency.to_string();
    add(&mut all, "CLUSTER_NAME", Some(cluster));
    add(&mut all, "JOB_UID", Some(uid));
    add(&mut all, "JOB_GID", Some(gid));
    add(&mut all, "RESTART_COUNT", Some(job.run_id().attempt).filter(|&count| count > 0));
    add(&mut all, "JOB_DEPENDENCY", Some(dependency).filter(|text| !text.is_empty()));
    add(&mut all, "JOB_RESERVATION", job.request().booking.as_ref());
    add(&mut all, "TOPOLOGY_ADDR", Some(node));
    add(&mut all, "TOPOLOGY_ADDR_PATTERN", Some("node"));
    add(&mut all, "WORKING_CLUSTER", Some(format!("{cluster}:localhost:0:0:0")));
    add(&mut all, "PRIO_PROCESS", Some(nice));
    let Some(slurm) = &job.spec.slurm else { return all };
    all.extend(as_asked(job));
    if slurm.submit_command != SubmitCommand::Srun {
        add(&mut all, "NODE_ALIASES", Some("(null)"));
    }
    if slurm.submit_command == SubmitCommand::Sbatch {
        add(&mut all, "PROCID LOCALID NODEID GTIDS TASK_PID", Some(0));
        all.extend([("ENVIRONMENT".into(), "BATCH".into()), ("HOSTNAME".into(), node.to_string())]);
    }
    all
}

/// The variables that repeat the options. Frameworks go by which of them are unset.
pub fn as_asked(job: &Job) -> Variables {
    let mut all = Variables::new();
    if let Some(slurm) = &job.spec.slurm {
        add_options(&mut all, job, slurm);
    }
    all
}

fn add_options(all: &mut Variables, job: &Job, slurm: &SlurmJob) {
    let request = job.request();
    add(all, "NTASKS NPROCS", slurm.task_count(request.nodes, request.gpus));
    add(all, "NTASKS_PER_NODE", slurm.tasks_per_node);
    add(all, "NTASKS_PER_GPU", slurm.tasks_per_gpu);
    add(all, "CPUS_PER_TASK", slurm.cpus_per_task);
    add(all, "CPUS_PER_GPU", slurm.cpus_per_gpu);
    const REPEATED: &str = "distribution gpu-bind gpus gpus-per-node gpus-per-socket ntasks-per-core ntasks-per-socket threads-per-core";
    for option in REPEATED.split(' ') {
        add(all, &option.to_ascii_uppercase().replace('-', "_"), slurm.remark(option));
    }
    add(all, "GPUS_PER_TASK", slurm.gpus_per_task.as_ref());
    add(all, "OVERCOMMIT", slurm.overcommits.then_some(1));
    match (slurm.mem_per_cpu, request.mem) {
        (Some(each), Some(HostMemory::PerNode(size)))
            if size.0 == each.0 * u64::from(request.cpus) =>
        {
            add(all, "MEM_PER_CPU", Some(each.0))
        }
        (_, Some(HostMemory::PerNode(size))) => add(all, "MEM_PER_NODE", Some(size.0)),
        (_, Some(HostMemory::PerGpu(size))) => add(all, "MEM_PER_GPU", Some(size.0)),
        (_, None) => {}
    }
    if let Some(task) = job.task {
        let mut outline = slurm.remark("array").unwrap_or_default().split(['-', ':']);
        add(all, "ARRAY_JOB_ID", Some(task.array));
        add(all, "ARRAY_TASK_ID", Some(task.index));
        add(all, "ARRAY_TASK_COUNT", Some(task.size));
        for name in ["ARRAY_TASK_MIN", "ARRAY_TASK_MAX", "ARRAY_TASK_STEP"] {
            add(all, name, outline.next());
        }
    }
}

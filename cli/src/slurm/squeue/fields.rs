//! What `squeue` can show of a job.

use rota_core::hostlist::compress as compress_hosts;
use rota_core::job::{HostMemory, JobState, StopPurpose};
use rota_core::slurm::short_span;
use rota_core::units::{Span, Time};

use crate::slurm::jobs::{self, JobRow, identity, or_null, wait_status};
use crate::slurm::output::date;
use crate::slurm::steps;

/// A field's letter, name, heading and value.
pub type Field = (&'static str, &'static str, &'static str, fn(&JobRow) -> String);

fn time(at: Option<Time>) -> String {
    at.map_or("N/A".into(), date)
}

fn limit(span: Option<Span>) -> String {
    span.map_or("UNLIMITED".into(), short_span)
}

fn per_gpu(count: Option<u64>) -> String {
    count.map_or("N/A".into(), |count| format!("gres:gpu:{count}"))
}

pub const FIELDS: &[Field] = &[
    ("a", "account", "ACCOUNT", |job| job.job.spec.account.to_string()),
    ("b", "tres-per-node", "TRES_PER_NODE", |job| job.gres().unwrap_or("N/A".into())),
    ("c", "mincpus", "MIN_CPUS", |job| job.min_cpus().to_string()),
    ("d", "mintmpdisk", "MIN_TMP_DISK", |_| "0".into()),
    ("e", "endtime", "END_TIME", |job| {
        job.expected_end().map_or(if job.run().is_some() { "NONE" } else { "N/A" }.into(), date)
    }),
    ("f", "feature", "FEATURES", |job| or_null(job.constraint())),
    ("g", "groupname", "GROUP", |job| identity(&job.job.spec.user).group),
    ("h", "oversubscribe", "OVER_SUBSCRIBE", |job| job.oversubscribe().into()),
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
    ("y", "nice", "NICE", |job| job.job.spec.nice.unwrap_or(0).to_string()),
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
    ("W", "licenses", "LICENSES", |job| or_null(job.remark("licenses"))),
    ("X", "corespec", "CORE_SPEC", |_| "N/A".into()),
    ("Y", "schednodes", "SCHEDNODES", |_| or_null("")),
    ("Z", "workdir", "WORK_DIR", |job| job.folder()),
    ("", "gres", "TRES_PER_NODE", |job| job.gres().unwrap_or("N/A".into())),
    ("", "tres", "TRES_ALLOC", |job| job.tres().join(",")),
    ("", "tres-alloc", "TRES_ALLOC", |job| job.tres().join(",")),
    ("", "tres-per-job", "TRES_PER_JOB", |job| job.gpus_per_job().unwrap_or("N/A".into())),
    ("", "tres-per-task", "TRES_PER_TASK", |job| job.gpus_per_task().unwrap_or("N/A".into())),
    ("", "numtasks", "TASKS", |job| job.tasks().to_string()),
    ("", "cpus-per-task", "CPUS_PER_TASK", |job| job.cpus_per_task().to_string()),
    ("", "eligibletime", "ELIGIBLE_TIME", |job| time(job.eligible())),
    ("", "pendingtime", "PENDING_TIME", |job| {
        (job.run().map_or_else(crate::sys::clock::wall_time, |run| run.start) - job.job.submit)
            .secs()
            .to_string()
    }),
    ("", "exit_code", "EXIT_CODE", |job| wait_status(jobs::exit_code(&job.job)).to_string()),
    ("", "requeue", "REQUEUE", |job| u8::from(job.job.spec.requeueable).to_string()),
    ("", "restartcnt", "RESTART_COUNT", |job| job.restarts().to_string()),
    ("", "stdin", "STDIN", |job| job.stream(0)),
    ("", "stdout", "STDOUT", |job| job.stream(1)),
    ("", "stderr", "STDERR", |job| job.stream(2)),
    ("", "accruetime", "ACCRUE_TIME", |job| time(job.eligible())),
    ("", "allocnodes", "ALLOC_NODES", |job| {
        job.job.spec.from.as_deref().unwrap_or("localhost").into()
    }),
    ("", "batchflag", "BATCH_FLAG", |job| u8::from(job.is_batch()).to_string()),
    ("", "cluster", "CLUSTER", |job| job.cluster().into()),
    ("", "container", "CONTAINER", |job| {
        or_null(job.job.spec.image.as_deref().unwrap_or_default())
    }),
    ("", "cpuspertask", "CPUS_PER_TASK", |job| job.cpus_per_task().to_string()),
    ("", "cpus-per-tres", "CPUS_PER_TRES", |job| {
        per_gpu(job.slurm().and_then(|slurm| slurm.cpus_per_gpu).map(Into::into))
    }),
    ("", "derivedec", "DERIVED_EC", |job| wait_status(steps::derived_exit_code(job)).to_string()),
    ("", "exclusive", "EXCLUSIVE", |job| {
        if job.job.request().exclusive { "NODE" } else { "NO" }.into()
    }),
    ("", "lastschedeval", "LAST_SCHED_EVAL", |job| {
        date(job.run().map_or(job.job.submit, |run| run.start))
    }),
    ("", "maxcpus", "MAX_CPUS", |job| job.cpus().to_string()),
    ("", "maxnodes", "MAX_NODES", |job| job.job.request().nodes.to_string()),
    ("", "mem-per-tres", "MEM_PER_TRES", |job| match job.job.request().mem {
        Some(HostMemory::PerGpu(size)) => per_gpu(Some(size.0)),
        _ => per_gpu(None),
    }),
    ("", "ntpernode", "NTASKS_PER_NODE", |job| {
        job.slurm().and_then(|slurm| slurm.tasks_per_node).unwrap_or(0).to_string()
    }),
    ("", "preempttime", "PREEMPT_TIME", |job| {
        let stop =
            job.job.stop().filter(|stop| matches!(stop.purpose, StopPurpose::Preempt { .. }));
        time(stop.map(|stop| stop.since))
    }),
    ("", "shared", "OVER_SUBSCRIBE", |job| job.oversubscribe().into()),
    // No job has any of the rest, so each is as Slurm shows it unset.
    ("", "admin_comment", "ADMIN_COMMENT", |_| or_null("")),
    ("", "burstbuffer", "BURST_BUFFER", |_| or_null("")),
    ("", "burstbufferstate", "BURST_BUFFER_STATE", |_| or_null("")),
    ("", "clusterfeature", "CLUSTER_FEATURES", |_| or_null("")),
    ("", "containerid", "CONTAINER_ID", |_| or_null("")),
    ("", "containertype", "CONTAINER_TYPE", |_| or_null("")),
    ("", "licensesalloc", "LICENSES_ALLOC", |_| or_null("")),
    ("", "mcslabel", "MCSLABEL", |_| or_null("")),
    ("", "network", "NETWORK", |_| or_null("")),
    ("", "prefer", "PREFER", |_| or_null("")),
    ("", "runtime", "RUNTIME", |_| or_null("")),
    ("", "sluid", "SLUID", |_| or_null("")),
    ("", "system_comment", "SYSTEM_COMMENT", |_| or_null("")),
    ("", "allocsid", "ALLOC_SID", |_| "0".into()),
    ("", "associd", "ASSOC_ID", |_| "0".into()),
    ("", "boardspernode", "BOARDS_PER_NODE", |_| "0".into()),
    ("", "ntperboard", "NTASKS_PER_BOARD", |_| "0".into()),
    ("", "reboot", "REBOOT", |_| "0".into()),
    ("", "reqswitch", "REQ_SWITCH", |_| "0".into()),
    ("", "segmentsize", "SEGMENT_SIZE", |_| "0".into()),
    ("", "sperboard", "SOCKETS_PER_BOARD", |_| "0".into()),
    ("", "deadline", "DEADLINE", |_| "N/A".into()),
    ("", "hetjobid", "HET_JOB_ID", |_| "N/A".into()),
    ("", "hetjobidset", "HET_JOB_ID_SET", |_| "N/A".into()),
    ("", "hetjoboffset", "HET_JOB_OFFSET", |_| "N/A".into()),
    ("", "ntpercore", "NTASKS_PER_CORE", |_| "N/A".into()),
    ("", "ntpersocket", "NTASKS_PER_SOCKET", |_| "N/A".into()),
    ("", "packjobid", "HET_JOB_ID", |_| "N/A".into()),
    ("", "packjobidset", "HET_JOB_ID_SET", |_| "N/A".into()),
    ("", "packjoboffset", "HET_JOB_OFFSET", |_| "N/A".into()),
    ("", "resizetime", "RESIZE_TIME", |_| "N/A".into()),
    ("", "tres-bind", "TRES_BIND", |_| "N/A".into()),
    ("", "tres-freq", "TRES_FREQ", |_| "N/A".into()),
    ("", "tres-per-socket", "TRES_PER_SOCKET", |_| "N/A".into()),
    ("", "origin", "ORIGIN", |_| "NA".into()),
    ("", "originraw", "ORIGIN_RAW", |_| "NA".into()),
    ("", "siblingsactive", "ACTIVE_SIBLINGS", |_| "NA".into()),
    ("", "siblingsactiveraw", "ACTIVE_SIBLINGS_RAW", |_| "NA".into()),
    ("", "siblingsviable", "VIABLE_SIBLINGS", |_| "NA".into()),
    ("", "siblingsviableraw", "VIALBLE_SIBLINGS_RAW", |_| "NA".into()),
    ("", "delayboot", "DELAY_BOOT", |_| "0:00".into()),
    ("", "mintime", "TIME_MIN", |_| "0:00".into()),
    ("", "wait4switch", "WAIT4SWITCH", |_| "0:00".into()),
    ("", "profile", "PROFILE", |_| "NotSet".into()),
    ("", "cronjob", "CRON_JOB", |_| "No".into()),
];

pub fn field(key: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|(letter, name, ..)| key == *letter || key == *name)
}

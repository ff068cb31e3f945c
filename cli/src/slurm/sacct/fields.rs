//! The fields of `sacct`. One that has no value here is known all the same, and is left blank.

use rota_core::job::JobState;
use rota_core::slurm::{long_span, state_names};
use rota_core::units::{Span, Time};

use super::window::Window;
use crate::slurm::jobs::{self, JobRow, identity};
use crate::slurm::output::date;
use crate::slurm::steps::{self, StepRow};
use crate::slurm::usage::{self, Units};
use crate::sys::clock;

/// The fields of later releases come last, so that a shortened name means what it does in 22.05.
pub const ALL: &str = "Account:10 AdminComment:15 AllocCPUS:10 AllocNodes:10 AllocTRES:10 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14 \
    AveDiskWrite:14 AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 Cluster:10 Comment:14 Constraints:19 ConsumedEnergy:14 ConsumedEnergyRaw:17 \
    Container:19 CPUTime:10 CPUTimeRAW:10 DBIndex:-10 DerivedExitCode:15 Elapsed:10 ElapsedRaw:10 Eligible:19 End:19 ExitCode:8 Flags:19 GID:6 \
    Group:9 JobID:-12 JobIDRaw:-12 JobName:10 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16 \
    MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSS:10 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 \
    MaxVMSizeTask:14 McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 NCPUS:10 NNodes:8 NodeList:15 NTasks:8 Partition:10 Priority:10 QOS:10 \
    QOSRAW:6 Reason:22 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReqCPUS:8 ReqMem:10 ReqNodes:8 ReqTRES:10 Reservation:20 \
    ReservationId:8 Reserved:10 ResvCPU:10 ResvCPURAW:10 Start:19 State:10 Submit:19 SubmitLine:20 Suspended:10 SystemComment:15 SystemCPU:10 \
    Timelimit:10 TimelimitRaw:10 TotalCPU:10 TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 \
    TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19 \
    TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15 UID:6 User:9 UserCPU:10 WCKey:10 \
    WCKeyID:10 WorkDir:20 \
    Exclusive:14 Extra:14 FailedNode:8 Licenses:10 OriginalSLUID:14 OverSubscribe:14 Planned:10 PlannedCPU:10 PlannedCPURAW:13 QOSREQ:10 \
    ReqReservation:20 Restarts:8 SegmentSize:11 SLUID:14 StdErr:20 StdIn:20 StdOut:20";
pub const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
pub const BRIEF: &str = "JobID,State,ExitCode";
pub const LONG: &str = "JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS MaxRSSNode MaxRSSTask AveRSS \
    MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode MinCPUTask AveCPU NTasks AllocCPUS Elapsed State ExitCode AveCPUFreq \
    ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ReqMem ConsumedEnergy MaxDiskRead MaxDiskReadNode MaxDiskReadTask AveDiskRead MaxDiskWrite \
    MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite ReqTRES AllocTRES TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask \
    TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutAve \
    TRESUsageOutTot";
pub const FLAGS: [&str; 3] = ["SchedSubmit", "SchedMain", "SchedBackfill"];

pub struct Fields {
    pub units: Units,
    /// The window to which times are truncated.
    pub window: Option<Window>,
}

impl Fields {
    /// The value in a step's row, or in the job's own.
    pub fn value(&self, row: &JobRow, step: Option<&StepRow>, field: &str) -> String {
        let cpus = || u64::from(step.map_or(row.cpus(), |step| step.all.cpus));
        let cpu = || step.map_or_else(|| steps::cpu_time(row), |step| step.all.cpu);
        let (start, end) = self.times(row, step);
        let secs = || {
            let until = end.unwrap_or_else(clock::wall_time);
            start.map_or(0, |start| until.secs().saturating_sub(start.secs()))
        };
        match field {
            "account" => row.job.spec.account.to_string(),
            "cluster" => row.cluster().into(),
            "alloccpus" | "ncpus" | "reqcpus" => cpus().to_string(),
            "cputime" => long_span(Span::from_secs(secs() * cpus())),
            "cputimeraw" => (secs() * cpus()).to_string(),
            "elapsed" => long_span(Span::from_secs(secs())),
            "elapsedraw" => secs().to_string(),
            "start" if start.is_none() && end.is_some() => "None".into(),
            "start" => time(start),
            "end" => time(end),
            "suspended" => long_span(Span::ZERO),
            "totalcpu" => cpu_span(cpu().total()),
            "usercpu" => cpu_span(cpu().user),
            "systemcpu" => cpu_span(cpu().system),
            _ => step.map_or_else(|| self.of_job(row, field), |step| self.of_step(step, field)),
        }
    }

    fn times(&self, row: &JobRow, step: Option<&StepRow>) -> (Option<Time>, Option<Time>) {
        let (start, end) = match step {
            Some(step) => (Some(step.all.start), step.end()),
            None => (row.run().map(|run| run.start), row.end()),
        };
        let Some((window, start)) = self.window.zip(start) else { return (start, end) };
        let (start, end) = window.truncate(start, end);
        (Some(start), end)
    }

    fn of_step(&self, step: &StepRow, field: &str) -> String {
        match field {
            "jobid" => step.label(),
            "jobidraw" => step.raw_id(),
            "jobname" => step.all.name.to_string(),
            "allocnodes" | "nnodes" | "reqnodes" => step.nodes().len().to_string(),
            "ntasks" => step.all.tasks.to_string(),
            "nodelist" => step.node_list(),
            "alloctres" => self.units.tres(step.tres_counts()),
            "submit" | "eligible" => date(step.all.start),
            "exitcode" => exit_code(step.exit_code()),
            "layout" => step.layout().into(),
            "state" => match step.all.cancelled_by {
                Some(uid) if step.state() == JobState::Cancelled => format!("CANCELLED by {uid}"),
                _ => step.state_word().into(),
            },
            _ => usage::value(step, field, self.units).unwrap_or_default(),
        }
    }

    fn of_job(&self, row: &JobRow, field: &str) -> String {
        let (job, request) = (&row.job, row.job.request());
        let no_limit = if row.run().is_some() { "UNLIMITED" } else { "Partition_Limit" };
        let waited = || {
            let until = row.run().map(|run| run.start).or(row.end());
            let until = until.unwrap_or_else(clock::wall_time);
            row.eligible().map_or(0, |since| until.secs().saturating_sub(since.secs()))
        };
        match field {
            "jobid" => row.label(),
            "jobidraw" => row.raw_id().to_string(),
            "jobname" => job.spec.name.to_string(),
            "allocnodes" if row.run().is_none() => "0".into(),
            "allocnodes" | "nnodes" | "reqnodes" => request.nodes.to_string(),
            "nodelist" => row.run().map_or("None assigned".into(), jobs::node_list),
            "alloctres" if row.run().is_none() => String::new(),
            "alloctres" | "reqtres" => self.units.tres(row.tres_counts()),
            "reqmem" => row.memory().map(|size| self.units.requested(size)).unwrap_or_default(),
            "submit" => date(job.submit),
            "eligible" => time(row.eligible()),
            "reserved" | "planned" => long_span(Span::from_secs(waited())),
            "resvcpu" | "plannedcpu" => {
                long_span(Span::from_secs(waited() * u64::from(row.cpus())))
            }
            "resvcpuraw" | "plannedcpuraw" => (waited() * u64::from(row.cpus())).to_string(),
            "timelimit" => request.time_limit.map_or(no_limit.into(), long_span),
            "timelimitraw" => row.limit_minutes().map_or(no_limit.into(), |all| all.to_string()),
            "exitcode" => exit_code(jobs::exit_code(job)),
            "derivedexitcode" => exit_code(steps::derived_exit_code(row)),
            "state" => match row.cancelled_by() {
                Some(user) => format!("CANCELLED by {}", identity(user).uid),
                None => state_names(job.state()).0.into(),
            },
            "failednode" => row.failed_node().into(),
            "partition" => jobs::partition(job),
            "user" => job.spec.user.to_string(),
            "uid" => identity(&job.spec.user).uid,
            "gid" => identity(&job.spec.user).gid,
            "group" => identity(&job.spec.user).group,
            "qos" | "qosreq" => job.spec.qos.to_string(),
            "priority" => row.priority().to_string(),
            "reason" => row.waiting_reason().into(),
            "flags" => flag(row).into(),
            "restarts" => row.restarts().to_string(),
            "comment" => job.spec.comment.as_deref().unwrap_or_default().into(),
            "constraints" => row.constraint(),
            "container" => job.spec.image.clone().unwrap_or_default(),
            "exclusive" => if request.exclusive { "NODE" } else { "NO" }.into(),
            "oversubscribe" => row.oversubscribe().into(),
            "reservation" | "reqreservation" => row.reservation().into(),
            "wckey" => row.remark("wckey").into(),
            "submitline" => row.submit_line(),
            "workdir" => jobs::or_blank(row.folder()),
            "stdin" => jobs::or_blank(row.stream(0)),
            "stdout" => jobs::or_blank(row.stream(1)),
            "stderr" => jobs::or_blank(row.stream(2)),
            _ => String::new(),
        }
    }
}

/// What started the job.
pub fn flag(row: &JobRow) -> &'static str {
    match row.run() {
        None => "",
        Some(run) if run.backfilled => "SchedBackfill",
        Some(run) if run.start == row.job.submit => "SchedSubmit",
        Some(_) => "SchedMain",
    }
}

fn time(at: Option<Time>) -> String {
    at.map_or("Unknown".into(), date)
}

fn exit_code((code, signal): (u8, u8)) -> String {
    format!("{code}:{signal}")
}

/// `01:02.500` below an hour, unless the seconds are whole.
fn cpu_span(span: Span) -> String {
    match (span.secs(), span.0 % 1000) {
        (secs @ ..3600, ms @ 1..) => format!("{:02}:{:02}.{ms:03}", secs / 60, secs % 60),
        _ => long_span(span),
    }
}

#[cfg(test)]
#[test]
fn cpu_time_has_milliseconds_below_an_hour() {
    let written = [0, 7, 62_500, 62_000, 3_600_500, 90_000_001].map(|ms| cpu_span(Span(ms)));
    let expected = ["00:00:00", "00:00.007", "01:02.500", "00:01:02", "01:00:00", "1-01:00:00"];
    assert_eq!(written, expected);
}

//! `sstat`. The figures come from the job's supervisors, and are those of this moment.

use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::job::JobState;
use rota_core::slurm::split_list;

use super::jobs::{self, JobRow};
use super::output::{AccountingTable, print_field_names};
use super::steps::{self, StepId, StepPattern, StepRow};
use super::usage::{self, Units};
use super::{fatal, fault};
use crate::client::Client;
use crate::sys::comma_list;
use crate::wire::run::StepPids;

const OPTIONS: &str = "allsteps/a format/o= fields>format= helpformat/e jobs/j= noconvert noheader/n parsable/p parsable2/P pidformat/i help/h";

/// The last two are of later releases.
const FIELDS: &str = "AveCPU:10 AveCPUFreq:10 AveDiskRead:12 AveDiskWrite:12 AvePages:10 AveRSS:10 AveVMSize:10 ConsumedEnergy:14 \
    ConsumedEnergyRaw:17 JobID:-12 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 \
    MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSS:10 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 MinCPU:10 \
    MinCPUNode:10 MinCPUTask:10 Nodelist:20 NTasks:8 Pids:20 ReqCPUFreq:10 ReqCPUFreqMin:13 ReqCPUFreqMax:13 ReqCPUFreqGov:13 TRESUsageInAve:14 \
    TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14 \
    TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 \
    TRESUsageOutMinTask:19 TRESUsageOutTot:15 AllocTRES:10 SLUID:14";
const USUAL: &str = "JobID MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS MaxRSSNode MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask \
    AvePages MinCPU MinCPUNode MinCPUTask AveCPU NTasks AveCPUFreq ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ConsumedEnergy MaxDiskRead \
    MaxDiskReadNode MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite TRESUsageInAve TRESUsageInMax \
    TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax \
    TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot";

/// A job that runs, with the processes on each of its nodes.
struct Running<'a> {
    row: JobRow<'a>,
    pids: Vec<StepPids>,
    step: Option<StepId>,
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, operands)) = super::parse("sstat", OPTIONS, words)? else { return Ok(0) };
    if parsed.has("helpformat") {
        return print_field_names(FIELDS).map(|()| 0);
    }
    let mut ids = parsed.list("jobs").unwrap_or_default();
    ids.extend(operands.iter().flat_map(|list| split_list(list)));
    if ids.is_empty() {
        bail!(fault("You didn't give me any jobs to stat."));
    }
    let read = |id| StepPattern::parse(id).ok_or(fatal(format!("Bad job/step specified: {id}")));
    let patterns: Vec<StepPattern> = ids.iter().copied().map(read).collect::<Result<_, _>>()?;
    let mut format = parsed.list("format").unwrap_or_default();
    if parsed.has("pidformat") {
        format.push("JobID,Nodelist,Pids");
    }
    let format = if format.is_empty() { USUAL.into() } else { format.join(",") };
    let table = AccountingTable::new(&format, FIELDS, &parsed)
        .map_err(|name| fault(format!("Invalid field requested: \"{name}\"")))?;
    let units = Units::of(&parsed)?;

    let client = Client::find()?;
    let (mut running, mut status) = (Vec::new(), 0);
    for (id, pattern) in ids.iter().zip(&patterns) {
        let mut records = pattern.jobs.find(&client)?;
        let is_known = !records.is_empty();
        records.retain(|listed| listed.job.state() == JobState::Running);
        if !is_known {
            note!("sstat: error: couldn't get steps for job {id}");
        } else if records.is_empty() {
            note!("sstat: error: No steps running for job {id}");
        }
        for mut row in jobs::rows(&client, records, true) {
            let why = match steps::measure(&mut row) {
                Ok(Some(nodes)) => {
                    let pids = nodes.into_iter().map(|(_, pids)| pids).collect();
                    running.push(Running { row, pids, step: pattern.step });
                    continue;
                }
                Ok(None) => "Access/permission denied".into(),
                Err(why) => format!("{why:#}"),
            };
            note!("sstat: error: couldn't get steps for job {}: {why}", row.label());
            status = 1;
        }
    }
    let lines = running
        .iter()
        .flat_map(|job| job.steps(parsed.has("allsteps")).into_iter().map(move |step| (job, step)));
    table.print(lines, |(job, step), field| match field {
        "jobid" => step.raw_id(),
        "nodelist" => step.node_list(),
        "ntasks" => step.all.tasks.to_string(),
        "alloctres" => units.tres(step.tres_counts()),
        "pids" => {
            let key = (step.id != StepId::Batch).then_some(step.all.number);
            let nodes = job.pids.iter().take(key.map_or(step.nodes().len(), |_| usize::MAX));
            comma_list(nodes.filter_map(|pids| pids.get(&key)).flatten())
        }
        _ => usage::value(step, field, units).unwrap_or_default(),
    })?;
    Ok(status)
}

impl Running<'_> {
    /// Unless a step is named or all are wanted, this is the first numbered step that runs. In a
    /// job without one, Slurm shows nothing and Rota the batch step.
    fn steps(&self, wants_all: bool) -> Vec<StepRow<'_>> {
        let mut all = steps::of(&self.row);
        all.retain(|step| step.end().is_none() && self.step.is_none_or(|id| id == step.id));
        if let Some(id) = self.step.filter(|_| all.is_empty()) {
            note!("sstat: error: StepId={}.{id} not found running.", self.row.raw_id());
        }
        if !wants_all && all.len() > 1 {
            all.retain(|step| step.id != StepId::Batch);
            all.truncate(1);
        }
        all
    }
}

//! Jobs, as commands show them and as a replay of history reads them.

use crate::explain::Reason;
use crate::job::{
    Action, Begin, Cause, Job, JobEvent, JobId, JobRef, JobState, Reading, Rerun, Run, Status,
};
use crate::prelude::*;
use crate::units::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JobView {
    pub id: JobId,
    pub array: Option<ArrayView>,
    pub name: Name,
    pub user: Name,
    pub account: Name,
    /// The partition of the last run; while the job waits, all that it names.
    pub partition: Name,
    pub qos: Name,
    pub state: JobState,
    /// One word on why the job waits, or on why it ended as it did.
    pub reason: Option<String>,
    pub note: Option<String>,
    pub comment: Option<Name>,
    pub held_by: Option<Name>,
    /// The job waits or runs without the client that it needs, such as a terminal.
    pub detached: bool,
    pub exit_code: Option<i32>,
    /// The signal that killed its command.
    pub signal: Option<u8>,
    /// The node that the job was submitted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Name>,
    pub submit: u64,
    pub end: Option<u64>,
    pub time_limit: Option<u64>,
    pub request: RequestView,
    pub runs: Vec<RunView>,
    pub forwarded: Option<ForwardedView>,
    /// How well the last run used its resources, if that was measured.
    pub efficiency: Option<EfficiencyView>,
    pub options: OptionsView,
    pub actions: Vec<JobEventView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayView {
    pub id: JobId,
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RequestView {
    pub share: bool,
    pub nodes: u32,
    pub gpus: u32,
    pub vram_mib: Option<u64>,
    pub cpus: u32,
    pub mem_mib: Option<u64>,
    pub gpu_type: Option<String>,
    pub constraint: Option<String>,
    pub gres: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RunView {
    pub start: u64,
    pub end: Option<u64>,
    pub outcome: Option<JobState>,
    pub exit_code: Option<i32>,
    /// Why the job went back to the queue after this run, if it did.
    pub rerun: Option<Rerun>,
    pub nodes: Vec<Name>,
    pub gpus: Vec<String>,
    pub backfilled: bool,
    pub owned_gpus: u32,
    pub borrowed_gpus: u32,
}

/// Where a job was forwarded to, with that cluster's id for it and its reason to wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ForwardedView {
    pub partition: Name,
    pub id: Option<u64>,
    pub reason: Option<String>,
}

impl JobView {
    /// The view of a record's first job. `waiting` is its reason, if it is pending.
    pub fn new(job: &Job, waiting: Option<Reason>) -> JobView {
        let request = job.request();
        let ending = match &job.status {
            Status::Ended(ending) => Some(ending),
            _ => None,
        };
        let cause = ending.and_then(|ending| match ending.cause.as_ref()? {
            Cause::CancelledBy(_) | Cause::FailedOn(_) | Cause::OutOfMemory(_) => None,
            Cause::Idle(_) => Some("idle"),
            Cause::Unmeetable(_) => Some("dependency"),
            Cause::NotLaunched(_) => Some("launch_failed"),
            Cause::SupervisorLost => Some("supervisor_lost"),
            Cause::Reboot => Some("reboot"),
            Cause::NoCuda(_) => Some("no_cuda"),
            Cause::NodeLost => Some("node_lost"),
        });
        JobView {
            id: job.id,
            array: job.task.map(|task| ArrayView { id: task.array, index: task.index }),
            name: job.spec.name.clone(),
            user: job.spec.user.clone(),
            account: job.spec.account.clone(),
            partition: match job.runs.last() {
                Some(run) if job.status != Status::Pending => run.partition.clone(),
                _ => job.spec.partitions.join(",").into(),
            },
            qos: job.spec.qos.clone(),
            state: job.state(),
            reason: waiting.map(|reason| reason.to_string()).or(cause.map(Into::into)),
            note: job.ending_note(),
            comment: job.spec.comment.clone(),
            held_by: match &job.hold {
                Some(hold) if ending.is_none() => Some(hold.by.clone()),
                _ => None,
            },
            detached: job.detached.is_some() && ending.is_none(),
            exit_code: ending.and_then(|ending| ending.exit_code),
            signal: ending.and_then(|ending| Some(ending.signal()?.0)),
            from: job.spec.from.clone(),
            submit: job.submit.secs(),
            end: ending.map(|ending| ending.at.secs()),
            time_limit: request.time_limit.map(Span::secs),
            efficiency: job.runs.last().and_then(Run::reading).map(EfficiencyView::new),
            request: RequestView {
                share: request.share,
                nodes: request.nodes,
                gpus: request.gpus,
                vram_mib: request.vram.map(|vram| vram.size.0),
                cpus: request.cpus,
                mem_mib: request.host_memory().map(|size| size.0),
                gpu_type: request.gpu_type.clone(),
                constraint: request.constraint.as_ref().map(ToString::to_string),
                gres: request.gres.clone(),
            },
            runs: job.runs.iter().map(RunView::new).collect(),
            forwarded: job.sent.as_ref().map(|sent| ForwardedView {
                partition: sent.partition.clone(),
                id: sent.id,
                reason: if ending.is_none() { sent.reason.clone() } else { None },
            }),
            options: OptionsView::new(job),
            actions: job.events.iter().map(JobEventView::new).collect(),
        }
    }

    pub fn label(&self) -> JobRef {
        self.array.map_or(self.id.into(), |task| JobRef { id: task.id, index: Some(task.index) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct EfficiencyView {
    pub gpu_percent: Option<u8>,
    pub peak_vram_mib: Option<u64>,
    pub peak_mem_mib: Option<u64>,
    pub idle_seconds: u64,
    pub used_other_cards: bool,
}

impl EfficiencyView {
    fn new(
        Reading { gpu_percent, peak_vram, peak_mem, idle, strayed, .. }: Reading,
    ) -> EfficiencyView {
        EfficiencyView {
            gpu_percent,
            peak_vram_mib: peak_vram.map(|size| size.0),
            peak_mem_mib: peak_mem.map(|size| size.0),
            idle_seconds: idle.secs(),
            used_other_cards: strayed,
        }
    }
}

impl RunView {
    fn new(run: &Run) -> RunView {
        RunView {
            start: run.start.secs(),
            end: run.end.map(|(at, _)| at.secs()),
            outcome: run.end.map(|(_, outcome)| outcome),
            exit_code: run.exit_code,
            rerun: run.rerun,
            nodes: run.nodes().cloned().collect(),
            gpus: run.card_ids(),
            backfilled: run.backfilled,
            owned_gpus: run.owned(),
            borrowed_gpus: run.borrowed(),
        }
    }
}

/// The job options that its user gave, as they would be typed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptionsView(pub BTreeMap<Cow<'static, str>, String>);

/// Something that a person did to the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobEventView {
    pub serial: u64,
    pub at: u64,
    pub user: Name,
    #[serde(rename = "do")]
    pub verb: Cow<'static, str>,
    /// How long a hold was to last.
    #[serde(rename = "for")]
    pub lasting: Option<u64>,
    /// Whether a requeue also held the job.
    pub hold: bool,
}

impl OptionsView {
    fn new(job: &Job) -> OptionsView {
        let options = job.spec.as_options();
        let mut all: BTreeMap<_, String> =
            options.given().map(|(option, value)| (option.key.into(), value)).collect();
        all.retain(|_, value| !value.is_empty());
        if let Some(Begin::At(time)) = options.begin {
            all.insert("begin".into(), format!("@{}", time.secs()));
        }
        if let Some(throttle) = job.task.and_then(|task| task.throttle) {
            all.insert("throttle".into(), throttle.to_string());
        }
        OptionsView(all)
    }
}

impl JobEventView {
    fn new(event: &JobEvent) -> JobEventView {
        JobEventView {
            serial: event.serial,
            at: event.at.secs(),
            user: event.by.clone(),
            verb: event.action.verb().into(),
            lasting: match event.action {
                Action::Hold { lasting } => lasting.map(Span::secs),
                _ => None,
            },
            hold: event.action == Action::Requeue { hold: true },
        }
    }
}

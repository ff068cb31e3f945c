//! A job's steps as Slurm would describe them: the batch step, and the numbered ones of `srun`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Result, bail};
use rota_core::hostlist::compress as compress_hosts;
use rota_core::job::{CpuTime, Job, JobState, Part, Reading, Run, Step, Tally};
use rota_core::slurm::state_names;
use rota_core::units::{Span, Time};
use rota_core::words::Name;

use super::jobs::{self, JobPattern, JobRow};
use crate::client::steps::Supervisor;
use crate::sys::clock;
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, StepPids, ToSupervisor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepId {
    Batch,
    Number(u32),
    /// `extern` and `interactive`, which may be asked for, and which no job has.
    Absent(&'static str),
}

impl Display for StepId {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            StepId::Batch => to.write_str("batch"),
            StepId::Number(number) => number.fmt(to),
            StepId::Absent(name) => to.write_str(name),
        }
    }
}

/// Jobs, or one step of each: `12`, `12.0` or `12_3.batch`.
pub struct StepPattern {
    pub jobs: JobPattern,
    pub step: Option<StepId>,
}

impl StepPattern {
    pub fn parse(text: &str) -> Option<StepPattern> {
        let (jobs, step) = text.split_once('.').map_or((text, None), |(a, b)| (a, Some(b)));
        let step = match step {
            None => None,
            Some("batch") => Some(StepId::Batch),
            Some("extern") => Some(StepId::Absent("extern")),
            Some("interactive") => Some(StepId::Absent("interactive")),
            Some(number) => Some(StepId::Number(number.parse().ok()?)),
        };
        Some(StepPattern { jobs: JobPattern::parse(jobs)?, step })
    }

    /// `step` is `None` for the row of the job itself.
    pub fn names(&self, job: &Job, step: Option<StepId>) -> bool {
        self.jobs.names(job) && (self.step.is_none() || self.step == step)
    }
}

pub struct StepRow<'a> {
    pub job: &'a JobRow<'a>,
    pub id: StepId,
    /// The tasks of all the step's nodes together.
    pub all: Step,
    parts: Vec<(&'a Name, Step)>,
    /// The job's cards are measured together, so only the step that spans the job has this.
    pub cards: Option<Reading>,
    /// Whether the tasks' figures are those of the step's end, or of this moment.
    is_measured: bool,
}

/// One figure over a step's tasks, with the nodes that had its extremes.
pub struct Figure<'a> {
    pub tally: Tally,
    pub mean: u64,
    pub least_on: &'a str,
    pub most_on: &'a str,
}

/// The steps of the job's last run: the batch step, and then the others by number.
pub fn of<'a>(job: &'a JobRow<'a>) -> Vec<StepRow<'a>> {
    let Some(run) = job.run() else { return Vec::new() };
    let mut found: BTreeMap<StepId, Vec<(&Name, Step)>> = BTreeMap::new();
    for (rank, part) in (0..).zip(&run.parts) {
        // A script runs on the first node, and a command of Rota's own on each.
        if job.is_batch() && (rank == 0 || job.slurm().is_none()) {
            let step = batch_step(job, run, part, rank);
            found.entry(StepId::Batch).or_default().push((&part.node, step));
        }
        for step in part.consumed().iter().flat_map(|consumed| &consumed.steps) {
            found.entry(StepId::Number(step.number)).or_default().push((&part.node, step.clone()));
        }
    }
    let is_alone = found.len() == 1;
    let has_totals = run.parts[0].consumed().is_some();
    let row = |(id, parts): (StepId, Vec<(&'a Name, Step)>)| {
        let mut all = parts[0].1.clone();
        for (_, other) in &parts[1..] {
            all.absorb(other);
        }
        let is_batch = id == StepId::Batch;
        let cards = if is_batch || is_alone { run.reading() } else { None };
        let is_measured = job.is_measured || all.end.is_some() && (has_totals || !is_batch);
        StepRow { job, id, all, parts, cards, is_measured }
    };
    found.into_iter().map(row).collect()
}

/// What has run on this node outside the numbered steps.
fn batch_step(job: &JobRow, run: &Run, part: &Part, rank: u32) -> Step {
    let consumed = part.consumed();
    let cpu = consumed.map_or(CpuTime::default(), |all| all.cpu.minus(all.cpu_in_steps));
    let own_kib = consumed.map_or(0, |consumed| consumed.own_mem_kib);
    // The node measures all the run's processes together, which is the better figure if it applies.
    let whole = match consumed {
        Some(consumed) if !consumed.steps.is_empty() || consumed.omitted > 0 => None,
        _ => part.reading.as_ref().and_then(|reading| reading.peak_mem),
    };
    Step {
        name: "batch".into(),
        start: run.start,
        end: job.end(),
        exit: jobs::commands_exit_code(&job.job),
        tasks: 1,
        cpus: run.cpus,
        gpus: part.cards.len() as u32,
        cpu,
        task_cpu_ms: Tally::of(cpu.total().0, rank),
        task_mem_kib: Tally::of(own_kib.max(whole.map_or(0, |size| size.0 << 10)), rank),
        ..Step::default()
    }
}

/// The CPU time of the job's last run. While it lasts, that is the time of the steps that have ended.
pub fn cpu_time(job: &JobRow) -> CpuTime {
    let parts = job.run().into_iter().flat_map(|run| &run.parts);
    let each = parts.filter_map(Part::consumed).map(|consumed| {
        let kept = consumed.steps.iter().map(|step| step.cpu);
        let in_steps = kept.fold(CpuTime::default(), CpuTime::plus);
        if in_steps.total() > consumed.cpu.total() { in_steps } else { consumed.cpu }
    });
    each.fold(CpuTime::default(), CpuTime::plus)
}

/// The exit code and the signal of the numbered step that fared worst.
pub fn derived_exit_code(job: &JobRow) -> (u8, u8) {
    let parts = job.run().into_iter().flat_map(|run| &run.parts);
    let steps = parts.filter_map(Part::consumed).flat_map(|consumed| &consumed.steps);
    steps.map(|step| step.exit).max().unwrap_or_default()
}

/// How many of the job's steps are not kept, on the node that has dropped most.
pub fn omitted(job: &JobRow) -> u32 {
    let parts = job.run().into_iter().flat_map(|run| &run.parts);
    parts.filter_map(Part::consumed).map(|consumed| consumed.omitted).max().unwrap_or(0)
}

/// Asks a running job's supervisors for the figures of this moment, and puts those into the row.
/// Returns each supervisor with its processes, or `None` if the job is not the caller's to see.
pub fn measure(job: &mut JobRow) -> Result<Option<Vec<(Supervisor, StepPids)>>> {
    let detail = job.client.detail(job.job.id.into())?;
    if detail.private.is_none() {
        return Ok(None);
    }
    let supervisors = Supervisor::all(job.client, &detail);
    *job.job = detail.job;
    let parts = job.job.runs.last_mut().into_iter().flat_map(|run| &mut run.parts);
    let mut found = Vec::new();
    for (part, supervisor) in parts.zip(supervisors).filter(|(part, _)| part.finish.is_none()) {
        let stream = supervisor.open(&ToSupervisor::Measure)?;
        let failed = || format!("cannot look into job {} on {}", job.job.id, supervisor.node());
        match frame::read(&stream) {
            Ok(FromSupervisor::Measured { consumed, pids }) => {
                part.reading.get_or_insert_default().consumed = Some(consumed);
                found.push((supervisor, pids));
            }
            Ok(FromSupervisor::Refused(why)) => bail!("{}: {why}", failed()),
            _ => bail!("{}: it has just ended, or an older Rota runs it", failed()),
        }
    }
    job.is_measured = true;
    Ok(Some(found))
}

impl StepRow<'_> {
    pub fn label(&self) -> String {
        format!("{}.{}", self.job.label(), self.id)
    }

    pub fn raw_id(&self) -> String {
        format!("{}.{}", self.job.raw_id(), self.id)
    }

    pub fn nodes(&self) -> Vec<&Name> {
        self.parts.iter().map(|(node, _)| *node).collect()
    }

    pub fn node_list(&self) -> String {
        compress_hosts(&self.nodes())
    }

    /// A step whose node was lost has no end of its own.
    pub fn end(&self) -> Option<Time> {
        self.all.end.or(self.job.end())
    }

    pub fn elapsed(&self) -> Span {
        let end = self.end().unwrap_or_else(clock::wall_time);
        Span::from_secs(end.secs().saturating_sub(self.all.start.secs()))
    }

    pub fn state(&self) -> JobState {
        let (of_job, (code, signal)) = (self.job.job.state(), self.all.exit);
        let was_stopped =
            matches!(of_job, JobState::Timeout | JobState::Preempted | JobState::Requeued);
        match self.id {
            _ if self.end().is_none() => JobState::Running,
            _ if self.all.cancelled_by.is_some() => JobState::Cancelled,
            StepId::Batch if was_stopped || of_job == JobState::Failed && signal > 0 => {
                JobState::Cancelled
            }
            StepId::Batch => of_job,
            _ if self.all.end.is_none() && of_job == JobState::NodeFail => of_job,
            _ if of_job == JobState::OutOfMemory && i32::from(signal) == libc::SIGKILL => of_job,
            _ if self.all.end.is_none() || signal > 0 => JobState::Cancelled,
            _ if code > 0 => JobState::Failed,
            _ => JobState::Completed,
        }
    }

    pub fn state_word(&self) -> &'static str {
        state_names(self.state()).0
    }

    pub fn exit_code(&self) -> (u8, u8) {
        if self.state() == JobState::OutOfMemory { jobs::OUT_OF_MEMORY } else { self.all.exit }
    }

    /// How the tasks lie on the nodes.
    pub fn layout(&self) -> &'static str {
        match self.id {
            StepId::Batch => "Unknown",
            _ if self.all.tasks as usize > self.parts.len() => "Block",
            _ => "Cyclic",
        }
    }

    /// As [`JobRow::tres_counts`]. A step may use all the job's memory on its nodes.
    pub fn tres_counts(&self) -> Vec<(&'static str, u64)> {
        let nodes = self.parts.len() as u64;
        let all = [
            Some(("cpu", self.all.cpus.into())),
            self.job.job.request().host_memory().map(|size| ("mem", size.0 * nodes)),
            Some(("node", nodes)),
            (self.all.gpus > 0).then_some(("gres/gpu", self.all.gpus.into())),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn cpu_ms(&self) -> Option<Figure<'_>> {
        self.is_measured.then(|| self.figure(|step| step.task_cpu_ms))
    }

    pub fn mem_kib(&self) -> Option<Figure<'_>> {
        let is_known = self.is_measured || self.id == StepId::Batch;
        (is_known && self.all.task_mem_kib.sum > 0).then(|| self.figure(|step| step.task_mem_kib))
    }

    fn figure(&self, pick: fn(&Step) -> Tally) -> Figure<'_> {
        let tally = pick(&self.all);
        let node = |has: &dyn Fn(Tally) -> bool| {
            self.parts.iter().find(|(_, step)| has(pick(step))).map_or("", |(node, _)| &***node)
        };
        Figure {
            tally,
            mean: tally.sum / u64::from(self.all.tasks.max(1)),
            least_on: node(&|own| own.least == tally.least),
            most_on: node(&|own| own.most == tally.most),
        }
    }
}

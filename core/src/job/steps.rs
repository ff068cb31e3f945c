//! What a run's processes have consumed on one node: CPU time, and the numbered steps of `srun`.

use super::{Job, Part};
use crate::prelude::*;
use crate::units::{Span, Time};

/// How many steps a run keeps on each node. A job may start any number.
pub const MAX_STEPS: usize = 500;
/// How many of a job's latest runs keep their steps.
const RUNS_WITH_STEPS: usize = 4;
const MAX_STEP_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consumed {
    /// The time of all the run's processes, which is known once the run has ended.
    pub cpu: CpuTime,
    /// The part of `cpu` that went to steps, whether they are kept or not.
    pub cpu_in_steps: CpuTime,
    /// The peak of the processes that are in no step.
    pub own_mem_kib: u64,
    /// In the order of their numbers.
    pub steps: Vec<Step>,
    /// How many steps are not kept.
    pub omitted: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user: Span,
    pub system: Span,
}

/// One task of a step, or several of them together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub number: u32,
    pub name: Name,
    /// By the node's clock, as is `end`.
    pub start: Time,
    pub end: Option<Time>,
    /// The exit code and the signal of the task that fared worst.
    pub exit: (u8, u8),
    /// The uid of the user who cancelled the step by its number.
    pub cancelled_by: Option<u32>,
    pub tasks: u32,
    pub cpus: u32,
    pub gpus: u32,
    pub cpu: CpuTime,
    pub task_cpu_ms: Tally,
    /// Each task's peak memory.
    pub task_mem_kib: Tally,
}

/// One figure over a step's tasks. Each extreme comes with the rank of the task that had it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub sum: u64,
    pub least: (u64, u32),
    pub most: (u64, u32),
}

impl Job {
    /// How many records of steps the job has, over all its runs and nodes.
    pub fn step_count(&self) -> usize {
        let parts = self.runs.iter().flat_map(|run| &run.parts);
        parts.filter_map(Part::consumed).map(|consumed| consumed.steps.len()).sum()
    }

    /// Keeps the record of a job that is requeued again and again from growing by all its steps.
    pub(crate) fn forget_old_steps(&mut self) {
        let parts = self.runs.iter_mut().rev().skip(RUNS_WITH_STEPS).flat_map(|run| &mut run.parts);
        for consumed in parts.filter_map(|part| part.reading.as_mut()?.consumed.as_mut()) {
            let omitted = consumed.omitted.saturating_add(consumed.steps.len() as u32);
            *consumed = Arc::new(Consumed { steps: Vec::new(), omitted, ..**consumed });
        }
    }
}

impl CpuTime {
    pub fn total(self) -> Span {
        Span(self.user.0.saturating_add(self.system.0))
    }

    pub fn plus(self, other: CpuTime) -> CpuTime {
        CpuTime {
            user: Span(self.user.0.saturating_add(other.user.0)),
            system: Span(self.system.0.saturating_add(other.system.0)),
        }
    }

    pub fn minus(self, other: CpuTime) -> CpuTime {
        CpuTime {
            user: Span(self.user.0.saturating_sub(other.user.0)),
            system: Span(self.system.0.saturating_sub(other.system.0)),
        }
    }
}

impl Tally {
    pub fn of(value: u64, rank: u32) -> Tally {
        Tally { sum: value, least: (value, rank), most: (value, rank) }
    }

    fn plus(self, other: Tally) -> Tally {
        Tally {
            sum: self.sum.saturating_add(other.sum),
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }
}

impl Step {
    /// Takes in more tasks of the same step.
    pub fn absorb(&mut self, other: &Step) {
        self.start = self.start.min(other.start);
        self.end = self.end.zip(other.end).map(|(one, other)| one.max(other));
        self.exit = self.exit.max(other.exit);
        self.cancelled_by = self.cancelled_by.or(other.cancelled_by);
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.cpu = self.cpu.plus(other.cpu);
        self.task_cpu_ms = self.task_cpu_ms.plus(other.task_cpu_ms);
        self.task_mem_kib = self.task_mem_kib.plus(other.task_mem_kib);
    }

    /// A name as it is kept: printable, and not too long.
    pub fn bounded_name(text: &str) -> Name {
        let text = crate::words::printable(text);
        text[..text.floor_char_boundary(MAX_STEP_NAME_BYTES)].into()
    }
}

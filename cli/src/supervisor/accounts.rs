//! Counting what a run consumes, and keeping the record of its numbered steps.
//!
//! The kernel tells a process's CPU time and the peak of its largest child when it is reaped. A
//! task of many processes, such as torchrun, has more memory than that, and the children of a task
//! that is killed are reaped apart from it. So tasks are also sampled while they run.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use rota_core::job::{Consumed, CpuTime, MAX_STEPS, Step, Tally};
use rota_core::units::Span;
use rustix::process::{Pid, getpid};

use crate::sys::clock;
use crate::sys::processes::{self, Table};
use crate::wire::run::{StepLabel, StepPids};

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Sampling takes at most one part in this many of a CPU.
const COST_RATIO: u32 = 200;
/// A report has every step, so the pause after one grows with their number.
const PAUSE_PER_STEP: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Accounts {
    /// The tasks that have ended, together by their steps' numbers.
    ended: BTreeMap<u32, Step>,
    /// Each task that runs, with its rank.
    running: HashMap<Pid, (u32, Step)>,
    omitted: u32,
    cpu_in_steps: CpuTime,
    own_mem_kib: u64,
    next_sample: Option<Instant>,
    is_changed: bool,
    quiet_until: Option<Instant>,
}

/// The processes that have not been reaped, and their CPU time.
#[derive(Default)]
struct Sample {
    own_cpu: Span,
    cpu_in_steps: Span,
    pids: StepPids,
}

/// A child that has been waited for.
pub struct Reaped {
    pub pid: Pid,
    pub status: ExitStatus,
    cpu: CpuTime,
    peak_kib: u64,
}

/// `None` while no child has ended.
pub fn reap() -> std::io::Result<Option<Reaped>> {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and `wait4` writes only to the two places that it is given.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    if pid < 0 {
        return Err(std::io::Error::last_os_error());
    }
    Ok(Pid::from_raw(pid).map(|pid| Reaped {
        pid,
        status: ExitStatus::from_raw(status),
        cpu: cpu_time(&usage),
        peak_kib: usage.ru_maxrss as u64,
    }))
}

fn cpu_time(usage: &libc::rusage) -> CpuTime {
    let span = |time: libc::timeval| Span(time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000);
    CpuTime { user: span(usage.ru_utime), system: span(usage.ru_stime) }
}

/// The CPU time and the memory that these processes have now.
fn measure(table: &Table, members: &[Pid]) -> (Span, u64) {
    let ticks: u64 = members.iter().filter_map(|&pid| Some(table.get(pid)?.cpu_ticks)).sum();
    let mem_kib = members.iter().map(|&pid| processes::own_memory_kib(pid)).sum();
    (Span(ticks * 1000 / rustix::param::clock_ticks_per_second()), mem_kib)
}

fn raw(pids: &[Pid]) -> impl Iterator<Item = i32> {
    pids.iter().map(|pid| pid.as_raw_pid())
}

fn new_task(label: &StepLabel) -> Step {
    Step {
        number: label.number,
        name: Step::bounded_name(&label.name),
        start: clock::wall_time(),
        tasks: 1,
        cpus: label.cpus,
        gpus: label.gpus,
        task_cpu_ms: Tally::of(0, label.rank),
        task_mem_kib: Tally::of(0, label.rank),
        ..Step::default()
    }
}

/// Raises a task's figures to these, where they are higher.
fn raise(task: &mut Step, rank: u32, cpu: Span, mem_kib: u64) {
    task.task_cpu_ms = Tally::of(task.task_cpu_ms.sum.max(cpu.0), rank);
    task.task_mem_kib = Tally::of(task.task_mem_kib.sum.max(mem_kib), rank);
}

fn add(steps: &mut BTreeMap<u32, Step>, task: &Step) {
    steps.entry(task.number).and_modify(|step| step.absorb(task)).or_insert_with(|| task.clone());
}

impl Accounts {
    pub fn started(&mut self, pid: Pid, label: &StepLabel) {
        self.running.insert(pid, (label.rank, new_task(label)));
        self.next_sample.get_or_insert_with(|| Instant::now() + MIN_SAMPLE_INTERVAL);
        self.is_changed = true;
    }

    /// Takes the code that a shell would give. Slurm gives the errno of a command that cannot be run.
    pub fn failed_to_start(&mut self, label: &StepLabel, code: i32) {
        let code = match code {
            127 => libc::ENOENT,
            126 => libc::EACCES,
            other => other.clamp(1, 255),
        };
        self.close(Step { exit: (code as u8, 0), ..new_task(label) });
    }

    pub fn reaped(&mut self, child: &Reaped) {
        let Some((rank, mut task)) = self.running.remove(&child.pid) else {
            self.own_mem_kib = self.own_mem_kib.max(child.peak_kib);
            return;
        };
        raise(&mut task, rank, child.cpu.total(), child.peak_kib);
        task.cpu = CpuTime { user: Span(task.task_cpu_ms.sum - child.cpu.system.0), ..child.cpu };
        let [code, signal] = [child.status.code(), child.status.signal()];
        task.exit = (code.unwrap_or(0) as u8, signal.unwrap_or(0) as u8);
        self.close(task);
    }

    /// Beyond the bound, the oldest step that succeeded makes room, or else the oldest of all.
    fn close(&mut self, task: Step) {
        self.cpu_in_steps = self.cpu_in_steps.plus(task.cpu);
        add(&mut self.ended, &Step { end: Some(clock::wall_time()), ..task });
        self.is_changed = true;
        if self.ended.len() > MAX_STEPS {
            let over = self.ended.values().filter(|step| self.tasks_of(step.number).is_empty());
            let spare = over.min_by_key(|step| step.exit != (0, 0)).map(|step| step.number);
            if let Some(number) = spare {
                self.ended.remove(&number);
                self.omitted += 1;
            }
        }
    }

    pub fn tasks_of(&self, number: u32) -> Vec<Pid> {
        let tasks = self.running.iter().filter(|(_, (_, task))| task.number == number);
        tasks.map(|(&pid, _)| pid).collect()
    }

    /// Call this before the kill, while the tasks' children can still be measured.
    pub fn note_cancelled(&mut self, number: u32, by: u32) {
        self.sample();
        for (_, task) in self.running.values_mut().filter(|(_, task)| task.number == number) {
            task.cancelled_by = Some(by);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let report = self.is_changed.then(|| self.quiet_until.unwrap_or_else(Instant::now));
        report.into_iter().chain(self.next_sample).min()
    }

    pub fn sample_if_due(&mut self) {
        if self.next_sample.is_some_and(|at| at <= Instant::now()) {
            self.sample();
        }
    }

    fn sample(&mut self) -> Sample {
        let began = Instant::now();
        let table = Table::read();
        let mut others = table.descendants(&[getpid()]);
        let mut sample = Sample::default();
        for (&pid, (rank, task)) in &mut self.running {
            let members = [vec![pid], table.descendants(&[pid])].concat();
            others.retain(|other| !members.contains(other));
            let (cpu, mem_kib) = measure(&table, &members);
            raise(task, *rank, cpu, mem_kib);
            sample.cpu_in_steps.0 += cpu.0;
            sample.pids.entry(Some(task.number)).or_default().extend(raw(&members));
        }
        let (own_cpu, own_mem_kib) = measure(&table, &others);
        self.own_mem_kib = self.own_mem_kib.max(own_mem_kib);
        let pause = MIN_SAMPLE_INTERVAL.max(began.elapsed() * COST_RATIO);
        self.next_sample = (!self.running.is_empty()).then(|| began + pause);
        sample.pids.insert(None, raw(&others).collect());
        Sample { own_cpu, ..sample }
    }

    /// Gives `send` the steps if they have changed, and again later unless it says that they went.
    pub fn report_if_due(&mut self, send: impl FnOnce(Consumed) -> bool) {
        let now = Instant::now();
        if self.is_changed && self.quiet_until.is_none_or(|at| at <= now) {
            let consumed = self.steps();
            let pause = PAUSE_PER_STEP * consumed.steps.len() as u32;
            self.is_changed = !send(consumed);
            self.quiet_until = Some(now + if self.is_changed { RETRY_PAUSE } else { pause });
        }
    }

    /// A node that has restarted knows nothing of the steps.
    pub fn report_again(&mut self) {
        self.is_changed = !self.ended.is_empty() || !self.running.is_empty();
        self.quiet_until = None;
    }

    fn steps(&self) -> Consumed {
        let mut all = self.ended.clone();
        for (_, task) in self.running.values() {
            add(&mut all, task);
        }
        let mut steps: Vec<Step> = all.into_values().collect();
        let excess = steps.len().saturating_sub(MAX_STEPS);
        if excess > 0 {
            steps.sort_by_key(|step| (step.end.is_none(), step.exit != (0, 0)));
            steps.drain(..excess);
            steps.sort_by_key(|step| step.number);
        }
        Consumed { steps, omitted: self.omitted + excess as u32, ..Consumed::default() }
    }

    /// The figures of the processes that have been reaped, which are all once the run has ended.
    pub fn totals(&self) -> Consumed {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN);
        Consumed {
            cpu: children.map(|usage| cpu_time(usage.as_ref())).unwrap_or_default(),
            cpu_in_steps: self.cpu_in_steps,
            own_mem_kib: self.own_mem_kib,
            ..self.steps()
        }
    }

    /// The figures up to this moment. The time of a live process all counts as user time.
    pub fn so_far(&mut self) -> (Consumed, StepPids) {
        let Sample { own_cpu, cpu_in_steps, pids } = self.sample();
        let mut consumed = self.totals();
        consumed.cpu.user.0 += own_cpu.0 + cpu_in_steps.0;
        consumed.cpu_in_steps.user.0 += cpu_in_steps.0;
        (consumed, pids)
    }
}

#[cfg(test)]
#[test]
fn of_very_many_steps_those_that_failed_and_the_latest_are_kept() {
    let mut accounts = Accounts::default();
    let second = CpuTime { user: Span::from_secs(1), system: Span::ZERO };
    for number in 0..2000 {
        let exit = if number == 3 { (0, 9) } else { (0, 0) };
        accounts.close(Step { number, exit, tasks: 1, cpu: second, ..Step::default() });
    }
    let consumed = accounts.totals();
    let numbers: Vec<u32> = consumed.steps.iter().map(|step| step.number).collect();
    assert_eq!(numbers, Vec::from_iter([3].into_iter().chain(1501..2000)));
    assert_eq!((consumed.omitted, consumed.cpu_in_steps.total()), (1500, Span::from_secs(2000)));
}

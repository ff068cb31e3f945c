//! Running a step: reserving its part of the job, starting each task, and seeing them end.

mod task;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rota_core::job::{Job, Run, Signal, SubmitCommand};
use rota_core::slurm::{Fault, ranges};
use rota_core::words::Name;
use signal_hook::consts::{SIGINT, SIGKILL, SIGWINCH};

use super::layout::{Layout, NodeShare};
use super::reservation::reserve;
use super::sinks::{Files, Sink};
use super::{Session, SessionEvent, step_refused};
use crate::client::relay::read_all;
use crate::client::steps::{Connection, Supervisor, random};
use crate::payload::Naming;
use crate::slurm::{jobs, submission};
use crate::supervisor::Exit;
use crate::sys;
use crate::sys::terminal::{RawMode, Size};
use crate::wire::Detail;
use crate::wire::run::{FromSupervisor, Reservation, Stream, Task, ToSupervisor};

pub struct Step<'a> {
    session: &'a Session,
    job: &'a Job,
    run: &'a Run,
    /// By rank in the job.
    supervisors: Vec<Supervisor>,
    layout: Layout,
    key: u64,
    has_terminal: bool,
}

/// One of the step's nodes, whose resources are held for as long as the stream is open.
struct ReservedNode {
    rank: usize,
    share: NodeShare,
    cards: Vec<u32>,
    _held: UnixStream,
}

/// Where a task stands in its step.
#[derive(Clone, Copy)]
struct TaskIndex {
    /// Which of the step's nodes has the task.
    nth_node: u32,
    rank: u32,
    rank_on_node: u32,
}

impl<'a> Step<'a> {
    pub fn new(session: &'a Session, detail: &'a Detail, is_whole_job: bool) -> Result<Step<'a>> {
        let mut step = Step::interactive(session, detail, session.given.has("pty"))?;
        step.layout = Layout::new(&session.given, step.job, step.run, is_whole_job)?;
        Ok(step)
    }

    pub fn interactive(
        session: &'a Session,
        detail: &'a Detail,
        has_terminal: bool,
    ) -> Result<Step<'a>> {
        let job = &detail.job;
        let supervisors = Supervisor::all(&session.client, detail);
        let run = job.current_run().context("the job is not running")?;
        let layout = Layout::interactive();
        Ok(Step { session, job, run, supervisors, layout, key: random()?, has_terminal })
    }

    /// Runs every task, and returns the highest of their exit codes.
    pub fn run(self) -> Result<Exit> {
        let nodes = self.reserve_nodes()?;
        let number = match self.session.given.submit_command {
            SubmitCommand::Srun => {
                let wanted = Reservation { key: random()?, cpus: 0, gpus: 0, takes_number: true };
                reserve(&self.supervisors[0], wanted)?.map(|grant| grant.step_number)
            }
            _ => None,
        };
        let mut files = Files::default();
        let mut connections = Vec::new();
        let count = nodes.iter().map(|node| node.share.tasks).sum();
        let raw_mode = self.has_terminal.then(RawMode::enter);
        for index in self.tasks() {
            let TaskIndex { nth_node, rank, .. } = index;
            let supervisor = &self.supervisors[nodes[nth_node as usize].rank];
            let ranks = [number.unwrap_or(0), nth_node, rank];
            let sinks = self.sinks(&mut files, supervisor.node(), ranks, count)?;
            let task = self.task(&nodes, number, index)?;
            let connection =
                supervisor.connect(|ticket| ToSupervisor::Step(Task { ticket, ..task }.into()))?;
            connections.push(connection.clone());
            let events = self.session.events.clone();
            std::thread::spawn(move || {
                events.send(SessionEvent::TaskEnded(rank, copy_output(&connection, sinks))).ok()
            });
        }
        self.feed(&connections)?;
        let codes = self.await_tasks(&nodes, &connections)?;
        drop(raw_mode);
        if number.is_some() {
            report_failures(&codes, &connections);
        }
        Ok(codes.into_values().max().unwrap_or_default())
    }

    /// The step's tasks, by rank.
    fn tasks(&self) -> Vec<TaskIndex> {
        let mut all = Vec::new();
        for (nth_node, ranks) in (0..).zip(&self.layout.ranks) {
            let index = |(rank_on_node, &rank)| TaskIndex { nth_node, rank, rank_on_node };
            all.extend((0..).zip(ranks).map(index));
        }
        all.sort_by_key(|index| index.rank);
        all
    }

    /// Waits until enough of the job's nodes have room beside its other steps.
    fn reserve_nodes(&self) -> Result<Vec<ReservedNode>> {
        let given = &self.session.given;
        let began = Instant::now();
        let mut pause = Duration::from_millis(5);
        // A step inside a step would wait for itself.
        let overlaps = given.has("overlap")
            || !given.has("jobid") && std::env::var_os("SLURM_STEP_ID").is_some();
        let mut has_said = false;
        loop {
            let mut nodes: Vec<ReservedNode> = Vec::new();
            for &rank in &self.layout.candidates {
                let Some(&share) = self.layout.shares.get(nodes.len()) else { break };
                let gpus = share.gpus.unwrap_or(self.run.parts[rank].cards.len() as u32);
                let (cpus, gpus) =
                    if overlaps || share.cpus == 0 { (0, 0) } else { (share.cpus, gpus) };
                let wanted = Reservation { key: self.key, cpus, gpus, takes_number: false };
                let Some(grant) = reserve(&self.supervisors[rank], wanted)? else { continue };
                let cards =
                    if overlaps { (0..share.gpus.unwrap_or(0)).collect() } else { grant.cards };
                nodes.push(ReservedNode { rank, share, cards, _held: grant.stream });
            }
            if nodes.len() == self.layout.shares.len() {
                if has_said {
                    self.session.remark(format!("Step created for job {}", self.job.id));
                }
                return Ok(nodes);
            }
            drop(nodes);
            if given.patience()?.is_some_and(|span| began.elapsed() >= Duration::from(span)) {
                let Fault { status, .. } = submission::too_busy(given.submit_command);
                bail!(Fault { status, ..step_refused(self.job, "Requested nodes are busy") });
            } else if !has_said && began.elapsed() > Duration::from_secs(1) {
                has_said = true;
                let retrying = "temporarily disabled, retrying (Requested nodes are busy)";
                self.session.remark(format!("Job {} step creation {retrying}", self.job.id));
            }
            // Two steps that each got half of what they need must not try again at the same moment.
            self.session.pause(pause.mul_f64(1.0 + (random()? % 100) as f64 / 100.0))?;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Where a task's standard output and standard error go.
    fn sinks(
        &self,
        files: &mut Files,
        node: &Name,
        ranks: [u32; 3],
        count: u32,
    ) -> Result<[Sink; 2]> {
        let given = &self.session.given;
        let appends = if given.has("open-mode") {
            submission::appends(given)?
        } else {
            self.job.runs.len() > 1
        };
        let job = self.job;
        let naming = Naming { job, name: &job.spec.name, node: Some(node), step: Some(ranks) };
        let mut sink = |pattern: Option<&str>, stream| {
            let path = match pattern.unwrap_or("all") {
                own if own.eq_ignore_ascii_case("all") || own.parse() == Ok(ranks[2]) => None,
                other if other.eq_ignore_ascii_case("none") || other.parse::<u32>().is_ok() => {
                    Some("/dev/null".into())
                }
                pattern => Some(self.folder()?.join(naming.expand(pattern.as_ref()))),
            };
            let label = given
                .has("label")
                .then(|| format!("{:>1$}: ", ranks[2], (count - 1).to_string().len()));
            let by_lines = count > 1 && !given.has("unbuffered") && !self.has_terminal;
            let file = path.map(|path| files.open(path, appends)).transpose()?;
            anyhow::Ok(Sink::new(file, stream, label.or(by_lines.then(String::new))))
        };
        let output = given.get("output");
        Ok([sink(output, Stream::Out)?, sink(given.get("error").or(output), Stream::Err)?])
    }

    /// Every task gets the input, unless `--input` names one, or there is a terminal.
    fn feed(&self, connections: &[Arc<Connection>]) -> Result<()> {
        let input =
            self.session.given.get("input").filter(|input| !input.eq_ignore_ascii_case("all"));
        let input = input.or(self.has_terminal.then_some("0"));
        let only = input.and_then(|input| input.parse::<usize>().ok());
        let source: Box<dyn AsFd + Send> = match input {
            Some(none) if none.eq_ignore_ascii_case("none") => Box::new(File::open("/dev/null")?),
            Some(path) if only.is_none() => {
                let file = File::open(self.folder()?.join(path));
                Box::new(file.with_context(|| format!("cannot read {path}"))?)
            }
            _ => Box::new(std::io::stdin()),
        };
        let mut feeders = Vec::new();
        for (rank, connection) in connections.iter().enumerate() {
            if only.is_none_or(|only| only == rank) {
                feeders.push(connection.feeder.clone());
            } else {
                connection.feeder.end();
            }
        }
        std::thread::spawn(move || {
            read_all(source, |bytes| {
                let bytes = bytes.into();
                for feeder in &feeders {
                    feeder.feed(&bytes);
                }
            });
            for feeder in &feeders {
                feeder.end();
            }
        });
        Ok(())
    }

    fn await_tasks(
        &self,
        nodes: &[ReservedNode],
        connections: &[Arc<Connection>],
    ) -> Result<BTreeMap<u32, Exit>> {
        let given = &self.session.given;
        let mut codes = BTreeMap::new();
        let mut interrupted = given.has("quit-on-interrupt");
        let wait_after_first = given
            .parsed::<u64>("wait")?
            .filter(|&secs| secs > 0)
            .map(|secs| Duration::from_secs(secs.min(u32::MAX.into())));
        let signal = |signal: i32| {
            let message =
                ToSupervisor::SignalTasks { step: self.key, signal: Signal(signal as u8) };
            for node in nodes {
                let _ = self.supervisors[node.rank].open(&message);
            }
        };
        let limit = given
            .get("time")
            .and_then(|text| rota_core::slurm::parse_time(text).ok()?.0)
            .filter(|limit| Some(*limit) != self.job.request().time_limit);
        let time_is_up = limit.map(|limit| Instant::now() + Duration::from(limit));
        let mut deadline = time_is_up;
        let mut is_terminated = false;
        while codes.len() < connections.len() {
            match self.session.inbox.recv_timeout(
                deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now())),
            ) {
                Ok(SessionEvent::TaskEnded(rank, outcome)) => {
                    let code = outcome.unwrap_or_else(|why| {
                        note!("{}: error: task {rank}: {why}", given.submit_command);
                        (1, None)
                    });
                    codes.insert(rank, code);
                    if is_terminated {
                        continue;
                    }
                    let ends_all = code.0 != 0
                        && given.get("kill-on-bad-exit").is_some_and(|value| value != "0");
                    deadline = deadline
                        .into_iter()
                        .chain(ends_all.then(Instant::now))
                        .chain(wait_after_first.map(|span| Instant::now() + span))
                        .min();
                }
                Ok(SessionEvent::Signal(SIGWINCH)) if self.has_terminal => {
                    let feeder = connections[0].feeder.clone();
                    std::thread::spawn(move || feeder.send(&ToSupervisor::Resize(Size::current())));
                }
                Ok(SessionEvent::Signal(SIGWINCH)) => {}
                Ok(SessionEvent::Signal(SIGINT)) if interrupted => signal(SIGKILL),
                Ok(SessionEvent::Signal(other)) => {
                    interrupted |= other == SIGINT;
                    signal(other);
                }
                Ok(SessionEvent::Job(_)) => {}
                Err(_) if is_terminated => {
                    signal(SIGKILL);
                    deadline = None;
                }
                Err(_) => {
                    if deadline == time_is_up {
                        note!(
                            "srun: error: *** STEP OF JOB {} CANCELLED DUE TO TIME LIMIT ***",
                            self.job.id
                        );
                    }
                    signal(libc::SIGTERM);
                    is_terminated = true;
                    let grace =
                        self.session.client.lab().map_or(Duration::ZERO, |lab| lab.grace.into());
                    deadline = Some(Instant::now() + grace);
                }
            }
        }
        Ok(codes)
    }
}

/// Passes one task's output on until it ends.
fn copy_output(connection: &Connection, mut sinks: [Sink; 2]) -> Result<Exit, String> {
    let mut refusal = None;
    let outcome = connection.listen(|message| match message {
        FromSupervisor::Output(from, bytes) => sinks[usize::from(from == Stream::Err)]
            .take(&bytes)
            .err()
            .map(|error| Err(format!("cannot write its output: {}", sys::reason(&error)))),
        FromSupervisor::Refused(why) => {
            refusal = Some(why);
            None
        }
        // Slurm gives the errno of a command that cannot be run.
        FromSupervisor::StepEnded(127, _) if refusal.is_some() => Some(Ok((libc::ENOENT, None))),
        FromSupervisor::StepEnded(126, _) if refusal.is_some() => Some(Ok((libc::EACCES, None))),
        FromSupervisor::StepEnded(code, by_signal) => Some(Ok((code, by_signal))),
        _ => None,
    });
    if let Some(why) = refusal {
        note!("srun: error: {}: {why}", connection.supervisor.node());
    }
    let _ = sinks.iter_mut().try_for_each(Sink::finish);
    outcome.unwrap_or(Err("the connection to it was lost".into()))
}

fn report_failures(codes: &BTreeMap<u32, Exit>, connections: &[Arc<Connection>]) {
    let mut failures: BTreeMap<(&Name, Exit), Vec<u32>> = BTreeMap::new();
    for (&rank, &code) in codes.iter().filter(|(_, (code, _))| *code != 0) {
        let node = connections[rank as usize].supervisor.node();
        failures.entry((node, code)).or_default().push(rank);
    }
    for ((node, code), ranks) in failures {
        let how = match jobs::code_and_signal(code) {
            (code, 0) => format!("Exited with exit code {code}"),
            (_, signal) => jobs::signal_name(signal),
        };
        let tasks = if ranks.len() > 1 { "tasks" } else { "task" };
        note!("srun: error: {node}: {tasks} {}: {how}", ranges(&ranks));
    }
}

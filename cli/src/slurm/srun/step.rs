//! Running a step: reserving its part of the job, starting each task, and seeing them end.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_core::hostlist::compress as compress_hosts;
use rota_core::job::{Job, Run, Signal, SubmitCommand};
use rota_core::slurm::{Fault, ranges, repeats};
use rota_core::words::Name;
use signal_hook::consts::{SIGINT, SIGKILL, SIGWINCH};

use super::layout::{Layout, Share};
use super::line::{Doorway, Line, random};
use super::sinks::{Files, Sink};
use super::{Event, Session};

use crate::payload::Naming;
use crate::slurm::{facts, submission};
use rota_core::slurm::variables::{self, Variables, add};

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
    doors: Vec<Doorway>,
    layout: Layout,
    key: u64,
    has_terminal: bool,
}

/// One of the step's nodes. It is held while the connection is open.
struct Seat {
    rank: usize,
    share: Share,
    cards: Vec<u32>,
    _held: UnixStream,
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
        let (job, doors) = (&detail.job, Doorway::all(&session.client, detail));
        let run = job.current_run().context("the job is not running")?;
        Ok(Step {
            session,
            job,
            run,
            doors,
            layout: Layout::interactive(),
            key: random()?,
            has_terminal,
        })
    }

    /// The highest of the tasks' exit codes.
    pub fn run(self) -> Result<Exit> {
        let (given, seats) = (&self.session.given, self.take_seats()?);
        let number = match given.submit_command {
            SubmitCommand::Srun => self.doors[0]
                .reserve(Reservation { key: random()?, cpus: 0, gpus: 0, takes_number: true })?
                .map(|(number, ..)| number),
            _ => None,
        };
        let (mut files, mut lines, mut nodes) = (Files::default(), Vec::new(), Vec::new());
        let count = seats.iter().map(|seat| seat.share.tasks).sum();
        let raw_mode = self.has_terminal.then(RawMode::enter);
        for (nth, seat) in (0..).zip(&seats) {
            let first = lines.len() as u32;
            for rank in first..first + seat.share.tasks {
                let (submit_command, ranks) =
                    (&self.doors[seat.rank], [number.unwrap_or(0), nth, rank]);
                let sinks = self.sinks(&mut files, &submit_command.place.node, ranks, count)?;
                let task = self.task(&seats, number, (nth, rank, rank - first))?;
                let (line, events) = (
                    submit_command
                        .line(|ticket| ToSupervisor::Step(Task { ticket, ..task }.into()))?,
                    self.session.events.clone(),
                );
                nodes.push(submit_command.place.node.clone());
                lines.push(line.clone());
                std::thread::spawn(move || {
                    events.send(Event::TaskEnded(rank, attend(&line, sinks))).ok()
                });
            }
        }
        self.feed(&lines)?;
        let codes = self.await_tasks(&seats, &lines)?;
        drop(raw_mode);
        number.inspect(|_| report(&codes, &nodes));
        Ok(codes.into_values().max().unwrap_or_default())
    }

    /// Waits until enough of the job's nodes have room beside its other steps.
    fn take_seats(&self) -> Result<Vec<Seat>> {
        let (given, mut pause, began) =
            (&self.session.given, Duration::from_millis(5), Instant::now());
        // A step inside a step would wait for itself.
        let overlaps = given.has("overlap")
            || std::env::var_os("SLURM_OVERLAP").is_some()
            || !given.has("jobid") && std::env::var_os("SLURM_STEP_ID").is_some();
        let mut has_said = false;
        loop {
            let mut seats: Vec<Seat> = Vec::new();
            for &rank in &self.layout.candidates {
                let Some(&share) = self.layout.shares.get(seats.len()) else { break };
                let (cpus, gpus) =
                    if overlaps { (0, 0) } else { (share.cpus, share.gpus.unwrap_or(0)) };
                let grant = self.doors[rank].reserve(Reservation {
                    key: self.key,
                    cpus,
                    gpus,
                    takes_number: false,
                })?;
                seats.extend(grant.map(|(_, cards, _held)| Seat {
                    rank,
                    share,
                    cards: if overlaps { (0..share.gpus.unwrap_or(0)).collect() } else { cards },
                    _held,
                }));
            }
            if seats.len() == self.layout.shares.len() {
                has_said
                    .then(|| self.session.remark(format!("Step created for job {}", self.job.id)));
                return Ok(seats);
            }
            drop(seats);
            if given.has("immediate") {
                return Err(Fault::new(
                    1,
                    format!(
                        "Unable to create step for job {}: Requested nodes are busy",
                        self.job.id
                    ),
                )
                .into());
            } else if began.elapsed() > Duration::from_secs(1)
                && !std::mem::replace(&mut has_said, true)
            {
                self.session.remark(format!("Job {} step creation temporarily disabled, retrying (Requested nodes are busy)", self.job.id));
            }
            // Two steps that each got half of what they need must not try again at the same moment.
            self.session.pause(pause.mul_f64(1.0 + (random()? % 100) as f64 / 100.0))?;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    fn task(
        &self,
        seats: &[Seat],
        number: Option<u32>,
        (nth, rank, local): (u32, u32, u32),
    ) -> Result<Task> {
        let (given, seat) = (&self.session.given, &seats[nth as usize]);
        let is_unbound = given.get("gpu-bind").or(self
            .job
            .spec
            .slurm
            .as_ref()
            .and_then(|slurm| slurm.remark("gpu-bind")))
            == Some("none");
        let own =
            self.layout.gpus_per_task.filter(|_| !is_unbound).map_or(&seat.cards[..], |each| {
                seat.cards.chunks(each.max(1) as usize).nth(local as usize).unwrap_or_default()
            });
        let cards = seat.share.gpus.map(|_| own.to_vec());
        let mut environment = submission::exported(given.get("export"));
        // What the job has set comes back on each node, and what another job had must not.
        let is_own_job =
            std::env::var("SLURM_JOB_ID").is_ok_and(|id| id == self.job.id.to_string());
        environment
            .retain(|(name, _)| is_own_job || !variables::is_a_jobs(&name.to_string_lossy()));
        let mut all = variables::of_run(self.job, self.run, seat.rank);
        number.inspect(|&number| {
            self.describe(&mut all, seats, [number, nth, rank, local], cards.as_deref())
        });
        Ok(Task {
            words: self.session.words.clone(),
            terminal: (self.has_terminal && rank == 0).then(Size::current),
            environment: Some(environment),
            variables: all.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            folder: Some(self.folder()?.into()),
            cards,
            step: Some(self.key),
            ticket: None,
        })
    }

    fn folder(&self) -> Result<std::path::PathBuf> {
        Ok(std::path::absolute(self.session.given.get("chdir").unwrap_or("."))?)
    }

    fn describe(
        &self,
        all: &mut Variables,
        seats: &[Seat],
        [number, nth, rank, local]: [u32; 4],
        cards: Option<&[u32]>,
    ) {
        let (seat, counts) =
            (&seats[nth as usize], seats.iter().map(|seat| seat.share.tasks).collect::<Vec<u32>>());
        let (held, names) = (
            &self.run.parts[seat.rank].cards,
            seats.iter().map(|seat| &self.run.parts[seat.rank].node).collect::<Vec<&Name>>(),
        );
        let indices = (0..)
            .zip(held)
            .filter(|(at, _)| cards.is_none_or(|cards| cards.contains(at)))
            .map(|(_, card)| card.index.to_string());
        let mut own = Variables::new();
        add(&mut own, "STEP_ID STEPID", Some(number));
        add(&mut own, "STEP_NODELIST", Some(compress_hosts(&names)));
        add(&mut own, "STEP_NUM_NODES NNODES", Some(seats.len()));
        add(&mut own, "STEP_NUM_TASKS NTASKS NPROCS", Some(counts.iter().sum::<u32>()));
        add(&mut own, "STEP_TASKS_PER_NODE TASKS_PER_NODE", Some(repeats(&counts)));
        add(
            &mut own,
            "STEP_GPUS",
            Some(indices.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty()),
        );
        add(&mut own, "GPUS_ON_NODE", seat.share.gpus.filter(|_| !held.is_empty()));
        add(&mut own, "NTASKS_PER_NODE", self.session.given.get("ntasks-per-node"));
        add(&mut own, "CPUS_PER_TASK", self.layout.cpus_per_task);
        add(&mut own, "PROCID", Some(rank));
        add(&mut own, "LOCALID", Some(local));
        add(&mut own, "NODEID", Some(nth));
        add(
            &mut own,
            "GTIDS",
            Some(
                (rank - local..rank - local + seat.share.tasks)
                    .map(|rank| rank.to_string())
                    .collect::<Vec<_>>()
                    .join(","),
            ),
        );
        add(&mut own, "TASK_PID SRUN_COMM_PORT STEP_LAUNCHER_PORT", Some(0));
        add(
            &mut own,
            "DISTRIBUTION",
            Some(if counts.iter().all(|&count| count == 1) { "cyclic" } else { "block" }),
        );
        add(&mut own, "UMASK", Some(format!("{:04o}", sys::inherited::Inherited::current().umask)));
        add(
            &mut own,
            "LAUNCH_NODE_IPADDR SRUN_COMM_HOST",
            Some(self.run.meeting.as_ref().map_or("127.0.0.1", |meeting| &meeting.address)),
        );
        all.retain(|(name, _)| own.iter().all(|(set, _)| set != name));
        all.extend(own);
    }

    /// For standard output and standard error.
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
                || std::env::var("SLURM_OPEN_MODE").is_ok_and(|mode| mode == "a")
        };
        let naming = Naming {
            job: self.job,
            name: &self.job.spec.name,
            node: Some(node),
            step: Some(ranks),
        };
        let mut sink = |pattern: Option<&str>, stream| {
            let path = match pattern.filter(|pattern| {
                !pattern.eq_ignore_ascii_case("all") && pattern.parse() != Ok(ranks[2])
            }) {
                Some(other)
                    if other.eq_ignore_ascii_case("none") || other.parse::<u32>().is_ok() =>
                {
                    Some("/dev/null".into())
                }
                Some(pattern) => Some(self.folder()?.join(naming.expand(pattern.as_ref()))),
                None => None,
            };
            let label = given
                .has("label")
                .then(|| format!("{:>1$}: ", ranks[2], (count - 1).to_string().len()));
            let by_lines = count > 1 && !given.has("unbuffered") && !self.has_terminal;
            anyhow::Ok(Sink::new(
                path.map(|path| files.open(path, appends)).transpose()?,
                stream,
                label.or(by_lines.then(String::new)),
            ))
        };
        Ok([
            sink(given.get("output"), Stream::Out)?,
            sink(given.get("error").or(given.get("output")), Stream::Err)?,
        ])
    }

    /// Every task gets the input, unless `--input` names one, or there is a terminal.
    fn feed(&self, lines: &[Arc<Line>]) -> Result<()> {
        let input = self
            .session
            .given
            .get("input")
            .filter(|input| !input.eq_ignore_ascii_case("all"))
            .or(self.has_terminal.then_some("0"));
        let (source, only): (Box<dyn AsFd + Send>, _) =
            match input.map(|input| (input, input.parse::<usize>())) {
                None => (Box::new(std::io::stdin()), None),
                Some((_, Ok(rank))) => (Box::new(std::io::stdin()), Some(rank)),
                Some((none, _)) if none.eq_ignore_ascii_case("none") => {
                    (Box::new(std::fs::File::open("/dev/null")?), None)
                }
                Some((path, _)) => (
                    Box::new(
                        std::fs::File::open(self.folder()?.join(path))
                            .with_context(|| format!("cannot read {path}"))?,
                    ),
                    None,
                ),
            };
        let (fed, others): (Vec<_>, Vec<_>) = lines
            .iter()
            .cloned()
            .enumerate()
            .partition(|(rank, _)| only.is_none_or(|only| only == *rank));
        others.iter().for_each(|(_, line)| line.feeder.end());
        std::thread::spawn(move || {
            crate::commands::relay::read_all(source, |bytes| {
                let bytes = bytes.into();
                fed.iter().for_each(|(_, line)| line.feeder.feed(&bytes))
            });
            fed.iter().for_each(|(_, line)| line.feeder.end());
        });
        Ok(())
    }

    fn await_tasks(&self, seats: &[Seat], lines: &[Arc<Line>]) -> Result<BTreeMap<u32, Exit>> {
        let given = &self.session.given;
        let (mut codes, mut interrupted) = (BTreeMap::new(), false);
        let patience = given
            .parsed::<u64>("wait")?
            .filter(|&secs| secs > 0)
            .map(|secs| Duration::from_secs(secs.min(u32::MAX.into())));
        let signal = |signal: i32| {
            seats.iter().for_each(|seat| {
                drop(self.doors[seat.rank].open(&ToSupervisor::SignalTasks {
                    step: self.key,
                    signal: Signal(signal as u8),
                }))
            })
        };
        let limit = given
            .get("time")
            .and_then(|text| rota_core::slurm::parse_time(text).ok()?.0)
            .filter(|limit| Some(*limit) != self.job.request().time_limit);
        let mut deadline = limit.map(|limit| Instant::now() + Duration::from(limit));
        while codes.len() < lines.len() {
            match self.session.inbox.recv_timeout(
                deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now())),
            ) {
                Ok(Event::TaskEnded(rank, outcome)) => {
                    let code = outcome.unwrap_or_else(|why| {
                        note!("{}: error: task {rank}: {why}", given.submit_command);
                        (1, None)
                    });
                    codes.insert(rank, code);
                    let ends_all = code.0 != 0
                        && given.get("kill-on-bad-exit").is_some_and(|value| value != "0");
                    deadline = deadline
                        .into_iter()
                        .chain(ends_all.then(Instant::now))
                        .chain(patience.map(|span| Instant::now() + span))
                        .min();
                }
                Ok(Event::Signal(SIGWINCH)) => {
                    let line = lines[0].clone();
                    self.has_terminal.then(|| {
                        std::thread::spawn(move || {
                            line.feeder.send(&ToSupervisor::Resize(Size::current()))
                        })
                    });
                }
                Ok(Event::Signal(SIGINT)) if std::mem::replace(&mut interrupted, true) => {
                    signal(SIGKILL)
                }
                Ok(Event::Signal(other)) => signal(other),
                Ok(Event::News(_)) => {}
                Err(_) => {
                    signal(SIGKILL);
                    deadline = None;
                }
            }
        }
        Ok(codes)
    }
}

/// Passes one task's output on until it ends.
fn attend(line: &Line, mut sinks: [Sink; 2]) -> Result<Exit, String> {
    let mut refusal = None;
    let outcome = line.listen(|message| match message {
        FromSupervisor::Output(from, bytes) => sinks[usize::from(from == Stream::Err)]
            .take(&bytes)
            .err()
            .map(|error| Err(format!("cannot write its output: {}", sys::reason(&error)))),
        FromSupervisor::Refused(why) => refusal.replace(why).and(None),
        // Slurm gives the errno of a command that cannot be run.
        FromSupervisor::StepEnded(127, _) if refusal.is_some() => Some(Ok((libc::ENOENT, None))),
        FromSupervisor::StepEnded(126, _) if refusal.is_some() => Some(Ok((libc::EACCES, None))),
        FromSupervisor::StepEnded(code, by_signal) => Some(Ok((code, by_signal))),
        _ => None,
    });
    refusal.iter().for_each(|why| note!("srun: error: {}: {why}", line.submit_command.place.node));
    let _ = sinks.iter_mut().try_for_each(Sink::finish);
    outcome.unwrap_or(Err("the connection to it was lost".into()))
}

fn report(codes: &BTreeMap<u32, Exit>, nodes: &[Name]) {
    let mut failures: BTreeMap<(&Name, Exit), Vec<u32>> = BTreeMap::new();
    codes.iter().filter(|(_, code)| code.0 != 0).for_each(|(&rank, &code)| {
        failures.entry((&nodes[rank as usize], code)).or_default().push(rank)
    });
    for ((node, code), ranks) in failures {
        let how = match facts::code_and_signal(code) {
            (code, 0) => format!("Exited with exit code {code}"),
            // SAFETY: it returns a string that lasts until this thread's next call.
            (_, signal) => unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal.into())) }
                .to_string_lossy()
                .into_owned(),
        };
        note!(
            "srun: error: {node}: {} {}: {how}",
            if ranks.len() > 1 { "tasks" } else { "task" },
            ranges(&ranks)
        );
    }
}

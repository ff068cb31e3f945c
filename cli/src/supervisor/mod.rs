//! The supervisor: one small process for each run, which outlives the server.
//!
//! A supervisor starts the command at most once, enforces the time limit, leaves no process behind,
//! and writes down how the run ended.

mod accounts;
mod activity;
pub mod capture;
mod connections;
mod events;
pub mod files;
mod fork;
pub mod fork_server;
mod image;
mod input;
mod job;
mod out_of_memory;
mod output;
mod seat;
pub mod spawn;
mod step_output;
mod steps;
mod streams;
mod termination;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use capture::AttachedClients;
use events::Events;
use input::Input;
use job::{Job, Stopping};
use nix::sys::resource::{UsageWho, getrusage};
use rota_core::job::{Consumed, EndFacts, Finish, Signal};
use rota_core::units::Mib;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use seat::Seat;
use spawn::Failure;
pub use steps::Exit;
pub use streams::CHUNK;

use crate::formats::Record;
use crate::sys::cgroup::Cgroup;
use crate::sys::systemd;
use crate::wire::frame;
use crate::wire::run::{
    EndRecord, FromSupervisor, Launch, REJOIN_TIMEOUT, Reservation, RunFiles, StepPids, Task,
    ToSupervisor,
};

/// The first argument that makes this binary a fork server.
pub const ARGUMENT: &str = "__supervise";

/// A supervisor's name in a list of processes.
pub const NAME: &std::ffi::CStr = c"rota-supervisor";

/// A run that ends this soon after its supervisor was told to is taken to have been told too.
const SHUTDOWN_WINDOW: Duration = Duration::from_secs(120);

/// systemd is not asked about a failure that comes sooner, since that would slow a sweep of such jobs.
const QUICK_FAILURE: Duration = Duration::from_secs(1);

/// The end file gets this size at the start, so that a full disk cannot lose the end later.
const END_FILE_BYTES: usize = 4096;

/// How long a run waits for its orders, and then for the client that feeds its input.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

const NOT_YOURS: &str = "only a job's owner may enter it";

enum Event {
    ServerConnected(UnixStream),
    ServerDisconnected,
    Order(ToSupervisor),
    Attach(AttachRequest),
    InputResumed,
    InputLost { may_resume: bool },
    Read { uid: u32, offset: u64 },
    StepClientGone(Pid, Input),
    Step(StepRequest),
    SignalStep(Pid, Signal),
    Reserve { uid: u32, wanted: Reservation, reply: Sender<Option<(u32, Vec<u32>)>> },
    Release(u64),
    SignalTasks { uid: u32, step: u64, signal: Signal },
    SignalNumbered { uid: u32, number: u32, signal: Signal, by: u32, reply: Sender<()> },
    Measure { uid: u32, reply: Sender<(Consumed, StepPids)> },
    ChildChanged,
    Terminated,
}

struct AttachRequest {
    uid: u32,
    seat: Option<u64>,
    client: UnixStream,
    /// Gets the job's input, and whether that is piped.
    reply: Sender<Result<(Input, bool), &'static str>>,
}

struct StepRequest {
    uid: u32,
    task: Box<Task>,
    reply: Sender<Result<connections::Step, Failure>>,
    exited: Sender<Exit>,
}

struct Supervisor {
    files: RunFiles,
    events: Events,
    servers: Vec<UnixStream>,
    attached: AttachedClients,
    seat: Seat,
    end_file: Option<File>,
    unfinished_steps: Sender<()>,
    cgroup: Option<Cgroup>,
    terminated: Option<Instant>,
    /// Known once a command that was started has ended.
    consumed: Option<Arc<Consumed>>,
}

/// # Safety
/// The program must not have started a thread.
pub unsafe fn main() -> Result<ExitCode> {
    // SAFETY: the caller has started no thread, and nor has this function.
    let handover = unsafe { fork_server::serve() }?;
    let Some(fork_server::Handover { files, listener, server }) = handover else {
        return Ok(ExitCode::SUCCESS);
    };
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(NAME)?;
    let events = Events::new(listener, server.try_clone()?)?;
    let (unfinished_steps, steps_finished) = mpsc::channel();
    let mut supervisor = Supervisor {
        files,
        events,
        servers: vec![server],
        attached: AttachedClients::default(),
        seat: Seat::default(),
        end_file: None,
        unfinished_steps,
        cgroup: None,
        terminated: None,
        consumed: None,
    };
    if let Some((finish, facts)) = supervisor.run() {
        let cgroup = supervisor.cgroup.take();
        supervisor.report(finish, facts);
        if let Some(cgroup) = cgroup {
            cgroup.remove();
        }
        let _ = steps_finished.recv_timeout(CLIENT_TIMEOUT);
    }
    // The libraries' exit handlers have nothing to do, and would each cost a page fault.
    signal_hook::low_level::exit(0)
}

impl Supervisor {
    /// `None` if the command was not started, and another supervisor may still start it.
    fn run(&mut self) -> Option<(Finish, EndFacts)> {
        let mut early = Vec::new();
        let launch = loop {
            match self.events.next(Some(Instant::now() + CLIENT_TIMEOUT))? {
                Event::ServerConnected(server) => self.servers.push(server),
                Event::ServerDisconnected => return None,
                Event::Order(ToSupervisor::Launch(launch)) => break *launch,
                Event::Order(order) if order.is_stop() => {
                    return Some((Finish::Stopped(None), EndFacts::default()));
                }
                other => early.push(other),
            }
        };
        match self.start(launch) {
            Ok(job) => Some(self.supervise(job, early)),
            Err(failure) => Some((spawn::unlaunched(failure), EndFacts::default())),
        }
    }

    fn start(&mut self, launch: Launch) -> Result<Job, Failure> {
        let cannot_record = |error| spawn::node_fault("cannot record the start", &error);
        let end_file = File::create_new(self.files.end()).map_err(cannot_record)?;
        if let Err(error) = end_file.write_all_at(&[0; END_FILE_BYTES], 0) {
            // Left behind on a full disk, the file would say that the command may have started.
            let _ = std::fs::remove_file(self.files.end());
            return Err(cannot_record(error));
        }
        self.end_file = Some(end_file);
        self.cgroup = launch.bounds.cgroup();
        Job::start(launch, &self.files, &self.attached)
    }

    fn supervise(&mut self, mut job: Job, early: Vec<Event>) -> (Finish, EndFacts) {
        // The job's client may have died while the job was queued.
        job.await_input(Some(CLIENT_TIMEOUT));
        let (mut early, started) = (early.into_iter(), Instant::now());
        self.report_session(&job);
        loop {
            let event = early.next().or_else(|| self.events.next(job.next_deadline()));
            if matches!(event, Some(Event::Terminated)) {
                self.terminated = Some(Instant::now());
            }
            // The job advances first, so that a command that has just ended does not count as stopped.
            if let Some((finish, facts)) = job.advance() {
                self.consumed = Some(job.accounts.totals().into());
                let is_shutdown =
                    self.may_be_shutdown(&finish, started) && systemd::is_shutting_down();
                return (if is_shutdown { Finish::Rebooted } else { finish }, facts);
            }
            if let Some(event) = event {
                self.handle(&mut job, event);
            }
            if let Some(unused) = job.measure_use() {
                self.offer(&FromSupervisor::Unused(unused));
            }
            job.accounts.sample_if_due();
            job.accounts
                .report_if_due(|consumed| self.offer(&FromSupervisor::Consumed(consumed.into())));
        }
    }

    /// In a shutdown, a job may save its work and exit with 0 when it gets TERM, or fail before that
    /// because something that it needs has been stopped.
    fn may_be_shutdown(&self, finish: &Finish, started: Instant) -> bool {
        let Finish::Exited(code) = finish else { return false };
        self.terminated.is_some() || *code != 0 && started.elapsed() > QUICK_FAILURE
    }

    fn handle(&mut self, job: &mut Job, event: Event) {
        match event {
            Event::ServerConnected(server) => {
                self.servers = vec![server];
                self.report_session(job);
                job.accounts.report_again();
            }
            Event::Order(ToSupervisor::Stop) => job.stop(Stopping::Told, ""),
            Event::Order(ToSupervisor::Requeue) => job.stop(Stopping::Told, " DUE TO JOB REQUEUE"),
            Event::Order(ToSupervisor::Preempt) => job.preempt(),
            Event::Order(ToSupervisor::OutOfMemory(why)) => job.kill_for_memory(why),
            Event::Order(ToSupervisor::SetLimit(limit)) => job.set_limit(limit),
            Event::Order(ToSupervisor::Signal { signal, to }) => job.signal(signal, to),
            Event::Attach(AttachRequest { uid, seat, client, reply }) => {
                let input = self.attach(job, uid, seat, client);
                let _ = reply.send(input.map(|input| (input, job.has_piped_input())));
            }
            Event::InputResumed => job.await_input(None),
            Event::InputLost { may_resume } => {
                let waits = may_resume && job.has_piped_input();
                job.await_input(Some(if waits { REJOIN_TIMEOUT } else { Duration::ZERO }));
            }
            Event::Read { uid, offset } if job.admits(uid) => self.attached.note_read(offset),
            Event::StepClientGone(step, input) => {
                // The signal goes first, or the step would take what it has had for all of its input.
                job.signal_step(step, Signal(libc::SIGHUP as u8));
                input.close();
            }
            Event::Step(StepRequest { uid, task, reply, exited }) if job.admits(uid) => {
                let _ = reply.send(job.start_step(&task, exited, self.unfinished_steps.clone()));
            }
            Event::Step(request) => drop(request.reply.send(Err((1, NOT_YOURS.into())))),
            Event::SignalStep(step, signal) => job.signal_step(step, signal),
            Event::Reserve { uid, wanted, reply } if job.admits(uid) => {
                let _ = reply.send(job.reserve(wanted));
            }
            Event::Release(key) => job.release(key),
            Event::SignalTasks { uid, step, signal } if job.admits(uid) => {
                job.signal_tasks(step, signal)
            }
            Event::SignalNumbered { uid, number, signal, by, reply } if job.admits(uid) => {
                job.signal_numbered(number, signal, by);
                let _ = reply.send(());
            }
            Event::Measure { uid, reply } if job.admits(uid) => {
                let _ = reply.send(job.accounts.so_far());
            }
            Event::SignalNumbered { .. } | Event::Measure { .. } => {}
            Event::Reserve { .. } | Event::SignalTasks { .. } | Event::Read { .. } => {}
            Event::Order(_) | Event::ServerDisconnected => {}
            Event::ChildChanged | Event::Terminated => {}
        }
    }

    fn attach(
        &mut self,
        job: &Job,
        uid: u32,
        seat: Option<u64>,
        client: UnixStream,
    ) -> Result<Input, &'static str> {
        let input = job.input_for(uid).ok_or(NOT_YOURS)?;
        if let Some(modes) = job.terminal_modes() {
            self.seat.take(seat, &client)?;
            if seat.is_some() {
                let _ = frame::write(&client, &FromSupervisor::Modes(modes));
            }
        }
        self.attached.add(client);
        self.attached.tell(&FromSupervisor::Grew);
        Ok(input)
    }

    /// Says whether a node took the report. One that has stopped reading is passed over, or these
    /// reports would come to block the run.
    fn offer(&self, report: &FromSupervisor) -> bool {
        let mut was_taken = false;
        for server in &self.servers {
            if poll(&mut [PollFd::new(server, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
            {
                was_taken |= frame::write(server, report).is_ok();
            }
        }
        was_taken
    }

    fn report_session(&self, job: &Job) {
        for server in &self.servers {
            let _ = frame::write(server, &FromSupervisor::Session(job.session()));
        }
    }

    fn report(self, finish: Finish, facts: EndFacts) {
        let largest_kib =
            getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.max_rss() as u64);
        let record = EndRecord {
            peak_mem: (largest_kib > 0).then(|| Mib(largest_kib.div_ceil(1024))),
            was_interrupted: self.terminated.is_some_and(|at| at.elapsed() < SHUTDOWN_WINDOW),
            facts,
            consumed: self.consumed,
            ..EndRecord::now(finish)
        };
        let brief = EndRecord { consumed: None, ..record.clone() };
        if let Some(file) = &self.end_file {
            let write = |record: &EndRecord| {
                let bytes = frame::encode(&record.encode())?;
                // Many steps outgrow the file. If a full disk refuses the rest, nothing is half written.
                let (head, rest) = bytes.split_at(bytes.len().min(END_FILE_BYTES));
                file.write_all_at(rest, END_FILE_BYTES as u64)?;
                file.write_all_at(head, 0)
            };
            let _ = write(&record).or_else(|_| write(&brief));
        }
        let message = FromSupervisor::Ended(record);
        let heard = self.servers.iter().any(|server| frame::write(server, &message).is_ok());
        self.attached.tell(&FromSupervisor::Ended(brief));
        // A server that has heard stores the end itself, sooner than a sync here would.
        if !heard && let Some(file) = self.end_file {
            let _ = file.sync_all();
            if let Some(Ok(folder)) = self.files.0.parent().map(File::open) {
                let _ = folder.sync_all();
            }
        }
    }
}

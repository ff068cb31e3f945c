//! `rota run`: submit, say why the job waits, stream its output, and exit as it did. `rota shell`
//! and `rota attach` follow their jobs in the same way.

mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::Shutdown;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rota_core::command::Selection;
use rota_core::explain::{Reason, Why};
use rota_core::job::{Action, Finish, Job, JobId, JobState, Pipes, Rerun, RunId, Status};
use rota_core::words::{Name, printable};
use signal_hook::consts::{SIGHUP, SIGINT, SIGWINCH};
use terminal::Terminal;

use super::options::JobArguments;
use super::output::Output;
use super::{status, submit, usage_error};
use crate::client::relay::{self, Relay, SupervisorAddress, exit_by_signal, last_places};
use crate::client::{Client, JobUpdate, is_refusal, keyboard};
use crate::payload::{Mode, wrapper};
use crate::render;

use crate::wire::run::{FromSupervisor, ToSupervisor};

use crate::sys::terminal::Size;
use crate::wire::{Detail, Place, frame};

/// How often a waiting job's reason is asked for again. Its start is pushed, not polled for.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(15);
/// Only a job's first node says when its output has grown, and only while it can be reached.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(override_usage = "rota run [OPTIONS] -- COMMAND...")]
pub struct Arguments {
    /// Give the job a terminal, as in `rota run --gpus 1 --pty -- bash`
    #[arg(long)]
    pty: bool,
    /// The command. It reads our standard input, so in a `while read` loop add </dev/null
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
    #[command(flatten)]
    job: JobArguments,
}

#[derive(Args)]
pub struct ShellArguments {
    #[command(flatten)]
    job: JobArguments,
}

enum RunEvent {
    Job(Result<JobUpdate>),
    /// `None` if there is nothing new to say.
    Why(Option<Box<Why>>),
    Connected,
    Disconnected,
    /// The user has typed the keys that detach, or their terminal has hung up.
    UserLeft,
    Supervisor(FromSupervisor),
    Signal(i32),
}

struct AttachedJob {
    client: Client,
    id: JobId,
    terminal: Option<Terminal>,
    /// Ctrl-C cancels a job only for the command that submitted it.
    is_submitter: bool,
    events: Sender<RunEvent>,
    pipes: Pipes,
    relay: Relay,
    latest: Option<Box<Detail>>,
    attached_to: Option<Attachment>,
    output: Output,
    /// `None` while a question is under way.
    explained_at: Option<Instant>,
    explained: Option<Reason>,
    server_away: bool,
    /// How the present run ended, if its supervisor has said so.
    finish: Option<Finish>,
    interrupted: bool,
}

struct Attachment {
    run: RunId,
    node: Name,
    /// The thread that talks to the supervisor stops reconnecting once this is dropped.
    _wanted: Arc<()>,
}

pub fn main(Arguments { pty, words, job }: Arguments) -> Result<ExitCode> {
    if job.is_array() {
        let why = "an array has many outputs; use `rota submit --array`, --grid or --each, then `rota logs -f`";
        usage_error("run", why);
    }
    let client = Client::find()?;
    let (events, inbox) = mpsc::channel();
    relay::catch_signals(&[], events.clone(), RunEvent::Signal)?;
    let mode = if pty { Mode::Terminal(Size::current()) } else { Mode::Attached };
    let terminal = pty.then(Terminal::new).transpose()?;
    let id = submit::submit(&client, job, words, None, mode)?;
    let mut attached = AttachedJob::new(client, id, terminal, events);
    if pty && io::stdin().is_terminal() {
        attached.relay = terminal_relay(&attached.events);
    }
    attached.follow(&inbox)
}

pub fn shell(ShellArguments { job }: ShellArguments) -> Result<ExitCode> {
    if job.is_array() {
        usage_error(
            "shell",
            "a shell is one job; --array, --grid and --each are for `rota submit`",
        );
    }
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let shell = shell.unwrap_or("/bin/sh".into());
    let words = if job.has_image() { wrapper::shell_in_image(shell) } else { vec![shell] };
    main(Arguments { pty: true, words, job })
}

/// Takes the terminal of a job that another command has submitted.
pub fn rejoin(client: Client, job: &Job) -> Result<ExitCode> {
    let (events, inbox) = mpsc::channel();
    relay::catch_signals(&[], events.clone(), RunEvent::Signal)?;
    let mut attached = AttachedJob::new(client, job.id, Some(Terminal::rejoining(job)?), events);
    attached.relay = terminal_relay(&attached.events);
    attached.is_submitter = false;
    // The supervisor of a job that began with a pipe waits for whoever reads its output.
    attached.pipes.output |= job.spec.pipes.output;
    attached.follow(&inbox)
}

fn terminal_relay(events: &Sender<RunEvent>) -> Relay {
    if io::stdin().is_terminal() {
        let events = events.clone();
        thread::spawn(move || {
            keyboard::await_hang_up();
            events.send(RunEvent::Signal(SIGHUP)).ok()
        });
    }
    let events = events.clone();
    Relay::for_terminal(move || drop(events.send(RunEvent::UserLeft)))
}

impl AttachedJob {
    fn new(
        client: Client,
        id: JobId,
        terminal: Option<Terminal>,
        events: Sender<RunEvent>,
    ) -> AttachedJob {
        let pipes = relay::own_pipes();
        AttachedJob {
            output: Output::new(&client, None),
            client,
            id,
            terminal,
            is_submitter: true,
            events,
            relay: Relay::new(pipes.input),
            pipes,
            latest: None,
            attached_to: None,
            explained_at: Some(Instant::now()),
            explained: None,
            server_away: false,
            finish: None,
            interrupted: false,
        }
    }

    fn follow(mut self, inbox: &Receiver<RunEvent>) -> Result<ExitCode> {
        let updates = self.events.clone();
        self.client.watch(self.id.into(), move |update| drop(updates.send(RunEvent::Job(update))));
        self.output.modes = self.terminal.is_some().then(Default::default);
        let status = self.event_loop(inbox).inspect_err(|_| self.detach());
        self.leave_terminal();
        status
    }

    fn event_loop(&mut self, inbox: &Receiver<RunEvent>) -> Result<ExitCode> {
        let id = self.id;
        loop {
            let timeout = if self.is_wholly_here() { EXPLAIN_INTERVAL } else { POLL_INTERVAL };
            match inbox.recv_timeout(timeout) {
                Ok(RunEvent::Job(Ok(JobUpdate::Detail(detail)))) => {
                    if let Some(status) = self.on_detail(detail)? {
                        return Ok(status);
                    }
                }
                Ok(RunEvent::Job(Ok(JobUpdate::ServerAway))) => {
                    self.server_away = true;
                    if self.attached_to.is_none() {
                        note!("rota: the server has gone away; job {id} starts once it is back");
                    }
                }
                Ok(RunEvent::Disconnected) if self.terminal.is_some() => {
                    note!("\r\nrota: the connection to job {id} is lost; trying again\r")
                }
                Ok(RunEvent::Why(why)) => self.say_why(why),
                Ok(RunEvent::Job(Err(why))) => return Err(why),
                Ok(RunEvent::Connected) if let Some(terminal) = &mut self.terminal => {
                    terminal.enter();
                    self.relay.send_soon(ToSupervisor::Resize(Size::current()));
                }
                Ok(RunEvent::UserLeft) => {
                    self.detach();
                    return Ok(if io::stdin().is_terminal() {
                        ExitCode::SUCCESS
                    } else {
                        exit_by_signal(SIGHUP)
                    });
                }
                Ok(RunEvent::Supervisor(FromSupervisor::Refused(why)))
                    if self.terminal.is_some() =>
                {
                    self.leave_terminal();
                    note!("\nrota: detached from job {id}: {}", printable(&why));
                    return Ok(ExitCode::FAILURE);
                }
                Ok(RunEvent::Supervisor(FromSupervisor::Ended(record))) => {
                    // The server knows better how a run with a broken pipe ends.
                    self.finish = record.facts.pipe_fault.is_none().then_some(record.finish)
                }
                Ok(RunEvent::Supervisor(message)) => {
                    if let Some(terminal) = &mut self.terminal {
                        terminal.hear(message);
                    }
                    self.copy_output()?
                }
                Ok(RunEvent::Connected | RunEvent::Disconnected) => self.copy_output()?,
                Ok(RunEvent::Signal(SIGWINCH)) => {
                    self.relay.send_soon(ToSupervisor::Resize(Size::current()))
                }
                Ok(RunEvent::Signal(SIGINT)) if self.is_submitter && !self.interrupted => {
                    self.cancel()?
                }
                Ok(RunEvent::Signal(signal)) => {
                    self.detach();
                    return Ok(exit_by_signal(signal));
                }
                Err(_) if self.explained_at.is_some_and(|at| at.elapsed() >= EXPLAIN_INTERVAL) => {
                    self.explain()
                }
                Err(_) => self.copy_output()?,
            }
            // The job's status arrives even while there is no server.
            if self.server_away
                && self.is_wholly_here()
                && let Some(Finish::Exited(code) | Finish::TimedOut(code)) = &self.finish
                && !self.will_rerun()
            {
                let timed_out = matches!(self.finish, Some(Finish::TimedOut(0)));
                let status =
                    if timed_out { ExitCode::FAILURE } else { ExitCode::from(*code as u8) };
                return self.copy_output().map(|()| self.fail_if_incomplete(status));
            }
        }
    }

    fn on_detail(&mut self, detail: Box<Detail>) -> Result<Option<ExitCode>> {
        let job = detail.job.clone();
        let first_place = last_places(&detail).next().cloned();
        self.latest = Some(detail);
        self.server_away = false;
        let id = self.id;
        let run = job.current_run();
        if run.is_some()
            && let Some(terminal) = &mut self.terminal
        {
            terminal.introduce(id);
        }
        self.copy_output()?;
        if run.is_none() {
            self.leave_terminal();
            self.finish = None;
            if self.attached_to.take().is_some()
                && job.status == Status::Pending
                && let Some((_, outcome)) = job.runs.last().and_then(|run| run.end)
            {
                note!("rota: job {id} is back in the queue ({outcome}), and starts over");
            }
        }
        if run.is_some_and(|run| run.is_remote()) && self.explained.take().is_some() {
            let place = render::jobs::place(&job);
            note!("rota: job {id} starts on {place}, and gets no input there");
        }
        let can_attach = run.is_some_and(|run| !run.is_preparing() && !run.is_remote());
        let present = self.attached_to.as_ref().filter(|to| to.run == job.run_id());
        let is_attached = |place: &Place| present.is_some_and(|to| to.node == place.node);
        match (&job.status, first_place) {
            (Status::Ended(_), _) if self.interrupted => {
                note!("rota: job {id} is {}", job.state());
                return Ok(Some(exit_by_signal(SIGINT)));
            }
            (Status::Ended(_), _) => {
                // For a job that completed, the output has already said what was killed.
                if job.state() != JobState::Completed
                    && let Some(why) = job.ending_note()
                {
                    note!("rota: job {id} ended as {}: {why}", job.state());
                }
                if job.state().is_failure()
                    && let Some(hint) = self.latest.as_ref().and_then(|detail| detail.hint.as_ref())
                {
                    note!("rota: hint: {hint}");
                }
                if let Some(detail) = &self.latest {
                    super::fetch::remind(detail);
                }
                return Ok(Some(self.fail_if_incomplete(status::exit_status(&job))));
            }
            (Status::Running(_), Some(place)) if can_attach && !is_attached(&place) => {
                if self.explained.take().is_some() || job.runs.len() > 1 {
                    note!("rota: job {id} starts on {}", render::jobs::place(&job));
                }
                self.attach(job, place);
            }
            _ => self.explain(),
        }
        Ok(None)
    }

    fn attach(&mut self, job: Job, place: Place) {
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        self.attached_to =
            Some(Attachment { run: job.run_id(), node: place.node.clone(), _wanted: wanted });
        self.finish = None;
        let mut is_new_process = job.spec.repeats_pipes;
        let supervisor = SupervisorAddress { client: self.client.clone(), job, place };
        if self.pipes.output {
            let (progress, offsets) = mpsc::channel();
            self.output.progress = Some((supervisor.place.node.clone(), progress));
            let supervisor = supervisor.clone();
            thread::spawn(move || report_progress(&offsets, &supervisor));
        }
        let (relay, events) = (self.relay.clone(), self.events.clone());
        let seat = self.terminal.as_ref().map(Terminal::seat);
        thread::spawn(move || -> Option<()> {
            let is_wanted = || still_wanted.strong_count() > 0;
            let is_direct = supervisor.place.is_here;
            let opening = ToSupervisor::Attach { is_direct, seat };
            while is_wanted() {
                if let Ok(stream) = supervisor.connect()
                    && is_wanted()
                    && relay.connect(&stream, &opening, is_new_process).is_ok()
                {
                    is_new_process = false;
                    events.send(RunEvent::Connected).ok()?;
                    while let Ok(message) = frame::read(&stream) {
                        use FromSupervisor::{Ended, Refused};
                        let is_last = matches!(message, Ended(_) | Refused(_));
                        if events.send(RunEvent::Supervisor(message)).is_err() || is_last {
                            return None;
                        }
                    }
                    // The shutdown unblocks the thread that feeds the job its input.
                    let _ = stream.shutdown(Shutdown::Both);
                    // The job's end closes the connection too, and the server reports that later.
                    thread::sleep(Duration::from_secs(1));
                    // A client that has lost the terminal unawares learns of it when it reconnects.
                    if is_direct && seat.is_none() || !is_wanted() {
                        return None;
                    }
                    if !is_direct {
                        events.send(RunEvent::Disconnected).ok()?;
                    }
                }
                thread::sleep(POLL_INTERVAL);
            }
            None
        });
    }

    /// Whether the server, once it is back, may run the job again after the end that it has come to.
    fn will_rerun(&self) -> bool {
        let kind = match self.finish {
            Some(Finish::TimedOut(_)) => Rerun::Resume,
            Some(Finish::Exited(1..)) => Rerun::Retry,
            _ => return false,
        };
        self.latest.as_ref().is_some_and(|detail| detail.job.has_rerun_left(kind))
    }

    fn is_wholly_here(&self) -> bool {
        self.latest.as_ref().is_none_or(|detail| last_places(detail).all(|place| place.is_here))
    }

    /// A pipe that has missed some of the output must not pass for whole.
    fn fail_if_incomplete(&self, status: ExitCode) -> ExitCode {
        if status == ExitCode::SUCCESS && self.pipes.output && self.output.is_incomplete {
            note!("rota: job {} completed, but not all of its output has arrived here", self.id);
            return ExitCode::FAILURE;
        }
        status
    }

    fn copy_output(&mut self) -> Result<()> {
        let Some(detail) = &self.latest else { return Ok(()) };
        if let Some(terminal) = &mut self.terminal
            && !terminal.catch_up(&mut self.output, detail, &self.relay)?
        {
            return Ok(());
        }
        let is_last_read = detail.job.state() == JobState::Completed
            || detail.job.state().is_final() && detail.job.ending_note().is_none();
        match self.output.copy(detail, is_last_read) {
            Err(why) if !why.is::<std::io::Error>() => {
                self.output.is_incomplete = true;
                note!("rota: {why}; try `rota logs {}` later", self.id)
            }
            other => other?,
        }
        Ok(())
    }

    fn is_pending(&self) -> bool {
        self.latest.as_ref().is_some_and(|detail| detail.job.state() == JobState::Pending)
    }

    /// Asks on another thread, since a busy server answers those who wait for it first.
    fn explain(&mut self) {
        if self.explained_at.take().is_none() {
            return;
        }
        if !self.is_pending() || self.server_away {
            return self.say_why(None);
        }
        let (client, events) = (self.client.clone(), self.events.clone());
        let (job, known) = (self.id.into(), self.explained);
        thread::spawn(move || {
            let why = client.why_if_changed(job, known).ok().flatten();
            events.send(RunEvent::Why(why.map(Box::new))).ok()
        });
    }

    fn say_why(&mut self, why: Option<Box<Why>>) {
        self.explained_at = Some(Instant::now());
        if let Some(why) = why.filter(|why| why.reason.is_some() && self.is_pending()) {
            note!("rota: {}", render::jobs::why(self.id.into(), &why));
            self.explained = why.reason;
        }
    }

    fn cancel(&mut self) -> Result<()> {
        let selection = Selection { jobs: vec![self.id.into()], ..Selection::default() };
        match self.client.act(Action::Cancel, selection) {
            Ok(_) => self.interrupted = true,
            // A refusal means that the job has just ended, which the server is about to report.
            Err(why) if is_refusal(&why) => {}
            Err(why) => return Err(why),
        }
        Ok(())
    }

    fn leave_terminal(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.leave(&mut self.output);
        }
    }

    fn detach(&mut self) {
        self.leave_terminal();
        let id = self.id;
        if self.interrupted {
            note!("rota: job {id} is cancelled, and is killed when its grace is over");
        } else if self.latest.as_ref().is_some_and(|detail| detail.job.state().is_final()) {
            // The job's end has been reported.
        } else if self.terminal.is_some() {
            let fate =
                if self.is_pending() { "keeps its place, but does not start" } else { "goes on" };
            note!(
                "\nrota: job {id} is detached and {fate}; `rota attach {id}` rejoins it and `rota cancel {id}` ends it"
            );
        } else {
            note!(
                "rota: job {id} goes on; `rota logs -f {id}` follows it and `rota cancel {id}` ends it"
            );
        }
    }
}

/// Tells a supervisor how far its output has been read, which lets it drop that part. Most jobs
/// write too little for it to matter.
fn report_progress(offsets: &Receiver<u64>, address: &SupervisorAddress) {
    const MIN_OFFSET: u64 = 128 << 10;
    /// A report can be lost with its connection, and the job may be waiting for it.
    const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
    let mut read = 0;
    let mut supervisor = None;
    loop {
        match offsets.recv_timeout(REPEAT_INTERVAL) {
            Ok(offset) => read = offsets.try_iter().last().unwrap_or(offset),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if read >= MIN_OFFSET {
            supervisor = supervisor.or_else(|| address.connect().ok());
            supervisor.take_if(|stream| frame::write(&*stream, &ToSupervisor::Read(read)).is_err());
        }
    }
}

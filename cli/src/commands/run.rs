//! `rota run`: submit, say why the job waits, stream its output, and exit as it did.

use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rota_core::command::Selection;
use rota_core::explain::{Reason, Why};
use rota_core::job::{Action, Finish, Job, JobId, JobState, Pipes, RunId, Status};
use rota_core::words::Name;
use signal_hook::consts::{SIGINT, SIGWINCH};

use super::options::JobArguments;
use super::output::Output;
use super::relay::{Relay, catch_signals, own_pipes, signalled, supervisor_of};
use super::{look, submit, usage_error};
use crate::client::{Client, Update};
use crate::payload::Mode;
use crate::render;

use crate::wire::run::{FromSupervisor, ToSupervisor};

use crate::sys::terminal::{RawMode, Size};
use crate::wire::{Detail, Place, Query, Reply, Request, frame};

/// How often a waiting job's reason is asked for again. Its start is pushed, not polled for.
const EXPLAIN_AGAIN: Duration = Duration::from_secs(15);
/// Only a job's first node says when its output has grown, and only while it can be reached.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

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

enum Event {
    Server(Update),
    /// `None` if there is nothing new to say.
    Why(Option<Box<Why>>),
    Lost(anyhow::Error),
    Attached,
    Detached,
    Supervisor(FromSupervisor),
    Signal(i32),
}

struct Session {
    client: Client,
    id: JobId,
    pty: bool,
    events: Sender<Event>,
    pipes: Pipes,
    relay: Relay,
    raw_mode: Option<RawMode>,
    latest: Option<Box<Detail>>,
    /// Dropping the last part ends the attempts to attach.
    attached_to: Option<(RunId, Name, Arc<()>)>,
    output: Output,
    /// `None` while a question is under way.
    explained_at: Option<Instant>,
    explained: Option<Reason>,
    server_away: bool,
    /// The supervisor's word on the present run.
    finish: Option<Finish>,
    interrupted: bool,
}

pub fn main(Arguments { pty, words, job }: Arguments) -> Result<ExitCode> {
    if job.is_array() {
        usage_error(
            "run",
            "an array has many outputs; use `rota submit --array`, then `rota wait`",
        );
    }
    let (client, (events, inbox)) = (Client::find()?, mpsc::channel());
    catch_signals(events.clone(), Event::Signal)?;
    let mode = if pty { Mode::Terminal(Size::current()) } else { Mode::Attached };
    let id = submit::submit(&client, job, words, None, mode)?;
    let (watcher, news) = (client.clone(), events.clone());
    thread::spawn(move || {
        let followed = watcher
            .follow(Query::Watch(id.into()), |update| drop(news.send(Event::Server(update))));
        followed.map_err(|why| news.send(Event::Lost(why)).ok())
    });
    let pipes = own_pipes();
    let mut session = Session {
        output: Output::new(&client, None),
        client,
        id,
        pty,
        events,
        relay: Relay::new(pipes.input),
        pipes,
        raw_mode: None,
        latest: None,
        attached_to: None,
        explained_at: Some(Instant::now()),
        explained: None,
        server_away: false,
        finish: None,
        interrupted: false,
    };
    session.attend(&inbox).inspect_err(|_| session.leave())
}

impl Session {
    fn attend(&mut self, inbox: &Receiver<Event>) -> Result<ExitCode> {
        loop {
            match inbox.recv_timeout(if self.is_wholly_here() { EXPLAIN_AGAIN } else { LOOK_AGAIN })
            {
                Ok(Event::Server(Update::Detail(detail))) => {
                    if let Some(status) = self.take_news(detail)? {
                        return Ok(status);
                    }
                }
                Ok(Event::Server(Update::ServerAway)) => {
                    self.server_away = true;
                    if self.attached_to.is_none() {
                        note!(
                            "rota: the server has gone away; job {} starts once it is back",
                            self.id
                        );
                    }
                }
                Ok(Event::Detached) if self.pty => {
                    note!("\r\nrota: the connection to job {} is lost; trying again\r", self.id)
                }
                Ok(Event::Why(why)) => self.say_why(why),
                Ok(Event::Lost(why)) => return Err(why),
                Ok(Event::Attached) if self.pty => {
                    self.raw_mode = self.raw_mode.take().or_else(RawMode::enter);
                    self.relay.send_soon(ToSupervisor::Resize(Size::current()));
                }
                Ok(Event::Supervisor(FromSupervisor::Ended(record))) => {
                    // The server knows better how a run with a broken pipe ends.
                    self.finish = Some(record.finish).filter(|_| record.facts.pipe_fault.is_none())
                }
                Ok(Event::Attached | Event::Detached | Event::Supervisor(_)) => {
                    self.copy_output()?
                }
                Ok(Event::Signal(SIGWINCH)) => {
                    self.relay.send_soon(ToSupervisor::Resize(Size::current()))
                }
                Ok(Event::Signal(SIGINT)) if !self.interrupted => self.cancel()?,
                Ok(Event::Signal(signal)) => {
                    self.leave();
                    return Ok(signalled(signal));
                }
                Err(_) if self.explained_at.is_some_and(|at| at.elapsed() >= EXPLAIN_AGAIN) => {
                    self.explain()
                }
                Err(_) => self.copy_output()?,
            }
            // The job's status arrives even while there is no server.
            if let (true, Some(Finish::Exited(code) | Finish::TimedOut(code))) =
                (self.server_away && self.is_wholly_here(), &self.finish)
            {
                let timed_out = matches!(self.finish, Some(Finish::TimedOut(0)));
                let status =
                    if timed_out { ExitCode::FAILURE } else { ExitCode::from(*code as u8) };
                return self.copy_output().map(|()| self.unless_cut(status));
            }
        }
    }

    fn take_news(&mut self, detail: Box<Detail>) -> Result<Option<ExitCode>> {
        let job = detail.job.clone();
        let first = detail
            .private
            .iter()
            .flat_map(|private| &private.places)
            .find(|place| place.in_last_run)
            .cloned();
        let first = first.filter(|_| {
            job.current_run().is_some_and(|run| !run.is_preparing() && !run.is_remote())
        });
        (self.latest, self.server_away) = (Some(detail), false);
        self.copy_output()?;
        if job.current_run().is_none() {
            let left = self.attached_to.take().and(job.runs.last()).and_then(|run| run.end);
            (self.raw_mode, self.finish) = (None, None);
            if let Some((_, outcome)) = left.filter(|_| job.status == Status::Pending) {
                note!("rota: job {} is back in the queue ({outcome}), and starts over", self.id);
            }
        }
        if job.current_run().is_some_and(|run| run.is_remote()) && self.explained.take().is_some() {
            note!(
                "rota: job {} starts on {}, and gets no input there",
                self.id,
                render::jobs::place(&job)
            );
        }
        match (&job.status, first) {
            (Status::Ended(_), _) if self.interrupted => {
                note!("rota: job {} is {}", self.id, job.state());
                return Ok(Some(signalled(SIGINT)));
            }
            (Status::Ended(_), _) => {
                // The output has said what was killed.
                if let Some(why) = job.ending_note().filter(|_| job.state() != JobState::Completed)
                {
                    note!("rota: job {} ended as {}: {why}", self.id, job.state());
                }
                return Ok(Some(self.unless_cut(look::exit_status(&job))));
            }
            (Status::Running(_), Some(place))
                if self
                    .attached_to
                    .as_ref()
                    .is_none_or(|(run, node, _)| (*run, node) != (job.run_id(), &place.node)) =>
            {
                if self.explained.take().is_some() || job.runs.len() > 1 {
                    note!("rota: job {} starts on {}", self.id, render::jobs::place(&job));
                }
                self.attach(job, place);
            }
            _ => self.explain(),
        }
        Ok(None)
    }

    fn attach(&mut self, job: Job, place: Place) {
        let (client, relay, events, wanted) =
            (self.client.clone(), self.relay.clone(), self.events.clone(), Arc::new(()));
        let (still_wanted, mut anew) = (Arc::downgrade(&wanted), job.spec.repeats_pipes);
        if self.pipes.output {
            let (client, job, place, (progress, offsets)) =
                (client.clone(), job.clone(), place.clone(), mpsc::channel());
            self.output.progress = Some((place.node.clone(), progress));
            thread::spawn(move || {
                report_progress(&offsets, || supervisor_of(&client, &job, &place).ok())
            });
        }
        (self.attached_to, self.finish) = (Some((job.run_id(), place.node.clone(), wanted)), None);
        thread::spawn(move || {
            while still_wanted.strong_count() > 0 {
                let supervisor = supervisor_of(&client, &job, &place)
                    .ok()
                    .filter(|_| still_wanted.strong_count() > 0);
                let opening = ToSupervisor::Attach { is_direct: place.is_here };
                if let Some(stream) =
                    supervisor.filter(|stream| relay.connect(stream, &opening, anew).is_ok())
                {
                    anew = false;
                    events.send(Event::Attached).ok()?;
                    while let Ok(news) = frame::read(&stream) {
                        let is_last =
                            matches!(news, FromSupervisor::Ended(_) | FromSupervisor::Refused(_));
                        events.send(Event::Supervisor(news)).ok().filter(|()| !is_last)?;
                    }
                    // This frees the thread that feeds it.
                    let _ = stream.shutdown(Shutdown::Both);
                    // The end of the job closes the connection too, and its news takes a moment.
                    thread::sleep(Duration::from_secs(1));
                    (!place.is_here && still_wanted.strong_count() > 0)
                        .then(|| events.send(Event::Detached))?
                        .ok()?;
                }
                thread::sleep(LOOK_AGAIN);
            }
            Some(())
        });
    }

    fn is_wholly_here(&self) -> bool {
        let mut places = self
            .latest
            .iter()
            .flat_map(|detail| &detail.private)
            .flat_map(|private| &private.places);
        places.all(|place| place.is_here || !place.in_last_run)
    }

    /// A pipe that has missed some of the output must not pass for whole.
    fn unless_cut(&self, status: ExitCode) -> ExitCode {
        if status == ExitCode::SUCCESS && self.pipes.output && self.output.is_cut {
            note!("rota: job {} completed, but not all of its output has arrived here", self.id);
            return ExitCode::FAILURE;
        }
        status
    }

    fn copy_output(&mut self) -> Result<()> {
        let Some(detail) = &self.latest else { return Ok(()) };
        let last_look = detail.job.state() == JobState::Completed
            || detail.job.state().is_final() && detail.job.ending_note().is_none();
        match self.output.copy(detail, last_look) {
            Err(why) if !why.is::<std::io::Error>() => {
                self.output.is_cut = true;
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
        let question = Query::WhyStill(self.id.into(), self.explained);
        thread::spawn(move || match client.ask(question) {
            Ok(Reply::Why(why)) => events.send(Event::Why(Some(why.into()))).ok(),
            _ => events.send(Event::Why(None)).ok(),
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
        // A refusal means that it has just ended, and news of that is on its way.
        if let Reply::Acted(_) =
            self.client.call(&Request::Act { action: Action::Cancel, selection })?
        {
            self.interrupted = true;
        }
        Ok(())
    }

    fn leave(&mut self) {
        self.raw_mode = None;
        let id = self.id;
        if self.interrupted {
            note!("rota: job {id} is cancelled, and is killed when its grace is over");
        } else if !self.latest.as_ref().is_some_and(|detail| detail.job.state().is_final()) {
            note!(
                "rota: job {id} goes on; `rota logs -f {id}` follows it and `rota cancel {id}` ends it"
            );
        }
    }
}

/// Tells a supervisor how far its output has been read, which lets it drop that part. Most jobs
/// write too little for it to matter.
fn report_progress(offsets: &Receiver<u64>, connect: impl Fn() -> Option<UnixStream>) {
    const LEAST: u64 = 128 << 10;
    /// A report can be lost with its connection, and the job may be waiting for it.
    const REPEAT: Duration = Duration::from_secs(1);
    let (mut read, mut supervisor) = (0, None);
    loop {
        match offsets.recv_timeout(REPEAT) {
            Ok(offset) => read = offsets.try_iter().last().unwrap_or(offset),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if read >= LEAST {
            supervisor = supervisor.or_else(&connect);
            supervisor.take_if(|stream| frame::write(&*stream, &ToSupervisor::Read(read)).is_err());
        }
    }
}

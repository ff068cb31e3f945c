//! A job that only holds resources, for as long as this process wants them.

use std::sync::Arc;

use anyhow::Result;
use rota_core::job::{Action, JobState, Signal, Status, SubmitCommand};
use rota_core::slurm::Fault;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::line::{Doorway, Line};
use super::{Event, Session};
use crate::client::Update;

use crate::payload::{Mode, Payload};
use crate::slurm::{scancel, submission};
use crate::supervisor::Exit;
use crate::wire::run::{FromSupervisor, ToSupervisor};
use crate::wire::{Detail, Query};

pub struct Allocation {
    pub detail: Box<Detail>,
    /// The job ends when this closes, so a client that is killed leaves nothing held.
    lifeline: Arc<Line>,
}

impl Allocation {
    /// `None` if the options ask for nothing to be run.
    pub fn get(session: &Session) -> Result<Option<Allocation>> {
        let (Session { client, given, words, .. }, is_salloc) =
            (session, session.given.submit_command == SubmitCommand::Salloc);
        let mut options = submission::job_options(given)?;
        let program = words.first().map(|word| {
            std::path::Path::new(word).file_name().unwrap_or(word).to_string_lossy().into_owned()
        });
        options.name = options.name.or(program);

        let mode = if given.has("no-shell") { Mode::Batch } else { Mode::Attached };
        let mut command = submission::command_line(given, None, words.clone(), mode)?;
        command.output = (mode == Mode::Batch).then(|| "/dev/null".into());
        let payload =
            Payload { command, script: None, environment: submission::environment(given) };
        if given.has("test-only") {
            return submission::rehearse(client, given.submit_command, options, payload)
                .map(|_| None);
        }
        let id = submission::send(client, given, options, payload)?;
        let (watcher, news) = (client.clone(), session.events.clone());
        std::thread::spawn(move || {
            let tell = |update| {
                if let Update::Detail(detail) = update {
                    drop(news.send(Event::News(Ok(detail))))
                }
            };
            watcher
                .follow(Query::Watch(id.into()), tell)
                .map_err(|why| news.send(Event::News(Err(why))).ok())
        });
        let (mut has_waited, revoked) =
            (false, || Fault::new(1, format!("Job allocation {id} has been revoked")));
        let detail = loop {
            match session.inbox.recv()? {
                Event::News(detail) => match detail? {
                    detail if detail.job.current_run().is_some_and(|run| !run.is_preparing()) => {
                        break detail;
                    }
                    detail if detail.job.state().is_final() => {
                        return Err(detail
                            .job
                            .ending_note()
                            .into_iter()
                            .fold(revoked(), Fault::because)
                            .into());
                    }
                    detail
                        if detail.job.status == Status::Pending
                            && !std::mem::replace(&mut has_waited, true) =>
                    {
                        is_salloc.then(|| session.remark(format!("Pending job allocation {id}")));
                        session.remark(format!("job {id} queued and waiting for resources"));
                    }
                    _ => {}
                },
                Event::Signal(SIGINT | SIGTERM | SIGHUP | SIGQUIT) => {
                    scancel::act(client, Action::Cancel, &[client.detail(id.into())?.job])?;
                    return Err(revoked().into());
                }
                _ => {}
            }
        };
        has_waited.then(|| session.remark(format!("job {id} has been allocated resources")));
        is_salloc.then(|| session.remark(format!("Granted job allocation {id}")));
        let job = detail.job.clone();
        let attached =
            (mode != Mode::Batch).then(|| Allocation::attach(session, detail)).transpose();
        attached.inspect_err(|_| drop(scancel::act(client, Action::Cancel, &[job])))
    }

    /// A start can be taken back before its launch, and then comes again, perhaps elsewhere.
    fn attach(session: &Session, mut detail: Box<Detail>) -> Result<Allocation> {
        loop {
            if let Some(Ok(lifeline)) = Doorway::all(&session.client, &detail)
                .first()
                .map(|submit_command| submit_command.line(ToSupervisor::Tether))
            {
                let kept = lifeline.clone();
                std::thread::spawn(move || {
                    kept.listen(|message| matches!(message, FromSupervisor::Ended(_)).then_some(()))
                });
                return Ok(Allocation { detail, lifeline });
            }
            session.pause(std::time::Duration::from_millis(200))?;
            *detail = session.client.detail(detail.job.id.into())?;
            if detail.job.state().is_final() {
                return Err(Fault::new(
                    1,
                    format!(
                        "job {} ended as {}: {}",
                        detail.job.id,
                        detail.job.state(),
                        detail.job.ending_note().unwrap_or_default()
                    ),
                )
                .into());
            }
        }
    }

    /// Ends the job with the step's status, and waits until its resources are free.
    pub fn give_up(self, session: &Session, outcome: Result<Exit>) -> Result<u8> {
        let (id, (code, by_signal)) = (self.detail.job.id, *outcome.as_ref().unwrap_or(&(1, None)));
        let signal = Signal::from_exit_code(code, by_signal)
            .map_or(String::new(), |signal| signal.0.to_string());
        self.lifeline.feeder.feed(&format!("{code} {signal}\n").as_bytes().into());
        let outcome = outcome.map(|(code, _)| code as u8);
        let is_over = |detail: &Detail| {
            detail.job.current_run().is_none() || detail.job.run_id() != self.detail.job.run_id()
        };
        let mut latest = session.client.detail(id.into()).map(Box::new);
        while latest.as_ref().is_ok_and(|detail| !is_over(detail)) {
            match session.inbox.recv()? {
                Event::News(news) => latest = news,
                Event::Signal(SIGINT | SIGTERM) => return outcome,
                _ => {}
            }
        }
        let Ok(Detail { job, .. }) = latest.map(|detail| *detail) else { return outcome };
        let ending = job
            .runs
            .get(self.detail.job.runs.len() - 1)
            .and_then(|run| run.end)
            .map_or(job.state(), |(_, ending)| ending);
        if !job.state().is_final() {
            // It went back to the queue, and there is nobody to run it for a second time.
            scancel::act(&session.client, Action::Cancel, std::slice::from_ref(&job))?;
        }
        if matches!(ending, JobState::Completed | JobState::Failed) {
            return outcome;
        }
        note!(
            "{}: error: job {id} ended as {ending}{}",
            session.given.submit_command,
            job.ending_note().map_or(String::new(), |note| format!(": {note}"))
        );
        outcome.map(|status| status.max(1))
    }
}

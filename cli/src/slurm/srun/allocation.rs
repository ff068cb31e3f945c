//! A job that only holds resources, for as long as this process wants them.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rota_core::job::{Action, JobId, JobState, Signal, Status, SubmitCommand};
use rota_core::slurm::Fault;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::{Session, SessionEvent};
use crate::client::JobUpdate;

use crate::client::steps::{Connection, Supervisor, has_run_ended};
use crate::payload::{Mode, Payload};
use crate::slurm::{fault, job_environment, scancel, submission};
use crate::supervisor::Exit;
use crate::wire::Detail;
use crate::wire::run::{FromSupervisor, ToSupervisor};

pub struct Allocation {
    pub detail: Box<Detail>,
    /// The job ends when this closes, so a client that is killed leaves nothing held.
    tether: Arc<Connection>,
}

impl Allocation {
    /// `None` if the options ask for nothing to be run.
    pub fn get(session: &Session) -> Result<Option<Allocation>> {
        let Session { client, given, words, .. } = session;
        let mut options = submission::hinted_options(given)?;
        let program = words.first().map(|word| {
            std::path::Path::new(word).file_name().unwrap_or(word).to_string_lossy().into_owned()
        });
        options.name = options.name.or(program);

        let mode = if given.has("no-shell") { Mode::Batch } else { Mode::Attached };
        let mut command = submission::command_line(given, None, words.clone(), mode)?;
        command.output = (mode == Mode::Batch).then(|| "/dev/null".into());
        let payload = Payload {
            command,
            script: None,
            environment: job_environment::environment(given)?,
            sweep: Vec::new(),
        };
        if given.has("test-only") {
            return submission::test_only(client, given.submit_command, options, payload)
                .map(|_| None);
        }
        let id = submission::send(client, given, options, payload)?;
        let events = session.events.clone();
        client.watch(id.into(), move |update| match update {
            Ok(JobUpdate::Detail(detail)) => drop(events.send(SessionEvent::Job(Ok(detail)))),
            Ok(JobUpdate::ServerAway) => {}
            Err(why) => drop(events.send(SessionEvent::Job(Err(why)))),
        });
        let detail = Allocation::await_start(session, id)?;
        if mode == Mode::Batch {
            return Ok(None);
        }
        let job = detail.job.clone();
        let attached = Allocation::attach(session, detail).map(Some);
        attached.inspect_err(|_| drop(scancel::act(client, Action::Cancel, &[job])))
    }

    fn await_start(session: &Session, id: JobId) -> Result<Box<Detail>> {
        let client = &session.client;
        let is_salloc = session.given.submit_command == SubmitCommand::Salloc;
        let revoked = || fault(format!("Job allocation {id} has been revoked"));
        let cancel = || scancel::act(client, Action::Cancel, &[client.detail(id.into())?.job]);
        let mut has_waited = false;
        let began = Instant::now();
        let patience = session.given.patience()?.filter(|span| span.0 > 0).map(Duration::from);
        let detail = loop {
            let left = patience.map_or(Duration::MAX, |span| span.saturating_sub(began.elapsed()));
            let Ok(event) = session.inbox.recv_timeout(left) else {
                cancel()?;
                bail!(submission::too_busy(session.given.submit_command));
            };
            let detail = match event {
                SessionEvent::Job(detail) => detail?,
                SessionEvent::Signal(SIGINT | SIGTERM | SIGHUP | SIGQUIT) => {
                    cancel()?;
                    bail!(revoked());
                }
                _ => continue,
            };
            let job = &detail.job;
            if job.current_run().is_some_and(|run| !run.is_preparing()) {
                break detail;
            } else if job.state().is_final() {
                bail!(job.ending_note().into_iter().fold(revoked(), Fault::because));
            } else if job.status == Status::Pending && !has_waited {
                has_waited = true;
                if is_salloc {
                    session.remark(format!("Pending job allocation {id}"));
                }
                session.remark(format!("job {id} queued and waiting for resources"));
            }
        };
        if has_waited {
            session.remark(format!("job {id} has been allocated resources"));
        }
        if is_salloc {
            // As in Slurm, the bell rings unasked after a wait in which the user may have turned away.
            let rings = session.given.has("bell") || began.elapsed() > Duration::from_secs(10);
            let rings = rings && !session.given.has("no-bell") && std::io::stderr().is_terminal();
            session
                .remark(format!("Granted job allocation {id}{}", if rings { "\x07" } else { "" }));
        }
        Ok(detail)
    }

    /// A start can be taken back before its launch, and then comes again, perhaps elsewhere.
    fn attach(session: &Session, mut detail: Box<Detail>) -> Result<Allocation> {
        loop {
            if let Some(first) = Supervisor::all(&session.client, &detail).first()
                && let Ok(tether) = first.connect(ToSupervisor::Tether)
            {
                let kept = tether.clone();
                std::thread::spawn(move || {
                    kept.listen(|message| matches!(message, FromSupervisor::Ended(_)).then_some(()))
                });
                return Ok(Allocation { detail, tether });
            }
            session.pause(std::time::Duration::from_millis(200))?;
            *detail = session.client.detail(detail.job.id.into())?;
            let job = &detail.job;
            if job.state().is_final() {
                let why = job.ending_note().unwrap_or_default();
                bail!(fault(format!("job {} ended as {}: {why}", job.id, job.state())));
            }
        }
    }

    /// Ends the job with the step's status, and waits until its resources are free.
    pub fn release(self, session: &Session, outcome: Result<Exit>) -> Result<u8> {
        let id = self.detail.job.id;
        let (code, by_signal) = *outcome.as_ref().unwrap_or(&(1, None));
        let signal = Signal::from_exit_code(code, by_signal)
            .map_or(String::new(), |signal| signal.0.to_string());
        self.tether.feeder.feed(&format!("{code} {signal}\n").as_bytes().into());
        let outcome = outcome.map(|(code, _)| code as u8);
        let mut latest = session.client.detail(id.into()).map(Box::new);
        while latest.as_ref().is_ok_and(|detail| !has_run_ended(&self.detail.job, &detail.job)) {
            match session.inbox.recv()? {
                SessionEvent::Job(update) => latest = update,
                SessionEvent::Signal(SIGINT | SIGTERM) => return outcome,
                _ => {}
            }
        }
        let Ok(Detail { job, .. }) = latest.map(|detail| *detail) else { return outcome };
        let run = job.runs.get(self.detail.job.runs.len() - 1);
        let ending = run.and_then(|run| run.end).map_or(job.state(), |(_, ending)| ending);
        if !job.state().is_final() {
            // The job went back to the queue, and there is nobody to run it for a second time.
            scancel::act(&session.client, Action::Cancel, std::slice::from_ref(&job))?;
        }
        if matches!(ending, JobState::Completed | JobState::Failed) {
            return outcome;
        }
        let why = job.ending_note().map_or(String::new(), |note| format!(": {note}"));
        note!("{}: error: job {id} ended as {ending}{why}", session.given.submit_command);
        outcome.map(|status| status.max(1))
    }
}

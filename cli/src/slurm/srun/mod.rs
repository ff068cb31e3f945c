//! `srun` and `salloc`. Outside a job, each first gets one that only holds its resources.

mod allocation;
mod layout;
mod reservation;
mod sinks;
mod step;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver, Sender};

use allocation::Allocation;
use anyhow::{Result, bail};
use rota_core::job::{Job, JobRef, JobState, SubmitCommand};
use rota_core::slurm::{Fault, Given};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use step::Step;

use super::{fatal, fault, submission};
use crate::client::{Client, environment::exported_names, relay::catch_signals};
use crate::image::{self, Container};
use crate::supervisor::Exit;
use crate::wire::Detail;

enum SessionEvent {
    Signal(i32),
    Job(Result<Box<Detail>>),
    /// A task's rank, and its exit code or why there is none.
    TaskEnded(u32, Result<Exit, String>),
}

/// One call of `srun` or `salloc`: its options, its command, and the events that reach it.
struct Session {
    client: Client,
    given: Given,
    words: Vec<OsString>,
    events: Sender<SessionEvent>,
    inbox: Receiver<SessionEvent>,
}

impl Session {
    fn begin(program: SubmitCommand, words: &[OsString]) -> Result<Option<Session>> {
        let Some((parsed, words)) = submission::parse(program, words)? else { return Ok(None) };
        let mut given = Given::new(program);
        submission::complete(&mut given, parsed)?;
        if let Some(folder) =
            given.get("chdir").filter(|folder| !std::path::Path::new(folder).is_dir())
        {
            bail!("there is no folder {folder}; make it, or give another with --chdir");
        }
        let (events, inbox) = mpsc::channel();
        catch_signals(&[SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM], events.clone(), SessionEvent::Signal)?;
        Ok(Some(Session { client: Client::find()?, given, words, events, inbox }))
    }

    /// Waits for this long, and fails if a signal asks the process to end meanwhile.
    fn pause(&self, span: std::time::Duration) -> Result<(), Fault> {
        match self.inbox.recv_timeout(span) {
            Ok(SessionEvent::Signal(signal @ (SIGINT | SIGTERM | SIGHUP | SIGQUIT))) => {
                Err(Fault::new(128 + signal as u8, "Cancelled while waiting"))
            }
            _ => Ok(()),
        }
    }

    /// The command as a task runs it, which is in a container if the options name an image.
    fn task_words(&self) -> Result<Vec<OsString>> {
        let text = |name| self.given.get(name).filter(|text| !text.is_empty()).map(String::from);
        let (mut image, mut mounts) = (text("container-image"), text("container-mounts"));
        image::resolve(&mut image, &mut mounts)?;
        let (workdir, named) = (text("container-workdir"), text("container-env"));
        let Some(image) = image else {
            if workdir.or(named).is_some() {
                bail!("--container-workdir and --container-env need a --container-image");
            }
            return Ok(self.words.clone());
        };
        let mut keep = exported_names(self.given.get("export"));
        keep.extend(named.iter().flat_map(|list| list.split(',')).map(Into::into));
        Ok(Container { image, mounts, workdir, keep, show: Vec::new() }.around(self.words.clone()))
    }

    fn remark(&self, text: impl std::fmt::Display) {
        if !self.given.has("quiet") {
            note!("{}: {text}", self.given.submit_command);
        }
    }
}

pub fn srun(words: &[OsString]) -> Result<u8> {
    let Some(session) = Session::begin(SubmitCommand::Srun, words)? else { return Ok(0) };
    if session.words.is_empty() && !session.given.has("test-only") {
        bail!(fatal("No command given to execute."));
    }
    let variable = || {
        ["SLURM_JOB_ID", "SLURM_JOBID", "ROTA_JOB_ID"]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|id| !id.is_empty()))
    };
    if !session.given.has("test-only")
        && let Some(id) = session.given.get("jobid").map(String::from).or_else(variable)
    {
        return Step::new(&session, &running_job(&session, &id)?, false)?
            .run()
            .map(|(code, _)| code as u8);
    }
    let Some(allocation) = Allocation::get(&session)? else { return Ok(0) };
    let outcome = Step::new(&session, &allocation.detail, true).and_then(Step::run);
    allocation.release(&session, outcome)
}

pub fn salloc(words: &[OsString]) -> Result<u8> {
    let Some(mut session) = Session::begin(SubmitCommand::Salloc, words)? else { return Ok(0) };
    if !session.given.has("job-name") {
        session.given.take([("job-name", "interactive".into())]);
    }
    if session.words.is_empty() {
        session.words.push(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
    }
    let Some(allocation) = Allocation::get(&session)? else { return Ok(0) };
    let outcome = Step::interactive(&session, &allocation.detail, std::io::stdin().is_terminal())
        .and_then(Step::run);
    session.remark(format!("Relinquishing job allocation {}", allocation.detail.job.id));
    allocation.release(&session, outcome)
}

fn step_refused(job: &Job, why: &str) -> Fault {
    fault(format!("Unable to create step for job {}: {why}", job.id))
}

/// The running job with this id, if it is the caller's.
fn running_job(session: &Session, id: &str) -> Result<Detail> {
    let refuse = |why: &str| {
        anyhow::Error::from(fault(format!("Unable to confirm allocation for job {id}: {why}")))
    };
    let found = id.parse::<JobRef>().ok().map(|job| session.client.detail(job));
    let detail = match found {
        Some(Err(error)) if super::topic(&error).is_none() => {
            await_own_job(session, id).ok_or(error)?
        }
        Some(Ok(detail)) => detail,
        _ => return Err(refuse("Invalid job id specified")),
    };
    match detail.job.state() {
        _ if detail.private.is_none() => Err(refuse("Access/permission denied")),
        JobState::Running => Ok(detail),
        JobState::Pending => Err(refuse("Job is pending execution")),
        _ => Err(refuse("Job/step already completing or completed")),
    }
}

/// A job outlives its server, so a step that it starts waits for that to come back.
fn await_own_job(session: &Session, id: &str) -> Option<Detail> {
    std::env::var("ROTA_JOB_ID").ok().filter(|own| own == id)?;
    note!("srun: the server is away; waiting for it to come back");
    loop {
        session.pause(std::time::Duration::from_millis(500)).ok()?;
        match session.client.detail(id.parse().ok()?) {
            Err(error) if super::topic(&error).is_none() => {}
            answer => return answer.ok(),
        }
    }
}

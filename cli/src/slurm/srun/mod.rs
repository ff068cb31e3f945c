//! `srun` and `salloc`. Outside a job, each first gets one that only holds its resources.

mod allocation;
mod layout;
mod reservation;
mod sinks;
mod step;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use allocation::Allocation;
use anyhow::{Result, bail};
use rota_core::job::{Job, JobRef, JobState, SubmitCommand};
use rota_core::slurm::{Fault, Given, Parsed, inputs::Setting, variables};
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
    fn begin(program: SubmitCommand, words: Vec<OsString>) -> Result<Session> {
        let (events, inbox) = mpsc::channel();
        catch_signals(&[SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM], events.clone(), SessionEvent::Signal)?;
        Ok(Session { client: Client::find()?, given: Given::new(program), words, events, inbox })
    }

    /// Takes the options of the variables and the command line. `job` is the one to start a step of.
    fn take_options(&mut self, parsed: Parsed, job: Option<&Job>) -> Result<()> {
        let program = self.given.submit_command;
        let mut settings = submission::settings(program, |name| std::env::var(name).ok());
        if let Some(job) = job {
            keep_for_step(&mut settings, job);
        }
        submission::complete(&mut self.given, settings, parsed)?;
        if let Some(folder) = self.given.get("chdir").filter(|folder| !Path::new(folder).is_dir()) {
            bail!("there is no folder {folder}; make it, or give another with --chdir");
        }
        Ok(())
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

/// A job's variables repeat its options, which a step inherits from the job itself. So they count
/// only where the job has changed them, and not at all for a step of another job.
fn keep_for_step(settings: &mut Vec<Setting>, job: &Job) {
    let mut of_job = variables::as_asked(job);
    of_job.push(("SLURM_JOB_NUM_NODES".into(), job.request().nodes.to_string()));
    let lookup = |name: &str| Some(of_job.iter().find(|(own, _)| own == name)?.1.clone());
    let of_job = submission::settings(SubmitCommand::Srun, lookup);
    let is_other_job = std::env::var("SLURM_JOB_ID").is_ok_and(|id| id != job.id.to_string());
    settings.retain(|setting| {
        setting.option != "job-name"
            && !of_job.contains(setting)
            && !(is_other_job && variables::is_job_variable(&setting.variable))
    });
}

pub fn srun(words: &[OsString]) -> Result<u8> {
    let Some((parsed, words)) = submission::parse(SubmitCommand::Srun, words)? else {
        return Ok(0);
    };
    let mut session = Session::begin(SubmitCommand::Srun, words)?;
    if session.words.is_empty() && !parsed.has("test-only") {
        bail!(fatal("No command given to execute."));
    }
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if variable("SLURM_HOSTFILE").is_some() && !parsed.has("nodelist") {
        bail!(Fault::unsupported("SLURM_HOSTFILE", "give --nodefile and --distribution"));
    }
    let id = parsed.last("jobid").map(String::from);
    let id = id
        .or_else(|| ["SLURM_JOB_ID", "SLURM_JOBID", "ROTA_JOB_ID"].into_iter().find_map(variable));
    if let Some(id) = id.filter(|_| !parsed.has("test-only")) {
        let detail = running_job(&session, &id)?;
        session.take_options(parsed, Some(&detail.job))?;
        return Step::new(&session, &detail, false)?.run().map(|(code, _)| code as u8);
    }
    session.take_options(parsed, None)?;
    let nodes = session.given.nodes()?.unwrap_or(1);
    session.given.check_mpi(session.given.shape()?.task_count(nodes, 1).unwrap_or(nodes))?;
    let Some(allocation) = Allocation::get(&session)? else { return Ok(0) };
    let outcome = Step::new(&session, &allocation.detail, true).and_then(Step::run);
    allocation.release(&session, outcome)
}

pub fn salloc(words: &[OsString]) -> Result<u8> {
    let Some((parsed, words)) = submission::parse(SubmitCommand::Salloc, words)? else {
        return Ok(0);
    };
    let mut session = Session::begin(SubmitCommand::Salloc, words)?;
    session.given.take([("job-name", "interactive".into())]);
    session.take_options(parsed, None)?;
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
        let mut fault = fault(format!("Unable to confirm allocation for job {id}: {why}"));
        fault
            .lines
            .push(format!("Check SLURM_JOB_ID environment variable. Expired or invalid job {id}"));
        anyhow::Error::from(fault)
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

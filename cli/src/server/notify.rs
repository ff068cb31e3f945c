//! The `[notify]` hook. Its commands run one at a time, in order, away from the engine.

use std::process::Stdio;
use std::time::Duration;

use rota_core::command::Effect;
use rota_core::config::NotifyEvent;
use rota_core::job::{Job, JobState, RunId};
use rota_core::state::Changes;
use rota_core::view::JobView;
use rota_core::words::Name;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tracing::warn;

use super::shared::{Outbox, Shared};
use crate::sys;

const MAX_WAITING: usize = 4096;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Notifier {
    queue: Sender<Call>,
    is_dropping: bool,
}

struct Call {
    command: Vec<String>,
    folder: std::path::PathBuf,
    input: Vec<u8>,
}

#[derive(Serialize)]
struct Notice {
    event: NotifyEvent,
    time: u64,
    job: JobView,
    /// More than 1 when waiting tasks of an array end together.
    count: u32,
    /// The address, if the job asked for mail of this with --mail-type.
    mail: Option<String>,
}

impl Notifier {
    /// Call it inside a runtime.
    pub fn start() -> Notifier {
        let (queue, calls) = channel(MAX_WAITING);
        tokio::spawn(run_all(calls));
        Notifier { queue, is_dropping: false }
    }

    /// Call it once the turn is committed.
    pub fn notify(
        &mut self,
        shared: &Shared,
        outbox: &Outbox,
        changes: &Changes,
        effects: &[Effect],
    ) {
        let Some(hook) = &shared.config().notify else { return };
        let mut tell = |event, job: &Job| {
            if hook.events.contains(&event) || mail(event, job).is_some() {
                self.enqueue(shared, hook.command.clone(), event, job);
            }
        };
        for job in &outbox.started {
            tell(NotifyEvent::Start, job);
        }
        for job in outbox.gone_idle.iter().filter_map(|&run| shared.state().job_in(run)) {
            tell(NotifyEvent::Idle, job);
        }
        for effect in effects {
            if let Effect::Preempt(run) = effect
                && let Some(job) = shared.state().job_in(*run)
            {
                tell(NotifyEvent::Preemption, job);
            }
        }
        for job in changes.jobs.iter().filter(|job| job.state().is_final()) {
            let is_failure = has_failed(job) && hook.events.contains(&NotifyEvent::Failure);
            tell(if is_failure { NotifyEvent::Failure } else { NotifyEvent::End }, job);
        }
    }

    fn enqueue(&mut self, shared: &Shared, command: Vec<String>, event: NotifyEvent, job: &Job) {
        let job: Job = shared.state().measured(job.clone());
        let notice = Notice {
            event,
            time: shared.now.secs(),
            job: JobView::new(&job, None),
            count: job.count,
            mail: mail(event, &job),
        };
        let input = [serde_json::to_vec(&notice).unwrap_or_default(), b"\n".into()].concat();
        let folder = shared.instance.config.parent().filter(|folder| folder.is_dir());
        let folder = folder.unwrap_or("/".as_ref()).into();
        let is_full = self.queue.try_send(Call { command, folder, input }).is_err();
        if is_full && !self.is_dropping {
            warn!("{MAX_WAITING} events wait for the notify command; later ones are dropped");
        }
        self.is_dropping = is_full;
    }
}

/// A run's start is told once, when its first node reports it.
pub fn note_start(shared: &mut Shared, node: &Name, run: RunId) {
    if shared.config().notify.is_some()
        && let Some(job) = shared.state().job_in(run)
        && job.current_run().is_some_and(|run| run.parts[0].node == *node)
    {
        shared.outbox.started.push(job.clone());
    }
}

fn has_failed(job: &Job) -> bool {
    !matches!(job.state(), JobState::Completed | JobState::Cancelled | JobState::Preempted)
}

fn mail(event: NotifyEvent, job: &Job) -> Option<String> {
    let slurm = job.spec.slurm.as_ref()?;
    let is_wanted = |kind: &str| match event {
        NotifyEvent::Start => kind == "BEGIN",
        NotifyEvent::Preemption => kind == "REQUEUE",
        NotifyEvent::Idle => false,
        NotifyEvent::End | NotifyEvent::Failure => {
            kind == "END"
                || kind == "FAIL" && has_failed(job)
                || kind == "TIME_LIMIT" && job.state() == JobState::Timeout
        }
    };
    let mut kinds = slurm.remark("mail-type")?.split(',');
    kinds.any(is_wanted).then(|| slurm.remark("mail-user").unwrap_or(&job.spec.user).into())
}

async fn run_all(mut calls: Receiver<Call>) {
    while let Some(call) = calls.recv().await {
        if let Err(why) = run(call).await {
            warn!("the notify command {why}");
        }
    }
}

async fn run(Call { command, folder, input }: Call) -> Result<(), String> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).current_dir(folder).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot be started: {program}: {}", sys::reason(&error)))?;
    let group = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
    let ending = async {
        if let Some(mut pipe) = child.stdin.take() {
            // The command need not read its input.
            let _ = pipe.write_all(&input).await;
        }
        child.wait().await
    };
    match tokio::time::timeout(COMMAND_TIMEOUT, ending).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("failed ({status})")),
        Ok(Err(error)) => Err(sys::reason(&error)),
        Err(_) => {
            if let Some(group) = group {
                let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            }
            Err(format!("was killed after {} s", COMMAND_TIMEOUT.as_secs()))
        }
    }
}

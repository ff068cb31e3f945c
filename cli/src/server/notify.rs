//! The `[notify]` hook. Its commands run one at a time, in order, away from the engine.

use std::process::Stdio;
use std::time::Duration;

use rota_core::command::Effect;
use rota_core::config::Happening;
use rota_core::job::{Job, JobState, RunId};
use rota_core::state::Changes;
use rota_core::view::JobView;
use rota_core::words::Name;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tracing::warn;

use super::engine::{Engine, Turn};
use crate::sys;

const MAX_WAITING: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(30);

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
    event: Happening,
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
        tokio::spawn(work(calls));
        Notifier { queue, is_dropping: false }
    }
}

impl Engine {
    pub(super) fn note_start(&self, node: &Name, run: RunId, turn: &mut Turn) {
        if let Some(job) = self
            .state
            .job_in(run)
            .filter(|job| job.current_run().is_some_and(|run| run.parts[0].node == *node))
        {
            turn.starts.extend(self.state.config().notify.is_some().then(|| job.clone()));
        }
    }

    /// Call it once the turn is committed.
    pub(super) fn notify(&mut self, turn: &Turn, changes: &Changes, effects: &[Effect]) {
        let Some(hook) = &self.state.config().notify else { return };
        let preempted = effects.iter().filter_map(|effect| {
            if let Effect::Preempt(run) = effect {
                Some((Happening::Preemption, *run))
            } else {
                None
            }
        });
        let running = turn
            .happenings
            .iter()
            .copied()
            .chain(preempted)
            .filter_map(|(event, run)| Some((event, self.state.job_in(run)?)));
        let ended = changes.jobs.iter().filter(|job| job.state().is_final()).map(|job| {
            (
                if has_failed(job) && hook.events.contains(&Happening::Failure) {
                    Happening::Failure
                } else {
                    Happening::End
                },
                job,
            )
        });
        let all = turn.starts.iter().map(|job| (Happening::Start, job)).chain(running).chain(ended);
        for (event, job) in
            all.filter(|(event, job)| hook.events.contains(event) || mail(*event, job).is_some())
        {
            let job: Job = self.state.measured(job.clone());
            let notice = Notice {
                event,
                time: self.now.secs(),
                job: JobView::new(&job, None),
                count: job.count,
                mail: mail(event, &job),
            };
            let input = [serde_json::to_vec(&notice).unwrap_or_default(), b"\n".into()].concat();
            let folder = self
                .instance
                .config
                .parent()
                .filter(|folder| folder.is_dir())
                .unwrap_or("/".as_ref())
                .into();
            let is_full = self
                .notifier
                .queue
                .try_send(Call { command: hook.command.clone(), folder, input })
                .is_err();
            if is_full && !self.notifier.is_dropping {
                warn!("{MAX_WAITING} events wait for the notify command; later ones are dropped");
            }
            self.notifier.is_dropping = is_full;
        }
    }
}

fn has_failed(job: &Job) -> bool {
    !matches!(job.state(), JobState::Completed | JobState::Cancelled | JobState::Preempted)
}

fn mail(event: Happening, job: &Job) -> Option<String> {
    let slurm = job.spec.slurm.as_ref()?;
    let is_wanted = |kind: &str| match event {
        Happening::Start => kind == "BEGIN",
        Happening::Preemption => kind == "REQUEUE",
        Happening::Idle => false,
        Happening::End | Happening::Failure => {
            kind == "END"
                || kind == "FAIL" && has_failed(job)
                || kind == "TIME_LIMIT" && job.state() == JobState::Timeout
        }
    };
    slurm
        .remark("mail-type")?
        .split(',')
        .any(is_wanted)
        .then(|| slurm.remark("mail-user").unwrap_or(&job.spec.user).into())
}

async fn work(mut calls: Receiver<Call>) {
    while let Some(call) = calls.recv().await {
        if let Err(why) = make(call).await {
            warn!("the notify command {why}");
        }
    }
}

async fn make(Call { command, folder, input }: Call) -> Result<(), String> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let mut command = tokio::process::Command::new(program);
    command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot be started: {program}: {}", sys::reason(&error)))?;
    let group = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
    let ending = async {
        if let Some(mut pipe) = child.stdin.take() {
            // It need not read it.
            let _ = pipe.write_all(&input).await;
        }
        child.wait().await
    };
    match tokio::time::timeout(PATIENCE, ending).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("failed ({status})")),
        Ok(Err(error)) => Err(sys::reason(&error)),
        Err(_) => {
            let _ = group.map(|group| {
                rustix::process::kill_process_group(group, rustix::process::Signal::KILL)
            });
            Err(format!("was killed after {} s", PATIENCE.as_secs()))
        }
    }
}

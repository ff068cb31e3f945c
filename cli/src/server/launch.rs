//! Turning the scheduler's effects into orders for the node.

use anyhow::{Context, Result};
use rota_core::internal::{Effect, Job, RunId, StopPurpose};

use super::engine::Engine;
use crate::node::{Assignment, Order, capture_path, job_environment};
use crate::payload::Mode;
use crate::supervisor::protocol::{Launch, RunFiles, ToSupervisor};

impl Engine {
    pub(super) fn carry_out(&self, effect: Effect) {
        let (run, message) = match effect {
            Effect::Launch(run) => {
                return self.state.live_job(run.job).into_iter().for_each(|job| self.assign(job));
            }
            Effect::Stop(run) => (run, ToSupervisor::Stop),
            Effect::Preempt(run) => (run, ToSupervisor::Preempt),
            Effect::SetLimit(run, limit) => (run, ToSupervisor::SetLimit(limit)),
            Effect::Signal { run, signal, every_process } => {
                (run, ToSupervisor::Signal { signal, every_process })
            }
        };
        self.order(Order::Tell(run, message));
    }

    /// Hands a running job to the node, whether or not it has been launched before.
    pub(super) fn assign(&self, job: &Job) {
        let cards = job.current_run().into_iter().flat_map(|run| &run.cards);
        let assignment = Assignment {
            launch: self.launch(job).map(Box::new).map_err(|why| format!("{why:#}")),
            stop: job.stop().map(|stop| match stop.purpose {
                StopPurpose::Preempt { .. } => ToSupervisor::Preempt,
                _ => ToSupervisor::Stop,
            }),
            limit: Some(job.request().time_limit),
            cards: cards.map(|card| card.uuid.clone()).collect(),
            mark: self.mark(job.run_id()),
        };
        self.order(Order::SeeThrough(job.run_id(), assignment));
    }

    /// Unique on this machine, since the path of the run's files is.
    pub(super) fn mark(&self, run: RunId) -> String {
        RunFiles::new(&self.instance.state(), run).0.display().to_string()
    }

    fn launch(&self, job: &Job) -> Result<Launch> {
        let cards = job.current_run().and_then(|run| self.state.cards_of(run));
        let cards = cards.context("a card that it was given has gone")?;
        let submission = self.store.submission(job.origin())?;
        let (mut environment, script) = self.store.contents(job.origin())?;
        // A job must find its server from any folder, and know its own.
        for (name, value) in &mut environment {
            match name.to_str() {
                Some("ROTA_HOME") if !value.is_empty() => {
                    *value = self.instance.home.clone().into()
                }
                Some("PWD") => value.clone_from(&submission.command.folder),
                _ => {}
            }
        }
        let mode = submission.command.mode;
        Ok(Launch {
            label: job.label().to_string(),
            uid: submission.uid,
            gid: submission.gid,
            script,
            environment: job_environment(environment, job, &cards, &self.mark(job.run_id())),

            mode,
            output_file: submission.output_file(job).map(Into::into),
            empty_output_first: submission.starts_afresh(job),
            capture: (mode != Mode::Batch)
                .then(|| capture_path(&self.instance.state(), job.id).into()),
            time_limit: job.request().time_limit,
            warning: job.spec.warning,
            grace: self.state.config().scheduler.grace,
            inherited: submission.command.inherited,
            words: submission.command.words,
            folder: submission.command.folder,
        })
    }
}

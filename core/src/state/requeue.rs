//! A requeue with new options. It is one step, so that no job starts with the old ones.

use super::admission::check_queued;
use super::update::check_updatable;
use super::{Context, State, sizing};
use crate::command::{Acted, Caller, Selection};
use crate::job::{Action, Job, JobOptions, Rank, Refusal, Status, StopPurpose};
use crate::prelude::*;

/// The selected jobs that can be requeued, and notes on the named ones that cannot.
type Requeueable = (Vec<(Job, Rank)>, Vec<String>);

impl State {
    /// The jobs that [`State::requeue_with`] would change, each as it would wait without the change.
    pub fn to_requeue(
        &self,
        cx: Context,
        caller: &Caller,
        hold: bool,
        selection: &Selection,
    ) -> Result<Vec<Job>, Refusal> {
        let (chosen, _) = self.requeueable(cx, caller, hold, selection)?;
        Ok(chosen.into_iter().map(|(job, _)| Job { status: Status::Pending, ..job }).collect())
    }

    /// Requeues all the selected jobs with these options, or none. The options are checked as for
    /// an update of a waiting job.
    pub fn requeue_with(
        &mut self,
        cx: Context,
        caller: &Caller,
        hold: bool,
        selection: &Selection,
        options: &JobOptions,
    ) -> Result<Acted, Refusal> {
        check_updatable(options)?;
        let options =
            &sizing::spelled_out(self.inputs(), options, &self.config.job_defaults, |options| {
                Ok(options.clone())
            })?;
        let awaits =
            options.dependency.clone().map(|on| self.resolve_dependency(cx, on)).transpose()?;
        let (mut chosen, mut notes) = self.requeueable(cx, caller, hold, selection)?;
        for (job, _) in &mut chosen {
            job.promotion = None;
            for note in self.change_waiting(cx, caller, job, options, awaits.as_ref())? {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        let changed: Vec<Job> = chosen.iter().map(|(job, _)| job.clone()).collect();
        check_queued(self.inputs(), &changed)?;
        let mut acted = self.act_on(cx, caller, Action::Requeue { hold }, false, &chosen)?;
        acted.notes.splice(..0, notes);
        Ok(acted)
    }

    fn requeueable(
        &self,
        cx: Context,
        caller: &Caller,
        hold: bool,
        selection: &Selection,
    ) -> Result<Requeueable, Refusal> {
        let (chosen, notes) =
            self.choose_unadmitted(cx, caller, Action::Requeue { hold }, selection)?;
        for (job, _) in &chosen {
            self.require_owner(caller, job, "change")?;
        }
        Ok((chosen, notes))
    }

    /// Gives a job that is being requeued the options that it was admitted with. A run holds what
    /// its spec asks for, so a running job keeps that spec until the run has ended.
    pub(super) fn take_options(&mut self, cx: Context, job: &mut Job, admitted: &Job) {
        job.not_before = admitted.not_before;
        if let Some((task, admitted)) = job.task.as_mut().zip(admitted.task) {
            task.throttle = admitted.throttle;
        }
        if job.current_run().is_none() {
            job.spec = admitted.spec.clone();
        } else if job.spec != admitted.spec {
            self.stop(cx, job, StopPurpose::Requeue);
            if let Status::Running(Some(stop)) = &mut job.status {
                stop.next_spec = Some(admitted.spec.clone());
            }
        }
    }
}

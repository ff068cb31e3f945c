//! Cancel, hold, release, requeue and signal.

use super::{Context, State};
use crate::cluster::Presence;
use crate::command::{Acted, Caller, Effect};
use crate::job::{
    Action, Cause, Hold, Job, JobEvent, JobState, MAX_EVENTS, Rank, Refusal, Rerun, Status, Stop,
    StopPurpose,
};
use crate::message::{Note, StateConflict};
use crate::prelude::*;

impl State {
    /// The jobs are in id order, and each is in a state that allows the action.
    pub(super) fn act_on(
        &mut self,
        cx: Context,
        caller: &Caller,
        action: Action,
        is_loose: bool,
        chosen: &[(Job, Rank)],
    ) -> Result<Acted, Refusal> {
        let mut returning = Vec::new();
        for (job, _) in chosen.iter().filter(|(job, _)| job.state().is_final()) {
            returning.extend(self.records(cx, job.id_range())?);
        }
        for record in returning {
            self.jobs.put(record);
        }
        let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.counters.last_event += u64::from(!chosen.is_empty());
        for (admitted, rank) in chosen {
            jobs.entry((admitted.spec.user.clone(), admitted.spec.account.clone()))
                .or_default()
                .push((admitted.label(), admitted.count));
            self.edit(admitted.id_range(), |state, job| {
                if let Action::Requeue { .. } = action {
                    state.take_options(cx, job, admitted);
                }
                state.apply(cx, action, caller, if is_loose { Rank::User } else { *rank }, job);
            });
        }

        let mut notes = self.delay_notes(action, chosen);
        if action == Action::Promote
            && let Some(first) = self.promote(caller, chosen)
        {
            notes.push(Note::StillOutranked(first).to_string());
        }
        for ids in chosen.iter().map(|(job, _)| job.id_range()) {
            match action {
                Action::Cancel => self.notify_dependents(cx, self.records_in_memory(ids)),
                Action::Requeue { .. } => notes.extend(self.review_conditions(cx, ids)),
                _ => {}
            }
        }
        Ok(Acted { count: chosen.iter().map(|(job, _)| u64::from(job.count)).sum(), jobs, notes })
    }

    /// Tells of the nodes and clusters that cannot be told of the action now.
    fn delay_notes(&self, action: Action, chosen: &[(Job, Rank)]) -> Vec<String> {
        let jobs = || chosen.iter().map(|(job, _)| job);
        let is_silent = |name: &&Name| {
            let node = self.cluster().node(name);
            node.is_some_and(|node| matches!(node.presence, Presence::Silent(_)))
        };
        let nodes = jobs().filter_map(Job::current_run).flat_map(|run| run.busy_nodes());
        let silent: BTreeSet<&Name> = nodes.filter(is_silent).collect();
        let note =
            if let Action::Signal { .. } = action { Note::SignalLost } else { Note::NodeSilent };
        let mut notes: Vec<String> =
            silent.into_iter().map(|node| note(node).to_string()).collect();
        let mut sent =
            jobs().filter_map(|job| Some((&job.spec.user, &job.sent.as_ref()?.partition)));
        if action == Action::Cancel
            && let Some((_, partition)) = sent.find(|(user, to)| self.trouble(user, to).is_some())
        {
            notes.push(Note::ClusterUnreachable(partition).to_string());
        }
        notes
    }

    fn apply(&mut self, cx: Context, action: Action, caller: &Caller, rank: Rank, job: &mut Job) {
        let by = caller.user.clone();
        let running = job.current_run().is_some();
        if !matches!(action, Action::Signal { .. }) {
            job.events.drain(..job.events.len().saturating_sub(MAX_EVENTS - 1));
            let serial = self.counters.last_event;
            job.events.push(JobEvent { serial, at: cx.now, by: by.clone(), action });
        }
        match action {
            Action::Cancel if job.sent.is_some() => job.withdraw(cx.now, by),
            Action::Cancel if running => self.stop(cx, job, StopPurpose::Cancel { by }),
            Action::Cancel => {
                job.end(cx.now, JobState::Cancelled, None, Some(Cause::CancelledBy(by)))
            }
            Action::Promote | Action::LooseHold => {}
            Action::Hold { lasting } => {
                job.claim = None;
                let beneath = match job.hold.take() {
                    Some(old) if old.rank < rank && old.until.is_none() => Some((old.by, old.rank)),
                    old => old.and_then(|old| old.beneath),
                };
                let until = lasting.map(|span| cx.now + span);
                job.hold = Some(Hold { by, rank, until, beneath });
            }
            Action::Release => job.hold = None,
            Action::Requeue { hold } => {
                if hold {
                    job.hold = Some(Hold { by, rank, until: None, beneath: None });
                }
                match &mut job.status {
                    // A job that requeues itself on its warning, as Lightning does, was still
                    // preempted.
                    Status::Running(Some(
                        stop @ Stop { purpose: StopPurpose::Preempt { .. }, .. },
                    )) => stop.requeues = true,
                    // The stop that is under way may carry new options.
                    Status::Running(Some(Stop { purpose: StopPurpose::Requeue, .. })) => {}
                    Status::Running(_) => self.stop(cx, job, StopPurpose::Requeue),
                    _ => self.start_over(job, Rerun::Requeue, cx.now),
                }
            }
            Action::Signal { signal, to } => {
                self.effects.push(Effect::Signal { run: job.run_id(), signal, to });
            }
        }
    }

    /// A second order to stop changes what follows the stop, and does not renew the grace.
    pub(super) fn stop(&mut self, cx: Context, job: &mut Job, purpose: StopPurpose) {
        let since = job.stop().map_or(cx.now, |stop| stop.since);
        let effect = match purpose {
            StopPurpose::Preempt { .. } => Effect::Preempt,
            _ => Effect::Stop,
        };
        job.status =
            Status::Running(Some(Stop { since, purpose, requeues: false, next_spec: None }));
        self.effects.push(effect(job.run_id()));
    }
}

/// Why the job's state does not allow the action.
pub(super) fn state_conflict(job: &Job, action: Action) -> Option<StateConflict> {
    let cancelling = matches!(job.stop(), Some(Stop { purpose: StopPurpose::Cancel { .. }, .. }));
    match (action, &job.status) {
        (Action::Cancel, Status::Pending | Status::Running(_)) => None,
        (_, Status::Pending | Status::Running(_)) if job.sent.is_some() => {
            Some(StateConflict::Forwarded)
        }
        (Action::Requeue { .. }, Status::Pending) => Some(StateConflict::Queued),
        (Action::Requeue { .. }, _) if !job.spec.requeueable => Some(StateConflict::NoRequeue),
        (Action::Requeue { .. }, _) if cancelling => Some(StateConflict::Cancelling),
        (Action::Requeue { .. }, _) => None,
        (_, Status::Ended(_)) => Some(StateConflict::Ended),
        (Action::Hold { .. }, Status::Running(_)) => Some(StateConflict::HoldWhileRunning),
        (Action::Promote, Status::Running(_)) => Some(StateConflict::Started),
        (Action::Release, _) if job.hold.is_none() => Some(StateConflict::NotHeld),
        (Action::Signal { .. }, Status::Pending) => Some(StateConflict::NotStarted),
        _ => None,
    }
}

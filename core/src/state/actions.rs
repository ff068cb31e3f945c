//! Cancel, hold, release, requeue and signal.

use super::{Context, State};
use crate::cluster::Presence;
use crate::command::{Acted, Caller, Effect, Filter};
use crate::job::{
    Action, Cause, Hold, Job, JobEvent, JobId, JobState, MAX_EVENTS, Rank, Refusal, Status, Stop,
    StopPurpose,
};
use crate::prelude::*;
use crate::units::Time;
use crate::words::printable;

pub(super) const FORWARDED: &str =
    "it has been forwarded to another cluster, and can only be cancelled from here";

impl State {
    pub fn check_filter(&self, filter: &Filter) -> Result<(), Refusal> {
        filter.account.as_deref().map_or(Ok(()), |account| self.check_account(account))
    }

    /// An account stands for those below it too.
    pub fn selects(&self, filter: &Filter, job: &Job) -> bool {
        filter.name.as_ref().is_none_or(|name| printable(name) == *job.spec.name)
            && self.selects_party(filter, &job.spec.user, &job.spec.account)
    }

    pub fn selects_party(&self, filter: &Filter, user: &str, account: &str) -> bool {
        filter.user.as_ref().is_none_or(|wanted| wanted == user)
            && filter
                .account
                .as_ref()
                .is_none_or(|wanted| self.config.accounts.is_within(account, wanted))
    }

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
            returning.extend(self.records(cx, (job.id, job.last_id()))?);
        }
        for record in returning {
            self.jobs.put(record);
        }
        let ranges: Vec<(JobId, JobId)> =
            chosen.iter().map(|(job, _)| (job.id, job.last_id())).collect();
        let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.counters.last_event += u64::from(!chosen.is_empty());
        for (&ids, (admitted, rank)) in ranges.iter().zip(chosen) {
            jobs.entry((admitted.spec.user.clone(), admitted.spec.account.clone()))
                .or_default()
                .push((admitted.label(), admitted.count));
            self.edit(ids, |state, job| {
                job.spec = admitted.spec.clone();
                state.apply(cx, action, caller, if is_loose { Rank::User } else { *rank }, job);
            });
        }

        let mut notes: Vec<String> = Vec::new();
        let nodes =
            chosen.iter().filter_map(|(job, _)| job.current_run()).flat_map(|run| run.busy_nodes());
        let silent: BTreeSet<&Name> = nodes
            .filter(|&name| {
                self.jobs
                    .cluster
                    .node(name)
                    .is_some_and(|node| matches!(node.presence, Presence::Silent(_)))
            })
            .collect();
        notes.extend(silent.iter().map(|node| {
            format!(
                "{node} is silent, so that {} it is back",
                if let Action::Signal { .. } = action {
                    "is lost; send it again once"
                } else {
                    "takes effect when"
                }
            )
        }));
        let mut away = chosen
            .iter()
            .filter_map(|(job, _)| Some((&job.spec.user, &job.sent.as_ref()?.partition)));
        let cut_off = away.find(|&(user, partition)| {
            action == Action::Cancel
                && self.troubles.contains_key(&(user.clone(), partition.clone()))
        });
        notes.extend(cut_off.map(|(_, partition)| {
            format!("{partition} cannot be reached, so that takes effect when it can")
        }));
        if action == Action::Promote {
            notes.extend(self.promote(caller, chosen));
        }
        for &ids in &ranges {
            match action {
                Action::Cancel => self.tell_waiters(cx, self.records_in_memory(ids)),
                Action::Requeue { .. } => notes.extend(self.review_conditions(cx, ids)),
                _ => {}
            }
        }
        Ok(Acted { count: chosen.iter().map(|(job, _)| u64::from(job.count)).sum(), jobs, notes })
    }

    /// Lifting or replacing a hold takes the rank of its maker.
    pub(super) fn permit(
        &self,
        caller: &Caller,
        action: Action,
        job: &Job,
    ) -> Result<Rank, Refusal> {
        if let Action::Signal { .. } = action {
            self.require_owner(caller, job, action.verb())?;
        }
        let touches_hold = matches!(
            action,
            Action::Hold { .. } | Action::Release | Action::Requeue { hold: true }
        );
        let rank = match job.hold.as_ref().filter(|_| touches_hold) {
            Some(hold) => {
                self.require(caller, job, hold.rank, &format!("lift {}'s hold on", hold.by))
            }
            None => self.require(caller, job, Rank::User, action.verb()),
        }?;
        self.require_reach(caller, job, action.verb(), true).map(|()| rank)
    }

    fn apply(&mut self, cx: Context, action: Action, caller: &Caller, rank: Rank, job: &mut Job) {
        let by = caller.user.clone();
        let running = job.current_run().is_some();
        if !matches!(action, Action::Signal { .. }) {
            job.events.drain(..job.events.len().saturating_sub(MAX_EVENTS - 1));
            job.events.push(JobEvent {
                serial: self.counters.last_event,
                at: cx.now,
                by: by.clone(),
                action,
            });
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
                let beneath = job.hold.take().and_then(|old| {
                    if old.rank < rank && old.until.is_none() {
                        Some((old.by, old.rank))
                    } else {
                        old.beneath
                    }
                });
                job.hold =
                    Some(Hold { by, rank, until: lasting.map(|span| cx.now + span), beneath });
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
                    Status::Running(_) => self.stop(cx, job, StopPurpose::Requeue),
                    _ => self.send_to_back(job, cx.now),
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
        let effect = if matches!(purpose, StopPurpose::Preempt { .. }) {
            Effect::Preempt
        } else {
            Effect::Stop
        };
        job.status = Status::Running(Some(Stop { since, purpose, requeues: false }));
        self.effects.push(effect(job.run_id()));
    }

    /// Keeping its place would let a job outstay any time limit by requeueing itself.
    pub(super) fn send_to_back(&mut self, job: &mut Job, now: Time) {
        (job.placed, job.due) = (now, None);
        job.status = Status::Pending;
        job.place = self.take_places(job.count);
        job.awaits = job.spec.dependency.clone();
        (job.promotion, job.sent) = (None, None);
    }
}

/// Why the job's state does not allow the action.
pub(super) fn obstacle(job: &Job, action: Action) -> Option<&'static str> {
    let cancelling = matches!(job.stop(), Some(Stop { purpose: StopPurpose::Cancel { .. }, .. }));
    match (action, &job.status) {
        (Action::Cancel, Status::Pending | Status::Running(_)) => None,
        (_, Status::Pending | Status::Running(_)) if job.sent.is_some() => Some(FORWARDED),
        (Action::Requeue { .. }, Status::Pending) => Some("it is in the queue already"),
        (Action::Requeue { .. }, _) if !job.spec.requeueable => Some("it has --no-requeue"),
        (Action::Requeue { .. }, _) if cancelling => {
            Some("it is being cancelled; let it end first")
        }
        (Action::Requeue { .. }, _) => None,
        (_, Status::Ended(_)) => Some("it has already ended"),
        (Action::Hold { .. }, Status::Running(_)) => {
            Some("it has started; `rota requeue --hold` stops it and holds it")
        }
        (Action::Promote, Status::Running(_)) => Some("it has started"),
        (Action::Release, _) if job.hold.is_none() => Some("it is not held"),
        (Action::Signal { .. }, Status::Pending) => Some("it has not started"),
        _ => None,
    }
}

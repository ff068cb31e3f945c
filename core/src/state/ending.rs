//! The end of a run. On several nodes, the first failure stops the other parts, and the run ends
//! when the last has.

use super::auto_drain::blamed_cuda_fault;
use super::queries::is_busy_on;
use super::rerun::ClosedRun;
use super::{Context, State};
use crate::cluster::ShareUsage;
use crate::command::RunEnd;
use crate::job::{
    Cause, EndFacts, Ending, Finish, Job, JobId, JobState, Part, PutOffReason, Reading, Run, RunId,
    Spec, Status, StopPurpose,
};
use crate::message::Note;
use crate::prelude::*;
use crate::schedule::KeptCard;
use crate::units::{Span, Time};

impl State {
    /// Takes a node's word that a run is over there. Word of any but a present run is a repeat, and
    /// word of another node's is ignored.
    pub fn run_ended(&mut self, cx: Context, RunEnd { run, node, at, finish, facts }: RunEnd) {
        let Some(job) = self.job_in(run) else { return };
        let facts = if was_started(&finish) { facts } else { EndFacts::unstarted() };
        if let Some(node) = node {
            let mut job = job.clone();
            let is_open = |part: &Part| part.node == node && part.finish.is_none();
            let rank = job.runs.last().and_then(|run| run.parts.iter().position(is_open));
            let Some(rank) = rank else { return };
            // Cards on which CUDA cannot start are set aside already, and return by themselves.
            if facts.cuda_fault.is_none() {
                self.record_end_on(cx.now, &node, &job, &finish);
            }
            if self.starts_elsewhere(&job, &finish) {
                return self.pass_over(&job, node, finish);
            }
            if let Some(run) = job.runs.last_mut().filter(|run| run.busy_nodes().count() > 1) {
                run.parts[rank].finish = Some(finish.clone());
                run.parts[rank].facts = Some(facts.into());
                let ends_all = finish != Finish::Exited(0) || job.spec.conventions().has_head_node;
                if ends_all && job.stop().is_none() {
                    self.stop(cx, &mut job, StopPurpose::PartEnded(finish));
                }
                return self.jobs.replace(job);
            }
        }
        self.keep_cards(run.job, at.min(cx.now));
        if let Some(job) = self.jobs.take(run.job) {
            self.conclude(cx, self.measured(job), at, (finish, facts));
        }
    }

    /// Takes a node's reading, and says whether the job has just come to count as idle. A job that has
    /// been idle for too long is stopped.
    pub fn take_reading(&mut self, cx: Context, run: RunId, node: &Name, reading: Reading) -> bool {
        let Some(job) = self.job_in(run).filter(|job| is_busy_on(job, node)) else { return false };
        let was_idle = self.is_idle(job);
        let is_stopping = job.stop().is_some();
        self.readings.insert(run, node, reading);
        let idle = self.job_in(run).map_or(Span::ZERO, |job| self.readings.idle_time(job));
        let max_idle = self.config.cards.release_idle_after;
        if !is_stopping && idle > Span::ZERO && max_idle.is_some_and(|max| idle >= max) {
            self.edit((run.job, run.job), |state, job| {
                state.stop(cx, job, StopPurpose::Idle(idle))
            });
        }
        self.release_if_abandoned(cx, run.job);
        !was_idle && self.job_in(run).is_some_and(|job| self.is_idle(job))
    }

    /// Whether nothing of the run was launched, and another node might do.
    fn starts_elsewhere(&self, job: &Job, finish: &Finish) -> bool {
        let unlaunched = match finish {
            Finish::Declined(_) | Finish::NodeFault(_) | Finish::Postponed | Finish::PutOff(_) => {
                job.current_run().is_some_and(|run| run.meeting.is_none())
            }
            Finish::Rebooted | Finish::GivenUp { .. } => {
                job.current_run().is_some_and(Run::is_preparing)
            }
            _ => false,
        };
        unlaunched
            && job.stop().is_none()
            && (self.has_several_nodes() || matches!(finish, Finish::Postponed | Finish::PutOff(_)))
    }

    /// What the node lacks for one task of an array, it lacks for all.
    fn pass_over(&mut self, job: &Job, node: Name, finish: Finish) {
        self.edit((job.id, job.id), |state, job| state.take_back(job));
        let why = match finish {
            Finish::Declined(why)
            | Finish::NodeFault(why)
            | Finish::PutOff(PutOffReason::Shortage(why)) => why,
            Finish::PutOff(PutOffReason::OtherFolder) => {
                let lacking = job.spec.folder.iter().map(|&key| (key, false));
                self.take_folders(&node, &lacking.collect());
                return;
            }
            Finish::PutOff(PutOffReason::OutputTaken) => {
                return self.edit((job.id, job.id), |_, job| {
                    let spec = Arc::make_mut(&mut job.spec);
                    spec.outputs_taken = spec.outputs_taken.saturating_add(1);
                });
            }
            _ => return,
        };
        let (first, last) = job.task.map_or((job.id, job.id), |task| task.ids());
        let is_new = |other: &&Job| other.spec.passed_over.iter().all(|(on, _)| *on != node);
        let records: Vec<Job> =
            self.jobs.overlapping(first, last).filter(is_new).cloned().collect();
        for record in records {
            let mut passed_over =
                [&record.spec.passed_over[..], &[(node.clone(), why.clone())]].concat();
            passed_over.sort();
            let spec = Spec { passed_over: passed_over.into(), ..Spec::clone(&record.spec) };
            self.jobs.replace(Job { spec: Arc::new(spec), ..record });
        }
    }

    fn conclude(&mut self, cx: Context, mut job: Job, at: Time, last: (Finish, EndFacts)) {
        self.readings.forget(&job);
        job.forget_old_steps();
        let (finish, facts, node) = overall(&mut job, last);
        let (mut state, exit_code, mut cause) = natural_end(&finish);
        let cuda_fault = blamed_cuda_fault(&job, &finish, &facts, at.min(cx.now));
        if let Some(why) = cuda_fault {
            (state, cause) = (JobState::NodeFail, Some(Cause::NoCuda(why.clone())));
        }
        let cause =
            if state == JobState::Failed { cause.or(node.map(Cause::FailedOn)) } else { cause };
        let (outcome, cause) = stopped_end(&job, &finish, at.min(cx.now)).unwrap_or((state, cause));
        let at = self.close_run(cx, &mut job, at, outcome);
        let is_gone = cuda_fault.is_some()
            || matches!(
                finish,
                Finish::Rebooted
                    | Finish::Postponed
                    | Finish::PutOff(_)
                    | Finish::GivenUp { requeue: true }
            );
        let cancels =
            job.runs.last().is_some_and(|run| self.config.cancels_preempted(&run.partition));
        let is_interrupted =
            outcome == JobState::Preempted && !cancels || is_gone && outcome == JobState::NodeFail;
        let is_own_end = matches!(outcome, JobState::Completed | JobState::Failed);
        let pipe_fault = if is_own_end { facts.pipe_fault } else { None };
        let state = if pipe_fault.is_some() { JobState::Failed } else { outcome };
        let ending = Ending {
            by_signal: facts.by_signal,
            killed: facts.killed,
            pipe_fault,
            lacked: facts.lacked,
            ..Ending::new(at, state, exit_code, cause)
        };
        let closed = ClosedRun { ending, is_interrupted, unused_pipes: facts.unused };
        self.end_or_rerun(cx, &mut job, closed);
        let ids = job.id_range();
        let waits_again = job.status == Status::Pending;
        let changed = if self.jobs.has_dependents() { vec![job.clone()] } else { Vec::new() };
        self.jobs.put(job);
        if waits_again {
            self.review_conditions(cx, ids);
        } else {
            self.notify_dependents(cx, changed);
        }
    }

    /// Books the run's use, and returns when it ended.
    pub(super) fn close_run(
        &mut self,
        cx: Context,
        job: &mut Job,
        at: Time,
        outcome: JobState,
    ) -> Time {
        let Some(run) = job.runs.last_mut().filter(|run| run.end.is_none()) else { return cx.now };
        let at = at.min(cx.now).max(run.start);
        run.end = Some((at, outcome));
        if run.is_remote() {
            return at;
        }
        let own_end = matches!(
            outcome,
            JobState::Completed | JobState::Failed | JobState::Timeout | JobState::OutOfMemory
        );
        self.ledger.charge(&self.config, &job.spec, at - run.start, own_end, cx.now);
        self.ledger.spend(&job.spec, run, cx.now, self.machines.zone());
        at
    }

    /// Closes an ending job's own cards to guests, if its account has `keep` there.
    fn keep_cards(&mut self, id: JobId, from: Time) {
        let owned = self.jobs.cluster().nodes.iter().filter(|node| !node.shares.is_empty());
        for node in owned.filter(|node| node.holdings.contains_key(&id)) {
            let usage = ShareUsage::of(node, node.holdings.values(), &self.config);
            let Some(at) = usage.owner_jobs.get(&id).map(|owner| owner.share) else { continue };
            let share = &node.shares[at];
            let held = &node.holdings[&id];
            let Some(account) = share.account() else { continue };
            if share.keep == Span::ZERO {
                continue;
            }
            let by_count = node.allowances[at].any_cards > 0;
            let cards = held.cards.iter().map(|&card| &node.cards[card]);
            let own =
                cards.filter(|card| card.owner == Some(at) || (by_count && card.is_unnamed()));
            for card in own.take(held.owned as usize) {
                let kept = KeptCard { account: account.clone(), until: from + share.keep };
                self.counters.kept.insert(card.info.uuid.clone(), kept);
            }
        }
    }
}

/// One finish for all parts. A lost node comes first, since that is what the others died of.
/// Of several nodes, it also gives the one that finished so.
fn overall(job: &mut Job, last: (Finish, EndFacts)) -> (Finish, EndFacts, Option<Name>) {
    let first_failure = job.stop().and_then(|stop| {
        if let StopPurpose::PartEnded(finish) = &stop.purpose { Some(finish.clone()) } else { None }
    });
    let weight = |finish: &Finish| match finish {
        Finish::GivenUp { requeue: false } => 6,
        Finish::GivenUp { .. } | Finish::Rebooted | Finish::Postponed | Finish::PutOff(_) => 5,
        Finish::SupervisorLost => 4,
        _ if Some(finish) == first_failure.as_ref() => 3,
        Finish::Exited(0) => 0,
        Finish::Exited(_) => 1,
        _ => 2,
    };
    let Some(run) = job.runs.last_mut().filter(|run| run.parts.len() > 1) else {
        return (last.0, last.1, None);
    };
    let mut each = Vec::new();
    for part in &mut run.parts {
        let (finish, facts) = match part.finish.take() {
            Some(own) => (own, part.facts.take().map(Arc::unwrap_or_clone).unwrap_or_default()),
            None => last.clone(),
        };
        each.push((finish, facts, Some(part.node.clone())));
    }
    each.sort_by_key(|(finish, ..)| core::cmp::Reverse(weight(finish)));
    let joined = each.into_iter().reduce(|mut decisive, (_, facts, _)| {
        decisive.1.absorb(facts);
        decisive
    });
    joined.unwrap_or((last.0, last.1, None))
}

fn was_started(finish: &Finish) -> bool {
    !matches!(
        finish,
        Finish::Stopped(None)
            | Finish::NotLaunched { .. }
            | Finish::Declined(_)
            | Finish::NodeFault(_)
            | Finish::Postponed
            | Finish::PutOff(_)
    )
}

/// The outcome and cause of a run that was told to stop, unless its own end counts instead.
fn stopped_end(job: &Job, finish: &Finish, at: Time) -> Option<(JobState, Option<Cause>)> {
    let stop = job.stop()?;
    // A job that ended before the order reached it need not run again.
    let was_stopped = matches!(
        finish,
        Finish::Stopped(_) | Finish::Declined(_) | Finish::NodeFault(_) | Finish::PutOff(_)
    );
    Some(match &stop.purpose {
        StopPurpose::Cancel { by } => (JobState::Cancelled, Some(Cause::CancelledBy(by.clone()))),
        &StopPurpose::Idle(span) if matches!(finish, Finish::Stopped(_)) => {
            (JobState::Cancelled, Some(Cause::Idle(span)))
        }
        // Only an admin or the lab's rules may let a job run beside what is perhaps still running.
        _ if *finish == (Finish::GivenUp { requeue: false }) => return None,
        StopPurpose::Requeue => (JobState::Requeued, None),
        StopPurpose::Preempt { .. } if was_stopped || stop.requeues => {
            let limit = job.request().time_limit;
            let had_its_time =
                job.current_run().is_some_and(|run| run.start.after_limit(limit) <= at);
            match (had_its_time, stop.requeues) {
                (false, _) => (JobState::Preempted, None),
                (true, false) => (JobState::Timeout, None),
                (true, true) => (JobState::Requeued, None),
            }
        }
        _ => return None,
    })
}

/// The state, exit code and cause of a job that nobody stopped.
fn natural_end(finish: &Finish) -> (JobState, Option<i32>, Option<Cause>) {
    let not_launched =
        |code, why: &String| (JobState::Failed, Some(code), Some(Cause::NotLaunched(why.clone())));
    let put_off = |why: String| (JobState::NodeFail, None, Some(Cause::NotLaunched(why)));
    match *finish {
        Finish::Exited(0) => (JobState::Completed, Some(0), None),
        Finish::Exited(code) => (JobState::Failed, Some(code), None),
        Finish::TimedOut(code) => (JobState::Timeout, Some(code), None),
        Finish::Stopped(code) => (JobState::Cancelled, code, None),
        Finish::NotLaunched { code, ref why } => not_launched(code, why),
        Finish::Declined(ref why) | Finish::NodeFault(ref why) => not_launched(1, why),
        Finish::OutOfMemory { code, ref why } => {
            (JobState::OutOfMemory, Some(code), Some(Cause::OutOfMemory(why.clone())))
        }
        Finish::Postponed => put_off(Note::CardUnfit.to_string()),
        Finish::PutOff(PutOffReason::OtherFolder) => put_off(Note::FolderLacking.to_string()),
        Finish::PutOff(PutOffReason::OutputTaken) => put_off(Note::OutputTaken.to_string()),
        Finish::PutOff(PutOffReason::Shortage(ref why)) => put_off(why.clone()),
        Finish::SupervisorLost => (JobState::NodeFail, None, Some(Cause::SupervisorLost)),
        Finish::Rebooted => (JobState::NodeFail, None, Some(Cause::Reboot)),
        Finish::GivenUp { .. } => (JobState::NodeFail, None, Some(Cause::NodeLost)),
    }
}

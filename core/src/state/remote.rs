//! A job's life on another cluster. Such a job takes nothing of the lab, and is not charged to fair
//! share.

use super::lifecycle::new_run;
use super::rerun::ClosedRun;
use super::{Context, State};
use crate::forward::{Departure, refusal_key};
use crate::job::{
    Cause, Job, JobId, JobState, Part, Pipes, RemoteJobInfo, RemoteStatus, RemoteSubmission, Spec,
    Status, Stop, StopPurpose,
};
use crate::message::Note;
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::printable;

/// After this, a second cancel ends a job without the cluster's word.
pub(crate) const CANCEL_TIMEOUT: Span = Span::from_secs(600);

impl State {
    /// Takes a job out of the lab's queue. Store the change before the cluster is asked.
    pub fn send(&mut self, cx: Context, Departure { job, partition, .. }: &Departure) {
        let sent = RemoteSubmission {
            partition: partition.clone(),
            since: cx.now,
            id: None,
            reason: None,
            expected_start: None,
            withdrawn: None,
        };
        self.edit((*job, *job), |_, job| job.sent = Some(sent.clone().into()));
    }

    /// The sent jobs that have not ended.
    pub fn sent_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.sent()
    }

    /// Why the cluster does not answer this user, or `None` if it does.
    pub fn set_cluster_error(&mut self, user: &Name, partition: &Name, trouble: Option<String>) {
        let key = (user.clone(), partition.clone());
        match trouble {
            Some(why) => self.troubles.insert(key, printable(&why)),
            None => self.troubles.remove(&key),
        };
    }

    pub(crate) fn trouble(&self, user: &Name, partition: &Name) -> Option<&str> {
        self.troubles.get(&(user.clone(), partition.clone())).map(String::as_str)
    }

    /// Takes the cluster's word on a job that was sent at `since`. Repeats are harmless.
    pub fn apply_remote_status(
        &mut self,
        cx: Context,
        id: JobId,
        since: Time,
        status: RemoteStatus,
    ) {
        let Some(before) = self.live_job(id) else { return };
        let Some(sent) = before.sent.as_deref().filter(|sent| sent.since == since) else { return };
        let mut job = before.clone();
        let mut sent = sent.clone();
        let cancelled = sent.withdrawn.as_ref().map(|(by, _)| Cause::CancelledBy(by.clone()));
        let stays = matches!(status, RemoteStatus::Refused(_))
            && cancelled.is_none()
            && self.has_other_way(&job.spec, &sent.partition);
        let mut may_rerun = false;
        match status {
            RemoteStatus::Delayed(why) => sent.reason = Some(printable(&why)),
            RemoteStatus::Refused(why) if stays => {
                let refusal = (refusal_key(&sent.partition), printable(&why));
                let passed_over = job.spec.passed_over.iter().cloned().chain([refusal]).collect();
                job.spec = Arc::new(Spec { passed_over, ..Spec::clone(&job.spec) });
            }
            RemoteStatus::Refused(why) if cancelled.is_none() => {
                let note = Note::RefusedByCluster(&sent.partition, &why);
                let cause = Cause::NotLaunched(note.to_string());
                job.end(cx.now, JobState::Failed, Some(1), Some(cause));
            }
            RemoteStatus::Forgotten if cancelled.is_none() => {
                job.end_there(cx.now, JobState::NodeFail, None, Some(Cause::NodeLost))
            }
            RemoteStatus::Refused(_) | RemoteStatus::Unsent | RemoteStatus::Forgotten => {
                job.end_there(cx.now, JobState::Cancelled, None, cancelled)
            }
            RemoteStatus::Seen(seen) => {
                job.follow(cx.now, &mut sent, seen);
                let has_run = before.current_run().is_some() || job.runs.len() > before.runs.len();
                may_rerun = has_run && cancelled.is_none();
            }
        }
        job.sent = (!stays).then(|| sent.into());
        if job != *before {
            if may_rerun && let Status::Ended(ending) = job.status.clone() {
                // The cluster itself restarts what it has interrupted, if it is set up to.
                let closed =
                    ClosedRun { ending, is_interrupted: false, unused_pipes: Pipes::default() };
                self.end_or_rerun(cx, &mut job, closed);
            }
            self.jobs.replace(job.clone());
            self.notify_dependents(cx, vec![job]);
        }
    }

    fn has_other_way(&self, spec: &Arc<Spec>, refuser: &Name) -> bool {
        let is_open = |name: &&Name| *name != refuser && spec.refusal_by(name).is_none();
        let partitions = spec.partitions.iter().filter(is_open).cloned().collect();
        self.viable(&Arc::new(Spec { partitions, ..Spec::clone(spec) })).is_ok()
    }
}

impl Job {
    /// Cancels a sent job, which ends when the cluster confirms that.
    pub(super) fn withdraw(&mut self, now: Time, by: Name) {
        let Some(sent) = self.sent.as_mut() else { return };
        let since = Arc::make_mut(sent).withdrawn.get_or_insert((by.clone(), now)).1;
        if since + CANCEL_TIMEOUT <= now {
            self.end_there(now, JobState::Cancelled, None, Some(Cause::CancelledBy(by)));
        } else if self.current_run().is_some() {
            let purpose = StopPurpose::Cancel { by };
            self.status =
                Status::Running(Some(Stop { since, purpose, requeues: false, next_spec: None }));
        }
    }

    fn follow(&mut self, now: Time, sent: &mut RemoteSubmission, seen: RemoteJobInfo) {
        let waits = seen.state == JobState::Pending;
        sent.id = Some(seen.id);
        if waits {
            sent.reason = seen.reason.map(|reason| printable(&reason));
            // The two clocks are compared anew at each look, which moves a time by a second or two.
            let known =
                |new: Time| sent.expected_start.filter(|old| old.0.abs_diff(new.0) < 10_000);
            sent.expected_start = seen.start.map(|new| known(new).unwrap_or(new));
        } else {
            (sent.reason, sent.expected_start) = (None, None);
        }
        if !waits && !seen.nodes.is_empty() && self.current_run().is_none() {
            let node = format!("{}/{}", sent.partition, printable(&seen.nodes)).into();
            self.status = Status::Running(None);
            let start = seen.start.unwrap_or(now).max(sent.since).min(now);
            self.runs.push(new_run(
                &self.spec,
                start,
                sent.partition.clone(),
                vec![Part::on(node)],
            ));
        }
        let canceller = || match &sent.withdrawn {
            Some((by, _)) => by.clone(),
            None => Note::RemoteUser(&sent.partition).to_string().into(),
        };
        match seen.state {
            JobState::Running => {}
            JobState::Pending => {
                self.leave_run(now, JobState::Requeued);
                self.status = Status::Pending;
            }
            state => {
                let cause = (state == JobState::Cancelled).then(|| Cause::CancelledBy(canceller()));
                let exit_code = self.current_run().and(seen.exit_code);
                let at = seen.end.unwrap_or(now).max(sent.since).min(now);
                self.end_there(at, state, exit_code, cause);
                if let Status::Ended(ending) = &mut self.status {
                    ending.by_signal = seen.by_signal;
                }
            }
        }
    }

    fn end_there(&mut self, at: Time, state: JobState, code: Option<i32>, why: Option<Cause>) {
        let at = self.leave_run(at, state);
        self.end(at, state, code, why);
    }

    fn leave_run(&mut self, at: Time, outcome: JobState) -> Time {
        let Some(run) = self.runs.last_mut().filter(|run| run.end.is_none()) else { return at };
        run.end.insert((at.max(run.start), outcome)).0
    }
}

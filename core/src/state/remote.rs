//! A job's life on another cluster. It takes nothing of the lab, and is not charged to fair share.

use super::{Context, State};
use crate::job::{
    Cause, Job, JobId, JobState, News, Part, Run, Sent, Sighting, Spec, Status, Stop, StopPurpose,
};
use crate::prelude::*;
use crate::schedule::departures::Departure;
use crate::units::{Span, Time};
use crate::words::printable;

/// After this, a second cancel ends a job without the cluster's word.
pub(crate) const CANCEL_TIMEOUT: Span = Span::from_secs(600);

impl State {
    /// Takes a job out of the lab's queue. Store the change before the cluster is asked.
    pub fn send(&mut self, cx: Context, Departure { job, partition, .. }: &Departure) {
        let sent = Sent {
            partition: partition.clone(),
            since: cx.now,
            id: None,
            reason: None,
            expected_start: None,
            withdrawn: None,
        };
        self.edit((*job, *job), |_, job| job.sent = Some(sent.clone().into()));
    }

    /// Those that have not ended.
    pub fn sent_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.sent()
    }

    /// Why the cluster does not answer this user, or `None` if it does.
    pub fn set_trouble(&mut self, user: &Name, partition: &Name, trouble: Option<String>) {
        let key = (user.clone(), partition.clone());
        let _ = match trouble {
            Some(why) => self.troubles.insert(key, printable(&why)),
            None => self.troubles.remove(&key),
        };
    }

    /// Takes the cluster's word on a job that was sent at `since`. Repeats are harmless.
    pub fn hear_of(&mut self, cx: Context, id: JobId, since: Time, news: News) {
        let Some(before) = self.live_job(id) else { return };
        let Some(sent) = before.sent.as_deref().filter(|sent| sent.since == since) else { return };
        let (mut job, mut sent) = (before.clone(), sent.clone());
        let cancelled = sent.withdrawn.as_ref().map(|(by, _)| Cause::CancelledBy(by.clone()));
        let stays = matches!(news, News::Refused(_))
            && cancelled.is_none()
            && self.has_other_way(&job.spec, &sent.partition);
        match news {
            News::Delayed(why) => sent.reason = Some(printable(&why)),
            News::Refused(why) if stays => {
                let refusal = (refusal_key(&sent.partition), printable(&why));
                let passed_over = job.spec.passed_over.iter().cloned().chain([refusal]).collect();
                job.spec = Arc::new(Spec { passed_over, ..Spec::clone(&job.spec) });
            }
            News::Refused(why) if cancelled.is_none() => {
                let cause = Cause::NotLaunched(format!("{} refused it: {why}", sent.partition));
                job.end(cx.now, JobState::Failed, Some(1), Some(cause));
            }
            News::Forgotten if cancelled.is_none() => {
                job.end_there(cx.now, JobState::NodeFail, None, Some(Cause::NodeLost))
            }
            News::Refused(_) | News::Unsent | News::Forgotten => {
                job.end_there(cx.now, JobState::Cancelled, None, cancelled)
            }
            News::Seen(seen) => job.follow(cx.now, &mut sent, seen),
        }
        job.sent = (!stays).then(|| sent.into());
        if job != *before {
            self.jobs.take(id);
            self.jobs.put(job.clone());
            self.tell_waiters(cx, vec![job]);
        }
    }

    fn has_other_way(&self, spec: &Arc<Spec>, refuser: &Name) -> bool {
        let others = spec
            .partitions
            .iter()
            .filter(|&name| name != refuser && spec.refusal_by(name).is_none());
        self.viable(&Arc::new(Spec { partitions: others.cloned().collect(), ..Spec::clone(spec) }))
            .is_ok()
    }
}

impl Job {
    /// It ends when the cluster confirms that.
    pub(super) fn withdraw(&mut self, now: Time, by: Name) {
        let Some(sent) = self.sent.as_mut() else { return };
        let since = Arc::make_mut(sent).withdrawn.get_or_insert((by.clone(), now)).1;
        if since + CANCEL_TIMEOUT <= now {
            self.end_there(now, JobState::Cancelled, None, Some(Cause::CancelledBy(by)));
        } else if self.current_run().is_some() {
            self.status = Status::Running(Some(Stop {
                since,
                purpose: StopPurpose::Cancel { by },
                requeues: false,
            }));
        }
    }

    fn follow(&mut self, now: Time, sent: &mut Sent, seen: Sighting) {
        let waits = seen.state == JobState::Pending;
        sent.id = Some(seen.id);
        sent.reason = seen.reason.filter(|_| waits).map(|reason| printable(&reason));
        // The two clocks are compared anew at each look, which moves a time by a second or two.
        let is_known = |new: Time| sent.expected_start.filter(|old| old.0.abs_diff(new.0) < 10_000);
        sent.expected_start = seen.start.filter(|_| waits).map(|new| is_known(new).unwrap_or(new));
        if !waits && !seen.nodes.is_empty() && self.current_run().is_none() {
            let node = format!("{}/{}", sent.partition, printable(&seen.nodes)).into();
            self.status = Status::Running(None);
            self.runs.push(Run {
                start: seen.start.unwrap_or(now).max(sent.since).min(now),
                account: self.spec.account.clone(),
                partition: sent.partition.clone(),
                cpus: self.spec.request.cpus,
                parts: vec![Part::on(node)],
                meeting: None,
                backfilled: false,
                end: None,
            });
        }
        let canceller = || {
            sent.withdrawn
                .clone()
                .map_or(format!("someone on {}", sent.partition).into(), |(by, _)| by)
        };
        match seen.state {
            JobState::Running => {}
            JobState::Pending => {
                self.leave_run(now, JobState::Requeued);
                self.status = Status::Pending;
            }
            state => {
                let cause = (state == JobState::Cancelled).then(|| Cause::CancelledBy(canceller()));
                let exit_code = seen.exit_code.filter(|_| self.current_run().is_some());
                self.end_there(
                    seen.end.unwrap_or(now).max(sent.since).min(now),
                    state,
                    exit_code,
                    cause,
                );
                if let Status::Ended(ending) = &mut self.status {
                    ending.by_signal = seen.by_signal;
                }
            }
        }
    }

    fn end_there(
        &mut self,
        at: Time,
        state: JobState,
        exit_code: Option<i32>,
        cause: Option<Cause>,
    ) {
        let at = self.leave_run(at, state);
        self.end(at, state, exit_code, cause);
    }

    fn leave_run(&mut self, at: Time, outcome: JobState) -> Time {
        let Some(run) = self.runs.last_mut().filter(|run| run.end.is_none()) else { return at };
        run.end.insert((at.max(run.start), outcome)).0
    }
}

impl Spec {
    /// The words in which this partition's cluster refused the job.
    pub(crate) fn refusal_by(&self, partition: &str) -> Option<&str> {
        self.passed_over
            .iter()
            .find(|(key, _)| *key == refusal_key(partition))
            .map(|(_, why)| &**why)
    }
}

fn refusal_key(partition: &str) -> Name {
    format!("{partition}/").into()
}

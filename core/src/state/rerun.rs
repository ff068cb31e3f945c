//! Whether a job runs again when a run has ended, here or on another cluster.

use super::admission::admit;
use super::{Context, State};
use crate::job::{Cause, Ending, Job, JobOptions, JobState, NotBefore, Pipes, Rerun, Spec, Status};
use crate::prelude::*;
use crate::units::{Span, Time};

/// The pause before a retry doubles each time, from the first to the longest.
const FIRST_PAUSE: Span = Span::from_secs(2);
const MAX_PAUSE: Span = Span::from_secs(60);

/// What is known of a run that has just been closed.
pub(super) struct ClosedRun {
    /// How the job ends if it does not run again.
    pub ending: Ending,
    /// The run was preempted, or is known to have gone down with its node.
    pub is_interrupted: bool,
    pub unused_pipes: Pipes,
}

impl State {
    /// Ends the job, or puts it back in the queue. This is the only place that decides which.
    pub(super) fn end_or_rerun(&mut self, cx: Context, job: &mut Job, closed: ClosedRun) {
        let rerun = rerun_for(&closed).filter(|&kind| job.has_rerun_left(kind));
        let ClosedRun { mut ending, unused_pipes, .. } = closed;
        if let Some(run) = job.runs.last_mut() {
            run.exit_code = ending.exit_code;
        }
        let Some(rerun) = rerun else { return job.end_as(ending) };
        if !job.spec.repeats_pipes
            && let Some(fault) = job.spec.pipes.spent(unused_pipes)
        {
            ending.pipe_fault = Some(fault);
            if matches!(rerun, Rerun::Interruption | Rerun::Requeue) {
                ending.state = JobState::Failed;
            }
            return job.end_as(ending);
        }
        self.release_if_outlasted(job, cx.now);
        // The rules may have changed while the run was being stopped.
        if let Some(next) = job.stop().and_then(|stop| stop.next_spec.as_deref()) {
            match admit(self.inputs(), cx.now, Spec::clone(next), &JobOptions::default()) {
                Ok(admitted) => job.spec = admitted.spec,
                Err(refusal) => {
                    let cause = Cause::NotLaunched(refusal.to_string());
                    return job.end(ending.at, JobState::Failed, None, Some(cause));
                }
            }
        }
        // The files on a node that is given up are out of reach.
        if ending.cause == Some(Cause::NodeLost) && job.spec.snapshot {
            Arc::make_mut(&mut job.spec).returns_to = Arc::default();
        }
        self.start_over(job, rerun, cx.now);
    }

    /// Puts a job back in the queue, after a run or after its end.
    pub(super) fn start_over(&mut self, job: &mut Job, rerun: Rerun, now: Time) {
        // A client leaves when its job ends.
        if job.spec.needs_client && job.state().is_final() {
            job.detached = Some(now);
        }
        self.expected_clients.add_if_orphaned(job, now);
        match rerun {
            Rerun::Interruption => {}
            Rerun::Retry => {
                let time = now + pause_after(job.reruns_used(Rerun::Retry));
                job.not_before = Some(NotBefore { time, relative: true, is_pause: true });
            }
            Rerun::Resume => self.send_to_back(job, now),
            Rerun::Requeue => {
                self.send_to_back(job, now);
                job.awaits = job.spec.dependency.clone();
            }
        }
        if let Some(run) = job.runs.last_mut() {
            run.rerun = Some(rerun);
        }
        (job.status, job.sent) = (Status::Pending, None);
    }

    /// Keeping its place would let a job outstay any time limit by requeueing itself.
    fn send_to_back(&mut self, job: &mut Job, now: Time) {
        (job.placed, job.due, job.promotion) = (now, None, None);
        job.place = job.spec.place_for(self.take_places(job.count));
    }
}

/// The kind of rerun that such an end calls for. A job whose node was lost may still be running
/// there, and a `rota run` whose pipe has broken has nobody left to run for.
fn rerun_for(ClosedRun { ending, is_interrupted, .. }: &ClosedRun) -> Option<Rerun> {
    match ending.state {
        _ if ending.pipe_fault.is_some() => None,
        _ if *is_interrupted => Some(Rerun::Interruption),
        JobState::Requeued => Some(Rerun::Requeue),
        JobState::Timeout => Some(Rerun::Resume),
        JobState::Failed | JobState::OutOfMemory => Some(Rerun::Retry),
        JobState::NodeFail if ending.cause == Some(Cause::SupervisorLost) => Some(Rerun::Retry),
        _ => None,
    }
}

fn pause_after(retries: u32) -> Span {
    Span(FIRST_PAUSE.0.saturating_mul(2u64.saturating_pow(retries))).min(MAX_PAUSE)
}

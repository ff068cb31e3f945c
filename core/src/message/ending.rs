//! How a job ended, and why it runs again, in words.

use crate::job::{Cause, Ending, Job, JobState, PipeFault, Rerun, Status};
use crate::prelude::*;
use crate::words::{listed, printable};

impl Job {
    /// What the job's state and exit code leave unsaid about its end.
    pub fn ending_note(&self) -> Option<String> {
        let Status::Ended(ending) = &self.status else { return None };
        let killed = (!ending.killed.is_empty()).then(|| {
            let names = printable(&listed(&ending.killed));
            let verb = if ending.killed.len() == 1 { "was" } else { "were" };
            format!("its command ended and left {names} running, which {verb} killed")
        });
        let fault = ending.pipe_fault.map(|fault| self.pipe_note(fault));
        let cause = fault.or_else(|| self.cause_note(ending));
        cause.into_iter().chain(killed).reduce(|cause, killed| format!("{cause}; {killed}"))
    }

    /// The line that goes before the output of the present or the next run, unless that is the
    /// first. Slurm's jobs keep Slurm's output.
    pub fn rerun_heading(&self) -> Option<String> {
        let (number, why) = self.why_rerun().filter(|_| !self.spec.conventions().stamps_output)?;
        Some(format!("run {number} of job {} begins: {why}", self.label()))
    }

    /// The number of the present or the next run, and why there is one after the first.
    pub(crate) fn why_rerun(&self) -> Option<(usize, String)> {
        let number = self.runs.iter().rposition(|run| run.end.is_some())? + 1;
        let last = &self.runs[number - 1];
        let how = match (last.end?.1, last.exit_code) {
            (JobState::Failed, Some(code)) => &format!("failed with exit code {code}"),
            (JobState::Failed, None) => "failed",
            (JobState::Completed, _) => "completed",
            (JobState::Cancelled, _) => "was cancelled",
            (JobState::Timeout, _) => "reached its time limit",
            (JobState::OutOfMemory, _) => "ran out of memory",
            (JobState::Preempted, _) => "was preempted",
            (JobState::NodeFail, _) if last.rerun == Some(Rerun::Retry) => "lost its supervisor",
            (JobState::NodeFail, Some(_)) if !last.is_remote() => {
                "failed while CUDA could not start on its node"
            }
            (JobState::NodeFail, _) => "was lost with its node",
            _ => return Some((number + 1, format!("requeued during run {number}"))),
        };
        let what = match last.rerun {
            Some(kind) if let Some(max) = self.spec.max_reruns(kind) => {
                let used = self.reruns_used(kind);
                format!("{kind} {used} of {},", max.max(used))
            }
            Some(Rerun::Requeue) => "requeued".into(),
            _ => "restarted".into(),
        };
        Some((number + 1, format!("{what} after run {number} {how}")))
    }

    fn pipe_note(&self, fault: PipeFault) -> String {
        let harm = match fault {
            PipeFault::InputCut => {
                return "its input was cut short when the connection to `rota run` was lost".into();
            }
            PipeFault::OutputCut => {
                return "some of its output was lost, since its node could not store it".into();
            }
            PipeFault::InputUsed => "lose the input that it has been given",
            PipeFault::OutputUsed => "repeat its piped output",
        };
        let event = match self.runs.last().and_then(|run| run.end) {
            Some((_, JobState::Preempted)) => "it was preempted",
            Some((_, JobState::Requeued)) => "it was requeued",
            Some((_, JobState::NodeFail)) => "its node failed",
            Some((_, JobState::Failed)) => "it failed",
            Some((_, JobState::Timeout)) => "it reached its time limit",
            Some((_, JobState::OutOfMemory)) => "it ran out of memory",
            _ => "its run ended",
        };
        format!("{event}, and starting over would {harm}; --requeue allows that")
    }

    fn cause_note(&self, ending: &Ending) -> Option<String> {
        Some(match &ending.cause {
            Some(Cause::CancelledBy(user)) => format!("{user} cancelled it"),
            Some(Cause::Unmeetable(condition)) => {
                format!("its dependency {condition} can never be met")
            }
            Some(Cause::NotLaunched(why) | Cause::OutOfMemory(why)) => printable(why),
            Some(Cause::NoCuda(why)) => format!("it failed on a node where {}", printable(why)),
            Some(Cause::SupervisorLost) => {
                "its supervisor died, so its processes were killed".into()
            }
            Some(Cause::Reboot) => "its node rebooted".into(),
            Some(Cause::FailedOn(node)) => format!("it failed on {node}"),
            Some(Cause::Idle(span)) if self.runs.is_empty() => {
                format!(
                    "the command that was to give it its input had been gone for {}",
                    span.rough()
                )
            }
            Some(Cause::Idle(span)) if self.detached.is_some() => {
                format!(
                    "it was released, since it was detached and had been idle for {}",
                    span.rough()
                )
            }
            Some(Cause::Idle(span)) => {
                format!("it was stopped, since its cards had been idle for {}", span.rough())
            }
            Some(Cause::NodeLost) if self.sent.is_some() => {
                "the cluster has no record of how it ended".into()
            }
            Some(Cause::NodeLost) => "its node never said how it ended".into(),
            None if ending.state == JobState::Timeout => {
                format!("it reached its time limit of {}", self.request().time_limit?)
            }
            None if ending.state == JobState::Failed => {
                let doubt =
                    if ending.by_signal.is_none() { ", going by its exit code" } else { "" };
                format!("killed by SIG{}{doubt}", ending.signal()?)
            }
            None => return None,
        })
    }
}

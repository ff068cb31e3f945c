//! The words of a job's row, which `rota queue` and the live page share.

use super::{NodeState, NodeView};
use crate::explain::Reason;
use crate::job::Job;
use crate::prelude::*;
use crate::units::Time;

/// The job's state, or `stopping`.
pub fn state_word(job: &Job) -> String {
    let is_withdrawn = job.sent.as_ref().is_some_and(|sent| sent.withdrawn.is_some());
    if job.stop().is_some() || is_withdrawn { "stopping".into() } else { job.state().to_string() }
}

/// Where the job runs, or why it waits.
pub fn place_or_reason(
    job: &Job,
    reason: Option<Reason>,
    is_idle: bool,
    nodes: &[NodeView],
) -> String {
    let is_silent = |name: &Name| {
        nodes.iter().any(|node| node.name == *name && node.state == NodeState::Silent)
    };
    let booking = job.request().booking.as_ref().map(|name| format!("booking {name}"));
    if let Some(run) = job.current_run() {
        let marks = [
            job.detached.map(|_| "detached"),
            is_idle.then_some("idle"),
            booking.as_deref(),
            (run.borrowed() > 0).then_some("borrowed"),
        ];
        if run.busy_nodes().any(is_silent) {
            marked(run.place(), [Some("silent")])
        } else {
            marked(run.place(), marks)
        }
    } else if job.detached.is_some() && job.hold.is_none() {
        "detached".into()
    } else if let Some(sent) = job.sent.as_ref().filter(|sent| sent.id.is_none()) {
        format!("on its way to {}", sent.partition)
    } else {
        let there =
            job.sent.as_ref().map_or(String::new(), |sent| format!(" on {}", sent.partition));
        let why = reason.map(|reason| marked(reason.to_string() + &there, [booking.as_deref()]));
        why.unwrap_or_default()
    }
}

/// `5m10s/2h`: how long the job has run, and its limit.
pub fn time_used(job: &Job, now: Time) -> String {
    let used = job.current_run().map_or("-".into(), |run| (now - run.start).rough().to_string());
    job.request().time_limit.map_or(used.clone(), |limit| format!("{used}/{limit}"))
}

/// `ws1:0 (detached, idle)`.
fn marked<const N: usize>(text: String, marks: [Option<&str>; N]) -> String {
    let marks: Vec<&str> = marks.into_iter().flatten().collect();
    if marks.is_empty() { text } else { format!("{text} ({})", marks.join(", ")) }
}

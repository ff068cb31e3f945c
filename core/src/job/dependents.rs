//! The jobs that were cancelled because of others, which a requeue of those gives another chance.

use super::{Cause, Condition, Ending, Job, JobId, Status, Trigger};
use crate::prelude::*;

impl Job {
    /// The condition that could no longer be met, if the job was cancelled for that.
    pub fn unmet_condition(&self) -> Option<Condition> {
        match self.status {
            Status::Ended(Ending { cause: Some(Cause::Unmeetable(unmet)), .. }) => Some(unmet),
            _ => None,
        }
    }
}

/// Those of the `ended` jobs that were cancelled because of the `causes`, or because of a job that
/// was, in id order.
pub fn cancelled_because_of(causes: &[Job], ended: &[Job]) -> Vec<Job> {
    // By the job or array that they waited on, and under `aftercorr` by their partner's index.
    let mut cancelled: BTreeMap<(JobId, Option<u32>), Vec<Job>> = BTreeMap::new();
    for job in ended.iter().flat_map(Job::singles) {
        let Some(Condition { trigger, on }) = job.unmet_condition() else { continue };
        let partner = job.task.filter(|_| trigger == Trigger::AfterCorr).map(|task| task.index);
        cancelled.entry((on.id, partner)).or_default().push(job);
    }
    let mut found = Vec::new();
    let mut unvisited: Vec<Job> = causes.iter().flat_map(Job::singles).collect();
    while let Some(cause) = unvisited.pop() {
        let own = cancelled.range((cause.id, None)..=(cause.id, Some(u32::MAX)));
        let mut keys: Vec<_> = own.map(|(&key, _)| key).collect();
        if let Some(task) = cause.task {
            keys.extend([(task.array, None), (task.array, Some(task.index))]);
        }
        for dependent in keys.iter().filter_map(|key| cancelled.remove(key)).flatten() {
            unvisited.push(dependent.clone());
            found.push(dependent);
        }
    }
    found.sort_by_key(|job| job.id);
    found
}

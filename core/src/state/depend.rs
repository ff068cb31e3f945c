//! Dependencies. A condition leaves its job when it is met. A job that can no longer have its
//! conditions met is cancelled, so that nothing waits for ever; `requeue` gives it another chance.

use super::lookup::{Ids, Target};
use super::{Context, State};
use crate::job::{
    Cause, Condition, Dependency, Job, JobId, JobRef, JobState, MAX_CONDITIONS, Refusal, Trigger,
};
use crate::message::{Denial, Note};
use crate::prelude::*;

impl State {
    /// Checks that every named job exists, and names tasks by their own ids.
    pub(super) fn resolve_dependency(
        &self,
        cx: Context,
        mut dependency: Dependency,
    ) -> Result<Dependency, Refusal> {
        if dependency.conditions.len() > MAX_CONDITIONS {
            return Err(Denial::TooManyConditions.into());
        }
        for Condition { on, .. } in &mut dependency.conditions {
            if let Target::One(job) =
                self.resolve(cx, *on)?.ok_or(Refusal::UnknownDependency(*on))?
            {
                *on = job.id.into();
            }
        }
        Ok(dependency)
    }

    /// Met conditions and ended jobs count too, since `requeue` can bring both back.
    pub(super) fn check_acyclic(&self, cx: Context, job: &Job) -> Result<(), Refusal> {
        let mut seen = BTreeSet::new();
        let mut next = self.awaited(cx, job, &job.spec.dependency)?;
        while let Some((first, last)) = next.pop() {
            if first <= job.last_id() && job.id <= last {
                return Err(Denial::Cycle(job.label()).into());
            }
            for other in self.records(cx, (first, last))? {
                // A singleton task also waits for the earlier tasks in its own record.
                if other.spec.dependency.singleton && (other.id..first).contains(&job.id) {
                    return Err(Denial::Cycle(job.label()).into());
                }
                if seen.insert(other.id) {
                    next.extend(self.awaited(cx, &other, &other.spec.dependency)?);
                }
            }
        }
        Ok(())
    }

    /// The ids of all that the job waits on.
    pub(crate) fn awaited(
        &self,
        cx: Context,
        job: &Job,
        dependency: &Dependency,
    ) -> Result<Vec<Ids>, Refusal> {
        let mut named = Vec::new();
        for condition in &dependency.conditions {
            let has_partner = condition.trigger == Trigger::AfterCorr && job.count == 1;
            let index = if has_partner { job.task.map(|task| task.index) } else { None };
            let partner = JobRef { index, ..condition.on };
            let target = match self.resolve(cx, partner)? {
                None => self.resolve(cx, condition.on)?,
                found => found,
            };
            if let Some(target) = target {
                named.push(target.ids());
            }
        }
        if dependency.singleton {
            let rivals = self.jobs.singleton_rivals(job, |_| false);
            named.extend(rivals.map(Job::id_range));
        }
        Ok(named)
    }

    /// Looks again at the conditions that may have been left open because the archive could not be
    /// read.
    pub fn review_open_conditions(&mut self, cx: Context) {
        if core::mem::take(&mut self.has_open_conditions) {
            self.review_conditions(cx, (JobId(0), JobId(u64::MAX)));
        }
    }

    /// Settles whatever the past has decided for jobs whose conditions are new, and says so if
    /// that cancels any.
    pub(super) fn review_conditions(&mut self, cx: Context, (first, last): Ids) -> Vec<String> {
        let dependents =
            self.jobs.overlapping(first, last).filter(|job| !job.awaits.conditions.is_empty());
        let mut cancelled = Vec::new();
        for dependent in dependents.cloned().collect::<Vec<Job>>() {
            for &condition in &dependent.awaits.conditions {
                self.has_open_conditions |=
                    self.review(cx, &dependent, condition, None, &mut cancelled).is_err();
            }
        }
        let note = cancelled.first().map(|job| Note::Cancelled(job).to_string());
        self.notify_dependents(cx, cancelled);
        note.into_iter().collect()
    }

    /// Tells those who wait on these jobs that they have started or ended.
    pub(super) fn notify_dependents(&mut self, cx: Context, mut changes: Vec<Job>) {
        while let Some(changed) = changes.pop() {
            let array = changed.task.into_iter().map(|task| (task.array, task.array));
            let waiting: Vec<(JobId, Job)> = (array.chain([changed.id_range()]))
                .flat_map(|(first, last)| self.jobs.waiting_on(first, last))
                .map(|(target, dependent)| (target, dependent.clone()))
                .collect();
            for (target, dependent) in waiting {
                for &condition in dependent.awaits.conditions.iter().filter(|c| c.on.id == target) {
                    self.has_open_conditions |= self
                        .review(cx, &dependent, condition, Some(&changed), &mut changes)
                        .is_err();
                }
            }
        }
    }

    /// Looks at one condition. With `changed`, no other task of an array has changed.
    fn review(
        &mut self,
        cx: Context,
        dependent: &Job,
        condition: Condition,
        changed: Option<&Job>,
        cancelled: &mut Vec<Job>,
    ) -> Result<(), Refusal> {
        // An array's tasks change one by one, and each would otherwise cost a look in the archive.
        let known = changed.and_then(|job| job.task).filter(|task| task.array == condition.on.id);
        let target = match known {
            Some(task) => Some(Target::Array(task)),
            None => self.resolve(cx, condition.on)?,
        };
        if let (Trigger::AfterCorr, Some(Target::Array(array))) = (condition.trigger, &target) {
            let tasks = changed
                .map_or_else(|| self.records(cx, array.ids()), |one| Ok(vec![one.clone()]))?;
            for ended in tasks.iter().filter(|task| task.state().is_final()) {
                let met =
                    ended.state() == JobState::Completed || dependent.leaves_to_its_user(ended);
                for ids in corresponding(dependent, ended) {
                    self.settle(cx, ids, condition, met, cancelled);
                }
            }
        }
        // Under `aftercorr`, what has no partner is left to wait for the whole array. A job that
        // the history has forgotten was waited for long ago.
        let met = match target {
            Some(target) => self.is_met(cx, dependent, condition.trigger, target.ids())?,
            None => Some(true),
        };
        if let Some(met) = met {
            self.settle(cx, dependent.id_range(), condition, met, cancelled);
        }
        Ok(())
    }

    /// Whether the trigger is met by these jobs, once that is decided.
    fn is_met(
        &self,
        cx: Context,
        dependent: &Job,
        trigger: Trigger,
        (first, last): Ids,
    ) -> Result<Option<bool>, Refusal> {
        if trigger == Trigger::After {
            let unstarted = self.jobs.overlapping(first, last).rev().any(|job| job.runs.is_empty());
            return Ok((!unstarted).then_some(true));
        }
        if self.any_live((first, last)) {
            return Ok(None);
        }
        let records = || self.records(cx, (first, last));
        let is_ok = |job: &Job| job.state() == JobState::Completed;
        Ok(Some(match trigger {
            Trigger::After | Trigger::AfterAny => true,
            Trigger::AfterOk | Trigger::AfterCorr => {
                records()?.iter().all(|job| is_ok(job) || dependent.leaves_to_its_user(job))
            }
            Trigger::AfterNotOk => !records()?.iter().all(is_ok),
        }))
    }

    fn settle(
        &mut self,
        cx: Context,
        ids: Ids,
        condition: Condition,
        met: bool,
        cancelled: &mut Vec<Job>,
    ) {
        let records = self.jobs.overlapping(ids.0, ids.1);
        let concerned = records.filter(|job| job.awaits.conditions.contains(&condition));
        for record in concerned.cloned().collect::<Vec<Job>>() {
            let mut job = self.jobs.carve(&record, ids.0, ids.1);
            let Dependency { conditions, any, .. } = &mut job.awaits;
            if met && *any {
                conditions.clear();
            } else if met || (*any && conditions.iter().any(|&other| other != condition)) {
                conditions.retain(|&other| other != condition);
            } else {
                job.end(cx.now, JobState::Cancelled, None, Some(Cause::Unmeetable(condition)));
                cancelled.push(job.clone());
            }
            self.jobs.put(job);
        }
    }
}

/// The dependent's tasks whose indices are among those of `other`.
fn corresponding(dependent: &Job, other: &Job) -> Vec<Ids> {
    let (Some(mine), Some(theirs)) = (dependent.task, other.task) else { return Vec::new() };
    let mut ranges: Vec<Ids> = Vec::new();
    for index in (0..other.count).map(|offset| theirs.advanced(offset).index) {
        let Some(distance) = index.checked_sub(mine.index) else { continue };
        if distance % mine.step == 0 && distance / mine.step < dependent.count {
            let id = dependent.id.plus(distance / mine.step);
            match ranges.last_mut() {
                Some((_, last)) if last.plus(1) == id => *last = id,
                _ => ranges.push((id, id)),
            }
        }
    }
    ranges
}

//! Dependencies. A condition leaves its job when it is met. A job that can no longer have its
//! conditions met is cancelled, so that nothing waits for ever; `requeue` gives it another chance.

use super::lookup::Target;
use super::{Context, State};
use crate::job::{
    Cause, Condition, Dependency, Job, JobId, JobState, MAX_CONDITIONS, Refusal, Trigger,
};
use crate::prelude::*;

type Ids = (JobId, JobId);

impl State {
    /// Checks that every named job exists, and names tasks by their own ids.
    pub(super) fn resolve_dependency(
        &self,
        cx: Context,
        mut dependency: Dependency,
    ) -> Result<Dependency, Refusal> {
        if dependency.conditions.len() > MAX_CONDITIONS {
            let why = format!("a job depends on at most {MAX_CONDITIONS} others; use an array");
            return Err(Refusal::Invalid(why));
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
                let why = format!("job {} would wait for itself; name other jobs", job.label());
                return Err(Refusal::Invalid(why));
            }
            for other in
                self.records(cx, (first, last))?.iter().filter(|other| seen.insert(other.id))
            {
                next.extend(self.awaited(cx, other, &other.spec.dependency)?);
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
            let own_task =
                job.task.filter(|_| condition.trigger == Trigger::AfterCorr && job.count == 1);
            let partner =
                crate::job::JobRef { index: own_task.map(|task| task.index), ..condition.on };
            let target = match self.resolve(cx, partner)? {
                None => self.resolve(cx, condition.on)?,
                found => found,
            };
            named.extend(target.map(|target| target.ids()));
        }
        let namesakes =
            dependency.singleton.then(|| self.jobs.namesakes(job)).into_iter().flatten();
        let earlier = namesakes.filter(|other| other.excludes(job));
        named.extend(earlier.map(|other| (other.id, other.last_id())));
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
        let waiters =
            self.jobs.overlapping(first, last).filter(|job| !job.awaits.conditions.is_empty());
        let mut cancelled = Vec::new();
        for waiter in waiters.cloned().collect::<Vec<Job>>() {
            for &condition in &waiter.awaits.conditions {
                self.has_open_conditions |=
                    self.review(cx, &waiter, condition, None, &mut cancelled).is_err();
            }
        }
        let note = cancelled.first().map(|job| {
            format!("job {} is cancelled: {}", job.label(), job.ending_note().unwrap_or_default())
        });
        self.tell_waiters(cx, cancelled);
        note.into_iter().collect()
    }

    /// Tells those who wait on these jobs that they have started or ended.
    pub(super) fn tell_waiters(&mut self, cx: Context, mut news: Vec<Job>) {
        while let Some(changed) = news.pop() {
            let array = changed.task.into_iter().map(|task| (task.array, task.array));
            let waiting: Vec<(JobId, Job)> = (array.chain([(changed.id, changed.last_id())]))
                .flat_map(|(first, last)| self.jobs.waiting_on(first, last))
                .map(|(target, waiter)| (target, waiter.clone()))
                .collect();
            for (target, waiter) in waiting {
                for &condition in waiter.awaits.conditions.iter().filter(|c| c.on.id == target) {
                    self.has_open_conditions |=
                        self.review(cx, &waiter, condition, Some(&changed), &mut news).is_err();
                }
            }
        }
    }

    /// Looks at one condition. With `changed`, no other task of an array has news.
    fn review(
        &mut self,
        cx: Context,
        waiter: &Job,
        condition: Condition,
        changed: Option<&Job>,
        cancelled: &mut Vec<Job>,
    ) -> Result<(), Refusal> {
        // An array's tasks bring news one by one, and each would otherwise cost a look in the
        // archive.
        let known = changed.and_then(|job| job.task).filter(|task| task.array == condition.on.id);
        let target = known
            .map_or_else(|| self.resolve(cx, condition.on), |task| Ok(Some(Target::Array(task))))?;
        if let (Trigger::AfterCorr, Some(Target::Array(array))) = (condition.trigger, &target) {
            let tasks = changed
                .map_or_else(|| self.records(cx, array.ids()), |one| Ok(vec![one.clone()]))?;
            for ended in tasks.iter().filter(|task| task.state().is_final()) {
                let met = ended.state() == JobState::Completed || waiter.leaves_to_its_user(ended);
                for ids in corresponding(waiter, ended) {
                    self.settle(cx, ids, condition, met, cancelled);
                }
            }
        }
        // Under `aftercorr`, what has no partner is left to wait for the whole array. A job that
        // the history has forgotten was waited for long ago.
        let met = target.map_or(Ok(Some(true)), |target| {
            self.verdict(cx, waiter, condition.trigger, target.ids())
        })?;
        if let Some(met) = met {
            self.settle(cx, (waiter.id, waiter.last_id()), condition, met, cancelled);
        }
        Ok(())
    }

    /// Whether the trigger is met by these jobs, once that is decided.
    fn verdict(
        &self,
        cx: Context,
        waiter: &Job,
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
                records()?.iter().all(|job| is_ok(job) || waiter.leaves_to_its_user(job))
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
        let concerned = self
            .jobs
            .overlapping(ids.0, ids.1)
            .filter(|job| job.awaits.conditions.contains(&condition));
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

/// The waiter's tasks whose indices are among those of `other`.
fn corresponding(waiter: &Job, other: &Job) -> Vec<Ids> {
    let (Some(mine), Some(theirs)) = (waiter.task, other.task) else { return Vec::new() };
    let mut ranges: Vec<Ids> = Vec::new();
    for index in (0..other.count).map(|offset| theirs.advanced(offset).index) {
        let Some(distance) = index.checked_sub(mine.index) else { continue };
        if distance % mine.step == 0 && distance / mine.step < waiter.count {
            let id = waiter.id.plus(distance / mine.step);
            match ranges.last_mut() {
                Some((_, last)) if last.plus(1) == id => *last = id,
                _ => ranges.push((id, id)),
            }
        }
    }
    ranges
}

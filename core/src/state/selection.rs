//! A command on jobs, from choosing them to acting on them.
//!
//! The command goes in steps, so that a driver can serve others in between. Nothing is changed
//! until every job has been chosen and checked. A command that takes more than one step looks at
//! each job again before it acts, since the job may have started or ended in the meantime.

use alloc::collections::VecDeque;
use core::cmp::Reverse;

use super::actions::state_conflict;
use super::admission::{admit, check_queued};
use super::{Context, State};
use crate::command::{Acted, Caller, Filter, Selection};
use crate::job::{Action, Job, JobId, JobOptions, JobSet, Rank, Refusal, Spec};
use crate::message::{Denial, Operation};
use crate::prelude::*;

/// The records to act on, each with the caller's rank over it.
type Chosen = Vec<(Job, Rank)>;

/// A command under way.
pub struct ActionInProgress {
    caller: Caller,
    action: Action,
    /// Anyone with rights over the job may lift its hold.
    is_loose: bool,
    filter: Filter,
    only_failed: bool,
    /// The caller changes the jobs' options, and admits them under the new ones.
    is_admitted_later: bool,
    /// The most records that one step looks at.
    stride: usize,
    unread: VecDeque<JobSet>,
    cursor: Option<SetCursor>,
    /// Once all have been read, in the reverse of the order in which to act on them.
    chosen: Chosen,
    skipped: Vec<Refusal>,
    is_checked: bool,
    steps: usize,
}

/// One named job or array, while it is being read.
struct SetCursor {
    wanted: JobSet,
    /// The ids that are left.
    ids: (JobId, JobId),
    has_any: bool,
    chosen_before: usize,
    wrong_state: Option<Refusal>,
}

impl ActionInProgress {
    pub fn is_done(&self) -> bool {
        self.is_checked && self.chosen.is_empty()
    }

    fn wants(&self, job: &Job) -> bool {
        !self.only_failed || job.state().is_failure()
    }
}

impl State {
    /// Acts on the selected jobs whose state allows it. An unknown id or a lack of rights refuses
    /// the whole command, and so does naming only jobs in the wrong state.
    pub fn act(
        &mut self,
        cx: Context,
        caller: &Caller,
        action: Action,
        selection: &Selection,
    ) -> Result<Acted, Refusal> {
        let mut acting = self.begin_action(caller, action, selection, usize::MAX)?;
        self.step_action(cx, &mut acting)
    }

    /// As [`State::act`], in steps of about `stride` records each.
    pub fn begin_action(
        &self,
        caller: &Caller,
        action: Action,
        Selection { jobs, tasks, filter, only_failed }: &Selection,
        stride: usize,
    ) -> Result<ActionInProgress, Refusal> {
        let is_loose = action == Action::LooseHold;
        let action = if is_loose { Action::Hold { lasting: None } } else { action };
        let tasks = tasks
            .iter()
            .map(|(array, tasks)| JobSet { job: (*array).into(), tasks: Some(tasks.clone()) });
        let unread: VecDeque<JobSet> = jobs.iter().map(|&job| job.into()).chain(tasks).collect();
        let chosen = if unread.is_empty() {
            if *only_failed {
                return Err(Denial::FailedWithoutJobs.into());
            }
            self.choose_by_filter(caller, action, filter)?
        } else {
            Vec::new()
        };
        Ok(ActionInProgress {
            caller: caller.clone(),
            action,
            is_loose,
            filter: filter.clone(),
            only_failed: *only_failed,
            is_admitted_later: false,
            // A promotion orders its jobs all at once.
            stride: if action == Action::Promote { usize::MAX } else { stride },
            unread,
            cursor: None,
            chosen,
            skipped: Vec::new(),
            is_checked: false,
            steps: 0,
        })
    }

    /// Takes one step, and says what it has done.
    pub fn step_action(
        &mut self,
        cx: Context,
        acting: &mut ActionInProgress,
    ) -> Result<Acted, Refusal> {
        acting.steps += 1;
        if !acting.is_checked {
            if !self.read_named(cx, acting)? {
                return Ok(Acted::default());
            }
            self.check_chosen(acting)?;
        }
        let mut now = acting.chosen.split_off(acting.chosen.len().saturating_sub(acting.stride));
        now.sort_by_key(|(job, _)| job.id);
        if acting.steps > 1 {
            for (job, _) in core::mem::take(&mut now) {
                for record in self.records(cx, job.id_range())? {
                    let job = record.within(job.id, job.last_id());
                    if acting.wants(&job) && state_conflict(&job, acting.action).is_none() {
                        now.push(self.choose(cx, acting, job)?);
                    }
                }
            }
            self.check_requeued(acting.action, &now)?;
        }
        let mut acted = self.act_on(cx, &acting.caller, acting.action, acting.is_loose, &now)?;
        acted.notes.splice(..0, acting.skipped.drain(..).map(|why| why.to_string()));
        Ok(acted)
    }

    /// All the jobs to act on, in id order, for a caller that admits them itself. The notes are on
    /// named jobs whose state does not allow the action.
    pub(super) fn choose_unadmitted(
        &self,
        cx: Context,
        caller: &Caller,
        action: Action,
        selection: &Selection,
    ) -> Result<(Chosen, Vec<String>), Refusal> {
        let mut acting = self.begin_action(caller, action, selection, usize::MAX)?;
        acting.is_admitted_later = true;
        self.read_named(cx, &mut acting)?;
        self.check_chosen(&mut acting)?;
        acting.chosen.sort_by_key(|(job, _)| job.id);
        Ok((acting.chosen, acting.skipped.iter().map(Refusal::to_string).collect()))
    }

    /// Reads on through the named jobs, and says whether all have been read.
    fn read_named(&self, cx: Context, acting: &mut ActionInProgress) -> Result<bool, Refusal> {
        let mut left = acting.stride;
        while left > 0 {
            let mut cursor = if let Some(cursor) = acting.cursor.take() {
                cursor
            } else {
                let Some(wanted) = acting.unread.pop_front() else { return Ok(true) };
                let ids = self.ids_of(cx, wanted.job)?;
                let chosen_before = acting.chosen.len();
                SetCursor { wanted, ids, has_any: false, chosen_before, wrong_state: None }
            };
            let (records, rest) = self.first_records(cx, cursor.ids, left)?;
            left = left.saturating_sub(records.len().max(1));
            for job in records.into_iter().flat_map(|record| cursor.wanted.within(record)) {
                cursor.has_any = true;
                if !acting.wants(&job) || !self.selects(&acting.filter, &job) {
                    continue;
                }
                let verb = acting.action.verb();
                let operation = Operation::OnJob(verb, &job);
                self.rights(&acting.caller).require(Rank::User, &job, operation)?;
                if let Some(conflict) = state_conflict(&job, acting.action) {
                    cursor.wrong_state = Some(conflict.refusal(verb, job.label(), job.state()));
                } else {
                    let chosen = self.choose(cx, acting, job)?;
                    acting.chosen.push(chosen);
                }
            }
            match rest {
                Some(ids) => acting.cursor = Some(SetCursor { ids, ..cursor }),
                None if !cursor.has_any => return Err(Refusal::NoSuchTasks(cursor.wanted)),
                None if acting.chosen.len() > cursor.chosen_before => {}
                None => {
                    if let Some(refusal) = cursor.wrong_state {
                        acting.skipped.push(refusal);
                    }
                }
            }
        }
        Ok(acting.cursor.is_none() && acting.unread.is_empty())
    }

    /// An ended job comes back under today's rules, as if it were submitted again.
    fn choose(
        &self,
        cx: Context,
        acting: &ActionInProgress,
        mut job: Job,
    ) -> Result<(Job, Rank), Refusal> {
        let rank = self.rights(&acting.caller).permit(acting.action, &job)?;
        if job.state().is_final() || acting.is_admitted_later {
            self.release_if_outlasted(&mut job, cx.now);
        }
        if job.state().is_final() {
            cx.archive.check_repeatable(&job)?;
            // An update of the array's throttle has passed over the tasks that had ended.
            if let Some(task) = &mut job.task
                && let Some(live) = self.jobs.overlapping(task.ids().0, task.ids().1).next_back()
            {
                task.throttle = live.task.and_then(|other| other.throttle);
            }
            if !acting.is_admitted_later {
                let spec = Spec::clone(&job.spec);
                job.spec = admit(self.inputs(), cx.now, spec, &JobOptions::default())?.spec;
            }
        }
        Ok((job, rank))
    }

    fn check_chosen(&self, acting: &mut ActionInProgress) -> Result<(), Refusal> {
        let chosen = &mut acting.chosen;
        if let ([], [refusal, ..]) = (&chosen[..], &acting.skipped[..]) {
            return Err(refusal.clone());
        }
        // The named sets of tasks may overlap.
        chosen.sort_by_key(|(job, _)| (job.id, Reverse(job.count)));
        chosen.dedup_by(|(later, _), (kept, _)| {
            let is_covered = later.last_id() <= kept.last_id();
            if !is_covered {
                *later = later.within(kept.last_id().plus(1), later.last_id());
            }
            is_covered
        });
        if !acting.is_admitted_later {
            self.check_requeued(acting.action, chosen)?;
        }
        // Jobs leave the queue from its back, and before any that run are stopped, so that none
        // starts in the place of one that has just gone. They enter it in order.
        match acting.action {
            Action::Requeue { .. } | Action::Release => chosen.reverse(),
            _ => chosen.sort_by_key(|(job, _)| job.current_run().is_none()),
        }
        acting.is_checked = true;
        Ok(())
    }

    fn check_requeued(&self, action: Action, chosen: &[(Job, Rank)]) -> Result<(), Refusal> {
        let Action::Requeue { .. } = action else { return Ok(()) };
        let jobs = chosen.iter().map(|(job, _)| job);
        let ended: Vec<Job> = jobs.filter(|job| job.state().is_final()).cloned().collect();
        check_queued(self.inputs(), &ended)
    }

    /// Other people's jobs are passed over, unless they are all that matches.
    fn choose_by_filter(
        &self,
        caller: &Caller,
        action: Action,
        filter: &Filter,
    ) -> Result<Vec<(Job, Rank)>, Refusal> {
        if *filter == Filter::default() {
            return Err(Denial::NothingSelected.into());
        }
        self.check_filter(filter)?;
        let mut chosen = Vec::new();
        let mut forbidden = None;
        let selected = self.jobs.all().filter(|job| self.selects(filter, job));
        for job in selected.filter(|job| state_conflict(job, action).is_none()) {
            match self.rights(caller).permit(action, job) {
                Ok(rank) => chosen.push((job.clone(), rank)),
                Err(refusal) => forbidden = forbidden.or(Some(refusal)),
            }
        }
        match forbidden {
            Some(refusal) if chosen.is_empty() => Err(refusal),
            _ => Ok(chosen),
        }
    }
}

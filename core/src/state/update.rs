//! Changing a job that has been submitted.

use super::admission::{Admitted, admit, check_queued, check_reruns};
use super::submit::job_name;
use super::{Context, State, sizing};
use crate::command::{Accepted, Caller, Effect};
use crate::config::Resource;
use crate::job::{Dependency, Job, JobOptions, JobRef, Rank, Refusal, Request, Spec, Status};
use crate::message::{Denial, Note, Operation, StateConflict};
use crate::prelude::*;
use crate::schedule::LimitUsage;
use crate::units::{Span, Time};
use crate::words::printable;

impl State {
    /// Changes a job, or every task of an array that can still take the change.
    pub fn update(
        &mut self,
        cx: Context,
        caller: &Caller,
        wanted: JobRef,
        options: &JobOptions,
    ) -> Result<Accepted, Refusal> {
        check_updatable(options)?;
        self.keep_bookings(cx.now);
        let options =
            &sizing::spelled_out(self.inputs(), options, &self.config.job_defaults, |options| {
                Ok(options.clone())
            })?;
        let records = self.find(cx, wanted)?;
        self.require_owner(caller, &records[0], "change")?;
        let awaits =
            options.dependency.clone().map(|on| self.resolve_dependency(cx, on)).transpose()?;
        let (able, unable): (Vec<Job>, Vec<Job>) =
            records.into_iter().partition(|job| state_conflict(job, options).is_none());
        if let ([], Some(job)) = (&able[..], unable.last())
            && let Some(conflict) = state_conflict(job, options)
        {
            return Err(conflict.refusal("change", wanted, job.state()));
        }
        let mut changed = Vec::new();
        let mut notes = Vec::new();
        for mut job in able {
            if job.status == Status::Pending {
                notes = self.change_waiting(cx, caller, &mut job, options, awaits.as_ref())?;
            } else {
                self.rights(caller).require_same_node(&job, "change", true)?;
                let spec = updated_spec(&job, options, None)?;
                self.permit_longer_run(cx.now, caller, &job, &spec, &changed)?;
                job.spec = Arc::new(spec);
                // A requeue with options has already made the spec of the next run.
                if let Some(next) = job.stop().and_then(|stop| stop.next_spec.clone()) {
                    let next = updated_spec(&Job { spec: next, ..job.clone() }, options, None)?;
                    if let Status::Running(Some(stop)) = &mut job.status {
                        stop.next_spec = Some(next.into());
                    }
                }
                set_throttle(&mut job, options)?;
            }
            changed.push(job);
        }

        check_queued(self.inputs(), &changed)?;
        let ids = self.ids_of(cx, wanted)?;
        for job in changed {
            if job.status != Status::Pending && options.time.is_some() {
                // With a longer limit the job may be in a booking's way.
                self.diary.is_outdated = true;
                self.effects.push(Effect::SetLimit(job.run_id(), job.request().time_limit));
                if job.expected_end(Span::MAX) <= cx.now {
                    notes.push(Note::PastNewLimit(job.label()).to_string());
                }
            }
            self.edit(job.id_range(), |_, stored| *stored = job.clone());
        }
        notes.extend(self.review_conditions(cx, ids));
        let running = unable.iter().filter(|job| job.current_run().is_some()).count();
        if running > 0 {
            notes.push(Note::RunningUnchanged(running).to_string());
        }
        Ok(Accepted { id: wanted.id, notes })
    }

    /// Changes a copy of a job that waits or is about to, admits it anew, and returns what the
    /// caller should know. `awaits` is the options' dependency, resolved.
    pub(super) fn change_waiting(
        &self,
        cx: Context,
        caller: &Caller,
        job: &mut Job,
        options: &JobOptions,
        awaits: Option<&Dependency>,
    ) -> Result<Vec<String>, Refusal> {
        self.rights(caller).require_same_node(job, "change", true)?;
        let mut spec = updated_spec(job, options, awaits)?;
        if options.nodelist.is_some() || caller.is_confined {
            let request = Request::clone(&spec.request);
            spec.request = Arc::new(self.rights(caller).confine(request)?);
            spec.is_confined = caller.is_confined;
        }
        let Admitted { spec, mut notes } = admit(self.inputs(), cx.now, spec, options)?;
        let moves = spec.account != job.spec.account;
        // Under another account, other coordinators could lift its hold.
        if moves && let Some(hold) = &job.hold {
            self.rights(caller).require(hold.rank, job, Operation::MoveHeld(job))?;
        }
        let size = |request: &Request| {
            let time = request.time_limit.unwrap_or(Span(u64::MAX));
            [request.nodes.into(), request.gpus.into(), request.cpus.into(), time.0]
        };
        let mut sizes = size(&spec.request).into_iter().zip(size(job.request()));
        let grows = sizes.any(|(new, old)| new > old);
        if (moves || (grows && !self.is_admin(caller))) && job.promotion.take().is_some() {
            notes.push(Note::PromotionLost.to_string());
        }
        if options.nice.is_some() {
            job.place = spec.place_for(job.place);
        }
        (job.spec, job.claim) = (spec, None);
        job.not_before = options.begin.map_or(job.not_before, |at| at.pending_at(cx.now));
        set_throttle(job, options)?;
        if let Some(awaits) = awaits {
            job.awaits = awaits.clone();
            self.check_acyclic(cx, job)?;
        }
        Ok(notes)
    }

    /// Others' reservations were planned on the old limit, so only an admin may raise it, and not
    /// past the lab's limits. `changed` holds the array's earlier tasks, with their new limits.
    fn permit_longer_run(
        &self,
        now: Time,
        caller: &Caller,
        job: &Job,
        spec: &Spec,
        changed: &[Job],
    ) -> Result<(), Refusal> {
        if now.after_limit(spec.request.time_limit) <= now.after_limit(job.request().time_limit) {
            return Ok(());
        }
        self.rights(caller).require(Rank::Admin, job, Operation::RaiseTimeLimit(job))?;
        let config = self.config();
        let Some(partition) = job.current_run().and_then(|run| config.partition(&run.partition))
        else {
            return Ok(());
        };
        // Each new limit counts in place of the old one.
        let mut cluster = self.cluster().clone();
        cluster.vacate(job);
        for task in changed {
            cluster.vacate(task);
            cluster.occupy(task);
        }
        let usage = LimitUsage::of_running(config, &cluster.nodes);
        let mut breaches = usage.breaches(config, spec, partition);
        match breaches.find(|breach| config.limits[breach.limit].resource == Resource::Time) {
            Some(breach) => Err(Denial::TimeOverLimit(config, breach, spec).into()),
            None => Ok(()),
        }
    }
}

fn updated_spec(
    job: &Job,
    options: &JobOptions,
    dependency: Option<&Dependency>,
) -> Result<Spec, Refusal> {
    let comment = options.comment.as_deref().map(|text| printable(text).into());
    let mut spec = Spec {
        name: options.name.as_deref().map_or(Ok(job.spec.name.clone()), job_name)?,
        request: Arc::new(options.request(job.request())?),
        dependency: dependency.unwrap_or(&job.spec.dependency).clone(),
        requeueable: options.requeue || job.spec.requeueable && !options.no_requeue,
        given: job.spec.given.and(options),
        comment: comment.or(job.spec.comment.clone()),
        ..Spec::clone(&job.spec)
    };
    options.store_in(&mut spec);
    if let Some(slurm) = &mut spec.slurm {
        let replaced = [("max-nodes", options.nodes.is_some()), ("mem", options.mem.is_some())];
        for (name, _) in replaced.into_iter().filter(|&(_, is_replaced)| is_replaced) {
            Arc::make_mut(slurm).remarks.remove(name);
        }
    }
    // The nodes that have its files may not suit what it now asks for.
    let time_limit = job.request().time_limit;
    if (Request { time_limit, ..Request::clone(&spec.request) }) != *job.request()
        || options.partition.is_some()
    {
        spec.returns_to = Arc::default();
    }
    check_reruns(&spec)?;
    Ok(spec)
}

fn set_throttle(job: &mut Job, options: &JobOptions) -> Result<(), Denial<'static>> {
    match (&mut job.task, options.parallel) {
        (Some(task), Some(most)) => task.throttle = (most > 0).then_some(most),
        (None, Some(_)) => return Err(Denial::NoArray(job.id.into())),
        (_, None) => {}
    }
    Ok(())
}

pub(super) fn check_updatable(options: &JobOptions) -> Result<(), Denial<'static>> {
    if *options == JobOptions::default() {
        Err(Denial::NothingToChange)
    } else if options.hold {
        Err(Denial::HoldByUpdate)
    } else if options.snapshot {
        Err(Denial::SnapshotByUpdate)
    } else if options.image.is_some() || options.mount.is_some() {
        Err(Denial::ImageByUpdate)
    } else if options.array.is_some() || options.immediate || options.slurm.is_some() {
        Err(Denial::FixedOption)
    } else {
        Ok(())
    }
}

/// Why the job's state does not allow this change.
fn state_conflict(job: &Job, options: &JobOptions) -> Option<StateConflict> {
    let while_running = JobOptions {
        name: options.name.clone(),
        time: options.time,
        comment: options.comment.clone(),
        parallel: options.parallel,
        retries: options.retries,
        resume: options.resume,
        ..JobOptions::default()
    };
    match job.status {
        Status::Pending | Status::Running(_) if job.sent.is_some() => {
            Some(StateConflict::Forwarded)
        }
        Status::Pending => None,
        Status::Running(_) if *options == while_running => None,
        Status::Running(_) => Some(StateConflict::ChangeWhileRunning),
        Status::Ended(_) => Some(StateConflict::ChangeAfterEnd),
    }
}

//! Changing a job that has been submitted.

use super::submit::{confined, job_name};
use super::{Context, State};
use crate::command::{Accepted, Caller, Effect};
use crate::config::Resource;
use crate::explain::describe_limit;
use crate::job::{Dependency, Job, JobOptions, JobRef, Rank, Refusal, Request, Spec, Status};
use crate::prelude::*;
use crate::schedule::snapshot::PassSnapshot;
use crate::units::Span;
use crate::words::counted;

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
        let options = &self.spelled_out(options, |options| Ok(options.clone()))?;
        let records = self.find(cx, wanted)?;
        self.require_owner(caller, &records[0], "change")?;
        if options.throttle.is_some() && records[0].task.is_none() {
            return Err(Refusal::Invalid(format!(
                "job {wanted} is no array, so it has no throttle"
            )));
        }
        let awaits =
            options.dependency.clone().map(|on| self.resolve_dependency(cx, on)).transpose()?;
        let (able, unable): (Vec<Job>, Vec<Job>) =
            records.into_iter().partition(|job| obstacle(job, options).is_none());
        if let ([], Some(job)) = (&able[..], unable.last()) {
            let way_out = obstacle(job, options).unwrap_or_default();
            return Err(Refusal::WrongState {
                verb: "change",
                job: wanted,
                state: job.state(),
                way_out,
            });
        }
        let (mut changed, mut notes) = (Vec::new(), Vec::new());
        for mut job in able {
            self.require_reach(caller, &job, "change", true)?;
            let mut spec = updated_spec(&job, options, awaits.as_ref())?;
            if job.status == Status::Pending {
                if options.nodelist.is_some() || caller.is_confined {
                    spec.request = Arc::new(confined(caller, Request::clone(&spec.request))?);
                    spec.is_confined = caller.is_confined;
                }
                notes = self.change_waiting(cx, caller, &mut job, spec, options)?;
            } else {
                self.permit_longer_run(cx, caller, &job, &spec, &changed)?;
                job.spec = Arc::new(spec);
            }
            job.not_before = options.begin.map_or(job.not_before, |at| at.pending_at(cx.now));
            if let Some((task, most)) = job.task.as_mut().zip(options.throttle) {
                task.throttle = Some(most).filter(|&most| most > 0);
            }
            if let Some(awaits) = &awaits {
                job.awaits = awaits.clone();
                self.check_acyclic(cx, &job)?;
            }
            changed.push(job);
        }

        self.check_queued(&changed)?;
        let ids = self.ids_of(cx, wanted)?;
        for job in changed {
            if job.status != Status::Pending && options.time.is_some() {
                self.effects.push(Effect::SetLimit(job.run_id(), job.request().time_limit));
                if job.expected_end(Span::LONGEST) <= cx.now {
                    notes.push(format!(
                        "job {} is past its new limit, and is being stopped",
                        job.label()
                    ));
                }
            }
            self.edit((job.id, job.last_id()), |_, stored| *stored = job.clone());
        }
        notes.extend(self.review_conditions(cx, ids));
        let running = unable.iter().filter(|job| job.current_run().is_some()).count();
        notes.extend(
            (running > 0).then(|| format!("left {} unchanged", counted(running, "running task"))),
        );
        Ok(Accepted { id: wanted.id, notes })
    }

    /// Returns what the caller should know.
    fn change_waiting(
        &self,
        cx: Context,
        caller: &Caller,
        job: &mut Job,
        spec: Spec,
        options: &JobOptions,
    ) -> Result<Vec<String>, Refusal> {
        let (spec, mut notes) = self.admit(cx.now, spec, options)?;
        let moves = spec.account != job.spec.account;
        // Under another account, other coordinators could lift its hold.
        if let Some(hold) = job.hold.as_ref().filter(|_| moves) {
            self.require(caller, job, hold.rank, "change the account of held")?;
        }
        let size = |spec: &Spec| {
            let request = &spec.request;
            [
                request.nodes.into(),
                request.gpus.into(),
                request.cpus.into(),
                request.time_limit.unwrap_or(Span(u64::MAX)).0,
            ]
        };
        let grows = size(&spec).into_iter().zip(size(&job.spec)).any(|(new, old)| new > old);
        if (moves || (grows && !self.is_admin(caller))) && job.promotion.take().is_some() {
            notes.push("the job is no longer what was promoted, and loses its promotion".into());
        }
        (job.spec, job.claim) = (spec, None);
        Ok(notes)
    }

    /// Others' reservations were planned on the old limit, so only an admin may raise it, and not
    /// past the lab's limits. `earlier` has the same update's other running tasks.
    fn permit_longer_run(
        &self,
        cx: Context,
        caller: &Caller,
        job: &Job,
        spec: &Spec,
        earlier: &[Job],
    ) -> Result<(), Refusal> {
        let end = |limit: Option<Span>| cx.now.after_limit(limit);
        if end(spec.request.time_limit) <= end(job.request().time_limit) {
            return Ok(());
        }
        self.require(caller, job, Rank::Admin, "raise the time limit of running")?;
        let (config, mut cluster, spec) =
            (&self.config, self.jobs.cluster.clone(), Arc::new(spec.clone()));
        cluster.vacate(job);
        for other in earlier {
            cluster.vacate(other);
            cluster.occupy(other);
        }
        let Some(partition) = job.current_run().and_then(|run| config.partition(&run.partition))
        else {
            return Ok(());
        };
        let tally = PassSnapshot::new(self, cx.now).tally;
        let breach = tally
            .breaches(config, &spec, partition)
            .find(|breach| config.limits[breach.limit].resource == Resource::Time);
        breach.map_or(Ok(()), |breach| {
            Err(Refusal::Impossible(format!(
                "that is more than a limit allows: {}",
                describe_limit(config, breach, &spec)
            )))
        })
    }
}

fn updated_spec(
    job: &Job,
    options: &JobOptions,
    dependency: Option<&Dependency>,
) -> Result<Spec, Refusal> {
    let mut spec = Spec {
        name: options.name.as_deref().map_or(Ok(job.spec.name.clone()), job_name)?,
        request: Arc::new(options.request(job.request())?),
        dependency: dependency.unwrap_or(&job.spec.dependency).clone(),
        requeueable: options.requeue || job.spec.requeueable && !options.no_requeue,
        given: job.spec.given.and(options),
        comment: options
            .comment
            .as_deref()
            .map(|text| crate::words::printable(text).into())
            .or(job.spec.comment.clone()),
        ..Spec::clone(&job.spec)
    };
    options.store_in(&mut spec);
    Ok(spec)
}

fn check_updatable(options: &JobOptions) -> Result<(), Refusal> {
    let why = if *options == JobOptions::default() {
        "nothing to change; give a job option, such as --time 2h"
    } else if options.hold {
        "use `rota hold` to hold a job"
    } else if options.array.is_some() || options.immediate || options.slurm.is_some() {
        "--array and --immediate cannot be changed; cancel the job and submit it again"
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(why.into()))
}

/// Why the job's state does not allow this change.
fn obstacle(job: &Job, options: &JobOptions) -> Option<&'static str> {
    let while_running = JobOptions {
        name: options.name.clone(),
        time: options.time,
        comment: options.comment.clone(),
        throttle: options.throttle,
        ..JobOptions::default()
    };
    match job.status {
        Status::Pending | Status::Running(_) if job.sent.is_some() => {
            Some(super::actions::FORWARDED)
        }
        Status::Pending => None,
        Status::Running(_) if *options == while_running => None,
        Status::Running(_) => Some("only --time and --name can change while it runs"),
        Status::Ended(_) => Some("it has ended; `rota requeue --hold` puts it back in the queue"),
    }
}

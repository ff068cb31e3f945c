//! Taking in a job.

use super::admission::{Admitted, admit, check_queued, check_reruns, route};
use super::lookup::MemoryArchive;
use super::{Context, State, sizing};
use crate::command::{Accepted, Caller};
use crate::config::JobDefaults;
use crate::job::{
    ArraySpec, Given, Hold, Job, JobId, JobOptions, JobRef, NORMAL_QOS, Rank, Refusal, Spec,
    Status, Topic,
};
use crate::message::Denial;
use crate::prelude::*;
use crate::schedule::quick_pass;
use crate::units::Time;
use crate::words::printable;

pub(super) const MAX_NAME_BYTES: usize = 256;
/// Whatever the lab's own limits, one user cannot take all of the server's memory.
const MAX_RECORDS_EACH: u64 = 250_000;

pub type WhyNotNow = fn(&State, Context, JobRef) -> Result<String, Refusal>;

impl State {
    /// `why_not_now` words the refusal of a job with `--immediate` that cannot start. It is shown
    /// the state with that job still in the queue.
    pub fn submit(
        &mut self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
        why_not_now: WhyNotNow,
    ) -> Result<Accepted, Refusal> {
        if options.immediate && options.hold {
            return Err(Denial::ImmediateAndHold.into());
        }
        if options.parallel.is_some() && options.array.is_none() {
            return Err(Denial::ParallelWithoutArray.into());
        }
        if self.jobs.has_as_many(&caller.user, MAX_RECORDS_EACH) {
            return Err(Denial::TooManyRecords { max: MAX_RECORDS_EACH }.into());
        }
        self.keep_bookings(cx.now);
        let Admitted { spec, mut notes } = self.admitted(cx, caller, options)?;
        let id = self.counters.next_id;
        let (by, rank) = if options.held_by_policy {
            ("the submit policy".into(), Rank::Admin)
        } else {
            (caller.user.clone(), Rank::User)
        };
        let job = Job {
            id,
            count: 1,
            task: None,
            awaits: spec.dependency.clone(),
            place: spec.place_for(self.counters.next_place),
            spec,
            submit: cx.now,
            placed: cx.now,
            due: None,
            status: Status::Pending,
            hold: options.hold.then_some(Hold { by, rank, until: None, beneath: None }),
            not_before: options.begin.and_then(|begin| begin.pending_at(cx.now)),
            promotion: None,
            claim: None,
            sent: None,
            detached: None,
            runs: Vec::new(),
            events: Vec::new(),
        };
        let all = [Job { count: options.array.as_ref().map_or(1, ArraySpec::size), ..job }];
        check_queued(self.inputs(), &all)?;
        let [job] = all.map(|all| Job { count: 1, ..all });
        if options.immediate {
            self.wake_timers(cx.now);
            let counters = self.counters.clone();
            let was_touched = self.jobs.is_touched();
            self.enqueue(cx, job, options);
            if let Err(refusal) = self.start_at_once(cx, id, why_not_now) {
                // A refusal must leave no trace.
                self.jobs.forget_from(id);
                self.jobs.set_touched(was_touched);
                self.counters = counters;
                return Err(refusal);
            }
        } else {
            notes.extend(self.enqueue(cx, job, options));
        }
        if self.live_job(id).is_some_and(|job| job.spec.needs_client) {
            self.expected_clients.add_submitter(id, cx.now);
        }
        Ok(Accepted { id, notes })
    }

    fn admitted(
        &self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<Admitted, Refusal> {
        let defaults = self.defaults_for_tasks(caller, options);
        let admitted = sizing::spelled_out(self.inputs(), options, defaults, |options| {
            admit(self.inputs(), cx.now, self.new_spec(cx, caller, options)?, options)
        });
        let is_about_hardware = |refusal: &Refusal| {
            matches!(
                refusal.topic(),
                Topic::Hardware | Topic::Memory | Topic::Gres | Topic::Feature | Topic::Node
            )
        };
        admitted.map_err(|refusal| match caller.confined_to() {
            Some(node) if is_about_hardware(&refusal) => {
                Denial::Confined { refusal, node, user: &caller.user }.into()
            }
            _ => refusal,
        })
    }

    /// Slurm's tasks are turned into CPUs before the job is admitted, and that takes its partition's
    /// defaults. If no partition is open to the job, its admission says so.
    fn defaults_for_tasks(&self, caller: &Caller, options: &JobOptions) -> &JobDefaults {
        let config = &*self.config;
        if options.slurm.is_none() {
            return &config.job_defaults;
        }
        let (user, account) = (caller.user.clone(), config.accounts.default_of(&caller.user));
        let mut spec = Spec { user, account, qos: NORMAL_QOS.into(), ..Spec::default() };
        let routed = route(config, &mut spec, options, &mut Vec::new());
        routed.map_or(&config.job_defaults, |()| config.defaults_of(&spec))
    }

    fn new_spec(
        &self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<Spec, Refusal> {
        let name = job_name(options.name.as_deref().unwrap_or("job"))?;
        let request = self.rights(caller).confine(options.request(&self.config.defaults)?)?;
        let dependency = options.dependency.clone().unwrap_or_default();
        let mut spec = Spec {
            user: caller.user.clone(),
            name,
            account: self.config.accounts.default_of(&caller.user),
            qos: NORMAL_QOS.into(),
            request: Arc::new(request),
            dependency: self.resolve_dependency(cx, dependency)?,
            requeueable: !options.no_requeue,
            given: Given::default().and(options),
            from_untrusted: !caller.trusted && self.has_rank(&caller.user),
            comment: options.comment.as_deref().map(|text| printable(text).into()),
            slurm: options.slurm.clone().map(Arc::new),
            from: caller.node.clone().or_else(|| self.server_node.clone()),
            is_confined: caller.is_confined,
            folder: options.folder,
            lacking_folder: options.lacking_folder.clone(),
            pipes: options.pipes,
            needs_client: options.needs_client && options.array.is_none(),
            ..Spec::default()
        };
        options.store_in(&mut spec);
        check_reruns(&spec)?;
        Ok(spec)
    }

    /// How many cards the job would get, where tasks or whole nodes decide that. If the rules refuse its
    /// account, partition or QOS, a policy may be about to mend those.
    pub(crate) fn gpus_if_admitted(
        &self,
        now: Time,
        user: &Name,
        options: &JobOptions,
    ) -> Option<u32> {
        let cx = Context { now, archive: &MemoryArchive::default() };
        let caller = Caller::local(user.clone(), false);
        let given = JobOptions { dependency: None, ..options.clone() };
        let plain = || JobOptions {
            account: None,
            partition: None,
            qos: None,
            time: None,
            ..given.clone()
        };
        let admitted = self.admitted(cx, &caller, &given);
        Some(admitted.or_else(|_| self.admitted(cx, &caller, &plain())).ok()?.spec.request.gpus)
    }

    fn enqueue(&mut self, cx: Context, job: Job, options: &JobOptions) -> Vec<String> {
        let first = job.id;
        let mut last = first;
        if let Some(array) = options.throttled_array() {
            for (task, count) in array.records(job.id) {
                let id = last.plus(1);
                let place = self.take_places(count);
                self.jobs.put(Job { id, count, task: Some(task), place, ..job.clone() });
                last = last.plus(count);
            }
        } else {
            self.take_places(1);
            self.jobs.put_new(job);
        }
        self.counters.next_id = last.plus(1);
        if self.jobs.has_dependents() {
            self.review_conditions(cx, (first, last))
        } else {
            Vec::new()
        }
    }

    /// Starts the job that was just queued, if a pass would. The pass's other starts are left to
    /// the next one, after whatever else happens at this instant.
    fn start_at_once(
        &mut self,
        cx: Context,
        id: JobId,
        why_not_now: WhyNotNow,
    ) -> Result<(), Refusal> {
        let (first, last) = self.ids_of(cx, id.into())?;
        let mut starts = quick_pass(self.inputs(), cx.now).snapshot.started;
        starts.retain(|(_, holding)| holding.job >= first);
        let count = starts.iter().filter(|(_, holding)| holding.rank == 0).count();
        if count <= last.since(first) as usize {
            return Err(Refusal::NotNow(why_not_now(self, cx, last.into())?));
        }
        self.start_all(cx, starts);
        Ok(())
    }
}

pub(super) fn job_name(name: &str) -> Result<Name, Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Denial::NameLength { max: MAX_NAME_BYTES }.into());
    }
    Ok(printable(name).into())
}

//! Taking in a job.

use super::{Context, MemoryArchive, State};
use crate::command::{Accepted, Caller};
use crate::explain::{Why, confinement};
use crate::job::{
    ArraySpec, Given, Hold, Job, JobOptions, NORMAL_QOS, Rank, Refusal, Request, Spec, Status,
    Topic,
};
use crate::prelude::*;
use crate::schedule::quick_pass;
use crate::units::Time;
use crate::words::printable;

const LONGEST_NAME: usize = 256;
/// Whatever the lab's own limits, one user cannot take all of the server's memory.
const MAX_RECORDS_EACH: u64 = 250_000;

impl State {
    pub fn submit(
        &mut self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<Accepted, Refusal> {
        if options.immediate && options.hold {
            return Err(Refusal::Invalid("give --immediate or --hold, not both".into()));
        }
        if options.throttle.is_some() {
            return Err(Refusal::Invalid(
                "a new array's throttle is part of --array, as in 0-99%4".into(),
            ));
        }
        if self.jobs.has_as_many(&caller.user, MAX_RECORDS_EACH) {
            let why = format!(
                "you have {MAX_RECORDS_EACH} separate jobs waiting, which is the most; an --array counts as one"
            );
            return Err(Refusal::About(Topic::Limit("AssocMaxSubmitJobLimit".into()), why));
        }
        let ((spec, mut notes), id) = (self.admitted(cx, caller, options)?, self.counters.next_id);
        let job = Job {
            id,
            count: 1,
            task: None,
            awaits: spec.dependency.clone(),
            spec,
            submit: cx.now,
            place: self.counters.next_place,
            placed: cx.now,
            due: None,
            status: Status::Pending,
            hold: options.hold.then(|| Hold {
                by: if options.held_by_policy {
                    "the submit policy".into()
                } else {
                    caller.user.clone()
                },
                rank: if options.held_by_policy { Rank::Admin } else { Rank::User },
                until: None,
                beneath: None,
            }),
            not_before: options.begin.and_then(|begin| begin.pending_at(cx.now)),
            promotion: None,
            claim: None,
            sent: None,
            runs: Vec::new(),
            events: Vec::new(),
        };
        let all = [Job { count: options.array.as_ref().map_or(1, ArraySpec::size), ..job }];
        self.check_queued(&all)?;
        let [job] = all.map(|all| Job { count: 1, ..all });
        if options.immediate {
            self.wake_timers(cx.now);
            let before = (self.counters.clone(), self.jobs.touched);
            self.enqueue(cx, job, options);
            if let Err(refusal) = self.start_at_once(cx, id) {
                // A refusal must leave no trace.
                self.jobs.forget_from(id);
                (self.counters, self.jobs.touched) = before;
                return Err(refusal);
            }
        } else {
            notes.extend(self.enqueue(cx, job, options));
        }
        Ok(Accepted { id, notes })
    }

    fn admitted(
        &self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<(Arc<Spec>, Vec<String>), Refusal> {
        let admitted = self.spelled_out(options, |options| {
            self.admit(cx.now, self.new_spec(cx, caller, options)?, options)
        });
        admitted.map_err(|refusal| match (refusal.topic(), caller.confined_to()) {
            (
                topic @ (Topic::Hardware
                | Topic::Memory
                | Topic::Gres
                | Topic::Feature
                | Topic::Node),
                Some(node),
            ) => Refusal::About(topic, format!("{refusal}. {}", confinement(node, &caller.user))),
            _ => refusal,
        })
    }

    fn new_spec(
        &self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<Spec, Refusal> {
        let mut spec = Spec {
            user: caller.user.clone(),
            name: job_name(options.name.as_deref().unwrap_or("job"))?,
            account: self.config.accounts.default_of(&caller.user),
            qos: NORMAL_QOS.into(),
            request: Arc::new(confined(caller, options.request(&self.config.defaults)?)?),
            dependency: self
                .resolve_dependency(cx, options.dependency.clone().unwrap_or_default())?,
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
            ..Spec::default()
        };
        options.store_in(&mut spec);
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
        let (cx, caller) = (
            Context { now, archive: &MemoryArchive::default() },
            Caller::local(user.clone(), false),
        );
        let given = JobOptions { dependency: None, ..options.clone() };
        let plain = || JobOptions {
            account: None,
            partition: None,
            qos: None,
            time: None,
            ..given.clone()
        };
        let (spec, _) = self
            .admitted(cx, &caller, &given)
            .or_else(|_| self.admitted(cx, &caller, &plain()))
            .ok()?;
        Some(spec.request.gpus)
    }

    /// What would become of a job, as its record after a pass, and why it would wait. Nothing is changed.
    pub fn try_submit(
        &self,
        cx: Context,
        caller: &Caller,
        options: &JobOptions,
    ) -> Result<(Job, Why), Refusal> {
        let mut trial = self.clone();
        let id = trial.submit(cx, caller, options)?.id.into();
        trial.schedule(cx);
        Ok((trial.representative(cx, id)?, trial.why(cx, id)?))
    }

    fn enqueue(&mut self, cx: Context, job: Job, options: &JobOptions) -> Vec<String> {
        let first = job.id;
        let mut last = first;
        if let Some(array) = &options.array {
            for (task, count) in array.records(job.id) {
                let (id, place) = (last.plus(1), self.take_places(count));
                self.jobs.put(Job { id, count, task: Some(task), place, ..job.clone() });
                last = last.plus(count);
            }
        } else {
            self.take_places(1);
            self.jobs.put_new(job);
        }
        self.counters.next_id = last.plus(1);
        if self.jobs.has_waiters() { self.review_conditions(cx, (first, last)) } else { Vec::new() }
    }

    /// Starts the job that was just queued, if a pass would. The pass's other starts are left to
    /// the next one, after whatever else happens at this instant.
    fn start_at_once(&mut self, cx: Context, id: crate::job::JobId) -> Result<(), Refusal> {
        let (first, last) = self.ids_of(cx, id.into())?;
        let mut starts = quick_pass(self, cx.now).board.started;
        starts.retain(|(_, holding)| holding.job >= first);
        if starts.iter().filter(|(_, holding)| holding.rank == 0).count()
            <= last.since(first) as usize
        {
            return Err(Refusal::NotNow(self.why_not_now(cx, last.into())?));
        }
        self.start_all(cx, starts);
        Ok(())
    }
}

pub(super) fn job_name(name: &str) -> Result<Name, Refusal> {
    if name.is_empty() || name.len() > LONGEST_NAME {
        return Err(Refusal::Invalid(format!("a job's name has 1 to {LONGEST_NAME} bytes")));
    }
    Ok(printable(name).into())
}

/// The request, narrowed to the caller's node if they are confined to it.
pub(super) fn confined(caller: &Caller, request: Request) -> Result<Request, Refusal> {
    match caller.confined_to() {
        None => Ok(request),
        Some(node) if request.allows_node(node) && request.nodes == 1 => {
            Ok(Request { nodelist: vec![node.clone()], ..request })
        }
        Some(_) => Err(super::rights::beyond_reach(caller, "start a job on another node")),
    }
}

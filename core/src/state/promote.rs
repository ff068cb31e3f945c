//! Promotion: jobs go first within a scope, and the scope keeps the turns that it had.

use core::iter::repeat_n;

use super::State;
use crate::command::Caller;
use crate::config::{Class, Order};
use crate::job::{Job, JobId, JobRef, Promotion, Rank, Status};
use crate::prelude::*;
use crate::schedule::lowest_class;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// One user's jobs in one account.
    Own(Name, Name),
    Account(Name),
    Cluster,
}

impl State {
    /// Where turns go by place, the places are exchanged. Elsewhere the job is marked, and the
    /// order lets it stand in for the others of its scope. Returns a job that still goes first, if
    /// there is one.
    pub(super) fn promote(&mut self, caller: &Caller, chosen: &[(Job, Rank)]) -> Option<JobRef> {
        let serial = self.take_places(1);
        let mut outranked = None;
        let mut exchanges: BTreeMap<(Scope, Class, bool), Vec<Job>> = BTreeMap::new();
        for (part, rank) in chosen {
            let Some(record) = self.live_job(part.id).cloned() else { continue };
            let mut job = self.jobs.carve(&record, part.id, part.last_id());
            let coordinated = self.rights(caller).coordinated(&job.spec.account);
            let scope = match (rank, coordinated) {
                (Rank::Admin, _) => Scope::Cluster,
                (_, Some(account)) => Scope::Account(account.clone()),
                (_, None) => Scope::Own(job.spec.user.clone(), job.spec.account.clone()),
            };
            outranked = outranked.or_else(|| self.higher_class_job(&scope, &job));
            match scope {
                Scope::Cluster => job.promotion = Some(Promotion { scope: None, serial }),
                Scope::Account(account) if self.config.scheduler.order == Order::Fairshare => {
                    let depth = |scope: &Option<Name>| {
                        scope.as_ref().map_or(0, |name| self.config.accounts.lineage(name).len())
                    };
                    let new = Promotion { scope: Some(account), serial };
                    let old = job.promotion.as_ref();
                    if old.is_none_or(|old| depth(&old.scope) >= depth(&new.scope)) {
                        job.promotion = Some(new);
                    }
                }
                scope => {
                    if job.spec.nice.is_some() {
                        Arc::make_mut(&mut job.spec).nice = None;
                        job.place = job.spec.place_for(job.place);
                    }
                    let key = (scope, lowest_class(&self.config, &job.spec), job.hold.is_none());
                    exchanges.entry(key).or_default().push(job.clone());
                }
            }
            self.jobs.put(job);
        }
        for ((scope, class, _), promoted) in exchanges {
            self.exchange_places(&scope, class, promoted);
        }
        outranked
    }

    fn higher_class_job(&self, scope: &Scope, job: &Job) -> Option<JobRef> {
        let heads = self.jobs.queues().all().map(|queue| self.jobs.record(queue.first()));
        let mut higher = heads.filter(|other| {
            *scope != Scope::Cluster
                && lowest_class(&self.config, &other.spec) > lowest_class(&self.config, &job.spec)
        });
        higher.find(|other| self.is_in(scope, other)).map(Job::label)
    }

    fn is_in(&self, scope: &Scope, job: &Job) -> bool {
        match scope {
            Scope::Own(user, account) => (user, account) == (&job.spec.user, &job.spec.account),
            Scope::Account(account) => self.config.accounts.is_within(&job.spec.account, account),
            Scope::Cluster => true,
        }
    }

    /// Places mean something only within a class, so only that class's are exchanged. The place of
    /// a job that is held is no turn, and must not become one for a job that could
    /// start. A nice job's place holds its niceness, and stays its own.
    fn exchange_places(&mut self, scope: &Scope, class: Class, promoted: Vec<Job>) {
        let turn = |job: &Job| (self.inputs().due(job), job.place);
        let latest = promoted.iter().map(turn).max();
        let ids: BTreeSet<JobId> = promoted.iter().map(|job| job.id).collect();
        let any_unheld = promoted.iter().any(|job| job.hold.is_none());
        let concerned = || {
            self.jobs.all().filter(|job| {
                job.status == Status::Pending
                    && job.claim.is_none()
                    && job.spec.nice.unwrap_or(0) == 0
                    && (!any_unheld || job.hold.is_none())
                    && self.is_in(scope, job)
                    && lowest_class(&self.config, &job.spec) == class
            })
        };
        let last = concerned().filter(|job| Some(turn(job)) <= latest).map(|job| job.place).max();
        let mut reordered: Vec<Job> =
            concerned().filter(|job| Some(job.place) <= last).cloned().collect();
        // Places and turns are both dealt in rising order, since a queue goes by place.
        reordered.sort_by_key(|job| job.place);
        let places_of = |job: &Job| (job.place..).zip(repeat_n(job.placed, job.count as usize));
        let places: Vec<_> = reordered.iter().flat_map(places_of).collect();
        reordered.sort_by_cached_key(turn);
        let dues_of = |job: &Job| repeat_n(self.inputs().due(job), job.count as usize);
        let dues: Vec<_> = reordered.iter().flat_map(dues_of).collect();
        let mut turns =
            places.into_iter().zip(dues).map(|((place, placed), due)| (place, placed, due));
        reordered.sort_by_key(|job| !ids.contains(&job.id));
        for job in reordered {
            self.jobs.take(job.id);
            let new: Vec<_> = turns.by_ref().take(job.count as usize).collect();
            debug_assert_eq!(new.len(), job.count as usize, "there is a place for each job");
            let mut offset = 0;
            for run in new.chunk_by(|a, b| (a.0 + 1, a.1, a.2) == *b) {
                let (place, placed, due) = run[0];
                self.jobs.put(Job { place, placed, due, ..job.slice(offset, run.len() as u32) });
                offset += run.len() as u32;
            }
        }
    }
}

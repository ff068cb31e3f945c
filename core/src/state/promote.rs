//! Promotion: jobs go first within a scope, and the scope keeps the turns that it had.

use super::State;
use crate::command::Caller;
use crate::config::{Class, Order};
use crate::job::{Job, JobRef, Promotion, Rank, Status};
use crate::prelude::*;
use crate::schedule::order::stage;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// One user's jobs in one account.
    Own(Name, Name),
    Account(Name),
    Cluster,
}

impl State {
    /// Where turns go by place, the places are exchanged. Elsewhere the job is marked, and the line
    /// lets it stand in for the others of its scope.
    pub(super) fn promote(&mut self, caller: &Caller, chosen: &[(Job, Rank)]) -> Option<String> {
        let (serial, mut outranked) = (self.take_places(1), None);
        let mut exchanges: BTreeMap<(Scope, Class, bool), Vec<Job>> = BTreeMap::new();
        for (part, rank) in chosen {
            let Some(record) = self.live_job(part.id).cloned() else { continue };
            let mut job = self.jobs.carve(&record, part.id, part.last_id());
            let coordinated = self.coordinated(caller, &job.spec.account);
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
                    let (new, old) =
                        (Promotion { scope: Some(account), serial }, job.promotion.take());
                    job.promotion = Some(
                        old.filter(|old| depth(&old.scope) < depth(&new.scope)).unwrap_or(new),
                    );
                }
                scope => {
                    exchanges
                        .entry((scope, self.class_of(&job), job.hold.is_none()))
                        .or_default()
                        .push(job.clone());
                }
            }
            self.jobs.put(job);
        }
        exchanges.into_iter().for_each(|((scope, class, _), promoted)| {
            self.exchange_places(&scope, class, promoted)
        });
        outranked.map(|job| {
            format!("job {job} still goes first: a promotion does not pass a higher tier or QOS")
        })
    }

    fn higher_class_job(&self, scope: &Scope, job: &Job) -> Option<JobRef> {
        let heads = self.jobs.queues.all().map(|queue| self.jobs.record(queue.first()));
        let mut higher = heads
            .filter(|other| *scope != Scope::Cluster && self.class_of(other) > self.class_of(job));
        higher.find(|other| self.is_in(scope, other)).map(Job::label)
    }

    fn is_in(&self, scope: &Scope, job: &Job) -> bool {
        match scope {
            Scope::Own(user, account) => (user, account) == (&job.spec.user, &job.spec.account),
            Scope::Account(account) => self.config.accounts.is_within(&job.spec.account, account),
            Scope::Cluster => true,
        }
    }

    fn class_of(&self, job: &Job) -> Class {
        stage(&self.config, &job.spec, job.spec.partitions.len()).0
    }

    /// Places mean something only within a class, so only that class's are exchanged. The place of
    /// a job that is held is no turn, and must not become one for a job that could
    /// start.
    fn exchange_places(&mut self, scope: &Scope, class: Class, promoted: Vec<Job>) {
        let turn = |job: &Job| (self.due(job), job.place);
        let (latest, ids) = (
            promoted.iter().map(turn).max(),
            promoted.iter().map(|job| job.id).collect::<BTreeSet<_>>(),
        );
        let any_unheld = promoted.iter().any(|job| job.hold.is_none());
        let concerned = || {
            self.jobs.all().filter(|job| {
                job.status == Status::Pending
                    && job.claim.is_none()
                    && (!any_unheld || job.hold.is_none())
                    && self.is_in(scope, job)
                    && self.class_of(job) == class
            })
        };
        let last = concerned().filter(|job| Some(turn(job)) <= latest).map(|job| job.place).max();
        let mut line: Vec<Job> =
            concerned().filter(|job| Some(job.place) <= last).cloned().collect();
        // Places and turns are both dealt in rising order, since a queue goes by place.
        line.sort_by_key(|job| job.place);
        let places: Vec<_> = line
            .iter()
            .flat_map(|job| {
                (job.place..job.place + u64::from(job.count)).map(|place| (place, job.placed))
            })
            .collect();
        line.sort_by_cached_key(turn);
        let dues: Vec<_> = line
            .iter()
            .flat_map(|job| core::iter::repeat_n(self.due(job), job.count as usize))
            .collect();
        let mut turns =
            places.into_iter().zip(dues).map(|((place, placed), due)| (place, placed, due));
        line.sort_by_key(|job| !ids.contains(&job.id));
        for job in line {
            self.jobs.take(job.id);
            let (new, mut offset): (Vec<_>, u32) =
                (turns.by_ref().take(job.count as usize).collect(), 0);
            for run in new.chunk_by(|a, b| (a.0 + 1, a.1, a.2) == *b) {
                let (place, placed, due) = run[0];
                self.jobs.put(Job { place, placed, due, ..job.slice(offset, run.len() as u32) });
                offset += run.len() as u32;
            }
        }
    }
}

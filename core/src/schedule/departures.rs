//! Which waiting jobs should leave for another cluster.

use super::limits::{Breach, of_request};
use crate::config::{Forward, Partition, Per, Resource};
use crate::explain::forecast::Future;
use crate::job::{Job, JobId, Request, Spec, WHOLE_CARD};
use crate::prelude::*;
use crate::slurm::sbatch_options;
use crate::state::{Context, State};
use crate::units::{Span, Time};

/// A job that leaves may let those behind it start here, so the first few are taken out one by one.
const MAX_FORECASTS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    pub job: JobId,
    pub user: Name,
    pub partition: Name,
}

/// A forwarding partition.
#[derive(Clone, Copy)]
pub(crate) struct Exit<'a> {
    pub partition: &'a Partition,
    pub forward: &'a Forward,
}

/// Why a job may not leave yet.
pub(crate) enum Holdup {
    MostJobs,
    Limit(Breach),
}

impl State {
    /// Nothing is changed: a job waits here as any other until [`State::send`] is called for it.
    pub fn departures(&self, cx: Context) -> Vec<Departure> {
        if !self.config.forwards() {
            return Vec::new();
        }
        let names_exit = |id: JobId| self.exits(&self.jobs.record(id).spec).next().is_some();
        let queues = self.jobs.queues.all().filter(|queue| names_exit(queue.first()));
        let records = queues.flat_map(|queue| queue.records()).map(|id| self.jobs.record(id));
        let mut candidates: Vec<(&Job, Exit)> =
            records.filter_map(|job| Some((job, self.exit_for(&job.spec)?))).collect();
        candidates.sort_by_key(|(job, _)| (job.promotion.is_none(), job.place));

        let (staying, mut away, mut departures) =
            (self.staying(cx, &candidates), self.away(), Vec::new());
        let mut coming: BTreeMap<JobId, usize> = BTreeMap::new();
        for (job, exit) in candidates {
            if job.awaits.singleton && self.jobs.namesakes(job).any(|other| other.excludes(job)) {
                continue;
            }
            let throttle = job.task.and_then(|task| Some((task, task.throttle? as usize)));
            let room = throttle.map_or(usize::MAX, |(task, most)| {
                most.saturating_sub(self.jobs.running_tasks(task).count())
            });
            let coming = coming.entry(job.origin()).or_default();
            for id in
                job.ids().take(if job.awaits.singleton { 1 } else { room.saturating_sub(*coming) })
            {
                if !staying.contains(&id) {
                    if self.holdup(&job.spec, exit, &away).is_some() {
                        break;
                    }
                    let partition = &exit.partition.name;
                    away.push((&job.spec, partition));
                    departures.push(Departure {
                        job: id,
                        user: job.spec.user.clone(),
                        partition: partition.clone(),
                    });
                }
                *coming += 1;
            }
        }
        departures
    }

    /// Those that are expected to start here soon enough, going by time limits.
    fn staying(&self, cx: Context, candidates: &[(&Job, Exit)]) -> BTreeSet<JobId> {
        let has_choice = |job: &Job| {
            self.config.partitions_of(&job.spec).any(|partition| partition.forward.is_none())
        };
        let undecided: Vec<(&Job, Span)> = candidates
            .iter()
            .filter(|(job, _)| has_choice(job))
            .map(|(job, exit)| (*job, exit.forward.wait))
            .collect();
        let mut staying = BTreeSet::new();
        let Some(longest) = undecided.iter().map(|&(_, wait)| wait).max() else { return staying };
        let (mut lab, mut gone) = (self.clone(), BTreeSet::new());
        while gone.len() < MAX_FORECASTS {
            let starts = starts_by(lab.clone(), cx, cx.now + longest);
            let in_time = undecided.iter().flat_map(|(job, wait)| {
                starts
                    .range(job.id..=job.last_id())
                    .filter(|&(_, &at)| at <= cx.now + *wait)
                    .map(|(&id, _)| id)
            });
            staying = in_time.collect();
            let mut leaving = undecided
                .iter()
                .filter(|(job, _)| !gone.contains(&job.id) && !staying.contains(&job.id));
            let (Some((first, _)), Some(_)) = (leaving.next(), leaving.next()) else { break };
            lab.jobs.take(first.id);
            gone.insert(first.id);
        }
        staying
    }

    pub(crate) fn exits<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = Exit<'a>> {
        self.config
            .partitions_of(spec)
            .filter_map(|partition| Some(Exit { partition, forward: partition.forward.as_ref()? }))
    }

    /// The first forwarding partition that the job names, could run in, and was not refused by.
    pub(crate) fn exit_for<'a>(&'a self, spec: &'a Spec) -> Option<Exit<'a>> {
        self.exits(spec).find(|&exit| {
            spec.refusal_by(&exit.partition.name).is_none() && self.check_exit(spec, exit).is_ok()
        })
    }

    /// Whether the job could ever leave this way.
    pub(crate) fn check_exit(&self, spec: &Spec, exit: Exit) -> Result<(), String> {
        let why = match (sbatch_options(exit.forward, spec), self.holdup(spec, exit, &[])) {
            (Err(why), _) => why,
            (_, Some(Holdup::Limit(breach))) => {
                format!(
                    "the job alone is more than a limit allows: {}",
                    crate::explain::describe_limit(&self.config, breach, spec)
                )
            }
            _ => return Ok(()),
        };
        Err(format!("in partition {}, {why}", exit.partition.name))
    }

    /// The jobs that have been sent and have not ended, each with its partition.
    pub(crate) fn away(&self) -> Vec<(&Spec, &Name)> {
        self.jobs
            .sent()
            .filter_map(|job| Some((&*job.spec, &job.sent.as_ref()?.partition)))
            .collect()
    }

    pub(crate) fn holdup(
        &self,
        spec: &Spec,
        exit: Exit,
        away: &[(&Spec, &Name)],
    ) -> Option<Holdup> {
        let there = || {
            away.iter()
                .filter(|(_, partition)| **partition == exit.partition.name)
                .map(|&(other, _)| other)
        };
        if there().filter(|other| other.user == spec.user).count() >= exit.forward.most_jobs {
            return Some(Holdup::MostJobs);
        }
        self.config.limits_on(spec, exit.partition).find_map(|(at, max)| {
            let limit = &self.config.limits[at];
            let counted = there().filter(|other| {
                limit.per == Per::Total || (limit.per == Per::User && other.user == spec.user)
            });
            let used = counted
                .map(|other| asked(&limit.resource, &other.request))
                .fold(0, u64::saturating_add);
            let own = asked(&limit.resource, &spec.request);
            (own > 0 && used.saturating_add(own) > max).then_some(Holdup::Limit(Breach {
                limit: at,
                used,
                max,
            }))
        })
    }
}

/// Which cards a job gets there is not known, so one that names no type counts as every type.
fn asked(resource: &Resource, request: &Request) -> u64 {
    let may_be = |kind: &str| {
        request
            .gpu_type
            .as_ref()
            .is_none_or(|wanted| wanted.split('|').any(|one| one.eq_ignore_ascii_case(kind)))
    };
    of_request(resource, request).unwrap_or_else(|| match resource {
        Resource::Vram => {
            request.vram.map_or(0, |vram| vram.size.0.saturating_mul(request.gpus.into()))
        }
        Resource::GpusOfType(kind) if !may_be(kind) => 0,
        _ => u64::from(request.gpus) * WHOLE_CARD,
    })
}

fn starts_by(state: State, cx: Context, last: Time) -> BTreeMap<JobId, Time> {
    let (mut future, mut starts) = (Future::of(state, cx.now), BTreeMap::new());
    loop {
        for id in future.decide(cx.archive) {
            starts.entry(id).or_insert(future.now);
        }
        if future.is_spent() || !future.advance(cx.archive, last + Span(1)) {
            return starts;
        }
    }
}

//! The rules for sending a job to another cluster: which routes it has, and whether one has room.
//! `sbatch.rs` says whether the job can be put in that cluster's words at all.

mod sbatch;

pub use sbatch::sbatch_options;

use crate::config::{Config, Forward, Partition, Resource};
use crate::job::{JobId, Request, Spec, WHOLE_CARD};
use crate::prelude::*;
use crate::schedule::{Breach, JobRecords, counts_against, of_request};

/// A job that should leave for the cluster behind `partition`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    pub job: JobId,
    pub user: Name,
    pub partition: Name,
}

/// A partition that forwards its jobs.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    config: &'a Config,
    pub partition: &'a Partition,
    pub forward: &'a Forward,
}

/// Why a job may not take a route yet.
pub(crate) enum RouteLimit {
    MaxJobs,
    Limit(Breach),
}

/// Why a job can never take a route.
#[derive(Debug)]
pub(crate) enum Unforwardable {
    /// With the reason that [`sbatch_options`] gives.
    Options(String),
    Limit(Breach),
}

/// The forwarding partitions that the job names.
pub(crate) fn routes<'a>(config: &'a Config, spec: &'a Spec) -> impl Iterator<Item = Route<'a>> {
    let route = |partition: &'a Partition| {
        Some(Route { config, partition, forward: partition.forward.as_ref()? })
    };
    config.partitions_of(spec).filter_map(route)
}

/// The first of its routes that the job could take and was not refused by.
pub(crate) fn route_for<'a>(config: &'a Config, spec: &'a Spec) -> Option<Route<'a>> {
    routes(config, spec)
        .find(|route| spec.refusal_by(&route.partition.name).is_none() && route.check(spec).is_ok())
}

/// The jobs that have been sent and have not ended, each with its partition.
pub(crate) fn sent_specs(jobs: &JobRecords) -> Vec<(&Spec, &Name)> {
    jobs.sent().filter_map(|job| Some((&*job.spec, &job.sent.as_ref()?.partition))).collect()
}

impl Route<'_> {
    /// Whether the job could ever leave this way.
    pub fn check(self, spec: &Spec) -> Result<(), Unforwardable> {
        sbatch_options(self.forward, spec).map_err(Unforwardable::Options)?;
        match self.limit_reached(spec, &[]) {
            Some(RouteLimit::Limit(breach)) => Err(Unforwardable::Limit(breach)),
            _ => Ok(()),
        }
    }

    /// What keeps the job from leaving while the jobs in `sent` are away.
    pub fn limit_reached(self, spec: &Spec, sent: &[(&Spec, &Name)]) -> Option<RouteLimit> {
        let there = || {
            sent.iter().filter(|(_, name)| **name == self.partition.name).map(|&(other, _)| other)
        };
        if there().filter(|other| other.user == spec.user).count() >= self.forward.most_jobs {
            return Some(RouteLimit::MaxJobs);
        }
        self.config.limits_on(spec, self.partition).find_map(|(at, max)| {
            let limit = &self.config.limits[at];
            let used = there()
                .filter(|other| counts_against(limit, other, spec))
                .map(|other| asked(&limit.resource, &other.request))
                .fold(0, u64::saturating_add);
            let own = asked(&limit.resource, &spec.request);
            let breach = Breach { limit: at, used, max };
            (own > 0 && used.saturating_add(own) > max).then_some(RouteLimit::Limit(breach))
        })
    }
}

/// Which cards a job gets there is not known, so one that names no type counts as every type.
fn asked(resource: &Resource, request: &Request) -> u64 {
    let is_among = |kinds: &str, kind| kinds.split('|').any(|one| one.eq_ignore_ascii_case(kind));
    let may_be = |kind| request.gpu_type.as_ref().is_none_or(|kinds| is_among(kinds, kind));
    of_request(resource, request).unwrap_or_else(|| match resource {
        Resource::Vram => {
            request.vram.map_or(0, |vram| vram.size.0.saturating_mul(request.gpus.into()))
        }
        Resource::GpusOfType(kind) if !may_be(kind) => 0,
        _ => u64::from(request.gpus) * WHOLE_CARD,
    })
}

impl Spec {
    /// The words in which this partition's cluster refused the job.
    pub(crate) fn refusal_by(&self, partition: &str) -> Option<&str> {
        let found = self.passed_over.iter().find(|(key, _)| *key == refusal_key(partition));
        found.map(|(_, why)| &**why)
    }
}

/// A cluster's refusal is kept in `passed_over`, under a key that no node can have.
pub(crate) fn refusal_key(partition: &str) -> Name {
    format!("{partition}/").into()
}

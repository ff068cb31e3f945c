//! The lab's limits and the people in charge, in words.

use crate::config::{Config, Limit, Partition, Per, Resource, Scope, as_written};
use crate::forward::Unforwardable;
use crate::job::{Job, Rank, Spec};
use crate::prelude::*;
use crate::schedule::Breach;

/// `the cluster allows each user 2 GPUs (per_user.gpus at rota.toml, line 5)`.
pub(crate) fn describe_limit(config: &Config, breach: Breach, spec: &Spec) -> String {
    let limit = &config.limits[breach.limit];
    let scope =
        if limit.scope == Scope::Cluster { "the cluster".into() } else { limit.scope.to_string() };
    let amount = limit.resource.amount(breach.max);
    let allowed = match limit.per {
        Per::Total => format!("{amount} in all"),
        Per::User if limit.except.contains_key(&spec.user) => format!("{} {amount}", spec.user),
        Per::User => format!("each user {amount}"),
        Per::Job => format!("each job {amount}"),
    };
    let place = limit.bound(&spec.user).map_or("", |bound| &bound.place);
    format!("{scope} allows {allowed} ({} at {place})", limit.key())
}

pub(super) fn exceeds_alone(config: &Config, breach: Breach, spec: &Spec) -> String {
    format!("the job alone is more than a limit allows: {}", describe_limit(config, breach, spec))
}

pub(super) fn cannot_forward(
    config: &Config,
    spec: &Spec,
    partition: &Partition,
    why: &Unforwardable,
) -> String {
    let why = match why {
        Unforwardable::Options(why) => why,
        Unforwardable::Limit(breach) => &exceeds_alone(config, *breach, spec),
    };
    format!("in partition {}, {why}", partition.name)
}

/// Slurm's code for the limit. A partition's limits count as those of its QOS, and the cluster's as
/// the root account's.
pub(crate) fn limit_code(limit: &Limit) -> String {
    let is_qos = matches!(limit.scope, Scope::Qos(_) | Scope::Partition(_));
    let tres = match limit.resource {
        Resource::Cpus => "Cpu",
        Resource::Mem if is_qos && limit.per != Per::Total => "Memory",
        Resource::Mem => "Mem",
        _ => "GRES",
    };
    let tail = |is_needed: bool| if is_needed { "Limit" } else { "" };
    let rest = match (limit.per, &limit.resource) {
        (Per::Job, Resource::Time) if matches!(limit.scope, Scope::Partition(_)) => {
            return "PartitionTimeLimit".into();
        }
        (Per::Job, Resource::Time) => "MaxWallDurationPerJobLimit".into(),
        (_, Resource::GpuHours) => "GrpGRESMinutes".into(),
        (_, Resource::Time) => "GrpWallLimit".into(),
        (Per::Total, Resource::Running) => "GrpJobsLimit".into(),
        (Per::Total, Resource::Queued) => "GrpSubmitJobsLimit".into(),
        (_, Resource::Running) => {
            if is_qos { "MaxJobsPerUserLimit" } else { "MaxJobsLimit" }.into()
        }
        (_, Resource::Queued) => {
            if is_qos { "MaxSubmitJobPerUserLimit" } else { "MaxSubmitJobLimit" }.into()
        }
        (Per::Total, _) => format!("Grp{tres}{}", tail(tres != "GRES")),
        (Per::User, _) => format!("Max{tres}PerUser{}", tail(tres == "Cpu")),
        (Per::Job, _) => format!("Max{tres}PerJob{}", tail(tres == "Cpu")),
    };
    format!("{}{rest}", if is_qos { "QOS" } else { "Assoc" })
}

/// Everyone with at least this rank towards the job.
pub(crate) fn holders_of(config: &Config, rank: Rank, job: &Job) -> String {
    let overseers = overseers_of(config, &job.spec.account);
    match rank {
        Rank::User if overseers.contains(" or ") => {
            format!("its owner ({}), {overseers}", job.spec.user)
        }
        Rank::User => format!("its owner ({}) or {overseers}", job.spec.user),
        Rank::Coordinator => overseers,
        Rank::Admin => admins(config),
    }
}

pub(super) fn overseers_of(config: &Config, account: &str) -> String {
    let coordinators: Vec<&str> =
        config.accounts.coordinators(account).into_iter().map(|name| &**name).collect();
    if coordinators.is_empty() {
        return admins(config);
    }
    format!("a coordinator of {account} ({}) or {}", coordinators.join(", "), admins(config))
}

pub(super) fn admins(config: &Config) -> String {
    let named =
        as_written(&config.admins).iter().map(|name| &**name).filter(|&name| name != "root");
    format!("an admin ({})", ["root"].into_iter().chain(named).collect::<Vec<_>>().join(", "))
}

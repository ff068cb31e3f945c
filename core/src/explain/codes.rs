//! The scheduler's reasons, in Slurm's codes.

use super::{Obstacle, Survey};
use crate::cluster::Cluster;
use crate::config::{Limit, Per, Resource, Scope};
use crate::job::{Job, Rank, Topic};
use crate::prelude::*;
use crate::schedule::Wait;
use crate::schedule::fit::{Misfit, Offer, PlacementRequest};

impl Survey<'_> {
    pub fn reason_and_code(&self, job: &Job) -> Option<(super::Reason, Cow<'static, str>)> {
        self.obstacle(job).map(|obstacle| (obstacle.reason(), self.code(job, obstacle)))
    }

    fn code(&self, job: &Job, obstacle: Obstacle) -> Cow<'static, str> {
        Cow::Borrowed(match obstacle {
            Obstacle::Hold if job.hold.as_ref().is_some_and(|hold| hold.rank == Rank::User) => {
                "JobHeldUser"
            }
            Obstacle::Hold => "JobHeldAdmin",
            Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => "Dependency",
            Obstacle::BeginTime => "BeginTime",
            Obstacle::Remote(reason) => {
                match job.sent.as_ref().and_then(|sent| sent.id.and(sent.reason.clone())) {
                    Some(code) => return code.into(),
                    None if reason == super::Reason::NodeUnavailable => "ReqNodeNotAvail",
                    None if reason == super::Reason::Limit => "QOSResourceLimit",
                    None => "None",
                }
            }
            Obstacle::Preempting => "Resources",
            Obstacle::Pass(Wait::Resources)
                if self.first_short.values().any(|&first| first == job.id) =>
            {
                "Resources"
            }
            Obstacle::Pass(
                Wait::Resources | Wait::Priority { .. } | Wait::LimitReserved { .. },
            ) => "Priority",
            Obstacle::Pass(Wait::Unavailable) => "ReqNodeNotAvail",
            Obstacle::Pass(Wait::Throttle(_)) => "JobArrayTaskLimit",
            Obstacle::Pass(Wait::Limit(breach)) => {
                return limit_code(&self.state.config.limits[breach.limit]).into();
            }
        })
    }
}

/// A partition's limits count as those of its QOS, and the cluster's as the root account's.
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

/// What the nodes lack for a job that none could run.
pub(crate) fn shortage(cluster: &Cluster, want: &PlacementRequest) -> Topic {
    let misfits =
        cluster.nodes.iter().filter_map(|node| want.fit(Offer::later(node, &node.installed)).err());
    match misfits.max() {
        Some(Misfit::Features) => Topic::Feature,
        Some(Misfit::Mem(_)) => Topic::Memory,
        Some(Misfit::Gres(name, _))
            if cluster.nodes.iter().all(|node| node.gres_slot(name).is_none()) =>
        {
            Topic::Gres
        }
        _ => Topic::Hardware,
    }
}

//! What each person uses, against their limits.

use crate::config::{Config, Per, Resource};
use crate::job::{JobState, NORMAL_QOS, Spec};
use crate::prelude::*;
use crate::schedule::{Breach, Budgets, LimitUsage, counts_against};
use crate::state::State;
use crate::units::{Figure, Mib, Span, Time};

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PersonView {
    pub name: Name,
    pub running: u64,
    pub waiting: u64,
    /// A shared card counts as its fraction.
    pub gpus: Figure,
    pub limits: Vec<Allowance>,
}

/// One limit on a person's jobs together.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Allowance {
    /// `cluster`, or a kind and a name, as `account optics`.
    pub scope: String,
    /// Whether other people's jobs count too.
    pub is_total: bool,
    pub used: Figure,
    pub max: Figure,
    /// As `1 of 2 GPUs`.
    pub text: String,
}

/// Everyone who has a job or has used some of a budget, and the `others`, by name.
pub fn people<'a>(
    state: &State,
    now: Time,
    others: impl Iterator<Item = &'a Name>,
) -> Vec<PersonView> {
    let config = state.config();
    let budgets = Budgets::at(state.inputs(), now);
    let usage = LimitUsage::of_running(config, &state.cluster().nodes).with_budgets(&budgets);
    let spenders = budgets.used().filter_map(|((_, user), _)| user.clone());
    // Each person, with one spec for each way in which their jobs meet limits.
    let mut all: BTreeMap<Name, (PersonView, Vec<&Spec>)> =
        spenders.chain(others.cloned()).map(|user| (user, Default::default())).collect();
    for job in state.live_jobs() {
        let (person, specs) = all.entry(job.spec.user.clone()).or_default();
        match job.state() {
            JobState::Running => person.running += 1,
            _ => person.waiting += u64::from(job.count),
        }
        let parts = job.current_run().into_iter().flat_map(|run| &run.parts);
        person.gpus.0 += parts.map(|part| u64::from(part.portion)).sum::<u64>();
        let Spec { account, qos, partitions, .. } = &*job.spec;
        let is_alike =
            |it: &&Spec| (&it.account, &it.qos, &it.partitions) == (account, qos, partitions);
        if !specs.iter().any(is_alike) {
            specs.push(&job.spec);
        }
    }
    let each = all.into_iter().map(|(name, (person, specs))| {
        let plain = plain_job_of(config, &name);
        let mut limits = BTreeMap::new();
        for spec in specs.into_iter().chain([&plain]) {
            for partition in config.partitions_of(spec).filter(|one| one.forward.is_none()) {
                for breach in usage.applicable(config, spec, partition) {
                    limits.entry(breach.limit).or_insert_with(|| allowance(state, spec, breach));
                }
            }
        }
        PersonView { name, limits: limits.into_values().flatten().collect(), ..person }
    });
    each.collect()
}

/// A job that names no account, QOS or partition.
fn plain_job_of(config: &Config, user: &Name) -> Spec {
    Spec {
        user: user.clone(),
        account: config.accounts.default_of(user),
        qos: NORMAL_QOS.into(),
        partitions: config.default_partition().iter().map(|one| one.name.clone()).collect(),
        ..Spec::default()
    }
}

fn allowance(state: &State, spec: &Spec, Breach { limit, used, max }: Breach) -> Option<Allowance> {
    let config = state.config();
    let limit = &config.limits[limit];
    let is_counted = |other: &Spec| {
        counts_against(limit, other, spec)
            && config.partitions_of(other).any(|one| config.counts_towards(limit, other, one))
    };
    let used = match limit.resource {
        _ if limit.per == Per::Job => return None,
        Resource::Queued => state.jobs().headcount(spec, is_counted),
        _ => used,
    };
    let part = match limit.resource {
        Resource::Vram | Resource::Mem => Mib(used).to_string(),
        Resource::Time => Span(used).min(Span::MAX).to_string(),
        _ => limit.resource.figure(used).to_string(),
    };
    let mut text = format!("{part} of {}", limit.resource.amount(max));
    if limit.resource == Resource::GpuHours {
        text += &format!(" this {}", config.period);
    }
    Some(Allowance {
        scope: limit.scope.to_string(),
        is_total: limit.per == Per::Total,
        used: limit.resource.figure(used),
        max: limit.resource.figure(max),
        text,
    })
}

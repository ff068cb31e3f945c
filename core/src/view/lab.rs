//! The rules in force, for Slurm's commands to show.

use super::AccountView;
use crate::command::Caller;
use crate::config::{
    Backfill, JobDefaults, MemoryRule, Order, PreemptMode, as_written, shown_tier,
};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Span, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabView {
    pub name: Name,
    pub is_admin: bool,
    pub admins: Vec<Name>,
    pub partitions: Vec<PartitionView>,
    pub qos: Vec<QosView>,
    pub accounts: Vec<AccountView>,
    pub limits: Vec<LimitView>,
    pub default_accounts: BTreeMap<Name, Name>,
    pub user_qos: BTreeMap<Name, Vec<Name>>,
    /// By account, and by user in it: decayed CPU seconds, with a card weighed as many CPUs.
    pub uses: BTreeMap<(Name, Option<Name>), u64>,
    pub order: Order,
    /// `predict` is sent as `easy`, since the commands on an older node know no other word for it.
    pub backfill: Backfill,
    pub grace: Span,
    pub half_life: Span,
    pub default_time: Option<Span>,
    pub default_mem: Option<Mib>,
    pub defaults: JobDefaults,
    pub memory: MemoryRule,
    /// By account, and then by member: what the account's `partitions` say.
    pub member_partitions: BTreeMap<Name, BTreeMap<Name, Vec<Name>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionView {
    pub name: Name,
    pub is_default: bool,
    pub forwards: bool,
    pub qos: Option<Name>,
    pub accounts: Option<Vec<Name>>,
    pub tier: i64,
    pub preempts: Vec<Name>,
    /// Users and `@groups`, without the groups' members.
    pub users: Option<Vec<Name>>,
    pub defaults: JobDefaults,
    pub preempt_mode: Option<PreemptMode>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QosView {
    pub name: Name,
    pub priority: i64,
    pub preempts: Vec<Name>,
    pub over_partition: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitView {
    /// `cluster`, or a kind and a name, as `account optics`.
    pub scope: String,
    /// The user for whom this is an exception to the usual limit.
    pub user: Option<Name>,
    /// As `per_user.gpus`.
    pub key: String,
    /// A count, M, seconds or GPU seconds.
    pub max: Option<u64>,
}

pub fn lab(state: &State, now: Time, caller: &Caller) -> LabView {
    let config = state.config();
    let default = config.default_partition();
    let limits = config.limits.iter().flat_map(|limit| {
        let usual = limit.usual.iter().map(|bound| (None, bound));
        let exceptions = limit.except.iter().map(|(user, bound)| (Some(user.clone()), bound));
        usual.chain(exceptions).map(|(user, bound)| LimitView {
            scope: limit.scope.to_string(),
            user,
            key: limit.key(),
            max: bound.max.map(|max| limit.resource.whole(max)),
        })
    });
    let partitions = config.partitions.iter().map(|partition| PartitionView {
        name: partition.name.clone(),
        is_default: default.is_some_and(|default| default.name == partition.name),
        forwards: partition.forward.is_some(),
        qos: partition.qos.clone(),
        accounts: partition.accounts.clone(),
        tier: partition.standing.level,
        preempts: partition.standing.preempts.clone(),
        users: partition.users.as_deref().map(|users| as_written(users).to_vec()),
        defaults: partition.defaults,
        preempt_mode: partition.preempt_mode,
    });
    let accounts = config.accounts.all.iter().filter(|(_, one)| !one.partitions.is_empty());
    let member_partitions = accounts.map(|(name, one)| (name.clone(), one.partitions.clone()));
    let qos = config.qos.iter().map(|(name, qos)| QosView {
        name: name.clone(),
        priority: qos.standing.level,
        preempts: qos.standing.preempts.clone(),
        over_partition: qos.over_partition,
    });
    LabView {
        name: config.name.clone(),
        is_admin: state.is_admin(caller),
        admins: config.admins.clone(),
        partitions: partitions.collect(),
        qos: qos.collect(),
        accounts: super::accounts(state),
        limits: limits.collect(),
        default_accounts: config.accounts.defaults.clone(),
        user_qos: config.accounts.granted.clone(),
        uses: state.ledger().seconds(config, now),
        order: config.scheduler.order,
        backfill: match config.scheduler.backfill {
            Backfill::Predict => Backfill::Easy,
            other => other,
        },
        grace: config.scheduler.grace,
        half_life: config.scheduler.half_life,
        default_time: config.defaults.time_limit,
        default_mem: config.job_defaults.mem,
        defaults: config.job_defaults,
        memory: config.scheduler.memory,
        member_partitions: member_partitions.collect(),
    }
}

impl LabView {
    pub fn limit(&self, scope: &str, user: Option<&str>, key: &str) -> Option<u64> {
        let mut in_scope = self.limits.iter().filter(|limit| limit.scope == scope);
        in_scope.find(|limit| limit.user.as_deref() == user && limit.key == key)?.max
    }

    /// A partition's `PriorityTier`.
    pub fn tier(&self, partition: &PartitionView) -> i64 {
        shown_tier(partition.tier, self.partitions.iter().map(|other| other.tier))
    }

    /// The longest time limit that a partition allows.
    pub fn max_time(&self, partition: &PartitionView) -> Option<Span> {
        let scopes = [format!("partition {}", partition.name), "cluster".into()]
            .into_iter()
            .chain(partition.qos.iter().map(|qos| format!("qos {qos}")));
        scopes
            .filter_map(|scope| self.limit(&scope, None, "per_job.time"))
            .min()
            .map(Span::from_secs)
    }
}

//! Questions that the scheduler asks of a configuration.

use super::limits::{Bound, Limit, Resource, Scope};
use super::partitions::{DEFAULT_PARTITION, Partition, PreemptMode, Standing};
use super::{Config, ConfigError, DEFAULT_ACCOUNT, JobDefaults, owners};
use crate::hardware::Hardware;
use crate::job::{NORMAL_QOS, Spec};
use crate::prelude::*;
use crate::words::suggestion;

/// A partition's tier and a QOS's priority. Jobs of a higher class go first.
pub(crate) type Class = (i64, i64);

/// Why a job may not use a partition.
pub(crate) enum Exclusion<'a> {
    /// The partition's `accounts` leave out the job's.
    Account,
    /// Its `users` leave out the job's.
    User,
    /// The job's account gives its user only these partitions.
    Member(Vec<&'a Name>),
    /// Accounts give the partition to their members by name, and the user is in no account.
    NoMember,
}

impl Config {
    /// A job from before the lab had partitions belongs to the default one.
    pub(crate) fn partition(&self, name: &str) -> Option<&Partition> {
        let named = self.partitions.iter().find(|partition| *partition.name == *name);
        if named.is_none() && name == DEFAULT_PARTITION { self.default_partition() } else { named }
    }

    /// The partition that is marked as the default, or else the first.
    pub(crate) fn default_partition(&self) -> Option<&Partition> {
        self.partitions.iter().min_by_key(|partition| !partition.is_default)
    }

    pub fn forward(&self, partition: &str) -> Option<&super::Forward> {
        self.partition(partition)?.forward.as_ref()
    }

    pub fn forwarding_partitions(&self) -> impl Iterator<Item = (&Name, &super::Forward)> {
        self.partitions.iter().filter_map(|one| Some((&one.name, one.forward.as_ref()?)))
    }

    pub fn forwards(&self) -> bool {
        self.partitions.iter().any(|partition| partition.forward.is_some())
    }

    pub(crate) fn partitions_of(&self, spec: &Spec) -> impl Iterator<Item = &Partition> {
        spec.partitions.iter().filter_map(|name| self.partition(name))
    }

    pub(crate) fn exclusion(&self, partition: &Partition, spec: &Spec) -> Option<Exclusion<'_>> {
        let (accounts, name) = (&self.accounts, &partition.name);
        let is_within = |above: &Name| accounts.is_within(&spec.account, above);
        if partition.accounts.as_ref().is_some_and(|admitted| !admitted.iter().any(is_within)) {
            return Some(Exclusion::Account);
        } else if partition.users.as_ref().is_some_and(|users| !users.contains(&spec.user)) {
            return Some(Exclusion::User);
        }
        if let Some(own) = accounts.partitions_of(&spec.account, &spec.user, &self.roster.groups) {
            return (!own.contains(&name)).then_some(Exclusion::Member(own));
        }
        let is_kept_for_members = &*spec.account == DEFAULT_ACCOUNT
            && accounts.grants_partition(name)
            && !accounts.all[DEFAULT_ACCOUNT].users.contains(&spec.user)
            && self.default_partition().is_some_and(|default| default.name != *name);
        is_kept_for_members.then_some(Exclusion::NoMember)
    }

    pub(crate) fn admits(&self, partition: &Partition, spec: &Spec) -> bool {
        self.exclusion(partition, spec).is_none()
    }

    /// A job that names several partitions has the defaults of the first.
    pub(crate) fn defaults_of(&self, spec: &Spec) -> &JobDefaults {
        self.partitions_of(spec).next().map_or(&self.job_defaults, |first| &first.defaults)
    }

    /// Whether a job that is preempted in this partition ends, and does not start over.
    pub(crate) fn cancels_preempted(&self, partition: &str) -> bool {
        self.partition(partition).is_some_and(|one| one.preempt_mode == Some(PreemptMode::Cancel))
    }

    /// The name of the QOS that gives a job its priority and its place in preemption: its own, or
    /// else its partition's.
    fn effective_qos<'a>(&self, spec: &'a Spec, partition: &'a Partition) -> &'a Name {
        match &partition.qos {
            Some(qos) if &*spec.qos == NORMAL_QOS => qos,
            _ => &spec.qos,
        }
    }

    fn qos_standing(&self, spec: &Spec, partition: &Partition) -> Option<&Standing> {
        self.qos.get(self.effective_qos(spec, partition)).map(|qos| &qos.standing)
    }

    pub(crate) fn class(&self, spec: &Spec, partition: &Partition) -> Class {
        let priority = self.qos_standing(spec, partition).map_or(0, |qos| qos.level);
        (partition.standing.level, priority)
    }

    /// The class by which a job is queued. Partitions are tried in the order named, so a job ranks
    /// no higher in one than in those before.
    fn class_in_line(&self, spec: &Spec, partition: &Partition) -> Class {
        let before = self.partitions_of(spec).take_while(|other| other.name != partition.name);
        before.map(|other| self.class(spec, other)).fold(self.class(spec, partition), Ord::min)
    }

    /// Whether any job has a class but the default.
    pub(crate) fn has_classes(&self) -> bool {
        self.standings().any(|standing| standing.level != 0)
    }

    /// Whether any partition or QOS preempts another.
    pub(crate) fn has_preempting_class(&self) -> bool {
        self.standings().any(|standing| !standing.preempts.is_empty())
    }

    fn standings(&self) -> impl Iterator<Item = &Standing> {
        let of_partitions = self.partitions.iter().map(|partition| &partition.standing);
        of_partitions.chain(self.qos.values().map(|qos| &qos.standing))
    }

    pub(crate) fn preempts_any(&self, spec: &Spec, partition: &Partition) -> bool {
        let by_qos = self.qos_standing(spec, partition).is_some_and(|qos| !qos.preempts.is_empty());
        by_qos || !partition.standing.preempts.is_empty()
    }

    /// A victim is always of a lower class, so no chain of preemptions comes back to its start.
    pub(crate) fn preempts(
        &self,
        (spec, partition): (&Spec, &Partition),
        (victim, theirs): (&Spec, &Partition),
    ) -> bool {
        let named = |name: &Name| *name == victim.qos || name == self.effective_qos(victim, theirs);
        let qos = self.qos_standing(spec, partition);
        let by_qos = qos.is_some_and(|qos| qos.preempts.iter().any(named));
        (by_qos || partition.standing.preempts.contains(&theirs.name))
            && self.class_in_line(spec, partition) > self.class(victim, theirs)
    }

    /// Whether a job in this partition counts towards the limit.
    pub(crate) fn counts_towards(&self, limit: &Limit, spec: &Spec, partition: &Partition) -> bool {
        match &limit.scope {
            // The lab's caps are on the lab's hardware.
            Scope::Cluster | Scope::Account(_)
                if partition.forward.is_some() && limit.resource != Resource::Queued =>
            {
                false
            }
            Scope::Cluster => true,
            Scope::Account(account) => self.accounts.is_within(&spec.account, account),
            Scope::Partition(name) => *name == partition.name,
            Scope::Qos(name) => *name == spec.qos || partition.qos.as_ref() == Some(name),
        }
    }

    /// The limits that bind a job in this partition, by position, each with its value for the user.
    pub(crate) fn limits_on<'a>(
        &'a self,
        spec: &'a Spec,
        partition: &'a Partition,
    ) -> impl Iterator<Item = (usize, u64)> {
        let own_qos = |limit: &Limit| matches!(&limit.scope, Scope::Qos(name) if *name == spec.qos);
        let lifted = move |limit: &Limit| {
            let replaces = |other: &Limit| {
                own_qos(other)
                    && (other.per, &other.resource) == (limit.per, &limit.resource)
                    && other.bound(&spec.user).is_some()
            };
            matches!(limit.scope, Scope::Qos(_))
                && !own_qos(limit)
                && self.qos.get(&spec.qos).is_some_and(|qos| qos.over_partition)
                && self.limits.iter().any(replaces)
        };
        let binding = self.limits.iter().enumerate().filter(move |(_, limit)| {
            self.counts_towards(limit, spec, partition) && !lifted(limit)
        });
        binding.filter_map(|(at, limit)| Some((at, limit.bound(&spec.user)?.max?)))
    }

    /// Whether the file would be wrong, or go on listing the node, if the node were unknown.
    pub fn names_node(&self, node: &str) -> bool {
        let mut listed = self.partitions.iter().filter_map(|partition| partition.nodes.as_ref());
        listed.any(|(names, _)| names.contains(node))
            || self.nodes.contains_key(node)
            || self.owners.iter().any(|owner| *owner.node == *node)
            || self.bookings.iter().any(|one| one.card.nodelist.iter().any(|it| **it == *node))
    }

    /// Checks what the file says of nodes and cards. `real` has the nodes that exist without being
    /// declared, each with its hardware if that is known for sure.
    pub fn check_nodes(&self, real: &[(Name, Option<&Hardware>)]) -> Result<(), ConfigError> {
        let mut nodes: BTreeMap<&str, Option<&Hardware>> =
            real.iter().map(|(name, hardware)| (&**name, *hardware)).collect();
        for (name, node) in &self.nodes {
            let hardware = nodes.entry(name).or_default();
            *hardware = node.simulated.as_ref().or(*hardware);
        }
        let listed = self.partitions.iter().filter_map(|partition| partition.nodes.as_ref());
        let listed = listed.flat_map(|(names, place)| names.iter().map(move |name| (name, place)));
        for (name, place) in
            listed.chain(self.owners.iter().map(|owner| (&owner.node, &owner.place)))
        {
            if !nodes.contains_key(&**name) {
                let nearest = suggestion(name, nodes.keys().copied());
                let message =
                    format!("there is no node `{name}`{nearest}. [nodes.{name}] would declare it");
                return Err(ConfigError { place: place.clone(), message });
            }
        }
        for (&name, hardware) in &nodes {
            let Some(hardware) = hardware else { continue };
            owners::check(self.owners.iter().filter(|owner| *owner.node == *name), hardware)?;
        }
        let all_known: Option<Vec<&Hardware>> = nodes.into_values().collect();
        all_known.map_or(Ok(()), |all| self.check_gpu_types(&all))
    }

    fn check_gpu_types(&self, nodes: &[&Hardware]) -> Result<(), ConfigError> {
        let cards = || nodes.iter().flat_map(|node| &node.cards);
        for limit in &self.limits {
            if let Resource::GpusOfType(kind) = &limit.resource
                && !cards().any(|card| card.is_of_type(kind))
                && let Some(Bound { place, .. }) =
                    limit.usual.iter().chain(limit.except.values()).next()
            {
                let nearest = suggestion(kind, cards().map(|card| &*card.kind));
                let message = format!("there is no card of type `{kind}`{nearest}");
                return Err(ConfigError { place: place.clone(), message });
            }
        }
        Ok(())
    }
}

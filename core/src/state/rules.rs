//! Changes to the rules: who may make them, and what they may not take from under a job.

use super::State;
use crate::command::{AccountChange, Caller};
use crate::config::{Config, Roster, as_written, check_name, check_user_or_group};
use crate::job::{Job, JobId, Refusal};
use crate::message::{Allowed, Denial, NamedRule, Operation};
use crate::prelude::*;

impl State {
    /// Running jobs keep what they hold, whatever the new limits. A waiting job that no longer fits
    /// keeps waiting.
    pub fn reconfigure(&mut self, config: Config) -> Result<(), Refusal> {
        self.check_jobs_survive(&config)?;
        self.put_in_force(config);
        Ok(())
    }

    pub(super) fn put_in_force(&mut self, config: Config) {
        self.diary.note_rules(&self.config, &config);
        let is_owner = |account: &Name| config.owners.iter().any(|owner| owner.account == *account);
        self.counters.kept.retain(|_, kept| is_owner(&kept.account));
        self.machines.forget_removed(&config);
        self.machines.pin_cards(&config, None);
        self.config = Arc::new(config);
        self.rebuild_cluster();
    }

    /// Someone who leaves a group is treated as if they were taken off each list by hand: their jobs
    /// keep the account and QOS that they were admitted with.
    pub fn set_roster(&mut self, roster: Roster) {
        Arc::make_mut(&mut self.config).set_roster(roster);
        self.rebuild_cluster();
    }

    /// A barred user may only look.
    pub fn check_not_barred(&self, user: &Name) -> Result<(), Refusal> {
        if self.config.roster().barred.contains(user) {
            return Err(Denial::Barred { config: &self.config, user }.into());
        }
        Ok(())
    }

    /// A coordinator decides who is in their account, and everything about the accounts below it.
    pub fn permit_change(
        &self,
        caller: &Caller,
        account: &str,
        change: &AccountChange,
    ) -> Result<(), Refusal> {
        let accounts = &self.config.accounts;
        let existing = match change {
            AccountChange::Add { .. } if accounts.all.contains_key(account) => {
                return Err(Denial::AccountExists(account).into());
            }
            AccountChange::Add { parent, .. } => {
                check_name(account).map_err(Refusal::Invalid)?;
                parent.as_deref()
            }
            _ => Some(account),
        };
        if let Some(name) = existing {
            check_account(&self.config, name)?;
        }
        if let AccountChange::Members { names, .. } = change {
            for name in names {
                check_user_or_group(name).map_err(Refusal::Invalid)?;
            }
        }
        let overseen = match change {
            AccountChange::Add { .. } | AccountChange::Members { coordinators: false, .. } => {
                existing
            }
            // Both reach beyond the account: a partition that it names is closed to those in none.
            AccountChange::DefaultFor(_) | AccountChange::Partitions(..) => None,
            _ => accounts.lineage(account).get(1).map(|name| &**name),
        };
        let rights = self.rights(caller);
        let operation = Operation::OnAccount(change, account);
        match overseen {
            Some(above) if rights.oversees(above) => {}
            Some(above) => return Err(rights.forbid(operation, Allowed::Overseers(above))),
            None => rights.require_admin(operation)?,
        }
        match change {
            AccountChange::Remove => self.check_unused(account),
            AccountChange::Members { coordinators, add: false, names } => {
                let table = &accounts.all[account];
                let list = if *coordinators { &table.coordinators } else { &table.users };
                names.iter().try_for_each(|name| self.check_not_by_group(account, list, name))
            }
            _ => Ok(()),
        }
    }

    /// Rota cannot take anyone out of a group.
    fn check_not_by_group(&self, account: &str, list: &[Name], user: &str) -> Result<(), Refusal> {
        let (written, groups) = (as_written(list), &self.config.roster().groups);
        let has_user = |group: &&Name| groups.get(*group).is_some_and(|all| all.contains(user));
        match written.iter().find(has_user) {
            Some(group) if written.iter().all(|name| **name != *user) => {
                Err(Denial::MemberByGroup { user, account, group }.into())
            }
            _ => Ok(()),
        }
    }

    fn check_unused(&self, account: &str) -> Result<(), Refusal> {
        let mut without = Config::clone(&self.config);
        without.accounts.all.remove(account);
        self.check_jobs_survive(&without)?;
        let named = |name: &Name| **name == *account;
        let below = without.accounts.all.iter().find(|(_, other)| other.lineage.iter().any(named));
        if let Some((child, _)) = below {
            return Err(Denial::AccountHasChild { account, child }.into());
        }
        if let Some(owner) = without.owners.iter().find(|owner| named(&owner.account)) {
            return Err(Denial::AccountOwns(owner).into());
        }
        let mut bookings = self.cluster().bookings.iter().map(|&nth| &without.bookings[nth]);
        if let Some(booking) = bookings.find(|one| one.account.as_ref().is_some_and(named)) {
            return Err(Denial::AccountBooked(account, booking).into());
        }
        match without.partitions.iter().find(|one| one.accounts.iter().flatten().any(named)) {
            Some(partition) => Err(Denial::AccountInPartition(account, partition).into()),
            None => Ok(()),
        }
    }

    /// The waiting jobs that could never start under the present rules.
    pub fn stranded_jobs(&self) -> Vec<JobId> {
        let is_stranded = |id: JobId| self.viable(&self.jobs.record(id).spec).is_err();
        let queues = self.jobs.queues().all().filter(|queue| is_stranded(queue.first()));
        let records = queues.flat_map(|queue| queue.records());
        let jobs: BTreeSet<JobId> = records.map(|id| self.jobs.record(id).origin()).collect();
        jobs.into_iter().collect()
    }

    /// Moving someone to another default account could take them out of a limit, so it is for
    /// admins.
    pub fn permit_new_defaults(&self, caller: &Caller, new: &Config) -> Result<(), Refusal> {
        let (old, new) = (&self.config.accounts, &new.accounts);
        let mut users = old.defaults.keys().chain(new.defaults.keys());
        let Some(user) = users.find(|user| old.default_of(user) != new.default_of(user)) else {
            return Ok(());
        };
        let account = &old.default_of(user);
        self.rights(caller).require_admin(Operation::LeaveDefault { user, account })
    }

    /// Refuses a configuration that lacks an account, partition or QOS that has jobs.
    pub fn check_jobs_survive(&self, config: &Config) -> Result<(), Refusal> {
        let Some(rule) = self.jobs.all().find_map(|job| missing_rule(config, job)) else {
            return Ok(());
        };
        let jobs = self.jobs.all().filter(|job| missing_rule(config, job) == Some(rule));
        Err(Denial::RuleInUse { rule, jobs: jobs.map(Job::origin).collect() }.into())
    }
}

pub(super) fn check_account(config: &Config, name: &str) -> Result<(), Refusal> {
    if config.accounts.all.contains_key(name) {
        Ok(())
    } else {
        Err(Denial::UnknownAccount(config, name).into())
    }
}

/// The first thing that the job names and the configuration lacks.
fn missing_rule<'a>(config: &Config, Job { spec, sent, .. }: &'a Job) -> Option<NamedRule<'a>> {
    if !config.accounts.all.contains_key(&spec.account) {
        Some(NamedRule::Account(&spec.account))
    } else if let Some(name) = spec.partitions.iter().find(|name| config.partition(name).is_none())
    {
        Some(NamedRule::Partition(name))
    } else if let Some(sent) = sent
        && config.forward(&sent.partition).is_none()
    {
        Some(NamedRule::Forward(&sent.partition))
    } else {
        (!config.qos.contains_key(&spec.qos)).then_some(NamedRule::Qos(&spec.qos))
    }
}

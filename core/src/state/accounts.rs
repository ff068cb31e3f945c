//! Changes to the rules: who may make them, and what they may not take from under a job.

use super::State;
use crate::command::{AccountChange, Caller};
use crate::config::{Config, check_name, check_user_name};
use crate::job::{Job, JobId, Refusal};
use crate::prelude::*;
use crate::words::{listed, suggestion};

impl State {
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
                return Err(Refusal::Invalid(format!("account {account} exists already")));
            }
            AccountChange::Add { parent, .. } => {
                check_name(account).map_err(Refusal::Invalid)?;
                parent.as_deref()
            }
            _ => Some(account),
        };
        existing.map_or(Ok(()), |name| self.check_account(name))?;
        let overseen = match change {
            AccountChange::Add { .. } => existing,
            AccountChange::DefaultFor(_) => None,
            AccountChange::Members { coordinators, names, .. } => {
                names
                    .iter()
                    .try_for_each(|name| check_user_name(name))
                    .map_err(Refusal::Invalid)?;
                if *coordinators {
                    accounts.lineage(account).get(1).map(|name| &**name)
                } else {
                    existing
                }
            }
            _ => accounts.lineage(account).get(1).map(|name| &**name),
        };
        let what = format!("{} account {account}", change.verb());
        match overseen {
            Some(above) if self.oversees(caller, above) => Ok(()),
            Some(above) => Err(self.forbid(caller, what, self.keepers_of(above))),
            None => self.require_admin(caller, &what),
        }?;
        if *change == AccountChange::Remove { self.check_unused(account) } else { Ok(()) }
    }

    fn check_unused(&self, account: &str) -> Result<(), Refusal> {
        let mut without = Config::clone(&self.config);
        without.accounts.all.remove(account);
        self.check_jobs_survive(&without)?;
        let named = |name: &Name| **name == *account;
        let below = without.accounts.all.iter().find(|(_, other)| other.lineage.iter().any(named));
        let owns = without.owners.iter().find(|owner| named(&owner.account));
        let admits = without
            .partitions
            .iter()
            .find(|partition| partition.accounts.iter().flatten().any(named));
        let why = (below.map(|(name, _)| format!("account {name} is below it")))
            .or(owns.map(|owner| format!("it owns part of {} ({})", owner.node, owner.place)))
            .or(admits.map(|partition| {
                format!("partition {} names it ({})", partition.name, partition.place)
            }));
        why.map_or(Ok(()), |why| {
            Err(Refusal::Invalid(format!("account {account} cannot be removed while {why}")))
        })
    }

    /// The waiting jobs that could never start under the present rules.
    pub fn stranded_jobs(&self) -> Vec<JobId> {
        let stranded = self
            .jobs
            .queues
            .all()
            .filter(|queue| self.viable(&self.jobs.record(queue.first()).spec).is_err());
        stranded
            .flat_map(|queue| queue.records())
            .map(|id| self.jobs.record(id).origin())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub(super) fn check_account(&self, name: &str) -> Result<(), Refusal> {
        let all = &self.config.accounts.all;
        let unknown = || {
            Refusal::Invalid(format!(
                "there is no account `{name}`{}",
                suggestion(name, all.keys().map(|name| &**name))
            ))
        };
        all.get(name).map(drop).ok_or_else(unknown)
    }

    /// Moving someone to another default account could take them out of a limit, so it is for
    /// admins.
    pub fn permit_new_defaults(&self, caller: &Caller, new: &Config) -> Result<(), Refusal> {
        let (old, new) = (&self.config.accounts, &new.accounts);
        let moved = old
            .defaults
            .keys()
            .chain(new.defaults.keys())
            .find(|user| old.default_of(user) != new.default_of(user));
        moved.map_or(Ok(()), |user| {
            self.require_admin(
                caller,
                &format!("take {user} out of {}, their default account", old.default_of(user)),
            )
        })
    }

    /// Refuses a configuration that lacks an account, partition or QOS that has jobs.
    pub fn check_jobs_survive(&self, config: &Config) -> Result<(), Refusal> {
        let lacking = |job: &Job| {
            let spec = &job.spec;
            let account = (!config.accounts.all.contains_key(&spec.account))
                .then_some(("account", spec.account.clone()));
            let partition = spec
                .partitions
                .iter()
                .find(|name| config.partition(name).is_none())
                .map(|name| ("partition", name.clone()));
            let exit = job.sent.as_ref().filter(|sent| config.forward(&sent.partition).is_none());
            account
                .or(partition)
                .or(exit.map(|sent| ("`forward` of partition", sent.partition.clone())))
                .or((!config.qos.contains_key(&spec.qos)).then(|| ("QOS", spec.qos.clone())))
        };
        let Some(first) = self.jobs.all().find_map(lacking) else { return Ok(()) };
        let jobs: BTreeSet<_> = self
            .jobs
            .all()
            .filter(|job| lacking(job).as_ref() == Some(&first))
            .map(Job::origin)
            .collect();
        Err(Refusal::Invalid(format!(
            "{} {} cannot be removed while it has jobs: {}. Keep it until they have ended, or cancel them",
            first.0,
            first.1,
            listed(jobs)
        )))
    }
}

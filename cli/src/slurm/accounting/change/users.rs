//! Changes to users' associations. A user has one in an account for each partition that the account
//! gives them, or one without a partition.

use anyhow::Result;
use rota_core::command::{AccountChange, PartitionChange, RuleChange};
use rota_core::config::{ANY_PARTITION, DEFAULT_ACCOUNT};
use rota_core::view::PartitionView;

use super::super::limits::LimitScope;
use super::super::{Setting, Statement, bare_fault, echo, partitions_of};
use super::{Plan, granted, unsupported};

#[derive(Clone, Copy, PartialEq)]
struct Association<'a> {
    account: &'a str,
    user: &'a str,
    /// A partition's name, or [`ANY_PARTITION`].
    partition: &'a str,
}

impl Association<'_> {
    /// The end of the association's line in a report.
    fn suffix(&self, width: usize) -> String {
        match self.partition {
            ANY_PARTITION => String::new(),
            name => format!(" P = {name:<width$}"),
        }
    }
}

impl<'a> Plan<'a> {
    pub(super) fn add_users(
        &mut self,
        users: &[&str],
        accounts: &[&str],
        partitions: &[&str],
        settings: &[Setting],
    ) -> Result<()> {
        let lab = self.lab;
        let mut lines = Vec::new();
        for &user in users {
            let is_newcomer = lab.accounts.iter().all(|other| !self.is_member(&other.name, user));
            if is_newcomer {
                self.list(" Adding User(s)", user);
            }
            for (nth, &account) in accounts.iter().enumerate() {
                let is_member = self.is_member(account, user);
                let held = if is_member { partitions_of(lab, account, user) } else { Vec::new() };
                let mut new = partitions.to_vec();
                new.retain(|partition| !held.contains(partition));
                if new.is_empty() {
                    continue;
                } else if !is_member {
                    self.change_membership(account, user, false, true);
                }
                // A coordinator's adding must not take anyone out of the limits they are under.
                if nth == 0 && lab.is_admin && is_newcomer {
                    self.change_account(account, AccountChange::DefaultFor(user.into()));
                }
                self.give_partitions(account, user, &[&held[..], &new[..]].concat());
                for partition in new {
                    let association = Association { account, user, partition };
                    let (cluster, suffix) = (&lab.name, association.suffix(10));
                    lines.push(format!(
                        "  U = {user:<9} A = {account:<10} C = {cluster:<10}{suffix}"
                    ));
                    self.set_user(association, settings)?;
                }
            }
        }
        if let Some(default) = settings.iter().find(|one| one.key == "defaultaccount") {
            self.list(" Settings =", format!("Default Account = {}", default.value));
        }
        self.report.push(" Associations =".into());
        self.report.extend(lines);
        self.report.push(" Non Default Settings".into());
        self.report.extend(echo::of_association(settings));
        Ok(())
    }

    pub(super) fn modify_users(&mut self, statement: &Statement) -> Result<()> {
        let settings = &statement.settings;
        // Those whom no account lists are in the default one.
        let named = statement.values("user").unwrap_or_default().into_iter();
        let unlisted = named.filter(|user| {
            self.lab.accounts.iter().all(|account| !self.is_member(&account.name, user))
                && !crate::client::is_unknown_user(user)
                && statement.allows("account", DEFAULT_ACCOUNT)
                && statement.allows_partition(ANY_PARTITION)
        });
        let (account, partition) = (DEFAULT_ACCOUNT, ANY_PARTITION);
        let mut all: Vec<_> =
            unlisted.map(|user| Association { account, user, partition }).collect();
        all.extend(self.associations(statement));
        for association in all {
            let Association { account, user, .. } = association;
            self.set_user(association, settings)?;
            if settings.iter().all(|setting| setting.key == "defaultaccount") {
                self.list(" Modified users...", user);
            } else {
                let (cluster, suffix) = (&self.lab.name, association.suffix(0));
                let line = format!("C = {cluster:<10} A = {account:<20} U = {user:<9}{suffix}");
                self.list(" Modified user associations...", line);
            }
        }
        Ok(())
    }

    /// A user leaves an account with their last association in it.
    pub(super) fn delete_users(&mut self, statement: &Statement) {
        let chosen = self.associations(statement);
        let mut kept = self.associations(&Statement::new(statement.entity, &[]));
        kept.retain(|one| !chosen.contains(one));
        for &Association { partition, .. } in &chosen {
            let is_open = |one: &PartitionView| {
                *one.name == *partition
                    && !one.is_default
                    && one.users.is_none()
                    && one.accounts.is_none()
            };
            if self.lab.partitions.iter().any(is_open)
                && kept.iter().all(|one| one.partition != partition)
            {
                self.warnings.insert(format!(
                    "no association names partition {partition} any more, so it is open to users in no account too; AllowAccounts closes it"
                ));
            }
        }
        for theirs in chosen.chunk_by(|a, b| (a.account, a.user) == (b.account, b.user)) {
            let Association { account, user, .. } = theirs[0];
            let mut left = partitions_of(self.lab, account, user);
            left.retain(|name| theirs.iter().all(|gone| gone.partition != *name));
            if left.is_empty() {
                self.change_membership(account, user, false, false);
            } else {
                self.give_partitions(account, user, &left);
            }
            for &association in theirs {
                self.drop_limits(association);
                let (cluster, suffix) = (&self.lab.name, association.suffix(0));
                let line = format!("C = {cluster:<10} A = {account:<10} U = {user:<9}{suffix}");
                self.list(" Deleting user associations...", line);
            }
        }
    }

    /// The associations that the conditions choose.
    fn associations(&self, statement: &Statement) -> Vec<Association<'a>> {
        let lab = self.lab;
        let mut all = Vec::new();
        for account in lab.accounts.iter().filter(|one| statement.allows("account", &one.name)) {
            for user in account.users.iter().filter(|user| statement.allows("user", user)) {
                let (account, user) = (&*account.name, &**user);
                let partitions = partitions_of(lab, account, user).into_iter();
                let chosen = partitions.filter(|name| statement.allows_partition(name));
                all.extend(chosen.map(|partition| Association { account, user, partition }));
            }
        }
        all
    }

    fn give_partitions(&mut self, account: &str, user: &str, partitions: &[&str]) {
        let names = if partitions == [ANY_PARTITION] { &[] } else { partitions };
        if !names.is_empty() || partitions_of(self.lab, account, user) != [ANY_PARTITION] {
            let names = names.iter().map(ToString::to_string).collect();
            self.change_account(account, AccountChange::Partitions(user.into(), names));
        }
    }

    /// The limits of an association with a partition are the user's exceptions in that partition,
    /// which only an admin may change.
    fn drop_limits(&mut self, Association { user, partition, .. }: Association) {
        let scope = format!("partition {partition}");
        let limits = self.lab.limits.iter();
        let own = limits.filter(|one| one.scope == scope && one.user.as_deref() == Some(user));
        let keys: Vec<_> = own.map(|one| (format!("except.{user}.{}", one.key), None)).collect();
        if !keys.is_empty() && self.lab.is_admin {
            let change = RuleChange::Partition(partition.into(), PartitionChange::Limits(keys));
            if !self.changes.contains(&change) {
                self.changes.push(change);
            }
        }
    }

    /// Says whether the setting was a limit.
    fn set_own_limit(&mut self, association: Association, setting: &Setting) -> Result<bool> {
        let Association { account, user, partition } = association;
        if partition == ANY_PARTITION {
            return self.set_limit(account, Some(user), setting);
        }
        let scope = format!("partition {partition}");
        let scope = LimitScope { lab: self.lab, scope: &scope, user: Some(user) };
        let Some(limits) = scope.changes(setting)? else { return Ok(false) };
        let mut others = self.lab.accounts.iter().filter(|other| *other.name != *account);
        if others.any(|other| self.is_member(&other.name, user)) {
            self.warnings.insert(format!(
                "{user} has one set of limits in partition {partition}, for all their accounts"
            ));
        }
        self.changes.push(RuleChange::Partition(partition.into(), PartitionChange::Limits(limits)));
        Ok(true)
    }

    fn set_user(&mut self, association: Association, settings: &[Setting]) -> Result<()> {
        let Association { account, user, .. } = association;
        for setting in settings {
            match (&*setting.key, &*setting.value.to_ascii_lowercase()) {
                _ if self.set_own_limit(association, setting)? => {}
                ("defaultaccount", _)
                    if setting.value == account || self.is_member(&setting.value, user) =>
                {
                    self.change_account(&setting.value, AccountChange::DefaultFor(user.into()))
                }
                ("defaultaccount", _) if self.is_member(account, user) => {
                    return Err(bare_fault(format!(" {user} is not in account {}", setting.value)));
                }
                ("qos" | "qoslevel", _) => self.changes.push(RuleChange::UserQos(
                    user.into(),
                    granted(self.lab.user_qos.get(user).map_or(&[], |list| list), setting),
                )),
                ("defaultaccount", _)
                | ("fairshare" | "share" | "shares", "1")
                | ("adminlevel", "none")
                | ("defaultqos", "normal") => {}
                _ => return Err(unsupported(setting, "users")),
            }
        }
        Ok(())
    }
}

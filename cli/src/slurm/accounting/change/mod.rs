//! `sacctmgr add`, `modify` and `delete`.

mod users;

use std::collections::BTreeSet;

use anyhow::Result;
use rota_core::command::{AccountChange, QosChange, RuleChange};
use rota_core::config::ANY_PARTITION;
use rota_core::slurm::Parsed;
use rota_core::view::{AccountView, LabView};
use rota_core::words::{Name, listed};

use super::limits::LimitScope;
use super::{ROOT, Setting, Statement, accounts, bare_fault, echo, scope_of};
use crate::client::{Client, print_notes};
use crate::slurm::output::print_lines;

/// The changes that a statement calls for, and the report of them.
struct Plan<'a> {
    lab: &'a LabView,
    changes: Vec<RuleChange>,
    report: Vec<String>,
    ignored: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

pub fn main(
    client: &Client,
    lab: &LabView,
    verb: &str,
    statement: &Statement,
    parsed: &Parsed,
) -> Result<u8> {
    let (changes, report, ignored, warnings) = Default::default();
    let mut plan = Plan { lab, changes, report, ignored, warnings };
    let nothing = match verb {
        "add" | "create" => plan.add(statement).map(|()| " Nothing new added.")?,
        "modify" | "update" => plan.modify(statement).map(|()| " Nothing modified")?,
        _ => plan.delete(statement).map(|()| " Nothing deleted")?,
    };
    if !plan.ignored.is_empty() {
        note!("sacctmgr: warning: ignoring {}, which Rota has no use for", listed(&plan.ignored));
    }
    print_notes("sacctmgr: warning", &plan.warnings);
    if plan.changes.is_empty() {
        say!("{nothing}");
        return Ok(1);
    }
    if !parsed.has("immediate") {
        say!("{}\nWould you like to commit changes? (N/y): ", plan.report.join("\n"));
        let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if !answer.trim_start().starts_with(['y', 'Y']) {
            say!(" Changes Discarded");
            return Ok(1);
        }
    }
    print_notes("sacctmgr", client.change_rules(plan.changes)?);
    if parsed.has("immediate") && !parsed.has("quiet") {
        print_lines(plan.report)?;
    }
    Ok(0)
}

fn is_identifying(setting: &Setting, entity: &str) -> bool {
    let key = setting.key.trim_end_matches('s');
    ["name", "account", "user", "cluster"].contains(&key) || (entity, key) == ("users", "partition")
}

fn unsupported(Setting { key, value, .. }: &Setting, entity: &str) -> anyhow::Error {
    let instead = match &**key {
        "gracetime" => "; see `grace` under [scheduler] in rota.toml",
        "adminlevel" => "; see `admins` under [cluster] in rota.toml",
        "defaultqos" => "; a partition can have a QOS",
        _ => "",
    };
    bare_fault(format!(
        " Unknown option: {key}={value}\n Rota has no such setting for {entity}, and nothing is changed{instead}"
    ))
}

/// The list after `Key=`, `Key+=` or `Key-=`.
fn revised(present: &[Name], setting: &Setting) -> Vec<String> {
    let mut named: Vec<(Option<char>, &str)> = Vec::new();
    for name in setting.value.split(',').filter(|name| !name.is_empty()) {
        let sign = setting.sign.or(name.chars().next().filter(|c| "+-".contains(*c)));
        named.push((sign, name.trim_start_matches(['+', '-'])));
    }
    let mut all: BTreeSet<&str> = named.iter().map(|&(_, name)| name).collect();
    if !named.is_empty() && named.iter().all(|(sign, _)| sign.is_some()) {
        all.extend(present.iter().map(|name| &**name));
    }
    all.retain(|name| !named.contains(&(Some('-'), name)));
    all.into_iter().map(Into::into).collect()
}

fn granted(present: &[Name], setting: &Setting) -> Vec<String> {
    let list = revised(present, setting);
    if !list.iter().any(|name| name == "normal")
        && (setting.sign.is_none() && !setting.value.starts_with(['+', '-'])
            || setting.value.contains("normal"))
    {
        note!(
            "sacctmgr: warning: a QOS can only be granted; `normal`, and what accounts above have, stay open"
        );
    }
    list
}

impl<'a> Plan<'a> {
    fn account(&self, name: &str) -> Option<&'a AccountView> {
        self.lab.accounts.iter().find(|account| *account.name == *name)
    }

    fn is_member(&self, account: &str, user: &str) -> bool {
        self.account(account)
            .is_some_and(|account| account.users.iter().any(|name| **name == *user))
    }

    fn change_account(&mut self, name: &str, change: AccountChange) {
        self.changes.push(RuleChange::Account(name.into(), change));
    }

    fn change_membership(&mut self, account: &str, user: &str, coordinators: bool, add: bool) {
        let names = vec![user.into()];
        self.change_account(account, AccountChange::Members { coordinators, add, names });
    }

    fn list(&mut self, heading: &str, line: impl std::fmt::Display) {
        if !self.report.iter().any(|said| said == heading) {
            self.report.push(heading.into());
        }
        self.report.push(format!("  {line}"));
        self.report.dedup();
    }

    fn list_all(&mut self, heading: &str, lines: &[&str]) {
        for line in lines {
            self.list(heading, line);
        }
    }

    fn add(&mut self, statement: &Statement) -> Result<()> {
        let lab = self.lab;
        let stated =
            statement.conditions.iter().filter(|one| !is_identifying(one, statement.entity));
        let settings: Vec<Setting> = stated.chain(&statement.settings).cloned().collect();
        let value_of = |key: &str| Some(&*settings.iter().find(|one| one.key == key)?.value);
        let needed = |key: &str| {
            statement.values(key).ok_or_else(|| bare_fault(format!(" Need name of {key} to add.")))
        };
        match statement.entity {
            "accounts" => {
                let parent = value_of("parent").filter(|&parent| parent != ROOT);
                let mut others = settings.clone();
                others.retain(|setting| setting.key != "parent");
                let mut added = Vec::new();
                for name in needed("account")? {
                    if name == ROOT || self.account(name).is_some() {
                        continue;
                    }
                    let parent = parent.map(Into::into);
                    self.change_account(name, AccountChange::Add { parent, shares: None });
                    self.list(" Adding Account(s)", name);
                    self.set_account(name, &others)?;
                    added.push(format!("A = {name:<10} C = {:<10}", lab.name));
                }
                let description = value_of("description").unwrap_or("Account Name");
                let organization = value_of("organization").unwrap_or("Parent/Account Name");
                self.list(" Settings", format!("Description     = {description}"));
                self.list(" Settings", format!("Organization    = {organization}"));
                for line in added {
                    self.list(" Associations", line);
                }
                if !echo::of_association(&settings).is_empty() {
                    let value = parent.unwrap_or(ROOT).into();
                    others.push(Setting { key: "parent".into(), sign: None, value });
                    self.report.push(" Settings".into());
                    self.report.extend(echo::of_association(&others));
                }
            }
            "users" => {
                let accounts = statement
                    .values("account")
                    .or(value_of("defaultaccount").map(|account| vec![account]))
                    .ok_or_else(|| bare_fault(" Need name of account to add user to."))?;
                let partitions = statement.values("partition").filter(|names| !names.is_empty());
                let partitions = partitions.unwrap_or(vec![ANY_PARTITION]);
                self.add_users(&needed("user")?, &accounts, &partitions, &settings)?;
            }
            "qos" => {
                let is_new = |name: &&str| lab.qos.iter().all(|qos| *qos.name != **name);
                let names = needed("qos")?;
                for name in names.iter().copied().filter(is_new) {
                    self.changes.push(RuleChange::Qos(name.into(), QosChange::Add));
                    self.list(" Adding QOS(s)", name);
                    self.set_qos(name, &settings)?;
                }
                let description = value_of("description").or(names.first().copied());
                self.list(" Settings", format!("Description    = {}", description.unwrap_or("")));
                self.report.extend(echo::of_qos(&settings));
            }
            "coordinators" => self.coordinators(statement, true)?,
            "clusters" if statement.allows("cluster", &lab.name) => {}
            _ => {
                return Err(bare_fault(
                    " Rota has one cluster, which `name` under [cluster] names; add an account, a user, a coordinator or a QOS",
                ));
            }
        }
        Ok(())
    }

    fn coordinators(&mut self, statement: &Statement, add: bool) -> Result<()> {
        let (users, accounts) = statement
            .values("user")
            .zip(statement.values("account"))
            .ok_or_else(|| bare_fault(" You need to specify names= and account="))?;
        for &account in &accounts {
            let present = self.account(account).map_or(&[][..], |account| &account.coordinators);
            for &user in &users {
                if present.iter().any(|name| **name == *user) != add {
                    self.change_membership(account, user, true, add);
                }
            }
        }
        if add {
            self.list_all(" Adding Coordinator User(s)", &users);
            self.list_all(" To Account(s) and all sub-accounts", &accounts);
        } else {
            self.list_all(" Removing Coordinators with user name", &users);
            self.list_all(" From Account(s)", &accounts);
            for account in &accounts {
                for user in &users {
                    let line = format!("U = {user:<9} A = {account:<10}");
                    self.list(" Removed Coordinators (sub accounts not listed)...", line);
                }
            }
        }
        Ok(())
    }

    fn check_conditions(statement: &Statement) -> Result<()> {
        let is_unknown =
            |setting: &&Setting| !is_identifying(setting, statement.entity) && setting.key != "qos";
        match statement.conditions.iter().find(is_unknown) {
            Some(Setting { key, value, .. }) => Err(bare_fault(format!(
                " Unknown condition: {key}={value}\n Use keyword 'set' to modify value"
            ))),
            None if statement.conditions.is_empty() => Err(bare_fault(
                " You didn't set any conditions, and Rota changes nothing without a name",
            )),
            None => Ok(()),
        }
    }

    fn modify(&mut self, statement: &Statement) -> Result<()> {
        let lab = self.lab;
        let settings = &statement.settings;
        Plan::check_conditions(statement)?;
        if settings.is_empty() {
            return Err(bare_fault(" You didn't give me anything to set"));
        }
        match statement.entity {
            _ if !statement.allows("cluster", &lab.name) => {}
            "clusters" => {
                self.set_account(ROOT, settings)?;
                self.list(" Modified cluster...", &lab.name);
            }
            "accounts" => {
                let all = lab.accounts.iter().map(|account| &*account.name).chain([ROOT]);
                for name in all.filter(|name| statement.allows("account", name)) {
                    self.set_account(name, settings)?;
                    let parent = self.account(name).and_then(|account| account.parent.as_deref());
                    let line =
                        format!("C = {:<10} A = {name} of {}", lab.name, parent.unwrap_or(ROOT));
                    self.list(" Modified account associations...", line);
                }
            }
            "users" => self.modify_users(statement)?,
            "qos" => {
                for qos in lab.qos.iter().filter(|qos| statement.allows("qos", &qos.name)) {
                    self.set_qos(&qos.name, settings)?;
                    self.list(" Modified qos...", &qos.name);
                }
            }
            other => return Err(bare_fault(format!("No valid entity in modify command: {other}"))),
        }
        Ok(())
    }

    fn delete(&mut self, statement: &Statement) -> Result<()> {
        let lab = self.lab;
        Plan::check_conditions(statement)?;
        match statement.entity {
            _ if !statement.allows("cluster", &lab.name) => {}
            "coordinators" => self.coordinators(statement, false)?,
            "users" => self.delete_users(statement),
            "accounts" => {
                let names = statement.values("account").unwrap_or_default();
                let named = accounts(lab).filter(|account| names.contains(&&*account.name));
                for account in named.collect::<Vec<_>>().into_iter().rev() {
                    self.change_account(&account.name, AccountChange::Remove);
                    self.list(" Deleting accounts...", &account.name);
                }
            }
            "qos" => {
                let names = statement.values("qos").unwrap_or_default();
                for qos in lab.qos.iter().filter(|qos| names.contains(&&*qos.name)) {
                    self.delete_qos(&qos.name);
                }
            }
            other => return Err(bare_fault(format!("No valid entity in delete command: {other}"))),
        }
        Ok(())
    }

    /// The QOS is first taken out of every list that names it.
    fn delete_qos(&mut self, name: &Name) {
        let lab = self.lab;
        let without = |list: &[Name]| {
            list.contains(name).then(|| {
                list.iter().filter(|other| *other != name).map(ToString::to_string).collect()
            })
        };
        self.changes.extend(lab.accounts.iter().filter_map(|account| {
            Some(RuleChange::AccountQos(account.name.to_string(), without(&account.qos)?))
        }));
        self.changes.extend(lab.user_qos.iter().filter_map(|(user, list)| {
            Some(RuleChange::UserQos(user.to_string(), without(list)?))
        }));
        self.changes.extend(lab.qos.iter().filter_map(|qos| {
            let change = QosChange::Preempts(without(&qos.preempts)?);
            Some(RuleChange::Qos(qos.name.to_string(), change))
        }));
        self.changes.push(RuleChange::Qos(name.to_string(), QosChange::Remove));
        self.list(" Deleting QOS(s)...", name);
    }

    /// Says whether the setting was a limit.
    fn set_limit(&mut self, account: &str, user: Option<&str>, setting: &Setting) -> Result<bool> {
        let scope = LimitScope { lab: self.lab, scope: &scope_of(account), user };
        let Some(limits) = scope.changes(setting)? else { return Ok(false) };
        self.changes.push(if account == ROOT {
            RuleChange::ClusterLimits(limits)
        } else {
            RuleChange::Account(account.into(), AccountChange::Limits(limits))
        });
        Ok(true)
    }

    fn set_account(&mut self, name: &str, settings: &[Setting]) -> Result<()> {
        for setting in settings {
            match &*setting.key {
                _ if self.set_limit(name, None, setting)? => {}
                "description" | "descr" | "organization" | "org" => {
                    self.ignored.insert(setting.key.clone());
                }
                "fairshare" | "share" | "shares" if name != ROOT => {
                    let shares = if setting.value == "-1" { Ok(1) } else { setting.value.parse() };
                    let shares = shares.map_err(|_| unsupported(setting, "accounts"))?;
                    self.change_account(name, AccountChange::Shares(shares));
                }
                "parent" if name != ROOT => self.changes.push(RuleChange::Parent(
                    name.into(),
                    Some(setting.value.clone()).filter(|parent| parent != ROOT),
                )),
                "qos" | "qoslevel" if name == ROOT => {
                    for top in self.lab.accounts.iter().filter(|account| account.parent.is_none()) {
                        let list = granted(&top.qos, setting);
                        self.changes.push(RuleChange::AccountQos(top.name.to_string(), list));
                    }
                }
                "qos" | "qoslevel" => self.changes.push(RuleChange::AccountQos(
                    name.into(),
                    granted(self.account(name).map_or(&[], |account| &account.qos), setting),
                )),
                _ => return Err(unsupported(setting, "accounts")),
            }
        }
        Ok(())
    }

    fn set_qos(&mut self, name: &str, settings: &[Setting]) -> Result<()> {
        const QOS_FLAGS: [&str; 4] = ["overpartqos", "denyonlimit", "", "-1"];
        let lab = self.lab;
        let scope = format!("qos {name}");
        let present = lab.qos.iter().find(|qos| *qos.name == *name);
        for setting in settings {
            let limits = LimitScope { lab, scope: &scope, user: None }.changes(setting)?;
            let change = match (limits, &*setting.key, &*setting.value.to_ascii_lowercase()) {
                (Some(limits), ..) => QosChange::Limits(limits),
                (_, "priority", level) => QosChange::Priority(
                    level.parse::<i32>().map_err(|_| unsupported(setting, "a QOS"))?.max(0),
                ),
                (_, "preempt", _) => {
                    QosChange::Preempts(revised(present.map_or(&[], |qos| &qos.preempts), setting))
                }
                // Rota always refuses a job that alone is over a limit.
                (_, "flags", flags) if flags.split(',').all(|flag| QOS_FLAGS.contains(&flag)) => {
                    QosChange::OverPartition(if flags.contains("overpartqos") {
                        setting.sign != Some('-')
                    } else {
                        setting.sign.is_some() && present.is_some_and(|qos| qos.over_partition)
                    })
                }
                (_, "preemptmode", "requeue" | "cluster") => QosChange::Add,
                (_, "description", _) => {
                    self.ignored.insert(setting.key.clone());
                    continue;
                }
                _ => return Err(unsupported(setting, "a QOS")),
            };
            self.changes.push(RuleChange::Qos(name.into(), change));
        }
        Ok(())
    }
}

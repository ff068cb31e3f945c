//! Changing `rota.toml` on behalf of `rota account`, with its comments and layout kept.

use anyhow::{Context, Result, bail};
use rota_core::command::{AccountChange, PartitionChange, QosChange, RuleChange};
use rota_core::config::{Accounts, DEFAULT_ACCOUNT, SpeaksFor};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

pub struct RulesFile {
    document: DocumentMut,
    has_crlf: bool,
}

impl RulesFile {
    pub fn parse(text: &str) -> Result<RulesFile> {
        let document = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").parse()?;
        Ok(RulesFile { document, has_crlf: text.contains("\r\n") })
    }

    pub fn text(&self) -> String {
        let text = self.document.to_string();
        if self.has_crlf { text.replace('\n', "\r\n") } else { text }
    }

    pub fn document(&mut self) -> &mut DocumentMut {
        &mut self.document
    }

    pub fn change(&mut self, change: &RuleChange) -> Result<()> {
        let list = |names: &[String]| (!names.is_empty()).then(|| Array::from_iter(names).into());
        let (table, key, value) = match change {
            RuleChange::Account(account, change) => return self.apply(account, change),
            // `bookings.rs` has made these changes.
            RuleChange::Book(_) | RuleChange::Unbook(_) => return Ok(()),
            RuleChange::ClusterLimits(settings) => return self.set_limits(&[], settings),
            RuleChange::Parent(account, parent) => {
                (["accounts", account], "parent", parent.as_ref().map(Value::from))
            }
            RuleChange::AccountQos(account, names) => (["accounts", account], "qos", list(names)),
            RuleChange::SpeaksFor(node, users) => {
                super::rename::split_off(&mut self.document, node);
                let value = match &users[..] {
                    [one] if one == SpeaksFor::EVERYONE => Some(one.into()),
                    _ => list(users),
                };
                (["nodes", node], "speaks_for", value)
            }
            RuleChange::UserQos(user, names) => (["users", user], "qos", list(names)),
            RuleChange::Partition(name, change) => match change {
                PartitionChange::Add => return self.table(&["partitions", name]).map(drop),
                PartitionChange::Remove => {
                    let removed = self.table(&["partitions"])?.remove(name);
                    return removed.map(drop).context("a lab needs a partition");
                }
                PartitionChange::Limits(settings) => {
                    return self.set_limits(&["partitions", name], settings);
                }
                PartitionChange::Nodes(names) => (["partitions", name], "nodes", list(names)),
                PartitionChange::Accounts(names) => (["partitions", name], "accounts", list(names)),
                PartitionChange::Users(names) => (["partitions", name], "users", list(names)),
                PartitionChange::PreemptMode(mode) => {
                    (["partitions", name], "preempt_mode", Some(mode.to_string().into()))
                }
                PartitionChange::Defaults(settings) => {
                    return settings.iter().try_for_each(|(key, value)| {
                        let value = value.as_deref().map(number_or_text);
                        self.set_below(["partitions", name, "defaults"], key, value)
                    });
                }
                PartitionChange::Qos(qos) => {
                    (["partitions", name], "qos", qos.as_ref().map(Value::from))
                }
                PartitionChange::Tier(tier) => {
                    (["partitions", name], "tier", Some(i64::from(*tier).into()))
                }
                PartitionChange::Default(is_default) => {
                    (["partitions", name], "default", is_default.then(|| true.into()))
                }
            },
            RuleChange::Qos(name, QosChange::Add) => return self.table(&["qos", name]).map(drop),
            RuleChange::Qos(name, QosChange::Remove) => {
                let removed = self.table(&["qos"])?.remove(name);
                return removed.map(drop).with_context(|| format!("QOS {name} always exists"));
            }
            RuleChange::Qos(name, QosChange::Limits(settings)) => {
                return self.set_limits(&["qos", name], settings);
            }
            RuleChange::Qos(name, QosChange::Priority(level)) => {
                (["qos", name], "priority", Some(i64::from(*level).into()))
            }
            RuleChange::Qos(name, QosChange::Preempts(names)) => {
                (["qos", name], "preempts", list(names))
            }
            RuleChange::Qos(name, QosChange::OverPartition(lifts)) => {
                (["qos", name], "over_partition", lifts.then(|| true.into()))
            }
        };
        match value {
            Some(value) => set(self.table(&table)?, key, value),
            None => drop(self.table(&table)?.remove(key)),
        }
        Ok(())
    }

    /// Sets or removes a key of a table within a table. The inner one goes with its last key.
    fn set_below(&mut self, path: [&str; 3], key: &str, value: Option<Value>) -> Result<()> {
        let inner = self.table(&path)?;
        match value {
            Some(value) => set(inner, key, value),
            None => drop(inner.remove(key)),
        }
        if inner.is_empty() {
            self.table(&path[..2])?.remove(path[2]);
        }
        Ok(())
    }

    fn set_limits(&mut self, scope: &[&str], settings: &[(String, Option<String>)]) -> Result<()> {
        settings.iter().try_for_each(|(key, value)| self.set_limit(scope, key, value.as_deref()))
    }

    fn apply(&mut self, account: &str, change: &AccountChange) -> Result<()> {
        match change {
            AccountChange::Add { parent, shares } => {
                let table = self.account(account)?;
                if let Some(parent) = parent {
                    set(table, "parent", parent.into());
                }
                if let Some(shares) = shares {
                    set(table, "shares", i64::from(*shares).into());
                }
            }
            AccountChange::Remove => {
                if self.table(&["accounts"])?.remove(account).is_none() {
                    bail!("account {account} always exists");
                }
                self.unpin(account, |_| true);
            }
            AccountChange::Members { coordinators, add, names } => {
                let key = if *coordinators { "coordinators" } else { "users" };
                self.change_list(account, key, *add, names)?;
                if !coordinators && !add {
                    self.unpin(account, |user| names.iter().any(|name| name == user));
                    for user in names {
                        self.set_below(["accounts", account, "partitions"], user, None)?;
                    }
                }
            }
            AccountChange::Partitions(user, names) => {
                let list = (!names.is_empty()).then(|| Array::from_iter(names).into());
                self.set_below(["accounts", account, "partitions"], user, list)?
            }
            AccountChange::DefaultFor(user) => {
                set(self.table(&["users", user])?, "default_account", account.into())
            }
            AccountChange::Shares(shares) => {
                set(self.account(account)?, "shares", i64::from(*shares).into())
            }
            AccountChange::Limits(settings) => self.set_limits(&["accounts", account], settings)?,
        }
        Ok(())
    }

    /// Writes down the old default account of each of these users whose default would change.
    pub fn keep_defaults(
        &mut self,
        users: &[String],
        old: &Accounts,
        new: &Accounts,
    ) -> Result<()> {
        for user in users.iter().filter(|user| old.default_of(user) != new.default_of(user)) {
            set(self.table(&["users", user])?, "default_account", (*old.default_of(user)).into());
        }
        Ok(())
    }

    /// Drops the written default of each of these users whom no account names any more.
    pub fn tidy_defaults(&mut self, users: &[String], accounts: &Accounts) {
        self.unpin(DEFAULT_ACCOUNT, |user| {
            users.iter().any(|name| name == user) && !accounts.names(user)
        });
    }

    /// Drops the written default of each user who `leaves`, where that default is `account`.
    pub fn unpin(&mut self, account: &str, leaves: impl Fn(&str) -> bool) {
        let Some(users) = self.document.get_mut("users").and_then(Item::as_table_like_mut) else {
            return;
        };
        let is_pinned =
            |item: &Item| item.get("default_account").and_then(Item::as_str) == Some(account);
        let leaving = users.iter().filter(|(user, item)| leaves(user) && is_pinned(item));
        for user in leaving.map(|(user, _)| user.to_owned()).collect::<Vec<_>>() {
            if let Some(table) = users.get_mut(&user).and_then(Item::as_table_like_mut) {
                table.remove("default_account");
                if table.is_empty() {
                    users.remove(&user);
                }
            }
        }
    }

    fn change_list(&mut self, account: &str, key: &str, add: bool, names: &[String]) -> Result<()> {
        let table = self.account(account)?;
        let mut list = match table.get(key).and_then(Item::as_value) {
            Some(Value::Array(list)) => list.clone(),
            one => Array::from_iter(one.and_then(Value::as_str)),
        };
        for name in names {
            let listed = list.iter().any(|entry| entry.as_str() == Some(name));
            match (listed, add) {
                (false, true) => list.push(name),
                (true, false) => list.retain(|entry| entry.as_str() != Some(name)),
                (true, true) => {}
                (false, false) => bail!("{name} is not among the {key} of account {account}"),
            }
        }
        if !list.to_string().trim().contains('\n') {
            list.fmt();
        }
        set(table, key, list.into());
        Ok(())
    }

    /// `key` is as `per_user.gpus`, or `except.ann.per_user.gpus`.
    fn set_limit(&mut self, scope: &[&str], key: &str, value: Option<&str>) -> Result<()> {
        let split = ["total.", "per_user.", "per_job."].iter().find_map(|per| {
            let (before, resource) = key.split_once(per)?;
            let user = before.strip_prefix("except.").and_then(|user| user.strip_suffix('.'));
            let per = per.trim_end_matches('.');
            (before.is_empty() || user.is_some()).then_some((user, per, resource))
        });
        let Some((user, per, resource)) = split else {
            if !key.contains('.') {
                let setting = value.map_or(key.into(), |value| format!("{key}={value}"));
                let (per, whom) = match key {
                    "time" => ("per_job", "each job"),
                    _ => ("total", "all together"),
                };
                bail!(
                    "`{key}` does not say whom it limits; write {per}.{setting} for {whom}, or per_user.{setting} for each user"
                )
            }
            bail!("`{key}` is not a limit; write total.gpus=4, per_user.gpus=2 or per_job.time=1d")
        };
        let except = user.into_iter().flat_map(|user| ["except", user]);
        let limits =
            self.table(&scope.iter().copied().chain(["limits"]).chain(except).collect::<Vec<_>>())?;
        let keys = limits
            .entry(per)
            .or_insert(toml_edit::InlineTable::new().into())
            .as_table_like_mut()
            .context("its limits are not a table")?;
        match value {
            Some(value) => set(keys, resource, number_or_text(value)),
            None => drop(keys.remove(resource).with_context(|| {
                format!("{} has no limit {key}", scope.last().unwrap_or(&"the cluster"))
            })?),
        }
        if keys.is_empty() {
            limits.remove(per);
        } else if let Some(inline) = limits.get_mut(per).and_then(Item::as_inline_table_mut) {
            inline.fmt();
        }
        Ok(())
    }

    fn account(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        self.table(&["accounts", name])
    }

    /// Makes what is missing: a heading for the second level, and dotted keys below that.
    fn table(&mut self, path: &[&str]) -> Result<&mut dyn TableLike> {
        let mut item = self.document.as_item_mut();
        for (depth, key) in path.iter().enumerate() {
            let mut new = Table::new();
            new.set_implicit(depth != 1);
            new.set_dotted(depth > 1);
            let new = if item.is_inline_table() {
                toml_edit::InlineTable::new().into()
            } else {
                Item::Table(new)
            };
            item = item
                .as_table_like_mut()
                .with_context(|| format!("`{key}` is not in a table"))?
                .entry(key)
                .or_insert(new);
        }
        item.as_table_like_mut().with_context(|| format!("`{}` is not a table", path.join(".")))
    }
}

fn number_or_text(text: &str) -> Value {
    match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(whole), _) => whole.into(),
        (_, Ok(fraction)) if text.contains('.') => fraction.into(),
        _ => text.into(),
    }
}

/// Keeps the comment after the old value.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, account: &str, change: AccountChange) -> String {
        let mut file = RulesFile::parse(text).unwrap();
        file.apply(account, &change).unwrap();
        file.text()
    }

    fn add_bo() -> AccountChange {
        AccountChange::Members { coordinators: false, add: true, names: vec!["bo".into()] }
    }

    fn limit(key: &str, value: Option<&str>) -> AccountChange {
        AccountChange::Limits(vec![(key.into(), value.map(Into::into))])
    }

    #[test]
    fn comments_and_line_ends_stay() {
        let text = "# Ours\r\n[accounts.a] # the group\r\nusers = [\"ann\"] # so far\r\n";
        assert_eq!(edited(text, "a", add_bo()), text.replace("\"ann\"", "\"ann\", \"bo\""));
    }

    #[test]
    fn every_way_of_writing_a_table_can_be_edited() {
        assert_eq!(
            edited("accounts = { a = { users = 'ann' } }\n", "a", add_bo()),
            "accounts = { a = { users = [\"ann\", \"bo\"] } }\n"
        );
        assert_eq!(
            edited("accounts.a.shares = 2\n", "a", add_bo()),
            "accounts.a.shares = 2\naccounts.a.users = [\"bo\"]\n"
        );
        let capped = edited("[accounts.a]\n", "a", limit("per_user.gpus:a100", Some("2")));
        assert_eq!(capped, "[accounts.a]\nlimits.per_user = { \"gpus:a100\" = 2 }\n");
        assert_eq!(edited(&capped, "a", limit("per_user.gpus:a100", None)), "[accounts.a]\n");
    }
}

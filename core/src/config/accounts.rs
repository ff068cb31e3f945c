//! The `[accounts]` and `[users]` tables.

use toml::Spanned;

use super::limits::LimitsTable;
use super::names::{Known, NameList, Named, check_user_or_group, in_file_order, is_group, users};
use super::partitions::Partition;
use super::people::{Groups, as_written};
use super::{ConfigError, Source};
use crate::prelude::*;
use crate::words::suggestion;

/// The account of everyone whom no other names.
pub const DEFAULT_ACCOUNT: &str = "default";

/// In a member's `partitions`, this stands for all that the list does not name.
pub const ANY_PARTITION: &str = "*";

pub(crate) const MAX_ACCOUNT_DEPTH: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    /// The account itself, its parent, and so on up.
    pub lineage: Vec<Name>,
    pub users: Vec<Name>,
    pub coordinators: Vec<Name>,
    pub shares: u32,
    /// The QOS that the account's own table lets it ask for.
    pub qos: Vec<Name>,
    /// The only partitions that each of these users and groups may use in this account.
    pub partitions: BTreeMap<Name, Vec<Name>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accounts {
    pub(crate) all: BTreeMap<Name, Account>,
    /// The default account of each user and group that an account lists.
    pub(crate) defaults: BTreeMap<Name, Name>,
    /// The QOS that a user may ask for in any account.
    pub(crate) granted: BTreeMap<Name, Vec<Name>>,
    /// The accounts that have tables, in the file's order.
    order: Vec<Name>,
    /// What `[users]` says, from which `defaults` and `granted` are derived.
    written_defaults: BTreeMap<Name, Name>,
    written_qos: BTreeMap<Name, Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct AccountTable {
    parent: Option<Spanned<String>>,
    users: Option<NameList>,
    coordinators: Option<NameList>,
    shares: Option<Spanned<u32>>,
    qos: Option<NameList>,
    #[serde(default)]
    partitions: Named<NameList>,
    #[serde(default)]
    pub limits: LimitsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct UserTable {
    default_account: Option<Spanned<String>>,
    qos: Option<NameList>,
}

impl Accounts {
    pub(super) fn read(
        tables: &Named<AccountTable>,
        user_tables: &Named<UserTable>,
        known: &Known,
        qos: &Known,
        partitions: &[Partition],
        source: &Source,
    ) -> Result<Accounts, ConfigError> {
        let implicit =
            Account { lineage: vec![DEFAULT_ACCOUNT.into()], shares: 1, ..Account::default() };
        let mut accounts = Accounts {
            all: [(DEFAULT_ACCOUNT.into(), implicit)].into(),
            defaults: BTreeMap::new(),
            granted: BTreeMap::new(),
            order: Vec::new(),
            written_defaults: BTreeMap::new(),
            written_qos: BTreeMap::new(),
        };
        for (name, table) in in_file_order(tables) {
            if let Some(shares) = table.shares.as_ref().filter(|shares| *shares.get_ref() == 0) {
                return Err(source.error(shares.span(), "`shares` must be at least 1"));
            }
            let account = Account {
                lineage: lineage(name, tables, known, source)?,
                users: users(table.users.as_ref(), source)?,
                coordinators: users(table.coordinators.as_ref(), source)?,
                shares: table.shares.as_ref().map_or(1, |shares| *shares.get_ref()),
                qos: qos.all(table.qos.as_ref())?,
                partitions: member_partitions(&table.partitions, partitions, source)?,
            };
            accounts.order.push(account.lineage[0].clone());
            accounts.all.insert(account.lineage[0].clone(), account);
        }
        for (user, table) in user_tables {
            check_user_or_group(user.get_ref()).map_err(|why| source.error(user.span(), why))?;
            let user = user.get_ref().as_str();
            if table.qos.is_some() {
                accounts.written_qos.insert(user.into(), qos.all(table.qos.as_ref())?);
            }
            let Some(default_account) = &table.default_account else { continue };
            let account = known.one(default_account)?;
            // Who is in a group can change at any time, and that must not make the file wrong.
            let may_cover = |entry: &Name| **entry == *user || is_group(entry) && !is_group(user);
            if &*account != DEFAULT_ACCOUNT && !accounts.all[&account].users.iter().any(may_cover) {
                let why = format!("{user} is not in account {account}");
                return Err(source.error(default_account.span(), why));
            }
            accounts.written_defaults.insert(user.into(), account);
        }
        Ok(accounts)
    }

    /// Works out `defaults` and `granted`. What the file says of a user by name holds before what
    /// it says of their groups.
    pub(super) fn derive(&mut self, groups: &Groups) {
        let members = |group: &Name| groups.get(group).into_iter().flatten();
        self.defaults = self.written_defaults.clone();
        self.defaults.retain(|user, account| {
            &**account == DEFAULT_ACCOUNT || self.all[&*account].users.contains(user)
        });
        let mut of_groups = Vec::new();
        for account in &self.order {
            for entry in as_written(&self.all[account].users) {
                let default = self.defaults.entry(entry.clone()).or_insert_with(|| account.clone());
                if is_group(entry) {
                    of_groups.push((entry, default.clone()));
                }
            }
        }
        of_groups.sort_by_key(|(_, default)| &**default == DEFAULT_ACCOUNT);
        for (group, default) in of_groups {
            for member in members(group) {
                self.defaults.entry(member.clone()).or_insert_with(|| default.clone());
            }
        }
        self.granted = self.written_qos.clone();
        for (group, qos) in &self.written_qos {
            for member in members(group) {
                let granted = self.granted.entry(member.clone()).or_default();
                granted.extend(qos.iter().cloned());
                granted.sort();
                granted.dedup();
            }
        }
    }

    pub fn default_of(&self, user: &str) -> Name {
        let implicit = || self.lineage(DEFAULT_ACCOUNT).first();
        self.defaults.get(user).or_else(implicit).cloned().unwrap_or_else(|| DEFAULT_ACCOUNT.into())
    }

    /// Whether any account lists the user.
    pub fn names(&self, user: &str) -> bool {
        self.all.values().flat_map(|account| &account.users).any(|name| **name == *user)
    }

    pub(crate) fn has_member(&self, account: &str, user: &str) -> bool {
        let users = self.all.get(account).map_or(&[][..], |account| &account.users);
        let named = users.iter().any(|name| **name == *user);
        named || self.defaults.get(user).map_or(DEFAULT_ACCOUNT, |name| name) == account
    }

    /// The only partitions that the user may use in this account, or `None` if they may use any.
    /// What the account says of a user by name holds before what it says of their groups.
    pub(crate) fn partitions_of(
        &self,
        account: &str,
        user: &str,
        groups: &Groups,
    ) -> Option<Vec<&Name>> {
        let lists = &self.all.get(account)?.partitions;
        let names: Vec<&Name> = match lists.get(user) {
            Some(own) => own.iter().collect(),
            None => {
                let has_user =
                    |group: &Name| groups.get(group).is_some_and(|all| all.contains(user));
                let mut theirs = lists.iter().filter(|(group, _)| has_user(group)).peekable();
                theirs.peek()?;
                theirs.flat_map(|(_, names)| names).collect()
            }
        };
        names.iter().all(|name| &***name != ANY_PARTITION).then_some(names)
    }

    /// Whether any account gives this partition to a member by name.
    pub(crate) fn grants_partition(&self, partition: &Name) -> bool {
        let mut lists = self.all.values().flat_map(|account| account.partitions.values());
        lists.any(|names| names.contains(partition))
    }

    /// The account, its parent, and so on up. Empty for an account that no longer exists.
    pub fn lineage(&self, account: &str) -> &[Name] {
        self.all.get(account).map_or(&[], |account| &account.lineage)
    }

    /// Whether `account` is `ancestor` or lies below it.
    pub fn is_within(&self, account: &str, ancestor: &str) -> bool {
        account == ancestor || self.lineage(account).iter().any(|name| **name == *ancestor)
    }

    /// The highest account from this one up that the user coordinates.
    pub(crate) fn coordinated_by(&self, user: &Name, account: &str) -> Option<&Name> {
        self.lineage(account).iter().rfind(|&name| self.all[name].coordinators.contains(user))
    }

    /// The users and groups that coordinate this account or one above it.
    pub(crate) fn coordinators(&self, account: &str) -> BTreeSet<&Name> {
        let lineage = self.lineage(account).iter();
        lineage.flat_map(|name| as_written(&self.all[name].coordinators)).collect()
    }
}

fn member_partitions(
    lists: &Named<NameList>,
    partitions: &[Partition],
    source: &Source,
) -> Result<BTreeMap<Name, Vec<Name>>, ConfigError> {
    let known = || partitions.iter().map(|partition| &*partition.name);
    let mut all = BTreeMap::new();
    for (user, list) in lists {
        check_user_or_group(user.get_ref()).map_err(|why| source.error(user.span(), why))?;
        let names = &list.get_ref().0;
        let is_unknown = |name: &&String| *name != ANY_PARTITION && known().all(|it| it != *name);
        if let Some(name) = names.iter().find(is_unknown) {
            let why = format!("there is no partition `{name}`{}", suggestion(name, known()));
            return Err(source.error(list.span(), why));
        }
        let names = names.iter().map(|name| name.as_str().into()).collect();
        all.insert(user.get_ref().as_str().into(), names);
    }
    Ok(all)
}

fn lineage(
    name: &Spanned<String>,
    tables: &Named<AccountTable>,
    known: &Known,
    source: &Source,
) -> Result<Vec<Name>, ConfigError> {
    let mut lineage = vec![known.one(name)?];
    while let Some(parent) = lineage.last().and_then(|last| tables.get(&**last)?.parent.as_ref()) {
        let fault = |why: String| Err(source.error(parent.span(), why));
        let above = known.one(parent)?;
        if let Some(from) = lineage.iter().position(|name| *name == above) {
            let cycle = lineage[from..].join(" -> ");
            return fault(format!("the parents form a cycle: {cycle} -> {above}"));
        }
        if lineage.len() == MAX_ACCOUNT_DEPTH {
            return fault(format!("accounts nest at most {MAX_ACCOUNT_DEPTH} deep"));
        }
        lineage.push(above);
    }
    Ok(lineage)
}

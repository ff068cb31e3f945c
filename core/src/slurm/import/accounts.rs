//! The accounts and users of a dump.
//!
//! Slurm's `root` is the cluster itself: its limits become `[limits]`, the accounts below it have
//! no parent, and its own users are in Rota's `default`.

use super::known;
use super::limits::{self, Limit, Limits};
use super::nodes::Nodes;
use super::partitions::Partitions;
use super::qos::QosList;
use super::report::Report;
use super::settings::Settings;
use super::syntax::{Field, Line};
use super::table::{Table, key, quoted};
use crate::config::{ANY_PARTITION, DEFAULT_ACCOUNT, MAX_ACCOUNT_DEPTH, Per, check_user_name};
use crate::job::NORMAL_QOS;
use crate::prelude::*;

/// Root's position among the accounts.
const ROOT: usize = 0;

pub(super) struct Accounts {
    /// Each account comes after its parent.
    all: Vec<Account>,
    positions: BTreeMap<String, usize>,
    users: BTreeMap<String, User>,
    pub admins: BTreeSet<String>,
    /// Whether there was a dump at all.
    dumped: bool,
    /// The associations that name a partition, until the partitions are known.
    bound: Vec<Bound>,
}

/// A user's association with one partition.
struct Bound {
    account: usize,
    user: String,
    partition: Field,
    limits: Vec<Limit>,
}

#[derive(Default)]
struct Account {
    name: String,
    parent: Option<usize>,
    /// A partition names the account, and no dump defines it.
    only_named: bool,
    users: BTreeSet<String>,
    coordinators: BTreeSet<String>,
    /// The partition of each of a user's associations, or [`ANY_PARTITION`].
    partitions: BTreeMap<String, BTreeSet<String>>,
    shares: Option<u32>,
    qos: BTreeSet<String>,
    limits: Limits,
}

#[derive(Default)]
struct User {
    default_account: Option<usize>,
    qos: BTreeSet<String>,
}

struct Reader<'a> {
    accounts: Accounts,
    nodes: &'a Nodes,
    qos: &'a mut QosList,
    report: &'a mut Report,
    /// Users' fields that may name an account from further down the dump.
    later: Vec<(String, Field)>,
}

impl Accounts {
    pub fn read(
        lines: Vec<Line>,
        settings: &Settings,
        nodes: &Nodes,
        qos: &mut QosList,
        report: &mut Report,
    ) -> Accounts {
        let accounts = Accounts {
            all: vec![Account { name: DEFAULT_ACCOUNT.into(), ..Account::default() }],
            positions: [("root".into(), ROOT)].into(),
            users: BTreeMap::new(),
            admins: BTreeSet::new(),
            dumped: !lines.is_empty(),
            bound: Vec::new(),
        };
        let mut reader = Reader { accounts, nodes, qos, report, later: Vec::new() };
        let mut parent = Some(ROOT);
        for line in lines {
            match (&*line.head.key, parent) {
                ("Cluster", _) => reader.cluster(line, settings),
                ("Parent", _) => parent = reader.find(&line.head.value, &line.head),
                (_, None) => reader.report.omit_field(&line.head, "its parent is missing"),
                ("Account", Some(parent)) => reader.account(line, parent),
                (_, Some(parent)) => reader.user(line, parent),
            }
        }
        for (user, field) in core::mem::take(&mut reader.later) {
            reader.link(user, &field);
        }
        reader.accounts
    }

    /// The account that a partition names. One that is not defined gets an empty table, so that
    /// the partition stays closed to everyone else.
    pub fn refer(&mut self, name: &str, field: &Field, report: &mut Report) -> Option<String> {
        let name = field.name(&name.to_lowercase(), report)?;
        if !self.positions.contains_key(&name) {
            if self.dumped {
                report.conflict_in(field, format!("there is no account {name}"));
            } else {
                report.omit(&field.at, format!("the users of account {name}: they are in a dump"));
            }
            self.add(Account { name: name.clone(), only_named: true, ..Account::default() });
        }
        Some(name)
    }

    /// Keeps each user to the partitions of their associations, which get those associations' limits.
    pub fn bind_to_partitions(&mut self, partitions: &mut Partitions, report: &mut Report) {
        for Bound { account, user, partition, limits } in &self.bound {
            let name = partitions.grant(&partition.value, user, limits);
            if name.is_none() {
                report.conflict_in(partition, "there is no such partition");
            }
            self.all[*account].partitions.entry(user.clone()).or_default().extend(name);
        }
    }

    /// Reports where Rota enforces the accounts otherwise than Slurm did.
    pub fn report_changes(&self, settings: &Settings, qos: &QosList, report: &mut Report) {
        let enforcement = settings.enforcement.as_ref();
        let enforces = |words: &[&str]| {
            enforcement.is_some_and(|it| words.iter().chain(&["all"]).any(|word| it.mentions(word)))
        };
        let has_limits = self.all.iter().any(|account| !account.limits.is_empty())
            || self.bound.iter().any(|bound| !bound.limits.is_empty());
        if let Some(field) = enforcement {
            let rest =
                if self.dumped { "" } else { ". Give --accounts to import them and their limits" };
            report
                .changed_in(field, format!("anyone in no account may submit, in `default`{rest}"));
        } else if !self.bound.is_empty() {
            report.by_default("without AccountingStorageEnforce, Slurm did not keep users to their partitions; Rota does");
        }
        if (has_limits || qos.has_limits()) && !enforces(&["limits", "safe", "2"]) {
            report.by_default("AccountingStorageEnforce lacks `limits`, so Slurm did not enforce the dump's limits; Rota does");
        }
        if qos.has_several() && !enforces(&["qos"]) {
            report.by_default("AccountingStorageEnforce lacks `qos`, so anyone could ask for any QOS; in Rota it must be granted");
        }
        if qos.has_limits() && (has_limits || qos.has_several()) {
            report.by_default(
                "in Slurm one QOS's limit could replace another limit; in Rota all hold together",
            );
        }
        for (name, user) in &self.users {
            let theirs = || self.all.iter().filter(|account| account.users.contains(name));
            let is_bound = |bound: &Bound| bound.user == *name && !bound.limits.is_empty();
            if (!user.qos.is_empty() || self.bound.iter().any(is_bound)) && theirs().count() > 1 {
                report.by_default(format!(
                    "{name}'s own QOS, and limits in a partition, hold in all their accounts; of two such limits, the lower is kept"
                ));
            }
        }
    }

    fn add(&mut self, account: Account) -> usize {
        self.positions.insert(account.name.clone(), self.all.len());
        self.all.push(account);
        self.all.len() - 1
    }

    /// An account, its parent, and so on up to root.
    fn lineage(&self, nth: usize) -> impl Iterator<Item = &Account> {
        core::iter::successors(Some(&self.all[nth]), |one| Some(&self.all[one.parent?]))
    }

    pub fn tables(&self) -> Vec<Table> {
        let mut cluster = Table::new("limits");
        self.all[ROOT].limits.write("", &mut cluster);
        let accounts = self.all[1..].iter().map(|account| self.account_table(account));
        let users = self.users.iter().filter_map(|(name, user)| self.user_table(name, user));
        let accounts = accounts.chain(self.root_table());
        cluster.if_filled().into_iter().chain(accounts).chain(users).collect()
    }

    /// Someone whom no account lists stays out of the partitions that associations name, so root's own
    /// users are then listed.
    fn root_table(&self) -> Option<Table> {
        let is_own = |account: &Account| account.name == DEFAULT_ACCOUNT;
        if self.bound.is_empty() || self.all[1..].iter().any(is_own) {
            return None;
        }
        let mut table = Table::named("accounts", DEFAULT_ACCOUNT);
        table.set_list("users", &self.all[ROOT].users);
        self.all[ROOT].write_partitions(&mut table);
        table.if_filled()
    }

    fn account_table(&self, account: &Account) -> Table {
        let mut table = Table::named("accounts", &account.name);
        if account.only_named {
            table.comment("A partition names this account. List its `users` here.");
        }
        let parent = account.parent.filter(|&parent| parent != ROOT);
        table.set_text("parent", parent.map(|parent| &self.all[parent].name));
        table.set_list("users", &account.users);
        table.set_list("coordinators", &account.coordinators);
        table.set_number("shares", account.shares);
        let mut qos: BTreeSet<&String> = account.qos.iter().collect();
        if account.parent == Some(ROOT) {
            qos.extend(&self.all[ROOT].qos);
        }
        table.set_list("qos", qos);
        account.write_partitions(&mut table);
        account.limits.write("limits.", &mut table);
        table
    }

    fn user_table(&self, name: &str, user: &User) -> Option<Table> {
        let mut table = Table::named("users", name);
        let implied = (1..self.all.len()).find(|&nth| self.all[nth].users.contains(name));
        let default = user.default_account.filter(|&nth| nth != implied.unwrap_or(ROOT));
        table.set_text("default_account", default.map(|nth| &self.all[nth].name));
        let mut qos: BTreeSet<&String> = user.qos.iter().collect();
        if self.all[ROOT].users.contains(name) {
            qos.extend(&self.all[ROOT].qos);
        }
        table.set_list("qos", qos);
        table.if_filled()
    }
}

impl Account {
    fn write_partitions(&self, table: &mut Table) {
        for (user, names) in &self.partitions {
            if names.is_empty() || names.iter().any(|name| name != ANY_PARTITION) {
                let names: Vec<String> = names.iter().map(quoted).collect();
                table.set(&format!("partitions.{}", key(user)), format!("[{}]", names.join(", ")));
            }
        }
    }
}

impl Reader<'_> {
    fn find(&mut self, name: &str, field: &Field) -> Option<usize> {
        let found = self.accounts.positions.get(&name.to_lowercase()).copied();
        self.report.checked(field, found.ok_or_else(|| format!("there is no account {name}")))
    }

    fn cluster(&mut self, mut line: Line, settings: &Settings) {
        if let Some(name) = settings.name.as_ref().filter(|name| !line.head.says(&[name])) {
            self.report.conflict_in(&line.head, format!("ClusterName in slurm.conf is {name}"));
        }
        // Root has no siblings to share with.
        line.take(&["Fairshare", "Share", "Shares"]);
        let granted = self.association(line, ROOT, None);
        self.accounts.all[ROOT].qos.extend(granted);
    }

    fn account(&mut self, mut line: Line, parent: usize) {
        let Some(name) = line.head.name(&line.head.value.to_lowercase(), self.report) else {
            return;
        };
        if self.accounts.positions.contains_key(&name) {
            return self.report.conflict_in(&line.head, "it is defined already");
        } else if self.accounts.lineage(parent).count() > MAX_ACCOUNT_DEPTH {
            let why = format!("at most {MAX_ACCOUNT_DEPTH} accounts nest");
            return self.report.omit_field(&line.head, why);
        }
        let shares = line.take(&["Fairshare", "Share", "Shares"]).and_then(|field| {
            // A dump writes `parent` as the largest 31-bit number.
            if field.says(&["0", "parent", "2147483647"]) {
                self.report.omit_field(&field, "each account has at least one share of its own");
                return None;
            }
            field.number(self.report).filter(|&shares| shares > 1)
        });
        let account = Account { name, parent: Some(parent), shares, ..Account::default() };
        let nth = self.accounts.add(account);
        self.accounts.all[nth].qos = self.association(line, nth, None);
    }

    fn user(&mut self, mut line: Line, account: usize) {
        let name = line.head.value.clone();
        if self.report.checked(&line.head, check_user_name(&name)).is_none() {
            return;
        }
        match line.take(&["AdminLevel"]).filter(|level| !level.is_off() && name != "root") {
            Some(level) if level.mentions("admin") => self.accounts.admins.extend([name.clone()]),
            Some(level) => self.report.omit_field(&level, "Rota has only admins and coordinators"),
            None => {}
        }
        if let Some(shares) =
            line.take(&["Fairshare", "Share", "Shares"]).filter(|f| !f.says(&["1"]))
        {
            self.report.omit_field(&shares, "the users of an account have equal shares");
        }
        let links = [line.take(&["DefaultAccount"]), line.take(&["Coordinator"])];
        self.later.extend(links.into_iter().flatten().map(|field| (name.clone(), field)));
        self.accounts.all[account].users.insert(name.clone());
        match line.take(&["Partition"]).filter(|field| !field.value.is_empty()) {
            Some(partition) => {
                let limits = limits::take(&mut line, &self.nodes.gpu_types, self.report);
                for limit in &limits {
                    self.check_not_lifted(limit, account, 0);
                }
                self.accounts.bound.push(Bound { account, user: name.clone(), partition, limits });
            }
            None => {
                let partitions = self.accounts.all[account].partitions.entry(name.clone());
                partitions.or_default().insert(ANY_PARTITION.into());
            }
        }
        let granted = self.association(line, account, Some(&name));
        self.accounts.users.entry(name).or_default().qos.extend(granted);
    }

    /// Reads what clusters, accounts and users have in common, and gives the QOS newly granted.
    fn association(&mut self, mut line: Line, nth: usize, user: Option<&str>) -> BTreeSet<String> {
        for limit in limits::take(&mut line, &self.nodes.gpu_types, self.report) {
            if nth == ROOT && user.is_none() && limit.field.is("GrpTRESMins") {
                self.report.omit_field(&limit.field, "Slurm does not enforce this on root");
                continue;
            }
            self.check_not_lifted(&limit, nth, 1);
            self.accounts.all[nth].limits.add(user, &limit);
        }
        let granted = line.take(&["QOS", "QosLevel"]).map(|field| self.grants(&field, nth));
        line.finish(&known::ASSOCIATION, self.report);
        granted.unwrap_or_default()
    }

    /// Reports a limit that Slurm let replace a lower one, of this account or from `skipped` above it.
    fn check_not_lifted(&mut self, limit: &Limit, nth: usize, skipped: usize) {
        let lower = |above: &Account| {
            above.limits.get(None, limit.per, &limit.key).is_some_and(|max| max < limit.max)
        };
        if limit.per != Per::Total && self.accounts.lineage(nth).skip(skipped).any(lower) {
            let why = "a lower limit from further up still holds, as Rota's all hold together";
            self.report.omit_field(&limit.field, why);
        }
    }

    /// A list either replaces what is inherited, or changes it with `+` and `-`.
    fn grants(&mut self, field: &Field, nth: usize) -> BTreeSet<String> {
        let above = self.accounts.lineage(nth).flat_map(|account| account.qos.iter().cloned());
        let inherited: BTreeSet<String> = above.chain([NORMAL_QOS.into()]).collect();
        let replaces = field.items().any(|item| !item.starts_with(['+', '-']));
        let mut held = if replaces { BTreeSet::new() } else { inherited.clone() };
        for item in field.items() {
            if let Some(name) = item.strip_prefix('-') {
                held.remove(&name.to_lowercase());
            } else {
                held.extend(self.qos.refer(item.trim_start_matches('+'), field, self.report));
            }
        }
        for name in inherited.difference(&held) {
            self.report
                .omit_field(field, format!("Rota cannot take away the inherited QOS {name}"));
        }
        &held - &inherited
    }

    /// Applies a user's `DefaultAccount` or `Coordinator`.
    fn link(&mut self, user: String, field: &Field) {
        for name in field.items() {
            let Some(nth) = self.find(name, field) else { continue };
            let account = &mut self.accounts.all[nth];
            if field.is("Coordinator") && nth == ROOT {
                self.report.omit_field(field, "only an admin has rights over the whole cluster");
            } else if field.is("Coordinator") {
                account.coordinators.insert(user.clone());
            } else if account.users.contains(&user) {
                self.accounts.users.entry(user.clone()).or_default().default_account = Some(nth);
            } else {
                self.report.conflict_in(field, format!("{user} is not in that account"));
            }
        }
    }
}

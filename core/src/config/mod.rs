//! `rota.toml`: a lab's rules, checked and with every default filled in.

mod accounts;
mod bookings;
mod cards;
mod defaults;
mod forward;
mod hours;
mod job_table;
mod limits;
mod misplaced;
mod names;
mod network;
mod nodes;
mod notify;
mod owners;
mod partitions;
mod people;
mod period;
mod policy;
mod retention;
mod rules;
mod source;
mod term;
pub(crate) mod value;
mod watch;
mod zone;

use serde::de::IgnoredAny;
use toml::Spanned;

pub use accounts::{ANY_PARTITION, Accounts, DEFAULT_ACCOUNT};
pub(crate) use accounts::{Account, MAX_ACCOUNT_DEPTH};
pub(crate) use bookings::Booking;
use cards::CardList;
pub use cards::Pins;
use defaults::DefaultsTable;
pub use defaults::JobDefaults;
pub use forward::Forward;
pub(crate) use forward::RemoteCard;
pub(crate) use hours::WEEK;
pub(crate) use job_table::JobTable;
pub(crate) use limits::{Limit, Per, Resource, Scope};
use names::{Known, Named};
pub use names::{check_name, check_user_name, check_user_or_group, is_group};
pub use network::Network;
pub(crate) use nodes::{DeskHours, MAX_CARDS, MAX_NODES, is_gpu_type_name};
pub use nodes::{NodeConfig, SpeaksFor};
pub use notify::{MailAddress, Notify, NotifyEvent, Sendmail, Webhook};
pub(crate) use owners::{NodeSize, Owned, Owner};
pub(crate) use partitions::Partition;
pub use partitions::{PreemptMode, shown_tier};
pub(crate) use people::as_written;
pub use people::{Groups, Mention, Roster};
pub use period::Period;
pub(crate) use policy::GresSpelling;
pub use policy::{Allow, OnError, PolicyLimits, PolicyRules, Role, ScriptSource, ScriptText};
pub use retention::Retention;
pub(crate) use rules::{Class, Exclusion};
pub use source::{ConfigError, Source};
pub(crate) use term::{Moment, Term};
use value::{SpanText, Text, given};
pub use watch::{CardRules, Logins};
pub use zone::Zone;

use crate::hardware::Hardware;
pub use crate::hostlist::check_node_name;
use crate::job::{NORMAL_QOS, Request};
use crate::prelude::*;
use crate::units::{Mib, Span};
use crate::words::worded_enum;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The cluster's name, as Slurm's commands give it.
    pub name: Name,
    /// What `--gres shard:1` takes of a card.
    pub(crate) shard: Mib,
    pub(crate) admins: Vec<Name>,
    /// Who may book cards, besides the admins.
    pub(crate) bookers: Vec<Name>,
    roster: Roster,
    /// The exceptions that users have through a group, each with its position in `limits`.
    derived_exceptions: BTreeSet<(usize, Name)>,
    pub network: Network,
    /// Absolute paths whose copies on different nodes count as one folder.
    pub same_folders: Vec<String>,
    pub cards: CardRules,
    pub notify: Notify,
    pub policy: PolicyRules,
    pub scheduler: Scheduler,
    pub retention: Retention,
    /// The request that a job's options are laid over. Its partition's defaults then fill it in.
    pub(crate) defaults: Request,
    pub(crate) job_defaults: JobDefaults,
    pub nodes: BTreeMap<Name, NodeConfig>,
    pub accounts: Accounts,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) qos: BTreeMap<Name, partitions::Qos>,
    pub(crate) limits: Vec<Limit>,
    /// What budgets count over.
    pub(crate) period: Period,
    pub(crate) owners: Vec<Owner>,
    pub(crate) bookings: Vec<Booking>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduler {
    pub order: Order,
    pub backfill: Backfill,
    pub placement: Placement,
    pub memory: MemoryRule,
    pub grace: Span,
    /// The longest time limit with which a job may pass another whose start is unknown.
    pub short_job: Span,
    /// How fast fair share forgets.
    pub half_life: Span,
    /// After this long without a turn, a user or account goes before its siblings.
    pub max_wait: Span,
    /// Under `short-first`, no job that arrives this much later goes first.
    pub max_delay: Span,
}

worded_enum!(Order { Fairshare = "fairshare", Fifo = "fifo", ShortFirst = "short-first" });
worded_enum! {
    Backfill { Easy = "easy", None = "none", Conservative = "conservative", Predict = "predict" }
}
worded_enum!(Placement { Pack = "pack", FirstFit = "first-fit", Spread = "spread" });
worded_enum! {
    /// What a job's `--mem` does.
    #[derive(Default)]
    MemoryRule {
        /// The memory is reserved, and the job is held to it.
        #[default]
        Capped = "capped",
        /// It is reserved, and the job may use more.
        Reserved = "reserved",
        /// It only keeps the job off the nodes that have less in all.
        Unreserved = "unreserved",
    }
}

/// The file as written. A scenario is the same file with `Jobs`, `Actions`, a `Lesson` and `Cases`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File<
    Jobs = IgnoredAny,
    Actions = IgnoredAny,
    Lesson = IgnoredAny,
    Cases = IgnoredAny,
> {
    #[serde(default)]
    cluster: network::ClusterTable,
    #[serde(default)]
    scheduler: SchedulerTable,
    #[serde(default)]
    retention: retention::RetentionTable,
    #[serde(default)]
    cards: watch::CardsTable,
    #[serde(default)]
    notify: notify::NotifyTable,
    #[serde(default)]
    policy: policy::PolicyTable,
    defaults: Option<Spanned<DefaultsTable>>,
    #[serde(default)]
    nodes: Named<nodes::NodeTable>,
    #[serde(default)]
    limits: limits::LimitsTable,
    #[serde(default)]
    accounts: Named<accounts::AccountTable>,
    #[serde(default)]
    users: Named<accounts::UserTable>,
    #[serde(default)]
    groups: Named<names::NameList>,
    #[serde(default)]
    partitions: Named<partitions::PartitionTable>,
    #[serde(default)]
    qos: Named<partitions::QosTable>,
    #[serde(default)]
    owners: Vec<owners::OwnerTable>,
    #[serde(default)]
    bookings: Vec<bookings::BookingTable>,
    pub title: Option<String>,
    pub jobs: Option<Spanned<Jobs>>,
    pub actions: Option<Spanned<Actions>>,
    pub lesson: Option<Spanned<Lesson>>,
    pub cases: Option<Spanned<Cases>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct SchedulerTable {
    order: Option<Text<Order>>,
    backfill: Option<Text<Backfill>>,
    placement: Option<Text<Placement>>,
    memory: Option<Text<MemoryRule>>,
    grace: Option<SpanText>,
    short_job: Option<SpanText>,
    half_life: Option<SpanText>,
    max_wait: Option<SpanText>,
    max_delay: Option<SpanText>,
}

impl Config {
    /// Reads a server's configuration.
    pub fn read(source: &Source) -> Result<Config, ConfigError> {
        let file: File = source.read()?;
        if let Some(group) = file.groups.keys().next() {
            let why = "[groups] belongs in a scenario; a server asks the system who is in a group";
            return Err(source.error(group.span(), why));
        }
        match file.scenario_part() {
            Some(part) => Err(source.error(
                part,
                "[[jobs]], [[actions]], [[cases]] and [lesson] belong in a file for `rota sim` or \
                 `rota policy test`",
            )),
            None => {
                let config = file.config(source, false)?;
                config.check_bookings_have_dates()?;
                Ok(config)
            }
        }
    }

    /// Takes each of these real nodes as a simulated one with the same hardware.
    pub(crate) fn simulate<'a>(&mut self, real: impl Iterator<Item = (&'a Name, &'a Hardware)>) {
        for (name, hardware) in real.filter(|(_, hardware)| hardware.cpus > 0) {
            let node = self.nodes.entry(name.clone()).or_default();
            node.simulated.get_or_insert_with(|| hardware.clone());
        }
    }

    /// The lists that name cards of this node.
    pub(crate) fn card_lists(&self, node: &Name) -> impl Iterator<Item = &CardList> {
        let owners = self.owners.iter().filter(move |owner| owner.node == *node);
        let owned = owners.filter_map(Owner::card_list);
        owned.chain(self.nodes.get(node).map(|node| &node.exclude_gpus))
    }
}

impl File {
    /// Where the file has something that only a scenario may have.
    pub(crate) fn scenario_part(&self) -> Option<core::ops::Range<usize>> {
        let parts = [&self.jobs, &self.actions, &self.lesson, &self.cases];
        parts.into_iter().flatten().next().map(Spanned::span)
    }
}

impl<Jobs, Actions, Lesson, Cases> File<Jobs, Actions, Lesson, Cases> {
    pub(crate) fn config(&self, source: &Source, simulated: bool) -> Result<Config, ConfigError> {
        let accounts = Known::new("account", &self.accounts, Some(DEFAULT_ACCOUNT), source)?;
        let qos = Known::new("QOS", &self.qos, Some(NORMAL_QOS), source)?;
        let shard = self.defaults.as_ref().and_then(|table| given(table.get_ref().shard));
        let name = |name: &String| check_name(name).map(|()| Name::from(&**name));
        let lab = self.defaults.as_ref().map(|table| table.get_ref().over(JobDefaults::default()));
        let job_defaults = lab.unwrap_or_default();
        let partitions =
            partitions::read_partitions(&self.partitions, &accounts, &qos, job_defaults, source)?;
        let mut config = Config {
            name: source.convert(&self.cluster.name, name)?.unwrap_or("rota".into()),
            shard: shard.map_or(Mib(1024), |vram| vram.size),
            admins: names::users(self.cluster.admins.as_ref(), source)?,
            bookers: names::users(self.cluster.bookers.as_ref(), source)?,
            roster: Roster::default(),
            derived_exceptions: BTreeSet::new(),
            network: self.cluster.network(),
            cards: self.cards.rules(),
            policy: self.policy.rules(&accounts, source)?,
            notify: self.notify.notify(source)?,
            scheduler: self.scheduler.scheduler(),
            retention: self.retention.retention(),
            same_folders: self.cluster.same_folders(),
            defaults: source.convert(&self.defaults, DefaultsTable::request)?.unwrap_or_default(),
            job_defaults,
            nodes: nodes::read(&self.nodes, source, simulated)?,
            accounts: Accounts::read(
                &self.accounts,
                &self.users,
                &accounts,
                &qos,
                &partitions,
                source,
            )?,
            partitions,
            qos: partitions::read_qos(&self.qos, &qos, source)?,
            limits: self.all_limits(source)?,
            period: given(self.cluster.period).unwrap_or(Period::Month),
            owners: owners::read(&self.owners, &accounts, source)?,
            bookings: bookings::read(&self.bookings, &accounts, source)?,
        };
        let groups = people::read_groups(&self.groups, source)?;
        config.set_roster(Roster { groups, barred: BTreeSet::new() });
        Ok(config)
    }

    fn all_limits(&self, source: &Source) -> Result<Vec<Limit>, ConfigError> {
        let name = |name: &Spanned<String>| Name::from(name.get_ref().as_str());
        let mut limits = self.limits.read(Scope::Cluster, source)?;
        for (key, table) in &self.accounts {
            limits.extend(table.limits.read(Scope::Account(name(key)), source)?);
        }
        for (key, table) in &self.partitions {
            if table.forward.is_some() {
                table.limits.refuse_budgets(source)?;
            }
            limits.extend(table.limits.read(Scope::Partition(name(key)), source)?);
        }
        for (key, table) in &self.qos {
            limits.extend(table.limits.read(Scope::Qos(name(key)), source)?);
        }
        Ok(limits)
    }
}

impl SchedulerTable {
    fn scheduler(&self) -> Scheduler {
        let days = |count: u64| Span::from_secs(count * 24 * 3600);
        Scheduler {
            order: given(self.order).unwrap_or(Order::Fairshare),
            backfill: given(self.backfill).unwrap_or(Backfill::Predict),
            placement: given(self.placement).unwrap_or(Placement::Pack),
            memory: given(self.memory).unwrap_or_default(),
            grace: self.grace.map_or(Span::from_secs(30), SpanText::span),
            short_job: self.short_job.map_or(Span::from_secs(3600), SpanText::span),
            half_life: self.half_life.map_or(days(7), SpanText::span),
            max_wait: self.max_wait.map_or(days(3), SpanText::span),
            max_delay: self.max_delay.map_or(days(2), SpanText::span),
        }
    }
}

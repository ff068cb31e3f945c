//! The `[partitions]` and `[qos]` tables.

use toml::Spanned;

use super::defaults::{DefaultsTable, JobDefaults};
use super::forward::{Forward, ForwardTable};
use super::limits::LimitsTable;
use super::names::{Known, NameList, Named, in_file_order, users};
use super::value::{Text, given};
use super::{ConfigError, Source};
use crate::hostlist;
use crate::job::NORMAL_QOS;
use crate::prelude::*;
use crate::words::worded_enum;

/// The one partition of a lab that declares none.
pub(crate) const DEFAULT_PARTITION: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Partition {
    pub name: Name,
    pub place: String,
    /// The nodes, and the place where they are listed. `None` is every node.
    pub nodes: Option<(BTreeSet<Name>, String)>,
    pub is_default: bool,
    pub qos: Option<Name>,
    /// `None` is every account.
    pub accounts: Option<Vec<Name>>,
    /// `None` is every user.
    pub users: Option<Vec<Name>>,
    pub defaults: JobDefaults,
    /// Without one, the other partitions' `preempts` decide.
    pub preempt_mode: Option<PreemptMode>,
    /// The cluster that the partition's jobs go to. Such a partition has no nodes.
    pub forward: Option<Forward>,
    pub standing: Standing,
}

worded_enum! {
    /// What the partitions of higher tiers may do to a partition's jobs.
    PreemptMode { Off = "off", Requeue = "requeue", Cancel = "cancel" }
}

/// A tier as Slurm's commands and scripts see it. The usual tier is 0 in Rota and 1 in Slurm, so 0
/// is shown as 1 unless one of `all` tiers really is 1.
pub fn shown_tier(tier: i64, mut all: impl Iterator<Item = i64>) -> i64 {
    if tier == 0 && all.all(|other| other != 1) { 1 } else { tier }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Qos {
    /// The QOS's limits replace the like limits of a partition's QOS.
    pub over_partition: bool,
    pub standing: Standing,
}

/// A partition's tier or a QOS's priority, raised above that of everything that it preempts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    pub level: i64,
    pub preempts: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct PartitionTable {
    nodes: Option<NameList>,
    default: Option<Spanned<bool>>,
    qos: Option<Spanned<String>>,
    accounts: Option<NameList>,
    users: Option<NameList>,
    defaults: Option<Spanned<DefaultsTable>>,
    tier: Option<i32>,
    preempt_mode: Option<Text<PreemptMode>>,
    pub forward: Option<Spanned<ForwardTable>>,
    preempts: Option<NameList>,
    #[serde(default)]
    pub limits: LimitsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct QosTable {
    priority: Option<i32>,
    preempts: Option<NameList>,
    over_partition: Option<bool>,
    #[serde(default)]
    pub limits: LimitsTable,
}

/// The partitions in file order, with those that forward last; never empty.
pub(super) fn read_partitions(
    tables: &Named<PartitionTable>,
    accounts: &Known,
    qos: &Known,
    defaults: JobDefaults,
    source: &Source,
) -> Result<Vec<Partition>, ConfigError> {
    let known = Known::new("partition", tables, None, source)?;
    let declared = tables.iter().map(|(name, table)| Declared {
        mode: given(table.preempt_mode),
        forwards: table.forward.is_some(),
        ..Declared::new(name, table.tier, &table.preempts)
    });
    let mut standings = standings(declared.collect(), &known, source)?;
    let mut partitions: Vec<Partition> = Vec::new();
    for (name, table) in in_file_order(tables) {
        let default = table.default.as_ref().filter(|default| *default.get_ref());
        if let Some(second) = default
            && let Some(first) = partitions.iter().find(|other| other.is_default)
        {
            let why = format!("partition {} is the default already", first.name);
            return Err(source.error(second.span(), why));
        }
        let forward = source.convert(&table.forward, |forward| {
            if table.nodes.is_some() || table.preempts.is_some() || table.tier.is_some() {
                return Err("a partition that forwards has no `nodes`, `tier` or `preempts`".into());
            } else if table.preempt_mode.is_some() {
                return Err("a partition that forwards has no `preempt_mode`".into());
            }
            forward.clone().read()
        })?;
        partitions.push(Partition {
            name: known.one(name)?,
            place: source.place(name.span()),
            nodes: match &table.nodes {
                Some(list) => Some((node_names(list, source)?, source.place(list.span()))),
                None => forward.is_some().then(Default::default),
            },
            forward,
            is_default: default.is_some(),
            qos: table.qos.as_ref().map(|name| qos.one(name)).transpose()?,
            accounts: table.accounts.as_ref().map(|list| accounts.all(Some(list))).transpose()?,
            users: table.users.as_ref().map(|list| users(Some(list), source)).transpose()?,
            defaults: source
                .convert(&table.defaults, |table| table.of_partition(defaults))?
                .unwrap_or(defaults),
            preempt_mode: given(table.preempt_mode),
            standing: standings.remove(name.get_ref().as_str()).unwrap_or_default(),
        });
    }
    if partitions.iter().all(|one| one.forward.is_some() && &*one.name != DEFAULT_PARTITION) {
        let is_default = partitions.iter().all(|partition| !partition.is_default);
        let name = DEFAULT_PARTITION.into();
        partitions.push(Partition { name, is_default, defaults, ..Partition::default() });
    }
    partitions.sort_by_key(|partition| partition.forward.is_some());
    Ok(partitions)
}

pub(super) fn read_qos(
    tables: &Named<QosTable>,
    known: &Known,
    source: &Source,
) -> Result<BTreeMap<Name, Qos>, ConfigError> {
    let declared =
        tables.iter().map(|(name, table)| Declared::new(name, table.priority, &table.preempts));
    let mut declared: Vec<Declared> = declared.collect();
    if !tables.contains_key(NORMAL_QOS) {
        declared.push(Declared { name: NORMAL_QOS, ..Declared::default() });
    }
    let qos = |(name, standing): (Name, Standing)| {
        let over_partition = tables.get(&*name).and_then(|table| table.over_partition);
        (name, Qos { over_partition: over_partition == Some(true), standing })
    };
    Ok(standings(declared, known, source)?.into_iter().map(qos).collect())
}

pub(super) fn node_names(list: &NameList, source: &Source) -> Result<BTreeSet<Name>, ConfigError> {
    let names = hostlist::expand(&list.get_ref().0.join(","))
        .map_err(|why| source.error(list.span(), why))?;
    Ok(names.iter().map(|name| name.as_str().into()).collect())
}

/// What a table says towards its [`Standing`].
#[derive(Default)]
struct Declared<'a> {
    name: &'a str,
    level: i32,
    /// A list of names, or `true` for all with a lower level.
    preempts: Option<&'a NameList>,
    mode: Option<PreemptMode>,
    forwards: bool,
}

impl<'a> Declared<'a> {
    fn new(name: &'a Spanned<String>, level: Option<i32>, list: &'a Option<NameList>) -> Self {
        let (name, level) = (name.get_ref().as_str(), level.unwrap_or(0));
        Declared { name, level, preempts: list.as_ref(), ..Declared::default() }
    }
}

fn standings(
    declared: Vec<Declared>,
    known: &Known,
    source: &Source,
) -> Result<BTreeMap<Name, Standing>, ConfigError> {
    let mut all = BTreeMap::new();
    for &Declared { name, level, preempts: list, forwards, .. } in &declared {
        let mut preempts: Vec<Name> = match list.map(|list| &list.get_ref().0[..]) {
            Some([word]) if word == "false" => Vec::new(),
            Some([word]) if word == "true" => {
                let lower = declared.iter().filter(|other| other.level < level);
                lower.map(|other| other.name.into()).collect()
            }
            _ => known.all(list)?,
        };
        for other in declared.iter().filter(|other| other.mode.is_some()) {
            let is_other = |name: &Name| **name == *other.name;
            if other.mode == Some(PreemptMode::Off) {
                preempts.retain(|name| !is_other(name));
            } else if other.level < level && !forwards && !preempts.iter().any(is_other) {
                preempts.push(other.name.into());
            }
        }
        all.insert(Name::from(name), Standing { level: level.into(), preempts });
    }
    // Without a cycle, levels settle in fewer rounds than there are names.
    for round in 0.. {
        let (mut raised, mut is_settled) = (None, true);
        for &Declared { name, preempts: list, .. } in &declared {
            let least = all[name].preempts.iter().map(|victim| all[victim].level + 1).max();
            if let Some((least, standing)) =
                least.zip(all.get_mut(name)).filter(|(least, own)| own.level < *least)
            {
                standing.level = least;
                is_settled = false;
                raised = list.or(raised);
            }
        }
        if is_settled {
            break;
        }
        // Tiers alone make no cycle, so one of its members has a list.
        if let Some(list) = raised
            && round >= declared.len()
        {
            let why = "`preempts` forms a cycle, so jobs would preempt each other for ever";
            return Err(source.error(list.span(), why));
        }
    }
    Ok(all)
}

impl Partition {
    pub fn has_node(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|(nodes, _)| nodes.contains(node))
    }
}

//! The `[partitions]` and `[qos]` tables.

use toml::Spanned;

use super::forward::{Forward, ForwardTable};
use crate::job::NORMAL_QOS;

use super::limits::LimitsTable;
use super::names::{Known, NameList, Named, in_file_order};
use super::{ConfigError, Source};
use crate::hostlist;
use crate::prelude::*;

/// The one partition of a lab that declares none.
pub(crate) const DEFAULT_PARTITION: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub name: Name,
    pub place: String,
    /// `None` is every node.
    pub nodes: Option<(BTreeSet<Name>, String)>,
    pub is_default: bool,
    pub qos: Option<Name>,
    /// `None` is every account.
    pub accounts: Option<Vec<Name>>,
    /// Its jobs go to another cluster, and it has no nodes.
    pub forward: Option<Forward>,
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Qos {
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
    tier: Option<i32>,
    forward: Option<Spanned<ForwardTable>>,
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

/// In file order, with those that forward last; never empty.
pub(super) fn read_partitions(
    tables: &Named<PartitionTable>,
    (accounts, qos): (&Known, &Known),
    source: &Source,
) -> Result<Vec<Partition>, ConfigError> {
    let known = Known::new("partition", tables, None, source)?;
    let declared = tables.iter().map(|(name, table)| {
        (name.get_ref().as_str(), table.tier.unwrap_or(0), table.preempts.as_ref())
    });
    let mut standings = standings(declared.collect(), &known, source)?;
    let mut partitions: Vec<Partition> = Vec::new();
    for (name, table) in in_file_order(tables) {
        let default = table.default.as_ref().filter(|default| *default.get_ref());
        if let Some((second, first)) = default.zip(partitions.iter().find(|other| other.is_default))
        {
            return Err(source
                .error(second.span(), format!("partition {} is the default already", first.name)));
        }
        let forward = table.forward.as_ref().map(|forward| {
            let read =
                match table.nodes.is_some() || table.preempts.is_some() || table.tier.is_some() {
                    true => {
                        Err("a partition that forwards has no `nodes`, `tier` or `preempts`".into())
                    }
                    false => forward.get_ref().clone().read(),
                };
            read.map_err(|why| source.error(forward.span(), why))
        });
        let forward = forward.transpose()?;
        partitions.push(Partition {
            name: known.one(name)?,
            place: source.place(name.span()),
            nodes: table
                .nodes
                .as_ref()
                .map(|list| Ok((node_names(list, source)?, source.place(list.span()))))
                .transpose()?
                .or(forward.as_ref().map(|_| Default::default())),
            forward,
            is_default: default.is_some(),
            qos: table.qos.as_ref().map(|name| qos.one(name)).transpose()?,
            accounts: table.accounts.as_ref().map(|list| accounts.all(Some(list))).transpose()?,
            standing: standings.remove(name.get_ref().as_str()).unwrap_or_default(),
        });
    }
    if partitions
        .iter()
        .all(|partition| partition.forward.is_some() && &*partition.name != DEFAULT_PARTITION)
    {
        let is_default = partitions.iter().all(|partition| !partition.is_default);
        let (name, place, standing) =
            (DEFAULT_PARTITION.into(), String::new(), Standing::default());
        partitions.push(Partition {
            name,
            place,
            nodes: None,
            is_default,
            forward: None,
            qos: None,
            accounts: None,
            standing,
        });
    }
    partitions.sort_by_key(|partition| partition.forward.is_some());
    Ok(partitions)
}

pub(super) fn read_qos(
    tables: &Named<QosTable>,
    known: &Known,
    source: &Source,
) -> Result<BTreeMap<Name, Qos>, ConfigError> {
    let declared = tables.iter().map(|(name, table)| {
        (name.get_ref().as_str(), table.priority.unwrap_or(0), table.preempts.as_ref())
    });
    let implicit = (!tables.contains_key(NORMAL_QOS)).then_some((NORMAL_QOS, 0, None));
    let standings = standings(declared.chain(implicit).collect(), known, source)?;
    let lifts =
        |name: &str| tables.get(name).is_some_and(|table| table.over_partition == Some(true));
    Ok(standings
        .into_iter()
        .map(|(name, standing)| (name.clone(), Qos { over_partition: lifts(&name), standing }))
        .collect())
}

pub(super) fn node_names(list: &NameList, source: &Source) -> Result<BTreeSet<Name>, ConfigError> {
    let names = hostlist::expand(&list.get_ref().0.join(","))
        .map_err(|why| source.error(list.span(), why))?;
    Ok(names.iter().map(|name| name.as_str().into()).collect())
}

/// `preempts` is a list of names, or `true` for all with a lower level.
fn standings(
    declared: Vec<(&str, i32, Option<&NameList>)>,
    known: &Known,
    source: &Source,
) -> Result<BTreeMap<Name, Standing>, ConfigError> {
    let mut all = BTreeMap::new();
    for &(name, level, list) in &declared {
        let preempts = match list.map(|list| &list.get_ref().0[..]) {
            Some([word]) if word == "false" => Vec::new(),
            Some([word]) if word == "true" => declared
                .iter()
                .filter(|other| other.1 < level)
                .map(|other| other.0.into())
                .collect(),
            _ => known.all(list)?,
        };
        all.insert(Name::from(name), Standing { level: level.into(), preempts });
    }
    // Without a cycle, levels settle in fewer rounds than there are names.
    for round in 0..=declared.len() {
        let mut raised = None;
        for &(name, _, list) in &declared {
            let least = all[name].preempts.iter().map(|victim| all[victim].level + 1).max();
            if let Some((least, standing)) =
                least.zip(all.get_mut(name)).filter(|(least, own)| own.level < *least)
            {
                standing.level = least;
                raised = list;
            }
        }
        match raised {
            None => break,
            Some(list) if round == declared.len() => {
                return Err(source.error(
                    list.span(),
                    "`preempts` forms a cycle, so jobs would preempt each other for ever",
                ));
            }
            Some(_) => {}
        }
    }
    Ok(all)
}

impl Partition {
    pub fn has_node(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|(nodes, _)| nodes.contains(node))
    }
}

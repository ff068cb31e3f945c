//! The `[nodes]` tables.

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use toml::Spanned;

use super::cards::{CardList, CardName};
use super::hours::Hours;
use super::names::{NameList, Named, check_user_name, in_file_order, users};
use super::value::{OneOrMany, Text, given};
use super::{ConfigError, Source};
use crate::hardware::{CardInfo, Distance, Hardware};
use crate::hostlist;
use crate::job::{Constraint, GresList};
use crate::prelude::*;
use crate::units::{Mib, Vram};

pub(crate) const MAX_CARDS: usize = 1024;
const MAX_SIMULATED_CARDS: usize = 100_000;
const MAX_LINKED: usize = 16;
pub(crate) const MAX_NODES: usize = 10_000;

/// What the configuration says of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    /// The hardware of a simulated node. A real one describes itself.
    pub simulated: Option<Hardware>,
    /// What a real node is taken to have until it has described itself.
    pub(crate) expected: Option<Hardware>,
    /// The most CPUs and memory that jobs may take of a real node.
    pub(crate) cpus: Option<u32>,
    pub(crate) mem: Option<Mib>,
    pub(crate) features: Vec<String>,
    pub(crate) weight: u32,
    pub(crate) gres: BTreeMap<String, u32>,
    pub(crate) exclude_gpus: CardList,
    /// Commands from the node carry an admin's and a coordinator's rights.
    pub(crate) trusted: bool,
    pub(crate) speaks_for: SpeaksFor,
    /// The only users whose jobs the node may run.
    pub(crate) users: Option<Vec<Name>>,
    pub(crate) desk: Option<DeskHours>,
    /// Where the other nodes of a job reach this node.
    pub address: Option<String>,
}

impl NodeConfig {
    /// Whether the node's `users` setting lets this user's jobs run.
    pub fn lists(&self, user: &str) -> bool {
        self.users.as_ref().is_none_or(|users| users.iter().any(|listed| **listed == *user))
    }
}

/// The users whose commands from a node count on the other nodes too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpeaksFor {
    Everyone,
    Users(Vec<Name>),
}

impl SpeaksFor {
    pub const EVERYONE: &str = "everyone";

    pub(crate) fn includes(&self, user: &str) -> bool {
        match self {
            SpeaksFor::Everyone => true,
            SpeaksFor::Users(users) => users.iter().any(|listed| **listed == *user),
        }
    }
}

/// Desk hours: the times of the week in which a workstation runs only one user's jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeskHours {
    pub user: Name,
    pub hours: Hours,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, as { user = \"ann\", hours = \"Mon-Fri 09:00-18:00\" }"
)]
struct DeskTable {
    user: String,
    hours: OneOrMany<Hours>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct NodeTable {
    simulated: Option<bool>,
    cpus: Option<u32>,
    mem: Option<Text<Mib>>,
    gpus: Option<Spanned<Vec<CardTable>>>,
    #[serde(default)]
    features: OneOrMany<String>,
    weight: Option<u32>,
    gres: Option<GresTable>,
    #[serde(default)]
    exclude_gpus: OneOrMany<String>,
    #[serde(default)]
    links: Vec<Vec<usize>>,
    trusted: Option<bool>,
    speaks_for: Option<NameList>,
    users: Option<NameList>,
    desk: Option<DeskTable>,
    address: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a card, as { type = \"a100\", vram = \"40G\" }")]
struct CardTable {
    #[serde(rename = "type")]
    kind: String,
    vram: Option<Text<Vram>>,
    count: Option<u32>,
}

/// `{ licence = 2 }`, `"licence:2"` or `["licence:2"]`.
struct GresTable(BTreeMap<String, u32>);

/// What holds for a node that has no table.
impl Default for NodeConfig {
    fn default() -> NodeConfig {
        NodeConfig {
            simulated: None,
            expected: None,
            cpus: None,
            mem: None,
            features: Vec::new(),
            weight: 1,
            gres: BTreeMap::new(),
            exclude_gpus: CardList::default(),
            speaks_for: SpeaksFor::Users(Vec::new()),
            trusted: false,
            users: None,
            desk: None,
            address: None,
        }
    }
}

pub(crate) fn is_gpu_type_name(name: &str) -> bool {
    Constraint::is_feature_name(name) && !name.contains(':')
}

pub(super) fn read(
    tables: &Named<NodeTable>,
    source: &Source,
    all_simulated: bool,
) -> Result<BTreeMap<Name, NodeConfig>, ConfigError> {
    let mut nodes = BTreeMap::new();
    let mut cards = 0;
    for (list, table) in in_file_order(tables) {
        let fault = |why: String| source.error(list.span(), why);
        let simulated = all_simulated || table.simulated == Some(true);
        if let Some(gpus) = &table.gpus
            && simulated
            && gpus.get_ref().iter().any(|card| card.vram.is_none())
        {
            return Err(source.error(gpus.span(), "a simulated card needs its `vram`"));
        }
        let read = |list: &Option<NameList>| list.as_ref().map(|list| users(Some(list), source));
        let users = read(&table.users).transpose()?;
        let speaks_for = match read(&table.speaks_for).transpose()? {
            Some(list) if list.iter().any(|name| &**name == SpeaksFor::EVERYONE) => {
                SpeaksFor::Everyone
            }
            None if users.is_none() && table.trusted == Some(true) => SpeaksFor::Everyone,
            list => SpeaksFor::Users(list.or(users.clone()).unwrap_or_default()),
        };
        for name in hostlist::expand(list.get_ref()).map_err(fault)? {
            let node = table.node(&name, simulated).map_err(fault)?;
            let node = NodeConfig { users: users.clone(), speaks_for: speaks_for.clone(), ..node };
            let hardware = node.simulated.as_ref().or(node.expected.as_ref());
            cards += hardware.map_or(0, |hardware| hardware.cards.len());
            if cards > MAX_SIMULATED_CARDS {
                let why = format!("there are more than {MAX_SIMULATED_CARDS} simulated cards");
                return Err(fault(why));
            }
            if nodes.insert(Name::from(&*name), node).is_some() {
                return Err(fault(format!("node {name} is declared twice")));
            }
        }
        if nodes.len() > MAX_NODES {
            return Err(fault(format!("there are more than {MAX_NODES} nodes")));
        }
    }
    Ok(nodes)
}

impl NodeTable {
    fn node(&self, name: &str, simulated: bool) -> Result<NodeConfig, String> {
        if self.cpus == Some(0) {
            return Err(format!("node {name} needs at least one CPU"));
        }
        if let Some(bad) = self.features.0.iter().find(|name| !Constraint::is_feature_name(name)) {
            return Err(format!("`{bad}` cannot name a feature; list them as [\"nvme\", \"ib\"]"));
        }
        if !simulated && !self.links.is_empty() {
            return Err("a real node finds its own links; remove `links`".into());
        }
        let is_described = self.gpus.is_some() || self.cpus.is_some() || self.mem.is_some();
        let hardware = if simulated || is_described { Some(self.hardware(name)?) } else { None };
        let (simulated, expected) = if simulated { (hardware, None) } else { (None, hardware) };
        let card_count = simulated.as_ref().map_or(usize::MAX, |hardware| hardware.cards.len());
        let excluded = self.exclude_gpus.0.iter().map(|card| match card.parse() {
            Ok(CardName::Index(index)) if index as usize >= card_count => Err(card),
            parsed => parsed.map_err(|_| card),
        });
        let names = excluded.collect::<Result<_, _>>().map_err(|bad| {
            format!("`{bad}` in exclude_gpus is no index or UUID of a card of {name}")
        })?;
        if let Some(desk) = &self.desk {
            check_user_name(&desk.user)?;
        }
        Ok(NodeConfig {
            trusted: self.trusted == Some(true),
            desk: self.desk.as_ref().map(|desk| DeskHours {
                user: desk.user.as_str().into(),
                hours: Hours::joined(&desk.hours.0),
            }),
            address: self.address.clone(),
            simulated,
            expected,
            cpus: self.cpus,
            mem: given(self.mem),
            features: self.features.0.clone(),
            weight: self.weight.unwrap_or(1),
            gres: self.gres.as_ref().map(|gres| gres.0.clone()).unwrap_or_default(),
            exclude_gpus: CardList { subject: "exclude_gpus".into(), names },
            ..NodeConfig::default()
        })
    }

    /// Unless it says otherwise, a simulated node has 8 CPUs and 64G for each card.
    fn hardware(&self, node: &str) -> Result<Hardware, String> {
        let mut cards = Vec::new();
        for CardTable { kind, vram, count } in self.gpus.iter().flat_map(Spanned::get_ref) {
            let count = count.unwrap_or(1) as usize;
            if !is_gpu_type_name(kind) {
                let plain = kind.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
                let example = if is_gpu_type_name(&plain) { &plain } else { "rtx3090" };
                return Err(format!("`{kind}` cannot name a GPU type; write it as {example}"));
            }
            if count == 0 || count > MAX_CARDS - cards.len() {
                let why =
                    format!("a `count` is at least 1, and a node has at most {MAX_CARDS} cards");
                return Err(why);
            }
            let vram = given(*vram).map_or(Mib(0), |vram| vram.size);
            for _ in 0..count {
                cards.push(CardInfo::simulated(node, cards.len(), kind, vram));
            }
        }
        let links = || self.links.iter().flatten();
        if links().count() > MAX_LINKED || links().any(|&index| index >= cards.len()) {
            return Err(format!(
                "`links` names up to {MAX_LINKED} cards of {node}, counted from 0"
            ));
        }
        let pci = |index: usize| cards[index].pci.clone();
        let mut distances = Vec::new();
        for group in &self.links {
            for (nth, &one) in group.iter().enumerate() {
                let pairs =
                    group[..nth].iter().map(|&other| (pci(other), pci(one), Distance::Linked));
                distances.extend(pairs);
            }
        }
        let units = cards.len().max(1) as u32;
        Ok(Hardware {
            cpus: self.cpus.unwrap_or(8 * units),
            mem: given(self.mem).unwrap_or(Mib(64 * 1024 * u64::from(units))),
            cards,
            note: None,
            distances,
            enforcement: None,
        })
    }
}

impl<'de> Deserialize<'de> for GresTable {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(GresVisitor)
    }
}

struct GresVisitor;

impl<'de> Visitor<'de> for GresVisitor {
    type Value = GresTable;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("counted resources, as { licence = 2 }")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<GresTable, E> {
        let list: GresList =
            if text.is_empty() { "none" } else { text }.parse().map_err(E::custom)?;
        if list.gpus.is_some() || list.vram.is_some() || list.shards.is_some() {
            return Err(E::custom("cards and their memory belong under `gpus`, not `gres`"));
        }
        Ok(GresTable(list.counts))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<GresTable, A::Error> {
        let mut parts: Vec<String> = Vec::new();
        while let Some(part) = list.next_element()? {
            parts.push(part);
        }
        self.visit_str(&parts.join(","))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<GresTable, A::Error> {
        let mut parts = Vec::new();
        while let Some((name, count)) = table.next_entry::<String, u32>()? {
            parts.push(format!("{name}:{count}"));
        }
        self.visit_str(&parts.join(","))
    }
}

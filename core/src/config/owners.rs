//! The `[[owners]]` tables.

use toml::Spanned;

use super::cards::{CardList, CardName, Pins};
use super::names::{Known, NameList};
use super::partitions::node_names;
use super::value::{SpanText, Text, given};
use super::{ConfigError, Source};
use crate::hardware::{CardInfo, Hardware};
use crate::prelude::*;
use crate::units::{Mib, Span};
use crate::words::counted;

/// What one account owns of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub account: Name,
    pub node: Name,
    pub cards: Owned,
    /// For `cpus` and `mem`, `None` is in proportion to the owned cards.
    pub cpus: Option<u32>,
    pub mem: Option<Mib>,
    /// How long a card stays closed to guests after its owner's job.
    pub keep: Span,
    /// How long a guest's job may run before the owner can preempt it.
    pub guest_min_run: Span,
    /// Where the table is written, as `rota.toml, line 12`.
    pub place: String,
}

/// Which of a node's cards are owned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owned {
    Named(CardList),
    Any(u32),
    WholeNode,
}

/// Some or all of a node's cards, CPUs and MiB of memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct NodeSize {
    pub cards: u64,
    pub cpus: u64,
    pub mem: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an owner, as an [[owners]] table")]
pub(super) struct OwnerTable {
    account: Spanned<String>,
    node: NameList,
    gpus: Option<Spanned<Vec<Text<CardName>>>>,
    count: Option<Spanned<u32>>,
    cpus: Option<u32>,
    mem: Option<Text<Mib>>,
    keep: Option<SpanText>,
    guest_min_run: Option<SpanText>,
}

pub(super) fn read(
    tables: &[OwnerTable],
    accounts: &Known,
    source: &Source,
) -> Result<Vec<Owner>, ConfigError> {
    let mut owners: Vec<Owner> = Vec::new();
    for table in tables {
        let (cards, at) = match (&table.gpus, &table.count) {
            (Some(_), Some(count)) => {
                return Err(source.error(count.span(), "give `gpus` or `count`, not both"));
            }
            (Some(gpus), None) => {
                let names = gpus.get_ref().iter().map(|name| name.0.clone()).collect();
                let subject = table.account.get_ref().as_str().into();
                (Owned::Named(CardList { subject, names }), gpus.span())
            }
            (None, Some(count)) => (Owned::Any(*count.get_ref()), count.span()),
            (None, None) => (Owned::WholeNode, table.node.span()),
        };
        for node in node_names(&table.node, source)? {
            let owner = Owner {
                account: accounts.one(&table.account)?,
                node,
                cards: cards.clone(),
                cpus: table.cpus,
                mem: given(table.mem),
                keep: table.keep.map_or(Span::ZERO, SpanText::span),
                guest_min_run: table.guest_min_run.map_or(Span::ZERO, SpanText::span),
                place: source.place(at.clone()),
            };
            if let Some(why) = owners.iter().find_map(|earlier| owner.clash_with(earlier)) {
                return Err(source.error(at, why));
            }
            owners.push(owner);
        }
    }
    Ok(owners)
}

impl Owner {
    fn clash_with(&self, earlier: &Owner) -> Option<String> {
        let Owner { account: first, node, place, .. } = earlier;
        let second = &self.account;
        match (&self.cards, &earlier.cards) {
            _ if self.node != earlier.node => None,
            _ if second == first => Some(format!(
                "{first} has an entry for {node} already ({place}); list all its cards there"
            )),
            (Owned::Named(these), Owned::Named(those)) => {
                let card = these.names.intersection(&those.names).next()?;
                Some(format!("card {node}:{card} has two owners: {first} ({place}) and {second}"))
            }
            (Owned::WholeNode, _) | (_, Owned::WholeNode) => Some(format!(
                "{node} has two owners, and one owns all of it: {first} ({place}) and {second}"
            )),
            _ => None,
        }
    }

    pub fn card_list(&self) -> Option<&CardList> {
        if let Owned::Named(list) = &self.cards { Some(list) } else { None }
    }

    /// The same owner, with its cards given by their present indices.
    pub fn resolved(&self, cards: &[CardInfo], pins: Option<&Pins>) -> Owner {
        let named = self.card_list().map(|list| Owned::Named(list.resolved(cards, pins)));
        Owner { cards: named.unwrap_or_else(|| self.cards.clone()), ..self.clone() }
    }

    /// Whether the owner owns this very card.
    pub fn names(&self, index: u32) -> bool {
        match &self.cards {
            Owned::Named(list) => list.names.contains(&CardName::Index(index)),
            Owned::Any(_) => false,
            Owned::WholeNode => true,
        }
    }

    /// How much the owner owns of a node of the size `whole`.
    pub fn owned_size(&self, whole: NodeSize) -> NodeSize {
        let cards = match &self.cards {
            Owned::Named(list) => list.names.len() as u64,
            Owned::Any(count) => u64::from(*count),
            Owned::WholeNode => whole.cards,
        };
        let share = |of: u64| match self.cards {
            Owned::WholeNode => of,
            _ => of.saturating_mul(cards.min(whole.cards)) / whole.cards.max(1),
        };
        let cpus = self.cpus.map_or(share(whole.cpus).max(cards.min(1)), u64::from);
        NodeSize { cards, cpus, mem: self.mem.map_or(share(whole.mem), |mem| mem.0) }
    }
}

/// Checks that the node has all that its owners own.
pub(super) fn check<'a>(
    owners: impl Iterator<Item = &'a Owner>,
    hardware: &Hardware,
) -> Result<(), ConfigError> {
    let cards = hardware.cards.len() as u64;
    let whole = NodeSize { cards, cpus: hardware.cpus.into(), mem: hardware.mem.0 };
    let mut owned = NodeSize::default();
    let owners: Vec<Owner> = owners.map(|owner| owner.resolved(&hardware.cards, None)).collect();
    for (nth, owner) in owners.iter().enumerate() {
        let fault = |message| Err(ConfigError { place: owner.place.clone(), message });
        let node = &owner.node;
        let cards = counted(whole.cards, "card");
        if let Some(why) = owners[..nth].iter().find_map(|earlier| owner.clash_with(earlier)) {
            return fault(why);
        }
        if let Some(list) = owner.card_list()
            && let Some(index) = list.indices().last().filter(|&at| u64::from(at) >= whole.cards)
        {
            return fault(format!(
                "there is no card {node}:{index}; {node} has {cards}, counted from 0"
            ));
        }
        let own = owner.owned_size(whole);
        owned.cards += own.cards;
        owned.cpus += own.cpus;
        owned.mem += own.mem;
        // Each owner of a card is given at least one CPU, even on a node with fewer.
        let exceeded = if owned.cards > whole.cards {
            cards
        } else if owned.cpus > whole.cpus && owner.cpus.is_some() {
            counted(whole.cpus, "CPU")
        } else if owned.mem > whole.mem {
            format!("{} of memory", hardware.mem)
        } else {
            continue;
        };
        return fault(format!("the owners of {node} own more than its {exceeded}"));
    }
    Ok(())
}

//! The `[[owners]]` tables.

use toml::Spanned;

use super::cards::{CardList, CardName, Pins};
use super::names::{Known, NameList};
use super::partitions::node_names;
use super::value::{Lapse, Text, given};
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
    /// `None` is the cards' share of the node.
    pub cpus: Option<u32>,
    pub mem: Option<Mib>,
    /// How long a card stays closed to guests after its owner's job.
    pub keep: Span,
    pub guest_min_run: Span,
    pub place: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owned {
    Named(CardList),
    Any(u32),
    WholeNode,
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
    keep: Option<Lapse>,
    guest_min_run: Option<Lapse>,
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
                (
                    Owned::Named(CardList {
                        subject: table.account.get_ref().as_str().into(),
                        names,
                    }),
                    gpus.span(),
                )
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
                keep: table.keep.map_or(Span::ZERO, Lapse::span),
                guest_min_run: table.guest_min_run.map_or(Span::ZERO, Lapse::span),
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
        let (node, first, place) = (&self.node, &earlier.account, &earlier.place);
        match (&self.cards, &earlier.cards) {
            _ if self.node != earlier.node => None,
            _ if self.account == earlier.account => Some(format!(
                "{first} has an entry for {node} already ({place}); list all its cards there"
            )),
            (Owned::Named(these), Owned::Named(those)) => {
                let card = these.names.intersection(&those.names).next()?;
                Some(format!(
                    "card {node}:{card} has two owners: {first} ({place}) and {}",
                    self.account
                ))
            }
            (Owned::WholeNode, _) | (_, Owned::WholeNode) => Some(format!(
                "{node} has two owners, and one owns all of it: {first} ({place}) and {}",
                self.account
            )),
            _ => None,
        }
    }

    pub fn card_list(&self) -> Option<&CardList> {
        if let Owned::Named(list) = &self.cards { Some(list) } else { None }
    }

    /// With its cards given by their present indices.
    pub fn resolved(&self, cards: &[CardInfo], pins: Option<&Pins>) -> Owner {
        let named = self.card_list().map(|list| Owned::Named(list.resolved(cards, pins)));
        Owner { cards: named.unwrap_or_else(|| self.cards.clone()), ..self.clone() }
    }

    pub fn names(&self, index: u32) -> bool {
        match &self.cards {
            Owned::Named(list) => list.names.contains(&CardName::Index(index)),
            Owned::Any(_) => false,
            Owned::WholeNode => true,
        }
    }

    /// Its cards, CPUs and memory on a node that has `whole` of each.
    pub fn amounts(&self, whole: [u64; 3]) -> [u64; 3] {
        let cards = match &self.cards {
            Owned::Named(list) => list.names.len() as u64,
            Owned::Any(count) => u64::from(*count),
            Owned::WholeNode => whole[0],
        };
        let share = |of: u64| match self.cards {
            Owned::WholeNode => of,
            _ => of.saturating_mul(cards.min(whole[0])) / whole[0].max(1),
        };
        let cpus = share(whole[1]).max(cards.min(1));
        [cards, self.cpus.map_or(cpus, u64::from), self.mem.map_or(share(whole[2]), |mem| mem.0)]
    }
}

/// Whether the node has all that its owners own.
pub(super) fn check<'a>(
    owners: impl Iterator<Item = &'a Owner>,
    hardware: &Hardware,
) -> Result<(), ConfigError> {
    let whole = [hardware.cards.len() as u64, hardware.cpus.into(), hardware.mem.0];
    let mut owned = [0; 3];
    let owners: Vec<Owner> = owners.map(|owner| owner.resolved(&hardware.cards, None)).collect();
    for (nth, owner) in owners.iter().enumerate() {
        let fault = |message| Err(ConfigError { place: owner.place.clone(), message });
        let (node, cards) = (&owner.node, counted(whole[0], "card"));
        if let Some(why) = owners[..nth].iter().find_map(|earlier| owner.clash_with(earlier)) {
            return fault(why);
        }
        if let Some(list) = owner.card_list()
            && let Some(index) = list.indices().last().filter(|&index| u64::from(index) >= whole[0])
        {
            return fault(format!(
                "there is no card {node}:{index}; {node} has {cards}, counted from 0"
            ));
        }
        owned.iter_mut().zip(owner.amounts(whole)).for_each(|(sum, part)| *sum += part);
        let has = [cards, counted(whole[1], "CPU"), format!("{} of memory", hardware.mem)];
        // Each owner of a card is given at least one CPU, even on a node with fewer.
        let overdrawn =
            |nth: &usize| owned[*nth] > whole[*nth] && (*nth != 1 || owner.cpus.is_some());
        if let Some(nth) = (0..3).find(overdrawn) {
            return fault(format!("the owners of {node} own more than its {}", has[nth]));
        }
    }
    Ok(())
}

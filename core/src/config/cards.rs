//! Cards as `rota.toml` names them.
//!
//! An index changes when an earlier card is pulled. So each node keeps [`Pins`], which say what a
//! list's indices meant when the node first saw that list.

use crate::hardware::CardInfo;
use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CardName {
    Index(u32),
    Uuid(Name),
}

/// The cards of one owner, or a node's `exclude_gpus`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CardList {
    /// The owner's account, or `exclude_gpus`.
    pub subject: Name,
    pub names: BTreeSet<CardName>,
}

/// By [`CardList::key`], the UUID that each index stands for.
pub type Pins = BTreeMap<String, BTreeMap<u32, Name>>;

/// A name in a list, with the UUID that it stands for if that is settled, and its present index.
struct Followed<'a> {
    name: &'a CardName,
    uuid: Option<&'a Name>,
    index: Option<u32>,
}

impl CardList {
    /// The list's key in [`Pins`]. Editing the indices changes the key, so they are pinned anew.
    pub fn key(&self) -> String {
        self.indices().fold(self.subject.to_string(), |key, index| format!("{key} {index}"))
    }

    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.names.iter().filter_map(|name| match name {
            CardName::Index(index) => Some(*index),
            CardName::Uuid(_) => None,
        })
    }

    /// The same cards by their present indices, without those that are gone.
    pub fn resolved(&self, cards: &[CardInfo], pins: Option<&Pins>) -> CardList {
        let found = self.follow(cards, pins).filter_map(|card| card.index);
        CardList { subject: self.subject.clone(), names: found.map(CardName::Index).collect() }
    }

    /// A sentence for each card of the list that has moved or gone.
    pub fn moved_or_gone(
        &self,
        node: &str,
        cards: &[CardInfo],
        pins: Option<&Pins>,
    ) -> Vec<String> {
        let each = self.follow(cards, pins).filter_map(|Followed { name, uuid, index }| {
            let (subject, uuid) = (&self.subject, uuid?);
            let meant = match name {
                CardName::Index(written) if index == Some(*written) => return None,
                CardName::Index(written) => format!("card {written} of {subject} means {uuid}"),
                CardName::Uuid(_) if index.is_some() => return None,
                CardName::Uuid(_) => format!("{subject} has {uuid}"),
            };
            Some(match index {
                Some(index) => format!("in rota.toml, {meant}, which is now {node}:{index}"),
                None => format!("in rota.toml, {meant}, which {node} does not have"),
            })
        });
        each.collect()
    }

    fn follow<'a>(
        &'a self,
        cards: &'a [CardInfo],
        pins: Option<&'a Pins>,
    ) -> impl Iterator<Item = Followed<'a>> {
        let pinned = pins.filter(|pins| !pins.is_empty()).and_then(|pins| pins.get(&self.key()));
        self.names.iter().map(move |name| {
            let uuid = match name {
                CardName::Uuid(uuid) => uuid,
                CardName::Index(index) => match pinned.and_then(|pinned| pinned.get(index)) {
                    Some(uuid) => uuid,
                    None => return Followed { name, uuid: None, index: Some(*index) },
                },
            };
            let at = cards.iter().position(|card| card.uuid.eq_ignore_ascii_case(uuid));
            Followed { name, uuid: Some(uuid), index: at.map(|at| at as u32) }
        })
    }
}

impl FromStr for CardName {
    type Err = String;

    fn from_str(text: &str) -> Result<CardName, String> {
        match text.parse() {
            Ok(index) => Ok(CardName::Index(index)),
            Err(_) if text.starts_with("GPU-") || text.starts_with("MIG-") => {
                Ok(CardName::Uuid(text.into()))
            }
            Err(_) => {
                Err(format!("`{text}` is no index or UUID of a card; `rota gpus --json` has both"))
            }
        }
    }
}

impl Display for CardName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            CardName::Index(index) => index.fmt(f),
            CardName::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

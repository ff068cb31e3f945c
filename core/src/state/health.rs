//! What is wrong with each node and card, for alerts.

use super::State;
use crate::cluster::{Node, Presence};
use crate::hardware::{CardInfo, OutsideProcess};
use crate::prelude::*;
use crate::units::Time;

pub struct NodeHealth<'a> {
    pub name: &'a Name,
    pub is_up: bool,
    pub silent_since: Option<Time>,
    pub has_reported: bool,
    pub is_in_maintenance: bool,
    /// Why the node has drained itself. An admin's drain is no fault.
    pub fault: Option<&'a str>,
    pub jobs: usize,
    /// These are known only while the node is up.
    pub cards: Vec<CardHealth<'a>>,
}

pub struct CardHealth<'a> {
    /// As `ws1:0`.
    pub id: String,
    pub info: &'a CardInfo,
    /// Why the card is unhealthy.
    pub trouble: Option<&'a str>,
    pub intruders: Vec<&'a OutsideProcess>,
}

impl State {
    pub fn health(&self, now: Time) -> impl Iterator<Item = NodeHealth<'_>> {
        self.cluster().nodes.iter().map(move |node| NodeHealth {
            name: &node.name,
            is_up: matches!(node.presence, Presence::Up(_)),
            silent_since: match node.presence {
                Presence::Silent(since) => Some(since),
                _ => None,
            },
            has_reported: node.enforcement.is_some(),
            is_in_maintenance: node.windows.iter().any(|at| (at.from..at.until).contains(&now)),
            fault: node.drain.as_ref().filter(|drain| drain.by.is_none()).map(|it| &*it.reason),
            jobs: node.holdings.len(),
            cards: (0..node.cards.len()).map(|at| card_health(node, at)).collect(),
        })
    }
}

fn card_health(node: &Node, at: usize) -> CardHealth<'_> {
    let card = &node.cards[at];
    CardHealth {
        id: node.card_id(card),
        info: &card.info,
        trouble: if card.outside.is_empty() { card.set_aside.as_deref() } else { None },
        intruders: intruders(node, at).collect(),
    }
}

/// The outside processes on a card that cannot belong to a job which holds it. A job's container is
/// no descendant of it, and runs as root or as the job's user.
pub(super) fn intruders(node: &Node, at: usize) -> impl Iterator<Item = &OutsideProcess> {
    let may_be_holders = move |user: &Name| {
        node.holders(at).any(|held| &**user == "root" || *user == held.spec.user)
    };
    let outside = node.cards[at].outside.iter();
    outside.filter(move |one| one.job.is_some() || !one.user.as_ref().is_some_and(may_be_holders))
}

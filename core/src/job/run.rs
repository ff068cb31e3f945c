//! Where a job runs, or is about to.

use super::JobState;
use crate::command::Finish;
use crate::prelude::*;
use crate::units::Time;

/// One start of a job. It repeats what an update could change before the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: Time,
    pub account: Name,
    pub partition: Name,
    /// On each node.
    pub cpus: u32,
    /// By rank; never empty. All are held until the last has ended.
    pub parts: Vec<Part>,
    /// A run on several nodes gets this when all are ready, and is launched on none before.
    pub meeting: Option<Meeting>,
    /// It started while an earlier job was waiting for resources.
    pub backfilled: bool,
    pub end: Option<(Time, JobState)>,
}

/// What a job has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub node: Name,
    pub cards: Vec<HeldCard>,
    /// How many of the cards are its own account's, and how many another's.
    pub owned: u32,
    pub borrowed: u32,
    /// Kept only while other parts go on.
    pub finish: Option<Finish>,
}

/// A card's index can change between boots; its UUID cannot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldCard {
    pub index: u32,
    pub uuid: Name,
}

/// Where the other parts reach the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meeting {
    pub address: String,
    pub port: u16,
}

/// What a job has preempted for, and gets as soon as all of it is free.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// It is to some of its account's own share, and so comes before other owners' jobs.
    pub as_owner: bool,
    pub partition: Name,
    pub parts: Vec<Part>,
}

impl Run {
    /// `ws1:0,1`, or `ws1` without cards; `ws1:0 ws2:0` on two nodes.
    pub fn place(&self) -> String {
        let each = self.parts.iter().map(|Part { node, cards, .. }| {
            let cards: Vec<String> = cards.iter().map(|card| card.index.to_string()).collect();
            if cards.is_empty() { node.to_string() } else { format!("{node}:{}", cards.join(",")) }
        });
        each.collect::<Vec<_>>().join(" ")
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.parts.iter().map(|part| &part.node)
    }

    /// The nodes on which it has not ended.
    pub fn busy_nodes(&self) -> impl Iterator<Item = &Name> {
        self.parts.iter().filter(|part| part.finish.is_none()).map(|part| &part.node)
    }

    /// Each card as `ws1:0`.
    pub fn card_ids(&self) -> Vec<String> {
        self.parts
            .iter()
            .flat_map(|part| part.cards.iter().map(|card| format!("{}:{}", part.node, card.index)))
            .collect()
    }

    pub fn gpus(&self) -> u32 {
        self.parts.iter().map(|part| part.cards.len() as u32).sum()
    }

    pub fn owned(&self) -> u32 {
        self.parts.iter().map(|part| part.owned).sum()
    }

    pub fn borrowed(&self) -> u32 {
        self.parts.iter().map(|part| part.borrowed).sum()
    }

    pub fn is_preparing(&self) -> bool {
        self.parts.len() > 1 && self.meeting.is_none()
    }
}

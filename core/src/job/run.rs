//! Where a job runs, or is about to.

use super::{EndFacts, JobState};
use crate::job::Finish;
use crate::prelude::*;
use crate::units::{Mib, Span, Time};

/// Portions of cards are counted in thousandths.
pub const WHOLE_CARD: u64 = 1000;

/// One start of a job. It repeats what an update could change before the next.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub node: Name,
    pub cards: Vec<HeldCard>,
    /// How many of the cards are its own account's, and how many another's.
    pub owned: u32,
    pub borrowed: u32,
    /// If it was started or claimed on its account's share of the node, its place among the jobs that
    /// were. The lowest has the first right to the share. Format version 1 lacks it.
    pub seniority: Option<u32>,
    /// Kept only while other parts go on.
    pub finish: Option<Finish>,
    pub facts: Option<Arc<EndFacts>>,
    /// All its cards, in thousandths; a shared one counts as its fraction.
    pub portion: u32,
    /// What its node measured. While it runs, the stored record lacks this.
    pub reading: Option<Reading>,
}

/// What a job has used of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The mean over its cards and its time. Unknown for a shared card.
    pub gpu_percent: Option<u8>,
    /// On any one card.
    pub peak_vram: Option<Mib>,
    pub peak_mem: Option<Mib>,
    /// For how long none of its cards has done anything for it.
    pub idle: Span,
    /// It has used a card that it was not given.
    pub strayed: bool,
}

/// A card's index can change between boots; its UUID cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldCard {
    pub index: u32,
    pub uuid: Name,
}

/// Where the other parts reach the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meeting {
    pub address: String,
    pub port: u16,
}

/// What a job has preempted for, and gets as soon as all of it is free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// It is to some of its account's own share.
    pub as_owner: bool,
    /// `None` in format version 1.
    pub made: Option<Time>,
    pub partition: Name,
    pub parts: Vec<Part>,
}

impl Part {
    /// One without cards.
    pub(crate) fn on(node: Name) -> Part {
        let (cards, seniority, finish, facts, reading) = (Vec::new(), None, None, None, None);
        Part { node, cards, owned: 0, borrowed: 0, seniority, finish, facts, portion: 0, reading }
    }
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

    /// How many cards' worth it holds.
    pub fn card_equivalents(&self) -> f64 {
        self.parts.iter().map(|part| f64::from(part.portion)).sum::<f64>() / WHOLE_CARD as f64
    }

    /// Of all its nodes together.
    pub fn reading(&self) -> Option<Reading> {
        let all = || self.parts.iter().filter_map(|part| part.reading.as_ref());
        let percents: Vec<usize> =
            all().filter_map(|reading| reading.gpu_percent).map(Into::into).collect();
        all().next().map(|_| Reading {
            gpu_percent: percents
                .iter()
                .sum::<usize>()
                .checked_div(percents.len())
                .map(|mean| mean as u8),
            peak_vram: all().filter_map(|reading| reading.peak_vram).max(),
            peak_mem: all().filter_map(|reading| reading.peak_mem).max(),
            idle: self
                .parts
                .iter()
                .filter(|part| part.finish.is_none())
                .map(|part| part.reading.as_ref().map_or(Span::ZERO, |reading| reading.idle))
                .min()
                .unwrap_or_default(),
            strayed: all().any(|reading| reading.strayed),
        })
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

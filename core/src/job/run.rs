//! Where a job runs, or is about to.

use super::{Consumed, EndFacts, Finish, JobState, Rerun};
use crate::prelude::*;
use crate::units::{Mib, Span, Time};

/// Portions of cards are counted in thousandths.
pub const WHOLE_CARD: u64 = 1000;

/// One start of a job. A run keeps its own copy of what an update could change before the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: Time,
    pub account: Name,
    pub partition: Name,
    /// The CPUs on each node.
    pub cpus: u32,
    /// One for each node, by rank; never empty. All are held until the last has ended.
    pub parts: Vec<Part>,
    /// A run on several nodes gets this when all are ready, and is launched on none before.
    pub meeting: Option<Rendezvous>,
    /// The run started while an earlier job was waiting for resources.
    pub backfilled: bool,
    /// When the run ended, and its outcome.
    pub end: Option<(Time, JobState)>,
    pub exit_code: Option<i32>,
    /// Why the job went back to the queue after this run, if it did. Format version 1 lacks this
    /// field and `exit_code`.
    pub rerun: Option<Rerun>,
}

/// What a run or a claim has of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub node: Name,
    pub cards: Vec<HeldCard>,
    /// How many of the cards the job's own account owns, and how many another account does.
    pub owned: u32,
    pub borrowed: u32,
    /// The job's place among those that were started or claimed on their account's share of the
    /// node. The lowest has the first right to the share. Format version 1 lacks this field.
    pub seniority: Option<u32>,
    /// How the run ended on this node. `finish` and `facts` are kept only while other parts go on.
    pub finish: Option<Finish>,
    pub facts: Option<Arc<EndFacts>>,
    /// All the part's cards, in thousandths; a shared one counts as its fraction.
    pub portion: u32,
    /// What the node measured. The stored record lacks this until the run ends.
    pub reading: Option<Reading>,
}

/// What a job has used of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The mean utilisation over the job's cards and time. Unknown for a shared card.
    pub gpu_percent: Option<u8>,
    /// The most memory used on any one card.
    pub peak_vram: Option<Mib>,
    pub peak_mem: Option<Mib>,
    /// For how long none of the job's cards has done anything for it.
    pub idle: Span,
    /// For how long a job that needs a client has had no step, written no output, and done nothing
    /// with its CPUs or cards.
    pub unused: Span,
    /// The job has used a card that it was not given.
    pub strayed: bool,
    /// What the run's supervisor has counted. A node reports it only when it has changed.
    pub consumed: Option<Arc<Consumed>>,
}

/// A card's index can change between boots; its UUID cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldCard {
    pub index: u32,
    pub uuid: Name,
}

/// The rendezvous address, at which a run's other nodes reach its first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub address: String,
    pub port: u16,
}

/// What a job has preempted for, and gets as soon as all of it is free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The claim is to some of the share that the job's account owns.
    pub as_owner: bool,
    /// When the claim was made; `None` in format version 1.
    pub made: Option<Time>,
    pub partition: Name,
    pub parts: Vec<Part>,
}

impl Part {
    pub fn consumed(&self) -> Option<&Consumed> {
        self.reading.as_ref()?.consumed.as_deref()
    }

    /// A part without cards.
    pub(crate) fn on(node: Name) -> Part {
        Part { node, ..Part::default() }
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

    /// The nodes on which the run has not ended.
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

    /// How many cards' worth the run holds.
    pub fn card_equivalents(&self) -> f64 {
        self.parts.iter().map(|part| f64::from(part.portion)).sum::<f64>() / WHOLE_CARD as f64
    }

    /// The readings of all the run's nodes together, without what each has consumed.
    pub fn reading(&self) -> Option<Reading> {
        let all = || self.parts.iter().filter_map(|part| part.reading.as_ref());
        all().next()?;
        let percents: Vec<usize> =
            all().filter_map(|reading| reading.gpu_percent).map(Into::into).collect();
        let mean = percents.iter().sum::<usize>().checked_div(percents.len());
        let busy = self.parts.iter().filter(|part| part.finish.is_none());
        let idle = busy.map(|part| part.reading.as_ref().map_or(Span::ZERO, |one| one.idle)).min();
        Some(Reading {
            gpu_percent: mean.map(|mean| mean as u8),
            peak_vram: all().filter_map(|reading| reading.peak_vram).max(),
            peak_mem: all().filter_map(|reading| reading.peak_mem).max(),
            idle: idle.unwrap_or_default(),
            unused: all().map(|reading| reading.unused).min().unwrap_or_default(),
            strayed: all().any(|reading| reading.strayed),
            consumed: None,
        })
    }

    pub fn owned(&self) -> u32 {
        self.parts.iter().map(|part| part.owned).sum()
    }

    pub fn borrowed(&self) -> u32 {
        self.parts.iter().map(|part| part.borrowed).sum()
    }

    /// Whether a run on several nodes still waits for all of them to be ready.
    pub fn is_preparing(&self) -> bool {
        self.parts.len() > 1 && self.meeting.is_none()
    }
}

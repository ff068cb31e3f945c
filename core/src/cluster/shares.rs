//! What owners own of a node, and how much of it they are using.

use super::amounts::{CPUS, MEM};
use super::{Holding, Node};
use crate::config::{Accounts, Owner};
use crate::job::JobId;
use crate::prelude::*;

/// One account's part of a node: its `[[owners]]` entry, with the cards by their present indices.
pub(crate) type Share = Owner;

/// What a share owns by amount and not by name: cards, CPUs, and memory in MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OwnedAmounts {
    pub any_cards: i64,
    pub cpus: i64,
    pub mem: i64,
}

/// Which jobs on a node run on their own account's share.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShareUsage {
    /// What those jobs leave of each share, in the order of `Node::shares`.
    pub unused: Vec<OwnedAmounts>,
    pub owner_jobs: BTreeMap<JobId, OwnerJob>,
}

/// A job's use of its own account's share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnerJob {
    /// A position in `Node::shares`.
    pub share: usize,
    /// The job takes more than is owned, so it is a guest for the rest.
    pub overdrawn: bool,
}

impl OwnedAmounts {
    pub fn plus(self, other: OwnedAmounts) -> OwnedAmounts {
        OwnedAmounts {
            any_cards: self.any_cards + other.any_cards,
            cpus: self.cpus + other.cpus,
            mem: self.mem + other.mem,
        }
    }
}

impl ShareUsage {
    /// The jobs that were given a share have it first, in the order in which they were given it.
    /// What they leave goes to the account's other jobs, oldest first. An owner's job on other
    /// people's cards alone is a guest like any other.
    pub fn of<'a>(
        node: &Node,
        holdings: impl Iterator<Item = &'a Holding>,
        accounts: &Accounts,
    ) -> ShareUsage {
        let mut usage = ShareUsage { unused: node.allowances.clone(), owner_jobs: BTreeMap::new() };
        if node.shares.is_empty() {
            return usage;
        }
        let mut holdings: Vec<&Holding> = holdings.collect();
        holdings.sort_by_key(|held| (held.seniority.unwrap_or(u32::MAX), held.start, held.job));
        for (share, left) in usage.unused.iter_mut().enumerate() {
            let owner = &node.shares[share].account;
            for held in holdings.iter().filter(|held| accounts.is_within(&held.spec.account, owner))
            {
                let cards = |owner| {
                    held.cards.iter().filter(|&&card| node.cards[card].owner == owner).count()
                        as i64
                };
                let unnamed = cards(None);
                let (cpus, mem) = (held.take[CPUS], held.take[MEM]);
                let within = cpus <= left.cpus && mem <= left.mem;
                let by_amount =
                    if held.cards.is_empty() { within } else { unnamed > 0 && left.any_cards > 0 };
                if cards(Some(share)) > 0
                    || (by_amount && !usage.owner_jobs.contains_key(&held.job))
                {
                    let overdrawn = !within || (left.any_cards > 0 && unnamed > left.any_cards);
                    usage.owner_jobs.insert(held.job, OwnerJob { share, overdrawn });
                    *left = OwnedAmounts {
                        any_cards: (left.any_cards - unnamed).max(0),
                        cpus: (left.cpus - cpus).max(0),
                        mem: (left.mem - mem).max(0),
                    };
                }
            }
        }
        usage
    }
}

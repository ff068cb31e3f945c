//! What owners own of a node, and how much of it they are using.

use super::amounts::{CPUS, MEM};
use super::{Holding, Node};
use crate::config::{Config, Owner};
use crate::job::{JobId, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};

/// The part of a node that an account owns, or that a booking owns while it is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub holder: Holder,
    /// These two are as in [`Owner`]. A booking has neither.
    pub keep: Span,
    pub guest_min_run: Span,
    /// Where the rules give the share, as `rota.toml, line 12`.
    pub place: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Account(Name),
    /// A position in the rules' bookings, and when the present stretch ends.
    Booking {
        booking: usize,
        until: Time,
    },
}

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

impl Share {
    pub fn of(owner: &Owner) -> Share {
        let Owner { account, keep, guest_min_run, place, .. } = owner.clone();
        Share { holder: Holder::Account(account), keep, guest_min_run, place }
    }

    /// `None` for a booking.
    pub fn account(&self) -> Option<&Name> {
        if let Holder::Account(account) = &self.holder { Some(account) } else { None }
    }

    /// Whether the job is an owner's or a holder's, and so no guest.
    pub fn includes(&self, config: &Config, spec: &Spec) -> bool {
        match self.holder {
            Holder::Account(ref account) => config.accounts.is_within(&spec.account, account),
            Holder::Booking { booking, .. } => config.holds(&config.bookings[booking], spec),
        }
    }

    pub fn lasts_beyond(&self, time: Time) -> bool {
        !matches!(self.holder, Holder::Booking { until, .. } if until <= time)
    }
}

impl OwnedAmounts {
    /// Never below zero.
    pub fn less(self, other: OwnedAmounts) -> OwnedAmounts {
        OwnedAmounts {
            any_cards: (self.any_cards - other.any_cards).max(0),
            cpus: (self.cpus - other.cpus).max(0),
            mem: (self.mem - other.mem).max(0),
        }
    }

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
        config: &Config,
    ) -> ShareUsage {
        let mut usage = ShareUsage { unused: node.allowances.clone(), owner_jobs: BTreeMap::new() };
        if node.shares.is_empty() {
            return usage;
        }
        let mut holdings: Vec<&Holding> = holdings.collect();
        holdings.sort_by_key(|held| (held.seniority.unwrap_or(u32::MAX), held.start, held.job));
        for (share, left) in usage.unused.iter_mut().enumerate() {
            for held in
                holdings.iter().filter(|held| node.shares[share].includes(config, &held.spec))
            {
                let cards = || held.cards.iter().map(|&card| &node.cards[card]);
                let unnamed = cards().filter(|card| card.is_unnamed()).count() as i64;
                let (cpus, mem) = (held.take[CPUS], held.take[MEM]);
                let within = cpus <= left.cpus && mem <= left.mem;
                let by_amount =
                    if held.cards.is_empty() { within } else { unnamed > 0 && left.any_cards > 0 };
                if cards().any(|card| card.owner == Some(share))
                    || (by_amount && !usage.owner_jobs.contains_key(&held.job))
                {
                    let overdrawn = !within || (left.any_cards > 0 && unnamed > left.any_cards);
                    usage.owner_jobs.insert(held.job, OwnerJob { share, overdrawn });
                    *left = left.less(OwnedAmounts { any_cards: unnamed, cpus, mem });
                }
            }
        }
        usage
    }
}

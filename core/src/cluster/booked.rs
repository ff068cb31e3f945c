//! The cards that bookings have been given.

use super::amounts::{CPUS, MEM};
use super::{Holder, Node, OwnedAmounts, Share};
use crate::prelude::*;
use crate::units::{Span, Time};

/// One card of a booking, as its node's record keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BookedCard {
    pub booking: Name,
    pub uuid: Name,
    /// Why the booking moved to this card, if it did.
    pub note: Option<String>,
    /// The booking lacks cards, as was last told.
    pub is_short: bool,
}

impl Node {
    /// The cards of the booking at this position in the rules.
    pub fn cards_booked_by(&self, booking: usize) -> impl Iterator<Item = usize> {
        (0..self.cards.len()).filter(move |&at| self.cards[at].bookings.contains(&booking))
    }

    /// Makes a booking that is in force the owner of its cards here.
    pub(super) fn add_booked_share(&mut self, booking: usize, until: Time, place: &str) {
        let cards = self.cards_booked_by(booking).filter(|&at| self.cards[at].owner.is_none());
        let cards: Vec<usize> = cards.collect();
        if cards.is_empty() {
            return;
        }
        self.allowances.push(self.booked_with(cards.len()));
        for at in cards {
            self.cards[at].owner = Some(self.shares.len());
        }
        let holder = Holder::Booking { booking, until };
        self.shares.push(Share {
            holder,
            keep: Span::ZERO,
            guest_min_run: Span::ZERO,
            place: place.into(),
        });
    }

    /// What no account owns. Its `any_cards` are the most cards that can be booked.
    pub fn unowned(&self) -> OwnedAmounts {
        let is_owned = |share: usize| self.shares[share].account().is_some();
        let unnamed = self.cards.iter().filter(|card| !card.owner.is_some_and(is_owned));
        let mut left = OwnedAmounts {
            any_cards: unnamed.count() as i64,
            cpus: self.installed[CPUS],
            mem: self.installed[MEM],
        };
        for share in (0..self.shares.len()).filter(|&share| is_owned(share)) {
            left = left.less(self.allowances[share]);
        }
        left
    }

    /// The CPUs and memory that go with this many booked cards: their part of what no account
    /// owns, and at least one CPU.
    pub fn booked_with(&self, cards: usize) -> OwnedAmounts {
        let (unowned, cards) = (self.unowned(), cards as i64);
        let part = |whole: i64| whole * cards / unowned.any_cards.max(cards).max(1);
        let cpus = part(unowned.cpus).max(cards.min(unowned.cpus).min(1));
        OwnedAmounts { any_cards: 0, cpus, mem: part(unowned.mem) }
    }
}

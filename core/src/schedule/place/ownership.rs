//! What a job owns of a node, and what it could only borrow.
//!
//! A booking that is in force is a share like an account's. Before then its cards are borrowed by
//! any job that might still have them when it begins.

use super::fit::{Offer, PlacementRequest};
use crate::cluster::{Card, Holder, Node, OwnedAmounts};
use crate::units::{Span, Time};

/// Whose a card is by name, from one job's point of view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    Own,
    /// Nobody's, unless an account that owns cards by their count takes it.
    Unnamed,
    /// Booked only for times that do not concern the job.
    BookedLater,
    Other,
}

impl<'a> PlacementRequest<'a> {
    /// A job with `--booking` owns nothing but that booking.
    pub fn owns(&self, node: &Node, share: usize) -> bool {
        match node.shares[share].holder {
            Holder::Account(ref account) => {
                self.request().booking.is_none() && self.lineage.contains(account)
            }
            Holder::Booking { booking, .. } => self.heeds_bookings && self.uses(booking),
        }
    }

    fn uses(&self, booking: usize) -> bool {
        let booking = &self.config.bookings[booking];
        self.request().booking.as_ref().is_none_or(|named| *named == booking.name)
            && self.config.holds(booking, self.spec)
    }

    /// The job's own shares of the node: its bookings, and then that of its nearest account.
    pub fn shares(&self, node: &Node) -> impl Iterator<Item = usize> + Clone {
        let all = 0..node.shares.len();
        let booked = all.clone().filter(|&share| node.shares[share].account().is_none());
        let owned = self.lineage.iter().filter_map(move |account| {
            all.clone().find(|&share| node.shares[share].account() == Some(account))
        });
        booked.chain(owned).filter(|&share| self.owns(node, share))
    }

    /// `start` is as in [`Offer`].
    pub fn ownership(&self, node: &Node, card: &Card, start: Option<Time>) -> Ownership {
        let is_own = card.owner.map(|share| self.owns(node, share));
        match is_own {
            Some(true) if self.spec.requeueable || card.bookings.is_empty() => Ownership::Own,
            Some(false) if card.bookings.is_empty() => Ownership::Other,
            None if card.bookings.is_empty() => Ownership::Unnamed,
            _ if !self.heeds_bookings => {
                let is_named = self.request().booking.is_some()
                    && card.bookings.iter().any(|&booking| self.uses(booking));
                if is_named { Ownership::Own } else { Ownership::BookedLater }
            }
            Some(false) => Ownership::Other,
            _ if self.runs_into(node, card, start).next().is_some() => Ownership::Other,
            Some(true) => Ownership::Own,
            None => Ownership::BookedLater,
        }
    }

    /// Other people's bookings of the card that may begin before the job ends, each with its start.
    pub fn runs_into(
        &self,
        node: &Node,
        card: &Card,
        start: Option<Time>,
    ) -> impl Iterator<Item = (usize, Time)> {
        let delay = self.delay.unwrap_or_default();
        let limit = self.request().time_limit.map(|limit| Span(limit.0.saturating_add(delay.0)));
        self.bookings_within(node, card, start, limit)
    }

    /// When the first booking begins that the job could be in the way of, if it ran from `now` for
    /// this long, and that booking's position in the rules.
    pub fn first_booking_met(
        &self,
        nodes: &[Node],
        now: Time,
        length: Option<Span>,
    ) -> Option<(Time, usize)> {
        let blind = PlacementRequest { heeds_bookings: false, ..self.clone() };
        let able =
            nodes.iter().filter(|node| node.has_bookings && blind.fits_in(node, &node.installed));
        let met = able.flat_map(|node| {
            node.cards
                .iter()
                .flat_map(move |card| self.bookings_within(node, card, Some(now), length))
        });
        met.map(|(booking, start)| (start, booking)).min()
    }

    /// Without a `start`, every booking of the card counts.
    fn bookings_within(
        &self,
        node: &Node,
        card: &Card,
        start: Option<Time>,
        length: Option<Span>,
    ) -> impl Iterator<Item = (usize, Time)> {
        card.bookings.iter().filter_map(move |&nth| {
            let booking = &self.config.bookings[nth];
            let from = booking.next_start(start.unwrap_or_default(), node.zone)?;
            let is_in_time = start.is_some_and(|start| start.after_limit(length) <= from);
            (!is_in_time && !self.config.holds(booking, self.spec)).then_some((nth, from))
        })
    }

    /// Whether the job could keep a holder waiting for this card for longer than the grace. Nobody
    /// can preempt a job with `--no-requeue`, nor one that waits on its claim.
    pub fn would_block(&self, node: &Node, card: &Card, start: Option<Time>) -> bool {
        if card.bookings.is_empty() || !self.heeds_bookings {
            false
        } else if !self.spec.requeueable {
            self.runs_into(node, card, start).next().is_some()
        } else {
            self.delay.is_some()
                && self.bookings_within(node, card, start, self.delay).next().is_some()
        }
    }

    /// What the job finds unused of the amounts that go with shares.
    pub(super) fn allowances(&self, Offer { node, unused, start, .. }: Offer) -> Allowances {
        let mut found = Allowances::default();
        for (share, &unused) in unused.iter().enumerate() {
            let is_booking = node.shares[share].account().is_none();
            if self.owns(node, share) {
                found.own = found.own.plus(unused);
            } else if self.heeds_bookings || !is_booking {
                found.lent = found.lent.plus(unused);
                if !self.may_borrow || (is_booking && self.delay.is_some()) {
                    found.barred = found.barred.plus(unused);
                }
            }
        }
        if node.has_bookings && (self.delay.is_some() || !self.spec.requeueable) {
            let blocked = || node.cards.iter().filter(|card| self.would_block(node, card, start));
            let unshared = blocked().filter(|card| card.owner.is_none()).count();
            let own = blocked().filter(|card| card.owner.is_some_and(|at| self.owns(node, at)));
            let own = own.count();
            found.barred = found.barred.plus(node.booked_with(unshared + own));
            found.own = found.own.less(node.booked_with(own));
        }
        found
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Allowances {
    pub own: OwnedAmounts,
    /// Other people's.
    pub lent: OwnedAmounts,
    /// What the job must leave to other people.
    pub barred: OwnedAmounts,
}

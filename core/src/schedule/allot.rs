//! Which cards each booking gets.
//!
//! A booking has the same cards for all of its term, so two bookings share a card only if they are
//! never in force together. It keeps a card for as long as that card can serve it. If one cannot,
//! it moves to another; and if there is no other it keeps the card, which may yet come back.

use core::cmp::Reverse;
use core::ops::RangeInclusive;

use super::Inputs;
use crate::cluster::amounts::{CPUS, MEM};
use crate::cluster::{Holding, Node, Presence, ShareUsage, Window};
use crate::config::{Booking, Term, Zone, is_group};
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::units::{Span, Time};

/// The most starts that are tried for a booking that has been refused.
const MAX_STARTS: usize = 400;

/// The positions of a node, and of a card on it.
pub(crate) type CardAt = (usize, usize);

/// Why a booking cannot have a card that suits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Conflict<'a> {
    /// A position in the rules' bookings.
    Booking(usize),
    /// An account owns the card, or needs it for the count that it owns.
    Owner(&'a Name),
    Maintenance(&'a Window),
    Desk(&'a Name),
    /// The node's `users` leaves this holder out.
    NotListed(&'a Name),
    NodeAway,
    Unfit,
    /// A job that may still run then has the card, or the CPUs or memory that go with it.
    Job(JobId),
    /// A job that has preempted others is about to start on the node.
    Claim(JobId),
}

/// The cards of every booking that has not ended.
#[derive(Clone)]
pub(crate) struct Allotment<'a> {
    pub inputs: Inputs<'a>,
    pub now: Time,
    pub zone: Zone,
    /// The server has just started, so a node that has not spoken may well be there.
    is_starting: bool,
    /// By position in the rules' bookings.
    pub cards: BTreeMap<usize, Vec<CardAt>>,
    /// The same by card, with the [bounds](Term::bounds) of each booking's term.
    bookings: BTreeMap<CardAt, Vec<(usize, Bounds)>>,
}

type Bounds = (Time, Time);

impl<'a> Allotment<'a> {
    fn empty(inputs: Inputs<'a>, now: Time, zone: Zone, is_starting: bool) -> Allotment<'a> {
        let (cards, bookings) = Default::default();
        Allotment { inputs, now, zone, is_starting, cards, bookings }
    }

    /// The cards that the bookings have, with none given or moved.
    pub fn present(inputs: Inputs<'a>, now: Time, zone: Zone, is_starting: bool) -> Allotment<'a> {
        let mut present = Allotment::empty(inputs, now, zone, is_starting);
        present.cards.extend(inputs.jobs.cluster().bookings.iter().map(|&nth| (nth, Vec::new())));
        for (at, node) in inputs.nodes().iter().enumerate() {
            for (index, card) in node.cards.iter().enumerate() {
                for &nth in &card.bookings {
                    present.give(nth, present.booking(nth), (at, index));
                }
            }
        }
        present
    }

    /// Starts from the cards that the bookings have. Those that are `new`, or changed, come last and
    /// get their cards afresh.
    pub fn of(
        inputs: Inputs<'a>,
        now: Time,
        zone: Zone,
        is_starting: bool,
        new: &BTreeSet<Name>,
    ) -> Allotment<'a> {
        let bookings = &inputs.config.bookings;
        let empty = Allotment::empty(inputs, now, zone, is_starting);
        let start = |nth: usize| bookings[nth].next_start(now, zone);
        let mut live: Vec<usize> =
            (0..bookings.len()).filter(|&nth| start(nth).is_some()).collect();
        let is_new = |nth: usize| new.contains(&bookings[nth].name);
        live.sort_by_key(|&nth| (is_new(nth), start(nth)));
        let kept = empty.clone().keeping(&live, |nth| !is_new(nth));
        if !live.iter().any(|&nth| is_new(nth) && !kept.is_whole(nth)) {
            return kept;
        }
        // Those that have not begun may make room by moving.
        live.sort_by_key(|&nth| (start(nth), Reverse(bookings[nth].gpus)));
        let moved = empty.keeping(&live, |nth| !is_new(nth) && start(nth) == Some(now));
        if live.iter().all(|&nth| moved.is_whole(nth)) { moved } else { kept }
    }

    /// Lets some bookings keep their cards, and then gives each in turn what it lacks.
    fn keeping(mut self, bookings: &[usize], keeps: impl Fn(usize) -> bool) -> Allotment<'a> {
        for &nth in bookings {
            let booking = self.booking(nth);
            self.cards.insert(nth, Vec::new());
            for card in self.present_cards(nth).filter(|_| keeps(nth)) {
                if self.suits(booking, card)
                    && self.rival(booking, card).is_none()
                    && self.cards[&nth].len() < booking.gpus as usize
                {
                    self.give(nth, booking, card);
                }
            }
        }
        for &nth in bookings {
            if !self.is_whole(nth) {
                self.complete(nth, self.booking(nth));
            }
        }
        self
    }

    fn give(&mut self, nth: usize, booking: &Booking, card: CardAt) {
        self.cards.entry(nth).or_default().push(card);
        let bounds = booking.term.bounds(self.now, self.zone).unwrap_or_default();
        self.bookings.entry(card).or_default().push((nth, bounds));
    }

    fn take_cards(&mut self, nth: usize) -> Vec<CardAt> {
        let cards = self.cards.insert(nth, Vec::new()).unwrap_or_default();
        for &card in &cards {
            self.bookings.entry(card).or_default().retain(|&(other, _)| other != nth);
        }
        cards
    }

    pub fn booking(&self, nth: usize) -> &'a Booking {
        &self.inputs.config.bookings[nth]
    }

    /// The cards that the booking had before this allotment.
    pub fn present_cards(&self, nth: usize) -> impl Iterator<Item = CardAt> + use<'a> {
        let nodes = self.inputs.nodes().iter().enumerate();
        nodes.flat_map(move |(at, node)| node.cards_booked_by(nth).map(move |card| (at, card)))
    }

    /// The booking's cards that cannot serve it, each with the reason.
    pub fn lost(&self, nth: usize) -> impl Iterator<Item = (CardAt, Conflict<'a>)> {
        let booking = self.booking(nth);
        let cards = self.cards.get(&nth).into_iter().flatten();
        cards.filter_map(|&card| Some((card, self.why_lost(booking, card)?)))
    }

    /// How many of the booking's cards can serve it.
    pub fn usable(&self, nth: usize) -> usize {
        self.cards.get(&nth).map_or(0, Vec::len) - self.lost(nth).count()
    }

    pub fn is_whole(&self, nth: usize) -> bool {
        self.usable(nth) == self.booking(nth).gpus as usize
    }

    /// Gives the booking what it lacks, on as few nodes as will do. Says whether it has all then.
    fn complete(&mut self, nth: usize, booking: &Booking) -> bool {
        let had = self.take_cards(nth);
        let (mut own, mut lost): (Vec<CardAt>, Vec<CardAt>) =
            had.iter().partition(|&&card| self.why_lost(booking, card).is_none());
        let config = self.inputs.config;
        let wanted = booking.gpus as usize;
        let mut nodes: Vec<usize> = (0..self.inputs.nodes().len()).collect();
        while own.len() < wanted {
            let offers = nodes.iter().map(|&at| (at, self.offer(nth, booking, at, &own)));
            let best = offers.filter(|(_, cards)| !cards.is_empty()).min_by_key(|(at, cards)| {
                let node = &self.inputs.nodes()[*at];
                (
                    !config.default_partition().is_some_and(|usual| usual.has_node(&node.name)),
                    Reverse(cards.len()),
                    own.iter().all(|card| card.0 != *at),
                    // A job without a time limit cannot start on a node that will close.
                    node.desk.is_some() || !node.windows.is_empty(),
                    !node.cards[cards[0]].bookings.contains(&nth),
                    cards.iter().map(|&card| node.cards[card].info.vram).max(),
                )
            });
            let Some((at, cards)) = best else { break };
            own.extend(cards.into_iter().map(|card| (at, card)));
            nodes.retain(|&other| other != at);
        }
        let is_whole = own.len() == wanted;
        lost.truncate(wanted - own.len());
        own.extend(lost);
        own.sort_unstable();
        for card in own {
            self.give(nth, booking, card);
        }
        is_whole
    }

    /// The cards that a node could add to the booking's `own`, the best first.
    fn offer(&self, nth: usize, booking: &Booking, at: usize, own: &[CardAt]) -> Vec<usize> {
        let node = &self.inputs.nodes()[at];
        let is_open = |&card: &usize| {
            !own.contains(&(at, card))
                && self.suits(booking, (at, card))
                && self.conflict(booking, (at, card)).is_none()
        };
        let mut cards: Vec<usize> = (0..node.cards.len()).filter(is_open).collect();
        // Cards that are booked for other times come first, which leaves the rest unencumbered.
        cards.sort_by_key(|&card| {
            let is_busy = node.holders(card).next().is_some();
            let was_own = node.cards[card].bookings.contains(&nth);
            (!was_own, node.cards[card].info.vram, !self.is_booked((at, card)), is_busy)
        });
        let here = || own.iter().filter(|card| card.0 == at);
        let newly_booked = here().filter(|&&card| !self.is_booked(card)).count();
        let mut unbooked_left = self.bookable(at) - newly_booked as i64;
        cards.retain(|&card| {
            unbooked_left -= i64::from(!self.is_booked((at, card)));
            self.is_booked((at, card)) || unbooked_left >= 0
        });
        cards.truncate(booking.gpus as usize - own.len());
        while !cards.is_empty()
            && self.crowding(booking, at, here().count() + cards.len()).is_some()
        {
            cards.pop();
        }
        cards
    }

    fn suits(&self, booking: &Booking, (at, card): CardAt) -> bool {
        let node = &self.inputs.nodes()[at];
        booking.card.allows_node(&node.name) && node.cards[card].info.suits(&booking.card)
    }

    /// The lab's cards that suit the booking.
    pub fn suitable(&self, booking: &Booking) -> impl Iterator<Item = CardAt> {
        let nodes = self.inputs.nodes().iter().enumerate();
        let all = nodes.flat_map(|(at, node)| (0..node.cards.len()).map(move |card| (at, card)));
        all.filter(|&card| self.suits(booking, card))
    }

    fn is_booked(&self, card: CardAt) -> bool {
        self.bookings.get(&card).is_some_and(|all| !all.is_empty())
    }

    /// How many more of the node's cards may be booked. Those who own cards by their count need
    /// that many which never are.
    fn bookable(&self, at: usize) -> i64 {
        let node = &self.inputs.nodes()[at];
        let booked = (0..node.cards.len()).filter(|&card| self.is_booked((at, card)));
        node.unowned().any_cards - booked.count() as i64
    }

    /// The other bookings that are ever in force together with this one, each with those of these
    /// cards that it has.
    fn concurrent(&self, booking: &Booking, cards: RangeInclusive<CardAt>) -> Vec<(usize, CardAt)> {
        let (from, until) = booking.term.bounds(self.now, self.zone).unwrap_or_default();
        let mut found = Vec::new();
        for (&card, others) in self.bookings.range(cards) {
            for &(nth, (begins, ends)) in others {
                if begins < until
                    && from < ends
                    && self.booking(nth).name != booking.name
                    && self.booking(nth).term.meets(&booking.term, self.now, self.zone)
                {
                    found.push((nth, card));
                }
            }
        }
        found.sort_unstable();
        found
    }

    /// Why the booking cannot be given a card that it does not have.
    pub fn conflict(&self, booking: &Booking, card: CardAt) -> Option<Conflict<'a>> {
        let mut holders = self.inputs.nodes()[card.0].holders(card.1);
        let job = holders.find(|held| self.is_in_the_way(booking, held));
        let is_absent = !matches!(self.inputs.nodes()[card.0].presence, Presence::Up(_));
        (self.rival(booking, card).or_else(|| self.why_lost(booking, card)))
            .or(is_absent.then_some(Conflict::NodeAway))
            .or(job.map(|held| Conflict::Job(held.job)))
            .or_else(|| self.claimant(booking, card))
            .or_else(|| self.crowding(booking, card.0, 1))
    }

    /// Someone else who has a right to the card.
    fn rival(&self, booking: &Booking, (at, card): CardAt) -> Option<Conflict<'a>> {
        let node = &self.inputs.nodes()[at];
        let by_name = node.cards[card].owner.and_then(|share| node.shares[share].account());
        let is_needed = !self.is_booked((at, card)) && self.bookable(at) <= 0;
        let by_count = (node.shares.iter().zip(&node.allowances))
            .find(|(_, owned)| is_needed && owned.any_cards > 0)
            .and_then(|(share, _)| share.account());
        // Owners can also leave no CPU for the card.
        let of_cpus = node.shares.iter().find(|_| node.unowned().cpus == 0);
        let owner = by_name.or(by_count).or(of_cpus.and_then(|share| share.account()));
        let others = self.concurrent(booking, (at, card)..=(at, card));
        owner.map(Conflict::Owner).or(others.first().map(|&(nth, _)| Conflict::Booking(nth)))
    }

    /// Why the card could not serve the booking, even if the booking had it.
    fn why_lost(&self, booking: &Booking, (at, card): CardAt) -> Option<Conflict<'a>> {
        let node: &'a Node = &self.inputs.nodes()[at];
        let meets = |term: Term| term.meets(&booking.term, self.now, self.zone);
        let is_absent = !matches!(node.presence, Presence::Up(_));
        if node.drain.is_some() || (is_absent && !self.is_starting) {
            return Some(Conflict::NodeAway);
        }
        // An outside process will most likely have gone by a later start.
        let is_in_force = booking.next_start(self.now, self.zone) == Some(self.now);
        if node.cards[card].set_aside.is_some()
            && (is_in_force || node.cards[card].outside.is_empty())
        {
            return Some(Conflict::Unfit);
        }
        if let Some(window) = node.windows.iter().find(|it| meets(Term::between(it.from, it.until)))
        {
            return Some(Conflict::Maintenance(window));
        }
        if let Some(desk) = &node.desk
            && (booking.account.is_some() || booking.users != [desk.user.clone()])
            && meets(Term::weekly(&desk.hours))
        {
            return Some(Conflict::Desk(&desk.user));
        }
        if let Some(listed) = &node.users {
            let nth = self.inputs.config.booking_named(&booking.name)?;
            let mut holders = self.booking(nth).users.iter();
            let is_left_out =
                |user: &&Name| !is_group(user) && listed.iter().all(|it| **it != ***user);
            if let Some(user) = holders.find(is_left_out) {
                return Some(Conflict::NotListed(user));
            }
        }
        let stays = |held: &&Holding| !held.spec.requeueable && self.is_in_the_way(booking, held);
        node.holders(card).find(stays).map(|held| Conflict::Job(held.job))
    }

    /// A job that waits on a claim to the node. Nobody can preempt it until it has started, and it
    /// has not been told of the booking.
    fn claimant(&self, booking: &Booking, (at, card): CardAt) -> Option<Conflict<'a>> {
        let (config, node) = (self.inputs.config, &self.inputs.nodes()[at]);
        let (begins, ready) = (booking.next_start(self.now, self.zone)?, self.after_grace());
        let is_in_the_way = |job: &&Job| {
            let mut parts = job.claim.iter().flat_map(|claim| &claim.parts);
            let Some(part) = parts.find(|part| part.node == node.name) else { return false };
            let has_card = part.cards.iter().any(|held| held.uuid == node.cards[card].info.uuid);
            let stays = !job.spec.requeueable || (has_card && !booking.preempts);
            let end = if stays { ready.after_limit(job.request().time_limit) } else { ready };
            begins < end && !config.holds(booking, &job.spec)
        };
        self.inputs.jobs.claimants().find(is_in_the_way).map(|job| Conflict::Claim(job.id))
    }

    fn after_grace(&self) -> Time {
        self.now + self.inputs.config.scheduler.grace + Span(1)
    }

    /// Whether a running job may last into the booking, and is not to be preempted for it. A job
    /// that borrows was told that it might be.
    fn is_in_the_way(&self, booking: &Booking, held: &Holding) -> bool {
        let gives_way = held.spec.requeueable && (booking.preempts || held.borrowed > 0);
        !gives_way
            && held.stopped.is_none()
            && !self.inputs.config.holds(booking, &held.spec)
            && booking.next_start(self.now, self.zone).is_some_and(|start| start < held.end)
    }

    /// Another booking or the largest of the jobs in the way, if they leave too few CPUs or too little
    /// memory for this many of the node's cards.
    fn crowding(&self, booking: &Booking, at: usize, cards: usize) -> Option<Conflict<'a>> {
        let node = &self.inputs.nodes()[at];
        let others = self.concurrent(booking, (at, 0)..=(at, usize::MAX));
        // Two of the others may have the same card at different times.
        let mut counted = BTreeSet::new();
        let mut spare = node.unowned();
        for theirs in others.chunk_by(|a, b| a.0 == b.0) {
            let count = theirs.iter().filter(|(_, card)| counted.insert(card)).count();
            spare = spare.less(node.booked_with(count));
        }
        let needed = node.booked_with(cards);
        if spare.cpus < needed.cpus {
            return others.first().map(|&(nth, _)| Conflict::Booking(nth));
        }
        spare = spare.less(needed);
        let mut staying: Vec<&Holding> =
            node.holdings.values().filter(|held| self.is_in_the_way(booking, held)).collect();
        if staying.is_empty() {
            return None;
        }
        let usage = ShareUsage::of(node, node.holdings.values(), self.inputs.config);
        staying.retain(|held| {
            let as_owner = usage.owner_jobs.get(&held.job);
            as_owner.is_none_or(|job| job.overdrawn || node.shares[job.share].account().is_none())
        });
        let short = [(CPUS, spare.cpus), (MEM, spare.mem)]
            .into_iter()
            .find(|&(slot, spare)| staying.iter().map(|held| held.take[slot]).sum::<i64>() > spare);
        let (slot, _) = short?;
        staying.iter().max_by_key(|held| held.take[slot]).map(|held| Conflict::Job(held.job))
    }

    /// What keeps each further card from a booking that is short of some.
    pub fn conflicts(&self, nth: usize) -> Vec<(CardAt, Conflict<'a>)> {
        let booking = self.booking(nth);
        let own = &self.cards[&nth];
        let others = self.suitable(booking).filter(|card| !own.contains(card));
        let each = others.filter_map(|card| {
            let with_it = own.iter().filter(|other| other.0 == card.0).count() + 1;
            let conflict = self.conflict(booking, card);
            Some((card, conflict.or_else(|| self.crowding(booking, card.0, with_it))?))
        });
        self.lost(nth).chain(each).collect()
    }

    /// The first later start at which the booking would get all its cards. Only the end of something
    /// else can make room.
    pub fn earliest_start(&self, nth: usize) -> Option<Time> {
        const MINUTE: u64 = 60_000;
        let booking = self.booking(nth);
        let asked = booking.next_start(self.now, self.zone)?;
        let ends_of = |term: &Term| -> Vec<Time> {
            term.stretches(asked, self.zone).take(MAX_STARTS / 8).map(|(_, end)| end).collect()
        };
        let mut ends = BTreeSet::from([self.after_grace()]);
        for &other in self.cards.keys().filter(|&&other| other != nth) {
            ends.extend(ends_of(&self.booking(other).term));
        }
        for node in self.inputs.nodes() {
            ends.extend(node.windows.iter().map(|window| window.until));
            ends.extend(node.holdings.values().map(|held| held.end));
            ends.extend(node.desk.iter().flat_map(|desk| ends_of(&Term::weekly(&desk.hours))));
        }
        let later = ends.into_iter().filter(|&end| asked < end && end < self.now + Span::MAX);
        let mut trial = self.clone();
        later.take(MAX_STARTS).find_map(|end| {
            let term = booking.term.beginning_at(Time(end.0.next_multiple_of(MINUTE)));
            let put_off = Booking { term, ..booking.clone() };
            let start = put_off.next_start(self.now, self.zone)?;
            trial.take_cards(nth);
            trial.complete(nth, &put_off).then_some(start)
        })
    }
}

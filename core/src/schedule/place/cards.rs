//! Which of a node's cards a job gets.

use core::cmp::Reverse;

use super::fit::{Misfit, Offer, PlacementRequest};
use super::ownership::Ownership;
use crate::cluster::Node;
use crate::config::Placement;
use crate::hardware::Distance;
use crate::prelude::*;

/// How far a set's cards lie apart at most and in all, and how near it lies to the free cards that
/// it leaves. The least is best.
type Spread = (Distance, u32, u32);

impl<'a> PlacementRequest<'a> {
    pub fn choose_cards(&self, offer: Offer, most_unnamed: i64) -> Result<Vec<usize>, Misfit<'a>> {
        let node = offer.node;
        let by_size = node.smallest_first.iter().copied();
        let preferred = match self.strategy {
            _ if self.request().gpus == 0 => return Ok(Vec::new()),
            Placement::FirstFit => self.pick(offer, most_unnamed, 0..node.cards.len()),
            _ if node.shares.is_empty() && !node.has_bookings => {
                self.pick(offer, most_unnamed, by_size.clone())
            }
            _ => {
                let own = self.shares(node).flat_map(|share| {
                    by_size.clone().filter(move |&at| node.cards[at].owner == Some(share))
                });
                let whose = |at: usize| self.ownership(node, &node.cards[at], offer.start);
                let own = own.filter(|&at| whose(at) == Ownership::Own);
                let nobodys = by_size.clone().filter(|&at| match whose(at) {
                    Ownership::Unnamed | Ownership::BookedLater => true,
                    Ownership::Own => !self.heeds_bookings && !node.cards[at].bookings.is_empty(),
                    Ownership::Other => false,
                });
                let rest =
                    nobodys.chain(by_size.clone().filter(|&at| whose(at) == Ownership::Other));
                self.pick(offer, most_unnamed, own.chain(rest))
            }
        };
        // The preferred cards may use up a limit on GPU memory that smaller ones would not.
        let mut cards = match preferred {
            Err(_) if !self.caps.is_empty() => self.pick(offer, most_unnamed, by_size)?,
            preferred => preferred?,
        };
        if node.has_topology() && offer.taken.is_some() && self.strategy != Placement::FirstFit {
            cards = self.best_connected(offer, cards);
        }
        cards.sort_unstable();
        Ok(cards)
    }

    /// Picks cards that are all from one maker. A shared job takes the fullest open cards first.
    fn pick(
        &self,
        offer: Offer,
        most_unnamed: i64,
        order: impl Iterator<Item = usize> + Clone,
    ) -> Result<Vec<usize>, Misfit<'a>> {
        let cards = &offer.node.cards;
        let mut fullest_first = Vec::new();
        if self.request().share {
            fullest_first.extend(order.clone().filter(|&at| offer.node.shared(offer.room, at) > 0));
            fullest_first.sort_by_key(|&at| {
                cards[at].shareable.0 as i64 - offer.node.shared(offer.room, at)
            });
        }
        let order =
            fullest_first.iter().copied().chain(order.filter(|at| !fullest_first.contains(at)));
        if self.gpus() == 1 || cards.iter().all(|card| card.info.vendor == cards[0].info.vendor) {
            return self.pick_in_order(offer, most_unnamed, order);
        }
        let each = order.clone().map(|first| {
            let alike =
                order.clone().filter(|&at| cards[at].info.vendor == cards[first].info.vendor);
            self.pick_in_order(offer, most_unnamed, alike)
        });
        each.min_by_key(|found| found.as_ref().err().copied().map(Reverse))
            .unwrap_or(Err(Misfit::Gpus(0)))
    }

    /// Takes each card that the job may have, in the order given, until there are enough.
    fn pick_in_order(
        &self,
        offer: Offer,
        mut unnamed_left: i64,
        order: impl Iterator<Item = usize>,
    ) -> Result<Vec<usize>, Misfit<'a>> {
        let Offer { node, room, .. } = offer;
        let request = self.request();
        let mut chosen: Vec<usize> = Vec::new();
        for at in order.filter(|&at| self.is_available(offer, at)) {
            let card = &node.cards[at];
            let is_open = node.shared(room, at) > 0;
            let ownership = self.ownership(node, card, offer.start);
            // An owner of any card may make an open one its own, beside the guests on it.
            let is_within_share = || {
                let unnamed = chosen.iter().filter(|&&other| node.cards[other].is_unnamed());
                (unnamed.count() as i64) < self.allowances(offer).own.any_cards
            };
            let permitted = match ownership {
                Ownership::Own => true,
                Ownership::Unnamed if unnamed_left > 0 => true,
                Ownership::Unnamed => {
                    is_open && ((self.may_borrow && !self.own_only) || is_within_share())
                }
                Ownership::BookedLater => !self.own_only,
                Ownership::Other => {
                    self.may_borrow && !self.own_only && !self.would_block(node, card, offer.start)
                }
            };
            let opened = chosen.iter().filter(|&&other| {
                node.cards[other].class == card.class && node.shared(room, other) <= 0
            });
            let in_stock =
                || opened.count() as i64 + i64::from(!is_open) <= node.free_cards(room, card.class);
            let cards = || chosen.iter().chain([&at]).map(|&other| &node.cards[other].info);
            if permitted
                && card.info.suits(request)
                && in_stock()
                && self.caps.iter().all(|cap| cap.allows(cards()))
            {
                unnamed_left -= i64::from(ownership == Ownership::Unnamed && !is_open);
                chosen.push(at);
                if chosen.len() == self.gpus() as usize {
                    return Ok(chosen);
                }
            }
        }
        Err(Misfit::Gpus(chosen.len() as i64))
    }

    fn is_available(&self, Offer { node, room, taken, start, .. }: Offer, at: usize) -> bool {
        let card = &node.cards[at];
        let used = node.shared(room, at);
        let size = if start.is_some() { card.shareable } else { card.info.vram };
        let slice = self.request().slice();
        let has_room = slice.map_or(used <= 0, |slice| used + slice.0 as i64 <= size.0 as i64);
        let is_too_full = start.is_some() && card.too_little_for(self.request()).is_some();
        has_room
            && !is_too_full
            && taken.is_none_or(|taken| !taken[at] && !self.barred.contains(&&card.info.uuid))
    }

    /// Exchanges the cards for better connected ones of the same classes, so nothing that was
    /// counted changes. Starting from each card in turn, a set grows by the nearest card until it
    /// is full.
    fn best_connected(&self, offer: Offer, cards: Vec<usize>) -> Vec<usize> {
        let node = offer.node;
        if cards.iter().any(|&at| node.shared(offer.room, at) > 0) {
            return cards;
        }
        let free: Vec<usize> = (0..node.cards.len())
            .filter(|&at| node.shared(offer.room, at) <= 0 && self.is_available(offer, at))
            .collect();
        let count = |set: &[usize], like: usize| {
            set.iter().filter(|&&at| node.cards[at].class == node.cards[like].class).count()
        };
        let grown = free.iter().filter(|&&first| count(&cards, first) > 0).filter_map(|&first| {
            let mut set = vec![first];
            while set.len() < cards.len() {
                let is_option =
                    |&&at: &&usize| !set.contains(&at) && count(&set, at) < count(&cards, at);
                let with = |&&at: &&usize| spread(node, &[&set[..], &[at]].concat(), &free);
                set.push(*free.iter().filter(is_option).min_by_key(with)?);
            }
            Some(set)
        });
        grown.min_by_key(|set| spread(node, set, &free)).unwrap_or(cards)
    }

    /// For comparing nodes: how far the job's cards lie apart, or for one card, whether it parts a
    /// linked pair.
    pub fn looseness(&self, offer: Offer, cards: &[usize]) -> i64 {
        let node = offer.node;
        let is_partner = |one, other| {
            node.distance(one, other) == Distance::Linked && self.is_available(offer, other)
        };
        match cards {
            [] => 0,
            &[one] => (0..node.cards.len()).any(|other| is_partner(one, other)).into(),
            _ if node.has_topology() => spread(node, cards, &[]).0 as i64,
            _ => Distance::Far as i64,
        }
    }
}

fn spread(node: &Node, set: &[usize], free: &[usize]) -> Spread {
    let distances =
        |one: usize, nth| set[..nth].iter().map(move |&other| node.distance(one, other));
    let within = || set.iter().enumerate().flat_map(|(nth, &one)| distances(one, nth));
    let left = || free.iter().filter(|other| !set.contains(other));
    let across = set.iter().flat_map(|&one| left().map(move |&other| node.distance(one, other)));
    // One link outweighs any number of lesser ties.
    let nearness = across.map(|distance| 16u32.pow(Distance::Far as u32 - distance as u32) - 1);
    let farthest = within().max().unwrap_or(Distance::Linked);
    (farthest, within().map(|distance| distance as u32).sum(), nearness.sum())
}

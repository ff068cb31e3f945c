//! Counting a node's cards, whole and shared.
//!
//! Whole cards are counted by class, so that a plan need not say which it means. Once any job
//! shares, [`Amounts`] also has a slot for each card, with the memory that shared jobs hold of it as
//! a negative number. A card with anything in its slot is open, and so is one fewer of its class.
//! That way every job's take can still be added and taken away by itself.

use super::Node;
use super::amounts::{Amounts, CPUS, FIRST_GRES, MEM};
use crate::job::Request;

impl Node {
    /// What a request takes of this node when it is given these cards.
    pub fn take(&self, request: &Request, cards: &[usize]) -> Amounts {
        let mut take = Amounts::zero(self.installed.0.len());
        take[CPUS] =
            i64::from(request.cpus).max(if request.exclusive { self.installed[CPUS] } else { 0 });
        take[MEM] = self.memory_taken(request);
        for (name, &count) in &request.gres {
            if let Some(slot) = self.gres_slot(name) {
                take[slot] = count.into();
            }
        }
        for &at in cards {
            if self.cards[at].info.is_unified {
                take[MEM] += request.vram.map_or(0, |vram| vram.size.0 as i64);
            }
            match request.slice() {
                None => take[self.cards[at].class] += 1,
                Some(size) if let Some(slot) = take.get_mut(self.first_card_slot + at) => {
                    *slot += size.0 as i64
                }
                Some(_) => {}
            }
        }
        take
    }

    /// The MiB of host memory that the request keeps from other jobs.
    pub fn memory_taken(&self, request: &Request) -> i64 {
        let asked = request.host_memory().map_or(0, |size| size.0 as i64);
        if self.reserves_memory { asked } else { 0 }
    }

    /// Whether the node has as much host memory in all as the request names, reserved or not.
    pub fn has_memory_for(&self, request: &Request) -> bool {
        request.host_memory().is_none_or(|size| size.0 as i64 <= self.installed[MEM])
    }

    /// As [`Node::take`], for a job that runs. A card that is set aside is out of the count already.
    pub fn held(&self, request: &Request, cards: &[usize]) -> Amounts {
        let mut take = self.take(request, cards);
        for at in cards.iter().copied().filter(|&at| self.cards[at].set_aside.is_some()) {
            match request.slice() {
                None => take[self.cards[at].class] -= 1,
                Some(_) => self.clear_slot(&mut take, at),
            }
        }
        take
    }

    /// Zeroes a card's slot for shared memory, if there are such slots.
    pub fn clear_slot(&self, amounts: &mut Amounts, card: usize) {
        if let Some(slot) = amounts.get_mut(self.first_card_slot + card) {
            *slot = 0;
        }
    }

    /// The MiB that shared jobs hold of a card. `room` is what is free, now or in a plan.
    pub fn shared(&self, room: &Amounts, card: usize) -> i64 {
        room.0.get(self.first_card_slot + card).map_or(0, |&slot| -slot)
    }

    /// The cards that shared jobs hold any of.
    pub fn open_cards<'a>(&self, room: &'a Amounts) -> impl Iterator<Item = usize> + use<'a> {
        let slots = room[self.first_card_slot..].iter().enumerate();
        slots.filter(|&(_, &slot)| slot < 0).map(|(card, _)| card)
    }

    /// How many cards of a class are wholly free in `room`.
    pub fn free_cards(&self, room: &Amounts, class: usize) -> i64 {
        let slots = room[self.first_card_slot..].iter().zip(&self.cards);
        room[class] - slots.filter(|&(&slot, card)| slot < 0 && card.class == class).count() as i64
    }

    /// How many cards of any class are wholly free in `room`.
    pub fn gpus_in(&self, room: &Amounts) -> i64 {
        let classes = FIRST_GRES + self.gres.len()..self.first_card_slot;
        classes.map(|class| self.free_cards(room, class)).sum()
    }

    /// Whether there is enough of everything that `wanted` takes.
    pub fn covers(&self, room: &Amounts, wanted: &Amounts) -> bool {
        let (plain, slots) = wanted.0.split_at(self.first_card_slot);
        let has_plain = room.0.iter().zip(plain).all(|(&have, &want)| want == 0 || want <= have);
        if !has_plain || slots.is_empty() {
            return has_plain;
        }
        let left = room.less(wanted);
        self.cards.iter().zip(slots).enumerate().all(|(at, (card, &want))| {
            (want == 0 || self.shared(&left, at) <= card.shareable.0 as i64)
                && ((want == 0 && plain[card.class] == 0)
                    || self.free_cards(&left, card.class) >= 0)
        })
    }

    pub fn is_overcommitted(&self) -> bool {
        self.free[..self.first_card_slot].iter().any(|&left| left < 0)
            || self.cards.iter().any(|card| self.free_cards(&self.free, card.class) < 0)
    }

    pub(super) fn add_card_slots(&mut self) {
        let width = self.first_card_slot + self.cards.len();
        let takes = self.holdings.values_mut().map(|held| &mut held.take);
        for amounts in takes.chain([&mut self.installed, &mut self.capacity, &mut self.free]) {
            amounts.0.resize(width, 0);
        }
    }
}

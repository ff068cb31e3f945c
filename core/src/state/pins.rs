//! Keeping owners and exclusions with the cards that they first meant.

use super::State;
use crate::cluster::Presence;
use crate::config::{Config, Pins};
use crate::prelude::*;

impl State {
    /// Settles the indices that are new in the rules, on each node whose cards are not in doubt.
    /// A node that has no pins yet is taken as it was last seen.
    pub(super) fn pin_cards(&mut self, only: Option<&Name>) {
        let concerned =
            self.reports.iter_mut().filter(|(name, _)| only.is_none_or(|one| one == *name));
        for (name, report) in concerned {
            let machine = &mut report.machine;
            let is_present = machine.pins.is_none() || matches!(report.presence, Presence::Up(_));
            let is_real = self.config.nodes.get(name).is_none_or(|node| node.simulated.is_none());
            if !is_real || machine.hardware.cards.is_empty() {
                continue;
            }
            let is_sure =
                is_present && machine.hardware.note.is_none() && machine.missing.is_empty();
            let mut pins = Pins::new();
            for list in self.config.card_lists(name) {
                let (key, old) = (list.key(), machine.pins.as_ref());
                let mut pinned = old.and_then(|old| old.get(&key)).cloned().unwrap_or_default();
                for (index, card) in (0..).zip(&machine.hardware.cards) {
                    if is_sure && list.indices().any(|named| named == index) {
                        pinned.entry(index).or_insert_with(|| card.uuid.clone());
                    }
                }
                pins.insert(key, pinned);
            }
            if machine.pins.as_ref() != Some(&pins) {
                machine.pins = Some(pins);
                self.changed_machines.insert(name.clone());
            }
        }
    }

    /// The rules, with each owner's cards given by the indices that they have now.
    pub fn with_present_indices(&self, config: &Config) -> Config {
        let mut config = config.clone();
        for owner in &mut config.owners {
            let is_real = config.nodes.get(&owner.node).is_none_or(|node| node.simulated.is_none());
            if let Some(report) = self.reports.get(&owner.node).filter(|_| is_real) {
                *owner =
                    owner.resolved(&report.machine.hardware.cards, report.machine.pins.as_ref());
            }
        }
        config
    }

    /// Each card in the rules that has moved or gone, in words.
    pub fn moved_cards(&self) -> Vec<String> {
        self.jobs.cluster.nodes.iter().flat_map(|node| node.moved_cards.clone()).collect()
    }
}

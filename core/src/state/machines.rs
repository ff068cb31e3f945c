//! What is known of each node: its stored record, and what it has said since the server started.
//! The [`Cluster`] is derived from this, so whoever changes it here must derive that again.

use crate::cluster::{Cluster, Machine, NodeReport, Presence};
use crate::config::{Config, Pins, Zone};
use crate::prelude::*;
use crate::units::Time;

#[derive(Clone, Debug, Default)]
pub(super) struct Machines {
    reports: BTreeMap<Name, NodeReport>,
    /// The nodes whose records the driver has yet to store.
    changed: BTreeSet<Name>,
    zone: Zone,
    /// The time as of which bookings are in force.
    time: Time,
}

impl Machines {
    /// Takes the stored records. A node that was up is silent until it speaks.
    pub fn restore(&mut self, now: Time, stored: impl IntoIterator<Item = (Name, Machine)>) {
        self.time = now;
        for (name, machine) in stored {
            let presence =
                if machine.boot.is_some() { Presence::Silent(now) } else { Presence::Down };
            self.reports.insert(name, NodeReport { machine, presence, ..NodeReport::default() });
        }
    }

    /// The cluster with nothing running on it.
    pub fn cluster(&self, config: &Config) -> Cluster {
        Cluster::new(config, &self.reports, self.zone, self.time)
    }

    pub fn set_time(&mut self, time: Time) {
        self.time = time;
    }

    pub fn report(&self, node: &str) -> Option<&NodeReport> {
        self.reports.get(node)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Machine)> {
        self.reports.iter().map(|(name, report)| (name, &report.machine))
    }

    /// Changes a node's report, which is made if need be.
    pub fn edit<T>(&mut self, node: &Name, change: impl FnOnce(&mut NodeReport) -> T) -> T {
        let report = self.reports.entry(node.clone()).or_default();
        let before = report.machine.clone();
        let result = change(report);
        if report.machine != before {
            self.changed.insert(node.clone());
        }
        result
    }

    pub fn remove(&mut self, node: &Name) {
        self.reports.remove(node);
        self.changed.insert(node.clone());
    }

    /// Forgets the removed nodes that the rules no longer name.
    pub fn forget_removed(&mut self, config: &Config) {
        let removed = self.all().filter(|(name, one)| one.is_removed && !config.names_node(name));
        for name in removed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    pub fn rename(&mut self, old: &Name, new: &Name) {
        self.reports.remove(new);
        if let Some(report) = self.reports.remove(old) {
            self.reports.insert(new.clone(), report);
        }
        self.changed.extend([old.clone(), new.clone()]);
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Says whether the zone is new.
    pub fn set_zone(&mut self, zone: Zone) -> bool {
        core::mem::replace(&mut self.zone, zone) != zone
    }

    pub fn shift(&mut self, millis: i64) {
        for report in self.reports.values_mut() {
            if let Presence::Silent(since) | Presence::Up(since) = &mut report.presence {
                *since = since.shifted(millis);
            }
        }
    }

    pub fn take_changed(&mut self) -> Vec<(Name, Option<Machine>)> {
        let with_record = |name: Name| {
            let machine = self.reports.get(&name).map(|report| report.machine.clone());
            (name, machine)
        };
        core::mem::take(&mut self.changed).into_iter().map(with_record).collect()
    }

    /// Keeps owners and exclusions with the cards that they first meant. An index that is new in
    /// the rules is tied to its card's UUID, on each node whose cards are not in doubt. A node that
    /// has no pins yet is taken as it was last seen.
    pub fn pin_cards(&mut self, config: &Config, only: Option<&Name>) {
        let concerned =
            self.reports.iter_mut().filter(|(name, _)| only.is_none_or(|one| one == *name));
        for (name, report) in concerned {
            let machine = &mut report.machine;
            let is_present = machine.pins.is_none() || matches!(report.presence, Presence::Up(_));
            if is_simulated(config, name) || machine.hardware.cards.is_empty() {
                continue;
            }
            let is_sure =
                is_present && machine.hardware.note.is_none() && machine.missing.is_empty();
            let mut pins = Pins::new();
            for list in config.card_lists(name) {
                let key = list.key();
                let old = machine.pins.as_ref();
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
                self.changed.insert(name.clone());
            }
        }
    }

    /// The rules, with each owner's cards given by the indices that they have now.
    pub fn with_present_indices(&self, config: &Config) -> Config {
        let mut resolved = config.clone();
        for owner in resolved.owners.iter_mut().filter(|owner| !is_simulated(config, &owner.node)) {
            if let Some(NodeReport { machine, .. }) = self.reports.get(&owner.node) {
                *owner = owner.resolved(&machine.hardware.cards, machine.pins.as_ref());
            }
        }
        resolved
    }
}

fn is_simulated(config: &Config, node: &Name) -> bool {
    config.nodes.get(node).is_some_and(|node| node.simulated.is_some())
}

//! Taking what a node says of its cards. It may be anyone's machine, so every text and list is
//! brought within bounds first.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::config::Happening;
use rota_core::hardware::{CardCondition, CardInfo, Enforcement, Hardware, Outsider};
use rota_core::job::{Reading, RunId};
use rota_core::units::Mib;
use rota_core::view::GpuView;
use rota_core::words::{Name, printable};
use tracing::{info, warn};

use super::engine::{Engine, Turn};
use crate::wire::link::{Order, Readings};

const MAX_CARDS: usize = 1024;
const MAX_DISTANCES: usize = 4096;
const MAX_OUTSIDERS: usize = 32;
const LONGEST_TEXT: usize = 800;

impl Engine {
    pub(super) fn is_simulated(&self, node: &str) -> bool {
        self.state.config().nodes.get(node).is_some_and(|node| node.simulated.is_some())
    }

    pub(super) fn describe(
        &mut self,
        node: &Name,
        hardware: Hardware,
        anew: bool,
        boot: Option<String>,
    ) -> anyhow::Result<()> {
        let mut seen = BTreeSet::new();
        let cards = hardware.cards.iter().take(MAX_CARDS).map(|card| CardInfo {
            kind: short(&card.kind),
            model: short(&card.model),
            vram: card.vram.min(Mib::LARGEST),
            uuid: short(&card.uuid),
            pci: short(&card.pci),
            ..*card
        });
        let hardware = Hardware {
            cards: cards.filter(|card| seen.insert(card.uuid.clone())).collect(),
            mem: hardware.mem.min(Mib::LARGEST),
            note: hardware.note.as_deref().map(tame),
            distances: hardware
                .distances
                .iter()
                .take(MAX_DISTANCES)
                .map(|(a, b, distance)| (short(a), short(b), *distance))
                .collect(),
            enforcement: hardware
                .enforcement
                .map(|levels| Enforcement { note: levels.note.as_deref().map(tame), ..levels }),
            ..hardware
        };
        if boot.is_none()
            && self
                .state
                .machine(node)
                .is_some_and(|machine| machine.hardware.note != hardware.note)
        {
            warn!("{node}: {}", hardware.note.as_deref().unwrap_or("all its cards answer"));
        }
        let known = self.state.moved_cards();
        self.with_state(|state, cx| state.describe_node(cx, node, hardware, anew, boot));
        for what in self.state.moved_cards().into_iter().filter(|what| !known.contains(what)) {
            warn!("{what}");
            self.audit(node, "cards", Vec::new(), None, what)?;
        }
        Ok(())
    }

    pub(super) fn take_conditions(
        &mut self,
        node: &Name,
        conditions: BTreeMap<Name, CardCondition>,
    ) {
        let outsider = |one: &Outsider| Outsider {
            user: one.user.as_ref().map(short),
            vram_mib: one.vram_mib.map(|mib| mib.min(Mib::LARGEST.0)),
            ..*one
        };
        let tamed = conditions.iter().take(MAX_CARDS).map(
            |(uuid, CardCondition { trouble, outside, withheld })| {
                let outside = outside.iter().take(MAX_OUTSIDERS).map(outsider).collect();
                (
                    short(uuid),
                    CardCondition {
                        trouble: trouble.as_deref().map(tame),
                        outside,
                        withheld: Mib::LARGEST.min(*withheld),
                    },
                )
            },
        );
        let mut conditions: BTreeMap<Name, CardCondition> = tamed.collect();
        if let Some(link) = self.links.get_mut(node) {
            link.conditions.clone_from(&conditions);
        }
        if let Some(link) = self.links.get(node) {
            self.set_aside(node, &link.left_to_finish, &mut conditions);
        }
        self.with_state(|state, _| state.set_conditions(node, conditions));
    }

    pub(super) fn take_readings(
        &mut self,
        node: &Name,
        Readings { runs, cards, outside_for }: Readings,
        turn: &mut Turn,
    ) {
        runs.into_iter().for_each(|(run, reading)| self.take_reading(node, run, reading, turn));
        for (pid, seen_for) in outside_for {
            if let Some(by_force) = self.state.eviction(node, pid, seen_for) {
                // TERM is sent once, since a second often cuts a program's tidying short.
                if self.evicted.insert((node.clone(), pid), self.now).is_none() || by_force {
                    info!(
                        "{} outside process {pid} on {node}",
                        if by_force { "killing" } else { "ending" }
                    );
                    turn.orders.push((node.clone(), Order::Evict { pid, by_force }));
                }
            }
        }
        self.evicted.retain(|_, last| self.now - *last < rota_core::units::Span::from_secs(10));
        if let Some(link) = self.links.get_mut(node) {
            link.loads = cards;
        }
    }

    /// A reading alone calls for no pass.
    pub(super) fn take_reading(
        &mut self,
        node: &Name,
        run: RunId,
        reading: Reading,
        turn: &mut Turn,
    ) {
        let bounded = |size: Option<Mib>| size.map(|size| size.min(Mib::LARGEST));
        let reading = Reading {
            gpu_percent: reading.gpu_percent.map(|percent| percent.min(100)),
            peak_vram: bounded(reading.peak_vram),
            peak_mem: bounded(reading.peak_mem),
            ..reading
        };
        let cx = rota_core::state::Context { now: self.now, archive: &self.store };
        if reading != Reading::default() && self.state.take_reading(cx, run, node, reading) {
            turn.happenings.push((Happening::Idle, run));
        }
    }

    /// With the latest samples.
    pub(super) fn gpus(&self) -> Vec<GpuView> {
        let sampled = |gpu: GpuView| {
            let load = gpu
                .id
                .rsplit_once(':')
                .and_then(|(node, _)| self.links.get(node)?.loads.get(&gpu.uuid))
                .copied()
                .unwrap_or_default();
            GpuView {
                used_mib: load.used.map(|size| size.min(Mib::LARGEST).0),
                utilisation: load.utilisation.map(|percent| percent.min(100)),
                ..gpu
            }
        };
        self.state.gpus().into_iter().map(sampled).collect()
    }
}

pub fn tame(text: &str) -> String {
    printable(text).chars().take(LONGEST_TEXT).collect()
}

fn short(text: &Name) -> Name {
    printable(text).chars().take(100).collect::<String>().into()
}

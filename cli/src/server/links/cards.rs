//! Taking what a node says of its cards. The node may be anyone's machine, so every text and list
//! is brought within bounds first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rota_core::config::Config;
use rota_core::hardware::{CardCondition, CardInfo, Enforcement, Hardware, OutsideProcess};
use rota_core::job::{Consumed, MAX_STEPS, Reading, RunId, Step};
use rota_core::units::{Mib, Span};
use rota_core::view::GpuView;
use rota_core::words::{Name, listed, printable};
use tracing::{info, warn};

use super::{Link, Links};
use crate::audit::AuditEntry;
use crate::server::audit;
use crate::server::shared::Shared;
use crate::wire::link::{Order, Readings};

const MAX_CARDS: usize = 1024;
const MAX_DISTANCES: usize = 4096;
const MAX_OUTSIDERS: usize = 32;
const MAX_TEXT_CHARS: usize = 800;
const MAX_NAME_CHARS: usize = 100;

impl Links {
    pub fn take_conditions(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        conditions: &BTreeMap<Name, CardCondition>,
    ) {
        let Some(link) = self.links.get_mut(node) else { return };
        let outsider = |one: &OutsideProcess| OutsideProcess {
            user: one.user.as_ref().map(sanitize_name),
            vram_mib: one.vram_mib.map(|mib| mib.min(Mib::MAX.0)),
            ..*one
        };
        let before = std::mem::take(&mut link.conditions);
        for (uuid, reported) in conditions.iter().take(MAX_CARDS) {
            let outside = || reported.outside.iter().take(MAX_OUTSIDERS);
            let program = |one: &OutsideProcess| {
                Some((one.pid, sanitize_name(reported.programs.get(&one.pid)?)))
            };
            let condition = CardCondition {
                trouble: reported.trouble.as_deref().map(sanitize),
                outside: outside().map(outsider).collect(),
                withheld: reported.withheld.min(Mib::MAX),
                occupied: reported.occupied.min(Mib::MAX),
                programs: outside().filter_map(program).collect(),
            };
            link.conditions.insert(sanitize_name(uuid), condition);
        }
        log_health(shared, node, &before, &link.conditions);
        link.apply_conditions(shared, node);
    }

    pub fn take_readings(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        readings: Readings,
    ) -> Result<()> {
        for (run, reading) in readings.runs {
            take_reading(shared, node, run, reading);
        }
        for (pid, seen_for) in readings.outside_for {
            let Some(by_force) = shared.state().outsider_to_kill(node, pid, seen_for) else {
                continue;
            };
            // TERM is sent once, since a second often cuts a program's tidying short.
            let is_first = self.evicted.insert((node.clone(), pid), shared.now).is_none();
            let mut conditions =
                self.links.get(node).into_iter().flat_map(|link| link.conditions.values());
            let named = conditions.find(|condition| condition.programs.contains_key(&pid));
            let label = named.unwrap_or(&CardCondition::default()).label(pid);
            if is_first {
                audit_eviction(shared, node, pid, &label, seen_for)?;
            }
            if is_first || by_force {
                let verb = if by_force { "killing" } else { "ending" };
                info!("{verb} outside {label} on {node}");
                shared.outbox.orders.push((node.clone(), Order::Evict { pid, by_force }));
            }
        }
        self.evicted.retain(|_, last| shared.now - *last < Span::from_secs(10));
        if let Some(link) = self.links.get_mut(node) {
            link.loads = readings.cards;
        }
        Ok(())
    }

    /// Every card, with its latest load.
    pub fn gpus(&self, shared: &Shared) -> Vec<GpuView> {
        let mut gpus = rota_core::view::gpus(shared.state(), shared.now);
        for gpu in &mut gpus {
            let link = node_of(gpu).and_then(|node| self.links.get(node));
            let load = link.and_then(|link| link.loads.get(&gpu.uuid)).copied().unwrap_or_default();
            gpu.used_mib = load.used.map(|size| size.min(Mib::MAX).0);
            gpu.utilisation = load.utilisation.map(|percent| percent.min(100));
        }
        gpus
    }
}

impl Link {
    /// `None` for a node whose version does not know the order.
    pub(super) fn card_rules(&self, config: &Config) -> Option<Order> {
        let knows_it = self.endpoints.is_none_or(|ends| ends.version.0 >= 2);
        knows_it.then(|| Order::CardRules {
            ignore: config.cards.ignore.clone(),
            kill_outside_after: config.cards.kill_outside_after,
        })
    }

    /// Tells the core the cards' conditions. A card that a run which is left to finish holds, or
    /// may hold, is set aside.
    pub(super) fn apply_conditions(&self, shared: &mut Shared, node: &Name) {
        let mut conditions = self.conditions.clone();
        let all_cards = || {
            let here = rota_core::view::gpus(shared.state(), shared.now)
                .into_iter()
                .filter(|gpu| node_of(gpu) == Some(node));
            here.map(|gpu| gpu.uuid).collect()
        };
        for (run, cards) in &self.left_to_finish {
            let why = format!("job {} started after the backup, and is left to finish", run.job);
            for uuid in cards.clone().unwrap_or_else(all_cards) {
                conditions.entry(uuid).or_default().trouble = Some(why.clone());
            }
        }
        shared.outbox.health_changed = true;
        shared.change(|state, _| state.set_conditions(node, conditions));
    }
}

/// Logs each card that has turned unhealthy, or has recovered.
fn log_health(
    shared: &Shared,
    node: &Name,
    before: &BTreeMap<Name, CardCondition>,
    now: &BTreeMap<Name, CardCondition>,
) {
    let has_changed = |uuid: &Name| {
        let had_trouble = before.get(uuid).is_some_and(|old| old.trouble.is_some());
        now.get(uuid).is_some_and(|new| new.trouble.is_some() != had_trouble)
    };
    if !now.keys().any(has_changed) {
        return;
    }
    let all = rota_core::view::gpus(shared.state(), shared.now);
    for gpu in all.iter().filter(|gpu| node_of(gpu) == Some(node) && has_changed(&gpu.uuid)) {
        match &now[&gpu.uuid].trouble {
            Some(why) => warn!("card {} is unhealthy: {why}", gpu.id),
            None => info!("card {} is healthy again", gpu.id),
        }
    }
}

/// `boot` is given when the node has just connected.
pub fn take_hardware(
    shared: &mut Shared,
    node: &Name,
    hardware: Hardware,
    anew: bool,
    boot: Option<String>,
) -> Result<()> {
    let mut seen = BTreeSet::new();
    let cards = hardware.cards.iter().take(MAX_CARDS).map(|card| CardInfo {
        kind: sanitize_name(&card.kind),
        model: sanitize_name(&card.model),
        vram: card.vram.min(Mib::MAX),
        uuid: sanitize_name(&card.uuid),
        pci: sanitize_name(&card.pci),
        ..*card
    });
    let distances = hardware.distances.iter().take(MAX_DISTANCES);
    let hardware = Hardware {
        cards: cards.filter(|card| seen.insert(card.uuid.clone())).collect(),
        mem: hardware.mem.min(Mib::MAX),
        note: hardware.note.as_deref().map(sanitize),
        distances: distances
            .map(|(a, b, far)| (sanitize_name(a), sanitize_name(b), *far))
            .collect(),
        enforcement: hardware
            .enforcement
            .map(|levels| Enforcement { note: levels.note.as_deref().map(sanitize), ..levels }),
        ..hardware
    };
    let machine = shared.state().machine(node);
    if boot.is_none() && machine.is_some_and(|machine| machine.hardware.note != hardware.note) {
        match &hardware.note {
            Some(note) => warn!("{node}: {note}"),
            // Only a node that has been told to simulate has neither a card nor a note.
            None if hardware.cards.is_empty() => {}
            None => info!("{node}: all its cards answer"),
        }
    }
    let known = shared.state().moved_cards();
    shared.change(|state, cx| state.describe_node(cx, node, hardware, anew, boot));
    for what in shared.state().moved_cards().into_iter().filter(|what| !known.contains(what)) {
        warn!("{what}");
        audit::event(shared, node.clone(), "cards", what)?;
    }
    Ok(())
}

pub fn take_reading(shared: &mut Shared, node: &Name, run: RunId, reading: Reading) {
    let bounded = |size: Option<Mib>| size.map(|size| size.min(Mib::MAX));
    let reading = Reading {
        gpu_percent: reading.gpu_percent.map(|percent| percent.min(100)),
        peak_vram: bounded(reading.peak_vram),
        peak_mem: bounded(reading.peak_mem),
        consumed: reading.consumed.map(sanitize_steps),
        ..reading
    };
    if reading != Reading::default()
        && shared.change_without_pass(|state, cx| state.take_reading(cx, run, node, reading))
    {
        shared.outbox.gone_idle.push(run);
    }
}

/// The process's owner can read the entry, and so learn what became of it.
fn audit_eviction(
    shared: &mut Shared,
    node: &Name,
    pid: u32,
    label: &str,
    seen_for: Span,
) -> Result<()> {
    let (mut cards, mut user) = (Vec::new(), None);
    let here = shared.state().health(shared.now).filter(|health| health.name == node);
    for card in here.flat_map(|health| health.cards) {
        if let Some(process) = card.intruders.iter().find(|one| one.pid == pid) {
            user = process.user.clone();
            cards.push(card.id);
        }
    }
    let whose = user.as_ref().map_or(String::new(), |user| format!(" of {user}"));
    shared.store.append_audit(&AuditEntry {
        time: shared.now,
        by: node.clone(),
        action: "kill".into(),
        users: user.into_iter().collect(),
        account: None,
        what: format!("outside {label}{whose}, after {seen_for} on {}", listed(cards)),
        from: None,
    })
}

pub fn node_of(gpu: &GpuView) -> Option<&str> {
    Some(gpu.id.rsplit_once(':')?.0)
}

pub fn sanitize(text: &str) -> String {
    printable(text).chars().take(MAX_TEXT_CHARS).collect()
}

fn sanitize_steps(consumed: Arc<Consumed>) -> Arc<Consumed> {
    let mut consumed = Arc::unwrap_or_clone(consumed);
    consumed.steps.truncate(MAX_STEPS);
    for step in &mut consumed.steps {
        step.name = Step::bounded_name(&step.name);
    }
    consumed.into()
}

fn sanitize_name(text: &Name) -> Name {
    printable(text).chars().take(MAX_NAME_CHARS).collect::<String>().into()
}

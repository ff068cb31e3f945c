//! The node's picture of its cards and runs: the latest sample, and what it means for each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rota_core::hardware::{CardCondition, Hardware, Vendor};
use rota_core::job::RunId;
use rota_core::units::{Mib, Span};
use rota_core::words::Name;

use super::census::Census;
use super::confine::Confiner;
use super::meter::Meter;
use super::occupancy::Occupancy;
use crate::gpu::{Card, Layout, NvidiaFault, Sample};
use crate::sys;
use crate::wire::link::{Load, Readings};

/// A longer gap between two samples is the watcher's trouble, and says nothing of a run.
const LONGEST_GAP: Duration = Duration::from_secs(10);

type Tenants = BTreeMap<RunId, Option<Mib>>;

#[derive(Default)]
pub struct Picture {
    pub sample: Sample,
    pub layout: Layout,
    pub census: Census,
    pub meters: BTreeMap<RunId, Meter>,
    /// The driver has the call for a cap, and has refused it.
    pub cap_refused: bool,
    sampled: Option<Instant>,
    /// Since when each outside process has been seen, by its id and birth.
    outside_since: BTreeMap<(u32, u64), Instant>,
}

impl Picture {
    /// Takes a sample that was begun when these runs were known. Returns those that must be stopped, and why.
    pub fn take(
        &mut self,
        sample: Sample,
        census: Census,
        known: &[RunId],
        watches_memory: bool,
    ) -> Vec<(RunId, String)> {
        let now = Instant::now();
        let passed =
            self.sampled.replace(now).map_or(Duration::ZERO, |last| (now - last).min(LONGEST_GAP));
        let tenants: Vec<Tenants> = sample.offered().map(|card| self.tenants(card)).collect();
        let each = sample.offered().zip(&tenants).map(|(card, tenants)| {
            (
                &card.info.uuid,
                Occupancy::of(card, &census, tenants, |run| self.meters.contains_key(&run)),
            )
        });
        let occupancies: BTreeMap<&Name, Occupancy> = each.collect();
        let mut overruns = Vec::new();
        for (&run, meter) in self.meters.iter_mut().filter(|(run, _)| known.contains(run)) {
            let cards: Vec<&Occupancy> =
                meter.cards.iter().filter_map(|uuid| occupancies.get(uuid)).collect();
            let (memory, strays) = (
                census.memory.get(&run).copied(),
                occupancies.values().any(|card| card.strays.contains(&run)),
            );
            meter.note(run, &cards, memory, strays, Span(passed.as_millis() as u64));
            overruns.extend(
                meter.overrun(run, &cards, memory.filter(|_| watches_memory)).map(|why| (run, why)),
            );
        }
        let outsiders = occupancies
            .values()
            .flat_map(|card| &card.outside)
            .filter_map(|one| Some((one.pid, census.residents.get(&one.pid)?.born)));
        self.outside_since = outsiders
            .map(|process| (process, *self.outside_since.get(&process).unwrap_or(&now)))
            .collect();
        drop(occupancies);
        (self.sample, self.census) = (sample, census);
        overruns
    }

    pub fn hardware(&self, cpus: u32, confiner: &Confiner, is_simulated: bool) -> Hardware {
        let all_capped = self
            .sample
            .offered()
            .all(|card| card.info.vendor == Vendor::Nvidia && !card.info.is_slice);
        let mut enforcement = confiner
            .enforcement(&self.sample, self.sample.can_cap && all_capped && !self.cap_refused);
        if is_simulated {
            enforcement.devices = rota_core::hardware::Means::Variables;
        }
        Hardware {
            cpus,
            mem: sys::host_memory(),
            cards: self.sample.offered().map(|card| card.info.clone()).collect(),
            note: self.sample.note().filter(|_| !is_simulated),
            distances: self.layout.distances.clone(),
            enforcement: Some(enforcement),
        }
    }

    pub fn conditions(&self) -> BTreeMap<Name, CardCondition> {
        self.sample.offered().map(|card| (card.info.uuid.clone(), self.condition(card))).collect()
    }

    pub fn readings(&self) -> Readings {
        let load = |card: &Card| {
            let is_known = card.memory.is_some() || card.processes.is_some();
            (
                card.info.uuid.clone(),
                Load {
                    used: is_known.then(|| self.examine(card, |card| Mib(card.in_use()))),
                    utilisation: card.utilisation,
                },
            )
        };
        Readings {
            runs: self
                .meters
                .iter()
                .map(|(&run, meter)| (run, meter.kept.reading.clone()))
                .filter(|(_, reading)| *reading != Default::default())
                .collect(),
            cards: self.sample.offered().map(load).collect(),
            outside_for: self
                .outside_since
                .iter()
                .map(|(&(pid, _), since)| (pid, Span::from_secs(since.elapsed().as_secs())))
                .collect(),
        }
    }

    /// The birth of the outside process with this id.
    pub fn outsider(&self, pid: u32) -> Option<u64> {
        self.outside_since.keys().find(|&&(id, _)| id == pid).map(|&(_, born)| born)
    }

    /// Whether a run can start on these cards. The scheduler, once it has heard what this goes by, agrees.
    pub fn can_take(&self, cards: &[Name], slice: Option<Mib>) -> bool {
        cards.iter().all(|uuid| {
            self.sample.card(uuid).is_some_and(|card| {
                let (condition, promised) = (
                    self.condition(card),
                    self.tenants(card).values().flatten().map(|size| size.0).sum::<u64>(),
                );
                condition.objection().is_none()
                    && slice.is_none_or(|size| {
                        promised + size.0 + condition.withheld.0 <= card.info.vram.0
                    })
            })
        })
    }

    pub fn has_leftover(&self, cards: &[Name]) -> bool {
        cards
            .iter()
            .filter_map(|uuid| self.sample.card(uuid))
            .any(|card| self.examine(card, |card| card.leftover().is_some()))
    }

    /// CPUs that no run is pinned to, those near the cards first; none if there are too few.
    pub fn choose_cpus(&self, all: &[u32], cards: &[Name], count: u32) -> Vec<u32> {
        let taken: BTreeSet<u32> =
            self.meters.values().flat_map(|meter| &meter.kept.cpus).copied().collect();
        let addresses: Vec<&Name> =
            cards.iter().filter_map(|uuid| Some(&self.sample.card(uuid)?.info.pci)).collect();
        let is_near = |cpu: &u32| {
            self.layout
                .near_cpus
                .iter()
                .any(|(pci, near)| addresses.contains(&pci) && near.contains(cpu))
        };
        let mut free: Vec<u32> = all.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
        free.sort_by_key(|cpu| !is_near(cpu));
        free.get(..count as usize).unwrap_or_default().into()
    }

    fn condition(&self, card: &Card) -> CardCondition {
        let fault = self
            .sample
            .nvidia_fault
            .as_ref()
            .filter(|_| card.info.vendor == Vendor::Nvidia)
            .map(NvidiaFault::to_string);
        let condition = self.examine(card, |card| card.condition());
        CardCondition { trouble: fault.or(condition.trouble), ..condition }
    }

    fn examine<T>(&self, card: &Card, look: impl FnOnce(&Occupancy) -> T) -> T {
        look(&Occupancy::of(card, &self.census, &self.tenants(card), |run| {
            self.meters.contains_key(&run)
        }))
    }

    fn tenants(&self, card: &Card) -> Tenants {
        self.meters
            .iter()
            .filter(|(_, meter)| meter.cards.contains(&card.info.uuid))
            .map(|(&run, meter)| (run, meter.allotment.slice))
            .collect()
    }
}

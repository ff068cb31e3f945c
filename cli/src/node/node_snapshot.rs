//! The node's snapshot of its cards and runs: the latest sample, and what it means for each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_core::hardware::{CardCondition, EnforcedBy, Hardware, Vendor};
use rota_core::job::{Consumed, Reading, RunId};
use rota_core::units::{Mib, Span};
use rota_core::words::Name;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::confine::Confiner;
use super::folders::Folders;
use super::meter::Meter;
use super::occupancy::{Assigned, Occupancy};
use super::process_scan::ProcessScan;
use crate::gpu::prober::Demand;
use crate::gpu::{self, Card, Layout, NvidiaFault, Sample};
use crate::sys;
use crate::wire::link::{Allotment, Assignment, Load, Readings};

/// A longer gap between two samples is the sampler's trouble, and says nothing of a run.
const MAX_GAP: Duration = Duration::from_secs(10);
/// Whoever has asked for the cards is taken to watch them for this long.
const WATCH_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct NodeSnapshot {
    confiner: Arc<Confiner>,
    is_simulated: bool,
    /// The CPUs that the node may run on. A quota can make `cpu_count` smaller than their number.
    cpus: Vec<u32>,
    cpu_count: u32,
    sample: Sample,
    layout: Layout,
    scan: ProcessScan,
    meters: BTreeMap<RunId, Meter>,
    /// The driver has the call for a cap, and has refused it.
    cap_refused: bool,
    sampled: Option<Instant>,
    /// The programs of `cards.ignore`.
    ignored: Vec<String>,
    kill_outside_after: Option<Span>,
    /// When someone last asked for the cards.
    watched: Option<Instant>,
    /// The cards that have been seen without memory that is no process's, by UUID.
    seen_clean: BTreeSet<Name>,
    /// Since when each outside process has been seen, by its id and start time.
    outside_since: BTreeMap<(u32, u64), Instant>,
}

impl NodeSnapshot {
    pub fn new(confiner: Arc<Confiner>, is_simulated: bool) -> std::io::Result<NodeSnapshot> {
        let allowed = sched_getaffinity(None)?;
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let mut snapshot = NodeSnapshot {
            confiner,
            is_simulated,
            cpus: cpus.map(|cpu| cpu as u32).collect(),
            cpu_count: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            ..NodeSnapshot::default()
        };
        snapshot.sample.nvidia_fault = Some(NvidiaFault::NotAnswering);
        Ok(snapshot)
    }

    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    pub fn set_simulated(&mut self, is_simulated: bool) {
        self.is_simulated = is_simulated;
    }

    pub fn real_sample(&self) -> Option<&Sample> {
        (!self.is_simulated).then_some(&self.sample)
    }

    /// The UUIDs of the job's cards, or none on a simulated node.
    pub fn real_cards(&self, job: &Assignment) -> Vec<Name> {
        if self.is_simulated {
            return Vec::new();
        }
        job.cards.iter().map(|(_, card)| card.uuid.clone()).collect()
    }

    /// The run's meter, which is started if the run has none.
    pub fn meter(&mut self, run: RunId, job: &Assignment, folders: &Folders) -> &mut Meter {
        let cards = self.real_cards(job);
        self.meters
            .entry(run)
            .or_insert_with(|| Meter::new(folders.files(run), cards, job.allotment))
    }

    pub fn note_consumed(&mut self, run: RunId, consumed: Arc<Consumed>) {
        if let Some(meter) = self.meters.get_mut(&run) {
            meter.note_consumed(consumed);
        }
    }

    /// Returns the run's last reading.
    pub fn remove_meter(&mut self, run: RunId) -> Reading {
        self.meters.remove(&run).map(|meter| meter.reading()).unwrap_or_default()
    }

    pub fn metered_runs(&self) -> Vec<RunId> {
        self.meters.keys().copied().collect()
    }

    pub fn cards_of(&self, run: RunId) -> Vec<Name> {
        self.meters.get(&run).map_or(Vec::new(), |meter| meter.cards().into())
    }

    pub fn note_unused(&mut self, run: RunId, unused: Span) {
        if let Some(meter) = self.meters.get_mut(&run) {
            meter.note_unused(unused);
        }
    }

    pub fn note_cap(&mut self, is_capped: bool) {
        self.cap_refused = !is_capped;
    }

    /// Takes in a sample that was begun when the `known` runs had meters. Returns the runs that must
    /// be stopped, and why.
    pub fn update(
        &mut self,
        sample: Sample,
        layout: Option<Layout>,
        scan: ProcessScan,
        known: &[RunId],
    ) -> Vec<(RunId, String)> {
        let now = Instant::now();
        let passed = self.sampled.map_or(Duration::ZERO, |last| (now - last).min(MAX_GAP));
        (self.sampled, self.sample, self.scan) = (Some(now), sample, scan);
        if let Some(layout) = layout {
            self.layout = layout;
        }
        let clean = self.sample.offered().filter(|card| self.occupancy(card).unlisted().is_none());
        self.seen_clean.extend(Vec::from_iter(clean.map(|card| card.info.uuid.clone())));
        let each = self.sample.offered().map(|card| (&card.info.uuid, self.occupancy(card)));
        let occupancies: BTreeMap<&Name, Occupancy> = each.collect();
        let mut overruns = Vec::new();
        for (&run, meter) in self.meters.iter_mut().filter(|(run, _)| known.contains(run)) {
            let cards: Vec<&Occupancy> =
                meter.cards().iter().filter_map(|uuid| occupancies.get(uuid)).collect();
            let memory = self.scan.memory.get(&run).copied();
            let uses_other_card = occupancies.values().any(|card| card.has_unassigned(run));
            meter.note(run, &cards, memory, uses_other_card, Span(passed.as_millis() as u64));
            let unlimited = if self.confiner.limits_memory() { None } else { memory };
            if let Some(why) = meter.overrun(run, &cards, unlimited) {
                overruns.push((run, why));
            }
        }
        self.note_outsiders();
        overruns
    }

    pub fn set_rules(&mut self, ignored: Vec<String>, kill_outside_after: Option<Span>) {
        (self.ignored, self.kill_outside_after) = (ignored, kill_outside_after);
        self.note_outsiders();
    }

    fn note_outsiders(&mut self) {
        let now = Instant::now();
        let occupancies = Vec::from_iter(self.sample.offered().map(|card| self.occupancy(card)));
        self.outside_since = occupancies
            .iter()
            .flat_map(Occupancy::unwelcome)
            .filter_map(|one| Some((one.pid, self.scan.processes.get(&one.pid)?.start_ticks)))
            .map(|process| (process, *self.outside_since.get(&process).unwrap_or(&now)))
            .collect();
    }

    pub fn demand(&self) -> Demand {
        Demand {
            is_in_use: !self.scan.processes.is_empty()
                || self.meters.values().any(|meter| !meter.cards().is_empty()),
            is_watched: self.watched.is_some_and(|at| at.elapsed() < WATCH_TIME),
            max_pause: self.kill_outside_after.map(Into::into),
        }
    }

    /// Says whether the sample is old.
    pub fn note_watcher(&mut self) -> bool {
        self.watched = Some(Instant::now());
        self.sample.is_old
    }

    pub fn is_discovering(&self) -> bool {
        self.sampled.is_none()
    }

    /// Why CUDA cannot start on these cards.
    pub fn cuda_fault(&self, cards: &[Name]) -> Option<String> {
        let mut cards = cards.iter().filter_map(|uuid| self.sample.card(uuid));
        let has_nvidia = cards.any(|card| card.info.vendor == Vendor::Nvidia);
        self.sample.cuda_fault.clone().filter(|_| has_nvidia)
    }

    pub fn hardware(&self) -> Hardware {
        let driver_caps = self.sample.can_cap
            && !self.cap_refused
            && self.sample.offered().all(|card| gpu::takes_cap(&card.info));
        let mut enforcement = self.confiner.enforcement(&self.sample, driver_caps);
        if self.is_simulated {
            enforcement.devices = EnforcedBy::Variables;
        }
        Hardware {
            cpus: self.cpu_count,
            mem: sys::host_memory(),
            cards: self.sample.offered().map(|card| card.info.clone()).collect(),
            note: self.real_sample().and_then(Sample::note),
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
            let used = is_known.then(|| Mib(self.occupancy(card).in_use()));
            (card.info.uuid.clone(), Load { used, utilisation: card.utilisation })
        };
        let runs = self.meters.iter().map(|(&run, meter)| (run, meter.reading()));
        let age = |since: &Instant| Span::from_secs(since.elapsed().as_secs());
        Readings {
            runs: runs.filter(|(_, reading)| *reading != Reading::default()).collect(),
            cards: self.sample.offered().map(load).collect(),
            outside_for: self.outside_since.iter().map(|(&(pid, _), at)| (pid, age(at))).collect(),
        }
    }

    /// The start time of the outside process with this id.
    pub fn outsider_start(&self, pid: u32) -> Option<u64> {
        self.outside_since.keys().find(|&&(id, _)| id == pid).map(|&(_, start_ticks)| start_ticks)
    }

    /// Whether a run can start on these cards. The scheduler agrees once it has had this snapshot's
    /// reports.
    pub fn can_take(&self, cards: &[Name], Allotment { slice, vram, .. }: Allotment) -> bool {
        cards.iter().all(|uuid| {
            let Some(card) = self.sample.card(uuid) else { return false };
            let condition = self.condition(card);
            let promised: u64 = self.assigned(card).values().flatten().map(|size| size.0).sum();
            let has_room = |size: Mib| promised + size.0 + condition.withheld.0 <= card.info.vram.0;
            let has_enough =
                condition.memory_left(&card.info).is_none_or(|left| Some(left) >= vram);
            condition.why_unfit().is_none() && slice.map_or(has_enough, has_room)
        })
    }

    pub fn has_leftover(&self, cards: &[Name]) -> bool {
        let mut cards = cards.iter().filter_map(|uuid| self.sample.card(uuid));
        cards.any(|card| self.occupancy(card).leftover().is_some())
    }

    /// CPUs that no run is pinned to, those near the cards first; none if there are too few.
    pub fn choose_cpus(&self, cards: &[Name], count: u32) -> Vec<u32> {
        let taken: BTreeSet<&u32> = self.meters.values().flat_map(Meter::cpus).collect();
        let addresses: Vec<&Name> =
            cards.iter().filter_map(|uuid| Some(&self.sample.card(uuid)?.info.pci)).collect();
        let is_near = |cpu: &u32| {
            let mut lists = self.layout.near_cpus.iter();
            lists.any(|(pci, near)| addresses.contains(&pci) && near.contains(cpu))
        };
        let mut free = self.cpus.clone();
        free.retain(|cpu| !taken.contains(cpu));
        super::cores::sort(&mut free, &taken, is_near);
        free.get(..count as usize).unwrap_or_default().into()
    }

    fn condition(&self, card: &Card) -> CardCondition {
        let mut condition = self.occupancy(card).condition();
        if let (Some(fault), Vendor::Nvidia) = (&self.sample.nvidia_fault, card.info.vendor) {
            condition.trouble = Some(fault.to_string());
        }
        condition
    }

    fn occupancy<'a>(&self, card: &'a Card) -> Occupancy<'a> {
        let is_known = |run| self.meters.contains_key(&run);
        let was_clean = self.seen_clean.contains(&card.info.uuid);
        Occupancy::of(card, &self.scan, self.assigned(card), &self.ignored, was_clean, is_known)
    }

    fn assigned(&self, card: &Card) -> Assigned {
        let here = self.meters.iter().filter(|(_, meter)| meter.cards().contains(&card.info.uuid));
        here.map(|(&run, meter)| (run, meter.slice())).collect()
    }
}

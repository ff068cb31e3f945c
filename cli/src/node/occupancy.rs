//! Who is on one card, and what follows from that. This is arithmetic on a sample, with no I/O.

use std::collections::BTreeMap;

use rota_core::hardware::{CardCondition, OutsideProcess, Vendor};
use rota_core::job::RunId;
use rota_core::units::Mib;
use rota_core::words::Name;

use super::process_scan::ProcessScan;
use crate::gpu::{Card, Process};

/// A desktop's programs open compute contexts too, as a browser does for video.
const MAX_DESKTOP_PROGRAM: Mib = Mib(1024);
/// An office program or an image editor that only computes holds 20M to about 100M.
const MAX_SMALL_PROGRAM: Mib = Mib(256);
/// Beyond this and a quarter of the card, a program that only draws is a game or a render.
const MAX_DRAWING: Mib = Mib(4 * 1024);
/// What a driver may hold beside what it calls reserved.
const SLACK_MIB: u64 = 512;

/// The runs that were given a card, each with the memory that it asked for if it shares.
pub type Assigned = BTreeMap<RunId, Option<Mib>>;

pub struct Occupancy<'a> {
    card: &'a Card,
    assigned: Assigned,
    /// The MiB that each assigned run's processes have. A run without a process is missing.
    used_by: BTreeMap<RunId, u64>,
    outside: Vec<OutsideProcess>,
    programs: BTreeMap<u32, Name>,
    /// The outside processes that are or may be a desktop's. They are waited for, and never ended.
    spared: Vec<u32>,
    /// The runs that use the card although they were not given it.
    unassigned: Vec<RunId>,
    /// The processes that the driver lists and `/proc` does not.
    unresolved: Vec<Process>,
    desktop_mib: u64,
    /// An MPS server is on the card, and is the one process for all its clients.
    has_mps: bool,
    /// All that living processes have.
    explained_mib: u64,
    /// The card has been seen without unlisted memory, so any that it has now was left behind.
    was_clean: bool,
}

impl<'a> Occupancy<'a> {
    /// A run that is not `known` has yet to be assigned again after a restart, and is let be.
    pub fn of(
        card: &'a Card,
        scan: &ProcessScan,
        assigned: Assigned,
        ignored: &[String],
        was_clean: bool,
        known: impl Fn(RunId) -> bool,
    ) -> Occupancy<'a> {
        let mut all = Occupancy {
            card,
            assigned,
            used_by: BTreeMap::new(),
            outside: Vec::new(),
            programs: BTreeMap::new(),
            spared: Vec::new(),
            unassigned: Vec::new(),
            unresolved: Vec::new(),
            desktop_mib: 0,
            has_mps: false,
            explained_mib: 0,
            was_clean,
        };
        let max_unsized = all.max_unsized();
        for process in card.processes.iter().flatten() {
            let info = scan.processes.get(&process.pid);
            let mib = process.vram.map_or(0, |size| size.0);
            let run = info.and_then(|info| info.run);
            let is_harmless =
                process.vram.or(max_unsized).is_some_and(|size| size < MAX_SMALL_PROGRAM)
                    || info.is_some_and(|info| ignored.iter().any(|name| info.is_named(name)));
            let is_mps = info.is_some_and(|info| info.name.starts_with("nvidia-cuda-mps"));
            let is_desktop = !process.computes && mib <= MAX_DRAWING.0.max(card.info.vram.0 / 4)
                || process.draws && process.vram < Some(MAX_DESKTOP_PROGRAM)
                || is_harmless && run.is_none();
            all.has_mps |= is_mps;
            let shuts_out_jobs = card.is_exclusive && process.computes;
            match (info, run) {
                (_, Some(run)) if all.assigned.contains_key(&run) => {
                    *all.used_by.entry(run).or_default() += mib
                }
                (_, Some(run)) if !known(run) => {}
                _ if is_mps || is_desktop && !shuts_out_jobs => all.desktop_mib += mib,
                (Some(info), run) => {
                    // Without its size, an office program cannot be told from a training.
                    let is_in_doubt = process.vram.is_none() && run.is_none();
                    if is_desktop || !process.computes || is_in_doubt {
                        all.spared.push(process.pid);
                    }
                    all.programs.insert(process.pid, info.name.as_str().into());
                    all.unassigned.extend(run);
                    all.outside.push(OutsideProcess {
                        pid: process.pid,
                        user: Some(info.user.clone()),
                        vram_mib: process.vram.map(|size| size.0),
                        job: run.map(|run| run.job),
                    });
                }
                (None, _) => {
                    all.unresolved.push(*process);
                    continue;
                }
            }
            all.explained_mib += mib;
        }
        all
    }

    /// The most that a process can have whose size the driver does not give, if that can be told.
    fn max_unsized(&self) -> Option<Mib> {
        let taken = self.card.memory.filter(|_| !self.card.has_unlisted_use)?.taken;
        let sizes = self.card.processes.iter().flatten().filter_map(|process| process.vram);
        Some(Mib(taken.0.saturating_sub(self.reserved() + sizes.map(|size| size.0).sum::<u64>())))
    }

    /// The outside processes that the lab's rules may have ended.
    pub fn unwelcome(&self) -> impl Iterator<Item = &OutsideProcess> {
        self.outside.iter().filter(|one| !self.spared.contains(&one.pid))
    }

    pub fn has_unassigned(&self, run: RunId) -> bool {
        self.unassigned.contains(&run)
    }

    pub fn condition(&self) -> CardCondition {
        // An assigned run's own processes may be out of sight, as when Rota runs in a container.
        let is_vacant = self.assigned.is_empty() && self.outside.is_empty();
        let leftover = if is_vacant { self.leftover() } else { None };
        let mut floor = self.reserved() + self.desktop_mib;
        // Windows and the kernel's cache give up their memory to a job that needs it.
        let occupied = if is_vacant && !self.card.has_unlisted_use { self.taken() } else { floor };
        // A card that admits one process has nothing left to share once a job is on it.
        let promised: u64 = self.assigned.values().flatten().map(|size| size.0).sum();
        if self.card.is_exclusive && promised > 0 && !self.has_mps {
            floor = floor.max(self.card.info.vram.0.saturating_sub(promised));
        }
        let asked =
            |run: &RunId| self.assigned.get(run).copied().flatten().map_or(u64::MAX, |size| size.0);
        let paid_for = if self.assigned.values().any(Option::is_none) {
            u64::MAX
        } else if self.has_unknown_processes() {
            self.assigned.keys().map(asked).sum()
        } else {
            self.used_by.iter().map(|(run, &mib)| mib.min(asked(run))).sum()
        };
        CardCondition {
            trouble: self.card.trouble.clone().or(leftover),
            outside: self.outside.clone(),
            withheld: Mib(floor.max(self.taken().saturating_sub(paid_for))),
            occupied: Mib(occupied),
            programs: self.programs.clone(),
        }
    }

    /// Why memory that no living process has is still in use.
    pub fn leftover(&self) -> Option<String> {
        if let Some(process) = self.unresolved.iter().max_by_key(|process| process.vram) {
            let size = process.vram.map_or("memory".into(), Mib::rough);
            return Some(format!(
                "{size} is still held by process {}, which has ended or is out of sight; see nvidia-smi",
                process.pid
            ));
        }
        // What has always been there, and is of a desktop's size, is one that the driver leaves out.
        let max_desktop = MAX_DRAWING.min(Mib(self.card.info.vram.0 / 2));
        let is_leak = |size: &Mib| self.was_clean || *size > max_desktop;
        let size =
            self.unlisted().filter(|size| !self.card.has_unlisted_use && is_leak(size))?.rough();
        Some(format!("{size} is still in use, by no process that the driver lists; see nvidia-smi"))
    }

    /// The memory in use that no listed process has, if it is more than a driver holds.
    pub fn unlisted(&self) -> Option<Mib> {
        let memory = self.card.memory?;
        let is_exact = memory.reserved.is_some() && self.desktop_mib == 0;
        let slack =
            if is_exact { SLACK_MIB } else { (4 * SLACK_MIB).max(self.card.info.vram.0 / 25) };
        let has_all_sizes =
            self.card.processes.iter().flatten().all(|process| process.vram.is_some());
        let excess = memory.taken.0.saturating_sub(self.reserved() + self.explained_mib);
        (has_all_sizes && excess > slack).then_some(Mib(excess))
    }

    /// An assigned run's GPU memory, if that can be told.
    pub fn memory_of(&self, run: RunId) -> Option<Mib> {
        match self.used_by.get(&run) {
            Some(&mib) if mib > 0 => Some(Mib(mib)),
            // The run's work may be in a container, whose processes do not descend from it.
            _ if self.has_alone(run)
                && self.card.memory.is_some()
                && (self.has_unknown_processes()
                    || !self.outside.is_empty()
                    || self.leftover().is_some()) =>
            {
                Some(Mib(self.taken().saturating_sub(self.reserved() + self.desktop_mib)))
            }
            None if !self.has_unknown_processes() && self.outside.is_empty() => Some(Mib(0)),
            _ => None,
        }
    }

    /// The MiB that count against a sharing run. Where the driver gives no sizes, they are known
    /// only while the run is alone on the card.
    pub fn charge_of(&self, run: RunId) -> Option<u64> {
        let is_alone = self.assigned.len() == 1
            && self.unresolved.is_empty()
            && self.outside.is_empty()
            && !self.card.has_unlisted_use;
        let rest = || self.taken().saturating_sub(self.reserved() + self.desktop_mib + SLACK_MIB);
        self.used_by.get(&run).map(|&mib| if mib == 0 && is_alone { rest() } else { mib })
    }

    /// In doubt, a run is not idle.
    pub fn is_idle_for(&self, run: RunId) -> bool {
        let is_unexplained = self.utilisation_of(run) > Some(0) && self.desktop_mib == 0;
        self.card.utilisation == Some(0) || self.memory_of(run) == Some(Mib(0)) && !is_unexplained
    }

    /// A card's figure cannot be divided among those who share it.
    pub fn utilisation_of(&self, run: RunId) -> Option<u8> {
        if self.has_alone(run) { self.card.utilisation } else { None }
    }

    fn has_alone(&self, run: RunId) -> bool {
        self.assigned.get(&run) == Some(&None)
    }

    fn has_unknown_processes(&self) -> bool {
        self.card.processes.is_none() || !self.unresolved.is_empty()
    }

    fn reserved(&self) -> u64 {
        self.card.memory.and_then(|memory| memory.reserved).map_or(0, |size| size.0)
    }

    /// The figure that the maker's own tool shows. NVIDIA's leaves out what the driver reserves.
    pub fn in_use(&self) -> u64 {
        let hidden = if self.card.info.vendor == Vendor::Nvidia { self.reserved() } else { 0 };
        self.taken().saturating_sub(hidden)
    }

    fn taken(&self) -> u64 {
        self.card.memory.map_or(self.explained_mib, |memory| memory.taken.0)
    }
}

//! Who is on one card, and what follows from that. It is arithmetic on a sample, with no I/O.

use std::collections::BTreeMap;

use rota_core::hardware::{CardCondition, Outsider, Vendor};
use rota_core::job::RunId;
use rota_core::units::Mib;

use super::census::Census;
use crate::gpu::{Card, Process};

/// A desktop's programs open compute contexts too, as a browser does for video.
const LARGEST_DESKTOP_PROGRAM: Mib = Mib(1024);
/// Beyond this and a quarter of the card, a program that only draws is a game or a render.
const LARGEST_DRAWING: Mib = Mib(4 * 1024);
/// What a driver may hold beside what it calls reserved.
const SLACK_MIB: u64 = 512;

pub struct Occupancy<'a> {
    card: &'a Card,
    /// The runs that were given it, each with the memory it asked for if it shares.
    tenants: &'a BTreeMap<RunId, Option<Mib>>,
    /// What each tenant's processes have. One without a process is missing.
    pub used_by: BTreeMap<RunId, u64>,
    pub outside: Vec<Outsider>,
    pub strays: Vec<RunId>,
    /// Listed, and not to be found.
    ghosts: Vec<Process>,
    desktop_mib: u64,
    /// All that living processes have.
    explained_mib: u64,
}

impl<'a> Occupancy<'a> {
    /// A run that is not `known` has yet to be assigned again after a restart, and is let be.
    pub fn of(
        card: &'a Card,
        census: &Census,
        tenants: &'a BTreeMap<RunId, Option<Mib>>,
        known: impl Fn(RunId) -> bool,
    ) -> Occupancy<'a> {
        let mut all = Occupancy {
            card,
            tenants,
            used_by: BTreeMap::new(),
            outside: Vec::new(),
            strays: Vec::new(),
            ghosts: Vec::new(),
            desktop_mib: 0,
            explained_mib: 0,
        };
        for process in card.processes.iter().flatten() {
            let (resident, mib) =
                (census.residents.get(&process.pid), process.vram.map_or(0, |size| size.0));
            let is_desktop = !process.computes
                && mib <= LARGEST_DRAWING.0.max(card.info.vram.0 / 4)
                || process.draws && process.vram < Some(LARGEST_DESKTOP_PROGRAM)
                || resident.is_some_and(|resident| resident.name.starts_with("nvidia-cuda-mps"));
            match (resident, resident.and_then(|resident| resident.run)) {
                (_, Some(run)) if tenants.contains_key(&run) => {
                    *all.used_by.entry(run).or_default() += mib
                }
                (_, Some(run)) if !known(run) => {}
                _ if is_desktop => all.desktop_mib += mib,
                (Some(resident), run) => {
                    all.strays.extend(run);
                    all.outside.push(Outsider {
                        pid: process.pid,
                        user: Some(resident.user.clone()),
                        vram_mib: process.vram.map(|size| size.0),
                        job: run.map(|run| run.job),
                    });
                }
                (None, _) => {
                    all.ghosts.push(*process);
                    continue;
                }
            }
            all.explained_mib += mib;
        }
        all
    }

    pub fn condition(&self) -> CardCondition {
        // A tenant's own processes may be out of sight, as when Rota runs in a container.
        let trouble =
            self.leftover().filter(|_| self.tenants.is_empty() && self.outside.is_empty());
        let floor = self.reserved() + self.desktop_mib;
        let asked =
            |run: &RunId| self.tenants.get(run).copied().flatten().map_or(u64::MAX, |size| size.0);
        let paid_for = match self.is_blind() {
            _ if self.tenants.values().any(Option::is_none) => u64::MAX,
            true => self.tenants.keys().map(asked).sum(),
            false => self.used_by.iter().map(|(run, &mib)| mib.min(asked(run))).sum(),
        };
        CardCondition {
            trouble,
            outside: self.outside.clone(),
            withheld: Mib(floor.max(self.taken().saturating_sub(paid_for))),
        }
    }

    /// Why memory that no living process has is still in use.
    pub fn leftover(&self) -> Option<String> {
        if let Some(ghost) = self.ghosts.iter().max_by_key(|ghost| ghost.vram) {
            let size = ghost.vram.map_or("memory".into(), Mib::rough);
            return Some(format!(
                "{size} is still held by process {}, which has ended or is out of sight; see nvidia-smi",
                ghost.pid
            ));
        }
        let memory = self.card.memory?;
        let is_exact = memory.reserved.is_some() && self.desktop_mib == 0;
        let slack =
            if is_exact { SLACK_MIB } else { (4 * SLACK_MIB).max(self.card.info.vram.0 / 25) };
        let is_figured = self.card.processes.iter().flatten().all(|process| process.vram.is_some());
        let excess = memory.taken.0.saturating_sub(self.reserved() + self.explained_mib);
        (is_figured && excess > slack).then(|| {
            format!(
                "{} is still in use, by no process that the driver lists; see nvidia-smi",
                Mib(excess).rough()
            )
        })
    }

    /// A tenant's GPU memory, if that can be told.
    pub fn memory_of(&self, run: RunId) -> Option<Mib> {
        match self.used_by.get(&run) {
            Some(&mib) if mib > 0 => Some(Mib(mib)),
            // Its work may be in a container, which is no descendant of it.
            _ if self.has_alone(run)
                && self.card.memory.is_some()
                && (self.is_blind() || !self.outside.is_empty() || self.leftover().is_some()) =>
            {
                Some(Mib(self.taken().saturating_sub(self.reserved() + self.desktop_mib)))
            }
            None if !self.is_blind() && self.outside.is_empty() => Some(Mib(0)),
            _ => None,
        }
    }

    /// What a sharer is answerable for. Where the driver gives no sizes, that is known only while it is alone.
    pub fn charge_of(&self, run: RunId) -> Option<u64> {
        let is_alone = self.tenants.len() == 1 && self.ghosts.is_empty() && self.outside.is_empty();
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
        self.card.utilisation.filter(|_| self.has_alone(run))
    }

    fn has_alone(&self, run: RunId) -> bool {
        self.tenants.get(&run) == Some(&None)
    }

    fn is_blind(&self) -> bool {
        self.card.processes.is_none() || !self.ghosts.is_empty()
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

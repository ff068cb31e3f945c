//! What one run has used so far. The figures are kept in a file, so that a restart forgets nothing.

use std::sync::Arc;

use rota_core::job::{Consumed, Reading, RunId};
use rota_core::units::{Mib, Span};
use rota_core::words::Name;
use serde::{Deserialize, Serialize};

use super::occupancy::Occupancy;
use crate::wire::link::Allotment;
use crate::wire::run::RunFiles;

/// The driver's cap and its list of processes need not count alike.
const CAPPED_TOLERANCE_MIB: u64 = 512;
const SAVE_INTERVAL_MS: u64 = 5_000;

pub struct Meter {
    cards: Vec<Name>,
    allotment: Allotment,
    saved: Saved,
    files: RunFiles,
    unsaved_ms: u64,
    /// For how long the run has been unused, going by its supervisor, which does not see the cards.
    unused: Span,
}

/// JSON, in which any field may be missing, since a run outlives upgrades.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// The CPUs that the run is pinned to.
    cpus: Vec<u32>,
    is_capped: bool,
    #[serde(with = "crate::formats::json")]
    reading: Reading,
    was_unseen: bool,
    measured_ms: u64,
    percent_ms: u64,
}

impl Meter {
    pub fn new(files: RunFiles, cards: Vec<Name>, allotment: Allotment) -> Meter {
        let saved =
            std::fs::read(files.meter()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let saved = saved.unwrap_or_default();
        Meter { cards, allotment, saved, files, unsaved_ms: 0, unused: Span::ZERO }
    }

    pub fn cards(&self) -> &[Name] {
        &self.cards
    }

    pub fn slice(&self) -> Option<Mib> {
        self.allotment.slice
    }

    pub fn cpus(&self) -> &[u32] {
        &self.saved.cpus
    }

    pub fn reading(&self) -> Reading {
        let reading = self.saved.reading.clone();
        let unused =
            if self.cards.is_empty() { self.unused } else { self.unused.min(reading.idle) };
        Reading { unused, ..reading }
    }

    pub fn note_unused(&mut self, unused: Span) {
        self.unused = unused;
    }

    /// This is not saved, since the supervisor tells it again after a restart.
    pub fn note_consumed(&mut self, consumed: Arc<Consumed>) {
        self.saved.reading.consumed = Some(consumed);
    }

    pub fn note_pinned(&mut self, cpus: &[u32]) {
        if !cpus.is_empty() {
            self.saved.cpus = cpus.into();
            self.save();
        }
    }

    pub fn note_cap(&mut self, is_capped: bool) {
        self.saved.is_capped = is_capped;
        self.save();
    }

    /// Takes in a sample, which stands for all the time that has `passed` since the last.
    pub fn note(
        &mut self,
        run: RunId,
        cards: &[&Occupancy],
        memory: Option<Mib>,
        uses_other_card: bool,
        passed: Span,
    ) {
        let before = self.peaks();
        let saved = &mut self.saved;
        let reading = &mut saved.reading;
        reading.peak_mem = reading.peak_mem.max(memory);
        reading.peak_vram =
            reading.peak_vram.max(cards.iter().filter_map(|card| card.memory_of(run)).max());
        // Having seen nothing says little if there were times when nothing could be seen.
        saved.was_unseen |= cards.iter().any(|card| card.memory_of(run).is_none());
        reading.peak_vram.take_if(|peak| saved.was_unseen && *peak == Mib(0));
        reading.strayed |= uses_other_card;
        let is_idle = !cards.is_empty()
            && cards.len() == self.cards.len()
            && cards.iter().all(|card| card.is_idle_for(run));
        reading.idle = if is_idle { Span(reading.idle.0 + passed.0) } else { Span::ZERO };
        let percents: Vec<u64> =
            cards.iter().filter_map(|card| card.utilisation_of(run)).map(Into::into).collect();
        if let Some(mean) = percents.iter().sum::<u64>().checked_div(percents.len() as u64) {
            saved.measured_ms += passed.0;
            saved.percent_ms += mean * passed.0;
            reading.gpu_percent = (saved.percent_ms + saved.measured_ms / 2)
                .checked_div(saved.measured_ms)
                .map(|mean| mean as u8);
        }
        self.unsaved_ms += passed.0;
        if self.unsaved_ms >= SAVE_INTERVAL_MS || self.peaks() != before {
            self.save();
        }
    }

    fn peaks(&self) -> (Option<Mib>, Option<Mib>, bool) {
        (self.saved.reading.peak_vram, self.saved.reading.peak_mem, self.saved.reading.strayed)
    }

    /// Why the run must be stopped. `memory` is given only where no cgroup limits that.
    pub fn overrun(&self, run: RunId, cards: &[&Occupancy], memory: Option<Mib>) -> Option<String> {
        let tolerance = if self.saved.is_capped { CAPPED_TOLERANCE_MIB } else { 0 };
        if let Some(asked) = self.allotment.slice
            && let Some(used) = cards.iter().filter_map(|card| card.charge_of(run)).max().map(Mib)
            && used.0 > asked.0 + tolerance
        {
            return Some(format!(
                "it took {used} of GPU memory on a shared card, and asked for {asked} (--vram)"
            ));
        }
        let (used, asked) = memory.zip(self.allotment.mem).filter(|(used, asked)| used > asked)?;
        Some(format!("it took {used} of host memory, and asked for {asked} (--mem)"))
    }

    /// The figures are not worth a sync, nor a complaint if they cannot be written.
    fn save(&mut self) {
        self.unsaved_ms = 0;
        if let Ok(bytes) = serde_json::to_vec(&self.saved) {
            let _ = std::fs::write(self.files.meter(), bytes);
        }
    }
}

//! What one run has used so far. It is kept in a file, so that a restart forgets nothing.

use rota_core::job::{Reading, RunId};
use rota_core::units::{Mib, Span};
use rota_core::words::Name;
use serde::{Deserialize, Serialize};

use super::occupancy::Occupancy;
use crate::wire::link::Allotment;
use crate::wire::run::RunFiles;

/// The driver's cap and its list of processes need not count alike.
const CAPPED_TOLERANCE_MIB: u64 = 512;
const SAVE_EVERY_MS: u64 = 5_000;

pub struct Meter {
    pub cards: Vec<Name>,
    pub allotment: Allotment,
    pub kept: Kept,
    files: RunFiles,
    unsaved_ms: u64,
}

/// JSON, in which any field may be missing, since a run outlives upgrades.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    /// The CPUs that it is pinned to.
    pub cpus: Vec<u32>,
    pub is_capped: bool,
    #[serde(with = "crate::formats::json")]
    pub reading: Reading,
    was_unseen: bool,
    measured_ms: u64,
    percent_ms: u64,
}

impl Meter {
    pub fn new(files: RunFiles, cards: Vec<Name>, allotment: Allotment) -> Meter {
        let kept =
            std::fs::read(files.meter()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Meter { cards, allotment, kept: kept.unwrap_or_default(), files, unsaved_ms: 0 }
    }

    /// Counts the time that has passed as spent like this.
    pub fn note(
        &mut self,
        run: RunId,
        cards: &[&Occupancy],
        memory: Option<Mib>,
        strays: bool,
        passed: Span,
    ) {
        let (before, kept) = (self.kept_figures(), &mut self.kept);
        let reading = &mut kept.reading;
        reading.peak_mem = reading.peak_mem.max(memory);
        reading.peak_vram =
            reading.peak_vram.max(cards.iter().filter_map(|card| card.memory_of(run)).max());
        // Having seen nothing says little if there were times when nothing could be seen.
        kept.was_unseen |= cards.iter().any(|card| card.memory_of(run).is_none());
        reading.peak_vram.take_if(|peak| kept.was_unseen && *peak == Mib(0));
        reading.strayed |= strays;
        let is_idle = !cards.is_empty()
            && cards.len() == self.cards.len()
            && cards.iter().all(|card| card.is_idle_for(run));
        reading.idle = if is_idle { Span(reading.idle.0 + passed.0) } else { Span::ZERO };
        let percents: Vec<u64> =
            cards.iter().filter_map(|card| card.utilisation_of(run)).map(Into::into).collect();
        if let Some(mean) = percents.iter().sum::<u64>().checked_div(percents.len() as u64) {
            (kept.measured_ms, kept.percent_ms) =
                (kept.measured_ms + passed.0, kept.percent_ms + mean * passed.0);
            reading.gpu_percent = (kept.percent_ms + kept.measured_ms / 2)
                .checked_div(kept.measured_ms)
                .map(|mean| mean as u8);
        }
        self.unsaved_ms += passed.0;
        if self.unsaved_ms >= SAVE_EVERY_MS || self.kept_figures() != before {
            self.save();
        }
    }

    fn kept_figures(&self) -> (Option<Mib>, Option<Mib>, bool) {
        (self.kept.reading.peak_vram, self.kept.reading.peak_mem, self.kept.reading.strayed)
    }

    /// Why it must be stopped. `memory` is given only where no cgroup limits that.
    pub fn overrun(&self, run: RunId, cards: &[&Occupancy], memory: Option<Mib>) -> Option<String> {
        let tolerance = if self.kept.is_capped { CAPPED_TOLERANCE_MIB } else { 0 };
        let on_card =
            cards.iter().filter_map(|card| card.charge_of(run)).max().zip(self.allotment.slice);
        let on_card =
            on_card.filter(|&(used, asked)| used > asked.0 + tolerance).map(|(used, asked)| {
                format!(
                    "it took {} of GPU memory on a shared card, and asked for {asked} (--vram)",
                    Mib(used)
                )
            });
        let on_host = memory.zip(self.allotment.mem).filter(|(used, asked)| used > asked);
        on_card.or(on_host.map(|(used, asked)| {
            format!("it took {used} of host memory, and asked for {asked} (--mem)")
        }))
    }

    /// It is not worth a sync, nor a complaint if it fails.
    pub fn save(&mut self) {
        self.unsaved_ms = 0;
        let _ =
            serde_json::to_vec(&self.kept).map(|bytes| std::fs::write(self.files.meter(), bytes));
    }
}

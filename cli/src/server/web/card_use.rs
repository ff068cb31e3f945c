//! Each card's use and memory over the past day.

use std::collections::{BTreeMap, VecDeque};

use rota_core::units::Time;
use rota_core::view::GpuView;
use rota_core::words::Name;
use serde::{Deserialize, Serialize};

const STEP_SECS: u64 = 300;

/// By the card's UUID, oldest first. This is `use.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CardUse(BTreeMap<Name, VecDeque<Step>>);

/// Five minutes of one card. There is no step for a time in which the card gave no reading.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Step {
    /// Seconds since the epoch.
    from: u64,
    /// The sum of the readings of its utilisation, in percent, and their number.
    sum: u32,
    count: u32,
    peak_mib: Option<u64>,
}

impl CardUse {
    /// Takes one reading of each card, and forgets what came before `since`.
    pub fn add(&mut self, gpus: &[GpuView], now: Time, since: Time) {
        let from = now.secs() / STEP_SECS * STEP_SECS;
        self.0.retain(|_, steps| {
            // Steps in the future are left by a clock that was set back.
            steps.retain(|step| (since.secs()..=from).contains(&step.from));
            !steps.is_empty()
        });
        for gpu in gpus.iter().filter(|gpu| gpu.utilisation.is_some() || gpu.used_mib.is_some()) {
            let steps = self.0.entry(gpu.uuid.clone()).or_default();
            let mut step = steps.pop_back_if(|last| last.from == from).unwrap_or_default();
            if let Some(percent) = gpu.utilisation {
                step.sum = step.sum.saturating_add(percent.into());
                step.count = step.count.saturating_add(1);
            }
            steps.push_back(Step { from, peak_mib: step.peak_mib.max(gpu.used_mib), ..step });
        }
    }
}

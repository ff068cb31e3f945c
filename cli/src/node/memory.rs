//! Making sure that a job's GPU memory is back before the next job gets its cards.

use std::time::Duration;

use rota_core::internal::{Mib, Name};
use tokio::time::{Instant, sleep};

use super::hardware::Driver;
use crate::supervisor::protocol::RunFiles;

/// A driver's own use drifts by less than this.
const SLACK: Mib = Mib(256);

/// The memory in use on a card before a run.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Baseline {
    pub uuid: Name,
    used: Mib,
}

/// Measures, or finds what an earlier server measured for this run.
pub async fn baselines(driver: &Driver, files: &RunFiles, cards: &[Name]) -> Vec<Baseline> {
    let stored = std::fs::read(files.baseline()).ok();
    if let Some(baselines) = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return baselines;
    }
    let mut baselines = Vec::new();
    for uuid in cards {
        baselines.extend(
            driver.compute_memory(uuid).await.map(|used| Baseline { uuid: uuid.clone(), used }),
        );
    }
    if let (false, Ok(bytes)) = (baselines.is_empty(), serde_json::to_vec(&baselines)) {
        let _ = std::fs::write(files.baseline(), bytes);
    }
    baselines
}

impl Baseline {
    /// Waits until the card is as it was, or the deadline has come; then says how much is still
    /// in use. NVML has no event for this.
    pub async fn excess_at(&self, driver: &Driver, deadline: Option<Instant>) -> Option<Mib> {
        let mut pause = Duration::from_millis(5);
        loop {
            let used = driver.compute_memory(&self.uuid).await?;
            let excess =
                Some(Mib(used.0.saturating_sub(self.used.0))).filter(|&excess| excess > SLACK)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Some(excess);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

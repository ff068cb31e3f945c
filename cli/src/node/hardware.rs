//! What this machine has. Each call into a driver runs on a thread that may be left to hang.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rota_core::internal::{Hardware, Mib, Name};

use super::nvidia::Nvidia;

/// Without persistence mode, waking eight cards takes several seconds.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(30);
const QUERY_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Driver(Option<Arc<Nvidia>>);

pub fn discover() -> (Hardware, Driver) {
    let (sender, answer) = mpsc::channel();
    std::thread::spawn(move || sender.send(Nvidia::discover()).ok());
    let silent = |_| Err("the NVIDIA driver does not answer; try nvidia-smi".into());
    let nvidia = answer.recv_timeout(DISCOVERY_PATIENCE).unwrap_or_else(silent);
    let system = rustix::system::sysinfo();
    let hardware = Hardware {
        cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
        mem: Mib((system.totalram as u64 * u64::from(system.mem_unit)) >> 20),
        cards: nvidia.iter().flat_map(|found| &found.cards).map(|(_, card)| card.clone()).collect(),
        note: nvidia.as_ref().map_or_else(|why| Some(why.clone()), |found| found.note.clone()),
    };
    (hardware, Driver(nvidia.ok().map(Arc::new)))
}

impl Driver {
    /// `None` if the card is not this driver's, or the driver cannot say.
    pub async fn compute_memory(&self, uuid: &Name) -> Option<Mib> {
        let (nvidia, uuid) = (self.0.clone()?, uuid.clone());
        let query = tokio::task::spawn_blocking(move || nvidia.compute_memory(&uuid));
        tokio::time::timeout(QUERY_PATIENCE, query).await.ok()?.ok()?
    }
}

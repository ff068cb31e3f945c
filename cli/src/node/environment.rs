//! A job's environment: the submitter's, with what Rota sets laid over it.

use std::os::unix::ffi::OsStrExt;

use rota_core::internal::{CardInfo, Job};

use crate::payload::Environment;

/// Tells a run's processes from all others, should its supervisor die.
pub const MARK_VARIABLE: &str = "ROTA_RUN";

/// Variables that describe another job or other cards if the submitter has them.
const STALE: [&str; 4] = ["SLURM_", "ROTA_ARRAY_", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

pub fn for_job(
    mut environment: Environment,
    job: &Job,
    cards: &[(u32, CardInfo)],
    mark: &str,
) -> Environment {
    let list =
        |item: fn(&(u32, CardInfo)) -> String| cards.iter().map(item).collect::<Vec<_>>().join(",");
    // Indices, because several frameworks crash on UUIDs in the mask.
    let (indices, uuids) =
        (list(|(index, _)| index.to_string()), list(|(_, card)| card.uuid.to_string()));
    let mut ours = vec![
        ("ROTA_JOB_ID", job.id.to_string()),
        ("ROTA_JOB_NAME", job.spec.name.to_string()),
        ("ROTA_RESTART_COUNT", job.run_id().attempt.to_string()),
        ("ROTA_ACCOUNT", job.spec.account.to_string()),
        ("ROTA_CPUS", job.request().cpus.to_string()),
        ("ROTA_GPUS", indices.clone()),
        ("ROTA_GPU_UUIDS", uuids.clone()),
        ("ROTA_GPU_PCI_IDS", list(|(_, card)| card.pci.to_string())),
        (MARK_VARIABLE, mark.into()),
        // CUDA's own order is fastest first, in which an index could mean another card.
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ("CUDA_VISIBLE_DEVICES", indices.clone()),
        ("NVIDIA_VISIBLE_DEVICES", if cards.is_empty() { "void".into() } else { uuids }),
        // An empty mask hides nothing from Level Zero; an ordinal that no card has hides all.
        ("ZE_AFFINITY_MASK", "-1".into()),
    ];
    // Some frameworks take AMD's variables as a sign of AMD cards, so a job on NVIDIA cards gets
    // them only where there are such cards to hide. Ray wants HIP's value to equal CUDA's.
    if cards.is_empty() || std::path::Path::new("/dev/kfd").exists() {
        ours.extend([("ROCR_VISIBLE_DEVICES", String::new()), ("HIP_VISIBLE_DEVICES", indices)]);
    }
    ours.extend(cards.is_empty().then_some(("GPU_DEVICE_ORDINAL", String::new())));
    if let Some(task) = job.task {
        ours.extend([
            ("ROTA_ARRAY_ID", task.array.to_string()),
            ("ROTA_ARRAY_INDEX", task.index.to_string()),
        ]);
    }
    environment.retain(|(name, _)| {
        let stale = STALE.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
        !stale && name != "GPU_DEVICE_ORDINAL" && !ours.iter().any(|(set, _)| name == set)
    });
    environment.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    environment
}

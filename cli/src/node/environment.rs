//! The part of a job's environment that depends on its node.

use rota_core::internal::CardInfo;

use crate::instance::{Instance, Kind};
use crate::payload::Environment;

/// Tells a run's processes from all others, should its supervisor die.
pub const MARK_VARIABLE: &str = "ROTA_RUN";

/// Variables that describe other cards if the submitter has them.
const STALE: [&str; 3] = ["GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

pub fn complete(
    environment: &mut Environment,
    cards: &[(u32, CardInfo)],
    mark: &str,
    instance: &Instance,
) {
    let list =
        |item: fn(&(u32, CardInfo)) -> String| cards.iter().map(item).collect::<Vec<_>>().join(",");
    // Indices, because several frameworks crash on UUIDs in the mask.
    let (indices, uuids) =
        (list(|(index, _)| index.to_string()), list(|(_, card)| card.uuid.to_string()));
    let mut ours = vec![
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
    environment.retain(|(name, _)| {
        !STALE
            .iter()
            .chain(&["ROTA_HOME"])
            .chain(ours.iter().map(|(set, _)| set))
            .any(|gone| name == gone)
    });
    environment.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    // A job must find its server from any folder and any node.
    environment.extend(
        (instance.kind == Kind::Named).then(|| ("ROTA_HOME".into(), instance.home.clone().into())),
    );
}

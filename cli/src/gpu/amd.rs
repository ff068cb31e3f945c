//! AMD cards, through the files of KFD and DRM in sysfs. No library of ROCm's is needed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use rota_core::hardware::{Distance, Vendor};
use rota_core::units::Mib;
use rota_core::words::Name;

use super::{
    Card, DriverQuery, Process, VramUse, drm_files, field, number, numbered, read, read_number,
    system_path,
};

/// The targets of the graphics in Ryzen and older processors, as `gfx_target_version` gives them.
/// KFD has no property that tells them from a card, and the firmware can give them any memory.
const INTEGRATED: [RangeInclusive<u64>; 10] = [
    70_000..=70_000,
    80_001..=80_001,
    90_002..=90_002,
    90_012..=90_012,
    100_103..=100_103,
    100_303..=100_303,
    100_305..=100_307,
    110_003..=110_003,
    110_500..=110_599,
    110_700..=110_799,
];
/// Strix Halo is integrated too, but is made for computing.
const STRIX_HALO: u64 = 110_501;
/// No card that KFD drives has less, so such a device is integrated graphics of a later target.
const MIN_CARD_VRAM: Mib = Mib(900);

const MAX_DESKTOP_VRAM: Mib = Mib(2 * 1024);

struct KfdNode {
    ordinal: u32,
    gpu_id: u64,
    properties: String,
}

/// ROCm counts the cards in this order, and skips those that it may not read.
fn nodes() -> impl Iterator<Item = KfdNode> {
    let all = numbered(&system_path("sys/devices/virtual/kfd/kfd/topology/nodes"), "").into_iter();
    all.filter_map(|(ordinal, folder)| {
        Some(KfdNode {
            ordinal,
            gpu_id: read_number(folder.join("gpu_id"))?,
            properties: read(folder.join("properties"))?,
        })
    })
    .filter(|node| node.get("simd_count") > 0)
}

pub fn queries() -> impl Iterator<Item = DriverQuery> {
    nodes().map(|node| DriverQuery {
        about: format!("the AMD card at {}", node.pci()),
        ask: Box::new(move || Ok(vec![node.describe()?])),
    })
}

pub fn is_in_use() -> bool {
    crate::sys::entries(system_path("sys/class/kfd/kfd/proc")).next().is_some()
}

/// The cards of one hive are joined by Infinity Fabric.
pub fn links() -> Vec<(Name, Name, Distance)> {
    let mut hives: BTreeMap<u64, Vec<Name>> = BTreeMap::new();
    let mut links = Vec::new();
    for node in nodes().filter(|node| node.get("hive_id") != 0) {
        let hive = hives.entry(node.get("hive_id")).or_default();
        let pci = Name::from(node.pci());
        links.extend(hive.iter().map(|other| (other.clone(), pci.clone(), Distance::Linked)));
        hive.push(pci);
    }
    links
}

impl KfdNode {
    fn get(&self, key: &str) -> u64 {
        field(&self.properties, key).and_then(number).unwrap_or(0)
    }

    fn pci(&self) -> String {
        let location = self.get("location_id");
        let (bus, device, function) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
        format!("{:04x}:{bus:02x}:{device:02x}.{function}", self.get("domain"))
    }

    fn describe(&self) -> Result<Card, String> {
        let minor = self.get("drm_render_minor");
        let device = system_path(&format!("sys/class/drm/renderD{minor}/device"));
        let size = |name: &str| read_number(device.join(name)).map(|bytes| Mib(bytes >> 20));
        let total = size("mem_info_vram_total")
            .ok_or("does not report its memory, and may have fallen off the bus")?;
        let target = self.get("gfx_target_version");
        // The kernel gives such a device's programs host memory (GTT) if there is more of that.
        let shared = if target == STRIX_HALO { size("mem_info_gtt_total") } else { None };
        let shared = shared.filter(|&shared| shared > total);
        let (total, used) = match shared {
            Some(shared) => (shared, "mem_info_gtt_used"),
            None => (total, "mem_info_vram_used"),
        };
        let uuid = match self.get("unique_id") {
            0 => format!("GPU-amd-{}", self.pci()),
            id => format!("GPU-{id:016x}"),
        };
        let (kind, model) = self.names(&device);
        let mut card = Card::new(Vendor::Amd, (&kind, &model), total, &uuid, &self.pci());
        let processes = self.processes();
        // KFD lists no desktop, so what it does not list counts as one, up to a point.
        let listed: u64 =
            processes.iter().filter_map(|process| process.vram).map(|size| size.0).sum();
        card.memory = size(used).map(|taken| VramUse {
            taken,
            reserved: Some(Mib(taken.0.saturating_sub(listed)).min(MAX_DESKTOP_VRAM)),
        });
        card.utilisation =
            read_number(device.join("gpu_busy_percent")).map(|percent| percent.min(100) as u8);
        card.devices = vec![system_path(&format!("dev/dri/renderD{minor}"))];
        card.devices.extend(drm_files(&device));
        card.ordinal = self.ordinal;
        let is_integrated =
            INTEGRATED.iter().any(|targets| targets.contains(&target)) || total < MIN_CARD_VRAM;
        card.is_offered = target == STRIX_HALO || !is_integrated;
        card.info.is_unified = shared.is_some();
        card.has_unlisted_use = shared.is_some();
        card.processes = Some(processes);
        Ok(card)
    }

    /// `AMD Instinct MI210` is `mi210`. A card without a name goes by its target, as `gfx1100`.
    fn names(&self, device: &Path) -> (String, String) {
        let version = self.get("gfx_target_version");
        let target = format!("gfx{}{}{:x}", version / 10_000, version / 100 % 100, version % 100);
        let model = read(device.join("product_name"))
            .filter(|name| !name.is_empty())
            .unwrap_or(format!("AMD {target}"));
        let lower = model.to_ascii_lowercase();
        let words = lower.split(|c: char| !c.is_ascii_alphanumeric());
        let kind: String =
            words.filter(|word| !["amd", "instinct", "radeon", "oam"].contains(word)).collect();
        (if kind.is_empty() { target } else { kind }, model)
    }

    /// Every ROCm program has a file for every card, which reads 0 unless it uses that one.
    fn processes(&self) -> Vec<Process> {
        let all = numbered(&system_path("sys/class/kfd/kfd/proc"), "").into_iter();
        all.filter_map(|(pid, folder)| {
            Some((pid, read_number(folder.join(format!("vram_{}", self.gpu_id)))? >> 20))
        })
        .filter(|&(_, mib)| mib > 0)
        .map(|(pid, mib)| Process { pid, vram: Some(Mib(mib)), computes: true, draws: false })
        .collect()
    }
}

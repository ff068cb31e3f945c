//! Intel cards, through DRM's files in sysfs and each process's `fdinfo`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rota_core::hardware::Vendor;
use rota_core::units::Mib;

use super::{
    Card, DriverQuery, Process, drm_files, field, numbered, read, read_number, resolve, system_path,
};

const INTEL: u64 = 0x8086;

pub fn queries() -> impl Iterator<Item = DriverQuery> {
    numbered(&system_path("sys/class/drm"), "card").into_iter().filter_map(|(_, folder)| {
        let device = resolve(&folder.join("device"))?;
        if read_number(device.join("vendor")) != Some(INTEL) {
            return None;
        }
        let pci = device.file_name()?.to_str()?.to_owned();
        let about = format!("the Intel card at {pci}");
        Some(DriverQuery {
            about,
            ask: Box::new(move || Ok(vec![describe(&folder, &device, &pci)])),
        })
    })
}

fn describe(folder: &Path, device: &Path, pci: &str) -> Card {
    let tiles = numbered(device, "tile")
        .into_iter()
        .filter_map(|(_, tile)| read_number(tile.join("physical_vram_size_bytes")));
    let bytes = read_number(folder.join("lmem_total_bytes"))
        .unwrap_or_else(|| tiles.fold(0, u64::saturating_add));
    let (kind, model, usual_gib) = identify(read_number(device.join("device")).unwrap_or(0));
    let vram = Mib(if bytes > 0 { bytes >> 20 } else { usual_gib * 1024 });
    let mut card =
        Card::new(Vendor::Intel, (&kind, &model), vram, &format!("GPU-intel-{pci}"), pci);
    // Integrated graphics sit on the first bus.
    card.is_offered = !pci.starts_with("0000:00:");
    card.devices = drm_files(device);
    card.processes = card.is_offered.then(|| processes(pci, &card.devices));
    card
}

/// The type, the model, and the least memory that it is sold with: not every kernel gives the size.
fn identify(device_id: u64) -> (String, String, u64) {
    let (kind, model, gib) = match device_id {
        0x0bd5 | 0x0bd6 => ("max1550", "Data Center GPU Max 1550", 128),
        0x0bd9..=0x0bdb => ("max1100", "Data Center GPU Max 1100", 48),
        0x56a0 => ("a770", "Arc A770", 8),
        0x56a1 => ("a750", "Arc A750", 8),
        0x56a5 => ("a380", "Arc A380", 6),
        0x56c0 => ("flex170", "Data Center GPU Flex 170", 16),
        0xe20b => ("b580", "Arc B580", 12),
        0xe20c => ("b570", "Arc B570", 10),
        0xe211 => ("b60", "Arc Pro B60", 24),
        0xe212 => ("b50", "Arc Pro B50", 16),
        other => return (format!("intel{other:04x}"), format!("Intel device {other:04x}"), 0),
    };
    (kind.into(), format!("Intel {model}"), gib)
}

/// DRM keeps no list, so every process's descriptors are looked through.
fn processes(pci: &str, files: &[PathBuf]) -> Vec<Process> {
    let of = |(pid, folder): (u32, PathBuf)| {
        let open = numbered(&folder.join("fd"), "")
            .into_iter()
            .filter(|(_, link)| link.read_link().is_ok_and(|file| files.contains(&file)));
        let infos = open
            .filter_map(|(fd, _)| read(folder.join(format!("fdinfo/{fd}"))))
            .filter(|info| field(info, "drm-pdev:") == Some(pci));
        let clients: BTreeMap<Option<String>, String> =
            infos.map(|info| (field(&info, "drm-client-id:").map(Into::into), info)).collect();
        let bytes = clients.values().map(|info| resident_bytes(info)).fold(0, u64::saturating_add);
        let vram = Mib(bytes >> 20);
        let computes = clients.values().any(|info| has_computed(info));
        (vram > Mib(0)).then_some(Process { pid, vram: Some(vram), computes, draws: !computes })
    };
    numbered(&system_path("proc"), "").into_iter().filter_map(of).collect()
}

/// The xe driver calls a card's memory `vram`, and i915 `local`.
fn resident_bytes(info: &str) -> u64 {
    let regions = info.lines().filter(|line| {
        line.starts_with("drm-resident-vram") || line.starts_with("drm-resident-local")
    });
    let bytes = |line: &str| {
        let mut words = line.split_whitespace().skip(1);
        let figure: u64 = words.next()?.parse().ok()?;
        figure.checked_mul(match words.next() {
            Some("KiB") => 1 << 10,
            Some("MiB") => 1 << 20,
            _ => 1,
        })
    };
    regions.filter_map(bytes).fold(0, u64::saturating_add)
}

fn has_computed(info: &str) -> bool {
    ["drm-cycles-ccs:", "drm-engine-compute:"]
        .iter()
        .filter_map(|key| field(info, key)?.split(' ').next())
        .any(|figure| figure != "0")
}

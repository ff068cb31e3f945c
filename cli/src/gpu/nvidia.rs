//! NVIDIA cards and their MIG slices. A call that a driver lacks turns off only what needs it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;

use rota_core::hardware::{Distance, Vendor};
use rota_core::units::Mib;
use rota_core::words::{Name, counted, printable};

use super::nvml::{self, Device, Error, List, Nvml};
use super::{
    Card, DriverQuery, Layout, NvidiaFault, Process, VramUse, field, read, read_number, system_path,
};

pub const MAX_CARDS: u32 = 256;

/// Every program that has started CUDA holds this module.
pub fn is_cuda_in_use() -> bool {
    read_number(system_path("sys/module/nvidia_uvm/refcnt")) > Some(0)
}

/// Whether [`is_cuda_in_use`] can be relied on, as it cannot under WSL2 or on a Jetson.
pub fn is_cuda_counted() -> bool {
    system_path("sys/module/nvidia_uvm").exists()
}

/// A card, as messages name it.
pub fn about(index: u32) -> String {
    format!("NVIDIA card {index}")
}

pub fn fault(error: Error) -> NvidiaFault {
    NvidiaFault::Failed(match error {
        nvml::LIBRARY_NOT_FOUND => return NvidiaFault::NoLibrary,
        nvml::LIBRARY_DAMAGED => {
            "libnvidia-ml.so.1 is there but cannot be loaded; reinstall the NVIDIA driver".into()
        }
        nvml::DRIVER_NOT_LOADED => "the NVIDIA driver is not loaded; try nvidia-smi".into(),
        nvml::VERSION_MISMATCH => {
            "reboot needed: the NVIDIA driver and its library differ in version, as after an update"
                .into()
        }
        Error(code) => {
            format!("the NVIDIA driver does not work (NVML error {code}); try nvidia-smi")
        }
    })
}

pub fn queries(nvml: &Arc<Nvml>) -> Result<Vec<DriverQuery>, NvidiaFault> {
    let query = |index| {
        let nvml = nvml.clone();
        let ask = Box::new(move || {
            nvml.device(index).and_then(describe).map_err(|error| match error {
                nvml::GPU_IS_LOST => "is lost, and may have fallen off the bus".into(),
                nvml::RESET_REQUIRED => "needs a reset".into(),
                nvml::BLOCKED => "is closed to Rota by the system".into(),
                Error(code) => format!("does not work (NVML error {code})"),
            })
        });
        DriverQuery { about: about(index), ask }
    };
    Ok((0..nvml.count().map_err(fault)?.min(MAX_CARDS)).map(query).collect())
}

/// An answer that Rota can do without. A card can be lost between any two calls.
fn optional<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error @ (nvml::GPU_IS_LOST | nvml::RESET_REQUIRED)) => Err(error),
        answer => Ok(answer.ok()),
    }
}

fn if_supported<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(nvml::NOT_SUPPORTED) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The card, and then its slices.
fn describe(device: Device) -> Result<Vec<Card>, Error> {
    let model = device.name()?;
    // A Jetson's GPU is on no PCI bus, and is not reached through /dev/nvidiaN.
    let pci = if_supported(device.bus_id())?.map_or(String::new(), |id| sysfs_address(&id));
    let uuid = if_supported(device.uuid())?.unwrap_or_else(|| format!("GPU-nvidia-{pci}"));
    let minor = optional(device.minor())?;
    let mut card = Card::new(Vendor::Nvidia, (&short_name(&model), &model), Mib(0), &uuid, &pci);
    card.trouble = memory_trouble(device)?;
    card.has_unlisted_use = has_unlisted_use(device, &model);
    if let Some(minor) = minor
        && !pci.is_empty()
    {
        card.devices.push(system_path(&format!("dev/nvidia{minor}")));
    }
    let Some(slices) = device.slices() else {
        let mode = optional(device.compute_mode())?;
        card.is_exclusive = mode == Some(nvml::EXCLUSIVE_PROCESS_MODE);
        if mode == Some(nvml::PROHIBITED_MODE) {
            let why = "its compute mode is Prohibited; `sudo nvidia-smi -c DEFAULT` allows jobs";
            card.trouble.get_or_insert(why.into());
        }
        return Ok(vec![measured(card, device)?]);
    };
    let mut all = vec![Card { is_offered: false, ..card.clone() }];
    for slice in slices {
        let name = optional(slice.name())?.unwrap_or_default();
        let profile = name.split_once("MIG ").map_or("mig", |(_, profile)| profile);
        let kind = format!("{}_{profile}", card.info.kind);
        let model = format!("{model} MIG {profile}");
        let mut part = Card::new(Vendor::Nvidia, (&kind, &model), Mib(0), &slice.uuid()?, &pci);
        part.info.is_slice = true;
        part.trouble.clone_from(&card.trouble);
        part.has_unlisted_use = card.has_unlisted_use;
        part.devices.clone_from(&card.devices);
        if let (Some(minor), Ok(instances)) = (minor, slice.instances()) {
            part.devices.extend(capability_files(minor, instances));
        }
        all.push(measured(part, slice)?);
    }
    Ok(all)
}

fn memory_trouble(device: Device) -> Result<Option<String>, Error> {
    if optional(device.has_failed_remapping())? == Some(true) {
        let why = "its memory has a fault that ECC cannot mend (a row remapping has failed)";
        return Ok(Some(format!("{why}; see `nvidia-smi -q -d ROW_REMAPPER`")));
    }
    Ok(optional(device.uncorrected_errors())?.filter(|&count| count > 0).map(|count| {
        let errors = counted(count, "uncorrectable ECC error");
        format!("it has had {errors}; reset it with `sudo nvidia-smi -r`, or reboot")
    }))
}

/// Under WSL2 the driver counts what Windows uses. Where the kernel manages a card's memory, as
/// beside a Grace CPU, it keeps cached files there, and gives that memory up on demand.
fn has_unlisted_use(device: Device, model: &str) -> bool {
    let release = read(system_path("proc/sys/kernel/osrelease")).unwrap_or_default();
    release.to_ascii_lowercase().contains("microsoft")
        || system_path("dev/dxg").exists()
        // Node 0 is a processor's.
        || device.numa_node().is_ok_and(|node| node > 0)
        || ["GH200", "GB200", "GB300"].iter().any(|name| model.contains(name))
}

fn measured(mut card: Card, device: Device) -> Result<Card, Error> {
    match device.memory() {
        Ok(nvml::Bytes { total, taken, reserved }) => {
            card.info.vram = Mib(total >> 20);
            let reserved = reserved.map(|bytes| Mib(bytes >> 20));
            card.memory = Some(VramUse { taken: Mib(taken >> 20), reserved });
        }
        Err(nvml::NOT_SUPPORTED) => {
            card.info.is_unified = true;
            card.info.vram = crate::sys::host_memory();
        }
        Err(error) => return Err(error),
    }
    let (mut processes, mut is_known) = (BTreeMap::new(), false);
    for list in [List::Compute, List::Mps, List::Graphics] {
        let found = optional(device.processes(list))?;
        is_known |= list == List::Compute && found.is_some();
        for (pid, bytes) in found.into_iter().flatten() {
            let new = Process { pid, vram: None, computes: false, draws: false };
            let process = processes.entry(pid).or_insert(new);
            process.vram = process.vram.max(bytes.map(|bytes| Mib(bytes >> 20)));
            process.draws |= list == List::Graphics;
            process.computes |= list != List::Graphics;
        }
    }
    card.processes = (is_known || !processes.is_empty()).then(|| processes.into_values().collect());
    card.utilisation = optional(device.utilisation())?.map(|percent| percent.min(100) as u8);
    Ok(card)
}

fn capability_files(minor: u32, (gpu, compute): (u32, u32)) -> impl Iterator<Item = PathBuf> {
    [format!("gi{gpu}"), format!("gi{gpu}/ci{compute}")].into_iter().filter_map(move |instance| {
        let access = format!("proc/driver/nvidia/capabilities/gpu{minor}/mig/{instance}/access");
        let text = read(system_path(&access))?;
        let number = field(&text, "DeviceFileMinor:")?;
        Some(system_path(&format!("dev/nvidia-caps/nvidia-cap{number}")))
    })
}

/// The cards with these indices, and their addresses.
fn devices<'a>(nvml: &'a Nvml, answering: &[u32]) -> Vec<(Name, Device<'a>)> {
    let found = answering.iter().filter_map(|&index| nvml.device(index).ok());
    found
        .filter_map(|device| Some((sysfs_address(&device.bus_id().ok()?).into(), device)))
        .collect()
}

pub fn layout(nvml: &Nvml, answering: &[u32]) -> Layout {
    let all = devices(nvml, answering);
    let mut layout = Layout::default();
    let ends_of = |(_, device): &(Name, Device)| -> Vec<Option<String>> {
        device.link_ends().into_iter().map(|end| end.map(|id| sysfs_address(&id))).collect()
    };
    let ends: Vec<_> = all.iter().map(ends_of).collect();
    for (nth, (pci, device)) in all.iter().enumerate() {
        if let Ok(cpus) = device.near_cpus()
            && !cpus.is_empty()
        {
            layout.near_cpus.push((pci.clone(), cpus));
        }
        for (other_nth, (other_pci, other)) in all[..nth].iter().enumerate() {
            let by_switch = ends[nth].contains(&None) && ends[other_nth].contains(&None);
            let distance = match device.common_ancestor(*other) {
                _ if by_switch || ends[nth].contains(&Some(other_pci.to_string())) => {
                    Distance::Linked
                }
                Ok(..=20) => Distance::Switch,
                Ok(..=30) => Distance::Bridge,
                Ok(..=40) => Distance::Numa,
                Ok(_) => Distance::Far,
                Err(_) => continue,
            };
            layout.distances.push((other_pci.clone(), pci.clone(), distance));
        }
    }
    layout
}

pub fn cap(nvml: &Nvml, answering: &[u32], pci: &str, cgroup: &CStr, size: Mib) -> bool {
    devices(nvml, answering)
        .iter()
        .any(|(address, device)| **address == *pci && device.cap(cgroup, size.0 << 20).is_ok())
}

/// `NVIDIA GeForce RTX 3090` is `rtx3090`, and `NVIDIA A100-SXM4-40GB` is `a100`.
fn short_name(model: &str) -> String {
    const BRANDS: [&str; 4] = ["nvidia", "geforce", "tesla", "quadro"];
    const DETAILS: [&str; 10] =
        ["sxm", "pcie", "hbm", "nvl", "generation", "laptop", "with", "blackwell", "dgxs", "nvgpu"];
    let lower = model.to_ascii_lowercase();
    let is_size = |word: &str| {
        let digits = word.strip_suffix("gb").or(word.strip_suffix('g'));
        digits.is_some_and(|digits| digits.parse::<u32>().is_ok())
    };
    let is_detail =
        |word: &str| is_size(word) || DETAILS.iter().any(|detail| word.starts_with(detail));
    let words =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !BRANDS.contains(word));
    let name: String = words.take_while(|word| !is_detail(word)).collect();
    // The workstation cards go by their own names, as a5000.
    let workstation = name.strip_prefix("rtx").filter(|rest| rest.starts_with('a'));
    Some(workstation.unwrap_or(&name)).filter(|name| !name.is_empty()).unwrap_or("gpu").into()
}

/// NVML's `00000000:3B:00.0` as the kernel writes it, `0000:3b:00.0`.
fn sysfs_address(bus_id: &str) -> String {
    let lower = printable(bus_id).to_ascii_lowercase();
    match lower.split_once(':') {
        Some((domain, rest)) if rest.contains(':') => {
            format!("{:0>4}:{rest}", domain.trim_start_matches('0'))
        }
        _ => lower,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_the_names_that_people_use() {
        for (model, kind) in [
            ("NVIDIA GeForce RTX 3080 Ti", "rtx3080ti"),
            ("NVIDIA A100-SXM4-40GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("Tesla V100S-PCIE-32GB", "v100s"),
            ("Tesla T4", "t4"),
            ("NVIDIA RTX A5000", "a5000"),
            ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
            ("NVIDIA GB10", "gb10"),
            ("NVIDIA GH200 144G HBM3e", "gh200"),
            ("Orin (nvgpu)", "orin"),
            ("NVIDIA", "gpu"),
        ] {
            assert_eq!(short_name(model), kind);
        }
    }
}

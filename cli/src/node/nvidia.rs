//! NVIDIA cards, through NVML. The library is loaded at run time, so one binary serves machines
//! with and without it.

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{NvmlLib, nvmlMemory_t};
use rota_core::internal::{CardInfo, Mib, printable};

pub struct Nvidia {
    nvml: Nvml,
    /// In PCI order, as CUDA counts them under `CUDA_DEVICE_ORDER=PCI_BUS_ID`. Each has the index
    /// that NVML knows it by.
    pub cards: Vec<(u32, CardInfo)>,
    /// Why some cards are missing.
    pub note: Option<String>,
}

impl Nvidia {
    /// An error says why there are no cards, and what to do about it.
    pub fn discover() -> Result<Nvidia, String> {
        let nvml = Nvml::init().map_err(explain)?;
        let count = nvml.device_count().map_err(explain)?;
        let mut nvidia = Nvidia { nvml, cards: Vec::new(), note: None };
        for index in 0..count {
            // CUDA does not count a card that cannot be opened either.
            match nvidia.describe(index) {
                Ok(card) => nvidia.cards.push((index, card)),
                Err(error) => {
                    nvidia.note = Some(format!("NVML's card {index} is left out: {error}"))
                }
            }
        }
        nvidia.cards.sort_by(|(_, a), (_, b)| (a.pci.len(), &a.pci).cmp(&(b.pci.len(), &b.pci)));
        if count == 0 {
            nvidia.note = Some("the NVIDIA driver reports no cards".into());
        }
        Ok(nvidia)
    }

    /// The memory in use on a card, apart from a desktop's.
    pub fn compute_memory(&self, uuid: &str) -> Option<Mib> {
        let (index, _) = self.cards.iter().find(|(_, card)| &*card.uuid == uuid)?;
        let device = self.nvml.device_by_index(*index).ok()?;
        let desktop = device.running_graphics_processes().unwrap_or_default().into_iter();
        let desktop = desktop.map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => bytes,
            UsedGpuMemory::Unavailable => 0,
        });
        let (_, used) = Nvidia::memory(&device).ok()?;
        Some(Mib(desktop.fold(used, u64::saturating_sub) >> 20))
    }

    fn describe(&self, index: u32) -> Result<CardInfo, NvmlError> {
        let device = self.nvml.device_by_index(index)?;
        let model = printable(&device.name()?);
        let total = match Nvidia::memory(&device) {
            // A card that shares the host's memory has no figure. It suits jobs without --vram.
            Err(NvmlError::NotSupported) => 0,
            memory => memory?.0,
        };
        Ok(CardInfo {
            kind: short_name(&model).into(),
            model: model.into(),
            vram: Mib(total >> 20),
            uuid: printable(&device.uuid()?).into(),
            pci: sysfs_address(&device.pci_info()?.bus_id).into(),
        })
    }

    /// Total and used bytes.
    fn memory(device: &Device) -> Result<(u64, u64), NvmlError> {
        match device.memory_info() {
            Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {}
            answer => return answer.map(|memory| (memory.total, memory.used)),
        }
        // Drivers before 510 have only the first version of the call.
        // SAFETY: the library is loaded already, so loading it again runs none of its code.
        let library = unsafe { NvmlLib::new("libnvidia-ml.so.1") }?;
        let call = nvml_sym(library.nvmlDeviceGetMemoryInfo.as_ref())?;
        let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
        // SAFETY: the handle comes from this library, which is still loaded, and the call writes
        // one `nvmlMemory_t`.
        nvml_try(unsafe { call(device.handle(), &raw mut memory) })?;
        Ok((memory.total, memory.used))
    }
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "no NVIDIA driver: libnvidia-ml.so.1 was not found".into()
        }
        NvmlError::DriverNotLoaded => "the NVIDIA driver is not loaded; try nvidia-smi".into(),
        NvmlError::LibRmVersionMismatch => {
            "the NVIDIA driver and its library differ in version, as after an update; reboot".into()
        }
        other => format!("the NVIDIA driver does not work: {other}"),
    }
}

/// `NVIDIA GeForce RTX 3090` is `rtx3090`, and `NVIDIA A100-SXM4-40GB` is `a100`.
fn short_name(model: &str) -> String {
    const BRANDS: [&str; 4] = ["nvidia", "geforce", "tesla", "quadro"];
    const DETAILS: [&str; 9] =
        ["sxm", "pcie", "hbm", "nvl", "generation", "laptop", "with", "blackwell", "dgxs"];
    let lower = model.to_ascii_lowercase();
    let is_size =
        |word: &str| word.strip_suffix("gb").is_some_and(|digits| digits.parse::<u32>().is_ok());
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
            ("NVIDIA", "gpu"),
        ] {
            assert_eq!(short_name(model), kind);
        }
    }
}

//! What the vendors' drivers say of this machine's cards. A driver can hang or crash its caller, so
//! only the [`probe`] process asks them.

mod amd;
mod child;
mod cuda;
mod intel;
mod nvidia;
mod nvml;
mod pci;
pub mod probe;
pub mod prober;
mod raw;
mod sleep;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rota_core::hardware::{CardInfo, Distance, Vendor};
use rota_core::units::Mib;
use rota_core::words::{Name, printable};
use serde::{Deserialize, Serialize};

/// Every card that answered, at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// In PCI order.
    pub cards: Vec<Card>,
    /// Why cards are missing.
    pub notes: Vec<String>,
    /// Why a program that starts now could use no NVIDIA card.
    pub nvidia_fault: Option<NvidiaFault>,
    /// Why CUDA did not start when it was last tried.
    pub cuda_fault: Option<String>,
    /// The node has let go of the driver, and this is what it last saw.
    pub is_old: bool,
    /// The driver can cap a cgroup's GPU memory.
    pub can_cap: bool,
    /// CUDA may or may not count a card that does not answer.
    pub has_doubtful_indices: bool,
    /// How long the probe took to start NVML and wake the cards.
    start_time: Duration,
    /// The card that gave no answer in time. The probe is of no more use then, and nor is this sample.
    hung_on: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NvidiaFault {
    NoLibrary,
    NotAnswering,
    Failed(String),
    /// NVML answers, and CUDA does not start.
    NoCuda(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub info: CardInfo,
    /// The vendor's libraries count cards in this order. MIG slices have their card's.
    pub ordinal: u32,
    /// Integrated graphics and a card that is cut into slices are not offered, but masks count them.
    pub is_offered: bool,
    /// The device files that a job needs for the card, apart from those that all cards share.
    pub devices: Vec<PathBuf>,
    pub memory: Option<VramUse>,
    /// `None` if the driver does not say.
    pub processes: Option<Vec<Process>>,
    pub utilisation: Option<u8>,
    /// Why no job should get the card, although it answers.
    pub trouble: Option<String>,
    /// The card's compute mode admits one process at a time.
    pub is_exclusive: bool,
    /// Memory that no listed process has is normal on this card, and no sign of a leak.
    pub has_unlisted_use: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VramUse {
    /// All that is not free.
    pub taken: Mib,
    /// How much of that is known to be no listed process's, if the driver says.
    pub reserved: Option<Mib>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub vram: Option<Mib>,
    pub computes: bool,
    pub draws: bool,
}

/// How the cards are connected, by their PCI addresses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub distances: Vec<(Name, Name, Distance)>,
    pub near_cpus: Vec<(Name, Vec<u32>)>,
}

impl Sample {
    pub fn offered(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(|card| card.is_offered)
    }

    pub fn card(&self, uuid: &str) -> Option<&Card> {
        self.offered().find(|card| *card.info.uuid == *uuid)
    }

    pub fn has(&self, vendor: Vendor) -> bool {
        self.cards.iter().any(|card| card.info.vendor == vendor)
    }

    pub fn offers(&self, vendor: Vendor) -> bool {
        self.offered().any(|card| card.info.vendor == vendor)
    }

    /// Why there are no cards, or not all of them.
    pub fn note(&self) -> Option<String> {
        let is_bare = self.offered().next().is_none();
        let fault =
            self.nvidia_fault.as_ref().filter(|&fault| is_bare || *fault != NvidiaFault::NoLibrary);
        let mut notes: Vec<String> =
            fault.map(ToString::to_string).into_iter().chain(self.notes.clone()).collect();
        if is_bare && notes.is_empty() {
            notes.push("the NVIDIA driver reports no cards".into());
        }
        Some(notes.join("; ")).filter(|text| !text.is_empty())
    }
}

impl Card {
    fn new(vendor: Vendor, (kind, model): (&str, &str), vram: Mib, uuid: &str, pci: &str) -> Card {
        let sanitize = |text: &str| Name::from(printable(text.trim()));
        let info = CardInfo {
            kind: sanitize(kind),
            model: sanitize(model),
            vram,
            uuid: sanitize(uuid),
            pci: sanitize(pci),
            vendor,
            is_slice: false,
            is_unified: false,
        };
        Card {
            info,
            ordinal: 0,
            is_offered: true,
            devices: Vec::new(),
            memory: None,
            processes: None,
            utilisation: None,
            trouble: None,
            is_exclusive: false,
            has_unlisted_use: false,
        }
    }
}

impl std::fmt::Display for NvidiaFault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            NvidiaFault::NoLibrary => {
                "no NVIDIA driver (libnvidia-ml.so.1 was not found), and no AMD or Intel card"
            }
            NvidiaFault::NotAnswering => "the NVIDIA driver has not answered yet; try nvidia-smi",
            NvidiaFault::Failed(why) | NvidiaFault::NoCuda(why) => why,
        })
    }
}

/// Whether a driver that can cap a cgroup's memory can do so on this card.
pub fn takes_cap(card: &CardInfo) -> bool {
    card.vendor == Vendor::Nvidia && !card.is_slice
}

/// A path under `/sys`, `/dev` or `/proc/driver`. `ROTA_SYSTEM_ROOT` puts them elsewhere.
pub fn system_path(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("ROTA_SYSTEM_ROOT").unwrap_or("/".into())).join(path)
}

/// The entries of a folder that are named by this prefix and a number, in the numbers' order.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let mut found: Vec<(u32, PathBuf)> = crate::sys::entries(folder)
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
        })
        .collect();
    found.sort();
    found
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    let text: String = String::from_utf8_lossy(&std::fs::read(&path).ok()?).trim().into();
    raw::note_text(path.as_ref(), &text);
    Some(text)
}

/// Where a link in sysfs leads.
fn resolve(link: &Path) -> Option<PathBuf> {
    link.canonicalize().ok().inspect(|target| raw::note_link(link, target))
}

fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    number(&read(path)?)
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
}

/// What follows the key on the line that begins with it.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(key).filter(|rest| rest.starts_with([' ', '\t'])))
        .map(str::trim)
}

/// The device files of a DRM device, given its folder in sysfs.
fn drm_files(device: &Path) -> Vec<PathBuf> {
    let of = |prefix: &'static str| {
        numbered(&device.join("drm"), prefix).into_iter().map(move |(minor, folder)| {
            raw::note_folder(&folder);
            system_path(&format!("dev/dri/{prefix}{minor}"))
        })
    };
    of("renderD").chain(of("card")).collect()
}

/// One query to a driver, which may never be answered.
struct DriverQuery {
    /// The card, as messages name it.
    about: String,
    ask: Box<dyn FnOnce() -> Result<Vec<Card>, String> + Send>,
}

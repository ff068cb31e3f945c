//! A node's hardware, as the node or the configuration describes it.

use crate::job::{JobId, Request, WHOLE_CARD};
use crate::prelude::*;
use crate::units::Mib;
use crate::words::{listed, worded_enum};

/// What a node has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub cpus: u32,
    pub mem: Mib,
    /// In PCI order, or in the order declared. A card's position is its index.
    pub cards: Vec<CardInfo>,
    /// Why there are no cards, or why some are missing.
    pub note: Option<String>,
    /// The distances between cards, by PCI address. Any other pair is [`Distance::Far`].
    pub distances: Vec<(Name, Name, Distance)>,
    /// `None` for a node that has never run.
    pub enforcement: Option<Enforcement>,
}

worded_enum! {
    /// What lies between two cards, nearest first.
    Distance { Linked = "link", Switch = "switch", Bridge = "bridge", Numa = "numa", Far = "far" }
}

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
    Vendor { Nvidia = "nvidia", Amd = "amd", Intel = "intel" }
}

worded_enum! {
    /// How a job is held to what it asked for.
    #[cfg_attr(test, derive(ts_rs::TS))]
    EnforcedBy { Cgroup = "cgroup", Driver = "driver", Watched = "watched", Affinity = "affinity", Variables = "variables" }
}

/// The means by which a node holds jobs to each kind of resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Enforcement {
    pub devices: EnforcedBy,
    pub memory: EnforcedBy,
    pub cpus: EnforcedBy,
    /// The memory of shared cards.
    pub vram: EnforcedBy,
    /// Why the means is not `cgroup` throughout.
    pub note: Option<String>,
}

/// A card's present state, as far as that bears on giving it to a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CardCondition {
    /// Why the card is unhealthy.
    pub trouble: Option<String>,
    pub outside: Vec<OutsideProcess>,
    /// What the driver, a desktop or an overrun takes of the memory that shared jobs could have.
    pub withheld: Mib,
    /// What the driver and programs that block nothing would keep from a job with the whole card.
    pub occupied: Mib,
    /// The names of the outside processes, by their ids.
    pub programs: BTreeMap<u32, Name>,
}

/// A compute process that was not given the card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct OutsideProcess {
    pub pid: u32,
    pub user: Option<Name>,
    pub vram_mib: Option<u64>,
    /// The job that the process belongs to, if that job was given other cards.
    pub job: Option<JobId>,
}

impl CardCondition {
    /// The memory that a job with the whole card would find, if more is gone than a driver and a
    /// desktop take. People ask for a card's full size, and do not mean to exclude those.
    pub fn memory_left(&self, card: &CardInfo) -> Option<Mib> {
        let ordinary = (card.vram.0 / 4).clamp(1024, 2048).max(card.vram.0 / 10);
        (self.occupied.0 > ordinary).then(|| Mib(card.vram.0.saturating_sub(self.occupied.0)))
    }

    /// An outside process, as `process 7 (python)`.
    pub fn label(&self, pid: u32) -> String {
        let name = self.programs.get(&pid).map_or(String::new(), |name| format!(" ({name})"));
        format!("process {pid}{name}")
    }

    /// Why the card cannot be given.
    pub fn why_unfit(&self) -> Option<String> {
        if self.trouble.is_some() || self.outside.is_empty() {
            return self.trouble.clone();
        }
        let processes = self.outside.iter().map(|OutsideProcess { pid, user, vram_mib, job }| {
            let whose = match (job, user) {
                (Some(job), _) => format!(" of job {job}"),
                (None, Some(user)) => format!(" of {user}"),
                (None, None) => String::new(),
            };
            let size = vram_mib.map_or(String::new(), |mib| format!(" with {}", Mib(mib).rough()));
            format!("{}{whose}{size}", self.label(*pid))
        });
        Some(format!("in use by {}, which Rota did not put there", listed(processes)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardInfo {
    /// The short name that jobs ask for, as `rtx3090`.
    pub kind: Name,
    /// The maker's full name for the card.
    pub model: Name,
    pub vram: Mib,
    pub uuid: Name,
    pub pci: Name,
    pub vendor: Vendor,
    /// A MIG slice. A process sees only one.
    pub is_slice: bool,
    /// The card has no memory of its own, and uses the host's.
    pub is_unified: bool,
}

impl CardInfo {
    /// A card with an address and a UUID that depend on nothing but its node, type and index.
    pub(crate) fn simulated(node: &str, index: usize, kind: &str, vram: Mib) -> CardInfo {
        let fnv32 = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let node = node.bytes().chain(kind.bytes()).fold(0x811c_9dc5, fnv32);
        let slot = index + 1;
        CardInfo {
            kind: kind.into(),
            model: kind.into(),
            vram,
            uuid: format!("GPU-{node:08x}-0000-0000-0000-{index:012x}").into(),
            pci: format!("{:04x}:{:02x}:00.0", slot >> 8, slot & 0xff).into(),
            vendor: Vendor::Nvidia,
            is_slice: false,
            is_unified: false,
        }
    }

    pub(crate) fn suits(&self, request: &Request) -> bool {
        let has_memory = match request.slice() {
            Some(size) => size <= self.vram,
            None => request.vram.is_none_or(|vram| vram.is_met_by(self.vram)),
        };
        has_memory
            && (request.gpus_at(0) < 2 || !self.is_slice)
            && request.gpu_type.as_ref().is_none_or(|wanted| self.is_of_type(wanted))
    }

    /// How much of the card a job has, in thousandths.
    pub(crate) fn portion(&self, request: &Request) -> u64 {
        request.slice().map_or(WHOLE_CARD, |size| {
            (size.0 * WHOLE_CARD / self.vram.0.max(1)).clamp(1, WHOLE_CARD)
        })
    }

    /// Letter case and punctuation do not count: `RTX_3090` is `rtx3090`.
    pub(crate) fn is_of_type(&self, wanted: &str) -> bool {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        // A slice also goes by its profile alone, as 1g.10gb.
        let profile = if self.is_slice { self.kind.rsplit('_').next() } else { None };
        let names = [Some(&*self.kind), Some(&*self.model), profile];
        wanted
            .split('|')
            .any(|one| names.iter().flatten().any(|name| letters(name).eq(letters(one))))
    }
}

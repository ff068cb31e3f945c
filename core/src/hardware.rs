//! A node's hardware, as the node or the configuration describes it.

use crate::job::{JobId, Request, WHOLE_CARD};
use crate::prelude::*;
use crate::units::Mib;
use crate::words::{listed, worded_enum};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub cpus: u32,
    pub mem: Mib,
    /// In PCI order, or in the order declared. A card's position is its index.
    pub cards: Vec<CardInfo>,
    /// Why there are no cards, or why some are missing.
    pub note: Option<String>,
    /// Between cards, by their PCI addresses. Any other pair is [`Distance::Far`].
    pub distances: Vec<(Name, Name, Distance)>,
    /// `None` for a node that has never run.
    pub enforcement: Option<Enforcement>,
}

worded_enum! {
    /// What lies between two cards, nearest first.
    Distance { Linked = "link", Switch = "switch", Bridge = "bridge", Numa = "numa", Far = "far" }
}

worded_enum!(Vendor { Nvidia = "nvidia", Amd = "amd", Intel = "intel" });

worded_enum! {
    /// How a job is held to what it asked for.
    Means { Cgroup = "cgroup", Driver = "driver", Watched = "watched", Affinity = "affinity", Variables = "variables" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    pub devices: Means,
    pub memory: Means,
    pub cpus: Means,
    /// For shared cards.
    pub vram: Means,
    /// Why it is not `cgroup` throughout.
    pub note: Option<String>,
}

/// How a card stands at present, as far as that bears on giving it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CardCondition {
    /// Why it is unhealthy.
    pub trouble: Option<String>,
    pub outside: Vec<Outsider>,
    /// What the driver, a desktop or an overrun takes of the memory that shared jobs could have.
    pub withheld: Mib,
}

/// A compute process that was not given the card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outsider {
    pub pid: u32,
    pub user: Option<Name>,
    pub vram_mib: Option<u64>,
    /// The job that it belongs to, if it has strayed from one.
    pub job: Option<JobId>,
}

impl CardCondition {
    /// Why the card cannot be given.
    pub fn objection(&self) -> Option<String> {
        let each = self.outside.iter().map(|Outsider { pid, user, vram_mib, job }| {
            let whose = job
                .map(|job| format!("job {job}"))
                .or(user.as_ref().map(ToString::to_string))
                .map_or(String::new(), |whose| format!(" of {whose}"));
            format!(
                "process {pid}{whose}{}",
                vram_mib.map_or(String::new(), |mib| format!(" with {}", Mib(mib).rough()))
            )
        });
        self.trouble.clone().or((!self.outside.is_empty())
            .then(|| format!("in use by {}, which Rota did not put there", listed(each))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardInfo {
    /// The short name that jobs ask for, as `rtx3090`.
    pub kind: Name,
    /// The maker's full name for it.
    pub model: Name,
    pub vram: Mib,
    pub uuid: Name,
    pub pci: Name,
    pub vendor: Vendor,
    /// A MIG slice. A process sees only one.
    pub is_slice: bool,
    /// It has no memory of its own, and uses the host's.
    pub is_unified: bool,
}

impl CardInfo {
    /// A card with an address and a UUID that depend on nothing but its node, type and index.
    pub(crate) fn simulated(node: &str, index: usize, kind: &str, vram: Mib) -> CardInfo {
        let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let node = node.bytes().chain(kind.bytes()).fold(0x811c_9dc5, fnv);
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
        let names = [&self.kind, &self.model];
        // A slice also goes by its profile alone, as 1g.10gb.
        let profile = self.kind.rsplit('_').next().filter(|_| self.is_slice);
        wanted.split('|').any(|one| {
            names
                .iter()
                .map(|name| &***name)
                .chain(profile)
                .any(|name| letters(name).eq(letters(one)))
        })
    }
}

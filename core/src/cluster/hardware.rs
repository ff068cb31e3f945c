//! A node's hardware, as the node or the configuration describes it.

use crate::job::Request;
use crate::prelude::*;
use crate::units::Mib;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: u32,
    pub mem: Mib,
    /// In PCI order, or in the order declared. A card's position is its index.
    pub cards: Vec<CardInfo>,
    /// Why there are no cards, or why some are missing.
    pub note: Option<String>,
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
        }
    }

    pub(crate) fn suits(&self, request: &Request) -> bool {
        request.vram.is_none_or(|vram| vram.is_met_by(self.vram))
            && request.gpu_type.as_ref().is_none_or(|wanted| self.is_of_type(wanted))
    }

    /// Letter case and punctuation do not count: `RTX_3090` is `rtx3090`.
    pub(crate) fn is_of_type(&self, wanted: &str) -> bool {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        let names = [&self.kind, &self.model];
        wanted.split('|').any(|one| names.iter().any(|name| letters(name).eq(letters(one))))
    }
}

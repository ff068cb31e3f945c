//! The part of a job's environment that depends on its node: above all, each vendor's mask.

use std::collections::BTreeSet;
use std::net::TcpListener;

use rota_core::hardware::{CardInfo, Vendor};

use super::containers::INSIDE_VARIABLE;
use crate::gpu::Sample;
use crate::image::{APPTAINER_VARIABLE, find_apptainer};
use crate::instance::{Instance, Kind};
use crate::payload::{Environment, MARK_VARIABLE, set_default, set_variables};
use crate::sys::comma_list;

/// Variables that describe other cards, another node or another server, if the submitter has them.
const STALE: [&str; 7] = [
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ROTA_HOME",
    APPTAINER_VARIABLE,
    INSIDE_VARIABLE,
];

/// A job's cards, and what else its libraries will find.
pub struct VisibleCards<'a> {
    pub cards: &'a [(u32, CardInfo)],
    /// `None` on a simulated node.
    pub sample: Option<&'a Sample>,
    /// The libraries will find no other card.
    pub is_confined: bool,
}

pub fn complete(
    environment: &mut Environment,
    visible: &VisibleCards,
    mark: &str,
    instance: &Instance,
) {
    let mut ours = vec![
        ("ROTA_GPUS", comma_list(visible.cards.iter().map(|(index, _)| index))),
        ("ROTA_GPU_UUIDS", comma_list(visible.cards.iter().map(|(_, card)| &card.uuid))),
        ("ROTA_GPU_PCI_IDS", comma_list(visible.cards.iter().map(|(_, card)| &card.pci))),
        (MARK_VARIABLE, mark.into()),
    ];
    ours.extend(visible.masks());
    environment.retain(|(name, _)| !STALE.iter().any(|stale| name == stale));
    set_variables(environment, ours);
    choose_torchrun_port(environment);
    environment.extend(find_apptainer().map(|path| (APPTAINER_VARIABLE.into(), path.into())));
    // A job must find its server from any folder and any node.
    if instance.kind == Kind::Named {
        environment.push(("ROTA_HOME".into(), instance.home.clone().into()));
    }
}

/// Two jobs on one machine would otherwise meet on torchrun's default port. For a job on several
/// nodes, the server has settled the port.
fn choose_torchrun_port(environment: &mut Environment) {
    if environment.iter().any(|(name, value)| name == "PET_NNODES" && value == "1")
        && let Ok(free) = TcpListener::bind(("0.0.0.0", 0)).and_then(|socket| socket.local_addr())
    {
        for name in ["ROTA_MASTER_PORT", "PET_MASTER_PORT"] {
            set_default(environment, name, &free.port().to_string());
        }
    }
}

/// JAX and TensorFlow take most of a card when they start, unless they are told to take only what
/// they need. On a shared card that would get the job killed, and could starve its neighbours first.
pub fn allocate_on_demand(environment: &mut Environment) {
    set_default(environment, "XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    set_default(environment, "TF_FORCE_GPU_ALLOW_GROWTH", "true");
}

impl VisibleCards<'_> {
    fn masks(&self) -> Vec<(&'static str, String)> {
        let has = |vendor| self.sample.is_some_and(|sample| sample.has(vendor));
        let [cuda, rocr, level_zero] =
            [Vendor::Nvidia, Vendor::Amd, Vendor::Intel].map(|vendor| self.mask(vendor));
        // HIP's and OpenCL's masks count within what ROCR's has left.
        let left = comma_list(0..self.of(Vendor::Amd).count());
        let uuids = comma_list(self.of(Vendor::Nvidia).map(|(_, card)| &card.uuid));
        let or =
            |mask: &str, otherwise: &str| if mask.is_empty() { otherwise } else { mask }.to_owned();
        // Ray wants CUDA's value to equal HIP's, which is safe where it can name no NVIDIA card.
        let without_cuda = if has(Vendor::Nvidia) && !self.is_confined { "" } else { &left };
        let mut masks = vec![
            // CUDA's own order is fastest first, in which an index could mean another card.
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
            ("CUDA_VISIBLE_DEVICES", or(&cuda, without_cuda)),
            ("NVIDIA_VISIBLE_DEVICES", or(&uuids, "void")),
        ];
        if !level_zero.is_empty() {
            masks.extend([
                ("ZE_AFFINITY_MASK", level_zero),
                ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1".into()),
                ("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE".into()),
            ]);
        } else if self.cards.is_empty() || self.must_hide(Vendor::Intel) {
            // An empty mask hides nothing from Level Zero; an ordinal that no card has hides all.
            masks.push(("ZE_AFFINITY_MASK", "-1".into()));
        }
        // Frameworks take AMD's variables as a sign of AMD cards, and verl fails if HIP's differs
        // from CUDA's, which Ray narrows for each worker. ROCR's alone is enough to hide cards.
        let may_have_amd = self.sample.is_none() || has(Vendor::Amd);
        if self.cards.is_empty() && may_have_amd || !rocr.is_empty() {
            masks.extend([
                ("ROCR_VISIBLE_DEVICES", rocr),
                ("HIP_VISIBLE_DEVICES", left.clone()),
                ("GPU_DEVICE_ORDINAL", left),
            ]);
        } else if self.must_hide(Vendor::Amd) {
            masks.push(("ROCR_VISIBLE_DEVICES", String::new()));
        }
        masks
    }

    /// Whether only a mask keeps the job from this maker's cards. Integrated graphics are nobody's.
    fn must_hide(&self, vendor: Vendor) -> bool {
        !self.is_confined && self.sample.is_some_and(|sample| sample.offers(vendor))
    }

    pub fn of(&self, vendor: Vendor) -> impl Iterator<Item = &(u32, CardInfo)> {
        self.cards.iter().filter(move |(_, card)| card.vendor == vendor)
    }

    /// Indices, because several frameworks crash on UUIDs. A MIG slice has no index.
    fn mask(&self, vendor: Vendor) -> String {
        let is_doubtful =
            !self.is_confined && self.sample.is_some_and(|sample| sample.has_doubtful_indices);
        let is_own = |info: &CardInfo| self.cards.iter().any(|(_, own)| own.uuid == info.uuid);
        let found =
            self.sample.iter().flat_map(|sample| &sample.cards).filter(|card| {
                card.info.vendor == vendor && (!self.is_confined || is_own(&card.info))
            });
        let ordinals: BTreeSet<u32> = found.map(|card| card.ordinal).collect();
        comma_list(self.of(vendor).map(|(index, info)| {
            if info.is_slice || vendor == Vendor::Nvidia && is_doubtful {
                return info.uuid.to_string();
            }
            match self.sample.and_then(|sample| sample.card(&info.uuid)) {
                Some(card) => ordinals.range(..card.ordinal).count().to_string(),
                None => index.to_string(),
            }
        }))
    }
}

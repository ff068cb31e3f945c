//! What a job asks for.

use super::Constraint;
use crate::hostlist::compress;
use crate::prelude::*;
use crate::units::{Mib, Span, Vram};
use crate::words::counted;

/// Everything about a job that bears on where and when it fits: its shape.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub time_limit: Option<Span>,
    pub nodes: u32,
    /// `cpus`, `mem` and `gres` are for each node.
    pub cpus: u32,
    /// The cards of the whole job, spread over its nodes as evenly as they go.
    pub gpus: u32,
    pub vram: Option<Vram>,
    /// The job takes only `vram` of each card, beside other such jobs.
    pub share: bool,
    /// One type, or several joined by `|`.
    pub gpu_type: Option<String>,
    pub mem: Option<HostMemory>,
    pub gres: BTreeMap<String, u32>,
    pub constraint: Option<Constraint>,
    /// Of the nodes that have room, those with these features come first.
    pub prefer: Option<Constraint>,
    /// The only nodes that the job may have, unless the list is empty.
    pub nodelist: Vec<Name>,
    pub exclude: Vec<Name>,
    /// The job takes all CPUs of each node. `cpus` is then what the smallest suitable node has.
    pub exclusive: bool,
    /// The job runs only on the cards of this booking, while it is in force.
    pub booking: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostMemory {
    PerNode(Mib),
    PerGpu(Mib),
}

impl Default for Request {
    fn default() -> Request {
        Request {
            time_limit: None,
            nodes: 1,
            cpus: 1,
            gpus: 0,
            vram: None,
            share: false,
            gpu_type: None,
            mem: None,
            gres: BTreeMap::new(),
            constraint: None,
            prefer: None,
            nodelist: Vec::new(),
            exclude: Vec::new(),
            exclusive: false,
            booking: None,
        }
    }
}

impl Request {
    /// The memory that a shared job takes of each card; `None` for a job on whole cards.
    pub fn slice(&self) -> Option<Mib> {
        if self.share { self.vram.map(|vram| vram.size) } else { None }
    }

    pub fn allows_node(&self, node: &Name) -> bool {
        (self.nodelist.is_empty() || self.nodelist.contains(node)) && !self.exclude.contains(node)
    }

    /// The cards on the node at `rank`. The first nodes get one more if they do not divide evenly.
    pub(crate) fn gpus_at(&self, rank: u32) -> u32 {
        (self.gpus - rank.min(self.gpus)).div_ceil(self.nodes)
    }

    /// The fewest cards that any of the job's nodes gives.
    pub(crate) fn min_gpus_per_node(&self) -> u32 {
        if self.nodes == 1 { self.gpus } else { self.gpus / self.nodes }
    }

    /// The host memory that the job reserves on each node.
    pub fn host_memory(&self) -> Option<Mib> {
        self.mem.map(|mem| match mem {
            HostMemory::PerNode(size) => size,
            HostMemory::PerGpu(size) => Mib(size.0.saturating_mul(self.gpus_at(0).into())),
        })
    }

    /// `2 a100 GPUs with 38G`.
    pub(crate) fn describe_gpus(&self, count: u32) -> String {
        let noun = self.gpu_type.as_ref().map_or("GPU".into(), |kind| format!("{kind} GPU"));
        match (self.slice(), self.vram) {
            (Some(size), _) => {
                let each = if count > 1 { "each of " } else { "" };
                format!("{size} of {each}{}", counted(count, &format!("shared {noun}")))
            }
            (None, Some(vram)) => format!("{} with {vram}", counted(count, &noun)),
            (None, None) => counted(count, &noun),
        }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.gpus > 0 {
            write!(f, "{}, ", self.describe_gpus(self.gpus))?;
        }
        if self.nodes > 1 {
            write!(f, "{} nodes, each with ", self.nodes)?;
        }
        f.write_str(&counted(self.cpus, "CPU"))?;
        if let Some(size) = self.host_memory() {
            write!(f, ", {size} of host memory")?;
        }
        for (name, count) in &self.gres {
            write!(f, ", {name}:{count}")?;
        }
        if let Some(wanted) = &self.constraint {
            write!(f, ", a node with {wanted}")?;
        }
        if let Some(wanted) = &self.prefer {
            write!(f, ", preferring {wanted}")?;
        }
        if self.exclusive {
            f.write_str(", the node to itself")?;
        }
        for (words, nodes) in [("on", &self.nodelist), ("not on", &self.exclude)] {
            if !nodes.is_empty() {
                write!(f, ", {words} {}", compress(nodes))?;
            }
        }
        if let Some(booking) = &self.booking {
            write!(f, ", in booking {booking}")?;
        }
        Ok(())
    }
}

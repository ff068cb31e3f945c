use super::Constraint;
use crate::prelude::*;
use crate::units::{Mib, Span, Vram};
use crate::words::counted;

/// Everything about a job that bears on where and when it fits: its shape.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub time_limit: Option<Span>,
    pub nodes: u32,
    /// On each node, as are `mem` and `gres`.
    pub cpus: u32,
    /// For the whole job, spread as evenly as they go.
    pub gpus: u32,
    pub vram: Option<Vram>,
    /// It takes only `vram` of each card, beside other such jobs.
    pub share: bool,
    /// One type, or several joined by `|`.
    pub gpu_type: Option<String>,
    pub mem: Option<HostMemory>,
    pub gres: BTreeMap<String, u32>,
    pub constraint: Option<Constraint>,
    /// The only nodes that it may have, unless empty; and those that it may not.
    pub nodelist: Vec<Name>,
    pub exclude: Vec<Name>,
    /// It takes all CPUs of each node. `cpus` is then what the smallest that suits has.
    pub exclusive: bool,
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
            nodelist: Vec::new(),
            exclude: Vec::new(),
            exclusive: false,
        }
    }
}

impl Request {
    /// What it takes of each card, unless that is all.
    pub fn slice(&self) -> Option<Mib> {
        self.vram.filter(|_| self.share).map(|vram| vram.size)
    }

    pub(crate) fn allows_node(&self, node: &Name) -> bool {
        (self.nodelist.is_empty() || self.nodelist.contains(node)) && !self.exclude.contains(node)
    }

    /// The first nodes get one more if the cards do not divide evenly.
    pub(crate) fn gpus_at(&self, rank: u32) -> u32 {
        (self.gpus - rank.min(self.gpus)).div_ceil(self.nodes)
    }

    /// On any one of its nodes.
    pub(crate) fn least_gpus(&self) -> u32 {
        if self.nodes == 1 { self.gpus } else { self.gpus / self.nodes }
    }

    /// The host memory that it reserves on each node.
    pub fn host_memory(&self) -> Option<Mib> {
        self.mem.map(|mem| match mem {
            HostMemory::PerNode(size) => size,
            HostMemory::PerGpu(size) => Mib(size.0.saturating_mul(self.gpus_at(0).into())),
        })
    }

    /// `2 a100 GPUs with 38G`.
    pub(crate) fn describe_gpus(&self, count: u32) -> String {
        let noun = self.gpu_type.as_ref().map_or("GPU".into(), |kind| format!("{kind} GPU"));
        let memory = self.vram.map_or(String::new(), |vram| format!(" with {vram}"));
        match self.slice() {
            Some(size) => format!(
                "{size} of {}{}",
                if count > 1 { "each of " } else { "" },
                counted(count, &format!("shared {noun}"))
            ),
            None => counted(count, &noun) + &memory,
        }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = Vec::new();
        parts.extend((self.gpus > 0).then(|| self.describe_gpus(self.gpus)));
        let spread = if self.nodes > 1 {
            format!("{} nodes, each with ", self.nodes)
        } else {
            String::new()
        };
        parts.push(spread + &counted(self.cpus, "CPU"));
        parts.extend(self.host_memory().map(|size| format!("{size} of host memory")));
        parts.extend(self.gres.iter().map(|(name, count)| format!("{name}:{count}")));
        parts.extend(self.constraint.iter().map(|wanted| format!("a node with {wanted}")));
        parts.extend(self.exclusive.then(|| "the node to itself".into()));
        parts.extend(
            (!self.nodelist.is_empty())
                .then(|| format!("on {}", crate::hostlist::compress(&self.nodelist))),
        );
        parts.extend(
            (!self.exclude.is_empty())
                .then(|| format!("not on {}", crate::hostlist::compress(&self.exclude))),
        );
        f.write_str(&parts.join(", "))
    }
}

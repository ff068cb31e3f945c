//! The options whose meaning depends on the lab: shards, whole nodes, and tasks without a number of nodes.

use super::State;
use crate::cluster::amounts::{CPUS, MEM};
use crate::job::{HostMemory, JobOptions, Refusal, Spec, Topic};
use crate::prelude::*;
use crate::schedule::fit::PlacementRequest;
use crate::units::{Mib, Vram};

impl State {
    /// Gives `attempt` the options in Rota's own terms, on ever more nodes while it finds them too small.
    pub(super) fn spelled_out<T>(
        &self,
        options: &JobOptions,
        attempt: impl Fn(&JobOptions) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut options = Cow::Borrowed(options);
        if let Some((gres, shards)) =
            options.gres.as_ref().and_then(|gres| Some((gres, gres.shards?)))
        {
            let size = Mib(self.config.shard.0.saturating_mul(shards.into()).min(Mib::LARGEST.0));
            let vram = options.vram.or(gres.vram).unwrap_or(Vram { size, whole_gib: false });
            (options.to_mut().vram, options.to_mut().share) = (Some(vram), true);
        }
        let Some(slurm) = &options.slurm else { return attempt(&options) };
        let (counts, mut first) = (slurm.node_counts(&options), None);
        for nodes in *counts.start()
            ..=(*counts.end()).min(self.jobs.cluster.nodes.len() as u32).max(*counts.start())
        {
            match slurm
                .sized(&options, nodes, self.config.defaults.cpus)
                .and_then(|sized| attempt(&sized))
            {
                Err(refusal) => first = first.or(Some(refusal)),
                accepted => return accepted,
            }
        }
        Err(first.unwrap_or(Refusal::Invalid("a job needs a node".into())))
    }

    /// `--exclusive`, and Slurm's `--mem=0`, ask for what the smallest node that suits has.
    pub(super) fn fill_whole_nodes(
        &self,
        spec: &mut Spec,
        options: &JobOptions,
    ) -> Result<(), Refusal> {
        for node in options.nodelist.iter().chain(&options.exclude).flatten() {
            self.check_node(node).map_err(|why| Refusal::About(Topic::Node, why.to_string()))?;
        }
        let all_memory = options.slurm.is_some() && options.mem == Some(Mib(0));
        if !options.exclusive && !all_memory {
            return Ok(());
        }
        let (config, asked) = (&self.config, Arc::new(spec.clone()));
        let suits = |node: &&crate::cluster::Node| {
            config.partitions_of(&asked).any(|partition| {
                PlacementRequest::new(config, &asked, partition).fits_in(node, &node.installed)
            })
        };
        let least = |slot: usize| {
            self.jobs.cluster.nodes.iter().filter(suits).map(|node| node.installed.0[slot]).min()
        };
        let takes_cards = options.exclusive
            && options.slurm.is_some()
            && options.gpus(1)?.is_none()
            && asked.request.gpus == 0;
        let cards = self
            .jobs
            .cluster
            .nodes
            .iter()
            .filter(suits)
            .map(|node| node.cards.iter().filter(|card| !card.info.is_slice).count() as u32)
            .min();
        let request = Arc::make_mut(&mut spec.request);
        request.gpus =
            cards.filter(|_| takes_cards).map_or(request.gpus, |each| each * request.nodes);
        request.cpus =
            least(CPUS).filter(|_| options.exclusive).map_or(request.cpus, |cpus| cpus as u32);
        request.mem = least(MEM)
            .filter(|_| all_memory)
            .map(|mib| HostMemory::PerNode(Mib(mib as u64)))
            .or(all_memory.then_some(HostMemory::PerNode(Mib(0))))
            .or(request.mem);
        Ok(())
    }
}

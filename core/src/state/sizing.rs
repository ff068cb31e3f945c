//! The options whose meaning depends on the lab: shards, whole nodes, tasks without a number of
//! nodes, and those that a job leaves to the defaults.

use crate::cluster::Node;
use crate::cluster::amounts::{CPUS, MEM};
use crate::config::{Config, JobDefaults};
use crate::job::{HostMemory, JobOptions, Refusal, Spec, Topic};
use crate::message::Denial;
use crate::prelude::*;
use crate::schedule::{Inputs, PlacementRequest};
use crate::units::{Mib, Vram};

/// Gives `attempt` the options in Rota's own terms, on ever more nodes while it finds them too small.
/// If none will do, Slurm's `--time-min` takes the place of the time limit.
pub(super) fn spelled_out<T>(
    inputs: Inputs,
    options: &JobOptions,
    defaults: &JobDefaults,
    attempt: impl Fn(&JobOptions) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let mut options = Cow::Borrowed(options);
    if let Some(gres) = &options.gres
        && let Some(shards) = gres.shards
    {
        let size = Mib(inputs.config.shard.0.saturating_mul(shards.into()).min(Mib::MAX.0));
        let vram = options.vram.or(gres.vram).unwrap_or(Vram { size, whole_gib: false });
        options.to_mut().vram = Some(vram);
        options.to_mut().share = true;
    }
    let Some(slurm) = &options.slurm else { return attempt(&options) };
    let (fewest, most) = slurm.node_counts(&options).into_inner();
    let mut counts: Vec<u32> =
        (fewest..=most.min(inputs.nodes().len() as u32).max(fewest)).collect();
    if slurm.remark("spread-job").is_some() {
        counts.reverse();
    }
    let least_time = slurm.remark("time-min").and_then(|text| text.parse().ok());
    let times = [options.time].into_iter().chain(least_time.map(Some));
    let mut first_refusal = None;
    for (time, nodes) in times.flat_map(|time| counts.iter().map(move |&nodes| (time, nodes))) {
        let sized =
            slurm.sized(&options, nodes, &inputs.config.defaults, |gpus| defaults.cpus_for(gpus));
        match sized.and_then(|sized| attempt(&JobOptions { time, ..sized })) {
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
            accepted => return accepted,
        }
    }
    Err(first_refusal.unwrap_or_else(|| Denial::NoNodes.into()))
}

/// `--exclusive`, and Slurm's `--mem=0`, ask for what the smallest node that suits has.
pub(super) fn fill_whole_nodes(
    inputs: Inputs,
    spec: &mut Spec,
    options: &JobOptions,
) -> Result<(), Refusal> {
    let mut named = options.nodelist.iter().chain(&options.exclude).flatten();
    if let Some(unknown) = named.find(|name| inputs.jobs.cluster().position(name).is_none()) {
        let why = Denial::UnknownNode(inputs.nodes(), unknown).to_string();
        return Err(Refusal::About(Topic::Node, why));
    }
    let all_memory = options.slurm.is_some() && options.mem == Some(Mib(0));
    if !options.exclusive && !all_memory {
        return Ok(());
    }
    let config = inputs.config;
    let asked = Arc::new(spec.clone());
    let is_suitable = |node: &&Node| {
        config.partitions_of(&asked).any(|partition| {
            PlacementRequest::new(config, &asked, partition).fits_in(node, &node.installed)
        })
    };
    let suitable = || inputs.nodes().iter().filter(is_suitable);
    let least = |slot: usize| suitable().map(|node| node.installed.0[slot]).min();
    let whole_cards = |node: &Node| node.cards.iter().filter(|card| !card.info.is_slice).count();
    let request = Arc::make_mut(&mut spec.request);
    if options.exclusive
        && options.slurm.is_some()
        && options.gpus(1)?.is_none()
        && request.gpus == 0
        && let Some(each) = suitable().map(whole_cards).min()
    {
        request.gpus = each as u32 * request.nodes;
    }
    if options.exclusive
        && let Some(cpus) = least(CPUS)
    {
        request.cpus = cpus as u32;
    }
    if all_memory {
        request.mem = Some(HostMemory::PerNode(Mib(least(MEM).unwrap_or(0) as u64)));
    }
    Ok(())
}

/// Gives the job its partition's defaults for what its user has not said. They are worked out when
/// it comes into a partition, and its CPUs and memory again when its size changes.
pub(super) fn fill_defaults(
    config: &Config,
    spec: &mut Spec,
    options: &JobOptions,
    is_moved: bool,
) {
    let counts = [options.nodes, options.cpus].iter().any(Option::is_some);
    let cards = options.gpus.is_some() || options.gpus_per_node.is_some() || options.gres.is_some();
    let kinds = options.vram.is_some() || options.gpu_type.is_some();
    if !(is_moved || counts || cards || kinds || options.exclusive) {
        return;
    }
    let (defaults, given) = (config.defaults_of(spec), spec.given);
    let request = Arc::make_mut(&mut spec.request);
    if is_moved && !given.time {
        request.time_limit = defaults.time.and_then(|limit| limit.0);
    }
    if !given.cpus && !request.exclusive {
        request.cpus = defaults.cpus_for(request.gpus_at(0));
    }
    if !given.mem {
        request.mem = defaults.memory_for(request);
        if let Some(slurm) = &mut spec.slurm {
            let is_per_node = matches!(request.mem, Some(HostMemory::PerNode(_)));
            Arc::make_mut(slurm).mem_per_cpu = defaults.mem_per_cpu.filter(|_| is_per_node);
        }
    }
}

//! How a step's tasks, CPUs and cards lie over its job's nodes.

use rota_core::job::{Gpus, GresList, Job, Run, SlurmJob, spread};
use rota_core::slurm::variables::tasks_by_node;
use rota_core::slurm::{Distribution, Fault, Given, GpuBinding};
use rota_core::units::Mib;

use super::step_refused;
use crate::slurm::fault;

pub struct Layout {
    /// The ranks in the job of the nodes that the step may use.
    pub candidates: Vec<usize>,
    /// One share for each node that the step needs.
    pub shares: Vec<NodeShare>,
    pub cpus_per_task: Option<u32>,
    pub binding: GpuBinding,
    /// The ranks of each share's tasks.
    pub ranks: Vec<Vec<u32>>,
}

#[derive(Clone, Copy)]
pub struct NodeShare {
    pub tasks: u32,
    pub cpus: u32,
    /// `None` if the step names no cards, and so has all the job's.
    pub gpus: Option<u32>,
}

impl Layout {
    /// If `is_whole_job`, the options have made the job, and are met by it.
    pub fn new(given: &Given, job: &Job, run: &Run, is_whole_job: bool) -> Result<Layout, Fault> {
        let own = given.shape()?;
        let of_job =
            job.spec.slurm.as_deref().cloned().unwrap_or(SlurmJob::new(given.submit_command));
        let only = given.hosts("nodelist")?;
        let never = given.hosts("exclude")?.unwrap_or_default();
        let first = given.parsed::<usize>("relative")?;
        if only.iter().flatten().any(|name| run.nodes().all(|node| node != name)) && !is_whole_job {
            return Err(step_refused(job, "Requested node configuration is not available"));
        }
        let is_allowed = |&rank: &usize| {
            only.as_ref().is_none_or(|only| only.contains(&run.parts[rank].node))
                && !never.contains(&run.parts[rank].node)
        };
        let mut candidates: Vec<usize> =
            (first.unwrap_or(0)..run.parts.len()).filter(is_allowed).collect();
        let by_tasks = own.tasks.map(|tasks| tasks.div_ceil(own.tasks_per_node.unwrap_or(1)));
        let asked = given.nodes()?;
        let asked = if is_whole_job { None } else { asked };
        let nodes = asked
            .unwrap_or(candidates.len() as u32)
            .min(if asked.is_some() { own.tasks } else { by_tasks }.unwrap_or(u32::MAX));
        if nodes == 0 || nodes as usize > candidates.len() {
            let why =
                format!("Only allocated {} nodes asked for {}", candidates.len(), nodes.max(1));
            return Err(fault(why));
        }
        if first.is_some() {
            candidates.truncate(nodes as usize);
        }

        if !is_whole_job {
            check_within(given, job)?;
        }
        let in_gres = given.parsed::<GresList>("gres")?.and_then(|gres| Some(gres.gpus?.count));
        let in_gres = in_gres.or((given.get("gres") == Some("none")).then_some(0));
        let on_each = given.parsed::<Gpus>("gpus-per-node")?.or(own.gpus_by_sockets());
        let on_each = on_each.map(|gpus| gpus.count).or(in_gres);
        let in_all = given
            .parsed::<Gpus>("gpus")?
            .map(|gpus| gpus.count)
            .or(on_each.map(|each| each.saturating_mul(nodes)));
        let usual = || {
            candidates.iter().take(nodes as usize).map(|&rank| tasks_by_node(job, run)[rank]).sum()
        };
        let cards_at = |rank: usize| run.parts[rank].cards.len() as u32;
        let held = candidates.iter().take(nodes as usize).map(|&rank| cards_at(rank));
        let gpus = in_all.or(own.tasks_per_gpu.map(|_| held.sum())).unwrap_or(0);
        let tasks = own.task_count(nodes, gpus).unwrap_or_else(usual);
        given.check_mpi(tasks)?;
        let inherits = in_all.is_none() && own.tasks_per_gpu.is_none();
        let inherited = of_job.gpus_per_task.clone().filter(|_| inherits);
        let gpus_per_task = own.gpus_per_task.clone().or(inherited).map(|gpus| gpus.count);
        let most_tasks = spread(tasks, nodes, 0);
        let cpus_per_task = own
            .cpus_per_task
            .or(of_job.cpus_per_task.filter(|each| each.saturating_mul(most_tasks) <= run.cpus));
        let share = |nth| {
            let tasks = spread(tasks, nodes, nth);
            let cpus = tasks
                .saturating_mul(cpus_per_task.unwrap_or(1))
                .min(if own.overcommits || of_job.overcommits { run.cpus } else { u32::MAX });
            let gpus = gpus_per_task.map(|each| each.saturating_mul(tasks));
            NodeShare { tasks, cpus, gpus: gpus.or(in_all.map(|all| spread(all, nodes, nth))) }
        };
        let shares: Vec<NodeShare> = (0..nodes).map(share).collect();
        const MAX_TASKS: u32 = 4096;
        if shares[0].cpus > run.cpus || tasks > MAX_TASKS {
            return Err(step_refused(job, "More processors requested than permitted"));
        }
        if shares.iter().zip(&candidates).any(|(share, &rank)| share.gpus > Some(cards_at(rank))) {
            return Err(step_refused(job, "Invalid generic resource (gres) specification"));
        }
        let binding = (own.parsed("gpu-bind").or(of_job.parsed("gpu-bind")))
            .or(gpus_per_task.map(GpuBinding::PerTask))
            .or(own.tasks_per_gpu.or(of_job.tasks_per_gpu).map(GpuBinding::Single))
            .unwrap_or(GpuBinding::None);
        let distribution = own.parsed("distribution").or(of_job.parsed("distribution"));
        let counts: Vec<u32> = shares.iter().map(|share| share.tasks).collect();
        let ranks = distribution.unwrap_or(Distribution::BLOCK).ranks(&counts);
        Ok(Layout { candidates, shares, cpus_per_task, binding, ranks })
    }

    /// One task on the first node, with all that the job has there.
    pub fn interactive() -> Layout {
        let shares = vec![NodeShare { tasks: 1, cpus: 0, gpus: None }];
        let (binding, ranks) = (GpuBinding::None, vec![vec![0]]);
        Layout { candidates: vec![0], shares, cpus_per_task: None, binding, ranks }
    }
}

/// Refuses a step whose options name a type of card that its job has not asked for, or more memory.
/// Variables are passed over, since they repeat the job's options from before any policy.
fn check_within(given: &Given, job: &Job) -> Result<(), Fault> {
    let request = job.request();
    let is_typed = |option: &str| given.variable(option).is_none();
    let in_gres = given.parsed::<GresList>("gres")?.and_then(|gres| gres.gpus);
    let mut named = vec![("gres", in_gres)];
    for option in ["gpus", "gpus-per-node", "gpus-per-task"] {
        named.push((option, given.parsed(option)?));
    }
    let of_job = || request.gpu_type.iter().flat_map(|kinds| kinds.split('|'));
    for (option, gpus) in named {
        if let Some(Gpus { kind: Some(kind), .. }) = gpus
            && is_typed(option)
            && !of_job().any(|own| own.eq_ignore_ascii_case(&kind))
        {
            let refusal = step_refused(job, "Invalid generic resource (gres) specification");
            return Err(
                refusal.because(format!("Step requested GRES (gpu:{kind}) not found in the job"))
            );
        }
    }
    match (given.parsed::<Mib>("mem")?, request.host_memory()) {
        (Some(asked), Some(held)) if asked > held && is_typed("mem") => {
            Err(step_refused(job, "Memory required by task is not available"))
        }
        _ => Ok(()),
    }
}

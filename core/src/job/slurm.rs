//! What a job keeps of having come through Slurm's commands, and how tasks become CPUs and cards.

use crate::job::{Gpus, GresList, JobOptions, Refusal, Request};
use crate::prelude::*;
use crate::units::Mib;
use crate::words::worded_enum;

worded_enum! {
    /// `Submit` is `rota submit` of a script with directives.
    #[derive(Default)]
    SubmitCommand { Sbatch = "sbatch", Srun = "srun", Salloc = "salloc", #[default] Submit = "submit" }
}

/// The options of Slurm's that Rota's own lack. [`SlurmJob::sized`] turns them into a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlurmJob {
    pub submit_command: SubmitCommand,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub gpus_per_task: Option<Gpus>,
    pub mem_per_cpu: Option<Mib>,
    /// Tasks may outnumber CPUs.
    pub overcommits: bool,
    /// The values of the rarer options, as text, by their names.
    pub remarks: BTreeMap<String, String>,
}

/// The part of `count` that goes to the node at `rank`. The first nodes get the remainder.
pub fn spread(count: u32, among: u32, rank: u32) -> u32 {
    count.saturating_sub(rank).div_ceil(among.max(1))
}

impl SlurmJob {
    pub fn new(submit_command: SubmitCommand) -> SlurmJob {
        SlurmJob { submit_command, ..SlurmJob::default() }
    }

    pub fn remark(&self, option: &str) -> Option<&str> {
        self.remarks.get(option).map(|value| &**value)
    }

    pub fn parsed<T: FromStr>(&self, option: &str) -> Option<T> {
        self.remark(option)?.parse().ok()
    }

    /// The cards on each node that `--gpus-per-socket` comes to.
    pub fn gpus_by_sockets(&self) -> Option<Gpus> {
        let each: Gpus = self.parsed("gpus-per-socket")?;
        let count = each.count.saturating_mul(self.parsed("sockets-per-node").unwrap_or(1));
        Some(Gpus { count, ..each })
    }

    /// How many tasks the job has. `None` if no option implies a count: each node then has one.
    pub fn task_count(&self, nodes: u32, gpus: u32) -> Option<u32> {
        let by_nodes = self.tasks_per_node.map(|each| each.saturating_mul(nodes));
        let by_gpus = self.tasks_per_gpu.map(|each| each.saturating_mul(gpus));
        let by_share = self.gpus_per_task.as_ref().and_then(|each| gpus.checked_div(each.count));
        let by_share = by_share.filter(|&tasks| tasks > nodes);
        self.tasks.or(by_nodes).or(by_gpus).or(by_share).filter(|&tasks| tasks > 0)
    }

    /// The numbers of nodes that the options allow, fewest first.
    pub(crate) fn node_counts(&self, options: &JobOptions) -> core::ops::RangeInclusive<u32> {
        let named = options.nodelist.as_ref().map(|hosts| hosts.len() as u32);
        let by_tasks =
            self.tasks.zip(self.tasks_per_node).map(|(tasks, each)| tasks.div_ceil(each.max(1)));
        let gpus = options.gpus.as_ref().map(|gpus| gpus.count);
        let per_node = options.gpus_per_node.as_ref().map(|each| each.count.max(1));
        let by_gpus = gpus.zip(per_node).map(|(all, each)| all.div_ceil(each).max(1));
        let most: Option<u32> = self.parsed("max-nodes");
        if let Some(nodes) = options.nodes.or(named).or(by_tasks).or(by_gpus) {
            let most = options.nodes.and(most).unwrap_or(nodes).max(nodes);
            let tasks = self.tasks.unwrap_or(u32::MAX);
            return nodes.min(tasks)..=most.min(tasks);
        }
        1..=self.tasks.or(gpus).unwrap_or(1).min(most.unwrap_or(u32::MAX)).max(1)
    }

    /// The options, with the CPUs, GPUs and memory that the tasks need on each of `nodes` nodes.
    /// `base` is what a job asks for by default, and `usual_cpus` gives the default for so many cards.
    pub(crate) fn sized(
        &self,
        options: &JobOptions,
        nodes: u32,
        base: &Request,
        usual_cpus: impl Fn(u32) -> u32,
    ) -> Result<JobOptions, Refusal> {
        let invalid = |why: &str| Err(Refusal::Invalid(why.into()));
        let mut sized = JobOptions { nodes: Some(nodes), ..options.clone() };
        if sized.gpus(nodes)?.is_none() {
            sized.gpus_per_node = self.gpus_by_sockets();
        }
        if let Some(licences) = self.parsed::<GresList>("licenses") {
            sized.gres.get_or_insert_default().counts.extend(licences.counts);
        }
        if let (Some(Mib(0)), Some(slurm)) = (sized.mem, &mut sized.slurm) {
            slurm.remarks.insert("mem".into(), "0".into());
        }
        let asked = sized.gpus(nodes)?.map(|gpus| gpus.count);
        let tasks = self.task_count(nodes, asked.unwrap_or(0));
        let most_on_one = spread(tasks.unwrap_or(nodes), nodes, 0);
        if self.tasks_per_node.is_some_and(|each| most_on_one > each) {
            return invalid("--ntasks is more than --nodes times --ntasks-per-node");
        }
        if let Some(each) = &self.gpus_per_task {
            let needed = each.count.saturating_mul(most_on_one);
            sized.gpu_type = sized.gpu_type.or(each.kind.clone());
            match asked {
                None => sized.gpus_per_node = Some(Gpus { count: needed, kind: None }),
                Some(all) if all / nodes.max(1) < needed => {
                    return invalid("the tasks need more GPUs than the job asks for");
                }
                Some(_) => {}
            }
        } else if let (None, Some(each), Some(_)) = (asked, self.tasks_per_gpu, self.tasks) {
            sized.gpus_per_node =
                Some(Gpus { count: most_on_one.div_ceil(each.max(1)), kind: None });
        }
        let gpus_on_one = sized.request(base)?.gpus_at(0);
        let busy = if self.overcommits { 1 } else { most_on_one };
        let by_tasks = (busy > 1 || self.cpus_per_task.is_some())
            .then(|| busy.saturating_mul(self.cpus_per_task.unwrap_or(1)));
        let by_gpus = match self.cpus_per_gpu {
            Some(each) if gpus_on_one > 0 => Some(each.saturating_mul(gpus_on_one)),
            _ => None,
        };
        let usual = usual_cpus(gpus_on_one);
        let mut needed = by_tasks.max(by_gpus).max(self.parsed("mincpus"));
        // A default for each card holds for several tasks too, unless the job says what each gets.
        if usual != usual_cpus(0) && self.cpus_per_task.or(self.cpus_per_gpu).is_none() {
            needed = needed.map(|count| count.max(usual));
        }
        sized.cpus = sized.cpus.or(needed);
        if let (Some(each), None, None) = (self.mem_per_cpu, sized.mem, sized.mem_per_gpu) {
            let cpus = *sized.cpus.get_or_insert(usual);
            sized.mem = Some(Mib(each.0.saturating_mul(cpus.into())));
        }
        Ok(sized)
    }
}

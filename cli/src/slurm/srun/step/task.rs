//! What one task of a step is given: its cards, its variables and its label.

use anyhow::Result;
use rota_core::hostlist::compress as compress_hosts;
use rota_core::slurm::variables::{self, Variables, add};
use rota_core::slurm::{GpuBinding, repeats};
use rota_core::words::Name;

use super::{ReservedNode, Step, TaskIndex};
use crate::client::environment::exported;
use crate::slurm::submission;
use crate::sys::{self, terminal::Size};
use crate::wire::run::{StepLabel, Task};

impl Step<'_> {
    pub(super) fn task(
        &self,
        nodes: &[ReservedNode],
        number: Option<u32>,
        index: TaskIndex,
    ) -> Result<Task> {
        let given = &self.session.given;
        let node = &nodes[index.nth_node as usize];
        let cards = self.cards(node, index);
        let mut environment = exported(given.get("export"));
        // What the job has set comes back on each node, and what another job had must not.
        let is_own_job =
            std::env::var("SLURM_JOB_ID").is_ok_and(|id| id == self.job.id.to_string());
        environment
            .retain(|(name, _)| is_own_job || !variables::is_job_variable(&name.to_string_lossy()));
        let mut all = variables::of_run(self.job, self.run, node.rank);
        if let Some(number) = number {
            let of_step = self.variables(nodes, number, index, cards.as_deref());
            all.retain(|(name, _)| of_step.iter().all(|(set, _)| set != name));
            all.extend(of_step);
        }
        // The node puts back what the job was submitted with, which a script may have changed since.
        let is_kept = |name: &str| {
            const SIZES: [&str; 4] =
                ["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS", "SLURM_NPROCS"];
            name.starts_with("SLURM_")
                && (name == "SLURM_EXPORT_ENV" || !variables::is_job_variable(name))
                || given.has("preserve-env") && SIZES.contains(&name)
        };
        for (name, value) in &environment {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && is_kept(name)
            {
                all.retain(|(set, _)| set != name);
                all.push((name.into(), value.into()));
            }
        }
        Ok(Task {
            words: self.session.task_words()?,
            terminal: (self.has_terminal && index.rank == 0).then(Size::current),
            environment: Some(environment),
            variables: all.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            folder: Some(self.folder()?.into()),
            cards,
            step: Some(self.key),
            ticket: None,
            label: number.map(|number| self.label(node, number, index)),
            umask: number.map(|_| submission::inherited().umask),
        })
    }

    fn label(&self, node: &ReservedNode, number: u32, index: TaskIndex) -> StepLabel {
        let program = self.session.words.first().map(std::path::Path::new);
        let program = program.and_then(|path| path.file_name()).unwrap_or_default();
        let name = self.session.given.get("job-name").map(String::from);
        let all_cards = self.run.parts[node.rank].cards.len() as u32;
        // Slurm charges a step that does not bound itself for all the job's CPUs on the node.
        let is_bounded = self.layout.cpus_per_task.is_some()
            || ["exact", "exclusive"].iter().any(|option| self.session.given.has(option));
        let all_cpus = if is_bounded { node.share.cpus } else { self.run.cpus };
        let (cpus, gpus) = match index.rank_on_node {
            0 => (all_cpus, node.share.gpus.unwrap_or(all_cards)),
            _ => (0, 0),
        };
        let name = name.unwrap_or_else(|| program.to_string_lossy().into());
        StepLabel { number, name, rank: index.rank, cpus, gpus }
    }

    pub(super) fn folder(&self) -> Result<std::path::PathBuf> {
        Ok(std::path::absolute(self.session.given.get("chdir").unwrap_or("."))?)
    }

    /// The variables that tell a task about its step.
    fn variables(
        &self,
        nodes: &[ReservedNode],
        number: u32,
        index: TaskIndex,
        cards: Option<&[u32]>,
    ) -> Variables {
        let node = &nodes[index.nth_node as usize];
        let counts: Vec<u32> = nodes.iter().map(|node| node.share.tasks).collect();
        let names: Vec<&Name> = nodes.iter().map(|node| &self.run.parts[node.rank].node).collect();
        let held = &self.run.parts[node.rank].cards;
        let indices = (0..)
            .zip(held)
            .filter(|(at, _)| cards.is_none_or(|cards| cards.contains(at)))
            .map(|(_, card)| card.index.to_string());
        let mut own = Variables::new();
        add(&mut own, "STEP_ID STEPID", Some(number));
        add(&mut own, "STEP_NODELIST", Some(compress_hosts(&names)));
        add(&mut own, "STEP_NUM_NODES NNODES", Some(nodes.len()));
        add(&mut own, "STEP_NUM_TASKS NTASKS NPROCS", Some(counts.iter().sum::<u32>()));
        add(&mut own, "STEP_TASKS_PER_NODE TASKS_PER_NODE", Some(repeats(&counts)));
        add(&mut own, "STEP_GPUS", indices.reduce(|list, index| format!("{list},{index}")));
        if !held.is_empty() {
            add(&mut own, "GPUS_ON_NODE", node.share.gpus);
        }
        add(&mut own, "NTASKS_PER_NODE", self.session.given.get("ntasks-per-node"));
        add(&mut own, "CPUS_PER_TASK", self.layout.cpus_per_task);
        add(&mut own, "PROCID", Some(index.rank));
        add(&mut own, "LOCALID", Some(index.rank_on_node));
        add(&mut own, "NODEID", Some(index.nth_node));
        add(&mut own, "GTIDS", Some(sys::comma_list(&self.layout.ranks[index.nth_node as usize])));
        add(&mut own, "TASK_PID SRUN_COMM_PORT STEP_LAUNCHER_PORT", Some(0));
        let distribution = if counts.iter().all(|&count| count == 1) { "cyclic" } else { "block" };
        let of_job = self.job.spec.slurm.as_ref().and_then(|slurm| slurm.remark("distribution"));
        let asked = self.session.given.get("distribution").or(of_job);
        add(&mut own, "DISTRIBUTION", asked.or(Some(distribution)));
        add(&mut own, "UMASK", Some(format!("{:04o}", submission::inherited().umask)));
        let address = self.run.meeting.as_ref().map_or("127.0.0.1", |meeting| &meeting.address);
        add(&mut own, "LAUNCH_NODE_IPADDR SRUN_COMM_HOST", Some(address));
        own
    }

    /// The cards that a task sees, counted among the job's on its node. `None` is all of them.
    fn cards(&self, node: &ReservedNode, index: TaskIndex) -> Option<Vec<u32>> {
        let of_step = node.share.gpus.map(|_| node.cards.clone());
        let of_job = 0..self.run.parts[node.rank].cards.len() as u32;
        let all = of_step.clone().unwrap_or_else(|| of_job.collect());
        // Slurm does not bind a task that is alone on its node.
        if self.layout.binding == GpuBinding::None || node.share.tasks == 1 || all.is_empty() {
            return of_step;
        }
        let bound = self.layout.binding.cards_of(index.rank_on_node, &all);
        if bound.is_empty() {
            let why = "names no card that the step has, so it gets the first";
            note!("srun: warning: the binding of task {} {why}", index.rank);
            return Some(vec![all[0]]);
        }
        Some(bound)
    }
}

//! A run's steps: their processes, and what each holds of the run's CPUs and cards.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::Sender;

use rustix::process::Pid;

use crate::payload::{Environment, set_variables};
use crate::sys::comma_list;
use crate::wire::run::Reservation;

/// An exit code as a shell gives it. Above 128, it comes with whether it stands for a signal.
pub type Exit = (i32, Option<bool>);

#[derive(Default)]
pub struct Steps {
    tasks: HashMap<Pid, RunningTask>,
    held: BTreeMap<u64, Held>,
    numbered: u32,
}

struct RunningTask {
    /// The key of the task's reservation.
    step: Option<u64>,
    exited: Sender<Exit>,
}

struct Held {
    cpus: u32,
    cards: Vec<u32>,
    is_connected: bool,
}

impl Steps {
    /// The step's number and its cards, if that much is free.
    pub fn reserve(
        &mut self,
        wanted: Reservation,
        (cpus, gpus): (u32, u32),
    ) -> Option<(u32, Vec<u32>)> {
        self.held.retain(|&key, held| {
            held.is_connected || self.tasks.values().any(|task| task.step == Some(key))
        });
        let busy: u32 = self.held.values().map(|held| held.cpus).sum();
        let free =
            (0..gpus).filter(|card| self.held.values().all(|held| !held.cards.contains(card)));
        let cards: Vec<u32> = free.take(wanted.gpus as usize).collect();
        if wanted.cpus > cpus.saturating_sub(busy) || cards.len() < wanted.gpus as usize {
            return None;
        }
        let held = Held { cpus: wanted.cpus, cards: cards.clone(), is_connected: true };
        self.held.insert(wanted.key, held);
        self.numbered += u32::from(wanted.takes_number);
        Some((self.numbered.saturating_sub(1), cards))
    }

    pub fn release(&mut self, key: u64) {
        self.held.entry(key).and_modify(|held| held.is_connected = false);
    }

    pub fn add(&mut self, task: Pid, step: Option<u64>, exited: Sender<Exit>) {
        self.tasks.insert(task, RunningTask { step, exited });
    }

    pub fn ended(&mut self, task: Pid, exit: Exit) {
        if let Some(RunningTask { exited, .. }) = self.tasks.remove(&task) {
            let _ = exited.send(exit);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Pid> {
        self.tasks.keys().copied()
    }

    pub fn of(&self, key: u64) -> Vec<Pid> {
        self.tasks.iter().filter(|(_, task)| task.step == Some(key)).map(|(&pid, _)| pid).collect()
    }
}

/// Gives a step the job's own variables, whatever its client had. With `cards`, the masks keep only
/// those at these positions.
pub fn pass_to_step(job: &Environment, step: &mut Environment, cards: Option<&[u32]>) {
    const LISTS: [&str; 8] = [
        "HIP_VISIBLE_DEVICES",
        "ROTA_GPUS",
        "ROTA_GPU_UUIDS",
        "ROTA_GPU_PCI_IDS",
        "CUDA_VISIBLE_DEVICES",
        "NVIDIA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "ZE_AFFINITY_MASK",
    ];
    const OTHERS: [&str; 7] = [
        "GPU_DEVICE_ORDINAL",
        "CUDA_DEVICE_ORDER",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
        "ZE_FLAT_DEVICE_HIERARCHY",
        "HOSTNAME",
        "XLA_PYTHON_CLIENT_PREALLOCATE",
        "TF_FORCE_GPU_ALLOW_GROWTH",
    ];
    let has_amd =
        job.iter().any(|(name, value)| name == "ROCR_VISIBLE_DEVICES" && !value.is_empty());
    let own = job.iter().filter_map(|(name, value)| {
        let name = name.to_str()?;
        let is_own = LISTS.contains(&name)
            || OTHERS.contains(&name)
            || name.starts_with("ROTA_")
            || name.starts_with("SLURM");
        if !is_own {
            return None;
        }
        let text = value.to_string_lossy();
        let is_relative = has_amd
            && ["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "CUDA_VISIBLE_DEVICES"]
                .contains(&name);
        let value = match cards {
            _ if ["", "void", "-1"].contains(&&*text) => value.clone(),
            Some(cards) if is_relative => comma_list(0..cards.len()).into(),
            Some([]) if name == "NVIDIA_VISIBLE_DEVICES" => "void".into(),
            Some([]) if name == "ZE_AFFINITY_MASK" => "-1".into(),
            Some(cards) if LISTS.contains(&name) => {
                comma_list(cards.iter().filter_map(|&at| text.split(',').nth(at as usize))).into()
            }
            _ => value.clone(),
        };
        Some((name, value))
    });
    set_variables(step, own.collect());
}

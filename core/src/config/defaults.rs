//! `[defaults]` and a partition's `defaults`: what a job gets where it does not say.

use super::value::{Text, given};
use crate::job::{Gpus, HostMemory, JobOptions, Request};
use crate::prelude::*;
use crate::units::{Mib, TimeLimit, Vram};

/// A partition's defaults have the lab's filled in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDefaults {
    pub time: Option<TimeLimit>,
    pub cpus: Option<u32>,
    /// For a job with cards, this holds before `cpus`.
    pub cpus_per_gpu: Option<u32>,
    /// At most one of `mem` and `mem_per_cpu` is set.
    pub mem: Option<Mib>,
    pub mem_per_cpu: Option<Mib>,
    /// For a job with cards, this holds before the other two.
    pub mem_per_gpu: Option<Mib>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct DefaultsTable {
    gpus: Option<u32>,
    cpus: Option<u32>,
    cpus_per_gpu: Option<u32>,
    mem: Option<Text<Mib>>,
    mem_per_cpu: Option<Text<Mib>>,
    mem_per_gpu: Option<Text<Mib>>,
    time: Option<Text<TimeLimit>>,
    pub shard: Option<Text<Vram>>,
}

impl DefaultsTable {
    /// The request of a job that gives no options, before its size is known.
    pub fn request(&self) -> Result<Request, String> {
        let options = JobOptions {
            gpus: self.gpus.map(|count| Gpus { count, kind: None }),
            cpus: self.cpus,
            mem: given(self.mem),
            time: given(self.time),
            ..JobOptions::default()
        };
        let request =
            options.request(&Request::default()).map_err(|why| format!("in [defaults], {why}"))?;
        let sizes = [
            ("mem", self.mem),
            ("mem_per_cpu", self.mem_per_cpu),
            ("mem_per_gpu", self.mem_per_gpu),
        ];
        let mut stated = sizes.iter().filter(|(_, size)| size.is_some());
        if let Some(((one, _), (other, _))) = stated.next().zip(stated.next()) {
            return Err(format!("[defaults] takes `{one}` or `{other}`, not both"));
        } else if self.cpus_per_gpu == Some(0) {
            return Err("`cpus_per_gpu` must be at least 1".into());
        }
        Ok(request)
    }

    /// The table's defaults, with those of `lab` for what it leaves out.
    pub fn over(&self, lab: JobDefaults) -> JobDefaults {
        let is_flat = self.mem.or(self.mem_per_cpu).is_some();
        let inherited = if is_flat { JobDefaults::default() } else { lab };
        let size = |own, inherited: Option<Mib>| given(own).or(inherited).filter(|&it| it > Mib(0));
        JobDefaults {
            time: given(self.time).or(lab.time),
            cpus: self.cpus.or(lab.cpus),
            cpus_per_gpu: self.cpus_per_gpu.or(lab.cpus_per_gpu),
            mem: size(self.mem, inherited.mem),
            mem_per_cpu: size(self.mem_per_cpu, inherited.mem_per_cpu),
            mem_per_gpu: size(self.mem_per_gpu, inherited.mem_per_gpu),
        }
    }

    pub fn of_partition(&self, lab: JobDefaults) -> Result<JobDefaults, String> {
        if self.gpus.is_some() || self.shard.is_some() {
            return Err("`gpus` and `shard` are for the whole lab, under [defaults]".into());
        }
        self.request().map(|_| self.over(lab))
    }
}

impl JobDefaults {
    /// The CPUs on each node of a job that has this many cards there.
    pub(crate) fn cpus_for(&self, gpus: u32) -> u32 {
        match self.cpus_per_gpu {
            Some(each) if gpus > 0 => each.saturating_mul(gpus),
            _ => self.cpus.unwrap_or(1),
        }
    }

    pub(crate) fn memory_for(&self, request: &Request) -> Option<HostMemory> {
        if request.gpus > 0 && self.mem_per_gpu.is_some() {
            return self.mem_per_gpu.map(HostMemory::PerGpu);
        }
        let for_cpus = |each: Mib| Mib(each.0.saturating_mul(request.cpus.into())).min(Mib::MAX);
        self.mem.or(self.mem_per_cpu.map(for_cpus)).map(HostMemory::PerNode)
    }
}

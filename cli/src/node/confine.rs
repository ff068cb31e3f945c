//! Holding a job to its cards, memory and CPUs, as far as this machine allows.
//!
//! The groups lie under `rota` at the top of the hierarchy, outside the service's own: systemd
//! rewrites a service's device rules at each reload.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rota_core::hardware::{Enforcement, Means};
use rota_core::units::Mib;
use rota_core::words::Name;
use sha2::{Digest, Sha256};

use crate::gpu::{self, Sample};
use crate::sys::cgroup::Cgroup;
use crate::sys::{self, device_filter};
use crate::wire::run::RunFiles;

#[derive(Default)]
pub struct Confiner {
    base: Option<Cgroup>,
    filters_devices: bool,
    pub limits_memory: bool,
    limits_cpus: bool,
    /// The most processes and threads that a job may have, if that can be enforced.
    most_tasks: Option<u64>,
    /// Why it falls short.
    note: Option<String>,
    is_service: bool,
}

impl Confiner {
    pub fn set_up() -> Confiner {
        let base = match Confiner::base() {
            Ok(base) => base,
            Err(why) => return Confiner { note: Some(why), ..Confiner::default() },
        };
        let filter = device_filter::denying(&[]).and_then(|program| {
            let trial = base.child(&format!("trial-{}", std::process::id()));
            let attached = trial
                .make()
                .and_then(|()| device_filter::attach(&program, &std::fs::File::open(&trial.0)?));
            trial.remove();
            attached
        });
        let (limits_memory, limits_cpus) = (base.hand_down("memory"), base.hand_down("cpuset"));
        let most_tasks = base.hand_down("pids").then(share_of_tasks).flatten();
        let lacking: Vec<&str> = [("memory", limits_memory), ("cpuset", limits_cpus)]
            .iter()
            .filter(|(_, has)| !has)
            .map(|&(name, _)| name)
            .collect();
        let notes = [
            filter
                .as_ref()
                .err()
                .map(|error| format!("the kernel refuses a device filter: {}", sys::reason(error))),
            (!lacking.is_empty())
                .then(|| format!("cgroup v2 has no {} controller here", lacking.join(" or "))),
        ];
        Confiner {
            base: Some(base),
            filters_devices: filter.is_ok(),
            limits_memory,
            limits_cpus,
            most_tasks,
            note: notes.into_iter().flatten().reduce(|a, b| format!("{a}; {b}")),
            is_service: std::fs::read_to_string("/proc/self/cgroup")
                .is_ok_and(|own| own.trim_end().ends_with(".service")),
        }
    }

    fn base() -> Result<Cgroup, String> {
        if sys::own_uid() != 0 {
            return Err("cgroups need a server or node that runs as root".into());
        }
        let base = match std::env::var_os("ROTA_CGROUP") {
            Some(given) if given.is_empty() => return Err("ROTA_CGROUP is set to nothing".into()),
            Some(given) => Cgroup(given.into()),
            None => {
                let top = Cgroup::top().ok_or("cgroup v2 is not mounted")?;
                let _ = ["memory", "cpuset", "pids"].map(|controller| top.hand_down(controller));
                top.child("rota")
            }
        };
        base.make().map_err(|error| {
            format!("cannot make the cgroup {}: {}", base.0.display(), sys::reason(&error))
        })?;
        let is_cgroup = base.0.join("cgroup.controllers").exists();
        is_cgroup.then_some(base).ok_or("ROTA_CGROUP is not in a cgroup v2 hierarchy".into())
    }

    pub fn enforcement(&self, sample: &Sample, driver_caps: bool) -> Enforcement {
        let choose = |has, otherwise| if has { Means::Cgroup } else { otherwise };
        let lacks_files = self.filters_devices && !self.hides_others(sample);
        let notes = self
            .note
            .iter()
            .map(String::as_str)
            .chain(lacks_files.then_some("the cards' device files are not in /dev"));
        Enforcement {
            devices: choose(self.hides_others(sample), Means::Variables),
            memory: choose(self.limits_memory, Means::Watched),
            cpus: choose(self.limits_cpus, Means::Affinity),
            vram: if driver_caps && self.base.is_some() { Means::Driver } else { Means::Watched },
            note: Some(notes.collect::<Vec<&str>>().join("; ")).filter(|text| !text.is_empty()),
        }
    }

    /// Whether a job's libraries will find its own cards alone, and so count them from 0.
    pub fn hides_others(&self, sample: &Sample) -> bool {
        self.filters_devices
            && sample
                .cards
                .iter()
                .all(|card| card.devices.first().and_then(device_number).is_some())
    }

    /// Several instances may share a machine, so the name holds a hash of the run's path.
    pub fn group_of(&self, files: &RunFiles) -> Option<Cgroup> {
        let hash = Sha256::digest(files.0.as_os_str().as_encoded_bytes());
        Some(self.base.as_ref()?.child(&format!(
            "{}-{}",
            files.0.file_name()?.display(),
            &format!("{hash:x}")[..10]
        )))
    }

    /// Without `cards`, as on a simulated node, no device is hidden.
    pub fn prepare(
        &self,
        group: &Cgroup,
        cards: Option<(&Sample, &[Name])>,
        mem: Option<Mib>,
        cpus: &[u32],
        most_processes: Option<u64>,
    ) -> io::Result<()> {
        group.make()?;
        if let Some(most) = self.most_tasks {
            group.set("pids.max", most.min(most_processes.unwrap_or(most)).max(1))?;
        }
        if let Some(mem) = mem.filter(|_| self.limits_memory) {
            group.set("memory.max", mem.0 << 20)?;
            // A machine without swap has no such file. A job that lost one process would limp on.
            let _ = (group.set("memory.swap.max", 0), group.set("memory.oom.group", 1));
        }
        if self.limits_cpus && !cpus.is_empty() {
            group.set(
                "cpuset.cpus",
                cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
            )?;
        }
        let denied = cards
            .filter(|(sample, _)| self.hides_others(sample))
            .map_or(Vec::new(), |(sample, own)| others(sample, own));
        match denied.is_empty() {
            true => Ok(()),
            false => device_filter::attach(
                &device_filter::denying(&denied)?,
                &std::fs::File::open(&group.0)?,
            ),
        }
    }

    /// Takes the supervisors' parent out of the service's cgroup, so that nothing done to the service
    /// reaches them.
    pub fn release(&self, nursery: u32) {
        if let Some(base) = self.base.as_ref().filter(|_| self.is_service) {
            let group = base.child("supervisors");
            let _ = group.make().and_then(|()| group.set("cgroup.procs", nursery));
        }
    }
}

/// A third of the machine's, which is what systemd allows one user.
fn share_of_tasks() -> Option<u64> {
    let most = |name: &str| {
        std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    Some(most("pid_max")?.min(most("threads-max")?) / 3)
}

/// The devices of every other card, also of one that does not answer.
fn others(sample: &Sample, own: &[Name]) -> Vec<(u32, u32)> {
    let numbers = |own_only: bool| {
        let cards =
            sample.cards.iter().filter(move |card| !own_only || own.contains(&card.info.uuid));
        cards.flat_map(|card| &card.devices).filter_map(device_number)
    };
    let present = gpu::numbered(&gpu::system_path("dev"), "nvidia");
    let all: BTreeSet<(u32, u32)> =
        numbers(false).chain(present.iter().filter_map(|(_, file)| device_number(file))).collect();
    all.difference(&numbers(true).collect()).copied().collect()
}

fn device_number(file: impl AsRef<Path>) -> Option<(u32, u32)> {
    let found = file.as_ref().metadata().ok().filter(|found| found.file_type().is_char_device())?;
    Some((rustix::fs::major(found.rdev()), rustix::fs::minor(found.rdev())))
}

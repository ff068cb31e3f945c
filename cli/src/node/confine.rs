//! Holding a job to its cards, memory and CPUs, as far as this machine allows.
//!
//! The groups lie under `rota` at the top of the hierarchy, outside the service's own: systemd
//! rewrites a service's device rules at each reload.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rota_core::hardware::{EnforcedBy, Enforcement};
use rota_core::words::Name;
use sha2::{Digest, Sha256};

use crate::gpu::{self, Sample};
use crate::sys::cgroup::Cgroup;
use crate::sys::{self, device_filter};
use crate::wire::link::Assignment;
use crate::wire::run::RunFiles;

#[derive(Default)]
pub struct Confiner {
    base: Option<Cgroup>,
    filters_devices: bool,
    limits_memory: bool,
    limits_cpus: bool,
    /// The most processes and threads that a job may have, if that can be enforced.
    max_tasks: Option<u64>,
    /// Why enforcement falls short.
    note: Option<String>,
    is_service: bool,
}

/// What an admitted run is given.
pub struct Grant {
    /// The latest sample, unless the node is simulated.
    pub sample: Option<Sample>,
    /// The UUIDs of the run's real cards.
    pub cards: Vec<Name>,
    /// The CPUs to pin the run to.
    pub cpus: Vec<u32>,
}

impl Confiner {
    pub fn set_up() -> Confiner {
        let base = match Confiner::base() {
            Ok(base) => base,
            Err(why) => return Confiner { note: Some(why), ..Confiner::default() },
        };
        let filter = try_device_filter(&base);
        let limits_memory = base.enable_controller("memory");
        let limits_cpus = base.enable_controller("cpuset");
        let max_tasks = if base.enable_controller("pids") { share_of_tasks() } else { None };
        let mut notes = Vec::new();
        if let Err(error) = &filter {
            notes.push(format!("the kernel refuses a device filter: {}", sys::reason(error)));
        }
        let lacking = match (limits_memory, limits_cpus) {
            (true, true) => None,
            (false, true) => Some("memory"),
            (true, false) => Some("cpuset"),
            (false, false) => Some("memory or cpuset"),
        };
        if let Some(lacking) = lacking {
            notes.push(format!("cgroup v2 has no {lacking} controller here"));
        }
        Confiner {
            base: Some(base),
            filters_devices: filter.is_ok(),
            limits_memory,
            limits_cpus,
            max_tasks,
            note: (!notes.is_empty()).then(|| notes.join("; ")),
            is_service: fs::read_to_string("/proc/self/cgroup")
                .is_ok_and(|own| own.trim_end().ends_with(".service")),
        }
    }

    pub fn limits_memory(&self) -> bool {
        self.limits_memory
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
                for controller in ["memory", "cpuset", "pids"] {
                    top.enable_controller(controller);
                }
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
        let can_cap = driver_caps && self.base.is_some();
        let choose = |has, otherwise| if has { EnforcedBy::Cgroup } else { otherwise };
        let mut notes = Vec::from_iter(self.note.as_deref());
        if self.filters_devices && !self.hides_others(sample) {
            notes.push("the cards' device files are not in /dev");
        }
        Enforcement {
            devices: choose(self.hides_others(sample), EnforcedBy::Variables),
            memory: choose(self.limits_memory, EnforcedBy::Watched),
            cpus: choose(self.limits_cpus, EnforcedBy::Affinity),
            vram: if can_cap { EnforcedBy::Driver } else { EnforcedBy::Watched },
            note: (!notes.is_empty()).then(|| notes.join("; ")),
        }
    }

    /// Whether a job's libraries will find its own cards alone, and so count them from 0.
    pub fn hides_others(&self, sample: &Sample) -> bool {
        let has_file = |card: &gpu::Card| card.devices.first().and_then(device_number).is_some();
        self.filters_devices && sample.cards.iter().all(has_file)
    }

    /// Several instances may share a machine, so the name holds a hash of the run's path.
    pub fn group_of(&self, files: &RunFiles) -> Option<Cgroup> {
        let hash = format!("{:x}", Sha256::digest(files.0.as_os_str().as_encoded_bytes()));
        let name = format!("{}-{}", files.0.file_name()?.display(), &hash[..10]);
        Some(self.base.as_ref()?.child(&name))
    }

    /// Makes the run's group and sets its limits. On a simulated node, no device is hidden.
    pub fn prepare(&self, group: &Cgroup, job: &Assignment, grant: &Grant) -> io::Result<()> {
        group.make()?;
        if let Some(max) = self.max_tasks {
            let own =
                job.launch.as_ref().ok().and_then(|(launch, _)| launch.inherited.max_processes());
            group.set("pids.max", max.min(own.unwrap_or(max)).max(1))?;
        }
        if self.limits_memory
            && let Some(mem) = job.allotment.mem
        {
            group.set("memory.max", mem.0 << 20)?;
            // A machine without swap has no such file.
            let _ = group.set("memory.swap.max", 0);
            // A job that lost only one of its processes would limp on.
            let _ = group.set("memory.oom.group", 1);
        }
        if self.limits_cpus && !grant.cpus.is_empty() {
            group.set("cpuset.cpus", sys::comma_list(&grant.cpus))?;
        }
        if let Some(sample) = &grant.sample
            && self.hides_others(sample)
        {
            let denied = other_devices(sample, &grant.cards);
            if !denied.is_empty() {
                device_filter::attach(&device_filter::denying(&denied)?, &File::open(&group.0)?)?;
            }
        }
        Ok(())
    }

    /// Takes the fork server out of the service's cgroup, so that nothing done to the service
    /// reaches the supervisors.
    pub fn move_out_of_service(&self, fork_server: u32) {
        if self.is_service
            && let Some(base) = &self.base
        {
            let group = base.child("supervisors");
            let _ = group.make().and_then(|()| group.set("cgroup.procs", fork_server));
        }
    }
}

fn try_device_filter(base: &Cgroup) -> io::Result<()> {
    let program = device_filter::denying(&[])?;
    let trial = base.child(&format!("trial-{}", std::process::id()));
    let attached =
        trial.make().and_then(|()| device_filter::attach(&program, &File::open(&trial.0)?));
    trial.remove();
    attached
}

/// A third of the machine's tasks, which is what systemd allows one user.
fn share_of_tasks() -> Option<u64> {
    let limit = |name: &str| {
        fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    Some(limit("pid_max")?.min(limit("threads-max")?) / 3)
}

/// The devices of every other card, also of one that does not answer.
fn other_devices(sample: &Sample, own: &[Name]) -> Vec<(u32, u32)> {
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

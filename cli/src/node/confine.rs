//! Holding a job to its cards, memory and CPUs, as far as this machine allows.
//!
//! Under systemd the groups lie in the [keeper](super::keeper)'s scope, since only systemd may write at
//! the top of the hierarchy. Without systemd they lie under `rota` there, as did the first release's.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rota_core::hardware::{EnforcedBy, Enforcement};
use rota_core::words::Name;
use sha2::{Digest, Sha256};

use super::keeper::{self, Keeper};
use super::linger::Linger;
use crate::gpu::{self, Sample};
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::systemd::{self, Place};
use crate::sys::{self, device_filter, locked};
use crate::wire::link::Assignment;
use crate::wire::run::RunFiles;

const CONTROLLERS: [&str; 3] = ["memory", "cpuset", "pids"];
/// NVIDIA's driver keeps its caps in this controller, from Linux 6.14 on.
const GPU_MEMORY: &str = "dmem";

#[derive(Default)]
pub struct Confiner {
    home: PathBuf,
    /// Holds the groups of new runs. It changes if someone stops the keeper's scope.
    base: Mutex<Option<Cgroup>>,
    keeper: tokio::sync::Mutex<Option<Keeper>>,
    filters_devices: bool,
    limits_memory: bool,
    limits_cpus: bool,
    /// The most processes and threads that a job may have, if that can be enforced.
    max_tasks: Option<u64>,
    /// Why enforcement falls short.
    note: Option<String>,
    logins_note: Mutex<Option<String>>,
    is_service: bool,
    /// The base is the keeper's scope.
    is_in_scope: bool,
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
    pub fn set_up(home: &Path) -> Confiner {
        let mut keeper = None;
        let base = Confiner::make_base(home, &mut keeper);
        let is_in_scope = keeper.is_some();
        // A personal server that stays in its login keeps that login open, and so needs no linger.
        // It still turns off what an earlier one has left on.
        let needs_keeper = || {
            sys::own_uid() == 0
                || Place::of(std::process::id()) != Place::OwnLogin
                || Linger::load(home).is_in_use()
        };
        if !is_in_scope && systemd::has_logind() && needs_keeper() {
            keeper = Keeper::start(home).ok();
        }
        let (home, keeper) = (home.into(), keeper.into());
        let bare = Confiner { home, keeper, is_in_scope, ..Confiner::default() };
        let base = match base {
            Ok(base) => base,
            Err(why) => return Confiner { note: Some(why), ..bare },
        };
        base.enable_controller(GPU_MEMORY);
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
            base: Some(base).into(),
            filters_devices: filter.is_ok(),
            limits_memory,
            limits_cpus,
            max_tasks,
            note: (!notes.is_empty()).then(|| notes.join("; ")),
            is_service: cgroup::path_of(std::process::id())
                .is_some_and(|own| own.ends_with(".service")),
            ..bare
        }
    }

    pub fn limits_memory(&self) -> bool {
        self.limits_memory
    }

    fn base(&self) -> Option<Cgroup> {
        locked(&self.base).clone()
    }

    fn make_base(home: &Path, keeper: &mut Option<Keeper>) -> Result<Cgroup, String> {
        if sys::own_uid() != 0 {
            return Err("cgroups need a server or node that runs as root".into());
        }
        let base = match std::env::var_os("ROTA_CGROUP") {
            Some(given) if given.is_empty() => return Err("ROTA_CGROUP is set to nothing".into()),
            Some(given) => Cgroup(given.into()),
            None => {
                let top = Cgroup::top().ok_or("cgroup v2 is not mounted")?;
                if systemd::is_running() {
                    let (started, scope) = start_scope(home)?;
                    *keeper = Some(started);
                    return Ok(scope);
                }
                for controller in CONTROLLERS {
                    top.enable_controller(controller);
                }
                top.child("rota")
            }
        };
        base.make().map_err(|error| {
            format!("cannot make the cgroup {}: {}", base.0.display(), sys::reason(&error))
        })?;
        base.exists().then_some(base).ok_or("ROTA_CGROUP is not in a cgroup v2 hierarchy".into())
    }

    /// Tells the keeper whose job is about to start, and replaces a keeper that has been stopped. It
    /// fails if there is no scope for the job now.
    pub async fn announce(&self, uid: u32) -> Result<(), String> {
        let mut slot = self.keeper.lock().await;
        let Some(keeper) = slot.as_mut().filter(|keeper| !keeper.announce(uid)) else {
            return Ok(());
        };
        let (home, is_in_scope) = (self.home.clone(), self.is_in_scope);
        let started = sys::on_own_thread(move || {
            if systemd::is_shutting_down() {
                Err("the machine is shutting down".into())
            } else if is_in_scope {
                start_scope(&home).map(|(keeper, scope)| (keeper, Some(scope)))
            } else {
                Keeper::start(&home).map(|keeper| (keeper, None)).map_err(|why| format!("{why:#}"))
            }
        });
        let (new, scope) = started.await.map_err(|_| "cannot start a thread")??;
        new.announce(uid);
        *keeper = new;
        if scope.is_some() {
            *locked(&self.base) = scope;
        }
        Ok(())
    }

    /// Fails unless jobs get groups that the filter on the logins' `slice` does not reach.
    pub fn check_jobs_are_outside(&self, slice: &Cgroup) -> Result<(), String> {
        match self.base() {
            None => Err("jobs have no cgroups here".into()),
            Some(base) if base.0.starts_with(&slice.0) => {
                Err("ROTA_CGROUP is in user.slice".into())
            }
            Some(_) => Ok(()),
        }
    }

    /// Notes why `cards.logins` is not in force, if it is not.
    pub fn note_logins(&self, trouble: Option<String>) {
        let mut note = locked(&self.logins_note);
        if let Some(why) = trouble.as_ref().filter(|_| trouble != *note) {
            tracing::warn!("{why}");
        }
        *note = trouble;
    }

    pub fn enforcement(&self, sample: &Sample, driver_caps: bool) -> Enforcement {
        let can_cap = driver_caps && self.base().is_some();
        let choose = |has, otherwise| if has { EnforcedBy::Cgroup } else { otherwise };
        let mut notes = Vec::from_iter(self.note.as_deref());
        if self.filters_devices && !self.hides_others(sample) {
            notes.push("the cards' device files are not in /dev");
        }
        let logins_note = locked(&self.logins_note);
        notes.extend(logins_note.as_deref());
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

    /// Where a new run's group goes.
    pub fn new_group(&self, files: &RunFiles) -> Option<Cgroup> {
        Some(self.base()?.child(&group_name(files)))
    }

    /// The group that a run has, which an earlier node may have made elsewhere.
    pub fn group_of(&self, files: &RunFiles) -> Option<Cgroup> {
        let (base, top, name) = (self.base()?, Cgroup::top()?, group_name(files));
        let scopes = sys::entries(top.child(keeper::SLICE).0).map(|scope| Cgroup(scope.path()));
        let bases = [base, top.child("rota")].into_iter().chain(scopes);
        bases.map(|base| base.child(&name)).find(Cgroup::exists)
    }

    /// Makes the run's group and sets its limits. On a simulated node, no device is hidden.
    pub fn prepare(&self, group: &Cgroup, job: &Assignment, grant: &Grant) -> io::Result<()> {
        // systemd does not know this controller, so it neither delegates it nor minds it. It is asked
        // of the groups above only when a cap is about to need it.
        if job.allotment.slice.is_some()
            && grant.sample.as_ref().is_some_and(|sample| sample.can_cap)
            && let Some(base) = self.base()
        {
            base.enable_from_above(GPU_MEMORY);
        }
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
        if (self.is_service || self.is_in_scope)
            && let Some(base) = self.base()
        {
            let _ = base.take_as_supervisor(fork_server);
        }
    }
}

fn start_scope(home: &Path) -> Result<(Keeper, Cgroup), String> {
    let (keeper, scope) = Keeper::start_in_scope(home)
        .map_err(|why| format!("systemd gives the jobs no scope: {why:#}"))?;
    for controller in CONTROLLERS {
        scope.enable_controller(controller);
    }
    Ok((keeper, scope))
}

/// Several instances may share a machine, so the name holds a hash of the run's path.
fn group_name(files: &RunFiles) -> String {
    format!("{}-{}", files.0.file_name().unwrap_or_default().display(), short_hash(&files.0))
}

pub fn short_hash(path: &Path) -> String {
    format!("{:x}", Sha256::digest(path.as_os_str().as_encoded_bytes()))[..10].into()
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

pub fn device_number(file: impl AsRef<Path>) -> Option<(u32, u32)> {
    let found = file.as_ref().metadata().ok().filter(|found| found.file_type().is_char_device())?;
    Some((rustix::fs::major(found.rdev()), rustix::fs::minor(found.rdev())))
}

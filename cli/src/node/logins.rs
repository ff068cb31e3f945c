//! `cards.logins = "deny"`: a device filter on `user.slice`, which holds every login and no job.
//!
//! The filter outlives the node, so a restart opens no gap. It bears a name made from the instance's
//! folder, by which a later node replaces it and other instances leave it alone. The message that
//! greets a login has that name too, and exists exactly while the filter does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rota_core::words::Name;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::confine::{Confiner, device_number, short_hash};
use super::state::SharedState;
use crate::gpu::{Card, numbered, system_path};
use crate::sys::cgroup::Cgroup;
use crate::sys::{self, device_filter};

/// How soon a display that is plugged in or out is heeded.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Begins the node's note when the denial is asked for and not in force.
pub const NOT_DENIED: &str = "logins can still open the cards";
const MESSAGE: &str = "\
Only Rota's jobs can use this machine's GPUs, so nvidia-smi and CUDA find none in this login.
Get a shell with one by `rota shell --gpus 1`, and see who has them by `rota top`.
";
/// Begins the message's line about each card that is spared for its display.
pub const SPARED: &str = "Open to logins, because it drives a display: ";

/// A handle on the thread that keeps the filter up to date, which ends with the node.
pub struct Logins {
    orders: Sender<Option<Vec<Name>>>,
    home: PathBuf,
}

/// The filter and the message as they should be.
#[derive(PartialEq)]
struct Denial {
    devices: Vec<(u32, u32)>,
    message: String,
    /// A filter goes with its cgroup, should systemd make that anew.
    slice_inode: u64,
}

struct Enforcer {
    home: PathBuf,
    /// A card that stops answering stays denied.
    known: BTreeMap<Name, Card>,
    in_force: Option<Denial>,
}

impl Logins {
    pub fn start(
        home: &Path,
        state: &Arc<SharedState>,
        confiner: Arc<Confiner>,
    ) -> io::Result<Logins> {
        let (sender, orders) = mpsc::channel::<Option<Vec<Name>>>();
        let state = Arc::downgrade(state);
        let mut enforcer = Enforcer { home: home.into(), known: BTreeMap::new(), in_force: None };
        std::thread::Builder::new().name("logins".into()).spawn(move || {
            let (mut cards, mut wait) = (None, Duration::MAX);
            loop {
                match orders.recv_timeout(wait) {
                    Ok(order) => cards = order,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                let trouble = match &cards {
                    Some(cards) => (enforcer.deny(cards, &state, &confiner).err())
                        .map(|why| format!("{NOT_DENIED}: {why}")),
                    None => enforcer.allow().err(),
                };
                let is_done = cards.is_none() && trouble.is_none();
                wait = if is_done { Duration::MAX } else { POLL_INTERVAL };
                confiner.note_logins(trouble);
            }
        })?;
        Ok(Logins { orders: sender, home: home.into() })
    }

    /// Denies the cards with these UUIDs, or with `None` lifts the denial.
    pub fn set(&self, cards: Option<Vec<Name>>) {
        let _ = self.orders.send(cards);
    }

    /// For a node that leaves its lab, and may exit before the thread has had its turn.
    pub fn lift_now(&self) {
        self.set(None);
        let _ = lift(&self.home);
    }
}

impl Enforcer {
    fn allow(&mut self) -> Result<(), String> {
        self.in_force = None;
        lift(&self.home)
            .map_err(|error| format!("logins are still denied the cards: {}", sys::reason(&error)))
    }

    fn deny(
        &mut self,
        uuids: &[Name],
        state: &Weak<SharedState>,
        confiner: &Confiner,
    ) -> Result<(), String> {
        let Some(state) = state.upgrade() else { return Ok(()) };
        let cards = state.lock().snapshot.real_sample().map(|sample| sample.cards.clone());
        let slice = slice_to_deny(cards.is_none())?;
        confiner.check_jobs_are_outside(&slice)?;
        self.known.extend(cards.into_iter().flatten().map(|card| (card.info.uuid.clone(), card)));
        let cards: Vec<&Card> = uuids.iter().filter_map(|uuid| self.known.get(uuid)).collect();
        // While a driver is late, what an earlier node has denied stays denied.
        if cards.is_empty() && !uuids.is_empty() {
            return Ok(());
        }
        let (spared, denied): (Vec<&Card>, Vec<&Card>) =
            cards.into_iter().partition(|card| drives_display(&card.info.pci));
        let files = denied.iter().flat_map(|card| &card.devices);
        let devices: BTreeSet<(u32, u32)> = files.filter_map(device_number).collect();
        let mut message = MESSAGE.to_owned();
        for card in spared {
            message += &format!("{SPARED}{} at {}\n", card.info.model, card.info.pci);
        }
        let slice_inode = slice.0.metadata().map_or(0, |found| found.ino());
        let denial = Denial { devices: devices.into_iter().collect(), message, slice_inode };
        if self.in_force.as_ref() != Some(&denial) {
            self.apply(&slice, &denial).map_err(|error| {
                format!("cannot filter the devices of user.slice: {}", sys::reason(&error))
            })?;
            self.in_force = Some(denial);
        }
        match denied.iter().find(|card| card.devices.first().and_then(device_number).is_none()) {
            Some(card) => Err(format!("the card at {} has no device file in /dev", card.info.pci)),
            None => Ok(()),
        }
    }

    fn apply(&self, slice: &Cgroup, denial: &Denial) -> io::Result<()> {
        let (name, slice) = (name(&self.home), File::open(&slice.0)?);
        let old = device_filter::attached(&slice, &name)?;
        device_filter::add(&device_filter::denying_users(&denial.devices, &name)?, &slice)?;
        for program in &old {
            device_filter::detach(program, &slice)?;
        }
        sys::replace_file(&message_file(&self.home), 0o644, denial.message.as_bytes())
    }
}

/// The cgroup of the logins, or why this process cannot deny them the cards.
pub fn slice_to_deny(is_simulated: bool) -> Result<Cgroup, String> {
    if sys::own_uid() != 0 {
        return Err("that takes a server or node that runs as root, as after `rota install`".into());
    }
    if is_simulated {
        return Err("this machine's cards are simulated".into());
    }
    if std::env::var_os("ROTA_CGROUP").is_some_and(|given| given.is_empty()) {
        return Err("ROTA_CGROUP is set to nothing".into());
    }
    user_slice().ok_or("that takes cgroup v2 and systemd's user.slice, which are not here".into())
}

fn user_slice() -> Option<Cgroup> {
    let places = ["sys/fs/cgroup/user.slice", "sys/fs/cgroup/unified/user.slice"];
    places.into_iter().map(|path| Cgroup(system_path(path))).find(Cgroup::exists)
}

/// Whether this process is in a login that some instance's filter keeps from a card.
pub fn is_denied() -> bool {
    let slice = user_slice().and_then(|slice| slice.0.canonicalize().ok());
    let own = Cgroup::of(std::process::id());
    let files = [("dev", "nvidia"), ("dev/dri", "renderD")].into_iter();
    let mut files = files.flat_map(|(folder, prefix)| numbered(&system_path(folder), prefix));
    // A file's own permissions would give another error.
    own.zip(slice).is_some_and(|(own, slice)| own.0.starts_with(slice))
        && files.any(|(_, file)| access(file, Access::READ_OK) == Err(Errno::PERM))
}

/// Lifts this instance's denial, if there is one.
pub fn lift(home: &Path) -> io::Result<()> {
    if sys::own_uid() != 0 {
        return Ok(());
    }
    let message = message_file(home);
    if let Some(slice) = user_slice() {
        let slice = File::open(slice.0)?;
        match device_filter::attached(&slice, &name(home)) {
            Ok(programs) => programs.iter().try_for_each(|it| device_filter::detach(it, &slice))?,
            // Where the kernel refuses the question, as in many containers, nothing was ever denied.
            Err(_) if !message.exists() => {}
            Err(error) => return Err(error),
        }
    }
    if message.exists() { fs::remove_file(message) } else { Ok(()) }
}

/// Rootless Podman would put a job's container under `user.slice`, where it could open no card.
pub fn keep_podman_in_job(variables: &mut [(&str, String)]) {
    for (_, options) in variables.iter_mut().filter(|(name, _)| *name == "ROTA_PODMAN_OPTIONS") {
        options.push_str(" --cgroups=disabled");
    }
}

/// pam_motd shows the files of this folder at each login.
pub fn message_file(home: &Path) -> PathBuf {
    system_path("run/motd.d").join(name(home))
}

fn name(home: &Path) -> String {
    format!("rota_{}", short_hash(&home.canonicalize().unwrap_or(home.into())))
}

fn drives_display(pci: &str) -> bool {
    let device = system_path("sys/bus/pci/devices").join(pci);
    let says = |file: PathBuf, word| fs::read_to_string(file).is_ok_and(|text| text.trim() == word);
    let cards = numbered(&device.join("drm"), "card").into_iter();
    let entries = cards.flat_map(|(_, card)| sys::entries(card)).map(|entry| entry.path());
    let connectors: Vec<PathBuf> = entries.filter(|entry| entry.join("status").exists()).collect();
    if connectors.is_empty() {
        // Without nvidia-drm's modeset, sysfs shows no connectors. A desktop is then taken to be on
        // the card that the machine booted with, since a wrong denial would leave its screen black.
        return says(device.join("boot_vga"), "1")
            && system_path("etc/systemd/system/display-manager.service").exists();
    }
    connectors.iter().any(|connector| {
        says(connector.join("status"), "connected") || says(connector.join("enabled"), "enabled")
    })
}

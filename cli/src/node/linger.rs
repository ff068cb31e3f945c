//! Linger for users who have jobs. Without it, logind deletes a user's shared memory and stops their
//! service manager when their last login ends.
//!
//! Only linger that Rota turned on is turned off again. That is known by the time of logind's file,
//! which changes if someone else turns linger on meanwhile. The times are also kept on disk, since
//! linger outlasts a power cut.
//!
//! Several instances may rely on one user's linger. Each holds a shared lock on logind's file
//! meanwhile, and the one that turned it on waits for the others before it turns it off.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::sys::{self, systemd};

pub struct Linger {
    /// Has a file for each entry of `ours`.
    records: PathBuf,
    /// The time of the file of each user whose linger Rota has turned on.
    ours: BTreeMap<u32, String>,
    /// The locked file of each user whose linger this instance relies on.
    held: BTreeMap<u32, File>,
    /// logind is asked only once, since it logs each refusal.
    was_refused: bool,
}

impl Linger {
    pub fn load(home: &Path) -> Linger {
        let records = home.join("linger");
        let each = sys::entries(&records).filter_map(|file| {
            Some((file.file_name().to_str()?.parse().ok()?, fs::read_to_string(file.path()).ok()?))
        });
        Linger { ours: each.collect(), records, held: BTreeMap::new(), was_refused: false }
    }

    /// Whether this instance relies on anyone's linger, or has yet to turn it off.
    pub fn is_in_use(&self) -> bool {
        !self.ours.is_empty() || !self.held.is_empty()
    }

    pub fn turn_on(&mut self, uid: u32) {
        let is_there = |file: &File| file.metadata().is_ok_and(|found| found.nlink() > 0);
        if uid == 0 || self.held.get(&uid).is_some_and(is_there) {
            return;
        }
        self.held.remove(&uid);
        let Some(path) = systemd::linger_file(uid) else { return };
        if !path.exists()
            && self.make(uid, &path)
            && let Some(time) = time_of(&path)
        {
            let _ = sys::replace_file(&self.record(uid), 0o600, time.as_bytes());
            self.ours.insert(uid, time);
        }
        if let Ok(file) = File::open(path)
            && file.try_lock_shared().is_ok()
        {
            self.held.insert(uid, file);
        }
    }

    fn make(&mut self, uid: u32, path: &Path) -> bool {
        if sys::own_uid() != 0 {
            // A logind that answers too late may have done it all the same.
            self.was_refused =
                self.was_refused || !loginctl("enable-linger", uid) && !path.exists();
            return !self.was_refused;
        }
        // `loginctl` would also start the services of a user who is not logged in.
        let make = || -> io::Result<()> {
            sys::ensure_folder(path.parent().unwrap_or(path), 0o755)?;
            File::create_new(path)?.set_permissions(Permissions::from_mode(0o644))
        };
        make().is_ok()
    }

    /// Turns linger on for these users, and off for the others for whom Rota had turned it on.
    pub fn keep_only(&mut self, users: &BTreeSet<u32>) {
        for &uid in users {
            self.turn_on(uid);
        }
        self.held.retain(|uid, _| users.contains(uid));
        let unneeded: Vec<_> = self.ours.extract_if(.., |uid, _| !users.contains(uid)).collect();
        // Where linger cannot be turned off, as in a shutdown, the record stays for the next start.
        for (uid, time) in unneeded {
            let Some(path) = systemd::linger_file(uid) else { continue };
            let is_ours = time_of(&path).as_ref() == Some(&time);
            let file = File::open(&path).ok().filter(|_| is_ours);
            if let Some(Err(TryLockError::WouldBlock)) = file.as_ref().map(File::try_lock) {
                self.ours.insert(uid, time);
            } else if !is_ours || loginctl("disable-linger", uid) || fs::remove_file(&path).is_ok()
            {
                let _ = fs::remove_file(self.record(uid));
            }
        }
    }

    fn record(&self, uid: u32) -> PathBuf {
        self.records.join(uid.to_string())
    }
}

fn time_of(file: &Path) -> Option<String> {
    file.metadata().ok().map(|found| format!("{}.{:09}", found.mtime(), found.mtime_nsec()))
}

fn loginctl(verb: &str, uid: u32) -> bool {
    let mut command = Command::new("loginctl");
    command.args(["--no-ask-password", verb, &uid.to_string()]);
    command.stdin(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

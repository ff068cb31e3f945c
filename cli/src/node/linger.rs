//! Linger for users who have jobs. Without it, logind deletes a user's shared memory and stops their
//! service manager when their last login ends.
//!
//! Only linger that Rota turned on is turned off again. That is known by the time of logind's file,
//! which changes if someone else turns linger on meanwhile. The times are also kept on disk, since
//! linger outlasts a power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::sys::{self, systemd};

pub struct Linger {
    /// Has a file for each entry of `ours`.
    records: PathBuf,
    /// The time of the file of each user whose linger Rota has turned on.
    ours: BTreeMap<u32, String>,
    /// logind is asked only once, since it logs each refusal.
    was_refused: bool,
}

impl Linger {
    pub fn load(records: PathBuf) -> Linger {
        let each = sys::entries(&records).filter_map(|file| {
            Some((file.file_name().to_str()?.parse().ok()?, fs::read_to_string(file.path()).ok()?))
        });
        Linger { ours: each.collect(), records, was_refused: false }
    }

    pub fn is_on_for_anyone(&self) -> bool {
        !self.ours.is_empty()
    }

    pub fn turn_on(&mut self, uid: u32) {
        let file = systemd::linger_file(uid);
        if uid == 0 || self.was_refused || file.exists() {
            return;
        }
        // `loginctl` would also start the services of a user who is not logged in.
        let is_on = if sys::own_uid() == 0 {
            let folder = file.parent().unwrap_or(&file);
            sys::ensure_folder(folder, 0o755).and_then(|()| File::create_new(&file)).is_ok()
        } else {
            self.was_refused = !loginctl("enable-linger", uid);
            !self.was_refused
        };
        if is_on && let Some(time) = time_of(&file) {
            let _ = sys::replace_file(&self.record(uid), 0o600, time.as_bytes());
            self.ours.insert(uid, time);
        }
    }

    /// Turns linger on for these users, and off for the others for whom Rota had turned it on.
    pub fn keep_only(&mut self, users: &BTreeSet<u32>) {
        for &uid in users {
            self.turn_on(uid);
        }
        let unneeded: Vec<_> = self.ours.extract_if(.., |uid, _| !users.contains(uid)).collect();
        for (uid, time) in unneeded {
            let file = systemd::linger_file(uid);
            // In a shutdown logind may have gone. If nothing works, the record stays for the next start.
            if time_of(&file) != Some(time)
                || loginctl("disable-linger", uid)
                || fs::remove_file(&file).is_ok()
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
    systemd::run(command.args(["--no-ask-password", verb, &uid.to_string()])).is_ok()
}

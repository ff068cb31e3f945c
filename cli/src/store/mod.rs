//! The server's durable state. Changes are staged, and one commit stores them all or none.

mod erasure;
mod export;
mod frozen;
mod history;
mod import;
mod kv;
mod notices;
mod payloads;
mod people;
mod policy;
mod renames;
mod space;
mod trust;
mod usage;
mod volumes;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
pub use erasure::Erasure;
pub use export::{Backup, BackupLine};
pub use import::{IMPORTED_BOOT, IN_USE, Imported, replace_state};
use kv::Kv;
pub use kv::Salt;
pub use notices::{Notice, Receiver, Subject, Tally, Told};
pub use payloads::{Amendments, Count, Manifest, NewManifest, StoredAxis, ValueCache};
pub use people::People;
pub use renames::Rename;
use rota_core::cluster::Machine;
use rota_core::job::{Job, JobId};
use rota_core::schedule::PartyUse;
use rota_core::state::{Changes, Counters};
use rota_core::units::Time;
use rota_core::words::Name;
pub use space::Space;
pub use trust::{Invitation, RemovedNode, Trust};
use volumes::Volumes;
pub use volumes::{Catalogue, tolerate_volume_fault};

use crate::audit::AuditEntry;
use crate::formats::{Record, RecordError};
use crate::sys::{self, clock::Clock};
use crate::wire::SubmitKey;

/// The first byte of each kind of key. An id follows in big-endian order.
mod keys {
    pub const META: u8 = b'm';
    pub const LIVE: u8 = b'l';
    pub const ENDED: u8 = b'e';
    pub const MANIFEST: u8 = b'p';
    /// A manifest too. It follows `MANIFEST`, so that one range has both.
    pub const REFUSED: u8 = b'q';
    pub const POLICY: u8 = b'o';
    pub const BLOB: u8 = b'b';
    pub const BLOB_USERS: u8 = b'u';
    pub const SUBMITTED: u8 = b's';
    pub const USE: u8 = b'f';
    pub const AUDIT: u8 = b'a';
    /// A node's name follows.
    pub const MACHINE: u8 = b'n';
    pub const TRUST: u8 = b't';
    pub const PEOPLE: u8 = b'i';
    pub const CATALOGUE: u8 = b'c';
    /// A day's midnight follows, then an account and a user.
    pub const USAGE: u8 = b'd';
    /// The ended jobs that are in `USAGE` and not yet forgotten.
    pub const COUNTED: u8 = b'k';
    pub const ERASURE: u8 = b'r';
    /// A second byte says which of the records in `notices.rs` it is.
    pub const NOTICES: u8 = b'N';
    /// Only in an export: a volume's number and one of its keys follow.
    pub const SHELVED: u8 = b'v';
}

/// Holds the number of the last commit. sled drops what it cannot parse without a word, and this
/// file is how that is noticed. It is written after the commit, so it is never ahead.
const LAST_COMMIT_FILE: &str = "last-commit";

pub struct Store {
    kv: Kv,
    volumes: Volumes,
    /// How many ended records the main database holds, and an id that none of them is below.
    recent: usize,
    oldest_recent: JobId,
    pub space: Space,
    pub meta: Meta,
    stored_meta: Meta,
    last_commit_path: PathBuf,
    /// Opened by the first commit.
    last_commit_file: Option<File>,
    change_log: Option<export::ChangeLog>,
    /// After a volume could not be written, nothing moves there before this.
    shelves_from: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    pub commits: u64,
    pub live_records: u64,
    pub audit_entries: u64,
    pub refusals: u64,
    pub counters: Counters,
    pub clock: Clock,
    /// The name of the server's own node.
    pub node: Option<Name>,
    /// The renames of nodes, oldest first.
    pub renames: Vec<Rename>,
    /// When a release that erases environments first opened the folder. Older jobs count as ending
    /// then. Since this is always set, it also makes version 1 refuse the folder.
    pub erases_from: Time,
    /// The jobs with lower ids came from a backup, or from the lab that went on after it.
    pub imported_below: u64,
}

fn key(kind: u8, id: JobId) -> Vec<u8> {
    numbered(kind, id.0)
}

fn numbered(kind: u8, number: u64) -> Vec<u8> {
    [&[kind], &number.to_be_bytes()[..]].concat()
}

fn named(kind: u8, name: &str) -> Vec<u8> {
    [&[kind], name.as_bytes()].concat()
}

fn use_key(entry: &PartyUse) -> Vec<u8> {
    named(keys::USE, &format!("{} {}", entry.account, entry.user.as_deref().unwrap_or_default()))
}

impl Store {
    /// Opens the folder, or makes it, and returns the jobs that have not ended.
    pub fn open(folder: &Path) -> Result<(Store, Vec<Job>)> {
        #[cfg(test)]
        if sys::simulated::is_on() {
            return Store::load(folder, Space::new(folder));
        }
        let shown = folder.display();
        if sys::is_on_nfs(folder) {
            bail!("{shown} is on NFS, where a commit is not safe; set ROTA_HOME to a local folder");
        }
        let unusable =
            |error| anyhow!("cannot use {shown} as the state folder: {}", sys::reason(&error));
        sys::ensure_folder(folder, 0o711).map_err(unusable)?;
        sys::ensure_folder(&folder.join("db"), 0o700).map_err(unusable)?;
        let mut space = Space::new(folder);
        let full = space.check(0).err();
        kv::quietly_catching_panics(|| Store::load(folder, space)).flatten().map_err(|error| {
            let denied =
                |error: &std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
            let in_sled =
                matches!(error.downcast_ref(), Some(sled::Error::Io(error)) if denied(error));
            if matches!(error.downcast_ref(), Some(RecordError::Newer)) {
                anyhow!("{shown} was written by a newer Rota ({error}); upgrade this one")
            } else if in_sled || error.downcast_ref().is_some_and(denied) {
                anyhow!("you may not open {shown}; run the server as the user who owns it")
            } else if let Some(full) = full {
                full.context(format!("cannot open the state ({error})"))
            } else {
                anyhow!(
                    "the state folder {shown} is damaged: {error}. Restore it from a backup, or \
                     move it aside to start with an empty queue"
                )
            }
        })
    }

    fn load(folder: &Path, space: Space) -> Result<(Store, Vec<Job>)> {
        let last_commit_path = folder.join(LAST_COMMIT_FILE);
        let acknowledged = std::fs::read_to_string(&last_commit_path)
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let kv = Kv::open_with_journal(&folder.join("db"))?;
        let stored: Option<Meta> = kv.read(&[keys::META])?;
        if stored.is_none() && last_commit_path.exists() {
            bail!("its database has been emptied");
        }
        let fresh = || Meta {
            commits: 0,
            live_records: 0,
            audit_entries: 0,
            refusals: 0,
            counters: Counters::default(),
            clock: Clock::new(),
            node: None,
            renames: Vec::new(),
            erases_from: Time(0),
            imported_below: 0,
        };
        let mut meta = stored.unwrap_or_else(fresh);
        let live: Vec<Job> = kv.read_all(keys::LIVE)?;
        let whole =
            |commits: u64| meta.commits >= commits && meta.live_records == live.len() as u64;
        if let Some(commits) = acknowledged.filter(|&commits| !whole(commits)) {
            let loss = if meta.commits < commits {
                format!("only {} of its {commits} commits", meta.commits)
            } else {
                format!("{} of its {} waiting or running jobs", live.len(), meta.live_records)
            };
            bail!(
                "it holds {loss} (to go on with what is left, delete {}; jobs may then be missing, \
                 ended ones may run again, and ids may repeat)",
                last_commit_path.display()
            );
        }
        let recent = kv.all(keys::ENDED).try_fold(0, |count, entry| entry.map(|_| count + 1))?;
        let stored_meta = meta.clone();
        meta.live_records = live.len() as u64;
        if meta.erases_from == Time(0) {
            meta.erases_from = sys::clock::wall_time();
        }

        let catalogue = kv.read(&[keys::CATALOGUE])?.unwrap_or_default();
        let store = Store {
            volumes: Volumes::new(&folder.join("db"), catalogue),
            recent,
            oldest_recent: JobId(0),
            kv,
            space,
            meta,
            stored_meta,
            last_commit_path,
            last_commit_file: None,
            change_log: None,
            shelves_from: Instant::now(),
        };
        Ok((store, live))
    }

    /// Stores the changes and all that is staged. The server must exit if this fails.
    pub fn commit(&mut self, changes: &Changes) -> Result<()> {
        for job in &changes.jobs {
            let ended = job.state().is_final();
            let was_live = self.kv.remove(&key(keys::LIVE, job.id))?;
            if !was_live {
                self.recent -= usize::from(self.kv.remove(&key(keys::ENDED, job.id))?);
                self.recall_manifest(job.origin())?;
            }
            if ended {
                self.recent += 1;
                self.oldest_recent = self.oldest_recent.min(job.id);
            }
            let kind = if ended { keys::ENDED } else { keys::LIVE };
            self.kv.put(&key(kind, job.id), &job.encode())?;
            self.meta.live_records =
                self.meta.live_records + u64::from(!ended) - u64::from(was_live);
        }
        for entry in &changes.uses {
            self.kv.put(&use_key(entry), &entry.encode())?;
        }
        for (name, machine) in &changes.machines {
            match machine {
                Some(machine) => self.kv.put(&named(keys::MACHINE, name), &machine.encode())?,
                None => drop(self.kv.remove(&named(keys::MACHINE, name))?),
            }
        }
        self.meta.counters = changes.counters.clone();
        self.commit_staged()
    }

    fn commit_staged(&mut self) -> Result<()> {
        if !self.kv.has_staged() && self.meta == self.stored_meta {
            return Ok(());
        }
        self.meta.commits += 1;
        self.kv.put(&[keys::META], &self.meta.encode())?;
        self.note_changed_keys();
        self.kv.commit()?;
        self.stored_meta = self.meta.clone();
        // The commit stands whether or not this can be written.
        if self.last_commit_file.is_none() {
            self.last_commit_file = sys::open_to_overwrite(&self.last_commit_path).ok();
        }
        if let Some(file) = &self.last_commit_file {
            let _ = file.write_all_at(format!("{:020}\n", self.meta.commits).as_bytes(), 0);
        }
        Ok(())
    }

    pub fn uses(&self) -> Result<Vec<PartyUse>> {
        self.kv.read_all(keys::USE)
    }

    pub fn machines(&self) -> Result<Vec<(Name, Machine)>> {
        let machines = self.kv.all(keys::MACHINE).map(|entry| {
            let (key, bytes) = entry?;
            Ok((str::from_utf8(&key[1..])?.into(), Machine::decode(&bytes)?))
        });
        machines.collect()
    }

    /// Whether the server has ever had a job or a node besides its own.
    pub fn is_in_use(&self) -> Result<bool> {
        Ok(self.meta.counters.next_id > Counters::default().next_id
            || !self.trust()?.members.is_empty())
    }

    pub fn append_audit(&mut self, entry: &AuditEntry) -> Result<()> {
        self.meta.audit_entries += 1;
        self.kv.put(&numbered(keys::AUDIT, self.meta.audit_entries), &entry.encode())
    }

    /// The entries with serial numbers below `before`, newest first.
    pub fn audit_before(&self, before: u64) -> impl Iterator<Item = Result<(u64, AuditEntry)>> {
        let entries = self.kv.range(vec![keys::AUDIT]..numbered(keys::AUDIT, before)).rev();
        let serials = (0..before.min(self.meta.audit_entries + 1)).rev();
        serials.zip(entries).map(|(serial, entry)| Ok((serial, AuditEntry::decode(&entry?.1)?)))
    }

    pub fn submitted(&self, user: &str, submit_key: &SubmitKey) -> Result<Option<JobId>> {
        Ok(self.kv.read(&submission_key(user, submit_key))?.map(|Count(id)| JobId(id)))
    }

    pub fn note_submitted(&mut self, user: &str, submit_key: &SubmitKey, id: JobId) -> Result<()> {
        self.kv.put(&submission_key(user, submit_key), &Count(id.0).encode())
    }

    /// A key begins with its time, so the old ones are a range.
    pub fn forget_submit_keys(&mut self, before: Time) -> Result<()> {
        let old = self.kv.range(vec![keys::SUBMITTED]..numbered(keys::SUBMITTED, before.0));
        let old: Vec<sled::IVec> = old.map(|entry| Ok(entry?.0)).collect::<Result<_>>()?;
        for key in old {
            self.kv.remove(&key)?;
        }
        Ok(())
    }
}

fn submission_key(user: &str, submit_key: &SubmitKey) -> Vec<u8> {
    [&[keys::SUBMITTED], &submit_key[..], user.as_bytes()].concat()
}

#[cfg(test)]
#[test]
fn a_folder_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, _) = Store::open(folder.path()).unwrap();
    store.kv.put(&[keys::META], &[3, 0]).unwrap();
    store.kv.commit().unwrap();
    drop(store);
    // sled lets go of its lock on a thread of its own.
    File::open(folder.path().join("db/db")).unwrap().lock().unwrap();
    let error = Store::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("written by a newer Rota"), "{error}");
}

//! The databases that hold old history, each for a range of ids.
//!
//! sled takes time and memory in proportion to a database's size when it opens. So these are small,
//! and only a few are open, and only while they are in use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::keys;
use super::kv::Kv;
use super::payloads::Count;
use crate::formats::Record;
use crate::sys;

const IDS_PER_VOLUME: u64 = 8192;
const MAX_OPEN: usize = 2;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// The list of volumes, kept in the main database. An unlisted volume holds nothing of value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalogue {
    /// How many commits each volume has at least.
    pub commits: BTreeMap<u64, u64>,
    /// No volume knows of this id or a later one.
    pub end: u64,
}

pub(super) struct Volumes {
    folder: PathBuf,
    catalogue: Catalogue,
    /// The volume that was used last comes last.
    open: RefCell<Vec<OpenVolume>>,
}

struct OpenVolume {
    number: u64,
    kv: Kv,
    last_used: Instant,
}

/// Marks an error that leaves the main database sound.
#[derive(Debug)]
struct VolumeFault;

impl std::fmt::Display for VolumeFault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("cannot use the history")
    }
}

/// For chores, which can wait: a volume's fault is logged and gives `None`.
pub fn tolerate_volume_fault<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(why) if why.is::<VolumeFault>() => {
            tracing::warn!("{why:#}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

pub(super) fn volume_of(id: u64) -> u64 {
    id / IDS_PER_VOLUME
}

pub(super) fn ids_of(volume: u64) -> std::ops::Range<u64> {
    volume * IDS_PER_VOLUME..(volume + 1).saturating_mul(IDS_PER_VOLUME)
}

impl Volumes {
    pub fn new(database: &Path, catalogue: Catalogue) -> Volumes {
        Volumes { folder: database.join("history"), catalogue, open: RefCell::default() }
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn is_listed(&self, number: u64) -> bool {
        self.catalogue.commits.contains_key(&number)
    }

    pub fn unlist(&mut self, number: u64) {
        self.catalogue.commits.remove(&number);
    }

    pub fn note_moved(&mut self, last_id: u64) {
        self.catalogue.end = self.catalogue.end.max(last_id.saturating_add(1));
    }

    /// `work` must not use another volume.
    pub fn read<T>(&self, number: u64, work: impl FnOnce(&Kv) -> Result<T>) -> Result<T> {
        self.with(number, |kv| work(kv))
    }

    /// Commits what `work` stages. The caller must store the catalogue afterwards.
    pub fn write(&mut self, number: u64, work: impl FnOnce(&mut Kv) -> Result<()>) -> Result<()> {
        let commits = self.with(number, |kv| {
            work(kv)?;
            let commits = self.commits(number) + 1;
            kv.put(&[keys::META], &Count(commits).encode())?;
            kv.commit().map(|()| commits)
        })?;
        self.catalogue.commits.insert(number, commits);
        Ok(())
    }

    /// Closes the idle volumes, and says when to call it again.
    pub fn close_idle(&mut self) -> Option<Duration> {
        let open = self.open.get_mut();
        open.retain(|volume| volume.last_used.elapsed() < IDLE_TIMEOUT);
        (!open.is_empty()).then_some(IDLE_TIMEOUT)
    }

    /// Call it only when the catalogue is as it is stored.
    pub fn delete_unlisted(&mut self) {
        let listed = &self.catalogue.commits;
        self.open.get_mut().retain(|volume| listed.contains_key(&volume.number));
        for entry in sys::entries(&self.folder) {
            let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if number.is_some_and(|number| !listed.contains_key(&number)) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    fn commits(&self, number: u64) -> u64 {
        self.catalogue.commits.get(&number).copied().unwrap_or(0)
    }

    fn with<T>(&self, number: u64, work: impl FnOnce(&mut Kv) -> Result<T>) -> Result<T> {
        let mut open = self.open.borrow_mut();
        let folder = self.folder.join(number.to_string());
        let mut kv = match open.iter().position(|volume| volume.number == number) {
            Some(at) => open.remove(at).kv,
            None => {
                let surplus = open.len().saturating_sub(MAX_OPEN - 1);
                open.drain(..surplus);
                let advice = || {
                    format!(
                        "cannot open {}; if it is damaged, move it aside to go on without the old \
                         jobs in it",
                        folder.display()
                    )
                };
                self.open(&folder, self.commits(number))
                    .with_context(advice)
                    .context(VolumeFault)?
            }
        };
        // After an error the volume is closed, since it may hold half of a change.
        let outcome =
            work(&mut kv).with_context(|| folder.display().to_string()).context(VolumeFault)?;
        open.push(OpenVolume { number, kv, last_used: Instant::now() });
        Ok(outcome)
    }

    fn open(&self, folder: &Path, commits: u64) -> Result<Kv> {
        if commits == 0 && folder.exists() {
            // A crash may have left it half made.
            fs::remove_dir_all(folder)?;
        }
        if !folder.exists() {
            sys::ensure_folder(&self.folder, 0o700)?;
            sys::ensure_folder(folder, 0o700)?;
            let mut kv = Kv::open(folder)?;
            kv.put(&[keys::META], &Count(commits).encode())?;
            kv.commit()?;
            for parent in folder.ancestors().skip(1).take(2) {
                File::open(parent)?.sync_all()?;
            }
            return Ok(kv);
        }
        await_release(folder)?;
        let opened = catch_unwind(AssertUnwindSafe(|| Kv::open(folder)));
        let kv = opened.map_err(|_| anyhow!("it cannot be parsed"))??;
        let Count(found) = kv.read(&[keys::META])?.unwrap_or(Count(0));
        ensure!(found >= commits, "it holds {found} of {commits} commits");
        Ok(kv)
    }
}

/// sled lets go of a closed database's lock on a thread of its own.
fn await_release(folder: &Path) -> Result<()> {
    let file = File::open(folder.join("db"))?;
    let began = Instant::now();
    while file.try_lock().is_err() {
        ensure!(began.elapsed() < Duration::from_secs(30), "it is locked");
        std::thread::sleep(Duration::from_millis(1));
    }
    // Closing is not enough while a process that is being spawned shares the descriptor.
    Ok(file.unlock()?)
}

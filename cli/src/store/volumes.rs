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
const IDLE: Duration = Duration::from_secs(5);

/// Kept in the main database. A volume that it does not list holds nothing of value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalogue {
    /// How many commits each volume has at least.
    pub commits: BTreeMap<u64, u64>,
    /// No volume knows of this id or a later one.
    pub end: u64,
}

pub(super) struct Volumes {
    folder: PathBuf,
    pub catalogue: Catalogue,
    /// With the time of the last use, the latest last.
    open: RefCell<Vec<(u64, Kv, Instant)>>,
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
pub fn despite_volumes<T>(outcome: Result<T>) -> Result<Option<T>> {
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

    /// Says when to call it again.
    pub fn close_idle(&mut self) -> Option<Duration> {
        let open = self.open.get_mut();
        open.retain(|(_, _, used)| used.elapsed() < IDLE);
        (!open.is_empty()).then_some(IDLE)
    }

    /// Call it only when the catalogue is as it is stored.
    pub fn delete_unlisted(&mut self) {
        let listed = &self.catalogue.commits;
        self.open.get_mut().retain(|(number, ..)| listed.contains_key(number));
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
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
        let (mut open, folder) = (self.open.borrow_mut(), self.folder.join(number.to_string()));
        let mut kv = match open.iter().position(|(other, ..)| *other == number) {
            Some(at) => open.remove(at).1,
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
        // After an error it is closed, since it may hold half of a change.
        let outcome =
            work(&mut kv).with_context(|| folder.display().to_string()).context(VolumeFault)?;
        open.push((number, kv, Instant::now()));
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
    let (file, began) = (File::open(folder.join("db"))?, Instant::now());
    while file.try_lock().is_err() {
        ensure!(began.elapsed() < Duration::from_secs(30), "it is locked");
        std::thread::sleep(Duration::from_millis(1));
    }
    // Closing is not enough while a process that is being spawned shares the descriptor.
    Ok(file.unlock()?)
}

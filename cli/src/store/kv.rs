//! sled, used only in the ways that keep a commit through a power cut.
//!
//! - `flush` does not reach the disk's cache, so every commit ends in `fdatasync`.
//! - Large pages go to files that sled never syncs, so values are cut into chunks under 4K.
//! - Transactions can deadlock, so one thread owns the database and writes only batches.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeBounds;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

const UNREADABLE: &str = "the database cannot be parsed";
const CHUNK: usize = 4000;
const CACHE_BYTES: u64 = 16 << 20;

/// Leads the keys of a value's later chunks. No other key begins with it.
pub const OVERFLOW: u8 = b'~';

/// `None` removes.
type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct Kv {
    disk: Disk,
    staged: Batch,
}

#[cfg(not(test))]
type Disk = Sled;
#[cfg(test)]
mod simulated;
#[cfg(test)]
use simulated::Disk;

struct Sled {
    db: sled::Db,
    file: File,
}

impl Sled {
    fn open(folder: &Path) -> Result<Sled> {
        let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(|error| match error {
            sled::Error::Corruption { .. } => anyhow!(UNREADABLE),
            other => other.into(),
        })?;
        let file = File::open(folder.join("db"))?;
        for made in [folder.join("conf"), folder.into()] {
            File::open(made)?.sync_all()?;
        }
        Ok(Sled { db, file })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn range(&self, keys: impl RangeBounds<Vec<u8>>) -> sled::Iter {
        self.db.range(keys)
    }

    fn write(&self, changes: Batch) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }
}

impl Kv {
    pub fn open(folder: &Path) -> Result<Kv> {
        Ok(Kv { disk: Disk::open(folder)?, staged: BTreeMap::new() })
    }

    /// Sees what is staged.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.raw(key)?.map(|head| self.assemble(key, &head)).transpose()
    }

    /// Sees only what is committed.
    pub fn range(
        &self,
        keys: impl RangeBounds<Vec<u8>>,
    ) -> impl DoubleEndedIterator<Item = Result<(sled::IVec, Vec<u8>)>> {
        self.disk.range(keys).map(|entry| {
            let (key, head) = entry?;
            let value = self.assemble(&key, &head)?;
            Ok((key, value))
        })
    }

    /// The first chunk begins with the number of later ones.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.remove(key)?;
        let (first, rest) = value.split_at(value.len().min(CHUNK));
        let later = u16::try_from(rest.len().div_ceil(CHUNK)).context("a value is too large")?;
        self.staged.insert(key.into(), Some([&later.to_le_bytes(), first].concat()));
        for (nth, chunk) in (0..).zip(rest.chunks(CHUNK)) {
            self.staged.insert(overflow_key(key, nth), Some(chunk.into()));
        }
        Ok(())
    }

    /// Says whether there was a value.
    pub fn remove(&mut self, key: &[u8]) -> Result<bool> {
        let Some(head) = self.raw(key)? else { return Ok(false) };
        for nth in 0..split_head(&head)?.0 {
            self.staged.insert(overflow_key(key, nth), None);
        }
        self.staged.insert(key.into(), None);
        Ok(true)
    }

    pub fn staged_keys(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.staged.keys().filter(|key| key.first() != Some(&OVERFLOW))
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// After an error, reads may return what was never stored: the caller must not go on.
    pub fn commit(&mut self) -> Result<()> {
        self.disk.write(std::mem::take(&mut self.staged))
    }

    fn raw(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.staged.get(key) {
            Some(staged) => Ok(staged.clone()),
            None => self.disk.get(key),
        }
    }

    fn assemble(&self, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
        let (later, first) = split_head(head)?;
        let mut value = first.to_vec();
        for nth in 0..later {
            value
                .extend(self.raw(&overflow_key(key, nth))?.context("part of a record is missing")?);
        }
        Ok(value)
    }
}

fn split_head(head: &[u8]) -> Result<(u16, &[u8])> {
    let (later, first) = head.split_first_chunk().context("a record is cut short")?;
    Ok((u16::from_le_bytes(*later), first))
}

fn overflow_key(key: &[u8], nth: u16) -> Vec<u8> {
    [&[OVERFLOW], key, &nth.to_be_bytes()].concat()
}

/// sled panics on some kinds of damage. For use before the server has other threads.
pub fn quietly_catching_panics<T>(work: impl FnOnce() -> T) -> Result<T> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    std::panic::set_hook(hook);
    outcome.map_err(|_| anyhow!(UNREADABLE))
}

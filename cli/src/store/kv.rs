//! Keys and values, changed in batches. sled's large pages go to files that it never syncs, so
//! values are cut into chunks under 4K.

mod disk;
mod journal;
#[cfg(test)]
mod simulated;

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
#[cfg(not(test))]
use disk::Disk;
pub use journal::Salt;
#[cfg(test)]
use simulated::Disk;

use crate::formats::Record;

const UNREADABLE: &str = "the database cannot be parsed";
const CHUNK: usize = 4000;

/// Leads the keys of a value's later chunks. No other key begins with it.
pub const OVERFLOW: u8 = b'~';

/// A value of `None` removes its key.
type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct Kv {
    disk: Disk,
    staged: Batch,
}

impl Kv {
    pub fn open(folder: &Path) -> Result<Kv> {
        Ok(Kv { disk: Disk::open(folder, false)?, staged: BTreeMap::new() })
    }

    /// For many small commits. The folder must always be opened this way.
    pub fn open_with_journal(folder: &Path) -> Result<Kv> {
        Ok(Kv { disk: Disk::open(folder, true)?, staged: BTreeMap::new() })
    }

    /// Sees what is staged.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.raw(key)?.map(|head| self.assemble(key, &head)).transpose()
    }

    pub fn read<T: Record>(&self, key: &[u8]) -> Result<Option<T>> {
        Ok(self.get(key)?.map(|bytes| T::decode(&bytes)).transpose()?)
    }

    /// The committed entries whose keys begin with this byte.
    pub fn all(&self, kind: u8) -> impl Iterator<Item = Result<(sled::IVec, Vec<u8>)>> {
        self.range(vec![kind]..vec![kind + 1])
    }

    pub fn read_all<T: Record>(&self, kind: u8) -> Result<Vec<T>> {
        self.all(kind).map(|entry| Ok(T::decode(&entry?.1)?)).collect()
    }

    /// Sees only what is committed.
    pub fn range(
        &self,
        keys: impl RangeBounds<Vec<u8>>,
    ) -> impl DoubleEndedIterator<Item = Result<(sled::IVec, Vec<u8>)>> {
        self.disk.range(&keys).map(|entry| {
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
            let chunk = self.raw(&overflow_key(key, nth))?;
            value.extend(chunk.context("part of a record is missing")?);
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

//! sled, used only in the ways that keep a commit through a power cut, behind a journal if wanted.
//!
//! - `flush` does not reach the disk's cache, so every commit to sled ends in `fdatasync`.
//! - Transactions can deadlock, so one thread owns the database and writes only batches.

use std::fs::File;
use std::iter::Peekable;
use std::ops::{Bound, RangeBounds};
use std::path::Path;

use anyhow::{Result, anyhow};
use sled::IVec;

use super::journal::{Journal, Salt};
use super::{Batch, OVERFLOW, UNREADABLE};
use crate::formats::Record;
use crate::sys;

const CACHE_BYTES: u64 = 16 << 20;
/// No chunk's key is this short.
const SALT_KEY: [u8; 1] = [OVERFLOW];

pub struct Disk {
    db: sled::Db,
    file: File,
    journal: Option<Journal>,
    /// What the journal has, and sled has not.
    recent: Batch,
}

impl Disk {
    pub fn open(folder: &Path, has_journal: bool) -> Result<Disk> {
        let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(|error| match error {
            sled::Error::Corruption { .. } => anyhow!(UNREADABLE),
            other => other.into(),
        })?;
        let file = File::open(folder.join("db"))?;
        // The last writer may have been killed between a new salt and the sync.
        file.sync_data()?;
        let salt = db.get(SALT_KEY)?.map(|bytes| Salt::decode(&bytes)).transpose()?;
        let (journal, recent) = if has_journal {
            let (journal, recent) = Journal::open(&folder.join("journal"), salt)?;
            (Some(journal), recent)
        } else {
            (None, Batch::new())
        };
        for made in [folder.join("conf"), folder.into()] {
            File::open(made)?.sync_all()?;
        }
        Ok(Disk { db, file, journal, recent })
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.recent.get(key) {
            Some(recent) => Ok(recent.clone()),
            None => Ok(self.db.get(key)?.map(|value| value.to_vec())),
        }
    }

    pub fn range(
        &self,
        keys: &impl RangeBounds<Vec<u8>>,
    ) -> Box<dyn DoubleEndedIterator<Item = sled::Result<(IVec, IVec)>> + '_> {
        let keys = (keys.start_bound().cloned(), keys.end_bound().cloned());
        Box::new(Range { disk: self, keys, stored: [None, None] })
    }

    pub fn write(&mut self, changes: Batch) -> Result<()> {
        let is_journaled =
            self.journal.as_mut().map_or(Ok(false), |journal| journal.append(&changes))?;
        self.recent.extend(changes);
        if is_journaled {
            return Ok(());
        }
        let salt = Salt(sys::random_bytes()?);
        let mut batch = sled::Batch::default();
        for (key, value) in std::mem::take(&mut self.recent) {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        if self.journal.is_some() {
            batch.insert(&SALT_KEY, salt.encode());
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        self.file.sync_data()?;
        if let Some(journal) = &mut self.journal {
            journal.restart(salt);
        }
        Ok(())
    }
}

/// sled's entries and the recent ones, merged as they are read. Most readers want only a few, while
/// thousands may be recent.
struct Range<'a> {
    disk: &'a Disk,
    /// The keys that have not been read yet.
    keys: (Bound<Vec<u8>>, Bound<Vec<u8>>),
    /// sled's entries, from the front and from the back.
    stored: [Option<Peekable<Entries>>; 2],
}

type Entries = Box<dyn Iterator<Item = sled::Result<(IVec, IVec)>>>;

impl Range<'_> {
    fn step(&mut self, from_back: bool) -> Option<sled::Result<(IVec, IVec)>> {
        loop {
            let Disk { db, recent, .. } = self.disk;
            let keys = &mut self.keys;
            let stored = self.stored[usize::from(from_back)].get_or_insert_with(|| {
                let entries = db.range(keys.clone());
                if from_back { Box::new(entries.rev()) as Entries } else { Box::new(entries) }
                    .peekable()
            });
            // A map panics on a range that ends before it starts.
            let recent = if from_back {
                recent.range((Bound::Unbounded, keys.1.clone())).next_back()
            } else {
                recent.range((keys.0.clone(), Bound::Unbounded)).next()
            };
            let comes_first = |key: &[u8]| {
                recent.is_none_or(
                    |(other, _)| if from_back { key >= &other[..] } else { key <= &other[..] },
                )
            };
            let next =
                stored.next_if(|entry| entry.as_ref().map_or(true, |(key, _)| comes_first(key)));
            let (key, value) = match (next.transpose(), recent) {
                (Err(error), _) => return Some(Err(error)),
                (Ok(Some((key, value))), _) if recent.is_none_or(|(other, _)| *other != *key) => {
                    (key.to_vec(), Some(value))
                }
                (_, recent) => {
                    recent.map(|(key, value)| (key.clone(), value.as_deref().map(IVec::from)))?
                }
            };
            if !keys.contains(&key) {
                return None;
            }
            let found = value.map(|value| Ok((key[..].into(), value)));
            *(if from_back { &mut keys.1 } else { &mut keys.0 }) = Bound::Excluded(key);
            if found.is_some() {
                return found;
            }
        }
    }
}

impl Iterator for Range<'_> {
    type Item = sled::Result<(IVec, IVec)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(false)
    }
}

impl DoubleEndedIterator for Range<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(true)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_salt_is_found_where_a_release_left_it() {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, _) =
            Journal::open(&folder.path().join("journal"), Some(Salt([7; 16]))).unwrap();
        assert!(journal.append(&[(vec![1], Some(vec![2]))].into()).unwrap());
        let mut bare = Disk::open(folder.path(), false).unwrap();
        bare.write([(b"~".into(), Some([&[1][..], &[7; 16]].concat()))].into()).unwrap();
        drop(bare);
        File::open(folder.path().join("db")).unwrap().lock().unwrap();
        assert_eq!(Disk::open(folder.path(), true).unwrap().get(&[1]).unwrap(), Some(vec![2]));
    }

    #[test]
    fn it_reads_as_a_map_through_full_journals_and_restarts() {
        let (folder, mut map) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        let (mut disk, mut seed) = (Disk::open(folder.path(), true).unwrap(), 1u64);
        let mut below = |most: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            ((seed >> 33) % most) as u8
        };
        for round in 0..300 {
            let count = if round % 100 == 99 { 200 } else { below(6) };
            let batch: Batch = (0..count)
                .map(|nth| {
                    (vec![below(120)], (below(4) > 0).then(|| vec![nth ^ round as u8; 3000]))
                })
                .collect();
            map.extend(batch.clone());
            disk.write(batch).unwrap();
            if round % 70 == 0 {
                drop(disk);
                File::open(folder.path().join("db")).unwrap().lock().unwrap();
                disk = Disk::open(folder.path(), true).unwrap();
            }
            let [start, end] = [(); 2].map(|()| {
                [Bound::Included, Bound::Excluded][usize::from(below(2))](vec![below(120)])
            });
            let keys = (start, end);
            let within = map.iter().filter(|(key, _)| keys.contains(*key));
            let mut expected: Vec<(IVec, IVec)> = within
                .filter_map(|(key, value)| Some((key[..].into(), value.clone()?.into())))
                .collect();
            assert!(disk.range(&keys).map(Result::unwrap).eq(expected.clone()), "{keys:?}");
            expected.reverse();
            assert!(disk.range(&keys).rev().map(Result::unwrap).eq(expected), "{keys:?}");
            assert!(map.iter().all(|(key, value)| disk.get(key).unwrap() == *value));
        }
    }
}

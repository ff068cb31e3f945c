//! In tests: the simulated host's disk if this thread has one, and otherwise sled.

use std::ops::RangeBounds;
use std::path::Path;

use anyhow::{Result, ensure};
use sled::IVec;

use super::{Batch, disk};
use crate::sys::simulated::{self, CommitFault};

type Entries<'a> = Box<dyn DoubleEndedIterator<Item = sled::Result<(IVec, IVec)>> + 'a>;

pub struct Disk(Option<disk::Disk>);

impl Disk {
    pub fn open(folder: &Path, has_journal: bool) -> Result<Disk> {
        Ok(Disk(if simulated::is_on() {
            None
        } else {
            Some(disk::Disk::open(folder, has_journal)?)
        }))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match &self.0 {
            Some(sled) => sled.get(key),
            None => Ok(simulated::with(|host| host.disk.get(key).cloned()).flatten()),
        }
    }

    pub fn range(&self, keys: &impl RangeBounds<Vec<u8>>) -> Entries<'_> {
        if let Some(sled) = &self.0 {
            return sled.range(keys);
        }
        let found: Option<Vec<_>> = simulated::with(|host| {
            // A map panics on a range that ends before it starts, and sled does not.
            let from =
                host.disk.range::<Vec<u8>, _>((keys.start_bound(), std::ops::Bound::Unbounded));
            let within = from.take_while(|(key, _)| keys.contains(*key));
            within.map(|(key, value)| Ok((key[..].into(), value[..].into()))).collect()
        });
        Box::new(found.unwrap_or_default().into_iter())
    }

    pub fn write(&mut self, batch: Batch) -> Result<()> {
        if let Some(sled) = &mut self.0 {
            return sled.write(batch);
        }
        let commit_fault = simulated::with(|host| {
            let stored =
                if host.commit_fault == Some(CommitFault::Lost) { Batch::new() } else { batch };
            for (key, value) in stored {
                match value {
                    Some(value) => host.disk.insert(key, value),
                    None => host.disk.remove(&key),
                };
            }
            host.commit_fault.take()
        });
        ensure!(commit_fault.flatten().is_none(), "the disk failed");
        Ok(())
    }
}

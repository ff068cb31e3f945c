//! Staying clear of a full disk, after which sled can neither write nor open.
//!
//! While space is low, nothing new is accepted or started. A ballast file is given up then, so
//! that the ends of running jobs can still be stored.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rota_core::units::Mib;

use crate::sys;

const BALLAST_BYTES: u64 = 4 << 20;
const MIN_FREE: u64 = 2 << 20;
/// With this much free, the ballast is taken on again and work goes on.
const RESUME_FREE: u64 = 8 << 20;

pub struct Space {
    folder: PathBuf,
    has_ballast: bool,
}

impl Space {
    pub fn new(folder: &Path) -> Space {
        let has_ballast =
            folder.join("ballast").metadata().is_ok_and(|file| file.len() == BALLAST_BYTES);
        let mut space = Space { folder: folder.into(), has_ballast };
        let _ = space.check(0);
        space
    }

    /// With less than this free, no job starts.
    pub fn min_free(&self) -> Mib {
        Mib(if self.has_ballast { MIN_FREE } else { RESUME_FREE } >> 20)
    }

    /// Whether there is room to store this many bytes and go on working.
    pub fn check(&mut self, bytes: u64) -> Result<()> {
        #[cfg(test)]
        if let Some(is_full) = sys::simulated::with(|host| host.is_full) {
            anyhow::ensure!(!is_full, "the disk is full");
            return Ok(());
        }
        let ballast = self.folder.join("ballast");
        let free = sys::free_bytes(&self.folder)?;
        if free < MIN_FREE {
            let _ = fs::remove_file(&ballast);
            self.has_ballast = false;
        } else if !self.has_ballast && free >= RESUME_FREE {
            self.has_ballast = make_ballast(&ballast).is_ok();
        }
        // sled rewrites a page as it grows, so a value costs a multiple of its size.
        if !self.has_ballast || free < MIN_FREE + 4 * bytes {
            bail!("the disk that holds {} is full; free some space on it", self.folder.display());
        }
        Ok(())
    }
}

fn make_ballast(path: &Path) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, BALLAST_BYTES)
        .or_else(|_| file.write_all(&vec![0xa5; BALLAST_BYTES as usize]))
}

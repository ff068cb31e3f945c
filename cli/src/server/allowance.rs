//! Keeps one user's scripts, environments and snapshots from filling the state's disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rota_core::words::Name;

use crate::sys;

const PERIOD: Duration = Duration::from_secs(24 * 3600);
const ALWAYS_ALLOWED: u64 = 1 << 20;

/// When each user's day began, and the bytes that they have added since.
#[derive(Default)]
pub struct Allowances(BTreeMap<Name, (Instant, u64)>);

impl Allowances {
    pub fn check(&mut self, user: &Name, state: &Path) -> Result<()> {
        self.0.retain(|_, (began, _)| began.elapsed() < PERIOD);
        let added = self.0.get(user).map_or(0, |&(_, bytes)| bytes);
        ensure!(
            added <= ALWAYS_ALLOWED || added <= sys::free_bytes(state)? / 10,
            "your jobs have brought {}M of scripts, environments, commands or snapshots within a \
             day, and the most is a tenth of the server's free disk; keep data in files of its own",
            added >> 20
        );
        Ok(())
    }

    pub fn charge(&mut self, user: &Name, bytes: usize) {
        self.0.entry(user.clone()).or_insert((Instant::now(), 0)).1 += bytes as u64;
    }
}

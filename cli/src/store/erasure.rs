//! Erasing the environments of jobs that ended long ago, since those hold people's secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::job::{JobId, Status};
use rota_core::units::Time;

use super::kv::Kv;
use super::payloads::Manifest;
use super::volumes::volume_of;
use super::{Store, key, keys};
use crate::formats::Record;

const SUBMISSIONS_PER_BATCH: usize = 1000;

/// How far the erasing has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Erasure {
    /// Each submission below this id has been looked at.
    pub next: u64,
    /// The submissions below `next` that had not ended for long enough.
    pub spared: BTreeSet<JobId>,
}

impl Store {
    /// Erases the environments of the submissions that are not `live`, and whose jobs had all ended
    /// by `before`. Says whether there may be more. Call it between commits, and not during an export.
    pub fn erase_environments(&mut self, before: Time, live: &BTreeSet<JobId>) -> Result<bool> {
        if before < self.meta.erases_from {
            return Ok(false);
        }
        let known: Erasure = self.kv.read(&[keys::ERASURE])?.unwrap_or_default();
        let mut erasure = known.clone();
        let mut has_more = false;
        let manifests = self.scan_history(keys::MANIFEST, known.next..u64::MAX, false);
        for (count, entry) in (1..).zip(manifests) {
            let (origin, bytes) = entry?;
            has_more = count > SUBMISSIONS_PER_BATCH;
            if has_more || Manifest::decode(&bytes)?.asked.time > before {
                break;
            }
            erasure.spared.insert(JobId(origin));
            erasure.next = origin.saturating_add(1);
        }
        let mut due = BTreeSet::new();
        for &origin in erasure.spared.difference(live) {
            if self.had_ended_by(origin, before)? {
                due.insert(origin);
            }
        }
        erasure.spared.retain(|origin| !due.contains(origin));
        self.erase_manifests(due, Kv::erase_environment)?;
        for (key, time) in self.refusal_times()? {
            if time <= before {
                self.kv.erase_environment(&key)?;
            }
        }
        if erasure != known {
            self.kv.put(&[keys::ERASURE], &erasure.encode())?;
        }
        self.commit_staged().map(|()| has_more)
    }

    /// Applies `erase` to each copy of these submissions' manifests.
    pub(super) fn erase_manifests(
        &mut self,
        origins: BTreeSet<JobId>,
        erase: fn(&mut Kv, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut by_volume: BTreeMap<u64, Vec<Vec<u8>>> = BTreeMap::new();
        for origin in origins {
            by_volume.entry(volume_of(origin.0)).or_default().push(key(keys::MANIFEST, origin));
        }
        for (number, manifests) in by_volume {
            let erase_all = |kv: &mut Kv| manifests.iter().try_for_each(|key| erase(kv, key));
            if self.volumes.is_listed(number) {
                self.volumes.write(number, erase_all)?;
                self.stage_catalogue()?;
            }
            erase_all(&mut self.kv)?;
        }
        Ok(())
    }

    fn had_ended_by(&self, origin: JobId, before: Time) -> Result<bool> {
        for job in self.ended_records(origin.0..u64::MAX, false) {
            let job = job?;
            if job.origin() != origin {
                break;
            } else if !matches!(&job.status, Status::Ended(ending) if ending.at <= before) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

//! Erasing the environments of jobs that ended long ago, since those hold people's secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::job::{JobId, Status};
use rota_core::units::Time;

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
        let mut due: BTreeMap<u64, Vec<JobId>> = BTreeMap::new();
        for &origin in erasure.spared.difference(live) {
            if self.had_ended_by(origin, before)? {
                due.entry(volume_of(origin.0)).or_default().push(origin);
            }
        }
        for (number, origins) in due {
            let erase = |kv: &mut super::Kv| {
                for &origin in &origins {
                    kv.erase_environment(&key(keys::MANIFEST, origin))?;
                }
                Ok(())
            };
            if self.volumes.is_listed(number) {
                self.volumes.write(number, erase)?;
                self.stage_catalogue()?;
            }
            erase(&mut self.kv)?;
            erasure.spared.retain(|origin| origins.binary_search(origin).is_err());
        }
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

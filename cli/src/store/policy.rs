//! What is kept for submit policies: the scripts that last loaded, and each submission as it was
//! before any script saw it.

use std::ops::Bound;

use anyhow::Result;
use rota_core::job::JobId;
use rota_core::units::Time;

use super::payloads::{Manifest, NewManifest};
use super::{Store, keys, numbered};
use crate::formats::Record;
use crate::wire::stored::{Blob, Past, PastPage, Programs};

/// A refusal makes no job, so no limit on jobs bounds these.
const MAX_REFUSED: u64 = 10_000;
const MAX_REFUSED_BYTES: usize = 32 << 10;
const PAGE_RECORDS: usize = 500;
const PAGE_BYTES: usize = 2 << 20;

impl Store {
    pub fn programs(&self) -> Result<Programs> {
        Ok(self.kv.read(&[keys::POLICY])?.unwrap_or_default())
    }

    pub fn put_programs(&mut self, programs: &Programs) -> Result<()> {
        if self.programs()? == *programs {
            Ok(())
        } else {
            self.kv.put(&[keys::POLICY], &programs.encode())
        }
    }

    pub fn put_refused(&mut self, new: NewManifest) -> Result<()> {
        if new.payload.size() + new.asked.fields.len() > MAX_REFUSED_BYTES {
            return Ok(());
        }
        self.meta.refusals += 1;
        let key = numbered(keys::REFUSED, self.meta.refusals % MAX_REFUSED);
        self.kv.remove_manifest(&key)?;
        self.put_manifest(&key, new).map(drop)
    }

    pub fn forget_refused(&mut self, before: Time) -> Result<()> {
        for (key, time) in self.refusal_times()? {
            if time < before {
                self.kv.remove_manifest(&key)?;
            }
        }
        Ok(())
    }

    /// The key of each refused submission, and when it was made.
    pub(super) fn refusal_times(&self) -> Result<Vec<(sled::IVec, Time)>> {
        let times = self.kv.all(keys::REFUSED).map(|entry| {
            let (key, bytes) = entry?;
            Ok((key, Manifest::decode(&bytes)?.asked.time))
        });
        times.collect()
    }

    pub fn past_page(&self, after: Vec<u8>) -> Result<PastPage> {
        let after = after.clamp(vec![keys::MANIFEST], vec![keys::REFUSED, u8::MAX]);
        let (mut page, mut bytes) = (PastPage::default(), 0);
        let next_id = match after.split_first() {
            Some((&keys::MANIFEST, id)) => {
                id.try_into().map_or(0, |id| u64::from_be_bytes(id).saturating_add(1))
            }
            _ => u64::MAX,
        };
        let accepted = self.scan_history(keys::MANIFEST, next_id..u64::MAX, false).map(|entry| {
            entry.map(|(id, value)| (numbered(keys::MANIFEST, id), Some(JobId(id)), value))
        });
        let from = Bound::Excluded(after.max(vec![keys::REFUSED]));
        let refused = self.kv.range((from, Bound::Excluded(vec![keys::REFUSED + 1])));
        let refused = refused.map(|entry| entry.map(|(key, value)| (key.to_vec(), None, value)));
        for entry in accepted.chain(refused) {
            let (key, job, value) = entry?;
            let Manifest { submission, environment, script, asked, .. } = Manifest::decode(&value)?;
            bytes += value.len();
            for hash in script.iter().chain([&environment]) {
                if !page.blobs.contains_key(hash) {
                    let blob = match job {
                        Some(origin) => self.beside_manifest(origin, |kv| kv.blob(hash))?,
                        None => self.kv.blob(hash)?,
                    };
                    bytes += blob.len();
                    page.blobs.insert(*hash, Blob::decode(&blob)?);
                }
            }
            let command = submission.command;
            page.submissions.push(Past { job, asked, command, environment, script });
            if page.submissions.len() == PAGE_RECORDS || bytes > PAGE_BYTES {
                return Ok(PastPage { next: Some(key), ..page });
            }
        }
        Ok(page)
    }
}

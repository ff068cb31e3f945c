//! What is kept for submit policies: the scripts that last loaded, and each submission as it was
//! before any script saw it.

use std::collections::BTreeMap;
use std::ops::Bound;

use anyhow::Result;
use rota_core::internal::policy::{Policy, Program};
use rota_core::internal::slurm::Door;
use rota_core::internal::{JobId, Role, Time};

use super::payloads::{Blob, Manifest};
use super::{Store, keys, numbered};
use crate::formats::Record;
use crate::payload::{CommandLine, Payload, Submission};
use crate::wire::tls::Digest;

/// A refusal makes no job, so no limit on jobs bounds these.
const MOST_REFUSED: u64 = 10_000;
const LARGEST_REFUSED: usize = 32 << 10;
const PAGE_RECORDS: usize = 500;
const PAGE_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Programs(pub BTreeMap<Role, Program>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asked {
    pub time: Time,
    /// `job_desc`, as JSON.
    pub fields: String,
    pub door: Option<Door>,
}

#[derive(Clone, Debug)]
pub struct Past {
    /// `None` if a policy refused it.
    pub job: Option<JobId>,
    pub asked: Asked,
    pub command: CommandLine,
    pub environment: Digest,
    pub script: Option<Digest>,
}

#[derive(Clone, Debug, Default)]
pub struct PastPage {
    pub submissions: Vec<Past>,
    pub blobs: BTreeMap<Digest, Blob>,
    pub next: Option<Vec<u8>>,
}

impl From<&Policy> for Programs {
    fn from(policy: &Policy) -> Programs {
        Programs(
            policy.scripts.iter().map(|(&role, script)| (role, script.program.clone())).collect(),
        )
    }
}

impl Store {
    pub fn programs(&self) -> Result<Programs> {
        Ok(self.read(&[keys::POLICY])?.unwrap_or_default())
    }

    pub fn put_programs(&mut self, programs: &Programs) -> Result<()> {
        if self.programs()? == *programs {
            Ok(())
        } else {
            self.kv.put(&[keys::POLICY], &programs.encode())
        }
    }

    pub fn put_refused(
        &mut self,
        submission: Submission,
        payload: Payload,
        asked: Asked,
    ) -> Result<()> {
        if payload.size() + asked.fields.len() > LARGEST_REFUSED {
            return Ok(());
        }
        self.meta.refusals += 1;
        let key = numbered(keys::REFUSED, self.meta.refusals % MOST_REFUSED);
        self.kv.remove_manifest(&key)?;
        self.put_manifest(&key, submission, payload, asked, Default::default()).map(drop)
    }

    pub fn forget_refused(&mut self, before: Time) -> Result<()> {
        let mut old = self.refusal_times()?.into_iter().filter(|(_, time)| *time < before);
        old.try_for_each(|(key, _)| self.kv.remove_manifest(&key))
    }

    /// By key.
    pub(super) fn refusal_times(&self) -> Result<Vec<(sled::IVec, Time)>> {
        let all = self.kv.range(vec![keys::REFUSED]..vec![keys::REFUSED + 1]);
        all.map(|entry| {
            entry.and_then(|(key, bytes)| Ok((key, Manifest::decode(&bytes)?.asked.time)))
        })
        .collect()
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
        let accepted = self.everywhere(keys::MANIFEST, next_id..u64::MAX, false).map(|entry| {
            entry.map(|(id, value)| (numbered(keys::MANIFEST, id), Some(JobId(id)), value))
        });
        let refused = (
            Bound::Excluded(after.max(vec![keys::REFUSED])),
            Bound::Excluded(vec![keys::REFUSED + 1]),
        );
        let refused = self
            .kv
            .range(refused)
            .map(|entry| entry.map(|(key, value)| (key.to_vec(), None, value)));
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
            page.submissions.push(Past {
                job,
                asked,
                command: submission.command,
                environment,
                script,
            });
            if page.submissions.len() == PAGE_RECORDS || bytes > PAGE_BYTES {
                return Ok(PastPage { next: Some(key), ..page });
            }
        }
        Ok(page)
    }
}

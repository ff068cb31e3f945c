//! What jobs run. A sweep's jobs share one script and one environment, so each is stored once, by
//! its hash, with a count of its users.

use anyhow::{Context, Result};
use rota_core::internal::{JobId, Record};
use serde::{Deserialize, Serialize};

use super::{Asked, Store, key, keys};
use crate::payload::{Environment, Payload, Submission};
use crate::wire::tls::{Digest as Hash, digest};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub submission: Submission,
    pub environment: Hash,
    pub script: Option<Hash>,
    pub asked: Asked,
    pub amendments: Amendments,
}

/// What a policy changed. The blobs stay as they came, for `rota policy replay`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amendments {
    pub script: Option<String>,
    /// `None` unsets.
    pub variables: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blob {
    Script(Vec<u8>),
    Environment(Environment),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Count(pub u64);

impl Record for Manifest {
    const VERSION: u8 = 1;
}

impl Record for Blob {
    const VERSION: u8 = 1;
}

impl Record for Count {
    const VERSION: u8 = 1;
}

impl Store {
    /// The submission's command stands in for the payload's.
    pub fn put_payload(
        &mut self,
        origin: JobId,
        submission: Submission,
        payload: Payload,
        asked: Asked,
        amendments: Amendments,
    ) -> Result<()> {
        self.put_manifest(&key(keys::MANIFEST, origin), submission, payload, asked, amendments)
    }

    pub(super) fn put_manifest(
        &mut self,
        key: &[u8],
        submission: Submission,
        payload: Payload,
        asked: Asked,
        amendments: Amendments,
    ) -> Result<()> {
        let environment = self.hold_blob(&Blob::Environment(payload.environment))?;
        let script =
            payload.script.map(|script| self.hold_blob(&Blob::Script(script))).transpose()?;
        self.kv.put(key, &Manifest { submission, environment, script, asked, amendments }.encode())
    }

    pub fn submission(&self, origin: JobId) -> Result<Submission> {
        Ok(self.manifest(origin)?.submission)
    }

    /// The job's environment and script.
    pub fn contents(&self, origin: JobId) -> Result<(Environment, Option<Vec<u8>>)> {
        let manifest = self.manifest(origin)?;
        let (mut environment, mut script) = (Environment::new(), None);
        for hash in manifest.script.iter().chain([&manifest.environment]) {
            match self
                .read(&blob_key(keys::BLOB, hash))?
                .context("its script or environment is missing")?
            {
                Blob::Environment(found) => environment = found,
                Blob::Script(found) => script = Some(found),
            }
        }
        for (name, value) in manifest.amendments.variables {
            environment.retain(|(other, _)| *other != *name);
            environment.extend(value.map(|value| (name.into(), value.into())));
        }
        Ok((environment, manifest.amendments.script.map(Into::into).or(script)))
    }

    pub(super) fn remove_manifest(&mut self, key: &[u8]) -> Result<()> {
        let Some(manifest) = self.read::<Manifest>(key)? else {
            return Ok(());
        };
        for hash in manifest.script.iter().chain([&manifest.environment]) {
            let users = blob_key(keys::BLOB_USERS, hash);
            match self.read(&users)? {
                Some(Count(count @ 2..)) => self.kv.put(&users, &Count(count - 1).encode())?,
                _ => {
                    self.kv.remove(&users)?;
                    self.kv.remove(&blob_key(keys::BLOB, hash))?;
                }
            }
        }
        self.kv.remove(key).map(drop)
    }

    fn manifest(&self, origin: JobId) -> Result<Manifest> {
        self.read(&key(keys::MANIFEST, origin))?
            .with_context(|| format!("the command of job {origin} is missing"))
    }

    fn hold_blob(&mut self, blob: &Blob) -> Result<Hash> {
        let bytes = blob.encode();
        let hash = digest(&bytes);
        let users = blob_key(keys::BLOB_USERS, &hash);
        let Count(count) = self.read(&users)?.unwrap_or(Count(0));
        if count == 0 {
            self.kv.put(&blob_key(keys::BLOB, &hash), &bytes)?;
        }
        self.kv.put(&users, &Count(count.saturating_add(1)).encode())?;
        Ok(hash)
    }
}

pub(super) fn blob_key(kind: u8, hash: &Hash) -> Vec<u8> {
    [&[kind], &hash[..]].concat()
}

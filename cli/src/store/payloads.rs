//! What jobs run. A sweep's jobs share one script and one environment, so each is stored once, by
//! its hash, with a count of its users.

use anyhow::{Context, Result};
use rota_core::internal::{JobId, Name, Record};
use serde::{Deserialize, Serialize};

use super::{Store, key, keys};
use crate::payload::{Environment, Payload, Submission};
use crate::wire::tls::{Digest as Hash, digest};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub submission: Submission,
    pub environment: Hash,
    pub script: Option<Hash>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Blob {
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
    pub fn put_payload(
        &mut self,
        origin: JobId,
        (from, uid, gid): (Option<Name>, u32, u32),
        name: String,
        payload: Payload,
    ) -> Result<()> {
        let Payload { command, script, environment } = payload;
        let manifest = Manifest {
            submission: Submission { from, uid, gid, name, command },
            environment: self.hold_blob(&Blob::Environment(environment))?,
            script: script.map(|script| self.hold_blob(&Blob::Script(script))).transpose()?,
        };
        self.kv.put(&key(keys::MANIFEST, origin), &manifest.encode())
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
        Ok((environment, script))
    }

    pub(super) fn remove_payload(&mut self, origin: JobId) -> Result<()> {
        let Some(manifest) = self.read::<Manifest>(&key(keys::MANIFEST, origin))? else {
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
        self.kv.remove(&key(keys::MANIFEST, origin)).map(drop)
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
        self.kv.put(&users, &Count(count + 1).encode())?;
        Ok(hash)
    }
}

pub(super) fn blob_key(kind: u8, hash: &Hash) -> Vec<u8> {
    [&[kind], &hash[..]].concat()
}

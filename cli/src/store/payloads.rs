//! What jobs run. A sweep's jobs share one script and one environment, so each is stored once, by
//! its hash, with a count of its users.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use rota_core::job::{Job, JobId};
use rota_core::words::Name;

use super::kv::Kv;
use super::{Store, key, keys};
use crate::formats::Record;
use crate::payload::sweep::{Axis, Params, positions};
use crate::payload::{Environment, Payload, Submission, Workdir};
use crate::wire::stored::{Asked, Blob};
use crate::wire::tls::{Digest as Hash, digest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub submission: Submission,
    pub environment: Hash,
    pub script: Option<Hash>,
    pub asked: Asked,
    pub amendments: Amendments,
    /// The environment has been replaced by an empty one.
    pub is_erased: bool,
    pub sweep: Vec<StoredAxis>,
}

/// A sweep's values for one key. They lie in several blobs, so that a task reads only its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredAxis {
    pub key: String,
    pub count: usize,
    pub per_blob: usize,
    pub blobs: Vec<Hash>,
}

/// The blobs of values that have been read, for the tasks that follow.
#[derive(Default)]
pub struct ValueCache(BTreeMap<Hash, Vec<String>>);

/// What a policy changed. The blobs stay as they came, for `rota policy replay`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amendments {
    pub script: Option<String>,
    /// A value of `None` unsets its variable.
    pub variables: Vec<(String, Option<String>)>,
}

/// A submission that is yet to be stored. Its command stands in for the payload's.
pub struct NewManifest {
    pub submission: Submission,
    pub payload: Payload,
    pub asked: Asked,
    pub amendments: Amendments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u64);

impl Store {
    /// Returns how many bytes are new.
    pub fn put_payload(&mut self, origin: JobId, new: NewManifest) -> Result<usize> {
        self.put_manifest(&key(keys::MANIFEST, origin), new)
    }

    pub(super) fn put_manifest(&mut self, key: &[u8], new: NewManifest) -> Result<usize> {
        let NewManifest { submission, payload, asked, amendments } = new;
        let mut added = 0;
        let mut hold = |blob: Blob| {
            let bytes = blob.encode();
            let (hash, length) = (digest(&bytes), bytes.len());
            added += if self.kv.hold_blob(&hash, || Ok(bytes))? { length } else { 0 };
            anyhow::Ok(hash)
        };
        let environment = hold(Blob::Environment(payload.environment))?;
        let script = payload.script.map(|script| hold(Blob::Script(script))).transpose()?;
        let mut sweep = Vec::new();
        for Axis { key, values } in payload.sweep {
            // A task reads the list of blobs and one blob, so the two are made about as long.
            let per_blob = values.len().isqrt().max(32);
            let blobs = values.chunks(per_blob).map(|part| hold(Blob::Values(part.into())));
            let blobs = blobs.collect::<Result<_>>()?;
            sweep.push(StoredAxis { key, count: values.len(), per_blob, blobs });
        }
        let manifest = Manifest {
            submission,
            environment,
            script,
            asked,
            amendments,
            is_erased: false,
            sweep,
        }
        .encode();
        self.kv.put(key, &manifest).map(|()| added + manifest.len())
    }

    /// The submission as it was made. In a sweep's, the keys have not been replaced.
    pub fn submission(&self, origin: JobId) -> Result<Submission> {
        Ok(self.manifest(origin)?.submission)
    }

    /// The submission with the words and files of this very job.
    pub fn submission_for(&self, job: &Job) -> Result<Submission> {
        Ok(self.manifest_for(job)?.submission)
    }

    /// The manifest with the words and files of this very job.
    pub fn manifest_for(&self, job: &Job) -> Result<Manifest> {
        let mut manifest = self.manifest(job.origin())?;
        if !manifest.sweep.is_empty() {
            let params = self.params(job, &manifest, &mut ValueCache::default())?;
            manifest.submission.command = manifest.submission.command.for_task(&params);
        }
        Ok(manifest)
    }

    pub fn params(&self, job: &Job, manifest: &Manifest, cache: &mut ValueCache) -> Result<Params> {
        let counts = manifest.sweep.iter().map(|axis| axis.count);
        let positions = positions(counts, job.task.map_or(0, |task| task.index));
        let missing = || format!("the parameters of job {} are missing", job.label());
        let mut params = Params::new();
        for (axis, at) in manifest.sweep.iter().zip(positions) {
            let blob = at.checked_div(axis.per_blob).and_then(|nth| axis.blobs.get(nth));
            let values = match cache.0.entry(*blob.with_context(missing)?) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(room) => {
                    let bytes = self.beside_manifest(job.origin(), |kv| kv.blob(room.key()))?;
                    let Blob::Values(values) = Blob::decode(&bytes)? else { bail!(missing()) };
                    room.insert(values)
                }
            };
            let value = values.get(at % axis.per_blob).with_context(missing)?;
            params.push((axis.key.clone(), value.clone()));
        }
        Ok(params)
    }

    /// The job must be waiting or running.
    pub fn note_workdir(&mut self, origin: JobId, node: &Name, workdir: Workdir) -> Result<()> {
        let key = key(keys::MANIFEST, origin);
        let Some(mut manifest) = self.kv.read::<Manifest>(&key)? else { return Ok(()) };
        let known = manifest.submission.workdirs.insert(node.clone(), workdir.clone());
        if known == Some(workdir) { Ok(()) } else { self.kv.put(&key, &manifest.encode()) }
    }

    /// The job's environment and script.
    pub fn contents(&self, origin: JobId) -> Result<(Environment, Option<Vec<u8>>)> {
        let manifest = self.manifest(origin)?;
        let (mut environment, mut script) = (Environment::new(), None);
        for hash in manifest.script.iter().chain([&manifest.environment]) {
            match Blob::decode(&self.beside_manifest(origin, |kv| kv.blob(hash))?)? {
                Blob::Environment(found) => environment = found,
                Blob::Script(found) => script = Some(found),
                Blob::Values(_) => bail!("the script or environment of job {origin} is damaged"),
            }
        }
        for (name, value) in manifest.amendments.variables {
            environment.retain(|(other, _)| *other != *name);
            if let Some(value) = value {
                environment.push((name.into(), value.into()));
            }
        }
        Ok((environment, manifest.amendments.script.map(Into::into).or(script)))
    }

    pub fn manifest(&self, origin: JobId) -> Result<Manifest> {
        self.beside_manifest(origin, |kv| kv.read(&key(keys::MANIFEST, origin)))?
            .map(|manifest| self.meta.manifest_with_present_names(manifest))
            .with_context(|| format!("the command of job {origin} is missing"))
    }
}

impl Manifest {
    pub fn blobs(&self) -> impl Iterator<Item = &Hash> {
        let values = self.sweep.iter().flat_map(|axis| &axis.blobs);
        self.script.iter().chain([&self.environment]).chain(values)
    }
}

impl Kv {
    pub(super) fn blob(&self, hash: &Hash) -> Result<Vec<u8>> {
        self.get(&blob_key(keys::BLOB, hash))?.context("a script or environment is missing")
    }

    /// Copies a manifest and its blobs. Of one that is here already, only the copies' places change.
    pub(super) fn copy_manifest(&mut self, from: &Kv, key: &[u8]) -> Result<()> {
        let Some(bytes) = from.get(key)? else { return Ok(()) };
        let manifest = Manifest::decode(&bytes)?;
        if let Some(mut known) = self.read::<Manifest>(key)? {
            known.submission.workdirs = manifest.submission.workdirs;
            return self.put(key, &known.encode());
        }
        for hash in manifest.blobs() {
            self.hold_blob(hash, || from.blob(hash))?;
        }
        self.put(key, &bytes)
    }

    /// The size of a manifest and those of its blobs that have not been `seen`.
    pub(super) fn manifest_bytes(&self, key: &[u8], seen: &mut BTreeSet<Hash>) -> Result<usize> {
        let Some(bytes) = self.get(key)? else { return Ok(0) };
        let manifest = Manifest::decode(&bytes)?;
        let mut unseen = manifest.blobs().filter(|&hash| seen.insert(*hash));
        unseen.try_fold(bytes.len(), |sum, hash| Ok(sum + self.blob(hash)?.len()))
    }

    pub(super) fn remove_manifest(&mut self, key: &[u8]) -> Result<()> {
        let Some(manifest) = self.read::<Manifest>(key)? else { return Ok(()) };
        for hash in manifest.blobs() {
            self.release_blob(hash)?;
        }
        self.remove(key).map(drop)
    }

    pub(super) fn erase_environment(&mut self, key: &[u8]) -> Result<()> {
        let Some(mut manifest @ Manifest { is_erased: false, .. }) = self.read(key)? else {
            return Ok(());
        };
        let empty = Blob::Environment(Environment::new()).encode();
        let old = std::mem::replace(&mut manifest.environment, digest(&empty));
        self.hold_blob(&manifest.environment, || Ok(empty))?;
        self.release_blob(&old)?;
        manifest.amendments.variables.clear();
        manifest.is_erased = true;
        self.put(key, &manifest.encode())
    }

    /// Erases the script too.
    pub(super) fn erase_contents(&mut self, key: &[u8]) -> Result<()> {
        self.erase_environment(key)?;
        let Some(mut manifest) = self.read::<Manifest>(key)? else { return Ok(()) };
        if let Some(script) = manifest.script.take() {
            self.release_blob(&script)?;
        }
        manifest.amendments.script = None;
        self.put(key, &manifest.encode())
    }

    fn release_blob(&mut self, hash: &Hash) -> Result<()> {
        let users = blob_key(keys::BLOB_USERS, hash);
        match self.read(&users)? {
            Some(Count(count @ 2..)) => self.put(&users, &Count(count - 1).encode()),
            _ => {
                self.remove(&users)?;
                self.remove(&blob_key(keys::BLOB, hash)).map(drop)
            }
        }
    }

    /// Counts one more user of the blob, and says whether the blob is new.
    fn hold_blob(&mut self, hash: &Hash, bytes: impl FnOnce() -> Result<Vec<u8>>) -> Result<bool> {
        let users = blob_key(keys::BLOB_USERS, hash);
        let Count(count) = self.read(&users)?.unwrap_or(Count(0));
        if count == 0 {
            self.put(&blob_key(keys::BLOB, hash), &bytes()?)?;
        }
        self.put(&users, &Count(count.saturating_add(1)).encode()).map(|()| count == 0)
    }
}

pub(super) fn blob_key(kind: u8, hash: &Hash) -> Vec<u8> {
    [&[kind], &hash[..]].concat()
}

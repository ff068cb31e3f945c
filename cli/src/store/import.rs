//! Building a state folder from a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rota_core::cluster::Machine;
use rota_core::job::{Job, JobId};
use rota_core::units::Time;

use super::export::{BackupLine, FORMAT};
use super::kv::{Kv, OVERFLOW};
use super::payloads::{Count, Manifest, blob_key};
use super::{Meta, Store, key, keys, named, numbered, use_key};
use crate::formats::{self, Columns, Record, Thawed};
use crate::snapshot::objects::{self, Objects};
use crate::sys::clock::wall_time;
use crate::wire::stored::Programs;
use crate::wire::tls::Digest;

/// What an imported node's boot reads as. The backup may be older than what the node has done, so a
/// run that the node no longer has must not be launched on it again.
pub const IMPORTED_BOOT: &str = "imported";

pub const IN_USE: &str = "this server has had jobs or nodes of its own, which an import would replace; stop it and move its `state` folder aside first";

const NEWER: &str = "it was written by a newer Rota; upgrade this one";
const LINES_PER_COMMIT: usize = 5000;

#[derive(Default)]
pub struct Imported {
    pub config: String,
    pub live: Vec<Job>,
    pub ended: u64,
    pub nodes: Vec<rota_core::words::Name>,
    /// The waiting jobs that may have run since, and are now held.
    pub held: u64,
    pub next_id: u64,
    pub programs: Programs,
    taken: Option<Time>,
    meta: Option<Meta>,
    last_id: u64,
    origins: BTreeSet<JobId>,
    manifests: BTreeSet<JobId>,
    blob_users: BTreeMap<Digest, u64>,
    blobs: BTreeSet<Digest>,
}

impl Imported {
    /// Reads a backup into `folder`, which must not exist.
    pub fn read(from: impl BufRead, folder: &Path) -> Result<Imported> {
        let (mut store, _) = Store::open(folder)?;
        let mut all = Imported::default();
        // A database does not shrink, so the history passes through one that is thrown away.
        let mut main = std::mem::replace(&mut store.kv, Kv::open(&folder.join("scratch"))?);
        let mut added = Columns::new();
        let mut lines = (1..)
            .zip(from.lines())
            .filter(|(_, text)| !text.as_ref().is_ok_and(|text| text.trim().is_empty()))
            .map(|(number, text)| {
                let line = text.map_err(Into::into).and_then(|text| parse(&text, &mut added));
                line.with_context(|| format!("line {number} is damaged"))
            });
        match lines.next() {
            Some(Ok(BackupLine::RotaExport { format: ..=FORMAT })) => {}
            Some(Ok(BackupLine::RotaExport { .. })) => bail!(NEWER),
            _ => bail!("it is not what `rota export` writes"),
        }
        for count in 1.. {
            match lines.next().context("it is cut short")?? {
                BackupLine::End { lines: expected } if expected == count => break,
                BackupLine::End { lines: expected } => {
                    bail!("it has {count} of its {expected} lines")
                }
                BackupLine::Snapshot(user, object, text) => {
                    let bytes = BASE64_STANDARD.decode(text).context("a snapshot is damaged")?;
                    objects::commit(vec![Objects::of(folder, &user).stage(object, &bytes[..])?])?
                }
                line => all.add(&mut store, line)?,
            }
            if count % LINES_PER_COMMIT == 0 {
                store.kv.commit()?;
            }
        }
        ensure!(lines.next().is_none(), "it goes on after its end");
        all.finish(&mut store)?;
        store.shelve_all()?;
        for (count, entry) in (1..).zip(store.kv.range(..vec![OVERFLOW])) {
            let (key, value) = entry?;
            main.put(&key, &value)?;
            if count % LINES_PER_COMMIT == 0 {
                main.commit()?;
            }
        }
        main.commit()?;
        Ok(all)
    }

    fn add(&mut self, store: &mut Store, line: BackupLine) -> Result<()> {
        let (key, value) = match line {
            BackupLine::Job(mut job) => {
                ensure!(job.is_sound(), "job {} is damaged", job.id);
                if job.hold_if_it_may_have_run(wall_time()) {
                    self.held += u64::from(job.count);
                }
                self.last_id = self.last_id.max(job.last_id().0);
                self.origins.insert(job.origin());
                let is_live = !job.state().is_final();
                self.ended += if is_live { 0 } else { job.count.into() };
                let is_new = store.kv.get(&key(keys::ENDED, job.id))?.is_none();
                store.recent += usize::from(!is_live && is_new);
                if is_live {
                    self.live.push(Job::clone(&job));
                }
                (key(if is_live { keys::LIVE } else { keys::ENDED }, job.id), job.encode())
            }
            BackupLine::Manifest(origin, manifest) => {
                self.manifests.insert(origin);
                (key(keys::MANIFEST, origin), self.counted(&manifest))
            }
            BackupLine::Refused(slot, manifest) => {
                (numbered(keys::REFUSED, slot), self.counted(&manifest))
            }
            BackupLine::Policy(programs) => {
                self.programs = programs;
                (vec![keys::POLICY], self.programs.encode())
            }
            BackupLine::Usage(day) => (super::usage::usage_key(&day), day.encode()),
            BackupLine::Taken(at) => {
                self.taken = Some(at);
                return Ok(());
            }
            BackupLine::Blob(hash, blob) => {
                self.blobs.insert(hash);
                (blob_key(keys::BLOB, &hash), blob.encode())
            }
            BackupLine::Use(entry) => (use_key(&entry), entry.encode()),
            BackupLine::Audit(serial, entry) => (numbered(keys::AUDIT, serial), entry.encode()),
            BackupLine::Machine(name, machine) => {
                self.nodes.push(name.clone());
                let boot = machine.boot.is_some().then(|| IMPORTED_BOOT.into());
                (named(keys::MACHINE, &name), Machine { boot, ..machine }.encode())
            }
            BackupLine::Trust(trust) => (vec![keys::TRUST], trust.encode()),
            BackupLine::People(mut people) => {
                // On this machine, a uid may be someone else's.
                people.names.clear();
                (vec![keys::PEOPLE], people.encode())
            }
            BackupLine::Config(text) => {
                self.config = text;
                return Ok(());
            }
            BackupLine::Meta(meta) => {
                self.meta = Some(meta);
                return Ok(());
            }
            BackupLine::Added(_) | BackupLine::Snapshot(..) => return Ok(()),
            BackupLine::RotaExport { .. } | BackupLine::End { .. } => bail!("it holds two backups"),
        };
        store.kv.put(&key, &value)
    }

    /// Counts the manifest among the users of its blobs, and returns its bytes.
    fn counted(&mut self, manifest: &Manifest) -> Vec<u8> {
        for hash in manifest.blobs() {
            *self.blob_users.entry(*hash).or_default() += 1;
        }
        manifest.encode()
    }

    fn finish(&mut self, store: &mut Store) -> Result<()> {
        let has_commands = self.origins.is_subset(&self.manifests)
            && self.blob_users.keys().all(|hash| self.blobs.contains(hash));
        let agrees = |meta: &Meta| {
            has_commands
                && meta.is_sound()
                && meta.counters.next_id.0 > self.last_id
                && meta.live_records == self.live.len() as u64
        };
        store.meta = self.meta.take().filter(agrees).context("its parts do not agree")?;
        let Meta { counters, clock, imported_below, .. } = &mut store.meta;
        let taken = self.taken.unwrap_or(counters.last_change.max(clock.at_uptime(0)));
        counters.skip_ids(wall_time() - taken);
        (*imported_below, self.next_id) = (counters.next_id.0, counters.next_id.0);
        for (hash, &users) in &self.blob_users {
            store.kv.put(&blob_key(keys::BLOB_USERS, hash), &Count(users).encode())?;
        }
        store.commit_staged()
    }
}

/// `added` has the added fields that the line before gave for this one.
fn parse(text: &str, added: &mut Columns) -> Result<BackupLine> {
    let twin = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let Thawed { value: mut line, has_unknown } =
        formats::thaw(twin, std::mem::take(added)).context("the line before it does not fit it")?;
    ensure!(!has_unknown, NEWER);
    if let BackupLine::Added(columns) = &mut line {
        *added = std::mem::take(columns);
    }
    Ok(line)
}

/// Puts the database in `imported` in the place of that in `state`, which holds nothing of value and
/// is not open. The files of runs stay, since the machine may have been a node.
pub fn replace_state(state: &Path, imported: &Path) -> Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    crate::sys::ensure_folder(state, 0o711)?;
    crate::sys::ensure_folder(&state.join("db"), 0o700)?;
    let _ = fs::remove_file(state.join(super::LAST_COMMIT_FILE));
    if imported.join(objects::FOLDER).exists() {
        let _ = fs::remove_dir_all(state.join(objects::FOLDER));
        fs::rename(imported.join(objects::FOLDER), state.join(objects::FOLDER))?;
    }
    renameat_with(CWD, imported.join("db"), CWD, state.join("db"), RenameFlags::EXCHANGE)
        .with_context(|| format!("cannot replace {}", state.display()))?;
    File::open(state)?.sync_all()?;
    Ok(fs::remove_dir_all(imported)?)
}

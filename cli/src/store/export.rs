//! A backup that is taken while the server goes on working.
//!
//! The records are sent page by page, and each page also brings what has changed among the earlier
//! ones. So the whole is the state as of the last page, and no page holds the scheduler up.
//! The volumes come last, and are left as they are in the meantime.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Bound;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use rota_core::cluster::Machine;
use rota_core::job::{Job, JobId};
use rota_core::schedule::PartyUse;
use rota_core::units::Time;
use rota_core::usage::UsageDay;
use rota_core::words::Name;

use super::kv::{Kv, OVERFLOW};
use super::payloads::Manifest;
use super::{Meta, People, Store, Trust, keys, numbered};
use crate::audit::AuditEntry;
use crate::formats::{self, Columns, Record};
use crate::snapshot::Listing;
use crate::sys;
use crate::wire::stored::{Blob, Bookmark, Object, Programs};
use crate::wire::tls::Digest;

const PAGE_BYTES: usize = 1 << 20;
/// An export that has asked for no page in this long is taken to have ended.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const FORMAT: u32 = 2;

/// The keys that have changed while any export was under way.
pub(super) struct ChangeLog {
    id: [u8; 8],
    keys: Vec<Vec<u8>>,
    last_read: Instant,
    /// How many exports have yet to get their last page.
    readers: usize,
}

pub enum BackupLine {
    RotaExport {
        format: u32,
    },
    Config(String),
    Meta(Meta),
    Job(Box<Job>),
    Manifest(JobId, Box<Manifest>),
    Blob(Digest, Blob),
    Use(PartyUse),
    Audit(u64, AuditEntry),
    Machine(Name, Machine),
    Trust(Trust),
    Policy(Programs),
    Refused(u64, Box<Manifest>),
    /// Shows that the file is whole.
    End {
        lines: usize,
    },
    /// The added fields of the next line.
    Added(Columns),
    Usage(UsageDay),
    /// When the backup was taken.
    Taken(Time),
    /// A part of a snapshot that one of this user's waiting or running jobs needs, in Base64.
    Snapshot(Name, Object, String),
    People(People),
}

type Entry = (Vec<u8>, Option<Vec<u8>>);

/// The records, as the client has gathered them.
#[derive(Default)]
pub struct Backup(BTreeMap<Vec<u8>, Vec<u8>>);

impl Store {
    /// Call it between commits.
    pub fn export_page(
        &mut self,
        bookmark: Option<Bookmark>,
    ) -> Result<(Vec<Entry>, Option<Bookmark>)> {
        let id = sys::random_bytes()?;
        let log = self.change_log.get_or_insert_with(|| ChangeLog {
            id,
            keys: Vec::new(),
            last_read: Instant::now(),
            readers: 0,
        });
        log.last_read = Instant::now();
        log.readers += usize::from(bookmark.is_none());
        let mut mark = bookmark.unwrap_or(Bookmark {
            journal: log.id,
            changes_seen: log.keys.len(),
            last_key: Vec::new(),
        });
        let changed = match log.keys.get(mark.changes_seen..) {
            Some(changed) if mark.journal == log.id => changed,
            _ => bail!("the export was interrupted; start it again"),
        };
        let changed: BTreeSet<&Vec<u8>> =
            changed.iter().filter(|&key| *key <= mark.last_key).collect();
        let mut entries = changed
            .into_iter()
            .map(|key| Ok((key.clone(), self.kv.get(key)?)))
            .collect::<Result<Vec<Entry>>>()?;
        mark.changes_seen = log.keys.len();
        let mut bytes = 0;
        // Says whether the page is full.
        let mut fill = |kv: &Kv, prefix: &[u8], last_key: &mut Vec<u8>| {
            let from =
                last_key.strip_prefix(prefix).unwrap_or_default().to_vec().min(vec![keys::SHELVED]);
            for entry in kv.range((Bound::Excluded(from), Bound::Excluded(vec![OVERFLOW]))) {
                if bytes > PAGE_BYTES {
                    return anyhow::Ok(true);
                }
                let (key, value) = entry?;
                bytes += key.len() + value.len();
                *last_key = [prefix, &key].concat();
                entries.push((last_key.clone(), Some(value)));
            }
            Ok(false)
        };
        let mut is_full = fill(&self.kv, &[], &mut mark.last_key)?;
        for &number in self.volumes.catalogue().commits.keys() {
            let prefix = numbered(keys::SHELVED, number);
            if !is_full && mark.last_key < numbered(keys::SHELVED, number + 1) {
                is_full = self
                    .volumes
                    .read(number, |volume| fill(volume, &prefix, &mut mark.last_key))?;
            }
        }
        log.readers = log.readers.saturating_sub(usize::from(!is_full));
        self.change_log.take_if(|log| log.readers == 0);
        Ok((entries, is_full.then_some(mark)))
    }

    pub fn is_exporting(&self) -> bool {
        self.change_log.as_ref().is_some_and(|log| log.last_read.elapsed() <= PAGE_TIMEOUT)
    }

    pub(super) fn note_changed_keys(&mut self) {
        self.change_log.take_if(|log| log.last_read.elapsed() > PAGE_TIMEOUT);
        if let Some(log) = &mut self.change_log {
            log.keys.extend(self.kv.staged_keys().cloned());
        }
    }
}

impl Backup {
    pub fn apply(&mut self, entries: Vec<Entry>) {
        for (key, value) in entries {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }

    /// Puts the volumes' records among the others, where none of those hides them.
    fn unshelve(&mut self) {
        for (key, value) in self.0.split_off(&[keys::SHELVED][..]) {
            let Some(key @ [kind, id @ ..]) = key.get(1 + size_of::<u64>()..) else { continue };
            if *kind != keys::ENDED || !self.0.contains_key(&[&[keys::LIVE], id].concat()) {
                self.0.entry(key.into()).or_insert(value);
            }
        }
    }

    /// The listings of the waiting and running jobs' snapshots, each with its user.
    fn snapshots(&self) -> Result<BTreeSet<(Name, Digest)>> {
        let mut listings = BTreeSet::new();
        for (_, value) in self.0.range(vec![keys::LIVE]..vec![keys::LIVE + 1]) {
            let job = Job::decode(value)?;
            if job.spec.snapshot
                && let Some(manifest) = self.0.get(&super::key(keys::MANIFEST, job.origin()))
                && let Some(snapshot) = Manifest::decode(manifest)?.submission.command.snapshot
            {
                listings.insert((job.spec.user.clone(), snapshot.listing));
            }
        }
        Ok(listings)
    }

    /// `read` gives a part of a user's snapshots, or `None` if the server has lost it.
    pub fn write(
        mut self,
        config: String,
        read: impl Fn(&Name, Object) -> Result<Option<Vec<u8>>>,
        mut to: impl Write,
    ) -> Result<()> {
        self.unshelve();
        let opening = [
            BackupLine::RotaExport { format: FORMAT },
            BackupLine::Taken(sys::clock::wall_time()),
            BackupLine::Config(config),
        ]
        .map(Ok);
        let records = self.0.iter().filter_map(|(key, value)| line(key, value).transpose());
        let mut lines = 0;
        for line in opening.into_iter().chain(records) {
            lines += put_line(&line?, &mut to)?;
        }
        let mut written = BTreeSet::new();
        for (user, digest) in self.snapshots()? {
            let Some(bytes) = read(&user, Object::Listing(digest))? else { continue };
            let listing = Listing::decode(&bytes)?;
            let files = listing.files().map(|(_, content)| Object::File(content.digest));
            for object in files.chain([Object::Listing(digest)]) {
                if written.insert((user.clone(), object))
                    && let Some(bytes) = read(&user, object)?
                {
                    let line =
                        BackupLine::Snapshot(user.clone(), object, BASE64_STANDARD.encode(bytes));
                    lines += put_line(&line, &mut to)?;
                }
            }
        }
        put_line(&BackupLine::End { lines }, &mut to)?;
        Ok(to.flush()?)
    }
}

/// Returns the number of lines written, since added fields take one of their own.
fn put_line(line: &BackupLine, to: &mut impl Write) -> std::io::Result<usize> {
    let (twin, added) = formats::freeze(line);
    let before = if added.is_empty() { 0 } else { put_line(&BackupLine::Added(added), to)? };
    serde_json::to_writer(&mut *to, &twin)?;
    to.write_all(b"\n").map(|()| before + 1)
}

/// `None` for what can be counted again, or matters only for seconds.
fn line(key: &[u8], value: &[u8]) -> Result<Option<BackupLine>> {
    let (&kind, rest) = key.split_first().context("a key is empty")?;
    let number = || anyhow::Ok(u64::from_be_bytes(rest.try_into()?));
    Ok(Some(match kind {
        keys::META => BackupLine::Meta(Meta::decode(value)?),
        keys::LIVE | keys::ENDED => BackupLine::Job(Job::decode(value)?.into()),
        keys::MANIFEST => BackupLine::Manifest(JobId(number()?), Manifest::decode(value)?.into()),
        keys::BLOB => BackupLine::Blob(rest.try_into()?, Blob::decode(value)?),
        keys::USE => BackupLine::Use(PartyUse::decode(value)?),
        keys::USAGE => BackupLine::Usage(UsageDay::decode(value)?),
        keys::AUDIT => BackupLine::Audit(number()?, AuditEntry::decode(value)?),
        keys::MACHINE => BackupLine::Machine(str::from_utf8(rest)?.into(), Machine::decode(value)?),
        keys::TRUST => BackupLine::Trust(Trust::decode(value)?),
        keys::PEOPLE => BackupLine::People(People::decode(value)?),
        keys::POLICY => BackupLine::Policy(Record::decode(value)?),
        keys::REFUSED => BackupLine::Refused(number()?, Manifest::decode(value)?.into()),
        _ => return Ok(None),
    }))
}

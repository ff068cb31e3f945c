//! Ended jobs. The newest are in the main database, and the rest move to volumes, so that start-up
//! does not pay for them.
//!
//! No commit spans two databases, so these hold at every step:
//! - A record is copied before it is removed, and one in the main database, live or ended, hides a
//!   volume's of the same id.
//! - A record in the main database has its manifest there. One in a volume has it in the volume of
//!   its origin. A manifest's blobs are beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_core::job::{Job, JobId, Refusal, Status};
use rota_core::state::Archive;
use rota_core::units::Time;

use super::kv::Kv;
use super::volumes::{ids_of, tolerate_volume_fault, volume_of};
use super::{Store, key, keys, numbered};
use crate::formats::Record;

/// This many ended records stay in the main database, which is a page of `rota history`.
const KEPT_IN_MAIN: usize = 500;
const RECORDS_PER_MOVE: usize = 250;
const BYTES_PER_MOVE: usize = 4 << 20;

const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(60);

type Entry = (u64, Vec<u8>);

impl Store {
    /// Ended jobs with ids below `before`, newest first.
    pub fn ended_before(&self, before: JobId) -> impl Iterator<Item = Result<Job>> {
        self.ended_records(0..before.0, true)
    }

    /// Moves a batch to the volumes if one is due, and says when to call it again. Call it between
    /// commits. The server must exit if this fails.
    pub fn shelve(&mut self) -> Result<Option<Duration>> {
        let is_due = |store: &Store| store.recent >= KEPT_IN_MAIN + RECORDS_PER_MOVE;
        let may_move = is_due(self) && self.shelves_from <= Instant::now() && !self.is_exporting();
        if may_move && self.space.check(BYTES_PER_MOVE as u64).is_ok() {
            if tolerate_volume_fault(self.move_oldest(RECORDS_PER_MOVE))?.is_none() {
                self.shelves_from = Instant::now() + PAUSE_AFTER_FAULT;
            } else if is_due(self) {
                return Ok(Some(Duration::ZERO));
            }
        }
        Ok(self.volumes.close_idle())
    }

    pub(super) fn shelve_all(&mut self) -> Result<()> {
        while self.recent > KEPT_IN_MAIN {
            self.move_oldest((self.recent - KEPT_IN_MAIN).min(20 * RECORDS_PER_MOVE))?;
        }
        Ok(())
    }

    fn move_oldest(&mut self, max: usize) -> Result<()> {
        let mut origins = BTreeSet::new();
        let mut blobs = BTreeSet::new();
        let mut jobs = Vec::new();
        let mut bytes = 0;
        let oldest = self.kv.range(key(keys::ENDED, self.oldest_recent)..vec![keys::ENDED + 1]);
        for entry in oldest.take(max) {
            let job = Job::decode(&entry?.1)?;
            if origins.insert(job.origin()) {
                bytes += self.kv.manifest_bytes(&key(keys::MANIFEST, job.origin()), &mut blobs)?;
            }
            jobs.push(job);
            if bytes > BYTES_PER_MOVE {
                break;
            }
        }
        let last = jobs.last().context("the count of ended jobs is wrong")?;
        for number in volumes_of(origins.iter().chain(jobs.iter().map(|job| &job.id))) {
            self.volumes.write(number, |volume| {
                for origin in origins.iter().filter(|origin| volume_of(origin.0) == number) {
                    volume.copy_manifest(&self.kv, &key(keys::MANIFEST, *origin))?;
                }
                for job in jobs.iter().filter(|job| volume_of(job.id.0) == number) {
                    volume.put(&key(keys::ENDED, job.id), &job.encode())?;
                }
                Ok(())
            })?;
        }
        for job in &jobs {
            self.kv.remove(&key(keys::ENDED, job.id))?;
        }
        for origin in origins {
            let is_next = |kind, from| {
                let next = self.kv.range(key(kind, from)..vec![kind + 1]).next().transpose()?;
                let Some((_, bytes)) = next else { return anyhow::Ok(false) };
                Ok(Job::decode(&bytes)?.origin() == origin)
            };
            if !(is_next(keys::LIVE, origin)?
                || origin == last.origin() && is_next(keys::ENDED, JobId(last.id.0 + 1))?)
            {
                self.kv.remove_manifest(&key(keys::MANIFEST, origin))?;
            }
        }
        self.recent -= jobs.len();
        self.oldest_recent = last.id;
        self.volumes.note_moved(last.last_id().0);
        self.stage_catalogue()?;
        self.commit_staged()
    }

    /// Copies a manifest back from its volume, as when an old job is requeued.
    pub(super) fn recall_manifest(&mut self, origin: JobId) -> Result<()> {
        let key = key(keys::MANIFEST, origin);
        if self.is_manifest_shelved(origin)? {
            self.volumes.read(volume_of(origin.0), |volume| self.kv.copy_manifest(volume, &key))?;
        }
        Ok(())
    }

    /// Reads from the database that has this submission's manifest and blobs.
    pub(super) fn beside_manifest<T>(
        &self,
        origin: JobId,
        read: impl FnOnce(&Kv) -> Result<T>,
    ) -> Result<T> {
        if self.is_manifest_shelved(origin)? {
            self.volumes.read(volume_of(origin.0), read)
        } else {
            read(&self.kv)
        }
    }

    fn is_manifest_shelved(&self, origin: JobId) -> Result<bool> {
        Ok(origin.0 < self.volumes.catalogue().end
            && self.volumes.is_listed(volume_of(origin.0))
            && self.kv.get(&key(keys::MANIFEST, origin))?.is_none())
    }

    pub(super) fn stage_catalogue(&mut self) -> Result<()> {
        self.kv.put(&[keys::CATALOGUE], &self.volumes.catalogue().encode())
    }

    /// Forgets the submissions whose jobs had all ended by this time, unless `in_use` keeps them.
    /// Returns how many records went; it stops early after many, to keep the batch small. Do
    /// not call it during an export.
    pub fn forget_ended(&mut self, before: Time, in_use: impl Fn(&Job) -> bool) -> Result<usize> {
        const BATCH: usize = 10_000;
        self.volumes.delete_unlisted();
        let mut groups: Vec<(JobId, Option<Vec<Job>>)> = Vec::new();
        let mut expired = 0;
        for job in self.ended_records(0..u64::MAX, false) {
            let job = job?;
            if groups.last().is_none_or(|(origin, _)| *origin != job.origin()) {
                if expired >= BATCH || job.submit > before {
                    break;
                }
                groups.push((job.origin(), Some(Vec::new())));
            }
            let old = matches!(&job.status, Status::Ended(ending) if ending.at <= before);
            match groups.last_mut() {
                Some((_, Some(records))) if old && !in_use(&job) => {
                    records.push(job);
                    expired += 1;
                }
                Some((_, records)) => expired -= records.take().map_or(0, |kept| kept.len()),
                None => {}
            }
        }
        let (origins, records): (Vec<JobId>, Vec<Vec<Job>>) =
            groups.into_iter().filter_map(|(origin, records)| Some((origin, records?))).unzip();
        if expired > 0 {
            self.keep_usage(records.iter().flatten())?;
            self.forget(&origins, &records.iter().flatten().map(|job| job.id).collect::<Vec<_>>())?;
        }
        Ok(expired)
    }

    /// Later volumes go first, so that no record outlasts its manifest.
    fn forget(&mut self, origins: &[JobId], records: &[JobId]) -> Result<()> {
        let remove = |kv: &mut Kv, number: Option<u64>| {
            let is_here = |id: &&JobId| number.is_none_or(|number| number == volume_of(id.0));
            for &origin in origins.iter().filter(is_here) {
                kv.remove_manifest(&key(keys::MANIFEST, origin))?;
            }
            let mut removed = 0;
            for &id in records.iter().filter(is_here) {
                removed += usize::from(kv.remove(&key(keys::ENDED, id))?);
            }
            anyhow::Ok(removed)
        };
        let is_empty = |volume: &Kv| {
            Ok([keys::ENDED, keys::MANIFEST]
                .into_iter()
                .all(|kind| volume.all(kind).next().is_none()))
        };
        let mut numbers = volumes_of(origins.iter().chain(records));
        numbers.retain(|&number| self.volumes.is_listed(number));
        for number in numbers.into_iter().rev() {
            self.volumes.write(number, |volume| remove(volume, Some(number)).map(drop))?;
            if self.volumes.read(number, is_empty)? {
                self.volumes.unlist(number);
            }
            self.stage_catalogue()?;
        }
        self.recent -= remove(&mut self.kv, None)?;
        self.kv.remove(&[keys::COUNTED])?;
        self.commit_staged()
    }

    pub(super) fn ended_records(
        &self,
        ids: Range<u64>,
        newest_first: bool,
    ) -> impl Iterator<Item = Result<Job>> {
        let records = self.scan_history(keys::ENDED, ids, newest_first);
        records.map(|entry| Ok(self.meta.with_present_names(Job::decode(&entry?.1)?)))
    }

    /// The ended records or the manifests with these ids, wherever they are.
    pub(super) fn scan_history(
        &self,
        kind: u8,
        mut ids: Range<u64>,
        newest_first: bool,
    ) -> impl Iterator<Item = Result<Entry>> {
        let mut max = 1;
        let pages = std::iter::from_fn(move || {
            if ids.is_empty() {
                return None;
            }
            let page = self.page(kind, &mut ids, newest_first, max);
            max = (max * 2).min(32);
            Some(match page {
                Ok(page) => page.into_iter().map(Ok).collect(),
                Err(error) => {
                    ids = 0..0;
                    vec![Err(error)]
                }
            })
        });
        pages.flatten()
    }

    /// Takes a stretch off one end of `ids`, within one volume, and returns all that it holds.
    fn page(
        &self,
        kind: u8,
        ids: &mut Range<u64>,
        newest_first: bool,
        max: usize,
    ) -> Result<Vec<Entry>> {
        let catalogue = self.volumes.catalogue();
        let mut stretch = ids.clone();
        let mut all = BTreeMap::new();
        if newest_first && stretch.end > catalogue.end {
            // The latest jobs must not cost the opening of a volume.
            stretch.start = stretch.start.max(catalogue.end);
        }
        let shelved = stretch.start..stretch.end.min(catalogue.end);
        if !shelved.is_empty() {
            let mut listed =
                catalogue.commits.range(volume_of(shelved.start)..=volume_of(shelved.end - 1));
            let nearest = if newest_first { listed.next_back() } else { listed.next() };
            if let Some((&number, _)) = nearest {
                let held = ids_of(number);
                if newest_first {
                    stretch.start = stretch.start.max(held.start);
                } else {
                    stretch.end = stretch.end.min(held.end);
                }
                let read = |volume: &Kv| scan(volume, kind, &mut stretch, newest_first, max);
                all.extend(self.volumes.read(number, read)?);
            }
        }
        // The main database is scanned only now that the stretch is short, since a scan steps over
        // each key that was just removed.
        let main = scan(&self.kv, kind, &mut stretch, newest_first, max)?;
        all.retain(|id, _| stretch.contains(id));
        if kind == keys::ENDED {
            for id in Vec::from_iter(all.keys().copied()) {
                if self.kv.get(&numbered(keys::LIVE, id))?.is_some() {
                    all.remove(&id);
                }
            }
        }
        all.extend(main);
        Ok(if newest_first {
            ids.end = stretch.start;
            all.into_iter().rev().collect()
        } else {
            ids.start = stretch.end;
            all.into_iter().collect()
        })
    }

    fn overlapping(&self, first: JobId, last: JobId) -> Result<Vec<Job>> {
        let within = self.ended_records(first.0..last.0.saturating_add(1), false);
        let mut found: Vec<Job> = within.collect::<Result<_>>()?;
        if found.first().is_none_or(|job| job.id > first) {
            found.splice(..0, self.ended_before(first).next().transpose()?);
        }
        Ok(found)
    }
}

impl Archive for Store {
    fn ended(&self, first: JobId, last: JobId) -> Result<Vec<Job>, Refusal> {
        let mut found = self.overlapping(first, last).map_err(unreadable)?;
        // A damaged record may lie under another's key.
        found.retain(|job| job.last_id() >= first && job.id <= last);
        Ok(found)
    }

    fn check_repeatable(&self, job: &Job) -> Result<(), Refusal> {
        if self.manifest(job.origin()).map_err(unreadable)?.is_erased {
            let way_out = "its environment has been erased, by `rota user remove` or for its age \
                           ([retention] in rota.toml); submit it again";
            return Err(Refusal::WrongState {
                verb: "requeue",
                job: job.label(),
                state: job.state(),
                way_out,
            });
        }
        Ok(())
    }
}

fn unreadable(why: anyhow::Error) -> Refusal {
    Refusal::Unreadable(format!("{why:#}"))
}

fn volumes_of<'a>(ids: impl Iterator<Item = &'a JobId>) -> BTreeSet<u64> {
    ids.map(|id| volume_of(id.0)).collect()
}

/// Reads up to `max` entries. If there may be more, `ids` shrinks to the part that was read.
fn scan(
    kv: &Kv,
    kind: u8,
    ids: &mut Range<u64>,
    newest_first: bool,
    max: usize,
) -> Result<Vec<Entry>> {
    let mut entries = kv.range(numbered(kind, ids.start)..numbered(kind, ids.end));
    let next = || if newest_first { entries.next_back() } else { entries.next() };
    let found = std::iter::from_fn(next).take(max).map(|entry| {
        let (key, value) = entry?;
        Ok((u64::from_be_bytes(key[1..].try_into()?), value))
    });
    let found: Vec<Entry> = found.collect::<Result<_>>()?;
    match found.get(max - 1) {
        Some(&(id, _)) if newest_first => ids.start = id,
        Some(&(id, _)) => ids.end = id + 1,
        None => {}
    }
    Ok(found)
}

//! What the live page shows of the past day, and the scheduler does not keep: ended jobs and
//! bookings, the cards' use, and who has which colour. It is gathered only while `cluster.web` is set.
//!
//! After a start, the jobs are read back from the history, a few in each turn. The rest is in a file
//! that is written every few minutes. Nothing depends on that file, so one that cannot be read is ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_core::job::{Job, JobId, Status};
use rota_core::sim::{BookedTime, LiveSource, booked_now};
use rota_core::units::{Span, Time};
use rota_core::words::Name;
use serde::{Deserialize, Serialize};

use super::card_use::CardUse;
use crate::server::links::Links;
use crate::server::shared::Shared;
use crate::sys;

const DAY: Span = Span::from_secs(24 * 3600);
/// Of a busier day, the jobs that ran longest are kept, since they fill most of the timeline.
const MAX_JOBS: usize = 5000;
/// The history is in the order of submission. It is read back until jobs are this old.
const MAX_JOB_AGE: Span = Span::from_secs(31 * 24 * 3600);
const RECORDS_PER_TURN: usize = 250;
const READ_INTERVAL: Duration = Duration::from_millis(20);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(15);
const SAVE_INTERVAL: Duration = Duration::from_secs(300);
/// After so long without a job, a user's colour may go to a newcomer.
const COLOUR_LIFE_SECS: u64 = 30 * 24 * 3600;

#[derive(Default)]
pub struct PastDay(Option<Day>);

struct Day {
    jobs: BTreeMap<JobId, Arc<Job>>,
    /// The history below this id is still to be read, and when the next part is due.
    unread: Option<(JobId, Instant)>,
    /// How many renames of nodes `jobs` has in it.
    renames: usize,
    /// The revision of the state when the bookings were last looked at.
    revision: Option<u64>,
    saved: Saved,
    next_sample: Instant,
    next_save: Instant,
}

/// The file's contents. Times are seconds since the epoch.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    card_use: Arc<CardUse>,
    bookings: Vec<SavedBooking>,
    /// Each user's colour, and when they last had a job.
    colours: BTreeMap<Name, (u16, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedBooking {
    name: Name,
    holders: String,
    cards: Vec<String>,
    cards_text: String,
    from: u64,
    until: u64,
}

impl PastDay {
    /// Call it after each commit, with the records that have changed.
    pub fn record(&mut self, shared: &Shared, links: &Links, changed: &[Job]) {
        if shared.config().network.web.is_none() {
            self.0 = None;
            return;
        }
        let day = self.day(shared);
        if day.renames != shared.store.meta.renames.len() {
            day.renames = shared.store.meta.renames.len();
            day.unread = Some((JobId(u64::MAX), Instant::now()));
        }
        for job in changed {
            day.take_job(job, shared);
        }
        if day.revision.replace(shared.revision()) != Some(shared.revision()) {
            day.saved.take_bookings(booked_now(shared.state(), shared.now), shared.now.secs());
        }
        let now = Instant::now();
        if let Some((before, _)) = day.unread.take_if(|(_, due)| *due <= now) {
            day.read_history(before, shared);
        }
        if day.next_sample <= now {
            day.next_sample = now + SAMPLE_INTERVAL;
            let since = since(shared);
            Arc::make_mut(&mut day.saved.card_use).add(&links.gpus(shared), shared.now, since);
            day.saved.bookings.retain(|booked| booked.until > since.secs());
            day.jobs.retain(|_, job| has_ended_after(job, since));
        }
        if day.next_save <= now {
            day.next_save = now + SAVE_INTERVAL;
            let (saved, path) = (day.saved.clone(), path(shared));
            tokio::task::spawn_blocking(move || saved.write(&path));
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let day = self.0.as_ref()?;
        Some(day.unread.map_or(day.next_sample, |(_, due)| due))
    }

    /// For a server that stops.
    pub fn save(&self, shared: &Shared) {
        if let Some(day) = &self.0 {
            day.saved.write(&path(shared));
        }
    }

    pub(super) fn with_present(
        &mut self,
        shared: &Shared,
        links: &Links,
    ) -> (LiveSource, Arc<CardUse>) {
        let Day { jobs, saved, .. } = self.day(shared);
        let (now, since) = (shared.now, since(shared));
        // Only those who have jobs on the page are named.
        let mut colours = Vec::new();
        let mut last = None;
        for job in jobs.values().map(|job| &**job).chain(shared.state().live_jobs()) {
            if last.replace(&job.spec.user) != Some(&job.spec.user) {
                let colour = usize::from(saved.colour_of(&job.spec.user, now.secs()));
                colours.resize(colours.len().max(colour + 1), Name::default());
                colours[colour] = job.spec.user.clone();
            }
        }
        let ended = saved.bookings.iter().filter(|booked| booked.until <= now.secs());
        let time = |secs: u64| Time(0) + Span::from_secs(secs);
        let ended_bookings = ended.cloned().map(|booked| {
            let SavedBooking { name, holders, cards, cards_text, from, until } = booked;
            BookedTime { name, holders, cards, cards_text, from: time(from), until: time(until) }
        });
        let lab = LiveSource {
            state: shared.state().clone(),
            now,
            gpus: links.gpus(shared),
            since,
            ended: jobs.values().cloned().collect(),
            ended_bookings: ended_bookings.collect(),
            colours,
            is_paused: shared.paused().is_some(),
            rules_path: shared.instance.config.display().to_string(),
        };
        (lab, saved.card_use.clone())
    }

    fn day(&mut self, shared: &Shared) -> &mut Day {
        self.0.get_or_insert_with(|| {
            let bytes = std::fs::read(path(shared)).unwrap_or_default();
            let now = Instant::now();
            Day {
                jobs: BTreeMap::new(),
                unread: Some((JobId(u64::MAX), now)),
                renames: shared.store.meta.renames.len(),
                revision: None,
                saved: serde_json::from_slice(&bytes).unwrap_or_default(),
                next_sample: now,
                next_save: now + SAVE_INTERVAL,
            }
        })
    }
}

impl Day {
    /// A job that never ran has no place on the timeline, and one that is requeued is live again.
    fn take_job(&mut self, job: &Job, shared: &Shared) {
        if job.runs.is_empty() || !has_ended_after(job, since(shared)) {
            self.jobs.remove(&job.id);
            return;
        }
        self.jobs.insert(job.id, Arc::new(job.clone()));
        if self.jobs.len() > MAX_JOBS + MAX_JOBS / 10 {
            let mut lengths: Vec<_> =
                self.jobs.values().map(|job| (time_run(job), job.id)).collect();
            lengths.sort_unstable();
            for (_, id) in &lengths[..lengths.len() - MAX_JOBS] {
                self.jobs.remove(id);
            }
        }
    }

    fn read_history(&mut self, before: JobId, shared: &Shared) {
        let began = Instant::now();
        let page = shared.store.ended_before(before).take(RECORDS_PER_TURN);
        let page: Vec<Job> = page.flatten().collect();
        for job in &page {
            self.take_job(job, shared);
        }
        let due = Instant::now() + READ_INTERVAL.max(10 * began.elapsed());
        let last = page.last().filter(|last| last.submit + MAX_JOB_AGE > shared.now);
        self.unread = last.map(|last| (last.id, due));
    }
}

impl Saved {
    /// A booking that is no longer in force has ended now, if it was not due to end sooner.
    fn take_bookings(&mut self, in_force: Vec<BookedTime>, now: u64) {
        self.bookings.retain_mut(|known| {
            let is_same = |it: &BookedTime| it.name == known.name && it.from.secs() == known.from;
            known.until = known.until.min(now);
            !in_force.iter().any(is_same)
        });
        for BookedTime { name, holders, cards, cards_text, from, until } in in_force {
            let (from, until) = (from.secs(), until.secs());
            self.bookings.push(SavedBooking { name, holders, cards, cards_text, from, until });
        }
    }

    fn colour_of(&mut self, user: &Name, now: u64) -> u16 {
        if let Some((colour, seen)) = self.colours.get_mut(user) {
            *seen = now;
            return *colour;
        }
        self.colours.retain(|_, (_, seen)| now.saturating_sub(*seen) < COLOUR_LIFE_SECS);
        let taken: BTreeSet<u16> = self.colours.values().map(|&(colour, _)| colour).collect();
        let colour = (0..u16::MAX).find(|colour| !taken.contains(colour)).unwrap_or_default();
        self.colours.insert(user.clone(), (colour, now));
        colour
    }

    fn write(&self, path: &Path) {
        // A full disk is reported elsewhere, and costs the page no more than some of its past.
        let _ = sys::replace_file(path, 0o600, &serde_json::to_vec(self).unwrap_or_default());
    }
}

fn path(shared: &Shared) -> PathBuf {
    shared.instance.state().join("past-day.json")
}

/// The page shows no job that the history has been told to forget.
fn since(shared: &Shared) -> Time {
    let kept = shared.config().retention.history.map_or(DAY, |age| age.min(DAY));
    Time(shared.now.0.saturating_sub(kept.0))
}

fn has_ended_after(job: &Job, time: Time) -> bool {
    matches!(&job.status, Status::Ended(ending) if ending.at > time)
}

fn time_run(job: &Job) -> u64 {
    job.runs.iter().filter_map(|run| Some((run.end?.0 - run.start).0)).sum()
}

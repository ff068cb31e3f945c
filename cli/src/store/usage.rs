//! Daily sums of what forgotten jobs used, so that usage outlives the history.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::job::{Job, JobId};
use rota_core::units::Time;
use rota_core::usage::UsageDay;

use super::{Store, keys, numbered};
use crate::formats::Record;
use crate::sys::clock;

impl Store {
    /// In order, the days that begin before this time.
    pub fn usage_days(&self, until: Time) -> impl Iterator<Item = Result<UsageDay>> {
        let days =
            self.kv.range(vec![keys::USAGE]..numbered(keys::USAGE, until.0.saturating_add(1)));
        days.map(|entry| Ok(UsageDay::decode(&entry?.1)?))
    }

    /// Commits the sums of jobs that are about to be forgotten. Their ids are noted with those, so
    /// that none is counted again if the forgetting is interrupted.
    pub(super) fn keep_usage<'a>(&mut self, jobs: impl Iterator<Item = &'a Job>) -> Result<()> {
        let mut counted: BTreeSet<JobId> = self.kv.read(&[keys::COUNTED])?.unwrap_or_default();
        let mut days: BTreeMap<Vec<u8>, UsageDay> = BTreeMap::new();
        for job in jobs {
            if counted.insert(job.id) {
                // Summer time may have begun or ended since the job ran.
                let ran = clock::local(job.runs.first().map_or(job.submit, |run| run.start));
                for day in UsageDay::of(job, i64::from(ran.offset().seconds()) * 1000) {
                    days.entry(usage_key(&day)).and_modify(|sum| sum.absorb(&day)).or_insert(day);
                }
            }
        }
        for (key, mut day) in days {
            if let Some(earlier) = self.kv.read(&key)? {
                day.absorb(&earlier);
            }
            self.kv.put(&key, &day.encode())?;
        }
        self.kv.put(&[keys::COUNTED], &counted.encode())?;
        self.commit_staged()
    }
}

pub(super) fn usage_key(UsageDay { midnight, row, .. }: &UsageDay) -> Vec<u8> {
    let names = [&row.account, &row.user].map(|name| name.as_deref().unwrap_or_default()).join(" ");
    [&numbered(keys::USAGE, midnight.0), names.as_bytes()].concat()
}

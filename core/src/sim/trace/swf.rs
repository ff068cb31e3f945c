//! Logs in the Standard Workload Format, replayed on one pool of CPUs.
//!
//! The filter is the one behind the published results for such logs. A job's size is the
//! processors it asked for, or else those it got. Its run is cut to its estimate, and its status
//! is ignored.

use super::Dropped;
use crate::job::JobOptions;
use crate::prelude::*;
use crate::sim::scenario::{SimJob, Work};
use crate::units::{Span, Time, TimeLimit};
use crate::words::printable;

pub(super) struct Log {
    entries: Vec<Entry>,
    /// The machine's size, by the header.
    pub cpus: Option<u32>,
    /// The real time from which its times count, by the header; otherwise 0.
    pub began: Time,
}

struct Entry {
    number: i64,
    submit: i64,
    run: i64,
    got: i64,
    asked: i64,
    estimate: i64,
    user: i64,
}

/// Whether the first line that is not a comment holds only numbers, parted by spaces.
pub(super) fn is_swf(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(';'));
    first.is_none_or(|line| line.split_whitespace().take(4).filter_map(whole).count() == 4)
}

impl Log {
    pub fn parse(name: &str, log: &str) -> Result<Log, String> {
        let mut entries = Vec::new();
        let (mut processors, mut nodes) = (None, None);
        let mut began = Time(0);
        for (number, line) in (1..).zip(log.lines()) {
            if let Some(comment) = line.trim().strip_prefix(';') {
                let (key, value) = comment.split_once(':').unwrap_or_default();
                let size = value.split_whitespace().next().and_then(whole);
                let size = size.and_then(|size| u32::try_from(size).ok()).filter(|&size| size > 0);
                match &*key.trim().to_ascii_lowercase() {
                    "maxprocs" => processors = processors.or(size),
                    "maxnodes" => nodes = nodes.or(size),
                    "unixstarttime" => began = Time(size.map_or(0, u64::from) * 1000),
                    _ => {}
                }
            } else if !line.trim().is_empty() {
                let entry = Entry::parse(line);
                entries.push(entry.map_err(|why| format!("{name}, line {number}: {why}"))?);
            }
        }
        if entries.is_empty() {
            return Err(format!("{name} holds no jobs"));
        }
        Ok(Log { entries, cpus: processors.or(nodes), began })
    }

    pub fn jobs(&self, cpus: u32) -> (Vec<SimJob>, Dropped) {
        let mut jobs = Vec::with_capacity(self.entries.len());
        let mut dropped = Dropped::default();
        let mut users: BTreeMap<i64, Name> = BTreeMap::new();
        for entry in &self.entries {
            if let Some(count) = dropped.count_for(entry, cpus.into()) {
                *count += 1;
                dropped.total += 1;
                continue;
            }
            let user =
                users.entry(entry.user.max(0)).or_insert_with_key(|id| format!("u{id}").into());
            jobs.push(entry.job(user.clone()));
        }
        (jobs, dropped)
    }
}

/// A number with its fraction cut off, small enough for any sum of times.
fn whole(field: &str) -> Option<i64> {
    const MAX: i64 = 1_000_000_000_000;
    let with_fraction =
        || field.parse().ok().filter(|number: &f64| number.is_finite()).map(|number| number as i64);
    field.parse().ok().or_else(with_fraction).filter(|number| (-MAX..MAX).contains(number))
}

impl Entry {
    fn parse(line: &str) -> Result<Entry, String> {
        let mut fields = ["-1"; 12];
        let mut found = 0;
        for (field, word) in fields.iter_mut().zip(line.split_ascii_whitespace()) {
            *field = word;
            found += 1;
        }
        if found < 9 {
            return Err(format!(
                "a job in the Standard Workload Format has 18 fields, not {found}"
            ));
        }
        let field = |nth: usize| {
            let text = fields[nth - 1];
            let shown = || printable(&text.chars().take(20).collect::<String>());
            whole(text).ok_or_else(|| format!("field {nth} is `{}`, not a usable number", shown()))
        };
        Ok(Entry {
            number: field(1)?,
            submit: field(2)?,
            run: field(4)?,
            got: field(5)?,
            asked: field(8)?,
            estimate: field(9)?,
            user: field(12).unwrap_or(-1),
        })
    }

    fn size(&self) -> i64 {
        if self.asked > 0 { self.asked } else { self.got }
    }

    fn job(&self, user: Name) -> SimJob {
        let span = |secs: i64| Span::from_secs(secs as u64).min(Span::MAX);
        SimJob {
            user,
            at: Time(0) + Span::from_secs(self.submit as u64),
            work: vec![Work { runs: span(self.run.min(self.estimate)), ..Work::default() }],
            count: 1,
            options: JobOptions {
                name: Some(self.number.to_string()),
                cpus: Some(self.size() as u32),
                time: Some(TimeLimit(Some(span(self.estimate)))),
                ..JobOptions::default()
            },
            ..SimJob::default()
        }
    }
}

impl Dropped {
    /// The count for the first rule that the entry breaks, if it breaks any.
    fn count_for(&mut self, entry: &Entry, cpus: i64) -> Option<&mut usize> {
        let rules = [
            (entry.size() <= 0, &mut self.no_size),
            (entry.got.max(entry.asked) > cpus, &mut self.too_large),
            (entry.run <= 0, &mut self.no_run_time),
            (entry.estimate <= 0, &mut self.no_estimate),
            (entry.submit < 0, &mut self.no_submit_time),
        ];
        rules.into_iter().find_map(|(broken, count)| broken.then_some(count))
    }
}

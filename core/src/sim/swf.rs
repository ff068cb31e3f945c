//! Logs in the Standard Workload Format, replayed on one pool of CPUs.
//!
//! The filter is the one behind the published results for such logs. A job's size is the
//! processors it asked for, or else those it got. Its run is cut to its estimate, and its status
//! is ignored.

use serde::de::IgnoredAny;

use super::scenario::{Scenario, SimJob};
use crate::config::{File, Source};
use crate::job::JobOptions;
use crate::prelude::*;
use crate::units::{Span, Time, TimeLimit};
use crate::words::printable;

/// How many records the filter left out, each under the first rule that it broke.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub total: usize,
    pub no_size: usize,
    pub too_large: usize,
    pub no_run_time: usize,
    pub no_estimate: usize,
    pub no_submit_time: usize,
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

/// `rules` may describe nodes of its own; otherwise the log's header gives the pool's size.
pub fn read_swf(name: &str, log: &str, rules: &Source) -> Result<(Scenario, Dropped), String> {
    let (entries, header_cpus) = parse(name, log)?;
    let read = |source: &Source| {
        let file = source.read::<File<IgnoredAny, IgnoredAny>>();
        file.and_then(|file| file.config(source, true)).map_err(|error| error.to_string())
    };
    let mut config = read(rules)?;
    if config.nodes.is_empty() {
        let cpus = header_cpus.ok_or_else(|| {
            format!(
                "{name} has no `; MaxProcs:` header; give the size with --set nodes.pool.cpus=128"
            )
        })?;
        let mut rules = rules.clone();
        rules.overlay(name, &format!("nodes.pool.cpus = {cpus}"));
        config = read(&rules)?;
    }
    config.check_nodes(&[]).map_err(|error| error.to_string())?;
    let largest =
        config.nodes.values().filter_map(|node| Some(node.simulated.as_ref()?.cpus)).max();
    let mut dropped = Dropped::default();
    let usable = entries.iter().filter(|entry| dropped.keeps(entry, largest.unwrap_or(0).into()));
    let jobs = usable.map(Entry::job).collect();
    Ok((Scenario { title: Some(name.into()), config, jobs, actions: Vec::new() }, dropped))
}

fn parse(name: &str, log: &str) -> Result<(Vec<Entry>, Option<i64>), String> {
    let (mut entries, mut processors, mut nodes) = (Vec::new(), None, None);
    let line_end = if log.contains('\n') { '\n' } else { '\r' };
    for (number, line) in (1..).zip(log.trim_start_matches('\u{feff}').split(line_end)) {
        if let Some(comment) = line.trim().strip_prefix(';') {
            let (key, value) = comment.split_once(':').unwrap_or_default();
            let size = value.split_whitespace().next().and_then(whole).filter(|&size| size > 0);
            match &*key.trim().to_ascii_lowercase() {
                "maxprocs" => processors = processors.or(size),
                "maxnodes" => nodes = nodes.or(size),
                _ => {}
            }
        } else if !line.trim().is_empty() {
            entries
                .push(Entry::parse(line).map_err(|why| format!("{name}, line {number}: {why}"))?);
        }
    }
    if entries.is_empty() {
        return Err(format!("{name} holds no jobs"));
    }
    Ok((entries, processors.or(nodes)))
}

/// A number with its fraction cut off, small enough for any sum of times.
fn whole(field: &str) -> Option<i64> {
    let number: f64 = field.parse().ok()?;
    (-1e12..1e12).contains(&number).then_some(number as i64)
}

impl Entry {
    fn parse(line: &str) -> Result<Entry, String> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if fields.len() < 9 {
            let found = fields.len();
            return Err(format!(
                "a job in the Standard Workload Format has 18 fields, not {found}"
            ));
        }
        let field = |nth: usize| {
            let text = fields.get(nth - 1).unwrap_or(&"-1");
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

    fn job(&self) -> SimJob {
        let span = |secs: i64| Span::from_secs(secs as u64).min(Span::LONGEST);
        SimJob {
            user: format!("u{}", self.user.max(0)).into(),
            at: Time(0) + Span::from_secs(self.submit as u64),
            runs: span(self.run.min(self.estimate)),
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
    fn keeps(&mut self, entry: &Entry, cpus: i64) -> bool {
        let rules = [
            (entry.size() <= 0, &mut self.no_size),
            (entry.got.max(entry.asked) > cpus, &mut self.too_large),
            (entry.run <= 0, &mut self.no_run_time),
            (entry.estimate <= 0, &mut self.no_estimate),
            (entry.submit < 0, &mut self.no_submit_time),
        ];
        let Some((_, count)) = rules.into_iter().find(|(broken, _)| *broken) else { return true };
        *count += 1;
        self.total += 1;
        false
    }
}

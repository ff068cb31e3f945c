//! One workload under two sets of rules: who gains, and who loses.

use core::cmp::Ordering;

use super::metrics::Metrics;
use super::report::Simulation;
use crate::job::{Job, JobState, Run};
use crate::prelude::*;
use crate::words::worded_enum;

/// Mean waits that differ by less than this share, or by less than a second, count as the same.
const NOISE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Comparison {
    pub before: Metrics,
    pub after: Metrics,
    pub users: Vec<Party>,
    pub accounts: Vec<Party>,
}

/// How one user or account fares.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Party {
    pub name: Name,
    pub before: Waits,
    pub after: Waits,
    pub verdict: WaitChange,
}

/// A wait here lasts until the start of the run that was not preempted, so lost work counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Waits {
    pub jobs: u64,
    /// Jobs that were refused or never started. They have no wait.
    pub unstarted: u64,
    /// Jobs that were stopped at their time limit.
    pub timed_out: u64,
    pub mean_wait: f64,
    pub max_wait: u64,
    pub gpu_hours: f64,
}

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
    WaitChange { Gains = "gains", Loses = "loses", Same = "same", Mixed = "mixed" }
}

impl Comparison {
    /// Both simulations must have the same jobs.
    pub fn of(before: &Simulation, after: &Simulation) -> Comparison {
        let scenario = &after.scenario;
        // Under both sets, a job counts for the account that the second gives it.
        let account = |entry: usize| {
            let job = &scenario.jobs[entry];
            let named = scenario.options(job).account.as_deref().map(Name::from);
            named.unwrap_or_else(|| scenario.config.accounts.default_of(&job.user))
        };
        Comparison {
            before: before.metrics_waiting_for(kept_run),
            after: after.metrics_waiting_for(kept_run),
            users: parties([before, after], |entry| scenario.jobs[entry].user.clone()),
            accounts: parties([before, after], account),
        }
    }
}

/// Every wait of a comparison lasts until this run, or rules that preempt would seem to shorten it.
fn kept_run(job: &Job) -> Option<&Run> {
    let kept = job.runs.iter().find(|run| !matches!(run.end, Some((_, JobState::Preempted))));
    kept.or(job.runs.last())
}

fn parties(sides: [&Simulation; 2], name_of: impl Fn(usize) -> Name) -> Vec<Party> {
    let mut all: BTreeMap<Name, [Waits; 2]> = BTreeMap::new();
    for (side, simulation) in sides.into_iter().enumerate() {
        for one in &simulation.jobs {
            all.entry(name_of(one.entry)).or_default()[side].add(&one.job);
        }
        for refused in &simulation.refused {
            let waits = &mut all.entry(name_of(refused.entry)).or_default()[side];
            let tasks = u64::from(simulation.scenario.jobs[refused.entry].tasks());
            waits.jobs += tasks;
            waits.unstarted += tasks;
        }
    }
    let party = |(name, sums): (Name, [Waits; 2])| {
        let [before, after] = sums.map(|sum| Waits {
            mean_wait: sum.mean_wait / 1000.0 / (sum.jobs - sum.unstarted).max(1) as f64,
            ..sum
        });
        Party { name, before, after, verdict: WaitChange::between(before, after) }
    };
    all.into_iter().map(party).collect()
}

impl Waits {
    /// Until all are added, `mean_wait` holds the sum of the waits in milliseconds.
    fn add(&mut self, job: &Job) {
        self.jobs += 1;
        self.timed_out += u64::from(job.state() == JobState::Timeout);
        let Some(run) = kept_run(job) else {
            self.unstarted += 1;
            return;
        };
        self.mean_wait += (run.start - job.submit).0 as f64;
        self.max_wait = self.max_wait.max((run.start - job.submit).secs());
        let held = job
            .runs
            .iter()
            .filter_map(|run| Some((run.end?.0 - run.start).0 as f64 * run.card_equivalents()));
        self.gpu_hours += held.sum::<f64>() / 3_600_000.0;
    }
}

impl WaitChange {
    fn between(before: Waits, after: Waits) -> WaitChange {
        let margin = (before.mean_wait * NOISE).max(1.0);
        let comparable = before.jobs > before.unstarted && after.jobs > after.unstarted;
        let wait = match after.mean_wait - before.mean_wait {
            change if comparable && change >= margin => Ordering::Greater,
            change if comparable && change <= -margin => Ordering::Less,
            _ => Ordering::Equal,
        };
        let harms =
            [wait, after.unstarted.cmp(&before.unstarted), after.timed_out.cmp(&before.timed_out)];
        match (harms.contains(&Ordering::Less), harms.contains(&Ordering::Greater)) {
            (true, false) => WaitChange::Gains,
            (false, true) => WaitChange::Loses,
            (true, true) => WaitChange::Mixed,
            (false, false) => WaitChange::Same,
        }
    }
}

//! GPU hours over a period, from job records.

use crate::job::{Job, JobState};
use crate::prelude::*;
use crate::units::Time;
use crate::words::worded_enum;

const HOUR_MS: f64 = 3_600_000.0;

worded_enum!(Grouping { Both = "both", User = "user", Account = "account" });

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct UsageRow {
    pub account: Option<Name>,
    pub user: Option<Name>,
    /// The jobs that ran in the period.
    pub jobs: u64,
    pub gpu_hours: f64,
    /// The part of `gpu_hours` on the account's own cards, and on other owners'.
    pub owned_gpu_hours: f64,
    pub borrowed_gpu_hours: f64,
    /// The part in runs that were preempted.
    pub lost_gpu_hours: f64,
    pub preemptions: u64,
    pub cpu_hours: f64,
}

pub struct Usage {
    from: Time,
    until: Time,
    grouping: Grouping,
    rows: BTreeMap<(Option<Name>, Option<Name>), UsageRow>,
}

impl Usage {
    /// `until` must not lie in the future: a job that is still running counts up to it.
    pub fn new(from: Time, until: Time, grouping: Grouping) -> Usage {
        Usage { from, until, grouping, rows: BTreeMap::new() }
    }

    /// Counts the part of each run that lies in the period, under the account that it ran in.
    pub fn add(&mut self, job: &Job) {
        let mut counted_in = BTreeSet::new();
        for run in &job.runs {
            let (end, outcome) = run.end.unwrap_or((self.until, JobState::Running));
            if end < self.from || run.start > self.until {
                continue;
            }
            let account = Some(run.account.clone()).filter(|_| self.grouping != Grouping::User);
            let user = Some(job.spec.user.clone()).filter(|_| self.grouping != Grouping::Account);
            let key = (account.clone(), user.clone());
            let row = self.rows.entry(key.clone()).or_insert(UsageRow {
                account,
                user,
                ..UsageRow::default()
            });
            let hours = (end.min(self.until) - run.start.max(self.from)).0 as f64 / HOUR_MS;
            row.jobs += u64::from(counted_in.insert(key));
            row.gpu_hours += hours * f64::from(run.gpus());
            row.owned_gpu_hours += hours * f64::from(run.owned());
            row.borrowed_gpu_hours += hours * f64::from(run.borrowed());
            row.cpu_hours += hours * f64::from(run.cpus) * run.parts.len() as f64;
            if outcome == JobState::Preempted {
                row.lost_gpu_hours += hours * f64::from(run.gpus());
                row.preemptions += u64::from(end <= self.until);
            }
        }
    }

    pub fn into_rows(self) -> Vec<UsageRow> {
        self.rows.into_values().collect()
    }
}

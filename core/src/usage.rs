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
    /// How busy the cards were, over the GPU hours in which that was measured.
    pub gpu_percent: Option<f64>,
    #[serde(skip)]
    measured_hours: f64,
    pub peak_vram_mib: Option<u64>,
    pub peak_mem_mib: Option<u64>,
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
            if run.is_remote() || end < self.from || run.start > self.until {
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
            let (fraction, reading) = (
                run.card_equivalents() / f64::from(run.gpus().max(1)),
                run.reading().unwrap_or_default(),
            );
            if let Some(percent) = reading.gpu_percent {
                let weight = hours * run.card_equivalents();
                let sum = row.gpu_percent.unwrap_or(0.0) * row.measured_hours
                    + f64::from(percent) * weight;
                row.measured_hours += weight;
                row.gpu_percent = (row.measured_hours > 0.0).then(|| sum / row.measured_hours);
            }
            row.peak_vram_mib = row.peak_vram_mib.max(reading.peak_vram.map(|size| size.0));
            row.peak_mem_mib = row.peak_mem_mib.max(reading.peak_mem.map(|size| size.0));
            row.jobs += u64::from(counted_in.insert(key));
            row.gpu_hours += hours * run.card_equivalents();
            row.owned_gpu_hours += hours * fraction * f64::from(run.owned());
            row.borrowed_gpu_hours += hours * fraction * f64::from(run.borrowed());
            row.cpu_hours += hours * f64::from(run.cpus) * run.parts.len() as f64;
            if outcome == JobState::Preempted {
                row.lost_gpu_hours += hours * run.card_equivalents();
                row.preemptions += u64::from(end <= self.until);
            }
        }
    }

    pub fn into_rows(self) -> Vec<UsageRow> {
        self.rows.into_values().collect()
    }
}

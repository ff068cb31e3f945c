//! GPU hours over a period, from job records and from the daily sums that outlive those.

use crate::job::{Job, JobState};
use crate::prelude::*;
use crate::units::Time;
use crate::words::worded_enum;

const HOUR_MS: f64 = 3_600_000.0;
const DAY_MS: u64 = 24 * 3_600_000;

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
    pub measured_hours: f64,
    pub peak_vram_mib: Option<u64>,
    pub peak_mem_mib: Option<u64>,
}

/// What one user did in one account on one day, in jobs that the history has forgotten.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageDay {
    pub midnight: Time,
    /// The part of the day in which the jobs ran.
    pub from: Time,
    pub until: Time,
    /// How many of the row's jobs had run on an earlier day too.
    pub carried: u64,
    pub row: UsageRow,
}

/// A usage report for one period, while it is being added up.
pub struct Usage {
    from: Time,
    until: Time,
    grouping: Grouping,
    rows: BTreeMap<(Option<Name>, Option<Name>), UsageRow>,
}

impl UsageRow {
    /// Adds `fraction` of the other row's hours, and the whole of its counts and peaks.
    fn add(&mut self, other: &UsageRow, fraction: f64) {
        if let Some(percent) = other.gpu_percent {
            let weight = other.measured_hours * fraction;
            let sum = self.gpu_percent.unwrap_or(0.0) * self.measured_hours + percent * weight;
            self.measured_hours += weight;
            self.gpu_percent = (self.measured_hours > 0.0).then(|| sum / self.measured_hours);
        }
        self.jobs = self.jobs.saturating_add(other.jobs);
        self.preemptions = self.preemptions.saturating_add(other.preemptions);
        self.gpu_hours += other.gpu_hours * fraction;
        self.owned_gpu_hours += other.owned_gpu_hours * fraction;
        self.borrowed_gpu_hours += other.borrowed_gpu_hours * fraction;
        self.lost_gpu_hours += other.lost_gpu_hours * fraction;
        self.cpu_hours += other.cpu_hours * fraction;
        self.peak_vram_mib = self.peak_vram_mib.max(other.peak_vram_mib);
        self.peak_mem_mib = self.peak_mem_mib.max(other.peak_mem_mib);
    }
}

impl UsageDay {
    /// An ended job's days, in a time zone that is `offset` milliseconds ahead of UTC.
    pub fn of(job: &Job, offset: i64) -> Vec<UsageDay> {
        /// Only a damaged record has a longer run.
        const MAX_DAYS: usize = 10_000;
        let midnight = |at: Time| Time(at.0.saturating_sub(at.shifted(offset).0 % DAY_MS));
        let mut spans: BTreeMap<Time, (Time, Time)> = BTreeMap::new();
        for run in &job.runs {
            let end = run.end.map_or(run.start, |(at, _)| at.max(run.start));
            let days = (midnight(run.start).0..=end.0).step_by(DAY_MS as usize).take(MAX_DAYS);
            for day in days.map(Time).filter(|&day| day < end || day <= run.start) {
                let from = run.start.max(day);
                let until = end.min(Time(day.0.saturating_add(DAY_MS)));
                let span = spans.entry(day).or_insert((from, until));
                *span = (span.0.min(from), span.1.max(until));
            }
        }
        let mut days = Vec::new();
        let mut accounts = BTreeSet::new();
        for (midnight, (from, until)) in spans {
            let mut usage = Usage::new(from, until, Grouping::Both);
            usage.add(job);
            for row in usage.into_rows() {
                let carried = u64::from(!accounts.insert(row.account.clone()));
                days.push(UsageDay { midnight, from, until, carried, row });
            }
        }
        days
    }

    /// Adds another sum of the same day, user and account.
    pub fn absorb(&mut self, other: &UsageDay) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
        self.carried = self.carried.saturating_add(other.carried);
        self.row.add(&other.row, 1.0);
    }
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
            let hours = (end.min(self.until) - run.start.max(self.from)).0 as f64 / HOUR_MS;
            let gpu_hours = hours * run.card_equivalents();
            let reading = run.reading().unwrap_or_default();
            let per_card = gpu_hours / f64::from(run.gpus().max(1));
            let was_preempted = outcome == JobState::Preempted;
            let counted_as = (self.grouping != Grouping::User).then_some(&run.account);
            self.add_row(&UsageRow {
                account: Some(run.account.clone()),
                user: Some(job.spec.user.clone()),
                jobs: counted_in.insert(counted_as).into(),
                gpu_hours,
                owned_gpu_hours: per_card * f64::from(run.owned()),
                borrowed_gpu_hours: per_card * f64::from(run.borrowed()),
                lost_gpu_hours: if was_preempted { gpu_hours } else { 0.0 },
                preemptions: (was_preempted && end <= self.until).into(),
                cpu_hours: hours * f64::from(run.cpus) * run.parts.len() as f64,
                gpu_percent: reading.gpu_percent.map(Into::into),
                measured_hours: gpu_hours,
                peak_vram_mib: reading.peak_vram.map(|size| size.0),
                peak_mem_mib: reading.peak_mem.map(|size| size.0),
            });
        }
    }

    /// Counts a day in proportion to how much of it lies in the period. Days must come in order.
    pub fn add_day(&mut self, day: &UsageDay) {
        let inside = day.until.min(self.until) - day.from.max(self.from);
        let whole = day.until - day.from;
        if day.until < self.from || day.from > self.until || inside.0 == 0 && whole.0 > 0 {
            return;
        }
        let sum = self.row_for(&day.row);
        let counted = if sum.jobs > 0 { day.carried } else { 0 };
        let fraction = if whole.0 == 0 { 1.0 } else { inside.0 as f64 / whole.0 as f64 };
        let jobs = day.row.jobs.saturating_sub(counted);
        sum.add(&UsageRow { jobs, ..day.row.clone() }, fraction);
    }

    /// Counts a row of the same period.
    pub fn add_row(&mut self, row: &UsageRow) {
        self.row_for(row).add(row, 1.0);
    }

    pub fn into_rows(self) -> Vec<UsageRow> {
        self.rows.into_values().collect()
    }

    fn row_for(&mut self, like: &UsageRow) -> &mut UsageRow {
        let account = if self.grouping == Grouping::User { None } else { like.account.clone() };
        let user = if self.grouping == Grouping::Account { None } else { like.user.clone() };
        let empty =
            UsageRow { account: account.clone(), user: user.clone(), ..UsageRow::default() };
        self.rows.entry((account, user)).or_insert(empty)
    }
}

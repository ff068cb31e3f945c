//! Bringing the ledger of an earlier release up to date for budgets.

use super::State;
use crate::config::Period;
use crate::job::Job;
use crate::units::Time;

impl State {
    /// Counts towards budgets the runs of this week and month that ended under a release without
    /// them. It reads the `ended` jobs only if there are such runs, and so at most once.
    pub fn count_earlier_runs(&mut self, now: Time, ended: impl Iterator<Item = Job>) {
        let zone = self.machines.zone();
        let from = Period::Week.around(now, zone).0.min(Period::Month.around(now, zone).0);
        let uncounted = self.ledger.begin_spendings(from);
        if uncounted.is_empty() {
            return;
        }
        for job in ended.chain(self.jobs.all().cloned()) {
            for run in job.runs.iter().filter(|run| run.end.is_some_and(|(at, _)| at >= from)) {
                if uncounted.contains(&(run.account.clone(), Some(job.spec.user.clone()))) {
                    self.ledger.spend(&job.spec, run, now, zone);
                }
            }
        }
    }
}

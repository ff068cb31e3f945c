//! Budgets: the GPU hours that jobs have used in the present period, under each `gpu_hours` limit.
//!
//! The ledger has what ended runs have used. It keeps that for the week and for the month, and
//! whether or not there is a budget, so new rules count what was used before them. Running jobs
//! are added as of the moment of asking. All amounts are thousandths of a card times milliseconds.

use super::decide::Decision;
use super::place::limits::{Counter, counter};
use super::place::parts::OnNode;
use super::{Inputs, Pass, PlacementRequest, Start, Wait};
use crate::cluster::Holding;
use crate::config::{Config, Limit, Period, Resource, Scope, Zone};
use crate::job::{Run, Spec, WHOLE_CARD};
use crate::prelude::*;
use crate::units::{Span, Time};

/// What the ended runs of one user in one account have used, in one partition with one QOS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spending {
    pub partition: Name,
    pub qos: Name,
    /// The sums are for the week and the month that hold this time.
    pub at: Time,
    pub week: u64,
    pub month: u64,
}

/// What is used of every budget at one moment.
#[derive(Default)]
pub(crate) struct Budgets {
    now: Time,
    /// When the next period begins.
    pub renewal: Time,
    uses: BTreeMap<Counter, BudgetUse>,
}

#[derive(Clone, Copy, Default)]
struct BudgetUse {
    used: u64,
    /// The thousandths of cards that running jobs hold, and at most those that a pass has given.
    rate: u64,
}

impl Spending {
    /// Adds an ended run to a user's sums, and drops those that are of past periods only.
    pub(super) fn add(all: &mut Vec<Spending>, spec: &Spec, run: &Run, now: Time, zone: &Zone) {
        let Some((end, _)) = run.end.filter(|_| portion(run) > 0) else { return };
        let (week, month) = (Period::Week.around(now, zone), Period::Month.around(now, zone));
        let (partition, qos) = (run.partition.clone(), spec.qos.clone());
        let known = all.iter().position(|sum| sum.partition == partition && sum.qos == qos);
        let old = known.map(|at| all.remove(at)).unwrap_or_default();
        all.retain(|sum| sum.is_of(week) || sum.is_of(month));
        let total = |period: Period, bounds: (Time, Time)| {
            old.within(period, bounds).saturating_add(used_by(run, bounds.0, end))
        };
        let (week, month) = (total(Period::Week, week), total(Period::Month, month));
        all.push(Spending { partition, qos, at: now, week, month });
    }

    fn is_of(&self, (from, until): (Time, Time)) -> bool {
        (from..until).contains(&self.at)
    }

    fn within(&self, period: Period, bounds: (Time, Time)) -> u64 {
        match period {
            _ if !self.is_of(bounds) => 0,
            Period::Week => self.week,
            Period::Month => self.month,
        }
    }
}

fn portion(run: &Run) -> u64 {
    run.parts.iter().map(|part| u64::from(part.portion)).sum()
}

fn used_by(run: &Run, from: Time, until: Time) -> u64 {
    (until - run.start.max(from)).0.saturating_mul(portion(run))
}

impl Budgets {
    pub fn at(Inputs { config, jobs, ledger, zone, .. }: Inputs, now: Time) -> Budgets {
        let mut by_scope: BTreeMap<&Scope, Vec<usize>> = BTreeMap::new();
        for (at, limit) in config.limits.iter().enumerate() {
            if limit.resource == Resource::GpuHours {
                by_scope.entry(&limit.scope).or_default().push(at);
            }
        }
        if by_scope.is_empty() {
            return Budgets::default();
        }
        let bounds @ (from, renewal) = config.period.around(now, zone);
        let mut uses: BTreeMap<Counter, BudgetUse> = BTreeMap::new();
        let mut count = |user: &Name, scopes: Vec<Scope>, used: u64, rate: u64| {
            for &at in scopes.iter().filter_map(|scope| by_scope.get(scope)).flatten() {
                let sum = uses.entry(counter(config, at, user)).or_default();
                *sum = BudgetUse { used: sum.used.saturating_add(used), rate: sum.rate + rate };
            }
        };
        for (account, user, sum) in ledger.spendings() {
            let used = sum.within(config.period, bounds);
            if used > 0 {
                count(user, scopes(config, account, &sum.partition, &sum.qos), used, 0);
            }
        }
        for job in jobs.running() {
            if let Some(run) = job.current_run().filter(|run| portion(run) > 0) {
                let scopes = scopes(config, &run.account, &run.partition, &job.spec.qos);
                count(&job.spec.user, scopes, used_by(run, from, now), portion(run));
            }
        }
        Budgets { now, renewal, uses }
    }

    /// Counts a start or a claim of the present pass as running from now on.
    pub(super) fn add(&mut self, config: &Config, held: &Holding) {
        for (counter, _) in budgets_of(config, &held.spec, &held.partition) {
            self.uses.entry(counter).or_default().rate += most_rate(&held.cards);
        }
    }

    /// Each budget of which anything is used, and how much.
    pub fn used(&self) -> impl Iterator<Item = (&Counter, u64)> {
        self.uses.iter().map(|(counter, sum)| (counter, sum.used))
    }

    /// Whether none of the job's budgets is spent by `time`, if the running jobs go on.
    pub fn last_until(&self, config: &Config, placement: &PlacementRequest, time: Time) -> bool {
        let PlacementRequest { spec, partition, .. } = placement;
        self.uses.is_empty()
            || spec.request.gpus == 0
            || config.limits_on(spec, partition).all(|(at, max)| {
                let sum = self.uses.get(&counter(config, at, &spec.user));
                sum.and_then(|sum| self.spent_at(sum, max)).is_none_or(|spent| spent > time)
            })
    }

    /// When a budget next runs out or, if that could matter, renews.
    pub fn next_change(&self, config: &Config) -> Option<Time> {
        let each = self.uses.iter().filter_map(|((at, user), sum)| {
            let limit = &config.limits[*at];
            let bound = user.as_ref().map_or(limit.usual.as_ref(), |user| limit.bound(user));
            match self.spent_at(sum, bound?.max?) {
                Some(spent) if spent > self.now => Some(spent),
                None if sum.rate == 0 => None,
                _ => Some(self.renewal),
            }
        });
        each.filter(|&at| at > self.now && at < Time::NEVER).min()
    }

    /// When nothing is left of `max`, if that is in this period. It is now if nothing is.
    fn spent_at(&self, sum: &BudgetUse, max: u64) -> Option<Time> {
        match (max.saturating_sub(sum.used), sum.rate) {
            (0, _) => Some(self.now),
            (_, 0) => None,
            (left, rate) => {
                Some(self.now + Span(left.div_ceil(rate))).filter(|&at| at < self.renewal)
            }
        }
    }
}

impl<'a> Pass<'a> {
    /// Why the decision must wait, if with it a preemptor's budget would be spent within the grace.
    /// That job's claim would lapse, and its victims would have been stopped for nothing.
    pub(super) fn budget_conflict(&self, decision: &Decision<'a>) -> Option<Wait> {
        let (config, Decision { placement, parts }) = (self.inputs.config, decision);
        let (budgets, claims) = (&self.snapshot.budgets, &self.snapshot.claims);
        if claims.is_empty() {
            return None;
        }
        let start = self.now + config.scheduler.grace;
        let more: u64 = parts.iter().map(|part| most_rate(&part.node_and_fit().1.cards)).sum();
        let claimed = || claims.iter().map(|claim| &claim.holding);
        for (counter, max) in budgets_of(config, placement.spec, &placement.partition.name) {
            let sum = budgets.uses.get(&counter).copied().unwrap_or_default();
            let would_lapse = |claim: &&Holding| {
                let parts = claimed().filter(|part| part.job == claim.job);
                let own: u64 = parts.map(|part| most_rate(&part.cards)).sum();
                let others = BudgetUse { rate: (sum.rate + more).saturating_sub(own), ..sum };
                budgets.spent_at(&others, max).is_some_and(|spent| spent <= start)
                    && budgets_of(config, &claim.spec, &claim.partition).any(|it| it.0 == counter)
            };
            if let Some(claim) = claimed().find(would_lapse) {
                let (behind, limit) = (claim.job, counter.0);
                return Some(Wait::LimitReserved { behind, start: Start::At(start), limit });
            }
        }
        None
    }
}

/// A job that shares its cards uses less.
fn most_rate(cards: &[usize]) -> u64 {
    cards.len() as u64 * WHOLE_CARD
}

/// The budgets that a job needs, each with what it allows.
fn budgets_of<'a>(
    config: &'a Config,
    spec: &'a Spec,
    partition: &str,
) -> impl Iterator<Item = (Counter, u64)> + use<'a> {
    let is_budget = |limit: &Limit| limit.resource == Resource::GpuHours;
    let may_have_any = spec.request.gpus > 0 && config.limits.iter().any(is_budget);
    let partition = may_have_any.then(|| config.partition(partition)).flatten();
    let limits = partition.into_iter().flat_map(|partition| config.limits_on(spec, partition));
    limits
        .filter(move |&(at, _)| is_budget(&config.limits[at]))
        .map(|(at, max)| (counter(config, at, &spec.user), max))
}

/// The scopes that a run counts in. The rules may have lost its account or partition since.
fn scopes(config: &Config, account: &Name, partition: &Name, qos: &Name) -> Vec<Scope> {
    let mut all = vec![Scope::Cluster, Scope::Qos(qos.clone())];
    all.extend(config.accounts.lineage(account).iter().cloned().map(Scope::Account));
    if let Some(partition) = config.partition(partition) {
        all.push(Scope::Partition(partition.name.clone()));
        all.extend(partition.qos.clone().filter(|own| own != qos).map(Scope::Qos));
    }
    all
}

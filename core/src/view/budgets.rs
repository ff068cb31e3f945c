//! What is left of each budget.

use serde::Serializer;

use crate::command::Filter;
use crate::config::{Config, Limit, Per, Resource, Scope, is_group};
use crate::prelude::*;
use crate::schedule::Budgets;
use crate::state::State;
use crate::units::{Figure, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetView {
    /// `cluster`, or a kind and a name, as `account optics`.
    pub scope: String,
    /// `total` or `per_user`.
    pub per: String,
    /// Under `per_user`, `None` stands for everyone who has no row of their own, and `@GROUP` for each
    /// such member of a group.
    pub user: Option<Name>,
    /// `month` or `week`.
    pub period: String,
    /// In GPU hours.
    pub max: Figure,
    pub used: Figure,
    pub left: Figure,
    pub renews: u64,
    /// Where it is set.
    pub place: String,
}

/// The budgets that bear on the jobs that the filter selects.
pub fn budgets(state: &State, now: Time, filter: &Filter) -> Vec<BudgetView> {
    let config = state.config();
    let budgets = Budgets::at(state.inputs(), now);
    let mut uses: BTreeMap<usize, BTreeMap<Option<Name>, u64>> = BTreeMap::new();
    for ((at, user), used) in budgets.used() {
        uses.entry(*at).or_default().insert(user.clone(), used);
    }
    let mut all = Vec::new();
    for (at, limit) in config.limits.iter().enumerate() {
        if limit.resource != Resource::GpuHours || !concerns(config, limit, filter) {
            continue;
        }
        let used = uses.remove(&at).unwrap_or_default();
        let users: Vec<Option<Name>> = match &filter.user {
            _ if limit.per == Per::Total => vec![None],
            Some(user) => vec![Some(user.as_str().into())],
            None => {
                let named: BTreeSet<_> =
                    used.keys().flatten().chain(config.written_exceptions(at)).collect();
                let (groups, users) = named.into_iter().partition::<Vec<_>, _>(|it| is_group(it));
                users.into_iter().chain(groups).cloned().map(Some).chain([None]).collect()
            }
        };
        for user in users {
            let bound = user.as_ref().map_or(limit.usual.as_ref(), |user| limit.bound(user));
            let Some((bound, max)) = bound.and_then(|bound| Some((bound, bound.max?))) else {
                continue;
            };
            let [max, used] =
                [max, used.get(&user).copied().unwrap_or(0)].map(|of| limit.resource.figure(of));
            all.push(BudgetView {
                scope: limit.scope.to_string(),
                per: limit.per.to_string(),
                user,
                period: config.period.to_string(),
                max,
                used,
                left: Figure(max.0.saturating_sub(used.0)),
                renews: budgets.renewal.secs(),
                place: bound.place.clone(),
            });
        }
    }
    all
}

fn concerns(config: &Config, limit: &Limit, filter: &Filter) -> bool {
    let Scope::Account(own) = &limit.scope else { return true };
    let accounts = &config.accounts;
    let is_related =
        |other: &String| accounts.is_within(other, own) || accounts.is_within(own, other);
    let has_user = |user: &String| {
        let mut within = accounts.all.keys().filter(|account| accounts.is_within(account, own));
        within.any(|account| accounts.has_member(account, user))
    };
    filter.account.as_ref().is_none_or(is_related) && filter.user.as_ref().is_none_or(has_user)
}

/// GPU seconds, as the limits of an account or a lab give a budget, in hours.
pub fn gpu_hours(seconds: u64) -> Figure {
    Figure(seconds.saturating_mul(1000).div_ceil(3600))
}

/// A message has whole numbers for limits, and a budget need not be whole hours.
pub(super) fn with_gpu_hours<S: Serializer>(
    limits: &BTreeMap<String, u64>,
    to: S,
) -> Result<S::Ok, S::Error> {
    if !to.is_human_readable() {
        return limits.serialize(to);
    }
    to.collect_map(limits.iter().map(|(key, &max)| {
        let is_budget = key.ends_with(".gpu_hours");
        (key, if is_budget { gpu_hours(max) } else { Figure(max.saturating_mul(1000)) })
    }))
}

//! Limits at work: what running jobs use of each, and what that leaves for one more.
//!
//! A limit counts what a job is given. For a card's type or memory that is known only with the
//! card, so such a limit becomes a [`Cap`] on the choice of cards. A budget is a limit that a start
//! takes nothing of: it holds back every job that needs a card, once it is spent.

use super::fit::{Offer, PlacementRequest};
use crate::cluster::{Holding, Node};
use crate::config::{Config, Limit, Partition, Per, Resource};
use crate::hardware::CardInfo;
use crate::job::{Request, Spec, WHOLE_CARD};
use crate::prelude::*;
use crate::schedule::Budgets;

/// A limit, by its position in the configuration, that has no room for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Breach {
    pub limit: usize,
    pub used: u64,
    pub max: u64,
}

/// What a limit leaves for one job's cards.
#[derive(Clone, Copy)]
pub(crate) struct Cap<'a> {
    resource: &'a Resource,
    request: &'a Request,
    /// The breach to report, should no cards fit under the cap.
    pub breach: Breach,
    /// The least that the job's later parts will need of the limit.
    later: u64,
}

/// A limit, by its position in the configuration, and a user if it counts each apart.
pub(crate) type Counter = (usize, Option<Name>);

/// What is used of each limit: in total, or by each user.
#[derive(Default)]
pub(crate) struct LimitUsage(BTreeMap<Counter, u64>);

impl Breach {
    pub fn is_of_budget(self, config: &Config) -> bool {
        config.limits[self.limit].resource == Resource::GpuHours
    }
}

impl Cap<'_> {
    /// Whether the choice of cards could matter to the limit.
    fn may_bind(&self) -> bool {
        let most = u64::from(self.request.gpus) * WHOLE_CARD;
        of_request(self.resource, self.request).is_none()
            && (*self.resource == Resource::Vram || self.breach.used + most > self.breach.max)
    }

    /// Takes these cards as given already.
    pub fn count<'c>(&mut self, cards: impl Iterator<Item = &'c CardInfo>) {
        self.breach.used += of_cards(self.resource, self.request, cards);
    }

    /// Leaves enough for so many more cards, if they are the cheapest that suit.
    pub fn leave_for(&mut self, cards: u32, nodes: &[Node]) {
        let all = nodes.iter().flat_map(|node| &node.cards).map(|card| &card.info);
        let suitable = all.filter(|card| card.suits(self.request));
        let least =
            suitable.map(|card| of_cards(self.resource, self.request, [card].into_iter())).min();
        self.later = u64::from(cards) * least.unwrap_or(0);
    }

    pub fn allows<'c>(&self, cards: impl Iterator<Item = &'c CardInfo>) -> bool {
        let taken = of_cards(self.resource, self.request, cards);
        taken == 0 || self.breach.used + taken + self.later <= self.breach.max
    }
}

impl LimitUsage {
    pub fn of_running(config: &Config, nodes: &[Node]) -> LimitUsage {
        let running =
            nodes.iter().flat_map(|node| node.holdings.values().map(move |held| (node, held)));
        LimitUsage::of(config, running)
    }

    pub fn of<'h>(config: &Config, all: impl Iterator<Item = (&'h Node, &'h Holding)>) -> Self {
        let mut usage = LimitUsage::default();
        if !config.limits.is_empty() {
            for (node, held) in all {
                usage.add(config, node, held);
            }
        }
        usage
    }

    pub fn with_budgets(mut self, budgets: &Budgets) -> LimitUsage {
        self.0.extend(budgets.used().map(|(counter, used)| (counter.clone(), used)));
        self
    }

    pub fn add(&mut self, config: &Config, node: &Node, held: &Holding) {
        let limits = config.limits.iter().enumerate();
        for (at, limit) in limits.filter(|(_, limit)| limit.per != Per::Job) {
            let used = self.0.entry(counter(config, at, &held.spec.user)).or_default();
            *used = used.saturating_add(share_of(config, limit, node, held));
        }
    }

    /// Puts the job's caps on `placement`, or says which limit it would pass whatever cards it got.
    pub fn apply<'a>(
        &self,
        config: &'a Config,
        mut placement: PlacementRequest<'a>,
    ) -> Result<PlacementRequest<'a>, Breach> {
        // A spent budget is the one to report, since it outlasts the others.
        let breaches = self.breaches(config, placement.spec, placement.partition);
        if let Some(breach) = breaches.min_by_key(|breach| !breach.is_of_budget(config)) {
            return Err(breach);
        }
        let spec: &'a Spec = placement.spec;
        let caps = self.applicable(config, spec, placement.partition).map(|breach| Cap {
            resource: &config.limits[breach.limit].resource,
            request: &spec.request,
            breach,
            later: 0,
        });
        placement.caps = caps.filter(Cap::may_bind).collect();
        Ok(placement)
    }

    pub fn breaches<'a>(
        &'a self,
        config: &'a Config,
        spec: &'a Spec,
        partition: &'a Partition,
    ) -> impl Iterator<Item = Breach> {
        self.applicable(config, spec, partition).filter(|breach| {
            if breach.is_of_budget(config) {
                return spec.request.gpus > 0 && breach.used >= breach.max;
            }
            let asked =
                of_request(&config.limits[breach.limit].resource, &spec.request).unwrap_or(0);
            asked > 0 && breach.used.saturating_add(asked) > breach.max
        })
    }

    /// The limits on such a job, each with what is used of it.
    pub fn applicable<'a>(
        &'a self,
        config: &'a Config,
        spec: &'a Spec,
        partition: &'a Partition,
    ) -> impl Iterator<Item = Breach> {
        config.limits_on(spec, partition).map(|(limit, max)| {
            let key = counter(config, limit, &spec.user);
            Breach { limit, used: self.0.get(&key).copied().unwrap_or(0), max }
        })
    }
}

impl PlacementRequest<'_> {
    /// How much of the limit the job would use on the first idle nodes that suit.
    pub fn least_use(&self, limit: &Limit, nodes: &[Node]) -> u64 {
        of_request(&limit.resource, self.request()).unwrap_or_else(|| {
            let idle = |at: usize| Offer::later(&nodes[at], &nodes[at].capacity);
            let parts = self.gather(nodes, |part| part.first_fit(nodes, idle).ok_or(()));
            let cards = parts.iter().flatten().flat_map(|(at, fit)| fit.infos(&nodes[*at]));
            of_cards(&limit.resource, self.request(), cards)
        })
    }

    /// The cap to blame, if the job would pass this test without caps and fails it with them.
    pub fn binding_cap(&self, fits: impl Fn(&PlacementRequest) -> bool) -> Option<Breach> {
        self.first_binding(|_| None, fits)
    }

    /// As [`PlacementRequest::binding_cap`], but only if what other jobs use is to blame.
    pub fn cap_bound_by_use(&self, fits: impl Fn(&PlacementRequest) -> bool) -> Option<Breach> {
        self.first_binding(
            |cap| Some(Cap { breach: Breach { used: 0, ..cap.breach }, ..cap }),
            fits,
        )
    }

    /// Eases every cap, then restores them one by one until the test fails.
    fn first_binding(
        &self,
        eased: impl Fn(Cap) -> Option<Cap>,
        fits: impl Fn(&PlacementRequest) -> bool,
    ) -> Option<Breach> {
        let with = |restored: usize| {
            let rest = self.caps[restored..].iter().filter_map(|&cap| eased(cap));
            fits(&PlacementRequest {
                caps: self.caps[..restored].iter().copied().chain(rest).collect(),
                ..self.clone()
            })
        };
        if self.caps.is_empty() || !with(0) {
            return None;
        }
        (0..self.caps.len()).find(|&last| !with(last + 1)).map(|last| self.caps[last].breach)
    }
}

/// How much of the limit a running job uses on one of its nodes.
pub(crate) fn share_of(config: &Config, limit: &Limit, node: &Node, held: &Holding) -> u64 {
    let partition = config.partition(&held.partition);
    if !partition.is_some_and(|partition| config.counts_towards(limit, &held.spec, partition)) {
        return 0;
    }
    let cards = held.cards.iter().map(|&card| &node.cards[card].info);
    match (&limit.resource, of_request(&limit.resource, &held.spec.request)) {
        (_, None) => of_cards(&limit.resource, &held.spec.request, cards),
        (Resource::Gpus, _) => u64::from(held.spec.request.gpus_at(held.rank as u32)) * WHOLE_CARD,
        (Resource::Cpus | Resource::Mem, Some(whole)) => whole / u64::from(held.spec.request.nodes),
        (_, Some(whole)) if held.rank == 0 => whole,
        _ => 0,
    }
}

/// Whether what one job uses of the limit, if anything, leaves less to the other.
pub(crate) fn counts_against(limit: &Limit, one: &Spec, other: &Spec) -> bool {
    limit.per == Per::Total || (limit.per == Per::User && one.user == other.user)
}

/// Where this user's jobs are counted for a limit.
pub(crate) fn counter(config: &Config, limit: usize, user: &Name) -> Counter {
    (limit, (config.limits[limit].per == Per::User).then(|| user.clone()))
}

/// How much of the resource the request uses, or `None` if that depends on the cards. `queued` is
/// checked when a job comes in, not when it starts.
pub(crate) fn of_request(resource: &Resource, request: &Request) -> Option<u64> {
    Some(match resource {
        Resource::Gpus if request.share => return None,
        Resource::Gpus => u64::from(request.gpus) * WHOLE_CARD,
        Resource::Cpus => u64::from(request.cpus) * u64::from(request.nodes),
        Resource::Mem => request.host_memory().map_or(0, |size| size.0) * u64::from(request.nodes),
        Resource::Running => 1,
        Resource::Queued | Resource::GpuHours => 0,
        Resource::Time => request.time_limit.map_or(u64::MAX, |limit| limit.0),
        Resource::GpusOfType(_) | Resource::Vram => return None,
    })
}

fn of_cards<'c>(
    resource: &Resource,
    request: &Request,
    cards: impl Iterator<Item = &'c CardInfo>,
) -> u64 {
    let each = cards.map(|card| match resource {
        Resource::GpusOfType(kind) if !card.is_of_type(kind) => 0,
        Resource::Gpus | Resource::GpusOfType(_) => card.portion(request),
        _ => request.slice().unwrap_or(card.vram).0,
    });
    each.sum()
}

//! Choosing whom to stop so that a job can start: as few as will do, with the least work lost,
//! and nobody unless the job then fits.

use core::cmp::Reverse;

use crate::cluster::amounts::{Amounts, CPUS, FIRST_GRES, MEM};
use crate::cluster::{Holding, ShareUsage};
use crate::job::{JobId, Spec};
use crate::prelude::*;
use crate::schedule::place::fit::Fit;
use crate::schedule::place::score::Score;
use crate::schedule::{Offer, PassSnapshot, PlacementRequest};

/// How many sets of victims are tried on a node before the search settles for a good one.
const MAX_SETS: usize = 4000;

/// By what right a job preempts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PreemptionKind {
    /// The job's account owns this share of the node.
    Owner(usize),
    /// The job's partition or QOS has `preempts`.
    Class,
}

impl PreemptionKind {
    /// Whether an owner takes back what it owns.
    pub fn is_reclaim(self) -> bool {
        match self {
            PreemptionKind::Owner(_) => true,
            PreemptionKind::Class => false,
        }
    }
}

pub(crate) struct Preemption {
    pub kind: PreemptionKind,
    pub node: usize,
    pub fit: Fit,
    /// Empty if the jobs that are stopping anyway make room enough.
    pub victims: Vec<JobId>,
    pub cost: Cost,
}

/// Ranks preemptions, field by field. The least is best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    pub harm: Harm,
    pub score: Score,
}

/// How many jobs are stopped, and the work that they lose.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Harm {
    victims: usize,
    gpu_ms: u64,
    cpu_ms: u64,
}

/// The search for one job's victims on one node.
struct VictimSearch<'a> {
    snapshot: &'a PassSnapshot<'a>,
    placement: &'a PlacementRequest<'a>,
    node: usize,
    kind: PreemptionKind,
    /// The job asks for no more CPUs and memory than its account has left of its share. Only then
    /// may it stop a job that holds no card that it needs.
    within_share: bool,
    /// What is free, or will be without any new victim.
    room: Amounts,
    taken: Vec<bool>,
}

/// The cheapest preemption of this kind on one node, stopping none of the `spared` jobs.
pub(crate) fn on_node(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    node: usize,
    kind: PreemptionKind,
    spared: &[JobId],
) -> Option<Preemption> {
    let offer = snapshot.offer(node);
    let within_share = match kind {
        PreemptionKind::Owner(share) => placement.is_within(offer.node, offer.unused[share]),
        PreemptionKind::Class => true,
    };
    let mut search = VictimSearch {
        snapshot,
        placement,
        node,
        kind,
        within_share,
        room: offer.room.clone(),
        taken: offer.taken?.into(),
    };
    let eligible = offer.node.holdings.values().filter(|held| search.may_take_from(held));
    let (leaving, mut candidates): (Vec<&Holding>, Vec<&Holding>) =
        eligible.partition(|held| snapshot.is_leaving(held));
    candidates.retain(|held| search.may_stop(held) && !spared.contains(&held.job));
    if (leaving.is_empty() && candidates.is_empty())
        || !is_open_after_grace(snapshot, placement, node)
    {
        return None;
    }
    search.count_on(&leaving);
    candidates.sort_by_key(|held| (search.harm(&[held]), Reverse(held.job)));
    // With nobody leaving, a fit without victims is a plain start that something else forbids.
    let least = usize::from(leaving.is_empty());
    if search.fit(&candidates).is_none() || (least > 0 && search.fit(&[]).is_some()) {
        return None;
    }
    let best = search.best_set(&candidates, least)?;
    // A claim starts as soon as there is room, which on a shared card may be beside its victims.
    let fits_beside_victims = kind.is_reclaim()
        && placement.request().share
        && !best.victims.is_empty()
        && offer.node.covers(&search.room, &best.fit.take);
    if fits_beside_victims { None } else { Some(best) }
}

/// A job that claims the node must be able to start there whenever its victims have gone.
pub(crate) fn is_open_after_grace(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    node: usize,
) -> bool {
    let start = snapshot.now + snapshot.config.scheduler.grace;
    // The offers of a pass have allowed for bookings that begin within the grace.
    let placement = PlacementRequest { delay: None, ..placement.clone() };
    placement.fit(Offer::idle(&snapshot.nodes[node], start)).is_ok()
        && snapshot.budgets.last_until(snapshot.config, &placement, start)
}

/// Whether a job could reclaim from `placement` on this node. As a victim, it would come back to do so.
/// An owner of any card may reclaim even from a job that borrows nothing, if its share is unused or
/// is used by a job that is leaving or among the `others` to be stopped.
pub(crate) fn could_reclaim_from(
    snapshot: &PassSnapshot,
    job: &Spec,
    placement: &PlacementRequest,
    at: usize,
    others: &[JobId],
) -> bool {
    let Offer { node, unused, .. } = snapshot.offer(at);
    let comes_free = |share: usize| {
        let owners = &snapshot.share_usages[at].owner_jobs;
        node.allowances[share].any_cards > 0
            && snapshot.holdings(at).any(|held| {
                !held.cards.is_empty()
                    && owners.get(&held.job).is_some_and(|owner| owner.share == share)
                    && snapshot.leaves_with(held, others)
            })
    };
    (0..node.shares.len()).any(|share| {
        !placement.owns(node, share)
            && !snapshot.is_guest(job, &node.shares[share])
            && (placement.may_borrow
                || (placement.gpus() > 0 && (unused[share].any_cards > 0 || comes_free(share))))
    })
}

impl<'a> VictimSearch<'a> {
    /// Whether the preemptor has any right to what a running job holds.
    fn may_take_from(&self, held: &Holding) -> bool {
        let &VictimSearch { snapshot, placement, .. } = self;
        let config = snapshot.config;
        let node = &snapshot.nodes[self.node];
        let as_owner = snapshot.share_usages[self.node].owner_jobs.get(&held.job);
        match self.kind {
            PreemptionKind::Class => {
                let own = (&**placement.spec, placement.partition);
                let outranked = |theirs| config.preempts(own, (&held.spec, theirs));
                // A job across nodes is stopped on all, so its share of any one protects it.
                let protects = |usage: &ShareUsage| usage.owner_jobs.contains_key(&held.job);
                as_owner.is_none()
                    && (held.spec.request.nodes == 1 || !snapshot.share_usages.iter().any(protects))
                    && !could_reclaim_from(snapshot, &held.spec, placement, self.node, &[])
                    && !held.put_first
                    && config.partition(&held.partition).is_some_and(outranked)
            }
            PreemptionKind::Owner(share) => {
                let on_its_card =
                    held.cards.iter().any(|&card| node.cards[card].owner == Some(share));
                let borrows = on_its_card
                    || as_owner
                        .is_none_or(|job| job.overdrawn && self.within_share && placement.own_only);
                // A job of its own account is no victim, but is worth waiting for if it is leaving.
                let is_guest = self.snapshot.is_guest(&held.spec, &node.shares[share]);
                if is_guest { borrows } else { self.snapshot.is_leaving(held) }
            }
        }
    }

    /// How many more cards the share lets its owner take, whichever they are.
    fn any_cards(&self, share: usize) -> i64 {
        self.snapshot.offer(self.node).unused[share].any_cards
    }

    /// An owner's job on cards must get one of its own, and no more from guests than it owns.
    fn is_entitled_to(&self, fit: &Fit) -> bool {
        let PreemptionKind::Owner(share) = self.kind else { return true };
        let offer = self.snapshot.offer(self.node);
        let from_a_guest = |&&card: &&usize| {
            offer.node.cards[card].is_unnamed() && offer.taken.is_some_and(|taken| taken[card])
        };
        let reclaimed = fit.cards.iter().filter(from_a_guest).count() as i64;
        fit.cards.is_empty() || (fit.owned > 0 && reclaimed <= self.any_cards(share))
    }

    fn may_stop(&self, held: &Holding) -> bool {
        let PreemptionKind::Owner(share) = self.kind else { return true };
        let least_run = self.snapshot.nodes[self.node].shares[share].guest_min_run;
        held.spec.requeueable && held.start + least_run <= self.snapshot.now
    }

    fn harm(&self, victims: &[&Holding]) -> Harm {
        let mut harm = Harm { victims: victims.len(), ..Harm::default() };
        for held in victims {
            let lost = |count: u64| (self.snapshot.now - held.start).0.saturating_mul(count);
            harm.gpu_ms = harm.gpu_ms.saturating_add(lost(held.cards.len() as u64));
            harm.cpu_ms = harm.cpu_ms.saturating_add(lost(held.take[CPUS] as u64));
        }
        harm
    }

    /// Adds what the leaving jobs give back, less what earlier claims have been promised of it.
    fn count_on(&mut self, leaving: &[&Holding]) {
        let free_now = self.room.clone();
        (self.room, self.taken) = self.freed(leaving);
        let node = &self.snapshot.nodes[self.node];
        for claim in self.snapshot.claims_on(self.node) {
            let mut promised = claim.holding.take.less(&claim.withheld);
            for card in &node.cards {
                promised.0[card.class] = 0;
            }
            // A card that is claimed gives nothing back to a second claim.
            for &card in &claim.holding.cards {
                node.clear_slot(&mut promised, card);
            }
            self.room -= &promised;
        }
        for (room, free) in self.room.0.iter_mut().zip(free_now.0) {
            *room = free.max(*room);
        }
    }

    /// An owner gets a victim's CPUs and memory, and of its cards only those that it owns.
    fn freed(&self, victims: &[&Holding]) -> (Amounts, Vec<bool>) {
        let node = &self.snapshot.nodes[self.node];
        let (mut room, mut taken) = (self.room.clone(), self.taken.clone());
        let claimed = |at: usize| {
            self.snapshot.claims_on(self.node).any(|claim| claim.holding.cards.contains(&at))
        };
        for held in victims {
            let request = &held.spec.request;
            let mut back = node.take(request, &[]);
            back[MEM] = held.take[MEM];
            if self.kind.is_reclaim() {
                back[FIRST_GRES..].fill(0);
            }
            room += &back;
            for &at in &held.cards {
                let card = &node.cards[at];
                let is_entitled = match self.kind {
                    PreemptionKind::Owner(share) => {
                        card.owner == Some(share)
                            || (card.is_unnamed() && self.any_cards(share) > 0)
                    }
                    PreemptionKind::Class => true,
                };
                if is_entitled && card.set_aside.is_none() && !claimed(at) {
                    let mut of_card = node.take(request, &[at]).less(&node.take(request, &[]));
                    of_card[MEM] = 0;
                    room += &of_card;
                    taken[at] = false;
                }
            }
        }
        (room, taken)
    }

    /// The fit once these victims have gone. If an owner would take more of their cards than it is
    /// entitled to, free cards stand in for them.
    fn fit(&self, victims: &[&Holding]) -> Option<Fit> {
        let (room, mut taken) = self.freed(victims);
        let offer = self.snapshot.offer(self.node);
        let fit_with = |taken: &[bool]| {
            self.placement.try_fit(Offer { room: &room, taken: Some(taken), ..offer })
        };
        let mut fit = fit_with(&taken)?;
        if !self.kind.is_reclaim() {
            return Some(fit);
        }
        for card in (0..taken.len()).rev().filter(|&card| offer.node.cards[card].is_unnamed()) {
            if !self.is_entitled_to(&fit) && offer.taken?[card] && !taken[card] {
                taken[card] = true;
                match fit_with(&taken) {
                    Some(leaner) => fit = leaner,
                    None => taken[card] = false,
                }
            }
        }
        Some(fit)
    }

    /// Whether the fit needs what a victim would take back at once. A victim whose own cards are
    /// idle starts again on those as an owner, and so gives up only its cards.
    fn is_undone(&self, victims: &[&Holding], fit: &Fit) -> bool {
        let config = self.snapshot.config;
        let offer = self.snapshot.offer(self.node);
        if self.kind.is_reclaim() || fit.owned > 0 || offer.node.shares.is_empty() {
            return false;
        }
        let (mut room, mut taken) = self.freed(victims);
        for held in victims.iter().filter(|held| held.spec.requeueable) {
            let Some(partition) = config.partition(&held.partition) else { continue };
            let own =
                PlacementRequest::new(config, &held.spec, partition).heeding_bookings().only_own();
            // It could not take anything back from a job of its own account.
            if own.shares(offer.node).all(|share| self.placement.owns(offer.node, share)) {
                continue;
            }
            let back = own.fit(Offer { room: &room, taken: Some(&taken), ..offer }).ok();
            if let Some(back) = back.filter(|back| back.owned > 0 && !own.spans_nodes()) {
                room -= &back.take;
                for &card in &back.cards {
                    taken[card] = !held.spec.request.share;
                }
            }
        }
        !offer.node.covers(&room, &fit.take)
    }

    /// Whether the victim would be stopped only to leave an owner's CPUs or memory idle. It could
    /// start again on them at once. Only a job that can never borrow may ask that much.
    fn is_spare(&self, victim: &Holding, victims: &[&Holding], fit: &Fit) -> bool {
        let may_borrow = self.placement.may_borrow && !self.snapshot.nodes[self.node].has_bookings;
        if self.kind.is_reclaim() || may_borrow || !self.placement.spec.requeueable {
            return false;
        }
        let others: Vec<&Holding> =
            victims.iter().copied().filter(|held| held.job != victim.job).collect();
        self.snapshot.nodes[self.node].covers(&self.freed(&others).0, &fit.take)
    }

    /// The preemption of just these victims, if the job then fits and needs each of them gone.
    fn preemption(&self, victims: &[&Holding]) -> Option<Preemption> {
        debug_assert!(!victims.iter().any(|held| self.snapshot.is_leaving(held)), "stopped twice");
        let fit = self.fit(victims)?;
        let is_needed = |held: &&Holding| {
            held.cards.iter().any(|card| fit.cards.contains(card))
                || (self.within_share && !self.is_spare(held, victims, &fit))
        };
        if !self.is_entitled_to(&fit)
            || !victims.iter().all(is_needed)
            || self.is_undone(victims, &fit)
        {
            return None;
        }
        let score = self.placement.score(self.snapshot.nodes, self.snapshot.offer(self.node), &fit);
        let cost = Cost { harm: self.harm(victims), score };
        let victims = victims.iter().map(|held| held.job).collect();
        Some(Preemption { kind: self.kind, node: self.node, fit, victims, cost })
    }

    /// Tries every set of each size in turn, for as long as that is cheap.
    fn best_set(&self, candidates: &[&Holding], least: usize) -> Option<Preemption> {
        let mut tried = 0;
        for size in least..=candidates.len() {
            let mut set: Vec<usize> = (0..size).collect();
            let mut best: Option<Preemption> = None;
            loop {
                let victims: Vec<&Holding> = set.iter().map(|&at| candidates[at]).collect();
                best = best.into_iter().chain(self.preemption(&victims)).min_by_key(|one| one.cost);
                tried += 1;
                if tried >= MAX_SETS {
                    return best.or_else(|| self.good_set(candidates));
                }
                if !next_set(&mut set, candidates.len()) {
                    break;
                }
            }
            if best.is_some() {
                return best;
            }
        }
        None
    }

    /// Starts with all candidates as victims, and spares each that is not needed: the small ones
    /// first, so that few remain.
    fn good_set(&self, candidates: &[&Holding]) -> Option<Preemption> {
        let (mut victims, mut order) = (candidates.to_vec(), candidates.to_vec());
        order.sort_by_key(|held| (held.take[CPUS], held.take[MEM], Reverse(self.harm(&[held]))));
        for spared in order {
            let others: Vec<&Holding> =
                victims.iter().copied().filter(|held| held.job != spared.job).collect();
            if self.fit(&others).is_some_and(|fit| !self.is_undone(&others, &fit)) {
                victims = others;
            }
        }
        self.preemption(&victims)
    }
}

/// Steps to the next rising list of numbers below `count`.
fn next_set(set: &mut [usize], count: usize) -> bool {
    let size = set.len();
    let Some(at) = (0..size).rfind(|&at| set[at] < count - size + at) else { return false };
    let first = set[at] + 1;
    for (slot, number) in set[at..].iter_mut().zip(first..) {
        *slot = number;
    }
    true
}

//! The owners' step of a pass. Owners take what they own ahead of every guest, and go among
//! themselves in the usual order.

use core::cell::RefCell;

use super::victims::{self, Preemption, PreemptionKind, is_open_after_grace};
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node};
use crate::config::{Backfill, Per};
use crate::job::{Job, JobId, Spec};
use crate::prelude::*;
use crate::schedule::decide::{Assignment, Decision};
use crate::schedule::order::Turn;
use crate::schedule::place::parts::OnNode;
use crate::schedule::place::{Choice, free_fits};
use crate::schedule::predict::Length;
use crate::schedule::reserve::WaitingJob;
use crate::schedule::reserve::plan::Plan;
use crate::schedule::{Pass, PassSnapshot, PlacementRequest, Wait};
use crate::units::{Span, Time};

/// For each owner, the first job that fits its share and cannot have it yet. That job reserves the
/// share, whatever its place among guests, for the time when it can reclaim it.
#[derive(Default)]
pub(crate) struct WaitingOwners<'a> {
    all: Vec<(WaitingJob<'a>, RefCell<OwnPlan<'a>>)>,
}

/// An owner's reservation, with the number of the pass's decisions that it allows for.
type OwnPlan<'a> = Option<(usize, Plan<'a>)>;

impl<'a> Pass<'a> {
    pub fn serve_owners(&mut self) {
        if !self.inputs.has_owners() {
            return;
        }
        self.order.admit(|spec| self.inputs.is_owner(spec));
        while let Some(turn) = self.next_owner() {
            match self.check_gates(turn.job, turn.offset) {
                Ok(()) => {}
                Err(Wait::Singleton) => {
                    self.order.skip_record(turn);
                    continue;
                }
                Err(_) => continue,
            }
            let placements: Vec<PlacementRequest> = self.placements(turn.job).flatten().collect();
            let is_uncapped = matches!(&placements[..], [placement] if placement.caps.is_empty());
            if let Some(decision) = self.decide_as_owner(turn, placements) {
                if self.limit_conflict(turn, &decision).is_none() {
                    self.carry_out(turn, decision);
                }
            } else if is_uncapped && let Some(filter) = &mut self.filter {
                filter.note_blocked(&self.snapshot, turn);
            }
        }
        if let Some(filter) = &mut self.filter {
            filter.forget_blocked();
        }
    }

    /// Once one of an owner's jobs waits, another that cannot start has no effect.
    fn next_owner(&mut self) -> Option<Turn<'a>> {
        let snapshot = &self.snapshot;
        let waiting = &self.waiting.owners;
        let Some(filter) = &mut self.filter else { return self.order.next() };
        filter.renew(snapshot);
        self.order.next_among(|next| {
            !filter.is_known_blocked(snapshot, next)
                && (filter.passes(snapshot, next) || !waiting.has_one_of(snapshot, next.like))
        })
    }

    /// A start on what the job owns, or else a reclaim. If free resources elsewhere suit, the job
    /// instead waits for its usual turn at those.
    fn decide_as_owner(
        &mut self,
        turn: Turn<'a>,
        placements: Vec<PlacementRequest<'a>>,
    ) -> Option<Decision<'a>> {
        let (mut has_room, mut has_victims) = (true, true);
        if let Some(filter) = &mut self.filter {
            has_victims = filter.has_victims(&self.snapshot, turn.candidate());
            has_room = filter.has_room(&turn.key.shape);
        }
        let to_try = if has_room { &placements[..] } else { &[] };
        for placement in to_try {
            let own = placement.only_own();
            if let Ok(parts) =
                own.gather(self.snapshot.nodes, |part| self.own_and_free(part).ok_or(()))
            {
                return Some(Decision { placement: own, parts });
            }
            if self.snapshot.has_room(placement) {
                return None;
            }
        }
        let reclaim = |placement: &PlacementRequest<'a>| {
            let own = placement.after(self.inputs.config.scheduler.grace).only_own();
            let parts = own.gather(self.snapshot.nodes, |part| {
                self.own_and_free(part)
                    .filter(|free| is_open_after_grace(&self.snapshot, part, free.node_and_fit().0))
                    .or_else(|| self.reclaim_own(part, &[]).map(Assignment::Preempting))
                    .ok_or(())
            });
            Some(Decision { parts: parts.ok()?, placement: own })
        };
        let mut decision = None;
        if has_victims {
            decision =
                placements.iter().find_map(reclaim).or_else(|| self.reclaim_under_limit(turn.job));
        }
        if decision.is_none() {
            self.waiting.owners.add(&self.snapshot, turn, placements);
        }
        decision
    }

    fn own_and_free(&self, own: &PlacementRequest) -> Option<Assignment> {
        let fits = free_fits(&self.snapshot, own).into_iter();
        let allowed = |choice| self.waiting.beside_owners(&self.snapshot, own, choice).ok();
        Choice::best(fits.filter_map(allowed)).map(Assignment::Free)
    }

    /// A guest on the owner's card may be all that fills a limit which they share.
    fn reclaim_under_limit(&self, job: &'a Job) -> Option<Decision<'a>> {
        let config = self.inputs.config;
        if job.request().nodes != 1 || config.limits.iter().all(|limit| limit.per != Per::Total) {
            return None;
        }
        config.partitions_of(&job.spec).find_map(|partition| {
            let own = self.without_limits(job, partition).after(config.scheduler.grace).only_own();
            let admitted = |Preemption { node, fit, victims, .. }: &Preemption| {
                let goes = |held: &Holding| self.snapshot.leaves_with(held, victims);
                let limited = self.snapshot.limit_usage_without(goes).apply(config, own.clone());
                let node = &self.snapshot.nodes[*node];
                limited.is_ok_and(|own| own.caps.iter().all(|cap| cap.allows(fit.infos(node))))
            };
            let reclaims = self.reclaims(&own, &[]).into_iter();
            let preemption = reclaims.filter(admitted).min_by_key(|one| one.cost)?;
            Some(Decision { placement: own, parts: vec![Assignment::Preempting(preemption)] })
        })
    }

    pub fn reclaim_own(
        &self,
        placement: &PlacementRequest,
        spared: &[JobId],
    ) -> Option<Preemption> {
        self.reclaims(&placement.only_own(), spared).into_iter().min_by_key(|one| one.cost)
    }

    pub fn reclaims(&self, placement: &PlacementRequest, spared: &[JobId]) -> Vec<Preemption> {
        let nodes = self.snapshot.nodes.iter().enumerate();
        let shares = nodes.flat_map(|(at, node)| placement.shares(node).map(move |nth| (at, nth)));
        let ready = self.snapshot.after_grace();
        // Nobody is preempted for a booking that ends before they would have gone.
        let shares =
            shares.filter(|&(at, nth)| self.snapshot.nodes[at].shares[nth].lasts_beyond(ready));
        let preemptions = shares.filter_map(|(node, share)| {
            victims::on_node(&self.snapshot, placement, node, PreemptionKind::Owner(share), spared)
        });
        let leaves_enough = |Preemption { node, fit, .. }: &Preemption| {
            let mut rooms = self.waiting.owners.rooms(&self.snapshot, placement, *node, ready);
            rooms.all(|(room, _)| self.snapshot.nodes[*node].covers(&room, &fit.take))
        };
        preemptions.filter(leaves_enough).collect()
    }
}

impl<'a> WaitingOwners<'a> {
    fn add(
        &mut self,
        snapshot: &PassSnapshot,
        turn: Turn<'a>,
        placements: Vec<PlacementRequest<'a>>,
    ) {
        let fits_share = |placement: &PlacementRequest| {
            let fits = |node: &Node| {
                is_within_share(placement, node) && placement.fits_in(node, &node.capacity)
            };
            snapshot.nodes.iter().any(fits)
        };
        let mut own = placements.into_iter().map(|one| PlacementRequest { own_only: true, ..one });
        if !self.has_one_of(snapshot, &turn.job.spec)
            && let Some(placement) = own.find(fits_share)
        {
            let waiter = WaitingJob::new(turn.id(), turn.job, placement, turn.job.placed);
            self.all.push((waiter, RefCell::default()));
        }
    }

    pub fn includes(&self, id: JobId) -> bool {
        self.all.iter().any(|(waiter, _)| waiter.id == id)
    }

    /// Whether a job of the same owner waits already.
    fn has_one_of(&self, snapshot: &PassSnapshot, job: &Spec) -> bool {
        let owner = |job: &Spec| {
            let owns =
                |name: &&Name| snapshot.config.owners.iter().any(|owner| owner.account == **name);
            snapshot.config.accounts.lineage(&job.account).iter().find(owns)
        };
        let booking = |job: &Spec| snapshot.inputs.bookings_of(job).next();
        let all = || {
            let all = self.all.iter().map(|(waiter, _)| &waiter.job.spec);
            all.filter(|other| booking(other) == booking(job))
        };
        all().any(|other| other.account == job.account)
            || all().any(|other| owner(other) == owner(job))
    }

    /// What each waiting owner leaves of the node to a job that starts at `start`, and what that
    /// job waits for if it is not enough. A guest counts only until it could be preempted.
    pub fn rooms(
        &self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        at: usize,
        start: Time,
    ) -> impl Iterator<Item = (Amounts, Wait)> {
        let node = &snapshot.nodes[at];
        let settings = snapshot.config.scheduler;
        let earlier =
            self.all.iter().take_while(|(own, _)| !Arc::ptr_eq(own.placement.spec, placement.spec));
        earlier.filter_map(move |(waiter, plan)| {
            let share = waiter.placement.shares(node).next()?;
            let is_guest = !placement.owns(node, share) && placement.spec.requeueable;
            let least_run = node.shares[share].guest_min_run;
            let length = match snapshot.length(placement.spec) {
                _ if is_guest && least_run == Span::ZERO => return None,
                Length { limit, likely } if is_guest => {
                    let stay = Span(least_run.0 + settings.grace.0);
                    let limit = limit.map_or(stay, |limit| limit.min(stay));
                    Length { limit: Some(limit), likely: likely.min(stay) }
                }
                _ if settings.backfill == Backfill::None => Length::of_limit(None),
                length => length,
            };
            let early_end =
                |node: &Node, held: &Holding| reclaim_time(snapshot, &waiter.placement, node, held);
            let mut plan = plan.borrow_mut();
            plan.take_if(|(as_of, _)| *as_of != snapshot.decisions());
            let (_, plan) = plan.get_or_insert_with(|| {
                let mut plan = Plan::new(snapshot, &early_end);
                plan.reserve(snapshot, waiter, &early_end);
                (snapshot.decisions(), plan)
            });
            let (behind, reserved) = plan.first_in_the_way(at, length)?;
            Some((plan.room(at, start, length), Wait::Priority { behind, start: Some(reserved) }))
        })
    }
}

/// When the owner could be rid of this job by preemption.
fn reclaim_time(
    snapshot: &PassSnapshot,
    own: &PlacementRequest,
    node: &Node,
    held: &Holding,
) -> Time {
    let when = own.shares(node).map(|share| &node.shares[share]).filter_map(|share| {
        let is_guest = held.spec.requeueable && snapshot.is_guest(&held.spec, share);
        let stopped = (held.start + share.guest_min_run).max(snapshot.now);
        is_guest.then(|| stopped + snapshot.config.scheduler.grace)
    });
    when.min().unwrap_or(Time::NEVER)
}

/// A job that needs more than is owned waits its turn like anyone's.
fn is_within_share(placement: &PlacementRequest, node: &Node) -> bool {
    placement.shares(node).any(|share| placement.is_within(node, node.allowances[share]))
}

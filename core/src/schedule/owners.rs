//! The owners' part of a pass: they take what they own ahead of every guest, and among themselves
//! in the order of the line.

use core::cell::RefCell;

use super::backfill::Plan;
use super::fit::PlacementRequest;
use super::order::Turn;
use super::parts::Seat;
use super::place::{Choice, free_fits};
use super::predict::Length;
use super::preempt::{self, Eviction, Right};
use super::snapshot::PassSnapshot;
use super::turns::Waiter;
use super::{Decision, Pass, Taking, Wait};
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::cluster::{Holding, Node};
use crate::config::{Backfill, Per};
use crate::job::{Job, JobId, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};

/// For each owner, the first job that fits its share and cannot have it yet. It reserves that
/// share, whatever its place among guests, for the time when it can reclaim it.
#[derive(Default)]
pub(super) struct WaitingOwners<'a> {
    all: Vec<(Waiter<'a>, RefCell<OwnPlan<'a>>)>,
}

/// An owner's reservation, with the number of the pass's decisions that it allows for.
type OwnPlan<'a> = Option<(usize, Plan<'a>)>;

impl<'a> Pass<'a> {
    pub(super) fn serve_owners(&mut self) {
        if self.state.config.owners.is_empty() {
            return;
        }
        self.line.admit(|spec| self.state.config.is_owner(spec));
        while let Some(turn) = self.next_owner() {
            match self.gate(turn.job, turn.offset) {
                Ok(()) => {}
                Err(Wait::Singleton) => {
                    self.line.skip_record(turn);
                    continue;
                }
                Err(_) => continue,
            }
            let wants: Vec<PlacementRequest> = self.wants(turn.job).flatten().collect();
            let is_uncapped = matches!(&wants[..], [want] if want.caps.is_empty());
            match (self.decide_as_owner(turn, wants), &mut self.sieve) {
                (None, Some(sieve)) if is_uncapped => sieve.note_refusal(&self.board, turn),
                (None, _) => {}
                (Some(decision), _) => {
                    if self.objection(turn, &decision).is_none() {
                        self.carry_out(turn, decision);
                    }
                }
            }
        }
        if let Some(sieve) = &mut self.sieve {
            sieve.forget_refusals();
        }
    }

    /// Once one of an owner's jobs waits, another that cannot start has no effect.
    fn next_owner(&mut self) -> Option<Turn<'a>> {
        let (board, waiting) = (&self.board, &self.waiters.owners);
        let Some(sieve) = &mut self.sieve else { return self.line.next() };
        sieve.renew(board);
        self.line.next_among(|next| {
            !sieve.has_refused(board, next)
                && (sieve.passes(board, next) || !waiting.has_one_of(board, next.like))
        })
    }

    /// If free resources elsewhere suit, it waits for its turn at those before it reclaims.
    fn decide_as_owner(
        &mut self,
        turn: Turn<'a>,
        wants: Vec<PlacementRequest<'a>>,
    ) -> Option<Decision<'a>> {
        let (mut has_room, mut has_victims) = (true, true);
        if let Some(sieve) = &mut self.sieve {
            has_victims = sieve.has_victims(&self.board, turn.candidate());
            has_room = sieve.has_room(&turn.key.shape);
        }
        for want in wants.iter().filter(|_| has_room) {
            let own = PlacementRequest { own_only: true, ..want.clone() };
            if let Ok(parts) =
                own.gather(self.board.nodes, |part| self.own_and_free(part).ok_or(()))
            {
                return Some(Decision { want: own, parts });
            }
            if self.board.has_room(want) {
                return None;
            }
        }
        let reclaim = |want: &PlacementRequest<'a>| {
            let own = PlacementRequest { own_only: true, ..want.clone() };
            let parts = own.gather(self.board.nodes, |part| {
                self.own_and_free(part)
                    .filter(|free| preempt::is_open_after_grace(&self.board, part, free.seat().0))
                    .or_else(|| self.reclaim_own(part, &[]).map(Taking::Evict))
                    .ok_or(())
            });
            Some(Decision { parts: parts.ok()?, want: own })
        };
        let mut decision = None;
        if has_victims {
            decision =
                wants.iter().find_map(reclaim).or_else(|| self.reclaim_under_limit(turn.job));
        }
        if decision.is_none() {
            self.waiters.owners.add(&self.board, turn, wants);
        }
        decision
    }

    fn own_and_free(&self, own: &PlacementRequest) -> Option<Taking> {
        let fits = free_fits(&self.board, own).into_iter();
        Choice::best(
            fits.filter_map(|choice| self.waiters.beside_owners(&self.board, own, choice).ok()),
        )
        .map(Taking::Free)
    }

    /// A guest on its card may be all that fills a limit which they share.
    fn reclaim_under_limit(&self, job: &'a Job) -> Option<Decision<'a>> {
        let config = &self.state.config;
        config.limits.iter().find(|limit| limit.per == Per::Total && job.request().nodes == 1)?;
        config.partitions_of(&job.spec).find_map(|partition| {
            let own = PlacementRequest { own_only: true, ..self.unlimited(job, partition) };
            let admitted = |Eviction { node, fit, victims, .. }: &Eviction| {
                let cards: Vec<_> = fit
                    .cards
                    .iter()
                    .map(|&card| &self.board.nodes[*node].cards[card].info)
                    .collect();
                let goes =
                    |held: &Holding| self.board.is_leaving(held) || victims.contains(&held.job);
                self.board.tally_without(goes).admits(config, &own, &cards)
            };
            let eviction = self
                .reclaims(&own, &[])
                .into_iter()
                .filter(admitted)
                .min_by_key(|eviction| eviction.cost)?;
            Some(Decision { want: own, parts: vec![Taking::Evict(eviction)] })
        })
    }

    pub(super) fn reclaim_own(
        &self,
        want: &PlacementRequest,
        spared: &[JobId],
    ) -> Option<Eviction> {
        self.reclaims(&PlacementRequest { own_only: true, ..want.clone() }, spared)
            .into_iter()
            .min_by_key(|eviction| eviction.cost)
    }

    pub(super) fn reclaims(&self, want: &PlacementRequest, spared: &[JobId]) -> Vec<Eviction> {
        let shares = self
            .board
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| want.shares(node).map(move |share| (at, share)));
        let evictions = shares.filter_map(|(node, share)| {
            preempt::on_node(&self.board, want, node, Right::Owner(share), spared)
        });
        let ready = self.now + self.state.config.scheduler.grace + Span(1);
        let leaves_enough = |Eviction { node, fit, .. }: &Eviction| {
            self.waiters
                .owners
                .rooms(&self.board, want, *node, ready)
                .all(|(room, _)| self.board.nodes[*node].covers(&room, &fit.take))
        };
        evictions.filter(leaves_enough).collect()
    }
}

impl<'a> WaitingOwners<'a> {
    fn add(&mut self, board: &PassSnapshot, turn: Turn<'a>, wants: Vec<PlacementRequest<'a>>) {
        let fits_share = |want: &PlacementRequest| {
            let fits =
                |node: &Node| is_within_share(want, node) && want.fits_in(node, &node.capacity);
            board.nodes.iter().any(fits)
        };
        if !self.has_one_of(board, &turn.job.spec)
            && let Some(want) = wants
                .into_iter()
                .map(|want| PlacementRequest { own_only: true, ..want })
                .find(fits_share)
        {
            self.all.push((
                Waiter::new(turn.id(), turn.job, want, turn.job.placed),
                RefCell::default(),
            ));
        }
    }

    pub fn includes(&self, id: JobId) -> bool {
        self.all.iter().any(|(waiter, _)| waiter.id == id)
    }

    /// Whether a job of the same owner waits already.
    fn has_one_of(&self, board: &PassSnapshot, job: &Spec) -> bool {
        let owner = |job: &Spec| {
            let owns =
                |name: &&Name| board.config.owners.iter().any(|owner| owner.account == **name);
            board.config.accounts.lineage(&job.account).iter().find(owns)
        };
        let all = || self.all.iter().map(|(waiter, _)| &waiter.job.spec);
        all().any(|other| other.account == job.account)
            || all().any(|other| owner(other) == owner(job))
    }

    /// What each waiting owner leaves of the node to a job that starts at `start`, and what that
    /// job waits for if it is not enough. A guest counts only until it could be preempted.
    pub fn rooms(
        &self,
        board: &PassSnapshot,
        want: &PlacementRequest,
        at: usize,
        start: Time,
    ) -> impl Iterator<Item = (Amounts, Wait)> {
        let (node, settings) = (&board.nodes[at], board.config.scheduler);
        let earlier = self.all.iter().take_while(|(own, _)| !Arc::ptr_eq(own.want.spec, want.spec));
        earlier.filter_map(move |(waiter, plan)| {
            let share = waiter.want.shares(node).next()?;
            let is_guest = !want.owns(node, share) && want.spec.requeueable;
            let least_run = node.shares[share].guest_min_run;
            let length = match board.length(want.spec) {
                _ if is_guest && least_run == Span::ZERO => return None,
                Length { limit, likely } if is_guest => {
                    let stay = Span(least_run.0 + settings.grace.0);
                    Length {
                        limit: limit.into_iter().chain([stay]).min(),
                        likely: likely.min(stay),
                    }
                }
                _ if settings.backfill == Backfill::None => Length::of_limit(None),
                length => length,
            };
            let sooner =
                |node: &Node, held: &Holding| eviction_time(board, &waiter.want, node, held);
            let mut plan = plan.borrow_mut();
            plan.take_if(|(as_of, _)| *as_of != board.decisions());
            let (_, plan) = plan.get_or_insert_with(|| {
                let mut plan = Plan::new(board, &sooner);
                plan.reserve(board, waiter, &sooner);
                (board.decisions(), plan)
            });
            let (behind, reserved) = plan.first_in_the_way(at, length)?;
            Some((plan.room(at, start, length), Wait::Priority { behind, start: Some(reserved) }))
        })
    }
}

/// When the owner could be rid of this job by preemption.
fn eviction_time(
    board: &PassSnapshot,
    own: &PlacementRequest,
    node: &Node,
    held: &Holding,
) -> Time {
    let when = own.shares(node).map(|share| &node.shares[share]).filter_map(|share| {
        let is_guest = held.spec.requeueable
            && !board.config.accounts.is_within(&held.spec.account, &share.account);
        let stopped = (held.start + share.guest_min_run).max(board.now);
        is_guest.then(|| stopped + board.config.scheduler.grace)
    });
    when.min().unwrap_or(Time::NEVER)
}

/// A job that needs more than is owned waits its turn like anyone's.
fn is_within_share(want: &PlacementRequest, node: &Node) -> bool {
    let asked = node.take(want.request(), &[]);
    want.shares(node)
        .map(|share| node.allowances[share])
        .any(|owned| asked.0[CPUS] <= owned.cpus && asked.0[MEM] <= owned.mem)
}

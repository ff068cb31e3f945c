//! The owners' part of a pass: they take what they own ahead of every guest, and among themselves
//! in the order of the line.

use super::backfill::Plan;
use super::board::Board;
use super::fit::Want;
use super::line::Turn;
use super::parts::Seat;
use super::place::{Choice, free_fits};
use super::preempt::{self, Eviction, Right};
use super::{Decision, Pass, Taking, Wait};
use crate::cluster::amounts::{Amounts, CPUS, MEM};
use crate::cluster::{Holding, Node};
use crate::config::{Backfill, Per};
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::units::{Span, Time};

/// For each owner, the first job that fits its share and cannot have it yet. It reserves that
/// share, whatever its place among guests, for the time when it can reclaim it.
pub(super) struct WaitingOwners<'a> {
    now: Time,
    all: Vec<(JobId, &'a Job, Want<'a>)>,
}

impl<'a> Pass<'a> {
    pub(super) fn serve_owners(&mut self) {
        let mut others = Vec::new();
        self.line.admit(|spec| self.state.config.is_owner(spec));
        while let Some(turn) = self.line.next() {
            match self.gate(turn.job, turn.offset).map(|()| self.decide_as_owner(turn)) {
                Ok(Some(decision)) => self.carry_out(turn, decision),
                Err(Wait::Singleton) => self.line.skip_record(turn),
                _ => others.push(turn),
            }
        }
        others.into_iter().for_each(|turn| self.line.put_back(turn));
    }

    /// If free resources elsewhere suit, it waits for its turn at those before it reclaims.
    fn decide_as_owner(&mut self, turn: Turn<'a>) -> Option<Decision<'a>> {
        let wants: Vec<Want> = self.wants(turn.job).flatten().collect();
        for want in &wants {
            let own = Want { own_only: true, ..want.clone() };
            if let Ok(parts) =
                own.gather(self.board.nodes, |part| self.own_and_free(part).ok_or(()))
            {
                return Some(Decision { want: own, parts });
            }
            if self.board.has_room(want) {
                return None;
            }
        }
        let reclaim = |want: &Want<'a>| {
            let own = Want { own_only: true, ..want.clone() };
            let parts = own.gather(self.board.nodes, |part| {
                self.own_and_free(part)
                    .filter(|free| preempt::is_open_after_grace(&self.board, part, free.seat().0))
                    .or_else(|| self.reclaim_own(part).map(Taking::Evict))
                    .ok_or(())
            });
            Some(Decision { parts: parts.ok()?, want: own })
        };
        let decision =
            wants.iter().find_map(reclaim).or_else(|| self.reclaim_under_limit(turn.job));
        if decision.is_none() {
            self.waiters.owners.add(&self.board, turn, wants);
        }
        decision
    }

    fn own_and_free(&self, own: &Want) -> Option<Taking> {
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
            let own = Want { own_only: true, ..self.unlimited(job, partition) };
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
                .reclaims(&own)
                .into_iter()
                .filter(admitted)
                .min_by_key(|eviction| eviction.cost)?;
            Some(Decision { want: own, parts: vec![Taking::Evict(eviction)] })
        })
    }

    pub(super) fn reclaim_own(&self, want: &Want) -> Option<Eviction> {
        self.reclaims(&Want { own_only: true, ..want.clone() })
            .into_iter()
            .min_by_key(|eviction| eviction.cost)
    }

    pub(super) fn reclaims(&self, want: &Want) -> Vec<Eviction> {
        let shares = self
            .board
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| want.shares(node).map(move |share| (at, share)));
        let evictions = shares.filter_map(|(node, share)| {
            preempt::on_node(&self.board, want, node, Right::Owner(share), &[])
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
    pub fn new(now: Time) -> WaitingOwners<'a> {
        WaitingOwners { now, all: Vec::new() }
    }

    fn add(&mut self, board: &Board, turn: Turn<'a>, wants: Vec<Want<'a>>) {
        let owner = |want: &Want<'a>| {
            want.lineage
                .iter()
                .find(|&account| board.config.owners.iter().any(|owner| owner.account == *account))
        };
        let mut own = wants.into_iter().map(|want| Want { own_only: true, ..want });
        if let Some(want) = own.find(|want| {
            board
                .nodes
                .iter()
                .any(|node| is_within_share(want, node) && want.fits_in(node, &node.capacity))
        }) && self.all.iter().all(|(.., earlier)| owner(earlier) != owner(&want))
        {
            self.all.push((turn.id(), turn.job, want));
        }
    }

    /// What each waiting owner leaves of the node to a job that starts at `start`, and what that
    /// job waits for if it is not enough. A guest counts only until it could be preempted.
    pub fn rooms(
        &self,
        board: &Board,
        want: &Want,
        at: usize,
        start: Time,
    ) -> impl Iterator<Item = (Amounts, Wait)> {
        let (node, settings) = (&board.nodes[at], board.config.scheduler);
        let earlier = self.all.iter().take_while(|(.., own)| !Arc::ptr_eq(own.spec, want.spec));
        earlier.filter_map(move |(id, job, own)| {
            let share = own.shares(node).next()?;
            let (is_guest, least_run) = (
                !want.owns(node, share) && want.spec.requeueable,
                node.shares[share].guest_min_run,
            );
            let limit = match want.request().time_limit {
                _ if is_guest && least_run == Span::ZERO => return None,
                limit if is_guest => {
                    limit.into_iter().chain([Span(least_run.0 + settings.grace.0)]).min()
                }
                limit => limit,
            };
            let mut plan =
                Plan::new(board, self.now, |node, held| self.eviction_time(board, own, node, held));
            plan.reserve(board, *id, job.placed, own.clone());
            let strict = settings.backfill == Backfill::None && !is_guest;
            let (behind, reserved) = plan.first_in_the_way(at, limit.filter(|_| !strict))?;
            Some((
                plan.room(at, start, limit.filter(|_| !strict)),
                Wait::Priority { behind, start: Some(reserved) },
            ))
        })
    }

    /// When the owner could be rid of this job by preemption.
    fn eviction_time(&self, board: &Board, own: &Want, node: &Node, held: &Holding) -> Time {
        let when = own.shares(node).filter_map(|share| {
            let is_guest = held.spec.requeueable
                && !board
                    .config
                    .accounts
                    .is_within(&held.spec.account, &node.shares[share].account);
            is_guest.then(|| {
                (held.start + node.shares[share].guest_min_run).max(self.now)
                    + board.config.scheduler.grace
            })
        });
        when.min().unwrap_or(Time::NEVER)
    }
}

/// A job that needs more than is owned waits its turn like anyone's.
fn is_within_share(want: &Want, node: &Node) -> bool {
    let asked = node.take(want.request(), &[]);
    want.shares(node)
        .map(|share| node.allowances[share])
        .any(|owned| asked.0[CPUS] <= owned.cpus && asked.0[MEM] <= owned.mem)
}

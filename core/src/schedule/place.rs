//! Where a job can start now, given the jobs before it that are waiting.

use super::Wait;
use super::backfill::{Pin, Plan, Reserved};
use super::board::Board;
use super::fit::{Fit, Offer, Score, Want};
use super::owners::WaitingOwners;
use super::parts::Seat;
use super::preempt::{Eviction, Right};
use super::sieve::{Sieve, might_fit};
use crate::cluster::Holding;
use crate::cluster::amounts::Amounts;
use crate::config::Backfill;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::units::{Span, Time};

/// How many waiting jobs get a reservation under conservative backfill.
const CONSERVATIVE_DEPTH: usize = 256;

pub(super) struct Choice {
    score: Score,
    pub node: usize,
    pub fit: Fit,
    /// Where the lone reservation goes to make way.
    pub moved: Option<Vec<Pin>>,
}

impl Seat for Choice {
    fn seat(&self) -> (usize, &Fit) {
        (self.node, &self.fit)
    }
}

/// The jobs that have had their turn and wait for resources.
pub(super) struct Waiters<'a> {
    now: Time,
    backfill: Backfill,
    all: Vec<(JobId, &'a Job, Want<'a>)>,
    /// Making a reservation is put off until a later job would fit, since in most passes none does.
    reserved: usize,
    plan: Option<Plan<'a>>,
    pub owners: WaitingOwners<'a>,
}

impl Choice {
    pub fn best(choices: impl IntoIterator<Item = Choice>) -> Option<Choice> {
        choices.into_iter().min_by_key(|choice| (choice.score, choice.node))
    }

    fn of(board: &Board, want: &Want, node: usize, offer: Offer) -> Option<Choice> {
        let fit = want.fit(offer).ok()?;
        Some(Choice {
            score: want.score(board.nodes, board.offer(node), &fit),
            node,
            fit,
            moved: None,
        })
    }
}

/// The best fit on each node that has room now, whoever else is waiting.
pub(super) fn free_fits(board: &Board, want: &Want) -> Vec<Choice> {
    (0..board.nodes.len())
        .filter_map(|node| Choice::of(board, want, node, board.offer(node)))
        .collect()
}

/// Why there is no free fit.
fn shortage(board: &Board, want: &Want) -> Wait {
    let when_idle = |want: &Want| {
        want.fits_among(board.nodes, |node| Offer::idle(&board.nodes[node], board.now))
    };
    match want
        .blame_use(|want| board.has_room(want))
        .or_else(|| want.blame_use(when_idle))
        .or_else(|| want.blame(when_idle))
    {
        Some(breach) => Wait::Limit(breach),
        None if when_idle(want) => Wait::Resources,
        None => Wait::Unavailable,
    }
}

impl<'a> Waiters<'a> {
    pub fn new(now: Time, backfill: Backfill) -> Waiters<'a> {
        Waiters {
            now,
            backfill,
            all: Vec::new(),
            reserved: 0,
            plan: None,
            owners: WaitingOwners::new(now),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether no further job could get a reservation.
    pub fn is_full(&self, board: &Board) -> bool {
        self.all.len()
            >= match self.backfill {
                Backfill::Easy => 1,
                Backfill::Conservative => CONSERVATIVE_DEPTH,
                Backfill::None => board.config.partitions.len(),
            }
    }

    /// Keeps the shapes for which the waiting jobs might leave room.
    pub fn sift(&mut self, board: &Board, sieve: &mut Sieve) {
        let (now, mut movable) = (self.now, vec![None; board.nodes.len()]);
        sieve.sift(board, |node, request| {
            if self.backfill == Backfill::None {
                return self.first_for(board, node).is_none();
            }
            let plan = self.plan(board);
            might_fit(request, &board.nodes[node], &plan.room(node, now, request.time_limit))
                || *movable[node].get_or_insert_with(|| plan.might_make_way(board, node))
        });
    }

    /// Notes a job's right to a reservation, and says whether the next of its queue may have one.
    pub fn add(&mut self, id: JobId, job: &'a Job, want: Want<'a>) -> bool {
        let has_right = match self.backfill {
            Backfill::Easy => self.all.is_empty(),
            Backfill::Conservative => self.all.len() < CONSERVATIVE_DEPTH,
            Backfill::None => {
                self.all.iter().all(|(.., other)| other.partition.name != want.partition.name)
            }
        };
        // Behind a throttled task or a singleton, the next job waits on more than resources.
        let gated = job.awaits.singleton || job.task.is_some_and(|task| task.throttle.is_some());
        if has_right {
            self.all.push((id, job, want));
        }
        has_right && !gated && self.backfill == Backfill::Conservative
    }

    pub fn place(&mut self, board: &Board, want: &Want) -> Result<Vec<Choice>, Wait> {
        if want.spans_nodes() && !board.has_room(want) {
            return Err(shortage(board, want));
        }
        // It has room, so if one part finds no node, the room left to it is another job's.
        let behind = self
            .all
            .first()
            .map(|&(behind, ..)| Wait::Priority { behind, start: Some(Time::NEVER) });
        want.gather(board.nodes, |part| {
            self.place_part(board, part).map_err(|wait| match wait {
                Wait::Resources | Wait::Unavailable if want.spans_nodes() => {
                    behind.unwrap_or(Wait::Resources)
                }
                wait => wait,
            })
        })
    }

    pub fn place_part(&mut self, board: &Board, want: &Want) -> Result<Choice, Wait> {
        let mut owed = None;
        let mut fits = free_fits(board, want);
        if !board.config.owners.is_empty() {
            let left = fits.into_iter().map(|choice| self.beside_owners(board, want, choice));
            fits = left.filter_map(|fit| fit.map_err(|wait| owed = Some(wait)).ok()).collect();
        }
        let Some(&(first, ..)) = self.all.first().filter(|_| !fits.is_empty()) else {
            return Choice::best(fits).ok_or_else(|| owed.unwrap_or_else(|| shortage(board, want)));
        };
        if self.backfill == Backfill::None {
            let behind =
                fits.iter().find_map(|choice| self.first_for(board, choice.node)).unwrap_or(first);
            let open =
                fits.into_iter().filter(|choice| self.first_for(board, choice.node).is_none());
            return Choice::best(open).ok_or(Wait::Priority { behind, start: None });
        }
        let (now, limit) = (self.now, want.request().time_limit);
        let plan = self.plan(board);
        let in_the_way = fits.iter().find_map(|choice| plan.first_in_the_way(choice.node, limit));
        let (behind, start) = in_the_way.unwrap_or((first, Time::NEVER));
        // The choice itself if the reservations allow it or can move; else other cards of its node.
        let allowed = fits.into_iter().filter_map(|choice| {
            let (node, room) = (choice.node, plan.room(choice.node, now, limit));
            if board.nodes[node].covers(&room, &choice.fit.take) {
                return Some(choice);
            }
            // Two parts could each move the reservation onto the other's node.
            match (!want.spans_nodes()).then(|| plan.repin(board, node, &choice.fit.take)).flatten()
            {
                Some(pins) => Some(Choice { moved: Some(pins), ..choice }),
                None => Choice::of(board, want, node, Offer { room: &room, ..board.offer(node) }),
            }
        });
        Choice::best(allowed).ok_or(Wait::Priority { behind, start: Some(start) })
    }

    /// The choice, or other cards of its node, as the owners that wait there allow.
    pub fn beside_owners(
        &self,
        board: &Board,
        want: &Want,
        mut choice: Choice,
    ) -> Result<Choice, Wait> {
        let offer = board.offer(choice.node);
        let mut left: Option<Amounts> = None;
        for (room, wait) in self.owners.rooms(board, want, choice.node, self.now) {
            let left = left.get_or_insert_with(|| offer.room.clone());
            left.cap(&room.0);
            choice =
                Choice::of(board, want, choice.node, Offer { room: left, ..offer }).ok_or(wait)?;
        }
        Ok(choice)
    }

    /// Whether the waiting jobs can spare what a preemptor takes. Of an owner's reclaim, that is
    /// only the part that is free now; otherwise it is also what the victims would have given back.
    pub fn can_spare(&mut self, board: &Board, eviction: &Eviction, want: &Want) -> bool {
        let limit = want.request().time_limit;
        let (&Eviction { node, ref fit, ref victims, right, .. }, now) = (eviction, self.now);
        let goes = |held: &Holding| board.is_leaving(held) || victims.contains(&held.job);
        let from_free = board.withholding(node, fit.take.clone(), &fit.cards, goes);
        let is_all_own = right != Right::Class && from_free.0.iter().all(|&amount| amount == 0);
        if self.all.is_empty() || is_all_own {
            return true;
        }
        if self.backfill == Backfill::None {
            return self.first_for(board, node).is_none();
        }
        let (plan, ready) = (self.plan(board), now + board.config.scheduler.grace + Span(1));
        let gone = board.holdings(node).filter(|held| victims.contains(&held.job));
        board.nodes[node].covers(&plan.room(node, now, limit), &from_free)
            && (right != Right::Class
                || board.nodes[node]
                    .covers(&plan.room_without(node, gone, ready, limit), &fit.take))
    }

    pub fn book_start(&mut self, node: usize, holding: &Holding, moved: Option<Vec<Pin>>) {
        if let Some(plan) = &mut self.plan {
            plan.start(node, holding, moved);
        }
    }

    /// A preemption changes when running jobs end, so the reservations are made again.
    pub fn replan(&mut self) {
        (self.plan, self.reserved) = (None, 0);
    }

    pub fn reservations(&mut self, board: &Board) -> Vec<Reserved> {
        if self.backfill == Backfill::None { Vec::new() } else { self.plan(board).reserved() }
    }

    /// Without backfill, a waiting job closes every node of its partition.
    fn first_for(&self, board: &Board, node: usize) -> Option<JobId> {
        self.all
            .iter()
            .find(|(.., want)| want.partition.has_node(&board.nodes[node].name))
            .map(|&(id, ..)| id)
    }

    fn plan(&mut self, board: &Board) -> &Plan<'a> {
        let plan = self.plan.get_or_insert_with(|| Plan::new(board, self.now, |_, _| Time::NEVER));
        for (id, job, want) in &self.all[self.reserved..] {
            plan.reserve(board, *id, job.placed, want.clone());
        }
        self.reserved = self.all.len();
        plan
    }
}

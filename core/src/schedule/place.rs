//! Where a job can start now, given the jobs before it that are waiting.

use super::Wait;
use super::backfill::{Pin, Plan, Reserved, Start};
use super::fit::{Fit, Offer, PlacementRequest, Score};
use super::owners::WaitingOwners;
use super::parts::Seat;
use super::predict::{LEAST_LENGTH, Length};
use super::preempt::{Eviction, Right};
use super::shape_filter::{ShapeFilter, might_fit};
use super::snapshot::PassSnapshot;
use super::turns::Waiter;
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node};
use crate::config::{Backfill, Order};
use crate::job::{JobId, Request};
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
    /// How many of them reserve.
    depth: usize,
    all: Vec<Waiter<'a>>,
    /// The depth counts for each node, among the jobs that could use it. Kept turns and missing
    /// limits make reservations stand for long, and that must not hold up the rest of the lab.
    is_by_node: bool,
    /// The nodes for which it has not been reached.
    shallow: Vec<usize>,
    /// Making a reservation is put off until a later job would fit, since in most passes none does.
    reserved: usize,
    plan: Option<Plan<'a>>,
    /// Each waiting job with a node of its reservation, as of the last start.
    passed: Vec<(JobId, usize)>,
    pub owners: WaitingOwners<'a>,
}

impl Choice {
    pub fn best(choices: impl IntoIterator<Item = Choice>) -> Option<Choice> {
        choices.into_iter().min_by_key(|choice| (choice.score, choice.node))
    }

    fn of(
        board: &PassSnapshot,
        want: &PlacementRequest,
        node: usize,
        offer: Offer,
    ) -> Option<Choice> {
        let fit = want.try_fit(offer)?;
        Some(Choice {
            score: want.score(board.nodes, board.offer(node), &fit),
            node,
            fit,
            moved: None,
        })
    }
}

/// The best fit on each node that has room now, whoever else is waiting.
pub(super) fn free_fits(board: &PassSnapshot, want: &PlacementRequest) -> Vec<Choice> {
    (0..board.nodes.len())
        .filter_map(|node| Choice::of(board, want, node, board.offer(node)))
        .collect()
}

pub(super) fn suits(want: &PlacementRequest, node: &Node) -> bool {
    node.absence().is_none() && want.fits_in(node, &node.capacity)
}

/// Why there is no free fit.
fn shortage(board: &PassSnapshot, want: &PlacementRequest) -> Wait {
    let when_idle = |want: &PlacementRequest| {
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
    pub fn new(board: &PassSnapshot) -> Waiters<'a> {
        let (now, backfill) = (board.now, board.config.scheduler.backfill);
        let depth = match backfill {
            Backfill::Predict if board.has_lasting_job() => 2,
            Backfill::Predict | Backfill::Easy => 1,
            Backfill::Conservative => CONSERVATIVE_DEPTH,
            Backfill::None => board.config.partitions.len(),
        };
        let is_as_easy = board.config.scheduler.order != Order::Fairshare
            && board
                .nodes
                .iter()
                .flat_map(|node| node.holdings.values())
                .all(|held| held.end < Time::NEVER);
        let is_by_node = backfill == Backfill::Predict && !is_as_easy && board.nodes.len() > 1;
        Waiters {
            shallow: if is_by_node { (0..board.nodes.len()).collect() } else { Vec::new() },
            is_by_node,
            now,
            backfill,
            depth,
            all: Vec::new(),
            reserved: 0,
            plan: None,
            passed: Vec::new(),
            owners: WaitingOwners::default(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Waiter<'a>> {
        self.all.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether no further job could get a reservation, unless it [`Waiters::might_reserve`].
    pub fn is_full(&self) -> bool {
        self.all.len() >= self.depth
    }

    pub fn leave_nodes(&self) -> bool {
        !self.shallow.is_empty()
    }

    pub fn might_reserve(&self, board: &PassSnapshot, request: &Request) -> bool {
        self.shallow
            .iter()
            .any(|&at| might_fit(request, &board.nodes[at], &board.nodes[at].capacity))
    }

    /// Keeps the shapes for which the waiting jobs might leave room, and the shallow nodes that some
    /// shape might reserve. A node that nobody wants must not send the pass down the whole line.
    pub fn sift(&mut self, board: &PassSnapshot, sieve: &mut ShapeFilter) {
        self.shallow.retain(|&at| sieve.is_wanted(&board.nodes[at]));
        let (now, mut movable) = (self.now, vec![None; board.nodes.len()]);
        sieve.sift(board, |node, request| {
            if self.backfill == Backfill::None {
                return self.first_for(board, node).is_none();
            }
            let plan = self.plan(board);
            // A shape does not say whose job it is, so any prediction is possible.
            let length = Length { limit: request.time_limit, likely: LEAST_LENGTH };
            might_fit(request, &board.nodes[node], &plan.room(node, now, length))
                || *movable[node].get_or_insert_with(|| plan.might_make_way(board, node))
        });
    }

    /// Notes a job's right to a reservation, and says whether the next of its queue may have one.
    pub fn add(&mut self, board: &PassSnapshot, waiter: Waiter<'a>) -> bool {
        if !self.admits(board, &waiter.want, |_| true) {
            return false;
        }
        // Behind a throttled task or a singleton, the next job waits on more than resources.
        let job = waiter.job;
        let gated = job.awaits.singleton || job.task.is_some_and(|task| task.throttle.is_some());
        self.all.push(waiter);
        self.shallow.retain(|&at| {
            let node = &board.nodes[at];
            let rivals = self.all.iter().filter(|one| suits(&one.want, node));
            node.absence().is_none() && rivals.count() < self.depth
        });
        !gated && self.backfill == Backfill::Conservative
    }

    /// Whether the job gets a reservation after the waiting jobs that count. Under `predict` a second
    /// one on the same nodes is of use only to a smaller job.
    pub fn admits(
        &self,
        board: &PassSnapshot,
        want: &PlacementRequest,
        counts: impl Fn(&Waiter) -> bool,
    ) -> bool {
        let size = |want: &PlacementRequest| match want.gpus() {
            0 => (0, want.request().cpus),
            gpus => (gpus, 0),
        };
        let earlier = || self.all.iter().filter(|one| counts(one)).map(|one| &one.want);
        match self.backfill {
            Backfill::Easy | Backfill::Conservative => earlier().count() < self.depth,
            Backfill::None => earlier().all(|other| other.partition.name != want.partition.name),
            Backfill::Predict => {
                let may_follow = |is_rival: &dyn Fn(&PlacementRequest) -> bool| {
                    let mut rivals = earlier().filter(|other| is_rival(other)).zip(1..);
                    rivals.all(|(other, nth)| nth < self.depth && size(want) < size(other))
                };
                let has_depth =
                    |node: &Node| suits(want, node) && may_follow(&|other| suits(other, node));
                may_follow(&|_| true) || (self.is_by_node && board.nodes.iter().any(has_depth))
            }
        }
    }

    /// When the job's reservation begins.
    pub fn start_of(&mut self, board: &PassSnapshot, id: JobId) -> Option<Start> {
        self.plan(board).start_of(id)
    }

    /// Where the job's reservation lies, if a job has passed it in this pass; else where it lay.
    pub fn nodes_of(&self, board: &PassSnapshot, waiter: &Waiter) -> Vec<Name> {
        let passed = self.passed.iter().filter(|(id, _)| *id == waiter.id);
        let nodes: Vec<Name> = passed.map(|&(_, at)| board.nodes[at].name.clone()).collect();
        if nodes.is_empty() { waiter.nodes.into() } else { nodes }
    }

    pub fn place(
        &mut self,
        board: &PassSnapshot,
        want: &PlacementRequest,
    ) -> Result<Vec<Choice>, Wait> {
        if want.spans_nodes() && !board.has_room(want) {
            return Err(shortage(board, want));
        }
        // It has room, so if one part finds no node, the room left to it is another job's.
        let behind = self
            .all
            .first()
            .map(|first| Wait::Priority { behind: first.id, start: Some(Start::Unknown) });
        want.gather(board.nodes, |part| {
            self.place_part(board, part).map_err(|wait| match wait {
                Wait::Resources | Wait::Unavailable if want.spans_nodes() => {
                    behind.unwrap_or(Wait::Resources)
                }
                wait => wait,
            })
        })
    }

    pub fn place_part(
        &mut self,
        board: &PassSnapshot,
        want: &PlacementRequest,
    ) -> Result<Choice, Wait> {
        let mut owed = None;
        let mut fits = free_fits(board, want);
        if !board.config.owners.is_empty() {
            let left = fits.into_iter().map(|choice| self.beside_owners(board, want, choice));
            fits = left.filter_map(|fit| fit.map_err(|wait| owed = Some(wait)).ok()).collect();
        }
        let Some(&Waiter { id: first, .. }) = self.all.first().filter(|_| !fits.is_empty()) else {
            return Choice::best(fits).ok_or_else(|| owed.unwrap_or_else(|| shortage(board, want)));
        };
        if self.backfill == Backfill::None {
            let behind =
                fits.iter().find_map(|choice| self.first_for(board, choice.node)).unwrap_or(first);
            let open =
                fits.into_iter().filter(|choice| self.first_for(board, choice.node).is_none());
            return Choice::best(open).ok_or(Wait::Priority { behind, start: None });
        }
        let (now, length) = (self.now, board.length(want.spec));
        let plan = self.plan(board);
        let in_the_way = fits.iter().find_map(|choice| plan.first_in_the_way(choice.node, length));
        let (behind, start) = in_the_way.unwrap_or((first, Start::Unknown));
        // The choice itself if the reservations allow it or can move; else other cards of its node.
        let allowed = fits.into_iter().filter_map(|choice| {
            let (node, room) = (choice.node, plan.room(choice.node, now, length));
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
        board: &PassSnapshot,
        want: &PlacementRequest,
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
    pub fn can_spare(
        &mut self,
        board: &PassSnapshot,
        eviction: &Eviction,
        want: &PlacementRequest,
    ) -> bool {
        let length = board.length(want.spec);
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
        board.nodes[node].covers(&plan.room(node, now, length), &from_free)
            && (right != Right::Class
                || board.nodes[node]
                    .covers(&plan.room_without(node, gone, ready, length), &fit.take))
    }

    pub fn book_start(
        &mut self,
        board: &PassSnapshot,
        at: usize,
        held: &Holding,
        moved: Option<Vec<Pin>>,
    ) {
        let Some(plan) = &mut self.plan else { return };
        plan.start(board, at, held, moved);
        let ids = self.all.iter().map(|waiter| waiter.id).filter(|_| board.predictor.is_some());
        self.passed = ids.flat_map(|id| plan.nodes_of(id).map(move |at| (id, at))).collect();
    }

    /// A preemption changes when running jobs end, so the reservations are made again.
    pub fn replan(&mut self) {
        (self.plan, self.reserved) = (None, 0);
    }

    pub fn reservations(&mut self, board: &PassSnapshot) -> Vec<Reserved> {
        if self.backfill == Backfill::None { Vec::new() } else { self.plan(board).reserved() }
    }

    /// Without backfill, a waiting job closes every node of its partition.
    fn first_for(&self, board: &PassSnapshot, node: usize) -> Option<JobId> {
        self.all
            .iter()
            .find(|waiter| waiter.want.partition.has_node(&board.nodes[node].name))
            .map(|waiter| waiter.id)
    }

    fn plan(&mut self, board: &PassSnapshot) -> &Plan<'a> {
        let plan = self.plan.get_or_insert_with(|| Plan::new(board, &|_, _| Time::NEVER));
        for waiter in &self.all[self.reserved..] {
            plan.reserve(board, waiter, &|_, _| Time::NEVER);
        }
        self.reserved = self.all.len();
        plan
    }
}

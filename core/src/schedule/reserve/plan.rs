//! When and where reservations lie. They are made afresh in each pass, by node and class of card.
//!
//! A reservation has a start if the time limits of running jobs give it one, and then no job
//! overtakes it that could delay that start. If they do not, it is kept from every job but those
//! with a short limit, and under `predict` those that are [likely](super::predicted) to end in
//! time. Without predictions it counts on all running jobs ending, except the long ones that
//! overtook it: were it to count on those too, each pass would find room for another.

use super::WaitingJob;
use super::limits::LimitNeeds;
use super::predicted::{self, PredictedWait};
use super::timeline::Timeline;
use crate::cluster::amounts::{Amounts, CPUS};
use crate::cluster::{Holding, Node};
use crate::job::JobId;
use crate::prelude::*;
use crate::schedule::place::fit::Fit;
use crate::schedule::predict::Length;
use crate::schedule::{Offer, PassSnapshot, PlacementRequest};
use crate::units::{Span, Time};

/// May give a running job an earlier end than its own.
pub(crate) type EarlyEnd<'s> = &'s dyn Fn(&Node, &Holding) -> Time;

pub(crate) struct Plan<'a> {
    now: Time,
    short_job: Span,
    /// By node: what is free after running jobs and the reservations that have a start.
    timelines: Vec<Timeline>,
    reservations: Vec<Reservation<'a>>,
}

struct Reservation<'a> {
    id: JobId,
    placement: PlacementRequest<'a>,
    start: Start,
    /// Unless the start is known: by node, what will be free once the jobs that it waits for have
    /// ended.
    rooms: Vec<Amounts>,
    /// One for each node that the job needs.
    node_fits: Vec<NodeFit>,
}

/// When a waiting job needs what it has reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// Going by time limits.
    At(Time),
    Predicted(PredictedWait),
    Unknown,
}

/// Where a reservation lies on one node.
pub(crate) type NodeFit = (usize, Fit);

/// One node of a reservation or claim, as the layers above see it.
pub(crate) struct Reserved {
    pub job: JobId,
    pub node: usize,
    pub take: Amounts,
    /// Empty unless the very cards are settled.
    pub cards: Vec<usize>,
    pub start: Start,
}

impl Start {
    pub fn time(self) -> Option<Time> {
        if let Start::At(at) = self { Some(at) } else { None }
    }

    /// Whether a job that starts `delay` after `now` counts as ending in time.
    pub fn lets_overtake(self, now: Time, delay: Span, length: Length, short_job: Span) -> bool {
        let is_short = length.limit.is_some_and(|limit| limit <= short_job);
        match self {
            Start::At(at) => (now + delay).after_limit(length.limit) <= at,
            Start::Predicted(wait) => {
                is_short || delay.0.saturating_add(length.likely.0) <= wait.longest().0
            }
            Start::Unknown => is_short,
        }
    }
}

impl<'a> Plan<'a> {
    pub fn new(snapshot: &PassSnapshot, early_end: EarlyEnd) -> Plan<'a> {
        let timeline = |at: usize| {
            let end =
                |held: &Holding| snapshot.end_of(held).min(early_end(&snapshot.nodes[at], held));
            snapshot.timeline(at, end, |spec| spec.request.time_limit)
        };
        Plan {
            now: snapshot.now,
            short_job: snapshot.config.scheduler.short_job,
            timelines: (0..snapshot.nodes.len()).map(timeline).collect(),
            reservations: Vec::new(),
        }
    }

    /// Reserves at the earliest time that earlier reservations allow.
    pub fn reserve(
        &mut self,
        snapshot: &PassSnapshot,
        waiter: &WaitingJob<'a>,
        early_end: EarlyEnd,
    ) {
        let placement = &waiter.placement;
        let needs = LimitNeeds::of(snapshot, waiter);
        let length = snapshot.length(placement.spec);
        let from = needs.met_at(snapshot, |held| snapshot.end_of(held));
        let found = match self.earliest(snapshot, placement, length, from) {
            Some((at, node_fits)) => Some((Start::At(at), Vec::new(), node_fits)),
            None if snapshot.predictor.is_some() => {
                let cap = |node: usize, room: &mut Amounts| self.cap(room, node, self.now, length);
                predicted::reserve(snapshot, waiter, &needs, early_end, cap)
            }
            None => self.eventually(snapshot, placement, waiter.job.placed),
        };
        let Some((start, rooms, node_fits)) = found else { return };
        debug_assert_eq!(node_fits.len(), placement.request().nodes as usize);
        debug_assert!(start.time().is_none_or(|at| at >= self.now), "a reservation is in the past");
        if let Start::At(at) = start {
            for (node, fit) in &node_fits {
                self.timelines[*node].hold(at, at.after_limit(length.limit), &fit.take);
            }
        }
        let placement = placement.clone();
        self.reservations.push(Reservation { id: waiter.id, placement, start, rooms, node_fits });
    }

    /// What a job may take of a node from `start` on without touching any reservation.
    pub fn room(&self, node: usize, start: Time, length: Length) -> Amounts {
        let mut room = self.timelines[node].least(start, start.after_limit(length.limit));
        self.cap(&mut room, node, start, length);
        room
    }

    /// As [`Plan::room`], if these running jobs were gone by `start`.
    pub fn room_without<'h>(
        &self,
        node: usize,
        gone: impl Iterator<Item = &'h Holding>,
        start: Time,
        length: Length,
    ) -> Amounts {
        let mut timeline = self.timelines[node].clone();
        for held in gone.filter(|held| held.end > start) {
            timeline.release(start, held.end, &held.take);
        }
        let mut room = timeline.least(start, start.after_limit(length.limit));
        self.cap(&mut room, node, start, length);
        room
    }

    /// Lowers `room` to what the reservations without a known start leave to such a job.
    fn cap(&self, room: &mut Amounts, node: usize, start: Time, length: Length) {
        for held in self.in_the_way(node, start, length).filter(|held| !held.rooms.is_empty()) {
            if let Some(take) = held.on(node) {
                room.cap(&held.rooms[node].less(take).0);
            }
        }
    }

    fn in_the_way(
        &self,
        node: usize,
        start: Time,
        length: Length,
    ) -> impl Iterator<Item = &Reservation<'a>> {
        self.reservations.iter().filter(move |held| {
            held.on(node).is_some()
                && !held.start.lets_overtake(self.now, start - self.now, length, self.short_job)
        })
    }

    /// Where else a lone reservation could lie, with the same start, if `take` went for good. A
    /// predicted start is too unsure to give up a node for.
    pub fn relocate(
        &self,
        snapshot: &PassSnapshot,
        node: usize,
        take: &Amounts,
    ) -> Option<Vec<NodeFit>> {
        let [reservation @ Reservation { placement, start, rooms, .. }] = &self.reservations[..]
        else {
            return None;
        };
        if let Start::Predicted(_) = start {
            return None;
        }
        best_node_fits(snapshot, placement, start.time(), |other| {
            let mut room = match start {
                Start::At(at) => {
                    self.room(other, *at, Length::of_limit(placement.request().time_limit))
                }
                _ => rooms[other].clone(),
            };
            if let (Start::At(_), Some(own)) = (start, reservation.on(other)) {
                room += own;
            }
            if other == node { room.less(take) } else { room }
        })
    }

    /// False only if [`Plan::relocate`] could make no more room on the node than [`Plan::room`] gives.
    pub fn might_make_way(&self, snapshot: &PassSnapshot, node: usize) -> bool {
        let ([reservation], host) = (&self.reservations[..], &snapshot.nodes[node]) else {
            return false;
        };
        let has_choices = host.first_of_each_class.len() > 1
            || reservation.placement.request().share
            || reservation.placement.spans_nodes();
        has_choices
            || reservation.on(node).is_none()
            || !snapshot.claims.is_empty()
            || self.relocate(snapshot, node, &host.installed).is_some()
    }

    /// Books a job that starts now, and moves the lone reservation to where [`Plan::relocate`] said.
    pub fn start(
        &mut self,
        snapshot: &PassSnapshot,
        node: usize,
        held: &Holding,
        moved: Option<Vec<NodeFit>>,
    ) {
        self.timelines[node].hold(self.now, held.end, &held.take);
        let length = || snapshot.length(&held.spec);
        for Reservation { start, rooms, .. } in &mut self.reservations {
            if let Some(room) = rooms.get_mut(node)
                && !start.lets_overtake(self.now, Span::ZERO, length(), self.short_job)
            {
                *room -= &held.take;
            }
        }
        if let (Some(new), [reservation]) = (moved, &mut self.reservations[..]) {
            if let Start::At(at) = reservation.start {
                let end = at.after_limit(reservation.placement.request().time_limit);
                for (node, old) in &reservation.node_fits {
                    self.timelines[*node].release(at, end, &old.take);
                }
                for (node, new) in &new {
                    self.timelines[*node].hold(at, end, &new.take);
                }
            }
            reservation.node_fits = new;
        }
    }

    /// The first job whose reservation a start on this node would run into, and its start.
    pub fn first_in_the_way(&self, node: usize, length: Length) -> Option<(JobId, Start)> {
        self.in_the_way(node, self.now, length).next().map(|held| (held.id, held.start))
    }

    pub fn start_of(&self, id: JobId) -> Option<Start> {
        self.reservations.iter().find(|held| held.id == id).map(|held| held.start)
    }

    pub fn nodes_of(&self, id: JobId) -> impl Iterator<Item = usize> {
        let own = self.reservations.iter().filter(move |held| held.id == id);
        own.flat_map(|held| &held.node_fits).map(|&(node, _)| node)
    }

    pub fn reserved(&self) -> Vec<Reserved> {
        let mut all = Vec::new();
        for &Reservation { id: job, start, ref node_fits, .. } in &self.reservations {
            for &(node, ref fit) in node_fits {
                all.push(Reserved { job, node, take: fit.take.clone(), cards: Vec::new(), start });
            }
        }
        all
    }

    /// The first start from `from` on that time limits guarantee.
    fn earliest(
        &self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        length: Length,
        from: Time,
    ) -> Option<(Time, Vec<NodeFit>)> {
        let openings = |at: usize, cpus: i64| {
            let steps = self.timelines[at].steps().filter(move |(_, free)| free[CPUS] >= cpus);
            steps.filter_map(move |(time, _)| {
                snapshot.nodes[at].next_opening(placement.spec, time.max(from))
            })
        };
        // The step in which a closed node opens may have more than that in which it is found closed.
        let least_cpus = |node: &Node| {
            let may_close = !node.windows.is_empty() || node.desk.is_some();
            if may_close { i64::MIN } else { placement.request().cpus.into() }
        };
        let node_fits_at = |time: Time| {
            let room = |node| self.room(node, time, length);
            Some((time, best_node_fits(snapshot, placement, Some(time), room)?))
        };
        if from == Time::NEVER {
            return None;
        }
        if placement.spans_nodes() {
            let times: BTreeSet<Time> =
                (0..snapshot.nodes.len()).flat_map(|at| openings(at, i64::MIN)).collect();
            return times.into_iter().find_map(node_fits_at);
        }
        let mut earliest = Time::NEVER;
        let nodes = snapshot.nodes.iter().enumerate();
        for (at, node) in nodes.filter(|(_, node)| placement.fits_in(node, &node.capacity)) {
            let fits = |&time: &Time| {
                let room = &self.room(at, time, length);
                let offer = Offer { room, taken: None, start: Some(time), ..snapshot.offer(at) };
                placement.try_fit(offer).is_some()
            };
            let mut sooner = openings(at, least_cpus(node)).take_while(move |&at| at < earliest);
            earliest = sooner.find(fits).unwrap_or(earliest);
        }
        Some(earliest).filter(|&time| time < Time::NEVER).and_then(node_fits_at)
    }

    /// A reservation with no known start: the room that each node will have, and where the job goes.
    fn eventually(
        &self,
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        submit: Time,
    ) -> Option<(Start, Vec<Amounts>, Vec<NodeFit>)> {
        let fits_in =
            |rooms: &[Amounts]| best_node_fits(snapshot, placement, None, |at| rooms[at].clone());
        let mut rooms: Vec<Amounts> = snapshot.nodes.iter().map(|n| n.capacity.clone()).collect();
        let mut overtakers = Vec::new();
        for (node, room) in rooms.iter_mut().enumerate() {
            for held in snapshot.holdings(node) {
                if held.backfilled && held.start >= submit && held.end - held.start > self.short_job
                {
                    *room -= &held.take;
                    overtakers.push((node, held));
                }
            }
        }
        // The job starts beside the one before it if it can, and otherwise after that one has
        // ended.
        if let Some(before) = self.reservations.iter().rfind(|held| held.start == Start::Unknown) {
            let mut beside = before.rooms.clone();
            for (node, fit) in &before.node_fits {
                beside[*node] -= &fit.take;
            }
            if let Some(node_fits) = fits_in(&beside) {
                return Some((Start::Unknown, beside, node_fits));
            }
        }
        // Jobs may have overtaken this job before it came to the front. It waits for the oldest of
        // those.
        overtakers.sort_by_key(|(_, held)| core::cmp::Reverse((held.start, held.job)));
        loop {
            if let Some(node_fits) = fits_in(&rooms) {
                return Some((Start::Unknown, rooms, node_fits));
            }
            let (node, held) = overtakers.pop()?;
            rooms[node] += &held.take;
        }
    }
}

impl Reservation<'_> {
    fn on(&self, node: usize) -> Option<&Amounts> {
        self.node_fits.iter().find(|(at, _)| *at == node).map(|(_, fit)| &fit.take)
    }
}

/// The best nodes for the job, given the room on each. With a `start`, owners are taken to use as
/// much of their shares as they do now, and otherwise none.
pub(crate) fn best_node_fits(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    start: Option<Time>,
    room_on: impl Fn(usize) -> Amounts,
) -> Option<Vec<NodeFit>> {
    let best = |part: &PlacementRequest| {
        let fits = snapshot.nodes.iter().enumerate().filter_map(|(at, node)| {
            let room = room_on(at);
            let idle = Offer::idle(node, start.unwrap_or(Time::NEVER));
            let unused = if start.is_some() { snapshot.offer(at).unused } else { idle.unused };
            let offer = Offer { room: &room, unused, ..idle };
            let fit = part.try_fit(offer)?;
            Some((part.score(snapshot.nodes, offer, &fit), at, fit))
        });
        fits.min_by_key(|&(score, at, _)| (score, at)).map(|(_, at, fit)| (at, fit)).ok_or(())
    };
    placement.gather(snapshot.nodes, best).ok()
}

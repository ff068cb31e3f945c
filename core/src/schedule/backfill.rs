//! Reservations: the capacity that waiting jobs keep from later ones. They are made afresh in each
//! pass, by node and class of card.
//!
//! A reservation has a start if the time limits of running jobs give it one, and then no job passes
//! it that could delay that start. If they do not, it is kept from every job but those with a short
//! limit, and under `predict` those that are [likely](super::likely) to end in time. Without
//! predictions it counts on all running jobs ending, except the long ones that passed it: were it to
//! count on those too, each pass would find room for another.

use super::fit::{Fit, Offer, PlacementRequest};
use super::likely::{self, Window};
use super::limit_reservations::Needs;
use super::predict::Length;
use super::snapshot::PassSnapshot;
use super::timeline::Timeline;
use super::turns::Waiter;
use crate::cluster::amounts::{Amounts, CPUS};
use crate::cluster::{Holding, Node};
use crate::job::JobId;
use crate::prelude::*;
use crate::units::{Span, Time};

/// May give a running job an earlier end than its own.
pub(super) type Sooner<'s> = &'s dyn Fn(&Node, &Holding) -> Time;

pub(crate) struct Plan<'a> {
    now: Time,
    short_job: Span,
    /// By node: what is free after running jobs and the reservations that have a start.
    timelines: Vec<Timeline>,
    reservations: Vec<Reservation<'a>>,
}

struct Reservation<'a> {
    id: JobId,
    want: PlacementRequest<'a>,
    start: Start,
    /// Unless the start is known: by node, what will be free once the jobs that it waits for have
    /// ended.
    rooms: Vec<Amounts>,
    /// One for each of its nodes.
    pins: Vec<Pin>,
}

/// When a waiting job needs what it has reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// Going by time limits.
    At(Time),
    Predicted(Window),
    Unknown,
}

/// Where a reservation lies on one node.
pub(crate) type Pin = (usize, Fit);

/// A reservation, for those who only look.
pub(crate) struct Reserved {
    pub job: JobId,
    pub node: usize,
    pub take: Amounts,
    /// Empty unless its very cards are settled.
    pub cards: Vec<usize>,
    pub start: Start,
}

impl Start {
    pub fn time(self) -> Option<Time> {
        if let Start::At(at) = self { Some(at) } else { None }
    }

    /// Whether a job that starts `delay` after `now` counts as ending in time.
    pub(super) fn lets_pass(self, now: Time, delay: Span, length: Length, short_job: Span) -> bool {
        let is_short = length.limit.is_some_and(|limit| limit <= short_job);
        match self {
            Start::At(at) => (now + delay).after_limit(length.limit) <= at,
            Start::Predicted(window) => {
                is_short || delay.0.saturating_add(length.likely.0) <= window.longest().0
            }
            Start::Unknown => is_short,
        }
    }
}

impl<'a> Plan<'a> {
    pub fn new(board: &PassSnapshot, sooner: Sooner) -> Plan<'a> {
        let timeline = |at: usize| {
            let end = |held: &Holding| board.end_of(held).min(sooner(&board.nodes[at], held));
            board.timeline(at, end, |spec| spec.request.time_limit)
        };
        Plan {
            now: board.now,
            short_job: board.config.scheduler.short_job,
            timelines: (0..board.nodes.len()).map(timeline).collect(),
            reservations: Vec::new(),
        }
    }

    /// Reserves at the earliest time that earlier reservations allow.
    pub(super) fn reserve(&mut self, board: &PassSnapshot, waiter: &Waiter<'a>, sooner: Sooner) {
        let (want, needs) = (&waiter.want, Needs::of(board, waiter));
        let length = board.length(want.spec);
        let known =
            self.earliest(board, want, length, needs.met_at(board, |held| board.end_of(held)));
        let found = match known {
            Some((at, pins)) => Some((Start::At(at), Vec::new(), pins)),
            None if board.predictor.is_some() => {
                let cap = |node: usize, room: &mut Amounts| self.cap(room, node, self.now, length);
                likely::reserve(board, waiter, &needs, sooner, cap)
                    .map(|(window, rooms, pins)| (Start::Predicted(window), rooms, pins))
            }
            None => self
                .eventually(board, want, waiter.job.placed)
                .map(|(rooms, pins)| (Start::Unknown, rooms, pins)),
        };
        let Some((start, rooms, pins)) = found else { return };
        if let Start::At(at) = start {
            for (node, fit) in &pins {
                self.timelines[*node].hold(at, at.after_limit(length.limit), &fit.take);
            }
        }
        self.reservations.push(Reservation {
            id: waiter.id,
            want: want.clone(),
            start,
            rooms,
            pins,
        });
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
                && !held.start.lets_pass(self.now, start - self.now, length, self.short_job)
        })
    }

    /// Where else a lone reservation could lie, with the same start, if `take` went for good. A
    /// predicted start is too unsure to give up a node for.
    pub fn repin(&self, board: &PassSnapshot, node: usize, take: &Amounts) -> Option<Vec<Pin>> {
        let [reservation @ Reservation { want, start, rooms, .. }] = &self.reservations[..] else {
            return None;
        };
        if let Start::Predicted(_) = start {
            return None;
        }
        best_pins(board, want, start.time(), |other| {
            let mut room = match start {
                Start::At(at) => self.room(other, *at, Length::of_limit(want.request().time_limit)),
                _ => rooms[other].clone(),
            };
            if let (Start::At(_), Some(own)) = (start, reservation.on(other)) {
                room += own;
            }
            if other == node { room.less(take) } else { room }
        })
    }

    /// False only if [`Plan::repin`] could make no more room on the node than [`Plan::room`] gives.
    pub fn might_make_way(&self, board: &PassSnapshot, node: usize) -> bool {
        let ([reservation], site) = (&self.reservations[..], &board.nodes[node]) else {
            return false;
        };
        let has_choices = site.first_of_each_class.len() > 1
            || reservation.want.request().share
            || reservation.want.spans_nodes();
        has_choices
            || reservation.on(node).is_none()
            || !board.claims.is_empty()
            || self.repin(board, node, &site.installed).is_some()
    }

    /// Books a job that starts now, and moves the lone reservation to where [`Plan::repin`] said.
    pub fn start(
        &mut self,
        board: &PassSnapshot,
        node: usize,
        held: &Holding,
        moved: Option<Vec<Pin>>,
    ) {
        self.timelines[node].hold(self.now, held.end, &held.take);
        for Reservation { start, rooms, .. } in &mut self.reservations {
            if let Some(room) = rooms.get_mut(node)
                && !start.lets_pass(self.now, Span::ZERO, board.length(&held.spec), self.short_job)
            {
                *room -= &held.take;
            }
        }
        if let (Some(new), [reservation]) = (moved, &mut self.reservations[..]) {
            if let Start::At(at) = reservation.start {
                let end = at.after_limit(reservation.want.request().time_limit);
                for (node, old) in &reservation.pins {
                    self.timelines[*node].release(at, end, &old.take);
                }
                for (node, new) in &new {
                    self.timelines[*node].hold(at, end, &new.take);
                }
            }
            reservation.pins = new;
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
        own.flat_map(|held| &held.pins).map(|&(node, _)| node)
    }

    pub fn reserved(&self) -> Vec<Reserved> {
        let each = self.reservations.iter().flat_map(|Reservation { id, start, pins, .. }| {
            pins.iter().map(|(node, fit)| Reserved {
                job: *id,
                node: *node,
                take: fit.take.clone(),
                cards: Vec::new(),
                start: *start,
            })
        });
        each.collect()
    }

    /// The first start from `from` on that time limits guarantee.
    fn earliest(
        &self,
        board: &PassSnapshot,
        want: &PlacementRequest,
        length: Length,
        from: Time,
    ) -> Option<(Time, Vec<Pin>)> {
        let openings = |at: usize, cpus: i64| {
            let steps = self.timelines[at].steps().filter(move |(_, free)| free[CPUS] >= cpus);
            steps.filter_map(move |(time, _)| {
                board.nodes[at].next_opening(want.spec, time.max(from))
            })
        };
        // The step in which a closed node opens may have more than that in which it is found closed.
        let least_cpus = |node: &Node| match node.windows.is_empty() && node.desk.is_none() {
            true => want.request().cpus.into(),
            false => i64::MIN,
        };
        let pins_at = |time: Time| {
            Some((time, best_pins(board, want, Some(time), |node| self.room(node, time, length))?))
        };
        if from == Time::NEVER {
            return None;
        }
        if want.spans_nodes() {
            let times: BTreeSet<Time> =
                (0..board.nodes.len()).flat_map(|at| openings(at, i64::MIN)).collect();
            return times.into_iter().find_map(pins_at);
        }
        let mut earliest = Time::NEVER;
        for (at, node) in
            board.nodes.iter().enumerate().filter(|(_, node)| want.fits_in(node, &node.capacity))
        {
            let fits = |&time: &Time| {
                want.try_fit(Offer {
                    room: &self.room(at, time, length),
                    taken: None,
                    start: Some(time),
                    ..board.offer(at)
                })
                .is_some()
            };
            earliest = openings(at, least_cpus(node))
                .take_while(|&time| time < earliest)
                .find(fits)
                .unwrap_or(earliest);
        }
        Some(earliest).filter(|&time| time < Time::NEVER).and_then(pins_at)
    }

    fn eventually(
        &self,
        board: &PassSnapshot,
        want: &PlacementRequest,
        submit: Time,
    ) -> Option<(Vec<Amounts>, Vec<Pin>)> {
        let mut rooms: Vec<Amounts> = board.nodes.iter().map(|n| n.capacity.clone()).collect();
        let mut passers = Vec::new();
        for (node, room) in rooms.iter_mut().enumerate() {
            for held in board.holdings(node) {
                if held.backfilled && held.start >= submit && held.end - held.start > self.short_job
                {
                    *room -= &held.take;
                    passers.push((node, held));
                }
            }
        }
        // It starts beside the job before it if it can, and otherwise after that one has ended.
        if let Some(before) = self.reservations.iter().rfind(|held| held.start == Start::Unknown) {
            let mut beside = before.rooms.clone();
            for (node, fit) in &before.pins {
                beside[*node] -= &fit.take;
            }
            if let Some(pins) = best_pins(board, want, None, |node| beside[node].clone()) {
                return Some((beside, pins));
            }
        }
        // Jobs may have passed before it came to the front. It waits for the oldest of those.
        passers.sort_by_key(|(_, held)| core::cmp::Reverse((held.start, held.job)));
        loop {
            if let Some(pins) = best_pins(board, want, None, |node| rooms[node].clone()) {
                return Some((rooms, pins));
            }
            let (node, held) = passers.pop()?;
            rooms[node] += &held.take;
        }
    }
}

impl Reservation<'_> {
    fn on(&self, node: usize) -> Option<&Amounts> {
        self.pins.iter().find(|(at, _)| *at == node).map(|(_, fit)| &fit.take)
    }
}

/// With a `start`, owners are taken to use as much of their shares as they do now; else none.
pub(super) fn best_pins(
    board: &PassSnapshot,
    want: &PlacementRequest,
    start: Option<Time>,
    room_on: impl Fn(usize) -> Amounts,
) -> Option<Vec<Pin>> {
    let best = |part: &PlacementRequest| {
        let fits = board.nodes.iter().enumerate().filter_map(|(at, node)| {
            let room = room_on(at);
            let idle = Offer { room: &room, ..Offer::idle(node, start.unwrap_or(Time::NEVER)) };
            let offer = if start.is_some() {
                Offer { unused: board.offer(at).unused, ..idle }
            } else {
                idle
            };
            let fit = part.try_fit(offer)?;
            Some((part.score(board.nodes, offer, &fit), at, fit))
        });
        fits.min_by_key(|&(score, at, _)| (score, at)).map(|(_, at, fit)| (at, fit)).ok_or(())
    };
    want.gather(board.nodes, best).ok()
}

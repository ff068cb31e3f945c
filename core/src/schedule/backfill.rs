//! Reservations: the capacity that waiting jobs keep from later ones. EASY backfill makes one,
//! conservative backfill many. They are made afresh in each pass, by node and class of card.
//!
//! A reservation has a start if the time limits of running jobs give it one. If not, it is kept
//! from every job but short ones. It then counts on all running jobs ending, except the long ones
//! that passed it: were it to count on those too, each pass would find room for another.

use super::board::Board;
use super::fit::{Fit, Offer, Want};
use super::timeline::Timeline;
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node};

use crate::job::JobId;
use crate::prelude::*;
use crate::units::{Span, Time};

pub(crate) struct Plan<'a> {
    now: Time,
    short_job: Span,
    /// By node: what is free after running jobs and the reservations that have a start.
    timelines: Vec<Timeline>,
    reservations: Vec<Reservation<'a>>,
}

struct Reservation<'a> {
    id: JobId,
    want: Want<'a>,
    start: Start,
    pin: Pin,
}

enum Start {
    At(Time),
    /// By node, what will be free once the jobs that it waits for have ended.
    Unknown(Vec<Amounts>),
}

/// Where a reservation lies.
pub(crate) struct Pin {
    node: usize,
    take: Amounts,
}

/// A reservation, for those who only look.
pub(crate) struct Reserved {
    pub job: JobId,
    pub node: usize,
    pub take: Amounts,
    /// Empty unless its very cards are settled.
    pub cards: Vec<usize>,
    pub start: Option<Time>,
}

impl<'a> Plan<'a> {
    /// `sooner` may give a running job an earlier end than its own.
    pub fn new(board: &Board, now: Time, sooner: impl Fn(&Node, &Holding) -> Time) -> Plan<'a> {
        let timeline = |node: usize| {
            // A job that is past its limit is in its grace, and could end at any moment.
            let end = |held: &Holding| {
                board.end_of(held, now).min(sooner(&board.nodes[node], held)).max(now + Span(1))
            };
            let ends = board.holdings(node).map(|held| (end(held), &held.take));
            let mut timeline = Timeline::new(now, board.offer(node).room, ends.collect());
            for claim in board.claims_on(node) {
                let ready = board
                    .holdings(node)
                    .filter(|held| board.is_leaving(held))
                    .map(end)
                    .max()
                    .unwrap_or(now);
                timeline.release(ready, Time::NEVER, &claim.withheld);
                timeline.hold(
                    ready,
                    ready.after_limit(claim.holding.spec.request.time_limit),
                    &claim.holding.take,
                );
            }
            timeline
        };
        let timelines = (0..board.nodes.len()).map(timeline).collect();
        Plan {
            now,
            short_job: board.config.scheduler.short_job,
            timelines,
            reservations: Vec::new(),
        }
    }

    /// Reserves at the earliest time that earlier reservations allow.
    pub fn reserve(&mut self, board: &Board, id: JobId, submit: Time, want: Want<'a>) {
        let found = self.earliest(board, &want).or_else(|| self.eventually(board, &want, submit));
        if let Some((start, pin)) = found {
            if let Start::At(at) = start {
                self.timelines[pin.node].hold(
                    at,
                    at.after_limit(want.request().time_limit),
                    &pin.take,
                );
            }
            self.reservations.push(Reservation { id, want, start, pin });
        }
    }

    /// What a job may take of a node from `start` on without touching any reservation.
    pub fn room(&self, node: usize, start: Time, limit: Option<Span>) -> Amounts {
        self.room_on(&self.timelines[node], node, start, limit)
    }

    /// As [`Plan::room`], if these running jobs were gone by `start`.
    pub fn room_without<'h>(
        &self,
        node: usize,
        gone: impl Iterator<Item = &'h Holding>,
        start: Time,
        limit: Option<Span>,
    ) -> Amounts {
        let mut timeline = self.timelines[node].clone();
        gone.filter(|held| held.end > start)
            .for_each(|held| timeline.release(start, held.end, &held.take));
        self.room_on(&timeline, node, start, limit)
    }

    fn room_on(
        &self,
        timeline: &Timeline,
        node: usize,
        start: Time,
        limit: Option<Span>,
    ) -> Amounts {
        let end = start.after_limit(limit);
        let mut room = timeline.least(start, end);
        if self.is_long(start, end) {
            for reservation in self.reservations.iter().filter(|held| held.pin.node == node) {
                if let Start::Unknown(eventual) = &reservation.start {
                    room.cap(&eventual[node].less(&reservation.pin.take).0);
                }
            }
        }
        room
    }

    /// Where else a lone reservation could lie, with the same start, if `take` went for good.
    pub fn repin(&self, board: &Board, node: usize, take: &Amounts) -> Option<Pin> {
        let [Reservation { want, start, pin, .. }] = &self.reservations[..] else { return None };
        best_pin(board, want, matches!(start, Start::At(_)), |other| {
            let mut room = match start {
                Start::At(at) => self.room(other, *at, want.request().time_limit),
                Start::Unknown(eventual) => eventual[other].clone(),
            };
            if other == pin.node && matches!(start, Start::At(_)) {
                room += &pin.take;
            }
            if other == node { room.less(take) } else { room }
        })
    }

    /// Books a job that starts now, and moves the lone reservation to where [`Plan::repin`] said.
    pub fn start(&mut self, node: usize, holding: &Holding, moved: Option<Pin>) {
        self.timelines[node].hold(self.now, holding.end, &holding.take);
        let long = self.is_long(holding.start, holding.end);
        for reservation in &mut self.reservations {
            if let (Start::Unknown(eventual), true) = (&mut reservation.start, long) {
                eventual[node] -= &holding.take;
            }
        }
        if let (Some(new), [reservation]) = (moved, &mut self.reservations[..]) {
            if let Start::At(at) = reservation.start {
                let (old, end) =
                    (&reservation.pin, at.after_limit(reservation.want.request().time_limit));
                self.timelines[old.node].release(at, end, &old.take);
                self.timelines[new.node].hold(at, end, &new.take);
            }
            reservation.pin = new;
        }
    }

    /// The first job whose reservation a start on this node would run into, and its start.
    pub fn first_in_the_way(&self, node: usize, limit: Option<Span>) -> Option<(JobId, Time)> {
        let end = self.now.after_limit(limit);
        self.reservations.iter().filter(|held| held.pin.node == node).find_map(|held| {
            match held.start {
                Start::At(at) => (at < end).then_some((held.id, at)),
                Start::Unknown(_) => self.is_long(self.now, end).then_some((held.id, Time::NEVER)),
            }
        })
    }

    pub fn reserved(&self) -> Vec<Reserved> {
        let reserved = |Reservation { id, start, pin, .. }: &Reservation| Reserved {
            job: *id,
            node: pin.node,
            take: pin.take.clone(),
            cards: Vec::new(),
            start: if let Start::At(at) = start { Some(*at) } else { None },
        };
        self.reservations.iter().map(reserved).collect()
    }

    fn is_long(&self, start: Time, end: Time) -> bool {
        end - start > self.short_job
    }

    fn earliest(&self, board: &Board, want: &Want) -> Option<(Start, Pin)> {
        let (mut earliest, limit) = (Time::NEVER, want.request().time_limit);
        for (at, node) in board.nodes.iter().enumerate() {
            let fits =
                |room: &Amounts| want.fit(Offer { room, taken: None, ..board.offer(at) }).is_ok();
            if want.fits_in(node, &node.capacity) {
                let mut times = self.timelines[at].times().iter().take_while(|&&t| t < earliest);
                earliest = times
                    .find(|&&time| fits(&self.room(at, time, limit)))
                    .copied()
                    .unwrap_or(earliest);
            }
        }
        let room = |node: usize| self.room(node, earliest, limit);
        let pin = (earliest < Time::NEVER).then(|| best_pin(board, want, true, room))??;
        Some((Start::At(earliest), pin))
    }

    fn eventually(&self, board: &Board, want: &Want, submit: Time) -> Option<(Start, Pin)> {
        let mut rooms: Vec<Amounts> = board.nodes.iter().map(|n| n.capacity.clone()).collect();
        let mut passers = Vec::new();
        for (node, room) in rooms.iter_mut().enumerate() {
            for held in board.holdings(node) {
                if held.backfilled && held.start >= submit && self.is_long(held.start, held.end) {
                    *room -= &held.take;
                    passers.push((node, held));
                }
            }
        }
        // It starts beside the job before it if it can, and otherwise after that one has ended.
        if let Some(Reservation { start: Start::Unknown(before), pin, .. }) =
            self.reservations.iter().rfind(|held| matches!(held.start, Start::Unknown(_)))
        {
            let mut beside = before.clone();
            beside[pin.node] -= &pin.take;
            if let Some(pin) = best_pin(board, want, false, |node| beside[node].clone()) {
                return Some((Start::Unknown(beside), pin));
            }
        }
        // Jobs may have passed before it came to the front. It waits for the oldest of those.
        passers.sort_by_key(|(_, held)| core::cmp::Reverse((held.start, held.job)));
        loop {
            if let Some(pin) = best_pin(board, want, false, |node| rooms[node].clone()) {
                return Some((Start::Unknown(rooms), pin));
            }
            let (node, held) = passers.pop()?;
            rooms[node] += &held.take;
        }
    }
}

/// With `as_now`, owners are taken to use as much of their shares as they do now; else none.
fn best_pin(
    board: &Board,
    want: &Want,
    as_now: bool,
    room_on: impl Fn(usize) -> Amounts,
) -> Option<Pin> {
    let fits = board.nodes.iter().enumerate().filter_map(|(at, node)| {
        let room = room_on(at);
        let idle = Offer::later(node, &room);
        let offer = if as_now { Offer { unused: board.offer(at).unused, ..idle } } else { idle };
        let fit = want.fit(offer).ok()?;
        Some((want.score(offer, &fit), at, fit))
    });
    let (_, node, Fit { take, .. }) = fits.min_by_key(|&(score, at, _)| (score, at))?;
    Some(Pin { node, take })
}

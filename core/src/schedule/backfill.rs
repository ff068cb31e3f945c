//! Reservations: the capacity that waiting jobs keep from later ones. EASY backfill makes one,
//! conservative backfill many. They are made afresh in each pass, by node and class of card.
//!
//! A reservation has a start if the time limits of running jobs give it one. If not, it is kept
//! from every job but short ones. It then counts on all running jobs ending, except the long ones
//! that passed it: were it to count on those too, each pass would find room for another.

use super::board::Board;
use super::fit::{Fit, Offer, Want};
use super::timeline::Timeline;
use crate::cluster::amounts::{Amounts, CPUS};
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
    /// One for each of its nodes.
    pins: Vec<Pin>,
}

enum Start {
    At(Time),
    /// By node, what will be free once the jobs that it waits for have ended.
    Unknown(Vec<Amounts>),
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
        if let Some((start, pins)) = found {
            if let Start::At(at) = start {
                let end = at.after_limit(want.request().time_limit);
                pins.iter().for_each(|(node, fit)| self.timelines[*node].hold(at, end, &fit.take));
            }
            self.reservations.push(Reservation { id, want, start, pins });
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
            for reservation in &self.reservations {
                if let (Start::Unknown(eventual), Some(take)) =
                    (&reservation.start, reservation.on(node))
                {
                    room.cap(&eventual[node].less(take).0);
                }
            }
        }
        room
    }

    /// Where else a lone reservation could lie, with the same start, if `take` went for good.
    pub fn repin(&self, board: &Board, node: usize, take: &Amounts) -> Option<Vec<Pin>> {
        let [reservation @ Reservation { want, start, .. }] = &self.reservations[..] else {
            return None;
        };
        best_pins(board, want, start.time(), |other| {
            let mut room = match start {
                Start::At(at) => self.room(other, *at, want.request().time_limit),
                Start::Unknown(eventual) => eventual[other].clone(),
            };
            if let (Start::At(_), Some(own)) = (start, reservation.on(other)) {
                room += own;
            }
            if other == node { room.less(take) } else { room }
        })
    }

    /// False only if [`Plan::repin`] could make no more room on the node than [`Plan::room`] gives.
    pub fn might_make_way(&self, board: &Board, node: usize) -> bool {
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
    pub fn start(&mut self, node: usize, holding: &Holding, moved: Option<Vec<Pin>>) {
        self.timelines[node].hold(self.now, holding.end, &holding.take);
        let long = self.is_long(holding.start, holding.end);
        for reservation in &mut self.reservations {
            if let (Start::Unknown(eventual), true) = (&mut reservation.start, long) {
                eventual[node] -= &holding.take;
            }
        }
        if let (Some(new), [reservation]) = (moved, &mut self.reservations[..]) {
            if let Start::At(at) = reservation.start {
                let end = at.after_limit(reservation.want.request().time_limit);
                reservation
                    .pins
                    .iter()
                    .for_each(|(node, old)| self.timelines[*node].release(at, end, &old.take));
                new.iter().for_each(|(node, new)| self.timelines[*node].hold(at, end, &new.take));
            }
            reservation.pins = new;
        }
    }

    /// The first job whose reservation a start on this node would run into, and its start.
    pub fn first_in_the_way(&self, node: usize, limit: Option<Span>) -> Option<(JobId, Time)> {
        let end = self.now.after_limit(limit);
        self.reservations.iter().filter(|held| held.on(node).is_some()).find_map(|held| match held
            .start
        {
            Start::At(at) => (at < end).then_some((held.id, at)),
            Start::Unknown(_) => self.is_long(self.now, end).then_some((held.id, Time::NEVER)),
        })
    }

    pub fn reserved(&self) -> Vec<Reserved> {
        let each = self.reservations.iter().flat_map(|Reservation { id, start, pins, .. }| {
            pins.iter().map(|(node, fit)| Reserved {
                job: *id,
                node: *node,
                take: fit.take.clone(),
                cards: Vec::new(),
                start: start.time(),
            })
        });
        each.collect()
    }

    fn is_long(&self, start: Time, end: Time) -> bool {
        end - start > self.short_job
    }

    fn earliest(&self, board: &Board, want: &Want) -> Option<(Start, Vec<Pin>)> {
        let limit = want.request().time_limit;
        let openings = |at: usize, cpus: i64| {
            let steps = self.timelines[at].steps().filter(move |(_, free)| free[CPUS] >= cpus);
            steps.filter_map(move |(time, _)| board.nodes[at].next_opening(want.spec, time))
        };
        // The step in which a closed node opens may have more than that in which it is found closed.
        let least_cpus = |node: &Node| match node.windows.is_empty() && node.desk.is_none() {
            true => want.request().cpus.into(),
            false => i64::MIN,
        };
        let pins_at = |time: Time| {
            Some((
                Start::At(time),
                best_pins(board, want, Some(time), |node| self.room(node, time, limit))?,
            ))
        };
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
                want.fit(Offer {
                    room: &self.room(at, time, limit),
                    taken: None,
                    start: Some(time),
                    ..board.offer(at)
                })
                .is_ok()
            };
            earliest = openings(at, least_cpus(node))
                .take_while(|&time| time < earliest)
                .find(fits)
                .unwrap_or(earliest);
        }
        Some(earliest).filter(|&time| time < Time::NEVER).and_then(pins_at)
    }

    fn eventually(&self, board: &Board, want: &Want, submit: Time) -> Option<(Start, Vec<Pin>)> {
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
        if let Some(Reservation { start: Start::Unknown(before), pins, .. }) =
            self.reservations.iter().rfind(|held| matches!(held.start, Start::Unknown(_)))
        {
            let mut beside = before.clone();
            pins.iter().for_each(|(node, fit)| beside[*node] -= &fit.take);
            if let Some(pins) = best_pins(board, want, None, |node| beside[node].clone()) {
                return Some((Start::Unknown(beside), pins));
            }
        }
        // Jobs may have passed before it came to the front. It waits for the oldest of those.
        passers.sort_by_key(|(_, held)| core::cmp::Reverse((held.start, held.job)));
        loop {
            if let Some(pins) = best_pins(board, want, None, |node| rooms[node].clone()) {
                return Some((Start::Unknown(rooms), pins));
            }
            let (node, held) = passers.pop()?;
            rooms[node] += &held.take;
        }
    }
}

impl Start {
    fn time(&self) -> Option<Time> {
        if let Start::At(at) = self { Some(*at) } else { None }
    }
}

impl Reservation<'_> {
    fn on(&self, node: usize) -> Option<&Amounts> {
        self.pins.iter().find(|(at, _)| *at == node).map(|(_, fit)| &fit.take)
    }
}

/// With a `start`, owners are taken to use as much of their shares as they do now; else none.
fn best_pins(
    board: &Board,
    want: &Want,
    start: Option<Time>,
    room_on: impl Fn(usize) -> Amounts,
) -> Option<Vec<Pin>> {
    let best = |part: &Want| {
        let fits = board.nodes.iter().enumerate().filter_map(|(at, node)| {
            let room = room_on(at);
            let idle = Offer { room: &room, ..Offer::idle(node, start.unwrap_or(Time::NEVER)) };
            let offer = if start.is_some() {
                Offer { unused: board.offer(at).unused, ..idle }
            } else {
                idle
            };
            let fit = part.fit(offer).ok()?;
            Some((part.score(board.nodes, offer, &fit), at, fit))
        });
        fits.min_by_key(|&(score, at, _)| (score, at)).map(|(_, at, fit)| (at, fit)).ok_or(())
    };
    want.gather(board.nodes, best).ok()
}

//! Under `predict`, a waiting job also reserves what it needs of the limits on it. Otherwise small
//! jobs under one cap would keep a large one out for as long as they came.

use super::backfill::Start;
use super::fit::Fit;
use super::likely::Window;
use super::limits::{counts_against, share_of};
use super::order::Turn;
use super::parts::Seat;
use super::predict::Length;
use super::snapshot::PassSnapshot;
use super::turns::Waiter;
use super::{Decision, Pass, Wait};
use crate::cluster::Holding;
use crate::config::Limit;
use crate::job::Spec;
use crate::prelude::*;
use crate::units::{Span, Time};

/// What a waiting job needs of the limits that it shares with other jobs.
pub(super) struct Needs<'a> {
    spec: &'a Spec,
    /// Each limit, and how much of it other jobs may be using when this one starts.
    others_may_use: Vec<(usize, u64)>,
}

impl<'a> Needs<'a> {
    pub fn of(board: &PassSnapshot, Waiter { want, .. }: &Waiter<'a>) -> Needs<'a> {
        let limits = board.config.limits_on(want.spec, want.partition);
        let shared = limits.filter(|&(limit, _)| {
            board.predictor.is_some()
                && counts_against(&board.config.limits[limit], want.spec, want.spec)
        });
        let others_may_use = shared.filter_map(|(limit, max)| {
            let asked = want.least_use(&board.config.limits[limit], board.nodes);
            Some((limit, max.checked_sub(asked).filter(|_| asked > 0)?))
        });
        Needs { spec: want.spec, others_may_use: others_may_use.collect() }
    }

    /// When every limit has room, if running jobs end as `end` says.
    pub fn met_at(&self, board: &PassSnapshot, end: impl Fn(&Holding) -> Time) -> Time {
        let each = self.others_may_use.iter().filter_map(|&(limit, most)| {
            let mut ends: Vec<(Time, u64)> =
                self.users(board, limit).map(|(held, used)| (end(held), used)).collect();
            ends.sort_unstable();
            let mut staying: u64 = 0;
            ends.into_iter().rev().find_map(|(end, used)| {
                staying = staying.saturating_add(used);
                (staying > most).then_some(end)
            })
        });
        each.fold(board.now, Time::max)
    }

    /// The jobs that use some of a limit, and how much.
    fn users<'b>(
        &self,
        board: &'b PassSnapshot,
        limit: usize,
    ) -> impl Iterator<Item = (&'b Holding, u64)> {
        let all =
            (0..board.nodes.len()).flat_map(|at| board.all_on(at).map(move |held| (at, held)));
        all.map(move |(at, held)| (held, self.share(board, limit, at, held)))
            .filter(|&(_, used)| used > 0)
    }

    fn share(&self, board: &PassSnapshot, limit: usize, at: usize, held: &Holding) -> u64 {
        let limit = &board.config.limits[limit];
        let is_counted = counts_against(limit, &held.spec, self.spec);
        if is_counted { share_of(board.config, limit, &board.nodes[at], held) } else { 0 }
    }

    /// When its limits have room, unless they have now.
    fn start(&self, board: &PassSnapshot, since: Time) -> Option<Start> {
        match self.met_at(board, |held| board.end_of(held)) {
            Time::NEVER => Some(Start::Predicted(self.window(board, since))),
            at => (at > board.now).then_some(Start::At(at)),
        }
    }

    fn window(&self, board: &PassSnapshot, since: Time) -> Window {
        Window {
            likely: self.met_at(board, |held| board.likely_end(held)) - board.now,
            trusted: self.met_at(board, |held| board.trusted_end(held, since)) - board.now,
        }
    }

    /// `easy` promises nothing under a limit, so a job may pass on a prediction even if the start is
    /// known. Otherwise one long time limit would shut a user out of an idle lab.
    fn lets_pass(
        &self,
        board: &PassSnapshot,
        length: Length,
        (start, since): (Start, Time),
    ) -> bool {
        let short_job = board.config.scheduler.short_job;
        let passes = |start: Start| start.lets_pass(board.now, Span::ZERO, length, short_job);
        let Start::At(at) = start else { return passes(start) };
        let waits_for_nodes = at > self.met_at(board, |held| board.end_of(held));
        let window = match waits_for_nodes {
            true => Window { likely: at - board.now, trusted: at - board.now },
            false => self.window(board, since),
        };
        passes(start) || (length.limit.is_none() && passes(Start::Predicted(window)))
    }

    /// The first limit of which a job with these parts would leave too little at `start`.
    fn spoiled_by(
        &self,
        board: &PassSnapshot,
        parts: &[(usize, Holding)],
        (start, since): (Start, Time),
    ) -> Option<usize> {
        if self.lets_pass(board, board.length(&parts[0].1.spec), (start, since)) {
            return None;
        }
        let stays = |held: &Holding| match start {
            Start::At(at) => board.end_of(held) > at,
            Start::Predicted(window) => {
                !window.is_gone(held, board.likely_end(held) - board.now, since)
            }
            Start::Unknown => true,
        };
        let spoiled = self.others_may_use.iter().find(|&&(limit, most)| {
            let taken: u64 =
                parts.iter().map(|(at, held)| self.share(board, limit, *at, held)).sum();
            let staying = self.users(board, limit).filter(|(held, _)| stays(held));
            taken > 0 && staying.map(|(_, used)| used).fold(taken, u64::saturating_add) > most
        });
        spoiled.map(|&(limit, _)| limit)
    }
}

impl<'a> Pass<'a> {
    /// Why the decision must not be carried out, if an earlier job has reserved a limit that it uses.
    /// That is a job with a reservation of nodes, or one for which the limit has no room now.
    pub(super) fn objection(&mut self, turn: Turn<'a>, decision: &Decision<'a>) -> Option<Wait> {
        if self.board.predictor.is_none() || self.state.config.limits.is_empty() {
            return None;
        }
        let Decision { want, parts } = decision;
        let held = |(rank, (at, fit)): (usize, (usize, &Fit))| {
            (at, self.holding(turn.id(), rank, want, fit.clone()))
        };
        let parts: Vec<(usize, Holding)> =
            parts.iter().map(Seat::seat).enumerate().map(held).collect();
        let config = &self.state.config;
        let shared: Vec<&Limit> =
            config.limits_on(want.spec, want.partition).map(|(at, _)| &config.limits[at]).collect();
        let is_rival =
            |other: &Spec| shared.iter().any(|limit| counts_against(limit, want.spec, other));
        let object = |board: &PassSnapshot, waiter: &Waiter, start: Option<Start>| {
            let needs = Needs::of(board, waiter);
            let start = start.or_else(|| needs.start(board, waiter.since))?;
            let limit = needs.spoiled_by(board, &parts, (start, waiter.since))?;
            Some(Wait::LimitReserved { behind: waiter.id, start, limit })
        };
        let on_nodes: Vec<Waiter> =
            self.waiters.all().filter(|one| is_rival(&one.job.spec)).cloned().collect();
        for waiter in &on_nodes {
            let start = self.waiters.start_of(&self.board, waiter.id);
            if let Some(wait) = object(&self.board, waiter, start) {
                return Some(wait);
            }
        }
        let mut others = self.line.ahead_of(turn, is_rival).filter(|job| {
            on_nodes.iter().all(|waiter| waiter.id != job.id) && self.gate(job, 0).is_ok()
        });
        others.find_map(|job| {
            object(&self.board, &Waiter::new(job.id, job, self.want_alone(job)?, job.placed), None)
        })
    }
}

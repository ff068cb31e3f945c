//! When time alone may next change a decision.

use super::State;
use crate::cluster::Node;
use crate::config::WEEK;
use crate::schedule::Budgets;
use crate::units::{Span, Time};

const TWO_MONTHS: Span = Span::from_secs(62 * 24 * 3600);

impl State {
    /// When time alone may next change a decision, given that the scheduler last ran at `now`.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let recurring = [
            self.next_desk_opening(now),
            self.next_budget_change(now),
            self.diary.next_edge(),
            self.diary.next_news(now),
        ];
        self.next_timeout(now).into_iter().chain(recurring.into_iter().flatten()).min()
    }

    /// As [`State::next_deadline`], for a driver that runs on until nothing more can happen. Desk
    /// hours and weekly bookings never cease, but a week of them in which no job has changed is like
    /// any later one. The same goes for the periods of a budget that an endless job spends.
    pub fn next_fresh_deadline(&self, now: Time) -> Option<Time> {
        let last = || {
            let booked =
                self.config.bookings.iter().filter_map(|one| one.term.last_change(self.zone()));
            self.window_ends().chain(booked).fold(self.counters.last_change, Time::max)
                + WEEK
                + WEEK
        };
        let edge = if self.jobs.queues().count() > 0 { self.diary.next_edge() } else { None };
        let weekly = self.next_desk_opening(now).into_iter().chain(edge).filter(|&at| at <= last());
        let budget = self.next_budget_change(now).filter(|&at| at <= last() + TWO_MONTHS);
        self.next_timeout(now).into_iter().chain(weekly).chain(budget).min()
    }

    fn next_budget_change(&self, now: Time) -> Option<Time> {
        if self.jobs.queues().count() == 0 && self.jobs.claimants().next().is_none() {
            return None;
        }
        Budgets::at(self.inputs(), now).next_change(&self.config)
    }

    fn window_ends(&self) -> impl Iterator<Item = Time> {
        self.jobs.cluster().nodes.iter().flat_map(|node| &node.windows).map(|window| window.until)
    }

    /// All nodes, or none while no job could start on one.
    fn nodes_in_demand(&self) -> &[Node] {
        if self.jobs.queues().count() > 0 { &self.cluster().nodes } else { &[] }
    }

    fn next_desk_opening(&self, now: Time) -> Option<Time> {
        let nodes = self.nodes_in_demand().iter();
        nodes.filter_map(|node| Some(node.desk.as_ref()?.hours.next(now, node.zone)?.1)).min()
    }

    fn next_timeout(&self, now: Time) -> Option<Time> {
        let guests = self.nodes_in_demand().iter().flat_map(|node| {
            node.shares.iter().flat_map(|share| {
                node.holdings.values().map(|held| held.start + share.guest_min_run)
            })
        });
        let kept = self.counters.kept.values().map(|kept| kept.until);
        let timer = self.jobs.next_timer().map(|(at, _)| at);
        let client = self.expected_clients.next_timeout();
        let others = [timer, client, self.next_giving_up(), self.inputs().next_renewal(now)];
        let coming = guests.chain(self.window_ends()).filter(|&at| at > now);
        kept.chain(coming).chain(others.into_iter().flatten()).min()
    }
}

//! When time alone may next change a decision.

use super::State;
use crate::cluster::Node;
use crate::config::WEEK;
use crate::units::Time;

impl State {
    /// When time alone may next change a decision, given that the scheduler last ran at `now`.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        [self.next_timeout(now), self.next_desk_opening(now), self.diary.next_edge()]
            .into_iter()
            .flatten()
            .min()
    }

    /// As [`State::next_deadline`], for a driver that runs on until nothing more can happen. Desk
    /// hours and weekly bookings never cease, but a week of them in which no job has changed is like
    /// any later one.
    pub(crate) fn next_fresh_deadline(&self, now: Time) -> Option<Time> {
        let edge = if self.jobs.queues().count() > 0 { self.diary.next_edge() } else { None };
        let weekly = self.next_desk_opening(now).into_iter().chain(edge).min();
        let is_fresh = |&at: &Time| {
            let booked =
                self.config.bookings.iter().filter_map(|one| one.term.last_change(self.zone()));
            at <= self.window_ends().chain(booked).fold(self.counters.last_change, Time::max)
                + WEEK
                + WEEK
        };
        self.next_timeout(now).into_iter().chain(weekly.filter(is_fresh)).min()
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

//! A real lab as a timeline: what has run, what runs, and what is expected to.

use super::{LiveLab, LiveSource, MIN_REACH};
use crate::cluster::Node;
use crate::forecast::Projection;
use crate::job::{Job, JobId, JobState, StopPurpose};
use crate::message::{cards_of, holders};
use crate::prelude::*;
use crate::sim::timeline::{Timeline, TimelineBooking, TimelineSource};
use crate::state::State;
use crate::units::{Span, Time};
use crate::view::stretches;

/// How far ahead the timeline is drawn. Times in words are not bound by it.
const MAX_AHEAD: Span = Span::from_secs(14 * 24 * 3600);
/// A booking or a node's closure that begins this soon is drawn even if no job reaches it.
const SOON: Span = Span::from_secs(24 * 3600);
const MAX_EXPECTED: usize = 2000;

/// One stretch of a booking. The scheduler forgets a booking's cards at its end, so the server keeps these.
#[derive(Clone, PartialEq)]
pub struct BookedTime {
    pub name: Name,
    pub holders: String,
    /// As `ws1:0`, and all of them in words.
    pub cards: Vec<String>,
    pub cards_text: String,
    pub from: Time,
    pub until: Time,
}

/// A time in which a node takes no jobs, or only one user's.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(super) struct ClosedTime {
    node: Name,
    from: u64,
    until: u64,
    /// As `maintenance` or `ann's desk hours`.
    what: String,
}

/// The bookings that are in force.
pub fn booked_now(state: &State, now: Time) -> Vec<BookedTime> {
    let nodes = &state.cluster().nodes;
    let each = state.cluster().in_force.keys().filter_map(|&nth| {
        let booking = &state.config().bookings[nth];
        let (from, until) = stretches(booking, now, state.zone()).next()?;
        let cards = nodes.iter().flat_map(|node| {
            node.cards_booked_by(nth).map(move |card| node.card_id(&node.cards[card]))
        });
        (from <= now).then(|| BookedTime {
            name: booking.name.clone(),
            holders: holders(booking),
            cards: cards.collect(),
            cards_text: cards_of(nodes, nth),
            from,
            until,
        })
    });
    each.collect()
}

impl LiveLab<'_> {
    pub(super) fn timeline(&self) -> (Timeline, Vec<ClosedTime>) {
        let LiveSource { state, now, ended, colours, .. } = self.source;
        let expected = self.expected_runs();
        let mut jobs: Vec<&Job> = ended.iter().map(|job| &**job).chain(&expected).collect();
        jobs.sort_by_key(|job| job.id);
        let edge = self.edge(&jobs);
        let preemptions = state.running_jobs().filter_map(|job| {
            let stop = job.stop()?;
            let StopPurpose::Preempt { by } = stop.purpose else { return None };
            Some((job.run_id(), (stop.since, by)))
        });
        let source = TimelineSource {
            cluster: state.cluster(),
            config: state.config(),
            zone: state.zone(),
            jobs,
            users: colours.clone(),
            preemptions: &preemptions.collect(),
            origin: self.origin,
            edge,
        };
        let mut timeline = source.timeline(&source.layout(), &[self.origin, edge]);
        self.add_ended_bookings(&mut timeline);
        let closed = state.cluster().nodes.iter().flat_map(|node| {
            closures(node, *now, edge).map(|(from, until, what)| ClosedTime {
                node: node.name.clone(),
                from: self.seconds(from),
                until: self.seconds(until),
                what,
            })
        });
        (timeline, closed.collect())
    }

    fn edge(&self, jobs: &[&Job]) -> Time {
        let (state, now) = (&self.source.state, self.source.now);
        let runs = jobs.iter().flat_map(|job| &job.runs);
        let ends = runs.map(|run| run.end.map_or(run.start, |(end, _)| end));
        let booked = state.config().bookings.iter().flat_map(|booking| {
            booking.term.stretches(now, state.zone()).take_while(|&(from, _)| from < now + SOON)
        });
        let closed = state.cluster().nodes.iter().flat_map(|node| closures(node, now, now + SOON));
        let ends =
            ends.chain(booked.map(|(_, until)| until)).chain(closed.map(|(_, until, _)| until));
        let margin = Span((now - self.origin).0 / 10).max(MIN_REACH);
        (ends.fold(now, Time::max) + margin).min(now + MAX_AHEAD)
    }

    /// The past of a booking is drawn as it was, since the rules may not have had it then.
    fn add_ended_bookings(&self, timeline: &mut Timeline) {
        let now = self.seconds(self.source.now) as f64;
        for booking in &mut timeline.bookings {
            booking.times.retain(|&(_, until)| until > now);
        }
        let signed = |time: Time| time.secs() as f64 - self.origin.secs() as f64;
        for booked in &self.source.ended_bookings {
            let lanes = timeline.lanes.iter().enumerate();
            let lanes = lanes.filter(|(_, lane)| booked.cards.contains(&lane.label));
            timeline.bookings.push(TimelineBooking {
                name: booked.name.clone(),
                holders: booked.holders.clone(),
                cards: booked.cards_text.clone(),
                lanes: lanes.map(|(at, _)| at).collect(),
                every: None,
                times: vec![(signed(booked.from), signed(booked.until))],
            });
        }
    }

    /// The live jobs, with the runs that a forecast gives them.
    fn expected_runs(&self) -> Vec<Job> {
        let (state, now) = (&self.source.state, self.source.now);
        let mut future = Projection::of(state.clone(), now);
        let mut starts: BTreeSet<JobId> = BTreeSet::new();
        while !self.source.is_paused && !future.is_spent() && starts.len() <= MAX_EXPECTED {
            starts.extend(future.decide(self.cx.archive));
            if !future.advance(self.cx.archive, now + MAX_AHEAD) {
                break;
            }
        }
        let ended = future.state.jobs().ended().values().map(|job| &**job);
        let all = ended.chain(future.state.live_jobs()).filter(|job| !job.runs.is_empty());
        let each = all.cloned().filter_map(|mut job| {
            // A run that has yet to end is shown as far as its limit, and its job as it is now.
            let by_limit = job.expected_end(state.config().scheduler.grace);
            let by_limit = (by_limit < Time::NEVER).then_some(by_limit);
            let present = state.live_job(job.id)?;
            let settled = present.runs.iter().filter(|run| run.end.is_some()).count();
            for run in job.runs.iter_mut().skip(settled) {
                run.end =
                    run.end.map(|(end, _)| end).or(by_limit).map(|end| (end, JobState::Running));
            }
            Some(Job { status: present.status.clone(), ..job })
        });
        each.collect()
    }
}

/// The node's maintenance and desk hours that have not ended, and begin before `edge`.
fn closures(node: &Node, now: Time, edge: Time) -> impl Iterator<Item = (Time, Time, String)> {
    let windows =
        node.windows.iter().filter(move |window| window.until > now && window.from < edge);
    let maintenance = windows.map(|window| {
        let colon = if window.reason.is_empty() { "" } else { ": " };
        (window.from, window.until, format!("maintenance{colon}{}", window.reason))
    });
    let desk = node.desk.iter().flat_map(move |desk| {
        let next = move |time| desk.hours.next(time, node.zone);
        let all = core::iter::successors(next(now), move |&(_, until)| next(until));
        let shown = all.take_while(move |&(from, _)| from < edge);
        shown.map(move |(from, until)| (from, until, format!("{}'s desk hours", desk.user)))
    });
    maintenance.chain(desk)
}

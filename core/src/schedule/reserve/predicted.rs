//! A reservation whose start no time limit gives. Under `predict` it is planned on predicted ends,
//! and a job may overtake it if that job is likely to end first.
//!
//! Predictions are often wrong, so a job that overtakes must not open the way for the next. That
//! job is taken to end at any moment until it has run for as long as the waiting job had waited
//! when it was overtaken. So if no job runs for longer than some time, nothing overtakes after
//! twice that time, and the waiting job starts within three times. A job that runs for days lets
//! others overtake throughout.

use super::WaitingJob;
use super::limits::LimitNeeds;
use super::plan::{EarlyEnd, NodeFit, Start, best_node_fits};
use super::timeline::Timeline;
use crate::cluster::Holding;
use crate::cluster::amounts::{Amounts, CPUS};
use crate::prelude::*;
use crate::schedule::{Offer, PassSnapshot, PlacementRequest};
use crate::units::{Span, Time};

/// No job overtakes on a longer prediction. The jobs in a waiting job's way may end at any moment,
/// and it then waits for those that overtook it.
pub(crate) const MAX_OVERTAKING_LENGTH: Span = Span::from_secs(24 * 3600);

/// A reservation moves only if its wait is this many times as long as any job in the way on the other
/// nodes runs in all. It is then behind a job of another kind, and not merely unlucky.
const MOVE_FACTOR: u64 = 2;

/// How far off a predicted start is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PredictedWait {
    pub likely: Span,
    /// The same, leaving out the jobs that have only just overtaken.
    pub trusted: Span,
}

impl PredictedWait {
    /// The longest predicted length that may overtake.
    pub fn longest(self) -> Span {
        self.trusted.min(MAX_OVERTAKING_LENGTH)
    }

    /// Whether a running job counts as gone at the start. A job that is too long to overtake does
    /// not, or each pass would find room for another.
    pub fn is_gone(self, held: &Holding, left: Span, since: Time) -> bool {
        left <= self.trusted && (held.start < since || left <= MAX_OVERTAKING_LENGTH)
    }
}

impl PassSnapshot<'_> {
    /// Whether a job with no limit has run for so long that the first reservation may stand for days.
    /// A second job then reserves too, or small jobs would keep it out for all that time.
    pub fn has_lasting_job(&self) -> bool {
        self.running().any(|held| {
            held.end == Time::NEVER && self.as_of() - held.start >= MAX_OVERTAKING_LENGTH
        })
    }

    /// The predicted end, or now for a job that has only just overtaken one that has waited since
    /// `since`.
    pub fn trusted_end(&self, held: &Holding, since: Time) -> Time {
        let is_trusted = self.as_of() - held.start >= held.start - since;
        if is_trusted { self.likely_end(held) } else { self.now }
    }
}

/// The start, what each node will have free by then, and where the job goes. `cap` lowers a
/// node's room to what earlier reservations leave.
pub(crate) fn reserve(
    snapshot: &PassSnapshot,
    waiter: &WaitingJob,
    needs: &LimitNeeds,
    early_end: EarlyEnd,
    cap: impl Fn(usize, &mut Amounts),
) -> Option<(Start, Vec<Amounts>, Vec<NodeFit>)> {
    let placement = &waiter.placement;
    let since = waiter.since;
    let nodes = 0..snapshot.nodes.len();
    let timeline = |at: usize, end: &dyn Fn(&Holding) -> Time| {
        let end = |held: &Holding| end(held).min(early_end(&snapshot.nodes[at], held));
        (at, snapshot.timeline(at, end, |spec| Some(snapshot.length(spec).likely)))
    };
    let trusted_end = |held: &Holding| snapshot.trusted_end(held, since);
    let likely_from = needs.met_at(snapshot, |held| snapshot.likely_end(held));
    let trusted_from = needs.met_at(snapshot, trusted_end);
    let plan_among = |nodes: &mut dyn Iterator<Item = usize>| {
        let suits =
            |&at: &usize| placement.fit(Offer::idle(&snapshot.nodes[at], Time::NEVER)).is_ok();
        let each = nodes.filter(suits).map(|at| timeline(at, &|held| snapshot.likely_end(held)));
        let (likely, node_fits) =
            first_fit(snapshot, placement, &each.collect::<Vec<_>>(), likely_from, &cap)?;
        let each = node_fits.iter().map(|&(at, _)| timeline(at, &trusted_end));
        let trusted = first_fit(snapshot, placement, &each.collect::<Vec<_>>(), trusted_from, &cap);
        let trusted = trusted.map_or(likely, |(at, _)| at.min(likely));
        let wait = PredictedWait { likely: likely - snapshot.now, trusted: trusted - snapshot.now };
        Some((wait, node_fits))
    };
    let mut kept = nodes.clone().filter(|&at| waiter.nodes.contains(&snapshot.nodes[at].name));
    // A move wastes the room that has accumulated. None is made while only jobs that have just
    // overtaken are in the way.
    let (wait, node_fits) = match plan_among(&mut kept) {
        Some(here) if here.0.trusted <= Span(1) || snapshot.nodes.len() == 1 => here,
        Some(here) => {
            let is_worth_it = |(there, node_fits): &(PredictedWait, Vec<NodeFit>)| {
                let running = node_fits.iter().flat_map(|&(at, _)| snapshot.holdings(at));
                let times = running.map(|held| {
                    (snapshot.as_of() - held.start, snapshot.likely_end(held) - snapshot.now)
                });
                let in_the_way = times.filter(|&(_, left)| left <= there.likely);
                let longest = in_the_way.map(|(ran, left)| ran.0.saturating_add(left.0)).max();
                longest.unwrap_or(0).max(there.likely.0).saturating_mul(MOVE_FACTOR)
                    < here.0.likely.0
            };
            plan_among(&mut nodes.clone()).filter(is_worth_it).unwrap_or(here)
        }
        None => plan_among(&mut nodes.clone())?,
    };
    let room = |at: usize| {
        let node = &snapshot.nodes[at];
        let mut room = node.capacity.clone();
        for held in snapshot.all_on(at) {
            let left = snapshot.likely_end(held).min(early_end(node, held)) - snapshot.now;
            if !wait.is_gone(held, left, since) {
                room -= &held.take;
            }
        }
        room
    };
    Some((Start::Predicted(wait), nodes.map(room).collect(), node_fits))
}

/// The first time from `from` on at which the job fits these nodes.
fn first_fit(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    timelines: &[(usize, Timeline)],
    from: Time,
    cap: impl Fn(usize, &mut Amounts),
) -> Option<(Time, Vec<NodeFit>)> {
    let steps = timelines.iter().flat_map(|(_, timeline)| timeline.steps());
    let enough = steps.filter(|(_, free)| free[CPUS] >= placement.request().cpus.into());
    let mut times: Vec<Time> = enough.map(|(time, _)| time.max(from)).collect();
    times.sort_unstable();
    times.dedup();
    let node_fits_at = |time: Time| {
        best_node_fits(snapshot, placement, None, |at| {
            let Ok(nth) = timelines.binary_search_by_key(&at, |&(at, _)| at) else {
                return Amounts::zero(snapshot.nodes[at].installed.0.len());
            };
            let mut room = timelines[nth].1.least(time, Time::NEVER);
            cap(at, &mut room);
            room
        })
    };
    // What stays free from a time on only grows with that time.
    let &time = times.get(times.partition_point(|&time| node_fits_at(time).is_none()))?;
    Some((time, node_fits_at(time)?))
}

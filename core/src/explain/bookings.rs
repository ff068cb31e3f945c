//! The sentences of `why` that tell of bookings.

use super::Survey;
use crate::job::Job;
use crate::message::{BookingNote, beginning, cards_of, holders, kept_off_by_folder};
use crate::prelude::*;
use crate::schedule::PlacementRequest;
use crate::state::State;
use crate::units::Time;

/// For a job with `--booking`, while that booking is not in force.
pub(super) fn awaited(state: &State, now: Time, job: &Job) -> Option<String> {
    let name = job.request().booking.as_ref()?;
    let nth = state.config().booking_named(name)?;
    let booking = &state.config().bookings[nth];
    let begins = beginning(booking.next_start(now, state.zone())? - now);
    let mut text =
        format!("It runs only within booking {name} ({}), which {begins}.", booking.place);
    let allotment = state.allotment(now);
    let placements = state.viable(&job.spec).unwrap_or_default();
    if !allotment.is_whole(nth) {
        text += &format!(" That booking {}.", BookingNote::Short(&allotment, nth));
    } else if let Some(why) = kept_off_by_folder(&state.cluster().nodes, &placements, now) {
        text += &format!(" Besides, {why}.");
    }
    Some(text)
}

/// What bookings have to do with a wait for resources, if anything.
pub(super) fn in_the_way(survey: &Survey, now: Time, job: &Job) -> Option<String> {
    let (state, snapshot) = (survey.state, &survey.outcome.snapshot);
    let (config, nodes) = (state.config(), snapshot.nodes);
    // A job that a limit holds as well was not placed in the pass.
    let unplaced = || Some(state.viable(&job.spec).ok()?.first()?.heeding_bookings());
    let placement = &survey.placement(job).cloned().or_else(unplaced)?;
    let describe = |nth: usize, start: Time| {
        let booking = &config.bookings[nth];
        let (name, place) = (&booking.name, &booking.place);
        let (cards, whom) = (cards_of(nodes, nth), holders(booking));
        format!("Booking {name} ({place}) has {cards} for {whom}, and {}.", beginning(start - now))
    };
    if let Some(name) = &job.request().booking {
        let nth = config.booking_named(name)?;
        return Some(format!(
            "It runs only within booking {name}, which has {}.",
            cards_of(nodes, nth)
        ));
    }
    // A holder can count on a booking that is still to come.
    let coming = state.cluster().bookings.iter().filter_map(|&nth| {
        let booking = &config.bookings[nth];
        let start = booking.next_start(now, state.zone())?;
        (start > now && config.holds(booking, &job.spec)).then_some((start, nth))
    });
    let own = coming.min().map(|(start, nth)| describe(nth, start));
    let others = match placement.first_booking_met(nodes, now, job.request().time_limit) {
        Some((start, nth)) if !job.spec.requeueable && would_fit(survey, placement) => {
            let rule =
                "With --no-requeue, a job gets booked cards only if it ends before they are due.";
            Some(format!("{} {rule}", describe(nth, start)))
        }
        Some((start, nth)) if start == now => Some(describe(nth, start)),
        _ => None,
    };
    Some(own.into_iter().chain(others).collect::<Vec<_>>().join(" "))
        .filter(|text| !text.is_empty())
}

/// Whether the job would fit, now or once the lab is idle, if nothing were booked.
fn would_fit(survey: &Survey, placement: &PlacementRequest) -> bool {
    let snapshot = &survey.outcome.snapshot;
    let blind = PlacementRequest { heeds_bookings: false, ..placement.clone() };
    snapshot.has_room(&blind) || !placement.fits_when_idle(snapshot.nodes, snapshot.now)
}

/// For a running job: the first booking of its cards that may preempt it.
pub(super) fn lender(state: &State, now: Time, job: &Job) -> Option<String> {
    let (config, run) = (state.config(), job.current_run()?);
    let placement = PlacementRequest::new(config, &job.spec, config.partition(&run.partition)?);
    let end = job.expected_end(config.scheduler.grace);
    let met = run.parts.iter().filter_map(|part| {
        let node = state.cluster().node(&part.node)?;
        let cards =
            part.cards.iter().filter_map(|held| Some(&node.cards[node.card_at(&held.uuid)?]));
        let met = cards.flat_map(|card| placement.runs_into(node, card, Some(now)));
        met.map(|(nth, start)| (start, nth)).min()
    });
    let (start, nth) = met.min().filter(|&(start, _)| start < end && job.spec.requeueable)?;
    let (name, begins) = (&config.bookings[nth].name, beginning(start - now));
    Some(format!(
        "It borrows from booking {name}, which {begins}, and is preempted when a holder needs its cards."
    ))
}

//! Bookings, as commands and pages show them.

use crate::command::NewBooking;
use crate::config::{Booking, Moment, Per, Resource, Term, WEEK, Zone, as_written};
use crate::hostlist::compress;
use crate::job::{Begin, JobId, NORMAL_QOS, Spec};
use crate::message::{BookingNote, describe_limit, holders};
use crate::prelude::*;
use crate::schedule::{Allotment, Breach};
use crate::state::State;
use crate::units::Time;
use crate::words::listed;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct BookingView {
    pub name: Name,
    /// Users and `@groups`.
    pub users: Vec<Name>,
    pub account: Option<Name>,
    /// `users` and `account` in words.
    pub holders: String,
    pub gpus: u32,
    pub vram_mib: Option<u64>,
    pub gpu_type: Option<String>,
    /// A weekly booking's hours.
    pub every: Option<String>,
    /// When it begins and ends; for a weekly booking, this time or the next.
    pub from: u64,
    pub until: u64,
    /// Whether it is in force now.
    pub active: bool,
    /// As `ws1:0`.
    pub cards: Vec<String>,
    /// How many of `cards` can serve it.
    pub usable: u32,
    /// What its holders should know, each in words that follow its name.
    pub notes: Vec<String>,
    /// What would make this booking again, for a command that changes part of it.
    #[serde(skip)]
    pub asked: NewBooking,
}

/// The bookings that have not ended, the soonest first.
pub fn bookings(state: &State, now: Time) -> Vec<BookingView> {
    if state.config().bookings.is_empty() {
        return Vec::new();
    }
    let allotment = state.allotment(now);
    let each = allotment.cards.keys().filter_map(|&nth| booking_view(state, &allotment, nth));
    let mut all: Vec<BookingView> = each.collect();
    all.sort_by_key(|booking| booking.from);
    all
}

fn booking_view(state: &State, allotment: &Allotment, nth: usize) -> Option<BookingView> {
    let (booking, now) = (allotment.booking(nth), allotment.now);
    let (from, until) = stretches(booking, now, allotment.zone).next()?;
    let cards = &allotment.cards[&nth];
    let moves = cards.iter().filter_map(|&card| state.booked_card(booking, card)?.note.clone());
    let mut notes: Vec<String> = moves.collect::<BTreeSet<_>>().into_iter().collect();
    if !allotment.is_whole(nth) {
        notes.push(BookingNote::Short(allotment, nth).to_string());
    }
    notes.extend(cap_note(state, booking));
    let nodes = &state.cluster().nodes;
    let held = cards.iter().flat_map(|&(at, card)| nodes[at].holders(card));
    let unwarned = held.filter(|held| {
        held.borrowed == 0 && from < held.end && !state.config().holds(booking, &held.spec)
    });
    let unwarned: BTreeSet<JobId> = unwarned.map(|held| held.job).collect();
    if booking.preempts && !unwarned.is_empty() {
        let labels = unwarned.iter().filter_map(|&id| Some(state.live_job(id)?.label()));
        notes.push(format!(
            "may preempt what was running before it was made: job {}",
            listed(labels)
        ));
    }
    notes.extend(partition_note(state, cards.iter().map(|&(at, _)| &nodes[at].name)));
    Some(BookingView {
        name: booking.name.clone(),
        users: as_written(&booking.users).to_vec(),
        account: booking.account.clone(),
        holders: holders(booking),
        gpus: booking.gpus,
        vram_mib: booking.card.vram.map(|vram| vram.size.0),
        gpu_type: booking.card.gpu_type.clone(),
        every: booking.every.clone(),
        from: from.secs(),
        until: until.secs(),
        active: from <= now,
        cards: cards.iter().map(|&(at, card)| nodes[at].card_id(&nodes[at].cards[card])).collect(),
        usable: allotment.usable(nth) as u32,
        notes,
        asked: as_asked(booking, allotment.zone),
    })
}

fn as_asked(booking: &Booking, zone: Zone) -> NewBooking {
    let begin = |moment: Option<Moment>| moment.map(|moment| Begin::At(moment.time(zone)));
    let (at, lasting, from, until) = match booking.term {
        Term::Once { at, lasting } => (Some(at), Some(lasting), None, None),
        Term::Weekly { from, until, .. } => (None, None, from, until),
    };
    let card = &booking.card;
    NewBooking {
        name: booking.name.to_string(),
        users: as_written(&booking.users).iter().map(ToString::to_string).collect(),
        account: booking.account.as_deref().map(Into::into),
        gpus: booking.gpus,
        vram: card.vram,
        gpu_type: card.gpu_type.clone(),
        node: (!card.nodelist.is_empty()).then(|| compress(&card.nodelist)),
        at: begin(at),
        lasting,
        every: booking.every.clone(),
        from: begin(from),
        until: begin(until),
        preempts: booking.preempts,
    }
}

/// When the booking of this name is in force: now if it is, and each later time.
pub fn booked_times(state: &State, name: &str, now: Time) -> impl Iterator<Item = (Time, Time)> {
    let booking = state.config().booking_named(name).map(|nth| &state.config().bookings[nth]);
    booking.into_iter().flat_map(move |booking| stretches(booking, now, state.zone()))
}

/// The booking's stretches that end after `time`, each from its true start.
pub(crate) fn stretches(
    booking: &Booking,
    time: Time,
    zone: Zone,
) -> impl Iterator<Item = (Time, Time)> {
    let look_back = if booking.every.is_some() { time.0.saturating_sub(WEEK.0) } else { 0 };
    booking.term.stretches(Time(look_back), zone).skip_while(move |&(_, until)| until <= time)
}

/// A job that names no partition never reaches a node outside the default one.
fn partition_note<'a>(state: &State, nodes: impl Iterator<Item = &'a Name>) -> Option<String> {
    let usual = state.config().default_partition()?;
    let outside: BTreeSet<&Name> = nodes.filter(|node| !usual.has_node(node)).collect();
    (!outside.is_empty()).then(|| {
        let (nodes, usual) = (listed(outside), &usual.name);
        format!("has cards on {nodes}, outside the default partition {usual}, so jobs need --partition for those")
    })
}

/// Limits hold on booked cards too, so a booking for one person can be more than they may use.
fn cap_note(state: &State, booking: &Booking) -> Option<String> {
    let config = state.config();
    let ([user], None) = (&booking.users[..], &booking.account) else { return None };
    let account = config.accounts.default_of(user);
    let spec = Spec { user: user.clone(), account, qos: NORMAL_QOS.into(), ..Spec::default() };
    let mut limits = config.limits_on(&spec, config.default_partition()?);
    let (limit, max) = limits.find(|&(at, max)| {
        let limit = &config.limits[at];
        limit.resource == Resource::Gpus
            && limit.per != Per::Job
            && limit.resource.figure(max).0 < u64::from(booking.gpus) * 1000
    })?;
    let rule = describe_limit(config, Breach { limit, used: 0, max }, &spec);
    Some(format!("has more cards than {user} may use at once: {rule}"))
}

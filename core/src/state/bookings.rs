//! Keeping bookings: each has its cards, and owns them while it is in force.

use super::State;
use crate::cluster::BookedCard;
use crate::command::Caller;
use crate::config::{Booking, Config, ConfigError, Moment, Zone};
use crate::hardware::Hardware;
use crate::job::{Job, Refusal, Request, Spec};
use crate::message::{Allowed, BookingNote, Denial, Operation};
use crate::prelude::*;
use crate::schedule::{Allotment, CardAt};
use crate::units::{Span, Time};

/// How long after the server's start a node may take to speak before its booked cards are lost.
const START_TIMEOUT: Span = Span::from_secs(60);

/// A card that flaps must not flood the audit log or a chat. So the pause between two pieces of news of
/// one booking triples from the first of these to the second, until a day passes without any.
const PAUSES: (Span, Span) = (Span::from_secs(2), Span::from_secs(3600));
const DAY: Span = Span::from_secs(24 * 3600);

/// What is known of the bookings besides their cards. None of it is stored.
#[derive(Clone, Debug, Default)]
pub(super) struct Diary {
    /// The cluster has changed since the cards were allotted.
    pub is_outdated: bool,
    /// The bookings that the rules have gained or changed since then.
    new: BTreeSet<Name>,
    /// Whether each booking has all its cards. The nodes' records say so too, until its last node goes.
    is_whole: BTreeMap<Name, bool>,
    is_any_short: bool,
    /// When a booking next begins or ends.
    next_edge: Option<Time>,
    starting_until: Time,
    /// The latest news of each booking that has yet to be told.
    news: BTreeMap<Name, BookingNews>,
    /// When each booking's news was last told, and how long the next must wait.
    told: BTreeMap<Name, (Time, Span)>,
}

/// Something that a booking's holders should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BookingNews {
    pub booking: Name,
    pub users: Vec<Name>,
    pub account: Option<Name>,
    /// Whether the booking now has all its cards.
    pub is_whole: bool,
    /// In words that follow its name.
    pub text: String,
}

impl Diary {
    pub fn note_start(&mut self, now: Time) {
        self.starting_until = now + START_TIMEOUT;
    }

    pub fn note_rules(&mut self, old: &Config, new: &Config) {
        self.new.extend(new_bookings(old, new).map(|booking| booking.name.clone()));
        self.is_whole
            .retain(|name, _| new.booking_named(name).is_some() && !self.new.contains(name));
    }

    pub fn next_news(&self, now: Time) -> Option<Time> {
        let waiting = self.news.keys().filter_map(|name| self.told.get(name));
        waiting.map(|&(at, pause)| at + pause).filter(|&due| due > now).min()
    }

    pub fn next_edge(&self) -> Option<Time> {
        self.next_edge
    }
}

fn new_bookings<'a>(old: &Config, new: &'a Config) -> impl Iterator<Item = &'a Booking> {
    let old: BTreeMap<&Name, &Booking> = old.bookings.iter().map(|one| (&one.name, one)).collect();
    new.bookings.iter().filter(move |one| old.get(&one.name).is_none_or(|old| !old.asks_as(one)))
}

impl State {
    /// Brings the bookings up to date with the time, the rules and the cards.
    pub fn keep_bookings(&mut self, now: Time) {
        if !self.is_allotment_due(now) {
            return;
        }
        self.diary.is_outdated = true;
        self.diary.next_edge = None;
        self.diary.is_any_short = false;
        if !self.config.bookings.is_empty() || self.machines.all().any(|it| !it.1.booked.is_empty())
        {
            self.machines.set_time(now);
            self.allot_cards(now);
            self.rebuild_cluster();
            let zone = self.zone();
            let stretches = self.config.bookings.iter().filter_map(|one| one.term.next(now, zone));
            let edges = stretches.map(|(from, until)| if from > now { from } else { until });
            let waited = Some(self.diary.starting_until).filter(|&until| until > now);
            self.diary.next_edge = edges.chain(waited).min();
        }
        self.diary.is_outdated = false;
    }

    /// Gives a booking that is short what the latest decisions have freed, and says if there was any.
    pub(super) fn replenish_bookings(&mut self, now: Time) -> bool {
        if !self.diary.is_any_short || !self.jobs.is_touched() {
            return false;
        }
        let booked = |state: &State| -> Vec<BookedCard> {
            state.machines.all().flat_map(|(_, machine)| machine.booked.clone()).collect()
        };
        let before = booked(self);
        self.keep_bookings(now);
        booked(self) != before
    }

    fn is_allotment_due(&self, now: Time) -> bool {
        self.diary.is_outdated
            || self.diary.next_edge.is_some_and(|edge| edge <= now)
            || (self.diary.is_any_short && self.jobs.is_touched())
    }

    /// When a booking next begins or ends.
    pub(crate) fn next_booking_edge(&self) -> Option<Time> {
        self.diary.next_edge
    }

    pub(crate) fn allotment(&self, now: Time) -> Allotment<'_> {
        let is_starting = now < self.diary.starting_until;
        if self.is_allotment_due(now) {
            Allotment::of(self.inputs(), now, self.zone(), is_starting, &self.diary.new)
        } else {
            Allotment::present(self.inputs(), now, self.zone(), is_starting)
        }
    }

    /// Records each booking's cards with their nodes, and tells of each loss and move.
    fn allot_cards(&mut self, now: Time) {
        let allotment = self.allotment(now);
        let nodes = &self.cluster().nodes;
        let mut records: BTreeMap<Name, Vec<BookedCard>> = BTreeMap::new();
        let mut standings = Vec::new();
        let stored = self.machines.all().flat_map(|(_, machine)| &machine.booked);
        let stored: BTreeMap<&Name, bool> = stored.map(|it| (&it.booking, !it.is_short)).collect();
        for (&nth, cards) in &allotment.cards {
            let booking = &self.config.bookings[nth];
            let known = self.diary.is_whole.get(&booking.name).or(stored.get(&booking.name));
            let was_whole =
                if self.diary.new.contains(&booking.name) { None } else { known.copied() };
            // A node that has yet to speak after a restart does not make up for what was lost.
            let is_away = |&(at, _): &CardAt| nodes[at].why_unavailable().is_some();
            let is_whole =
                allotment.is_whole(nth) && !(was_whole == Some(false) && cards.iter().any(is_away));
            let had = |card: CardAt| self.booked_card(booking, card);
            let gained: Vec<CardAt> =
                cards.iter().copied().filter(|&it| had(it).is_none()).collect();
            let has_moved = !gained.is_empty() && was_whole.is_some();
            let moved = has_moved.then(|| BookingNote::Moved(&allotment, nth, gained).to_string());
            for &(at, card) in cards {
                records.entry(nodes[at].name.clone()).or_default().push(BookedCard {
                    booking: booking.name.clone(),
                    uuid: nodes[at].cards[card].info.uuid.clone(),
                    note: had((at, card)).map_or(moved.clone(), |old| old.note.clone()),
                    is_short: !is_whole,
                });
            }
            let change = match (was_whole, is_whole) {
                (Some(true), false) => Some(BookingNote::Short(&allotment, nth).to_string()),
                (Some(false), true) => Some(BookingNote::Whole.to_string()),
                _ => None,
            };
            let clauses: Vec<String> = moved.into_iter().chain(change).collect();
            standings.push((nth, was_whole, is_whole, clauses));
        }
        for (nth, was_whole, is_whole, clauses) in standings {
            let Booking { name, users, account, .. } = self.config.bookings[nth].clone();
            if !clauses.is_empty() {
                let text = clauses.join("; it ");
                let news = BookingNews { booking: name.clone(), users, account, is_whole, text };
                self.diary.news.insert(name.clone(), news);
            }
            if is_whole || was_whole.is_some() {
                self.diary.is_whole.insert(name, is_whole);
            }
            self.diary.is_any_short |= !is_whole;
        }
        self.diary.new.clear();
        let known = self.machines.all().map(|(name, _)| name.clone());
        for node in known.chain(records.keys().cloned()).collect::<BTreeSet<Name>>() {
            let mut booked = records.remove(&node).unwrap_or_default();
            booked.sort_by(|a, b| a.booking.cmp(&b.booking));
            self.machines.edit(&node, |report| report.machine.booked = booked);
        }
    }

    pub(crate) fn booked_card(&self, booking: &Booking, (at, card): CardAt) -> Option<&BookedCard> {
        let node = &self.cluster().nodes[at];
        let uuid = &node.cards[card].info.uuid;
        let booked = &self.machine(&node.name)?.booked;
        let own = &booked[booked.partition_point(|one| one.booking < booking.name)..];
        own.iter().take_while(|one| one.booking == booking.name).find(|one| one.uuid == *uuid)
    }

    /// A job whose last run has outlasted its `--booking` is an ordinary job, and starts again as one.
    /// Its record keeps the name until then.
    pub(super) fn release_if_outlasted(&self, job: &mut Job, now: Time) {
        let (Some(name), Some(run)) = (&job.request().booking, job.runs.last()) else { return };
        let booking = self.config.booking_named(name).map(|nth| &self.config.bookings[nth]);
        let stretch = booking.and_then(|booking| booking.term.next(run.start, self.zone()));
        let end = run.end.map_or(now, |(at, _)| at);
        if !stretch.is_some_and(|(from, until)| from == run.start && end < until) {
            let request = Arc::new(Request { booking: None, ..job.request().clone() });
            job.spec = Arc::new(Spec { request, ..Spec::clone(&job.spec) });
        }
    }

    /// What a change that has just been made means for the bookings.
    pub(super) fn booking_notes(&mut self, now: Time) -> impl Iterator<Item = String> {
        let known = self.diary.news.clone();
        self.keep_bookings(now);
        let fresh = self.diary.news.values().filter(move |it| known.get(&it.booking) != Some(it));
        fresh.map(|news| format!("booking {} {}", news.booking, news.text))
    }

    pub fn take_booking_news(&mut self, now: Time) -> Vec<BookingNews> {
        let Diary { news, told, .. } = &mut self.diary;
        told.retain(|_, (at, _)| now < *at + DAY);
        let is_due =
            |name: &Name, _: &mut _| told.get(name).is_none_or(|&(at, pause)| at + pause <= now);
        let due: Vec<BookingNews> = news.extract_if(.., is_due).map(|(_, news)| news).collect();
        for BookingNews { booking, .. } in &due {
            let pause =
                told.get(booking).map_or(PAUSES.0, |(_, pause)| Span(pause.0 * 3).min(PAUSES.1));
            told.insert(booking.clone(), (now, pause));
        }
        due
    }

    /// Refuses rules with a new booking that cannot be kept, or that would take cards from an old one.
    pub fn check_bookings(&self, now: Time, config: &Config) -> Result<(), ConfigError> {
        let zone = self.zone();
        let is_over = |booking: &&Booking| booking.next_start(now, zone).is_none();
        if let Some(booking) = new_bookings(&self.config, config).find(is_over) {
            let is_past = booking.term.last_change(zone).is_none_or(|last| last <= now);
            let note = if is_past { BookingNote::Past } else { BookingNote::Never };
            return Err(booking.fault(note(booking)));
        }
        if config.bookings.iter().all(|booking| is_over(&booking)) {
            return Ok(());
        }
        let mut trial = self.clone();
        trial.keep_bookings(now);
        let was_whole = trial.diary.is_whole.clone();
        trial.put_in_force(config.clone());
        let allotment = trial.allotment(now);
        let is_new = |nth: usize| trial.diary.new.contains(&config.bookings[nth].name);
        let is_broken = |&nth: &usize| {
            !allotment.is_whole(nth)
                && (is_new(nth) || was_whole.get(&config.bookings[nth].name) == Some(&true))
        };
        match allotment.cards.keys().copied().filter(is_broken).min_by_key(|&nth| !is_new(nth)) {
            Some(nth) if is_new(nth) => {
                Err(config.bookings[nth].fault(BookingNote::Refused(&allotment, nth)))
            }
            Some(nth) => Err(config.bookings[nth].fault(BookingNote::Broken(&allotment, nth))),
            None => Ok(()),
        }
    }

    /// As [`State::check_bookings`] with no server: nothing runs, and `real` has what is known of the
    /// nodes that are not simulated. `old` are the rules in force. Without `real`, only the times
    /// are checked.
    pub fn check_bookings_in(
        config: &Config,
        old: Option<&Config>,
        real: Option<&BTreeMap<Name, Hardware>>,
        now: Time,
        zone: Zone,
    ) -> Result<(), ConfigError> {
        if config.bookings.is_empty() {
            return Ok(());
        }
        let mut config = config.clone();
        config.simulate(real.into_iter().flatten());
        let mut before = config.clone();
        before.bookings = old.map(|old| old.bookings.clone()).unwrap_or_default();
        let mut state = State::new(before);
        state.set_zone(zone);
        state.all_nodes_up();
        if real.is_none() {
            config.bookings.retain(|booking| booking.next_start(now, zone).is_none());
        }
        state.check_bookings(now, &config)
    }

    /// Admins and `bookers` may book. Only an admin may have a booking preempt jobs that were never
    /// told of it.
    pub fn permit_booking(&self, caller: &Caller, preempts: bool) -> Result<(), Refusal> {
        let rights = self.rights(caller);
        if preempts {
            rights.require_admin(Operation::Named("book cards that running jobs have"))
        } else if rights.is_admin()
            || (caller.trusted && self.config.bookers.contains(&caller.user))
        {
            Ok(())
        } else {
            Err(rights.forbid(Operation::Named("book cards"), Allowed::Bookers))
        }
    }

    /// A booking can be removed by an admin, by its booker, and by its only holder.
    pub fn permit_unbooking(&self, caller: &Caller, name: &str) -> Result<(), Refusal> {
        let Some(nth) = self.config.booking_named(name) else {
            return Err(Denial::UnknownBooking(&self.config, name).into());
        };
        let booking = &self.config.bookings[nth];
        let is_sole_holder = booking.account.is_none() && booking.users == [caller.user.clone()];
        let is_theirs = is_sole_holder || booking.by.as_ref() == Some(&caller.user);
        let rights = self.rights(caller);
        if rights.is_admin() || (is_theirs && caller.trusted) {
            return Ok(());
        }
        Err(rights.forbid(Operation::Unbook(name), Allowed::Booker(booking)))
    }

    /// Whether the rules have a booking of this name that has ended.
    pub fn has_past_booking(&self, now: Time, name: &str) -> bool {
        let booking = self.config.booking_named(name).map(|nth| &self.config.bookings[nth]);
        booking.is_some_and(|booking| booking.next_start(now, self.zone()).is_none())
    }

    /// A real time as `rota.toml` takes it.
    pub fn written_time(&self, time: Time) -> String {
        Moment::of(time, self.zone()).to_string()
    }
}

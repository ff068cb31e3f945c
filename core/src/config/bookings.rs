//! The `[[bookings]]` tables.

use toml::Spanned;

use super::hours::Hours;
use super::names::{Known, NameList, check_name, users};
use super::partitions::node_names;
use super::term::{Moment, Term};
use super::value::{SpanText, Text, given};
use super::{Config, ConfigError, Period, Source, Zone, as_written};
use crate::job::{NO_BOOKING, Request, Spec};
use crate::prelude::*;
use crate::units::{Span, Time, Vram};

const MAX_BOOKINGS: usize = 2000;

/// Cards that some people own for a while. They are its *holders*.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Booking {
    pub name: Name,
    pub users: Vec<Name>,
    pub account: Option<Name>,
    pub gpus: u32,
    /// What each card must suit, and the nodes that it may be on.
    pub card: Request,
    pub term: Term,
    /// A weekly booking's hours, as written.
    pub every: Option<String>,
    /// Jobs that were running before the booking was made give way to it too.
    pub preempts: bool,
    /// The booker who made it.
    pub by: Option<Name>,
    /// Where the table is written, as `rota.toml, line 12`.
    pub place: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a booking, as a [[bookings]] table")]
pub(super) struct BookingTable {
    name: Spanned<String>,
    users: Option<NameList>,
    account: Option<Spanned<String>>,
    gpus: Spanned<u32>,
    vram: Option<Text<Vram>>,
    gpu_type: Option<String>,
    node: Option<NameList>,
    at: Option<MomentText>,
    #[serde(rename = "for")]
    lasting: Option<Spanned<SpanText>>,
    every: Option<Spanned<String>>,
    from: Option<MomentText>,
    until: Option<MomentText>,
    #[serde(default)]
    preempt: bool,
    by: Option<String>,
}

/// TOML also has dates that are not in quotes.
type MomentText = Spanned<toml::Value>;

pub(super) fn read(
    tables: &[BookingTable],
    accounts: &Known,
    source: &Source,
) -> Result<Vec<Booking>, ConfigError> {
    let mut places: BTreeMap<Name, String> = BTreeMap::new();
    let mut bookings = Vec::new();
    for table in tables {
        let booking = table.booking(accounts, source)?;
        let fault = |why: String| Err(source.error(table.name.span(), why));
        if let Some(place) = places.insert(booking.name.clone(), booking.place.clone()) {
            return fault(format!(
                "there is a booking `{}` already ({place}); to change it, edit that table and reload, or unbook it first",
                booking.name
            ));
        }
        if bookings.len() == MAX_BOOKINGS {
            return fault(format!("there are over {MAX_BOOKINGS} bookings; delete some old ones"));
        }
        bookings.push(booking);
    }
    Ok(bookings)
}

impl BookingTable {
    fn booking(&self, accounts: &Known, source: &Source) -> Result<Booking, ConfigError> {
        let fault = |why: &str| source.error(self.name.span(), why);
        let name = self.name.get_ref().as_str();
        check_name(name).map_err(|why| fault(&why))?;
        if name == NO_BOOKING {
            return Err(fault(
                "`none` cannot be a booking's name, since --booking none means none",
            ));
        }
        let users = users(self.users.as_ref(), source)?;
        if users.is_empty() && self.account.is_none() {
            return Err(fault("a booking needs its holders, as `users` or an `account`"));
        }
        if *self.gpus.get_ref() == 0 {
            return Err(source.error(self.gpus.span(), "a booking needs at least one card"));
        }
        let nodes = self.node.as_ref().map(|list| node_names(list, source)).transpose()?;
        Ok(Booking {
            name: name.into(),
            users,
            account: self.account.as_ref().map(|name| accounts.one(name)).transpose()?,
            gpus: *self.gpus.get_ref(),
            card: Request {
                gpus: 1,
                vram: given(self.vram),
                gpu_type: self.gpu_type.clone(),
                nodelist: nodes.into_iter().flatten().collect(),
                ..Request::default()
            },
            term: self.term(source)?,
            every: self.every.as_ref().map(|every| every.get_ref().trim().into()),
            preempts: self.preempt,
            by: self.by.as_deref().map(Into::into),
            place: source.place(self.name.span()),
        })
    }

    fn term(&self, source: &Source) -> Result<Term, ConfigError> {
        let moment = |value: &Option<MomentText>| {
            source.convert(value, |value| match value {
                toml::Value::String(text) => text.parse::<Moment>(),
                toml::Value::Datetime(date) => date.to_string().parse(),
                toml::Value::Integer(number) => number.to_string().parse(),
                _ => Err("write a date and time, as \"2027-01-05T09:00\"".into()),
            })
        };
        let (from, mut until) = (moment(&self.from)?, moment(&self.until)?);
        // A last day is meant whole.
        let is_day = |text: &MomentText| match text.get_ref() {
            toml::Value::Datetime(date) => date.time.is_none(),
            other => other.as_str().is_some_and(|text| text.trim().len() == "2027-01-05".len()),
        };
        if let Some(Moment::Local(day)) = &mut until
            && self.until.as_ref().is_some_and(is_day)
        {
            *day = day.tomorrow().unwrap_or(*day);
        }
        let hours = source.convert(&self.every, |every| every.parse::<Hours>())?;
        let lasting = source.convert(&self.lasting, |lasting| match lasting.span() {
            Span::ZERO => Err("a booking must last some time"),
            lasting => Ok(lasting),
        })?;
        let why = match (moment(&self.at)?, lasting, hours) {
            (None, None, Some(hours)) => return Ok(Term::Weekly { hours, from, until }),
            (_, _, Some(_)) => {
                "`every` takes the place of `at` and `for`; `from` and `until` bound its weeks"
            }
            _ if from.or(until).is_some() => {
                "`from` and `until` go with `every`; give `at` and `for`"
            }
            (Some(at), Some(lasting), None) => return Ok(Term::Once { at, lasting }),
            _ => "a booking needs both `at` and `for`, or else `every`",
        };
        Err(source.error(self.name.span(), why))
    }
}

impl Booking {
    /// Whether the two ask for the same cards at the same times.
    pub fn asks_as(&self, other: &Booking) -> bool {
        (self.gpus, &self.card, &self.term) == (other.gpus, &other.card, &other.term)
    }

    /// When the booking is next in force, which is `time` if it is so then.
    pub fn next_start(&self, time: Time, zone: Zone) -> Option<Time> {
        self.term.next(time, zone).map(|(from, _)| from)
    }

    pub fn fault(&self, message: impl Display) -> ConfigError {
        ConfigError { place: self.place.clone(), message: message.to_string() }
    }
}

impl Config {
    /// The position in `bookings` of the booking with this name.
    pub(crate) fn booking_named(&self, name: &str) -> Option<usize> {
        self.bookings.iter().position(|booking| *booking.name == *name)
    }

    /// The users and the account that the booking of this name is for.
    pub fn booking_holders(&self, name: &str) -> Option<(&[Name], Option<&Name>)> {
        let booking = &self.bookings[self.booking_named(name)?];
        Some((&booking.users, booking.account.as_ref()))
    }

    /// The users and groups that `source` names, other than in bookings that have ended.
    pub fn names_in_use(&self, source: &Source, now: Time, zone: Zone) -> BTreeSet<Name> {
        let mut counts: BTreeMap<Name, usize> = BTreeMap::new();
        for mention in source.mentions() {
            *counts.entry(mention.name).or_default() += 1;
        }
        let ended = self.bookings.iter().filter(|one| one.next_start(now, zone).is_none());
        for name in ended.flat_map(|booking| as_written(&booking.users)) {
            counts.entry(name.clone()).and_modify(|count| *count = count.saturating_sub(1));
        }
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(name, _)| name).collect()
    }

    /// Whether the job is a holder's.
    pub(crate) fn holds(&self, booking: &Booking, spec: &Spec) -> bool {
        booking.users.contains(&spec.user)
            || booking
                .account
                .as_ref()
                .is_some_and(|name| self.accounts.is_within(&spec.account, name))
    }

    /// A server has no start for a time to count from.
    pub(super) fn check_bookings_have_dates(&self) -> Result<(), ConfigError> {
        let is_elapsed = |moment: Moment| matches!(moment, Moment::Elapsed(_));
        match self.bookings.iter().find(|booking| booking.term.moments().any(is_elapsed)) {
            Some(booking) => Err(booking.fault(
                "only a scenario counts from its start; give a date, as \"2027-01-05T09:00\"",
            )),
            None => Ok(()),
        }
    }

    /// The zone of a scenario. If its bookings have dates, it begins in the week of the first.
    pub(crate) fn simulated_zone(&self) -> Zone {
        let utc = Zone::new(0, []);
        let moments = self.bookings.iter().flat_map(|booking| booking.term.moments());
        let dated = moments.filter(|moment| !matches!(moment, Moment::Elapsed(_)));
        let first = dated.map(|moment| moment.time(utc)).min();
        first.map_or(Zone::default(), |first| utc.counting_from(Period::Week.around(first, &utc).0))
    }
}

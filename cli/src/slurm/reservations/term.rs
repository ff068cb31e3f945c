//! From a reservation's times and repeating flags to a booking's term.

use rota_core::command::NewBooking;
use rota_core::job::Begin;
use rota_core::slurm::parse_time;
use rota_core::units::{Span, Time};
use rota_core::view::BookingView;

use super::Rejection::{self, Refused, Usage};
use super::settings::{Edit, Setting, Settings};
use crate::slurm::when::parse_begin;
use crate::sys::clock::{local, wall_time};

/// Each flag, and its days as a booking writes them. `WEEKLY` has the day of its start.
pub const REPEATS: [(&str, Option<&str>); 4] = [
    ("DAILY", Some("")),
    ("WEEKDAY", Some("Mon-Fri")),
    ("WEEKEND", Some("Sat-Sun")),
    ("WEEKLY", None),
];

const MINUTE: Span = Span::from_secs(60);
const DAY: Span = Span::from_secs(86_400);
/// What Slurm makes of an infinite duration.
const YEAR: Span = Span(365 * DAY.0);

/// A reservation's first time in force.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: Time,
    pub end: Time,
}

/// The days of a booking's weekly hours.
fn days(every: &str) -> String {
    let days = every.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
    days.replace(' ', "").to_lowercase().replace("sat,sun", "sat-sun")
}

/// The flag that comes nearest to a booking's weekly hours.
pub fn repeat_flag(every: &str) -> &'static str {
    let days = days(every);
    let is_same = |its: Option<&str>| its.is_some_and(|its| its.eq_ignore_ascii_case(&days));
    REPEATS.iter().find(|(_, its)| is_same(*its)).map_or("WEEKLY", |(flag, _)| flag)
}

/// Gives the booking its term, unless this is an update that says nothing of times.
pub fn set(
    booking: &mut NewBooking,
    settings: &Settings,
    old: Option<&BookingView>,
) -> Result<Option<Stretch>, Rejection> {
    let names_time =
        ["starttime", "endtime", "duration"].iter().any(|key| settings.get(key).is_some());
    let names_repeat = REPEATS.iter().any(|(flag, _)| settings.flag(flag).is_some());
    if old.is_some() && !names_time && !names_repeat {
        return Ok(None);
    }
    let stretch = Stretch::asked(settings, old.map(Stretch::of))?;
    let had = booking.every.as_deref().map(repeat_flag);
    let mut given = REPEATS.iter().filter(|(flag, _)| settings.flag(flag) == Some(true));
    let kept = REPEATS.iter().find(|(flag, _)| Some(*flag) == had && settings.flag(flag).is_none());
    let repeat = given.next().or(kept);
    if given.next().is_some() {
        return Err(Usage("Give only one of DAILY, WEEKDAY, WEEKEND and WEEKLY".into()));
    }
    if let (Some(every), Some("WEEKLY"), false) = (&booking.every, had, names_repeat)
        && days(every).contains([',', '-'])
    {
        return Err(Usage(format!(
            "No flag stands for its hours, {every}; edit them in rota.toml"
        )));
    }
    let start = Some(Begin::At(stretch.start));
    if let Some(&(flag, days)) = repeat {
        booking.every = Some(stretch.hours(flag, days)?);
        (booking.at, booking.lasting, booking.from) = (None, None, start);
    } else {
        (booking.at, booking.lasting) = (start, Some(stretch.end - stretch.start));
        (booking.every, booking.from, booking.until) = (None, None, None);
    }
    Ok(Some(stretch))
}

impl Stretch {
    pub fn of(booking: &BookingView) -> Stretch {
        let time = |secs| Time(0) + Span::from_secs(secs);
        Stretch { start: time(booking.from), end: time(booking.until) }
    }

    fn asked(settings: &Settings, old: Option<Stretch>) -> Result<Stretch, Rejection> {
        let now = Time(0) + Span::from_secs(wall_time().secs());
        let time = |key, what| {
            let read = |it: &Setting| moment(it.value, now).ok_or_else(|| it.invalid(what));
            settings.get(key).map(read).transpose()
        };
        let (start, end) = (time("starttime", "start time")?, time("endtime", "end time")?);
        let old_length = old.map(|old| old.end - old.start);
        let read = |it: &Setting| duration(it, old_length).ok_or_else(|| it.invalid("duration"));
        let length = settings.get("duration").map(read).transpose()?;
        let usage = |why: &str| Usage(why.into());
        let start = start.or(old.map(|old| old.start));
        let start = start.ok_or_else(|| usage("A start time must be given"))?;
        if end.zip(length).is_some_and(|(end, length)| start + length != end) {
            return Err(usage("StartTime + Duration does not equal EndTime"));
        }
        let end = end.or(length.or(old_length).map(|length| start + length));
        let end = end.ok_or_else(|| usage("An end time or duration must be given"))?;
        let has_passed = start + MINUTE < now && old.is_none_or(|old| old.start != start);
        if has_passed || end <= start.max(now) {
            return Err(Refused("Invalid time specified".into()));
        }
        Ok(Stretch { start, end })
    }

    /// The stretch as weekly hours, which are whole minutes on the clock.
    fn hours(self, flag: &str, days: Option<&str>) -> Result<String, Rejection> {
        let [start, end] = [self.start, self.end].map(|time| local(time).datetime());
        let length = self.end - self.start;
        let midnight = jiff::civil::Time::midnight();
        let is_whole_days = start.time() == midnight && end.time() == midnight;
        let whole_days = (length.0 + DAY.0 / 2) / DAY.0;
        let first = start.strftime("%a").to_string();
        let clock = format!("{}-{}", start.strftime("%H:%M"), end.strftime("%H:%M"));
        let (days, clock) = match (days, whole_days) {
            (_, 1) if is_whole_days => (days.map_or(first, Into::into), "00:00-24:00"),
            (None, ..7) if is_whole_days => {
                let last = local(Time(self.end.0 - MINUTE.0)).strftime("%a").to_string();
                (format!("{first}-{last}"), "00:00-24:00")
            }
            _ if length < DAY => (days.map_or(first, Into::into), &*clock),
            _ => {
                return Err(Usage(format!(
                    "A {flag} reservation lasts under a day, or from midnight to a midnight before it repeats"
                )));
            }
        };
        Ok(format!("{days} {clock}").trim().into())
    }

    /// Whether the booking ends at this stretch's time of day.
    pub fn ends_as(self, booking: &BookingView) -> bool {
        let clock = |stretch: Stretch| local(stretch.end).strftime("%H:%M").to_string();
        clock(self) == clock(Stretch::of(booking))
    }
}

fn moment(text: &str, now: Time) -> Option<Time> {
    match parse_begin(text, jiff::Zoned::now).ok()? {
        Begin::At(time) => Some(time),
        Begin::After(delay) => Some(now + delay),
    }
}

/// `Duration+=30` and `Duration=+30` count from the present one.
fn duration(setting: &Setting, old: Option<Span>) -> Option<Span> {
    let (edit, text) = match setting.value.split_at_checked(1) {
        Some(("+", rest)) => (Edit::Add, rest),
        Some(("-", rest)) if rest != "1" => (Edit::Remove, rest),
        _ => (setting.edit, setting.value),
    };
    // As a time limit, zero would mean no limit.
    let is_zero = !text.contains(|c: char| c.is_ascii_digit() && c != '0') && text.contains('0');
    let length = if is_zero { Span::ZERO } else { parse_time(text).ok()?.0.unwrap_or(YEAR) };
    match edit {
        Edit::Set => Some(length),
        Edit::Add => old?.0.checked_add(length.0).map(Span),
        Edit::Remove => old?.0.checked_sub(length.0).map(Span),
    }
}

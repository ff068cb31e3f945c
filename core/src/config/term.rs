//! When a booking is in force: once, or at the same hours each week.

use jiff::civil::{self, DateTime};
use jiff::{Timestamp, Unit};

use super::Zone;
use super::hours::{Hours, WEEK};
use super::value::SpanWithUnit;
use crate::prelude::*;
use crate::units::{Span, Time};

/// A time as `rota.toml` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    /// Counted from a scenario's start.
    Elapsed(Time),
    /// On the lab's clocks.
    Local(DateTime),
    /// Written with an offset from UTC.
    Exact(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Once { at: Moment, lasting: Span },
    Weekly { hours: Hours, from: Option<Moment>, until: Option<Moment> },
}

impl Moment {
    pub fn time(self, zone: Zone) -> Time {
        match self {
            Moment::Elapsed(time) => time,
            Moment::Local(local) => zone.time_of(local),
            Moment::Exact(real) => zone.time_of_real(real.as_millisecond()),
        }
    }

    /// The time this long after it. A replay may begin later than the moment, which `time` hides.
    fn plus(self, span: Span, zone: Zone) -> Time {
        if let Moment::Elapsed(time) = self {
            return time + span;
        }
        let real = self.time(zone.counting_from(Time(0))) + span;
        zone.time_of_real(real.0.try_into().unwrap_or(i64::MAX))
    }

    /// A real time, on the lab's clocks unless they show the same twice.
    pub fn of(time: Time, zone: Zone) -> Moment {
        let local = zone.local(time);
        match Timestamp::from_millisecond(time.0 as i64) {
            Ok(real) if zone.time_of(local) != time => Moment::Exact(real),
            _ => Moment::Local(local),
        }
    }
}

impl Term {
    pub fn between(from: Time, until: Time) -> Term {
        Term::Once { at: Moment::Elapsed(from), lasting: until - from }
    }

    pub fn weekly(hours: &Hours) -> Term {
        Term::Weekly { hours: hours.clone(), from: None, until: None }
    }

    /// What is left of the stretch that holds `time`, or else the next stretch.
    pub fn next(&self, time: Time, zone: Zone) -> Option<(Time, Time)> {
        let (from, until) = match self {
            Term::Once { at, lasting } => (at.time(zone).max(time), at.plus(*lasting, zone)),
            Term::Weekly { hours, from, until } => {
                let time = from.map_or(time, |from| from.time(zone).max(time));
                let (begin, mut end) = hours.next(time, zone)?;
                // Hours that run from Sunday into Monday are kept as two stretches.
                if let Some((_, later)) = hours.next(end, zone).filter(|&(next, _)| next == end) {
                    end = later;
                }
                (begin, until.map_or(end, |until| until.time(zone).min(end)))
            }
        };
        (from < until).then_some((from, until))
    }

    /// The stretches from `time` on.
    pub fn stretches(&self, time: Time, zone: Zone) -> impl Iterator<Item = (Time, Time)> {
        core::iter::successors(self.next(time, zone), move |&(_, end)| self.next(end, zone))
    }

    /// From its first start after `time` to its last end.
    pub fn bounds(&self, time: Time, zone: Zone) -> Option<(Time, Time)> {
        let (from, end) = self.next(time, zone)?;
        Some(match self {
            Term::Once { .. } => (from, end),
            Term::Weekly { until, .. } => (from, until.map_or(Time::NEVER, |it| it.time(zone))),
        })
    }

    /// Whether the two are ever in force together from `time` on.
    pub fn meets(&self, other: &Term, time: Time, zone: Zone) -> bool {
        let Some((own, theirs)) = self.next(time, zone).zip(other.next(time, zone)) else {
            return false;
        };
        let mut time = own.0.max(theirs.0);
        // Once both have begun each week is like the last, except one in which the clocks change.
        let horizon = time + WEEK + WEEK;
        while time < horizon {
            let Some((from, until)) = self.next(time, zone) else { break };
            let Some((theirs, _)) = other.next(from, zone) else { break };
            if theirs < until {
                return true;
            }
            time = theirs;
        }
        false
    }

    /// The same term, put off until `time`.
    pub fn beginning_at(&self, time: Time) -> Term {
        let mut term = self.clone();
        match &mut term {
            Term::Once { at, .. } => *at = Moment::Elapsed(time),
            Term::Weekly { from, .. } => *from = Some(Moment::Elapsed(time)),
        }
        term
    }

    /// The time after which each week is like the last.
    pub fn last_change(&self, zone: Zone) -> Option<Time> {
        let last = self.moments().map(|moment| moment.time(zone)).max()?;
        Some(if let Term::Once { lasting, .. } = *self { last + lasting } else { last })
    }

    /// The times that the file gives.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        match *self {
            Term::Once { at, .. } => [Some(at), None],
            Term::Weekly { from, until, .. } => [from, until],
        }
        .into_iter()
        .flatten()
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Moment, String> {
        let text = text.trim();
        let is_date = text.len() >= 10 && text.as_bytes()[4] == b'-';
        let found = if is_date {
            text.parse().map(Moment::Exact).or_else(|_| text.parse().map(Moment::Local)).ok()
        } else if text.contains([':', '-']) {
            None
        } else {
            let elapsed = text.parse::<SpanWithUnit>().ok();
            elapsed.map(|elapsed| Moment::Elapsed(Time(0) + elapsed.span()))
        };
        found.ok_or_else(|| {
            format!("`{text}` is not a date and time; write it as \"2027-01-05T09:00\"")
        })
    }
}

/// As the file takes it.
impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Moment::Elapsed(time) => (time - Time(0)).fmt(f),
            Moment::Exact(real) => real.fmt(f),
            Moment::Local(local) => {
                let is_whole = local.round(Unit::Minute).is_ok_and(|minute| minute == local);
                let clock: civil::Time = local.time();
                if is_whole {
                    write!(f, "{}T{:02}:{:02}", local.date(), clock.hour(), clock.minute())
                } else {
                    local.fmt(f)
                }
            }
        }
    }
}

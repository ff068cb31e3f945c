//! The lab's time zone, and the weeks and months in it.

use jiff::civil::{Date, date};
use jiff::{SignedDuration, ToSpan};

use crate::prelude::*;
use crate::units::Time;
use crate::words::worded_enum;

const EPOCH: Date = date(1970, 1, 1);
/// A simulation begins as a week and a month of 30 days do.
const SIMULATION_START: Date = date(2026, 6, 1);
/// Six years of summer time.
const MAX_CHANGES: usize = 12;

/// The lab's time zone. An offset is how far its clocks are ahead of [`Time`], in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    first_offset: i64,
    /// In order, when the offset changes and its new value. Unused entries have `Time::NEVER`.
    changes: [(Time, i64); MAX_CHANGES],
}

worded_enum!(Period { Month = "month", Week = "week" });

impl Default for Zone {
    fn default() -> Zone {
        Zone::new(millis_to(SIMULATION_START), [])
    }
}

impl Zone {
    /// Keeps as many of the changes as it has room for.
    pub fn new(first_offset: i64, changes: impl IntoIterator<Item = (Time, i64)>) -> Zone {
        let mut changes = changes.into_iter().fuse();
        let changes = core::array::from_fn(|_| changes.next().unwrap_or((Time::NEVER, 0)));
        Zone { first_offset, changes }
    }

    /// The same zone, for a simulation whose time 0 is `start`.
    pub fn counted_from(&self, start: Time) -> Zone {
        let ahead = |offset: i64| offset.saturating_add_unsigned(start.0);
        let later = self.changes().filter(|&(at, _)| at > start);
        let later = later.map(|(at, offset)| (Time((at - start).0), ahead(offset)));
        Zone::new(ahead(self.offset_at(start)), later)
    }

    pub fn offset_at(&self, time: Time) -> i64 {
        let last = self.changes().take_while(|&(at, _)| at <= time).last();
        last.map_or(self.first_offset, |(_, offset)| offset)
    }

    /// The day that the lab's calendars show.
    pub fn date_at(&self, time: Time) -> Date {
        let local = self.offset_at(time).saturating_add_unsigned(time.0);
        EPOCH.saturating_add(SignedDuration::from_millis(local.max(0)))
    }

    /// When the day begins. That is after midnight where summer time skips it.
    fn start_of(&self, day: Date) -> Time {
        let midnight = |offset: i64| Time(0).shifted(millis_to(day).saturating_sub(offset));
        let mut start = midnight(self.first_offset);
        for (at, offset) in self.changes() {
            if at <= start {
                start = midnight(offset).max(at);
            }
        }
        start
    }

    fn changes(&self) -> impl Iterator<Item = (Time, i64)> {
        self.changes.iter().copied().take_while(|&(at, _)| at < Time::NEVER)
    }
}

fn millis_to(day: Date) -> i64 {
    day.duration_since(EPOCH).as_millis() as i64
}

impl Period {
    /// When the period that holds `time` begins, and when the next does.
    pub fn around(self, time: Time, zone: &Zone) -> (Time, Time) {
        let today = zone.date_at(time);
        let (first, length) = match self {
            Period::Month => (today.first_of_month(), 1.month()),
            Period::Week => {
                (today.saturating_sub(today.weekday().to_monday_zero_offset().days()), 1.week())
            }
        };
        // The calendar ends with the year 9999.
        let next = first.checked_add(length).map_or(Time::NEVER, |next| zone.start_of(next));
        (zone.start_of(first), next)
    }
}

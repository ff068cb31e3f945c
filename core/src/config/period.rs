//! The weeks and months over which budgets count.

use jiff::ToSpan;

use super::Zone;
use crate::prelude::*;
use crate::units::Time;
use crate::words::worded_enum;

worded_enum!(Period { Month = "month", Week = "week" });

impl Period {
    /// When the period that holds `time` begins, and when the next does.
    pub fn around(self, time: Time, zone: &Zone) -> (Time, Time) {
        let today = zone.local(time).date();
        let (first, length) = match self {
            Period::Month => (today.first_of_month(), 1.month()),
            Period::Week => {
                (today.saturating_sub(today.weekday().to_monday_zero_offset().days()), 1.week())
            }
        };
        // The calendar ends with the year 9999.
        let next = first.checked_add(length).map_or(Time::NEVER, |next| zone.time_of(next.into()));
        (zone.time_of(first.into()), next)
    }
}

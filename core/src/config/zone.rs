//! The lab's time zone. The core has no table of zones, so its driver says when the clocks change.

use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::units::Time;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const DAY: i64 = 86_400_000;
/// Enough for six years of summer time.
const MAX_CHANGES: usize = 12;

/// All figures are milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    /// How long after the epoch time 0 lies. That is 0 except in a simulation.
    origin: i64,
    /// How far the lab's clocks are ahead of UTC before the first change.
    offset: i64,
    /// When the offset changes, counted from the epoch, and its new value.
    changes: [Option<(i64, i64)>; MAX_CHANGES],
}

/// A simulation begins as a week and a month of 30 days do.
impl Default for Zone {
    fn default() -> Zone {
        let utc = Zone::new(0, []);
        utc.counting_from(utc.time_of(DateTime::constant(2026, 6, 1, 0, 0, 0, 0)))
    }
}

impl Zone {
    /// `changes` are in the order of their times, and only the first few count.
    pub fn new(offset: i64, changes: impl IntoIterator<Item = (Time, i64)>) -> Zone {
        let mut given = changes.into_iter().map(|(at, offset)| (signed(at), offset));
        Zone { origin: 0, offset, changes: core::array::from_fn(|_| given.next()) }
    }

    /// The same zone for a simulation that begins at this real time.
    pub fn counting_from(self, origin: Time) -> Zone {
        Zone { origin: signed(origin), ..self }
    }

    /// How far the lab's clocks are ahead of [`Time`].
    pub fn offset_at(self, time: Time) -> i64 {
        self.origin + self.offset_from_utc(signed(time).saturating_add(self.origin))
    }

    fn offset_from_utc(self, real: i64) -> i64 {
        let last = self.changes.iter().flatten().rfind(|&&(at, _)| at <= real);
        last.map_or(self.offset, |&(_, offset)| offset)
    }

    /// What the lab's clocks show at this time.
    pub fn local(self, time: Time) -> DateTime {
        let millis = signed(time).saturating_add(self.offset_at(time));
        EPOCH.saturating_add(SignedDuration::from_millis(millis))
    }

    /// When the lab's clocks first show this. A time that they skip is read as before the change.
    pub(crate) fn time_of(self, local: DateTime) -> Time {
        let local = local.duration_since(EPOCH).as_millis() as i64;
        let [before, after] = [-DAY, DAY].map(|shift| self.offset_from_utc(local + shift));
        let holds = |offset: i64| self.offset_from_utc(local - offset) == offset;
        self.time_of_real(local - if holds(before) || !holds(after) { before } else { after })
    }

    /// The time that lies this long after the epoch.
    pub(crate) fn time_of_real(self, millis: i64) -> Time {
        Time((millis - self.origin).max(0) as u64)
    }
}

fn signed(time: Time) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    fn utc(text: &str) -> Time {
        Zone::new(0, []).time_of(text.parse().unwrap())
    }

    #[test]
    fn local_times_are_right_around_each_change() {
        let changes = [(utc("2027-03-28T01:00"), 2 * HOUR), (utc("2027-10-31T01:00"), HOUR)];
        let berlin = Zone::new(HOUR, changes);
        for (local, real) in [
            ("2027-03-28T01:59", "2027-03-28T00:59"),
            ("2027-03-28T02:30", "2027-03-28T01:30"),
            ("2027-03-28T03:00", "2027-03-28T01:00"),
            ("2027-10-31T02:30", "2027-10-31T00:30"),
            ("2027-10-31T03:00", "2027-10-31T02:00"),
            ("2027-12-01T09:00", "2027-12-01T08:00"),
        ] {
            assert_eq!(berlin.time_of(local.parse().unwrap()), utc(real), "{local}");
        }
        assert_eq!(berlin.local(utc("2027-07-01T07:00")).to_string(), "2027-07-01T09:00:00");
    }
}

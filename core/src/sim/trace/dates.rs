//! Dates and times as they stand in a table. Only their differences matter, so one without a zone
//! is taken as UTC.

use jiff::civil::DateTime;

use crate::prelude::*;
use crate::units::Time;
use crate::words::worded_enum;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
    DateOrder { DayFirst = "dmy", MonthFirst = "mdy" }
}

/// A date whose day and month may yet change places.
#[derive(Clone, Copy)]
pub(super) struct Date {
    year: i16,
    /// The month and the day; or if `is_ambiguous`, the two in the order written.
    pair: (i8, i8),
    is_ambiguous: bool,
    /// Milliseconds from its midnight in UTC.
    clock: i64,
}

impl Date {
    pub fn parse(cell: &str) -> Option<Date> {
        let lower = cell.to_ascii_lowercase();
        let (day, clock, year) = match lower.find(':') {
            Some(colon) => {
                let (day, clock) = lower
                    .split_at(lower[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
                // `date` prints the year last.
                let last = clock.rsplit_once(' ').filter(|(_, year)| {
                    year.len() == 4 && year.bytes().all(|byte| byte.is_ascii_digit())
                });
                let (clock, year) = last.unwrap_or((clock, ""));
                let before_t =
                    day.strip_suffix('t').filter(|day| day.ends_with(|c: char| c.is_ascii_digit()));
                (before_t.unwrap_or(day), time_of_day(clock)?, year)
            }
            None => (&*lower, 0, ""),
        };
        let is_word = |word: &&str| {
            !word.is_empty() && *word != "at" && !WEEKDAYS.iter().any(|day| word.starts_with(day))
        };
        let words: Vec<&str> =
            day.split(|c: char| !c.is_alphanumeric()).chain([year]).filter(is_word).collect();
        let month = |word: &str| {
            let at = MONTHS.iter().position(|name| word.len() >= 3 && name.starts_with(word))?;
            Some(at as i8 + 1)
        };
        let small = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<i8>().ok();
        let (year, pair, is_ambiguous) = match words[..] {
            [year, second, third] if year.len() == 4 && month(year).is_none() => {
                (year, (month(second).or(small(second))?, small(third)?), false)
            }
            [first, second, year] => match (month(first), month(second)) {
                (Some(month), _) => (year, (month, small(second)?), false),
                (_, Some(month)) => (year, (month, small(first)?), false),
                // Where points part a date, the day comes first.
                _ if day.contains('.') => (year, (small(second)?, small(first)?), false),
                _ => (year, (small(first)?, small(second)?), true),
            },
            _ => return None,
        };
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (2, short @ ..70) => 2000 + short,
            (2, short) => 1900 + short,
            (4, year) => year,
            _ => return None,
        };
        Some(Date { year, pair, is_ambiguous, clock })
    }

    /// The order that the date must be written in, if only one would do.
    pub fn shows_order(self) -> Option<DateOrder> {
        match self.pair {
            (13.., _) if self.is_ambiguous => Some(DateOrder::DayFirst),
            (_, 13..) if self.is_ambiguous => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    pub fn time(self, order: Option<DateOrder>) -> Result<Time, String> {
        let (month, day) = match (self.pair, order) {
            ((first, second), Some(DateOrder::DayFirst)) if self.is_ambiguous => (second, first),
            ((first, second), None) if self.is_ambiguous && first != second => {
                return Err("is an ambiguous date: the day or the month could come first. Say which with --dates dmy or --dates mdy".into());
            }
            (pair, _) => pair,
        };
        let midnight = DateTime::new(self.year, month, day, 0, 0, 0, 0)
            .map_err(|_| "is not a day of the calendar, or not written as the other dates are")?;
        let millis =
            midnight.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_millis()
                + i128::from(self.clock);
        millis.try_into().map(Time).map_err(|_| "lies before 1970".into())
    }
}

/// `7:01`, `07:01:55.25`, `7:01:55 pm`, `07:01:55z` or `07:01:55+02:00`.
fn time_of_day(text: &str) -> Option<i64> {
    let (clock, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()),
    );
    let rest: String = rest.chars().filter(|c| !c.is_whitespace() && *c != '.').collect();
    let mut parts = clock.splitn(3, ':');
    let (hour, minute) = (parts.next()?.parse::<u8>().ok()?, parts.next()?.parse::<u8>().ok()?);
    let millis =
        parts.next().map_or(Some(0), |secs| crate::units::scaled(&secs.replace(',', "."), 1000))?;
    let (hour, zone) = match rest.split_at_checked(2) {
        Some(("am", zone)) if hour <= 12 => (hour % 12, zone),
        Some(("pm", zone)) if hour <= 12 => (hour % 12 + 12, zone),
        _ => (hour, &*rest),
    };
    let zone = ["utc", "gmt", "z"]
        .iter()
        .find_map(|name| zone.strip_prefix(name))
        .unwrap_or(zone)
        .replace(':', "");
    let ahead = match (zone.len(), zone.parse::<i64>()) {
        (0, _) => 0,
        (2 | 3, Ok(hours)) => hours * 60,
        (5, Ok(both)) => both / 100 * 60 + both % 100,
        _ => return None,
    };
    (hour <= 24 && minute < 60 && millis <= 61_000)
        .then(|| (i64::from(hour) * 60 + i64::from(minute) - ahead) * 60_000 + millis as i64)
}

use core::ops::{Add, Sub};

use super::{scaled, split_number};
use crate::prelude::*;
use crate::text::split_while;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// An instant, in milliseconds since the epoch or since a simulation began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

/// A length of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub u64);

/// A time limit as someone typed it, which may say "none".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLimit(pub Option<Span>);

impl Time {
    /// When something without a limit ends.
    pub const NEVER: Time = Time(u64::MAX);

    pub const fn secs(self) -> u64 {
        self.0 / SECOND
    }

    pub(crate) fn shifted(self, millis: i64) -> Time {
        Time(self.0.saturating_add_signed(millis))
    }

    /// When something that starts now and has this limit ends at the latest.
    pub(crate) fn after_limit(self, limit: Option<Span>) -> Time {
        limit.map_or(Time::NEVER, |limit| self + limit)
    }
}

impl Span {
    pub const ZERO: Span = Span(0);
    pub const MAX: Span = Span(100 * 365 * DAY);

    pub const fn from_secs(secs: u64) -> Span {
        Span(secs.saturating_mul(SECOND))
    }

    pub const fn secs(self) -> u64 {
        self.0 / SECOND
    }

    /// The two largest units only, as `2d3h` or `5m10s`.
    pub fn rough(self) -> Span {
        let step = match self.0 {
            DAY.. => HOUR,
            HOUR.. => MINUTE,
            _ => SECOND,
        };
        Span(self.0.saturating_add(step / 2) / step * step)
    }
}

impl Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        Time(self.0.saturating_add(span.0))
    }
}

/// The time from `earlier` to `self`; never negative.
impl Sub for Time {
    type Output = Span;

    fn sub(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl From<Span> for core::time::Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut rest, mut text) = (self.0, String::new());
        for (unit, suffix) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (1, "ms")] {
            if rest >= unit {
                text += &format!("{}{suffix}", rest / unit);
                rest %= unit;
            }
        }
        f.pad(if text.is_empty() { "0s" } else { &text })
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Span, String> {
        let lower = text.trim().to_ascii_lowercase();
        let has_units = lower.contains(|c: char| c.is_ascii_alphabetic());
        match if has_units { with_units(&lower) } else { clock_form(&lower) } {
            Some(millis) if millis <= Span::MAX.0 => Ok(Span(millis)),
            Some(_) => Err(format!("`{text}` is longer than 100 years")),
            None => Err(format!("`{text}` is not a duration; write 90s, 1h30m, 2d or 1:30:00")),
        }
    }
}

impl Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(limit) => limit.fmt(f),
            None => f.write_str("none"),
        }
    }
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<TimeLimit, String> {
        if ["none", "unlimited", "infinite", "-1"].contains(&&*text.to_ascii_lowercase()) {
            return Ok(TimeLimit(None));
        }
        Ok(TimeLimit(Some(text.parse()?).filter(|&span| span != Span::ZERO)))
    }
}

fn with_units(mut text: &str) -> Option<u64> {
    let mut total = 0u64;
    while !text.is_empty() {
        let (number, rest) = split_number(text);
        let (word, rest) = split_while(rest.trim_start(), |c| c.is_ascii_alphabetic());
        let unit = match word {
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        total = total.saturating_add(scaled(number, unit)?);
        text = rest.trim_start();
    }
    Some(total)
}

/// Slurm's forms: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`.
fn clock_form(text: &str) -> Option<u64> {
    let fields: Vec<&str> = text.splitn(2, '-').flat_map(|part| part.split(':')).collect();
    let units: &[u64] = match (text.split_once('-'), fields.len()) {
        (Some((days, _)), 2..=4) if !days.contains(':') => &[DAY, HOUR, MINUTE, SECOND],
        (None, 1 | 2) => &[MINUTE, SECOND],
        (None, 3) => &[HOUR, MINUTE, SECOND],
        _ => return None,
    };
    if text.contains('.') {
        return None;
    }
    fields
        .iter()
        .zip(units)
        .try_fold(0u64, |total, (field, &unit)| Some(total.saturating_add(scaled(field, unit)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_come_in_our_forms_and_slurms() {
        let cases = [
            ("90s", 90),
            ("1h30m", 5400),
            ("1H 30M", 5400),
            ("1.5h", 5400),
            ("2 days", 172_800),
            ("10", 600),
            ("2:30", 150),
            ("72:00:00", 259_200),
            ("3-0", 259_200),
            ("1-2:04", 93_840),
            ("1-02:04:05", 93_845),
        ];
        for (text, secs) in cases {
            assert_eq!(text.parse(), Ok(Span::from_secs(secs)), "{text}");
        }
    }

    #[test]
    fn bad_durations_are_errors() {
        for text in ["", "h", "1h30", "1.5", "-5", "1:2:3:4", "1:2-3", "1x", "1..2s", "999999w"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn zero_and_unlimited_mean_no_limit() {
        for text in ["0", "UNLIMITED", "infinite", "none"] {
            assert_eq!(text.parse(), Ok(TimeLimit(None)));
        }
    }

    #[test]
    fn spans_print_as_they_are_typed() {
        assert_eq!(Span(93_845_000).to_string(), "1d2h4m5s");
        assert_eq!(Span(93_845_000).rough().to_string(), "1d2h");
        assert_eq!(Span(3_599_700).rough().to_string(), "1h");
    }
}

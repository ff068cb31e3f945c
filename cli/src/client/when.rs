//! Times as people write them in options.

use jiff::{Timestamp, Zoned, civil};
use rota_core::job::Begin;
use rota_core::units::{Span, Time};

use crate::sys::clock;

/// The time zone is looked up only if the text needs it.
pub fn parse_begin(text: &str, now: impl FnOnce() -> Zoned) -> Result<Begin, String> {
    let has_unit = text.ends_with(char::is_alphabetic);
    if let Some(delay) = Begin::parse_delay(text) {
        return delay;
    }
    if has_unit && let Ok(span) = text.parse() {
        return Ok(Begin::After(span));
    }
    parse_date(text, now)
        .map(Begin::At)
        .ok_or_else(|| format!("`{text}` is not a time; write 18:00, 2027-01-31T09:00 or now+2h"))
}

pub fn parse_date(text: &str, now: impl FnOnce() -> Zoned) -> Option<Time> {
    let at = text.parse::<Timestamp>().ok().or_else(|| local_time(text, &now()))?;
    Some(Time(at.as_millisecond().max(0) as u64))
}

/// A date, or a span that is counted back from now.
pub fn past_time(text: &str) -> Result<Time, String> {
    if text == "now" {
        return Ok(clock::wall_time());
    }
    if text.ends_with(char::is_alphabetic)
        && let Ok(ago) = text.parse::<Span>()
    {
        return Ok(Time(clock::wall_time().0.saturating_sub(ago.0)));
    }
    let date = if text.contains(['-', '@']) { parse_date(text, Zoned::now) } else { None };
    date.ok_or_else(|| format!("`{text}` is not a time; write 7d, 2027-01-31 or 2027-01-31T09:00"))
}

/// A time of day means its next occurrence.
fn local_time(text: &str, now: &Zoned) -> Option<Timestamp> {
    let place = |time: civil::DateTime| {
        time.to_zoned(now.time_zone().clone()).ok().map(|at| at.timestamp())
    };
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    let time_of_day = match text {
        "midnight" | "tomorrow" => civil::Time::midnight(),
        "noon" => civil::time(12, 0, 0, 0),
        _ if text.contains('-') => return place(text.parse().ok()?),
        _ => format!("{}{text}", if text.find(':')? == 1 { "0" } else { "" }).parse().ok()?,
    };
    let today = place(now.date().to_datetime(time_of_day)).filter(|&at| at > now.timestamp());
    today.or_else(|| place(now.date().tomorrow().ok()?.to_datetime(time_of_day)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(text: &str) -> Result<Begin, String> {
        parse_begin(text, || "2027-01-31T12:00+02:00[+02:00]".parse().unwrap())
    }

    #[test]
    fn times_are_local_and_in_the_future() {
        for (text, utc) in [
            ("18:00", "2027-01-31T16:00Z"),
            ("9:30", "2027-02-01T07:30Z"),
            ("tomorrow", "2027-01-31T22:00Z"),
            ("2027-03-01", "2027-02-28T22:00Z"),
            ("2027-03-01T09:00:00", "2027-03-01T07:00Z"),
            ("2027-03-01T09:00:00Z", "2027-03-01T09:00Z"),
        ] {
            let expected = utc.parse::<Timestamp>().unwrap().as_millisecond() as u64;
            assert_eq!(begin(text), Ok(Begin::At(Time(expected))), "{text}");
        }
    }

    #[test]
    fn delays_count_from_submission() {
        for text in ["now+2m", "+2minutes", "now+120", "2m"] {
            assert_eq!(begin(text), Ok(Begin::After(Span::from_secs(120))), "{text}");
        }
    }

    #[test]
    fn ambiguous_times_are_refused() {
        for text in ["18", "01/02/2027", "25:00", "soon", ""] {
            assert!(begin(text).is_err(), "{text}");
        }
    }
}

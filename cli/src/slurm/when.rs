//! Dates and times of day as Slurm's commands read and print them.

use jiff::{ToSpan, Zoned, civil};
use rota_core::job::Begin;
use rota_core::units::Time;

use crate::client::when;

const TIMES_OF_DAY: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

/// Slurm's forms, such as `teatime`, `4:30PM`, `01/31/27-09:30` and `tomorrowT10:00`, and Rota's.
pub fn parse_begin(text: &str, now: impl Fn() -> Zoned) -> Result<Begin, String> {
    let lower = text.trim().to_ascii_lowercase();
    when::parse_begin(text, &now).or_else(|why| {
        let text = lower.strip_prefix("uts").map_or(lower.clone(), |secs| format!("@{secs}"));
        let at = || {
            Some(Begin::At(Time(moment(&text, &now())?.timestamp().as_millisecond().max(0) as u64)))
        };
        when::parse_begin(&text, &now).ok().or_else(at).ok_or(why)
    })
}

/// A date, a time of day, or both in either order. What is left out is the next that will come.
fn moment(text: &str, now: &Zoned) -> Option<Zoned> {
    let today = now.date();
    let both = |(at, _): (usize, &str)| {
        let (first, second) = (text[..at].trim(), text[at + 1..].trim());
        let pair =
            |date, time| Some(day(date, today, Look::Ahead)?.to_datetime(time_of_day(time)?));
        pair(first, second).or_else(|| pair(second, first))
    };
    let local = match time_of_day(text) {
        Some(time) if time > now.time() => today.to_datetime(time),
        Some(time) => today.tomorrow().ok()?.to_datetime(time),
        None => match day(text, today, Look::Ahead) {
            Some(date) => date.into(),
            None => text.match_indices([' ', '-', 't']).find_map(both)?,
        },
    };
    local.to_zoned(now.time_zone().clone()).ok()
}

/// `teatime`, `16:00`, `16:00:30` or `4:00 pm`.
pub fn time_of_day(text: &str) -> Option<civil::Time> {
    if let Some(&(_, hour)) = TIMES_OF_DAY.iter().find(|(word, _)| *word == text) {
        return civil::Time::new(hour, 0, 0, 0).ok();
    }
    let halves = [("am", 0), ("pm", 12)].into_iter();
    let half = halves.filter_map(|(word, hours)| Some((text.strip_suffix(word)?, hours))).next();
    let (hour, minute, second) = match numbers(half.map_or(text, |(clock, _)| clock.trim()), ':')?[..]
    {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some(_) if hour > 12 => return None,
        Some((_, hours)) => hour % 12 + hours,
        None => hour,
    };
    civil::Time::new(hour, minute, second, 0).ok()
}

/// Where a date without a year is looked for.
#[derive(Clone, Copy)]
pub enum Look {
    Ahead,
    Back,
}

/// `today`, `tomorrow`, `2027-01-31`, or the month first: `013127`, `01/31/27` or `01.31`.
pub fn day(text: &str, today: civil::Date, look: Look) -> Option<civil::Date> {
    let parts = match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if text.contains('-') => return civil::Date::strptime("%Y-%m-%d", text).ok(),
        _ if text.contains(['/', '.']) => numbers(&text.replace('.', "/"), '/')?,
        _ if [4, 6].contains(&text.len()) => {
            let pair = |at| text.get(at..at + 2)?.parse().ok();
            (0..text.len()).step_by(2).map(pair).collect::<Option<_>>()?
        }
        _ => return None,
    };
    match parts[..] {
        [month, day, year @ 0..100] => civil::Date::new(2000 + i16::from(year), month, day).ok(),
        [month, day] => {
            let date = civil::Date::new(today.year(), month, day).ok()?;
            match look {
                Look::Ahead if date < today => date.checked_add(1.year()).ok(),
                Look::Back if date > today => date.checked_sub(1.year()).ok(),
                _ => Some(date),
            }
        }
        _ => None,
    }
}

fn numbers(text: &str, between: char) -> Option<Vec<i8>> {
    text.split(between).map(|part| part.parse().ok().filter(|&number| number >= 0)).collect()
}

/// A time as `SLURM_TIME_FORMAT` asks: `relative`, a pattern of strftime's, or else the standard form.
pub fn formatted(time: &Zoned, format: &str, now: impl FnOnce() -> Zoned) -> String {
    const STANDARD: &str = "%Y-%m-%dT%H:%M:%S";
    let pattern = match format {
        "relative" => match (time.date() - now().date()).get_days() {
            -1 => "Ystday %H:%M",
            0 => "%H:%M:%S",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        },
        own if own.contains('%') => own,
        _ => STANDARD,
    };
    jiff::fmt::strtime::format(pattern, time)
        .unwrap_or_else(|_| time.strftime(STANDARD).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn now() -> Zoned {
        "2027-01-31T12:00+02:00[+02:00]".parse().unwrap()
    }

    #[test]
    fn what_a_time_leaves_out_is_the_next_to_come() {
        for (text, local) in [
            ("teatime", "2027-01-31T16:00"),
            ("Elevenses", "2027-02-01T11:00"),
            ("12:30 AM", "2027-02-01T00:30"),
            ("noon tomorrow", "2027-02-01T12:00"),
            ("todayTteatime", "2027-01-31T16:00"),
            ("01/15", "2028-01-15T00:00"),
            ("0203-9:30pm", "2027-02-03T21:30"),
        ] {
            let expected: jiff::Timestamp = format!("{local}+02:00").parse().unwrap();
            let expected = Begin::At(Time(expected.as_millisecond() as u64));
            assert_eq!(parse_begin(text, now), Ok(expected), "{text}");
        }
        for text in ["13:00pm", "31/01/27", "teatime noon", "é123", "uts", "t"] {
            assert!(parse_begin(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn a_pattern_that_is_not_one_gives_the_standard_form() {
        let later = now() + 2.days();
        let all = ["relative", "%s", "%", "standard"].map(|format| formatted(&later, format, now));
        assert_eq!(all, ["Tue 12:00", "1801562400", "2027-02-02T12:00:00", "2027-02-02T12:00:00"]);
    }
}

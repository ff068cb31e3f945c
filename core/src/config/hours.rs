//! Hours that come round every week, as `Mon-Fri 09:00-18:00`.

use super::Zone;
use crate::prelude::*;
use crate::units::{Span, Time};

const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;
pub(crate) const WEEK: Span = Span(7 * DAY);
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Stretches in milliseconds from Monday's midnight: rising, apart, and within one week.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hours(Vec<(u64, u64)>);

impl Hours {
    pub fn joined(all: &[Hours]) -> Hours {
        let mut spans: Vec<(u64, u64)> = all.iter().flat_map(|hours| &hours.0).copied().collect();
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1;
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
        Hours(spans)
    }

    /// The stretch that holds `time`, or else the next.
    pub fn next(&self, time: Time, zone: Zone) -> Option<(Time, Time)> {
        let offset = zone.offset_at(time);
        let into_week = (i128::from(time.0) + i128::from(offset) + i128::from(3 * DAY))
            .rem_euclid(WEEK.0.into()) as u64;
        let (from, until) = self.two_weeks().find(|&(_, until)| until > into_week)?;
        let at = |edge: u64| {
            let as_now = time + Span(edge.saturating_sub(into_week));
            as_now.shifted(offset - zone.offset_at(as_now))
        };
        Some((at(from), at(until).max(time + Span(1))))
    }

    /// The longest time between two stretches.
    pub fn longest_gap(&self) -> Span {
        let pairs = self.two_weeks().zip(self.two_weeks().skip(1));
        Span(pairs.map(|(earlier, later)| later.0 - earlier.1).max().unwrap_or(u64::MAX))
    }

    fn two_weeks(&self) -> impl Iterator<Item = (u64, u64)> {
        [0, WEEK.0]
            .into_iter()
            .flat_map(|week| self.0.iter().map(move |(from, until)| (week + from, week + until)))
    }
}

/// Without days, it means every day. Hours that end before they begin run into the next day.
impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Hours, String> {
        let lower = text.to_lowercase().replace('–', "-");
        let (days, clock) = lower.split_at(lower.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let days = if days.trim().is_empty() { Some((0..7).collect()) } else { parse_days(days) };
        let times = clock
            .split_once('-')
            .and_then(|(from, until)| parse_clock(from).zip(parse_clock(until)));
        let Some((days, (from, until))) =
            days.zip(times).filter(|(_, (from, until))| from != until && *from < DAY)
        else {
            return Err(format!("`{text}` is not hours; write \"Mon-Fri 09:00-18:00\""));
        };
        let mut spans = Vec::new();
        for midnight in days.into_iter().map(|day: u64| day * DAY) {
            if from < until {
                spans.push((midnight + from, midnight + until));
            } else {
                let next = (midnight + DAY) % WEEK.0;
                spans.extend([(midnight + from, midnight + DAY), (next, next + until)]);
            }
        }
        spans.retain(|(from, until)| from < until);
        Ok(Hours::joined(&[Hours(spans)]))
    }
}

fn parse_days(list: &str) -> Option<Vec<u64>> {
    let day = |word: &str| {
        let word = word.trim();
        let at = DAYS.iter().position(|name| word.len() >= 3 && name.starts_with(word))?;
        Some(at as u64)
    };
    let mut days = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = day(first).zip(day(last))?;
        days.extend((0..=(last + 7 - first) % 7).map(|nth| (first + nth) % 7));
    }
    Some(days)
}

fn parse_clock(text: &str) -> Option<u64> {
    let (hour, minute) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
    let hour: u8 = hour.parse().ok()?;
    let minute: u8 = minute.parse().ok().filter(|&minute| minute < 60)?;
    Some((u64::from(hour) * 60 + u64::from(minute)) * MINUTE).filter(|&at| at <= DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 60 * MINUTE;

    fn next(text: &str, hour: u64, zone: Zone) -> (u64, u64) {
        let (from, until) = text.parse::<Hours>().unwrap().next(Time(hour * HOUR), zone).unwrap();
        (from.0 / HOUR, until.0 / HOUR)
    }

    #[test]
    fn hours_skip_the_weekend_and_may_pass_midnight() {
        assert_eq!(
            next("Mon-Fri 09:00-18:00", 4 * 24 + 18, Zone::default()),
            (7 * 24 + 9, 7 * 24 + 18)
        );
        assert_eq!(next("Sat, Sun 22-6", 1, Zone::default()), (1, 6));
        assert_eq!("mon-fri 9-18".parse::<Hours>().unwrap().longest_gap(), Span(63 * HOUR));
    }

    #[test]
    fn hours_follow_a_change_to_summer_time() {
        let winter = Zone::default().offset_at(Time(0));
        let zone = Zone::new(winter, [(Time(2 * HOUR), winter + HOUR as i64)]);
        assert_eq!([next("9-18", 0, zone), next("9-18", 3, zone)], [(8, 17); 2]);
    }

    #[test]
    fn bad_hours_are_refused() {
        for text in ["", "Mon", "9", "9-9", "9-25", "Mo 9-18", "Mon-Fry 9-18", "9:60-10"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}

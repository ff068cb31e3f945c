//! The span of time that `sacct` looks at, and the ways to write its ends.

use jiff::Zoned;
use rota_core::job::{Job, JobState, Status};
use rota_core::slurm::{Fault, Parsed, state_names};
use rota_core::units::{Span, Time};

use crate::client::when::parse_date;
use crate::slurm::output::date;
use crate::slurm::when::{Look, day, time_of_day};
use crate::slurm::{fault, jobs};

#[derive(Clone, Copy)]
pub struct Window {
    pub from: Time,
    pub until: Time,
}

impl Window {
    pub fn new(parsed: &Parsed) -> Result<Window, Fault> {
        let now = Zoned::now();
        let given = |option| {
            let invalid = |text| {
                let advice = "write 2027-01-31T09:00 or now-2days";
                fault(format!("Invalid time specification: {text}; {advice}"))
            };
            let read = |text| parse_time(text, &now).ok_or_else(|| invalid(text));
            parsed.last(option).map(read).transpose()
        };
        let (start, end) = (given("starttime")?, given("endtime")?);
        let present = instant(&now);
        let from = match start {
            Some(start) => start,
            None if parsed.has("jobs") => Time(0),
            None if parsed.has("state") => present,
            None => now.start_of_day().map_or(Time(0), |midnight| instant(&midnight)),
        };
        // With states and only a start, the question is about that one moment.
        let until = end.or(start.filter(|_| parsed.has("state")));
        let last = until.unwrap_or(present);
        if from.secs() > last.secs() {
            let (from, last) = (date(from), date(last));
            return Err(fault(format!(
                "Start time ({from}) requested is after end time ({last})."
            )));
        }
        // The server's clock may be ahead of this host's, so an open end is not cut at the present.
        Ok(Window { from, until: until.unwrap_or(Time::NEVER) })
    }

    /// Times are compared in whole seconds, as they are shown.
    pub fn overlaps(self, start: Time, end: Option<Time>) -> bool {
        start.secs() <= self.until.secs() && end.is_none_or(|end| end.secs() >= self.from.secs())
    }

    /// Whether the job was in this state at some time of the window.
    pub fn has_in_state(self, job: &Job, state: &str) -> bool {
        let end = if let Status::Ended(ending) = &job.status { Some(ending.at) } else { None };
        let start = jobs::last_run(job).map(|run| run.start);
        let lasted = |start: Time, end: Option<Time>| {
            self.overlaps(start, None) && end.is_none_or(|end| end > self.from)
        };
        if state == state_names(JobState::Pending).0 {
            lasted(job.submit, start.or(end))
        } else if state == state_names(JobState::Running).0 {
            start.is_some_and(|start| lasted(start, end))
        } else {
            state == state_names(job.state()).0 && end.is_some_and(|at| self.overlaps(at, end))
        }
    }

    /// The part of a job's or a step's time that lies in the window.
    pub fn truncate(self, start: Time, end: Option<Time>) -> (Time, Option<Time>) {
        let is_over = self.until <= crate::sys::clock::wall_time();
        let end = end.or(is_over.then_some(self.until));
        let within = |time: Time| time.min(self.until).max(self.from);
        (within(start), end.map(within))
    }
}

fn instant(time: &Zoned) -> Time {
    Time(time.timestamp().as_millisecond().max(0) as u64)
}

/// A time of day is today's, and a date without a year is the latest such date.
fn parse_time(text: &str, now: &Zoned) -> Option<Time> {
    let word = text.trim().to_ascii_lowercase();
    if let Some(offset) = word.strip_prefix("now") {
        let span =
            |text: &str| text.parse().map(Span::from_secs).or_else(|_| text.parse::<Span>()).ok();
        return match offset.split_at_checked(1) {
            None if offset.is_empty() => Some(instant(now)),
            Some(("-", ago)) => Some(Time(instant(now).0.saturating_sub(span(ago)?.0))),
            Some(("+", ahead)) => Some(instant(now) + span(ahead)?),
            _ => None,
        };
    }
    let today = now.date();
    let both = word.match_indices(['-', 't', ' ']).find_map(|(at, _)| {
        Some(day(&word[..at], today, Look::Back)?.to_datetime(time_of_day(&word[at + 1..])?))
    });
    let local = both
        .or_else(|| Some(day(&word, today, Look::Back)?.at(0, 0, 0, 0)))
        .or_else(|| Some(today.to_datetime(time_of_day(&word)?)));
    match local {
        Some(local) => Some(instant(&local.to_zoned(now.time_zone().clone()).ok()?)),
        None if text.contains(['-', '@']) => parse_date(text, || now.clone()),
        None => None,
    }
}

#[cfg(test)]
#[test]
fn times_are_read_in_each_of_slurms_forms() {
    let now: Zoned = "2027-01-31T12:00+02:00[+02:00]".parse().unwrap();
    for (text, local) in [
        ("now-2days", "2027-01-29T12:00"),
        ("now-1week", "2027-01-24T12:00"),
        ("now+90", "2027-01-31T12:01:30"),
        ("today", "2027-01-31T00:00"),
        ("teatime", "2027-01-31T16:00"),
        ("9:30", "2027-01-31T09:30"),
        ("9:30:15PM", "2027-01-31T21:30:15"),
        ("012427", "2027-01-24T00:00"),
        ("1224", "2026-12-24T00:00"),
        ("01/02/26-18:00", "2026-01-02T18:00"),
        ("01.02", "2027-01-02T00:00"),
        ("2026-07-03", "2026-07-03T00:00"),
        ("2026-07-03-11:40", "2026-07-03T11:40"),
        ("2026-07-03T11:40:05", "2026-07-03T11:40:05"),
        ("2026-07-03T09:40:00Z", "2026-07-03T11:40"),
    ] {
        let expected =
            local.parse::<jiff::civil::DateTime>().unwrap().to_zoned(now.time_zone().clone());
        assert_eq!(parse_time(text, &now), Some(instant(&expected.unwrap())), "{text}");
    }
    for text in ["", "18", "123", "1340", "25:00", "nowhere", "nowé", "é1é", "now-"] {
        assert_eq!(parse_time(text, &now), None, "{text}");
    }
}

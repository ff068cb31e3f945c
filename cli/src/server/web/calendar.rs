//! The bookings as an iCalendar feed (RFC 5545).
//!
//! Each stretch of a weekly booking is an event of its own, in UTC. A recurrence rule would need the
//! lab's time zone spelled out to stay right across summer time.

use jiff::Timestamp;
use rota_core::state::State;
use rota_core::units::{Span, Time};
use rota_core::view::{self, BookingView};
use rota_core::words::{counted, listed, printable};

pub const KIND: &str = "text/calendar; charset=utf-8";

/// How far a weekly booking is listed, from its next start: 26 weeks, less what summer time may take.
const MAX_AHEAD: Span = Span::from_secs((26 * 7 * 24 - 2) * 3600);
/// The bookings share these equally.
const MAX_EVENTS: usize = 20_000;
const MAX_LINE_BYTES: usize = 75;

/// A calendar must have a component, so one with no event has this.
const UTC_ZONE: [(&str, &str); 8] = [
    ("BEGIN", "VTIMEZONE"),
    ("TZID", "UTC"),
    ("BEGIN", "STANDARD"),
    ("DTSTART", "19700101T000000"),
    ("TZOFFSETFROM", "+0000"),
    ("TZOFFSETTO", "+0000"),
    ("END", "STANDARD"),
    ("END", "VTIMEZONE"),
];

pub fn render(state: &State, now: Time) -> String {
    let lab = &state.config().name;
    let title = escaped(&format!("GPU bookings ({lab})"));
    let mut text = lines(&[
        ("BEGIN", "VCALENDAR"),
        ("VERSION", "2.0"),
        ("PRODID", "-//Rota//Bookings//EN"),
        ("NAME", &title),
        ("X-WR-CALNAME", &title),
        ("REFRESH-INTERVAL;VALUE=DURATION", "PT1H"),
    ]);
    let bookings = view::bookings(state, now);
    for booking in &bookings {
        let times = view::booked_times(state, &booking.name, now);
        let times = times.take_while(|(from, _)| from.secs() < booking.from + MAX_AHEAD.secs());
        for time in times.take(MAX_EVENTS / bookings.len()) {
            text += &event(lab, booking, time, now);
        }
    }
    if bookings.is_empty() {
        text += &lines(&UTC_ZONE);
    }
    text + &lines(&[("END", "VCALENDAR")])
}

fn event(lab: &str, booking: &BookingView, (from, until): (Time, Time), now: Time) -> String {
    let BookingView { name, holders, gpus, cards, notes, every, .. } = booking;
    // A booking that happens once stays the same event if its time is changed.
    let uid = match every {
        Some(_) => format!("{name}/{}@{lab}.rota", utc(from)),
        None => format!("{name}@{lab}.rota"),
    };
    let advice = format!("A job with --booking {name} waits for this booking.");
    let notes = notes.iter().map(|note| format!("Booking {name} {note}."));
    let description: Vec<String> = notes.chain([advice]).map(|line| escaped(&line)).collect();
    lines(&[
        ("BEGIN", "VEVENT"),
        ("UID", &escaped(&uid)),
        ("DTSTAMP", &utc(now)),
        ("DTSTART", &utc(from)),
        ("DTEND", &utc(until)),
        ("SUMMARY", &escaped(&format!("{name}: {} for {holders}", counted(*gpus, "GPU")))),
        ("LOCATION", &escaped(&listed(cards))),
        ("DESCRIPTION", &description.join("\\n")),
        // The cards are busy, and the subscriber is not.
        ("TRANSP", "TRANSPARENT"),
        ("END", "VEVENT"),
    ])
}

fn utc(time: Time) -> String {
    let real = i64::try_from(time.secs()).ok().and_then(|secs| Timestamp::from_second(secs).ok());
    real.unwrap_or(Timestamp::MAX).strftime("%Y%m%dT%H%M%SZ").to_string()
}

/// One line of text, as a value.
fn escaped(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace(';', "\\;").replace(',', "\\,")
}

/// A line for each name and value. A long one is folded between two characters.
fn lines(properties: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (name, value) in properties {
        let mut length = 0;
        for character in name.chars().chain([':']).chain(value.chars()) {
            if length + character.len_utf8() > MAX_LINE_BYTES {
                text += "\r\n ";
                length = 1;
            }
            text.push(character);
            length += character.len_utf8();
        }
        text += "\r\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use rota_core::config::{Config, Source, Zone};
    use rota_core::state::State;

    use super::*;

    const HOUR: i64 = 3_600_000;

    fn time(text: &str) -> Time {
        Time(text.parse::<Timestamp>().unwrap().as_millisecond() as u64)
    }

    /// The feed of a lab in Berlin.
    fn feed(bookings: &str, now: &str) -> String {
        let rules = format!(
            "nodes.ws1 = {{ simulated = true, gpus = [{{ type = 'a', vram = '24G', count = 2 }}] }}
             bookings = [{bookings}]"
        );
        let mut state = State::new(Config::read(&Source::new("rota.toml", &rules)).unwrap());
        state.set_zone(Zone::new(HOUR, [(time("2027-03-28T01:00Z"), 2 * HOUR)]));
        render(&state, time(now))
    }

    fn values<'a>(feed: &'a str, name: &str) -> Vec<&'a str> {
        feed.split("\r\n").filter_map(|line| line.strip_prefix(name)?.strip_prefix(':')).collect()
    }

    #[test]
    fn a_weekly_booking_keeps_its_hour_across_summer_time_and_its_ids_as_time_passes() {
        let class = "{ name = 'class', users = 'ann', gpus = 1, every = 'Tue 14:00-16:00' }";
        let [before, during, after] =
            ["12:00", "14:00", "15:00"].map(|hour| feed(class, &format!("2027-03-23T{hour}Z")));
        assert_eq!(values(&before, "DTSTART")[..2], ["20270323T130000Z", "20270330T120000Z"]);
        assert_eq!(values(&before, "DTEND")[..2], ["20270323T150000Z", "20270330T140000Z"]);
        assert_eq!(values(&before, "UID").len(), 26);
        assert_eq!(values(&before, "UID"), values(&during, "UID"));
        assert_eq!(values(&before, "UID")[1..], values(&after, "UID")[..25]);
    }

    #[test]
    fn a_calendar_with_no_booking_still_has_a_component() {
        let feed = feed("", "2027-03-23T12:00Z");
        assert_eq!(values(&feed, "BEGIN"), ["VCALENDAR", "VTIMEZONE", "STANDARD"]);
    }

    #[test]
    fn text_stays_one_value_in_short_lines() {
        let long = "é".repeat(100);
        let text = lines(&[("SUMMARY", &escaped(&format!("a,b;c\\{long}\r\nEND:VEVENT")))]);
        assert!(text.split("\r\n").all(|line| line.len() <= MAX_LINE_BYTES));
        let unfolded = text.replace("\r\n ", "");
        assert!(unfolded.starts_with(&format!(r"SUMMARY:a\,b\;c\\{long}")), "{unfolded}");
        assert_eq!(unfolded.lines().count(), 1);
    }
}

//! Where weeks and months begin.

use rota_core::config::{Period, Zone};
use rota_core::units::Time;

const HOUR: i64 = 3_600_000;

fn utc(text: &str) -> Time {
    Time(format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

#[test]
fn a_period_is_the_same_before_and_after_a_change_of_summer_time() {
    let changes = [(utc("2027-03-28T01:00"), 2 * HOUR), (utc("2027-10-31T01:00"), HOUR)];
    let berlin = Zone::new(HOUR, changes);
    for (period, from, until) in [
        (Period::Month, "2027-02-28T23:00", "2027-03-31T22:00"),
        (Period::Month, "2027-09-30T22:00", "2027-10-31T23:00"),
        (Period::Month, "2027-11-30T23:00", "2027-12-31T23:00"),
        (Period::Week, "2027-03-21T23:00", "2027-03-28T22:00"),
        (Period::Week, "2027-10-24T22:00", "2027-10-31T23:00"),
    ] {
        let (from, until) = (utc(from), utc(until));
        assert_eq!(period.around(from, &berlin), (from, until));
        assert_eq!(period.around(Time(until.0 - 1), &berlin), (from, until));
        let replayed = berlin.counting_from(from);
        assert_eq!(period.around(Time(0), &replayed), (Time(0), Time((until - from).0)));
    }
}

#[test]
fn a_month_whose_first_midnight_is_skipped_begins_with_the_change() {
    let change = utc("2023-10-01T04:00");
    let asuncion = Zone::new(-4 * HOUR, [(change, -3 * HOUR)]);
    assert_eq!(Period::Month.around(Time(change.0 - 1), &asuncion).1, change);
    assert_eq!(Period::Month.around(change, &asuncion).0, change);
}

//! Bookings on timelines, in playback, and under rules that jobs were not written with.

use rota_core::config::Zone;
use rota_core::job::JobId;
use rota_core::sim::{Playback, RealLab, Simulation, TraceOptions, Workload};
use rota_core::units::Time;
use serde_json::{Value, json};

use crate::*;

const HOUR: f64 = 3600.0;
const TRACE: &str = "submit,duration,gpus,user
2026-01-30 09:00:00,36000,4,bo
2026-01-30 11:00:00,600,2,ann
";

fn rules(booking: &str) -> String {
    format!(
        "{FOUR}\nscheduler.grace = '1m'\nbookings = [{{ name = 'paper', users = 'ann', {booking} }}]"
    )
}

fn source(text: &str) -> ScenarioSource {
    ScenarioSource::new("lab", text)
}

fn run(booking: &str, jobs: &str) -> Simulation {
    Scenario::read(&source(&format!("{}\njobs = [{jobs}]", rules(booking)))).unwrap().run(|_, _| {})
}

fn hours(count: u64) -> Time {
    Time(count * 3_600_000)
}

fn trace(text: &str, rules: &str) -> Result<rota_core::sim::Trace, String> {
    Workload::read("past", text, &TraceOptions::default())?.under(&source(rules), None)
}

#[test]
fn a_booking_that_is_over_stays_on_its_lanes_and_so_does_what_was_borrowed() {
    let booking = "gpus = 2, at = '1h', for = '2h'";
    let timeline = run(booking, "{ gpus = 3, runs = '5h' }").timeline();
    let [paper] = &timeline.bookings[..] else { panic!() };
    assert_eq!((&*paper.holders, &*paper.cards), ("ann", "ws1:0,1"));
    assert_eq!((&paper.lanes[..], &paper.times[..]), (&[0, 1][..], &[(HOUR, 3.0 * HOUR)][..]));
    assert_eq!(timeline.jobs[0].runs[0].borrowed, [0]);
    assert_eq!(timeline.instants, [0.0, HOUR, 3.0 * HOUR, 5.0 * HOUR]);
}

#[test]
fn only_the_cards_of_a_booking_that_a_run_may_meet_are_marked_as_borrowed() {
    let two = "gpus = 2, at = '8h', for = '2h' }, { name = 'soon', users = 'cy', gpus = 2, at = '1h', for = '9h'";
    let timeline =
        run(two, "{ gpus = 4, time = '2h' }, { user = 'cy', gpus = 4, runs = '1h' }").timeline();
    assert_eq!(timeline.jobs[0].runs[0].borrowed, timeline.bookings[1].lanes);
    assert_eq!(timeline.jobs[1].runs[0].borrowed, timeline.bookings[0].lanes);
}

#[test]
fn a_weekly_booking_is_shown_each_week_and_does_not_prolong_the_run() {
    let class = "gpus = 1, every = 'Tue 14:00-16:00'";
    let timeline = run(class, "{ gpus = 1, runs = '10d' }").timeline();
    let expected = [38.0, 206.0].map(|from| (from * HOUR, (from + 2.0) * HOUR));
    assert_eq!(timeline.bookings[0].times, expected);
    assert_eq!(timeline.instants.last(), Some(&(240.0 * HOUR)));
    let short = run(class, "{ gpus = 1, runs = '1h' }").timeline();
    assert_eq!((&short.bookings[0].times[..], short.instants), (&expected[..1], vec![0.0, HOUR]));
}

#[test]
fn playback_tells_of_a_bookings_start_and_end_though_nobody_waits() {
    let mut playback =
        Playback::new(run("gpus = 4, at = '1h', for = '2h'", "{ gpus = 1, runs = '5h' }"));
    let mut at = |hour| {
        let moment: Value = json!(playback.moment(hours(hour)));
        (moment["happened"].clone(), playback.why(JobId(1), hours(hour)).unwrap().text)
    };
    let (after, during, before) = (at(4), at(2), at(0));
    assert_eq!(during.0, json!(["Booking paper begins on ws1:0,1,2,3, for ann."]));
    assert_eq!(after.0, json!(["Booking paper ends."]));
    assert!(before.1.contains("begins in 1h"), "{}", before.1);
    assert!(during.1.contains("in force now"), "{}", during.1);
    assert!(!after.1.contains("paper"), "{}", after.1);
}

#[test]
fn a_trace_meets_dated_bookings_as_the_scenario_saved_from_it_does() {
    let rules = rules("gpus = 2, at = '2027-01-04T01:00', for = '5h'");
    let trace = trace(TRACE, &rules).unwrap();
    assert_eq!(
        trace.notes.last().unwrap(),
        "for the bookings, the first job comes at 00:00 on Monday 2027-01-04"
    );
    let saved = Scenario::read(&source(&trace.to_toml(&rules))).unwrap();
    for scenario in [trace.scenario, saved] {
        assert_eq!(scenario.run(|_, _| {}).metrics().max_wait, 60);
    }
}

#[test]
fn other_rules_may_bring_a_dated_booking_but_not_one_that_cannot_be_kept() {
    let plain = trace(TRACE, FOUR).unwrap().scenario;
    let booked = plain.under(&source(&rules("gpus = 2, at = '2027-01-04T01:00', for = '5h'")));
    assert_eq!(booked.unwrap().run(|_, _| {}).metrics().max_wait, 60);
    let too_large = rules("gpus = 5, at = '1h', for = '5h'");
    let refusals = [
        plain.under(&source(&too_large)).unwrap_err().to_string(),
        trace(TRACE, &too_large).err().unwrap(),
    ];
    for refusal in refusals {
        assert!(refusal.contains("line 3") && refusal.contains("the lab has 4"), "{refusal}");
    }
}

#[test]
fn a_recorded_job_keeps_its_booking_if_the_rules_have_it_and_else_does_without() {
    let booking = "gpus = 2, at = '1h', for = '2h'";
    let job = "{ user = 'ann', booking = 'paper', gpus = 1, runs = '1h' }";
    let history = run(booking, job).report().to_json();
    let kept = trace(&history, &rules(booking)).unwrap();
    assert!(kept.to_toml("").contains("booking = \"paper\""));
    assert_eq!(kept.scenario.run(|_, _| {}).metrics().max_wait, 3600);
    let without = trace(&history, FOUR).unwrap();
    assert!(without.notes[0].contains("booking paper"), "{:?}", without.notes);
    assert_eq!(without.scenario.run(|_, _| {}).report().jobs[0].runs[0].start, 0);
}

#[test]
fn a_recorded_job_does_without_the_booking_of_an_account_that_it_is_not_in() {
    let job = "{ user = 'ann', booking = 'paper', gpus = 1, runs = '1h' }";
    let history = run("gpus = 2, at = '1h', for = '2h'", job).report().to_json();
    for (account, wait) in [("optics", 3600), ("speech", 0)] {
        let rules = format!(
            "{FOUR}\naccounts = {{ optics.users = ['ann'], speech.users = ['bo'] }}
             bookings = [{{ name = 'paper', account = '{account}', gpus = 2, at = '1h', for = '2h' }}]"
        );
        let report = trace(&history, &rules).unwrap().scenario.run(|_, _| {}).report();
        assert_eq!(report.jobs[0].runs[0].start, wait);
    }
}

#[test]
fn a_booking_that_began_before_a_labs_history_ends_in_it_when_it_really_did() {
    let first = "2026-01-30T09:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let times = |at: &str| {
        let rules = rules(&format!("gpus = 2, at = '{at}', for = '5h'"));
        let zone = Zone::new(0, []).counting_from(Time(first as u64));
        let lab = RealLab { machines: Default::default(), zone };
        let rules = source(&rules.replace("cpus = 16", "simulated = true, cpus = 16"));
        let workload = Workload::read("past", TRACE, &TraceOptions::default()).unwrap();
        let timeline =
            workload.under(&rules, Some(lab)).unwrap().scenario.run(|_, _| {}).timeline();
        timeline.bookings.into_iter().flat_map(|booking| booking.times).collect::<Vec<_>>()
    };
    assert_eq!(times("2026-01-30T05:00"), [(0.0, HOUR)]);
    assert_eq!(times("2026-01-20T05:00"), []);
}

//! Sentences on what happened at one instant of a simulation.

use super::report::Simulation;
use super::scenario::Scenario;
use crate::job::{Job, JobState, Rerun, Status};
use crate::message::{cards_of, holders};
use crate::prelude::*;
use crate::units::Time;
use crate::words::counted;

const MAX_SENTENCES: usize = 12;

/// The order in which things happen within an instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    End,
    Booking,
    Submission,
    Action,
    Cancellation,
    Preemption,
    Start,
}

pub(super) fn narrate(simulation: &Simulation, at: Time) -> Vec<String> {
    let mut all = Vec::new();
    for job in simulation.jobs.iter().map(|one| &one.job).take_while(|job| job.submit <= at) {
        narrate_job(simulation, job, at, &mut all);
    }
    narrate_bookings(simulation, at, &mut all);
    for refused in &simulation.refused {
        if simulation.scenario.jobs[refused.entry].at == at {
            all.push((Stage::Submission, format!("{} is refused.", refused.refusal.name)));
        }
    }
    all.sort_by_key(|&(stage, _)| stage);
    // The scheduler's decisions come last and matter most, so the earliest sentences are left out.
    let skipped = all.len().saturating_sub(MAX_SENTENCES);
    let mut sentences: Vec<String> = all.into_iter().skip(skipped).map(|(_, text)| text).collect();
    if skipped > 0 {
        sentences.insert(0, format!("After {}:", counted(skipped, "other event")));
    }
    sentences
}

fn narrate_bookings(simulation: &Simulation, at: Time, all: &mut Vec<(Stage, String)>) {
    let Scenario { config, zone, .. } = &simulation.scenario;
    let mut beginning = Vec::new();
    for (nth, booking) in config.bookings.iter().enumerate() {
        let is_in_force = |time: Time| booking.next_start(time, *zone) == Some(time);
        let was_in_force = at.0.checked_sub(1).map(Time).is_some_and(is_in_force);
        let name = &booking.name;
        if was_in_force && !is_in_force(at) {
            all.push((Stage::Booking, format!("Booking {name} ends.")));
        } else if !was_in_force && is_in_force(at) {
            let (cards, holders) = (cards_of(&simulation.cluster.nodes, nth), holders(booking));
            beginning.push(format!("Booking {name} begins on {cards}, for {holders}."));
        }
    }
    all.extend(beginning.into_iter().map(|text| (Stage::Booking, text)));
}

fn narrate_job(simulation: &Simulation, job: &Job, at: Time, all: &mut Vec<(Stage, String)>) {
    let title = |job: &Job| format!("{} ({})", job.spec.name, job.label());
    if job.submit == at {
        all.push((Stage::Submission, format!("{} submits {}.", job.spec.user, title(job))));
    }
    for event in job.events.iter().filter(|event| event.at == at) {
        all.push((Stage::Action, format!("{} {}s {}.", event.by, event.action.verb(), title(job))));
    }
    if job.runs.is_empty()
        && matches!(&job.status, Status::Ended(ending) if ending.at == at)
        && job.events.iter().all(|event| event.at != at)
    {
        let note = job.ending_note().unwrap_or_default();
        all.push((Stage::End, format!("{} ends: {note}.", title(job))));
    }
    for (id, run) in super::layout::runs_of(job) {
        if let Some((_, outcome)) = run.end.filter(|&(end, _)| end == at) {
            let how = match outcome {
                JobState::Completed => "completes".into(),
                JobState::Timeout => "is stopped at its time limit".into(),
                JobState::Preempted => {
                    format!("has stopped, and loses {} of work", (at - run.start).rough())
                }
                other => format!("ends as {other}"),
            };
            let stage =
                if outcome == JobState::Cancelled { Stage::Cancellation } else { Stage::End };
            let next = match run.rerun {
                Some(Rerun::Retry) => ", and will be retried",
                Some(Rerun::Resume) => ", and will resume",
                _ => "",
            };
            all.push((stage, format!("{} {how}{next}.", title(job))));
        }
        if let Some(&(_, by)) = simulation.preemptions.get(&id).filter(|&&(told, _)| told == at) {
            let preemptor = simulation.job(by).map(title).unwrap_or_default();
            all.push((Stage::Preemption, format!("{} is preempted for {preemptor}.", title(job))));
        }
        if run.start == at {
            let backfilled = if run.backfilled { ", ahead of its turn" } else { "" };
            let borrowing = if run.borrowed() > 0 { ", borrowing" } else { "" };
            let text = format!("{} starts on {}{backfilled}{borrowing}.", title(job), run.place());
            all.push((Stage::Start, text));
        }
    }
}

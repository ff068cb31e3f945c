//! The sentences of `why`. They give times as distances from now, since the core knows no zone.

use core::cmp::Reverse;

use super::blockers::awaited_node;
use super::rules::{over_limit, ownership, precedence, preempting};
use super::{Obstacle, Survey, Why, bookings};
use crate::cluster::Presence;
use crate::config::Partition;
use crate::forecast::Unknown;
use crate::job::{Job, JobId, Status, StopPurpose, Trigger};
use crate::message::{
    Shortage, confinement, describe_limit, holders_of, kept_off_by_folder, out_of_use, troubles,
};
use crate::prelude::*;
use crate::schedule::{Breach, Offer, PlacementRequest, Start, Wait};
use crate::state::State;
use crate::units::{Span, Time};
use crate::words::{counted, listed};

pub(super) fn waiting(
    survey: &Survey,
    now: Time,
    job: &Job,
    obstacle: Obstacle,
    why: &Why,
    (estimate, likely): (Result<Time, Unknown>, Option<Time>),
) -> String {
    let state = survey.state;
    let blockers = &why.blocked_by;
    let cause = match obstacle {
        Obstacle::Hold => held(state, now, job),
        Obstacle::Detached if job.spec.is_tied_to_client() => format!(
            "It is detached: nobody waits for it, so it does not start. It is cancelled once the command that gives it its input has been gone for {}.",
            crate::state::TIED_CLIENT_TIMEOUT.rough()
        ),
        Obstacle::Detached => format!(
            "It is detached: nobody waits for it, so it does not start, but it keeps its place. `rota attach {0}` goes back to a shell, `rota jupyter --attach {0}` goes back to a JupyterLab, and `rota cancel {0}` removes the job.",
            job.label()
        ),
        Obstacle::Dependency => awaiting(state, job),
        Obstacle::BeginTime => {
            let left = job.not_before.map_or(Span::ZERO, |begin| begin.time - now);
            match job.why_rerun() {
                Some((_, why)) if job.not_before.is_some_and(|begin| begin.is_pause) => {
                    format!("It pauses for {} more before {why}.", left.rough())
                }
                _ => format!("Its start time (--begin) is {} away.", left.rough()),
            }
        }
        Obstacle::Pass(Wait::Booking) => bookings::awaited(state, now, job).unwrap_or_default(),
        Obstacle::Pass(Wait::Singleton) => {
            format!("It is a singleton: jobs named {} run one at a time.", job.spec.name)
        }
        Obstacle::Pass(Wait::Throttle(running)) => format!(
            "Array {} may run {} at once, and runs {running}.",
            job.origin(),
            counted(job.task.and_then(|task| task.throttle).unwrap_or(running), "task")
        ),
        Obstacle::Pass(Wait::Resources) => survey
            .placement(job)
            .map(|placement| shortfall(survey, now, job, placement) + &ownership(survey, placement))
            .unwrap_or_default(),
        Obstacle::Pass(Wait::Limit(breach)) => over_limit(state, breach, job, why),
        Obstacle::Preempting => preempting(survey, job),
        Obstacle::Remote(_) => String::new(),
        Obstacle::Pass(Wait::Priority { behind, start }) => {
            let placements = state.viable(&job.spec).unwrap_or_default();
            let folder = kept_off_by_folder(&state.cluster().nodes, &placements, now);
            outranked(survey, job, behind, start, "that room")
                + &folder.map_or(String::new(), |why| format!(" Besides, {why}."))
        }
        Obstacle::Pass(Wait::LimitReserved { behind, start, limit }) => {
            let max =
                state.config().limits[limit].bound(&job.spec.user).and_then(|bound| bound.max);
            let breach = Breach { limit, used: 0, max: max.unwrap_or_default() };
            let rule = describe_limit(state.config(), breach, &job.spec);
            outranked(survey, job, behind, Some(start), "what is left of a limit")
                + &format!(" That limit: {rule}.")
        }
        Obstacle::Pass(Wait::Unavailable) => unavailable(state, now, job),
    };
    let wait = |start: Time| (start - now).rough();
    let expected = match (estimate.map(wait), obstacle) {
        (Ok(wait), _) if blockers.is_empty() => Some(format!("It should start in {wait}.")),
        (Ok(wait), _) if state.cluster().has_job_without_limit() => Some(format!(
            "It should start in {wait}, if jobs run to their time limits and those with none run on."
        )),
        (Ok(wait), _) => Some(format!("It should start in {wait}, going by time limits.")),
        (Err(_), Obstacle::BeginTime) if job.not_before.is_some_and(|at| at.is_pause) => None,
        (Err(_), Obstacle::Pass(Wait::Unavailable)) | (Err(Unknown::Never), _) => None,
        (Err(Unknown::NoLimit), _) => {
            Some("Its start is unknown: a job before it has no time limit.".into())
        }
        (Err(Unknown::TooFar), _) => {
            Some("Too many jobs come before it to say when it starts.".into())
        }
    };
    let likely = likely.map(wait).filter(|&likely| Ok(likely) != estimate.map(wait)).map(|wait| {
        let when = if wait.secs() == 0 { "at any moment".into() } else { format!("in {wait}") };
        format!("Going by past runs, it is likely to start {when}.")
    });
    let advice = (!why.sooner.is_empty())
        .then(|| format!("It would start now with {}.", why.sooner.join(", or with ")));
    let has_past = !state.ledger().past(&job.spec).is_empty();
    let warning = (has_past && why.sooner.iter().any(|option| option.starts_with("--time")))
        .then(|| "A job is stopped at its limit, so give one only if it is enough.".into());
    let is_confined = job.spec.is_confined
        && matches!(
            obstacle,
            Obstacle::Pass(Wait::Resources | Wait::Priority { .. } | Wait::Unavailable)
        );
    let confined = match &job.spec.from {
        Some(node) if is_confined => Some(confinement(node, &job.spec.user) + "."),
        _ => None,
    };
    let is_pausing =
        obstacle == Obstacle::BeginTime && job.not_before.is_some_and(|at| at.is_pause);
    let rerun = match job.why_rerun() {
        Some((number, why)) if !is_pausing => Some(format!("This is for run {number}: {why}.")),
        _ => None,
    };
    let booked = match obstacle {
        Obstacle::Pass(Wait::Resources | Wait::Unavailable) => {
            bookings::in_the_way(survey, now, job)
        }
        _ => None,
    };
    let passing = passing(survey, job);
    let in_the_way = in_the_way(state, now, job, blockers);
    let sentences = [
        Some(cause),
        booked,
        confined,
        passing,
        in_the_way,
        reserved_for_another_time(survey, now, job, estimate),
        expected,
        likely,
        advice,
        warning,
        rerun,
    ];
    sentences.into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

pub(super) fn not_waiting(state: &State, job: &Job, now: Time) -> String {
    match (&job.status, job.current_run()) {
        (Status::Running(stop), Some(run)) => {
            let silences = run.busy_nodes().filter_map(|name| match state.cluster().node(name)?.presence {
                Presence::Silent(since) => Some(format!(" {name} has been silent for {}. The job may still be running there, so it is not started elsewhere; if the machine is off, an admin can say so with `rota drain --down {name}`.", (now - since).rough())),
                _ => None,
            });
            let stopping = if stop.is_some() { ", and is being stopped" } else { "" };
            format!(
                "It is not waiting: it has run on {} for {}{stopping}.{}",
                listed(run.nodes()),
                (now - run.start).rough(),
                silences.collect::<String>()
                    + &bookings::lender(state, now, job)
                        .map(|text| format!(" {text}"))
                        .unwrap_or_default()
                    + &super::remote::afterword(state, job)
            )
        }
        (Status::Ended(ending), _) => {
            let code =
                ending.exit_code.filter(|&code| code != 0).map(|code| format!("exit code {code}"));
            let detail =
                job.ending_note().or(code).map_or(String::new(), |text| format!(": {text}"));
            format!("It is not waiting. It ended as {}{detail}.", ending.state)
        }
        _ => "It is about to start.".into(),
    }
}

pub(super) fn label(state: &State, id: JobId) -> String {
    state.live_job(id).map_or(id.to_string(), |record| record.within(id, id).label().to_string())
}

fn held(state: &State, now: Time, job: &Job) -> String {
    let Some(hold) = &job.hold else { return String::new() };
    let lasting =
        hold.until.map_or(String::new(), |at| format!(" for {} more", (at - now).rough()));
    let who = holders_of(state.config(), hold.rank, job);
    let doubt = if job.may_have_run() {
        ", since it may have run after the backup and left its results"
    } else {
        ""
    };
    let all = job.task.map_or(String::new(), |task| {
        format!(", or `rota release {}` for all its array", task.array)
    });
    format!(
        "It is held by {}{lasting}{doubt}; {who} can lift that with `rota release {}`{all}.",
        hold.by,
        job.label()
    )
}

fn awaiting(state: &State, job: &Job) -> String {
    let conditions = job.awaits.conditions.iter().map(|condition| {
        let on = label(state, condition.on.id);
        match condition.trigger {
            Trigger::After => format!("job {on} to start"),
            Trigger::AfterOk => format!("job {on} to complete"),
            Trigger::AfterNotOk => format!("job {on} to fail"),
            Trigger::AfterAny => format!("job {on} to end"),
            Trigger::AfterCorr => format!("its own task of job {on} to complete"),
        }
    });
    let one_of = if job.awaits.any && job.awaits.conditions.len() > 1 { "one of: " } else { "" };
    format!("It waits for {one_of}{}.", listed(conditions))
}

fn shortfall(survey: &Survey, now: Time, job: &Job, placement: &PlacementRequest) -> String {
    let others = listed(troubles(survey.outcome.snapshot.nodes, placement, now));
    let others = if others.is_empty() { others } else { format!(" Besides, {others}.") };
    lack_of_room(survey, job, placement) + &others
}

fn lack_of_room(survey: &Survey, job: &Job, placement: &PlacementRequest) -> String {
    let snapshot = &survey.outcome.snapshot;
    let request = placement.request();
    if placement.spans_nodes()
        && let Some(part) = placement.unplaced(snapshot.nodes, |node| snapshot.offer(node))
    {
        return format!("It needs {request}, and there is room on {} of them.", part.placed.len());
    }
    let nodes = snapshot.nodes.iter().enumerate();
    let able = nodes.filter(|(_, node)| placement.fit(Offer::idle(node, snapshot.now)).is_ok());
    let awaited = awaited_node(survey, job, placement).map(|(at, _)| at);
    let misfits = able.filter_map(|(at, _)| {
        Some((Some(at) == awaited, placement.fit(snapshot.offer(at)).err()?, Reverse(at)))
    });
    let Some((Shortage { needs, have }, at)) =
        misfits.max().and_then(|(_, misfit, at)| Some((Shortage::of(placement, misfit)?, at.0)))
    else {
        return format!("It needs {request}.");
    };
    let Partition { name, nodes, .. } = placement.partition;
    let within = if nodes.is_some() { format!(" in partition {name}") } else { String::new() };
    let which = match snapshot.nodes.len() {
        1 => "",
        _ if survey.has_reserved(job, at) => ", where it has reserved room,",
        _ => ", the node that comes closest,",
    };
    let node = &snapshot.nodes[at].name;
    format!("It needs {needs}{within}, and {node}{which} has {have} free for it.")
}

fn outranked(
    survey: &Survey,
    job: &Job,
    behind: JobId,
    start: Option<Start>,
    what: &str,
) -> String {
    let state = survey.state;
    let snapshot = &survey.outcome.snapshot;
    let because = state.live_job(behind).and_then(|first| precedence(state, first, job));
    let because = because.map_or(String::new(), |why| format!(" ({why})"));
    let behind = label(state, behind);
    let first = format!("There is room for it, but job {behind} comes first{because}");
    match start {
        None => format!("{first}, and backfill is off."),
        Some(Start::Unknown) => format!("{first} and keeps {what}."),
        Some(Start::At(at)) => {
            format!("{first} and needs {what} in {}.", (at - snapshot.now).rough())
        }
        Some(Start::Predicted(wait)) if wait.longest().secs() == 0 => format!(
            "{first} and keeps {what}. The jobs that it waits for could end at any moment, so no job passes it on a prediction."
        ),
        Some(Start::Predicted(wait)) => {
            let longest = wait.longest().rough();
            let length = snapshot.length(&job.spec);
            let likely = length.likely.rough();
            let basis = match state.ledger().past(&job.spec) {
                _ if length.limit == Some(length.likely) => "which is its limit".into(),
                [] => format!("as {} has no past runs", job.spec.user),
                _ => format!("going by {}'s past runs", job.spec.user),
            };
            let nearly = if longest == likely { "just under " } else { "" };
            format!(
                "{first} and keeps {what}. A job may pass if it is likely to end within {nearly}{longest}, and this one is taken to last {likely}, {basis}."
            )
        }
    }
}

/// A reservation knows only the queue as it stands, and the estimate also what will become of it.
fn reserved_for_another_time(
    survey: &Survey,
    now: Time,
    job: &Job,
    estimate: Result<Time, Unknown>,
) -> Option<String> {
    let state = survey.state;
    let start = survey.reservations(job).filter_map(|reserved| reserved.start.time()).max()?;
    if estimate == Ok(start) || estimate == Err(Unknown::TooFar) {
        return None;
    }
    let comes_back = |other: &&Job| {
        matches!(other.stop().map(|stop| &stop.purpose), Some(StopPurpose::Preempt { .. }))
            && other.spec.requeueable
            && other.expected_end(state.config().scheduler.grace) <= start
    };
    let returning: Vec<&Job> = state.jobs().running().filter(comes_back).collect();
    let names = listed(returning.iter().map(|other| other.label()));
    let change = match returning.len() {
        _ if estimate.is_ok_and(|estimate| estimate < start) => "it gets room sooner".into(),
        0 => "another job's turn or right comes before its own by then".into(),
        1 => format!("job {names} comes back to the queue before then"),
        _ => format!("jobs {names} come back to the queue before then"),
    };
    let nodes = survey.reservations(job).map(|reserved| &state.cluster().nodes[reserved.node].name);
    let wait = (start - now).rough();
    Some(format!("Room on {} is reserved for it in {wait}, but {change}.", listed(nodes)))
}

/// What a job is told whose reservation others may pass on a prediction.
fn passing(survey: &Survey, job: &Job) -> Option<String> {
    let own = || survey.reservations(job);
    let Start::Predicted(wait) = own().next()?.start else { return None };
    let nodes = listed(own().map(|reserved| &survey.outcome.snapshot.nodes[reserved.node].name));
    let short_job = survey.state.config().scheduler.short_job;
    let by_prediction = match wait.longest().rough() {
        Span::ZERO => String::new(),
        longest => format!(", or is likely to end within {longest}"),
    };
    Some(format!(
        "It has reserved room on {nodes}, which a later job gets only if it has a time limit of at most {short_job}{by_prediction}."
    ))
}

fn unavailable(state: &State, now: Time, job: &Job) -> String {
    let mut placements = state.viable(&job.spec).into_iter().flatten();
    let why = placements.find_map(|placement| out_of_use(state.cluster(), &placement, now));
    why.map(|why| format!("For now, {why}.")).unwrap_or_default()
}

fn in_the_way(state: &State, now: Time, waiter: &Job, blockers: &[JobId]) -> Option<String> {
    const DESCRIBED: usize = 8;
    let described = blockers.iter().enumerate().map(|(nth, &id)| {
        // `listed` only counts the rest.
        if nth >= DESCRIBED {
            return String::new();
        }
        let Some(job) = state.live_job(id) else { return String::new() };
        format!("job {} ({}, {})", label(state, id), job.spec.user, doing(state, now, job, waiter))
    });
    (!blockers.is_empty()).then(|| format!("In its way: {}.", listed(described)))
}

fn doing(state: &State, now: Time, job: &Job, waiter: &Job) -> String {
    if job.current_run().is_none() {
        let ahead = precedence(state, job, waiter);
        return ahead.map_or("waiting".into(), |why| format!("waiting, first {why}"));
    }
    match (job.expected_end(state.config().scheduler.grace), job.stop().map(|stop| &stop.purpose)) {
        (Time::NEVER, _) => "running with no time limit".into(),
        (end, Some(StopPurpose::Preempt { .. })) => {
            format!("preempted, {} left at most", (end - now).rough())
        }
        (end, _) => format!("{} left at most", (end - now).rough()),
    }
}

/// A sentence on the first node that has fewer cards than were declared, which a repair may bring back.
pub(super) fn missing_cards(state: &State) -> Option<String> {
    state.config().nodes.iter().find_map(|(name, node)| {
        let declared = node.expected.as_ref()?.cards.len();
        let hardware = &state.machine(name)?.hardware;
        let found = hardware.cards.len();
        (hardware.enforcement.is_some() && found < declared).then(|| {
            format!("{name} finds {found} of the {declared} cards that rota.toml gives it. ")
        })
    })
}

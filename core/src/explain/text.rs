//! The sentences of `why`. They give times as distances from now, since the core knows no zone.

use super::forecast::Unknown;
use super::{Obstacle, Survey, Why, out_of_use};

use crate::config::{Config, Order, Per, Scope};
use crate::job::{Cause, Job, JobId, Spec, Status, StopPurpose, Trigger};
use crate::prelude::*;
use crate::schedule::Wait;
use crate::schedule::fit::{Misfit, Want};
use crate::schedule::limits::{Breach, of_request};
use crate::schedule::line::stage;
use crate::state::State;
use crate::units::{Mib, Span, Time};
use crate::words::{counted, listed};

pub(super) fn waiting(
    survey: &Survey,
    now: Time,
    job: &Job,
    obstacle: Obstacle,
    why: &Why,
    estimate: Result<Time, Unknown>,
) -> String {
    let (state, blockers) = (survey.state, &why.blocked_by);
    let cause = match obstacle {
        Obstacle::Hold => held(state, now, job),
        Obstacle::Dependency => awaiting(state, job),
        Obstacle::BeginTime => {
            let left = job.not_before.map_or(Span::ZERO, |begin| begin.time - now);
            format!("Its start time (--begin) is {} away.", left.rough())
        }
        Obstacle::Pass(Wait::Singleton) => {
            format!("It is a singleton: jobs named {} run one at a time.", job.spec.name)
        }
        Obstacle::Pass(Wait::Throttle(running)) => format!(
            "Array {} may run {} at once, and runs {running}.",
            job.origin(),
            counted(job.task.and_then(|task| task.throttle).unwrap_or(running), "task")
        ),
        Obstacle::Pass(Wait::Resources) => survey
            .want(job)
            .map(|want| shortfall(survey, want) + &ownership(survey, now, want))
            .unwrap_or_default(),
        Obstacle::Pass(Wait::Limit(breach)) => over_limit(state, breach, job, why),
        Obstacle::Preempting => preempting(survey, job),
        Obstacle::Pass(Wait::Priority { behind, start }) => {
            outranked(state, now, job, behind, start)
        }
        Obstacle::Pass(Wait::Unavailable) => unavailable(state, job),
    };
    let outlook = match (estimate, obstacle) {
        (Ok(start), _) if blockers.is_empty() => {
            Some(format!("It should start in {}.", (start - now).rough()))
        }
        (Ok(start), _) => {
            Some(format!("It should start in {}, going by time limits.", (start - now).rough()))
        }
        (Err(_), Obstacle::Pass(Wait::Unavailable)) | (Err(Unknown::Never), _) => None,
        (Err(Unknown::NoLimit), _) => {
            Some("Its start is unknown: a job before it has no time limit.".into())
        }
        (Err(Unknown::TooFar), _) => {
            Some("Too many jobs come before it to say when it starts.".into())
        }
    };
    let advice = (!why.sooner.is_empty())
        .then(|| format!("It would start now with {}.", why.sooner.join(", or with ")));
    let sentences = [cause]
        .into_iter()
        .chain(in_the_way(state, now, job, blockers))
        .chain(outlook)
        .chain(advice);
    sentences.collect::<Vec<_>>().join(" ")
}

pub(super) fn not_waiting(job: &Job, now: Time) -> String {
    match (&job.status, job.current_run()) {
        (Status::Running(stop), Some(run)) => format!(
            "It is not waiting: it has run on {} for {}{}.",
            run.node,
            (now - run.start).rough(),
            if stop.is_some() { ", and is being stopped" } else { "" }
        ),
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

impl Job {
    /// What its state and exit code leave unsaid about its end.
    pub fn ending_note(&self) -> Option<String> {
        let Status::Ended(ending) = &self.status else { return None };
        Some(match &ending.cause {
            Some(Cause::CancelledBy(user)) => format!("{user} cancelled it"),
            Some(Cause::Unmeetable(condition)) => {
                format!("its dependency {condition} can never be met")
            }
            Some(Cause::NotLaunched(why)) => why.clone(),
            Some(Cause::SupervisorLost) => {
                "its supervisor died, so its processes were killed".into()
            }
            Some(Cause::Reboot) => "its node rebooted".into(),
            None if ending.state == crate::job::JobState::Timeout => {
                format!("it reached its time limit of {}", self.request().time_limit?)
            }
            None if ending.state == crate::job::JobState::Failed => {
                let signal = ending.exit_code.filter(|code| (129..160).contains(code))? - 128;
                format!("killed by SIG{}, going by its exit code", crate::job::Signal(signal as u8))
            }
            None => return None,
        })
    }
}

fn label(state: &State, id: JobId) -> String {
    state.live_job(id).map_or(id.to_string(), |record| record.within(id, id).label().to_string())
}

fn held(state: &State, now: Time, job: &Job) -> String {
    let Some(hold) = &job.hold else { return String::new() };
    let lasting =
        hold.until.map_or(String::new(), |at| format!(" for {} more", (at - now).rough()));
    let who = state.holders_of(hold.rank, job);
    format!(
        "It is held by {}{lasting}; {who} can lift that with `rota release {}`.",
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

fn shortfall(survey: &Survey, want: &Want) -> String {
    let (board, request) = (&survey.outcome.board, want.request());
    let able =
        board.nodes.iter().enumerate().filter(|(_, node)| want.fits_in(node, &node.capacity));
    let misfits = able.filter_map(|(at, node)| {
        Some((want.fit(board.offer(at)).err()?, core::cmp::Reverse(at), &node.name))
    });
    let (needs, have, node) = match misfits.max() {
        Some((Misfit::Gpus(have), _, node)) => (request.describe_gpus(), have.to_string(), node),
        Some((Misfit::Cpus(have), _, node)) => {
            (counted(request.cpus, "CPU"), have.to_string(), node)
        }
        Some((Misfit::Gres(name, have), _, node)) => {
            (format!("{name}:{}", request.gres[name]), have.to_string(), node)
        }
        Some((Misfit::Mem(have), _, node)) => {
            let size = request.host_memory().unwrap_or_default();
            (format!("{size} of host memory"), Mib(have as u64).to_string(), node)
        }
        _ => return format!("It needs {request}."),
    };
    let within = want
        .partition
        .nodes
        .as_ref()
        .map_or(String::new(), |_| format!(" in partition {}", want.partition.name));
    let closest = if board.nodes.len() > 1 { ", the node that comes closest," } else { "" };
    format!("It needs {needs}{within}, and {node}{closest} has {have} free for it.")
}

/// What owners have to do with a wait for resources, if anything.
fn ownership(survey: &Survey, now: Time, want: &Want) -> String {
    let (board, mut text) = (&survey.outcome.board, String::new());
    let able =
        board.nodes.iter().enumerate().filter(|(_, node)| want.partition.has_node(&node.name));
    for (at, node) in able.filter(|(_, node)| !node.shares.is_empty()) {
        for (card, kept) in node
            .cards
            .iter()
            .filter(|card| {
                want.barred.contains(&&card.info.uuid) && card.info.suits(want.request())
            })
            .filter_map(|card| Some((card, survey.state.counters.kept.get(&card.info.uuid)?)))
        {
            text += &format!(
                " {} is kept for its owner, {}, for {} more.",
                node.card_id(card),
                kept.account,
                (kept.until - now).rough()
            );
        }
        let fits_as_borrower =
            Want { may_borrow: true, ..want.clone() }.fit(board.offer(at)).is_ok();
        for (nth, share) in node.shares.iter().enumerate() {
            let (account, place) = (&share.account, &share.place);
            if !want.owns(node, nth) {
                if fits_as_borrower {
                    text += &format!(
                        " What is free on {} belongs to {account} ({place}), and with --no-requeue it never borrows.",
                        node.name
                    );
                }
            } else if board.holdings(at).any(|held| {
                !board.tenancies[at].tenants.contains_key(&held.job)
                    && held.start + share.guest_min_run > now
            }) {
                text += &format!(
                    " Guests on {} may run for {} before they are preempted ({place}).",
                    node.name, share.guest_min_run
                );
            } else {
                text += &format!(
                    " What {account} owns of {} ({place}) is in its own use, or is not enough for this job.",
                    node.name
                );
            }
        }
    }
    text
}

/// `the cluster allows each user 2 GPUs (per_user.gpus at rota.toml, line 5)`.
pub(crate) fn describe_limit(config: &Config, breach: Breach, spec: &Spec) -> String {
    let limit = &config.limits[breach.limit];
    let (scope, amount) = (
        if limit.scope == Scope::Cluster { "the cluster".into() } else { limit.scope.to_string() },
        limit.resource.amount(breach.max),
    );
    let allowed = match limit.per {
        Per::Total => format!("{amount} in all"),
        Per::User if limit.except.contains_key(&spec.user) => format!("{} {amount}", spec.user),
        Per::User => format!("each user {amount}"),
        Per::Job => format!("each job {amount}"),
    };
    let place = limit.bound(&spec.user).map_or("", |bound| &bound.place);
    format!("{scope} allows {allowed} ({} at {place})", limit.key())
}

fn over_limit(state: &State, breach: Breach, job: &Job, why: &Why) -> String {
    let limit = &state.config.limits[breach.limit];
    let rule = describe_limit(&state.config, breach, &job.spec);
    let asks = match of_request(&limit.resource, job.request()) {
        Some(asked) => format!("this job needs {}", limit.resource.amount(asked)),
        None => "the cards that this job could have would be too many".into(),
    };
    let counting = why
        .limit
        .iter()
        .flat_map(|limit| &limit.jobs)
        .map(|&id| format!("job {}", label(state, id)));
    match breach.used {
        0 => format!("A limit holds it: {rule}, and {asks}."),
        used => format!(
            "A limit holds it: {rule}. In use: {}, by {}; {asks}.",
            limit.resource.amount(used),
            listed(counting)
        ),
    }
}

fn preempting(survey: &Survey, job: &Job) -> String {
    let board = &survey.outcome.board;
    let claim = board.claims.iter().find(|claim| claim.holding.job == job.id);
    let node = claim.map_or("", |claim| &board.nodes[claim.node].name);
    let right = if claim.is_some_and(|claim| claim.holding.owned > 0) {
        "is taking back what its account owns"
    } else {
        "preempts"
    };
    format!(
        "It {right} on {node}, where jobs have {} to save their work and stop.",
        survey.state.config.scheduler.grace
    )
}

fn outranked(state: &State, now: Time, job: &Job, behind: JobId, start: Option<Time>) -> String {
    let because = state
        .live_job(behind)
        .and_then(|first| precedence(state, first, job))
        .map_or(String::new(), |why| format!(" ({why})"));
    let first =
        format!("There is room for it, but job {} comes first{because}", label(state, behind));
    match start {
        None => format!("{first}, and backfill is off."),
        Some(Time::NEVER) => format!("{first} and keeps that room."),
        Some(at) => format!("{first} and needs that room in {}.", (at - now).rough()),
    }
}

/// Why one job is ahead of another, unless it is simply by place.
fn precedence(state: &State, first: &Job, second: &Job) -> Option<&'static str> {
    let class = |job: &Job| stage(&state.config, &job.spec, job.spec.partitions.len()).0;
    if first.promotion.is_some() {
        Some("by promotion")
    } else if class(first) > class(second) {
        Some("by tier or QOS")
    } else {
        (state.config.scheduler.order == Order::Fairshare && !state.goes_by_place(first, second))
            .then_some("by fair share")
    }
}

fn unavailable(state: &State, job: &Job) -> String {
    match state.viable(&job.spec) {
        Err(why) => {
            format!("As things are now, {why}. Change it with `rota update`, or cancel it.")
        }
        Ok(wants) => format!(
            "For now, {}.",
            wants.iter().find_map(|want| out_of_use(&state.jobs.cluster, want)).unwrap_or_default()
        ),
    }
}

fn in_the_way(state: &State, now: Time, waiter: &Job, blockers: &[JobId]) -> Option<String> {
    const DESCRIBED: usize = 8;
    let grace = state.config.scheduler.grace;
    let described = blockers.iter().enumerate().map(|(nth, &id)| {
        let Some(job) = state.live_job(id).filter(|_| nth < DESCRIBED) else {
            return String::new();
        };
        let doing = match (job.current_run(), job.expected_end(grace)) {
            (None, _) => precedence(state, job, waiter).map_or("waiting".into(), |why| format!("waiting, first {why}")),
(_, end) if matches!(job.stop(), Some(stop) if matches!(stop.purpose, StopPurpose::Preempt { .. })) => format!("preempted, {} left at most", (end - now).rough()),
            (_, Time::NEVER) => "running with no time limit".into(),
            (_, end) => format!("{} left at most", (end - now).rough()),
        };
        format!("job {} ({}, {doing})", label(state, id), job.spec.user)
    });
    (!blockers.is_empty()).then(|| format!("In its way: {}.", listed(described)))
}

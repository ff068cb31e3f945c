//! Why a job waits on another cluster, or has not yet left for one.

use super::{Reason, Why};
use crate::forecast::departures;
use crate::forward::{Route, RouteLimit, route_for, routes, sent_specs};
use crate::job::{Job, RemoteSubmission};
use crate::message::describe_limit;
use crate::prelude::*;
use crate::state::{CANCEL_TIMEOUT, Context, State};
use crate::units::Time;

/// The nearest of the lab's own reasons.
pub(super) fn reason(state: &State, job: &Job, route: &Name) -> Reason {
    let sent = job.sent.as_deref();
    match sent.and_then(|sent| sent.reason.as_deref()) {
        _ if state.trouble(&job.spec.user, route).is_some() => Reason::NodeUnavailable,
        None if sent.is_none()
            && route_for(state.config(), &job.spec)
                .is_some_and(|route| route_limit(state, job, route).is_some()) =>
        {
            Reason::Limit
        }
        Some("Priority") => Reason::Priority,
        Some("BeginTime") => Reason::BeginTime,
        Some(code) if code.starts_with("JobHeld") => Reason::Held,
        Some(code) if ["Limit", "QOS", "Assoc"].iter().any(|part| code.contains(part)) => {
            Reason::Limit
        }
        Some(code) if code.starts_with("ReqNodeNotAvail") => Reason::NodeUnavailable,
        Some(code) if code.contains(' ') || code.ends_with("Down") => Reason::NodeUnavailable,
        _ => Reason::Resources,
    }
}

/// The answer for a job that waits on another cluster, or can run nowhere else.
pub(super) fn why(state: &State, now: Time, job: &Job, reason: Reason) -> Why {
    let start = job.sent.as_ref().and_then(|sent| sent.expected_start).filter(|&start| start > now);
    let text = match (job.sent.as_deref(), route_for(state.config(), &job.spec)) {
        (Some(sent), _) => {
            let estimate = start.map_or(String::new(), |start| {
                format!(" The cluster expects to start it in {}.", (start - now).rough())
            });
            whereabouts(sent) + &estimate + &afterword(state, job)
        }
        (None, route) => route.map(|route| leaving(state, job, route)).unwrap_or_default(),
    };
    Why { reason: Some(reason), text, estimated_start: start.map(Time::secs), ..Why::default() }
}

/// What follows the lab's own answer, for a job that also names a forwarding partition.
pub(super) fn other_ways(state: &State, cx: Context, job: &Job) -> String {
    let refusals = routes(state.config(), &job.spec).filter_map(|route| {
        let name = &route.partition.name;
        let why = job.spec.refusal_by(name)?.trim_end_matches('.');
        Some(format!(" It cannot go to {name}, which refused it: {why}."))
    });
    let open = route_for(state.config(), &job.spec).map(|route| {
        if route_limit(state, job, route).is_some()
            || departures(state, cx).iter().any(|departure| departure.job == job.id)
        {
            format!(" {}", leaving(state, job, route))
        } else {
            format!(
                " It goes to {} only if it is not expected to start here within {}.",
                route.partition.name, route.forward.wait
            )
        }
    });
    refusals.chain(open).collect()
}

/// The sentences on a sent job's cancellation, and on any trouble with the cluster.
pub(super) fn afterword(state: &State, job: &Job) -> String {
    let Some(sent) = job.sent.as_deref() else { return String::new() };
    let withdrawn = sent.withdrawn.as_ref().map_or(String::new(), |(by, _)| {
        format!(
            " {by} has cancelled it, and it ends when {} confirms that. After {CANCEL_TIMEOUT}, a second cancel gives up on the cluster.",
            sent.partition
        )
    });
    withdrawn + &trouble(state, job, &sent.partition)
}

fn whereabouts(RemoteSubmission { partition, id, reason, .. }: &RemoteSubmission) -> String {
    match (id, reason) {
        (Some(id), Some(reason)) => {
            format!("It waits on {partition} as job {id}, for the reason {reason}.")
        }
        (Some(id), None) => format!("It waits on {partition} as job {id}."),
        (None, Some(why)) => format!(
            "{partition} has not taken it yet, and is asked again: {}.",
            why.trim_end_matches('.')
        ),
        (None, None) => format!("It is being submitted to {partition}."),
    }
}

fn route_limit(state: &State, job: &Job, route: Route) -> Option<RouteLimit> {
    route.limit_reached(&job.spec, &sent_specs(state.jobs()))
}

fn leaving(state: &State, job: &Job, route: Route) -> String {
    let name = &route.partition.name;
    let user = &job.spec.user;
    let when = match route_limit(state, job, route) {
        Some(RouteLimit::MaxJobs) => format!(
            "when {user} has fewer than {} jobs there (`most_jobs`)",
            route.forward.most_jobs
        ),
        Some(RouteLimit::Limit(breach)) => {
            format!("when a limit has room: {}", describe_limit(state.config(), breach, &job.spec))
        }
        None => "as soon as that answers".into(),
    };
    format!("It can go to {name} {when}.{}", trouble(state, job, name))
}

fn trouble(state: &State, job: &Job, partition: &Name) -> String {
    let user = &job.spec.user;
    let Some(why) = state.trouble(user, partition) else { return String::new() };
    let Some(forward) = state.config().forward(partition) else { return String::new() };
    let own = match &forward.via[..] {
        [program, rest @ ..] if program.rsplit('/').next() == Some("ssh") => {
            let host = rest.last().map_or("HOST", |host| host);
            format!(
                " If it needs a login, {user} opens one on the server's machine with `ssh -fN {host}`, with `ControlMaster auto` \
                 and a `ControlPath` for {host} in ~/.ssh/config."
            )
        }
        via => format!(
            " If it needs a login, {user} opens one on the server's machine, as with an ssh ControlMaster, so that `{} squeue` asks nothing.",
            via.join(" ")
        ),
    };
    let advice = forward.login.as_ref().map_or(own, |text| format!(" To log in: {text}"));
    format!(
        " For now, {partition} cannot be reached as {user}: {}. Rota keeps trying.{advice}",
        why.trim_end_matches('.')
    )
}

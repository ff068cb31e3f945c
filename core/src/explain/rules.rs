//! The sentences of `why` that tell of a lab's rules, each with its place in `rota.toml`.

use super::text::label;
use super::{Survey, Why};
use crate::cluster::{Allowance, Node, Share};
use crate::config::{Config, Order, Per, Scope};
use crate::job::{Job, JobId, Spec};
use crate::prelude::*;
use crate::schedule::fit::PlacementRequest;
use crate::schedule::limits::{Breach, of_request};
use crate::schedule::order::stage;
use crate::schedule::snapshot::PassSnapshot;
use crate::state::{Kept, State};
use crate::units::{Mib, Time};
use crate::words::{counted, listed};

/// What owners have to do with a wait for resources, if anything.
pub(super) fn ownership(survey: &Survey, now: Time, want: &PlacementRequest) -> String {
    let nodes = survey.outcome.board.nodes.iter().enumerate();
    let sentences =
        nodes.filter(|(_, node)| want.partition.has_node(&node.name)).flat_map(|(at, node)| {
            let shares = (0..node.shares.len())
                .filter_map(move |share| of_share(&survey.outcome.board, now, want, at, share));
            kept_cards(survey.state, now, want, node).chain(shares)
        });
    sentences.map(|sentence| format!(" {sentence}")).collect()
}

fn kept_cards(
    state: &State,
    now: Time,
    want: &PlacementRequest,
    node: &Node,
) -> impl Iterator<Item = String> {
    let barred = node.cards.iter().filter(|card| want.barred.contains(&&card.info.uuid));
    barred.filter(|card| card.info.suits(want.request())).filter_map(move |card| {
        let Kept { account, until } = state.counters.kept.get(&card.info.uuid)?;
        let (card, left) = (node.card_id(card), (*until - now).rough());
        Some(format!("{card} is kept for its owner, {account}, for {left} more."))
    })
}

fn of_share(
    board: &PassSnapshot,
    now: Time,
    want: &PlacementRequest,
    at: usize,
    share: usize,
) -> Option<String> {
    let (node, tenancy) = (&board.nodes[at], &board.tenancies[at]);
    let (Share { account, place, guest_min_run, .. }, name) = (&node.shares[share], &node.name);
    if !want.owns(node, share) {
        want.fit(board.offer(at)).err()?;
        PlacementRequest { may_borrow: true, ..want.clone() }.fit(board.offer(at)).ok()?;
        let rule = "with --no-requeue it never borrows";
        return Some(format!("What is free on {name} belongs to {account} ({place}), and {rule}."));
    }
    let is_tenant = |job: JobId| tenancy.tenants.contains_key(&job);
    if board.holdings(at).any(|held| !is_tenant(held.job) && held.start + *guest_min_run > now) {
        return Some(format!("Guests on {name} may run for {guest_min_run} first ({place})."));
    }
    let named = node.cards.iter().filter(|card| card.owner == Some(share));
    let unused = named.clone().filter(|card| !card.job.is_some_and(is_tenant));
    let amounts = |named: usize, Allowance { any_cards, cpus, mem }| {
        let cards = counted(named as i64 + any_cards, "card");
        format!("{cards}, {} and {}", counted(cpus, "CPU"), Mib(mem as u64).rough())
    };
    let all = amounts(named.count(), node.allowances[share]);
    let left = amounts(unused.count(), tenancy.unused[share]);
    Some(format!("{account} owns {all} of {name} ({place}), and could still reclaim {left}."))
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

pub(super) fn over_limit(state: &State, breach: Breach, job: &Job, why: &Why) -> String {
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

pub(super) fn preempting(survey: &Survey, job: &Job) -> String {
    let board = &survey.outcome.board;
    let claim = board.claims.iter().find(|claim| claim.holding.job == job.id);
    let node = claim.map_or("", |claim| &board.nodes[claim.node].name);
    let right = if claim.is_some_and(|claim| claim.as_owner) {
        "is taking back what its account owns"
    } else {
        "preempts"
    };
    format!(
        "It {right} on {node}, where jobs have {} to save their work and stop.",
        survey.state.config.scheduler.grace
    )
}

/// Why one job is ahead of another, unless it is simply by place.
pub(super) fn precedence(state: &State, first: &Job, second: &Job) -> Option<&'static str> {
    let class = |job: &Job| stage(&state.config, &job.spec, job.spec.partitions.len()).0;
    let owns = |job: &Job| {
        state
            .config
            .owners
            .iter()
            .any(|owner| state.config.accounts.is_within(&job.spec.account, &owner.account))
    };
    if owns(first) && !owns(second) && first.place > second.place {
        Some("as an owner")
    } else if first.promotion.is_some() {
        Some("by promotion")
    } else if class(first) > class(second) {
        Some("by tier or QOS")
    } else if state.config.scheduler.order == Order::Fairshare
        && state.counters.turns.all.iter().any(|turn| turn.place == first.place)
    {
        Some("by a kept turn")
    } else if state.due(first) < state.due(second) && first.place > second.place {
        Some("as less expected work")
    } else {
        (state.config.scheduler.order == Order::Fairshare && !state.goes_by_place(first, second))
            .then_some("by fair share")
    }
}

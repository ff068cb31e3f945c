//! The sentences of `why` that tell of a lab's rules, each with its place in `rota.toml`.

use super::text::label;
use super::{Survey, Why};
use crate::config::{Config, Order, Per, Scope};
use crate::job::{Job, Spec};
use crate::prelude::*;
use crate::schedule::fit::Want;
use crate::schedule::limits::{Breach, of_request};
use crate::schedule::line::stage;
use crate::state::State;
use crate::units::{Mib, Time};
use crate::words::{counted, listed};

/// What owners have to do with a wait for resources, if anything.
pub(super) fn ownership(survey: &Survey, now: Time, want: &Want) -> String {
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
                let (all, left) = (node.allowances[nth], board.tenancies[at].unused[nth]);
                let named = node.cards.iter().filter(|card| card.owner == Some(nth));
                let in_own_use = named
                    .clone()
                    .filter(|card| {
                        card.job.is_some_and(|job| board.tenancies[at].tenants.contains_key(&job))
                    })
                    .count() as i64;
                let cards = named.count() as i64 + all.any_cards;
                text += &format!(
                    " {account} owns {}, {} and {} of {} ({place}), and its jobs leave {}, {} and {} of that to reclaim.",
                    counted(cards, "card"),
                    counted(all.cpus, "CPU"),
                    Mib(all.mem as u64).rough(),
                    node.name,
                    cards - in_own_use - (all.any_cards - left.any_cards),
                    left.cpus,
                    Mib(left.mem as u64).rough()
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
    } else {
        (state.config.scheduler.order == Order::Fairshare && !state.goes_by_place(first, second))
            .then_some("by fair share")
    }
}

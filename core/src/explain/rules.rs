//! The sentences of `why` that tell of a lab's rules, each with its place in `rota.toml`.

use super::text::label;
use super::{Survey, Why};
use crate::cluster::{Holder, Node, OwnedAmounts, Share};
use crate::config::Order;
use crate::job::{Job, JobId};
use crate::message::describe_limit;
use crate::prelude::*;
use crate::schedule::{
    Breach, Claimed, KeptCard, PassSnapshot, PlacementRequest, lowest_class, of_request,
};
use crate::state::State;
use crate::units::{Mib, Span, Time};
use crate::words::{counted, listed};

/// What owners have to do with a wait for resources, if anything.
pub(super) fn ownership(survey: &Survey, placement: &PlacementRequest) -> String {
    let snapshot = &survey.outcome.snapshot;
    let nodes = snapshot.nodes.iter().enumerate();
    let open = nodes.filter(|(_, node)| placement.partition.has_node(&node.name));
    let sentences = open.flat_map(|(at, node)| {
        let shares =
            (0..node.shares.len()).filter_map(move |nth| of_share(snapshot, placement, at, nth));
        kept_cards(survey.state, snapshot.now, placement, node).chain(shares)
    });
    sentences.map(|sentence| format!(" {sentence}")).collect()
}

fn kept_cards(
    state: &State,
    now: Time,
    placement: &PlacementRequest,
    node: &Node,
) -> impl Iterator<Item = String> {
    let barred = node.cards.iter().filter(|card| placement.barred.contains(&&card.info.uuid));
    barred.filter(|card| card.info.suits(placement.request())).filter_map(move |card| {
        let KeptCard { account, until } = state.inputs().kept_cards.get(&card.info.uuid)?;
        let card = node.card_id(card);
        let left = (*until - now).rough();
        Some(format!("{card} is kept for its owner, {account}, for {left} more."))
    })
}

fn of_share(
    snapshot: &PassSnapshot,
    placement: &PlacementRequest,
    at: usize,
    share: usize,
) -> Option<String> {
    let node = &snapshot.nodes[at];
    let share_usage = &snapshot.share_usages[at];
    let Share { holder, place, guest_min_run, .. } = &node.shares[share];
    let account = match *holder {
        Holder::Account(ref account) => account.to_string(),
        // `bookings.rs` tells of other people's.
        Holder::Booking { .. } if !placement.owns(node, share) => return None,
        Holder::Booking { booking, .. } => {
            format!("Booking {}", snapshot.config.bookings[booking].name)
        }
    };
    let name = &node.name;
    if !placement.owns(node, share) {
        placement.fit(snapshot.offer(at)).err()?;
        PlacementRequest { may_borrow: true, ..placement.clone() }.fit(snapshot.offer(at)).ok()?;
        let rule = "with --no-requeue it never borrows";
        return Some(format!("What is free on {name} belongs to {account} ({place}), and {rule}."));
    }
    let is_on_share = |job: JobId| share_usage.owner_jobs.contains_key(&job);
    let mut guests = snapshot.holdings(at).filter(|held| !is_on_share(held.job));
    if guests.any(|held| held.start + *guest_min_run > snapshot.now) {
        return Some(format!("Guests on {name} may run for {guest_min_run} first ({place})."));
    }
    let named = node.cards.iter().filter(|card| card.owner == Some(share));
    let unused = named.clone().filter(|card| !card.job.is_some_and(is_on_share));
    let amounts = |named: usize, OwnedAmounts { any_cards, cpus, mem }| {
        let cards = counted(named as i64 + any_cards, "card");
        format!("{cards}, {} and {}", counted(cpus, "CPU"), Mib(mem as u64).rough())
    };
    let all = amounts(named.count(), node.allowances[share]);
    let left = amounts(unused.count(), share_usage.unused[share]);
    Some(format!("{account} owns {all} of {name} ({place}), and could still reclaim {left}."))
}

pub(super) fn over_limit(state: &State, breach: Breach, job: &Job, why: &Why) -> String {
    let limit = &state.config().limits[breach.limit];
    let rule = describe_limit(state.config(), breach, &job.spec);
    if let Some(renews) = why.limit.as_ref().and_then(|limit| limit.renews) {
        let day = state.zone().local(Time(0) + Span::from_secs(renews + 1)).date();
        return format!(
            "This {}'s budget is spent: {rule}. Used: {}. It renews on {:?} {day}.",
            state.config().period,
            limit.resource.amount(breach.used),
            day.weekday()
        );
    }
    let asks = match of_request(&limit.resource, job.request()) {
        Some(asked) => format!("this job needs {}", limit.resource.amount(asked)),
        None => "the cards that this job could have would be too many".into(),
    };
    let ids = why.limit.iter().flat_map(|limit| &limit.jobs);
    let counting = ids.map(|&id| format!("job {}", label(state, id)));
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
    let snapshot = &survey.outcome.snapshot;
    let claim = snapshot.claims.iter().find(|claim| claim.holding.job == job.id);
    let node = claim.map_or("", |claim| &snapshot.nodes[claim.node].name);
    let is_booked = |claim: &Claimed| {
        let share = snapshot.share_usages[claim.node].owner_jobs.get(&job.id).map(|own| own.share);
        share.is_some_and(|share| snapshot.nodes[claim.node].shares[share].account().is_none())
    };
    let right = match claim {
        Some(claim) if claim.as_owner && is_booked(claim) => "is taking what is booked for it",
        Some(claim) if claim.as_owner => "is taking back what its account owns",
        _ => "preempts",
    };
    format!(
        "It {right} on {node}, where jobs have {} to save their work and stop.",
        survey.state.config().scheduler.grace
    )
}

/// Why one job is ahead of another, unless it is simply by place.
pub(super) fn precedence(state: &State, first: &Job, second: &Job) -> Option<&'static str> {
    let class = |job: &Job| lowest_class(state.config(), &job.spec);
    let owns = |job: &Job| state.inputs().is_owner(&job.spec);
    if owns(first) && !owns(second) && first.place > second.place {
        let is_holder = state.inputs().bookings_of(&first.spec).next().is_some();
        Some(if is_holder { "by a booking" } else { "as an owner" })
    } else if first.promotion.is_some() {
        Some("by promotion")
    } else if class(first) > class(second) {
        Some("by tier or QOS")
    } else if state.config().scheduler.order == Order::Fairshare
        && state.inputs().kept_turns.all.iter().any(|turn| turn.place == first.place)
    {
        Some("by a kept turn")
    } else if state.inputs().due(first) < state.inputs().due(second) && first.place > second.place {
        Some("as less expected work")
    } else {
        (state.config().scheduler.order == Order::Fairshare && !goes_by_place(state, first, second))
            .then_some("by fair share")
    }
}

/// Whether two jobs' places, and their turns under `short-first`, decide which of them goes first.
pub(super) fn goes_by_place(state: &State, one: &Job, other: &Job) -> bool {
    state.config().scheduler.order != Order::Fairshare
        || (&one.spec.user, &one.spec.account) == (&other.spec.user, &other.spec.account)
}

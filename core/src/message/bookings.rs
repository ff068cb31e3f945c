//! What is said of bookings.

use crate::cluster::Node;
use crate::config::{Booking, Moment, Term, as_written};
use crate::job::Job;
use crate::prelude::*;
use crate::schedule::{Allotment, CardAt, Conflict, Inputs};
use crate::units::{Span, Time};
use crate::words::{counted, listed};

/// Each `usize` is a position in the rules' bookings. `Moved`, `Short` and `Whole` follow the
/// booking's name.
#[derive(thiserror::Error)]
pub(crate) enum BookingNote<'a> {
    #[error("{}", moved(.0, *.1, .2))]
    Moved(&'a Allotment<'a>, usize, Vec<CardAt>),
    #[error("{}", short(.0, *.1))]
    Short(&'a Allotment<'a>, usize),
    #[error("has all its cards again")]
    Whole,
    #[error("booking `{}` lies in the past", .0.name)]
    Past(&'a Booking),
    #[error("booking `{}` would never be in force: its hours do not come between `from` and `until`", .0.name)]
    Never(&'a Booking),
    #[error("{}", refused(.0, *.1))]
    Refused(&'a Allotment<'a>, usize),
    #[error("booking `{}` would be left with {} of its {}: {}. Change or remove it first",
        .0.booking(*.1).name, .0.usable(*.1), counted(.0.booking(*.1).gpus, "card"), conflicts(.0, *.1))]
    Broken(&'a Allotment<'a>, usize),
}

impl fmt::Debug for BookingNote<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// `ann and bo`, or `account optics`.
pub(crate) fn holders(booking: &Booking) -> String {
    let users = as_written(&booking.users).iter().map(ToString::to_string);
    listed(users.chain(booking.account.iter().map(|name| format!("account {name}"))))
}

/// When a booking is in force, in words that follow its name.
pub(crate) fn beginning(wait: Span) -> String {
    if wait == Span::ZERO {
        "is in force now".into()
    } else {
        format!("begins in {}", wait.rough())
    }
}

/// The cards of a booking, as `ws1:0,1 and ws2:0`.
pub(crate) fn cards_of(nodes: &[Node], booking: usize) -> String {
    let each = nodes.iter().map(|node| (node, node.cards_booked_by(booking).collect::<Vec<_>>()));
    let each =
        each.filter(|(_, cards)| !cards.is_empty()).map(|(node, cards)| card_list(node, &cards));
    Some(listed(each)).filter(|list| !list.is_empty()).unwrap_or("no card".into())
}

fn card_list(node: &Node, cards: &[usize]) -> String {
    let indices: Vec<String> = cards.iter().map(|&at| node.cards[at].index.to_string()).collect();
    format!("{}:{}", node.name, indices.join(","))
}

fn card_id(nodes: &[Node], (at, card): CardAt) -> String {
    nodes[at].card_id(&nodes[at].cards[card])
}

fn moved(allotment: &Allotment, nth: usize, gained: &[CardAt]) -> String {
    let nodes = allotment.inputs.nodes();
    let to = listed(gained.iter().map(|&card| card_id(nodes, card)));
    let left: Vec<CardAt> =
        allotment.present_cards(nth).filter(|card| !allotment.cards[&nth].contains(card)).collect();
    if left.is_empty() {
        return format!("has got {to}, in place of what it lacked");
    }
    let from = listed(left.iter().map(|&card| card_id(nodes, card)));
    let why = |&card: &CardAt| Some((card, allotment.conflict(allotment.booking(nth), card)?));
    match worded(allotment.inputs, allotment.now, left.iter().filter_map(why)) {
        why if why.is_empty() => format!("has moved from {from} to {to}"),
        why => format!("has moved from {from} to {to}, since {why}"),
    }
}

fn short(allotment: &Allotment, nth: usize) -> String {
    let wanted = counted(allotment.booking(nth).gpus, "card");
    format!("has only {} of its {wanted}: {}", allotment.usable(nth), conflicts(allotment, nth))
}

fn refused(allotment: &Allotment, nth: usize) -> String {
    let booking = allotment.booking(nth);
    let Booking { name, gpus, card, .. } = booking;
    let nodes = allotment.inputs.nodes();
    if let Some(node) = card.nodelist.iter().find(|it| nodes.iter().all(|node| node.name != **it)) {
        return super::Denial::UnknownNode(nodes, node).to_string();
    }
    let asked = card.describe_gpus(*gpus);
    let there = allotment.suitable(booking).count();
    if there < *gpus as usize {
        let lab = if card.nodelist.is_empty() { "the lab".into() } else { listed(&card.nodelist) };
        let has = if card.nodelist.len() > 1 { "have" } else { "has" };
        return format!("booking `{name}` asks for {asked}, and {lab} {has} {there}");
    }
    let zone = allotment.zone;
    let later = match (allotment.earliest_start(nth), booking.term.moments().next()) {
        (Some(start), Some(Moment::Elapsed(_))) => {
            format!("The earliest time that would do is {}", Moment::Elapsed(start))
        }
        (Some(start), _) if matches!(booking.term, Term::Weekly { .. }) => {
            format!("The earliest time that would do is from {}", Moment::of(start, zone))
        }
        (Some(start), _) => {
            format!("The earliest time that would do is {}", Moment::of(start, zone))
        }
        (None, _) => "No later time is sure to do".into(),
    };
    let could_give_way = |(_, conflict): &(CardAt, Conflict)| match *conflict {
        Conflict::Job(id) => allotment.inputs.jobs.record(id).spec.requeueable,
        _ => false,
    };
    let preempt = if allotment.conflicts(nth).iter().any(could_give_way) {
        ". With --preempt (`preempt = true`), an admin can have running jobs give way"
    } else {
        ""
    };
    let (free, why) = (allotment.usable(nth), conflicts(allotment, nth));
    format!("booking `{name}` asks for {asked}, and can have {free}: {why}. {later}{preempt}")
}

fn conflicts(allotment: &Allotment, nth: usize) -> String {
    match worded(allotment.inputs, allotment.now, allotment.conflicts(nth)) {
        why if why.is_empty() => match &allotment.booking(nth).card.nodelist[..] {
            [] => "the lab has no other that suits".into(),
            nodes => format!("its `node` is {}, and the lab has no other there", listed(nodes)),
        },
        why => why,
    }
}

/// One clause for each conflict, with all the cards that it concerns.
fn worded<'a>(
    inputs: Inputs,
    now: Time,
    conflicts: impl IntoIterator<Item = (CardAt, Conflict<'a>)>,
) -> String {
    let nodes = inputs.nodes();
    let mut grouped: BTreeMap<(Conflict, usize), Vec<usize>> = BTreeMap::new();
    for ((at, card), conflict) in conflicts {
        grouped.entry((conflict, at)).or_default().push(card);
    }
    let clauses = grouped.into_iter().map(|((conflict, at), cards)| {
        let node = &nodes[at];
        let (name, these) = (&node.name, card_list(node, &cards));
        match conflict {
            Conflict::Booking(nth) => {
                format!("booking {} has {these}", inputs.config.bookings[nth].name)
            }
            Conflict::Owner(account) => format!("{account} owns {these}"),
            Conflict::Maintenance(_) => format!("{name} has maintenance"),
            Conflict::Desk(user) => format!("{name} has {user}'s desk hours"),
            Conflict::NotListed(user) => format!("{user} is not among the `users` of {name}"),
            Conflict::NodeAway => format!("{name} {}", node.why_unavailable().unwrap_or_default()),
            Conflict::Unfit => {
                let why = node.cards[cards[0]].set_aside.as_deref().unwrap_or_default();
                format!("{these} is set aside ({why})")
            }
            Conflict::Claim(id) => format!("job {id} is about to start on {name}"),
            Conflict::Job(id) => in_the_way(inputs, now, inputs.jobs.record(id), name),
        }
    });
    listed(clauses)
}

fn in_the_way(inputs: Inputs, now: Time, job: &Job, node: &Name) -> String {
    let length = match job.expected_end(inputs.config.scheduler.grace) {
        Time::NEVER => "with no time limit".into(),
        end => format!("for up to {} more", (end - now).rough()),
    };
    let fixed = if job.spec.requeueable { "" } else { ", --no-requeue" };
    format!("job {} ({}{fixed}) runs on {node} {length}", job.label(), job.spec.user)
}

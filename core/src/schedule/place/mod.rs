//! Where a job goes among the nodes that have room now.
//!
//! `limits.rs` turns the lab's limits into a refusal or into caps on the request. `fit.rs` says
//! whether the request fits one node, with the cards that `cards.rs` chooses among
//! those that `ownership.rs` allows. `score.rs` ranks the
//! nodes that it fits, and `parts.rs` repeats all that for a job across several nodes.

pub(super) mod cards;
pub(super) mod fit;
pub(super) mod limits;
pub(super) mod mix;
pub(super) mod ownership;
pub(super) mod parts;
pub(super) mod score;

use super::reserve::plan::NodeFit;
use super::{PassSnapshot, Wait};
use crate::cluster::Node;
use crate::prelude::*;
use fit::{Fit, Offer, PlacementRequest};
use parts::OnNode;
use score::Score;

/// A node that the job could start on now.
pub(crate) struct Choice {
    pub score: Score,
    pub node: usize,
    pub fit: Fit,
    /// Where the lone reservation goes to make way.
    pub moved: Option<Vec<NodeFit>>,
}

impl OnNode for Choice {
    fn node_and_fit(&self) -> (usize, &Fit) {
        (self.node, &self.fit)
    }
}

impl Choice {
    pub fn best(choices: impl IntoIterator<Item = Choice>) -> Option<Choice> {
        choices.into_iter().min_by_key(|choice| (choice.score, choice.node))
    }

    pub fn of(
        snapshot: &PassSnapshot,
        placement: &PlacementRequest,
        node: usize,
        offer: Offer,
    ) -> Option<Choice> {
        let fit = placement.try_fit(offer)?;
        let score = placement.score(snapshot.nodes, snapshot.offer(node), &fit);
        Some(Choice { score, node, fit, moved: None })
    }
}

/// The best fit on each node that has room now, whoever else is waiting.
pub(crate) fn free_fits(snapshot: &PassSnapshot, placement: &PlacementRequest) -> Vec<Choice> {
    (0..snapshot.nodes.len())
        .filter_map(|node| Choice::of(snapshot, placement, node, snapshot.offer(node)))
        .collect()
}

/// Whether the node is in use, and the job would fit it if nothing ran there.
pub(crate) fn suits(placement: &PlacementRequest, node: &Node) -> bool {
    node.why_unavailable().is_none() && placement.fits_in(node, &node.capacity)
}

/// Why there is no free fit.
pub(crate) fn why_no_fit(snapshot: &PassSnapshot, placement: &PlacementRequest) -> Wait {
    let when_idle =
        |placement: &PlacementRequest| placement.fits_when_idle(snapshot.nodes, snapshot.now);
    match placement
        .cap_bound_by_use(|placement| snapshot.has_room(placement))
        .or_else(|| placement.cap_bound_by_use(when_idle))
        .or_else(|| placement.binding_cap(when_idle))
    {
        Some(breach) => Wait::Limit(breach),
        None if when_idle(placement) => Wait::Resources,
        None => Wait::Unavailable,
    }
}

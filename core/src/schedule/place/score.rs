//! Which of the nodes that a job fits is best. A preference never decides whether a job fits.

use super::fit::{Fit, Offer, PlacementRequest};
use crate::cluster::Node;
use crate::cluster::amounts::{CPUS, MEM};
use crate::config::Placement;

/// The lowest score wins, and of equal ones the first node by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score {
    /// The node lacks the features of the job's `--prefer`.
    is_second_choice: bool,
    tie_breaks: TieBreaks,
}

/// The weightiest comes first.
type TieBreaks = [i64; 11];

impl PlacementRequest<'_> {
    /// `offer` is what the node has before the job takes its part. A lone node needs no score.
    pub fn score(&self, nodes: &[Node], offer: Offer, fit: &Fit) -> Score {
        if nodes.len() == 1 || self.unscored {
            return Score::default();
        }
        let tie_breaks = match self.strategy {
            Placement::FirstFit => TieBreaks::default(),
            Placement::Spread => spread_score(offer, fit),
            Placement::Pack => self.pack_score(offer, fit),
        };
        let preferred = self.request().prefer.as_ref();
        let is_second_choice =
            preferred.is_some_and(|wanted| !wanted.is_met_by(&offer.node.features));
        Score { is_second_choice, tie_breaks }
    }

    fn pack_score(&self, offer: Offer, fit: &Fit) -> TieBreaks {
        let Offer { node, room: free, .. } = offer;
        let sizes = || fit.infos(node).map(|card| card.vram.0 as i64);
        let opened = fit.cards.iter().filter(|&&card| node.shared(free, card) <= 0).count() as i64;
        let gpus_left = node.gpus_in(free) - opened;
        let cpus_left = free[CPUS] - fit.take[CPUS];
        // A free card is of no use without a CPU and some memory beside it.
        let usable = if free[MEM] > fit.take[MEM] { cpus_left } else { 0 };
        let borrows_cpus = fit.cards.is_empty() && cpus_left < self.allowances(offer).lent.cpus;
        [
            // Borrow little and use what the account owns, so as not to be preempted.
            i64::from(fit.borrowed) + i64::from(borrows_cpus),
            -i64::from(fit.owned),
            // Leave the large cards to the jobs that need them.
            sizes().max().unwrap_or(0),
            sizes().sum(),
            node.weight.into(),
            // Fill a shared card before opening another, and keep linked cards together.
            opened,
            self.looseness(offer, &fit.cards),
            // Strand few cards, and little of what the lab's other jobs could use.
            (gpus_left - usable).max(0),
            self.mix.map_or(0, |mix| mix.loss(node, free, &fit.take)),
            // Take the fullest node.
            gpus_left,
            cpus_left,
        ]
    }
}

/// Prefers the node that is least used: in cards, or for a job without any, in CPUs.
fn spread_score(Offer { node, room: free, .. }: Offer, fit: &Fit) -> TieBreaks {
    let (gpus, cpus) = (node.gpus_in(free), free[CPUS]);
    let used = |free: i64, all: i64| (all - free) * 1_000_000 / all.max(1);
    let gpus_used = used(gpus, node.gpus_in(&node.capacity));
    let cpus_used = used(cpus, node.capacity[CPUS]);
    match fit.cards.len() {
        0 => [cpus_used, -cpus, gpus_used, 0, 0, 0, 0, 0, 0, 0, 0],
        _ => [gpus_used, -gpus, cpus_used, 0, 0, 0, 0, 0, 0, 0, 0],
    }
}

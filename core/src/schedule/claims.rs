//! The claims of jobs that have preempted: each starts, stays booked, or lapses.

use super::Pass;
use super::fit::Fit;
use crate::cluster::Holding;
use crate::job::{Job, JobId};
use crate::prelude::*;

impl<'a> Pass<'a> {
    /// Takes either the owners' claims or the others, and returns those that have lapsed.
    pub(super) fn honour_claims(&mut self, of_owners: bool) -> Vec<JobId> {
        let (mut lapsed, mut open) = (Vec::new(), Vec::new());
        let claimants = self.state.jobs.claimants();
        for job in claimants
            .filter(|job| job.claim.as_ref().is_some_and(|claim| claim.as_owner == of_owners))
        {
            match self.claimed(job, false) {
                Some(parts) if parts.iter().all(|(node, holding)| self.is_free(*node, holding)) => {
                    self.line.count_start(&job.spec, false);
                    parts.into_iter().for_each(|(node, holding)| self.board.start(node, holding));
                }
                _ => open.push(job),
            }
        }
        for job in open {
            match self.claimed(job, true).filter(|parts| self.will_be_free(parts)) {
                Some(parts) => parts
                    .into_iter()
                    .for_each(|(node, holding)| self.board.claim(node, holding, of_owners, None)),
                None => lapsed.push(job.id),
            }
        }
        lapsed
    }

    /// What the job's claim is to, if the cards are still there and the rules allow it: now, or
    /// `later` when the leaving jobs have gone.
    fn claimed(&self, job: &'a Job, later: bool) -> Option<Vec<(usize, Holding)>> {
        let (config, claim) =
            (&self.state.config, job.claim.as_ref().filter(|_| self.gate(job, 0).is_ok())?);
        let want = self.unlimited(job, config.partition(&claim.partition)?);
        let (mut parts, mut given) = (Vec::new(), Vec::new());
        for (rank, part) in claim.parts.iter().enumerate() {
            let at = self.state.jobs.cluster.position(&part.node)?;
            let node = Some(&self.board.nodes[at]).filter(|node| {
                node.absence().is_none() && node.closure(&job.spec, Some(self.now)).is_none()
            })?;
            let cards: Vec<usize> =
                part.cards.iter().map(|held| node.card_at(&held.uuid)).collect::<Option<_>>()?;
            given.extend(cards.iter().map(|&card| &node.cards[card].info));
            let fit = Fit {
                take: node.take(want.request(), &cards),
                cards,
                owned: part.owned,
                borrowed: part.borrowed,
            };
            parts.push((at, self.holding(job.id, rank, &want, fit)));
        }
        let nodes: Vec<usize> = parts.iter().map(|&(node, _)| node).collect();
        let after = later.then(|| self.board.tally_after(&nodes, &[]));
        after.as_ref().unwrap_or(&self.board.tally).admits(config, &want, &given).then_some(parts)
    }

    fn is_free(&self, node: usize, holding: &Holding) -> bool {
        let offer = self.board.offer(node);
        let is_clear =
            |card: usize| holding.spec.request.share || offer.node.shared(offer.room, card) <= 0;
        offer.node.covers(offer.room, &holding.take)
            && offer.taken.is_some_and(|taken| {
                holding.cards.iter().all(|&card| !taken[card] && is_clear(card))
            })
    }

    /// Whether the jobs that are leaving are all that it waits for.
    fn will_be_free(&self, parts: &[(usize, Holding)]) -> bool {
        let board = &self.board;
        let clears = |&(node, ref holding): &(usize, Holding)| {
            let staying = board.holdings(node).filter(|held| !board.is_leaving(held));
            let mut rivals = staying.chain(board.claims_on(node).map(|claim| &claim.holding));
            !rivals.any(|held| {
                !(held.spec.request.share && holding.spec.request.share)
                    && held.cards.iter().any(|card| holding.cards.contains(card))
            }) && holding
                .cards
                .iter()
                .all(|&card| board.nodes[node].cards[card].set_aside.is_none())
                && board.nodes[node].covers(
                    board.offer(node).room,
                    &board.withholding(node, holding.take.clone(), &holding.cards, &[]),
                )
        };
        parts.iter().all(clears)
            && parts
                .iter()
                .any(|&(node, _)| board.holdings(node).any(|held| board.is_leaving(held)))
    }
}

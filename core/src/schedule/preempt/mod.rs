//! Preemption, for a job that fits nowhere in its turn. An owner reclaims what its account owns,
//! and a job of a higher class stops jobs of a lower one.
//!
//! `victims.rs` finds the cheapest victims on one node, and this file chooses among the nodes and
//! the kinds of preemption. The job then claims the place, and `claims.rs` starts it in a later
//! pass, once its victims have gone. `owners.rs` serves the owners before anyone else has a turn.

pub(super) mod claims;
pub(super) mod owners;
pub(super) mod victims;

use super::decide::{Assignment, Decision};
use super::place::parts::OnNode;
use super::{Pass, PlacementRequest};
use crate::job::JobId;
use crate::prelude::*;
use victims::{Preemption, PreemptionKind, could_reclaim_from, is_open_after_grace};

impl<'a> Pass<'a> {
    /// The nodes that the job gets by preempting, if it may. A job that reclaims on any node
    /// borrows on none, or owners could preempt each other in a circle.
    pub fn preempt(&mut self, placement: &PlacementRequest<'a>) -> Option<Decision<'a>> {
        let config = self.inputs.config;
        let by_class = config.preempts_any(placement.spec, placement.partition);
        if !by_class && !self.inputs.is_owner(placement.spec) {
            return None;
        }
        let placement = &placement.after(config.scheduler.grace);
        if !placement.spans_nodes() {
            let preemption = self.best_preemption(placement, true, &[])?;
            let parts = vec![Assignment::Preempting(preemption)];
            return Some(Decision { placement: placement.clone(), parts });
        }
        let mut parts = self.assign_stable_nodes(&placement.without_borrowing());
        if parts.is_none() && by_class && placement.may_borrow && self.inputs.has_owners() {
            parts = self.assign_stable_nodes(placement);
        }
        Some(Decision { placement: placement.clone(), parts: parts? })
    }

    /// Spares each job that owns part of another of the nodes, since it would return as an owner
    /// and stop the job that it was stopped for.
    fn assign_stable_nodes(&mut self, placement: &PlacementRequest<'a>) -> Option<Vec<Assignment>> {
        let mut spared = Vec::new();
        loop {
            let parts = self.assign_nodes(placement, &spared)?;
            let preemptions = parts.iter().filter_map(Assignment::preemption);
            let all: Vec<JobId> = preemptions.flat_map(|one| &one.victims).copied().collect();
            let would_return = |victim: &&JobId| {
                let others: Vec<JobId> = all.iter().copied().filter(|id| id != *victim).collect();
                let spec = &self.inputs.jobs.record(**victim).spec;
                let mut nodes = parts.iter().map(|part| part.node_and_fit().0);
                nodes.any(|at| could_reclaim_from(&self.snapshot, spec, placement, at, &others))
            };
            // Each round spares one more running job, so the loop ends.
            assert!(all.iter().all(|victim| !spared.contains(victim)));
            match all.iter().find(would_return) {
                Some(&victim) => spared.push(victim),
                None => return Some(parts),
            }
        }
    }

    /// A node for each part, free or by preemption. `None` unless some part preempts.
    fn assign_nodes(
        &mut self,
        placement: &PlacementRequest<'a>,
        spared: &[JobId],
    ) -> Option<Vec<Assignment>> {
        let parts = placement.gather(self.snapshot.nodes, |part| {
            if let Ok(choice) = self.waiting.place_part(&self.snapshot, part)
                && is_open_after_grace(&self.snapshot, part, choice.node)
            {
                return Ok(Assignment::Free(choice));
            }
            let preemption = self.best_preemption(part, !part.may_borrow, spared);
            preemption.map(Assignment::Preempting).ok_or(())
        });
        parts.ok().filter(|parts| parts.iter().any(|part| part.preemption().is_some()))
    }

    /// The cheapest preemption for one part of the job. What the job takes beyond its own share
    /// must not delay a reservation.
    fn best_preemption(
        &mut self,
        placement: &PlacementRequest<'a>,
        may_reclaim: bool,
        spared: &[JobId],
    ) -> Option<Preemption> {
        let config = self.inputs.config;
        let mut preemptions = Vec::new();
        if may_reclaim && self.inputs.is_owner(placement.spec) {
            if let Some(preemption) = self.reclaim_own(placement, spared) {
                return Some(preemption);
            }
            preemptions = self.reclaims(&placement.without_borrowing(), spared);
            preemptions.retain(|preemption| preemption.fit.owned > 0);
        }
        if config.preempts_any(placement.spec, placement.partition) {
            let on_own =
                (self.inputs.is_owner(placement.spec) && placement.gpus() > 0).then(|| {
                    PlacementRequest { own_only: true, may_borrow: false, ..placement.clone() }
                });
            let on_unowned = (placement.may_borrow && self.inputs.has_owners())
                .then(|| placement.without_borrowing());
            for placement in on_own.iter().chain(&on_unowned).chain([placement]) {
                let nodes = 0..self.snapshot.nodes.len();
                preemptions.extend(nodes.filter_map(|node| {
                    victims::on_node(&self.snapshot, placement, node, PreemptionKind::Class, spared)
                }));
            }
        }
        // For the same harm the job takes its own cards, or its account's next job would claim
        // those as an owner, and with them what its victims give back.
        preemptions
            .sort_by_key(|Preemption { cost, fit, .. }| (cost.harm, fit.owned == 0, cost.score));
        preemptions
            .into_iter()
            .find(|preemption| self.waiting.can_spare(&self.snapshot, preemption, placement))
    }
}

//! A job's turn in the line when it fits nowhere: whether it may stop others, and by which right.

pub(super) mod claims;
pub(super) mod owners;
pub(super) mod victims;

use super::Pass;
use super::decide::{Assignment, Decision};
use super::place::fit::PlacementRequest;
use super::place::parts::OnNode;
use crate::job::JobId;
use crate::prelude::*;
use victims::{Preemption, PreemptionKind};

impl<'a> Pass<'a> {
    /// A job that reclaims on any node borrows on none, or owners could evict each other in a circle.
    pub fn preempt(&mut self, placement: &PlacementRequest<'a>) -> Option<Decision<'a>> {
        let config = self.inputs.config;
        let by_class = config.preempts_any(placement.spec, placement.partition);
        if !by_class && !config.is_owner(placement.spec) {
            return None;
        }
        if !placement.spans_nodes() {
            let preemption = self.best_preemption(placement, true, &[])?;
            return Some(Decision {
                placement: placement.clone(),
                parts: vec![Assignment::Preempting(preemption)],
            });
        }
        let parts = match self
            .assign_stable_nodes(&PlacementRequest { may_borrow: false, ..placement.clone() })
        {
            None if by_class && placement.may_borrow && !config.owners.is_empty() => {
                self.assign_stable_nodes(placement)
            }
            parts => parts,
        };
        Some(Decision { placement: placement.clone(), parts: parts? })
    }

    /// Spares each job that owns part of another of the nodes, since it would return as an owner
    /// and stop the job that it was stopped for.
    fn assign_stable_nodes(&mut self, placement: &PlacementRequest<'a>) -> Option<Vec<Assignment>> {
        let mut spared = Vec::new();
        loop {
            let parts = self.assign_nodes(placement, &spared)?;
            let all: Vec<JobId> = parts
                .iter()
                .filter_map(Assignment::preemption)
                .flat_map(|one| &one.victims)
                .copied()
                .collect();
            let would_return = |victim: &&JobId| {
                let others: Vec<JobId> = all.iter().copied().filter(|id| id != *victim).collect();
                let spec = &self.inputs.jobs.record(**victim).spec;
                parts.iter().any(|part| {
                    victims::could_reclaim_from(
                        &self.snapshot,
                        spec,
                        placement,
                        part.node_and_fit().0,
                        &others,
                    )
                })
            };
            assert!(all.iter().all(|victim| !spared.contains(victim)));
            match all.iter().find(would_return) {
                Some(&victim) => spared.push(victim),
                None => return Some(parts),
            }
        }
    }

    fn assign_nodes(
        &mut self,
        placement: &PlacementRequest<'a>,
        spared: &[JobId],
    ) -> Option<Vec<Assignment>> {
        let parts = placement.gather(self.snapshot.nodes, |part| {
            let free = self.waiting.place_part(&self.snapshot, part).ok();
            match free
                .filter(|choice| victims::is_open_after_grace(&self.snapshot, part, choice.node))
            {
                Some(choice) => Ok(Assignment::Free(choice)),
                None => self
                    .best_preemption(part, !part.may_borrow, spared)
                    .map(Assignment::Preempting)
                    .ok_or(()),
            }
        });
        parts.ok().filter(|parts| parts.iter().any(|part| part.preemption().is_some()))
    }

    /// What it takes beyond its own share must be spare.
    fn best_preemption(
        &mut self,
        placement: &PlacementRequest<'a>,
        may_reclaim: bool,
        spared: &[JobId],
    ) -> Option<Preemption> {
        let (config, mut preemptions) = (self.inputs.config, Vec::new());
        if may_reclaim && config.is_owner(placement.spec) {
            if let Some(preemption) = self.reclaim_own(placement, spared) {
                return Some(preemption);
            }
            preemptions =
                self.reclaims(&PlacementRequest { may_borrow: false, ..placement.clone() }, spared);
            preemptions.retain(|preemption| preemption.fit.owned > 0);
        }
        if config.preempts_any(placement.spec, placement.partition) {
            let on_own = (config.is_owner(placement.spec) && placement.gpus() > 0).then(|| {
                PlacementRequest { own_only: true, may_borrow: false, ..placement.clone() }
            });
            let on_unowned = (placement.may_borrow && !config.owners.is_empty())
                .then(|| PlacementRequest { may_borrow: false, ..placement.clone() });
            for placement in on_own.iter().chain(&on_unowned).chain([placement]) {
                let nodes = 0..self.snapshot.nodes.len();
                preemptions.extend(nodes.filter_map(|node| {
                    victims::on_node(&self.snapshot, placement, node, PreemptionKind::Class, spared)
                }));
            }
        }
        // For the same harm it takes its own cards, or its account's next job would claim those
        // as an owner, and with them what its victims give back.
        preemptions.sort_by_key(
            |Preemption { cost: (victims, gpu_ms, cpu_ms, score), fit, .. }| {
                (*victims, *gpu_ms, *cpu_ms, fit.owned == 0, *score)
            },
        );
        preemptions
            .into_iter()
            .find(|preemption| self.waiting.can_spare(&self.snapshot, preemption, placement))
    }
}

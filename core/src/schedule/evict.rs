//! A job's turn in the line when it fits nowhere: whether it may stop others, and by which right.

use super::fit::PlacementRequest;
use super::parts::Seat;
use super::preempt::{self, Eviction, Right};
use super::{Decision, Pass, Taking};
use crate::job::JobId;
use crate::prelude::*;

impl<'a> Pass<'a> {
    /// A job that reclaims on any node borrows on none, or owners could evict each other in a circle.
    pub(super) fn preempt(&mut self, want: &PlacementRequest<'a>) -> Option<Decision<'a>> {
        let config = &self.state.config;
        let by_class = config.preempts_any(want.spec, want.partition);
        if !by_class && !config.is_owner(want.spec) {
            return None;
        }
        if !want.spans_nodes() {
            let eviction = self.eviction(want, true, &[])?;
            return Some(Decision { want: want.clone(), parts: vec![Taking::Evict(eviction)] });
        }
        let parts =
            match self.take_for_good(&PlacementRequest { may_borrow: false, ..want.clone() }) {
                None if by_class && want.may_borrow && !config.owners.is_empty() => {
                    self.take_for_good(want)
                }
                parts => parts,
            };
        Some(Decision { want: want.clone(), parts: parts? })
    }

    /// Spares each job that owns part of another of the nodes, since it would return as an owner
    /// and stop the job that it was stopped for.
    fn take_for_good(&mut self, want: &PlacementRequest<'a>) -> Option<Vec<Taking>> {
        let mut spared = Vec::new();
        loop {
            let parts = self.take_nodes(want, &spared)?;
            let all: Vec<JobId> = parts.iter().flat_map(Taking::victims).copied().collect();
            let would_return = |victim: &&JobId| {
                let others: Vec<JobId> = all.iter().copied().filter(|id| id != *victim).collect();
                let spec = &self.state.jobs.record(**victim).spec;
                parts
                    .iter()
                    .any(|part| preempt::lends(&self.board, spec, want, part.seat().0, &others))
            };
            assert!(all.iter().all(|victim| !spared.contains(victim)));
            match all.iter().find(would_return) {
                Some(&victim) => spared.push(victim),
                None => return Some(parts),
            }
        }
    }

    fn take_nodes(&mut self, want: &PlacementRequest<'a>, spared: &[JobId]) -> Option<Vec<Taking>> {
        let parts = want.gather(self.board.nodes, |part| {
            let free = self.waiters.place_part(&self.board, part).ok();
            match free.filter(|choice| preempt::is_open_after_grace(&self.board, part, choice.node))
            {
                Some(choice) => Ok(Taking::Free(choice)),
                None => self.eviction(part, !part.may_borrow, spared).map(Taking::Evict).ok_or(()),
            }
        });
        parts.ok().filter(|parts| parts.iter().any(|part| matches!(part, Taking::Evict(_))))
    }

    /// What it takes beyond its own share must be spare.
    fn eviction(
        &mut self,
        want: &PlacementRequest<'a>,
        may_reclaim: bool,
        spared: &[JobId],
    ) -> Option<Eviction> {
        let (config, mut evictions) = (&self.state.config, Vec::new());
        if may_reclaim && config.is_owner(want.spec) {
            if let Some(eviction) = self.reclaim_own(want, spared) {
                return Some(eviction);
            }
            evictions =
                self.reclaims(&PlacementRequest { may_borrow: false, ..want.clone() }, spared);
            evictions.retain(|eviction| eviction.fit.owned > 0);
        }
        if config.preempts_any(want.spec, want.partition) {
            let on_own = (config.is_owner(want.spec) && want.gpus() > 0)
                .then(|| PlacementRequest { own_only: true, may_borrow: false, ..want.clone() });
            let on_unowned = (want.may_borrow && !config.owners.is_empty())
                .then(|| PlacementRequest { may_borrow: false, ..want.clone() });
            for want in on_own.iter().chain(&on_unowned).chain([want]) {
                let nodes = 0..self.board.nodes.len();
                evictions.extend(nodes.filter_map(|node| {
                    preempt::on_node(&self.board, want, node, Right::Class, spared)
                }));
            }
        }
        // For the same harm it takes its own cards, or its account's next job would claim those
        // as an owner, and with them what its victims give back.
        evictions.sort_by_key(
            |Eviction { cost: (victims, gpu_ms, cpu_ms, score), fit, .. }| {
                (*victims, *gpu_ms, *cpu_ms, fit.owned == 0, *score)
            },
        );
        evictions.into_iter().find(|eviction| self.waiters.can_spare(&self.board, eviction, want))
    }
}

impl Taking {
    fn victims(&self) -> &[JobId] {
        match self {
            Taking::Free(_) => &[],
            Taking::Evict(eviction) => &eviction.victims,
        }
    }
}

//! The claims of jobs that have preempted. A claim is the first of all rights, so nothing that a
//! pass decides can undo one. It lapses only if the lab has changed under it, as by a reload or a
//! drain.

use crate::cluster::{Holding, Node};
use crate::job::{Claim, Job, JobId, Part};
use crate::prelude::*;
use crate::schedule::place::fit::Fit;
use crate::schedule::snapshot::Vacancy;
use crate::schedule::{LimitUsage, Ownership, Pass, PlacementRequest};
use crate::units::Time;

impl<'a> Pass<'a> {
    /// Starts or books each claim, oldest first, and returns those that have lapsed. A claim counts
    /// only on jobs that were stopping when it was made, so no later one makes it wait longer.
    pub fn honour_claims(&mut self) -> Vec<JobId> {
        let claimants = self.inputs.jobs.claimants();
        let mut claims: Vec<(&Job, &Claim)> =
            claimants.filter_map(|job| Some((job, job.claim.as_deref()?))).collect();
        claims.sort_by_key(|(job, claim)| (claim.made, job.id));
        let mut lapsed = Vec::new();
        for (job, claim) in claims {
            let snapshot = &self.snapshot;
            let made = claim.made.unwrap_or(Time::NEVER);
            let goes = |held: &Holding| held.stopped.is_some_and(|since| since <= made);
            let now = |at| snapshot.vacancy(at);
            let later = |at| snapshot.vacancy_without(at, goes);
            if let Some(parts) = self.claimed(job, claim, &snapshot.limit_usage, now) {
                self.order.count_start(&job.spec, false);
                for (node, holding) in parts {
                    self.snapshot.start(node, holding);
                }
            } else if let Some(parts) =
                self.claimed(job, claim, &snapshot.limit_usage_without(goes), later)
            {
                for (node, holding) in parts {
                    self.snapshot.claim(node, holding, made, claim.as_owner, None);
                }
            } else {
                lapsed.push(job.id);
            }
        }
        lapsed
    }

    /// What the job would hold, if this much were in use and vacant.
    fn claimed(
        &self,
        job: &'a Job,
        claim: &Claim,
        limit_usage: &LimitUsage,
        vacancy: impl Fn(usize) -> Vacancy<'a>,
    ) -> Option<Vec<(usize, Holding)>> {
        let config = self.inputs.config;
        self.check_throttle(job).ok()?;
        let partition = config.partition(&claim.partition)?;
        let placement =
            PlacementRequest { barred: Vec::new(), ..self.without_limits(job, partition) };
        let placement = limit_usage.apply(config, placement).ok()?;
        let parts = placement.gather(self.snapshot.nodes, |next| {
            let part = claim.parts.get(next.placed.len()).ok_or(())?;
            let at = self.inputs.jobs.cluster().position(&part.node).ok_or(())?;
            Ok::<_, ()>((at, fit_claimed(next, part, vacancy(at)).ok_or(())?))
        });
        let held = |(rank, (at, fit))| {
            let holding = self.holding(job.id, rank, &placement, fit);
            (at, Holding { seniority: claim.parts[rank].seniority, ..holding })
        };
        Some(parts.ok()?.into_iter().enumerate().map(held).collect())
    }
}

/// Offers the job only the cards that it has claimed. What it borrows by amount was settled when it
/// claimed them, so a guest that has started since does not turn it into a borrower.
fn fit_claimed(placement: &PlacementRequest, part: &Part, mut vacancy: Vacancy) -> Option<Fit> {
    let (node, start): (&Node, _) = (vacancy.node, vacancy.offer().start);
    for (card, taken) in node.cards.iter().zip(&mut vacancy.taken) {
        let is_claimed = part.cards.iter().any(|claimed| claimed.uuid == card.info.uuid);
        *taken |= !is_claimed
            || (!placement.may_borrow
                && placement.ownership(node, card, start) == Ownership::Other);
    }
    let fit = PlacementRequest {
        may_borrow: true,
        own_only: false,
        heeds_bookings: false,
        ..placement.clone()
    }
    .fit(vacancy.offer())
    .ok()?;
    Some(Fit { owned: part.owned, borrowed: part.borrowed, ..fit })
}

//! All that a pass reads, and the questions that need no pass.

use super::{Breach, JobRecords, KeptTurns, Ledger, LimitUsage, PlacementRequest};
use crate::cluster::Node;
use crate::config::{Config, Partition, Zone};
use crate::job::Spec;
use crate::prelude::*;
use crate::units::Time;

/// A borrowed view of the rules, the jobs with the cluster that they run on, and what earlier passes
/// and runs have left behind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inputs<'a> {
    pub config: &'a Config,
    pub jobs: &'a JobRecords,
    pub ledger: &'a Ledger,
    pub zone: &'a Zone,
    pub kept_turns: &'a KeptTurns,
    /// By the card's UUID.
    pub kept_cards: &'a BTreeMap<Name, KeptCard>,
    /// When a job last changed, as of the previous pass.
    pub last_change: Time,
}

/// A card that is closed to guests for a while after its owner's job has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptCard {
    pub account: Name,
    pub until: Time,
}

/// Why a job could not run in a partition even if every node were up and idle.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unviable {
    Hardware,
    Limit(Breach),
}

impl<'a> Inputs<'a> {
    pub fn nodes(self) -> &'a [Node] {
        &self.jobs.cluster().nodes
    }

    /// Whether any account or booking owns anything now.
    pub fn has_owners(self) -> bool {
        !self.config.owners.is_empty() || !self.jobs.cluster().in_force.is_empty()
    }

    /// Whether any job could start where there is no room for it.
    pub fn has_preemptors(self) -> bool {
        self.has_owners() || self.config.has_preempting_class()
    }

    /// The bookings in force that the job holds, by their positions in the rules.
    pub fn bookings_of(self, spec: &Spec) -> impl Iterator<Item = usize> {
        let in_force = self.jobs.cluster().in_force.keys().copied();
        in_force.filter(move |&nth| self.config.holds(&self.config.bookings[nth], spec))
    }

    pub fn is_in_force(self, booking: &Name) -> bool {
        self.jobs.cluster().in_force.keys().any(|&nth| self.config.bookings[nth].name == *booking)
    }

    pub fn is_owner(self, spec: &Spec) -> bool {
        let accounts = &self.config.accounts;
        self.config.owners.iter().any(|owner| accounts.is_within(&spec.account, &owner.account))
            || self.bookings_of(spec).next().is_some()
    }

    /// The time as of which fair share is reckoned: that of the last change to a job. The order
    /// then does not depend on when a pass happens to run.
    pub fn ordering_time(self, now: Time) -> Time {
        if self.jobs.is_touched() { now } else { self.last_change }
    }

    /// The job's request in one of the lab's own partitions, if it could ever run there.
    pub fn viable_in(
        self,
        spec: &'a Arc<Spec>,
        partition: &'a Partition,
    ) -> Result<PlacementRequest<'a>, Unviable> {
        let fits = |placement: &PlacementRequest| placement.fits_hardware(self.nodes());
        let placement = PlacementRequest::new(self.config, spec, partition);
        if !fits(&placement) {
            return Err(Unviable::Hardware);
        }
        let limited =
            LimitUsage::default().apply(self.config, placement).map_err(Unviable::Limit)?;
        match limited.binding_cap(fits) {
            Some(breach) => Err(Unviable::Limit(breach)),
            None => Ok(limited),
        }
    }
}

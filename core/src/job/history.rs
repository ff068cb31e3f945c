//! What a record keeps so that its job can be replayed under other rules. No decision reads it.

use super::{Begin, JobOptions};
use crate::job::Action;
use crate::prelude::*;
use crate::units::Time;

/// A record forgets its oldest events beyond these.
pub(crate) const MAX_EVENTS: usize = 64;

/// Which parts of a job its user chose. The rules of the day filled in the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Given {
    pub gpus: bool,
    pub cpus: bool,
    pub mem: bool,
    pub time: bool,
    pub account: bool,
    pub partition: bool,
    pub hold: bool,
    pub immediate: bool,
    pub begin: Option<Begin>,
}

/// A cancel, hold, release, requeue or promotion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobEvent {
    /// The same for all jobs of one command, and higher for a later one.
    pub serial: u64,
    pub at: Time,
    pub by: Name,
    pub action: Action,
}

impl Given {
    pub(crate) fn and(self, options: &JobOptions) -> Given {
        let in_gres = options.gres.as_ref().is_some_and(|gres| gres.gpus.is_some());
        Given {
            gpus: self.gpus || in_gres || options.gpus.is_some() || options.gpus_per_node.is_some(),
            cpus: self.cpus || options.cpus.is_some(),
            mem: self.mem || options.mem.or(options.mem_per_gpu).is_some(),
            time: self.time || options.time.is_some(),
            account: self.account || options.account.is_some(),
            partition: self.partition || options.partition.is_some(),
            hold: self.hold || options.hold,
            immediate: self.immediate || options.immediate,
            begin: options.begin.or(self.begin),
        }
    }
}

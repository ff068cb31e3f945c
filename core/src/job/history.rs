//! What a record keeps of how its job was asked for, so that the job can be replayed under other
//! rules or forwarded to another cluster.

use super::{Action, Begin, Gpus, GresList, HostMemory, JobOptions, NORMAL_QOS, Spec};
use crate::prelude::*;
use crate::units::{Time, TimeLimit};

/// A record keeps only this many of its latest events.
pub(crate) const MAX_EVENTS: usize = 64;

/// Which options the user gave explicitly. The configuration of the day filled in the others.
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
    /// Also marks the options that a submission or an update gives.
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

impl Spec {
    /// The options that would ask for this job again, apart from its name and its array.
    pub(crate) fn as_options(&self) -> JobOptions {
        let (request, given) = (&self.request, self.given);
        let hosts = |names: &[Name]| (!names.is_empty()).then(|| names.to_vec());
        let (mem, mem_per_gpu) = match request.mem {
            _ if !given.mem => (None, None),
            Some(HostMemory::PerGpu(size)) => (None, Some(size)),
            _ => (Some(request.host_memory().unwrap_or_default()), None),
        };
        JobOptions {
            nodes: (request.nodes > 1).then_some(request.nodes),
            gpus: given.gpus.then_some(Gpus { count: request.gpus, kind: None }),
            vram: request.vram,
            share: request.share,
            gpu_type: request.gpu_type.clone(),
            nodelist: hosts(&request.nodelist),
            exclude: hosts(&request.exclude),
            exclusive: request.exclusive,
            booking: request.booking.as_deref().map(Into::into),
            constraint: request.constraint.clone(),
            prefer: request.prefer.clone(),
            gres: (!request.gres.is_empty())
                .then(|| GresList { counts: request.gres.clone(), ..GresList::default() }),
            cpus: given.cpus.then_some(request.cpus),
            mem,
            mem_per_gpu,
            time: given.time.then_some(TimeLimit(request.time_limit)),
            account: given.account.then(|| self.account.to_string()),
            partition: given.partition.then(|| self.partitions.join(",")),
            qos: (&*self.qos != NORMAL_QOS).then(|| self.qos.to_string()),
            dependency: Some(self.dependency.clone()),
            begin: given.begin,
            hold: given.hold,
            immediate: given.immediate,
            no_requeue: !self.requeueable,
            ..JobOptions::stored_in(self)
        }
    }
}

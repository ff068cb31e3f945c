//! Jobs that are of no use without a client, such as a shell. While it has none, such a job is
//! *detached*: it keeps its place in the queue but does not start, and it gives up idle cards.

use super::{Context, State};
use crate::job::{Job, JobId, Status, StopPurpose};
use crate::prelude::*;
use crate::units::{Span, Time};

/// How long a client has to turn up after its submission, or after a restart of the server.
const CLIENT_TIMEOUT: Span = Span::from_secs(5);

/// The jobs that count as attached although the driver has yet to see their clients.
#[derive(Clone, Debug, Default)]
pub(super) struct ExpectedClients(BTreeMap<JobId, Expected>);

#[derive(Clone, Copy, Debug)]
struct Expected {
    until: Time,
    is_returning: bool,
}

impl ExpectedClients {
    pub fn add_submitter(&mut self, job: JobId, now: Time) {
        self.0.insert(job, Expected { until: now + CLIENT_TIMEOUT, is_returning: false });
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.0.values().map(|expected| expected.until).min()
    }

    pub fn shift(&mut self, millis: i64) {
        for expected in self.0.values_mut() {
            expected.until = expected.until.shifted(millis);
        }
    }
}

impl State {
    /// Call this after a restart, which has cut off every client.
    pub fn expect_clients(&mut self, now: Time) {
        let attached =
            self.jobs.all().filter(|job| job.spec.needs_client && job.detached.is_none());
        let expected = Expected { until: now + CLIENT_TIMEOUT, is_returning: true };
        self.expected_clients.0 = attached.map(|job| (job.id, expected)).collect();
    }

    /// Takes the driver's word on whether any client waits for the job or is attached to it.
    pub fn set_attached(&mut self, now: Time, id: JobId, is_attached: bool) {
        self.expected_clients.0.remove(&id);
        let changes = |job: &Job| job.spec.needs_client && job.detached.is_some() == is_attached;
        if self.live_job(id).is_some_and(changes) {
            self.edit((id, id), |_, job| {
                job.detached = (!is_attached).then_some(now);
                job.claim = None;
            });
        }
    }

    pub(super) fn detach_overdue(&mut self, now: Time) {
        let overdue = self.expected_clients.0.iter().filter(|(_, expected)| expected.until <= now);
        for id in overdue.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.set_attached(now, id, false);
        }
    }

    /// Whether a waiting job's client may be about to return. A pass would then have to start that
    /// job for nobody, or give its turn to another.
    pub(super) fn awaits_returning_client(&self) -> bool {
        self.expected_clients.0.iter().any(|(&id, expected)| {
            expected.is_returning
                && self.live_job(id).is_some_and(|job| job.status == Status::Pending)
        })
    }

    /// Stops a job that holds cards, once it has been both detached and unused for `cards.detached`.
    pub(super) fn release_if_abandoned(&mut self, cx: Context, id: JobId) {
        let Some(job) = self.live_job(id) else { return };
        let Some((since, max)) = job.detached.zip(self.config.cards.detached) else { return };
        let idle = self.readings.unused_time(job).min(cx.now - since);
        if idle >= max && job.stop().is_none() && job.request().gpus > 0 {
            self.edit((id, id), |state, job| state.stop(cx, job, StopPurpose::Idle(idle)));
        }
    }
}

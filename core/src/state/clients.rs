//! Jobs that are of no use without a client, such as a shell. While it has none, such a job is
//! *detached*: it keeps its place in the queue but does not start, and it gives up idle cards.
//! One that no other client could take over is cancelled if its own stays away.

use super::{Context, State};
use crate::job::{Cause, Job, JobId, JobState, Status, StopPurpose};
use crate::prelude::*;
use crate::schedule::QueueKey;
use crate::units::{Span, Time};

/// How long a client has to turn up after its submission, or after a restart of the server.
const CLIENT_TIMEOUT: Span = Span::from_secs(5);
/// How long a waiting job that is tied to its client outlasts that client's absence.
pub(crate) const TIED_CLIENT_TIMEOUT: Span = Span::from_secs(600);

/// The jobs whose clients have until some time to turn up.
#[derive(Clone, Debug, Default)]
pub(super) struct ExpectedClients(BTreeMap<JobId, Expected>);

#[derive(Clone, Copy, Debug)]
struct Expected {
    until: Time,
    client: Awaited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaited {
    /// The job is new, and counts as attached meanwhile.
    Submitter,
    /// The server has restarted, and the job counts as attached meanwhile.
    Returning,
    /// The job is detached, and no other client can take it over.
    Irreplaceable,
}

impl ExpectedClients {
    pub fn add_submitter(&mut self, job: JobId, now: Time) {
        self.0.insert(job, Expected { until: now + CLIENT_TIMEOUT, client: Awaited::Submitter });
    }

    pub fn add_if_orphaned(&mut self, job: &Job, now: Time) {
        if job.detached.is_some() && job.spec.is_tied_to_client() {
            let until = now + TIED_CLIENT_TIMEOUT;
            self.0.insert(job.id, Expected { until, client: Awaited::Irreplaceable });
        }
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
        let expected = Expected { until: now + CLIENT_TIMEOUT, client: Awaited::Returning };
        self.expected_clients.0 = attached.map(|job| (job.id, expected)).collect();
        for job in self.jobs.all().filter(|job| job.status == Status::Pending) {
            self.expected_clients.add_if_orphaned(job, now);
        }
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
        if let Some(job) = self.live_job(id).cloned() {
            self.expected_clients.add_if_orphaned(&job, now);
        }
    }

    pub(super) fn give_up_on_clients(&mut self, cx: Context) {
        let all = self.expected_clients.0.iter();
        let overdue = all.filter(|(_, expected)| expected.until <= cx.now);
        for (id, client) in overdue.map(|(&id, one)| (id, one.client)).collect::<Vec<_>>() {
            if client == Awaited::Irreplaceable {
                self.expected_clients.0.remove(&id);
                self.cancel_orphan(cx, id);
            } else {
                self.set_attached(cx.now, id, false);
            }
        }
    }

    /// A job that runs is left to its supervisor, which stops it when its input is cut.
    fn cancel_orphan(&mut self, cx: Context, id: JobId) {
        if self.live_job(id).is_some_and(|job| job.status == Status::Pending) {
            self.edit((id, id), |_, job| {
                job.end(cx.now, JobState::Cancelled, None, Some(Cause::Idle(TIED_CLIENT_TIMEOUT)))
            });
            self.notify_dependents(cx, self.records_in_memory((id, id)));
        }
    }

    /// Whether the client of a job that could start may be about to return. A pass would then have
    /// to start that job for nobody, or give its turn to another.
    pub(super) fn awaits_returning_client(&self) -> bool {
        let could_start = |job: &Job| {
            job.claim.is_some()
                || QueueKey::of(job).is_some() && !self.jobs.is_blocked_singleton(job)
        };
        self.expected_clients.0.iter().any(|(&id, expected)| {
            expected.client == Awaited::Returning && self.live_job(id).is_some_and(could_start)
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

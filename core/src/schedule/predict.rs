//! How long jobs are likely to run, going by their user's last runs.
//! No job is stopped on a prediction, and no start that time limits promise is put at risk.

use super::reserve::predicted::MAX_OVERTAKING_LENGTH;
use super::{Inputs, Ledger, PassSnapshot};
use crate::cluster::Holding;
use crate::config::Backfill;
use crate::job::{Job, Request, Spec};
use crate::units::{Span, Time};

/// What backfill expects of a job of a user with no past, unless its limit is shorter.
const FIRST_LENGTH: Span = Span::from_secs(2 * 3600);

/// A running job that is overdue is planned to end in one millisecond. No waiting job is expected to
/// be that short, so none seems to fit in before it.
pub(crate) const MIN_LENGTH: Span = Span(2);

/// While no job changes, predictions are renewed after this long, and then after twice as long each
/// time, up to the given number of times.
const FIRST_RENEWAL: Span = Span::from_secs(300);
const MAX_RENEWALS: u32 = 16;

/// How many runs of each user are remembered.
pub(crate) const MAX_PAST_RUNS: usize = 8;

/// A run that came to its own end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastRun {
    pub ran: Span,
    pub time_limit: Option<Span>,
    pub gpus: u32,
    pub cpus: u32,
}

/// How long a job may run, and how long it is likely to.
#[derive(Clone, Copy)]
pub(crate) struct Length {
    pub limit: Option<Span>,
    pub likely: Span,
}

/// Backfill's predictions. They stand still between renewals, so that a restart or an extra pass
/// changes no decision.
#[derive(Clone, Copy)]
pub(crate) struct Predictor<'a> {
    ledger: &'a Ledger,
    as_of: Time,
}

impl Length {
    /// The length that a time limit gives, without a prediction.
    pub fn of_limit(limit: Option<Span>) -> Length {
        Length { limit, likely: limit.unwrap_or(Span(u64::MAX)) }
    }
}

impl PassSnapshot<'_> {
    /// The time as of which the snapshot predicts.
    pub fn as_of(&self) -> Time {
        self.predictor.map_or(self.now, |predictor| predictor.as_of)
    }

    pub fn length(&self, spec: &Spec) -> Length {
        self.length_as(spec, &spec.request)
    }

    /// The length of another request by the same user.
    pub fn length_as(&self, spec: &Spec, request: &Request) -> Length {
        let by_limit = Length::of_limit(request.time_limit);
        let Some(Predictor { ledger, .. }) = self.predictor else { return by_limit };
        // A limit of days announces the real run that the short ones before it were tests for.
        if request.time_limit > Some(MAX_OVERTAKING_LENGTH) {
            return by_limit;
        }
        let likely = likely_length(ledger.past(spec), request, Span::ZERO);
        Length {
            likely: likely.unwrap_or(FIRST_LENGTH).min(by_limit.likely).max(MIN_LENGTH),
            ..by_limit
        }
    }

    /// When a running job is likely to end, which is never later than [`PassSnapshot::end_of`].
    pub fn likely_end(&self, held: &Holding) -> Time {
        let Some(Predictor { ledger, as_of }) = self.predictor else { return self.end_of(held) };
        let so_far = as_of - held.start;
        let left = match likely_length(ledger.past(&held.spec), &held.spec.request, so_far) {
            _ if self.is_leaving(held) => Span::ZERO,
            Some(length) => Span(length.0.saturating_sub(so_far.0)),
            None => so_far.max(Span(FIRST_LENGTH.0.saturating_sub(so_far.0))),
        };
        self.now + left.min(held.end - as_of.max(held.start))
    }
}

impl PastRun {
    pub fn of(request: &Request, ran: Span) -> PastRun {
        PastRun { ran, time_limit: request.time_limit, gpus: request.gpus, cpus: request.cpus }
    }

    /// The same limit counts four times, and so does the same size.
    fn likeness(&self, request: &Request) -> u128 {
        let same_size = (self.gpus, self.cpus) == (request.gpus, request.cpus);
        1 << (2 * u32::from(self.time_limit == request.time_limit) + 2 * u32::from(same_size))
    }
}

/// The mean of the past runs that lasted as long as this one has, each counting twice as much as the
/// one before it. A run that has outlasted them all is taken to be halfway.
pub(crate) fn likely_length(past: &[PastRun], request: &Request, so_far: Span) -> Option<Span> {
    let limit = request.time_limit.unwrap_or(Span(u64::MAX));
    let lasting = past.iter().take(MAX_PAST_RUNS).enumerate().filter(|(_, run)| run.ran >= so_far);
    let (sum, weights) = lasting.fold((0, 0), |(sum, weights), (nth, run)| {
        let weight = run.likeness(request) << nth;
        (sum + weight * u128::from(run.ran.min(limit).0), weights + weight)
    });
    let mean = sum.checked_div(weights).map_or(so_far.0.saturating_mul(2), |mean| mean as u64);
    (!past.is_empty()).then(|| Span(mean).min(limit))
}

impl<'a> Inputs<'a> {
    pub fn predictor(&self, now: Time) -> Option<Predictor<'a>> {
        let predicts = self.config.scheduler.backfill == Backfill::Predict;
        predicts.then(|| {
            let renewed = self.renewals(now).take_while(|&at| at <= now).last();
            Predictor { ledger: self.ledger, as_of: renewed.unwrap_or(self.ordering_time(now)) }
        })
    }

    /// When predictions next change. A job that runs on is expected to run for longer still, which
    /// may let another overtake.
    pub fn next_renewal(&self, now: Time) -> Option<Time> {
        let matters = self.config.scheduler.backfill == Backfill::Predict
            && self.jobs.queues().count() > 1
            && self.jobs.running().next().is_some()
            && (self.jobs.cluster().has_job_without_limit() || !self.config.limits.is_empty());
        if matters { self.renewals(now).find(|&at| at > now) } else { None }
    }

    fn renewals(&self, now: Time) -> impl Iterator<Item = Time> {
        let changed = self.ordering_time(now);
        (0..MAX_RENEWALS).map(move |nth| changed + Span(FIRST_RENEWAL.0 << nth))
    }

    /// When a running job is likely to end, if its user has a past.
    pub fn likely_end(&self, job: &Job, now: Time) -> Option<Time> {
        let start = job.current_run()?.start;
        Some(start + likely_length(self.ledger.past(&job.spec), job.request(), now - start)?)
    }
}

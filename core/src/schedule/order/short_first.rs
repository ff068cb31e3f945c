//! The `short-first` order: the less work a job is expected to be, the sooner its turn.

use super::fairshare::{GPU_WEIGHT, card_weight};
use crate::config::Order;
use crate::job::Job;
use crate::schedule::Inputs;
use crate::schedule::predict::likely_length;
use crate::units::{Span, Time};

/// What the order expects of a job with no limit, of a user with no past.
const UNKNOWN_LENGTH: Span = Span::from_secs(24 * 3600);

/// Small work is put back by this many times as long as it would take the whole cluster.
const STRETCH: u128 = 192;

impl Inputs<'_> {
    /// Under `short-first`, a job has its turn as if it had arrived at this time: the more work,
    /// the later, up to the `max_delay` of a job with `--nice`. So a job ages without a look at the clock.
    pub fn due(&self, job: &Job) -> Option<Time> {
        let is_short_first = self.config.scheduler.order == Order::ShortFirst;
        is_short_first.then(|| job.due.unwrap_or_else(|| job.placed + self.delay(job)))
    }

    fn delay(&self, job: &Job) -> Span {
        let request = job.request();
        let most = u128::from(self.config.scheduler.max_delay.0);
        if job.spec.nice > Some(0) {
            return self.config.scheduler.max_delay;
        }
        let likely = likely_length(self.ledger.past(&job.spec), request, Span::ZERO)
            .or(request.time_limit)
            .unwrap_or(UNKNOWN_LENGTH);
        // Leaning on the limit tempers a bad guess, and one that a user has prepared.
        let length =
            (u128::from(likely.0) * u128::from(request.time_limit.unwrap_or(likely).0)).isqrt();
        let (cards, cpus) = self.jobs.cluster().size;
        let of_cards =
            length * u128::from(card_weight(request)) / u128::from((cards * GPU_WEIGHT).max(1));
        let of_cpus =
            length * u128::from(request.cpus) * u128::from(request.nodes) / u128::from(cpus.max(1));
        let stretched = of_cards.max(of_cpus).saturating_mul(STRETCH).min(u64::MAX.into());
        Span((most * stretched / (most + stretched).max(1)) as u64)
    }
}

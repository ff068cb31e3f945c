//! Forgetting what the `[retention]` settings no longer keep.

use std::collections::BTreeSet;

use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::internal::{Job, JobId, Span, Time};

use super::engine::Engine;
use crate::wire::link::Order;

const INTERVAL: Duration = Duration::from_secs(3600);

/// A client repeats a submission within seconds, if at all.
const SUBMIT_KEY_LIFE: Span = Span::from_secs(24 * 3600);

impl Engine {
    /// For a turn in which nothing else happens: it goes by what is stored.
    pub(super) fn keep_house(&mut self) -> Result<()> {
        if Instant::now() < self.next_housekeeping {
            return Ok(());
        }
        self.next_housekeeping = Instant::now() + INTERVAL;
        self.state.set_zone(crate::sys::clock::zone(self.now));
        let (retention, now) = (self.state.config().retention, self.now);
        let ago = |span: Span| Time(now.0.saturating_sub(span.0));
        if let Some(age) = retention.output.into_iter().chain(retention.history).min() {
            self.links.keys().for_each(|node| self.order(node, Order::Tidy(age)));
        }
        if self.store.space.check(0).is_err() {
            return Ok(());
        }
        self.store.forget_submit_keys(ago(SUBMIT_KEY_LIFE))?;
        if let Some(age) = retention.history {
            self.store.forget_refused(ago(age))?;
            let awaited = self
                .state
                .live_jobs()
                .flat_map(|job| &job.awaits.conditions)
                .map(|condition| condition.on.id);
            let needed: BTreeSet<JobId> =
                self.state.live_jobs().map(Job::origin).chain(awaited).collect();
            if self.store.forget_ended(ago(age), |job| needed.contains(&job.origin()))? > 0 {
                // There may be more. A turn of its own commits this batch first.
                self.next_housekeeping = Instant::now() + Duration::from_millis(100);
            }
        }
        Ok(())
    }
}

//! Forgetting what the `[retention]` settings no longer keep.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::job::{Job, JobId};
use rota_core::units::{Span, Time};

use super::engine::Engine;
use crate::store::despite_volumes;
use crate::wire::link::Order;

const INTERVAL: Duration = Duration::from_secs(3600);
/// Between two batches, each of which is committed in a turn of its own.
const BATCH_PAUSE: Duration = Duration::from_millis(100);
/// A client repeats a submission within seconds, if at all.
const SUBMIT_KEY_LIFE: Span = Span::from_secs(24 * 3600);

impl Engine {
    /// Call it before a turn's events: it goes by what is stored.
    pub(super) fn keep_house(&mut self) -> Result<()> {
        if Instant::now() < self.next_housekeeping {
            return Ok(());
        }
        let (retention, zone) = (self.state.config().retention, crate::sys::clock::zone(self.now));
        let shortest = retention.history.into_iter().chain(retention.environment).min();
        self.next_housekeeping = Instant::now()
            + shortest
                .map_or(INTERVAL, |age| Duration::from(age).clamp(10 * BATCH_PAUSE, INTERVAL));
        self.state.set_zone(zone);
        if let Some(age) = retention.output.into_iter().chain(retention.history).min() {
            self.links.keys().for_each(|node| self.order(node, Order::Tidy(age)));
        }
        if self.store.is_exporting() {
            self.next_housekeeping = Instant::now() + 10 * BATCH_PAUSE;
        } else if self.store.space.check(0).is_ok() && self.forget(zone.offset)? {
            self.next_housekeeping = Instant::now() + BATCH_PAUSE;
        }
        self.with_state(|state, cx| state.review_open_conditions(cx));
        Ok(())
    }

    /// Says whether there may be more.
    fn forget(&mut self, zone_offset: i64) -> Result<bool> {
        let (retention, now) = (self.state.config().retention, self.now);
        let ago = |span: Span| Time(now.0.saturating_sub(span.0));
        let (mut needed, mut has_more) =
            (self.state.live_jobs().map(Job::origin).collect::<BTreeSet<JobId>>(), false);
        if let Some(age) = retention.environment {
            has_more |=
                despite_volumes(self.store.erase_environments(ago(age), &needed))? == Some(true);
        }
        if let Some(age) = retention.history {
            let awaited = self.state.live_jobs().flat_map(|job| &job.awaits.conditions);
            needed.extend(awaited.map(|condition| condition.on.id));
            let forgotten = self
                .store
                .forget_ended(ago(age), zone_offset, |job| needed.contains(&job.origin()));
            has_more |= despite_volumes(forgotten)? > Some(0);
            self.store.forget_refused(ago(age))?;
        }
        self.store.forget_submit_keys(ago(SUBMIT_KEY_LIFE)).map(|()| has_more)
    }
}

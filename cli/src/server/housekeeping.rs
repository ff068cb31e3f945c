//! Forgetting what the `[retention]` settings no longer keep.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::job::{Job, JobId};
use rota_core::units::{Span, Time};

use super::links::Links;
use super::shared::Shared;
use super::snapshots::Snapshots;
use crate::store::tolerate_volume_fault;
use crate::wire::link::Order;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// Between two batches, each of which is committed in a turn of its own.
const BATCH_PAUSE: Duration = Duration::from_millis(100);
/// A client repeats a submission within seconds, if at all.
const SUBMIT_KEY_LIFE: Span = Span::from_secs(24 * 3600);

pub struct Housekeeping {
    due: Instant,
}

impl Housekeeping {
    pub fn due_in(delay: Duration) -> Housekeeping {
        Housekeeping { due: Instant::now() + delay }
    }

    pub fn next_wake(&self) -> Instant {
        self.due
    }

    /// Call it before a turn's messages, since it goes by what is stored.
    pub fn run_if_due(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        snapshots: &Snapshots,
    ) -> Result<()> {
        if Instant::now() < self.due {
            return Ok(());
        }
        let zone = crate::sys::clock::zone(shared.now);
        shared.change_without_pass(|state, _| state.set_zone(zone));
        let retention = shared.config().retention;
        if let Some(age) = retention.output.into_iter().chain(retention.history).min() {
            for node in links.connected() {
                links.order(node, Order::Tidy(age));
            }
        }
        let shortest = retention.history.into_iter().chain(retention.environment).min();
        let interval = shortest.map_or(MAX_INTERVAL, Duration::from);
        let interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.due = Instant::now() + interval;
        // A job can be requeued while it has its environment, and was last seen up to a round before its end.
        if let Some(age) = shortest {
            snapshots.tidy(shared, Duration::from(age) + 2 * interval);
        }
        if shared.store.is_exporting() {
            self.due = Instant::now() + MIN_INTERVAL;
        } else if shared.store.space.check(0).is_ok() && forget_batch(shared)? {
            self.due = Instant::now() + BATCH_PAUSE;
        }
        shared.change(|state, cx| state.review_open_conditions(cx));
        Ok(())
    }
}

/// Says whether there may be more to forget.
fn forget_batch(shared: &mut Shared) -> Result<bool> {
    let (retention, now) = (shared.config().retention, shared.now);
    let ago = |span: Span| Time(now.0.saturating_sub(span.0));
    let mut needed: BTreeSet<JobId> = shared.state().live_jobs().map(Job::origin).collect();
    let mut has_more = false;
    if let Some(age) = retention.environment {
        let erased = shared.store.erase_environments(ago(age), &needed);
        has_more |= tolerate_volume_fault(erased)? == Some(true);
    }
    if let Some(age) = retention.history {
        let awaited = shared.state().live_jobs().flat_map(|job| &job.awaits.conditions);
        needed.extend(awaited.map(|condition| condition.on.id));
        let is_needed = |job: &Job| needed.contains(&job.origin());
        let forgotten = shared.store.forget_ended(ago(age), is_needed);
        has_more |= tolerate_volume_fault(forgotten)? > Some(0);
        shared.store.forget_refused(ago(age))?;
    }
    shared.store.forget_submit_keys(ago(SUBMIT_KEY_LIFE))?;
    Ok(has_more)
}

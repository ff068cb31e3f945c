//! Runs that a node began after the backup that this server was restored from. Each is adopted if
//! its job still waits here, and is otherwise left to finish.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::hardware::CardCondition;
use rota_core::job::{Finish, RunId};
use rota_core::units::{Span, Time};
use rota_core::words::Name;
use tracing::warn;

use super::engine::Engine;
use crate::wire::link::Found;

/// The runs that are left to finish on one node, each with its cards if those are known.
pub type LeftToFinish = BTreeMap<RunId, Option<Vec<Name>>>;

impl Engine {
    pub(super) fn began_after_backup(&self, run: RunId) -> bool {
        run.job.0 < self.store.meta.imported_below
            && !self
                .state
                .representative(self.cx(), run.job.into())
                .is_ok_and(|job| job.runs.len() > run.attempt as usize)
    }

    /// Says whether it is now its job's present run.
    pub(super) fn adopt_run(&mut self, node: &Name, run: RunId, found: &Found) -> bool {
        let (cards, age): (&[Name], Span) = match found {
            Found::Alive(Some(held)) => (&held.cards, held.age),
            Found::Ended(
                Finish::Exited(_) | Finish::TimedOut(_) | Finish::OutOfMemory { .. },
                ago,
                _,
            ) => (&[], *ago),
            _ => return false,
        };
        let start = Time(self.now.0.saturating_sub(age.0));
        self.with_state(|state, cx| state.adopt(cx, run, node, cards, start))
    }

    /// Such a job has no record here, so the audit log is its only trace. Without a `finish` it
    /// runs on.
    pub(super) fn note_leftover(
        &mut self,
        node: &Name,
        run: RunId,
        finish: Option<&Finish>,
    ) -> Result<()> {
        let fate = match finish {
            None => "is left to finish".into(),
            Some(Finish::Exited(code)) => format!("has ended with exit code {code}"),
            Some(_) => "has ended".into(),
        };
        let what = format!("job {}, which started on {node} after the backup, {fate}", run.job);
        warn!("{what}");
        self.audit(&"the import".into(), "import", Vec::new(), None, what)
    }

    /// Sets aside the cards that these runs hold, or may hold.
    pub(super) fn set_aside(
        &self,
        node: &Name,
        left: &LeftToFinish,
        conditions: &mut BTreeMap<Name, CardCondition>,
    ) {
        for (run, cards) in left {
            let all = || {
                let is_here =
                    |id: &str| id.rsplit_once(':').is_some_and(|(name, _)| name == &**node);
                self.state
                    .gpus()
                    .into_iter()
                    .filter(|gpu| is_here(&gpu.id))
                    .map(|gpu| gpu.uuid)
                    .collect()
            };
            for uuid in cards.clone().unwrap_or_else(all) {
                let why =
                    format!("job {} started after the backup, and is left to finish", run.job);
                conditions.entry(uuid).or_default().trouble = Some(why);
            }
        }
    }
}

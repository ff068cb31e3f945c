//! What must hold of every state. Tests check it after each step.

use super::State;
use crate::hardware::CardInfo;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::schedule::{JobRecords, Outcome, full_pass, quick_pass};
use crate::units::Time;

impl State {
    /// Checks the records and indexes. There must be no changes outstanding, and no hardware may
    /// have shrunk.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.check_records()?;
        self.check_holdings()?;
        let mut cluster = self.machines.cluster(&self.config);
        if self.cluster().has_sharing {
            cluster.allow_sharing();
        }
        if JobRecords::restore(cluster, self.jobs.all().cloned()) != self.jobs {
            return Err("an index differs from what the records give".into());
        }
        Ok(())
    }

    /// Whether a pass that skips what cannot start decides as one that looks at every queue.
    pub fn check_quick_pass(&self, now: Time) -> Result<(), String> {
        let decisions = |Outcome { snapshot, lapsed, turns, .. }: Outcome| {
            let claims =
                snapshot.claims.into_iter().map(|claim| (claim.node, claim.holding, claim.victims));
            (snapshot.started, claims.collect::<Vec<_>>(), lapsed, turns)
        };
        let (quick, full) =
            (decisions(quick_pass(self.inputs(), now)), decisions(full_pass(self.inputs(), now).0));
        if quick == full {
            Ok(())
        } else {
            Err(format!("a quick pass gives {quick:?}, and a full one {full:?}"))
        }
    }

    fn check_records(&self) -> Result<(), String> {
        let mut next = JobId(1);
        for job in self.jobs.all() {
            if job.id < next || !job.is_sound() {
                return Err(format!("record {} is unsound, or overlaps another", job.id));
            }
            next = job.last_id().plus(1);
            let throttled = job.task.and_then(|task| Some((task, task.throttle?)));
            if throttled
                .is_some_and(|(task, most)| self.jobs.running_tasks(task).count() > most as usize)
            {
                return Err(format!("array {} runs more tasks than its throttle", job.origin()));
            }
        }
        if next > self.counters.next_id { Err("an id lies in the future".into()) } else { Ok(()) }
    }

    fn check_holdings(&self) -> Result<(), String> {
        let mut given = BTreeMap::new();
        for (job, run) in self.jobs.running().filter_map(|job| Some((job, job.current_run()?))) {
            let cards: Vec<_> =
                run.parts.iter().flat_map(|part| self.cards_of(part).unwrap_or_default()).collect();
            if !is_satisfied(job, cards.iter().map(|(_, card)| card))
                || run.nodes().collect::<BTreeSet<_>>().len() != job.request().nodes as usize
            {
                return Err(format!("job {} does not have the cards that it asked for", job.id));
            }
            for (card, (_, info)) in run.card_ids().into_iter().zip(&cards) {
                let used: &mut u64 = given.entry(card).or_default();
                *used += job.request().slice().unwrap_or(info.vram).0.max(1);
                if *used > info.vram.0.max(1) {
                    return Err(format!("a card of job {} is given twice", job.id));
                }
            }
        }
        let mut nodes = self.cluster().nodes.iter();
        match nodes.find(|node| node.why_unavailable().is_none() && node.is_overcommitted()) {
            Some(node) => Err(format!("node {} is overcommitted", node.name)),
            None => Ok(()),
        }
    }
}

fn is_satisfied<'a>(job: &Job, mut cards: impl ExactSizeIterator<Item = &'a CardInfo>) -> bool {
    cards.len() == job.request().gpus as usize && cards.all(|card| card.suits(job.request()))
}

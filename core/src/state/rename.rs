//! Giving a node another name, while its jobs wait or run.

use super::State;
use crate::config::Config;
use crate::job::{Job, Refusal, Request, Spec, Status};
use crate::prelude::*;

impl State {
    /// `config` is the present rules, with the new name in place of the old.
    pub fn rename_node(&mut self, old: &Name, new: &Name, config: Config) -> Result<(), Refusal> {
        self.check_jobs_survive(&config)?;
        // A simulated card's UUID follows from its node's name.
        let simulated = config.nodes.get(new).and_then(|node| node.simulated.as_ref());
        let mut renamed = Vec::new();
        for job in self.jobs.all() {
            let mut changed = job.clone();
            changed.rename_node(old, new);
            let held = changed.runs.last_mut().into_iter().flat_map(|run| &mut run.parts);
            let claimed =
                changed.claim.iter_mut().flat_map(|claim| &mut Arc::make_mut(claim).parts);
            let parts = held.chain(claimed).filter(|part| part.node == *new);
            for card in parts.flat_map(|part| &mut part.cards) {
                if let Some(now) = simulated.and_then(|node| node.cards.get(card.index as usize)) {
                    card.uuid = now.uuid.clone();
                }
            }
            if changed != *job {
                renamed.push(changed);
            }
        }
        for job in &renamed {
            if let Some(before) = self.jobs.take(job.id) {
                self.readings.forget(&before);
            }
        }
        self.machines.rename(old, new);
        self.rename_in_bookings(old, new, &config);
        self.track_records.forget(old);
        if self.server_node.as_ref() == Some(old) {
            self.server_node = Some(new.clone());
        }
        let outcome = self.reconfigure(config);
        for job in renamed {
            self.jobs.put(job);
        }
        outcome
    }

    /// A booking keeps its cards, and does not count as one that the new rules have changed.
    fn rename_in_bookings(&mut self, old: &Name, new: &Name, config: &Config) {
        let simulated = |config: &Config, node: &Name| {
            let hardware = config.nodes.get(node).and_then(|node| node.simulated.as_ref());
            let cards = hardware.into_iter().flat_map(|hardware| &hardware.cards);
            cards.map(|card| card.uuid.clone()).collect::<Vec<Name>>()
        };
        let uuids: BTreeMap<Name, Name> =
            simulated(&self.config, old).into_iter().zip(simulated(config, new)).collect();
        self.machines.edit(new, |report| {
            for booked in &mut report.machine.booked {
                booked.uuid = uuids.get(&booked.uuid).unwrap_or(&booked.uuid).clone();
            }
        });
        Arc::make_mut(&mut self.config).bookings = config.bookings.clone();
    }
}

impl Job {
    /// Puts a node's new name wherever the record has its old one.
    pub fn rename_node(&mut self, old: &Name, new: &Name) {
        let ran = self.runs.iter_mut().flat_map(|run| &mut run.parts);
        let claimed = self.claim.iter_mut().flat_map(|claim| &mut Arc::make_mut(claim).parts);
        for part in ran.chain(claimed).filter(|part| part.node == *old) {
            part.node = new.clone();
        }
        rename_in_spec(&mut self.spec, old, new);
        if let Status::Running(Some(stop)) = &mut self.status
            && let Some(next) = &mut stop.next_spec
        {
            rename_in_spec(next, old, new);
        }
    }
}

/// A spec that does not name the node stays shared with the other jobs of its sweep.
fn rename_in_spec(spec: &mut Arc<Spec>, old: &Name, new: &Name) {
    let rename = |name: &Name| if name == old { new.clone() } else { name.clone() };
    let request = Request {
        nodelist: spec.request.nodelist.iter().map(rename).collect(),
        exclude: spec.request.exclude.iter().map(rename).collect(),
        ..Request::clone(&spec.request)
    };
    let renamed = Spec {
        request: request.into(),
        from: spec.from.as_ref().map(rename),
        passed_over: spec
            .passed_over
            .iter()
            .map(|(node, why)| (rename(node), why.clone()))
            .collect(),
        lacking_folder: spec.lacking_folder.iter().map(rename).collect(),
        returns_to: spec.returns_to.iter().map(rename).collect(),
        ..Spec::clone(spec)
    };
    if renamed != **spec {
        *spec = renamed.into();
    }
}

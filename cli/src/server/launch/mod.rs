//! Turning the scheduler's effects into orders for the nodes, once the turn is committed.
//!
//! A run on several nodes takes two steps, so that it starts on all or none: each node says that
//! it is ready, and only once that is committed is any told to launch.

mod command;
mod distributed;

use std::collections::BTreeMap;

use rota_core::command::Effect;
use rota_core::config::MemoryRule;
use rota_core::job::{Finish, Job, Rendezvous, Run, RunId, StopPurpose};
use rota_core::words::Name;

use super::folders;
use super::links::{self, Links};
use super::shared::Shared;
use crate::payload::{Submission, copy_name};
use crate::wire::link::{Allotment, Assignment, Checkout, Needs, Order};
use crate::wire::run::ToSupervisor;

#[derive(Default)]
pub struct Launches {
    preparations: BTreeMap<RunId, Preparation>,
}

/// One round of asking a run's nodes whether they are ready.
struct Preparation {
    serial: u64,
    ports: BTreeMap<Name, u16>,
}

impl Launches {
    pub fn carry_out(&mut self, shared: &mut Shared, links: &Links, effect: Effect) {
        let (id, message) = match effect {
            Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) => {
                return self.assign(shared, links, run, None);
            }
            Effect::SetLimit(run, limit) => (run, ToSupervisor::SetLimit(limit)),
            Effect::Signal { run, signal, to } => (run, ToSupervisor::Signal { signal, to }),
        };
        let Some(run) = shared.state().job_in(id).and_then(Job::current_run) else { return };
        for node in run.busy_nodes() {
            links.order(node, Order::Tell(id, message.clone()));
        }
    }

    /// Tells the run's nodes, or one of them, how it stands, whatever they have heard before.
    pub fn assign(&mut self, shared: &mut Shared, links: &Links, id: RunId, only: Option<&Name>) {
        let Some(job) = shared.state().job_in(id).cloned() else { return };
        let Some(run) = job.current_run() else { return };
        let image = job.spec.image.as_ref().map(|_| "--image");
        if let Some(option) = image.or(job.spec.snapshot.then_some("--snapshot"))
            && job.stop().is_none()
            && let Some(node) = run.busy_nodes().find(|node| links.is_of_version_1(node))
        {
            return links.decline(
                shared,
                node,
                id,
                &format!("its Rota is too old for {option}; upgrade it"),
            );
        }
        if run.is_preparing()
            && job.stop().is_none()
            && let Ok(submission) = shared.store.submission_for(&job)
        {
            return self.prepare(shared, links, &job, run, &submission);
        }
        for (rank, part) in run.parts.iter().enumerate() {
            if part.finish.is_none() && only.is_none_or(|node| *node == part.node) {
                links.order(&part.node, Order::Run(id, assignment(shared, &job, run, rank).into()));
            }
        }
    }

    fn prepare(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        job: &Job,
        run: &Run,
        submission: &Submission,
    ) {
        let serial = shared.next_serial();
        self.preparations.retain(|&run, _| {
            shared.state().job_in(run).and_then(Job::current_run).is_some_and(Run::is_preparing)
        });
        self.preparations.insert(job.run_id(), Preparation { serial, ports: BTreeMap::new() });
        let is_fresh = submission.starts_afresh(job, |job| submission.output_file(job, None));
        for node in run.nodes() {
            // Without the project, the node writes in a copy that it has yet to make.
            let has_file = !job.spec.snapshot || !job.spec.lacking_folder.contains(node);
            let file = if has_file {
                submission.output_file(job, Some(node)).map(Into::into)
            } else {
                None
            };
            let (empty, unused_name) = match (is_fresh, submission.has_default_output()) {
                (true, true) => (None, file),
                (true, false) if !job.spec.conventions().has_head_node => (file, None),
                _ => (None, None),
            };
            let needs = folders::launch_needs(shared, job, submission, node);
            let order = Order::Prepare { run: job.run_id(), serial, needs, empty, unused_name };
            links.order(node, order);
        }
    }

    pub fn take_readiness(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        node: &Name,
        id: RunId,
        serial: u64,
        port: Result<u16, Finish>,
    ) {
        let Some(job) = shared.state().job_in(id) else { return };
        let (Some(run), Some(round)) = (job.current_run(), self.preparations.get_mut(&id)) else {
            return;
        };
        let is_awaited = round.serial == serial && job.stop().is_none() && run.is_preparing();
        if !is_awaited || !run.nodes().any(|name| name == node) {
            return;
        }
        match port {
            Ok(port) => round.ports.insert(node.clone(), port),
            Err(finish) => return links::end_run(shared, node, id, finish.into()),
        };
        if round.ports.len() == run.parts.len()
            && let Some(&port) = round.ports.get(&run.parts[0].node)
        {
            let rendezvous = Rendezvous { address: address_of_first(shared, links, run), port };
            shared.change(|state, _| state.all_ready(id, rendezvous));
        }
    }
}

fn assignment(shared: &Shared, job: &Job, run: &Run, rank: usize) -> Assignment {
    let cards = shared.state().cards_of(&run.parts[rank]);
    let request = job.request();
    let caps_cpus = !request.exclusive && (job.spec.given.cpus || request.cpus > 1);
    let caps_memory = shared.config().scheduler.memory == MemoryRule::Capped;
    Assignment {
        launch: match cards {
            Some(_) => command::launch(shared, job, run, rank).map_err(|why| format!("{why:#}")),
            None => Err("a card that it was given has gone".into()),
        },
        may_decline: shared.state().has_several_nodes(),
        stop: job.stop().map(|stop| match stop.purpose {
            StopPurpose::Preempt { .. } => ToSupervisor::Preempt,
            StopPurpose::Requeue => ToSupervisor::Requeue,
            _ => ToSupervisor::Stop,
        }),
        limit: Some(request.time_limit),
        cards: cards.unwrap_or_default(),
        grace: shared.config().scheduler.grace,
        checkout: if job.spec.snapshot {
            checkout(shared, job, &run.parts[rank].node)
        } else {
            None
        },
        allotment: Allotment {
            slice: request.slice(),
            vram: request.vram.map(|vram| vram.size),
            mem: if caps_memory { request.host_memory() } else { None },
            cpus: caps_cpus.then_some(request.cpus),
        },
    }
}

fn checkout(shared: &Shared, job: &Job, node: &Name) -> Option<Checkout> {
    let mut submission = shared.store.submission(job.origin()).ok()?;
    let Needs { folder, folder_id, .. } = folders::needs(shared, job, &submission, node);
    let RunId { job: id, attempt } = job.run_id();
    Some(Checkout {
        snapshot: submission.command.snapshot?,
        name: copy_name(job),
        holder: format!("{id}.{attempt}-{node}"),
        folder,
        folder_id,
        workdir: submission.workdirs.remove(node),
    })
}

fn address_of_first(shared: &Shared, links: &Links, run: &Run) -> String {
    let first = &run.parts[0].node;
    address_of(shared, links, first, run.nodes()).unwrap_or_else(|| first.to_string())
}

/// The address that the node connects from; or if it shares the server's host, the one at which the
/// `others` reach the server.
pub fn address_of<'a>(
    shared: &Shared,
    links: &Links,
    node: &Name,
    others: impl Iterator<Item = &'a Name>,
) -> Option<String> {
    let own = links.endpoints(node).map(|ends| ends.node).filter(|ip| !ip.is_loopback());
    let of_server = others.filter_map(|other| Some(links.endpoints(other)?.server));
    let seen = own.or_else(|| of_server.min_by_key(|ip| ip.is_loopback()));
    let configured = shared.config().nodes.get(node).and_then(|node| node.address.clone());
    configured.or(seen.map(|ip| ip.to_string()))
}

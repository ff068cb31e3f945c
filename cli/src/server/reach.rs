//! Connecting a client to a job's output or supervisor on another machine. That node dials in for
//! each, so the bytes pass neither the engine nor the node's own connection, and a slow reader
//! slows only itself.

use anyhow::{Context, Result, ensure};
use rota_core::job::{JobId, forwarding_partition};
use rota_core::words::Name;
use tokio::sync::oneshot;

use super::connection::Peer;
use super::engine::Engine;
use crate::payload::Mode;
use crate::wire::Target;
use crate::wire::link::{Connection, Order, Service};

pub type Answer = oneshot::Sender<Result<Connection, String>>;

pub struct Reach {
    pub peer: Peer,
    pub job: JobId,
    pub node: Name,
    pub target: Target,
    pub answer: Answer,
}

impl Engine {
    pub(super) fn reach(&mut self, reach: Reach) {
        if let Some(partition) = forwarding_partition(&reach.node) {
            let job = self.state.representative(self.cx(), reach.job.into()).map_err(Into::into);
            let output = job.and_then(|job| {
                ensure!(
                    job.runs.iter().flat_map(|run| run.nodes()).any(|name| *name == reach.node),
                    "it has not run there"
                );
                ensure!(
                    matches!(reach.target, Target::Output | Target::Errors),
                    "a forwarded job cannot be entered from here"
                );
                self.state.require_reach_on(&reach.peer.caller, &job, &reach.node, false)?;
                self.remote_output(&reach.peer.caller.user, &job, partition, reach.target)
            });
            return drop(reach.answer.send(output.map_err(|why| format!("{why:#}"))));
        }
        match self.service(&reach) {
            Ok(service) if reach.node == self.own_name => {
                let (ours, theirs) = tokio::io::duplex(256 << 10);
                tokio::spawn(self.own_node.clone().serve(service, Box::new(theirs)));
                let _ = reach.answer.send(Ok(Box::new(ours)));
            }
            Ok(service) => {
                let ticket = self.next_serial();
                self.order(&reach.node, Order::Serve { ticket, service });
                self.tickets.retain(|_, (_, answer)| !answer.is_closed());
                self.tickets.insert(ticket, (reach.node, reach.answer));
            }
            Err(why) => drop(reach.answer.send(Err(format!("{why:#}")))),
        }
    }

    pub(super) fn redeem(&mut self, node: &Name, ticket: u64) -> Option<Answer> {
        self.tickets.get(&ticket).filter(|(expected, _)| expected == node)?;
        self.tickets.remove(&ticket).map(|(_, answer)| answer)
    }

    fn service(&self, Reach { peer, job, node, target, .. }: &Reach) -> Result<Service> {
        let job = self.state.representative(self.cx(), (*job).into())?;
        self.state.require_reach_on(
            &peer.caller,
            &job,
            node,
            matches!(target, Target::Supervisor),
        )?;
        let service = match target {
            Target::Output | Target::Errors => {
                self.state.require_owner(&peer.caller, &job, "read the output of")?;
                ensure!(
                    job.runs.iter().flat_map(|run| run.nodes()).any(|name| name == node),
                    "it has not run there"
                );
                let submission = self.store.submission(job.origin())?;
                let file = match (target, submission.command.mode) {
                    (Target::Errors, _) => Some(
                        submission
                            .error_file(&job, Some(node))
                            .context("it has no file for errors")?,
                    ),
                    (_, Mode::Batch) => submission.output_file(&job, Some(node)),
                    _ => None,
                };
                Service::Output {
                    job: job.id,
                    file: file.map(Into::into),
                    owner: self.needs(&job, &submission, node),
                }
            }
            Target::Supervisor => {
                let is_root = peer.caller.node.is_none() && peer.uid == 0;
                ensure!(
                    peer.caller.user == job.spec.user || is_root,
                    "only its owner ({}) may enter it",
                    job.spec.user
                );
                // Root there can pass for anyone, and the step would have their rights on a machine
                // that trusts it.
                ensure!(
                    peer.caller.trusted
                        || !self.state.is_trusted(node)
                        || !self.state.has_rank(&job.spec.user),
                    "an admin's or a coordinator's job on {node} can be entered only from a trusted machine"
                );
                job.current_run()
                    .filter(|run| run.busy_nodes().any(|name| name == node))
                    .context("it is not running there")?;
                Service::Supervisor(job.run_id())
            }
        };
        ensure!(self.links.contains_key(node), "{node} is not connected");
        Ok(service)
    }
}

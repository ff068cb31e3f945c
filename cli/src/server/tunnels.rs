//! Connecting a client to a job's output or supervisor on another machine. That node dials in for
//! each tunnel, so the bytes pass neither the engine nor the node's own connection, and a slow
//! reader slows only itself.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rota_core::job::{Job, JobId, forwarding_partition};
use rota_core::words::Name;
use tokio::sync::oneshot;

use super::connection::Peer;
use super::folders;
use super::forwarding::Forwarding;
use super::links::Links;
use super::shared::Shared;
use crate::payload::Mode;
use crate::wire::Target;
use crate::wire::link::{Connection, Order, Service};

pub const BUFFER_BYTES: usize = 256 << 10;

pub type TunnelClient = oneshot::Sender<Result<Connection, String>>;

pub struct TunnelRequest {
    pub peer: Peer,
    pub job: JobId,
    pub node: Name,
    pub target: Target,
    pub client: TunnelClient,
}

#[derive(Default)]
pub struct Tunnels {
    /// The clients that wait for a node to dial in, by the ticket that the node was given.
    waiting: BTreeMap<u64, (Name, TunnelClient)>,
}

impl Tunnels {
    pub fn open(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        forwarding: &mut Forwarding,
        request: TunnelRequest,
    ) {
        let connection = match forwarding_partition(&request.node) {
            Some(partition) => forwarded_output(shared, forwarding, &request, partition),
            None => match service(shared, links, &request) {
                Ok(service) => {
                    return self.connect(shared, links, request.node, service, request.client);
                }
                Err(why) => Err(why),
            },
        };
        let _ = request.client.send(connection.map_err(|why| format!("{why:#}")));
    }

    pub fn connect(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        node: Name,
        service: Service,
        client: TunnelClient,
    ) {
        if node == shared.own_name {
            let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
            tokio::spawn(links.own_node().clone().serve(service, Box::new(theirs)));
            let _ = client.send(Ok(Box::new(ours)));
        } else {
            let ticket = shared.next_serial();
            links.order(&node, Order::Serve { ticket, service });
            self.waiting.retain(|_, (_, client)| !client.is_closed());
            self.waiting.insert(ticket, (node, client));
        }
    }

    pub fn redeem(&mut self, node: &Name, ticket: u64) -> Option<TunnelClient> {
        self.waiting.get(&ticket).filter(|(expected, _)| expected == node)?;
        self.waiting.remove(&ticket).map(|(_, client)| client)
    }
}

fn require_run_on(job: &Job, node: &Name) -> Result<()> {
    let mut nodes = job.runs.iter().flat_map(|run| run.nodes());
    ensure!(nodes.any(|name| name == node), "it has not run there");
    Ok(())
}

fn forwarded_output(
    shared: &Shared,
    forwarding: &mut Forwarding,
    request: &TunnelRequest,
    partition: &str,
) -> Result<Connection> {
    let TunnelRequest { peer, node, target, .. } = request;
    let job = shared.job(request.job.into())?;
    require_run_on(&job, node)?;
    let is_output = matches!(target, Target::Output | Target::Errors | Target::Written);
    ensure!(is_output, "a forwarded job cannot be entered from here");
    shared.state().require_access_on(&peer.caller, &job, node, false)?;
    let owner = &job.spec.user;
    ensure!(peer.caller.user == *owner, "only its owner ({owner}) has the login that reads it");
    forwarding.serve_output(shared, &job, partition, *target)
}

/// What the node is to serve, if the client may have it.
fn service(shared: &Shared, links: &Links, request: &TunnelRequest) -> Result<Service> {
    let TunnelRequest { peer, node, target, .. } = request;
    let (state, caller) = (shared.state(), &peer.caller);
    let job = shared.job(request.job.into())?;
    state.require_access_on(caller, &job, node, matches!(target, Target::Supervisor))?;
    let service = match target {
        Target::Output | Target::Errors => {
            state.require_owner(caller, &job, "read the output of")?;
            require_run_on(&job, node)?;
            let submission = shared.store.submission_for(&job)?;
            let file = match (target, submission.command.mode) {
                (Target::Errors, _) => {
                    let file = submission.error_file(&job, Some(node));
                    Some(file.context("it has no file for errors")?)
                }
                (_, Mode::Batch) => submission.output_file(&job, Some(node)),
                _ => None,
            };
            let owner = folders::needs(shared, &job, &submission, node);
            Service::Output { job: job.id, file: file.map(Into::into), owner }
        }
        Target::Written => {
            // An admin would write, with their own rights, wherever the owner's links lead.
            let owner = &job.spec.user;
            ensure!(caller.user == *owner, "only its owner ({owner}) may fetch its files");
            let submission = shared.store.submission(job.origin())?;
            let workdir = submission.workdirs.get(node).context("it has no copy there")?.clone();
            Service::Written { workdir, owner: folders::needs(shared, &job, &submission, node) }
        }
        Target::Supervisor => {
            let owner = &job.spec.user;
            let is_root = caller.node.is_none() && peer.uid == 0;
            ensure!(caller.user == *owner || is_root, "only its owner ({owner}) may enter it");
            // Root on an untrusted machine can pass for anyone, and the step would have their
            // rights on a trusted one.
            ensure!(
                caller.trusted || !state.is_trusted(node) || !state.has_rank(owner),
                "an admin's or a coordinator's job on {node} can be entered only from a trusted machine"
            );
            let run = job.current_run().filter(|run| run.busy_nodes().any(|name| name == node));
            ensure!(run.is_some(), "it is not running there");
            Service::Supervisor(job.run_id())
        }
    };
    ensure!(state.check_node(node).is_ok(), "{node} has been removed from the cluster");
    ensure!(links.connected().any(|name| name == node), "{node} is not connected");
    Ok(service)
}

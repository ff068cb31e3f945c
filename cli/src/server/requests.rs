//! Requests that change something.

use anyhow::{Result, anyhow};
use rota_core::internal::{Accepted, JobOptions};
use tracing::info;

use super::connection::{Peer, Replies};
use super::engine::{Engine, Turn};
use crate::payload::Payload;
use crate::wire::{Reply, Request, SubmitKey};

impl Engine {
    /// An error is the store's. A refusal is a reply.
    pub(super) fn take_request(
        &mut self,
        peer: Peer,
        request: Request,
        replies: Replies,
        turn: &mut Turn,
    ) -> Result<()> {
        let caller = &peer.caller;
        let outcome: Result<Reply> = match request {
            Request::Query(query) => {
                turn.queries.push((peer, query, replies));
                return Ok(());
            }
            Request::Submit { key, options, payload } => {
                self.submit(&peer, &key, &options, *payload)?
            }
            Request::Update { job, options } => self.store.space.check(0).and_then(|()| {
                Ok(Reply::Accepted(
                    self.with_state(|state, cx| state.update(cx, caller, job, &options))?,
                ))
            }),
            Request::Act { action, selection } => self
                .with_state(|state, cx| state.act(cx, caller, action, &selection))
                .map(Reply::Acted)
                .map_err(Into::into),
            Request::Reload => self.reload(&peer),
            Request::Stop => {
                let allowed = self.state.require_admin(caller, "stop the server");
                turn.stopping |= allowed.is_ok();
                allowed.map(|()| Reply::Done).map_err(Into::into)
            }
        };
        turn.replies
            .push((replies, outcome.unwrap_or_else(|why| Reply::Refused(format!("{why:#}")))));
        Ok(())
    }

    /// The outer error is the store's, the inner one a refusal.
    fn submit(
        &mut self,
        peer: &Peer,
        key: &SubmitKey,
        options: &JobOptions,
        payload: Payload,
    ) -> Result<Result<Reply>> {
        if let Some(id) = self.store.submitted(peer.uid, key)? {
            return Ok(Ok(Reply::Accepted(Accepted { id, notes: Vec::new() })));
        }
        let accepted = (payload
            .check()
            .and_then(|()| self.store.space.check(payload.size() as u64)))
        .and_then(|()| Ok(self.with_state(|state, cx| state.submit(cx, &peer.caller, options))?));
        if let Ok(Accepted { id, .. }) = accepted {
            let name = rota_core::internal::printable(options.name.as_deref().unwrap_or_default());
            self.store.put_payload(id, (peer.uid, peer.gid), name, payload)?;
            self.store.note_submitted(peer.uid, key, id)?;
        }
        Ok(accepted.map(Reply::Accepted))
    }

    fn reload(&mut self, peer: &Peer) -> Result<Reply> {
        self.state.require_admin(&peer.caller, "reload the configuration")?;
        let kept =
            |why: anyhow::Error| anyhow!("{why:#}\nThe server keeps its present configuration.");
        let config = self.instance.read_config().map_err(kept)?;
        let simulated = |config: &rota_core::internal::Config| {
            config.nodes.get(&self.node).is_some_and(|node| node.simulated.is_some())
        };
        let has_cards = self.state.running_jobs().any(|job| job.request().gpus > 0);
        if has_cards && simulated(&config) != simulated(self.state.config()) {
            return Err(kept(anyhow!(
                "jobs hold cards of {}; let them end before changing `simulated`",
                self.node
            )));
        }
        self.with_state(|state, _| state.reconfigure(config));
        self.bring_node_up();
        self.next_housekeeping = std::time::Instant::now();
        info!("{} reloaded the configuration", peer.caller.user);
        Ok(Reply::Done)
    }
}

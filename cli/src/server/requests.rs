//! Requests that change something.

use anyhow::{Result, anyhow};
use rota_core::internal::{Accepted, Acted, JobOptions};

use super::connection::{Peer, Replies};
use super::engine::{Engine, Turn};
use crate::node::{DISCOVERY_PATIENCE, Depth};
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
            Request::Update { job, options } => {
                let updated = self.store.space.check(0).and_then(|()| {
                    let before = self.state.representative(self.cx(), job)?;
                    Ok((
                        self.with_state(|state, cx| state.update(cx, caller, job, &options))?,
                        before,
                    ))
                });
                updated
                    .iter()
                    .try_for_each(|(_, before)| self.audit_update(caller, job, before))?;
                updated.map(|(accepted, _)| Reply::Accepted(accepted))
            }
            Request::Act { action, selection } => {
                let acted = self.with_state(|state, cx| state.act(cx, caller, action, &selection));
                acted.iter().try_for_each(|acted| self.audit_action(caller, action, acted))?;
                // The caller needs only the count, and a long list could overfill the frame.
                acted
                    .map(|acted| Reply::Acted(Acted { jobs: Default::default(), ..acted }))
                    .map_err(Into::into)
            }
            Request::Rules(changes) => {
                let before = self.config_text.clone();
                let notes = self.change_rules(caller, &changes);
                notes
                    .iter()
                    .flat_map(|_| &changes)
                    .try_for_each(|change| self.audit_rule(caller, change, &before))?;
                notes.map(Reply::Notes)
            }
            Request::Reload => {
                let before = self.config_text.clone();
                let notes = self.reload(caller);
                if let Ok(notes) = notes {
                    self.audit_reload(caller, &before)?;
                    let node = self.own_node.clone();
                    // The answer waits for the drivers, so that the next command sees the cards. The engine does not.
                    let answer = async move {
                        let _ =
                            tokio::time::timeout(DISCOVERY_PATIENCE, node.look(Depth::Anew)).await;
                        replies.send(Reply::Notes(notes)).ok()
                    };
                    turn.after_commit.push(Box::new(|| drop(tokio::spawn(answer))));
                    return Ok(());
                }
                notes.map(Reply::Notes)
            }
            Request::Nodes { names, change } => {
                let notes =
                    self.with_state(|state, cx| state.change_nodes(cx, caller, &names, &change));
                notes.iter().try_for_each(|_| self.audit_nodes(caller, &names, &change))?;
                notes.map(Reply::Notes).map_err(Into::into)
            }
            Request::Invite { name, lasting } => {
                let token = self.invite(caller, &name, lasting);
                token.iter().try_for_each(|_| {
                    self.audit(&caller.user, "invite", Vec::new(), None, format!("node {name}"))
                })?;
                token.map(Reply::Invited)
            }
            Request::RemoveNode { name, force } => {
                let notes = self.remove_node(caller, &name, force, turn);
                notes.iter().try_for_each(|_| {
                    self.audit(&caller.user, "remove", Vec::new(), None, format!("node {name}"))
                })?;
                notes.map(Reply::Notes)
            }
            Request::Import
                if !caller.owns_server
                    || peer.node.is_some()
                    || !self.instance.imported_state().is_dir() =>
            {
                Err(anyhow!("only the user who runs the server may import, on its own host"))
            }
            Request::Import
                if self.store.is_in_use()? || self.state.live_jobs().next().is_some() =>
            {
                Err(anyhow!(crate::store::IN_USE))
            }
            Request::Import => {
                (self.imports, turn.stopping) = (true, true);
                Ok(Reply::Done)
            }
            Request::Reach { .. } => Err(anyhow!("that is for a connection to ask")),
            Request::Stop => {
                let allowed = self.state.require_admin(caller, "stop the server");
                turn.stopping |= allowed.is_ok();
                allowed.iter().try_for_each(|()| {
                    self.audit(&caller.user, "stop", Vec::new(), None, "the server".into())
                })?;
                allowed.map(|()| Reply::Done).map_err(Into::into)
            }
        };
        turn.replies.push((replies, outcome.unwrap_or_else(|why| Reply::refusal(&why))));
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
        if let Some(id) = self.store.submitted(&peer.caller.user, key)? {
            return Ok(Ok(Reply::Accepted(Accepted { id, notes: Vec::new() })));
        }
        let accepted = (payload
            .check()
            .and_then(|()| self.store.space.check(payload.size() as u64)))
        .and_then(|()| Ok(self.with_state(|state, cx| state.submit(cx, &peer.caller, options))?));
        if let Ok(Accepted { id, .. }) = accepted {
            let name = rota_core::internal::printable(options.name.as_deref().unwrap_or_default());
            self.store.put_payload(id, (peer.node.clone(), peer.uid, peer.gid), name, payload)?;
            self.store.note_submitted(&peer.caller.user, key, id)?;
        }
        Ok(accepted.map(Reply::Accepted))
    }
}

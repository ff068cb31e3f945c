//! Requests that change something.

use anyhow::{Result, anyhow};

use super::connection::{Peer, Replies};
use super::engine::{Engine, Turn};
use super::intake::{Hearing, Petition};
use crate::wire::{Query, Reply, Request};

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
            Request::Submit { key, options, payload } => {
                return self.hear(
                    Hearing {
                        peer,
                        options: *options,
                        petition: Petition::Submit(key, *payload),
                        replies,
                    },
                    turn,
                );
            }
            Request::Update { job, options } => {
                return self.hear(
                    Hearing { peer, options: *options, petition: Petition::Update(job), replies },
                    turn,
                );
            }
            Request::Query(Query::Try(options, payload)) => {
                return self.hear(
                    Hearing { peer, options: *options, petition: Petition::Try(*payload), replies },
                    turn,
                );
            }
            Request::Query(query) => {
                turn.queries.push((peer, query, replies));
                return Ok(());
            }
            Request::Act { action, selection } => {
                return self.begin_action((peer.caller, replies), action, &selection, turn);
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
            Request::Reload => match self.begin_reload(caller, &replies) {
                Ok(()) => return Ok(()),
                Err(why) => Err(why),
            },
            Request::Nodes { names, change } => {
                let notes =
                    self.with_state(|state, cx| state.change_nodes(cx, caller, &names, &change));
                notes.iter().try_for_each(|_| self.audit_nodes(caller, &names, &change))?;
                notes.map(Reply::Notes).map_err(Into::into)
            }
            Request::Invite { name, lasting } => {
                let token = self.invite(caller, &name, lasting);
                token.iter().try_for_each(|_| {
                    self.audit_command(caller, "invite", Vec::new(), None, format!("node {name}"))
                })?;
                token.map(Reply::Invited)
            }
            Request::RemoveNode { name, force } => {
                let notes = self.remove_node(caller, &name, force, turn);
                notes.iter().try_for_each(|_| {
                    self.audit_command(caller, "remove", Vec::new(), None, format!("node {name}"))
                })?;
                notes.map(Reply::Notes)
            }
            Request::Import
                if !caller.owns_server
                    || peer.caller.node.is_some()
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
                    self.audit_command(caller, "stop", Vec::new(), None, "the server".into())
                })?;
                allowed.map(|()| Reply::Done).map_err(Into::into)
            }
        };
        turn.replies.push((replies, outcome.unwrap_or_else(|why| Reply::refusal(&why))));
        Ok(())
    }
}

//! Requests that wait for a look at the cards. An idle node has let go of its driver, and a new one
//! may still be waking its cards.

use std::time::Duration;

use rota_core::job::JobOptions;

use super::{Links, is_simulated};
use crate::node::SampleMode;
use crate::server::connection::{Peer, Replies};
use crate::server::message::Message;
use crate::server::shared::Shared;
use crate::wire::link::Order;
use crate::wire::{Query, Request};

/// After this, whoever asks for the cards gets what was last seen.
const LISTING_TIMEOUT: Duration = Duration::from_secs(1);
/// After this, a job for cards that have yet to appear is refused.
const SUBMISSION_TIMEOUT: Duration = Duration::from_secs(60);

impl Links {
    /// Passes the request on as [`Message::CardsSeen`] if it must wait, and otherwise gives it back.
    pub fn look_before(
        &self,
        shared: &Shared,
        (peer, request, replies): (Peer, Request, Replies),
    ) -> Option<(Peer, Request, Replies)> {
        let timeout = match &request {
            Request::Query(Query::Cluster) => self.note_watcher(shared).then_some(LISTING_TIMEOUT),
            Request::Submit { options, .. } | Request::Query(Query::Try(options, _)) => {
                (asks_for_cards(options) && self.awaits_first_cards(shared))
                    .then_some(SUBMISSION_TIMEOUT)
            }
            _ => None,
        };
        let Some(timeout) = timeout else { return Some((peer, request, replies)) };
        let (node, inbox) = (self.own_node.clone(), shared.inbox.clone());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(timeout, node.look(SampleMode::Tick)).await;
            inbox.send(Message::CardsSeen { peer, request, replies })
        });
        None
    }

    /// Tells the nodes that someone asks for their cards, and says whether the own one is behind.
    /// A node of version 1 looks every second in any case.
    fn note_watcher(&self, shared: &Shared) -> bool {
        for (node, link) in &self.links {
            if link.endpoints.is_some_and(|ends| ends.version.0 >= 2)
                && !is_simulated(shared.config(), node)
            {
                self.order(node, Order::Look);
            }
        }
        self.own_node.note_watcher()
    }

    fn awaits_first_cards(&self, shared: &Shared) -> bool {
        let machine = shared.state().machine(&shared.own_name);
        machine.is_none_or(|machine| machine.hardware.cards.is_empty())
            && self.own_node.is_discovering()
    }
}

fn asks_for_cards(options: &JobOptions) -> bool {
    let JobOptions { gpus, gpus_per_node, gres, vram, gpu_type, .. } = options;
    gpus.is_some()
        || gpus_per_node.is_some()
        || gres.is_some()
        || vram.is_some()
        || gpu_type.is_some()
}

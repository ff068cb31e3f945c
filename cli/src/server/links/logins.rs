//! Passing `cards.logins` on to the nodes, each of which enforces it on its own machine.

use anyhow::{Result, anyhow};
use rota_core::config::{Config, Logins};
use rota_core::hardware::Hardware;
use rota_core::words::Name;

use super::cards::{node_of, take_hardware};
use super::{Link, Links, is_simulated};
use crate::node::logins::{NOT_DENIED, slice_to_deny};
use crate::server::shared::Shared;
use crate::wire::link::Order;

/// Refuses a denial that the server's own machine cannot enforce, unless only its nodes have cards.
pub fn check_logins(shared: &Shared, config: &Config) -> Result<()> {
    let own = &shared.own_name;
    let has_cards = shared.state().machine(own).is_some_and(|it| !it.hardware.cards.is_empty());
    if config.cards.logins == Logins::Allow || config.network.listen.is_some() && !has_cards {
        return Ok(());
    }
    let file = shared.instance.config.display();
    slice_to_deny(is_simulated(config, own))
        .map(drop)
        .map_err(|why| anyhow!("{file}: `logins = \"deny\"` cannot work on {own}: {why}"))
}

impl Links {
    pub fn take_hardware(
        &self,
        shared: &mut Shared,
        node: &Name,
        hardware: Hardware,
        anew: bool,
    ) -> Result<()> {
        let link = self.links.get(node);
        link.map_or(Ok(()), |link| link.take_hardware(shared, node, hardware, anew, None))
    }
}

impl Link {
    /// Takes a node's hardware, and answers with the cards that it is to deny to logins. A node reports
    /// its hardware when it connects, when that changes, and after each reload.
    pub(super) fn take_hardware(
        &self,
        shared: &mut Shared,
        node: &Name,
        mut hardware: Hardware,
        anew: bool,
        boot: Option<String>,
    ) -> Result<()> {
        let denies = shared.config().cards.logins == Logins::Deny;
        if self.endpoints.is_some_and(|ends| ends.version.0 < 2) {
            if denies && let Some(enforcement) = &mut hardware.enforcement {
                let too_old = format!("{NOT_DENIED}: this node's Rota is too old");
                let notes: Vec<String> =
                    enforcement.note.take().into_iter().chain([too_old]).collect();
                enforcement.note = Some(notes.join("; "));
            }
            return take_hardware(shared, node, hardware, anew, boot);
        }
        take_hardware(shared, node, hardware, anew, boot)?;
        // A card in `exclude_gpus` is not among these. Denied to logins, it would be nobody's.
        let cards = denies.then(|| {
            let all = rota_core::view::gpus(shared.state(), shared.now).into_iter();
            all.filter(|gpu| node_of(gpu) == Some(node)).map(|gpu| gpu.uuid).collect::<Vec<_>>()
        });
        // A machine without cards has nothing to deny, so it is no fault if it could not.
        let cards = cards.filter(|cards| !cards.is_empty());
        shared.outbox.orders.push((node.clone(), Order::DenyLogins(cards)));
        Ok(())
    }
}

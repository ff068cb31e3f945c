//! The engine's side of each node's connection: orders go out on it, and reports come in.
//!
//! A node is believed about itself alone. It is sent nothing until it has said what it runs and
//! `reconcile` has compared that with the state, since it may have rebooted.

mod cards;
mod logins;
mod look;
mod reconcile;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
pub use cards::sanitize;
pub use logins::check_logins;
use rota_core::command::RunEnd;
use rota_core::config::Config;
use rota_core::hardware::CardCondition;
use rota_core::job::{EndFacts, Finish, PutOffReason, Reading, RunId};
use rota_core::units::{Mib, Span, Time};
use rota_core::words::Name;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tracing::warn;

use super::OwnNode;
use super::connection::Replies;
use super::listener::{ConnectionRole, Endpoints};
use super::message::Message;
use super::shared::Shared;
use crate::node::{DISCOVERY_TIMEOUT, SampleMode};
use crate::sys::disk::Disk;
use crate::wire::link::{Load, Order, Report};

const MAX_KILLED: usize = 8;

pub struct Links {
    own_node: Arc<OwnNode>,
    links: BTreeMap<Name, Link>,
    /// One sender for each node. Dropping it closes that node's tunnels and its users' commands.
    closers: BTreeMap<Name, watch::Sender<()>>,
    /// The outside processes that are being ended, by node and pid, and when each was last reported.
    evicted: BTreeMap<(Name, u32), Time>,
}

struct Link {
    serial: u64,
    orders: UnboundedSender<Order>,
    boot: String,
    /// `None` for the server's own node.
    endpoints: Option<Endpoints>,
    is_reconciled: bool,
    /// The runs that the node is stopping because the server does not know them. It gets no job
    /// while there is one.
    unknown_runs: BTreeSet<RunId>,
    /// The runs that began after a backup and were not adopted, each with its cards if those are known.
    left_to_finish: BTreeMap<RunId, Option<Vec<Name>>>,
    /// The cards' loads and conditions as last reported, by UUID.
    loads: BTreeMap<Name, Load>,
    conditions: BTreeMap<Name, CardCondition>,
    /// The server's own node and one of version 1 report none.
    disk: Option<Disk>,
}

/// How a run ended, in its node's words.
pub struct ReportedEnd {
    pub finish: Finish,
    pub facts: EndFacts,
    pub ago: Span,
}

impl Link {
    fn new(
        serial: u64,
        boot: String,
        endpoints: Option<Endpoints>,
    ) -> (Link, UnboundedReceiver<Order>) {
        let (orders, receiver) = unbounded_channel();
        let link = Link {
            serial,
            orders,
            boot,
            endpoints,
            is_reconciled: false,
            unknown_runs: BTreeSet::new(),
            left_to_finish: BTreeMap::new(),
            loads: BTreeMap::new(),
            conditions: BTreeMap::new(),
            disk: None,
        };
        (link, receiver)
    }
}

impl Links {
    pub fn new(own_node: Arc<OwnNode>) -> Links {
        Links {
            own_node,
            links: BTreeMap::new(),
            closers: BTreeMap::new(),
            evicted: BTreeMap::new(),
        }
    }

    pub fn own_node(&self) -> &Arc<OwnNode> {
        &self.own_node
    }

    pub fn connected(&self) -> impl Iterator<Item = &Name> {
        self.links.keys()
    }

    pub fn endpoints(&self, node: &Name) -> Option<Endpoints> {
        self.links.get(node)?.endpoints
    }

    pub fn disk(&self, node: &Name) -> Option<&Disk> {
        self.links.get(node)?.disk.as_ref()
    }

    pub fn take_disk(&mut self, node: &Name, disk: Disk) {
        if let Some(link) = self.links.get_mut(node) {
            let (folder, free) = (sanitize(&disk.folder), disk.free.min(Mib::MAX));
            link.disk = Some(Disk { folder, free, ..disk });
        }
    }

    /// The nodes that are ready for orders and whose version knows [`Order::Inspect`].
    pub fn able_to_check_folders(&self) -> impl Iterator<Item = &Name> {
        let able = self.links.iter().filter(|(_, link)| {
            link.is_reconciled && link.endpoints.is_none_or(|ends| ends.version.0 >= 2)
        });
        able.map(|(node, _)| node)
    }

    pub fn is_of_version_1(&self, node: &Name) -> bool {
        self.endpoints(node).is_some_and(|ends| ends.version.0 < 2)
    }

    /// Declines a run in the name of a node that would not understand it.
    pub fn decline(&self, shared: &Shared, node: &Name, run: RunId, why: &str) {
        let Some(link) = self.links.get(node) else { return };
        let ReportedEnd { finish, facts, ago } = Finish::Declined(why.into()).into();
        let report = Report::Ended { run, finish, ago, reading: Reading::default(), facts };
        let _ =
            shared.inbox.send(Message::Report { node: node.clone(), link: link.serial, report });
    }

    /// Sends at once. An order that is lost with its connection is given again on the next.
    pub fn order(&self, node: &str, order: Order) {
        if let Some(link) = self.links.get(node)
            && link.is_reconciled
        {
            let _ = link.orders.send(order);
        }
    }

    /// Returns the link's serial and the node's first report.
    pub fn connect_own_node(&mut self, shared: &mut Shared) -> (u64, Report) {
        let (node, name) = (self.own_node.clone(), shared.own_name.clone());
        let serial = shared.next_serial();
        let (link, mut orders) = Link::new(serial, node.boot(), None);
        self.links.insert(name.clone(), link);
        let inbox = shared.inbox.clone();
        let first_report = node.report_to(move |report| {
            let _ = inbox.send(Message::Report { node: name.clone(), link: serial, report });
        });
        tokio::spawn(async move {
            while let Some(order) = orders.recv().await {
                node.obey(order);
            }
        });
        (serial, first_report)
    }

    pub fn open(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        boot: String,
        endpoints: Endpoints,
    ) -> Result<ConnectionRole, String> {
        if self.links.get(node).is_some_and(|link| link.boot != boot) {
            return Err(format!(
                "another machine is connected as {node}, or this one was before it rebooted"
            ));
        }
        let serial = shared.next_serial();
        let (link, orders) = Link::new(serial, boot, Some(endpoints));
        if self.links.insert(node.clone(), link).is_some() {
            self.mark_silent(shared, node);
        }
        Ok(ConnectionRole::Work { link: serial, orders })
    }

    pub fn lose(&mut self, shared: &mut Shared, node: &Name, serial: u64, why: &str) {
        if self.links.get(node).is_some_and(|link| link.serial == serial) {
            warn!("{node} is silent: {why}");
            self.links.remove(node);
            self.mark_silent(shared, node);
        }
    }

    fn mark_silent(&mut self, shared: &mut Shared, node: &Name) {
        self.closers.remove(node);
        shared.outbox.health_changed = true;
        shared.change(|state, cx| state.node_silent(cx.now, node));
    }

    pub fn dismiss(&mut self, shared: &mut Shared, node: &Name) {
        if let Some(link) = self.links.remove(node) {
            shared.after_commit(move || drop(link.orders.send(Order::Dismiss)));
        }
        self.closers.remove(node);
    }

    /// The node stays connected, so its jobs' streams and its users' commands go on.
    pub fn rename(&mut self, shared: &mut Shared, old: &Name, new: &Name) {
        if let Some(link) = self.links.remove(old) {
            self.links.insert(new.clone(), link);
        }
        if let Some(closer) = self.closers.remove(old) {
            self.closers.insert(new.clone(), closer);
        }
        let evicted: Vec<_> = self.evicted.extract_if(.., |(node, _), _| node == old).collect();
        self.evicted.extend(evicted.into_iter().map(|((_, pid), at)| ((new.clone(), pid), at)));
        self.tell_name(shared, new);
    }

    pub fn tell_name(&self, shared: &mut Shared, node: &Name) {
        if let Some(link) = self.links.get(node)
            && link.endpoints.is_some_and(|ends| ends.version.0 >= 2)
        {
            let (orders, order) = (link.orders.clone(), Order::Rename(node.clone()));
            shared.after_commit(move || drop(orders.send(order)));
        }
    }

    /// The present name of the node that opened this link under the name `node`.
    pub fn present_name(&self, node: Name, serial: u64) -> Name {
        if self.links.get(&node).is_some_and(|link| link.serial == serial) {
            return node;
        }
        let renamed = self.links.iter().find(|(_, link)| link.serial == serial);
        renamed.map_or(node, |(name, _)| name.clone())
    }

    /// A channel that closes when the node is lost or removed.
    pub fn watch(&mut self, node: Name) -> watch::Receiver<()> {
        self.closers.entry(node).or_insert_with(|| watch::Sender::new(())).subscribe()
    }

    /// Has every node look for its cards after a reload. The reply waits for the own node's drivers,
    /// so that the next command sees the cards. The engine does not wait.
    pub fn rediscover_cards(&self, shared: &mut Shared, notes: Vec<String>, replies: Replies) {
        self.own_node.set_simulated(is_simulated(shared.config(), &shared.own_name));
        for (node, link) in &self.links {
            if let Some(order) = link.card_rules(shared.config()) {
                self.order(node, order);
            }
        }
        for node in self.connected().filter(|&node| *node != shared.own_name) {
            self.order(node, Order::Simulate(is_simulated(shared.config(), node)));
            self.order(node, Order::Discover);
        }
        let (node, inbox) = (self.own_node.clone(), shared.inbox.clone());
        let discovery = async move {
            let _ = tokio::time::timeout(DISCOVERY_TIMEOUT, node.look(SampleMode::Anew)).await;
            inbox.send(Message::CardsRediscovered { notes, replies })
        };
        shared.after_commit(|| tokio::spawn(discovery));
    }

    /// A report counts only on the node's present link, where [`Report::Here`] comes first and once.
    pub fn expects(&self, node: &Name, serial: u64, report: &Report) -> bool {
        let is_first = matches!(report, Report::Here { .. });
        self.links
            .get(node)
            .is_some_and(|link| link.serial == serial && link.is_reconciled != is_first)
    }

    pub fn take_end(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        run: RunId,
        end: ReportedEnd,
        reading: Reading,
    ) -> Result<()> {
        let Some(link) = self.links.get_mut(node) else { return Ok(()) };
        if link.left_to_finish.remove(&run).is_some() {
            link.apply_conditions(shared, node);
            reconcile::audit_leftover(shared, node, run, Some(&end.finish))?;
        } else if !link.unknown_runs.remove(&run) {
            cards::take_reading(shared, node, run, Reading { idle: Span::ZERO, ..reading });
            end_run(shared, node, run, end);
        } else if link.unknown_runs.is_empty() {
            shared.change(|state, cx| state.node_up(cx.now, node, Some(link.boot.clone())));
        }
        shared.outbox.orders.push((node.clone(), Order::Forget(run)));
        Ok(())
    }
}

pub fn is_simulated(config: &Config, node: &str) -> bool {
    config.nodes.get(node).is_some_and(|node| node.simulated.is_some())
}

impl From<Finish> for ReportedEnd {
    /// An end that has just come, and of which nothing more is known.
    fn from(finish: Finish) -> ReportedEnd {
        ReportedEnd { finish, facts: EndFacts::default(), ago: Span::ZERO }
    }
}

/// Tells the core that a run is over on this node, with the node's texts sanitized.
pub fn end_run(shared: &mut Shared, node: &Name, run: RunId, end: ReportedEnd) {
    let ReportedEnd { mut finish, mut facts, ago } = end;
    let at = Time(shared.now.0.saturating_sub(ago.0));
    facts.killed = facts.killed.iter().take(MAX_KILLED).map(|name| sanitize(name)).collect();
    facts.cuda_fault = facts.cuda_fault.as_deref().map(sanitize);
    let is_own_fault = matches!(finish, Finish::NodeFault(_)) && *node == shared.own_name;
    // After a fault that a full disk may have caused, the job can wait: nothing starts while it is full.
    if is_own_fault && shared.disk_may_have_been_full(at) {
        finish = Finish::Postponed;
    }
    match &mut finish {
        Finish::NotLaunched { why, .. }
        | Finish::Declined(why)
        | Finish::NodeFault(why)
        | Finish::OutOfMemory { why, .. }
        | Finish::PutOff(PutOffReason::Shortage(why)) => *why = sanitize(why),
        Finish::PutOff(PutOffReason::OtherFolder) => shared.outbox.folder_was_lacking = true,
        _ => {}
    }
    let end = RunEnd { run, node: Some(node.clone()), at, finish, facts };
    shared.change(|state, cx| state.run_ended(cx, end));
}

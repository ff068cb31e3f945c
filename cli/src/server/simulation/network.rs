//! Nodes' connections. As with TCP, each keeps its order, and loses all from some message on. The
//! two ends notice that at different times.

use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::lab::node_name;
use super::{Node, OwnNode, SECOND, Step, World};
use crate::server::listener::{ConnectionRole, Endpoints, Grant, NodeHandshake};
use crate::server::message::Message;
use crate::wire::link::{Admission, Greeting, Order, Purpose, Report, Secret};

pub const KEY: Secret = [7; 32];
pub const ORDERS: usize = 0;
pub const REPORTS: usize = 1;

pub struct Wire {
    pub node: usize,
    pub orders: Orders,
    /// Nothing more gets through.
    pub is_cut: bool,
    /// When its latest message arrives, for [`ORDERS`] and for [`REPORTS`].
    pub busy_until: [u64; 2],
}

pub enum Orders {
    Handshaking(oneshot::Receiver<Result<Grant, Admission>>),
    Link(u64, UnboundedReceiver<Order>),
    Own(Arc<OwnNode>),
    /// The server's end is gone.
    Closed,
}

impl World {
    pub fn connect(&mut self, node: usize, orders: Orders) {
        self.nodes[node].wire = Some(self.wires.len());
        self.nodes[node].is_admitted = node == 0;
        self.wires.push(Wire { node, orders, is_cut: false, busy_until: [0; 2] });
    }

    pub fn dial(&mut self, node: usize) {
        if self.server.is_none() {
            return self.within(8 * SECOND, Step::Dial(node));
        }
        let (answer, answered) = oneshot::channel();
        self.connect(node, Orders::Handshaking(answered));
        let purpose = Purpose::Work { boot: self.nodes[node].boots.to_string() };
        let address = |last: usize| Ipv4Addr::new(192, 0, 2, last as u8).into();
        self.arrive(Message::Handshake(NodeHandshake {
            greeting: Greeting { node: node_name(node), key: KEY, purpose },
            endpoints: Endpoints {
                version: crate::wire::link::VERSION,
                node: address(node),
                server: address(0),
            },
            answer,
        }));
    }

    /// Puts on the wires what the engine has just sent.
    pub fn carry_messages(&mut self) {
        for wire in 0..self.wires.len() {
            self.admit(wire);
            let orders = match &mut self.wires[wire].orders {
                Orders::Link(_, orders) => std::iter::from_fn(|| orders.try_recv().ok()).collect(),
                Orders::Own(node) => std::mem::take(&mut *node.orders.lock().unwrap()),
                _ => Vec::new(),
            };
            for order in orders {
                let at = self.arrival(wire, ORDERS);
                if self.small_fault(10) {
                    self.at(at, Step::Order(wire, order.clone()));
                }
                self.at(at, Step::Order(wire, order));
            }
        }
    }

    fn admit(&mut self, wire: usize) {
        let Wire { node, orders, is_cut, .. } = &mut self.wires[wire];
        let Orders::Handshaking(answered) = orders else { return };
        let (node, is_cut) = (*node, *is_cut);
        let Ok(Ok(Grant { role: ConnectionRole::Work { link, orders: sent }, .. })) =
            answered.try_recv()
        else {
            *orders = Orders::Closed;
            return self.within(4 * SECOND, Step::NodeNotices(wire));
        };
        *orders = Orders::Link(link, sent);
        if self.nodes[node].wire == Some(wire) && !is_cut {
            self.nodes[node].is_admitted = true;
            self.nodes[node].told.clear();
            self.report(node, self.here(node));
        } else {
            self.within(15 * SECOND, Step::ServerNotices(wire));
        }
    }

    pub fn report(&mut self, node: usize, report: Report) {
        let Node { wire: Some(wire), is_admitted: true, .. } = self.nodes[node] else { return };
        let at = self.arrival(wire, REPORTS);
        // A run that did not start gives its id to the next try, so word of it must come only once.
        let frees_id =
            matches!(&report, Report::Ended { finish, .. } if super::node::is_unstarted(finish));
        if !frees_id && self.small_fault(10) {
            self.at(at, Step::Report(wire, report.clone()));
        }
        self.at(at, Step::Report(wire, report));
    }

    /// Now and then, a message is the one at which its connection breaks.
    fn arrival(&mut self, wire: usize, direction: usize) -> u64 {
        if self.small_fault(60) {
            self.cut(wire);
        }
        let longest = if self.small_fault(10) { 8 * SECOND } else { 10 };
        let at = self.now + self.random.between(0, longest);
        let busy_until = &mut self.wires[wire].busy_until[direction];
        *busy_until = at.max(*busy_until);
        *busy_until
    }

    pub fn deliver_order(&mut self, wire: usize, order: Order) {
        let Wire { node, is_cut, .. } = self.wires[wire];
        if !is_cut && self.nodes[node].wire == Some(wire) {
            self.obey(node, order);
        }
    }

    pub fn deliver_report(&mut self, wire: usize, report: Report) {
        match self.wires[wire] {
            Wire { orders: Orders::Own(_), .. } => self.arrive_from_own_node(report),
            Wire { node, orders: Orders::Link(link, _), is_cut: false, .. } => {
                self.arrive(Message::Report { node: node_name(node), link, report })
            }
            _ => {}
        }
    }

    /// The server's own node is on a channel, which cannot break.
    pub fn cut(&mut self, wire: usize) {
        if self.wires[wire].node > 0 && !std::mem::replace(&mut self.wires[wire].is_cut, true) {
            self.trace(|| format!("wire {wire} of node {} is cut", self.wires[wire].node));
            self.within(15 * SECOND, Step::ServerNotices(wire));
            let longest = self.random.pick(&[100, 15 * SECOND, 90 * SECOND]);
            self.within(longest, Step::NodeNotices(wire));
        }
    }

    /// What a dead server had sent may still arrive, until the node notices.
    pub fn drop_wires(&mut self) {
        for wire in 0..self.wires.len() {
            let orders = std::mem::replace(&mut self.wires[wire].orders, Orders::Closed);
            if !matches!(orders, Orders::Closed) {
                let longest = self.random.pick(&[10, 15 * SECOND]);
                self.within(longest, Step::NodeNotices(wire));
            }
        }
    }

    pub fn server_notices(&mut self, wire: usize) {
        if let Wire { node, orders: Orders::Link(link, _), .. } = self.wires[wire] {
            self.wires[wire].orders = Orders::Closed;
            self.arrive(Message::LinkLost { node: node_name(node), link, why: "no answer".into() });
        }
    }

    pub fn node_notices(&mut self, wire: usize) {
        let node = self.wires[wire].node;
        if self.nodes[node].wire.take_if(|present| *present == wire).is_some() {
            self.within(2 * SECOND, Step::Dial(node));
        }
    }

    /// Whether both ends hold it open, and it works.
    pub fn is_sound(&self, wire: usize) -> bool {
        let Wire { node, is_cut, orders, .. } = &self.wires[wire];
        !is_cut && !matches!(orders, Orders::Closed) && self.nodes[*node].wire == Some(wire)
    }
}

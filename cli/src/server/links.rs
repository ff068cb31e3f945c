//! The engine's side of each node's connection: squaring its runs with the server's when it comes,
//! and taking its reports. A node is believed about itself alone.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::internal::{Finish, Hardware, Name, RunEnd, RunId, Span, Time, counted};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tracing::{info, warn};

use super::cards::tame;
use super::engine::{Engine, Turn};
use super::listener::{Ends, Role};
use crate::store::IMPORTED_BOOT;
use crate::supervisor::protocol::ToSupervisor;
use crate::wire::link::{Assignment, Found, Load, Order, Report};

pub struct Link {
    pub serial: u64,
    orders: UnboundedSender<Order>,
    boot: String,
    /// `None` for the server's own node.
    pub ends: Option<Ends>,
    /// `None` until it has said what it runs. It gets no job while any run of its is unknown here.
    strays: Option<BTreeSet<RunId>>,
    /// By UUID.
    pub loads: BTreeMap<Name, Load>,
}

impl Link {
    pub fn new(
        serial: u64,
        orders: UnboundedSender<Order>,
        boot: String,
        ends: Option<Ends>,
    ) -> Link {
        Link { serial, orders, boot, ends, strays: None, loads: BTreeMap::new() }
    }

    pub fn order(&self, order: Order) {
        // An order that is lost with its connection is given again on the next.
        let _ = self.orders.send(order);
    }
}

impl Engine {
    /// Nothing is sent to a node before its runs are squared: it may have rebooted.
    pub(super) fn order(&self, node: &str, order: Order) {
        if let Some(link) = self.links.get(node).filter(|link| link.strays.is_some()) {
            link.order(order);
        }
    }

    pub(super) fn open_link(
        &mut self,
        node: &Name,
        boot: String,
        ends: Ends,
    ) -> Result<Role, String> {
        if self.links.get(node).is_some_and(|link| link.boot != boot) {
            return Err(format!(
                "another machine is connected as {node}, or this one was before it rebooted"
            ));
        }
        let ((orders, receiver), link) = (unbounded_channel(), self.next_serial());
        if self.links.insert(node.clone(), Link::new(link, orders, boot, Some(ends))).is_some() {
            self.fall_silent(node);
        }
        Ok(Role::Work { link, orders: receiver })
    }

    pub(super) fn lose_link(&mut self, node: &Name, link: u64, why: &str) {
        if self.links.get(node).is_some_and(|present| present.serial == link) {
            warn!("{node} is silent: {why}");
            self.links.remove(node);
            self.fall_silent(node);
        }
    }

    fn fall_silent(&mut self, node: &Name) {
        self.passes.remove(node);
        self.with_state(|state, cx| state.node_silent(cx.now, node));
    }

    pub(super) fn take_report(&mut self, node: &Name, link: u64, report: Report, turn: &mut Turn) {
        let Some(link) = self.links.get_mut(node).filter(|present| present.serial == link) else {
            return;
        };
        match (report, &mut link.strays) {
            (Report::Here { hardware, runs, conditions }, None) => {
                let boot = link.boot.clone();
                self.reconcile(node, (hardware, boot), runs.into_iter().collect(), turn);
                self.take_conditions(node, conditions);
            }
            (Report::Here { .. }, _) | (_, None) => {}
            (Report::Ended { run, finish, ago, reading }, Some(strays)) => {
                match strays.remove(&run) {
                    true if strays.is_empty() => self.bring_up(node),
                    true => {}
                    false => {
                        self.take_reading(
                            node,
                            run,
                            rota_core::internal::Reading { idle: Span::ZERO, ..reading },
                            turn,
                        );
                        self.end_run(node, run, finish, ago)
                    }
                }
                turn.orders.push((node.clone(), Order::Forget(run)));
            }
            (Report::Prepared { run, serial, port }, _) => {
                self.take_readiness(node, run, serial, port)
            }
            (Report::Supplied(reason), _) => {
                self.with_state(|state, _| state.try_again_on(node, Some(&tame(&reason))))
            }
            (Report::Conditions(conditions), _) => self.take_conditions(node, conditions),
            (Report::Hardware { hardware, anew }, _) => self.describe(node, hardware, anew, None),
            (Report::Readings(readings), _) => self.take_readings(node, readings, turn),
            (Report::Started(run), _) => self.note_start(node, run, turn),
        }
    }

    fn reconcile(
        &mut self,
        node: &Name,
        (hardware, boot): (Hardware, String),
        mut found: BTreeMap<RunId, Found>,
        turn: &mut Turn,
    ) {
        turn.orders.push((node.clone(), Order::Simulate(self.is_simulated(node))));
        let known = self.state.machine(node).and_then(|machine| machine.boot.clone());
        // After a reboot a run's files may not have reached the disk. One without an end record may
        // have started, so it ends here, and is never launched under that attempt.
        let vanished = match known.as_deref() {
            Some(known) if known == boot => None,
            Some(IMPORTED_BOOT) => Some(Finish::GivenUp { requeue: false }),
            _ => Some(Finish::Rebooted),
        };
        for run in self.state.jobs_on(node).iter().map(|job| job.run_id()) {
            match (found.remove(&run), vanished.clone()) {
                // Word that the lack is over may have been lost. Taken now, it lapses as the node comes up.
                (Some(Found::Ended(finish @ Finish::Declined(_), ago)), None) => {
                    self.end_run(node, run, finish, ago);
                    turn.orders.push((node.clone(), Order::Forget(run)));
                }
                (Some(Found::Alive), _) | (_, None) => turn.reassigned.push((node.clone(), run)),
                (remains, Some(vanished)) => {
                    let (finish, ago) = match remains {
                        // HUP, KILL and TERM: what a shutdown does to a job before it reaches the supervisor.
                        Some(Found::Ended(Finish::Exited(129 | 137 | 143), ago))
                            if vanished == Finish::Rebooted =>
                        {
                            (vanished, ago)
                        }
                        Some(Found::Ended(finish, ago)) => (finish, ago),
                        _ => (vanished, Span::ZERO),
                    };
                    self.end_run(node, run, finish, ago);
                    turn.orders.push((node.clone(), Order::Forget(run)));
                }
            }
        }
        // These were given up, or the state is from a backup. They may hold cards that count as free.
        let mut strays = BTreeSet::new();
        for (run, found) in found {
            let stop = Assignment {
                launch: Err("it is unknown to the server".into()),
                may_decline: false,
                stop: Some(ToSupervisor::Stop),
                limit: None,
                cards: Vec::new(),
                allotment: Default::default(),
            };
            let is_over = matches!(found, Found::Ended(..));
            strays.extend((!is_over).then_some(run));
            turn.orders.push((
                node.clone(),
                if is_over { Order::Forget(run) } else { Order::Run(run, stop.into()) },
            ));
        }
        self.describe(node, hardware, vanished.is_some(), Some(boot));
        match strays.len() {
            0 => self.bring_up(node),
            count => {
                warn!("stopping {} on {node} that the server does not know", counted(count, "run"));
                self.with_state(|state, _| state.node_clearing(node));
            }
        }
        if let Some(link) = self.links.get_mut(node) {
            link.strays = Some(strays);
            link.ends.inspect(|ends| info!("{node} is connected from {}", ends.node));
        }
    }

    fn bring_up(&mut self, node: &Name) {
        let boot = self.links.get(node).map(|link| link.boot.clone());
        self.with_state(|state, cx| state.node_up(cx.now, node, boot));
    }

    pub(super) fn end_run(&mut self, node: &Name, run: RunId, finish: Finish, ago: Span) {
        let at = Time(self.now.0.saturating_sub(ago.0));
        let finish = match finish {
            Finish::NotLaunched { code, why } => Finish::NotLaunched { code, why: tame(&why) },
            Finish::Declined(why) => Finish::Declined(tame(&why)),
            // The disk may have been full. The job can wait: nothing starts while it is.
            Finish::NodeFault(_)
                if *node == self.own_name
                    && (at <= self.space_since || self.store.space.check(0).is_err()) =>
            {
                Finish::Postponed
            }
            Finish::NodeFault(why) => Finish::NodeFault(tame(&why)),
            Finish::OutOfMemory { code, why } => Finish::OutOfMemory { code, why: tame(&why) },
            other => other,
        };
        let end = RunEnd { run, node: Some(node.clone()), at, finish };
        self.with_state(|state, cx| state.run_ended(cx, end));
    }
}

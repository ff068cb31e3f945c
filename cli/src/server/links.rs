//! The engine's side of each node's connection: squaring its runs with the server's when it comes,
//! and taking its reports. A node is believed about itself alone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::command::RunEnd;
use rota_core::hardware::{CardCondition, Hardware};
use rota_core::job::{EndFacts, Finish, Hindrance, Reading, RunId};
use rota_core::units::{Span, Time};
use rota_core::words::{Name, counted};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tracing::{info, warn};

use super::adoption::LeftToFinish;
use super::cards::tame;
use super::engine::{Engine, Turn};
use super::listener::{Ends, Role};
use crate::store::IMPORTED_BOOT;
use crate::wire::link::{Assignment, Found, Load, Order, Report};
use crate::wire::run::ToSupervisor;

const MAX_KILLED: usize = 8;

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
    pub left_to_finish: LeftToFinish,
    /// As it last reported them.
    pub conditions: BTreeMap<Name, CardCondition>,
}

impl Link {
    pub fn new(
        serial: u64,
        orders: UnboundedSender<Order>,
        boot: String,
        ends: Option<Ends>,
    ) -> Link {
        Link {
            serial,
            orders,
            boot,
            ends,
            strays: None,
            loads: BTreeMap::new(),
            left_to_finish: BTreeMap::new(),
            conditions: BTreeMap::new(),
        }
    }

    pub fn inspects_folders(&self) -> bool {
        self.strays.is_some() && self.ends.is_none_or(|ends| ends.version.0 >= 2)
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

    /// An error is the store's.
    pub(super) fn take_report(
        &mut self,
        node: &Name,
        link: u64,
        report: Report,
        turn: &mut Turn,
    ) -> Result<()> {
        let Some(link) = self.links.get_mut(node).filter(|present| present.serial == link) else {
            return Ok(());
        };
        match (report, &mut link.strays) {
            (Report::Here { hardware, runs, conditions }, None) => {
                let boot = link.boot.clone();
                self.reconcile(node, (hardware, boot), runs.into_iter().collect(), turn)?;
                self.take_conditions(node, conditions);
                self.inspect_waiting_on(node, turn);
            }
            (Report::Here { .. }, _) | (_, None) => {}
            (Report::Ended { run, finish, ago, reading, facts }, Some(strays)) => {
                if link.left_to_finish.remove(&run).is_some() {
                    let conditions = link.conditions.clone();
                    self.take_conditions(node, conditions);
                    self.note_leftover(node, run, Some(&finish))?;
                } else if !strays.remove(&run) {
                    self.take_reading(node, run, Reading { idle: Span::ZERO, ..reading }, turn);
                    self.end_run(node, run, (finish, facts), ago);
                } else if strays.is_empty() {
                    self.bring_up(node);
                }
                turn.orders.push((node.clone(), Order::Forget(run)));
            }
            (Report::Prepared { run, serial, port, hindrance }, _) => {
                let port =
                    port.map_err(|why| hindrance.map_or(Finish::Declined(why), Finish::PutOff));
                self.take_readiness(node, run, serial, port)
            }
            (Report::Inspected(is_there), _) => self.take_folders(node, &is_there),
            (Report::Supplied(reason), _) => {
                self.with_state(|state, _| state.try_again_on(node, Some(&tame(&reason))))
            }
            (Report::Conditions(conditions), _) => self.take_conditions(node, conditions),
            (Report::Hardware { hardware, anew }, _) => {
                self.describe(node, hardware, anew, None)?
            }
            (Report::Readings(readings), _) => self.take_readings(node, readings, turn),
            (Report::Started(run), _) => self.note_start(node, run, turn),
        }
        Ok(())
    }

    fn reconcile(
        &mut self,
        node: &Name,
        (hardware, boot): (Hardware, String),
        mut found: BTreeMap<RunId, Found>,
        turn: &mut Turn,
    ) -> Result<()> {
        turn.orders.push((node.clone(), Order::Simulate(self.is_simulated(node))));
        let known = self.state.machine(node).and_then(|machine| machine.boot.clone());
        let vanished = fate_of_missing_runs(known.as_deref(), &boot);
        for run in self.state.jobs_on(node).iter().map(|job| job.run_id()) {
            match (found.remove(&run), vanished.clone()) {
                // Word that the lack is over may have been lost. Taken now, it lapses as the node comes up.
                (
                    Some(Found::Ended(
                        finish @ (Finish::Declined(_) | Finish::PutOff(_)),
                        ago,
                        facts,
                    )),
                    None,
                ) => {
                    self.end_run(node, run, (finish, facts), ago);
                    turn.orders.push((node.clone(), Order::Forget(run)));
                }
                (Some(Found::Alive(_)), _) | (_, None) => turn.reassigned.push((node.clone(), run)),
                (remains, Some(vanished)) => {
                    let (end, ago) = match remains {
                        // HUP, KILL and TERM: what a shutdown does to a job before it reaches the supervisor.
                        Some(Found::Ended(Finish::Exited(129 | 137 | 143), ago, facts))
                            if vanished == Finish::Rebooted =>
                        {
                            ((vanished, facts), ago)
                        }
                        Some(Found::Ended(finish, ago, facts)) => ((finish, facts), ago),
                        _ => ((vanished, EndFacts::default()), Span::ZERO),
                    };
                    self.end_run(node, run, end, ago);
                    turn.orders.push((node.clone(), Order::Forget(run)));
                }
            }
        }
        self.describe(node, hardware, vanished.is_some(), Some(boot))?;
        // These were given up, or the state is from a backup. They may hold cards that count as free.
        let (mut strays, mut left_to_finish) = (BTreeSet::new(), LeftToFinish::new());
        for (run, found) in found {
            let is_spared = found != Found::Remains && self.began_after_backup(run);
            let is_adopted = is_spared && self.adopt_run(node, run, &found);
            let watch = |stop| {
                Order::Run(
                    run,
                    Box::new(Assignment {
                        launch: Err("it is unknown to the server".into()),
                        may_decline: false,
                        stop,
                        limit: None,
                        cards: Vec::new(),
                        allotment: Default::default(),
                        grace: self.state.config().scheduler.grace,
                    }),
                )
            };
            let order = match found {
                Found::Ended(finish, ago, facts) => {
                    if is_adopted {
                        self.end_run(node, run, (finish, facts), ago);
                    } else if is_spared {
                        self.note_leftover(node, run, Some(&finish))?;
                    }
                    Order::Forget(run)
                }
                _ if is_adopted => {
                    turn.reassigned.push((node.clone(), run));
                    continue;
                }
                Found::Alive(held) if is_spared => {
                    let order = watch(None);
                    left_to_finish.insert(run, held.map(|held| held.cards));
                    self.note_leftover(node, run, None)?;
                    order
                }
                _ => {
                    strays.insert(run);
                    watch(Some(ToSupervisor::Stop))
                }
            };
            turn.orders.push((node.clone(), order));
        }
        match strays.len() {
            0 => self.bring_up(node),
            count => {
                warn!("stopping {} on {node} that the server does not know", counted(count, "run"));
                self.with_state(|state, _| state.node_clearing(node));
            }
        }
        if let Some(link) = self.links.get_mut(node) {
            (link.strays, link.left_to_finish) = (Some(strays), left_to_finish);
            link.ends.inspect(|ends| info!("{node} is connected from {}", ends.node));
        }
        Ok(())
    }

    fn bring_up(&mut self, node: &Name) {
        let boot = self.links.get(node).map(|link| link.boot.clone());
        self.with_state(|state, cx| state.node_up(cx.now, node, boot));
    }

    pub(super) fn end_run(
        &mut self,
        node: &Name,
        run: RunId,
        (finish, mut facts): (Finish, EndFacts),
        ago: Span,
    ) {
        facts.killed = facts.killed.iter().take(MAX_KILLED).map(|name| tame(name)).collect();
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
            Finish::PutOff(Hindrance::Shortage(why)) => {
                Finish::PutOff(Hindrance::Shortage(tame(&why)))
            }
            Finish::PutOff(Hindrance::OtherFolder) => {
                self.folders.look_again_soon();
                finish
            }
            other => other,
        };
        let end = RunEnd { run, node: Some(node.clone()), at, finish, facts };
        self.with_state(|state, cx| state.run_ended(cx, end));
    }
}

/// How a run has ended of which a node has no record, or `None` if it cannot have started. After a
/// reboot a run's files may not have reached the disk, and someone may have deleted them.
fn fate_of_missing_runs(known_boot: Option<&str>, boot: &str) -> Option<Finish> {
    let unknown = Finish::GivenUp { requeue: false };
    let (mut known, mut present) = (known_boot.unwrap_or_default().lines(), boot.lines());
    if known_boot == Some(IMPORTED_BOOT) {
        Some(unknown)
    } else if known.next() != present.next() || known_boot.is_none() {
        Some(Finish::Rebooted)
    } else {
        known.zip(present).any(|(old, new)| old != new).then_some(unknown)
    }
}

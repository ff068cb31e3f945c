//! The thread that keeps the node's picture up to date, and tells the server what has changed.
//! Whatever can block is done here, with the node's lock not held.

use std::ffi::CString;
use std::sync::Weak;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rota_core::job::RunId;
use rota_core::units::Mib;
use rota_core::words::Name;
use rustix::process::{Pid, Signal};
use tokio::sync::oneshot;

use super::census::CensusTaker;
use super::{Memory, Node};
use crate::gpu::Sample;
use crate::gpu::prober::Prober;
use crate::sys::processes;
use crate::wire::link::Report;
use crate::wire::run::ToSupervisor;

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Glance,
    /// As a program that starts now would find the cards.
    Fresh,
    /// Also forget the cards that have gone for good.
    Anew,
}

pub enum Wish {
    Look(Depth, Box<dyn FnOnce() + Send>),
    Cap { pci: Name, cgroup: CString, size: Mib, done: oneshot::Sender<bool> },
}

pub fn watch(node: &Weak<Node>, wishes: &Receiver<Wish>, mut census_taker: CensusTaker) {
    let (mut prober, mut next_tick, mut addresses) =
        (Prober::default(), Instant::now() + TICK, Vec::new());
    loop {
        let first = wishes.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
        let Some(node) =
            node.upgrade().filter(|_| !matches!(first, Err(RecvTimeoutError::Disconnected)))
        else {
            return;
        };
        let (mut depth, mut waiting) = (None, Vec::new());
        for wish in first.into_iter().chain(wishes.try_iter()) {
            match wish {
                Wish::Look(wanted, done) => {
                    depth = depth.max(Some(wanted));
                    waiting.push(done);
                }
                Wish::Cap { pci, cgroup, size, done } => {
                    done.send(prober.cap(pci, cgroup, size)).unwrap_or(())
                }
            }
        }
        let is_tick = Instant::now() >= next_tick;
        if !is_tick && depth.is_none() {
            continue;
        }
        let (is_simulated, runs): (bool, Vec<RunId>) = {
            let memory = node.memory();
            (memory.is_simulated, memory.picture.meters.keys().copied().collect())
        };
        if is_tick && waiting.is_empty() && !is_simulated {
            prober.retry_silent();
        }
        let sample =
            if is_simulated { Sample::default() } else { prober.look(depth >= Some(Depth::Fresh)) };
        let found: Vec<Name> = sample.cards.iter().map(|card| card.info.pci.clone()).collect();
        let layout = (found != addresses || depth == Some(Depth::Anew)).then(|| prober.layout());
        addresses = found;
        let census = census_taker.take(&sample, is_tick && !runs.is_empty());

        let mut memory = node.memory();
        if let Some(layout) = layout {
            memory.picture.layout = layout;
        }
        for (run, why) in memory.picture.take(sample, census, &runs, !node.confiner.limits_memory) {
            memory.tell(run, ToSupervisor::OutOfMemory(why));
        }
        node.publish(&mut memory, depth == Some(Depth::Anew));
        drop(memory);
        waiting.into_iter().for_each(|done| done());
        if is_tick {
            next_tick = Instant::now() + TICK;
        }
    }
}

impl Node {
    /// Ends once a look that was begun after this call has been reported.
    pub async fn look(&self, depth: Depth) {
        let (done, looked) = oneshot::channel();
        let _ = self.wishes.send(Wish::Look(depth, Box::new(move || done.send(()).unwrap_or(()))));
        let _ = looked.await;
    }

    pub(super) async fn cap(&self, pci: Name, cgroup: CString, size: Mib) -> bool {
        let (done, capped) = oneshot::channel();
        let _ = self.wishes.send(Wish::Cap { pci, cgroup, size, done });
        capped.await.unwrap_or(false)
    }

    /// Reports what differs from the last report.
    pub(super) fn publish(&self, memory: &mut Memory, anew: bool) {
        let hardware = memory.picture.hardware(self.cpu_count, &self.confiner, memory.is_simulated);
        if anew || hardware != memory.told.hardware {
            memory.told.hardware = hardware.clone();
            memory.report(Report::Hardware { hardware, anew });
        }
        memory.publish_conditions();
        let readings = memory.picture.readings();
        if readings != memory.told.readings {
            memory.told.readings = readings.clone();
            memory.report(Report::Readings(readings));
        }
    }

    /// Only a process that this node has itself seen on a card is signalled.
    pub(super) fn evict(&self, pid: u32, by_force: bool) {
        let born = self.memory().picture.outsider(pid);
        let found = Pid::from_raw(pid.try_into().unwrap_or(0))
            .filter(|&pid| born.is_some() && processes::stat(pid).map(|stat| stat.born) == born);
        processes::send(found.as_slice(), if by_force { Signal::KILL } else { Signal::TERM });
    }
}

impl Memory {
    pub(super) fn publish_conditions(&mut self) {
        let conditions = self.picture.conditions();
        if conditions != self.told.conditions {
            self.told.conditions = conditions.clone();
            self.report(Report::Conditions(conditions));
        }
    }
}

//! A node carries out the server's orders on this machine, and decides nothing. The server has one
//! of its own, and `rota node` has one at the end of a connection.
//!
//! [`Node`] hands each order to one of its parts. No part sees the node: each has private fields,
//! and holds only the other parts that it may use.

mod confine;
mod containers;
mod copies;
mod cores;
mod environment;
pub mod errand;
mod folders;
pub mod keeper;
mod launcher;
mod linger;
pub mod logins;
mod meter;
mod needs;
mod node_snapshot;
mod occupancy;
mod process_scan;
mod pulls;
mod reporter;
mod run_table;
mod runner;
mod sampler;
mod service;
mod state;
mod survivors;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use confine::Confiner;
use containers::Containers;
use copies::Copies;
use folders::Folders;
pub use folders::{capture_path, runs_on_disk};
use launcher::Launcher;
use logins::Logins;
use needs::{NeedsChecker, Unmet};
use node_snapshot::NodeSnapshot;
use process_scan::ProcessScanner;
use rota_core::job::{Finish, PutOffReason, RunId};
use run_table::RunTable;
use runner::Runner;
use rustix::process::Signal;
pub use sampler::SampleMode;
use sampler::Sampler;
use state::{NodeState, SharedState};

use crate::instance::Instance;
use crate::sys::{clock, processes};
use crate::wire::link::{Assignment, Connection, Order, Report, Service};

/// Each try on a file that hangs keeps a card for a while, so there is a long pause between them.
const HANG_PAUSE: Duration = Duration::from_secs(60);
/// How long a start or a reload waits for the drivers. Cards that answer later appear then.
pub const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Node {
    folders: Folders,
    state: Arc<SharedState>,
    sampler: Sampler,
    needs: Arc<NeedsChecker>,
    copies: Arc<Copies>,
    containers: Arc<Containers>,
    logins: Logins,
    runner: Runner,
}

impl Node {
    /// Makes the node's folders, and takes a first sample of the cards.
    pub fn new(instance: &Instance, is_simulated: bool) -> std::io::Result<Arc<Node>> {
        let folders = Folders::open(instance.state())?;
        let runs = RunTable::new(survivors::find(&folders));
        let confiner = Arc::new(Confiner::set_up(&instance.home));
        let state = SharedState::new(runs, NodeSnapshot::new(confiner.clone(), is_simulated)?);
        let containers = Arc::new(Containers::new(&instance.state(), &folders)?);
        let sampler = Sampler::start(&state, ProcessScanner::new(&folders, containers.clone()))?;
        sampler.sample_blocking(DISCOVERY_TIMEOUT);
        state.lock().publish(false);
        let needs = NeedsChecker::new(state.clone());
        let copies = Copies::new(&instance.home, state.clone());
        let logins = Logins::start(&instance.home, &state, confiner.clone())?;
        let runner = Runner::new(Launcher {
            instance: instance.clone(),
            folders: folders.clone(),
            state: state.clone(),
            confiner,
            sampler: sampler.clone(),
            needs: needs.clone(),
            copies: copies.clone(),
            containers: containers.clone(),
        });
        Ok(Arc::new(Node { folders, state, sampler, needs, copies, containers, logins, runner }))
    }

    /// The first line differs after a reboot and for a node in another folder. The second differs
    /// once the files of the node's runs have been deleted.
    pub fn boot(&self) -> String {
        format!("{} {}", clock::Clock::new().boot_id, self.folders.identity())
    }

    /// Why the node sees no cards, or not all of them.
    pub fn note(&self) -> Option<String> {
        self.state.lock().reporter.hardware_note()
    }

    /// A simulated node leaves the drivers alone.
    pub fn set_simulated(&self, is_simulated: bool) {
        self.state.lock().snapshot.set_simulated(is_simulated);
    }

    /// Sends all reports to `sink` from now on, and returns the one that must go first.
    pub fn report_to(&self, sink: impl Fn(Report) + Send + 'static) -> Report {
        // A run that has ended meanwhile is only reported, and never assigned again.
        let containers = self.containers.clone();
        let _ = std::thread::Builder::new().spawn(move || containers.end_orphans());
        let mut state = self.state.lock();
        let runs = state.runs.list_for_new_connection(&self.folders);
        state.reporter.connect(Box::new(sink), runs)
    }

    /// Call this inside a runtime. [`Order::Serve`] is left to whoever has a connection.
    pub fn obey(self: &Arc<Node>, order: Order) {
        match order {
            Order::Run(run, assignment) => self.assign(run, *assignment),
            Order::Prepare { run, serial, needs, empty, unused_name } => {
                let node = self.clone();
                tokio::spawn(async move {
                    let port = node.needs.prepare(needs, empty, unused_name).await;
                    let hindrance = port.as_ref().err().and_then(Unmet::put_off_reason);
                    let port = port.map_err(|unmet| unmet.reason().unwrap_or_default().into());
                    node.state.report(Report::Prepared { run, serial, port, hindrance });
                });
            }
            Order::Inspect(folders) => drop(tokio::spawn(self.needs.clone().inspect(folders))),
            Order::Tell(run, message) => self.state.lock().runs.tell(run, message),
            Order::Forget(run) => {
                self.state.lock().runs.forget(run);
                self.folders.forget(run);
            }
            Order::Discover => self.sampler.request(SampleMode::Anew, || ()),
            Order::Simulate(is_simulated) => self.set_simulated(is_simulated),
            Order::CardRules { ignore, kill_outside_after } => {
                let mut state = self.state.lock();
                state.snapshot.set_rules(ignore, kill_outside_after);
                state.publish(false);
            }
            Order::Look => {
                if self.note_watcher() {
                    self.sampler.request(SampleMode::Tick, || ());
                }
            }
            Order::Evict { pid, by_force } => self.evict(pid, by_force),
            Order::Tidy(age) => {
                let folders = self.folders.clone();
                tokio::task::spawn_blocking(move || folders.remove_old_captures(age.into()));
            }
            Order::DenyLogins(cards) => self.logins.set(cards),
            Order::Dismiss => {
                self.logins.lift_now();
                self.state.lock().runs.stop_all()
            }
            Order::Serve { .. } | Order::Rename(_) => {}
        }
    }

    /// Notes that someone asks for the cards, and says whether their last sample is old.
    pub fn note_watcher(&self) -> bool {
        self.state.lock().snapshot.note_watcher()
    }

    /// Whether the drivers have yet to give their first answer.
    #[cfg_attr(test, allow(dead_code, reason = "the server has a simulated node in tests"))]
    pub fn is_discovering(&self) -> bool {
        self.state.lock().snapshot.is_discovering()
    }

    /// Ends once a sample that was begun after this call has been reported.
    #[cfg_attr(test, allow(dead_code, reason = "the server has a simulated node in tests"))]
    pub async fn look(&self, mode: SampleMode) {
        self.sampler.sample(mode).await;
    }

    pub async fn serve(self: Arc<Node>, service: Service, client: Connection) {
        // An error only means that the client has gone.
        let _ = service::serve(&self.folders, &self.copies, service, client).await;
    }

    pub fn has_live_runs(&self) -> bool {
        self.state.lock().runs.has_live()
    }

    fn assign(self: &Arc<Node>, run: RunId, mut assignment: Assignment) {
        let NodeState { runs, reporter, .. } = &mut *self.state.lock();
        let Some(orders) = runs.assign(run, &assignment, reporter) else { return };
        let node = self.clone();
        tokio::spawn(async move {
            let needs = assignment.launch.as_ref().ok().map(|(_, needs)| needs.clone());
            let mut record = node.runner.run_to_end(run, &mut assignment, orders).await;
            node.end_containers(run, &record.finish, assignment.grace.into()).await;
            if let Some((checkout, user)) = assignment.checkout.zip(needs.clone()) {
                node.copies.release(checkout, user).await;
            }
            let cards = node.state.lock().snapshot.cards_of(run);
            node.sampler.await_freed_memory(&cards, &node.state).await;
            if matches!(record.finish, Finish::Exited(1..)) && !cards.is_empty() {
                node.sampler.sample(SampleMode::AfterFailure).await;
                record.facts.cuda_fault = node.state.lock().snapshot.cuda_fault(&cards);
            }
            let finish = record.finish.clone();
            node.state.lock().end_run(run, record);
            if let Finish::PutOff(PutOffReason::Shortage(why)) = finish {
                let pause = if why == watchdog::HANGS { HANG_PAUSE } else { needs::RECHECK_PAUSE };
                node.needs.watch(needs, &why, pause);
            }
        });
    }

    /// The containers of a run that was stopped get its grace, unless it has had that already.
    async fn end_containers(&self, run: RunId, finish: &Finish, grace: Duration) {
        const KILLED: i32 = 128 + libc::SIGKILL;
        let grace = match finish {
            Finish::Stopped(Some(KILLED))
            | Finish::TimedOut(KILLED)
            | Finish::OutOfMemory { .. } => Duration::ZERO,
            Finish::Stopped(_) | Finish::TimedOut(_) => grace,
            _ => grace.min(containers::LEFTOVER_GRACE),
        };
        let containers = self.containers.clone();
        let _ = tokio::task::spawn_blocking(move || containers.end_of(run, grace)).await;
    }

    /// Only a process that this node has itself seen on a card is signalled.
    fn evict(&self, pid: u32, by_force: bool) {
        let seen = self.state.lock().snapshot.outsider_start(pid);
        if let Some(start_ticks) = seen
            && let Some(pid) = processes::pid(pid)
            && processes::stat(pid).is_some_and(|stat| stat.start_ticks == start_ticks)
        {
            processes::send(&[pid], if by_force { Signal::KILL } else { Signal::TERM });
        }
    }
}

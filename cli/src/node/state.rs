//! The parts that the node's tasks and its sampler share. They have one lock, so that reports go
//! out in the order of the changes that they describe.

use std::sync::{Arc, Mutex, MutexGuard};

use rota_core::job::RunId;
use tokio::sync::mpsc::UnboundedReceiver;

use super::node_snapshot::NodeSnapshot;
use super::reporter::Reporter;
use super::run_table::RunTable;
use crate::sys::locked;
use crate::wire::link::{Assignment, Report};
use crate::wire::run::{EndRecord, ToSupervisor};

pub struct SharedState(Mutex<NodeState>);

pub struct NodeState {
    pub runs: RunTable,
    pub snapshot: NodeSnapshot,
    pub reporter: Reporter,
}

impl SharedState {
    pub fn new(runs: RunTable, snapshot: NodeSnapshot) -> Arc<SharedState> {
        let state = NodeState { runs, snapshot, reporter: Reporter::default() };
        Arc::new(SharedState(Mutex::new(state)))
    }

    pub fn lock(&self) -> MutexGuard<'_, NodeState> {
        locked(&self.0)
    }

    pub fn report(&self, report: Report) {
        self.lock().reporter.send(report);
    }
}

impl NodeState {
    pub fn publish(&mut self, anew: bool) {
        self.reporter.publish(&self.snapshot, anew);
    }

    /// Returns the queue of the run's orders if the run is new, and so needs a task.
    pub fn assign(
        &mut self,
        run: RunId,
        job: &Assignment,
    ) -> Option<UnboundedReceiver<ToSupervisor>> {
        self.runs.assign(run, job, &self.reporter)
    }

    pub fn end_run(&mut self, run: RunId, record: EndRecord) {
        let mut reading = self.snapshot.remove_meter(run);
        reading.peak_mem = reading.peak_mem.max(record.peak_mem);
        // The server must know how the cards stand before it gives them again.
        self.reporter.publish_conditions(&self.snapshot);
        self.runs.end(run, record, reading, &self.reporter);
    }
}

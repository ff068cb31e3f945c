//! The parts that the node's tasks and its sampler share. They have one lock, so that reports go
//! out in the order of the changes that they describe.

use std::sync::{Arc, Mutex, MutexGuard};

use rota_core::job::RunId;

use super::node_snapshot::NodeSnapshot;
use super::reporter::Reporter;
use super::run_table::RunTable;
use crate::sys::locked;
use crate::wire::link::Report;
use crate::wire::run::EndRecord;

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

    pub fn end_run(&mut self, run: RunId, mut record: EndRecord) {
        let mut reading = self.snapshot.remove_meter(run);
        reading.peak_mem = reading.peak_mem.max(record.peak_mem);
        reading.consumed = record.consumed.take().or(reading.consumed);
        // The server must know how the cards stand before it gives them again.
        self.reporter.publish_conditions(&self.snapshot);
        self.runs.end(run, record, reading, &self.reporter);
    }
}

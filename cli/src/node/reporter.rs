//! The node's reports to the server. Only changes are sent, and a report that is lost with its
//! connection is made again on the next.

use std::collections::BTreeMap;

use rota_core::hardware::{CardCondition, Hardware};
use rota_core::job::RunId;
use rota_core::words::Name;

use super::node_snapshot::NodeSnapshot;
use crate::wire::link::{Found, Readings, Report};

/// The way to the server, and what was last sent there.
#[derive(Default)]
pub struct Reporter {
    sink: Option<Box<dyn Fn(Report) + Send>>,
    hardware: Hardware,
    conditions: BTreeMap<Name, CardCondition>,
    readings: Readings,
}

impl Reporter {
    /// Returns the new connection's first report.
    pub fn connect(
        &mut self,
        sink: Box<dyn Fn(Report) + Send>,
        runs: Vec<(RunId, Found)>,
    ) -> Report {
        self.sink = Some(sink);
        self.readings = Readings::default();
        Report::Here { hardware: self.hardware.clone(), runs, conditions: self.conditions.clone() }
    }

    pub fn send(&self, report: Report) {
        if let Some(sink) = &self.sink {
            sink(report);
        }
    }

    pub fn hardware_note(&self) -> Option<String> {
        self.hardware.note.clone()
    }

    /// Reports what has changed. With `anew`, the hardware is reported in any case.
    pub fn publish(&mut self, snapshot: &NodeSnapshot, anew: bool) {
        let hardware = snapshot.hardware();
        if anew || hardware != self.hardware {
            self.hardware = hardware.clone();
            self.send(Report::Hardware { hardware, anew });
        }
        self.publish_conditions(snapshot);
        let mut readings = snapshot.readings();
        if readings != self.readings {
            let earlier = std::mem::replace(&mut self.readings, readings.clone());
            // The steps may be many, and change far less often than the figures beside them.
            for (run, reading) in &mut readings.runs {
                let known = earlier.runs.iter().find(|(other, _)| other == run);
                if known.is_some_and(|(_, known)| known.consumed == reading.consumed) {
                    reading.consumed = None;
                }
            }
            self.send(Report::Readings(readings));
        }
    }

    pub fn publish_conditions(&mut self, snapshot: &NodeSnapshot) {
        let conditions = snapshot.conditions();
        if conditions != self.conditions {
            self.conditions = conditions.clone();
            self.send(Report::Conditions(conditions));
        }
    }
}

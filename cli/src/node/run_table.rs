//! The runs that the server has assigned to this node and has not yet told it to forget.

use std::collections::BTreeMap;

use rota_core::job::{Reading, RunId};
use rota_core::units::Span;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::folders::Folders;
use super::reporter::Reporter;
use super::survivors::{self, Survivor};
use crate::sys::{clock, socket};
use crate::wire::link::{Assignment, Found, Report};
use crate::wire::run::{EndRecord, ToSupervisor};

pub struct RunTable {
    assigned: BTreeMap<RunId, Entry>,
    /// The survivors that were found at start-up, each until its run is assigned again.
    survivors: BTreeMap<RunId, Survivor>,
}

struct Entry {
    orders: UnboundedSender<ToSupervisor>,
    end: Option<(EndRecord, Reading)>,
    /// An end is reported once on each connection. A run that did not start gives its id to the
    /// next try, which a second report would seem to end.
    is_end_reported: bool,
}

impl RunTable {
    pub fn new(survivors: BTreeMap<RunId, Survivor>) -> RunTable {
        RunTable { assigned: BTreeMap::new(), survivors }
    }

    /// A new run is entered, and the queue of its orders is returned. For a known run, the
    /// assignment's stop and limit are passed on, or its end is reported.
    pub fn assign(
        &mut self,
        run: RunId,
        job: &Assignment,
        reporter: &Reporter,
    ) -> Option<UnboundedReceiver<ToSupervisor>> {
        let Some(entry) = self.assigned.get_mut(&run) else {
            let (orders, queue) = unbounded_channel();
            self.assigned.insert(run, Entry { orders, end: None, is_end_reported: false });
            return Some(queue);
        };
        match &entry.end {
            Some(_) if entry.is_end_reported => {}
            Some((record, reading)) => {
                reporter.send(end_report(run, record, reading));
                entry.is_end_reported = true;
            }
            None => {
                let limit = job.limit.map(ToSupervisor::SetLimit);
                for order in job.stop.clone().into_iter().chain(limit) {
                    let _ = entry.orders.send(order);
                }
            }
        }
        None
    }

    pub fn end(&mut self, run: RunId, record: EndRecord, reading: Reading, reporter: &Reporter) {
        reporter.send(end_report(run, &record, &reading));
        if let Some(entry) = self.assigned.get_mut(&run) {
            entry.end = Some((record, reading));
            entry.is_end_reported = true;
        }
    }

    pub fn forget(&mut self, run: RunId) {
        self.assigned.remove(&run);
    }

    pub fn take_survivor(&mut self, run: RunId) -> Option<Survivor> {
        self.survivors.remove(&run)
    }

    pub fn tell(&self, run: RunId, order: ToSupervisor) {
        if let Some(entry) = self.assigned.get(&run) {
            let _ = entry.orders.send(order);
        }
    }

    pub fn stop_all(&self) {
        for entry in self.assigned.values() {
            let _ = entry.orders.send(ToSupervisor::Stop);
        }
    }

    pub fn has_live(&self) -> bool {
        self.assigned.values().any(|entry| entry.end.is_none())
    }

    /// Every run that is known here or has files. Each end may be reported again afterwards.
    pub fn list_for_new_connection(&mut self, folders: &Folders) -> Vec<(RunId, Found)> {
        for entry in self.assigned.values_mut() {
            entry.is_end_reported = false;
        }
        let mut known = folders.runs_on_disk();
        known.extend(self.assigned.keys().chain(self.survivors.keys()));
        if known.is_empty() {
            return Vec::new();
        }
        let mut holdings = survivors::holdings(folders);
        let describe = |run| {
            let files = folders.files(run);
            let entry = self.assigned.get(&run);
            let end = entry.map_or_else(|| files.read_end(), |entry| Some(entry.end.clone()?.0));
            let found = match end {
                Some(end) if end.was_interrupted => Found::Remains,
                // The end may be of an earlier boot, which only the wall clock spans.
                Some(end) => {
                    Found::Ended(end.finish, clock::wall_time() - end.wall_time, end.facts)
                }
                None if entry.is_some()
                    || self.survivors.contains_key(&run)
                    || socket::connect(&files.socket()).is_ok() =>
                {
                    Found::Alive(holdings.remove(&run))
                }
                None => Found::Remains,
            };
            (run, found)
        };
        known.into_iter().map(describe).collect()
    }
}

fn end_report(run: RunId, record: &EndRecord, reading: &Reading) -> Report {
    let ago = Span((clock::uptime_ms() - record.uptime_ms).max(0) as u64);
    let EndRecord { finish, facts, .. } = record.clone();
    Report::Ended { run, finish, ago, reading: reading.clone(), facts }
}

#[cfg(test)]
mod tests {
    use rota_core::job::{Finish, JobId};

    use super::*;

    #[test]
    fn an_end_is_reported_once_on_each_connection() {
        let state = tempfile::tempdir().unwrap();
        let folders = Folders::open(state.path().into()).unwrap();
        let connect = |table: &mut RunTable| {
            let (sender, reports) = std::sync::mpsc::channel();
            let mut reporter = Reporter::default();
            let runs = table.list_for_new_connection(&folders);
            reporter.connect(Box::new(move |report| sender.send(report).unwrap()), runs);
            (reporter, reports)
        };
        let run = RunId { job: JobId(1), attempt: 0 };
        let job = Assignment {
            launch: Err("the table launches nothing".into()),
            may_decline: false,
            stop: None,
            limit: None,
            cards: Vec::new(),
            allotment: Default::default(),
            grace: Span(0),
            checkout: None,
        };
        let mut table = RunTable::new(BTreeMap::new());

        let (reporter, reports) = connect(&mut table);
        assert!(table.assign(run, &job, &reporter).is_some());
        table.end(run, EndRecord::now(Finish::Exited(0)), Reading::default(), &reporter);
        assert!(table.assign(run, &job, &reporter).is_none());
        assert!(matches!(Vec::from_iter(reports.try_iter())[..], [Report::Ended { .. }]));

        let (reporter, reports) = connect(&mut table);
        assert!(table.assign(run, &job, &reporter).is_none());
        assert!(table.assign(run, &job, &reporter).is_none());
        assert!(matches!(Vec::from_iter(reports.try_iter())[..], [Report::Ended { .. }]));
    }
}

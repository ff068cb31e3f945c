//! Runs as the process table shows them, which holds even if someone has deleted their files.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use rota_core::job::{Finish, RunId};
use rota_core::units::Span;
use rota_core::words::Name;
use rustix::process::{Pid, Signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use super::folders::Folders;
use super::process_scan::supervisors;
use crate::sys::{self, processes};
use crate::wire::link::{Assignment, Held};
use crate::wire::run::{EndRecord, ToSupervisor};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A supervisor whose socket has been deleted. It still keeps the time limit and records the end.
pub struct Survivor {
    pid: Pid,
    start_ticks: u64,
    end_file: File,
}

/// Each survivor gets an end file again, so that its run can never be taken for a new one.
pub fn find(folders: &Folders) -> BTreeMap<RunId, Survivor> {
    let table = processes::Table::read();
    let found = supervisors(&table, folders).into_iter().filter_map(|(pid, run)| {
        let files = folders.files(run);
        if files.socket().exists() {
            return None;
        }
        let end_file = processes::reopen(pid, &files.end())?;
        let _ = File::create_new(files.end());
        Some((run, Survivor { pid, start_ticks: table.get(pid)?.start_ticks, end_file }))
    });
    found.collect()
}

/// What each live run holds, as far as its processes show that.
pub fn holdings(folders: &Folders) -> BTreeMap<RunId, Held> {
    let table = processes::Table::read();
    let found = supervisors(&table, folders).into_iter().filter_map(|(pid, run)| {
        let members = table.descendants(&[pid]);
        let lists: Vec<String> =
            members.iter().filter_map(|&pid| processes::variable(pid, "ROTA_GPU_UUIDS")).collect();
        let longest = lists.iter().max_by_key(|list| list.len())?;
        let start_ticks =
            members.iter().filter_map(|&pid| Some(table.get(pid)?.start_ticks)).min()?;
        let start_ms = start_ticks * 1000 / rustix::param::clock_ticks_per_second();
        let cards = longest.split_terminator(',').map(Name::from).collect();
        let age = Span((sys::clock::uptime_ms() as u64).saturating_sub(start_ms));
        Some((run, Held { cards, age }))
    });
    found.collect()
}

impl Survivor {
    /// Carries out the orders that the supervisor can no longer hear, until it has ended.
    pub async fn run_to_end(
        &self,
        job: &Assignment,
        orders: &mut UnboundedReceiver<ToSupervisor>,
    ) -> Option<EndRecord> {
        let mut order = job.stop.clone();
        let mut kill_at = None;
        let is_running =
            |stat: processes::Stat| stat.start_ticks == self.start_ticks && stat.is_alive;
        while processes::stat(self.pid).is_some_and(is_running) {
            let send = |signal| processes::send(&processes::descendants(&[self.pid]), signal);
            match order {
                _ if kill_at.is_some_and(|at| at <= Instant::now()) => send(Signal::KILL),
                Some(ToSupervisor::OutOfMemory(_)) => send(Signal::KILL),
                Some(ToSupervisor::Signal { signal, .. }) => {
                    if let Some(&command) = processes::descendants(&[self.pid]).first()
                        && let Some(signal) = Signal::from_named_raw(signal.0.into())
                    {
                        processes::send(&processes::listeners(command, signal), signal);
                    }
                }
                Some(order) if order.is_stop() && kill_at.is_none() => {
                    send(Signal::TERM);
                    kill_at = Some(Instant::now() + Duration::from(job.grace));
                }
                _ => {}
            }
            order = match timeout(POLL_INTERVAL, orders.recv()).await {
                Ok(None) => return None,
                next => next.ok().flatten(),
            };
        }
        let mut record = EndRecord::read(&self.end_file)?;
        if let (Finish::Exited(code), Some(_)) = (&record.finish, kill_at) {
            record.finish = Finish::Stopped(Some(*code));
        }
        Some(record)
    }
}

//! Runs as the process table shows them, which holds even if someone has deleted their files.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rota_core::job::{Finish, RunId};
use rota_core::units::Span;
use rota_core::words::Name;
use rustix::process::{Pid, Signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use super::census::supervisors;
use crate::sys::{self, processes};
use crate::wire::link::{Assignment, Held};
use crate::wire::run::{EndRecord, RunFiles, ToSupervisor};

const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// A supervisor whose socket has been deleted. It still keeps the time limit and records the end.
pub struct Survivor {
    pid: Pid,
    born: u64,
    end_file: File,
}

/// Each gets an end file again, so that its run can never be taken for a new one.
pub fn find(state: &Path) -> BTreeMap<RunId, Survivor> {
    let table = processes::Table::read();
    let found = supervisors(&table, &state.join("runs")).filter_map(|(pid, run)| {
        let files = RunFiles::new(state, run);
        if files.socket().exists() {
            return None;
        }
        let end_file = processes::reopen(pid, &files.0.with_added_extension("end"))?;
        let _ = File::create_new(files.end());
        Some((run, Survivor { pid, born: table.get(pid)?.born, end_file }))
    });
    found.collect()
}

/// What each live run holds, as far as its processes show that.
pub fn holdings(state: &Path) -> BTreeMap<RunId, Held> {
    let table = processes::Table::read();
    let found = supervisors(&table, &state.join("runs")).filter_map(|(pid, run)| {
        let members = table.descendants(&[pid]);
        let lists: Vec<String> =
            members.iter().filter_map(|&pid| processes::variable(pid, "ROTA_GPU_UUIDS")).collect();
        let longest = lists.iter().max_by_key(|list| list.len())?;
        let born = members.iter().filter_map(|&pid| Some(table.get(pid)?.born)).min()?;
        let born_ms = born * 1000 / rustix::param::clock_ticks_per_second();
        let cards = longest.split_terminator(',').map(Name::from).collect();
        Some((
            run,
            Held { cards, age: Span((sys::clock::uptime_ms() as u64).saturating_sub(born_ms)) },
        ))
    });
    found.collect()
}

impl Survivor {
    /// Carries out the orders that the supervisor can no longer hear, until it has ended.
    pub async fn see_through(
        &self,
        job: &Assignment,
        orders: &mut UnboundedReceiver<ToSupervisor>,
    ) -> Option<EndRecord> {
        let (mut order, mut kill_at) = (job.stop.clone(), None);
        while processes::stat(self.pid).is_some_and(|stat| stat.born == self.born && stat.is_alive)
        {
            let send = |signal| processes::send(&processes::descendants(&[self.pid]), signal);
            match order {
                _ if kill_at.is_some_and(|at| at <= Instant::now()) => send(Signal::KILL),
                Some(ToSupervisor::OutOfMemory(_)) => send(Signal::KILL),
                Some(ToSupervisor::Signal { signal, .. }) => {
                    let command = processes::descendants(&[self.pid]).first().copied();
                    if let Some((command, signal)) =
                        command.zip(Signal::from_named_raw(signal.0.into()))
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
            order = match timeout(LOOK_AGAIN, orders.recv()).await {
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

//! Whose each process is, and how much host memory each run has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rota_core::job::RunId;
use rota_core::units::Mib;
use rota_core::words::Name;
use rustix::process::Pid;

use crate::gpu::Sample;
use crate::supervisor::{self};
use crate::sys::{self, processes};
use crate::wire::run::RunFiles;

#[derive(Clone, Default)]
pub struct Census {
    /// The processes on the cards. One that is missing has ended, or is outside this container.
    pub residents: BTreeMap<u32, Resident>,
    /// The runs that were measured this time.
    pub memory: BTreeMap<RunId, Mib>,
}

#[derive(Clone)]
pub struct Resident {
    pub user: Name,
    pub name: String,
    /// Tells it from a later process with its id.
    pub born: u64,
    pub run: Option<RunId>,
}

pub struct CensusTaker {
    runs_folder: PathBuf,
    /// The user database may be on the network.
    users: BTreeMap<u32, Name>,
    next_weighing: Instant,
}

impl CensusTaker {
    pub fn new(state: &Path) -> CensusTaker {
        CensusTaker {
            runs_folder: state.join("runs"),
            users: BTreeMap::new(),
            next_weighing: Instant::now(),
        }
    }

    pub fn take(&mut self, sample: &Sample, with_memory: bool) -> Census {
        let on_cards: Vec<u32> = sample
            .cards
            .iter()
            .flat_map(|card| card.processes.iter().flatten())
            .map(|process| process.pid)
            .collect();
        let (mut census, began) = (Census::default(), Instant::now());
        let weighs = with_memory && began >= self.next_weighing;
        if on_cards.is_empty() && !weighs {
            return census;
        }
        let (table, mut owners) = (processes::Table::read(), BTreeMap::new());
        for (supervisor, run) in supervisors(&table, &self.runs_folder) {
            let members = table.descendants(&[supervisor]);
            if weighs {
                census.memory.insert(
                    run,
                    Mib(members.iter().map(|&pid| processes::own_memory_kib(pid)).sum::<u64>()
                        >> 10),
                );
            }
            owners.extend(members.into_iter().map(|pid| (pid.as_raw_pid() as u32, run)));
        }
        if weighs {
            // The kernel walks every page of a process for this, which must not become the node's work.
            self.next_weighing = began + 20 * began.elapsed();
        }
        for pid in on_cards {
            let found = Pid::from_raw(pid.try_into().unwrap_or(0)).and_then(|id| {
                Some((table.get(id).filter(|stat| stat.is_alive)?, processes::owner(id)?))
            });
            if let Some((stat, uid)) = found {
                let user =
                    self.users.entry(uid).or_insert_with(|| sys::user_name(uid).into()).clone();
                census.residents.insert(
                    pid,
                    Resident {
                        user,
                        name: stat.name.clone(),
                        born: stat.born,
                        run: owners.get(&pid).copied(),
                    },
                );
            }
        }
        census
    }
}

/// The supervisors of the runs in this folder. Anyone can take their name, so the user is checked
/// too.
pub fn supervisors(
    table: &processes::Table,
    runs_folder: &Path,
) -> impl Iterator<Item = (Pid, RunId)> + use<> {
    let found = table.named(supervisor::NAME).filter_map(|pid| {
        let stem = PathBuf::from(processes::arguments(pid).into_iter().nth(2)?);
        let is_ours =
            stem.parent() == Some(runs_folder) && processes::owner(pid) == Some(sys::own_uid());
        Some((pid, RunFiles::run_of(stem.file_name()?.to_str().filter(|_| is_ours)?)?))
    });
    found.collect::<Vec<_>>().into_iter()
}

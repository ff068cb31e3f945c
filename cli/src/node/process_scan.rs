//! A scan of `/proc`: whose each process on a card is, and how much host memory each run has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rota_core::job::RunId;
use rota_core::units::Mib;
use rota_core::words::Name;
use rustix::process::Pid;

use super::containers::{Containers, is_monitor};
use super::folders::Folders;
use crate::gpu::Sample;
use crate::supervisor;
use crate::sys::{self, processes};
use crate::wire::run::RunFiles;

#[derive(Default)]
pub struct ProcessScan {
    /// The processes on the cards. One that is missing has ended, or is outside this container.
    pub processes: BTreeMap<u32, ProcessInfo>,
    /// The host memory of the runs that were measured in this scan.
    pub memory: BTreeMap<RunId, Mib>,
}

pub struct ProcessInfo {
    pub user: Name,
    /// The kernel's name for the process, which is cut to 15 bytes.
    pub name: String,
    /// Tells the process from a later one with its id.
    pub start_ticks: u64,
    pub run: Option<RunId>,
}

impl ProcessInfo {
    pub fn is_named(&self, wanted: &str) -> bool {
        const MAX_NAME_BYTES: usize = 15;
        self.name == wanted || self.name.len() == MAX_NAME_BYTES && wanted.starts_with(&self.name)
    }
}

pub struct ProcessScanner {
    folders: Folders,
    containers: Arc<Containers>,
    /// A cache, since the user database may be on the network.
    users: BTreeMap<u32, Name>,
    next_measurement: Instant,
}

impl ProcessScanner {
    pub fn new(folders: &Folders, containers: Arc<Containers>) -> ProcessScanner {
        let folders = folders.clone();
        ProcessScanner {
            folders,
            containers,
            users: BTreeMap::new(),
            next_measurement: Instant::now(),
        }
    }

    pub fn scan(&mut self, sample: &Sample, with_memory: bool) -> ProcessScan {
        let on_cards = sample.cards.iter().flat_map(|card| card.processes.iter().flatten());
        let on_cards: Vec<Pid> = on_cards.filter_map(|one| processes::pid(one.pid)).collect();
        let mut scan = ProcessScan::default();
        let began = Instant::now();
        let measures = with_memory && began >= self.next_measurement;
        if on_cards.is_empty() && !measures {
            return scan;
        }
        let table = processes::Table::read();
        let mut runs = BTreeMap::new();
        for (run, members) in self.members(&table, &on_cards) {
            if measures {
                let kib: u64 = members.iter().map(|&pid| processes::own_memory_kib(pid)).sum();
                scan.memory.insert(run, Mib(kib >> 10));
            }
            runs.extend(members.into_iter().map(|pid| (pid.as_raw_pid(), run)));
        }
        if measures {
            // The kernel walks every page of a process for this, which must not become the node's work.
            self.next_measurement = began + 20 * began.elapsed();
        }
        for pid in on_cards {
            let Some(stat) = table.get_alive(pid) else { continue };
            let Some(uid) = processes::owner(pid) else { continue };
            let info = ProcessInfo {
                user: self.users.entry(uid).or_insert_with(|| sys::user_name(uid).into()).clone(),
                name: stat.name.clone(),
                start_ticks: stat.start_ticks,
                run: runs.get(&pid.as_raw_pid()).copied(),
            };
            scan.processes.insert(pid.as_raw_pid() as u32, info);
        }
        scan
    }

    /// The processes of each run that has a supervisor, with those of its containers.
    fn members(&self, table: &processes::Table, on_cards: &[Pid]) -> BTreeMap<RunId, Vec<Pid>> {
        let supervised = supervisors(table, &self.folders).into_iter();
        let mut members: BTreeMap<RunId, Vec<Pid>> =
            supervised.map(|(pid, run)| (run, table.descendants(&[pid]))).collect();
        if members.is_empty() {
            return members;
        }
        let monitors = table.pids().filter(|&pid| is_monitor(table, pid));
        let first = monitors.flat_map(|monitor| table.children(monitor));
        let mut candidates: Vec<Pid> = first.chain(on_cards.iter().copied()).collect();
        candidates.retain(|pid| !members.values().any(|known| known.contains(pid)));
        for member in self.containers.among(table, candidates.into_iter()) {
            if let Some(known) = members.get_mut(&member.run)
                && !known.contains(&member.pid)
            {
                known.push(member.pid);
                known.extend(table.descendants(&[member.pid]));
            }
        }
        members
    }
}

/// The supervisors of this node's runs. Anyone can take their name, so the user is checked too.
pub fn supervisors(table: &processes::Table, folders: &Folders) -> Vec<(Pid, RunId)> {
    let runs_folder = folders.runs();
    let found = table.named(supervisor::NAME).filter_map(|pid| {
        let stem = PathBuf::from(processes::arguments(pid).into_iter().nth(2)?);
        if stem.parent() != Some(&runs_folder) || processes::owner(pid) != Some(sys::own_uid()) {
            return None;
        }
        Some((pid, RunFiles::run_of(stem.file_name()?.to_str()?)?))
    });
    found.collect()
}

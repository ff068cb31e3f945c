//! Sending TERM to a job's processes without harming one that is saving its work.
//!
//! In `python train.py | tee log`, TERM would kill `tee` at once, and the first line that Python's
//! handler prints would kill Python. So a process without a handler is spared while it reads the
//! output of one that has a handler. On a terminal the command is spared too, since its end hangs
//! up on all the others.
//!
//! Any other reader, such as a launcher or the shell in `r=$(python train.py)`, gets its TERM, or
//! it would go on to its next command. The supervisor then reads the pipe in its place.
//!
//! PyTorch raises an exception in the trainer as soon as one of its data loader's workers is killed,
//! even in the middle of `torch.save`. So those are spared while a trainer with a handler lives.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid};

use crate::sys::pipes::{self, Pipe};
use crate::sys::processes::{self, has_in_mask};

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// How long a spared process has to pass on what it has read, and to end by itself.
const DRAIN: Duration = Duration::from_secs(1);

/// What is left to do of a termination.
pub struct Spared {
    processes: Vec<Pid>,
    /// The processes for whose sake they are spared.
    savers: Vec<Pid>,
    /// Our own ends of the savers' pipes, each with the job's processes that read it.
    held: Vec<(File, Vec<Pid>)>,
    /// An interactive shell ignores TERM, and ends when its terminal hangs up.
    shell: Option<Pid>,
    pub next_look: Instant,
}

/// `on_terminal` is the command, if it has a terminal.
pub fn terminate(on_terminal: Option<Pid>) -> Option<Spared> {
    let table = processes::Table::read();
    let all = table.descendants(&[getpid()]);
    let has = |pid: Pid, mask: &str, signal: i32| has_in_mask(&pid.to_string(), mask, signal);
    let is_shell =
        |pid: Pid| has(pid, "SigIgn:", libc::SIGTTOU) && has(pid, "SigIgn:", libc::SIGTSTP);
    let (mut handlers, mut plain): (Vec<Pid>, Vec<Pid>) = all.iter().partition(|&&pid| {
        has(pid, "SigCgt:", libc::SIGTERM) || has(pid, "SigIgn:", libc::SIGTERM)
    });
    let (mut savers, mut spared, mut needed) = (Vec::new(), Vec::new(), Vec::new());
    for &worker in &all {
        if let Some((trainer, helper)) = trainer_of(&table, worker)
            && handlers.contains(&trainer)
        {
            savers.push(trainer);
            spared.push(helper);
            spared.extend(table.descendants(&[helper]));
        }
    }
    handlers.retain(|pid| !spared.contains(pid));
    let ends: Vec<(Pid, u64, Pipe)> = (all.iter())
        .flat_map(|&pid| pipes::read_by(pid).map(move |(fd, pipe)| (pid, fd, pipe)))
        .collect();
    for &handler in handlers.iter().filter(|&&pid| !is_shell(pid)) {
        let (mut writers, mut readers, mut is_read) = (vec![handler], Vec::new(), false);
        while let Some(writer) = writers.pop() {
            let outputs = [Pipe::at(writer, 1), Pipe::at(writer, 2)];
            for &(reader, fd, pipe) in ends.iter().filter(|end| outputs.contains(&Some(end.2))) {
                is_read = true;
                needed.extend(Some(pipe).filter(|pipe| !needed.contains(pipe)));
                if fd == 0 && plain.contains(&reader) && !readers.contains(&reader) {
                    readers.push(reader);
                    writers.push(reader);
                }
            }
        }
        if is_read || on_terminal.is_some() {
            savers.push(handler);
            spared.extend(readers.into_iter().chain(on_terminal.filter(|pid| plain.contains(pid))));
        }
    }
    let hold = |pipe: Pipe| {
        let theirs = ends.iter().filter(|end| end.2 == pipe);
        let ours = theirs.clone().find_map(|&(reader, fd, _)| pipe.reopen(reader, fd))?;
        Some((ours, theirs.map(|end| end.0).collect()))
    };
    let held: Vec<(File, Vec<Pid>)> = needed.into_iter().filter_map(hold).collect();
    plain.retain(|pid| !spared.contains(pid));
    processes::send(&[plain, handlers].concat(), Signal::TERM);
    processes::send(&all, Signal::CONT);
    let shell = on_terminal.filter(|&command| is_shell(command));
    let rest = Spared { processes: spared, savers, held, shell, next_look: Instant::now() };
    (!rest.savers.is_empty() || shell.is_some()).then_some(rest)
}

/// For a worker of a data loader: the trainer, and its child that is the worker or has started it.
/// PyTorch has given its workers this name since version 2.5.
fn trainer_of(table: &processes::Table, worker: Pid) -> Option<(Pid, Pid)> {
    if table.get(worker)?.name != "pt_data_worker" {
        return None;
    }
    let parent = table.parent(worker)?;
    let is_fork_server = processes::arguments(parent)
        .iter()
        .any(|word| word.as_encoded_bytes().starts_with(b"from multiprocessing.forkserver"));
    Some(if is_fork_server { (table.parent(parent)?, parent) } else { (parent, worker) })
}

impl Spared {
    /// Call it at `next_look`. Says whether all is done.
    pub fn advance(&mut self) -> bool {
        let table = processes::Table::read();
        let mut alive = table.descendants(&[getpid()]);
        alive.retain(|&pid| table.get(pid).is_some_and(|stat| stat.is_alive));
        let is_forsaken = |(_, readers): &mut (File, Vec<Pid>)| {
            !readers.iter().any(|reader| alive.contains(reader))
        };
        for (mut pipe, _) in self.held.extract_if(.., is_forsaken) {
            let _ = std::thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()));
        }
        if self.savers.is_empty() {
            self.processes.retain(|pid| alive.contains(pid));
            processes::send(&self.processes, Signal::TERM);
            processes::send(self.shell.take_if(|pid| alive.contains(pid)).as_slice(), Signal::HUP);
            return true;
        }
        self.savers.retain(|pid| alive.contains(pid));
        self.next_look = Instant::now() + if self.savers.is_empty() { DRAIN } else { LOOK_AGAIN };
        false
    }
}

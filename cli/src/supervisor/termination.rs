//! Sending TERM to a job's processes without harming one that is saving its work.
//!
//! In `python train.py | tee log`, TERM would kill `tee` at once, and the first line that Python's
//! handler prints would kill Python. So a process without a handler gets its TERM later if it reads
//! the output of one that has a handler. So does a command on a terminal, since its end hangs up on
//! all the others.
//!
//! Any other reader, such as a driver script or the shell in `r=$(python train.py)`, gets its TERM, or
//! it would go on to its next command. The supervisor then reads the pipe in its place.
//!
//! PyTorch raises an exception in the trainer as soon as one of its data loader's workers is killed,
//! even in the middle of `torch.save`. So the workers' TERM waits for a trainer with a handler.
//! So does that of `uv run` and torchrun. Each would send the trainer a second TERM, and torchrun
//! would send one to the workers as well. So does that of a script in an image that is mounted from a
//! file, since Apptainer unmounts the image when the script ends.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid};

use crate::sys::pipes::{self, Pipe};
use crate::sys::processes::{self, has_in_mask};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a process whose TERM is deferred has to pass on what it has read, and to end by itself.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What is left to do of a termination.
pub struct Termination {
    /// The processes that have had no TERM yet.
    deferred: Vec<Pid>,
    /// The processes with a handler, whose end the deferred ones wait for.
    checkpointing: Vec<Pid>,
    held: Vec<HeldPipe>,
    /// An interactive shell ignores TERM, and ends when its terminal hangs up.
    shell: Option<Pid>,
    next_poll: Instant,
}

/// The supervisor's own end of a checkpointing process's pipe.
struct HeldPipe {
    end: File,
    readers: Vec<Pid>,
}

/// A pipe that one of the job's processes has open for reading.
struct ReadEnd {
    reader: Pid,
    fd: u64,
    pipe: Pipe,
}

/// `on_terminal` is the command, if it has a terminal.
pub fn terminate(on_terminal: Option<Pid>) -> Option<Termination> {
    let table = processes::Table::read();
    let (runtime, all): (Vec<Pid>, Vec<Pid>) =
        table.descendants(&[getpid()]).iter().partition(|&&pid| table.is_container_runtime(pid));
    let on_terminal = on_terminal.map(|command| table.command_in(command));
    let has = |pid: Pid, mask: &str, signal: i32| has_in_mask(&pid.to_string(), mask, signal);
    let is_shell =
        |pid: Pid| has(pid, "SigIgn:", libc::SIGTTOU) && has(pid, "SigIgn:", libc::SIGTSTP);
    let (mut handlers, mut plain): (Vec<Pid>, Vec<Pid>) = all.iter().partition(|&&pid| {
        has(pid, "SigCgt:", libc::SIGTERM) || has(pid, "SigIgn:", libc::SIGTERM)
    });
    let (mut checkpointing, mut deferred, mut needed) = (Vec::new(), Vec::new(), Vec::new());
    for &worker in &all {
        if let Some((trainer, helper)) = trainer_of(&table, worker)
            && handlers.contains(&trainer)
        {
            checkpointing.push(trainer);
            deferred.push(helper);
            deferred.extend(table.descendants(&[helper]));
        }
    }
    for &handler in &handlers {
        let is_launcher = |pid: &Pid| table.is_launcher(*pid) && !runtime.contains(pid);
        if let Some(launcher) = table.parent(handler).filter(is_launcher) {
            checkpointing.push(handler);
            deferred.push(launcher);
        }
    }
    let mounts = runtime.iter().filter(|&&pid| table.is_image_mount(pid));
    for command in mounts.filter_map(|&mount| Some(table.command_in(table.parent(mount)?))) {
        let mut saving = table.descendants(&[command]);
        saving.retain(|pid| handlers.contains(pid));
        if plain.contains(&command) && !saving.is_empty() {
            checkpointing.extend(saving);
            deferred.push(command);
        }
    }
    // A worker's forked child has its name, which makes the worker look like a trainer.
    checkpointing.retain(|pid| !deferred.contains(pid));
    handlers.retain(|pid| !deferred.contains(pid));
    let ends_of =
        |&reader| pipes::read_by(reader).map(move |(fd, pipe)| ReadEnd { reader, fd, pipe });
    let ends: Vec<ReadEnd> = all.iter().flat_map(ends_of).collect();
    for &handler in handlers.iter().filter(|&&pid| !is_shell(pid)) {
        let (mut writers, mut readers, mut is_read) = (vec![handler], Vec::new(), false);
        while let Some(writer) = writers.pop() {
            let outputs = [Pipe::at(writer, 1), Pipe::at(writer, 2)];
            for &ReadEnd { reader, fd, pipe } in &ends {
                if !outputs.contains(&Some(pipe)) {
                    continue;
                }
                is_read = true;
                if !needed.contains(&pipe) {
                    needed.push(pipe);
                }
                if fd == 0 && plain.contains(&reader) && !readers.contains(&reader) {
                    readers.push(reader);
                    writers.push(reader);
                }
            }
        }
        if is_read || on_terminal.is_some() {
            checkpointing.push(handler);
            deferred
                .extend(readers.into_iter().chain(on_terminal.filter(|pid| plain.contains(pid))));
        }
    }
    let hold = |pipe: Pipe| {
        let theirs = ends.iter().filter(|end| end.pipe == pipe);
        let end = theirs.clone().find_map(|end| pipe.reopen(end.reader, end.fd))?;
        Some(HeldPipe { end, readers: theirs.map(|end| end.reader).collect() })
    };
    let held = needed.into_iter().filter_map(hold).collect();
    plain.retain(|pid| !deferred.contains(pid));
    processes::send(&[plain, handlers].concat(), Signal::TERM);
    processes::send(&all, Signal::CONT);
    let shell = on_terminal.filter(|&command| is_shell(command));
    let rest = Termination { deferred, checkpointing, held, shell, next_poll: Instant::now() };
    (!rest.checkpointing.is_empty() || shell.is_some()).then_some(rest)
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

impl Termination {
    pub fn next_poll(&self) -> Instant {
        self.next_poll
    }

    /// Call this at `next_poll`. Says whether all is done.
    pub fn advance(&mut self) -> bool {
        let table = processes::Table::read();
        let mut alive = table.descendants(&[getpid()]);
        alive.retain(|&pid| table.get_alive(pid).is_some());
        let has_no_reader =
            |pipe: &mut HeldPipe| !pipe.readers.iter().any(|pid| alive.contains(pid));
        for HeldPipe { mut end, .. } in self.held.extract_if(.., has_no_reader) {
            let _ = std::thread::Builder::new().spawn(move || io::copy(&mut end, &mut io::sink()));
        }
        if self.checkpointing.is_empty() {
            self.deferred.retain(|pid| alive.contains(pid));
            processes::send(&self.deferred, Signal::TERM);
            processes::send(self.shell.take_if(|pid| alive.contains(pid)).as_slice(), Signal::HUP);
            return true;
        }
        self.checkpointing.retain(|pid| alive.contains(pid));
        self.next_poll = Instant::now()
            + if self.checkpointing.is_empty() { DRAIN_TIMEOUT } else { POLL_INTERVAL };
        false
    }
}

//! Sending TERM to a job's processes without cutting the pipes of one that is saving its work.
//!
//! In `python train.py | tee log`, TERM would kill `tee` at once, and the first line that Python's
//! handler prints would kill Python. So a process without a handler is spared while it reads the
//! output of one that has a handler. On a terminal the command is spared too, since its end hangs
//! up on all the others.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid};

use crate::sys::processes::{self, has_in_mask, pipe_at};

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// How long a spared process has to pass on what it has read, and to end by itself.
const DRAIN: Duration = Duration::from_secs(1);

/// What is left to do of a termination.
pub struct Spared {
    processes: Vec<Pid>,
    /// The processes for whose sake they are spared.
    savers: Vec<Pid>,
    /// An interactive shell ignores TERM, and ends when its terminal hangs up.
    shell: Option<Pid>,
    pub next_look: Instant,
}

/// `on_terminal` is the command, if it has a terminal.
pub fn terminate(on_terminal: Option<Pid>) -> Option<Spared> {
    let all = processes::descendants(&[getpid()]);
    let has = |pid: Pid, mask: &str, signal: i32| has_in_mask(&pid.to_string(), mask, signal);
    let is_shell =
        |pid: Pid| has(pid, "SigIgn:", libc::SIGTTOU) && has(pid, "SigIgn:", libc::SIGTSTP);
    let (handlers, mut plain): (Vec<Pid>, Vec<Pid>) = all.iter().partition(|&&pid| {
        has(pid, "SigCgt:", libc::SIGTERM) || has(pid, "SigIgn:", libc::SIGTERM)
    });
    let (mut savers, mut spared) = (Vec::new(), Vec::new());
    let inputs: Vec<(Pid, u64)> =
        plain.iter().filter_map(|&pid| Some((pid, pipe_at(pid, 0)?))).collect();
    for &handler in handlers.iter().filter(|&&pid| !is_shell(pid)) {
        let (mut writers, mut readers) = (vec![handler], Vec::new());
        while let Some(writer) = writers.pop() {
            let outputs = [pipe_at(writer, 1), pipe_at(writer, 2)];
            for &(reader, input) in &inputs {
                if outputs.contains(&Some(input)) && !readers.contains(&reader) {
                    readers.push(reader);
                    writers.push(reader);
                }
            }
        }
        if !readers.is_empty() || on_terminal.is_some() {
            savers.push(handler);
            spared.extend(readers.into_iter().chain(on_terminal.filter(|pid| plain.contains(pid))));
        }
    }
    plain.retain(|pid| !spared.contains(pid));
    processes::send(&[plain, handlers].concat(), Signal::TERM);
    processes::send(&all, Signal::CONT);
    let shell = on_terminal.filter(|&command| is_shell(command));
    let rest = Spared { processes: spared, savers, shell, next_look: Instant::now() };
    (!rest.processes.is_empty() || shell.is_some()).then_some(rest)
}

impl Spared {
    /// Call it at `next_look`. Says whether all is done.
    pub fn advance(&mut self) -> bool {
        let table = processes::Table::read();
        let mut alive = table.descendants(&[getpid()]);
        alive.retain(|&pid| table.get(pid).is_some_and(|stat| stat.is_alive));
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

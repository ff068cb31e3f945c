//! Finding a job's processes in `/proc`.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// Every process below these, whatever sessions they have made.
pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children: BTreeMap<i32, Vec<Pid>> = BTreeMap::new();
    for (pid, parent) in all().filter_map(|pid| Some((pid, parent_of(pid)?))) {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut next) = (Vec::new(), roots.to_vec());
    while let Some(pid) = next.pop() {
        let below = children.remove(&pid.as_raw_pid()).unwrap_or_default();
        found.extend(&below);
        next.extend(below);
    }
    found
}

/// The processes that were started with this `NAME=value` in their environment.
pub fn marked_with(variable: &str) -> Vec<Pid> {
    let is_marked = |pid: &Pid| {
        let environment =
            fs::read(format!("/proc/{}/environ", pid.as_raw_pid())).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
    };
    all().filter(is_marked).collect()
}

/// A process that has gone in the meantime is no error.
pub fn send(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        let _ = kill_process(pid, signal);
    }
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn parent_of(pid: Pid) -> Option<i32> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name before the fields may hold any byte, brackets included.
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    std::str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}

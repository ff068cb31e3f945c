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

pub fn in_session(session: i32) -> Vec<Pid> {
    all().filter(|&pid| stat_field(pid, 3) == Some(session)).collect()
}

/// The topmost processes, from this one down, that have a handler for the signal; or else itself.
pub fn listeners(top: Pid, signal: Signal) -> Vec<Pid> {
    let mut found: Vec<Pid> = [top].into_iter().chain(descendants(&[top])).collect();
    found.retain(|pid| has_in_mask(&pid.as_raw_pid().to_string(), "SigCgt:", signal.as_raw()));
    let below = descendants(&found);
    found.retain(|pid| !below.contains(pid));
    if found.is_empty() { vec![top] } else { found }
}

/// Whether one of the signal masks in a process's status has this signal.
pub fn has_in_mask(process: &str, mask: &str, signal: i32) -> bool {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let bits = String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix(mask)?.trim(), 16).ok());
    bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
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
    stat_field(pid, 1)
}

/// A number among the fields that follow the name.
fn stat_field(pid: Pid, nth: usize) -> Option<i32> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name may hold any byte, brackets included.
    let fields = std::str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(nth)?.parse().ok()
}

//! Finding a job's processes in `/proc`.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;

use rustix::process::{Pid, Signal, kill_process};

/// Every process, at about one moment.
pub struct Table(BTreeMap<i32, Stat>);

pub struct Stat {
    pub name: String,
    pub is_alive: bool,
    /// When the process started, in clock ticks since the boot.
    pub start_ticks: u64,
    /// The CPU time of the process and of the children that it has waited for.
    pub cpu_ticks: u64,
    pub parent: i32,
    session: i32,
}

impl Table {
    pub fn read() -> Table {
        Table(all().filter_map(|pid| Some((pid.as_raw_pid(), stat(pid)?))).collect())
    }

    pub fn get(&self, pid: Pid) -> Option<&Stat> {
        self.0.get(&pid.as_raw_pid())
    }

    pub fn get_alive(&self, pid: Pid) -> Option<&Stat> {
        self.get(pid).filter(|stat| stat.is_alive)
    }

    pub fn parent(&self, pid: Pid) -> Option<Pid> {
        Pid::from_raw(self.get(pid)?.parent)
    }

    /// Whether the process handles signals only to pass them on to its children. These are `uv run`,
    /// and torchrun, which names itself so from PyTorch 2.5 on, also within `accelerate launch`.
    pub fn is_launcher(&self, pid: Pid) -> bool {
        self.get(pid).is_some_and(|stat| ["uv", "pt_elastic"].contains(&&*stat.name))
            || self.is_apptainer(pid)
    }

    /// Whether this is the process that Apptainer keeps above a container, and that ends with it.
    fn is_apptainer(&self, pid: Pid) -> bool {
        self.get(pid).is_some_and(|stat| stat.name.starts_with("starter"))
            && read(pid, "cmdline").starts_with(b"Apptainer runtime parent")
            && self.children(pid).next().is_some()
    }

    /// Whether the process serves a container's files, which vanish when it ends.
    pub fn is_image_mount(&self, pid: Pid) -> bool {
        const NAMES: [&str; 4] = ["squashfuse_ll", "squashfuse", "fuse-overlayfs", "fuse2fs"];
        self.get(pid).is_some_and(|stat| NAMES.contains(&&*stat.name))
            && self.parent(pid).is_some_and(|parent| self.is_apptainer(parent))
    }

    /// Whether the process is one of Apptainer's own. A signal for the job leaves those out: they
    /// would pass it on a second time, or take the container's files away.
    pub fn is_container_runtime(&self, pid: Pid) -> bool {
        self.is_apptainer(pid) || self.is_image_mount(pid)
    }

    /// The command that Apptainer runs, if this is Apptainer, and otherwise the process itself. On a
    /// terminal, Apptainer passes on no signal.
    pub fn command_in(&self, pid: Pid) -> Pid {
        if !self.is_apptainer(pid) {
            return pid;
        }
        self.children(pid).find(|&child| !self.is_image_mount(child)).unwrap_or(pid)
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        self.matching(move |stat| stat.parent == parent.as_raw_pid())
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.matching(|_| true)
    }

    pub fn named(&self, name: &CStr) -> impl Iterator<Item = Pid> {
        self.matching(move |stat| stat.name.as_bytes() == name.to_bytes())
    }

    /// Every process below these, whatever sessions they have made.
    pub fn descendants(&self, roots: &[Pid]) -> Vec<Pid> {
        let (mut found, mut next) = (Vec::new(), roots.to_vec());
        // The table is not read at one instant, so an id that was used again could make a cycle.
        while found.len() <= self.0.len()
            && let Some(parent) = next.pop()
        {
            let before = found.len();
            found.extend(self.matching(|stat| stat.parent == parent.as_raw_pid()));
            next.extend(&found[before..]);
        }
        found
    }

    fn matching(&self, wanted: impl Fn(&Stat) -> bool) -> impl Iterator<Item = Pid> {
        self.0
            .iter()
            .filter(move |(_, stat)| wanted(stat))
            .filter_map(|(&pid, _)| Pid::from_raw(pid))
    }
}

/// `None` for a number that no process can have.
pub fn pid(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    Table::read().descendants(roots)
}

/// The real user. The owner of its folder would be root for a process that hides its memory.
pub fn owner(pid: Pid) -> Option<u32> {
    figure(&read(pid, "status"), "Uid:")?.try_into().ok()
}

pub fn arguments(pid: Pid) -> Vec<OsString> {
    read(pid, "cmdline")
        .split(|&byte| byte == 0)
        .map(|word| OsString::from_vec(word.into()))
        .collect()
}

/// The memory that the kernel could not simply drop, with shared pages divided among the sharers.
pub fn own_memory_kib(pid: Pid) -> u64 {
    let sum = |file, keys: [&str; 2]| {
        let text = read(pid, file);
        keys.iter().map(|key| figure(&text, key)).sum::<Option<u64>>()
    };
    sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
        .or_else(|| sum("status", ["RssAnon:", "RssShmem:"]))
        .unwrap_or(0)
}

/// How much the process has read and written, be it files, pipes or terminals.
pub fn io_bytes(pid: Pid) -> u64 {
    let text = read(pid, "io");
    ["rchar:", "wchar:"].iter().filter_map(|key| figure(&text, key)).sum()
}

fn read(pid: Pid, file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap_or_default()
}

fn figure(text: &[u8], key: &str) -> Option<u64> {
    String::from_utf8_lossy(text)
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The processes that were started with this `NAME=value` in their environment.
pub fn marked_with(variable: &str) -> Vec<Pid> {
    let is_marked = |pid: &Pid| {
        read(*pid, "environ").split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
    };
    all().filter(is_marked).collect()
}

/// A variable's value when the process started.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    let environment = read(pid, "environ");
    let mut entries = environment.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Opens a file that the process has open, even if it has been deleted.
pub fn reopen(pid: Pid, path: &std::path::Path) -> Option<fs::File> {
    let name = format!("/{}", path.file_name()?.display());
    let is_it = |target: std::path::PathBuf| {
        target.to_string_lossy().trim_end_matches(" (deleted)").ends_with(&name)
    };
    let mut fds = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|fd| fd.path());
    fs::File::open(fds.find(|fd| fd.read_link().is_ok_and(is_it))?).ok()
}

pub fn in_session(session: i32) -> Vec<Pid> {
    Table::read().matching(|stat| stat.session == session).collect()
}

/// The topmost processes, from this one down, that handle the signal. A launcher does not count,
/// since it would pass the signal on to a program that may die of it.
pub fn listeners(top: Pid, signal: Signal) -> Vec<Pid> {
    let table = Table::read();
    let mut found = [vec![top], table.descendants(&[top])].concat();
    found.retain(|&pid| {
        !table.is_launcher(pid) && !table.is_image_mount(pid) && handles(pid, signal)
    });
    let below = table.descendants(&found);
    found.retain(|pid| !below.contains(pid));
    found
}

/// A process that blocks a signal reads it from a `signalfd` or in another thread. One that blocks
/// even SEGV is only in the middle of starting a child.
fn handles(pid: Pid, signal: Signal) -> bool {
    let status = read(pid, "status");
    let blocks = |signal| is_in_mask(&status, "SigBlk:", signal);
    is_in_mask(&status, "SigCgt:", signal.as_raw())
        || blocks(signal.as_raw()) && !blocks(libc::SIGSEGV)
}

/// Whether one of the signal masks in a process's status has this signal.
pub fn has_in_mask(process: &str, mask: &str, signal: i32) -> bool {
    is_in_mask(&fs::read(format!("/proc/{process}/status")).unwrap_or_default(), mask, signal)
}

fn is_in_mask(status: &[u8], mask: &str, signal: i32) -> bool {
    let bits = String::from_utf8_lossy(status)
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
    super::entries("/proc")
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let bytes = read(pid, "stat");
    let text = String::from_utf8_lossy(&bytes);
    // The name may hold any byte, brackets included.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().take(20).collect();
    Some(Stat {
        name: name.into(),
        // A process whose first thread has ended shows as a zombie too.
        is_alive: *fields.first()? != "Z" || *fields.get(17)? != "1",
        start_ticks: fields.get(19)?.parse().ok()?,
        cpu_ticks: fields[11..15].iter().filter_map(|ticks| ticks.parse::<u64>().ok()).sum(),
        parent: fields[1].parse().ok()?,
        session: fields[3].parse().ok()?,
    })
}

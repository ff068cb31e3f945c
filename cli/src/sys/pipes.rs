//! Which pipes a process has open, and whether it waits on one, as `/proc` tells.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags};
use rustix::process::Pid;

/// Of the descriptors in one `select` or `poll`, only so many are looked at.
const MAX_WATCHED: u64 = 1024;

/// A pipe, named or not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pipe {
    device: (u32, u32),
    inode: u64,
}

impl Pipe {
    pub fn of(fd: impl AsFd) -> Option<Pipe> {
        Pipe::find(fd, "")
    }

    pub fn at(pid: Pid, fd: u64) -> Option<Pipe> {
        Pipe::find(CWD, &format!("/proc/{pid}/fd/{fd}"))
    }

    /// Asks no file server, which could hang.
    fn find(base: impl AsFd, path: &str) -> Option<Pipe> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found =
            rustix::fs::statx(base, path, flags, StatxFlags::TYPE | StatxFlags::INO).ok()?;
        let device = (found.stx_dev_major, found.stx_dev_minor);
        FileType::from_raw_mode(found.stx_mode.into())
            .is_fifo()
            .then_some(Pipe { device, inode: found.stx_ino })
    }

    /// Another reading end, if the process still has this pipe at that descriptor.
    pub fn reopen(self, pid: Pid, fd: u64) -> Option<File> {
        let open = |path: String, flags: OFlags| {
            rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()).ok()
        };
        // The process may have put something else there, which root must not open.
        let place = open(format!("/proc/{pid}/fd/{fd}"), OFlags::PATH)
            .filter(|place| Pipe::of(place) == Some(self))?;
        let end = open(format!("/proc/self/fd/{}", place.as_raw_fd()), OFlags::NONBLOCK)?;
        rustix::fs::fcntl_setfl(&end, OFlags::empty()).ok().map(|()| end.into())
    }

    /// Whether any of the process's threads sleeps until this pipe has something to read.
    pub fn is_awaited_by(self, pid: Pid) -> bool {
        super::entries(format!("/proc/{pid}/task"))
            .filter_map(|thread| fs::read_to_string(thread.path().join("syscall")).ok())
            .flat_map(|call| awaited(pid, &call).unwrap_or_default())
            .any(|fd| Pipe::at(pid, fd) == Some(self))
    }
}

/// The pipes that a process has open for reading, each after its descriptor.
pub fn read_by(pid: Pid) -> impl Iterator<Item = (u64, Pipe)> {
    let fds = super::entries(format!("/proc/{pid}/fd"));
    // The link's own mode says how the file was opened.
    fds.filter(|fd| fd.metadata().is_ok_and(|link| link.mode() & libc::S_IRUSR != 0))
        .filter_map(|fd| fd.file_name().to_str()?.parse().ok())
        .filter_map(move |fd| Some((fd, Pipe::at(pid, fd)?)))
}

/// The descriptors that a system call waits to read, given its line in `/proc`.
fn awaited(pid: Pid, call: &str) -> Option<Vec<u64>> {
    let mut words = call.split(' ');
    let number: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (first, second) = (argument()?, argument()?);
    let memory = |address: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    };
    // Newer processors have only the calls that take a signal mask.
    let number = match number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => libc::SYS_pselect6,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => libc::SYS_ppoll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => libc::SYS_epoll_pwait,
        other => other,
    };
    Some(match number {
        libc::SYS_read | libc::SYS_readv | libc::SYS_splice => vec![first],
        libc::SYS_pselect6 => {
            let count = first.min(MAX_WATCHED);
            let set = memory(second, count.div_ceil(8))?;
            (0..count).filter(|fd| set[*fd as usize / 8] >> (fd % 8) & 1 == 1).collect()
        }
        libc::SYS_ppoll => {
            let list = memory(first, second.min(MAX_WATCHED) * 8)?;
            // Each `pollfd` begins with its descriptor.
            let fds = list.as_chunks::<4>().0.iter().step_by(2);
            fds.map(|&fd| u32::from_ne_bytes(fd).into()).collect()
        }
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => {
            let watched = fs::read_to_string(format!("/proc/{pid}/fdinfo/{first}")).ok()?;
            let fd =
                |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
            watched.lines().filter_map(fd).collect()
        }
        _ => Vec::new(),
    })
}

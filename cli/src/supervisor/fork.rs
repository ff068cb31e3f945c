//! A child that is born in its cgroup. To move one there, Linux can wait tens of milliseconds.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions, waitpid};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Returns once the child has executed a program. The inner error is that of `execute`.
///
/// # Safety
///
/// The child has only the calling thread, so `execute` must not lock, allocate or panic.
pub unsafe fn start(
    cgroup: Option<&File>,
    execute: impl FnOnce() -> io::Result<Infallible>,
) -> io::Result<io::Result<Pid>> {
    let (mut failure, mut report) = io::pipe()?;
    let inside = cgroup.and_then(|folder| {
        let mut arguments = [0u64; 11];
        arguments[0] = CLONE_INTO_CGROUP;
        arguments[4] = libc::SIGCHLD as u64;
        arguments[10] = folder.as_raw_fd() as u64;
        // SAFETY: these are `clone_args` with flags, exit_signal and cgroup set, which makes it a
        // fork. The child goes on below, where it only makes system calls.
        let id = unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) };
        (id >= 0).then_some(id as libc::pid_t)
    });
    // Linux before 5.7 refuses that, and so do many containers.
    // SAFETY: as above.
    let id = inside.unwrap_or_else(|| unsafe { libc::fork() });
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(id) else {
        let entered = if inside.is_some() { Ok(()) } else { cgroup.map_or(Ok(()), enter) };
        // The sign tells the parent which of the two steps failed.
        let (sign, error) = match entered.map(|()| execute()) {
            Ok(Err(error)) => (1, error),
            Err(error) => (-1, error),
        };
        let _ = report.write(&(sign * error.raw_os_error().unwrap_or(libc::EINVAL)).to_ne_bytes());
        signal_hook::low_level::exit(1)
    };
    drop(report);
    let mut code = [0; 4];
    if failure.read_exact(&mut code).is_err() {
        return Ok(Ok(child));
    }
    let _ = waitpid(Some(child), WaitOptions::empty());
    let code = i32::from_ne_bytes(code);
    let error = io::Error::from_raw_os_error(code.abs());
    if code < 0 { Err(error) } else { Ok(Err(error)) }
}

fn enter(cgroup: &File) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let members = rustix::fs::openat(cgroup, c"cgroup.procs", flags, Mode::empty())?;
    Ok(rustix::io::write(members, b"0").map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_linux_refuses_the_birth_the_child_moves_itself_and_tells_its_error() {
        let folder = tempfile::tempdir().unwrap();
        let error = || {
            let cgroup = File::open(folder.path()).unwrap();
            // SAFETY: it only makes a number into an error.
            let child = unsafe { start(Some(&cgroup), || Err(rustix::io::Errno::PERM.into())) };
            child.map(|run| run.unwrap_err().raw_os_error()).map_err(|error| error.raw_os_error())
        };
        assert_eq!(error(), Err(Some(libc::ENOENT)));
        std::fs::write(folder.path().join("cgroup.procs"), "").unwrap();
        assert_eq!(error(), Ok(Some(libc::EPERM)));
        assert_eq!(std::fs::read(folder.path().join("cgroup.procs")).unwrap(), b"0");
    }
}

//! Both ends of a terminal: the user's, and the one that a job is given.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{self, OptionalActions, Termios, Winsize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Size {
    pub fn of(fd: impl AsFd) -> Option<Size> {
        let size = termios::tcgetwinsize(fd).ok().filter(|size| size.ws_col > 0)?;
        Some(Size { rows: size.ws_row, columns: size.ws_col })
    }

    /// The size of the user's terminal, or a classic one.
    pub fn current() -> Size {
        Size::of(io::stdin()).or(Size::of(io::stdout())).unwrap_or(Size { rows: 24, columns: 80 })
    }

    pub fn apply(self, fd: impl AsFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(termios::tcsetwinsize(fd, size)?)
    }
}

/// A new pseudo-terminal: our end, and the job's.
pub fn open_pty(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    size.apply(&ours)?;
    Ok((ours, theirs))
}

/// While this value lives, every key goes to the job unread.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Option<RawMode> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(RawMode(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

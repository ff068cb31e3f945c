//! A process's standard input, as a client feeds it.
//!
//! Piped input ends only when its client says so. If the client is lost, the pipe stays open, since
//! the process would take a closed one for the end of its data.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::process::getpid;

use crate::sys::{locked, pipes::Pipe, processes};
use crate::wire::run::ToSupervisor;

/// The supervisor's end of the pipe or terminal, which any thread may feed.
#[derive(Clone)]
pub struct Input(Arc<Shared>);

#[derive(Default)]
struct Shared {
    file: Mutex<Option<Arc<File>>>,
    is_terminal: bool,
    received: AtomicU64,
    /// Some bytes were lost on the way, so no later one is passed on.
    has_gap: AtomicBool,
    turn: Mutex<()>,
}

impl Input {
    pub fn new(file: File, is_terminal: bool) -> Input {
        let file = Mutex::new(Some(file.into()));
        Input(Arc::new(Shared { file, is_terminal, ..Shared::default() }))
    }

    /// Keeps a new connection's bytes behind those that are left in an old one.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        locked(&self.0.turn)
    }

    /// Applies a message about input, and gives back any other. It blocks while the process does
    /// not read.
    pub fn apply(&self, message: ToSupervisor) -> Option<ToSupervisor> {
        const END_OF_FILE_KEY: &[u8] = b"\x04";
        match message {
            ToSupervisor::Input(bytes) => self.write(&bytes),
            ToSupervisor::InputAt { offset, bytes } => match self.received().checked_sub(offset) {
                Some(known) => self.write(bytes.get(known as usize..).unwrap_or_default()),
                None => self.0.has_gap.store(true, Ordering::Relaxed),
            },
            ToSupervisor::InputEnd if self.has_gap() => {}
            ToSupervisor::InputEnd if self.0.is_terminal => self.write_uncounted(END_OF_FILE_KEY),
            ToSupervisor::InputEnd => self.close(),
            ToSupervisor::Resize(size) => drop(self.file().map(|file| size.apply(&*file))),
            other => return Some(other),
        }
        None
    }

    pub fn received(&self) -> u64 {
        self.0.received.load(Ordering::Relaxed)
    }

    pub fn has_gap(&self) -> bool {
        self.0.has_gap.load(Ordering::Relaxed)
    }

    /// Whether the input is a pipe that has not been ended.
    pub fn is_open_pipe(&self) -> bool {
        !self.0.is_terminal && self.file().is_some()
    }

    /// Whether the job has read all that it was given, or waits for its first bytes.
    pub fn is_starved(&self) -> bool {
        let Some(pipe) = self.file().filter(|pipe| rustix::io::ioctl_fionread(&**pipe) == Ok(0))
        else {
            return false;
        };
        let mut all = processes::descendants(&[getpid()]).into_iter();
        self.received() > 0
            || Pipe::of(&*pipe).is_some_and(|pipe| all.any(|pid| pipe.is_awaited_by(pid)))
    }

    pub fn close(&self) {
        *locked(&self.0.file) = None;
    }

    fn write(&self, bytes: &[u8]) {
        if !self.has_gap() {
            self.0.received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            self.write_uncounted(bytes);
        }
    }

    /// A process that has closed its input simply gets no more.
    fn write_uncounted(&self, bytes: &[u8]) {
        if let Some(file) = self.file() {
            let _ = (&*file).write_all(bytes);
        }
    }

    fn file(&self) -> Option<Arc<File>> {
        locked(&self.0.file).clone()
    }
}

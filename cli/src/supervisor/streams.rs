//! The pipes or the terminal between a supervisor and a process that someone is attached to.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::input::Input;
use super::spawn::{ChildStreams, Identity};
use crate::sys::terminal::{Size, open_pty};
use crate::wire::run::Stream;

pub const CHUNK: usize = 64 << 10;

/// What is still read after the process has ended. Pipes hold less; one that something else
/// keeps filling must not hold up the end.
const CHUNKS_AFTER_END: usize = 64;

/// Our ends of a process's output.
pub struct Outputs(Vec<(Stream, File)>);

/// A thread that copies output.
pub struct Pump {
    running: io::PipeWriter,
    thread: JoinHandle<()>,
}

pub fn connect(
    terminal: Option<Size>,
    identity: &Identity,
) -> io::Result<(ChildStreams, Input, Outputs)> {
    let (fds, input, outputs): ([OwnedFd; 3], OwnedFd, Vec<(Stream, OwnedFd)>) = match terminal {
        Some(size) => {
            let (ours, theirs) = open_pty(size)?;
            let fds = [theirs.try_clone()?, theirs.try_clone()?, theirs];
            (fds, ours.try_clone()?, vec![(Stream::Out, ours)])
        }
        None => {
            let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
            let outputs = vec![(Stream::Out, output.0.into()), (Stream::Err, errors.0.into())];
            ([input.0.into(), output.1.into(), errors.1.into()], input.1.into(), outputs)
        }
    };
    // Opening /dev/stdout or /dev/tty takes the right to the pipe or terminal behind it.
    for fd in &fds {
        identity.give(fd)?;
    }
    let is_terminal = terminal.is_some();
    let input = Input::new(input.into(), is_terminal);
    let outputs = Outputs(outputs.into_iter().map(|(stream, fd)| (stream, fd.into())).collect());
    Ok((ChildStreams { fds, is_terminal }, input, outputs))
}

impl Outputs {
    /// Hands all output to `sink`, whose slowness slows the process.
    pub fn pump(self, sink: impl FnMut(Stream, &[u8]) + Send + 'static) -> io::Result<Pump> {
        let (ended, running) = io::pipe()?;
        Ok(Pump { running, thread: thread::Builder::new().spawn(move || self.copy(&ended, sink))? })
    }

    fn copy(mut self, ended: &io::PipeReader, mut sink: impl FnMut(Stream, &[u8])) {
        let mut buffer = vec![0; CHUNK];
        let mut chunks_left: Option<usize> = None;
        while !self.0.is_empty() && chunks_left != Some(0) {
            let mut fds: Vec<PollFd> =
                self.0.iter().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
            if chunks_left.is_none() {
                fds.push(PollFd::new(ended, PollFlags::IN));
            }
            match poll(&mut fds, chunks_left.map(|_| &Timespec { tv_sec: 0, tv_nsec: 0 })) {
                Ok(0) => return,
                Ok(_) => {}
                Err(_) => continue,
            }
            let mut ready =
                fds.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<bool>>().into_iter();
            self.0.retain_mut(|(stream, file)| {
                if ready.next() != Some(true) {
                    return true;
                }
                let length = file.read(&mut buffer).unwrap_or(0);
                if length > 0 {
                    sink(*stream, &buffer[..length]);
                }
                length > 0
            });
            let just_ended = (ready.next() == Some(true)).then_some(CHUNKS_AFTER_END);
            chunks_left = chunks_left.map(|left| left - 1).or(just_ended);
        }
    }
}

impl Pump {
    /// Copies what the ended process has left, and returns.
    pub fn finish(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}

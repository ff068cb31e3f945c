//! What a supervisor waits for. It has no second thread until someone connects, as to most jobs
//! nobody does.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::{Event, connections};
use crate::wire::frame;

/// While it is short of memory or threads.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Events {
    signals: SignalFd,
    /// The connection that it was born with.
    server: Option<UnixStream>,
    /// Until a thread has taken it over.
    listener: Option<UnixListener>,
    post: Post,
    posted: Receiver<Event>,
}

/// The other threads' way to the main one.
#[derive(Clone)]
pub struct Post {
    events: Sender<Event>,
    bell: Arc<OwnedFd>,
}

impl Post {
    pub fn send(&self, event: Event) -> io::Result<()> {
        self.events.send(event).map_err(|_| io::Error::other("the job has ended"))?;
        Ok(rustix::io::write(&self.bell, &1u64.to_ne_bytes()).map(drop)?)
    }
}

impl Events {
    /// CHLD and TERM must be blocked.
    pub fn new(listener: UnixListener, server: UnixStream) -> io::Result<Events> {
        let wanted = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
        let ((events, posted), bell) = (mpsc::channel(), eventfd(0, EventfdFlags::CLOEXEC)?.into());
        let signals =
            SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // A TERM that came while this was the nursery's spare is nothing to its job.
        signals.read_signal()?;
        Ok(Events {
            signals,
            server: Some(server),
            listener: Some(listener),
            post: Post { events, bell },
            posted,
        })
    }

    /// `None` at the deadline, or after a pause in which it may have passed.
    pub fn next(&mut self, deadline: Option<Instant>) -> Option<Event> {
        loop {
            if let Ok(event) = self.posted.try_recv() {
                return Some(event);
            }
            let [signal, caller, server] = self.wait(deadline)?;
            if signal && let Ok(Some(signal)) = self.signals.read_signal() {
                let is_term = signal.ssi_signo == Signal::SIGTERM as u32;
                return Some(if is_term { Event::Terminated } else { Event::ChildChanged });
            }
            if let Some(stream) = self.server.as_ref().filter(|_| server) {
                let order = frame::read(stream).inspect_err(|_| self.server = None);
                return Some(order.map_or(Event::ServerWent, Event::Order));
            }
            if caller && self.hear_caller().is_err() {
                thread::sleep(PAUSE);
                return None;
            }
        }
    }

    fn wait(&self, deadline: Option<Instant>) -> Option<[bool; 3]> {
        let callers = self.listener.as_ref().map_or(self.post.bell.as_fd(), AsFd::as_fd);
        let all =
            [self.signals.as_fd(), callers].into_iter().chain(self.server.iter().map(AsFd::as_fd));
        let mut fds: Vec<PollFd> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let left =
            deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
        match poll(&mut fds, left.as_ref()) {
            Ok(0) => return None,
            Ok(_) => {}
            Err(_) => thread::sleep(PAUSE),
        }
        Some([0, 1, 2].map(|at| fds.get(at).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn hear_caller(&mut self) -> io::Result<()> {
        let Some(listener) = &self.listener else {
            return Ok(rustix::io::read(&self.post.bell, &mut [0; 8]).map(drop)?);
        };
        let (listener, post) = (listener.try_clone()?, self.post.clone());
        thread::Builder::new().spawn(move || connections::accept(listener, post))?;
        self.listener = None;
        Ok(())
    }
}

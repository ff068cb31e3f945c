//! What a supervisor waits for. A supervisor has no second thread until someone connects, and to
//! most jobs nobody does.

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

/// The pause while the process is short of memory or threads.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Events {
    signals: SignalFd,
    /// The connection that the fork server handed over.
    server: Option<UnixStream>,
    /// `None` once a thread accepts the connections.
    listener: Option<UnixListener>,
    sender: EventSender,
    received: Receiver<Event>,
}

struct Readable {
    signals: bool,
    callers: bool,
    server: bool,
}

/// Sends events from other threads to the main one, and wakes it.
#[derive(Clone)]
pub struct EventSender {
    events: Sender<Event>,
    wakeup: Arc<OwnedFd>,
}

impl EventSender {
    pub fn send(&self, event: Event) -> io::Result<()> {
        self.events.send(event).map_err(|_| io::Error::other("the job has ended"))?;
        Ok(rustix::io::write(&self.wakeup, &1u64.to_ne_bytes()).map(drop)?)
    }
}

impl Events {
    /// CHLD and TERM must be blocked.
    pub fn new(listener: UnixListener, server: UnixStream) -> io::Result<Events> {
        let wanted = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
        let (events, received) = mpsc::channel();
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC)?.into();
        let signals =
            SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // A TERM that came while this was the fork server's spare child was not meant for the job.
        signals.read_signal()?;
        let sender = EventSender { events, wakeup };
        Ok(Events { signals, server: Some(server), listener: Some(listener), sender, received })
    }

    /// `None` at the deadline, or after a pause in which it may have passed.
    pub fn next(&mut self, deadline: Option<Instant>) -> Option<Event> {
        loop {
            if let Ok(event) = self.received.try_recv() {
                return Some(event);
            }
            let readable = self.wait(deadline)?;
            if readable.signals
                && let Ok(Some(signal)) = self.signals.read_signal()
            {
                let is_term = signal.ssi_signo == Signal::SIGTERM as u32;
                return Some(if is_term { Event::Terminated } else { Event::ChildChanged });
            }
            if readable.server
                && let Some(stream) = &self.server
            {
                let order = frame::read(stream).inspect_err(|_| self.server = None);
                return Some(order.map_or(Event::ServerDisconnected, Event::Order));
            }
            if readable.callers && self.serve_callers().is_err() {
                thread::sleep(PAUSE);
                return None;
            }
        }
    }

    fn wait(&self, deadline: Option<Instant>) -> Option<Readable> {
        let callers = self.listener.as_ref().map_or(self.sender.wakeup.as_fd(), AsFd::as_fd);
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
        let is_ready = |at: usize| fds.get(at).is_some_and(|fd| !fd.revents().is_empty());
        Some(Readable { signals: is_ready(0), callers: is_ready(1), server: is_ready(2) })
    }

    /// Starts the thread that accepts connections, or else clears a wakeup from that thread.
    fn serve_callers(&mut self) -> io::Result<()> {
        let Some(listener) = &self.listener else {
            return Ok(rustix::io::read(&self.sender.wakeup, &mut [0; 8]).map(drop)?);
        };
        let (listener, sender) = (listener.try_clone()?, self.sender.clone());
        thread::Builder::new().spawn(move || connections::accept(listener, sender))?;
        self.listener = None;
        Ok(())
    }
}

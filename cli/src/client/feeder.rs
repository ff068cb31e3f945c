//! Sending a process its input over a connection that can be lost and made again.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::wire::frame;
use crate::wire::run::ToSupervisor;

/// More than the sockets between here and a supervisor hold.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// Piped input is sent again on each new connection, and the supervisor skips what it has had.
pub struct Feeder {
    state: Mutex<FeederState>,
    changed: Condvar,
    resends: bool,
}

#[derive(Default)]
struct FeederState {
    supervisor: Option<UnixStream>,
    is_closed: bool,
    /// The latest input, its size, and how many bytes came before it.
    kept: VecDeque<Arc<[u8]>>,
    kept_bytes: usize,
    dropped: u64,
    has_ended: bool,
}

impl Feeder {
    pub fn new(resends: bool) -> Arc<Feeder> {
        Arc::new(Feeder { state: Mutex::default(), changed: Condvar::new(), resends })
    }

    /// Returns at once, even behind input that the process is not reading. A new process's input
    /// begins with what is still kept.
    pub fn connect(self: &Arc<Feeder>, supervisor: UnixStream, is_new_process: bool) {
        let feeder = self.clone();
        std::thread::spawn(move || {
            let mut state = feeder.state();
            if is_new_process && state.dropped > 0 {
                (state.kept, state.kept_bytes, state.dropped) = (VecDeque::new(), 0, 0);
            }
            state.supervisor = state.resend(&supervisor).is_ok().then_some(supervisor);
            feeder.changed.notify_all();
        });
    }

    /// Blocks while there is no connection.
    pub fn feed(&self, bytes: &Arc<[u8]>) {
        let mut state = self.connected();
        if self.resends && !state.is_closed {
            state.kept_bytes += bytes.len();
            state.kept.push_back(bytes.clone());
            while state.kept_bytes > MAX_KEPT_BYTES
                && let Some(oldest) = state.kept.pop_front()
            {
                state.kept_bytes -= oldest.len();
                state.dropped += oldest.len() as u64;
            }
        }
        state.send(&ToSupervisor::Input(bytes.to_vec()));
    }

    pub fn end(&self) {
        let mut state = self.state();
        state.has_ended = true;
        state.send(&ToSupervisor::InputEnd);
    }

    /// Sends a message other than input. Blocks while there is no connection.
    pub fn send(&self, message: &ToSupervisor) {
        self.connected().send(message);
    }

    /// Call this once the process has gone, so that no sender blocks any more.
    pub fn close(&self) {
        *self.state() = FeederState { is_closed: true, ..FeederState::default() };
        self.changed.notify_all();
    }

    fn connected(&self) -> MutexGuard<'_, FeederState> {
        let is_away = |state: &mut FeederState| state.supervisor.is_none() && !state.is_closed;
        self.changed.wait_while(self.state(), is_away).unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, FeederState> {
        crate::sys::locked(&self.state)
    }
}

impl FeederState {
    fn send(&mut self, message: &ToSupervisor) {
        self.supervisor.take_if(|supervisor| frame::write(&*supervisor, message).is_err());
    }

    fn resend(&self, supervisor: &UnixStream) -> io::Result<()> {
        let mut offset = self.dropped;
        for bytes in &self.kept {
            frame::write(supervisor, &ToSupervisor::InputAt { offset, bytes: bytes.to_vec() })?;
            offset += bytes.len() as u64;
        }
        if self.has_ended { frame::write(supervisor, &ToSupervisor::InputEnd) } else { Ok(()) }
    }
}

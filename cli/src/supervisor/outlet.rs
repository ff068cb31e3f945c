//! Where a task's output goes. While its client is away the task is made to wait, and a client that
//! rejoins is sent again what was lost on the way.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Stream};

/// More than the sockets between here and a client hold.
const KEPT_BYTES: usize = 16 << 20;

pub struct Outlet {
    state: Mutex<State>,
    changed: Condvar,
    can_be_rejoined: bool,
}

#[derive(Default)]
struct State {
    client: Option<Arc<UnixStream>>,
    is_closed: bool,
    /// The last frames, their size, and how many came before them.
    kept: VecDeque<Vec<u8>>,
    kept_bytes: usize,
    dropped: u64,
}

impl Outlet {
    pub fn new(can_be_rejoined: bool) -> Outlet {
        Outlet { state: Mutex::default(), changed: Condvar::new(), can_be_rejoined }
    }

    pub fn send(&self, message: &FromSupervisor) {
        let waited = self.state.lock().and_then(|state| {
            self.changed.wait_while(state, |state| state.client.is_none() && !state.is_closed)
        });
        let (Ok(mut state), Ok(frame)) = (waited, frame::encode(message)) else { return };
        state.client.take_if(|client| (&**client).write_all(&frame).is_err());
        if self.can_be_rejoined {
            state.kept_bytes += frame.len();
            state.kept.push_back(frame);
            while state.kept_bytes > KEPT_BYTES
                && let Some(oldest) = state.kept.pop_front()
            {
                (state.kept_bytes, state.dropped) =
                    (state.kept_bytes - oldest.len(), state.dropped + 1);
            }
        }
    }

    /// The client has had so many messages.
    pub fn connect(&self, client: Arc<UnixStream>, received: u64) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if received < state.dropped {
            let _ = frame::write(
                &*client,
                &FromSupervisor::Output(
                    Stream::Err,
                    b"\nsrun: error: some output was lost with the connection\n".into(),
                ),
            );
            state.dropped = received + 1;
        }
        let _ = state
            .kept
            .iter()
            .skip(received.saturating_sub(state.dropped) as usize)
            .try_for_each(|frame| (&*client).write_all(frame));
        state.client = Some(client);
        self.changed.notify_all();
    }

    pub fn close(&self) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) =
            State { is_closed: true, ..State::default() };
        self.changed.notify_all();
    }
}

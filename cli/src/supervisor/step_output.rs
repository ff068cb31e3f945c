//! Where a task's output goes. While its client is away the task is made to wait, and a client that
//! rejoins is sent again what was lost on the way.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex};

use crate::sys::locked;
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Stream};

/// More than the sockets between here and a client hold.
const MAX_KEPT_BYTES: usize = 16 << 20;

pub struct StepOutput {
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

impl StepOutput {
    pub fn new(can_be_rejoined: bool) -> StepOutput {
        StepOutput { state: Mutex::default(), changed: Condvar::new(), can_be_rejoined }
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
            while state.kept_bytes > MAX_KEPT_BYTES
                && let Some(oldest) = state.kept.pop_front()
            {
                state.kept_bytes -= oldest.len();
                state.dropped += 1;
            }
        }
    }

    /// Takes a new connection from the client, which has had `received` messages.
    pub fn connect(&self, client: Arc<UnixStream>, received: u64) {
        const OUTPUT_LOST: &[u8] = b"\nsrun: error: some output was lost with the connection\n";
        let mut state = locked(&self.state);
        if received < state.dropped {
            let _ =
                frame::write(&*client, &FromSupervisor::Output(Stream::Err, OUTPUT_LOST.into()));
            state.dropped = received + 1;
        }
        for frame in state.kept.iter().skip(received.saturating_sub(state.dropped) as usize) {
            if (&*client).write_all(frame).is_err() {
                break;
            }
        }
        state.client = Some(client);
        self.changed.notify_all();
    }

    pub fn close(&self) {
        *locked(&self.state) = State { is_closed: true, ..State::default() };
        self.changed.notify_all();
    }
}

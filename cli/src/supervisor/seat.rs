//! Which client has a job's terminal. A terminal has one size, so only one client has it at a time.
//! The newest wins, since the one before may be on a laptop that has been closed.

use std::collections::BTreeSet;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};

use crate::wire::frame;
use crate::wire::run::FromSupervisor;

const TAKEN: &str = "it was attached from another terminal";

#[derive(Default)]
pub struct Seat {
    /// The client's ticket, which a client of version 1 lacks, and its connection.
    holder: Option<(Option<u64>, UnixStream)>,
    /// A client that was out of reach when it lost the terminal must not take it back by reconnecting.
    displaced: BTreeSet<u64>,
}

impl Seat {
    pub fn take(&mut self, ticket: Option<u64>, client: &UnixStream) -> Result<(), &'static str> {
        if ticket.is_some_and(|ticket| self.displaced.contains(&ticket)) {
            return Err(TAKEN);
        }
        let client = client.try_clone().map_err(|_| "its supervisor is short of descriptors")?;
        if let Some((old_ticket, old)) = self.holder.replace((ticket, client))
            && old_ticket != ticket
        {
            self.displaced.extend(old_ticket);
            if let Ok(refusal) = frame::encode(&FromSupervisor::Refused(TAKEN.into())) {
                let _ = send(&old, &refusal, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            }
            let _ = old.shutdown(Shutdown::Both);
        }
        Ok(())
    }
}

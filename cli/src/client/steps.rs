//! Connections to a job's supervisors. Those that pass through the server outlast its restart.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_core::job::Job;
use rota_core::words::Name;

use super::relay::{SupervisorAddress, last_places};
use super::{Client, feeder::Feeder};
use crate::wire::run::{FromSupervisor, REJOIN_TIMEOUT, ToSupervisor};
use crate::wire::{Detail, frame};

/// The job's supervisor on one node, as the client of a step talks to it.
#[derive(Clone)]
pub struct Supervisor(pub SupervisorAddress);

pub struct Connection {
    pub supervisor: Supervisor,
    ticket: Option<u64>,
    /// The present stream, which a rejoin replaces.
    reading: Mutex<UnixStream>,
    pub feeder: Arc<Feeder>,
}

pub fn random() -> Result<u64> {
    Ok(u64::from_ne_bytes(crate::sys::random_bytes()?))
}

impl Supervisor {
    /// The supervisors of a running job, by rank.
    pub fn all(client: &Client, detail: &Detail) -> Vec<Supervisor> {
        if detail.job.current_run().is_none() {
            return Vec::new();
        }
        let address =
            |place| SupervisorAddress { client: client.clone(), job: detail.job.clone(), place };
        last_places(detail).cloned().map(address).map(Supervisor).collect()
    }

    pub fn node(&self) -> &Name {
        &self.0.place.node
    }

    pub fn open(&self, opening: &ToSupervisor) -> Result<UnixStream> {
        let unreachable = || format!("cannot reach job {} on {}", self.0.job.id, self.node());
        let stream = self.0.connect().with_context(unreachable)?;
        frame::write(&stream, opening)?;
        Ok(stream)
    }

    /// `opening` is given the ticket, if one is needed.
    pub fn connect(
        &self,
        opening: impl FnOnce(Option<u64>) -> ToSupervisor,
    ) -> Result<Arc<Connection>> {
        let ticket = (!self.0.place.is_here).then(random).transpose()?;
        let stream = self.open(&opening(ticket))?;
        let feeder = Feeder::new(ticket.is_some());
        feeder.connect(stream.try_clone()?, false);
        let supervisor = self.clone();
        Ok(Arc::new(Connection { supervisor, ticket, feeder, reading: stream.into() }))
    }

    pub fn has_ended(&self) -> bool {
        let SupervisorAddress { client, job, .. } = &self.0;
        client.detail(job.id.into()).is_ok_and(|now| has_run_ended(job, &now.job))
    }
}

/// Whether the run that the job had `earlier` is over `now`.
pub fn has_run_ended(earlier: &Job, now: &Job) -> bool {
    now.current_run().is_none() || now.run_id() != earlier.run_id()
}

impl Connection {
    /// Gives `take` each message until that has a result. `None` if the other side has gone first.
    pub fn listen<T>(&self, mut take: impl FnMut(FromSupervisor) -> Option<T>) -> Option<T> {
        let mut stream = self.reading.lock().ok()?;
        let mut received = 0;
        let mut was_refused = false;
        let result = loop {
            match frame::read(&*stream) {
                Ok(message) => {
                    received += 1;
                    was_refused = matches!(message, FromSupervisor::Refused(_));
                    if let Some(result) = take(message) {
                        break Some(result);
                    }
                }
                Err(_) => {
                    // The shutdown unblocks the thread that feeds the connection.
                    let _ = stream.shutdown(std::net::Shutdown::Both);
                    if !was_refused && let Some(again) = self.rejoin(received) {
                        *stream = again;
                    } else {
                        break None;
                    }
                }
            }
        };
        // Input that was never read may fill the way, and must not hold up the end.
        let _ = stream.set_nonblocking(true);
        let _ = frame::write(&*stream, &ToSupervisor::Stop);
        let _ = stream.shutdown(std::net::Shutdown::Both);
        self.feeder.close();
        result
    }

    fn rejoin(&self, received: u64) -> Option<UnixStream> {
        let ticket = self.ticket?;
        let lost = Instant::now();
        while lost.elapsed() < REJOIN_TIMEOUT && !self.supervisor.has_ended() {
            std::thread::sleep(Duration::from_millis(250));
            if let Ok(stream) = self.supervisor.open(&ToSupervisor::Rejoin { ticket, received }) {
                self.feeder.connect(stream.try_clone().ok()?, false);
                return Some(stream);
            }
        }
        None
    }
}

//! Connections to a job's supervisors. One that passes through the server outlasts its restart.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rota_core::job::Job;
use rota_core::slurm::Fault;

use crate::client::Client;
use crate::commands::feeder::Feeder;
use crate::commands::relay::supervisor_of;
use crate::wire::run::{FromSupervisor, REJOIN_TIMEOUT, Reservation, ToSupervisor};
use crate::wire::{Detail, Place, frame};

/// The way to the job's supervisor on one node.
#[derive(Clone)]
pub struct Doorway {
    client: Client,
    job: Job,
    pub place: Place,
}

pub struct Line {
    pub submit_command: Doorway,
    ticket: Option<u64>,
    /// The present connection.
    reading: Mutex<UnixStream>,
    pub feeder: Arc<Feeder>,
}

pub fn random() -> Result<u64> {
    Ok(u64::from_ne_bytes(crate::sys::random_bytes()?))
}

impl Doorway {
    /// By rank in the job.
    pub fn all(client: &Client, Detail { job, private, .. }: &Detail) -> Vec<Doorway> {
        let places = private
            .iter()
            .flat_map(|private| &private.places)
            .filter(|place| place.in_last_run && job.current_run().is_some());
        places
            .map(|place| Doorway { client: client.clone(), job: job.clone(), place: place.clone() })
            .collect()
    }

    pub fn open(&self, opening: &ToSupervisor) -> Result<UnixStream> {
        let stream = supervisor_of(&self.client, &self.job, &self.place)
            .with_context(|| format!("cannot reach job {} on {}", self.job.id, self.place.node))?;
        frame::write(&stream, opening)?;
        Ok(stream)
    }

    /// `opening` is given the ticket, if one is needed.
    pub fn line(&self, opening: impl FnOnce(Option<u64>) -> ToSupervisor) -> Result<Arc<Line>> {
        let ticket = (!self.place.is_here).then(random).transpose()?;
        let stream = self.open(&opening(ticket))?;
        let feeder = Feeder::new(ticket.is_some());
        feeder.connect(stream.try_clone()?, false);
        Ok(Arc::new(Line { submit_command: self.clone(), ticket, feeder, reading: stream.into() }))
    }

    /// The step's number, its cards, and the connection that holds them.
    pub fn reserve(&self, wanted: Reservation) -> Result<Option<(u32, Vec<u32>, UnixStream)>> {
        let stream = self.open(&ToSupervisor::Reserve(wanted))?;
        match frame::read(&stream) {
            Ok(FromSupervisor::Reserved(grant)) => {
                Ok(grant.map(|(number, cards)| (number, cards, stream)))
            }
            Ok(FromSupervisor::Refused(why)) => Err(anyhow!(why)),
            _ => Err(Fault::new(
                1,
                format!(
                    "Unable to create step for job {}: Job/step already completing or completed",
                    self.job.id
                ),
            )
            .into()),
        }
    }

    fn has_ended(&self) -> bool {
        self.client.detail(self.job.id.into()).is_ok_and(|now| {
            now.job.current_run().is_none() || now.job.run_id() != self.job.run_id()
        })
    }
}

impl Line {
    /// Gives `take` each message until that has a result. `None` if the other side has gone first.
    pub fn listen<T>(&self, mut take: impl FnMut(FromSupervisor) -> Option<T>) -> Option<T> {
        let (mut stream, mut received, mut was_refused) = (self.reading.lock().ok()?, 0, false);
        let result = loop {
            match frame::read(&*stream) {
                Ok(message) => {
                    (received, was_refused) =
                        (received + 1, matches!(message, FromSupervisor::Refused(_)));
                    if let Some(result) = take(message) {
                        break Some(result);
                    }
                }
                Err(_) => {
                    // This frees the thread that feeds it.
                    let _ = stream.shutdown(std::net::Shutdown::Both);
                    let Some(again) = self
                        .ticket
                        .filter(|_| !was_refused)
                        .and_then(|ticket| self.rejoin(ticket, received))
                    else {
                        break None;
                    };
                    *stream = again;
                }
            }
        };
        // Input that was never read may fill the way, and must not hold up the end.
        let _ = (
            stream.set_nonblocking(true),
            frame::write(&*stream, &ToSupervisor::Stop),
            stream.shutdown(std::net::Shutdown::Both),
        );
        self.feeder.close();
        result
    }

    fn rejoin(&self, ticket: u64, received: u64) -> Option<UnixStream> {
        let lost = Instant::now();
        while lost.elapsed() < REJOIN_TIMEOUT && !self.submit_command.has_ended() {
            std::thread::sleep(Duration::from_millis(250));
            if let Ok(stream) = self.submit_command.open(&ToSupervisor::Rejoin { ticket, received })
            {
                self.feeder.connect(stream.try_clone().ok()?, false);
                return Some(stream);
            }
        }
        None
    }
}

//! Holding a part of a job's resources for a step.

use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow};

use super::step_refused;
use crate::client::steps::Supervisor;
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Reservation, ToSupervisor};

/// A supervisor's answer to a reservation.
pub struct Grant {
    pub step_number: u32,
    pub cards: Vec<u32>,
    /// The resources are held for as long as this is open.
    pub stream: UnixStream,
}

/// `None` if the job's other steps leave no room.
pub fn reserve(supervisor: &Supervisor, wanted: Reservation) -> Result<Option<Grant>> {
    let stream = supervisor.open(&ToSupervisor::Reserve(wanted))?;
    match frame::read(&stream) {
        Ok(FromSupervisor::Reserved(grant)) => {
            Ok(grant.map(|(step_number, cards)| Grant { step_number, cards, stream }))
        }
        Ok(FromSupervisor::Refused(why)) => Err(anyhow!(why)),
        _ => {
            Err(step_refused(&supervisor.0.job, "Job/step already completing or completed").into())
        }
    }
}

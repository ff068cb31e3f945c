//! The bytes that a record is stored as.
//!
//! postcard does not describe itself: an added field fails to decode, and swapped fields decode
//! wrongly without an error. So each record begins with its format version, and golden bytes in
//! the tests pin every released version. To change a stored type, first copy it into a frozen
//! type for the old version, then convert from that in [`Record::upgrade`].

use serde::de::DeserializeOwned;

use crate::job::Job;
use crate::prelude::*;
use crate::state::Counters;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a record has format {found}, and this Rota knows only up to {known}")]
    Newer { found: u8, known: u8 },
    #[error("a record cannot be decoded")]
    Damaged,
}

pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u8;

    /// Reads the body of a record of an earlier version.
    fn upgrade(_version: u8, _body: &[u8]) -> Option<Self> {
        None
    }

    /// Whether the decoded value is one that could have been written.
    fn is_sound(&self) -> bool {
        true
    }

    fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![Self::VERSION]).expect("a record is plain data")
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let (&found, body) = bytes.split_first().ok_or(RecordError::Damaged)?;
        let record = if found > Self::VERSION {
            return Err(RecordError::Newer { found, known: Self::VERSION });
        } else if found < Self::VERSION {
            Self::upgrade(found, body)
        } else {
            let decoded = postcard::take_from_bytes(body).ok();
            decoded.and_then(|(record, rest)| rest.is_empty().then_some(record))
        };
        record.filter(Self::is_sound).ok_or(RecordError::Damaged)
    }
}

impl Record for Job {
    const VERSION: u8 = 1;

    fn is_sound(&self) -> bool {
        let Some(others) = self.count.checked_sub(1) else { return false };
        let indices_fit = self.task.map_or(others == 0, |task| {
            let last = others.checked_mul(task.step).and_then(|far| far.checked_add(task.index));
            last.is_some() && task.step > 0 && task.array < self.id && others < task.size
        });
        let running = self.state() == crate::job::JobState::Running;
        indices_fit
            && self.id.0.max(self.place) < 1 << 62
            && running == self.current_run().is_some()
            && (self.runs.is_empty() && self.sent.is_none() || others == 0)
            && self.request().nodes > 0
            && self.runs.iter().all(|run| !run.parts.is_empty())
            && self.request().host_memory() <= Some(crate::units::Mib::LARGEST)
    }
}

impl Record for Counters {
    const VERSION: u8 = 1;
}

impl Record for crate::schedule::fairshare::Use {
    const VERSION: u8 = 1;
}

impl Record for crate::cluster::Machine {
    const VERSION: u8 = 1;
}

//! How a stored record is encoded, and the twins of what the core stores besides jobs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use rota_core::cluster::{BookedCard, Drain, Machine, Window};
use rota_core::config::{Pins, Role};
use rota_core::hardware::{CardInfo, Distance, EnforcedBy, Enforcement, Hardware, Vendor};
use rota_core::job::{Job, JobId};
use rota_core::schedule::{KeptTurn, KeptTurns, PartyUse, PastRun, Spending};
use rota_core::state::{Counters, KeptCard};
use rota_core::units::{Mib, Span, Time};
use rota_core::usage::{UsageDay, UsageRow};
use rota_core::words::Name;

use super::{Column, Format, Thawed, as_is, frozen};
use crate::audit::AuditEntry;
use crate::sys::clock::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordError {
    Newer,
    Damaged,
}

/// A value that is stored. Its first byte is 1 if it has no added field, as in version 1, and else
/// 2.
pub trait Record: Format {
    /// Whether the decoded value is one that could have been written.
    fn is_sound(&self) -> bool {
        true
    }

    fn encode(&self) -> Vec<u8> {
        let (twin, columns) = super::freeze(self);
        if columns.is_empty() {
            super::append(&twin, vec![1])
        } else {
            super::append(&(twin, columns), vec![2])
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let thawed = match bytes.split_first() {
            Some((1, body)) => whole(body).and_then(|twin| super::thaw(twin, BTreeMap::new())),
            Some((2, body)) => whole(body).and_then(|(twin, columns)| super::thaw(twin, columns)),
            Some((3.., _)) => return Err(RecordError::Newer),
            _ => None,
        };
        match thawed {
            Some(Thawed { has_unknown: true, .. }) => Err(RecordError::Newer),
            Some(Thawed { value, .. }) if Self::is_sound(&value) => Ok(value),
            _ => Err(RecordError::Damaged),
        }
    }
}

fn whole<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(value)
}

impl std::fmt::Display for RecordError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            RecordError::Newer => "a record has a format that this Rota does not know",
            RecordError::Damaged => "a record cannot be decoded",
        })
    }
}

impl std::error::Error for RecordError {}

impl Record for Job {
    fn is_sound(&self) -> bool {
        Job::is_sound(self)
    }
}

impl Record for AuditEntry {}
impl Record for Machine {}
impl Record for PartyUse {}
impl Record for UsageDay {}
impl Record for BTreeSet<JobId> {}

as_is!(Distance, Vendor, EnforcedBy, Role, Column, Cow<'static, str>);

frozen! {
    struct Counters {
        next_id: JobId, next_place: u64, #[serde(rename = "last_deed")] last_event: u64,
        last_change: Time,
        kept: BTreeMap<Name, KeptCard>;
        added turns: KeptTurns
    }
    struct KeptTurns { all: Vec<KeptTurn>, by_age: Option<u64> }
    struct KeptTurn { place: u64, since: Time, nodes: Vec<Name> }
    struct KeptCard { account: Name, until: Time }
    struct Clock { boot_id: String, booted_ms: i64 }


    struct PartyUse {
        account: Name, user: Option<Name>, amount: u64, at: Time, last_turn: Time,
        runs: Vec<PastRun>;
        added spendings: Option<Vec<Spending>>
    }
    struct Spending { partition: Name, qos: Name, at: Time, week: u64, month: u64 }
    struct PastRun { ran: Span, time_limit: Option<Span>, gpus: u32, cpus: u32 }
    struct AuditEntry {
        time: Time, by: Name, action: String, users: Vec<Name>, account: Option<Name>, what: String;
        added from: Option<Name>
    }
    struct UsageDay { midnight: Time, from: Time, until: Time, carried: u64, row: UsageRow }
    struct UsageRow {
        account: Option<Name>, user: Option<Name>, jobs: u64, gpu_hours: f64, owned_gpu_hours: f64,
        borrowed_gpu_hours: f64, lost_gpu_hours: f64, preemptions: u64, cpu_hours: f64,
        gpu_percent: Option<f64>, measured_hours: f64, peak_vram_mib: Option<u64>,
        peak_mem_mib: Option<u64>
    }

    struct Machine {
        hardware: Hardware, missing: BTreeSet<Name>, boot: Option<String>, drain: Option<Drain>,
        windows: Vec<Window>;
        added pins: Option<Pins>, booked: Vec<BookedCard>, is_removed: bool
    }
    struct BookedCard { booking: Name, uuid: Name, note: Option<String>, is_short: bool }
    struct Hardware {
        cpus: u32, mem: Mib, cards: Vec<CardInfo>, note: Option<String>,
        distances: Vec<(Name, Name, Distance)>, enforcement: Option<Enforcement>
    }
    struct CardInfo {
        kind: Name, model: Name, vram: Mib, uuid: Name, pci: Name, vendor: Vendor, is_slice: bool,
        is_unified: bool
    }
    struct Enforcement {
        devices: EnforcedBy, memory: EnforcedBy, cpus: EnforcedBy, vram: EnforcedBy, note: Option<String>
    }
    struct Drain { by: Option<Name>, reason: String, doubt: Option<(Name, Name)> }
    struct Window { from: Time, until: Time, reason: String }


}

//! What the database holds besides jobs, and the lines of a backup.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use rota_core::internal::policy::Program;
use rota_core::internal::slurm::Door;
use rota_core::internal::*;

use super::{Column, Format, Thawed, as_is, frozen};
use crate::audit::AuditEntry;
use crate::payload::{Environment, Submission};
use crate::store::{
    Amendments, Asked, BackupLine, Blob, Catalogue, Count, Erasure, Invitation, Manifest, Meta,
    Programs, Salt, Trust,
};
use crate::supervisor::protocol::EndRecord;
use crate::sys::clock::Clock;
use crate::wire::tls::{Certificate, Digest};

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

impl Record for Meta {
    fn is_sound(&self) -> bool {
        self.has_room_to_count()
    }
}

impl Record for AuditEntry {}
impl Record for Blob {}
impl Record for Catalogue {}
impl Record for Count {}
impl Record for EndRecord {}
impl Record for Machine {}
impl Record for Manifest {}
impl Record for Programs {}
impl Record for Salt {}
impl Record for Trust {}
impl Record for Use {}
impl Record for UsageDay {}
impl Record for Erasure {}
impl Record for BTreeSet<JobId> {}

as_is!(Distance, Vendor, Means, Role, Column, Cow<'static, str>);

frozen! {
    struct Meta {
        commits: u64, live_records: u64, audit_entries: u64, refusals: u64, counters: Counters,
        clock: Clock, node: Option<Name>;
        added erases_from: Time, imported_below: u64
    }
    struct Counters {
        next_id: JobId, next_place: u64, last_deed: u64, last_change: Time,
        kept: BTreeMap<Name, Kept>;
        added turns: KeptTurns
    }
    struct KeptTurns { all: Vec<KeptTurn>, by_age: Option<u64> }
    struct KeptTurn { place: u64, since: Time, nodes: Vec<Name> }
    struct Kept { account: Name, until: Time }
    struct Clock { boot_id: String, booted_ms: i64 }
    struct Catalogue { commits: BTreeMap<u64, u64>, end: u64 }
    struct Count(u64);
    struct Salt([u8; 16]);

    struct Manifest {
        submission: Submission, environment: Digest, script: Option<Digest>, asked: Asked,
        amendments: Amendments;
        added is_erased: bool
    }
    struct Erasure { next: u64, spared: BTreeSet<JobId> }
    struct Asked { time: Time, fields: String, door: Option<Door> }
    struct Amendments { script: Option<String>, variables: Vec<(String, Option<String>)> }
    enum Blob { Script(text: Vec<u8>), Environment(variables: Environment) }
    struct Programs(BTreeMap<Role, Program>);
    struct Program { main: String, files: BTreeMap<String, String> }

    struct Use {
        account: Name, user: Option<Name>, amount: u64, at: Time, last_turn: Time,
        runs: Vec<PastRun>
    }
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
        added pins: Option<Pins>
    }
    struct Hardware {
        cpus: u32, mem: Mib, cards: Vec<CardInfo>, note: Option<String>,
        distances: Vec<(Name, Name, Distance)>, enforcement: Option<Enforcement>
    }
    struct CardInfo {
        kind: Name, model: Name, vram: Mib, uuid: Name, pci: Name, vendor: Vendor, is_slice: bool,
        is_unified: bool
    }
    struct Enforcement {
        devices: Means, memory: Means, cpus: Means, vram: Means, note: Option<String>
    }
    struct Drain { by: Option<Name>, reason: String, doubt: Option<(Name, Name)> }
    struct Window { from: Time, until: Time, reason: String }

    struct Trust {
        certificate: Option<Certificate>, members: BTreeMap<Name, Digest>,
        invitations: Vec<Invitation>
    }
    struct Certificate { public: Vec<u8>, private: Vec<u8> }
    struct Invitation { node: Name, secret: Digest, expires: Time, used: bool }

    #[serde(rename_all = "snake_case")]
    enum BackupLine {
        RotaExport { format: u32 }, Config(text: String), Meta(meta: Meta), Job(job: Box<Job>),
        Manifest(origin: JobId, manifest: Box<Manifest>), Blob(hash: Digest, blob: Blob),
        Use(entry: Use), Audit(serial: u64, entry: AuditEntry),
        Machine(name: Name, machine: Machine), Trust(trust: Trust), Policy(programs: Programs),
        Refused(slot: u64, manifest: Box<Manifest>), End { lines: usize },
        Added(columns: super::Columns), Usage(day: UsageDay), Taken(at: Time)
    }
}

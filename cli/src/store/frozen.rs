//! The frozen twins of the store's own records, and of the lines of a backup.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::cluster::Machine;
use rota_core::job::{Job, JobId};
use rota_core::schedule::PartyUse;
use rota_core::state::Counters;
use rota_core::units::Time;
use rota_core::usage::UsageDay;
use rota_core::words::Name;

use super::{
    Amendments, BackupLine, Catalogue, Count, Erasure, Invitation, Manifest, Meta, People,
    RemovedNode, Rename, Salt, StoredAxis, Trust,
};
use crate::audit::AuditEntry;
use crate::formats::{Record, frozen};
use crate::payload::Submission;
use crate::sys::clock::Clock;
use crate::wire::stored::{Asked, Blob, Object, Programs};
use crate::wire::tls::{Certificate, Digest};

impl Record for Meta {
    /// Every counter has room to count.
    fn is_sound(&self) -> bool {
        let Counters { next_id, next_place, last_event, .. } = self.counters;
        let own = [self.commits, self.live_records, self.audit_entries, self.refusals];
        own.into_iter().chain([next_id.0, next_place, last_event]).all(|count| count < 1 << 61)
    }
}

impl Record for Blob {}
impl Record for Catalogue {}
impl Record for Count {}
impl Record for Manifest {}
impl Record for People {}
impl Record for Programs {}
impl Record for Salt {}
impl Record for Trust {}
impl Record for Erasure {}

frozen! {
    struct Meta {
        commits: u64, live_records: u64, audit_entries: u64, refusals: u64, counters: Counters,
        clock: Clock, node: Option<Name>;
        added erases_from: Time, imported_below: u64, renames: Vec<Rename>
    }
    struct Rename { old: Name, new: Name, at: Time }
    struct People {
        groups: BTreeMap<Name, BTreeSet<Name>>, names: BTreeMap<u32, Name>, barred: BTreeSet<Name>,
        erasing: BTreeMap<Name, JobId>
    }
    struct Catalogue { commits: BTreeMap<u64, u64>, end: u64 }
    struct Count(u64);
    struct Salt([u8; 16]);
    struct Manifest {
        submission: Submission, environment: Digest, script: Option<Digest>, asked: Asked,
        amendments: Amendments;
        added is_erased: bool, sweep: Vec<StoredAxis>
    }
    struct StoredAxis { key: String, count: usize, per_blob: usize, blobs: Vec<Digest> }
    struct Erasure { next: u64, spared: BTreeSet<JobId> }
    struct Amendments { script: Option<String>, variables: Vec<(String, Option<String>)> }
    struct Trust {
        certificate: Option<Certificate>, members: BTreeMap<Name, Digest>,
        invitations: Vec<Invitation>;
        added removed: Vec<RemovedNode>
    }
    struct RemovedNode { node: Name, key: Digest, is_unaware: bool }
    struct Invitation { node: Name, secret: Digest, expires: Time, used: bool }
    #[serde(rename_all = "snake_case")]
    enum BackupLine {
        RotaExport { format: u32 }, Config(text: String), Meta(meta: Meta), Job(job: Box<Job>),
        Manifest(origin: JobId, manifest: Box<Manifest>), Blob(hash: Digest, blob: Blob),
        Use(entry: PartyUse), Audit(serial: u64, entry: AuditEntry),
        Machine(name: Name, machine: Machine), Trust(trust: Trust), Policy(programs: Programs),
        Refused(slot: u64, manifest: Box<Manifest>), End { lines: usize },
        Added(columns: crate::formats::Columns), Usage(day: UsageDay), Taken(at: Time),
        Snapshot(user: Name, object: Object, bytes: String), People(people: People)
    }
}

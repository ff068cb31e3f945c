//! What a node and the server say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rota_core::hardware::{CardCondition, CardInfo, Hardware, OutsideProcess};
use rota_core::job::{EndFacts, Finish, JobId, PutOffReason, Reading, RunId};
use rota_core::units::{Mib, Span};
use rota_core::words::Name;

use crate::formats::frozen;
use crate::payload::{Environment, Snapshot, Workdir};
use crate::sys::disk::Disk;
use crate::sys::folder::FolderId;
use crate::wire::link::*;
use crate::wire::run::{Launch, ToSupervisor};
use crate::wire::{
    tls::{Certificate, Digest},
    token::Token,
};

frozen! {
    struct Token { node: Name, addresses: Vec<String>, fingerprint: Digest, secret: Secret }
    struct Certificate { public: Vec<u8>, private: Vec<u8> }
    struct Version(u32);
    struct Greeting { node: Name, key: Secret, purpose: Purpose }
    enum Purpose {
        Join(secret: Secret), Work { boot: String },
        Command { user: String, uid: u32, gid: u32, is_system: bool }, Serve(ticket: u64)
    }
    enum Admission { Granted(idle_timeout: Span), Refused(why: String), Barred(why: String) }

    enum Order {
        Run(run: RunId, assignment: Box<Assignment>),
        Prepare {
            run: RunId, serial: u64, needs: Needs, empty: Option<OsString>;
            added unused_name: Option<OsString>
        },
        Tell(run: RunId, message: ToSupervisor), Forget(run: RunId),
        Serve { ticket: u64, service: Service }, Discover, Tidy(age: Span), Dismiss,
        Simulate(is_simulated: bool), Evict { pid: u32, by_force: bool },
        Inspect(folders: Vec<(u64, Needs)>),
        CardRules { ignore: Vec<String>, kill_outside_after: Option<Span> }, Rename(name: Name),
        DenyLogins(cards: Option<Vec<Name>>), Look
    }
    struct Assignment {
        launch: Result<(Launch, Needs), String>, may_decline: bool, stop: Option<ToSupervisor>,
        limit: Option<Option<Span>>, cards: Vec<(u32, CardInfo)>, allotment: Allotment;
        added grace: Span, checkout: Option<Checkout>
    }
    struct Checkout {
        snapshot: Snapshot, name: String, holder: String, folder: OsString,
        folder_id: Option<FolderId>, workdir: Option<Workdir>
    }
    struct Allotment { slice: Option<Mib>, mem: Option<Mib>, cpus: Option<u32>; added vram: Option<Mib> }
    struct Needs {
        user: Name, ids: Option<(u32, u32)>, vouched: bool, folder: OsString;
        added folder_id: Option<FolderId>, environment: Option<OsString>, image: Option<ImageNeeds>
    }
    struct ImageNeeds {
        image: String, mounts: Option<String>, environment: Environment, asker: RunId
    }
    enum Service {
        Output { job: JobId, file: Option<OsString>, owner: Needs }, Supervisor(run: RunId),
        Snapshot(run: RunId), Written { workdir: Workdir, owner: Needs }
    }
    struct Unavailable { not_found: bool, why: String }
    struct Piece { size: u64, bytes: Vec<u8>; added resumes_at: Option<u64> }

    enum Report {
        Here {
            hardware: Hardware, runs: Vec<(RunId, Found)>, conditions: BTreeMap<Name, CardCondition>
        },
        Ended { run: RunId, finish: Finish, ago: Span, reading: Reading; added facts: EndFacts },
        Prepared {
            run: RunId, serial: u64, port: Result<u16, String>; added hindrance: Option<PutOffReason>
        },
        Supplied(reason: String), Conditions(conditions: BTreeMap<Name, CardCondition>),
        Hardware { hardware: Hardware, anew: bool }, Started(run: RunId),
        Readings(readings: Readings), Inspected(is_there: BTreeMap<u64, bool>),
        CheckingOut { run: RunId, workdir: Workdir }, Disk(disk: Disk)
    }
    struct Disk { folder: String, free: Mib, size: Mib }
    enum Found {
        Alive(; added held: Option<Held>), Remains,
        Ended(finish: Finish, ago: Span; added facts: EndFacts)
    }
    struct Held { cards: Vec<Name>, age: Span }
    struct CardCondition {
        trouble: Option<String>, outside: Vec<OutsideProcess>, withheld: Mib;
        added occupied: Mib, programs: BTreeMap<u32, Name>
    }
    struct OutsideProcess { pid: u32, user: Option<Name>, vram_mib: Option<u64>, job: Option<JobId> }
    struct Readings {
        runs: Vec<(RunId, Reading)>, cards: BTreeMap<Name, Load>, outside_for: Vec<(u32, Span)>
    }
    struct Load { used: Option<Mib>, utilisation: Option<u8> }
}

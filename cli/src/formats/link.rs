//! What a node and the server say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rota_core::internal::{
    CardCondition, CardInfo, Finish, Hardware, JobId, Mib, Name, Outsider, Reading, RunId, Span,
};

use super::frozen;
use crate::supervisor::protocol::{Launch, ToSupervisor};
use crate::wire::link::*;
use crate::wire::{tls::Digest, token::Token};

frozen! {
    struct Token { node: Name, addresses: Vec<String>, fingerprint: Digest, secret: Secret }
    struct Version(u32);
    struct Greeting { node: Name, key: Secret, purpose: Purpose }
    enum Purpose {
        Join(secret: Secret), Work { boot: String },
        Command { user: String, uid: u32, gid: u32, is_system: bool }, Serve(ticket: u64)
    }
    enum Admission { Granted(patience: Span), Refused(why: String), Barred(why: String) }

    enum Order {
        Run(run: RunId, assignment: Box<Assignment>),
        Prepare { run: RunId, serial: u64, needs: Needs, empty: Option<OsString> },
        Tell(run: RunId, message: ToSupervisor), Forget(run: RunId),
        Serve { ticket: u64, service: Service }, Discover, Tidy(age: Span), Dismiss,
        Simulate(is_simulated: bool), Evict { pid: u32, by_force: bool }
    }
    struct Assignment {
        launch: Result<(Launch, Needs), String>, may_decline: bool, stop: Option<ToSupervisor>,
        limit: Option<Option<Span>>, cards: Vec<(u32, CardInfo)>, allotment: Allotment
    }
    struct Allotment { slice: Option<Mib>, mem: Option<Mib>, cpus: Option<u32> }
    struct Needs { user: Name, ids: Option<(u32, u32)>, vouched: bool, folder: OsString }
    enum Service {
        Output { job: JobId, file: Option<OsString>, owner: Needs }, Supervisor(run: RunId)
    }
    struct Unavailable { not_found: bool, why: String }

    enum Report {
        Here {
            hardware: Hardware, runs: Vec<(RunId, Found)>, conditions: BTreeMap<Name, CardCondition>
        },
        Ended { run: RunId, finish: Finish, ago: Span, reading: Reading },
        Prepared { run: RunId, serial: u64, port: Result<u16, String> },
        Supplied(reason: String), Conditions(conditions: BTreeMap<Name, CardCondition>),
        Hardware { hardware: Hardware, anew: bool }, Started(run: RunId),
        Readings(readings: Readings)
    }
    enum Found { Alive, Remains, Ended(finish: Finish, ago: Span) }
    struct CardCondition { trouble: Option<String>, outside: Vec<Outsider>, withheld: Mib }
    struct Outsider { pid: u32, user: Option<Name>, vram_mib: Option<u64>, job: Option<JobId> }
    struct Readings {
        runs: Vec<(RunId, Reading)>, cards: BTreeMap<Name, Load>, outside_for: Vec<(u32, Span)>
    }
    struct Load { used: Option<Mib>, utilisation: Option<u8> }
}

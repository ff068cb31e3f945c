//! What a node and the server say to each other.
//!
//! A node dials one connection for each purpose. It sends a [`Version`] and a [`Greeting`], and is
//! answered with an [`Admission`]; those three never change. The server is upgraded first, so it
//! must understand the previous release, and send a node only what that node's version knows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::time::Duration;

use rota_core::hardware::{CardCondition, CardInfo, Hardware};
use rota_core::job::{EndFacts, Finish, JobId, PutOffReason, Reading, RunId};
use rota_core::units::{Mib, Span};
use rota_core::words::Name;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::frame;
use crate::formats::Format;
use crate::payload::{Environment, Snapshot, Workdir};
use crate::sys::disk::Disk;
use crate::sys::folder::FolderId;
use crate::wire::run::{Launch, ToSupervisor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u32);

pub const VERSION: Version = Version(2);
pub const MIN_VERSION: Version = Version(1);

/// The bound on all that is read before the other side is known.
pub const MAX_GREETING_BYTES: usize = 8 << 10;

pub type Secret = [u8; 32];

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type Connection = Box<dyn Duplex>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub node: Name,
    pub key: Secret,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To trade an invitation for the acceptance of its key.
    Join(Secret),
    /// To take [`Order`]s and send [`Report`]s. `boot` differs whenever its runs may be gone.
    Work { boot: String },
    /// To pass on one command of this user's.
    Command { user: String, uid: u32, gid: u32, is_system: bool },
    /// To give the [`Service`] that was ordered with this ticket.
    Serve(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// With how long either side may go unheard.
    Granted(Span),
    /// The node may try again later.
    Refused(String),
    /// Trying again will not help.
    Barred(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Take this run to its end: start it unless it has been started, and report its end. A repeat is
    /// harmless.
    Run(RunId, Box<Assignment>),
    /// Say whether a run on several nodes could start here, and start nothing.
    Prepare {
        run: RunId,
        serial: u64,
        needs: Needs,
        empty: Option<OsString>,
        /// An output file that must not exist yet.
        unused_name: Option<OsString>,
    },
    Tell(RunId, ToSupervisor),
    /// The run's end is committed.
    Forget(RunId),
    Serve {
        ticket: u64,
        service: Service,
    },
    /// Look at the hardware again.
    Discover,
    /// Remove kept output that is older than this.
    Tidy(Span),
    /// The node has been removed from the cluster, and must stop its runs.
    Dismiss,
    /// Whether the configuration gives the node's cards. This comes before any run.
    Simulate(bool),
    /// End this outside process.
    Evict {
        pid: u32,
        by_force: bool,
    },
    /// Say whether the node has each of these very folders, by their keys. New in version 2.
    Inspect(Vec<(u64, Needs)>),
    /// What the node must know of `[cards]`. New in version 2.
    CardRules {
        ignore: Vec<String>,
        kill_outside_after: Option<Span>,
    },
    /// The node's name is now this. The server knows it by its key in any case. New in version 2.
    Rename(Name),
    /// Keep logins from the cards with these UUIDs, or with `None` let them in. New in version 2.
    DenyLogins(Option<Vec<Name>>),
    /// Someone has asked how the cards are. New in version 2.
    Look,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The launch, or why there can be none. The node fills in what only it knows.
    pub launch: Result<(Launch, Needs), String>,
    /// Whether to make sure of the folder first, since another node might have it.
    pub may_decline: bool,
    /// The order to stop, if it has been given.
    pub stop: Option<ToSupervisor>,
    /// A time limit that may differ from the one at its launch.
    pub limit: Option<Option<Span>>,
    pub cards: Vec<(u32, CardInfo)>,
    pub allotment: Allotment,
    pub grace: Span,
    pub checkout: Option<Checkout>,
}

impl Assignment {
    /// For a run that the node has and the server does not know.
    pub fn of_unknown_run(stop: Option<ToSupervisor>, grace: Span) -> Assignment {
        Assignment {
            launch: Err("it is unknown to the server".into()),
            may_decline: false,
            stop,
            limit: None,
            cards: Vec::new(),
            allotment: Allotment::default(),
            grace,
            checkout: None,
        }
    }
}

/// How to make the copy that a snapshot job runs in. Version 1 does not know it, and gets no such job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    pub snapshot: Snapshot,
    /// The name of the folder that holds the copy.
    pub name: String,
    /// Names this run on this node among those that use the copy.
    pub holder: String,
    /// The node has the project if it has this very folder. Without an id, any of that path will do.
    pub folder: OsString,
    pub folder_id: Option<FolderId>,
    /// Where the node has put the copy before.
    pub workdir: Option<Workdir>,
}

/// What a run is to be held to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allotment {
    /// The memory on each card, if the run shares its cards.
    pub slice: Option<Mib>,
    /// The memory that it asked of each card, shared or not.
    pub vram: Option<Mib>,
    pub mem: Option<Mib>,
    /// A job that named no number is not pinned.
    pub cpus: Option<u32>,
}

/// What a node must have to run a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Needs {
    pub user: Name,
    /// The uid and gid, if the job was submitted on this very node.
    pub ids: Option<(u32, u32)>,
    /// The job was submitted on another node's word, which is not good for a system account.
    pub vouched: bool,
    pub folder: OsString,
    /// The very folder that must be at that path, unless any will do.
    pub folder_id: Option<FolderId>,
    /// The folder of a Python environment.
    pub environment: Option<OsString>,
    /// Version 1 does not know this, and gets no such job.
    pub image: Option<ImageNeeds>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageNeeds {
    pub image: String,
    pub mounts: Option<String>,
    /// The job's variables that say where its images are kept, and how to reach a registry.
    pub environment: Environment,
    /// The job, or its whole array, and which of its runs this is.
    pub asker: RunId,
}

/// The node first sends a `Result<u64, Unavailable>`, with a file's inode number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Service {
    /// This file as the job's user reads it, or else the job's capture. Each offset that the client
    /// sends is answered with a [`Piece`].
    Output { job: JobId, file: Option<OsString>, owner: Needs },
    /// Whatever a client may say to the run's supervisor.
    Supervisor(RunId),
    /// The answer to [`Report::CheckingOut`]. The node speaks first, without an inode number.
    Snapshot(RunId),
    /// An archive of what was written in this copy, as its `owner` reads it.
    Written { workdir: Workdir, owner: Needs },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The size of the whole file.
    pub size: u64,
    pub bytes: Vec<u8>,
    /// The bytes from the offset up to here have been dropped.
    pub resumes_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    pub not_found: bool,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// The first report on each connection.
    Here {
        hardware: Hardware,
        runs: Vec<(RunId, Found)>,
        conditions: BTreeMap<Name, CardCondition>,
    },
    /// The end is dated by how long `ago` it was, since two machines' clocks need not agree.
    Ended {
        run: RunId,
        finish: Finish,
        ago: Span,
        reading: Reading,
        facts: EndFacts,
    },
    /// The answer to [`Order::Prepare`]: a free port, or what the node lacks.
    Prepared {
        run: RunId,
        serial: u64,
        port: Result<u16, String>,
        hindrance: Option<PutOffReason>,
    },
    /// What the node gave as its reason to decline a job may no longer hold.
    Supplied(String),
    /// Each card's condition, by UUID.
    Conditions(BTreeMap<Name, CardCondition>),
    /// `anew` answers an [`Order::Discover`].
    Hardware {
        hardware: Hardware,
        anew: bool,
    },
    /// The run's command has started.
    Started(RunId),
    Readings(Readings),
    /// The answer to [`Order::Inspect`], without the folders that did not answer.
    Inspected(BTreeMap<u64, bool>),
    /// The run's copy goes here. The run waits until the server has stored that.
    CheckingOut {
        run: RunId,
        workdir: Workdir,
    },
    /// The disk of the node's state folder. New in version 2.
    Disk(Disk),
}

/// What changes from second to second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    pub runs: Vec<(RunId, Reading)>,
    /// Each card's load, by UUID.
    pub cards: BTreeMap<Name, Load>,
    /// For how long each outside process has been seen.
    pub outside_for: Vec<(u32, Span)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub used: Option<Mib>,
    pub utilisation: Option<u8>,
}

/// What a node has of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Alive(Option<Held>),
    /// Files, and neither a supervisor nor a record of its end.
    Remains,
    Ended(Finish, Span, EndFacts),
}

/// What a live run's processes show of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// The cards' UUIDs.
    pub cards: Vec<Name>,
    pub age: Span,
}

/// Sends and receives until the other side has gone unheard for `idle_timeout`, or there is nothing
/// more to send. An empty message shows that a side is alive.
pub async fn exchange<In: Format, Out: Format>(
    connection: impl Duplex,
    idle_timeout: Duration,
    mut outgoing: UnboundedReceiver<Out>,
    mut incoming: impl FnMut(In),
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let listen = async {
        loop {
            let next = frame::read_async::<Option<In>>(&mut reader);
            if let Some(message) = timeout(idle_timeout, next).await?? {
                incoming(message);
            }
        }
    };
    let speak = async {
        loop {
            let message = match timeout(idle_timeout / 3, outgoing.recv()).await {
                Ok(None) => return Ok(()),
                message => message.ok().flatten(),
            };
            frame::write_async(&mut writer, &message).await?;
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = speak => ended,
    }
}

/// Why a connection ended, in a few words.
pub fn disconnect_reason(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof => "the connection was closed".into(),
        ErrorKind::TimedOut => "no answer".into(),
        _ => crate::sys::reason(error),
    }
}

//! What a client and the server say to each other.
//!
//! A connection carries one request. Each side first sends a [`Hello`] frame. [`Hello`],
//! [`Request::Stop`], [`Reply::Done`], [`Reply::Refused`] and [`Reply::Away`] never change, so that
//! any version can stop any other.

pub mod frame;
mod frozen;
pub mod link;
pub mod listing;
pub mod run;
pub mod stored;
pub mod tls;
pub mod token;

use std::collections::BTreeMap;
use std::ffi::OsString;

use rota_core::command::{Accepted, Acted, Filter, NodeChange, RuleChange, Selection};
use rota_core::explain::{Reason, Why};
use rota_core::hardware::Hardware;
use rota_core::job::{Action, Job, JobId, JobOptions, JobRef, JobState, Topic};
use rota_core::units::{Span, Time};
use rota_core::usage::UsageRow;
use rota_core::view::{AccountView, BookingView, BudgetView, GpuView, LabView, NodeView};
use rota_core::words::Name;

pub use listing::Listed;

use crate::audit::AuditEntry;
use crate::payload::sweep::Params;
use crate::payload::{CommandLine, Payload, Workdir};
use crate::wire::stored::{Bookmark, Object, PastPage, Programs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub magic: [u8; 4],
    pub version: u32,
}

/// A server names the oldest version that it serves, which the commands on older nodes speak.
pub const HELLO: Hello = Hello { magic: *b"rota", version: 1 };
/// Raised with each release that adds to a request, so that no older server passes over an option.
pub const CLIENT_HELLO: Hello = Hello { version: 2, ..HELLO };

impl Hello {
    pub fn is_understood(self) -> bool {
        self.magic == HELLO.magic && (HELLO.version..=CLIENT_HELLO.version).contains(&self.version)
    }
}

/// The time of a submission, then random bytes. A repeat with the same key gets the same job.
pub type SubmitKey = [u8; 20];

#[derive(Clone, Debug)]
pub enum Request {
    Stop,
    Reload,
    Submit {
        key: SubmitKey,
        options: Box<JobOptions>,
        payload: Box<Payload>,
    },
    Update {
        job: JobRef,
        options: Box<JobOptions>,
    },
    Act {
        action: Action,
        selection: Selection,
    },
    /// The changes are made all or none.
    Rules(Vec<RuleChange>),
    Query(Query),
    Nodes {
        names: Vec<Name>,
        change: NodeChange,
    },
    Invite {
        name: String,
        lasting: Span,
        /// Unless empty, this becomes the node's `speaks_for`.
        speaks_for: Vec<String>,
    },
    RemoveNode {
        name: Name,
        force: bool,
    },
    /// Go over to the state that `rota import` has put beside the present one.
    Import,
    /// After a [`Reply::Done`], the connection leads to the node's [`link::Service`].
    Reach {
        job: JobId,
        node: Name,
        target: Target,
    },
    /// After a [`Reply::Done`], the connection takes the snapshot whose listing has this digest.
    Upload(tls::Digest),
    /// A requeue with new options. One without is a [`Request::Act`].
    Requeue {
        hold: bool,
        selection: Selection,
        options: Box<JobOptions>,
    },
    User {
        name: Name,
        change: UserChange,
    },
    RenameNode {
        old: Name,
        new: Name,
    },
    /// Send one event by each way under `[notify]`. The reply is [`Reply::Deliveries`].
    TestNotify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserChange {
    /// Say what a removal would do, and change nothing.
    PlanRemoval,
    Remove,
    Add,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Output,
    Supervisor,
    /// The file that standard error has of its own.
    Errors,
    /// What the job wrote in its snapshot's copy.
    Written,
}

#[derive(Clone, Debug)]
pub enum Query {
    Queue(Filter),
    /// One page of ended jobs, newest first.
    History {
        filter: Filter,
        before: Option<JobId>,
    },
    /// The job, or all tasks of the array.
    Records(JobRef),
    Show(JobRef),
    Why(JobRef),
    /// A [`Reply::Detail`] now and after each change, until the job ends. If the job is the
    /// caller's own, the caller counts as its client.
    Watch(JobRef),
    /// One [`Reply::Detail`] when all has ended: of the first task that failed, if any did.
    Wait(JobRef),
    Cluster,
    Accounts,
    Lab,
    /// What would become of such a job: a [`Reply::Tried`].
    Try(Box<JobOptions>, Box<Payload>),
    Rules,
    Policy,
    /// One page of past submissions, after the one with this key.
    Submissions(Vec<u8>),
    /// One page of the audit log, newest first.
    Audit {
        before: u64,
    },
    /// One page of everything that is stored, as [`Reply::Stored`] and then [`Reply::StoredPage`].
    Export(Option<Bookmark>),
    /// What the jobs that the history has forgotten used in this period.
    Usage {
        filter: Filter,
        from: Time,
        until: Time,
    },
    /// [`Query::Why`] from a command that waits with the job, and can wait for the answer too. It is
    /// [`Reply::Done`] if the job's reason is still this.
    WhyStill(JobRef, Option<Reason>),
    /// When these waiting jobs start, going by time limits.
    Starts(Vec<JobId>),
    /// Some bytes of a user's snapshots, for a backup. The [`Reply::Piece`] at the end is empty.
    Piece {
        user: Name,
        object: Object,
        offset: u64,
    },
    /// What these jobs were given to run. The reply may cover only the first of them.
    Invocations(Vec<JobId>),
    /// As `Watch`, from a command that only looks on.
    Observe(JobRef),
    Budgets(Filter),
    /// The script that the job runs.
    Script(JobRef),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Refused(String),
    /// From a node that cannot reach the server. The request was not passed on.
    Away(String),
    /// The server is stopping because it was told to.
    Stopping,
    /// A refusal of the scheduler's.
    RefusedFor(Topic, String),
    Lab(Box<LabView>),
    Tried {
        job: Box<Job>,
        why: Why,
        notes: Vec<String>,
    },
    /// The text of the rules, the scripts in force, and their view of the lab as JSON.
    Policy {
        rules: String,
        programs: Programs,
        lab: String,
    },
    Submissions(PastPage),
    Accepted(Accepted),
    Acted(Acted),
    /// Part of a list, which a [`Reply::Done`] ends.
    Jobs(listing::Listing),
    Page {
        jobs: Vec<Job>,
        /// What some could have asked for instead.
        hints: BTreeMap<JobId, String>,
        next: Option<JobId>,
    },
    Detail(Box<Detail>),
    Why(Why),
    Cluster {
        nodes: Vec<NodeView>,
        gpus: Vec<GpuView>,
        holders: Vec<Job>,
        bookings: Vec<BookingView>,
    },
    Notes(Vec<String>),
    Invited(token::Token),
    /// Keys, each with its value unless it has been removed.
    Stored(Vec<(Vec<u8>, Option<Vec<u8>>)>),
    /// Where the next page starts, or `None` after the last.
    StoredPage(Option<Bookmark>),
    Accounts(Vec<AccountView>),
    /// The text of the rules in force, and what each node has said of itself.
    Rules {
        text: String,
        machines: BTreeMap<Name, Hardware>,
        groups: rota_core::config::Groups,
    },
    Audit {
        entries: Vec<AuditEntry>,
        next: Option<u64>,
    },
    Usage(Vec<UsageRow>),
    Starts(BTreeMap<JobId, Time>),
    Piece(Vec<u8>),
    Invocations(Vec<Invocation>),
    Budgets(Vec<BudgetView>),
    Deliveries(Vec<Delivery>),
    /// `None` if the job runs a command.
    Script(Option<Vec<u8>>),
}

/// How a test event fared with one receiver.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub to: String,
    pub error: Option<String>,
    /// How many real events wait for the receiver.
    pub waiting: usize,
}

/// A task's parameters, or else a job's words. It is empty for all but its owner and admins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invocation {
    pub params: Params,
    pub words: Vec<String>,
}

pub type Invocations = BTreeMap<JobId, Invocation>;

#[derive(Clone, Debug)]
pub struct Detail {
    pub job: Job,
    pub reason: Option<Reason>,
    /// If a whole array was named, how many of its tasks are in each state.
    pub tally: Vec<(JobState, u32)>,
    /// Whether the job's last run was on a simulated node.
    pub simulated: bool,
    pub is_idle: bool,
    /// What the job could have asked for instead.
    pub hint: Option<String>,
    /// Given only to the job's owner and to admins.
    pub private: Option<Private>,
}

#[derive(Clone, Debug)]
pub struct Private {
    pub command: CommandLine,
    pub output_file: Option<OsString>,
    pub error_file: Option<OsString>,
    /// Each node that the job has run on. Those of its last run come last, by rank.
    pub places: Vec<Place>,
    /// The digest of its script as a [`crate::wire::stored::Blob`].
    pub script: Option<tls::Digest>,
    pub workdirs: BTreeMap<Name, Workdir>,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub node: Name,
    /// The node is the caller's own host.
    pub is_here: bool,
    pub in_last_run: bool,
    /// Where the caller can reach the node, if the server knows.
    pub address: Option<String>,
    pub output_file: Option<OsString>,
}

impl Reply {
    pub fn refusal(why: &anyhow::Error) -> Reply {
        match why.downcast_ref::<rota_core::job::Refusal>() {
            Some(refusal) => Reply::RefusedFor(refusal.topic(), format!("{why:#}")),
            None => Reply::Refused(format!("{why:#}")),
        }
    }
}

//! What goes into the scheduler, and what comes out.

use alloc::boxed::Box;

use crate::config::PreemptMode;
use crate::job::{ArraySpec, Begin, EndFacts, Finish, JobId, JobRef, Recipients, RunId, Signal};
use crate::prelude::*;
use crate::units::{Span, Time, Vram};

/// Who gave a command, as established by whoever drives the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub user: Name,
    /// Root, or the user whose own server this is.
    pub owns_server: bool,
    /// False for a command from a node that is not trusted with an admin's or coordinator's rights.
    pub trusted: bool,
    /// The node that the command came from, unless that is the server's own host.
    pub node: Option<Name>,
    /// `node` does not speak for the user, who can then start and touch jobs only there.
    pub is_confined: bool,
}

impl Caller {
    /// Someone on the server's own host.
    pub fn local(user: Name, owns_server: bool) -> Caller {
        Caller { user, owns_server, trusted: true, node: None, is_confined: false }
    }

    /// Someone at a node, with the least rights.
    pub fn at(node: Name, user: Name) -> Caller {
        Caller { user, owns_server: false, trusted: false, node: Some(node), is_confined: true }
    }

    pub(crate) fn confined_to(&self) -> Option<&Name> {
        if self.is_confined { self.node.as_ref() } else { None }
    }
}

/// Keys such as `per_user.gpus`, each with a value, or with none to remove it.
pub type LimitSettings = Vec<(String, Option<String>)>;

/// A change to one account in `rota.toml`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccountChange {
    Add {
        parent: Option<String>,
        shares: Option<u32>,
    },
    Remove,
    Members {
        coordinators: bool,
        add: bool,
        names: Vec<String>,
    },
    /// Makes the account this member's default.
    DefaultFor(String),
    Shares(u32),
    Limits(LimitSettings),
    /// The only partitions that this member may use. With none, they may use any.
    Partitions(String, Vec<String>),
}

impl AccountChange {
    pub fn verb(&self) -> &'static str {
        match self {
            AccountChange::Add { .. } => "add",
            AccountChange::Remove => "remove",
            AccountChange::Members { coordinators: false, add: true, .. } => "add users to",
            AccountChange::Members { coordinators: false, add: false, .. } => "remove users from",
            AccountChange::Members { coordinators: true, add: true, .. } => "add coordinators to",
            AccountChange::Members { coordinators: true, add: false, .. } => {
                "remove coordinators from"
            }
            AccountChange::DefaultFor(_) => "change a user's default to",
            AccountChange::Partitions(..) => "give partitions to the users of",
            AccountChange::Shares(_) => "set the shares of",
            AccountChange::Limits(_) => "set the limits of",
        }
    }
}

/// A change to `rota.toml`. All but those of accounts and bookings are for admins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleChange {
    Account(String, AccountChange),
    ClusterLimits(LimitSettings),
    /// `None` puts the account at the top.
    Parent(String, Option<String>),
    /// The QOS that an account, or a user, may ask for.
    AccountQos(String, Vec<String>),
    UserQos(String, Vec<String>),
    Qos(String, QosChange),
    Partition(String, PartitionChange),
    /// A node's `speaks_for`.
    SpeaksFor(String, Vec<String>),
    Book(Box<NewBooking>),
    Unbook(String),
}

/// A booking as it is asked for. Without holders, it is for whoever asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewBooking {
    pub name: String,
    pub users: Vec<String>,
    pub account: Option<String>,
    pub gpus: u32,
    pub vram: Option<Vram>,
    pub gpu_type: Option<String>,
    /// A list of hosts.
    pub node: Option<String>,
    pub at: Option<Begin>,
    pub lasting: Option<Span>,
    /// Weekly hours in place of `at` and `lasting`, between `from` and `until`.
    pub every: Option<String>,
    pub from: Option<Begin>,
    pub until: Option<Begin>,
    pub preempts: bool,
}

/// A change to one partition. An empty list means every node, account or user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionChange {
    Add,
    Remove,
    Nodes(Vec<String>),
    Accounts(Vec<String>),
    Qos(Option<String>),
    Tier(i32),
    Default(bool),
    Limits(LimitSettings),
    Users(Vec<String>),
    PreemptMode(PreemptMode),
    /// Keys of its `defaults`, each with a value or none.
    Defaults(LimitSettings),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QosChange {
    Add,
    Remove,
    Priority(i32),
    Preempts(Vec<String>),
    OverPartition(bool),
    Limits(LimitSettings),
}

/// Jobs by id, by filter, or by both at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub jobs: Vec<JobRef>,
    /// Some tasks of each of these arrays.
    pub tasks: Vec<(JobId, ArraySpec)>,
    pub filter: Filter,
    /// Of the named jobs and tasks, only those that have failed.
    pub only_failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub user: Option<String>,
    pub account: Option<String>,
    /// A name, or a glob for several.
    pub name: Option<String>,
}

/// The answer to a submission or an update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    pub id: JobId,
    pub notes: Vec<String>,
}

/// The answer to an [`Action`](crate::job::Action).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acted {
    pub count: u64,
    /// By user and account, the first job and the count of each record that was acted on.
    pub jobs: BTreeMap<(Name, Name), Vec<(JobRef, u32)>>,
    /// Why some of the named jobs were left as they are.
    pub notes: Vec<String>,
}

/// A change to a node's availability.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeChange {
    Drain {
        reason: String,
    },
    /// A window for maintenance, which jobs are planned around.
    Close {
        from: Begin,
        lasting: Span,
        reason: String,
    },
    /// A silent node is known to be off, so its jobs may start elsewhere.
    GiveUp,
    /// Lifts a drain, and the window that has begun or comes next.
    Resume,
}

/// An order for a node. Carry it out only once the changes that came with it are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Launch(RunId),
    Stop(RunId),
    /// As `Stop`, but the job gets its warning signal first.
    Preempt(RunId),
    Signal {
        run: RunId,
        signal: Signal,
        to: Recipients,
    },
    SetLimit(RunId, Option<Span>),
}

/// A node's word that a run is over and has left nothing behind. Repeats are harmless.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunEnd {
    pub run: RunId,
    /// `None` means that the run is over on all of its nodes.
    pub node: Option<Name>,
    pub at: Time,
    pub finish: Finish,
    pub facts: EndFacts,
}

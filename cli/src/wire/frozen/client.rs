//! What a client and the server say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rota_core::command::{
    Accepted, AccountChange, Acted, Filter, LimitSettings, NewBooking, NodeChange, PartitionChange,
    QosChange, RuleChange, Selection,
};
use rota_core::config::{Backfill, JobDefaults, MemoryRule, Order, PreemptMode};
use rota_core::config::{Groups, Role};
use rota_core::explain::{LimitUse, Reason, Why};
use rota_core::hardware::Hardware;
use rota_core::job::{
    Action, ArraySpec, Begin, GresList, Job, JobId, JobOptions, JobRef, JobState, SubmitCommand,
    Topic,
};
use rota_core::units::{Figure, Mib, Span, Time, TimeLimit, Vram};
use rota_core::usage::UsageRow;
use rota_core::view::{
    AccountView, BookingView, BudgetView, GpuState, GpuView, LabView, LimitView, NodeView,
    PartitionView, QosView,
};
use rota_core::words::Name;

use crate::audit::AuditEntry;
use crate::formats::{Added, Format, as_is, frozen};
use crate::payload::{CommandLine, Environment, Payload, Workdir};
use crate::wire::listing::{Listing, Marks};
use crate::wire::stored::{Asked, Blob, Bookmark, Object, Past, PastPage, Programs};
use crate::wire::{
    Delivery, Detail, Hello, Invocation, Listed, Place, Private, Query, Reply, Request, SubmitKey,
    Target, UserChange, tls::Digest, token::Token,
};
use rota_core::policy::Program;

as_is!(ArraySpec, GresList, TimeLimit, Reason, Figure);
// The core makes these only to be sent. One that gains a field needs a twin first.
as_is!(QosView, LimitView, Order, Backfill, MemoryRule, PreemptMode);
as_is!(NodeView, GpuState, AccountView, BudgetView);

/// Version 1 knows four states of a card. A later one travels as an added field, behind the state
/// that version 1 gave such a card.
impl Format for GpuView {
    type Twin = GpuView;

    fn freeze(&self, added: &mut Added) -> GpuView {
        let state = match self.state {
            GpuState::Unavailable => GpuState::Unhealthy,
            GpuState::Reserved => GpuState::Free,
            known => known,
        };
        added.put("GpuView.state", &(state != self.state).then_some(self.state));
        GpuView { state, ..self.clone() }
    }

    fn thaw(twin: GpuView, added: &mut Added) -> GpuView {
        let later: Option<GpuState> = added.take("GpuView.state");
        GpuView { state: later.unwrap_or(twin.state), ..twin }
    }
}

frozen! {
    struct Hello { magic: [u8; 4], version: u32 }

    enum Request {
        Stop, Reload, Submit { key: SubmitKey, options: Box<JobOptions>, payload: Box<Payload> },
        Update { job: JobRef, options: Box<JobOptions> },
        Act { action: Action, selection: Selection }, Rules(changes: Vec<RuleChange>),
        Query(query: Query), Nodes { names: Vec<Name>, change: NodeChange },
        Invite { name: String, lasting: Span; added speaks_for: Vec<String> },
        RemoveNode { name: Name, force: bool }, Import,
        Reach { job: JobId, node: Name, target: Target }, Upload(listing: Digest),
        Requeue { hold: bool, selection: Selection, options: Box<JobOptions> },
        User { name: Name, change: UserChange }, RenameNode { old: Name, new: Name }, TestNotify
    }
    enum UserChange { PlanRemoval, Remove, Add }
    enum Target { Output, Supervisor, Errors, Written }
    enum Query {
        Queue(filter: Filter), History { filter: Filter, before: Option<JobId> },
        Records(job: JobRef), Show(job: JobRef), Why(job: JobRef), Watch(job: JobRef),
        Wait(job: JobRef), Cluster, Accounts, Lab,
        Try(options: Box<JobOptions>, payload: Box<Payload>), Rules, Policy,
        Submissions(after: Vec<u8>), Audit { before: u64 }, Export(bookmark: Option<Bookmark>),
        Usage { filter: Filter, from: Time, until: Time },
        WhyStill(job: JobRef, reason: Option<Reason>), Starts(jobs: Vec<JobId>),
        Piece { user: Name, object: Object, offset: u64 }, Invocations(jobs: Vec<JobId>),
        Observe(job: JobRef), Budgets(filter: Filter), Script(job: JobRef)
    }
    struct Selection {
        jobs: Vec<JobRef>, filter: Filter; added tasks: Vec<(JobId, ArraySpec)>, only_failed: bool
    }
    struct Filter { user: Option<String>, account: Option<String>, name: Option<String> }
    struct Bookmark { journal: [u8; 8], changes_seen: usize, last_key: Vec<u8> }
    enum NodeChange {
        Drain { reason: String }, Close { from: Begin, lasting: Span, reason: String }, GiveUp,
        Resume
    }

    enum RuleChange {
        Account(account: String, change: AccountChange), ClusterLimits(settings: LimitSettings),
        Parent(account: String, parent: Option<String>),
        AccountQos(account: String, names: Vec<String>), UserQos(user: String, names: Vec<String>),
        Qos(name: String, change: QosChange), Partition(name: String, change: PartitionChange),
        SpeaksFor(node: String, users: Vec<String>), Book(booking: Box<NewBooking>),
        Unbook(name: String)
    }
    struct NewBooking {
        name: String, users: Vec<String>, account: Option<String>, gpus: u32, vram: Option<Vram>,
        gpu_type: Option<String>, node: Option<String>, at: Option<Begin>, lasting: Option<Span>,
        every: Option<String>, from: Option<Begin>, until: Option<Begin>, preempts: bool
    }
    struct BookingView {
        name: Name, users: Vec<Name>, account: Option<Name>, holders: String, gpus: u32,
        vram_mib: Option<u64>, gpu_type: Option<String>, every: Option<String>, from: u64,
        until: u64, active: bool, cards: Vec<String>, usable: u32, notes: Vec<String>;
        added asked: NewBooking
    }
    enum AccountChange {
        Add { parent: Option<String>, shares: Option<u32> }, Remove,
        Members { coordinators: bool, add: bool, names: Vec<String> }, DefaultFor(user: String),
        Shares(shares: u32), Limits(settings: LimitSettings),
        Partitions(user: String, names: Vec<String>)
    }
    enum PartitionChange {
        Add, Remove, Nodes(names: Vec<String>), Accounts(names: Vec<String>),
        Qos(name: Option<String>), Tier(tier: i32), Default(is_default: bool),
        Limits(settings: LimitSettings), Users(names: Vec<String>), PreemptMode(mode: PreemptMode),
        Defaults(settings: LimitSettings)
    }
    enum QosChange {
        Add, Remove, Priority(level: i32), Preempts(names: Vec<String>), OverPartition(lifts: bool),
        Limits(settings: LimitSettings)
    }

    struct LabView {
        name: Name, is_admin: bool, admins: Vec<Name>, partitions: Vec<PartitionView>,
        qos: Vec<QosView>, accounts: Vec<AccountView>, limits: Vec<LimitView>,
        default_accounts: BTreeMap<Name, Name>, user_qos: BTreeMap<Name, Vec<Name>>,
        uses: BTreeMap<(Name, Option<Name>), u64>, order: Order, backfill: Backfill, grace: Span,
        half_life: Span, default_time: Option<Span>, default_mem: Option<Mib>;
        added defaults: JobDefaults, memory: MemoryRule,
        member_partitions: BTreeMap<Name, BTreeMap<Name, Vec<Name>>>
    }
    struct PartitionView {
        name: Name, is_default: bool, forwards: bool, qos: Option<Name>,
        accounts: Option<Vec<Name>>, tier: i64, preempts: Vec<Name>;
        added users: Option<Vec<Name>>, defaults: JobDefaults, preempt_mode: Option<PreemptMode>
    }
    struct JobDefaults {
        time: Option<TimeLimit>, cpus: Option<u32>, cpus_per_gpu: Option<u32>, mem: Option<Mib>,
        mem_per_cpu: Option<Mib>, mem_per_gpu: Option<Mib>
    }

    enum Reply {
        Done, Refused(why: String), Away(why: String), Stopping,
        RefusedFor(topic: Topic, why: String), Lab(lab: Box<LabView>),
        Tried { job: Box<Job>, why: Why, notes: Vec<String> },
        Policy { rules: String, programs: Programs, lab: String }, Submissions(page: PastPage),
        Accepted(accepted: Accepted), Acted(acted: Acted), Jobs(listing: Listing),
        Page { jobs: Vec<Job>, hints: BTreeMap<JobId, String>, next: Option<JobId> },
        Detail(detail: Box<Detail>), Why(why: Why),
        Cluster { nodes: Vec<NodeView>, gpus: Vec<GpuView>, holders: Vec<Job>; added bookings: Vec<BookingView> },
        Notes(notes: Vec<String>), Invited(token: Token),
        Stored(entries: Vec<(Vec<u8>, Option<Vec<u8>>)>), StoredPage(next: Option<Bookmark>),
        Accounts(accounts: Vec<AccountView>),
        Rules { text: String, machines: BTreeMap<Name, Hardware>; added groups: Groups },
        Audit { entries: Vec<AuditEntry>, next: Option<u64> }, Usage(rows: Vec<UsageRow>),
        Starts(starts: BTreeMap<JobId, Time>), Piece(bytes: Vec<u8>),
        Invocations(found: Vec<Invocation>), Budgets(budgets: Vec<BudgetView>),
        Deliveries(all: Vec<Delivery>), Script(script: Option<Vec<u8>>)
    }
    struct Why {
        reason: Option<Reason>, text: String, blocked_by: Vec<JobId>, limit: Option<LimitUse>,
        estimated_start: Option<u64>, likely_start: Option<u64>, sooner: Vec<String>
    }
    struct LimitUse {
        scope: String, resource: String, used: Figure, max: Figure, per: String, place: String,
        jobs: Vec<JobId>;
        added renews: Option<u64>
    }
    struct Delivery { to: String, error: Option<String>, waiting: usize }
    struct Invocation { params: Vec<(String, String)>, words: Vec<String> }
    enum Topic {
        Account, Qos, Partition(name: Name), PartitionAccess, Node, Feature, Gres, Memory, Hardware,
        Limit(code: String), Policy(code: i64), Dependency, NotNow, UnknownJob, Forbidden, Ended,
        Started, WrongState, Other, Booking, BookingAccess
    }
    struct Accepted { id: JobId, notes: Vec<String> }
    struct Acted {
        count: u64, jobs: BTreeMap<(Name, Name), Vec<(JobRef, u32)>>, notes: Vec<String>
    }
    struct Listing(Vec<(Listed, Vec<Marks>)>);
    struct Listed {
        job: Box<Job>, turn: Option<u32>, is_idle: bool, reason: Option<Reason>, code: Option<Name>
    }
    struct Marks { id: JobId, submit: Time, place: u64, placed: Time, turn: Option<u32> }
    struct Detail {
        job: Job, reason: Option<Reason>, tally: Vec<(JobState, u32)>, simulated: bool,
        is_idle: bool, hint: Option<String>, private: Option<Private>
    }
    struct Private {
        command: CommandLine, output_file: Option<OsString>, error_file: Option<OsString>,
        places: Vec<Place>;
        added script: Option<Digest>, workdirs: BTreeMap<Name, Workdir>
    }
    struct Place {
        node: Name, is_here: bool, in_last_run: bool, output_file: Option<OsString>;
        added address: Option<String>
    }
    struct Asked {
        time: Time, fields: String, #[serde(rename = "door")] submit_command: Option<SubmitCommand>
    }
    enum Blob {
        Script(text: Vec<u8>), Environment(variables: Environment), Values(values: Vec<String>)
    }
    enum Object { File(digest: Digest), Listing(digest: Digest) }
    struct Programs(BTreeMap<Role, Program>);
    struct Program { main: String, files: BTreeMap<String, String> }
    struct PastPage {
        submissions: Vec<Past>, blobs: BTreeMap<Digest, Blob>, next: Option<Vec<u8>>
    }
    struct Past {
        job: Option<JobId>, asked: Asked, command: CommandLine, environment: Digest,
        script: Option<Digest>
    }
}

//! One method for each request. Each returns the value of the one kind of reply that answers it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use rota_core::command::{Accepted, Acted, Filter, NodeChange, RuleChange, Selection};
use rota_core::explain::{Reason, Why};
use rota_core::hardware::Hardware;
use rota_core::job::{Action, Job, JobId, JobOptions, JobRef, JobSet, Refusal};
use rota_core::units::{Span, Time};
use rota_core::usage::UsageRow;
use rota_core::view::{AccountView, BookingView, BudgetView, GpuView, LabView, NodeView};
use rota_core::words::Name;

use super::Client;
use super::connection::Exchange;
use crate::audit::AuditEntry;
use crate::payload::Payload;
use crate::wire::link::Unavailable;
use crate::wire::stored::{Object, PastPage, Programs};
use crate::wire::tls::Digest;
use crate::wire::token::Token;
use crate::wire::{
    Detail, Invocation, Invocations, Listed, Query, Reply, Request, SubmitKey, Target, UserChange,
    frame,
};

/// How long a node may take to open a file, or to send a piece of it.
const NODE_TIMEOUT: Duration = Duration::from_secs(40);

pub struct ClusterView {
    pub nodes: Vec<NodeView>,
    pub gpus: Vec<GpuView>,
    /// The jobs that hold cards.
    pub holders: Vec<Job>,
    pub bookings: Vec<BookingView>,
}

pub struct HistoryPage {
    pub jobs: Vec<Job>,
    /// What some of the jobs could have asked for instead.
    pub hints: BTreeMap<JobId, String>,
    /// The later pages have ids below this. `None` on the last page.
    pub next: Option<JobId>,
}

pub struct RulesInForce {
    pub text: String,
    /// What each node has said of itself.
    pub machines: BTreeMap<Name, Hardware>,
    /// The members of the rules' groups, as far as the server knows them.
    pub groups: rota_core::config::Groups,
}

pub struct PolicyInForce {
    pub rules: String,
    pub programs: Programs,
    /// The scripts' view of the lab, as JSON.
    pub lab: String,
}

/// What would become of a job if it were submitted.
pub struct DryRun {
    pub job: Box<Job>,
    pub why: Why,
    pub notes: Vec<String>,
}

pub enum JobUpdate {
    Detail(Box<Detail>),
    ServerAway,
}

/// A refusal that has no topic, or a reply of the wrong kind.
#[derive(Debug)]
struct ServerError(String);

impl std::fmt::Display for ServerError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the error is the server's answer, rather than a failure to get one.
pub fn is_refusal(error: &Error) -> bool {
    error.is::<Refusal>() || error.is::<ServerError>()
}

/// The error for any reply but the one that a request expects.
fn into_error(reply: Reply) -> Error {
    const WRONG_KIND: &str = "the server's answer makes no sense; restart it with `rota stop`";
    match reply {
        Reply::RefusedFor(topic, why) => Refusal::About(topic, why).into(),
        Reply::Refused(why) => Error::msg(ServerError(why)),
        _ => Error::msg(ServerError(WRONG_KIND.into())),
    }
}

/// The value of a reply that matches the pattern, or else the reply as an error.
macro_rules! expect {
    ($reply:expr, $pattern:pat => $value:expr) => {
        match $reply {
            $pattern => Ok($value),
            other => Err(into_error(other)),
        }
    };
}

/// Requests that change something. A `Vec<String>` holds the server's notes for the user.
impl Client {
    pub(super) fn submit(
        &self,
        key: SubmitKey,
        options: Box<JobOptions>,
        payload: Payload,
    ) -> Result<Accepted> {
        let request = Request::Submit { key, options, payload: payload.into() };
        expect!(self.call(&request)?, Reply::Accepted(accepted) => accepted)
    }

    pub fn update(&self, job: JobRef, options: Box<JobOptions>) -> Result<Vec<String>> {
        expect!(self.call(&Request::Update { job, options })?, Reply::Accepted(job) => job.notes)
    }

    pub fn act(&self, action: Action, selection: Selection) -> Result<Acted> {
        expect!(self.call(&Request::Act { action, selection })?, Reply::Acted(acted) => acted)
    }

    pub fn requeue_with(
        &self,
        hold: bool,
        selection: Selection,
        options: JobOptions,
    ) -> Result<Acted> {
        let request = Request::Requeue { hold, selection, options: options.into() };
        expect!(self.call(&request)?, Reply::Acted(acted) => acted)
    }

    pub fn reload(&self) -> Result<Vec<String>> {
        expect!(self.call(&Request::Reload)?, Reply::Notes(notes) => notes)
    }

    pub fn test_notify(&self) -> Result<Vec<crate::wire::Delivery>> {
        expect!(self.call(&Request::TestNotify)?, Reply::Deliveries(all) => all)
    }

    /// The server makes all of the changes or none.
    pub fn change_rules(&self, changes: Vec<RuleChange>) -> Result<Vec<String>> {
        expect!(self.call(&Request::Rules(changes))?, Reply::Notes(notes) => notes)
    }

    pub fn change_nodes(&self, names: Vec<Name>, change: NodeChange) -> Result<Vec<String>> {
        expect!(self.call(&Request::Nodes { names, change })?, Reply::Notes(notes) => notes)
    }

    pub fn remove_node(&self, name: Name, force: bool) -> Result<Vec<String>> {
        expect!(self.call(&Request::RemoveNode { name, force })?, Reply::Notes(notes) => notes)
    }

    pub fn rename_node(&self, old: Name, new: Name) -> Result<Vec<String>> {
        expect!(self.call(&Request::RenameNode { old, new })?, Reply::Notes(notes) => notes)
    }

    /// The steps that [`Client::remove_user`] would take.
    pub fn plan_removal(&self, user: &str) -> Result<Vec<String>> {
        self.change_user(user, UserChange::PlanRemoval)
    }

    pub fn remove_user(&self, user: &str) -> Result<Vec<String>> {
        self.change_user(user, UserChange::Remove)
    }

    pub fn add_user(&self, user: &str) -> Result<Vec<String>> {
        self.change_user(user, UserChange::Add)
    }

    fn change_user(&self, user: &str, change: UserChange) -> Result<Vec<String>> {
        let request = Request::User { name: user.into(), change };
        expect!(self.call(&request)?, Reply::Notes(notes) => notes)
    }

    pub fn invite(&self, name: String, lasting: Span, speaks_for: Vec<String>) -> Result<Token> {
        let request = Request::Invite { name, lasting, speaks_for };
        expect!(self.call(&request)?, Reply::Invited(token) => token)
    }

    /// Stops the server at the other end of the connection, and waits until it has gone.
    pub fn stop(server: UnixStream) -> Result<()> {
        let mut exchange = Exchange::begin(server, &Request::Stop)?;
        // A server that was already stopping closes the connection without a reply.
        if let Ok(refusal @ (Reply::Refused(_) | Reply::RefusedFor(..))) = exchange.next() {
            return Err(into_error(refusal));
        }
        exchange.await_close();
        Ok(())
    }

    /// Makes the server restart on the state that `rota import` has put beside the present one.
    pub fn import(server: UnixStream) -> Result<()> {
        let mut exchange = Exchange::begin(server, &Request::Import)?;
        expect!(exchange.next()?, Reply::Done => exchange.await_close())
    }
}

/// Queries.
impl Client {
    fn ask(&self, query: Query) -> Result<Reply> {
        self.call(&Request::Query(query))
    }

    pub fn detail(&self, job: JobRef) -> Result<Detail> {
        expect!(self.ask(Query::Show(job))?, Reply::Detail(detail) => *detail)
    }

    pub fn why(&self, job: JobRef) -> Result<Why> {
        expect!(self.ask(Query::Why(job))?, Reply::Why(why) => why)
    }

    /// `None` if the job still waits for the `known` reason. A busy server answers this query last.
    pub fn why_if_changed(&self, job: JobRef, known: Option<Reason>) -> Result<Option<Why>> {
        match self.ask(Query::WhyStill(job, known))? {
            Reply::Done => Ok(None),
            reply => expect!(reply, Reply::Why(why) => Some(why)),
        }
    }

    /// When these waiting jobs start, going by time limits.
    pub fn starts(&self, jobs: Vec<JobId>) -> Result<BTreeMap<JobId, Time>> {
        expect!(self.ask(Query::Starts(jobs))?, Reply::Starts(starts) => starts)
    }

    pub(super) fn dry_run(&self, options: JobOptions, payload: Payload) -> Result<DryRun> {
        let reply = self.ask(Query::Try(options.into(), payload.into()))?;
        expect!(reply, Reply::Tried { job, why, notes } => DryRun { job, why, notes })
    }

    pub fn cluster(&self) -> Result<ClusterView> {
        expect!(self.ask(Query::Cluster)?,
            Reply::Cluster { nodes, gpus, holders, bookings } =>
                ClusterView { nodes, gpus, holders, bookings })
    }

    pub fn lab(&self) -> Result<LabView> {
        expect!(self.ask(Query::Lab)?, Reply::Lab(lab) => *lab)
    }

    pub fn accounts(&self) -> Result<Vec<AccountView>> {
        expect!(self.ask(Query::Accounts)?, Reply::Accounts(accounts) => accounts)
    }

    pub fn rules(&self) -> Result<RulesInForce> {
        let reply = self.ask(Query::Rules)?;
        expect!(reply, Reply::Rules { text, machines, groups } => RulesInForce { text, machines, groups })
    }

    /// The text of `rota.toml`. A user who may not read the file gets what the server shows to all.
    pub fn rules_text(&self) -> Result<String> {
        let is_denied = File::open(&self.instance.config)
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        if is_denied && let Ok(rules) = self.rules() {
            return Ok(rules.text);
        }
        self.instance.config_text()
    }

    pub fn policy(&self) -> Result<PolicyInForce> {
        expect!(self.ask(Query::Policy)?,
            Reply::Policy { rules, programs, lab } => PolicyInForce { rules, programs, lab })
    }

    /// One page of past submissions, after the one with this key.
    pub fn submissions(&self, after: Vec<u8>) -> Result<PastPage> {
        expect!(self.ask(Query::Submissions(after))?, Reply::Submissions(page) => page)
    }

    pub fn budgets(&self, filter: Filter) -> Result<Vec<BudgetView>> {
        expect!(self.ask(Query::Budgets(filter))?, Reply::Budgets(budgets) => budgets)
    }

    /// What the jobs that the history has forgotten used in this period.
    pub fn forgotten_usage(
        &self,
        filter: Filter,
        from: Time,
        until: Time,
    ) -> Result<Vec<UsageRow>> {
        expect!(self.ask(Query::Usage { filter, from, until })?, Reply::Usage(rows) => rows)
    }

    /// The ended jobs, newest first. Each page is asked for only when it is wanted.
    pub fn history(&self, filter: &Filter) -> impl Iterator<Item = Result<HistoryPage>> {
        self.history_before(filter, None)
    }

    pub fn history_before(
        &self,
        filter: &Filter,
        before: Option<JobId>,
    ) -> impl Iterator<Item = Result<HistoryPage>> {
        pages(before, move |before| {
            expect!(self.ask(Query::History { filter: filter.clone(), before })?,
                Reply::Page { jobs, hints, next } =>
                    (HistoryPage { jobs, hints, next }, next.map(Some)))
        })
    }

    /// The script that the job runs, as a submit policy left it. `None` if it runs a command.
    pub fn script(&self, job: JobRef) -> Result<Option<Vec<u8>>> {
        expect!(self.ask(Query::Script(job))?, Reply::Script(script) => script)
    }

    /// What these jobs were given to run. Those that the caller may not see are left out.
    pub fn invocations(&self, mut jobs: &[JobId]) -> Result<Invocations> {
        const PER_QUERY: usize = 500;
        let mut all = Invocations::new();
        while !jobs.is_empty() {
            let query = Query::Invocations(jobs[..jobs.len().min(PER_QUERY)].into());
            let found = expect!(self.ask(query)?, Reply::Invocations(found) => found)?;
            let (answered, rest) = jobs.split_at(found.len().clamp(1, jobs.len()));
            let pairs = answered.iter().copied().zip(found);
            all.extend(pairs.filter(|(_, one)| *one != Invocation::default()));
            jobs = rest;
        }
        Ok(all)
    }

    /// The audit log in pages, newest first.
    pub fn audit(&self) -> impl Iterator<Item = Result<Vec<AuditEntry>>> {
        pages(u64::MAX, move |before| {
            let reply = self.ask(Query::Audit { before })?;
            expect!(reply, Reply::Audit { entries, next } => (entries, next))
        })
    }

    /// Everything that is stored, in pages. Each key comes with its value, unless it was removed.
    pub fn export(&self) -> impl Iterator<Item = Result<Vec<StoredEntry>>> {
        pages(None, move |bookmark| {
            let request = Request::Query(Query::Export(bookmark));
            let (entries, last) = self.exchange(&request, |exchange| {
                let mut entries = Vec::new();
                loop {
                    match exchange.next()? {
                        Reply::Stored(part) => entries.extend(part),
                        last => return Ok((entries, last)),
                    }
                }
            })?;
            expect!(last, Reply::StoredPage(next) => (entries, next.map(Some)))
        })
    }

    /// A part of a user's snapshots, unless the server has lost it.
    pub fn snapshot_object(&self, user: &Name, object: Object) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        loop {
            match self.ask(Query::Piece {
                user: user.clone(),
                object,
                offset: bytes.len() as u64,
            })? {
                Reply::Piece(piece) if piece.is_empty() => return Ok(Some(bytes)),
                Reply::Piece(piece) => bytes.extend(piece),
                reply => return expect!(reply, Reply::Done => None),
            }
        }
    }

    /// A connection that takes the snapshot with this listing.
    pub(super) fn upload(&self, listing: Digest) -> Result<UnixStream> {
        let mut exchange = Exchange::begin(self.connect()?, &Request::Upload(listing))?;
        expect!(exchange.next()?, Reply::Done => exchange.stream)
    }

    /// The jobs that wait or run.
    pub fn queue(&self, filter: Filter) -> Result<Vec<Listed>> {
        self.list(Query::Queue(filter))
    }

    /// The records of a job, or of all the tasks of an array.
    pub fn records(&self, job: JobRef) -> Result<Vec<Listed>> {
        self.list(Query::Records(job))
    }

    /// The records of the set, cut down to the tasks that it names.
    pub fn records_within(&self, set: &JobSet) -> Result<Vec<Job>> {
        Ok(self.records(set.job)?.into_iter().flat_map(|listed| set.within(*listed.job)).collect())
    }

    /// One reference for each task that the set names, or one for a whole job or array.
    pub fn members(&self, set: &JobSet) -> Result<Vec<JobRef>> {
        if set.tasks.is_none() {
            return Ok(vec![set.job]);
        }
        let records = self.records_within(set)?;
        let tasks: Vec<_> = records.iter().flat_map(Job::singles).map(|job| job.label()).collect();
        ensure!(!tasks.is_empty(), Refusal::NoSuchTasks(set.clone()));
        Ok(tasks)
    }

    fn list(&self, query: Query) -> Result<Vec<Listed>> {
        self.exchange(&Request::Query(query), |exchange| {
            let mut all = Vec::new();
            loop {
                match exchange.next()? {
                    Reply::Jobs(part) => part.unpack_into(&mut all),
                    last => return Ok(expect!(last, Reply::Done => all)),
                }
            }
        })?
    }

    /// Reports on a thread of its own how the job is now and after each change, until it has ended.
    /// Meanwhile this process counts as the client of a job that needs one.
    pub fn watch(&self, job: JobRef, report: impl FnMut(Result<JobUpdate>) + Send + 'static) {
        self.spawn_follower(Query::Watch(job), report)
    }

    /// As `watch`, for a command that only looks on.
    pub fn observe(&self, job: JobRef, report: impl FnMut(Result<JobUpdate>) + Send + 'static) {
        self.spawn_follower(Query::Observe(job), report)
    }

    fn spawn_follower(
        &self,
        query: Query,
        mut report: impl FnMut(Result<JobUpdate>) + Send + 'static,
    ) {
        let client = self.clone();
        std::thread::spawn(move || {
            if let Err(why) = client.follow(query, |update| report(Ok(update))) {
                report(Err(why));
            }
        });
    }

    /// Returns once the job has ended. Of an array, it reports the first task that failed, if any.
    pub fn wait(&self, job: JobRef, report: impl FnMut(JobUpdate)) -> Result<()> {
        self.follow(Query::Wait(job), report)
    }

    /// Passes on each answer until the job has ended, however often the server goes away meanwhile.
    fn follow(&self, query: Query, mut report: impl FnMut(JobUpdate)) -> Result<()> {
        let request = Request::Query(query);
        let mut stream = self.connect()?;
        let mut is_away = false;
        loop {
            let mut exchange = Exchange::begin(stream, &request)?;
            let was_stopped = loop {
                let detail = match exchange.next() {
                    Ok(Reply::Stopping) => break true,
                    Ok(reply) => expect!(reply, Reply::Detail(detail) => detail)?,
                    Err(error) if error.kind() != ErrorKind::InvalidData => break false,
                    Err(error) => return Err(error.into()),
                };
                let has_ended = detail.job.state().is_final();
                is_away = false;
                report(JobUpdate::Detail(detail));
                if has_ended {
                    return Ok(());
                }
            };
            if !is_away {
                is_away = true;
                report(JobUpdate::ServerAway);
            }
            // Whoever stopped the server on purpose does not want it back because someone waits.
            stream = self.await_server(!was_stopped);
        }
    }

    /// A connection to a job's output or supervisor on another machine, and the file's inode number.
    pub fn open_tunnel(
        &self,
        job: JobId,
        node: &Name,
        target: Target,
    ) -> Result<(UnixStream, u64), Unavailable> {
        let open = || {
            let request = Request::Reach { job, node: node.clone(), target };
            let mut exchange = Exchange::begin(self.connect()?, &request)?;
            exchange.stream.set_read_timeout(Some(NODE_TIMEOUT))?;
            expect!(exchange.next()?, Reply::Done => ())?;
            let inode: Result<u64, Unavailable> = frame::read(&exchange.stream)?;
            anyhow::Ok(inode.map(|inode| (exchange.stream, inode)))
        };
        open().map_err(|why| Unavailable { not_found: false, why: why.to_string() })?
    }
}

type StoredEntry = (Vec<u8>, Option<Vec<u8>>);

/// `fetch` returns the page at a cursor, and the next page's cursor if there is one.
fn pages<C, T>(
    first: C,
    fetch: impl Fn(C) -> Result<(T, Option<C>)>,
) -> impl Iterator<Item = Result<T>> {
    let mut cursor = Some(first);
    std::iter::from_fn(move || {
        Some(fetch(cursor.take()?).map(|(page, next)| {
            cursor = next;
            page
        }))
    })
}

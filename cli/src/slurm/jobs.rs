//! A job as Slurm would describe it, for `squeue`, `sacct` and `scontrol`.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::ToSocketAddrs;
use std::rc::Rc;
use std::sync::OnceLock;

use anyhow::Result;
use nix::unistd::{Group, User};
use rota_core::command::Filter;
use rota_core::hostlist::compress as compress_hosts;
use rota_core::job::{
    ArraySpec, Cause, Ending, HostMemory, Job, JobId, JobRef, JobState, Run, SlurmJob, Status,
    SubmitCommand, Topic,
};
use rota_core::slurm::{exact_size, state_names, tres_size};
use rota_core::units::{Mib, Span, Time};
use rota_core::words::{Name, printable};

use crate::client::Client;
use crate::sys::clock;
use crate::wire::{Listed, Private};

/// How long a job that has ended is still in `squeue` and `scontrol`.
pub const MIN_JOB_AGE: Span = Span::from_secs(300);
/// The exit code and the signal of a job or step that ran out of memory.
pub const OUT_OF_MEMORY: (u8, u8) = (0, 125);
const TOP_PRIORITY: u32 = 1_000_000;

/// One row: a job, or waiting tasks of one array.
#[derive(Clone)]
pub struct JobRow<'a> {
    pub job: Box<Job>,
    /// The indices, if the row stands for tasks that have not started.
    pub indices: Option<String>,
    listed_reason: Option<Name>,
    turn: Option<u32>,
    /// The record has been brought up to this moment by the job's supervisors.
    pub is_measured: bool,
    pub client: &'a Client,
    private: OnceCell<Option<Box<Private>>>,
    estimates: Rc<Estimates>,
}

/// The expected starts of a listing's rows. One question gets them all, if any is shown.
struct Estimates {
    jobs: Vec<JobId>,
    starts: OnceCell<BTreeMap<JobId, Time>>,
}

impl Estimates {
    fn of(records: &[Listed], unfolded: bool) -> Estimates {
        // No forecast reaches further.
        const MAX_JOBS: usize = 30_000;
        let mut waiting: Vec<&Listed> =
            records.iter().filter(|listed| listed.job.status == Status::Pending).collect();
        waiting.sort_by_key(|listed| listed.turn);
        let firsts = waiting.iter().map(|listed| listed.job.id);
        let others =
            waiting.iter().flat_map(|Listed { job, .. }| job.id.0 + 1..=job.last_id().0).map(JobId);
        let all = firsts.chain(others.take(if unfolded { MAX_JOBS } else { 0 }));
        Estimates { jobs: all.take(MAX_JOBS).collect(), starts: OnceCell::new() }
    }

    fn start_of(&self, client: &Client, job: JobId) -> Option<Time> {
        let ask = || client.starts(self.jobs.clone()).unwrap_or_default();
        self.starts.get_or_init(ask).get(&job).copied()
    }
}

/// Jobs by id: `12`, `12_3` or `12_[1-5]`.
pub struct JobPattern {
    pub id: JobId,
    indices: Option<BTreeSet<u32>>,
}

impl JobPattern {
    pub fn parse(text: &str) -> Option<JobPattern> {
        let (id, indices) =
            text.split_once('_').map_or((text, None), |(id, indices)| (id, Some(indices)));
        let indices = indices.filter(|&indices| indices != "*").map(|list| {
            list.trim_matches(['[', ']']).parse::<ArraySpec>().map(|spec| spec.indices().collect())
        });
        let id = JobId(id.parse().ok().filter(|&id| id > 0)?);
        Some(JobPattern { id, indices: indices.transpose().ok()? })
    }

    pub fn names(&self, job: &Job) -> bool {
        match (&self.indices, job.task) {
            (Some(indices), Some(task)) => task.array == self.id && indices.contains(&task.index),
            (Some(_), None) => false,
            (None, _) => self.id == job.id || self.id == job.origin(),
        }
    }

    /// The records that match; none if there is no such job.
    pub fn find(&self, client: &Client) -> Result<Vec<Listed>> {
        let only =
            self.indices.as_ref().filter(|all| all.len() == 1).and_then(|all| all.first().copied());
        let records = match client.records(JobRef { id: self.id, index: only }) {
            Err(error) if super::topic(&error) == Some(Topic::UnknownJob) => Vec::new(),
            found => found?,
        };
        let Some(indices) = &self.indices else { return Ok(records) };
        let is_wanted = |job: &Job| job.task.is_some_and(|task| indices.contains(&task.index));
        let singles = records.iter().flat_map(|listed| {
            let tasks = listed.job.singles().filter(is_wanted);
            tasks.map(|job| Listed { job: job.into(), ..listed.clone() })
        });
        Ok(singles.collect())
    }
}

pub fn ended(job: Job) -> Listed {
    Listed { job: job.into(), turn: None, is_idle: false, reason: None, code: None }
}

/// The jobs that wait or run, and if `with_ended` those that have just ended.
pub fn current(client: &Client, with_ended: bool) -> Result<Vec<Listed>> {
    let mut all = client.queue(Filter::default())?;
    if with_ended {
        let live: BTreeSet<JobId> = all.iter().map(|listed| listed.job.id).collect();
        for page in client.history(&Filter::default()) {
            let before = all.len();
            let recent =
                page?.jobs.into_iter().filter(|job| is_recent(job) && !live.contains(&job.id));
            all.extend(recent.map(ended));
            if all.len() == before {
                break;
            }
        }
    }
    Ok(all)
}

fn is_recent(job: &Job) -> bool {
    matches!(&job.status, Status::Ended(ending) if ending.at + MIN_JOB_AGE > clock::wall_time())
}

/// The rows of these records, in id order. Unless `unfolded`, neighbouring tasks that never
/// started, and are alike, share a row.
pub fn rows(client: &Client, mut records: Vec<Listed>, unfolded: bool) -> Vec<JobRow<'_>> {
    records.sort_by_cached_key(|listed| listed.job.id);
    records.dedup_by_key(|listed| (listed.job.id, listed.job.count));
    let folds =
        |listed: &Listed| !unfolded && listed.job.task.is_some() && listed.job.runs.is_empty();
    let alike = |a: &Listed, b: &Listed| {
        folds(a)
            && folds(b)
            && (a.job.origin(), a.job.state(), &a.code, &a.job.spec)
                == (b.job.origin(), b.job.state(), &b.code, &b.job.spec)
    };
    let sizes: Vec<usize> = records.chunk_by(alike).map(<[Listed]>::len).collect();
    let estimates = Rc::new(Estimates::of(&records, unfolded));
    let mut rows = Vec::with_capacity(sizes.len());
    let mut records = records.into_iter();
    for size in sizes {
        let group = &records.as_slice()[..size];
        let first = &group[0];
        let count: u32 = group.iter().map(|listed| listed.job.count).sum();
        let is_last = first.job.task.is_some_and(|task| task.ids().1 == first.job.id);
        let indices = (folds(first) && (count > 1 || is_last)).then(|| indices(group));
        let Some(Listed { job, turn, code, .. }) = records.next() else { break };
        if size > 1 {
            // The rest of the group is folded into the first record's row.
            records.nth(size - 2);
        }
        let row = |job, indices| JobRow {
            job,
            indices,
            listed_reason: code.clone(),
            turn,
            is_measured: false,
            client,
            private: OnceCell::new(),
            estimates: estimates.clone(),
        };
        if indices.is_some() || job.count == 1 {
            rows.push(row(job, indices));
        } else {
            rows.extend(job.singles().map(|job| row(job.into(), None)));
        }
    }
    rows
}

fn indices(group: &[Listed]) -> String {
    let tasks = || group.iter().filter_map(|listed| Some((listed.job.task?, listed.job.count)));
    let throttle = tasks()
        .find_map(|(task, _)| task.throttle)
        .map_or(String::new(), |most| format!("%{most}"));
    let all: Vec<u32> = tasks()
        .flat_map(|(task, count)| (0..count).map(move |offset| task.advanced(offset).index))
        .collect();
    let step = all.get(1).map_or(1, |second| second - all[0]);
    if all.len() > 10 && step > 1 && all.windows(2).all(|pair| pair[1] - pair[0] == step) {
        return format!("{}-{}:{step}{throttle}", all[0], all[all.len() - 1]);
    }
    rota_core::slurm::ranges(&all) + &throttle
}

pub fn node_list(run: &Run) -> String {
    compress_hosts(&run.nodes().collect::<Vec<&Name>>())
}

pub fn partition(job: &Job) -> String {
    match job.runs.last() {
        Some(run) if job.status != Status::Pending => run.partition.to_string(),
        _ => job.spec.partitions.join(","),
    }
}

/// The code and the signal. A job that was stopped has neither, as in Slurm.
pub fn exit_code(job: &Job) -> (u8, u8) {
    match &job.status {
        Status::Ended(ending) if ending.state == JobState::OutOfMemory => OUT_OF_MEMORY,
        Status::Ended(ending) if ending.state == JobState::Failed => {
            code_and_signal((ending.exit_code.unwrap_or(1), ending.by_signal))
        }
        _ => (0, 0),
    }
}

/// Like [`exit_code`], except that a job that was stopped has the code that its command gave.
pub fn commands_exit_code(job: &Job) -> (u8, u8) {
    match &job.status {
        Status::Ended(ending)
            if ending.state != JobState::OutOfMemory && last_run(job).is_some() =>
        {
            code_and_signal((ending.exit_code.unwrap_or(128 + libc::SIGTERM), ending.by_signal))
        }
        _ => exit_code(job),
    }
}

/// The job's last run, unless the job has been back in the queue since.
pub fn last_run(job: &Job) -> Option<&Run> {
    job.runs.last().filter(|run| run.end.is_none_or(|(_, outcome)| outcome == job.state()))
}

/// How many of the job's runs were followed by a wait.
pub fn restarts(job: &Job) -> usize {
    job.runs.len() - usize::from(last_run(job).is_some())
}

/// A code and a signal as one number, as `wait` gives them.
pub fn wait_status((code, signal): (u8, u8)) -> u32 {
    u32::from(code) << 8 | u32::from(signal)
}

/// `Killed` for 9.
pub fn signal_name(signal: u8) -> String {
    // SAFETY: `strsignal` returns a string that lasts until this thread's next call.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal.into())) }.to_string_lossy().into()
}

pub fn code_and_signal((code, by_signal): (i32, Option<bool>)) -> (u8, u8) {
    rota_core::job::Signal::from_exit_code(code, by_signal)
        .map_or((code as u8, 0), |signal| (0, signal.0))
}

pub fn or_null(text: impl Into<String>) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or("(null)".into())
}

/// The reverse of [`or_null`], for the accounts and for JSON.
pub fn or_blank(text: String) -> String {
    if text == "(null)" { String::new() } else { text }
}

/// A user's ids and group. Where this host does not know one, the name or id at hand stands in.
pub struct Identity {
    pub uid: String,
    pub gid: String,
    pub group: String,
}

pub fn identity(user: &str) -> Identity {
    let Ok(Some(found)) = User::from_name(user) else {
        return Identity { uid: user.into(), gid: user.into(), group: user.into() };
    };
    let gid = found.gid.to_string();
    let group = Group::from_gid(found.gid).ok().flatten().map_or(gid.clone(), |group| group.name);
    Identity { uid: found.uid.to_string(), gid, group }
}

impl JobRow<'_> {
    /// `12`, `12_3` or `12_[4-9%2]`.
    pub fn label(&self) -> String {
        self.indices.as_ref().map_or_else(
            || self.job.label().to_string(),
            |indices| format!("{}_[{indices}]", self.job.origin()),
        )
    }

    pub fn raw_id(&self) -> JobId {
        if self.indices.is_some() { self.job.origin() } else { self.job.id }
    }

    pub fn task_index(&self) -> Option<String> {
        self.indices.clone().or(self.job.task.map(|task| task.index.to_string()))
    }

    pub fn state(&self) -> (&'static str, &'static str) {
        if self.job.stop().is_some() { ("COMPLETING", "CG") } else { state_names(self.job.state()) }
    }

    pub fn reason(&self) -> &str {
        if let Status::Ended(Ending { cause: Some(Cause::Unmeetable(_)), .. }) = self.job.status {
            return "DependencyNeverSatisfied";
        }
        match self.job.state() {
            JobState::Failed => "NonZeroExitCode",
            JobState::Timeout => "TimeLimit",
            JobState::OutOfMemory => "OutOfMemory",
            JobState::NodeFail => "NodeDown",
            _ => self.listed_reason.as_deref().unwrap_or("None"),
        }
    }

    /// The reason that the accounts show, which is only ever why a job does not start.
    pub fn waiting_reason(&self) -> &str {
        if self.run().is_none() { self.reason() } else { "None" }
    }

    pub fn cancelled_by(&self) -> Option<&str> {
        match &self.job.status {
            Status::Ended(Ending { cause: Some(Cause::CancelledBy(user)), .. }) => Some(user),
            _ => None,
        }
    }

    /// The node whose loss ended the job, if that is known.
    pub fn failed_node(&self) -> &str {
        match (&self.job.status, self.run().map(|run| &run.parts[..])) {
            _ if self.job.state() != JobState::NodeFail => "",
            (Status::Ended(Ending { cause: Some(Cause::FailedOn(node)), .. }), _) => node,
            (_, Some([only])) => &only.node,
            _ => "",
        }
    }

    pub fn cluster(&self) -> &'static str {
        static NAME: OnceLock<String> = OnceLock::new();
        NAME.get_or_init(|| self.client.lab().map(|lab| lab.name.to_string()).unwrap_or_default())
    }

    pub fn oversubscribe(&self) -> &'static str {
        if self.job.request().exclusive { "NO" } else { "OK" }
    }

    pub fn limit_minutes(&self) -> Option<u64> {
        self.job.request().time_limit.map(|limit| limit.secs().div_ceil(60))
    }

    /// Higher for an earlier turn. Only the order of the values means anything.
    pub fn priority(&self) -> u32 {
        match self.turn {
            _ if self.job.hold.is_some() && self.job.status == Status::Pending => 0,
            Some(turn) => TOP_PRIORITY.saturating_sub(turn).max(2),
            None if self.job.status == Status::Pending => 1,
            None => TOP_PRIORITY,
        }
    }

    pub fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub fn slurm(&self) -> Option<&SlurmJob> {
        self.job.spec.slurm.as_deref()
    }

    pub fn is_batch(&self) -> bool {
        self.slurm().is_none_or(|slurm| {
            matches!(slurm.submit_command, SubmitCommand::Sbatch | SubmitCommand::Submit)
        })
    }

    pub fn restarts(&self) -> usize {
        restarts(&self.job)
    }

    pub fn constraint(&self) -> String {
        self.job.request().constraint.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    pub fn reservation(&self) -> &str {
        self.job.request().booking.as_deref().unwrap_or_default()
    }

    pub fn remark(&self, option: &str) -> &str {
        self.slurm().and_then(|slurm| slurm.remark(option)).unwrap_or_default()
    }

    /// `None` while the job waits, even if it has run before.
    pub fn run(&self) -> Option<&Run> {
        last_run(&self.job)
    }

    pub fn nodes(&self) -> String {
        self.run().map(node_list).unwrap_or_default()
    }

    pub fn cpus(&self) -> u32 {
        let request = self.job.request();
        self.run().map_or(request.cpus, |run| run.cpus).saturating_mul(request.nodes)
    }

    pub fn tasks(&self) -> u32 {
        let request = self.job.request();
        self.slurm()
            .and_then(|slurm| slurm.task_count(request.nodes, request.gpus))
            .unwrap_or(request.nodes)
    }

    pub fn cpus_per_task(&self) -> u32 {
        self.slurm().map_or(self.job.request().cpus, |slurm| slurm.cpus_per_task.unwrap_or(1))
    }

    pub fn min_cpus(&self) -> u32 {
        self.cpus_per_task()
            .saturating_mul(self.slurm().and_then(|slurm| slurm.tasks_per_node).unwrap_or(1))
    }

    /// The memory that the job asks for, and whether that is for each CPU.
    pub fn memory_as_asked(&self) -> (Mib, bool) {
        let request = self.job.request();
        match (request.mem, self.slurm().and_then(|slurm| slurm.mem_per_cpu)) {
            _ if self.remark("mem") == "0" => (Mib(0), false),
            (Some(HostMemory::PerNode(size)), Some(each))
                if size.0 == each.0 * u64::from(request.cpus) =>
            {
                (each, true)
            }
            _ => (request.host_memory().unwrap_or_default(), false),
        }
    }

    pub fn min_memory(&self) -> (String, bool) {
        let (size, is_per_cpu) = self.memory_as_asked();
        (exact_size(size), is_per_cpu)
    }

    pub fn memory(&self) -> Option<Mib> {
        let request = self.job.request();
        request.host_memory().map(|size| Mib(size.0 * u64::from(request.nodes)))
    }

    pub fn elapsed(&self) -> Span {
        let Some(run) = self.run() else { return Span::ZERO };
        let end = run.end.map_or_else(clock::wall_time, |(at, _)| at);
        Span::from_secs(end.secs().saturating_sub(run.start.secs()))
    }

    pub fn eligible(&self) -> Option<Time> {
        let job = &self.job;
        (self.run().is_some() || job.hold.is_none() && job.awaits.conditions.is_empty())
            .then(|| job.not_before.map_or(job.submit, |begin| begin.time))
    }

    pub fn end(&self) -> Option<Time> {
        if let Status::Ended(ending) = &self.job.status { Some(ending.at) } else { None }
    }

    /// When the job started, or is expected to.
    pub fn start(&self) -> Option<Time> {
        self.run()
            .map(|run| run.start)
            .or(self.end())
            .or(self.job.not_before.map(|begin| begin.time))
            .or_else(|| self.estimates.start_of(self.client, self.job.id))
    }

    pub fn expected_end(&self) -> Option<Time> {
        self.end()
            .or_else(|| self.job.request().time_limit.and_then(|limit| Some(self.start()? + limit)))
    }

    pub fn dependency(&self) -> String {
        let awaits = &self.job.awaits;
        let mut each: Vec<String> =
            awaits.conditions.iter().map(|condition| format!("{condition}(unfulfilled)")).collect();
        if awaits.singleton && self.job.status == Status::Pending {
            each.push("singleton(unfulfilled)".into());
        }
        or_null(each.join(if awaits.any { "?" } else { "," }))
    }

    /// `gres:gpu:a100:2`, however the cards were asked for.
    pub fn gres(&self) -> Option<String> {
        let request = self.job.request();
        let kind = request.gpu_type.as_ref().map_or(String::new(), |kind| format!("{kind}:"));
        let gpus = (request.gpus > 0).then(|| {
            let whole = format!("gpu:{kind}{}", request.gpus.div_ceil(request.nodes));
            // A count of one that was left out stays out.
            let as_typed = whole.strip_suffix(":1").filter(|&bare| bare == self.remark("gres"));
            format!("gres:{}", as_typed.unwrap_or(&whole))
        });
        let vram = request.vram.map(|vram| format!("gres:vram:{vram}"));
        let others = request.gres.iter().map(|(name, count)| format!("gres:{name}:{count}"));
        gpus.into_iter().chain(vram).chain(others).reduce(|a, b| format!("{a},{b}"))
    }

    pub fn gpus_per_job(&self) -> Option<String> {
        Some(format!("gres:gpu:{}", self.slurm()?.remark("gpus")?))
    }

    pub fn gpus_per_task(&self) -> Option<String> {
        Some(format!("gres:gpu:{}", self.slurm()?.gpus_per_task.as_ref()?))
    }

    /// `cpu`, `mem` in M, `node`, `billing` and the cards.
    pub fn tres_counts(&self) -> Vec<(&'static str, u64)> {
        let request = self.job.request();
        let all = [
            Some(("cpu", self.cpus().into())),
            self.memory().map(|size| ("mem", size.0)),
            Some(("node", request.nodes.into())),
            Some(("billing", self.cpus().into())),
            (request.gpus > 0).then_some(("gres/gpu", request.gpus.into())),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn tres(&self) -> Vec<String> {
        let each = self.tres_counts().into_iter().map(|(name, count)| match name {
            "mem" => format!("mem={}", tres_size(Mib(count))),
            _ => format!("{name}={count}"),
        });
        each.collect()
    }

    /// The name of the job's first node. JupyterHub connects to it, so a job of JupyterHub's shows an
    /// address if the name leads nowhere from here.
    pub fn batch_host(&self) -> Option<String> {
        let node = &self.run()?.parts[0].node;
        let is_hubs = |private: &&Private| {
            private.command.exported.iter().any(|name| name == "JUPYTERHUB_API_URL")
        };
        let mut places = self.private_part().filter(is_hubs).into_iter().flat_map(|it| &it.places);
        let address = match places.find(|place| place.node == *node) {
            Some(_) if (&**node, 0).to_socket_addrs().is_ok() => None,
            Some(place) if place.is_here => Some("127.0.0.1".into()),
            place => place.and_then(|place| place.address.clone()),
        };
        Some(address.unwrap_or_else(|| node.to_string()))
    }

    fn private_part(&self) -> Option<&Private> {
        let ask = || self.client.detail(self.job.id.into()).ok()?.private.map(Box::new);
        self.private.get_or_init(ask).as_deref()
    }

    /// A value that only the job's owner and admins see.
    pub fn private(&self, pick: impl Fn(&Private) -> Option<std::ffi::OsString>) -> String {
        let value = self.private_part().and_then(pick).unwrap_or_default();
        or_null(printable(&value.to_string_lossy()))
    }

    pub fn command(&self) -> String {
        self.private(|private| {
            let (program, arguments) = private.command.words.split_first()?;
            let is_script =
                self.slurm().is_some_and(|slurm| slurm.submit_command == SubmitCommand::Sbatch)
                    && program != "(null)";
            let program = if is_script {
                std::path::Path::new(&private.command.folder).join(program).into()
            } else {
                program.clone()
            };
            Some([&[program], arguments].concat().join(" ".as_ref()))
        })
    }

    /// The command that submitted the job, without its options, which are not kept as typed.
    pub fn submit_line(&self) -> String {
        let program = match self.slurm().map(|slurm| slurm.submit_command) {
            None if self.job.spec.needs_client => "rota run".into(),
            None | Some(SubmitCommand::Submit) => "rota submit".into(),
            Some(other) => other.to_string(),
        };
        or_blank(self.private(|private| {
            let words = private.command.words.iter().filter(|word| *word != "(null)").cloned();
            let all: Vec<_> = [program.clone().into()].into_iter().chain(words).collect();
            Some(all.join(" ".as_ref()))
        }))
    }

    pub fn folder(&self) -> String {
        self.private(|private| Some(private.command.folder.clone()))
    }

    /// Standard input, output or error.
    pub fn stream(&self, fd: usize) -> String {
        self.private(|private| match fd {
            0 => Some(private.command.input.clone().unwrap_or("/dev/null".into())),
            1 => private.output_file.clone(),
            _ => private.error_file.clone().or(private.output_file.clone()),
        })
    }
}

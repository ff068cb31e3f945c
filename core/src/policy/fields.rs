//! A job's options as the fields of Slurm's `job_desc`. What was not given is left out, and the
//! runtime reads that as nil or `NO_VAL`.

use serde_json::Value;

use super::gpus;
use crate::config::Config;
use crate::hostlist::compress;
use crate::job::{Begin, Job, JobOptions, OptionKind, SlurmJob, SubmitCommand};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Span, Time, TimeLimit};
use crate::words::printable;

pub type Fields = serde_json::Map<String, Value>;

pub(super) const INFINITE: u64 = u32::MAX as u64;

/// The mail types, from bit 0 of `mail_type` up.
pub(super) const MAIL_BITS: [&str; 11] = [
    "BEGIN",
    "END",
    "FAIL",
    "REQUEUE",
    "TIME_LIMIT",
    "TIME_LIMIT_90",
    "TIME_LIMIT_80",
    "TIME_LIMIT_50",
    "STAGE_OUT",
    "ARRAY_TASKS",
    "INVALID_DEPEND",
];

/// What a submission has besides its options.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub user: Name,
    pub uid: u32,
    pub gid: u32,
    pub host: String,
    pub argc: usize,
    pub folder: Option<String>,
    pub output: Option<String>,
    pub errors: Option<String>,
    pub input: Option<String>,
}

/// A value that a script may not give to a field.
pub(super) struct BadField<'a> {
    pub field: &'a str,
    pub why: String,
}

/// A value as Lua would write it.
pub fn shown(value: &Value) -> String {
    const MAX_CHARS: usize = 120;
    let text = if value.is_null() { "nil".into() } else { printable(&value.to_string()) };
    if text.chars().count() > MAX_CHARS {
        text.chars().take(MAX_CHARS).chain("...".chars()).collect()
    } else {
        text
    }
}

pub(super) fn minutes(limit: Option<Span>) -> u64 {
    limit.map_or(INFINITE, |span| span.0.div_ceil(60_000))
}

/// The entries as fields, without those that are null.
pub(super) fn gather<const N: usize>(entries: [(&str, Value); N]) -> Fields {
    let given = entries.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.into(), value)).collect()
}

/// Whether the job came through Rota's own commands, and not through Slurm's.
pub(super) fn is_native(options: &JobOptions) -> bool {
    options.slurm.as_ref().is_none_or(|slurm| slurm.submit_command == SubmitCommand::Submit)
}

impl Origin {
    /// An origin for a simulation or a test.
    pub fn synthetic(user: &Name, is_batch: bool) -> Origin {
        let uid = if &**user == "root" { 0 } else { 1000 };
        Origin {
            user: user.clone(),
            uid,
            gid: uid,
            host: "localhost".into(),
            folder: Some(format!("/home/{user}")),
            input: is_batch.then(|| "/dev/null".into()),
            ..Origin::default()
        }
    }

    /// The `job_desc` of a submission.
    pub fn submission(&self, state: &State, options: &JobOptions, now: Time) -> Fields {
        let config = state.config();
        let mut fields = self.common(config, options, now);
        let plain = SlurmJob::default();
        let slurm = options.slurm.as_ref().unwrap_or(&plain);
        let nodes = options.nodes.or(options.nodelist.as_ref().map(|_| 1));
        let by_nodes = slurm.tasks_per_node.map(|each| each.saturating_mul(nodes.unwrap_or(1)));
        let tasks = slurm.tasks.or(by_nodes);
        let cpus_each = options.cpus.or(slurm.cpus_per_task);
        // Rota's --cpus counts for each node, and Slurm's --cpus-per-task for each task.
        let units = if options.cpus.is_some() { nodes } else { tasks.or(nodes) };
        let cpus = units.unwrap_or(1).saturating_mul(cpus_each.unwrap_or(1));
        let types = slurm.remark("mail-type").unwrap_or_default();
        let bits = (0..).zip(MAIL_BITS).filter(|(_, word)| types.split(',').any(|it| it == *word));
        let mail: u32 = bits.map(|(bit, _)| 1 << bit).sum();
        let spelling = config.policy.spelling;
        let total_gpus = match options.slurm {
            Some(_) => state.gpus_if_admitted(now, &self.user, options),
            None => None,
        };
        fields.extend(gather([
            ("alloc_node", self.host.clone().into()),
            ("argc", self.argc.into()),
            ("work_dir", self.folder.clone().into()),
            ("std_out", self.output.clone().into()),
            ("std_err", self.errors.clone().into()),
            ("std_in", self.input.clone().into()),
            ("min_nodes", nodes.into()),
            ("min_cpus", cpus.into()),
            ("num_tasks", tasks.into()),
            ("ntasks_per_node", slurm.tasks_per_node.into()),
            ("ntasks_per_tres", slurm.tasks_per_gpu.into()),
            ("cpus_per_task", cpus_each.into()),
            ("min_mem_per_cpu", slurm.mem_per_cpu.map(|size| size.0).into()),
            ("cpus_per_tres", slurm.cpus_per_gpu.map(|count| spelling.gpu(count)).into()),
            ("mail_user", slurm.remark("mail-user").into()),
            ("mail_type", Some(mail).filter(|&bits| bits > 0).into()),
            ("wckey", slurm.remark("wckey").into()),
            ("total_gpus", total_gpus.into()),
            ("array_inx", options.throttled_array().map(|array| array.to_string()).into()),
        ]));
        let count = |option| Value::from(slurm.parsed::<u32>(option));
        let switches = slurm.remark("switches").and_then(|text| text.split('@').next());
        fields.extend(gather([
            ("max_nodes", options.nodes.and(slurm.parsed::<u32>("max-nodes")).into()),
            ("pn_min_cpus", cpus_each.max(slurm.parsed("mincpus")).into()),
            ("ntasks_per_core", count("ntasks-per-core")),
            ("ntasks_per_socket", count("ntasks-per-socket")),
            ("sockets_per_node", count("sockets-per-node")),
            ("cores_per_socket", count("cores-per-socket")),
            ("threads_per_core", count("threads-per-core")),
            ("req_switch", switches.and_then(|count| count.parse::<u32>().ok()).into()),
            ("pn_min_tmp_disk", slurm.parsed::<Mib>("tmp").map(|size| size.0).into()),
            ("time_min", slurm.parsed::<TimeLimit>("time-min").map(|it| minutes(it.0)).into()),
            ("licenses", slurm.remark("licenses").into()),
            ("network", slurm.remark("network").into()),
            ("extra", slurm.remark("extra").into()),
            ("shared", slurm.remark("oversubscribe").map(|_| u32::from(!options.exclusive)).into()),
            ("requeue", slurm.remark("requeue").map(|_| u32::from(!options.no_requeue)).into()),
        ]));
        fields.extend(gpus::describe(config, options, config.defaults.gpus));
        fields
    }

    /// The `job_desc` of an update. It has only what the update changes, and the GPUs that `job`
    /// would then have if the update touches those.
    pub fn update(&self, config: &Config, job: &Job, options: &JobOptions, now: Time) -> Fields {
        let mut fields = self.common(config, options, now);
        let request = options.request(job.request()).unwrap_or_else(|_| job.request().clone());
        fields.extend(gather([
            ("cpus_per_task", options.cpus.into()),
            ("min_cpus", options.cpus.map(|each| each.saturating_mul(request.nodes)).into()),
            ("array_inx", options.parallel.map(|most| format!("%{most}")).into()),
        ]));
        let old = gpus::of_request(config, job.request());
        let new = gpus::of_request(config, &request);
        if old != new || options.gpus.is_some() || options.gres.is_some() || options.vram.is_some()
        {
            fields.insert("tres_per_node".into(), config.policy.spelling.gpu(0).into());
            fields.extend(new);
        }
        fields
    }

    fn common(&self, config: &Config, options: &JobOptions, now: Time) -> Fields {
        let text = |value: Option<String>| Value::from(value.filter(|text| !text.is_empty()));
        let spelling = config.policy.spelling;
        let begin = options.begin.map(|begin| match begin {
            Begin::At(time) => time.secs(),
            Begin::After(span) => (now + span).secs(),
        });
        let mut fields = gather([
            ("user_name", (*self.user).into()),
            ("user_id", self.uid.into()),
            ("group_id", self.gid.into()),
            ("default_account", (*config.accounts.default_of(&self.user)).into()),
            ("comment", text(options.comment.clone())),
            ("req_nodes", text(options.nodelist.as_ref().map(|hosts| compress(hosts)))),
            ("exc_nodes", text(options.exclude.as_ref().map(|hosts| compress(hosts)))),
            ("time_limit", options.time.map(|limit| minutes(limit.0)).into()),
            ("begin_time", begin.into()),
            ("max_nodes", options.nodes.into()),
            ("pn_min_cpus", options.cpus.into()),
            ("min_mem_per_node", options.mem.map(|size| size.0).into()),
            ("mem_per_tres", options.mem_per_gpu.map(|size| spelling.gpu(size.0)).into()),
            ("priority", options.hold.then_some(0).into()),
            ("immediate", options.immediate.then_some(1).into()),
            ("requeue", options.no_requeue.then_some(0).into()),
            ("shared", options.exclusive.then_some(0).into()),
        ]);
        fields.extend(from_table(options));
        fields
    }
}

/// The fields of the given options that the table of job options shows to policies as they are.
pub(super) fn from_table(options: &JobOptions) -> Fields {
    let mut fields = Fields::new();
    for (option, text) in options.given() {
        let Some(field) = option.policy_field else { continue };
        let value: Value = match option.kind {
            OptionKind::Flag => true.into(),
            OptionKind::Count => text.parse::<u32>().ok().into(),
            // Scripts compare the partitions of the list with their names.
            _ if option.key == "partition" => {
                text.split(',').map(str::trim).collect::<Vec<_>>().join(",").into()
            }
            _ => text.into(),
        };
        if value != "" {
            fields.insert(field.into(), value);
        }
    }
    fields
}

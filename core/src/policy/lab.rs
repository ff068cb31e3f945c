//! What a script sees of the lab: `part_list`, `rota.cards()`, `slurm.reservations`, and jobs as `job_rec`.

use serde_json::Value;

use super::fields::{Fields, INFINITE, gather, minutes};
use super::{Origin, Policy, Question, gpus};
use crate::cluster::amounts::CPUS;
use crate::config::{Partition, Per, Resource, Scope, shown_tier};
use crate::hostlist::compress;
use crate::job::{Gpus, Job, JobOptions, NORMAL_QOS, Status};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Span, Time};

const NO_VAL: u64 = INFINITE - 1;
/// `slurm.jobs` lists at most this many jobs, the oldest.
const MAX_JOBS: usize = 5000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterFacts {
    pub name: String,
    /// Seconds east of UTC.
    pub zone: i64,
    pub partitions: Fields,
    pub cards: Vec<Value>,
    pub jobs: Vec<Fields>,
    #[serde(default)]
    pub reservations: Fields,
}

/// `mentions` is as [`Policy::mentions`], and `uid_of` gives the id of a job's user.
pub fn cluster_facts(
    state: &State,
    mentions: impl Fn(&str) -> bool,
    now: Time,
    uid_of: impl Fn(&Job) -> u32,
) -> ClusterFacts {
    let partition = |one: &Partition| (one.name.to_string(), partition_fields(state, one).into());
    let jobs = state.jobs().all().take(if mentions("slurm.jobs") { MAX_JOBS } else { 0 });
    ClusterFacts {
        name: state.config().name.to_string(),
        zone: state.zone().offset_at(now) / 1000,
        partitions: state.config().partitions.iter().map(partition).collect(),
        cards: if mentions("cards") { card_fields(state, now) } else { Vec::new() },
        jobs: jobs.map(|job| job_record(state, job, uid_of(job))).collect(),
        reservations: if mentions("reservations") {
            reservations(state, now)
        } else {
            Fields::new()
        },
    }
}

/// A submission that nobody really makes, in a simulation or a test.
pub fn synthetic_submission(
    state: &State,
    policy: &Policy,
    now: Time,
    origin: &Origin,
    options: &JobOptions,
) -> Question {
    let uid_of = |job: &Job| Origin::synthetic(&job.spec.user, true).uid;
    Question {
        uid: origin.uid,
        job: origin.submission(state, options, now),
        is_batch: origin.input.is_some(),
        script: origin.input.as_ref().map(|_| "#!/bin/sh\n".into()),
        now: now.secs(),
        lab: cluster_facts(state, |word| policy.mentions(word), now, uid_of).into(),
        ..Question::default()
    }
}

/// A job as the fields of Slurm's `job_rec`.
pub fn job_record(state: &State, job: &Job, uid: u32) -> Fields {
    let (spec, request) = (&job.spec, job.request());
    let has_time = request.time_limit.is_some() || spec.given.time;
    let mut fields = gather([
        ("job_id", job.id.0.into()),
        ("job_state", u32::from(job.status != Status::Pending).into()),
        ("array_job_id", job.task.map_or(0, |task| task.array.0).into()),
        ("array_task_id", job.task.map_or(NO_VAL, |task| task.index.into()).into()),
        ("name", (*spec.name).into()),
        ("user_name", (*spec.user).into()),
        ("user_id", uid.into()),
        ("account", (*spec.account).into()),
        ("partition", spec.partitions.join(",").into()),
        ("qos", (*spec.qos).into()),
        ("resv_name", request.booking.as_deref().into()),
        ("comment", spec.comment.as_deref().into()),
        ("features", request.constraint.as_ref().map(ToString::to_string).into()),
        ("time_limit", if has_time { minutes(request.time_limit) } else { NO_VAL }.into()),
        ("min_nodes", request.nodes.into()),
        ("min_cpus", request.cpus.saturating_mul(request.nodes).into()),
        ("pn_min_cpus", request.cpus.into()),
        ("num_tasks", spec.slurm.as_ref().and_then(|slurm| slurm.tasks).into()),
        ("min_mem_per_node", request.host_memory().map(|size| size.0).into()),
        ("priority", u32::from(job.hold.is_none()).into()),
        ("submit_time", job.submit.secs().into()),
        ("start_time", job.current_run().map_or(0, |run| run.start.secs()).into()),
    ]);
    fields.extend(super::fields::from_table(&JobOptions::stored_in(spec)));
    fields.extend(gpus::of_request(state.config(), request));
    if let Some(slurm) = &spec.slurm
        && let (None, Some(text)) = (slurm.remark("gres"), slurm.remark("gpus"))
        && text.parse::<Gpus>().is_ok_and(|gpus| gpus.count == request.gpus)
    {
        fields.remove("tres_per_node");
        fields.insert("tres_per_job".into(), state.config().policy.spelling.gpu(text).into());
    }
    fields
}

fn partition_fields(state: &State, partition: &Partition) -> Fields {
    let config = state.config();
    let nodes = || state.cluster().nodes.iter().filter(|node| partition.has_node(&node.name));
    let binds = |scope: &Scope| match scope {
        Scope::Cluster => true,
        Scope::Partition(name) => *name == partition.name,
        Scope::Qos(name) => partition.qos.as_ref() == Some(name),
        Scope::Account(_) => false,
    };
    let limits = config.limits.iter().filter(|limit| {
        (limit.per, &limit.resource) == (Per::Job, &Resource::Time) && binds(&limit.scope)
    });
    let max_time = limits.filter_map(|limit| limit.usual.as_ref()?.max).min().map(Span);
    let default_time = partition.defaults.time.and_then(|limit| limit.0);
    let default_time = default_time.map_or(NO_VAL, |limit| minutes(Some(limit)));
    let tiers = config.partitions.iter().map(|other| other.standing.level);
    let is_default = config.default_partition().is_some_and(|one| one.name == partition.name);
    gather([
        ("name", (*partition.name).into()),
        ("flag_default", u32::from(is_default).into()),
        ("nodes", compress(&nodes().map(|node| node.name.clone()).collect::<Vec<_>>()).into()),
        ("total_nodes", nodes().count().into()),
        ("total_cpus", nodes().map(|node| node.installed[CPUS]).sum::<i64>().into()),
        ("total_gpus", nodes().map(|node| node.cards.len()).sum::<usize>().into()),
        ("max_time", minutes(max_time).into()),
        ("default_time", default_time.into()),
        ("min_nodes", 0.into()),
        ("max_nodes", INFINITE.into()),
        ("max_cpus_per_node", INFINITE.into()),
        ("priority_tier", shown_tier(partition.standing.level, tiers).into()),
        ("state_up", 3.into()),
        ("qos", partition.qos.as_deref().filter(|&name| name != NORMAL_QOS).into()),
        ("allow_accounts", partition.accounts.as_ref().map(|names| names.join(",")).into()),
    ])
}

/// The bookings that have not ended, by name.
fn reservations(state: &State, now: Time) -> Fields {
    let each = crate::view::bookings(state, now).into_iter().map(|booking| {
        let nodes = booking.cards.iter().filter_map(|id| Some(id.rsplit_once(':')?.0));
        let nodes = Vec::from_iter(nodes.collect::<BTreeSet<&str>>());
        let fields = gather([
            ("name", (*booking.name).into()),
            ("users", Some(booking.users.join(",")).filter(|list| !list.is_empty()).into()),
            ("accounts", booking.account.as_deref().into()),
            ("start_time", booking.from.into()),
            ("end_time", booking.until.into()),
            ("duration", (booking.until - booking.from).div_ceil(60).into()),
            ("node_list", compress(&nodes).into()),
            ("node_cnt", nodes.len().into()),
            ("total_gpus", booking.gpus.into()),
        ]);
        (booking.name.to_string(), fields.into())
    });
    each.collect()
}

fn card_fields(state: &State, now: Time) -> Vec<Value> {
    let each = crate::view::gpus(state, now).into_iter().map(|card| {
        let node = card.id.rsplit_once(':').map_or("", |(node, _)| node);
        let partitions =
            state.config().partitions.iter().filter(|partition| partition.has_node(node));
        let sold_as = Mib(card.vram_mib).sold_as().map_or(card.vram_mib, |size| size.0);
        gather([
            ("id", card.id.clone().into()),
            ("node", node.into()),
            ("type", (*card.kind).into()),
            ("vram_mib", card.vram_mib.into()),
            ("sold_as_mib", sold_as.into()),
            ("state", card.state.to_string().into()),
            ("owner", card.owner.as_deref().into()),
            ("partitions", partitions.map(|partition| &*partition.name).collect()),
        ])
    });
    each.map(Into::into).collect()
}

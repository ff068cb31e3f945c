//! `scontrol show`.

use std::env::consts::ARCH;

use crate::slurm::sinfo::allowed_groups;
use anyhow::Result;
use rota_core::config::{Backfill, JobDefaults, MemoryRule, Order};
use rota_core::hostlist::{compress as compress_hosts, expand as expand_hosts};
use rota_core::job::{HostMemory, MAX_TASKS, Spec};
use rota_core::slurm::{Fault, Parsed, long_span, ranges, tres_size};
use rota_core::units::{Mib, Span, Time};
use rota_core::view::{LabView, NodeState, PartitionView};

use super::{bare_fault, keyword};
use crate::client::{Client, ClusterView};
use crate::slurm::VERSION;
use crate::slurm::jobs::{self, Identity, JobPattern, JobRow, MIN_JOB_AGE, identity, or_null};
use crate::slurm::output::{date, print_lines};
use crate::slurm::reservations::show as reservation;
use crate::slurm::sinfo::{self, Host, hosts};

const ENTITIES: [&str; 8] = [
    "jobs",
    "nodes",
    "partitions",
    "reservations",
    "config",
    "hostnames",
    "hostlist",
    "hostlistsorted",
];

pub fn main(client: &Client, parsed: &Parsed, words: &[String]) -> Result<()> {
    let entity = words.first().ok_or_else(|| bare_fault("too few arguments for keyword:show"))?;
    let (entity, name) = match entity.split_once('=') {
        Some((entity, name)) => (entity, Some(name)),
        None => (entity.as_str(), words.get(1).map(String::as_str)),
    };
    let lower = entity.to_ascii_lowercase();
    let stem =
        lower.strip_suffix("id").or(lower.strip_suffix("name").filter(|stem| *stem != "host"));
    let records = match keyword(stem.unwrap_or(&lower), &ENTITIES) {
        Some("jobs") => jobs(client, name, parsed.has("details"))?,
        Some("nodes") => nodes(client, name, parsed.has("details"))?,
        Some("partitions") => partitions(client, name)?,
        Some("reservations") => reservations(client, name)?,
        Some("config") => return print_lines(config(&client.lab()?)),
        Some(kind) => return print_lines(host_list(kind, name)?),
        None if keyword(&lower, &["steps"]).is_some() => {
            return Err(
                Fault::unsupported("show step", "`squeue -s` and `sacct -j` list steps").into()
            );
        }
        None => return Err(bare_fault(format!("invalid entity:{entity} for keyword:show "))),
    };
    print_lines(records.iter().map(|lines| {
        if parsed.has("oneliner") { lines.join(" ") } else { lines.join("\n   ") + "\n" }
    }))
}

fn host_list(kind: &str, given: Option<&str>) -> Result<Vec<String>> {
    let own = std::env::var("SLURM_JOB_NODELIST").or_else(|_| std::env::var("SLURM_NODELIST")).ok();
    let list = given
        .or(own.as_deref())
        .ok_or_else(|| bare_fault("scontrol: error: host list is empty"))?;
    let list = if list.starts_with('/') {
        crate::sys::text_file::read(list.as_ref())?
    } else {
        list.into()
    };
    let mut names = expand_hosts(&list.split_whitespace().collect::<Vec<_>>().join(","))
        .map_err(|why| bare_fault(format!("Invalid hostlist: {why}")))?;
    if kind == "hostlistsorted" {
        names.sort_by_cached_key(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), name.len(), name.clone())
        });
    }
    Ok(if kind == "hostnames" { names } else { vec![compress_hosts(&names)] })
}

fn jobs(client: &Client, id: Option<&str>, details: bool) -> Result<Vec<Vec<String>>> {
    let records = match id {
        Some(id) => {
            JobPattern::parse(id).map(|wanted| wanted.find(client)).transpose()?.unwrap_or_default()
        }
        None => jobs::current(client, true)?,
    };
    match (records.is_empty(), id) {
        (true, Some(_)) => {
            return Err(bare_fault("slurm_load_jobs error: Invalid job id specified"));
        }
        (true, None) => say!("No jobs in the system"),
        _ => {}
    }
    let mut rows = jobs::rows(client, records, false);
    rows.sort_by_key(|row| (row.job.origin(), row.indices.is_none()));
    Ok(rows.iter().map(|row| job(row, details)).collect())
}

fn job(row: &JobRow, details: bool) -> Vec<String> {
    let (job, spec, request) = (&row.job, &row.job.spec, row.job.request());
    let Identity { uid, gid, group } = identity(&spec.user);
    let time = |at: Option<Time>| at.map_or("Unknown".into(), date);
    let (code, signal) = jobs::commands_exit_code(job);
    let (memory, is_per_cpu) = row.min_memory();
    let array = job.task.zip(row.task_index()).map_or(String::new(), |(task, index)| {
        let throttle =
            task.throttle.map_or(String::new(), |max| format!("ArrayTaskThrottle={max} "));
        format!("ArrayJobId={} ArrayTaskId={index} {throttle}", task.array)
    });
    let Spec { account, qos, .. } = &**spec;
    let wckey = match row.remark("wckey") {
        "" => String::new(),
        key => format!(" WCKey={key}"),
    };
    let slurm = row.slurm();
    let nice = spec.nice.unwrap_or(0);
    let least_time = slurm.and_then(|slurm| slurm.parsed::<Span>("time-min"));
    let nodes = match slurm.and_then(|slurm| slurm.parsed::<u32>("max-nodes")) {
        Some(most) if row.run().is_none() => {
            format!("{}-{}", request.nodes, most.max(request.nodes))
        }
        _ => request.nodes.to_string(),
    };
    let [eligible, start, end] = [row.eligible(), row.start(), row.expected_end()].map(time);
    let (state, _) = row.state();
    let mut lines = vec![
        format!("JobId={} {array}JobName={}", row.raw_id(), spec.name),
        format!("UserId={}({uid}) GroupId={group}({gid}) MCS_label=N/A", spec.user),
        format!("Priority={} Nice={nice} Account={account} QOS={qos}{wckey}", row.priority()),
        format!("JobState={state} Reason={} Dependency={}", row.reason(), row.dependency()),
        format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={code}:{signal}",
            u8::from(spec.requeueable),
            row.restarts(),
            u8::from(row.is_batch())
        ),
    ];
    if details {
        let (code, signal) = crate::slurm::steps::derived_exit_code(row);
        lines.push(format!("DerivedExitCode={code}:{signal}"));
    }
    lines.extend([
        format!(
            "RunTime={} TimeLimit={} TimeMin={}",
            long_span(row.elapsed()),
            request.time_limit.map_or("UNLIMITED".into(), long_span),
            least_time.map_or("N/A".into(), long_span)
        ),
        format!("SubmitTime={} EligibleTime={eligible}", date(job.submit)),
        format!("AccrueTime={}", if job.not_before.is_some() { "Unknown" } else { &eligible }),
        format!("StartTime={start} EndTime={end} Deadline=N/A"),
        format!(
            "SuspendTime=None SecsPreSuspend=0 LastSchedEval={} Scheduler={}",
            date(row.run().map_or(job.submit, |run| run.start)),
            if row.run().is_some_and(|run| run.backfilled) { "Backfill" } else { "Main" }
        ),
        format!("Partition={} AllocNode:Sid=localhost:0", jobs::partition(job)),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            or_null(compress_hosts(&request.nodelist)),
            or_null(compress_hosts(&request.exclude))
        ),
        format!("NodeList={}", row.nodes()),
    ]);
    if let Some(run) = row.run() {
        lines.push(format!("BatchHost={}", run.parts[0].node));
    }
    lines.extend([
        format!(
            "NumNodes={nodes} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            row.cpus(),
            row.tasks(),
            row.cpus_per_task()
        ),
        format!("TRES={}", row.tres().join(",")),
        format!(
            "Socks/Node=* NtasksPerN:B:S:C={}:0:*:* CoreSpec=*",
            slurm.and_then(|slurm| slurm.tasks_per_node).unwrap_or(0)
        ),
    ]);
    if details && let Some(run) = row.run() {
        let gres = if run.gpus() > 0 { format!("gpu:{}", run.gpus()) } else { or_null("") };
        lines.push(format!("JOB_GRES={gres}"));
        let memory = request.host_memory().unwrap_or_default().0;
        for part in &run.parts {
            let indices: Vec<u32> = part.cards.iter().map(|card| card.index).collect();
            let gres = match indices.len() {
                0 => String::new(),
                count => format!("gpu:{count}(IDX:{})", ranges(&indices)),
            };
            lines.push(format!("  Nodes={} Mem={memory} GRES={gres}", part.node));
        }
    }
    lines.extend([
        format!(
            "MinCPUsNode={} MinMemory{}={memory} MinTmpDiskNode=0",
            row.min_cpus(),
            if is_per_cpu { "CPU" } else { "Node" }
        ),
        format!("Features={} DelayBoot=00:00:00", or_null(row.constraint())),
    ]);
    lines.extend(request.prefer.iter().map(|features| format!("Prefer={features}")));
    lines.extend(request.booking.iter().map(|name| format!("Reservation={name}")));
    lines.extend([
        format!(
            "OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)",
            if request.exclusive { "NO" } else { "OK" }
        ),
        format!("Command={}", row.command()),
        format!("WorkDir={}", row.folder()),
    ]);
    if let Some(comment) = spec.comment.as_ref().filter(|comment| !comment.is_empty()) {
        lines.push(format!("Comment={comment} "));
    }
    if row.is_batch() {
        let streams = [("StdErr", 2), ("StdIn", 0), ("StdOut", 1)];
        lines.extend(streams.map(|(key, fd)| format!("{key}={}", row.stream(fd))));
    }
    lines.push("Power=".into());
    if let Some(HostMemory::PerGpu(size)) = request.mem {
        lines.push(format!("MemPerTres=gres:gpu:{}", size.0));
    }
    if let Some(each) = slurm.and_then(|slurm| slurm.cpus_per_gpu) {
        lines.push(format!("CpusPerTres=gres:gpu:{each}"));
    }
    match (row.remark("gpus"), slurm.and_then(|slurm| slurm.gpus_per_task.as_ref()), row.gres()) {
        ("", None, None) => {}
        ("", None, Some(gres)) => lines.push(format!("TresPerNode={gres}")),
        ("", Some(each), _) => lines.push(format!("TresPerTask=gres:gpu:{each}")),
        (all, ..) => lines.push(format!("TresPerJob=gres:gpu:{all}")),
    }
    if let Some(slurm) = slurm
        && let Some(kind) = slurm.remark("mail-type")
    {
        let user = slurm.remark("mail-user").unwrap_or(&spec.user);
        lines.push(format!("MailUser={user} MailType={kind}"));
    }
    lines.push(String::new());
    lines
}

fn nodes(client: &Client, list: Option<&str>, details: bool) -> Result<Vec<Vec<String>>> {
    let ClusterView { nodes, gpus, .. } = client.cluster()?;
    let all = hosts(&nodes, &gpus);
    let Some(list) = list else { return Ok(all.iter().map(|host| node(host, details)).collect()) };
    let named = |name: &String| match all.iter().find(|host| *host.node.name == **name) {
        Some(host) => Ok(node(host, details)),
        None => Err(not_found("Node", name)),
    };
    expand_hosts(list).map_err(bare_fault)?.iter().map(named).collect()
}

/// Slurm says this on standard output.
fn not_found(kind: &str, name: &str) -> anyhow::Error {
    let printed = print_lines([format!("{kind} {name} not found")]);
    printed.err().unwrap_or(Fault { status: 1, lines: Vec::new() }.into())
}

fn tres(cpus: i64, mem_mib: i64, between: &str, gpus: usize) -> String {
    let parts = [
        (cpus > 0).then(|| format!("cpu={cpus}")),
        (mem_mib > 0).then(|| format!("mem={}", tres_size(Mib(mem_mib as u64)))),
        Some(between.into()),
        (gpus > 0).then(|| format!("gres/gpu={gpus}")),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(",")
}

fn node(host: &Host, details: bool) -> Vec<String> {
    let node = host.node;
    let features = or_null(node.features.join(","));
    let cards_used = host.cards.iter().filter(|card| !card.jobs.is_empty()).count();
    let busy = if node.jobs.is_empty() {
        "IDLE"
    } else if node.cpus_used < node.cpus {
        "MIXED"
    } else {
        "ALLOCATED"
    };
    let state = match node.state {
        NodeState::Up => busy.into(),
        NodeState::Drained => format!("{busy}+DRAIN"),
        NodeState::Silent => format!("{busy}+NOT_RESPONDING"),
        NodeState::Down => "DOWN+NOT_RESPONDING".into(),
    };
    let mut lines = vec![
        format!("NodeName={} Arch={ARCH} CoresPerSocket={} ", node.name, node.cpus),
        format!("CPUAlloc={} CPUEfctv={1} CPUTot={1} CPULoad=N/A", node.cpus_used, node.cpus),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", host.gres(false)),
    ];
    if details {
        lines.push(format!("GresUsed={}", host.gres(true)));
    }
    lines.extend([
        format!("NodeAddr={0} NodeHostName={0} Version={VERSION}", node.name),
        format!(
            "RealMemory={} AllocMem={} FreeMem={} Sockets=1 Boards=1",
            node.mem_mib, node.mem_used_mib, node.mem_free_mib
        ),
        format!(
            "State={state} ThreadsPerCore=1 TmpDisk=0 Weight={} Owner=N/A MCS_label=N/A",
            node.weight
        ),
        format!("Partitions={} ", node.partitions.join(",")),
        format!(
            "CfgTRES={}",
            tres(node.cpus, node.mem_mib, &format!("billing={}", node.cpus), host.cards.len())
        ),
        format!("AllocTRES={}", tres(node.cpus_used, node.mem_used_mib, "", cards_used)),
    ]);
    if let Some((user, reason)) = host.reason() {
        lines.push(format!("Reason={reason} [{user}]"));
    }
    lines
}

fn partitions(client: &Client, name: Option<&str>) -> Result<Vec<Vec<String>>> {
    let lab = client.lab()?;
    let nodes = client.cluster()?.nodes;
    let describe = |partition: &PartitionView| {
        let members: Vec<_> =
            nodes.iter().filter(|node| node.partitions.contains(&partition.name)).collect();
        let (cpus, memory, gpus) = members.iter().fold((0, 0, 0), |(cpus, memory, gpus), node| {
            (cpus + node.cpus, memory + node.mem_mib, gpus + node.gpus as usize)
        });
        let (memory_key, default_size) = default_memory(&partition.defaults);
        vec![
            format!("PartitionName={}", partition.name),
            format!(
                "AllowGroups={} AllowAccounts={} AllowQos=ALL",
                allowed_groups(partition).unwrap_or("ALL".into()),
                partition.accounts.as_ref().map_or("ALL".into(), |names| names.join(","))
            ),
            format!(
                "AllocNodes=ALL Default={} QoS={}",
                if partition.is_default { "YES" } else { "NO" },
                partition.qos.as_deref().unwrap_or("N/A")
            ),
            format!(
                "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
                partition.defaults.time.and_then(|limit| limit.0).map_or("NONE".into(), long_span)
            ),
            format!(
                "MaxNodes=UNLIMITED MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
                lab.max_time(partition).map_or("UNLIMITED".into(), long_span)
            ),
            format!(
                "Nodes={}",
                or_null(compress_hosts(&members.iter().map(|node| &node.name).collect::<Vec<_>>()))
            ),
            format!(
                "PriorityJobFactor=1 PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO",
                lab.tier(partition)
            ),
            format!("OverTimeLimit=NONE PreemptMode={}", sinfo::preempt_mode(&lab, partition)),
            format!(
                "State=UP TotalCPUs={cpus} TotalNodes={} SelectTypeParameters=NONE",
                members.len()
            ),
            format!("JobDefaults={}", defaults_per_gpu(&partition.defaults)),
            format!("{memory_key}={default_size} MaxMemPerNode=UNLIMITED"),
            format!(
                "TRES={}",
                tres(cpus, memory, &format!("node={},billing={cpus}", members.len()), gpus)
            ),
        ]
    };
    let is_named = |partition: &&PartitionView| name.is_none_or(|name| *name == *partition.name);
    let found: Vec<Vec<String>> = lab.partitions.iter().filter(is_named).map(describe).collect();
    if found.is_empty() {
        return Err(not_found("Partition", name.unwrap_or_default()));
    }
    Ok(found)
}

fn reservations(client: &Client, name: Option<&str>) -> Result<Vec<Vec<String>>> {
    let ClusterView { nodes, mut bookings, .. } = client.cluster()?;
    bookings.retain(|booking| name.is_none_or(|name| *name == *booking.name));
    match (bookings.is_empty(), name) {
        (true, Some(name)) => return Err(not_found("Reservation", name)),
        (true, None) => say!("{}", reservation::NONE),
        _ => {}
    }
    Ok(bookings.iter().map(|booking| reservation::record(booking, &nodes)).collect())
}

/// The key and the value.
fn default_memory(defaults: &JobDefaults) -> (&'static str, String) {
    let key = if defaults.mem_per_cpu.is_some() { "DefMemPerCPU" } else { "DefMemPerNode" };
    let size = defaults.mem_per_cpu.or(defaults.mem);
    (key, size.map_or("UNLIMITED".into(), |size| size.0.to_string()))
}

fn defaults_per_gpu(defaults: &JobDefaults) -> String {
    let cpus = defaults.cpus_per_gpu.map(|count| format!("DefCpuPerGPU={count}"));
    let memory = defaults.mem_per_gpu.map(|size| format!("DefMemPerGPU={}", size.0));
    or_null(Vec::from_iter(cpus.into_iter().chain(memory)).join(","))
}

fn preempt_mode(lab: &LabView) -> &'static str {
    let lists = lab.partitions.iter().map(|partition| &partition.preempts);
    let mut lists = lists.chain(lab.qos.iter().map(|qos| &qos.preempts));
    if lists.all(Vec::is_empty) { "OFF" } else { "REQUEUE" }
}

/// The settings that have a meaning here, or that clients ask for.
fn config(lab: &LabView) -> Vec<String> {
    let priority = if lab.order == Order::Fifo { "basic" } else { "multifactor" };
    let scheduler = if lab.backfill == Backfill::None { "builtin" } else { "backfill" };
    let counted = if lab.memory == MemoryRule::Unreserved { "CR_CORE" } else { "CR_CORE_MEMORY" };
    let settings = [
        ("AccountingStorageEnforce", "associations,limits,qos".into()),
        ("AccountingStorageTRES", "cpu,mem,node,billing,gres/gpu".into()),
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("ClusterName", lab.name.to_string()),
        default_memory(&lab.defaults),
        ("GresTypes", "gpu".into()),
        ("JobDefaults", defaults_per_gpu(&lab.defaults)),
        ("JobRequeue", "1".into()),
        ("KillWait", format!("{} sec", lab.grace.secs())),
        ("MaxArraySize", MAX_TASKS.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.secs())),
        ("MpiDefault", "none".into()),
        ("PreemptMode", preempt_mode(lab).into()),
        ("PriorityDecayHalfLife", long_span(lab.half_life)),
        ("PriorityType", format!("priority/{priority}")),
        ("SchedulerType", format!("sched/{scheduler}")),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", counted.into()),
        ("SLURM_VERSION", VERSION.into()),
    ];
    let heading = format!("Configuration data as of {}", date(crate::sys::clock::wall_time()));
    let lines = settings.map(|(key, value): (&str, String)| format!("{key:<23} = {value}"));
    [heading].into_iter().chain(lines).collect()
}

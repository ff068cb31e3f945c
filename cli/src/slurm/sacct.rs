//! `sacct`. A batch job has a `.batch` row; numbered steps are not recorded.

use std::ffi::OsString;

use anyhow::Result;
use jiff::Zoned;
use rota_core::command::Filter;
use rota_core::job::{Cause, Ending, Job, JobState, Status};
use rota_core::slurm::{Fault, Parsed, long_span, state_names, state_word, tres_size};
use rota_core::units::{Span, Time};

use super::jobs::{self, JobPattern, JobRow, identity};
use super::output::{AccountingTable, date, print_lines};
use super::{fatal, fault};
use crate::client::{Client, when::parse_date};
use crate::sys::{self, clock};
use crate::wire::Listed;

const OPTIONS: &str = "account/A= accounts>account= allclusters/L allocations/X allusers/a array brief/b clusters/M= cluster>clusters= delimiter= \
    duplicates/D endtime/E= format/o= fields>format= helpformat/e jobs/j= local long/l name= noconvert nodelist/N= noheader/n parsable/p \
    parsable2/P partition/r= qos/q= starttime/S= state/s= units= user/u= uid>user= wckey/W= wckeys>wckey= help/h";

const FIELDS: &str = "Account:10 AllocCPUS:10 AllocNodes:10 AllocTRES:10 AveCPU:10 AveRSS:10 AveVMSize:10 Cluster:10 Comment:14 Constraints:19 CPUTime:10 CPUTimeRAW:10 \
    DerivedExitCode:15 Elapsed:10 ElapsedRaw:10 Eligible:19 End:19 ExitCode:8 GID:6 Group:9 JobID:-12 JobIDRaw:-12 JobName:10 MaxDiskRead:12 MaxDiskWrite:12 MaxRSS:10 MaxVMSize:10 \
    NCPUS:10 NNodes:8 NodeList:15 NTasks:8 Partition:10 Priority:10 QOS:10 Reason:22 ReqCPUS:8 ReqMem:10 ReqNodes:8 ReqTRES:10 Reservation:20 Reserved:10 Start:19 State:10 Submit:19 \
    Suspended:10 SystemCPU:10 Timelimit:10 TimelimitRaw:12 TotalCPU:10 TRESUsageInMax:14 UID:6 User:9 UserCPU:10 WCKey:10 WorkDir:20";
const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES,TRESUsageInMax";

struct FieldFormat<'a> {
    cluster: String,
    unit: Option<&'a str>,
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, _)) = super::parse("sacct", OPTIONS, words)? else { return Ok(0) };
    if parsed.has("helpformat") {
        let names: Vec<String> = FIELDS
            .split_whitespace()
            .map(|entry| format!("{:<20}", entry.split(':').next().unwrap_or(entry)))
            .collect();
        return print_lines(names.chunks(4).map(<[String]>::concat)).map(|()| 0);
    }
    let fields = match parsed.list("format") {
        Some(list) => list.join(","),
        None if parsed.has("brief") => "JobID,State,ExitCode".into(),
        None if parsed.has("long") => LONG.into(),
        None => std::env::var("SACCT_FORMAT").unwrap_or(USUAL.into()),
    };
    let table = AccountingTable::new(&fields, FIELDS, &parsed)
        .map_err(|name| fault(format!("Invalid field requested: \"{name}\"")))?;
    let client = super::client_for(&parsed)?;
    let records = select(&client, &parsed)?;
    let mut rows = jobs::rows(&client, records, parsed.has("array"));
    if parsed.has("duplicates") {
        for row in std::mem::take(&mut rows) {
            for job in earlier_runs(&row) {
                rows.extend(jobs::rows(&client, vec![jobs::ended(job)], true));
            }
            rows.push(row);
        }
    }
    let names_any = |wanted: fn(&str) -> bool| {
        parsed.list("jobs").is_none_or(|ids| ids.into_iter().any(wanted))
    };
    let shows_jobs = names_any(|id| !id.contains('.'));
    let shows_steps =
        !parsed.has("allocations") && names_any(|id| !id.contains('.') || id.ends_with(".batch"));
    let lines = rows.iter().flat_map(|row| {
        let has_step = shows_steps && row.run().is_some() && row.is_batch();
        [shows_jobs.then_some((row, false)), has_step.then_some((row, true))].into_iter().flatten()
    });
    let shows_cluster = fields.to_lowercase().contains("cl");
    let cluster = if shows_cluster { client.lab()?.name.to_string() } else { String::new() };
    let format = FieldFormat { cluster, unit: parsed.last("units") };
    table.print(lines, |&(row, is_batch), field| format.value(row, is_batch, field)).map(|()| 0)
}

fn select(client: &Client, parsed: &Parsed) -> Result<Vec<Listed>> {
    let read_state = |state| {
        state_word(state).ok_or_else(|| fatal(format!("unrecognized job state value '{state}'")))
    };
    let states: Option<Vec<&str>> =
        parsed.list("state").map(|list| list.into_iter().map(read_state).collect()).transpose()?;
    let ids = parsed.list("jobs");
    let from = match time_option(parsed, "starttime")? {
        Some(from) => from,
        None if ids.is_some() => Time(0),
        None if states.is_some() => clock::wall_time(),
        None => parse_date(&Zoned::now().date().to_string(), Zoned::now).unwrap_or_default(),
    };
    let until = time_option(parsed, "endtime")?.unwrap_or(Time::NEVER);
    let own =
        (sys::own_uid() != 0 && ids.is_none() && !parsed.has("allusers") && !parsed.has("user"))
            .then(super::own_name);
    let selects = super::squeue::selector(parsed)?;
    let mut records = Vec::new();
    let wanted = |job: &Job| {
        let is_eligible = job.status != Status::Pending
            || ids.is_some()
            || job.hold.is_none() && job.not_before.is_none() && job.awaits.conditions.is_empty();
        let has_ended_before =
            matches!(&job.status, Status::Ended(ending) if ending.at.secs() < from.secs());
        is_eligible
            && !has_ended_before
            && job.submit.secs() <= until.secs()
            && selects(job)
            && states.as_ref().is_none_or(|states| states.contains(&state_names(job.state()).0))
    };
    for id in ids.iter().flatten() {
        let job = id.split('.').next().unwrap_or(id);
        let invalid = || fatal(format!("Bad job/step specified: {id}"));
        records.extend(JobPattern::parse(job).ok_or_else(invalid)?.find(client)?);
    }
    if ids.is_none() {
        let filter = Filter { user: own, ..Filter::default() };
        let live = client.queue(filter.clone())?;
        for page in client.history(&filter) {
            records.extend(page?.jobs.into_iter().filter(wanted).map(jobs::ended));
        }
        // A job that ended between the two queries is in both, and the first of two is kept.
        records.extend(live);
    }
    records.retain(|listed| wanted(&listed.job));
    Ok(records)
}

/// The value of `--starttime` or `--endtime`. A time of day means today's.
fn time_option(parsed: &Parsed, option: &str) -> Result<Option<Time>, Fault> {
    let read = |text: &str| {
        let now = clock::wall_time();
        let today = Zoned::now().date();
        let span =
            |text: &str| text.parse().map(Span::from_secs).or_else(|_| text.parse::<Span>()).ok();
        match text.strip_prefix("now") {
            Some("") => Some(now),
            Some(offset) if let Some(ago) = offset.strip_prefix('-') => {
                Some(Time(now.0.saturating_sub(span(ago)?.0)))
            }
            Some(offset) => Some(now + span(offset.strip_prefix('+')?)?),
            None if ["today", "midnight"].contains(&text) => {
                parse_date(&today.to_string(), Zoned::now)
            }
            None if text.contains('-') => parse_date(text, Zoned::now),
            None => parse_date(&format!("{today}T{text}"), Zoned::now),
        }
    };
    let Some(text) = parsed.last(option) else { return Ok(None) };
    let invalid =
        format!("Invalid time specification: {text}; write 2027-01-31T09:00 or now-2days");
    read(text).map(Some).ok_or(fault(invalid))
}

/// The job as it was at the end of each run that was followed by a wait.
fn earlier_runs(row: &JobRow) -> impl Iterator<Item = Job> {
    let job = &*row.job;
    (0..row.restarts()).filter_map(|nth| {
        let (at, state) = job.runs[nth].end?;
        Some(Job {
            runs: job.runs[..=nth].into(),
            status: Status::Ended(Ending::new(at, state, None, None)),
            ..job.clone()
        })
    })
}

impl FieldFormat<'_> {
    fn value(&self, row: &JobRow, is_batch: bool, field: &str) -> String {
        let job = &row.job;
        let request = job.request();
        let reading = row.run().and_then(|run| run.reading()).unwrap_or_default();
        let time = |at: Option<Time>| at.map_or("Unknown".into(), date);
        let cpus = if is_batch { row.run().map_or(0, |run| run.cpus) } else { row.cpus() };
        let sorted = |mut tres: Vec<String>| {
            tres.sort();
            tres.join(",")
        };
        match (field, is_batch) {
            ("jobid", _) => row.label() + if is_batch { ".batch" } else { "" },
            ("jobidraw", _) => format!("{}{}", row.raw_id(), if is_batch { ".batch" } else { "" }),
            ("jobname", true) => "batch".into(),
            ("jobname", _) => job.spec.name.to_string(),
            ("account", _) => job.spec.account.to_string(),
            ("cluster", _) => self.cluster.clone(),
            ("alloccpus" | "ncpus" | "reqcpus", _) => cpus.to_string(),
            ("allocnodes" | "nnodes" | "reqnodes" | "ntasks", true) => "1".into(),
            ("allocnodes", _) if row.run().is_none() => "0".into(),
            ("allocnodes" | "nnodes" | "reqnodes", _) => request.nodes.to_string(),
            ("alloctres", _) if row.run().is_some() => {
                let mut tres = row.tres();
                tres.retain(|entry| !is_batch || !entry.starts_with("billing"));
                sorted(tres)
            }
            ("cputime", _) => long_span(Span(row.elapsed().0 * u64::from(cpus))),
            ("cputimeraw", _) => (row.elapsed().secs() * u64::from(cpus)).to_string(),
            ("elapsed", _) => long_span(row.elapsed()),
            ("elapsedraw", _) => row.elapsed().secs().to_string(),
            ("submit" | "eligible" | "start", true) => time(row.run().map(|run| run.start)),
            ("submit", _) => date(job.submit),
            ("eligible", _) => time(row.eligible()),
            ("start", _) if row.run().is_none() && row.end().is_some() => "None".into(),
            ("start", _) => time(row.run().map(|run| run.start)),
            ("end", _) => time(row.end()),
            ("exitcode", _) => {
                let (code, signal) =
                    if is_batch { jobs::commands_exit_code(job) } else { jobs::exit_code(job) };
                format!("{code}:{signal}")
            }
            ("state", _) => state(job, is_batch),
            ("nodelist", _) => row.run().map_or("None assigned".into(), |run| {
                if is_batch { run.parts[0].node.to_string() } else { jobs::node_list(run) }
            }),
            ("suspended", _) => long_span(Span::ZERO),
            ("maxrss" | "averss", true) => reading
                .peak_mem
                .map(|size| self.size(size.0, &format!("{}K", size.0 << 10)))
                .unwrap_or_default(),
            ("tresusageinmax", true) => {
                let vram = reading.peak_vram.map(|size| format!("gres/gpumem={}M", size.0));
                let mem = reading.peak_mem.map(|size| format!("mem={}K", size.0 << 10));
                sys::comma_list(vram.into_iter().chain(mem))
            }
            (_, true) => String::new(),
            ("partition", _) => jobs::partition(job),
            ("user", _) => job.spec.user.to_string(),
            ("uid", _) => identity(&job.spec.user).uid,
            ("gid", _) => identity(&job.spec.user).gid,
            ("group", _) => identity(&job.spec.user).group,
            ("qos", _) => job.spec.qos.to_string(),
            ("priority", _) => row.priority().to_string(),
            ("reason", _) => if row.run().is_none() { row.reason() } else { "None" }.into(),
            ("derivedexitcode", _) => "0:0".into(),
            ("comment", _) => job.spec.comment.as_deref().unwrap_or_default().into(),
            ("constraints", _) => row.constraint(),
            ("reqmem", _) => {
                row.memory().map(|size| self.size(size.0, &tres_size(size))).unwrap_or_default()
            }
            ("reqtres", _) => sorted(row.tres()),
            ("reserved", _) => long_span(
                row.run().map(|run| run.start).or(row.end()).unwrap_or_else(clock::wall_time)
                    - job.submit,
            ),
            ("timelimit", _) => request.time_limit.map_or(
                if row.run().is_some() { "UNLIMITED" } else { "Partition_Limit" }.into(),
                long_span,
            ),
            ("timelimitraw", _) => request
                .time_limit
                .map_or("UNLIMITED".into(), |limit| limit.secs().div_ceil(60).to_string()),
            ("reservation", _) => row.reservation().into(),
            ("wckey", _) => row.remark("wckey").into(),
            ("workdir", _) => row.folder(),
            _ => String::new(),
        }
    }

    fn size(&self, mib: u64, usual: &str) -> String {
        let letter = self.unit.unwrap_or_default().to_uppercase();
        let Some(power) = ["K", "M", "G", "T"].iter().position(|known| *known == letter) else {
            return usual.into();
        };
        let figure = (mib << 10) as f64 / (1u64 << (10 * power)) as f64;
        format!("{figure:.0$}{letter}", if figure.fract() == 0.0 { 0 } else { 2 })
    }
}

fn state(job: &Job, is_batch: bool) -> String {
    let was_killed = |state| match state {
        JobState::Cancelled | JobState::Timeout | JobState::Preempted | JobState::Requeued => true,
        JobState::Failed => jobs::exit_code(job).1 > 0,
        _ => false,
    };
    match &job.status {
        Status::Ended(ending) if is_batch && was_killed(ending.state) => "CANCELLED".into(),
        Status::Ended(Ending { cause: Some(Cause::CancelledBy(user)), .. }) => {
            format!("CANCELLED by {}", identity(user).uid)
        }
        _ => state_names(job.state()).0.into(),
    }
}

//! Lists of jobs, and `why`.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::config::DEFAULT_ACCOUNT;
use rota_core::explain::Why;
use rota_core::job::{Cause, Ending, Job, JobId, JobRef, Request, Run, Status};
use rota_core::units::{Mib, Span, Time};
use rota_core::view::NodeView;
use rota_core::view::queue::{place_or_reason, state_word, time_used};
use rota_core::words::printable;

use super::table::Table;
use super::{arguments, short_time, tasks, wrapped};
use crate::sys::clock;
use crate::wire::{Invocations, Listed};

const MAX_HINTS: usize = 3;

/// Running jobs, then those that could start in the order of their turns, then the rest.
pub fn sort_queue(jobs: &mut [Listed]) {
    jobs.sort_by_key(|Listed { job, turn, .. }| {
        (job.status == Status::Pending, job.claim.is_none(), turn.is_none(), *turn, job.id)
    });
}

pub fn queue(jobs: &[Listed], known: &Invocations, nodes: &[NodeView]) -> Result<()> {
    queue_table(jobs, known, nodes).print()?;
    let all = jobs.iter().map(|listed| &*listed.job);
    mark_simulated(all.filter(|job| job.current_run().is_some()), nodes)
}

pub(super) fn queue_table(jobs: &[Listed], known: &Invocations, nodes: &[NodeView]) -> Table<8> {
    let has_accounts = jobs.iter().any(|listed| &*listed.job.spec.account != DEFAULT_ACCOUNT);
    let mut table =
        Table::new(["JOB+", "NAME~", "USER~", "ACCOUNT~", "STATE", "ASKS~", "TIME", "ON / WHY"]);
    let now = clock::wall_time();
    let mut rows: Vec<(Vec<&Job>, [String; 8])> = Vec::new();
    for Listed { job, reason, is_idle, .. } in jobs {
        let (state, last) = (state_word(job), place_or_reason(job, *reason, *is_idle, nodes));
        let (name, user) = (job.spec.name.to_string(), job.spec.user.to_string());
        let account = if has_accounts { job.spec.account.to_string() } else { String::new() };
        let mut asks = asks(job.request());
        if job.request().nodes > 1 {
            asks += &format!(" on {}", job.request().nodes);
        }
        let cells = [String::new(), name, user, account, state, asks, time_used(job, now), last];
        match rows.last_mut() {
            // An array's records split and never merge, so neighbours that wait alike are joined.
            Some((records, alike))
                if *alike == cells
                    && records.last().is_some_and(|last| waits_before(last, job)) =>
            {
                records.push(job)
            }
            _ => rows.push((vec![job], cells)),
        }
    }
    let mut firsts = Vec::new();
    for (records, mut cells) in rows {
        firsts.push((records[0], records.len() > 1 || records[0].count > 1));
        cells[0] = tasks::throttled_label(&records);
        table.row(cells);
    }
    add_arguments(&mut table, &firsts, known, &["ACCOUNT", "ASKS"]);
    table
}

/// Whether both records wait, and `next` has the array's tasks that come right after the other's.
fn waits_before(job: &Job, next: &Job) -> bool {
    job.origin() == next.origin()
        && job.last_id().0 + 1 == next.id.0
        && next.status == Status::Pending
}

/// The column of users gives way first, unless it tells rows apart.
fn add_arguments<const N: usize>(
    table: &mut Table<N>,
    rows: &[(&Job, bool)],
    known: &Invocations,
    giving_way: &[&'static str],
) {
    let has_one_user = rows.windows(2).all(|pair| pair[0].0.spec.user == pair[1].0.spec.user);
    let giving_way = has_one_user.then_some("USER").into_iter().chain(giving_way.iter().copied());
    table.add_remarks("ARGUMENTS", arguments::remarks(rows, known), giving_way.collect());
}

pub fn history(
    jobs: &[Job],
    hints: &BTreeMap<JobId, String>,
    known: &Invocations,
    nodes: &[NodeView],
) -> Result<()> {
    let mut table = Table::new([
        "JOB", "NAME~", "USER~", "STATE", "EXIT", "ENDED", "RAN", "GPU", "VRAM", "MEM", "ON~",
    ]);
    let mut firsts = Vec::new();
    for job in jobs {
        let Status::Ended(ending) = &job.status else { continue };
        firsts.push((job, job.count > 1));
        let ran = job.runs.last().and_then(|run| Some(run.end?.0 - run.start));
        let reading = job.runs.last().and_then(Run::reading).unwrap_or_default();
        let size = |size: Option<Mib>| size.map(Mib::rough).unwrap_or_default();
        table.row([
            tasks::throttled_label(&[job]),
            job.spec.name.to_string(),
            job.spec.user.to_string(),
            ending.state.to_string(),
            ending.exit_code.map_or("-".into(), |code| code.to_string()),
            short_time(ending.at),
            ran.map_or("-".into(), |span| span.rough().to_string()),
            reading.gpu_percent.map_or(String::new(), |percent| format!("{percent}%")),
            size(reading.peak_vram),
            size(reading.peak_mem),
            place(job),
        ]);
    }
    add_arguments(&mut table, &firsts, known, &["MEM", "ENDED", "ON", "GPU", "VRAM"]);
    table.print()?;
    let was_idle = |job: &&Job| {
        matches!(&job.status, Status::Ended(Ending { cause: Some(Cause::Idle(_)), .. }))
    };
    let released: Vec<&Job> = jobs.iter().filter(was_idle).collect();
    for job in &released[released.len().saturating_sub(MAX_HINTS)..] {
        note!("note: job {}: {}", job.label(), job.ending_note().unwrap_or_default());
    }
    let mut hinted: BTreeMap<(JobId, &String), Vec<&Job>> = BTreeMap::new();
    for (job, hint) in jobs.iter().filter_map(|job| Some((job, hints.get(&job.id)?))) {
        hinted.entry((job.origin(), hint)).or_default().push(job);
    }
    for ((_, hint), records) in hinted.iter().skip(hinted.len().saturating_sub(MAX_HINTS)) {
        note!("hint: job {}: {}", tasks::label(records), printable(hint));
    }
    mark_simulated(jobs.iter(), nodes)
}

pub fn why(job: JobRef, why: &Why) -> String {
    let Some(reason) = why.reason else {
        return format!("job {job}:\n{}", wrapped(&why.text, "  "));
    };
    let at = why.estimated_start.map(|secs| short_time(Time(0) + Span::from_secs(secs)));
    let estimate = at.map_or(String::new(), |at| format!(", estimated start {at}"));
    format!("job {job} is waiting ({reason}){estimate}\n{}", wrapped(&why.text, "  "))
}

/// Where the job's last run is or was: `ws1:0,1`, or `ws1` without cards.
pub fn place(job: &Job) -> String {
    job.runs.last().map_or("-".into(), Run::place)
}

/// `2 gpu 24G`, `1 a100`, or `4 cpu`.
fn asks(request: &Request) -> String {
    if request.gpus == 0 {
        let memory =
            request.host_memory().map_or(String::new(), |size| format!(" {}", size.rough()));
        return format!("{} cpu{memory}", request.cpus);
    }
    let vram = request.vram.map_or(String::new(), |vram| format!(" {vram}"));
    let kind = request.gpu_type.as_deref().unwrap_or(if request.share { "share" } else { "gpu" });
    format!("{} {kind}{vram}", request.gpus)
}

fn mark_simulated<'a>(jobs: impl Iterator<Item = &'a Job>, nodes: &[NodeView]) -> Result<()> {
    let used: std::collections::BTreeSet<_> =
        jobs.filter_map(|job| job.runs.last()).flat_map(Run::nodes).collect();
    let simulated: Vec<&str> = nodes
        .iter()
        .filter(|node| node.simulated && used.contains(&node.name))
        .map(|node| &*node.name)
        .collect();
    if !simulated.is_empty() {
        say!("(simulated: {})", rota_core::words::listed(simulated));
    }
    Ok(())
}

//! Rota's own history: what `rota history --json` or `rota sim --json` prints.
//!
//! Each job is submitted again with the options that its user gave, and what people did to it is
//! done again at the same time. Only the cancel of a running job moves with the run, since it says
//! how long the job was wanted.

use serde::de::IgnoredAny;

use super::{Content, Workload};
use crate::job::{
    Action, Begin, Condition, Dependency, Gpus, JobId, JobOptions, JobRef, JobState, Rerun,
};
use crate::prelude::*;
use crate::sim::scenario::{SimAction, SimJob, When, Work};
use crate::sim::tables::Verb;
use crate::units::{Mib, Span, Time, TimeLimit, Vram};
use crate::view::{ArrayView, JobEventView, JobView, OptionsView, RunView};
use crate::words::printable;

const ONE_SECOND: Span = Span::from_secs(1);

#[derive(Deserialize)]
struct PastJob {
    id: JobId,
    array: Option<ArrayView>,
    name: Name,
    user: Name,
    account: Option<String>,
    partition: Option<String>,
    exit_code: Option<i32>,
    submit: u64,
    end: Option<u64>,
    time_limit: Option<u64>,
    request: PastRequest,
    runs: Vec<PastRun>,
    options: Option<OptionsView>,
    #[serde(default)]
    actions: Vec<JobEventView>,
}

#[derive(Default, Deserialize)]
struct PastRequest {
    nodes: Option<u32>,
    gpus: u32,
    vram_mib: Option<u64>,
    cpus: u32,
    mem_mib: Option<u64>,
}

#[derive(Deserialize)]
struct PastRun {
    start: u64,
    end: Option<u64>,
    outcome: Option<JobState>,
    exit_code: Option<i32>,
    rerun: Option<Rerun>,
}

impl PastRun {
    fn has_failed(&self) -> bool {
        matches!(self.outcome, Some(JobState::Failed | JobState::OutOfMemory))
            || self.rerun == Some(Rerun::Retry)
    }
}

#[derive(Deserialize)]
struct PastReport {
    jobs: Vec<PastJob>,
}

pub(super) fn is_history(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), Some('"')) | (Some('['), Some('{' | ']')))
}

/// A list of jobs, a report that holds one, or a job on each line.
pub(super) fn read(name: &str, text: &str) -> Result<Content, String> {
    let values = serde_json::Deserializer::from_str(text);
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let past = if first_line.starts_with('[') {
        serde_json::from_str(text)
    } else if serde_json::from_str::<BTreeMap<String, IgnoredAny>>(first_line)
        .is_ok_and(|keys| !keys.contains_key("jobs"))
    {
        values.into_iter().collect()
    } else {
        serde_json::from_str(text).map(|report: PastReport| report.jobs)
    };
    let past = past.map_err(|error| {
        format!("{name} is not a history of Rota's: {}", printable(&error.to_string()))
    })?;
    content(past, 0).map_err(|why| format!("{name}: {why}"))
}

impl Workload {
    /// Jobs that are still running count as ending `now`.
    pub fn of_history(
        name: &str,
        now: Time,
        jobs: impl Iterator<Item = JobView>,
    ) -> Result<Workload, String> {
        let content = content(jobs.map(PastJob::from).collect(), now.secs())?;
        Ok(Workload { name: name.into(), content, notes: Vec::new() })
    }
}

fn time(secs: u64) -> Time {
    Time(0) + Span::from_secs(secs)
}

fn span(from: u64, to: u64) -> Span {
    (time(to) - time(from)).min(Span::MAX)
}

fn content(mut past: Vec<PastJob>, now: u64) -> Result<Content, String> {
    past.sort_by_key(|job| job.id);
    past.dedup_by_key(|job| job.id);
    let times = past.iter().flat_map(|job| {
        job.runs.iter().map(|run| run.end.unwrap_or(run.start)).chain([job.submit])
    });
    let latest = times.max().ok_or("there are no jobs to replay")?.max(now);
    if let Some(odd) = past.iter().find(|job| job.id.0 > u32::MAX.into() || job.origin() > job.id) {
        return Err(format!("job {} has an id that Rota does not give", odd.id));
    }
    let natural =
        past.iter().filter_map(|job| Some(((&job.user, &job.name), job.last_natural_run()?)));
    let usual: BTreeMap<(&Name, &Name), Span> = natural.collect();
    let handles: BTreeMap<JobId, String> = past
        .iter()
        .flat_map(|job| [(job.origin(), format!("#{}", job.origin())), (job.id, job.handle())])
        .collect();
    let mut jobs = Vec::new();
    for tasks in past.chunk_by(|a, b| a.origin() == b.origin()) {
        let work =
            tasks.iter().map(|job| job.work(usual.get(&(&job.user, &job.name)).copied(), latest));
        let job = submission(tasks, work.collect(), &handles);
        jobs.push(job.map_err(|why| format!("job {}: {why}", tasks[0].id))?);
    }
    Ok(Content::History(jobs, actions(&past)?))
}

/// One job, or all that is known of one array.
fn submission(
    tasks: &[PastJob],
    mut work: Vec<Work>,
    handles: &BTreeMap<JobId, String>,
) -> Result<SimJob, String> {
    let first = &tasks[0];
    let mut options = JobOptions::default();
    let mut dependency = Dependency::<JobRef>::default();
    let mut throttle = String::new();
    for (key, value) in first.options.iter().flat_map(|given| &given.0) {
        match &**key {
            "dependency" => dependency = value.parse()?,
            "throttle" => throttle = format!("%{value}"),
            "begin" if let Some(Ok(secs)) = value.strip_prefix('@').map(str::parse) => {
                options.begin = Some(Begin::At(time(secs)))
            }
            key => options.set(key, value)?,
        }
    }
    if first.options.is_none() {
        options = first.inferred_options();
    }
    options.name = Some(first.name.to_string());
    if first.array.is_some() {
        let indices: Vec<u32> = tasks.iter().filter_map(|task| Some(task.array?.index)).collect();
        if indices.len() < tasks.len() || !indices.is_sorted_by(|a, b| a < b) {
            return Err("its array's indices do not rise with the ids".into());
        }
        let ranges: Vec<String> = indices
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| format!("{}-{}", run[0], run[run.len() - 1]))
            .collect();
        // The ranges go in falling order, since the parser then folds even steps into one range.
        options.array =
            Some((ranges.into_iter().rev().collect::<Vec<_>>().join(",") + &throttle).parse()?);
    }
    if work.iter().all(|one| *one == work[0]) {
        work.truncate(1);
    }
    // A job that is not in the history ended before it.
    let Dependency { conditions, any, singleton } = dependency;
    let known: Vec<_> = conditions
        .iter()
        .filter_map(|&Condition { trigger, on }| {
            Some(Condition { trigger, on: handles.get(&on.id)?.clone() })
        })
        .collect();
    let conditions = if any && known.len() < conditions.len() { Vec::new() } else { known };
    Ok(SimJob {
        id: Some(first.origin().0),
        user: first.user.clone(),
        at: time(first.submit),
        work,
        count: 1,
        interactive: false,
        options,
        dependency: (singleton || !conditions.is_empty()).then_some(Dependency {
            conditions,
            any,
            singleton,
        }),
        expect: None,
    })
}

fn actions(past: &[PastJob]) -> Result<Vec<SimAction>, String> {
    // Among the jobs of one command, the waiting go first: they may depend on the running ones.
    let mut all: BTreeMap<(u64, Option<JobId>), SimAction> = BTreeMap::new();
    for (job, event) in
        past.iter().flat_map(|job| job.actions.iter().map(move |event| (job, event)))
    {
        let action =
            event.verb.parse::<Verb>()?.action(event.lasting.map(|secs| span(0, secs)), event.hold);
        let ended_by_it = |run: &PastRun| {
            run.outcome == Some(JobState::Cancelled)
                && run.start < event.at
                && Some(event.at) <= run.end
        };
        let attempt = match action {
            Some(Action::Cancel) => job.runs.iter().position(ended_by_it),
            _ => None,
        };
        let when = attempt.map_or(When::At(time(event.at)), |attempt| When::Into {
            attempt: attempt as u32,
            after: span(job.runs[attempt].start, event.at),
        });
        let blank =
            || SimAction { when, user: event.user.clone(), action, jobs: Vec::new(), expect: None };
        all.entry((event.serial, attempt.map(|_| job.id)))
            .or_insert_with(blank)
            .jobs
            .push(job.handle());
    }
    Ok(all.into_values().collect())
}

impl PastJob {
    fn origin(&self) -> JobId {
        self.array.map_or(self.id, |task| task.id)
    }

    fn handle(&self) -> String {
        format!("#{}", JobRef { id: self.origin(), index: self.array.map(|task| task.index) })
    }

    /// Each run with how far into its work the job got, counting the runs that it had resumed from.
    fn progress(&self, latest: u64) -> impl Iterator<Item = (&PastRun, Span)> {
        self.runs.iter().scan(Span::ZERO, move |saved, run| {
            let reached =
                Span(saved.0 + span(run.start, run.end.unwrap_or(latest)).0).min(Span::MAX);
            match run.rerun {
                Some(Rerun::Resume) => *saved = reached,
                Some(Rerun::Requeue) => *saved = Span::ZERO,
                _ => {}
            }
            Some((run, reached))
        })
    }

    /// The length of the work, going by the last run that nothing cut short.
    fn last_natural_run(&self) -> Option<Span> {
        let natural = self.progress(0).filter(|(run, _)| {
            run.end.is_some() && (run.outcome == Some(JobState::Completed) || run.has_failed())
        });
        natural.last().map(|(_, reached)| reached)
    }

    /// A job that was always cut short takes just longer than it ever ran. One that never started
    /// takes as long as `usual`, which is that of its user's jobs of the same name, or else as long as
    /// it waited.
    fn work(&self, usual: Option<Span>, latest: u64) -> Work {
        let longest = self.progress(latest).map(|(_, reached)| reached).max();
        let waited = span(self.submit, self.end.unwrap_or(latest));
        let guess = || longest.map_or(usual.unwrap_or(waited), |ran| Span(ran.0 + ONE_SECOND.0));
        let runs = self.last_natural_run().unwrap_or_else(guess);
        let failed: Vec<_> = self.progress(latest).filter(|(run, _)| run.has_failed()).collect();
        let Some((last_failed, _)) = failed.last() else { return Work { runs, ..Work::default() } };
        let code =
            last_failed.exit_code.or(self.exit_code).and_then(|code| u8::try_from(code).ok());
        let exit_code = code.unwrap_or(1).max(1);
        let total = failed.iter().map(|(_, reached)| reached.0).fold(0, u64::saturating_add);
        let mean = Span(total / failed.len() as u64);
        // A job got past its failures if it completed, or was cut short later than any of them.
        let (runs, failures) = match self.progress(latest).last() {
            Some((run, _)) if run.outcome == Some(JobState::Completed) => (runs, failed.len()),
            Some((_, reached)) if failed.iter().all(|&(_, failed_at)| failed_at < reached) => {
                (guess(), failed.len())
            }
            _ => (runs, 0),
        };
        let fails_after = (mean != runs).then_some(mean);
        Work { runs, exit_code, failures: failures as u32, fails_after }
    }

    /// The options of a job whose record has no `options`, from the fields that every job has.
    fn inferred_options(&self) -> JobOptions {
        let PastRequest { nodes, gpus, vram_mib, cpus, mem_mib } = self.request;
        JobOptions {
            nodes,
            gpus: Some(Gpus { count: gpus, kind: None }),
            vram: vram_mib.map(|mib| Vram { size: Mib(mib), whole_gib: mib % 1024 == 0 }),
            cpus: Some(cpus),
            mem: mem_mib.map(Mib),
            time: self.time_limit.map(|secs| TimeLimit(Some(span(0, secs.max(1))))),
            account: self.account.clone().filter(|name| name != crate::config::DEFAULT_ACCOUNT),
            partition: self.partition.clone(),
            ..JobOptions::default()
        }
    }
}

impl From<JobView> for PastJob {
    fn from(job: JobView) -> PastJob {
        let run = |run: RunView| PastRun {
            start: run.start,
            end: run.end,
            outcome: run.outcome,
            exit_code: run.exit_code,
            rerun: run.rerun,
        };
        PastJob {
            id: job.id,
            array: job.array,
            name: job.name,
            user: job.user,
            exit_code: job.exit_code,
            submit: job.submit,
            end: job.end,
            runs: job.runs.into_iter().map(run).collect(),
            actions: job.actions,
            options: Some(job.options),
            // The rest is read only where `options` is missing.
            account: None,
            partition: None,
            time_limit: None,
            request: PastRequest::default(),
        }
    }
}

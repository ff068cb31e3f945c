//! The live page's lists of jobs, and the search in them.

use super::{LiveLab, MAX_WAITING};
use crate::explain::Reason;
use crate::job::{Job, JobId, JobRef, Status, StopPurpose};
use crate::prelude::*;
use crate::units::Time;
use crate::view::queue::{place_or_reason, state_word, time_used};

const MAX_ENDED: usize = 50;
const MAX_WORDS: usize = 8;

/// Which jobs a visitor looks for. The default selects all that wait or run.
#[derive(Default)]
pub struct JobSearch {
    user: Option<Name>,
    /// In lower case. Each must be the job's id, or part of its name or its user's.
    words: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct JobLists {
    /// Time 0, in seconds since the epoch. Other times count from it. It moves between answers.
    origin: u64,
    now: u64,
    running: Vec<RunningJob>,
    /// The first few, in the order of their turns.
    waiting: Vec<QueuedJob>,
    waiting_count: u64,
    /// The latest few of the past day. Only a search has them.
    ended: Vec<EndedJob>,
    ended_count: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct JobRow {
    id: JobId,
    label: String,
    name: Name,
    user: Name,
    asks: String,
    state: String,
    /// Where it runs, or why it waits.
    detail: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct RunningJob {
    #[serde(flatten)]
    row: JobRow,
    /// How long it has run, and its limit, as `5m10s/2h`.
    time: String,
    /// How long it may still run, going by its limit and by any order to stop.
    left: Option<String>,
    /// The job that it is being preempted for.
    preempted_by: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct QueuedJob {
    #[serde(flatten)]
    row: JobRow,
    reason: Option<Reason>,
    /// More than 1 for the tasks of an array.
    count: u32,
    /// Its place among all waiting jobs, from 1.
    position: u64,
    /// When it is expected to start, going by time limits.
    start: Option<u64>,
    /// Going by past runs, if it has no `start`.
    likely_start: Option<u64>,
    /// How long it is until either.
    wait: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct EndedJob {
    #[serde(flatten)]
    row: JobRow,
    end: u64,
}

impl JobSearch {
    /// An empty `user` is anyone.
    pub fn new(user: &str, text: &str) -> JobSearch {
        let words = text.split_whitespace().take(MAX_WORDS);
        JobSearch {
            user: (!user.is_empty()).then(|| user.into()),
            words: words.map(|word| word.trim_start_matches('#').to_lowercase()).collect(),
        }
    }

    fn is_empty(&self) -> bool {
        self.user.is_none() && self.words.is_empty()
    }

    /// The first and last id of what the search selects of a record: all of it, or one task.
    fn select(&self, record: &Job) -> Option<(JobId, JobId)> {
        let spec = &record.spec;
        if self.user.as_ref().is_some_and(|user| *user != spec.user) {
            return None;
        }
        let mut ids = (record.id, record.last_id());
        for word in &self.words {
            match word.parse().ok().and_then(|wanted| named_in(record, wanted)) {
                Some(named) => ids = named,
                None if [&spec.name, &spec.user]
                    .iter()
                    .any(|it| it.to_lowercase().contains(word)) => {}
                None => return None,
            }
        }
        Some(ids)
    }
}

/// The ids in the record that a job's, an array's or a task's id stands for.
fn named_in(record: &Job, wanted: JobRef) -> Option<(JobId, JobId)> {
    let (first, last) = (record.id, record.last_id());
    let id = match (wanted.index, record.task) {
        (None, _) if wanted.id == record.origin() => return Some((first, last)),
        (None, _) => wanted.id,
        (Some(index), Some(task)) if task.array == wanted.id => {
            let distance = index.checked_sub(task.index).filter(|far| far % task.step == 0)?;
            first.plus(distance / task.step)
        }
        _ => return None,
    };
    (first..=last).contains(&id).then_some((id, id))
}

impl LiveLab<'_> {
    pub fn jobs(&mut self, search: &JobSearch) -> JobLists {
        let source = self.source;
        let (mut shown, mut waiting_count, mut ahead) = (Vec::new(), 0, 0);
        for &record in &self.waiting {
            if let Some((first, last)) = search.select(record) {
                waiting_count += u64::from(last.since(first)) + 1;
                if shown.len() < MAX_WAITING {
                    let position = ahead + u64::from(first.since(record.id)) + 1;
                    shown.push((record.within(first, last), position));
                }
            }
            ahead += u64::from(record.count);
        }
        let running = source.state.running_jobs().filter(|job| search.select(job).is_some());
        let mut ended = Vec::new();
        for job in
            source.ended.iter().filter(|job| !search.is_empty() && search.select(job).is_some())
        {
            if let Status::Ended(ending) = &job.status {
                ended.push((ending.at, job));
            }
        }
        ended.sort_by_key(|&(end, _)| core::cmp::Reverse(end));
        let ended_job = |&(end, job): &(Time, &Arc<Job>)| {
            let detail = job.runs.last().map(|run| run.place()).unwrap_or_default();
            EndedJob { row: JobRow { detail, ..self.row(job, None) }, end: self.seconds(end) }
        };
        JobLists {
            origin: self.origin.secs(),
            now: self.seconds(source.now),
            running: running.map(|job| self.running_job(job)).collect(),
            ended: ended.iter().take(MAX_ENDED).map(ended_job).collect(),
            ended_count: ended.len(),
            waiting: shown.iter().map(|(job, position)| self.queued_job(job, *position)).collect(),
            waiting_count,
        }
    }

    fn row(&self, job: &Job, reason: Option<Reason>) -> JobRow {
        JobRow {
            id: job.id,
            label: job.label().to_string(),
            name: job.spec.name.clone(),
            user: job.spec.user.clone(),
            asks: job.request().to_string(),
            state: state_word(job),
            detail: place_or_reason(job, reason, self.source.state.is_idle(job), &self.nodes),
        }
    }

    fn running_job(&self, job: &Job) -> RunningJob {
        let (state, now) = (&self.source.state, self.source.now);
        let end = job.expected_end(state.config().scheduler.grace);
        RunningJob {
            row: self.row(job, None),
            time: time_used(job, now),
            left: (end < Time::NEVER).then(|| (end - now).rough().to_string()),
            preempted_by: match job.stop().map(|stop| &stop.purpose) {
                Some(&StopPurpose::Preempt { by }) => {
                    let label = state.live_job(by).map(|record| record.within(by, by).label());
                    Some(label.unwrap_or(by.into()).to_string())
                }
                _ => None,
            },
        }
    }

    fn queued_job(&mut self, job: &Job, position: u64) -> QueuedJob {
        let (state, now) = (&self.source.state, self.source.now);
        let (start, likely) = match &job.sent {
            Some(sent) => (sent.expected_start.filter(|&start| start > now), None),
            None if self.is_paused_for(job) => (None, None),
            None => match self.forecasts.start_of(state, self.cx, job) {
                Ok(start) => (Some(start), None),
                Err(_) => (None, self.forecasts.likely_start_of(state, self.cx, job)),
            },
        };
        let reason = self.survey.reason(job);
        QueuedJob {
            row: self.row(job, reason),
            reason,
            count: job.count,
            position,
            start: start.map(|start| self.seconds(start)),
            likely_start: likely.map(|start| self.seconds(start)),
            wait: start.or(likely).map(|start| (start - now).rough().to_string()),
        }
    }
}

//! The jobs in a job's way: with them gone, it would start now.

use super::{Obstacle, Survey};
use crate::cluster::Holding;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::schedule::Wait;
use crate::schedule::fit::{Offer, fit};
use crate::schedule::queue::QueueKey;
use crate::state::{Context, State};

/// Each round costs a pass. Only a line of more unlike jobs than this gets a partial answer.
const MOST_ROUNDS: usize = 2000;

pub(super) fn of(state: &State, cx: Context, job: &Job, obstacle: Obstacle) -> Vec<JobId> {
    let mut ids: Vec<JobId> = match obstacle {
        Obstacle::Hold | Obstacle::BeginTime | Obstacle::Pass(Wait::Unavailable) => Vec::new(),
        Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => {
            let live = |(first, last)| {
                state
                    .jobs
                    .overlapping(first, last)
                    .flat_map(move |job| job.within(first, last).ids())
            };
            state.awaited(cx, job, &job.awaits).into_iter().flat_map(live).collect()
        }
        Obstacle::Pass(_) => by_removal(state.clone(), cx, job),
    };
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Removes whatever a pass blames, until a pass starts the job.
fn by_removal(mut state: State, cx: Context, job: &Job) -> Vec<JobId> {
    if let Some(record) = state.live_job(job.id).cloned() {
        let alone = state.jobs.carve(&record, job.id, job.id);
        state.jobs.put(alone);
    }
    let mut removed = Vec::new();
    for _ in 0..MOST_ROUNDS {
        let culprits = culprits(&state.survey(cx.now), job);
        let mut records = BTreeSet::new();
        for culprit in culprits.into_iter().filter_map(|id| state.live_job(id)) {
            records.insert(culprit.id);
            // Those in its queue that are also ahead would each take its place in turn.
            if let Some(key) = QueueKey::of(culprit) {
                let ahead = |&id: &JobId| state.jobs.record(id).place < job.place;
                records.extend(state.jobs.queues.members(&key).take_while(ahead));
            }
        }
        records.remove(&job.id);
        if records.is_empty() {
            break;
        }
        let gone: Vec<Job> = records.into_iter().filter_map(|id| state.jobs.take(id)).collect();
        removed.extend(gone.iter().flat_map(Job::ids));
        state.end_as_cancelled(cx, gone);
    }
    removed
}

fn culprits(survey: &Survey, job: &Job) -> Vec<JobId> {
    let board = &survey.outcome.board;
    match (survey.obstacle(job), job.task) {
        (Some(Obstacle::Pass(Wait::Resources)), _) => {
            let on_each = (0..board.nodes.len()).filter_map(|node| holders(survey, job, node));
            let soonest = on_each.min_by_key(|held| (held.iter().map(|h| h.end).max(), held.len()));
            soonest.into_iter().flatten().map(|holding| holding.job).collect()
        }
        (Some(Obstacle::Pass(Wait::Priority { behind, .. })), _) => vec![behind],
        (Some(Obstacle::Pass(Wait::Throttle(_))), Some(task)) => {
            let (first, last) = task.ids();
            let starting = board.started.iter().map(|(_, holding)| holding.job);
            let starting = starting.filter(|id| (first..=last).contains(id));
            survey.state.jobs.running_tasks(task).chain(starting).collect()
        }
        _ => Vec::new(),
    }
}

/// The jobs whose end would soonest make room on this node, and no more of them than it takes.
fn holders<'a>(survey: &'a Survey, job: &Job, node: usize) -> Option<Vec<&'a Holding>> {
    let board = &survey.outcome.board;
    let placement = survey.state.config.scheduler.placement;
    let fits =
        |room: &_| fit(job.request(), Offer::later(&board.nodes[node], room), placement).is_ok();
    let mut held: Vec<&Holding> = board.holdings(node).collect();
    held.sort_by_key(|holding| (holding.end, holding.start, holding.job));
    let mut room = board.offer(node).room.clone();
    let enough = held.iter().position(|holding| {
        room += &holding.take;
        fits(&room)
    })?;
    held.truncate(enough + 1);
    held.reverse();
    held.retain(|holding| {
        let spared = fits(&room.less(&holding.take));
        if spared {
            room -= &holding.take;
        }
        !spared
    });
    Some(held)
}

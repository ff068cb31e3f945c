//! Which waiting jobs should leave for another cluster.

use super::Projection;
use crate::forward::{Departure, Route, route_for, routes, sent_specs};
use crate::job::{Job, JobId, Task};
use crate::prelude::*;
use crate::schedule::Inputs;
use crate::state::{Context, State};
use crate::units::{Span, Time};

/// A job that leaves may let those behind it start here, so the first few are taken out one by one.
const MAX_FORECASTS: usize = 4;

/// The jobs that should leave now. Nothing is changed: a job waits here as any other until
/// [`State::send`] is called for it.
pub fn departures(state: &State, cx: Context) -> Vec<Departure> {
    let Inputs { config, jobs, .. } = state.inputs();
    if !config.forwards() {
        return Vec::new();
    }
    let names_route = |id: JobId| routes(config, &jobs.record(id).spec).next().is_some();
    let queues = jobs.queues().all().filter(|queue| names_route(queue.first()));
    let records = queues.flat_map(|queue| queue.records()).map(|id| jobs.record(id));
    let mut candidates: Vec<(&Job, Route)> =
        records.filter_map(|job| Some((job, route_for(config, &job.spec)?))).collect();
    candidates.sort_by_key(|(job, _)| (job.promotion.is_none(), job.place));

    let staying = staying(state, cx, &candidates);
    let mut sent = sent_specs(jobs);
    let mut departures = Vec::new();
    // By array, the tasks that leave or stay to start here. Both count towards its throttle.
    let mut coming: BTreeMap<JobId, usize> = BTreeMap::new();
    for (job, route) in candidates {
        if jobs.is_blocked_singleton(job) {
            continue;
        }
        let coming = coming.entry(job.origin()).or_default();
        let room = match job.task {
            _ if job.awaits.singleton => 1,
            Some(task @ Task { throttle: Some(max), .. }) => {
                (max as usize).saturating_sub(jobs.running_tasks(task).count() + *coming)
            }
            _ => usize::MAX,
        };
        for id in job.ids().take(room) {
            if !staying.contains(&id) {
                if route.limit_reached(&job.spec, &sent).is_some() {
                    break;
                }
                let user = job.spec.user.clone();
                let partition = &route.partition.name;
                sent.push((&job.spec, partition));
                departures.push(Departure { job: id, user, partition: partition.clone() });
            }
            *coming += 1;
        }
    }
    departures
}

/// The candidates that are expected to start here soon enough, going by time limits.
fn staying(state: &State, cx: Context, candidates: &[(&Job, Route)]) -> BTreeSet<JobId> {
    let has_choice = |job: &Job| {
        state.config().partitions_of(&job.spec).any(|partition| partition.forward.is_none())
    };
    let waits = candidates.iter().map(|&(job, route)| (job, route.forward.wait));
    let undecided: Vec<(&Job, Span)> = waits.filter(|(job, _)| has_choice(job)).collect();
    let mut staying = BTreeSet::new();
    let Some(longest) = undecided.iter().map(|&(_, wait)| wait).max() else { return staying };
    let mut trial = state.clone();
    let mut gone = BTreeSet::new();
    while gone.len() < MAX_FORECASTS {
        let starts = starts_by(trial.clone(), cx, cx.now + longest);
        let in_time = undecided.iter().flat_map(|(job, wait)| {
            let own = starts.range(job.id..=job.last_id());
            own.filter(|&(_, &at)| at <= cx.now + *wait).map(|(&id, _)| id)
        });
        staying = in_time.collect();
        let ids = undecided.iter().map(|(job, _)| job.id);
        let mut leaving = ids.filter(|id| !gone.contains(id) && !staying.contains(id));
        let (Some(first), Some(_)) = (leaving.next(), leaving.next()) else { break };
        trial.remove_record(first);
        gone.insert(first);
    }
    staying
}

fn starts_by(state: State, cx: Context, last: Time) -> BTreeMap<JobId, Time> {
    let mut projection = Projection::of(state, cx.now);
    let mut starts = BTreeMap::new();
    loop {
        for id in projection.decide(cx.archive) {
            starts.entry(id).or_insert(projection.now);
        }
        if projection.is_spent() || !projection.advance(cx.archive, last + Span(1)) {
            return starts;
        }
    }
}

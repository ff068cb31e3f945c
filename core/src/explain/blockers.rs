//! The jobs in a job's way: with them gone, it would start now.

use super::rules::goes_by_place;
use super::{Obstacle, Survey, survey};
use crate::cluster::Holding;
use crate::job::{Job, JobId};
use crate::prelude::*;
use crate::schedule::{
    Breach, PassSnapshot, PlacementRequest, Queue, QueueKey, QueueOrder, Wait, counts_against,
    share_of,
};
use crate::state::{Context, State};
use crate::units::Time;

/// Each round costs a pass. After so many, every job that is ahead in the order counts as in the
/// way.
const EXACT_ROUNDS: usize = 12;
/// Every round removes a job, so this bounds only the cost. A job that more running jobs than this
/// keep out in turn gets a partial answer.
const MAX_ROUNDS: usize = 200;

pub(super) fn of(state: &State, cx: Context, job: &Job, obstacle: Obstacle) -> Vec<JobId> {
    let mut ids: Vec<JobId> = match obstacle {
        Obstacle::Hold
        | Obstacle::Detached
        | Obstacle::BeginTime
        | Obstacle::Remote(_)
        | Obstacle::Pass(Wait::Unavailable) => Vec::new(),
        Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => {
            let live = |(first, last)| {
                let records = state.jobs().overlapping(first, last);
                records.flat_map(move |job| job.within(first, last).ids())
            };
            state.awaited(cx, job, &job.awaits).into_iter().flatten().flat_map(live).collect()
        }
        Obstacle::Pass(_) | Obstacle::Preempting => by_removal(state.isolated(job.id), cx, job),
    };
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Cancels whatever a pass blames, until a pass starts the job.
fn by_removal(mut state: State, cx: Context, job: &Job) -> Vec<JobId> {
    let mut removed = Vec::new();
    for round in 1..=MAX_ROUNDS {
        let mut culprits = culprits(&survey(&state, cx.now), job);
        if culprits.is_empty() {
            // One pass starts it, but the next could take that start back for a preemptor.
            let mut settled = state.clone();
            settled.schedule(cx);
            if let Some(job) = settled.live_job(job.id).filter(|job| job.current_run().is_none()) {
                culprits = self::culprits(&survey(&settled, cx.now), job);
            }
        }
        let mut records = BTreeSet::new();
        for culprit in culprits.into_iter().filter_map(|id| state.live_job(id)) {
            records.insert(culprit.id);
            // The jobs in the culprit's queue that are also ahead would each take its place in
            // turn.
            if goes_by_place(&state, culprit, job)
                && let Some(key) = QueueKey::of(culprit)
            {
                let turn = |job: &Job| (state.inputs().due(job), job.place);
                let ahead = |&id: &JobId| turn(state.jobs().record(id)) < turn(job);
                records.extend(state.jobs().queues().members(&key).take_while(ahead));
            }
        }
        if round % EXACT_ROUNDS == 0 && !records.is_empty() {
            records.extend(ahead_in_order(&state, cx.now, job));
        }
        records.remove(&job.id);
        if records.is_empty() {
            break;
        }
        let gone: Vec<Job> = records.into_iter().filter_map(|id| state.remove_record(id)).collect();
        removed.extend(gone.iter().flat_map(Job::ids));
        state.end_as_cancelled(cx, gone);
    }
    removed
}

/// Cancelling a job leaves its user's standing as it is, so under fair share that user's later
/// jobs are ahead too.
fn ahead_in_order(state: &State, now: Time, job: &Job) -> Vec<JobId> {
    if QueueKey::of(job).is_none() {
        return Vec::new();
    }
    let mut order = QueueOrder::new(state.inputs(), now);
    let mut ahead = Vec::new();
    order.admit(|_| true);

    while let Some(turn) = order.next().filter(|turn| turn.job.id != job.id) {
        ahead.push(turn.job.id);
        order.skip_record(turn);
    }
    // An owner is served before everyone else.
    let is_owners =
        |other: &&Job| state.inputs().is_owner(&other.spec) && !state.inputs().is_owner(&job.spec);
    let waiting =
        state.jobs().queues().all().flat_map(Queue::records).map(|id| state.jobs().record(id));
    ahead.extend(waiting.filter(is_owners).map(|other| other.id));
    ahead
}

fn culprits(survey: &Survey, job: &Job) -> Vec<JobId> {
    let snapshot = &survey.outcome.snapshot;
    let jobs = survey.state.jobs();
    let coming = || snapshot.coming().map(|held| held.job);
    match survey.obstacle(job) {
        Some(Obstacle::Preempting) => leaving_for(snapshot, job),
        Some(Obstacle::Pass(Wait::Resources)) => {
            let holders =
                survey.placement(job).and_then(|placement| holders(survey, job, placement));
            holders.into_iter().flatten().map(|held| held.job).collect()
        }
        Some(Obstacle::Pass(
            Wait::Priority { behind, .. } | Wait::LimitReserved { behind, .. },
        )) => vec![behind],
        Some(Obstacle::Pass(Wait::Limit(breach))) => counted_by(snapshot, breach, job),
        Some(Obstacle::Pass(Wait::Throttle(_))) => {
            let in_array = |id: &JobId| {
                job.task.is_some_and(|task| (task.ids().0..=task.ids().1).contains(id))
            };
            jobs.running().map(|job| job.id).chain(coming()).filter(in_array).collect()
        }
        Some(Obstacle::Pass(Wait::Singleton)) => {
            let rivals = jobs.singleton_rivals(job, |id| snapshot.is_coming(id));
            rivals.map(|other| other.id).collect()
        }
        _ => Vec::new(),
    }
}

/// The stopping jobs that a claim waits for: those on its nodes or, if there are none, those that share
/// a limit with it.
fn leaving_for(snapshot: &PassSnapshot, job: &Job) -> Vec<JobId> {
    let claims = || snapshot.claims.iter().filter(|claim| claim.holding.job == job.id);
    let leaving = |at: usize| snapshot.holdings(at).filter(|held| snapshot.is_leaving(held));
    let on_its_nodes: Vec<JobId> =
        claims().flat_map(|claim| leaving(claim.node)).map(|held| held.job).collect();
    if !on_its_nodes.is_empty() {
        return on_its_nodes;
    }
    let shares_limit = |at: usize, held: &Holding| {
        snapshot.config.limits.iter().any(|limit| {
            let uses =
                |at: usize, held| share_of(snapshot.config, limit, &snapshot.nodes[at], held) > 0;
            counts_against(limit, &held.spec, &job.spec)
                && uses(at, held)
                && claims().any(|claim| uses(claim.node, &claim.holding))
        })
    };
    let on_each = |at: usize| leaving(at).filter(move |held| shares_limit(at, held));
    (0..snapshot.nodes.len()).flat_map(on_each).map(|held| held.job).collect()
}

/// The jobs that count towards a limit on this one.
pub(super) fn counted_by(snapshot: &PassSnapshot, breach: Breach, job: &Job) -> Vec<JobId> {
    let limit = &snapshot.config.limits[breach.limit];
    let counted = snapshot.all().filter(|&(at, held)| {
        counts_against(limit, &held.spec, &job.spec)
            && share_of(snapshot.config, limit, &snapshot.nodes[at], held) > 0
    });
    counted.map(|(_, held)| held.job).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The node that the first part without room waits for, and the jobs that must end there. It is
/// the node of the job's reservation, or else the one where room comes soonest.
pub(super) fn awaited_node<'a>(
    survey: &'a Survey,
    job: &Job,
    placement: &PlacementRequest,
) -> Option<(usize, Vec<&'a Holding>)> {
    let snapshot = &survey.outcome.snapshot;
    let part = placement.unplaced(snapshot.nodes, |at| snapshot.offer(at))?;
    let on_each = (0..snapshot.nodes.len()).filter_map(|at| {
        let fits = |goes: Goes| part.fit(snapshot.vacancy_without(at, goes).offer()).is_ok();
        Some((at, fewest(snapshot.all_on(at).collect(), fits)?))
    });
    on_each.min_by_key(|(at, held)| {
        (!survey.has_reserved(job, *at), held.iter().map(|held| held.end).max(), held.len())
    })
}

/// The jobs whose end would make room for the first part that has none.
fn holders<'a>(
    survey: &'a Survey,
    job: &Job,
    placement: &PlacementRequest,
) -> Option<Vec<&'a Holding>> {
    let snapshot = &survey.outcome.snapshot;
    placement.unplaced(snapshot.nodes, |at| snapshot.offer(at))?;
    let nodes = 0..snapshot.nodes.len();
    awaited_node(survey, job, placement).map(|(_, held)| held).or_else(|| {
        // Under a limit, the cards that are left for an earlier part can shut out this one.
        let fits = |goes: Goes| {
            let vacancies: Vec<_> =
                nodes.clone().map(|at| snapshot.vacancy_without(at, goes)).collect();
            placement.fits_among(snapshot.nodes, |at| vacancies[at].offer())
        };
        fewest(snapshot.all().map(|(_, held)| held).collect(), fits)
    })
}

type Goes<'a> = &'a dyn Fn(&Holding) -> bool;

/// No more of these jobs than must go for a fit, and those that end soonest.
fn fewest(mut all: Vec<&Holding>, fits: impl Fn(Goes) -> bool) -> Option<Vec<&Holding>> {
    if !fits(&|_| true) {
        return None;
    }
    all.sort_by_key(|held| core::cmp::Reverse((held.end, held.start, held.job)));
    let (mut staying, mut going) = (BTreeSet::new(), Vec::new());
    for held in all {
        staying.insert(held.job);
        if !fits(&|other| !staying.contains(&other.job)) {
            staying.remove(&held.job);
            going.push(held);
        }
    }
    Some(going).filter(|going| !going.is_empty())
}

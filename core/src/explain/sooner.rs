//! What a job could ask for instead to start now. Each suggestion is tried in a pass.

use super::Obstacle;
use crate::config::Resource;
use crate::job::{Job, Request, Spec};
use crate::prelude::*;
use crate::schedule::{Start, Wait, quick_pass};
use crate::state::State;
use crate::units::{Mib, Span, Time, Vram};

/// The most values of one option that are tried.
const MAX_TRIES: usize = 8;

/// Options for `rota update`, each enough by itself.
pub(super) fn options(state: &State, now: Time, job: &Job, obstacle: Obstacle) -> Vec<String> {
    let Obstacle::Pass(
        wait @ (Wait::Resources
        | Wait::Priority { .. }
        | Wait::LimitReserved { .. }
        | Wait::Limit(_)
        | Wait::Unavailable),
    ) = obstacle
    else {
        return Vec::new();
    };
    let mut trial = state.isolated(job.id);
    let mut starts_with = |spec: Spec| {
        trial.replace_record(Job { spec: Arc::new(spec), ..job.clone() });
        quick_pass(trial.inputs(), now).snapshot.starts(job.id)
    };
    let alternatives = [
        shorter(state, now, job, wait),
        smaller_cards(state, job),
        fewer(job),
        elsewhere(state, job),
    ];
    let found = alternatives.into_iter().filter_map(|tries| {
        tries.into_iter().take(MAX_TRIES).find(|(_, spec)| starts_with(spec.clone()))
    });
    found.map(|(option, _)| option).collect()
}

/// An option in words, and the job's spec with it.
type Suggestion = (String, Spec);

fn asking(job: &Job, option: String, change: impl FnOnce(&mut Request)) -> Suggestion {
    let mut spec = Spec::clone(&job.spec);
    change(Arc::make_mut(&mut spec.request));
    (option, spec)
}

fn shorter(state: &State, now: Time, job: &Job, wait: Wait) -> Vec<Suggestion> {
    let most = match wait {
        Wait::Priority { start: Some(start), .. } | Wait::LimitReserved { start, .. } => {
            let short_job = state.config().scheduler.short_job;
            match start {
                Start::At(at) => at - now,
                Start::Predicted(predicted_wait) => predicted_wait.longest().max(short_job),
                Start::Unknown => short_job,
            }
        }
        Wait::Limit(breach) if state.config().limits[breach.limit].resource == Resource::Time => {
            Span(breach.max.saturating_sub(breach.used))
        }
        _ => {
            let nodes = state.cluster().nodes.iter();
            let closures =
                nodes.filter_map(|node| node.closed_reason(&job.spec, Some(now))?.times());
            closures.map(|(from, _)| from - now).max().unwrap_or_default()
        }
    };
    // Rounded down, so that the advice is likely to hold still when it is typed.
    let rounded = |most: Span| {
        let step = if most.0 > 120_000 { 60_000 } else { 1000 };
        Some(Span(most.0 / step * step)).filter(|&limit| limit > Span::ZERO)
    };
    let mut limits: BTreeSet<Span> = rounded(most).into_iter().collect();
    if !job.spec.requeueable {
        let bookings = state.cluster().bookings.iter().map(|&nth| &state.config().bookings[nth]);
        let starts = bookings.filter_map(|booking| booking.next_start(now, state.zone()));
        limits.extend(starts.filter_map(|start| rounded(start - now)));
    }
    let option = |limit| asking(job, format!("--time {limit}"), |new| new.time_limit = Some(limit));
    // A predicted window moves a little with every change, the update itself included.
    let is_predicted = matches!(
        wait,
        Wait::Priority { start: Some(Start::Predicted(_)), .. }
            | Wait::LimitReserved { start: Start::Predicted(_), .. }
    );
    let short_job = is_predicted.then_some(state.config().scheduler.short_job);
    limits.into_iter().rev().chain(short_job).map(option).collect()
}

fn smaller_cards(state: &State, job: &Job) -> Vec<Suggestion> {
    let request = job.request();
    let cards = state.cluster().nodes.iter().flat_map(|node| &node.cards);
    let free = cards.filter(|card| card.job.is_none() && card.set_aside.is_none());
    let sizes: BTreeSet<Mib> =
        free.clone().map(|card| card.info.vram.sold_as().unwrap_or(card.info.vram)).collect();
    let mut tries = Vec::new();
    for size in sizes.into_iter().rev() {
        if size > Mib(0) && request.vram.is_some_and(|vram| size < vram.size) {
            let vram = Vram { size, whole_gib: size.0 % 1024 == 0 };
            tries.push(asking(job, format!("--vram {vram}"), |new| new.vram = Some(vram)));
        }
    }
    if request.gpu_type.is_some() {
        for kind in free.map(|card| card.info.kind.to_string()).collect::<BTreeSet<_>>() {
            tries.push(asking(job, format!("--gpu-type {kind}"), |new| new.gpu_type = Some(kind)));
        }
    }
    tries
}

fn fewer(job: &Job) -> Vec<Suggestion> {
    let request = job.request();
    let halves = |count: u32| {
        core::iter::successors(Some(count / 2), |half| Some(half / 2)).take_while(|&half| half > 0)
    };
    let with_gpus = |gpus| asking(job, format!("--gpus {gpus}"), |new| new.gpus = gpus);
    let with_cpus = |cpus| asking(job, format!("--cpus {cpus}"), |new| new.cpus = cpus);
    let gpus = (request.nodes..request.gpus).rev().take(MAX_TRIES / 2);
    gpus.map(with_gpus).chain(halves(request.cpus).map(with_cpus)).collect()
}

fn elsewhere(state: &State, job: &Job) -> Vec<Suggestion> {
    let config = state.config();
    let others = config.partitions.iter().filter(|other| {
        !job.spec.partitions.contains(&other.name) && config.admits(other, &job.spec)
    });
    let moved = |name: &Name| Spec { partitions: [name.clone()].into(), ..Spec::clone(&job.spec) };
    others.map(|other| (format!("--partition {}", other.name), moved(&other.name))).collect()
}

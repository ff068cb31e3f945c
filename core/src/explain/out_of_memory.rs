//! What a job that ran out of memory should ask for. A size is named only if the lab has it.

use crate::cluster::amounts::MEM;
use crate::hardware::CardInfo;
use crate::job::{Cause, Job, JobState, Memory, Request, Spec, Status};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Vram};

const GIB: u64 = 1024;

pub(super) fn ask_for_more(state: &State, job: &Job) -> Option<String> {
    let Status::Ended(ending) = &job.status else { return None };
    let lacked = match &ending.cause {
        // A node says only in words which memory it killed the job for.
        Some(Cause::OutOfMemory(why)) if why.contains("GPU memory") => Memory::Gpu,
        _ if ending.state == JobState::OutOfMemory => Memory::Host,
        _ if ending.state == JobState::Failed => ending.lacked?,
        _ => return None,
    };
    match (lacked, job.request().slice()) {
        (Memory::Host, _) => more_host_memory(state, job),
        (Memory::Gpu, Some(slice)) => larger_slice(state, job, slice),
        (Memory::Gpu, None) => larger_card(state, job),
    }
}

fn cards(state: &State) -> impl Iterator<Item = &CardInfo> {
    state.cluster().nodes.iter().flat_map(|node| &node.cards).map(|card| &card.info)
}

/// The size that people know a card by, and that `--vram` matches it with.
fn nominal(vram: Mib) -> Mib {
    vram.sold_as().unwrap_or(vram)
}

/// Twice the larger of two sizes, in whole G, but no more than `most`.
fn doubled(asked: Mib, peak: Option<Mib>, most: Mib) -> Mib {
    let twice = asked.max(peak.unwrap_or_default()).0.saturating_mul(2);
    let most = if most.0 < GIB { most.0 } else { most.0 / GIB * GIB };
    Mib(twice.div_ceil(GIB).saturating_mul(GIB).min(most))
}

fn larger_card(state: &State, job: &Job) -> Option<String> {
    let held = job.runs.last()?.parts.iter().filter_map(|part| state.cards_of(part)).flatten();
    let had = held.map(|(_, card)| nominal(card.vram)).min()?;
    let wanted_type = job.request().gpu_type.as_deref();
    // Each size, with the type to ask for if the job names another.
    let larger: BTreeSet<(Mib, Option<&str>)> = cards(state)
        .filter(|card| nominal(card.vram) > had)
        .map(|card| {
            let is_other_type = wanted_type.is_some_and(|wanted| !card.is_of_type(wanted));
            (nominal(card.vram), is_other_type.then_some(&*card.kind))
        })
        .collect();
    let would_run = |&&(size, kind): &&(Mib, Option<&str>)| {
        let request = Request {
            vram: Some(Vram { size, whole_gib: size.0 % GIB == 0 }),
            gpu_type: kind.or(wanted_type).map(Into::into),
            ..job.request().clone()
        };
        let spec = Arc::new(Spec { request: request.into(), ..Spec::clone(&job.spec) });
        state.viable(&spec).is_ok_and(|placements| !placements.is_empty())
    };
    let advice = match (larger.iter().find(would_run), larger.first()) {
        (Some((size, None)), _) => format!("ask for the next larger card with --vram {size}"),
        (Some((size, Some(kind))), _) => {
            format!("ask for the next larger card with --vram {size} --gpu-type {kind}")
        }
        (None, Some((size, _))) => format!(
            "the next larger card has {size}, but the job's other options or the lab's limits keep it off that"
        ),
        (None, None) => "the lab has no larger card, so try a smaller batch or model".into(),
    };
    Some(format!("it ran out of GPU memory on a card with {had}; {advice}"))
}

fn larger_slice(state: &State, job: &Job, slice: Mib) -> Option<String> {
    let wanted_type = job.request().gpu_type.as_deref();
    let suitable = cards(state).filter(|card| wanted_type.is_none_or(|kind| card.is_of_type(kind)));
    let peak = job.runs.last()?.reading().and_then(|reading| reading.peak_vram);
    let advice = match doubled(slice, peak, suitable.map(|card| card.vram).max()?) {
        more if more > slice => format!("ask for more with --vram {more}"),
        _ => "the lab has no larger card for it, so try a smaller batch or model".into(),
    };
    Some(format!("it ran out of GPU memory in its {slice} of a shared card; {advice}"))
}

fn more_host_memory(state: &State, job: &Job) -> Option<String> {
    let run = job.runs.last().filter(|run| !run.is_remote())?;
    let nodes = state.cluster().nodes.iter().filter(|node| job.request().allows_node(&node.name));
    let most = Mib(nodes.map(|node| node.installed[MEM].max(0) as u64).max()?);
    let asked = job.request().host_memory().unwrap_or_default();
    let peak = run.reading().and_then(|reading| reading.peak_mem);
    let advice = match doubled(asked, peak, most) {
        Mib(0) => format!("reserve what it needs with --mem, up to {}", most.rough()),
        more if more > asked => format!("ask for --mem {more}"),
        _ => "no node has more for it".into(),
    };
    Some(format!("it ran out of host memory; {advice}"))
}

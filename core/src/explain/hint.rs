//! Advice for the next run, from what a finished one was measured to use.

use crate::hardware::CardInfo;
use crate::job::{Job, JobState};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Span};

/// A peak is a sample, and the next run may need a little more.
const HEADROOM_PERCENT: u64 = 115;
/// A shorter run has probably not shown what it needs.
const MIN_RUN: Span = Span::from_secs(2);
/// CUDA takes up to this much just by starting. A run shorter than `MIN_IDLE_RUN` that was seen
/// with no more has probably done its work between two samples.
const CUDA_CONTEXT: Mib = Mib(1024);

const MIN_IDLE_RUN: Span = Span::from_secs(60);

/// What to ask for next time, if the job had too little memory or far more than it used.
pub fn hint_for(state: &State, job: &Job) -> Option<String> {
    super::out_of_memory::ask_for_more(state, job).or_else(|| ask_for_less(state, job))
}

/// The advice, if a smaller card or part of one would have done.
fn ask_for_less(state: &State, job: &Job) -> Option<String> {
    let run = job.runs.last()?;
    let ((end, outcome), peak) = (run.end?, run.reading()?.peak_vram?);
    let least = if peak <= CUDA_CONTEXT { MIN_IDLE_RUN } else { MIN_RUN };
    if outcome != JobState::Completed || end - run.start < least {
        return None;
    }
    if peak == Mib(0) {
        return Some("it never used its GPU; leave that out, and it starts sooner".into());
    }
    let enough = Mib((peak.0 * HEADROOM_PERCENT / 100).div_ceil(1024) * 1024);
    let held = run.parts.iter().filter_map(|part| state.cards_of(part)).flatten();
    let had = held.map(|(_, card)| card.vram).min()?;
    let is_smaller = |card: &&CardInfo| {
        (enough..had).contains(&card.vram)
            && card.vram.sold_as().is_none_or(|sold| Some(sold) != had.sold_as())
    };
    let cards = state.cluster().nodes.iter().flat_map(|node| &node.cards);
    let smaller = cards.map(|card| &card.info).filter(is_smaller).min_by_key(|card| card.vram);
    let advice = match (job.request().slice(), smaller) {
        (Some(slice), _) if enough.0 * 2 <= slice.0 => {
            format!("--vram {enough} would have done")
        }
        (None, Some(card)) => format!(
            "a smaller card would have done, such as the {}: ask for --vram {enough}",
            card.kind
        ),
        (None, None) if enough.0 * 2 <= had.0 => {
            format!("--share --vram {enough} would have done")
        }
        _ => return None,
    };
    Some(format!("it used at most {} of GPU memory; {advice}", peak.rough()))
}

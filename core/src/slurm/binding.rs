//! Which node each task of a step is on, and which of the step's cards it sees there.

use core::iter::repeat_n;

use crate::prelude::*;

/// A step has no more tasks than this, so no list needs more entries.
const MAX_ENTRIES: usize = 4096;

/// The value of `--gpu-bind`. Cards are numbered from 0 among those of the step on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuBinding {
    /// Also `closest`: no card is nearer than another to a task that is bound to no CPU.
    None,
    /// Each task has this many cards of its own.
    PerTask(u32),
    /// This many tasks have one card, and the next ones the next.
    Single(u32),
    /// The tasks take these sets of cards in turn, a bit for each card.
    Masks(Vec<u128>),
}

impl FromStr for GpuBinding {
    type Err = String;

    fn from_str(text: &str) -> Result<GpuBinding, String> {
        let bare = text.trim_start_matches("verbose").trim_start_matches(',');
        let (kind, value) = bare.split_once(':').unwrap_or((bare, ""));
        let count = || value.parse().ok().filter(|&count| count > 0);
        let mask = |item: &str| u128::from_str_radix(item.trim_start_matches("0x"), 16).ok();
        let card = |item: &str| {
            let index = if item.starts_with("0x") { mask(item)? } else { item.parse().ok()? };
            1u128.checked_shl(index.try_into().ok()?)
        };
        let binding = match kind {
            "" | "none" | "closest" => Some(GpuBinding::None),
            "per_task" => count().map(GpuBinding::PerTask),
            "single" => count().map(GpuBinding::Single),
            "map_gpu" => repeated(value, card).map(GpuBinding::Masks),
            "mask_gpu" => repeated(value, mask).map(GpuBinding::Masks),
            _ => None,
        };
        binding.ok_or_else(|| {
            format!("`{text}` is no binding; write per_task:1, single:2, map_gpu:0,1, mask_gpu:0x3,0xc or none")
        })
    }
}

/// A list in which `item*3` is that item three times.
fn repeated(list: &str, read: impl Fn(&str) -> Option<u128>) -> Option<Vec<u128>> {
    let mut all = Vec::new();
    for entry in list.split(',') {
        let (item, times) = entry.split_once('*').unwrap_or((entry, "1"));
        let times = times.parse::<usize>().ok().filter(|&times| times > 0)?;
        all.extend(repeat_n(read(item)?, times.min(MAX_ENTRIES - all.len())));
    }
    Some(all)
}

impl GpuBinding {
    /// Those of `cards` that the node's `nth` task sees. It is empty if the binding names none.
    pub fn cards_of(&self, nth: u32, cards: &[u32]) -> Vec<u32> {
        let is_bound = |at: u32| match self {
            GpuBinding::None => true,
            GpuBinding::PerTask(each) => at / each.max(&1) == nth,
            GpuBinding::Single(tasks) => at == nth / tasks.max(&1) % cards.len() as u32,
            GpuBinding::Masks(masks) => {
                masks[nth as usize % masks.len()].checked_shr(at).is_some_and(|rest| rest & 1 == 1)
            }
        };
        (0..).zip(cards).filter(|&(at, _)| is_bound(at)).map(|(_, &card)| card).collect()
    }
}

/// The value of `--distribution`: how many tasks in a row a node gets before the next node's turn.
/// What it says of sockets and cores has no bearing on tasks that are bound to no CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution(u32);

impl FromStr for Distribution {
    type Err = String;

    fn from_str(text: &str) -> Result<Distribution, String> {
        let of_nodes = text.split([':', ',']).next().unwrap_or(text).to_ascii_lowercase();
        match &*of_nodes {
            "block" | "*" | "pack" | "nopack" => Ok(Distribution::BLOCK),
            "cyclic" => Ok(Distribution(1)),
            other => match other.strip_prefix("plane=").map(str::parse) {
                Some(Ok(size @ 1..)) => Ok(Distribution(size)),
                _ => Err(format!("`{text}` is not supported; write block, cyclic or plane=2")),
            },
        }
    }
}

impl Distribution {
    pub const BLOCK: Distribution = Distribution(u32::MAX);

    /// The ranks of each node's tasks, given how many each has.
    pub fn ranks(self, counts: &[u32]) -> Vec<Vec<u32>> {
        let mut ranks = vec![Vec::new(); counts.len()];
        let mut next = 0;
        while next < counts.iter().sum() {
            for (own, &count) in ranks.iter_mut().zip(counts) {
                let taken = self.0.min(count - own.len() as u32);
                own.extend(next..next + taken);
                next += taken;
            }
        }
        ranks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_counts_among_the_steps_own_cards() {
        let of_three = |text: &str| {
            let binding: GpuBinding = text.parse().unwrap();
            [0, 1, 2].map(|nth| binding.cards_of(nth, &[2, 5]))
        };
        assert_eq!(of_three("single:2"), [[2], [2], [5]]);
        assert_eq!(of_three("verbose,map_gpu:0x1*2,0"), [[5], [5], [2]]);
        assert_eq!(of_three("per_task:1"), [vec![2], vec![5], vec![]]);
        assert_eq!(of_three("mask_gpu:3*99999999999,1"), [[2, 5]; 3]);
        for text in ["single:0", "map_gpu:", "map_gpu:999", "map_gpu:1*0", "nearest"] {
            assert!(text.parse::<GpuBinding>().is_err(), "{text}");
        }
    }

    #[test]
    fn tasks_are_dealt_to_nodes_in_runs() {
        let ranks = |text: &str| text.parse::<Distribution>().unwrap().ranks(&[3, 2]);
        assert_eq!(ranks("block:cyclic"), [vec![0, 1, 2], vec![3, 4]]);
        assert_eq!(ranks("cyclic"), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(ranks("plane=2"), [vec![0, 1, 4], vec![2, 3]]);
    }
}

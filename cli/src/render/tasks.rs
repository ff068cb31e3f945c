//! Several tasks of an array, in a few words.

use std::collections::BTreeMap;

use rota_core::job::{Job, JobState};

/// `12`, `12_3`, or `12_[3,7-9]`, for records of one job or array in the order of their ids.
pub fn label(records: &[&Job]) -> String {
    labelled(records, None)
}

/// The same, with how many may run at once, as in `12_[4-99%2]`.
pub(super) fn throttled_label(records: &[&Job]) -> String {
    labelled(records, records.first().and_then(|job| job.task?.throttle))
}

fn labelled(records: &[&Job], throttle: Option<u32>) -> String {
    match records {
        [] => String::new(),
        [job] if job.count == 1 => job.label().to_string(),
        [first, ..] => {
            let throttle = throttle.map_or(String::new(), |most| format!("%{most}"));
            format!("{}_[{}{throttle}]", first.origin(), ranges(&indices(records)))
        }
    }
}

pub fn indices(records: &[&Job]) -> Vec<u32> {
    let tasks = records.iter().filter_map(|job| Some((job.task?, job.count)));
    tasks.flat_map(|(task, count)| (0..count).map(move |nth| task.advanced(nth).index)).collect()
}

/// Rising indices as `--array` takes them. A step is written only where it saves something.
fn ranges(mut indices: &[u32]) -> String {
    let mut parts = Vec::new();
    while let [first, rest @ ..] = indices {
        let step = rest.first().map_or(1, |next| next.saturating_sub(*first));
        let is_even = |pair: &&[u32]| pair[1].saturating_sub(pair[0]) == step;
        let more = indices.windows(2).take_while(is_even).count();
        let (part, taken) = match (step, more) {
            (1, 1..) => (format!("{first}-{}", indices[more]), more),
            (_, 3..) => (format!("{first}-{}:{step}", indices[more]), more),
            _ => (first.to_string(), 0),
        };
        parts.push(part);
        indices = &indices[taken + 1..];
    }
    parts.join(",")
}

/// `26 completed, 4 failed`.
pub fn counts(states: impl Iterator<Item = (JobState, u32)>) -> String {
    let mut tally: BTreeMap<JobState, u32> = BTreeMap::new();
    for (state, count) in states {
        *tally.entry(state).or_default() += count;
    }
    tally.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
#[test]
fn indices_are_written_as_ranges() {
    assert_eq!(ranges(&[3, 7, 8, 9]), "3,7-9");
    assert_eq!(ranges(&[0, 2, 4, 6, 7, 20, 30]), "0-6:2,7,20,30");
}

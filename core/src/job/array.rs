//! Job arrays: their indices, and a task's place among them.

use super::JobId;
use crate::prelude::*;
use crate::text::split_optional;
use crate::words::serde_as_text;

pub const MAX_TASKS: u32 = 1_000_000;

/// Each stretch of evenly spaced indices is a record of its own.
const MAX_STRETCHES: usize = 10_000;

/// The indices of an array, as in `0-99:2,200%4`: rising, and each only once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArraySpec {
    stretches: Vec<Stretch>,
    throttle: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stretch {
    first: u32,
    step: u32,
    count: u32,
}

/// Where a record's first job stands in its array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub array: JobId,
    /// How many tasks the whole array has.
    pub size: u32,
    pub index: u32,
    /// The distance to the index of the record's next job.
    pub step: u32,
    /// How many of the array's tasks may run at once.
    pub throttle: Option<u32>,
}

impl Task {
    /// The task that comes `offset` jobs later in the same record.
    pub fn advanced(self, offset: u32) -> Task {
        Task { index: self.index.saturating_add(offset.saturating_mul(self.step)), ..self }
    }

    /// The first and last id of the array's tasks.
    pub fn ids(self) -> (JobId, JobId) {
        (self.array.plus(1), self.array.plus(self.size))
    }
}

impl ArraySpec {
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.stretches.iter().flat_map(|stretch| stretch.indices())
    }

    pub(crate) fn contains(&self, index: u32) -> bool {
        let at = self.stretches.partition_point(|stretch| stretch.last() < index);
        self.stretches.get(at).is_some_and(|stretch| {
            index.checked_sub(stretch.first).is_some_and(|far| far.is_multiple_of(stretch.step))
        })
    }

    /// A throttle of 0 lets any number of tasks run.
    pub(crate) fn with_throttle(self, most: u32) -> ArraySpec {
        ArraySpec { throttle: (most > 0).then_some(most), ..self }
    }

    pub(crate) fn size(&self) -> u32 {
        self.stretches.iter().map(|stretch| stretch.count).sum()
    }

    /// The least and greatest index, and the step if that is even: `0-98:2`.
    pub(crate) fn outline(&self) -> String {
        let (first, last) = (self.stretches[0], self.stretches[self.stretches.len() - 1]);
        let within = self.stretches.iter().filter(|one| one.count > 1).map(|one| one.step);
        let between = self.stretches.windows(2).map(|pair| pair[1].first - pair[0].last());
        let steps: BTreeSet<u32> = within.chain(between).collect();
        let step = if steps.len() == 1 { steps.first().unwrap_or(&1) } else { &1 };
        format!("{}-{}:{step}", first.first, last.last())
    }

    /// The first task and the count of each record of the array with this id.
    pub(crate) fn records(&self, array: JobId) -> impl Iterator<Item = (Task, u32)> {
        let (size, throttle) = (self.size(), self.throttle);
        self.stretches.iter().map(move |&Stretch { first, step, count }| {
            (Task { array, size, index: first, step, throttle }, count)
        })
    }
}

impl Stretch {
    fn indices(self) -> impl Iterator<Item = u32> {
        (0..self.count).map(move |nth| self.first + nth * self.step)
    }

    fn last(self) -> u32 {
        self.first + (self.count - 1) * self.step
    }
}

impl FromStr for ArraySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<ArraySpec, String> {
        let invalid = || format!("`{text}` is not an array; write 0-9, 1,3,5, 0-99:10 or 0-99%4");
        let (list, throttle) = split_optional(text, '%');
        let throttle = throttle
            .map(|most| most.trim().parse().ok().filter(|&most| most > 0).ok_or_else(invalid))
            .transpose()?;
        let mut stretches = Vec::new();
        let mut size = 0u64;
        for part in list.split(',') {
            let (first, last, step) = parse_range(part.trim()).ok_or_else(invalid)?;
            let count = u64::from((last - first) / step) + 1;
            size += count;
            if size > MAX_TASKS.into() {
                return Err(format!("an array has at most {MAX_TASKS} tasks; submit several"));
            }
            stretches.push(Stretch { first, step, count: count as u32 });
        }
        if !stretches.is_sorted_by(|a, b| a.last() < b.first) {
            stretches = sorted_and_merged(&stretches);
        }
        if stretches.len() > MAX_STRETCHES {
            return Err(format!("an array has at most {MAX_STRETCHES} ranges; submit several"));
        }
        Ok(ArraySpec { stretches, throttle })
    }
}

fn parse_range(part: &str) -> Option<(u32, u32, u32)> {
    let (range, step) = part.split_once(':').unwrap_or((part, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step) = (first.parse().ok()?, last.parse().ok()?, step.parse().ok()?);
    (first <= last && step > 0).then_some((first, last, step))
}

fn sorted_and_merged(written: &[Stretch]) -> Vec<Stretch> {
    let indices: BTreeSet<u32> = written.iter().flat_map(|stretch| stretch.indices()).collect();
    let mut stretches: Vec<Stretch> = Vec::new();
    for index in indices {
        match stretches.last_mut() {
            Some(open) if open.count == 1 || index - open.last() == open.step => {
                open.step = index - open.last();
                open.count += 1;
            }
            _ => stretches.push(Stretch { first: index, step: 1, count: 1 }),
        }
    }
    stretches
}

impl Display for ArraySpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let part = |s: &Stretch| match (s.count, s.step) {
            (1, 1) => s.first.to_string(),
            (_, 1) => format!("{}-{}", s.first, s.last()),
            _ => format!("{}-{}:{}", s.first, s.last(), s.step),
        };
        f.write_str(&self.stretches.iter().map(part).collect::<Vec<_>>().join(","))?;
        self.throttle.map_or(Ok(()), |most| write!(f, "%{most}"))
    }
}

serde_as_text!(ArraySpec);

#[cfg(test)]
mod tests {
    use super::*;

    fn tidy(text: &str) -> String {
        text.parse::<ArraySpec>().unwrap().to_string()
    }

    #[test]
    fn indices_are_sorted_and_unique() {
        assert_eq!(tidy("0-9:4%2"), "0-8:4%2");
        assert_eq!(tidy("5,1-9:2,2-8:2"), "1-9");
        assert_eq!(tidy("4294967295"), "4294967295");
    }

    #[test]
    fn bad_and_huge_arrays_are_refused() {
        for text in ["", "3-1", "1-5:0", "1-5%0", "a", "1,", "-1", "0-1000000", "0-4294967295"] {
            assert!(text.parse::<ArraySpec>().is_err(), "{text}");
        }
    }
}

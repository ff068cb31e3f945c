//! One node's free amounts over time. It knows nothing of jobs.

use crate::cluster::amounts::Amounts;
use crate::prelude::*;
use crate::units::Time;

/// A step function. Row `i` of `free` holds from `times[i]` until the next time, the last for ever.
#[derive(Clone)]
pub(crate) struct Timeline {
    times: Vec<Time>,
    free: Vec<i64>,
    width: usize,
}

impl Timeline {
    /// Starts at `now` with `free`, and gains each release at its time, which lies after `now`.
    pub fn new(now: Time, free: &Amounts, mut releases: Vec<(Time, &Amounts)>) -> Timeline {
        let mut timeline = Timeline { times: vec![now], free: free.0.clone(), width: free.0.len() };
        releases.sort_by_key(|&(at, _)| at);
        for (at, amounts) in releases {
            timeline.add(at, Time::NEVER, amounts, 1);
        }
        timeline
    }

    pub fn times(&self) -> &[Time] {
        &self.times
    }

    /// The least of each resource that is free at any moment from `from` until just before `to`.
    pub fn least(&self, from: Time, to: Time) -> Amounts {
        let first = self.times.partition_point(|&time| time <= from).saturating_sub(1);
        let end = self.times.partition_point(|&time| time < to).max(first + 1);
        let mut least = Amounts(vec![i64::MAX; self.width]);
        let rows = &self.free[first * self.width..end * self.width];
        rows.chunks(self.width).for_each(|row| least.cap(row));
        least
    }

    pub fn hold(&mut self, from: Time, to: Time, amounts: &Amounts) {
        self.add(from, to, amounts, -1);
    }

    pub fn release(&mut self, from: Time, to: Time, amounts: &Amounts) {
        self.add(from, to, amounts, 1);
    }

    fn add(&mut self, from: Time, to: Time, amounts: &Amounts, sign: i64) {
        let (first, end) = (self.split(from), self.split(to));
        for row in self.free[first * self.width..end * self.width].chunks_mut(self.width) {
            row.iter_mut().zip(&amounts.0).for_each(|(free, amount)| *free += sign * amount);
        }
    }

    /// The row that begins at `time`, which is made if need be.
    fn split(&mut self, time: Time) -> usize {
        match self.times.binary_search(&time) {
            Ok(row) | Err(row @ 0) => row,
            Err(row) if time == Time::NEVER => row,
            Err(row) => {
                self.times.insert(row, time);
                self.free.extend_from_within((row - 1) * self.width..row * self.width);
                self.free[row * self.width..].rotate_right(self.width);
                row
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_has_the_least_of_its_steps() {
        let two = Amounts(vec![2]);
        let mut timeline =
            Timeline::new(Time(0), &two, vec![(Time(10), &two), (Time::NEVER, &two)]);
        timeline.hold(Time(15), Time(20), &Amounts(vec![3]));
        let least = |from, to| timeline.least(Time(from), Time(to)).0[0];
        assert_eq!([least(0, 10), least(10, 15), least(10, 16), least(20, u64::MAX)], [2, 4, 1, 4]);
    }
}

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
        // With room for a reservation.
        let (width, rows) = (free.0.len(), releases.len() + 3);
        let (mut times, mut steps) = (Vec::with_capacity(rows), Vec::with_capacity(rows * width));
        let mut from = now;
        let mut free = free.clone();
        releases.sort_unstable_by_key(|&(at, _)| at);
        for (at, amounts) in releases.into_iter().filter(|&(at, _)| at < Time::NEVER) {
            if at > from {
                times.push(core::mem::replace(&mut from, at));
                steps.extend_from_slice(&free.0);
            }
            free += amounts;
        }
        times.push(from);
        steps.extend_from_slice(&free.0);
        Timeline { times, free: steps, width }
    }

    /// When each step begins, and what is free during it.
    pub fn steps(&self) -> impl Iterator<Item = (Time, &[i64])> {
        self.times.iter().enumerate().map(|(row, &time)| (time, self.row(row)))
    }

    /// The least of each resource that is free at any moment from `from` until just before `to`.
    pub fn least(&self, from: Time, to: Time) -> Amounts {
        let first = self.times.partition_point(|&time| time <= from).saturating_sub(1);
        let later = self.times[first + 1..].iter().take_while(|&&time| time < to).count();
        let rows = &self.free[first * self.width..(first + 1 + later) * self.width];
        let mut least = Amounts::of(self.row(first));
        for (slot, least) in least.0.iter_mut().enumerate() {
            let mut at = slot + self.width;
            while let Some(&free) = rows.get(at) {
                (*least, at) = (free.min(*least), at + self.width);
            }
        }
        least
    }

    fn row(&self, row: usize) -> &[i64] {
        &self.free[row * self.width..][..self.width]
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
            for (free, amount) in row.iter_mut().zip(&amounts.0) {
                *free += sign * amount;
            }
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
                debug_assert_eq!(self.free.len(), self.times.len() * self.width);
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
        let two = Amounts::of(&[2]);
        let mut timeline =
            Timeline::new(Time(0), &two, vec![(Time(10), &two), (Time::NEVER, &two)]);
        timeline.hold(Time(15), Time(20), &Amounts::of(&[3]));
        let least = |from, to| timeline.least(Time(from), Time(to)).0[0];
        assert_eq!([least(0, 10), least(10, 15), least(10, 16), least(20, u64::MAX)], [2, 4, 1, 4]);
    }
}

//! For how long a run has been unused: it has had no step, written no output, and its processes
//! have done next to no work. The node adds what it knows of the cards.

use std::time::{Duration, Instant};

use rota_core::units::Span;
use rustix::process::getpid;

use crate::sys::processes::{self, Table};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// Reading every process of a large machine takes at most one part in this many of a CPU.
const COST_RATIO: u32 = 200;
/// What an interpreter or an editor may take while it only waits: one clock tick, which is a
/// hundredth of a CPU, and a few small reads and writes.
const IDLE_TICKS_PER_SECOND: f64 = 1.0;
const IDLE_BYTES_PER_SECOND: f64 = 4096.0;

pub struct Activity {
    totals: Totals,
    measured: Instant,
    last_used: Instant,
    next_measurement: Instant,
}

#[derive(Default)]
struct Totals {
    cpu_ticks: u64,
    io_bytes: u64,
    output_bytes: u64,
}

impl Activity {
    pub fn new() -> Activity {
        let now = Instant::now();
        let next_measurement = now + MIN_INTERVAL;
        Activity { totals: Totals::default(), measured: now, last_used: now, next_measurement }
    }

    pub fn next_measurement(&self) -> Instant {
        self.next_measurement
    }

    /// A step may be over before the next measurement.
    pub fn note_step(&mut self) {
        self.last_used = Instant::now();
        self.next_measurement = self.last_used;
    }

    pub fn measure(&mut self, output_bytes: u64, has_steps: bool) -> Span {
        let now = Instant::now();
        let table = Table::read();
        let mut totals = Totals { output_bytes, ..Totals::default() };
        for pid in table.descendants(&[getpid()]) {
            totals.cpu_ticks += table.get(pid).map_or(0, |stat| stat.cpu_ticks);
            totals.io_bytes += processes::io_bytes(pid);
        }
        let seconds = (now - self.measured).max(MIN_INTERVAL).as_secs_f64();
        // A total falls when a process ends, which is a sign of life too.
        let rate = |new: u64, old: u64| new.abs_diff(old) as f64 / seconds;
        if has_steps
            || totals.output_bytes != self.totals.output_bytes
            || rate(totals.cpu_ticks, self.totals.cpu_ticks) > IDLE_TICKS_PER_SECOND
            || rate(totals.io_bytes, self.totals.io_bytes) > IDLE_BYTES_PER_SECOND
        {
            self.last_used = now;
        }
        (self.totals, self.measured) = (totals, now);
        self.next_measurement = now + MIN_INTERVAL.max(now.elapsed() * COST_RATIO);
        Span::from_secs((now - self.last_used).as_secs())
    }
}

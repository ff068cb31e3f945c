//! For the benchmarks.

use std::process::Command;
use std::time::Instant;

use crate::Output;

pub fn time_ms(command: &mut Command) -> f64 {
    let began = Instant::now();
    Output::of(command).ok();
    began.elapsed().as_secs_f64() * 1e3
}

/// The median and the 95th percentile.
pub fn summary(mut samples: Vec<f64>) -> (f64, f64) {
    samples.sort_by(f64::total_cmp);
    (samples[samples.len() / 2], samples[samples.len() * 95 / 100])
}

/// The time that its threads have run, without its children's.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    ticks.map(|count| count.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// A size in its status: `VmRSS`, or `VmHWM` for the peak.
pub fn megabytes(pid: u32, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    size.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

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

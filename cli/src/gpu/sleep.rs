//! Noticing that the machine has slept, since a driver may not work afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::sys::clock;

/// A smaller difference is noise from reading the clocks one after the other.
const MIN_SLEEP_MS: u64 = 1000;

pub struct SleepDetector {
    origin: Instant,
    leads_ms: [i64; 2],
    /// This process was stopped, and cannot know what it has missed.
    was_continued: Arc<AtomicBool>,
}

impl Default for SleepDetector {
    fn default() -> SleepDetector {
        let (origin, was_continued) = (Instant::now(), Arc::default());
        let _ = signal_hook::flag::register(libc::SIGCONT, Arc::clone(&was_continued));
        SleepDetector { origin, leads_ms: leads_ms(origin), was_continued }
    }
}

impl SleepDetector {
    /// Whether there has been a sleep since the last call.
    pub fn has_slept(&mut self) -> bool {
        let before = std::mem::replace(&mut self.leads_ms, leads_ms(self.origin));
        self.was_continued.swap(false, Ordering::Relaxed)
            || before.iter().zip(self.leads_ms).any(|(old, new)| old.abs_diff(new) >= MIN_SLEEP_MS)
    }
}

/// How far the boot clock and the wall clock are ahead of the monotonic one, which stands still
/// during a suspend. A virtual machine that was paused shows it only on the wall clock.
fn leads_ms(origin: Instant) -> [i64; 2] {
    let awake = origin.elapsed().as_millis() as i64;
    [clock::uptime_ms() - awake, clock::wall_time().0 as i64 - awake]
}

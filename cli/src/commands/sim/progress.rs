//! Showing how far a long run has come: in place at a terminal, and else a line now and then.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use rota_core::sim::{Scenario, Simulation};

const QUIET_AT_FIRST: Duration = Duration::from_secs(1);

pub fn run(scenario: &Scenario, doing: &str) -> Simulation {
    let in_place = stderr().is_terminal();
    let (pause, end) =
        if in_place { (Duration::from_millis(100), "\r") } else { (Duration::from_secs(5), "\n") };
    let mut next = Instant::now() + QUIET_AT_FIRST;
    let simulation = scenario.run(|done, total| {
        if Instant::now() >= next {
            next = Instant::now() + pause;
            let percent = done * 100 / total.max(1);
            let _ = write!(stderr(), "{doing}: {percent}% ({done} of {total} jobs){end}");
        }
    });
    if in_place {
        let _ = write!(stderr(), "\x1b[K");
    }
    simulation
}

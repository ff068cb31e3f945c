//! The simulator: the real scheduler, driven in virtual time by a scenario or a trace.

mod expect;
mod metrics;
mod report;
mod runner;
mod scenario;
mod swf;

pub use metrics::Metrics;
pub use report::{ActionResult, Refused, Report};
pub use scenario::{SCENARIO_NAME, Scenario};
pub use swf::{Dropped, read_swf};

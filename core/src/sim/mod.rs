//! The simulator: the real scheduler, driven in virtual time by a scenario or a trace.

mod compare;
mod expect;
mod generate;
mod lesson;
mod live;
mod metrics;
mod playback;
mod policy;
mod report;
mod runner;
mod scenario;
mod source;
mod tables;
mod timeline;
mod trace;
mod write;

pub use compare::{Comparison, Party, Shift, Waits};
pub use generate::Preset;
pub use lesson::{Choice, Lesson, Verdict};
pub use live::Outlook;
pub use metrics::Metrics;
pub use playback::{Moment, Overview, Playback};
pub use report::{ActionResult, Refused, Report, Simulation};
pub use scenario::{SCENARIO_NAME, Scenario};
pub use source::ScenarioSource;
pub use timeline::{Lane, Timeline, TimelineJob, TimelineRun};
pub use trace::{DateOrder, Dropped, Trace, TraceOptions, Workload};

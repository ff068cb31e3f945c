//! The simulator: the real scheduler, driven in virtual time by a scenario or a trace.
//!
//! TOML (`tables`), a trace (`trace`) or the generator gives a [`Scenario`]. `runner` turns that
//! into a [`Simulation`], from which come the report, the timeline, comparisons and the verdicts of
//! lessons. One scenario always gives the same result, on every platform.

mod bookings;
mod compare;
mod course;
mod exercise;
mod expect;
mod generate;
mod layout;
mod lesson;
mod live;
mod messages;
mod metrics;
mod narration;
mod playback;
mod policy;
mod report;
mod runner;
mod scenario;
mod source;
mod tables;
mod tags;
mod timeline;
mod trace;
#[cfg(test)]
mod typescript;
mod write;

pub use compare::{Comparison, Party, WaitChange, Waits};
pub use course::{Course, CourseStep, StepKind};
pub use exercise::{Exercise, Topic};
pub use generate::Preset;
pub use lesson::{Lesson, Verdict};
pub use live::{BookedTime, JobSearch, LiveLab, LiveSource, booked_now};
pub use messages::{
    Compared, Difference, Edit, FaultMessage, FileKind, Opened, PresetView, RulesB,
};
pub use metrics::Metrics;
pub use playback::{Moment, Overview, Playback};
pub use report::{ActionResult, Refused, Report, Simulation};
pub use scenario::{SCENARIO_NAME, Scenario};
pub use source::ScenarioSource;
pub use timeline::{Timeline, TimelineBooking, TimelineJob, TimelineRun};
pub use trace::{DateOrder, Dropped, RealLab, Trace, TraceOptions, Workload};

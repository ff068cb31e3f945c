//! Messages between the playground's page and `rota-web` that are no part of a simulation. They are
//! declared in the core so that one test can give the page all of its types (see `typescript`).

use super::compare::Comparison;
use super::playback::Overview;
use crate::prelude::*;

/// What the WASM module throws, as JSON in the error's message.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct FaultMessage {
    pub message: String,
    /// Counts from 1.
    pub line: Option<usize>,
}

/// A change that one of the page's controls makes to a scenario's text.
#[derive(Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Edit {
    Set {
        /// As `scheduler.order` or `jobs.eval.time`.
        path: String,
        /// An empty value removes the key.
        value: String,
    },
    Job {
        at: f64,
        /// As typed, by scenario key: `name`, `user`, `gpus`, `runs` and so on.
        values: BTreeMap<String, String>,
    },
    Action {
        at: f64,
        user: String,
        #[serde(rename = "do")]
        #[cfg_attr(test, ts(as = "super::tables::Verb"))]
        verb: String,
        /// A job's `handle`.
        job: String,
        /// For a hold, as `2h`. If it is empty, the hold lasts until it is released.
        #[serde(rename = "for", default)]
        lasting: String,
    },
    Member {
        user: String,
        account: String,
    },
}

/// The second rules of a comparison.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RulesB {
    /// Rules A, from which `text` differs.
    pub base: String,
    pub text: String,
    pub differences: Vec<Difference>,
}

/// A setting's value under rules A and B. Null is not set.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Difference {
    pub setting: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

/// The run under other rules, and how it differs from the scenario's own.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Compared {
    pub overview: Overview,
    pub comparison: Comparison,
}

/// A kind of workload that the generator can make.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PresetView {
    pub name: &'static str,
    pub about: &'static str,
}

/// A file that was opened. A trace has been turned into a scenario.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Opened {
    pub kind: FileKind,
    pub text: String,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    Scenario,
    Lesson,
    Course,
    /// What a student of a course has downloaded.
    Answers,
    Trace,
}

//! Rota's scheduler: one deterministic state machine with no clock and no I/O.
//!
//! The server, the simulator and the browser all drive the same machine, so what a lab rehearses
//! is what will happen. [`simulate`] is the whole stable Rust interface.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

// These modules are what the `rota` binary is built from. They change from release to release.
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod explain;
#[doc(hidden)]
pub mod forecast;
#[doc(hidden)]
pub mod forward;
#[doc(hidden)]
pub mod hardware;
#[doc(hidden)]
pub mod hostlist;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod slurm;
#[doc(hidden)]
pub mod state;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod usage;
#[doc(hidden)]
pub mod view;
#[doc(hidden)]
pub mod words;

mod message;

use prelude::*;

/// Runs a scenario, given as TOML, and returns the JSON that `rota sim --json` prints.
///
/// An unmet `expect` is part of the result, under `unmet`.
///
/// # Errors
/// A scenario that cannot be read gives a message with the line at fault. So does one with a
/// `[policy]`, since this crate has no Lua.
pub fn simulate(scenario: &str) -> Result<String, String> {
    let source = sim::ScenarioSource::new(sim::SCENARIO_NAME, scenario);
    let scenario = sim::Scenario::read(&source).map_err(|error| error.to_string())?;
    Ok(scenario.run(|_, _| {}).report().to_json())
}

mod prelude {
    pub use alloc::borrow::{Cow, ToOwned};
    pub use alloc::collections::{BTreeMap, BTreeSet};
    pub use alloc::string::{String, ToString};
    pub use alloc::sync::Arc;
    pub use alloc::vec::Vec;
    pub use alloc::{format, vec};
    pub use core::fmt::{self, Display};
    pub use core::str::FromStr;
    pub use serde::{Deserialize, Serialize};

    pub use crate::words::Name;
}

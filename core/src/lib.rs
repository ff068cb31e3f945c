//! Rota's scheduler: one deterministic state machine with no clock and no I/O.
//!
//! The server, the simulator and the browser all drive the same machine, so what a lab rehearses
//! is what will happen. [`simulate`] is the whole stable Rust interface.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod cluster;
mod command;
mod config;
mod explain;
mod hostlist;
mod invariants;
mod job;
mod policy;
mod refusal;
mod schedule;
mod sim;
mod slurm;
mod state;
mod text;
mod units;
mod usage;
mod view;
mod words;

use prelude::*;

/// Runs a scenario, given as TOML, and returns the JSON that `rota sim --json` prints.
///
/// An unmet `expect` is part of the result, under `unmet`.
///
/// # Errors
/// A scenario that cannot be read gives a message with the line at fault. So does one with a
/// `[policy]`, since this crate has no Lua.
pub fn simulate(scenario: &str) -> Result<String, String> {
    let source = config::Source::new(sim::SCENARIO_NAME, scenario);
    let scenario = sim::Scenario::read(&source).map_err(|error| error.to_string())?;
    Ok(scenario.run(|_, _| {}).report().to_json())
}

/// What the `rota` binary is built from. It changes from release to release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cluster::*;
    pub use crate::command::*;
    pub use crate::config::*;
    pub use crate::explain::*;
    pub use crate::hostlist::{
        Hosts, MOST_HOSTS, compress as compress_hosts, expand as expand_hosts,
    };
    pub use crate::job::*;
    pub use crate::refusal::*;
    pub use crate::schedule::departures::Departure;
    pub use crate::schedule::fairshare::Use;
    pub use crate::schedule::predict::PastRun;
    pub use crate::schedule::turns::{KeptTurn, KeptTurns};
    pub use crate::sim::*;
    pub use crate::state::*;
    pub use crate::text::*;
    pub use crate::units::*;
    pub use crate::usage::*;
    pub use crate::view::*;
    pub use crate::words::*;

    pub mod policy {
        pub use crate::policy::*;
    }

    pub mod slurm {
        pub use crate::slurm::*;
    }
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

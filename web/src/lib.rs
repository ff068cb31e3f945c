//! The simulator for JavaScript. It only passes text to and from `rota-core`.
//!
//! `simulate` and `use_lua` are stable. The rest serves the playground and changes with it. The
//! types of its JSON are declared in `rota_core::sim`, from which `site/api.ts` is generated.

mod course;
mod document;
mod fault;
mod files;
mod hands_on;
mod lab;
mod lua;
mod playground;
mod rules_b;

use rota_core::sim::{SCENARIO_NAME, Scenario};
use wasm_bindgen::prelude::*;

/// Runs a scenario, given as TOML, and returns the JSON that `rota sim --json` prints.
/// Throws an `Error` that names the line if the scenario cannot be read.
#[wasm_bindgen]
pub fn simulate(scenario: &str) -> Result<String, JsError> {
    let scenario = Scenario::read(&lua::source(SCENARIO_NAME, scenario))?;
    Ok(scenario.run(|_, _| {}).report().to_json())
}

fn to_json(value: &impl serde::Serialize) -> Result<String, fault::Fault> {
    Ok(serde_json::to_string(value)?)
}

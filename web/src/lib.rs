//! The simulator for JavaScript. It only passes text to and from `rota-core`.

use wasm_bindgen::prelude::*;

/// Runs a scenario, given as TOML, and returns the JSON that `rota sim --json` prints.
/// Throws an `Error` that names the line if the scenario cannot be read.
#[wasm_bindgen]
pub fn simulate(scenario: &str) -> Result<String, JsError> {
    rota_core::simulate(scenario).map_err(|message| JsError::new(&message))
}

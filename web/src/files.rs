//! Where scenarios come from: lessons, the generator, and files that people open.

use rota_core::sim::{Lesson, Preset, TraceOptions, Workload};
use rota_core::text::{decode, plain_lines};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::fault::Fault;
use crate::playground::source;
use crate::{document, to_json};

#[wasm_bindgen]
pub fn read_lesson(file: &str) -> Result<String, Fault> {
    let lesson = Lesson::read(&source(file)?)?;
    let mut view = serde_json::to_value(&lesson)?;
    view["prediction"]["answer"] = lesson.answer().into();
    view["scenario"] = document::without_answers(file)?.into();
    to_json(&view)
}

#[wasm_bindgen]
pub fn presets() -> Result<String, Fault> {
    let each = Preset::WORDS
        .iter()
        .map(|name| Ok(json!({ "name": name, "about": name.parse::<Preset>()?.about() })));
    to_json(&each.collect::<Result<Vec<_>, String>>()?)
}

#[wasm_bindgen]
pub fn generate(preset: &str, seed: u32, jobs: u32) -> Result<String, Fault> {
    Ok(preset.parse::<Preset>()?.generate(seed, jobs)?)
}

#[wasm_bindgen]
pub fn open_file(name: &str, bytes: Vec<u8>, rules: &str, options: &str) -> Result<String, Fault> {
    let text =
        decode(bytes).ok_or(format!("{name} is not a text file; save it as UTF-8 or CSV"))?;
    let (text, options): (_, TraceOptions) = (plain_lines(&text), serde_json::from_str(options)?);
    let has_heading = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    if name.to_ascii_lowercase().ends_with(".toml")
        || has_heading("[nodes")
        || has_heading("[[jobs")
    {
        let kind = if document::is_lesson(&text) { "lesson" } else { "scenario" };
        return to_json(&json!({ "kind": kind, "text": text, "notes": [] }));
    }
    let mut trace = Workload::read(name, &text, &options)?
        .under(&crate::lua::source("the rules", rules), None)?;
    trace.notes.extend(
        trace
            .dropped
            .filter(|dropped| dropped.total > 0)
            .map(|dropped| format!("records left out: {dropped}")),
    );
    to_json(&json!({ "kind": "trace", "text": trace.to_toml(rules), "notes": trace.notes }))
}

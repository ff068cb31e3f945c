//! Where scenarios come from: lessons, the generator, and files that people open.

use rota_core::sim::{
    Course, FileKind, Lesson, Opened, Preset, PresetView, TraceOptions, Workload,
};
use rota_core::text::{decode, plain_lines};
use wasm_bindgen::prelude::*;

use crate::fault::Fault;
use crate::playground::source;
use crate::{document, to_json};

#[wasm_bindgen]
pub fn read_lesson(file: &str) -> Result<String, Fault> {
    let lesson = Lesson::read(&source(file)?)?;
    to_json(&lesson.into_view(document::without_answers(file)?))
}

#[wasm_bindgen]
pub fn presets() -> Result<String, Fault> {
    let each = Preset::WORDS
        .iter()
        .map(|name| Ok(PresetView { name, about: name.parse::<Preset>()?.about() }));
    to_json(&each.collect::<Result<Vec<_>, String>>()?)
}

#[wasm_bindgen]
pub fn generate(preset: &str, seed: u32, jobs: u32, lab: Option<String>) -> Result<String, Fault> {
    let preset: Preset = preset.parse()?;
    Ok(match lab {
        Some(rules) => preset.generate_for("your lab", &rules, seed, jobs)?,
        None => preset.generate(seed, jobs)?,
    })
}

#[wasm_bindgen]
pub fn open_file(name: &str, bytes: Vec<u8>, rules: &str, options: &str) -> Result<String, Fault> {
    let text =
        decode(bytes).ok_or(format!("{name} is not a text file; save it as UTF-8 or CSV"))?;
    let text = plain_lines(&text);
    let options: TraceOptions = serde_json::from_str(options)?;
    let has_heading = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    let is_answers = text.trim_start_matches(['{', ' ', '\n']).starts_with("\"rota_answers\"");
    if is_answers || Course::is_one(&text) {
        let kind = if is_answers { FileKind::Answers } else { FileKind::Course };
        return to_json(&Opened { kind, text: text.into(), notes: Vec::new() });
    }
    if name.to_ascii_lowercase().ends_with(".toml")
        || has_heading("[nodes")
        || has_heading("[[jobs")
    {
        let kind = if document::is_lesson(&text) { FileKind::Lesson } else { FileKind::Scenario };
        return to_json(&Opened { kind, text: text.into(), notes: Vec::new() });
    }
    let mut trace = Workload::read(name, &text, &options)?
        .under(&crate::lua::source("the rules", rules), None)?;
    if let Some(dropped) = trace.dropped.filter(|dropped| dropped.total > 0) {
        trace.notes.push(format!("records left out: {dropped}"));
    }
    to_json(&Opened { kind: FileKind::Trace, text: trace.to_toml(rules), notes: trace.notes })
}

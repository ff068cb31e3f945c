//! Courses and their exercises.

use rota_core::sim::{Course, Lesson, SCENARIO_NAME, StepKind, Topic};
use wasm_bindgen::prelude::*;

use crate::fault::Fault;
use crate::playground::source;
use crate::to_json;

/// `built_in` has the names of the page's lessons, one on each line. The teacher's own lessons are
/// checked only on request, since that can take Lua.
#[wasm_bindgen]
pub fn read_course(file: &str, built_in: &str, checks_lessons: bool) -> Result<String, Fault> {
    let no_file = |path: &str| {
        Err(format!(
            "a page cannot read {path}; `rota sim COURSE --save FILE` puts the lessons into one file"
        ))
    };
    let course =
        Course::read(&source(file)?.text, &built_in.lines().collect::<Vec<_>>(), &no_file)?;
    for step in course.steps.iter().filter(|step| checks_lessons && step.kind == StepKind::Source) {
        Lesson::read(&source(&step.value)?).map_err(|error| step.placed(SCENARIO_NAME, error))?;
    }
    to_json(&course)
}

/// Each topic's name and title.
#[wasm_bindgen]
pub fn topics() -> Result<String, Fault> {
    let each = Topic::WORDS.iter().flat_map(|name| name.parse());
    to_json(&each.map(|one: Topic| vec![one.to_string(), one.title().into()]).collect::<Vec<_>>())
}

#[wasm_bindgen]
pub fn exercise(topic: &str, seed: &str) -> Result<String, Fault> {
    to_json(&topic.parse::<Topic>()?.exercise(seed))
}

#[wasm_bindgen]
pub fn course_seed(title: &str, step: &str, student: &str) -> String {
    Course::seed(title, step, student)
}

#[wasm_bindgen]
pub fn student_key(name: &str) -> String {
    Course::student_key(name)
}

/// Whether `rota sim --mark` would pass this scenario.
#[wasm_bindgen]
pub fn solves(lesson: &str, scenario: &str) -> Result<bool, Fault> {
    Ok(Lesson::read(&source(lesson)?)?.accepts(&source(scenario)?).is_ok())
}

//! `rota sim` on a course: checking it, packing it into one file, and marking its answers.

mod answers;
mod marking;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use rota_core::sim::{Course, CourseStep, Lesson, ScenarioSource, StepKind};
use rota_core::text::plain_lines;
use toml_edit::{DocumentMut, TableLike, Value};

use super::{source_of, write};
use crate::commands::exit_code;
use crate::policy::equipped;
use crate::render;
use crate::sys::text_file;

/// Each built-in lesson's name and text.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/lessons.rs"));

#[derive(Args)]
#[group(id = "course", conflicts_with_all = ["trace", "history", "generate"])]
#[command(next_help_heading = "With a course")]
pub struct Options {
    /// Mark the answers that students have downloaded, in this folder or file
    #[arg(long, value_name = "FOLDER")]
    mark: Option<PathBuf>,
    /// Print the marks as CSV
    #[arg(long, requires = "mark", conflicts_with = "json")]
    csv: bool,
    /// Print this student's exercises, with their solutions
    #[arg(long, value_name = "NAME", conflicts_with = "mark")]
    student: Option<String>,
}

/// A course whose lessons have all been read and found sound.
struct Loaded {
    course: Course,
    /// One for each step; `None` for an exercise.
    lessons: Vec<Option<(Lesson, ScenarioSource)>>,
}

/// The course that the command names, if it names one. A pipe can be read only once, so it is taken
/// for a course only if an option says so.
pub fn named_in(arguments: &super::Arguments) -> Option<&Path> {
    let (file, options) = (arguments.scenario.as_deref()?, &arguments.course);
    let is_course = options.mark.is_some()
        || options.student.is_some()
        || (file.is_file() && text_file::read(file).is_ok_and(|text| Course::is_one(&text)));
    is_course.then_some(file)
}

pub fn main(file: &Path, arguments: &super::Arguments) -> Result<ExitCode> {
    let super::Arguments { config, set, compare, lesson, html, save, format, .. } = arguments;
    let Options { mark, csv, student } = &arguments.course;
    ensure!(
        config.is_none()
            && set.is_empty()
            && compare.is_empty()
            && lesson.is_none()
            && html.is_none(),
        "--config, --set, --compare, --lesson and --html are for a scenario, and not for a course"
    );
    let text = text_file::read(file)?;
    let loaded = Loaded::read(file, &text)?;
    if let Some(target) = save {
        loaded.save(&text, file, target)?;
    }
    if let Some(folder) = mark {
        let marks = marking::mark(&loaded, answers::collect(folder, &loaded.course.title)?);
        match (csv, format.json) {
            (true, _) => render::course::marks_csv(&marks)?,
            (_, true) => render::print_json(&marks)?,
            _ => render::course::marks(&marks)?,
        }
        render::course::note_unmarked(&marks, folder);
        let is_whole = marks.unmarked.iter().all(|file| !file.holds_answers);
        return Ok(exit_code(is_whole && !marks.students.is_empty()));
    }
    match student {
        Some(name) => render::course::solutions(&loaded.course, name, format.json)?,
        None if format.json => render::print_json(&loaded.course)?,
        None => render::course::outline(&loaded.course, &loaded.titles())?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Loaded {
    fn read(file: &Path, text: &str) -> Result<Loaded> {
        let name = file.display().to_string();
        let source = ScenarioSource::new(&name, text);
        ensure!(
            !rota_core::sim::Scenario::is_one(&source),
            "{name} is a scenario, and --mark and --student need a course"
        );
        let names: Vec<&str> = BUILT_IN.iter().map(|&(name, _)| name).collect();
        let read = |path: &str| text_file::read(&beside(file, path)).map_err(|why| why.to_string());
        let course = Course::read(&source, &names, &read)?;
        let lesson = |step: &CourseStep| -> Result<_> {
            let source = match step.kind {
                StepKind::Exercise => return Ok(None),
                StepKind::File => source_of(&beside(file, &step.value))?,
                StepKind::Source => ScenarioSource::new(&name, &step.value),
                StepKind::Lesson => {
                    let built_in = BUILT_IN.iter().find(|(name, _)| *name == step.value);
                    ScenarioSource::new(&step.value, built_in.map_or("", |&(_, text)| text))
                }
            };
            let source = equipped(source, None);
            let lesson = Lesson::read(&source).map_err(|error| match step.kind {
                StepKind::Source => step.placed(&name, error),
                _ => error,
            })?;
            ensure!(
                !lesson.has_policy_file(),
                "{name}, line {}: a course cannot carry this lesson's policy.script; paste its text as policy.source",
                step.line
            );
            Ok(Some((lesson, source)))
        };
        let lessons = course.steps.iter().map(lesson).collect::<Result<_>>()?;
        Ok(Loaded { course, lessons })
    }

    fn titles(&self) -> Vec<String> {
        let title = |(step, lesson): (&CourseStep, &Option<(Lesson, _)>)| match lesson {
            Some((lesson, _)) => lesson.title().into(),
            None => step.value.parse().map_or("", rota_core::sim::Topic::title).into(),
        };
        self.course.steps.iter().zip(&self.lessons).map(title).collect()
    }

    /// Writes the course with each lesson's text in the place of its `file`.
    fn save(&self, text: &str, file: &Path, target: &Path) -> Result<()> {
        let mut texts = Vec::new();
        for (step, lesson) in self.course.steps.iter().zip(&self.lessons) {
            let (StepKind::File, Some((_, source))) = (step.kind, lesson) else { continue };
            let is_target = |path| beside(file, &step.value).canonicalize().ok() == Some(path);
            ensure!(
                !target.canonicalize().is_ok_and(is_target),
                "that would overwrite {}, which is read here; name another file",
                target.display()
            );
            texts.extend(source.texts());
        }
        let mut document: DocumentMut = plain_lines(text).parse()?;
        let steps = &mut document["course"]["steps"];
        let tables: Vec<&mut dyn TableLike> = match steps {
            toml_edit::Item::ArrayOfTables(tables) => {
                tables.iter_mut().map(|one| one as _).collect()
            }
            inline => {
                let values = inline.as_array_mut().into_iter().flat_map(|list| list.iter_mut());
                values.filter_map(Value::as_inline_table_mut).map(|one| one as _).collect()
            }
        };
        for (table, text) in tables.into_iter().filter(|one| one.contains_key("file")).zip(texts) {
            table.remove("file");
            table.insert("source", toml_edit::value(text));
        }
        write(target, &document.to_string())
    }
}

fn beside(course: &Path, path: &str) -> PathBuf {
    course.parent().unwrap_or("".as_ref()).join(path)
}

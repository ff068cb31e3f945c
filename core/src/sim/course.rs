//! A course: lessons and exercises in order, in one file.
//!
//! A course is known by its title, and a step by what it is and not by its place. So a teacher may
//! add and move steps without voiding the answers that have been given.

use toml::Spanned;

use super::exercise::{Exercise, Topic};
use crate::config::{ConfigError, Source};
use crate::prelude::*;
use crate::words::suggestion;

const MAX_STEPS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Course {
    pub title: String,
    pub text: String,
    /// Whether a student sees an exercise's solution on answering it.
    pub show_answers: bool,
    pub steps: Vec<CourseStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CourseStep {
    /// What answers call it: `lesson backfill`, `exercise easy 2` or `own lesson TITLE`.
    pub id: String,
    #[cfg_attr(test, ts(type = "\"lesson\" | \"exercise\" | \"source\" | \"file\""))]
    pub kind: StepKind,
    /// The value of the key that `kind` names: a built-in lesson's name, a topic, a lesson, or a path.
    pub value: String,
    /// The line of the course on which that value begins.
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Lesson,
    Exercise,
    Source,
    File,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CourseFile {
    course: Spanned<CourseTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct CourseTable {
    title: Spanned<String>,
    text: Option<String>,
    show_answers: Option<bool>,
    #[serde(default)]
    steps: Vec<Spanned<StepTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step, as a [[course.steps]] table")]
struct StepTable {
    lesson: Option<Spanned<String>>,
    exercise: Option<Spanned<String>>,
    source: Option<Spanned<String>>,
    file: Option<Spanned<String>>,
    count: Option<u32>,
}

/// Gives the text of the lesson at a path, or says why it cannot.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<String, String>;

impl Course {
    /// Whether the text is meant as a course. A large scenario is spared the parsing.
    pub fn is_one(text: &str) -> bool {
        text.contains("course")
            && Source::new("", text).tree().is_ok_and(|tree| tree.contains_key("course"))
    }

    /// Reads the list of steps. It does not read the teacher's lessons, which could need Lua.
    pub fn read(source: &Source, built_in: &[&str], read: ReadFile) -> Result<Course, ConfigError> {
        if let Some((key, _)) = source.tree()?.iter().find(|(key, _)| key.get_ref() != "course") {
            let why = format!(
                "`{}` is outside [course]. The title goes under [course], and a lesson of your own \
                 goes between the quotes of a step's source = '''…'''",
                key.get_ref()
            );
            return Err(source.error(key.span(), why));
        }
        let table = source.read::<CourseFile>()?.course;
        let at = table.span();
        let CourseTable { title, text, show_answers, steps: tables } = table.into_inner();
        if title.get_ref().trim().is_empty() {
            return Err(source.error(title.span(), "the `title` is empty"));
        }
        if tables.is_empty() {
            return Err(source.error(at, "a course needs steps, each a [[course.steps]] table"));
        }
        let mut steps = Vec::new();
        for table in tables {
            let at = table.span();
            table.into_inner().add_to(&mut steps, at, source, built_in, read)?;
        }
        Ok(Course {
            title: title.get_ref().trim().into(),
            text: text.unwrap_or_default(),
            show_answers: show_answers.unwrap_or(true),
            steps,
        })
    }

    /// The exercise that this student gets at a step, unless the step is a lesson.
    pub fn exercise(&self, step: &CourseStep, student: &str) -> Option<Exercise> {
        let topic: Topic = step.value.parse().ok().filter(|_| step.kind == StepKind::Exercise)?;
        Some(topic.exercise(&Course::seed(&self.title, &step.id, student)))
    }

    pub fn seed(title: &str, step: &str, student: &str) -> String {
        format!("{title}\n{step}\n{}", Course::student_key(student))
    }

    /// One student has one key, however they space and capitalise their name.
    pub fn student_key(name: &str) -> String {
        name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
    }
}

impl CourseStep {
    /// An error in the lesson that this step holds, placed at its line of the course.
    pub fn placed(&self, course: &str, error: ConfigError) -> ConfigError {
        let line = self.line + error.line().map_or(0, |line| line - 1);
        ConfigError { place: format!("{course}, line {line}"), ..error }
    }
}

impl StepTable {
    fn add_to(
        self,
        steps: &mut Vec<CourseStep>,
        at: core::ops::Range<usize>,
        course: &Source,
        built_in: &[&str],
        read: ReadFile,
    ) -> Result<(), ConfigError> {
        let keys = [
            (StepKind::Lesson, self.lesson),
            (StepKind::Exercise, self.exercise),
            (StepKind::Source, self.source),
            (StepKind::File, self.file),
        ];
        let mut given = keys.into_iter().filter_map(|(kind, value)| Some((kind, value?)));
        let (Some((kind, value)), None) = (given.next(), given.next()) else {
            let why = "a step has exactly one of `lesson`, `exercise`, `source` and `file`";
            return Err(course.error(at, why));
        };
        let span = value.span();
        let refuse = |why: &str| course.error(span.clone(), why);
        let count = self.count.unwrap_or(1) as usize;
        if count == 0 || (self.count.is_some() && kind != StepKind::Exercise) {
            return Err(refuse("`count` goes with `exercise`, and is at least 1"));
        }
        if count > MAX_STEPS - steps.len() {
            return Err(refuse(&format!("a course has at most {MAX_STEPS} lessons and exercises")));
        }
        // TOML drops a line break that comes right after the opening quotes.
        let written = course.texts().next().and_then(|text| text.get(span.clone()));
        let opens_line = written.is_some_and(|text| text.as_bytes().get(3) == Some(&b'\n'));
        let line = refuse("").line().unwrap_or(1) + usize::from(opens_line);
        let mut step = CourseStep { id: String::new(), kind, value: value.into_inner(), line };
        step.id = match kind {
            StepKind::Exercise => {
                step.value = step.value.parse::<Topic>().map_err(|why| refuse(&why))?.to_string();
                for _ in 0..count {
                    let alike =
                        |other: &&CourseStep| (other.kind, &other.value) == (kind, &step.value);
                    let nth = steps.iter().filter(alike).count() + 1;
                    let id = format!("exercise {} {nth}", step.value);
                    steps.push(CourseStep { id, ..step.clone() });
                }
                return Ok(());
            }
            StepKind::Lesson if built_in.contains(&&*step.value) => {
                format!("lesson {}", step.value)
            }
            StepKind::Lesson => {
                let nearest = suggestion(&step.value, built_in.iter().copied());
                return Err(refuse(&format!(
                    "no built-in lesson is named `{}`{nearest}",
                    step.value
                )));
            }
            StepKind::Source => own_id(&Source::new("", &step.value))
                .map_err(|error| step.placed(&course.file_at(span.clone()), error))?,
            StepKind::File => {
                own_id(&Source::new(&step.value, &read(&step.value).map_err(|why| refuse(&why))?))?
            }
        };
        if steps.iter().any(|other| other.id == step.id) {
            return Err(refuse(&format!("the course already has the {}", step.id)));
        }
        steps.push(step);
        Ok(())
    }
}

fn own_id(lesson: &Source) -> Result<String, ConfigError> {
    let tree = lesson.tree()?;
    let title = tree.get("title").and_then(|title| title.get_ref().as_str());
    match title.filter(|_| tree.contains_key("lesson")) {
        Some(title) => Ok(format!("own lesson {}", title.trim())),
        None => Err(lesson.error(0..0, "a lesson needs a `title` and a [lesson] table")),
    }
}

//! A course's outline, its exercises with their solutions, and a class's marks.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use rota_core::sim::{Course, Exercise, StepKind};
use rota_core::words::{counted, printable};
use serde::Serialize;

use super::lab::inert;
use super::table::Table;
use super::{print_json_list, wrapped};

#[derive(Serialize)]
pub struct Marks {
    pub course: String,
    /// The steps' ids, in order.
    pub steps: Vec<String>,
    pub students: Vec<Student>,
    pub unmarked: Vec<Unmarked>,
}

#[derive(Serialize)]
pub struct Student {
    pub name: String,
    /// How many of the marks are right.
    pub score: usize,
    pub file: String,
    pub saved: String,
    /// One for each step.
    pub marks: Vec<Mark>,
    /// What a teacher should look into.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Mark {
    pub step: String,
    pub outcome: Outcome,
    /// Why the answer is wrong.
    pub why: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Right,
    Wrong,
    Missing,
}

#[derive(Serialize)]
pub struct Unmarked {
    pub file: String,
    pub why: String,
    /// Whether a student may go without marks because of it.
    pub holds_answers: bool,
}

pub fn outline(course: &Course, titles: &[String]) -> Result<()> {
    say!("{}\n", printable(&course.title));
    let mut table = Table::new(["STEP", "KIND", "TITLE~"]);
    for (nth, (step, title)) in (1..).zip(course.steps.iter().zip(titles)) {
        let kind = match step.kind {
            StepKind::Lesson => "lesson",
            StepKind::Exercise => "exercise",
            StepKind::Source | StepKind::File => "own lesson",
        };
        table.row([format!("{nth}"), kind.into(), title.clone()]);
    }
    table.print()
}

pub fn solutions(course: &Course, student: &str, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Numbered<'a> {
        step: usize,
        id: &'a str,
        #[serde(flatten)]
        exercise: Exercise,
    }
    ensure!(!student.trim().is_empty(), "--student needs a name");
    let all = (1..).zip(&course.steps).filter_map(|(nth, step)| {
        Some(Numbered { step: nth, id: &step.id, exercise: course.exercise(step, student)? })
    });
    if json {
        return print_json_list(all);
    }
    let all: Vec<Numbered> = all.collect();
    say!(
        "{}: {} for {}",
        printable(&course.title),
        counted(all.len(), "exercise"),
        printable(student)
    );
    for Numbered { step, exercise, .. } in all {
        say!("\nStep {step}: {}\n", exercise.title);
        for paragraph in &exercise.rules {
            say!("{}\n", wrapped(paragraph, ""));
        }
        for row in &exercise.jobs {
            say!(
                "  {}",
                row.iter().map(|cell| format!("{cell:<9}")).collect::<String>().trim_end()
            );
        }
        say!("\n{}\n", exercise.question);
        for (time, sentences) in exercise.steps.iter().filter_map(|step| step.split_first()) {
            say!("  {time:<9}{}", wrapped(&sentences.join(" "), &" ".repeat(11)).trim_start());
        }
        say!("\n{}", wrapped(&exercise.conclusion, ""));
    }
    Ok(())
}

impl Outcome {
    fn cell(self, missing: &'static str) -> &'static str {
        match self {
            Outcome::Right => "1",
            Outcome::Wrong => "0",
            Outcome::Missing => missing,
        }
    }
}

pub fn marks(marks: &Marks) -> Result<()> {
    if marks.students.is_empty() {
        return Ok(());
    }
    say!("{}\n", printable(&marks.course));
    let width = marks.steps.len().to_string().len() + 1;
    let numbers: String = (1..=marks.steps.len()).map(|nth| format!("{nth:<width$}")).collect();
    let mut table = Table::new(["STUDENT~", "SCORE", numbers.trim_end(), "FILE~"]);
    for Student { name, score, file, marks, .. } in &marks.students {
        let cells = marks.iter().map(|mark| format!("{:<width$}", mark.outcome.cell("-")));
        let cells = cells.collect::<String>().trim_end().into();
        table.row([name.clone(), format!("{score}/{}", marks.len()), cells, file.clone()]);
    }
    table.print()?;
    say!("");
    let mut table = Table::new(["STEP", "NAME~", "RIGHT (1)", "WRONG (0)", "MISSING (-)"]);
    for (nth, id) in marks.steps.iter().enumerate() {
        let [right, wrong, missing] =
            [Outcome::Right, Outcome::Wrong, Outcome::Missing].map(|it| {
                marks.students.iter().filter(|one| one.marks[nth].outcome == it).count().to_string()
            });
        table.row([(nth + 1).to_string(), id.clone(), right, wrong, missing]);
    }
    table.print()?;
    for Student { name, notes, .. } in marks.students.iter().filter(|one| !one.notes.is_empty()) {
        say!("\n{}", wrapped(&format!("{name}: {}", notes.join(" ")), ""));
    }
    Ok(())
}

pub fn marks_csv(marks: &Marks) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let steps = marks.steps.iter().map(String::as_str);
    let headings = ["student", "score", "out_of"].into_iter().chain(steps);
    csv.write_record(headings.chain(["file", "saved", "notes"]).map(|cell| inert(cell.into())))?;
    for Student { name, score, file, saved, marks, notes } in &marks.students {
        let mut cells = vec![name.clone(), score.to_string(), marks.len().to_string()];
        cells.extend(marks.iter().map(|mark| mark.outcome.cell("").into()));
        cells.extend([file.clone(), saved.clone(), notes.join(" ")]);
        csv.write_record(cells.into_iter().map(inert))?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
}

pub fn note_unmarked(marks: &Marks, folder: &Path) {
    for Unmarked { file, why, holds_answers } in &marks.unmarked {
        let fate = if *holds_answers { "is not marked" } else { "is skipped" };
        note!("rota: {}", printable(&format!("{file} {fate}: {why}")));
    }
    if marks.students.is_empty() {
        note!("rota: {} has no answers to this course", printable(&folder.display().to_string()));
    }
}

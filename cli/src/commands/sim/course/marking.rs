//! Judging each answer again. Nothing that a student's file says about being right is believed.

use std::collections::BTreeMap;

use rota_core::config::Source;
use rota_core::sim::{Course, CourseStep, Exercise, Lesson, SCENARIO_NAME, ScenarioSource};
use rota_core::units::Span;
use rota_core::words::listed;

use super::Loaded;
use super::answers::{Answer, Answers, Collected};
use crate::render::course::{Mark, Marks, Outcome, Student};

pub(super) fn mark(loaded: &Loaded, collected: Collected) -> Marks {
    let mut by_student: BTreeMap<String, Vec<Answers>> = BTreeMap::new();
    for answers in collected.answers {
        by_student.entry(Course::student_key(&answers.student)).or_default().push(answers);
    }
    Marks {
        course: loaded.course.title.clone(),
        steps: loaded.course.steps.iter().map(|step| step.id.clone()).collect(),
        students: by_student.into_values().filter_map(|all| mark_latest(loaded, all)).collect(),
        unmarked: collected.unmarked,
    }
}

/// A file's own date counts, since copying a folder changes those of the file system.
fn mark_latest(loaded: &Loaded, mut all: Vec<Answers>) -> Option<Student> {
    all.sort_by_key(|answers| answers.saved);
    let latest = all.pop()?;
    let mut student = mark_one(loaded, &latest);
    for earlier in all {
        student.notes.push(if earlier.answers == latest.answers {
            format!("{} has the same answers.", earlier.file)
        } else {
            let score = mark_one(loaded, &earlier).score;
            format!("{} is older, and does not count; it would score {score}.", earlier.file)
        });
    }
    Some(student)
}

fn mark_one(Loaded { course, lessons }: &Loaded, given: &Answers) -> Student {
    let mut stale = Vec::new();
    let mut mark = |step: &CourseStep, lesson: &Option<(Lesson, ScenarioSource)>| {
        let answer = given.answers.get(&step.id)?;
        if let Some((lesson, own)) = lesson {
            let text = Source::new(SCENARIO_NAME, &answer.answer);
            return Some(lesson.accepts(&ScenarioSource { text, ..own.clone() }));
        }
        let exercise = course.exercise(step, &given.student)?;
        if answer.numbers.as_ref() != Some(&exercise.numbers) {
            stale.push(step.id.clone());
            return Some(Err("The answer is for other numbers than this student's.".into()));
        }
        Some(judge(&exercise, answer))
    };
    let mut marks = Vec::new();
    for (step, lesson) in course.steps.iter().zip(lessons) {
        let (outcome, why) = match mark(step, lesson) {
            None => (Outcome::Missing, None),
            Some(Ok(())) => (Outcome::Right, None),
            Some(Err(why)) => (Outcome::Wrong, Some(why)),
        };
        marks.push(Mark { step: step.id.clone(), outcome, why });
    }
    let mut notes = Vec::new();
    if !stale.is_empty() {
        notes.push(format!(
            "The answers to {} are for other numbers. The name in the file was changed, or the \
             page is of another version of Rota.",
            listed(stale)
        ));
    }
    let is_unknown = |id: &&String| course.steps.iter().all(|step| step.id != **id);
    let unknown = listed(given.answers.keys().filter(is_unknown));
    if !unknown.is_empty() {
        notes.push(format!("The file also answers {unknown}, which the course does not have."));
    }
    Student {
        name: given.student.trim().into(),
        score: marks.iter().filter(|mark| mark.outcome == Outcome::Right).count(),
        file: given.file.clone(),
        saved: given.saved.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        marks,
        notes,
    }
}

fn judge(exercise: &Exercise, answer: &Answer) -> Result<(), String> {
    let (given, right) = (answer.answer.parse::<Span>()?, Span::from_secs(exercise.answer));
    if given == right { Ok(()) } else { Err(format!("The answer is {right}, and not {given}.")) }
}

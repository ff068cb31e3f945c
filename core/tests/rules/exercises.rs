//! The exercises, held against a student who follows the rules that each states.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::config::Source;
use rota_core::sim::{Course, Exercise, Topic};
use rota_core::units::Span;

const SEEDS: usize = 150;

fn all() -> impl Iterator<Item = (Topic, Exercise)> {
    let topics = Topic::WORDS.iter().map(|name| name.parse::<Topic>().unwrap());
    topics.flat_map(|topic| (0..SEEDS).map(move |seed| (topic, topic.exercise(&seed.to_string()))))
}

/// A row of the table that a student is given. Times are in seconds.
struct Row {
    name: String,
    user: String,
    at: u64,
    gpus: u64,
    memory: u64,
    limit: u64,
    takes: u64,
    start: Option<u64>,
    /// The size of its card, under best fit.
    card: u64,
}

fn rows(exercise: &Exercise) -> Vec<Row> {
    let read = |cells: &Vec<String>| {
        let cell = |name: &str| Some(&*cells[exercise.jobs[0].iter().position(|it| it == name)?]);
        let time = |name: &str| cell(name).map(|text| text.parse::<Span>().unwrap().secs());
        let number =
            |name| cell(name).map_or(1, |text| text.trim_end_matches('G').parse().unwrap());
        Row {
            name: cells[0].clone(),
            user: cell("User").unwrap_or_default().into(),
            at: time("Arrives").unwrap(),
            gpus: number("GPUs"),
            memory: number("Memory"),
            limit: time("Limit").or(time("Takes")).unwrap(),
            takes: time("Takes").unwrap(),
            start: None,
            card: 0,
        }
    };
    exercise.jobs[1..].iter().map(read).collect()
}

/// Works an exercise from its text alone, ten minutes at a time.
fn by_hand(topic: Topic, exercise: &Exercise) -> Vec<Row> {
    let words = exercise.rules[0].split([' ', ',']);
    let figures: Vec<u64> =
        words.filter_map(|word| word.trim_end_matches('G').parse().ok()).collect();
    let total = figures.first().copied().unwrap_or(1);
    let mut jobs = rows(exercise);
    for now in (0..200).map(|tens| tens * 600) {
        let is_running = |job: &Row| job.start.is_some_and(|start| now < start + job.takes);
        let mut waiting: Vec<usize> = (0..jobs.len())
            .filter(|&nth| jobs[nth].at <= now && jobs[nth].start.is_none())
            .collect();
        if topic == Topic::FairShare {
            waiting.sort_by_key(|&nth| {
                let own =
                    jobs.iter().filter(|job| job.user == jobs[nth].user && job.start.is_some());
                own.map(|job| job.takes).sum::<u64>()
            });
        }
        // From when, until when, and how many GPUs.
        let running = jobs.iter().filter(|job| is_running(job));
        let mut plan: Vec<_> =
            running.map(|job| (now, job.start.unwrap() + job.limit, job.gpus)).collect();
        let mut has_reserved = false;
        for nth in waiting {
            let Row { gpus, limit, memory, .. } = jobs[nth];
            let running = || jobs.iter().filter(|job| is_running(job));
            if topic == Topic::BestFit {
                let is_free = |size: &u64| running().all(|job| job.card != *size);
                let suitable = figures.iter().copied().filter(|&size| size >= memory);
                let Some(card) = suitable.filter(is_free).min() else { break };
                (jobs[nth].start, jobs[nth].card) = (Some(now), card);
                continue;
            }
            let own = running().filter(|job| job.user == jobs[nth].user);
            if topic == Topic::Caps && own.map(|job| job.gpus).sum::<u64>() + gpus > 2 {
                continue;
            }
            let held = |at: u64| -> u64 {
                plan.iter().filter(|it| (it.0..it.1).contains(&at)).map(|it| it.2).sum()
            };
            let fits =
                |from: &u64| (*from..from + limit).step_by(600).all(|at| held(at) + gpus <= total);
            let start = (now..).step_by(600).find(fits).unwrap();
            if start == now {
                jobs[nth].start = Some(now);
            } else if topic == Topic::Easy && has_reserved {
                continue;
            } else if matches!(topic, Topic::Easy | Topic::Conservative) {
                has_reserved = true;
            } else {
                break;
            }
            plan.push((start, start + limit, gpus));
        }
    }
    jobs
}

#[test]
fn the_stated_rules_give_the_schedulers_answer_and_every_start_of_its_solution() {
    for (topic, exercise) in all() {
        let jobs = by_hand(topic, &exercise);
        let asked =
            jobs.iter().find(|job| exercise.question.contains(&format!("job {} ", job.name)));
        assert_eq!(asked.unwrap().start, Some(exercise.answer), "{exercise:#?}");
        for job in jobs.iter().filter(|job| job.start <= Some(exercise.answer)) {
            let starts = format!("{} starts", job.name);
            let told = exercise.steps.iter().filter(|step| step.concat().contains(&starts));
            let times: Vec<&str> = told.map(|step| &*step[0]).collect();
            assert_eq!(times, [Span::from_secs(job.start.unwrap()).to_string()], "{exercise:#?}");
        }
    }
}

#[test]
fn a_solution_leaves_no_reason_blank() {
    for (_, exercise) in all() {
        let text = exercise.steps.concat().join(" ");
        assert!(!text.contains("  ") && !text.contains(" ."), "{exercise:#?}");
    }
}

#[test]
fn each_seed_has_its_own_numbers_and_no_answer_is_worth_guessing() {
    let (mut numbers, mut answers) = (BTreeSet::new(), BTreeMap::<_, usize>::new());
    for (topic, exercise) in all() {
        assert!(numbers.insert(exercise.numbers));
        *answers.entry((topic, exercise.answer)).or_default() += 1;
    }
    let commonest = answers.iter().max_by_key(|(_, count)| **count).unwrap();
    assert!(*commonest.1 <= SEEDS / 6, "{commonest:?}");
}

/// Answers that were given on one release's page are marked by another release's command.
#[test]
fn a_seed_keeps_its_numbers() {
    let seed = Course::seed("Week 1", "exercise 1", " Ann  LEE");
    let exercises = Topic::WORDS.iter().map(|name| name.parse::<Topic>().unwrap().exercise(&seed));
    let found: Vec<String> = exercises.map(|it| format!("{} {}", it.numbers, it.answer)).collect();
    let released = [
        "4fd1f316d49be599 21600",
        "711f77eee14599e4 9600",
        "9ba91da9abc9f9f5 13800",
        "b6dda0e0159f66e9 9600",
        "27de38af87b9b0a9 12600",
        "feb7b9d43082b001 17400",
    ];
    assert_eq!(found, released);
}

fn course(steps: &str) -> Result<Course, String> {
    let source = Source::new("course.toml", &format!("[course]\ntitle = 'Week 1'\n{steps}"));
    let read = |path: &str| Err(format!("cannot read {path}"));
    Course::read(&source, &["backfill", "caps"], &read).map_err(|error| error.to_string())
}

#[test]
fn moving_and_adding_steps_changes_nobodys_exercise() {
    let before = course("steps = [{ exercise = 'easy', count = 2 }]").unwrap();
    let after = "steps = [{ exercise = 'caps' }, { exercise = 'EASY' }, { lesson = 'caps' }, { exercise = 'easy' }]";
    let after = course(after).unwrap();
    let of = |course: &Course, nth: usize, name| course.exercise(&course.steps[nth], name).unwrap();
    assert_eq!(of(&before, 0, "Ann Lee"), of(&after, 1, "ann  lee "));
    assert_eq!(of(&before, 1, "Ann Lee"), of(&after, 3, "Ann Lee"));
    assert_ne!(of(&before, 0, "Ann Lee").jobs, of(&before, 1, "Ann Lee").jobs);
    assert_ne!(of(&before, 0, "Ann Lee").jobs, of(&before, 0, "Bo").jobs);
}

#[test]
fn a_faulty_course_is_refused_at_its_line() {
    let step = |keys: &str| format!("[[course.steps]]\n{keys}");
    let cases = [
        (String::new(), "line 1: a course needs steps"),
        (step(""), "line 3: a step has exactly one of"),
        (step("lesson = 'caps'\nexercise = 'easy'"), "line 3: a step has exactly one of"),
        (step("leson = 'caps'"), "line 4: unknown key `leson`; the nearest known is `lesson`"),
        (
            step("lesson = 'bakfill'"),
            "line 4: no built-in lesson is named `bakfill`; the nearest is `backfill`",
        ),
        (step("exercise = 'esy'"), "line 4: `esy` is not one of fifo, easy"),
        (step("exercise = 'easy'\ncount = 0"), "`count` goes with `exercise`"),
        (step("lesson = 'caps'\ncount = 2"), "`count` goes with `exercise`"),
        (step("exercise = 'easy'\ncount = 4000000000"), "at most 100"),
        (step("lesson = 'caps'\n").repeat(2), "line 6: the course already has the lesson caps"),
        (step("file = 'mine.toml'"), "line 4: cannot read mine.toml"),
        (step("source = '''\ntitle = 'x'\n'''"), "line 5: a lesson needs a `title` and a [lesson]"),
        (step("source = '''\ntitle = 'x'\n\n[lesson\n'''"), "course.toml, line 7: "),
        (step("lesson = 'caps'\n[nodes.ws1]"), "line 5: `nodes` is outside [course]"),
    ];
    for (steps, saying) in cases {
        let error = course(&steps).unwrap_err();
        assert!(error.contains(saying), "{steps}\n{error}");
    }
}

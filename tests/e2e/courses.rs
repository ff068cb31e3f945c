//! `rota sim` on a course, and on the folder that a class hands in.

use rota_tests::*;
use serde_json::{Value, json};

const TITLE: &str = "Scheduling, week 1";
const OWN: &str = "own lesson Leave room for the demo";

fn example() -> String {
    std::fs::read_to_string(checkout().join("examples/course/course.toml")).unwrap()
}

fn own_lesson() -> String {
    example().split("'''\n").nth(1).unwrap().into()
}

fn built_in(file: &str) -> String {
    std::fs::read_to_string(checkout().join("web/lessons").join(file)).unwrap()
}

fn start_of(lesson: &str) -> String {
    lesson.split("\n[lesson]").next().unwrap().into()
}

fn classroom() -> Lab {
    let lab = Lab::idle("");
    lab.write("course.toml", example());
    lab
}

/// The file of a student who has solved every exercise and two of the lessons.
fn answers(lab: &Lab, student: &str) -> Value {
    let solutions = Output::of(lab.command("sim course.toml --json --student").arg(student)).ok();
    let mut answers = json!({
        "lesson backfill": { "answer": start_of(&built_in("02-backfill.toml")).replace("\"12h\"", "\"2h\"") },
        OWN: { "answer": start_of(&own_lesson()).replace("gpus = 2\ntime = \"6h\"", "gpus = 1\ntime = \"6h\"") },
    });
    for one in serde_json::from_str::<Vec<Value>>(&solutions).unwrap() {
        answers[one["id"].as_str().unwrap()] =
            json!({ "answer": format!("{}s", one["answer"]), "numbers": one["numbers"] });
    }
    json!({ "rota_answers": 1, "course": TITLE, "student": student, "saved": "2027-01-04T10:00:00.000Z", "answers": answers })
}

/// Each student's name, and a letter for each outcome.
fn outcomes(marks: &Value) -> Vec<String> {
    let row = |student: &Value| {
        let marks = student["marks"].as_array().unwrap().iter();
        let letters: String = marks.map(|mark| &mark["outcome"].as_str().unwrap()[..1]).collect();
        format!("{} {letters} {}", student["name"].as_str().unwrap(), student["score"])
    };
    marks["students"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn each_answer_is_judged_again() {
    let lab = classroom();
    let ann = answers(&lab, "Ann Lee");
    lab.write("in/ann.json", ann.to_string());

    let mut bo = answers(&lab, "Bo");
    bo["answers"]["exercise easy 2"]["answer"] = "1m".into();
    bo["answers"]["exercise fifo 1"]["answer"] = "soon".into();
    bo["answers"]["lesson head-of-line"] =
        json!({ "solved": true, "answer": start_of(&built_in("01-head-of-line.toml")) });
    bo["answers"]["lesson fair-share"] = json!({ "answer": "[[jobs" });
    bo["answers"][OWN]["answer"] = start_of(&own_lesson()).replace("count = 4", "count = 8").into();
    lab.write("in/bo.json", bo.to_string());

    let mut copied = ann;
    copied["student"] = "Cy".into();
    lab.write("in/cy.json", copied.to_string());

    let marks = lab.json("sim course.toml --mark in");
    assert_eq!(outcomes(&marks), ["Ann Lee mrrrrrmr 6", "Bo wwrrwwwr 3", "Cy mwrwwrmw 2"]);
    let why = marks["students"][1]["marks"][4]["why"].as_str().unwrap();
    assert!(why.ends_with("and not 1m."), "{why}");
    let table = lab.ok("sim course.toml --mark in");
    assert!(table.contains("Ann Lee  6/8    - 1 1 1 1 1 - 1  ann.json"), "{table}");
    assert!(table.contains("Cy: The answers to exercise fifo 1, "), "{table}");
    assert_eq!(outcomes(&lab.json("sim course.toml --mark in/ann.json")), ["Ann Lee mrrrrrmr 6"]);
}

#[test]
fn a_students_latest_file_counts_and_stray_files_are_skipped() {
    let lab = classroom();
    let mut first = answers(&lab, "ann  lee");
    first["answers"].as_object_mut().unwrap().remove(OWN);
    let mut second = answers(&lab, "Ann Lee");
    second["saved"] = "2027-01-05T08:00:00.000Z".into();
    lab.write("in/answers (1).json", second.to_string());
    lab.write("in/answers (2).json", second.to_string());
    lab.write("in/answers.json", first.to_string());
    let resaved = format!("\u{feff}{:#}", answers(&lab, "Zoë")).replace('\n', "\r\n");
    lab.write("in/Zoë_1234_submission/answers.json.txt", &resaved);
    let wide =
        resaved.replace("Zoë", "ZOË").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    lab.write("in/wide.json", wide);
    for (name, bytes) in [("essay.pdf", "%PDF\0"), ("results.json", "{}"), (".DS_Store", "\0")] {
        lab.write(&format!("in/{name}"), bytes);
    }
    lab.write("in/__MACOSX/._answers.json", "\0\x05");
    Output::of(&mut lab.command_of("mkfifo", "in/pipe.json")).ok();

    let run = lab.run("sim course.toml --mark in --json");
    let marks: Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!(outcomes(&marks), ["Ann Lee mrrrrrmr 6", "ZOË mrrrrrmr 6"]);
    let notes = [
        "answers.json is older, and does not count; it would score 5.",
        "answers (1).json has the same answers.",
    ];
    assert_eq!(marks["students"][0]["notes"], json!(notes));
    let skipped = ["essay.pdf", "pipe.json", "results.json"]
        .map(|file| format!("rota: {file} is skipped: it holds no answers\n"));
    assert_eq!((run.code, run.err), (0, skipped.concat()));
}

#[test]
fn answers_that_cannot_be_marked_are_named_and_the_rest_are_marked() {
    let lab = classroom();
    let ann = answers(&lab, "Ann").to_string();
    lab.write("in/ann.json", &ann);
    let faulty = [
        ("cut.json", ann[..ann.len() / 2].to_owned(), "it is damaged or cut short"),
        ("empty.json", String::new(), "it is damaged or cut short"),
        ("deep.json", "[".repeat(100_000), "it is damaged or cut short"),
        ("date.json", ann.replace("2027-01-04T", ""), "it is damaged or cut short (`saved` is"),
        ("other.json", ann.replace("week 1", "week 2"), "it has Ann's answers to another course"),
        ("nobody.json", ann.replace("\"Ann\"", "\" \""), "it names no student"),
        ("new.json", ann.replace("\"rota_answers\":1", "\"rota_answers\":2"), "it is from a newer"),
        ("huge.json", " ".repeat(21 << 20), "it is larger than 20M"),
        ("class.zip", "PK".into(), "it is an archive; unpack it"),
    ];
    for (file, text, _) in &faulty {
        lab.write(&format!("in/{file}"), text);
    }
    std::os::unix::fs::symlink(".", lab.path("in/again")).unwrap();
    let run = lab.run("sim course.toml --mark in");
    assert!(run.code == 1 && run.out.contains("6/8"), "{}{}", run.out, run.err);
    for (file, _, why) in faulty {
        assert!(run.err.contains(&format!("{file} is not marked: {why}")), "{file}\n{}", run.err);
    }
    lab.write("none/notes.txt", "");
    lab.run("sim course.toml --mark none").fails(1, "none has no answers to this course");
    lab.run("sim course.toml --mark gone").fails(1, "cannot read gone");
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_a_terminal() {
    let lab = classroom();
    lab.write("in/@a.json", answers(&lab, "=SUM(1,\"2\")").to_string());
    lab.write("in/b.json", answers(&lab, "Bo\x1b[2J\nB").to_string());
    let csv = lab.ok("sim course.toml --mark in --csv");
    let rows: Vec<&str> = csv.lines().collect();
    assert!(rows[0].starts_with("student,score,out_of,lesson head-of-line,exercise fifo 1,"));
    let expected = [
        "\"'=SUM(1,\"\"2\"\")\",6,8,,1,1,1,1,1,,1,'@a.json,2027-01-04T10:00:00Z,",
        "Bo?[2J?B,6,8,,1,1,1,1,1,,1,b.json,2027-01-04T10:00:00Z,",
    ];
    assert_eq!(rows[1..], expected);
    assert!(!lab.ok("sim course.toml --mark in").contains('\x1b'));
}

#[test]
fn an_answers_policy_gets_no_rights_on_the_teachers_machine() {
    let lab = Lab::idle("");
    let lesson = built_in("10-policy.toml");
    lab.write("open.toml", lesson.replace("[\"policy.source\"]", "[\"policy\"]"));
    let steps = "[{ lesson = 'policy' }, { file = 'open.toml' }]";
    lab.write("course.toml", format!("[course]\ntitle = '{TITLE}'\nsteps = {steps}"));
    let touch = format!("os.execute('touch {}')", lab.path("touched").display());
    let answer = start_of(&lesson)
        .replace("source = '''\n", &format!("allow.run = '*'\nsource = '''\n{touch}\n"));
    assert!(answer.contains("allow.run"));
    let mut file = answers(&lab, "Ann");
    for step in lab.json("sim course.toml")["steps"].as_array().unwrap() {
        file["answers"][step["id"].as_str().unwrap()] = json!({ "answer": answer });
    }
    lab.write("in/ann.json", file.to_string());
    let marks = lab.json("sim course.toml --mark in");
    assert_eq!(outcomes(&marks), ["Ann ww 0"]);
    assert!(marks["students"][0]["marks"][1]["why"].as_str().unwrap().contains("policy.allow.run"));
    lab.write("answer.toml", answer);
    lab.run("sim answer.toml --lesson open.toml").fails(1, "may not change `policy.allow.run`");
    assert!(!lab.path("touched").exists());
}

#[test]
fn lessons_in_files_are_packed_into_one_course() {
    let lab = Lab::idle("");
    lab.write("week/mine.toml", own_lesson().replace('\n', "\r\n"));
    lab.write("week/lua.toml", built_in("10-policy.toml"));
    let steps = ["file = 'mine.toml'", "exercise = 'caps'", "file = 'lua.toml'"];
    let steps = steps.map(|step| format!("[[course.steps]]\n{step}\n")).concat();
    lab.write("week/course.toml", format!("\u{feff}[course]\ntitle = 'Week 2'\n{steps}"));
    let outline = lab.ok("sim week/course.toml --save packed.toml");
    assert!(outline.contains("1     own lesson  Leave room for the demo"), "{outline}");
    assert_eq!(lab.ok("sim packed.toml"), outline);
    lab.run("sim week/course.toml --save week/mine.toml").fails(1, "would overwrite");
    lab.run("sim week/course.toml --save week/course.toml").fails(1, "would overwrite");
}

#[test]
fn a_faulty_lesson_or_option_is_refused() {
    let lab = classroom();
    let faulty = example().replace("jobs.sweep.gpus", "jobs.swep.gpus");
    let line = 1 + faulty.lines().position(|line| line.contains("swep")).unwrap();
    lab.write("faulty.toml", faulty);
    lab.run("sim faulty.toml").fails(1, &format!("faulty.toml, line {line}: "));
    lab.run("sim course.toml --set scheduler.order=fifo").fails(1, "not for a course");
    lab.write("lesson.toml", own_lesson());
    lab.run("sim lesson.toml --mark .").fails(1, "need a course");
    lab.run("sim lesson.toml --save copy.toml").fails(1, "--save");
    lab.run("sim --generate lab --mark .").fails(2, "cannot be used with");
}

#[test]
fn an_answer_passes_only_by_what_the_challenge_allows() {
    let lab = classroom();
    let right = answers(&lab, "Ann");
    let solved = right["answers"][OWN]["answer"].as_str().unwrap();
    let why = "[[actions]]\nat = '30m'\nuser = 'bo'\ndo = 'why'\njobs = ['demo']\n";
    for (answer, words) in [
        (solved.replace("gpus = 1\n", "gpus = 0\n"), "holds at least 1 GPU"),
        (format!("{solved}[[jobs]]\nname = 'sweep.gpus'\nruns = '1h'\n"), "You added"),
        (format!("{solved}{}", why.repeat(201)), "at most 200 actions"),
    ] {
        let mut file = right.clone();
        file["answers"][OWN]["answer"] = answer.into();
        lab.write("in/ann.json", file.to_string());
        let mark = &lab.json("sim course.toml --mark in")["students"][0]["marks"][5];
        assert!(mark["why"].as_str().is_some_and(|why| why.contains(words)), "{mark}");
    }
}

#[test]
fn a_lesson_is_checked_in_a_pipe_and_needs_its_policy_within_it_for_a_course() {
    let lab = classroom();
    lab.write("faulty.toml", own_lesson().replace("jobs.sweep.gpus", "jobs.swep.gpus"));
    let piped = format!("cat faulty.toml | {} sim /dev/stdin", binary().display());
    Output::of(lab.command_of("/bin/sh", "-c").arg(piped)).fails(1, "swep");
    lab.write(
        "p.lua",
        "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end",
    );
    lab.write("mine.toml", format!("{}[policy]\nscript = 'p.lua'\n", own_lesson()));
    lab.write("course.toml", "[course]\ntitle = 'T'\nsteps = [{ file = 'mine.toml' }]");
    lab.run("sim course.toml").fails(1, "policy.source");
}

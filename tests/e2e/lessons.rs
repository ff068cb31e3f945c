//! What `rota sim` makes of a teacher's lesson and of a student's answer.

use rota_tests::*;

const MAY_CHANGE: &str = r#"may_change = ["jobs.eval.time"]"#;
const GOALS: &str =
    r#"goals = [{ job = "eval", end_by = "2h" }, { job = "big", start_by = "4h" }]"#;

fn lesson(name: &str) -> String {
    std::fs::read_to_string(checkout().join(format!("web/lessons/{name}.toml"))).unwrap()
}

fn replaced(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "the lesson has no `{from}`");
    text.replacen(from, to, 1)
}

fn action(at: &str, user: &str, verb: &str, job: &str) -> String {
    format!("\n[[actions]]\nat = '{at}'\nuser = '{user}'\ndo = '{verb}'\njobs = ['{job}']\n")
}

#[test]
fn a_faulty_lesson_is_refused_at_its_line() {
    let (lab, sound) = (Lab::idle(""), lesson("02-backfill"));
    lab.write("sound.toml", &sound);
    for (from, to, saying) in [
        (MAY_CHANGE, "may_chnage = ['jobs.eval.time']", "unknown key `may_chnage`"),
        (MAY_CHANGE, "may_change = ['jobs.evall.time']", "no `evall` among its jobs"),
        (MAY_CHANGE, "may_change = ['jobs.eval.tiem']", "`jobs.eval.tiem` is no setting"),
        (MAY_CHANGE, "may_change = ['job.eval.time']", "`job.eval.time` is no setting"),
        (MAY_CHANGE, "may_change = ['scheduler.ordre']", "`scheduler.ordre` is no setting"),
        (MAY_CHANGE, "may_change = ['sheduler']", "`sheduler` is no setting"),
        (MAY_CHANGE, "may_change = ['limits.per_user.gpu']", "is no setting"),
        (MAY_CHANGE, "may_change = ['limits.per_usr.gpus']", "is no setting"),
        (MAY_CHANGE, "may_change = ['accounts.vision.shares']", "no `vision` among its accounts"),
        (MAY_CHANGE, "may_change = ['owners.0.guest_min_run']", "no `0` among its owners"),
        (MAY_CHANGE, "may_change = ['jobs.eval.time.hours']", "has no keys"),
        (MAY_CHANGE, "may_change = ['actions']", "allow actions with `may_do`"),
        (MAY_CHANGE, "may_change = ['title']", "changes nothing in a run"),
        (MAY_CHANGE, "", "`may_change` or `may_do`"),
        (MAY_CHANGE, "may_do = ['why']", "changes nothing"),
        (MAY_CHANGE, "may_do = ['hold']\nas = ['anne']", "no user `anne`"),
        (MAY_CHANGE, "may_do = ['hold']\nmax_actions = 0", "at least 1"),
        (MAY_CHANGE, "may_change = ['jobs']\nas = ['ann']", "go with `may_do`"),
        (MAY_CHANGE, "may_change = ['jobs']\nmay_stop = ['bog']", "no job is named `bog`"),
        (GOALS, "goals = []", "needs `goals`"),
        (GOALS, "goals = [{ job = 'evil', end_by = '2h' }]", "no job is named `evil`"),
        (GOALS, "goals = [{ user = 'sy', end_by = '2h' }]", "no user `sy`"),
        (GOALS, "goals = [{ job = 'eval', user = 'bo', end_by = '2h' }]", "matches no job"),
        (GOALS, "goals = [{ job = 'eval' }]", "a goal needs"),
        (GOALS, "goals = [{ job = 'eval', start_by = '5m' }]", "submitted only at 20m"),
        (GOALS, "goals = [{ job = 'eval', end_by = '9h' }]", "solved before anything is changed"),
        ("answer = \"Only test\"", "answer = 'only test'", "must repeat one of"),
        ("\"Neither\"", "'Both'", "are the same"),
        ("title = ", "# ", "needs a `title`"),
    ] {
        lab.write("faulty.toml", replaced(&sound, from, to));
        for command in ["sim faulty.toml", "sim sound.toml --lesson faulty.toml"] {
            let ran = lab.run(command);
            let is_refused = ran.code == 1 && ran.out.is_empty() && ran.err.contains(saying);
            assert!(is_refused && ran.err.contains("faulty.toml, line "), "{to}: {}", ran.err);
        }
    }
}

#[test]
fn may_change_takes_tables_and_settings_that_the_scenario_leaves_unset() {
    let (lab, sound) = (Lab::idle(""), lesson("02-backfill"));
    for path in [
        "jobs",
        "jobs.eval",
        "jobs.eval.no_requeue",
        "jobs.eval.vram",
        "scheduler",
        "scheduler.max_wait",
        "scheduler.placement",
        "limits",
        "limits.per_user",
        "limits.per_user.gpus",
        "nodes.ws1.cpus",
        "nodes.ws1.gpus.0.count",
        "accounts",
        "policy.source",
    ] {
        lab.write("lesson.toml", replaced(&sound, MAY_CHANGE, &format!("may_change = ['{path}']")));
        lab.ok("sim lesson.toml");
    }
}

#[test]
fn a_refused_action_does_not_count_and_every_other_change_is_named() {
    let (lab, start) = (Lab::idle(""), lesson("05-fragmentation"));
    lab.write("lesson.toml", &start);
    let right = action("2h", "pat", "requeue", "tune");
    let extra = "\n[[jobs]]\nname = 'mine'\nuser = 'cy'\nat = '9m'\ngpus = 0\ntime = '1m'\n";
    for (answer, objections) in [
        (start.clone() + &action("2h", "ann", "requeue", "tune") + &right, vec![]),
        (
            start.clone() + &action("2h", "bo", "requeue", "tune"),
            vec!["At 2h, bo requeues tune. The challenge lets only pat act. Take it back."],
        ),
        (
            start.clone() + &right + extra,
            vec!["You added the job mine. The challenge does not allow that. Take it out."],
        ),
        (
            replaced(&start, "time = \"3h\"", "time = \"2h\"") + &right,
            vec![
                "You changed the time limit for job pair. The challenge does not allow that. \
                 Set it back to 3h.",
            ],
        ),
    ] {
        lab.write("answer.toml", &answer);
        let judged = lab.run("sim answer.toml --lesson lesson.toml --json");
        let report: serde_json::Value = serde_json::from_str(&judged.out).unwrap();
        assert_eq!(report["challenge"]["objections"], serde_json::json!(objections));
        assert_eq!(judged.code, i32::from(!objections.is_empty()));
    }
}

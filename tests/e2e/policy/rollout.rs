//! From one script to the next.

use super::*;

const NEEDS_TIME: &str =
    "if job.time_limit == slurm.NO_VAL then slurm.log_user('give --time') return slurm.ERROR end";

#[test]
fn field_case_8_cases_need_no_server_replay_lists_changes_and_a_broken_script_replaces_nothing() {
    let mut lab = Lab::idle(WORKSTATION);
    assert!(
        lab.ok(&format!("policy test {}/examples/policies/require-time", checkout().display()))
            .contains("5 passed, 0 failed")
    );
    lab.start();
    let unlimited = lab.submit("--hold -- true");
    lab.submit("--hold --time 1h -- true");
    lab.write("new.lua", script(NEEDS_TIME, ""));
    let replay = lab.json("policy replay new.lua");
    assert_eq!(
        (&replay["submissions"], replay["differences"].as_array().unwrap().len()),
        (&json!(2), 1)
    );
    assert_eq!(
        (&replay["differences"][0]["job"], &replay["differences"][0]["new"]["text"]),
        (&json!(unlimited), &json!("refused: give --time"))
    );

    let mut lab = under(lab, &script(NEEDS_TIME, ""), "");
    for broken in [
        "function slurm_job_submit(",
        "error('no')",
        "function slurm_job_submit() end",
        "while true do end",
        &script("require('rules')", ""),
    ] {
        lab.write("home/rules.lua", "local = 1");
        lab.write("home/p.lua", broken);
        lab.run("config check").fails(1, "does not load");
        lab.run("config reload").fails(1, "keeps its present configuration");
        lab.run("submit -- true").fails(1, "give --time");
    }
    std::fs::remove_file(lab.path("home/p.lua")).unwrap();
    lab.stop_server();
    lab.start();
    lab.run("submit -- true").fails(1, "give --time");
    assert!(lab.read("server.log").contains("the script that last loaded stays in force"));
}

#[test]
fn replay_sees_submissions_as_they_came_also_from_a_backup_and_with_no_server() {
    let old = "if job.name == 'no' then return slurm.ERROR end\njob.time_limit = 5; job.environment.ROTA_HOME = nil";
    let lab = under(Lab::workstation(), &script(old, ""), "");
    lab.submit("--hold -- true");
    lab.run("submit -J no -- true").fails(1, "refuses the job (ERROR)");
    let mut other = Lab::with(&lab.read("home/rota.toml"));
    other.write("backup", lab.ok("export"));
    other.ok("import backup");
    other.stop_server();
    other.write(
        "new.lua",
        script("job.comment = job.time_limit .. ' ' .. type(job.environment.ROTA_HOME)", ""),
    );
    let differences = &other.json("policy replay new.lua")["differences"];
    let mut old: Vec<_> =
        (0..2).map(|nth| differences[nth]["old"]["verdict"].as_str().unwrap()).collect();
    old.sort();
    assert_eq!(old, ["accepted", "refused"]);
    (0..2).for_each(|nth| {
        assert_eq!(differences[nth]["new"]["changes"]["comment"], "4294967294 string")
    });
}

#[test]
fn a_shadow_only_records_and_a_canary_binds_only_its_people() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.write("home/next.lua", script(NEEDS_TIME, ""));
    let settings =
        "shadow = 'next.lua'\ncanary = { script = 'next.lua', users = 'ann', accounts = 'physics' }
        [accounts.physics]\n[accounts.optics]\nparent = 'physics'\nusers = ['bo']";
    let lab = under(lab, &script("", ""), settings);
    ["ann", "bo"]
        .into_iter()
        .for_each(|user| lab.run_as(user, "submit -- true").fails(1, "give --time"));
    lab.submit_as("gus", "--time 1h -- true");
    let job = lab.submit_as("gus", "-- true");
    let shadows = || {
        lab.list("audit")
            .into_iter()
            .filter(|entry| entry["action"] == "shadow")
            .collect::<Vec<_>>()
    };
    until("the shadow has spoken", || !shadows().is_empty());
    assert_eq!(shadows().len(), 1);
    assert_eq!(
        shadows()[0]["what"],
        format!("job {job} of gus was accepted as it is; the shadow has it refused: give --time")
    );
}

//! Under `--json`, a failure is one JSON object on standard output.

use rota_tests::*;

#[track_caller]
fn fails_as(lab: &Lab, line: &str, status: i32, kind: &str, saying: &str) {
    let Output { code, out, err } = lab.run(line);
    let object: Value = serde_json::from_str(&out).unwrap_or_else(|_| panic!("{line}: {out}{err}"));
    assert_eq!((code, &object["kind"]), (status, &json!(kind)), "{line}: {err}");
    let message = object["error"].as_str().unwrap();
    assert!(message.contains(saying) && !message.contains("Usage:"), "{line}: {message}");
    assert!(err.contains(saying), "{line}: {err}");
}

#[test]
fn a_refusal_has_its_kind() {
    let lab = Lab::workstation();
    fails_as(&lab, "show 99 --json", 1, "unknown_job", "no job 99");
    fails_as(&lab, "why --json 99", 1, "unknown_job", "no job 99");
    fails_as(&lab, "submit --vram 900G --json -- true", 1, "refused", "900G");
    fails_as(&lab, "submit --hold -D . --json missing.sh", 1, "failed", "missing.sh");
    fails_as(&lab, "sim missing.toml --json", 1, "failed", "missing.toml");
    fails_as(&lab, "policy try missing.lua --json -- --gpus 1", 1, "failed", "missing");
}

#[test]
fn every_report_says_that_the_server_is_unreachable() {
    let lab = Lab::idle(WORKSTATION);
    for command in
        ["queue", "history", "show 1", "why 1", "gpus", "nodes", "top", "usage", "audit", "account"]
    {
        fails_as(&lab, &format!("{command} --json"), 1, "unreachable", "no server is running");
    }
    fails_as(&lab, "submit --json -- true", 1, "unreachable", "no server is running");
}

#[test]
fn wrong_usage_is_json_wherever_the_option_stands() {
    let lab = Lab::idle("");
    for (line, saying) in [
        ("show 1_[ --json", "1_["),
        ("queue --bogus --json", "--bogus"),
        ("submit --bogus 3 --json -- true", "--bogus"),
        ("submit --gpus many --json -- true", "many"),
        ("submit --json", "<COMMAND>"),
        ("submit --json -- –gpus", "long dash"),
        ("--json queue", "--json"),
        ("ps --json", "`rota queue`"),
    ] {
        fails_as(&lab, line, 2, "usage", saying);
    }
    assert!(lab.ok("queue --json --help").starts_with("List"));
}

#[test]
fn the_json_option_of_a_jobs_own_command_does_not_count() {
    let lab = Lab::workstation();
    for line in [
        "submit -- missing --json",
        "submit --hold missing.sh --json",
        "submit --gpus=1 missing.sh --json -- x",
        "run --gpus 1 missing --json",
    ] {
        lab.run(line).fails(1, "missing");
    }
    lab.run("exec 99 true --json").fails(1, "99");
    lab.run("submit --gpus many train.sh --json").fails(2, "many");
}

#[test]
fn a_report_of_a_fault_is_the_only_document() {
    let lab = Lab::idle("not toml");
    let Output { code, out, .. } = lab.run("doctor --json");
    assert!(code == 1 && serde_json::from_str::<Value>(&out).unwrap().is_array(), "{out}");
}

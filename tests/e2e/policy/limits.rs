//! Scripts that go wrong.

use super::*;

const RUNAWAYS: [(&str, &str); 8] = [
    ("while true do end", "p.lua:2: it ran"),
    ("while true do pcall(function() while true do end end) end", "p.lua:2: it ran"),
    ("string.find(('a'):rep(40), ('a*'):rep(40) .. 'b')", "p.lua:2: it ran"),
    ("local function f() return 1 + f() end f()", "p.lua:2: "),
    ("local s = 'x' while true do s = s .. s end", "p.lua:2: it "),
    ("coroutine.wrap(function() while true do end end)()", "p.lua"),
    ("table.move({}, 1, 1e15, 2)", "ran for more than 3000ms"),
    (
        "io.popen('sleep 600')",
        "p.lua:2: it ran for more than 3000ms (policy.time), waiting for `sleep 600`",
    ),
];

#[test]
fn a_runaway_is_stopped_in_bounded_memory_and_the_next_job_is_heard() {
    let mut lab = Lab::idle(WORKSTATION);
    // The server's workers inherit this, and an allocation past it would end one without a line.
    lab.server_prefix =
        ["sh", "-c", "ulimit -d 250000; exec \"$@\"", "sh"].map(String::from).into();
    lab.start();
    for (body, saying) in RUNAWAYS {
        let patience = if saying.contains("3000ms") { "time = '3s'" } else { "" };
        lab = under(
            lab,
            &script(&format!("if job.name == 'bad' then {body} end"), ""),
            &format!("allow.run = 'sleep'\n{patience}"),
        );
        lab.run("submit -J bad -- true").fails(1, saying);
        assert!(lab.ok("audit --json").contains(saying), "{body}");
        lab.ok("run -- true");
    }
}

#[test]
fn a_script_has_700_ms_unless_the_rules_say_otherwise() {
    let lab = Lab::workstation();
    lab.write("home/p.lua", script("io.popen('sleep 600')", ""));
    lab.write(
        "home/rota.toml",
        format!("{WORKSTATION}[policy]\nscript = 'p.lua'\nallow.run = 'sleep'"),
    );
    lab.ok("config reload");
    lab.run("submit -- true").fails(1, "ran for more than 700ms");
}

#[test]
fn others_are_answered_while_one_users_script_runs() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let waits = format!(
        "if job.name == 'slow' then os.execute([[cd {}; {}]]) end",
        lab.path("").display(),
        lab.gate("gate")
    );
    let lab = under(lab, &script(&waits, ""), "time = '20s'\nallow.run = '*'");
    let slow =
        lab.command_as("ann", "submit -J slow -- true").stdout(std::process::Stdio::null()).spawn();
    lab.at_gate("gate");
    assert_eq!(lab.run_as("bo", "run -- echo mine").ok(), "mine\n");
    assert!(lab.list("queue").is_empty());
    lab.open("gate");
    assert!(slow.unwrap().wait().unwrap().success());
}

#[test]
fn an_error_gives_its_line_to_admins_alone_and_a_lab_may_accept() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let faulty = script("job.time_limit = 5; local n = job.account:len()", "");
    let lab = under(lab, &faulty, "");
    let refused = lab.run_as("ann", "submit -- true");
    assert!(!refused.err.contains("p.lua") && !lab.run_as("ann", "audit").ok().contains("p.lua"));
    refused.fails(1, "an admin finds the line");
    assert!(
        lab.ok("audit --json")
            .contains("a submission of ann: p.lua:2: attempt to index a nil value")
    );
    let lab = under(lab, &faulty, "on_error = 'accept'");
    assert_eq!(lab.show(lab.submit_as("ann", "-- true"))["time_limit"], Value::Null);
}

#[test]
fn one_call_leaves_nothing_for_the_next() {
    let litter = "slurm.user_msg(tostring(count) .. tostring(('').mine) .. tostring(slurm.ERROR))\ncount, string.mine, slurm.ERROR = 1, 1, 0";
    let lab = under(Lab::workstation(), &script(litter, ""), "");
    (0..2).for_each(|_| assert_eq!(lab.run("submit --hold -- true").err, "rota: nilnil-1\n"));
}

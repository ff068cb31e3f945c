//! `rota policy try` and `test`.

use super::*;

#[test]
fn the_examples_pass_and_reach_every_line() {
    let report =
        Lab::idle("").json(&format!("policy test {}/examples/policies", checkout().display()));
    assert_eq!(report["files"].as_array().unwrap().len(), 5);
    assert!(
        report["coverage"].as_array().unwrap().iter().all(|file| file["unreached"] == json!([])),
        "{report}"
    );
}

#[test]
fn try_shows_the_verdict_the_messages_and_each_change() {
    let lab = Lab::idle("");
    lab.write(
        "p.lua",
        script(
            "slurm.log_user('hello %s', job.user_name)\njob.time_limit = job.time_limit // 2",
            "do return 2002 end",
        ),
    );
    let shown = "accepted\n  message  hello ann\n  change   time_limit: 120 -> 60  (p.lua:3)\n";
    for options in ["--time 2h", "sbatch -t 120", "--ntasks 2 -t 2:00:00"] {
        assert_eq!(lab.ok(&format!("policy try p.lua --user ann -- {options}")), shown);
    }
    let refused = lab.run("policy try p.lua --update=--time=1h -- --gpus 1");
    assert_eq!((refused.code, &*refused.out), (1, "refused (ESLURM_ACCESS_DENIED)\n"));
    lab.run("policy try p.lua -- --no-such").fails(2, "--no-such");
    lab.run("policy try none.lua").fails(1, "cannot read none.lua");
}

#[test]
fn failures_show_their_differences_the_unreached_lines_and_junit() {
    let lab = Lab::idle("");
    let body = "if io.popen('id'):read('l') == 'student' then\njob.time_limit = 60\nelse\njob.qos = io.open('/etc/qos'):read('a')\nend";
    lab.write("job_submit.lua", script(body, ""));
    lab.write("cases.toml", "[[cases]]\nname = 'a <b>'\ncommands.id = 'student'\nexpect.fields = { time_limit = 30, qos = 'nil' }");
    lab.write("test_more.lua", "local lu = require('luaunit')\nfunction testGood() rota.commands.id = 'student'; lu.assertTrue(rota.submit{}.accepted) end\n\
        function testBad() lu.assertEquals({ 1 }, { 2 }) end\nfunction testEndless() while true do end end");
    let report = lab.run("policy test --junit out.xml");
    assert_eq!(report.code, 1);
    for line in [
        "expected time_limit = 30, but got 60",
        "test_more.lua:3: expected {2}, but got {1}",
        "it ran ",
        "5  job.qos =",
        "1 passed, 3 failed",
    ] {
        assert!(report.out.contains(line), "no `{line}` in {}", report.out);
    }
    assert!(
        lab.read("out.xml").contains(r#"<testsuites tests="4" failures="3">"#)
            && lab.read("out.xml").contains("a &lt;b&gt;")
    );
    lab.write("cases.toml", "[[cases]]\nname = 'x'\nexpect.verdikt = 'refused'");
    let broken = lab.run("policy test cases.toml");
    assert!(
        broken.code == 1 && broken.out.contains("line 3: unknown key `verdikt`"),
        "{}",
        broken.out
    );
    lab.write(
        "cases.toml",
        "[[ cases ]]\nname = 'x'\ncommands.id = 'student'\nexpect.fields.time_limt = 'nil'",
    );
    assert!(lab.run("policy test").out.contains("there is no field `time_limt`"));
}

#[test]
fn a_cases_answers_hold_while_the_policy_loads() {
    let lab = Lab::idle("");
    let loading = "local most = tonumber(assert(io.open('/etc/site/most')):read('a'))\n";
    lab.write("job_submit.lua", loading.to_owned() + &script("job.time_limit = most", ""));
    let case = |name: &str, file: &str, expect: &str| {
        format!("[[cases]]\nname = '{name}'\nfiles.'/etc/site/most' = {file}\nexpect.{expect}\n")
    };
    let missing = case("missing", "false", "verdict = 'error'");
    let others = case("an hour", "'60'", "fields.time_limit = 60")
        + &case("two", "'120'", "fields.time_limit = 120");
    lab.write("cases.toml", missing.clone() + &others);
    let report = lab.json("policy test");
    assert_eq!((&report["passed"], &report["failed"]), (&json!(3), &json!(0)), "{report}");
    lab.write("cases.toml", missing);
    assert!(lab.run("policy test").out.contains("does not load"));
}

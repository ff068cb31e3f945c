//! Budgets on a live server, and the reports of what is left.

use std::process::Command;

use rota_tests::*;

use crate::slurm::sh;

/// Less than the second for which [`spend`] holds two cards.
const TINY: &str = "0.0005";

fn optics(more: &str) -> String {
    let user = Output::of(Command::new("id").arg("-un")).ok();
    format!("{WORKSTATION}\n[accounts.optics]\nusers = '{}'\n{more}\n", user.trim())
}

fn spend(lab: &Lab) {
    lab.await_state(lab.gated("--gpus 2 --time 1s", "gate"), "timeout");
}

fn date(zone: &str, when: &str, format: &str) -> String {
    Output::of(Command::new("date").env("TZ", zone).args(["-d", when, format])).ok().trim().into()
}

#[test]
fn a_new_budget_counts_earlier_use_which_outlives_history_a_restart_and_a_backup() {
    let mut lab = Lab::with(&optics("[retention]\nhistory = '0s'"));
    lab.gated("--gpus 2 --time 1s", "gate");
    until("it is forgotten", || lab.list("queue").is_empty() && lab.list("history").is_empty());
    lab.ok(&format!("account limit optics total.gpu_hours={TINY}"));
    let job = lab.submit("--gpus 1 -- true");
    let why = lab.json(&format!("why {job}"));
    assert_eq!([&why["reason"], &why["limit"]["resource"]], ["limit", "gpu_hours"]);
    assert_eq!(why["estimated_start"], why["limit"]["renews"]);
    lab.ok("run -- true");

    let budgets = lab.list("usage --budgets");
    assert_eq!([&budgets[0]["used"], &budgets[0]["left"]], [&why["limit"]["used"], &json!(0)]);
    lab.kill_server();
    lab.start();
    assert_eq!(lab.list("usage --budgets"), budgets);
    let mut other = Lab::idle(&lab.read("home/rota.toml"));
    other.write("backup", lab.ok("export"));
    other.ok("import backup");
    other.start();
    assert_eq!(other.list("usage --budgets")[0]["used"], budgets[0]["used"]);

    lab.write("home/rota.toml", format!("cluster.period = 'week'\n{}", lab.read("home/rota.toml")));
    lab.ok("config reload");
    assert!(lab.ok(&format!("why {job}")).contains("This week's budget is spent"));
    lab.ok("account limit optics total.gpu_hours=2.5");
    lab.ok(&format!("wait {job}"));
    let accounts = lab.list("account");
    assert!(accounts.iter().any(|one| one["limits"]["total.gpu_hours"] == 2.5), "{accounts:?}");
    assert!(lab.ok("account").contains("total.gpu_hours=2.5"));
}

#[test]
fn a_month_ends_at_the_labs_own_midnight() {
    const ZONE: &str = "NZST-12NZDT,M9.5.0,M4.1.0/3";
    let mut lab = Lab::idle(&optics(&format!("limits.per_user.gpu_hours = {TINY}")));
    lab.server_env.push(("TZ", ZONE.into()));
    lab.start();
    spend(&lab);
    let why = lab.json(&format!("why {}", lab.submit("--gpus 1 -- true")));
    let day = date("UTC", &format!("{} + 1 month", date(ZONE, "now", "+%Y-%m-01")), "+%F");
    assert_eq!(why["limit"]["renews"].to_string(), date(ZONE, &day, "+%s"));
    assert!(why["text"].as_str().unwrap().contains(&day), "{why}");
}

#[test]
fn a_submission_is_told_of_a_spent_budget_and_the_day_that_it_renews() {
    let lab = Lab::with(&optics("[partitions.lab]\ndefault = true\n[partitions.other]"));
    lab.run("account limit optics gpu_hours=0.01").fails(1, "write total.gpu_hours=0.01");
    let budget = format!("default = true\nlimits.total.gpu_hours = {TINY}");
    lab.write("home/rota.toml", lab.read("home/rota.toml").replace("default = true", &budget));
    lab.ok("config reload");
    let is_told = |options: &str| {
        let output = lab.run(&format!("submit --hold {options} -- true"));
        assert_eq!(output.code, 0, "{}", output.err);
        output.err.contains("budget")
    };
    assert!(!is_told("--gpus 1"));
    spend(&lab);
    assert!(!is_told("--gpus 0") && !is_told("--gpus 1 --partition lab,other"));
    let renews = format!("@{}", lab.list("usage --budgets")[0]["renews"]);
    let day =
        Output::of(Command::new("date").env("LC_ALL", "C").args(["-d", &renews, "+%A %F"])).ok();
    for output in [lab.run("submit --gpus 1 -- true"), sh(&lab, "sbatch --gpus 1 --wrap true")] {
        for words in ["this month's budget is spent: partition lab", &format!("renews on {day}")] {
            assert!(output.code == 0 && output.err.contains(words), "{}", output.err);
        }
    }
}

#[test]
fn usage_goes_by_month_and_shows_what_is_left() {
    let lab = Lab::with(&optics("limits = { total.gpu_hours = 500, per_user.gpu_hours = 100 }"));
    spend(&lab);
    let (rows, plain) = (lab.list("usage --by month"), lab.list("usage"));
    let month = Output::of(Command::new("date").arg("+%Y-%m")).ok();
    assert_eq!((rows.len(), &rows[0]["month"]), (1, &json!(month.trim())));
    assert_eq!(rows[0]["gpu_hours"], plain[0]["gpu_hours"]);
    assert!(lab.list("usage --by week,account")[0]["user"].is_null());
    assert!(lab.ok("usage --by month --csv").starts_with("month,account,user,"));
    lab.run("usage --by year").fails(2, "month or week");

    let shown = lab.ok("usage");
    for words in ["LEFT", "all together", "499.99", "99.99", "each other user"] {
        assert!(shown.contains(words), "{shown}");
    }
    assert_eq!(lab.list("usage --budgets -A default"), [Value::Null; 0]);
}

#[test]
fn the_history_is_replayed_under_a_proposed_budget() {
    let lab = Lab::with(&optics(""));
    spend(&lab);
    lab.ok("run --gpus 1 -- true");
    let report = lab.json(&format!("sim --history --set limits.total.gpu_hours={TINY}"));
    lab.ok("account limit optics total.gpu_hours=1");
    let renews = lab.list("usage --budgets")[0]["renews"].as_u64().unwrap();
    let waited = report["jobs"][1]["runs"][0]["start"].as_u64().unwrap();
    let start = lab.show(1)["submit"].as_u64().unwrap() + waited;
    assert!(start.abs_diff(renews) <= 1, "{start} is not {renews}");
}

#[test]
fn slurms_gpu_minutes_are_a_budget() {
    let lab = Lab::with(&optics(""));
    sh(&lab, "sacctmgr -i modify account optics set GrpTRESMins=gres/gpu=100").ok();
    assert!(lab.read("home/rota.toml").contains("limits.total = { gpu_hours = 1.6667 }"));
    let shown = || sh(&lab, "sacctmgr -nP show assoc format=Account,GrpTRESMins,GrpTRES").ok();
    assert!(shown().contains("optics|gres/gpu=100|\n"), "{}", shown());
    assert!(sh(&lab, "sshare -nP -o Account,GrpTRESMins").ok().contains("optics|gres/gpu=100\n"));
    sh(&lab, "sacctmgr -i modify account optics set GrpTRESMins=cpu=5")
        .fails(1, "GPU minutes only");

    lab.ok(&format!("account limit optics total.gpu_hours={TINY}"));
    spend(&lab);
    let job = lab.submit("--gpus 1 -- true");
    assert_eq!(sh(&lab, "squeue -h -o %r").ok(), "AssocGrpGRESMinutes\n");
    sh(&lab, "sacctmgr -i modify account optics set GrpTRESMins=gres/gpu=-1").ok();
    lab.ok(&format!("wait {job}"));
}

#[test]
fn the_recipe_for_a_monthly_budget_holds_a_group_and_nobody_else() {
    let page = std::fs::read_to_string(checkout().join("docs/recipes.md")).unwrap();
    let (_, section) = page.split_once("## A monthly budget").unwrap();
    let recipe = section.split("```").nth(1).unwrap().trim_start_matches("toml");
    let Some(lab) = Lab::shared(&format!("{WORKSTATION}\n{recipe}")) else { return };
    let allowed = |row: &Value| json!([row["user"], row["max"], row["period"]]);
    assert_eq!(
        lab.list("usage --budgets").iter().map(allowed).collect::<Value>(),
        json!([[null, 500, "month"], ["bo", 300, "month"], [null, 200, "month"]])
    );

    lab.ok(&format!("account limit optics total.gpu_hours={TINY}"));
    let running = lab.submit_as("ann", &format!("--gpus 2 :: {}", lab.gate("gate")));
    until("the budget is spent", || {
        let total = &lab.list("usage --budgets")[0];
        total["used"].as_f64() > total["max"].as_f64()
    });
    let waiting = lab.submit_as("bo", "--gpus 4 -- true");
    assert!(lab.run_as("bo", &format!("why {waiting}")).ok().contains("It renews on"));
    lab.run_as("gus", "run --gpus 2 -- true").ok();
    assert_eq!(lab.show(running)["state"], "running");
    lab.open("gate");
    lab.ok("account limit optics total.gpu_hours=600");
    lab.ok(&format!("wait {running} {waiting}"));
}

//! What `[retention]` erases, and what outlives it.

use rota_tests::*;

use crate::patience::ended;

fn rules(retention: &str) -> String {
    format!("{WORKSTATION}\n[retention]\n{retention}\n")
}

#[test]
fn a_retention_that_could_mean_months_is_refused() {
    let check = |retention: &str| Lab::idle(&rules(retention)).run("config check home/rota.toml");
    for key in ["history", "output", "environment"] {
        for value in ["'1m'", "'6m'", "'30'", "30"] {
            let Output { code, err, .. } = check(&format!("{key} = {value}"));
            assert_eq!(code, 1, "{key} = {value} is accepted");
            assert!(err.contains("30d") || err.contains("min"), "{err}");
        }
        for value in ["'30d'", "'1min'", "'forever'"] {
            check(&format!("{key} = {value}")).ok();
        }
    }
}

#[test]
fn a_refused_retention_erases_nothing() {
    let lab = Lab::workstation();
    lab.ok("run -- echo kept");
    lab.write("home/rota.toml", rules("history = '1m'\noutput = '0s'"));
    lab.run("config reload").fails(1, "keeps its present configuration");
    lab.ok("run -- true");
    assert_eq!((lab.list("history").len(), &*lab.ok("logs 1")), (2, "kept\n"));
}

/// Each row's account and user, and its counts with hours as whole seconds.
fn usage(lab: &Lab, options: &str) -> Vec<Value> {
    let brief = |row: &Value| {
        let seconds = |key: &str| (row[key].as_f64().unwrap() * 3600.0).round();
        json!([
            row["account"],
            row["user"],
            row["jobs"],
            seconds("gpu_hours"),
            seconds("cpu_hours")
        ])
    };
    lab.list(&format!("usage {options}")).iter().map(brief).collect()
}

#[test]
fn usage_outlives_history_a_restart_and_a_backup() {
    let user = Output::of(std::process::Command::new("id").arg("-un")).ok();
    let accounts = format!("[accounts]\noptics.users = '{0}'\nspeech.users = '{0}'", user.trim());
    let mut lab = Lab::with(&rules(&accounts));
    for options in ["-A optics --gpus 1 --array 1-2", "-A speech --gpus 2 --cpus 4"] {
        lab.gated(&format!("{options} --time 1s"), "gate");
    }
    until("all have ended", || lab.list("queue").is_empty());
    let reports = |lab: &Lab| ["", "--by user", "-A speech"].map(|options| usage(lab, options));
    let before = reports(&lab);
    assert!(before[0].len() == 2 && before[0][0][3].as_f64() > Some(0.0), "{before:?}");

    let forgetful = rules(&format!("history = '0s'\n{accounts}"));
    lab.write("home/rota.toml", &forgetful);
    lab.ok("config reload");
    until("the history is empty", || lab.list("history").is_empty());
    assert_eq!(reports(&lab), before);
    lab.kill_server();
    lab.start();
    assert_eq!(reports(&lab), before);

    let mut other = Lab::idle(&forgetful);
    other.write("backup", lab.ok("export"));
    other.ok("import backup");
    other.start();
    assert_eq!(reports(&other), before);
}

fn backup_holds(lab: &Lab, secret: &str) -> bool {
    lab.ok("export").contains(json!(secret.as_bytes()).to_string().trim_matches(['[', ']']))
}

/// The server keeps house after each reload.
fn await_erasure(lab: &Lab, secret: &str) {
    until(&format!("{secret} is erased"), || {
        lab.ok("config reload");
        !backup_holds(lab, secret)
    });
}

#[test]
fn an_ended_jobs_environment_is_erased_and_its_record_and_output_stay() {
    let lab = Lab::workstation();
    Output::of(lab.command("run -- echo result").env("SECRET", "hunter2")).ok();
    assert!(backup_holds(&lab, "hunter2"));
    lab.write("home/rota.toml", rules("environment = '1s'"));
    await_erasure(&lab, "hunter2");
    assert_eq!((lab.list("history").len(), &*lab.ok("logs 1")), (1, "result\n"));
    lab.run("requeue 1").fails(1, "environment");
    assert_eq!(lab.show(1)["state"], "completed");

    let mut other = Lab::idle(WORKSTATION);
    other.write("backup", lab.ok("export"));
    other.ok("import backup");
    other.start();
    other.run("requeue 1").fails(1, "environment");
}

#[test]
fn a_waiting_job_keeps_the_environment_that_it_shares_with_ended_ones() {
    let lab = Lab::workstation();
    let submit = |options: &str, secret: &str| {
        let mut command = lab.command(&format!("submit {options} :: echo $SECRET >> seen"));
        Output::of(command.env("SECRET", secret)).ok().trim().parse::<u64>().unwrap()
    };
    let (alike, held) = (submit("", "common"), submit("--hold", "common"));
    let array = submit("--hold --array 1-2", "of-tasks");
    lab.ok(&format!("release {array}_1"));
    lab.ok(&format!("wait {alike} {array}_1"));
    // This one ends last, so the others are old enough when it is.
    ended(&lab, submit("", "hunter2"));
    lab.write("home/rota.toml", rules("environment = '1s'"));
    await_erasure(&lab, "hunter2");

    for (job, secret) in [(held.to_string(), "common"), (format!("{array}_2"), "of-tasks")] {
        lab.write("seen", "");
        lab.ok(&format!("release {job}"));
        lab.ok(&format!("wait {job}"));
        assert_eq!(lab.read("seen").trim(), secret);
    }
    await_erasure(&lab, "of-tasks");
}

use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;

use rota_tests::people::{RENDER_GID, uid};
use rota_tests::*;

const ACCOUNTS: &str = r#"
# The department
[accounts.physics]
coordinators = ["cora"]
limits.total = { gpus = 3 } # agreed in May

[accounts.speech]
users = ["gus"]
"#;

#[test]
fn field_case_12_a_job_is_its_submitters_and_closed_to_others() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.write("ann/job.sh", format!("echo $0 > script; id -G > groups; {}", lab.gate("gate")));
    Output::of(lab.command_as("ann", "submit job.sh").env("USER", "bo").env("SECRET", "hunter2"))
        .ok();
    let pid = lab.at_gate("ann/gate");
    assert_eq!(
        (&lab.show(1)["user"], lab.read("ann/groups")),
        (&json!("ann"), format!("{} {RENDER_GID}\n", uid("ann")))
    );

    for line in [
        "cancel 1",
        "hold 1",
        "requeue 1",
        "signal TERM 1",
        "update 1 --name mine",
        "logs 1",
        "exec 1 -- env",
        "cancel --user ann",
    ] {
        Output::of(lab.command_as("bo", line).env("USER", "ann").env("LOGNAME", "ann"))
            .fails(1, "its owner (ann)");
    }
    lab.run_as("bo", "stop").fails(1, "an admin (root) can");
    assert!(!lab.run_as("bo", "show 1 --json").ok().contains("chdir\": \""));
    for secret in
        [lab.await_line("ann/script"), format!("/proc/{pid}/environ"), "home/state/db/db".into()]
    {
        Output::of(lab.command_of("cat", &secret).uid(uid("bo")).gid(uid("bo")))
            .fails(1, "Permission denied");
    }
    assert_eq!(lab.run_as("ann", "exec 1 :: echo $SECRET > /dev/stdout").ok(), "hunter2\n");
    lab.run_as("ann", "update 1 --time 1h").ok();
    lab.run_as("ann", "update 1 --time 2h").fails(1, "an admin");
}

#[test]
fn field_case_35_output_is_written_with_the_users_rights_alone() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.run_as("ann", "run --output logs/out -- echo hello").ok();
    assert_eq!(
        ["ann/logs", "ann/logs/out"].map(|name| lab.path(name).metadata().unwrap().uid()),
        [uid("ann"); 2]
    );

    let job = lab.submit_as("ann", "--hold --output trap -- echo overwritten");
    lab.write("roots-file", "intact");
    symlink(lab.path("roots-file"), lab.path("ann/trap")).unwrap();
    lab.run_as("ann", &format!("release {job}")).ok();
    lab.run(&format!("wait {job}")).fails(1, "Permission denied");
    assert_eq!(lab.read("roots-file"), "intact");
}

#[test]
fn a_users_own_server_serves_nobody_else() {
    let Some(lab) = Lab::shared("") else { return };
    let in_anns = |user: &str, line: &str| {
        let mut command = lab.command_as(user, line);
        command.env("ROTA_HOME", lab.path("ann/home"));
        command
    };
    let mut server = in_anns("ann", "serve").stderr(std::process::Stdio::null()).spawn().unwrap();
    until("it answers", || Output::of(&mut in_anns("ann", "run -- true")).code == 0);
    let refused = Output::of(lab.command("queue").env("ROTA_HOME", lab.path("ann/home")));
    Output::of(&mut in_anns("ann", "stop")).ok();
    server.wait().unwrap();
    refused.fails(1, "serves only");
}

#[test]
fn a_coordinator_manages_what_is_below_their_account() {
    let Some(mut lab) = Lab::shared(&format!("{WORKSTATION}{ACCOUNTS}")) else { return };
    for line in [
        "add optics --parent physics",
        "add-user physics gus",
        "add-user optics ann",
        "limit optics per_user.gpus=1",
        "add-coordinator optics ann",
    ] {
        lab.run_as("cora", &format!("account {line}")).ok();
    }
    let file = lab.read("home/rota.toml");
    for (user, line, saying) in [
        ("cora", "limit physics total.gpus=9", "an admin (root) can"),
        ("ann", "limit optics per_user.gpus=none", "a coordinator of physics (cora) or an admin"),
        ("cora", "shares physics 9", "an admin"),
        ("cora", "add rogue", "an admin"),
        ("cora", "add-user speech cora", "an admin"),
        ("cora", "limit optics per_user.gpu=1", "the nearest is `gpus`"),
        ("cora", "add-user optic bo", "the nearest is `optics`"),
    ] {
        lab.run_as(user, &format!("account {line}")).fails(1, saying);
    }
    assert!(
        lab.read("home/rota.toml") == file
            && file.contains("# The department")
            && file.contains("# agreed in May"),
        "{file}"
    );

    lab.kill_server();
    lab.start();
    let account_of = |user| lab.show(lab.submit_as(user, "-- true"))["account"].clone();
    assert_eq!([account_of("gus"), account_of("ann")], ["speech", "default"]);
    lab.run_as("ann", "submit -A optics --gpus 2 -- true")
        .fails(1, "account optics allows each user 1 GPU");
    let job = lab.submit_as("ann", "-A optics --hold -- true");
    lab.run_as("cora", "account remove optics").fails(1, &format!("while it has jobs: {job}"));
    assert_eq!(lab.list("audit").len(), 5);

    lab.run_as("cora", "account set-default physics gus").fails(1, "an admin");
    lab.ok("account set-default physics gus");
    assert_eq!(account_of("gus"), "physics");
    lab.run_as("cora", "account remove-user optics ann").ok();
    assert!(!lab.read("home/rota.toml").contains("[users.ann]"));

    lab.write("home/rota.toml", file + "# edited by hand\n");
    lab.run_as("cora", "account add-user optics bo").fails(1, "config reload");
}

#[test]
fn new_rules_kill_nothing_and_take_nothing_from_under_a_job() {
    let rules = |more: &str| format!("{WORKSTATION}\n{more}");
    let lab = Lab::workstation();
    let (running, held) = (lab.gated("--gpus 3", "gate"), lab.submit("--gpus 1 --hold -- true"));
    lab.write("home/rota.toml", rules("[partitions.gpu]\nlimits.total.gpus = 1"));
    lab.ok("config reload");
    let named = lab.submit("--partition gpu --hold -- true");
    lab.ok(&format!("release {held}"));
    assert_eq!([&lab.show(running)["state"], &lab.show(held)["reason"]], ["running", "limit"]);
    let logged = lab.list("audit")[0]["what"].to_string();
    assert!(logged.contains("`[partitions.gpu] limits.total.gpus = 1`"), "{logged}");
    lab.write("home/rota.toml", rules("[partitions.gpu]\nlimits.total.gpus = 0"));
    assert!(lab.run("config reload").err.contains(&format!("job {held} can never start")));
    assert!(lab.ok(&format!("why {held}")).contains("can never start"));
    lab.write("home/rota.toml", rules("[partitions.gpu]"));
    lab.ok("config reload");
    lab.write("home/rota.toml", rules(""));
    lab.run("config reload")
        .fails(1, &format!("partition gpu cannot be removed while it has jobs: {named}"));
    lab.write("home/rota.toml", rules("[partitions.gpu]\nnodes = ['ws9']"));
    lab.run("config reload").fails(1, "there is no node `ws9`");
    lab.open("gate");
    lab.ok(&format!("wait {running} {held}"));
}

//! Unix groups, people who leave, and nodes that are renamed or removed.

use std::fs;
use std::os::unix::process::CommandExt;

use rota_tests::cluster::{Cluster, STUDENT, own_loopback};
use rota_tests::*;

const OPTICS: u32 = 61_200;
const STAFF: u32 = 61_201;

const RULES: &str = r#"
[accounts.optics]
users = ["@optics"]

[cluster]
admins = ["@lab staff"]
"#;

/// ann is in optics, and cora on the staff. The server is started again once the groups exist.
fn lab_with_groups(through_directory: bool) -> Option<Lab> {
    let mut lab = Lab::shared(WORKSTATION)?;
    lab.stop_server();
    lab.set_group("optics", OPTICS, &["ann"]);
    lab.set_group("lab staff", STAFF, &["cora"]);
    lab.write("home/rota.toml", format!("{WORKSTATION}{RULES}"));
    if through_directory {
        let shim = lab.compile("directory.c", "directory.so", &[]);
        lab.server_env = vec![("LD_PRELOAD", shim.into()), ("FAKE_DIRECTORY", lab.path("").into())];
    }
    lab.start();
    Some(lab)
}

fn line_of(lab: &Lab, text: &str) -> String {
    let at = lab.read("home/rota.toml").lines().position(|line| line.contains(text)).unwrap();
    format!("rota.toml, line {}", at + 1)
}

fn account_of_a_job_by(lab: &Lab, user: &str) -> Value {
    lab.show(lab.submit_as(user, "--hold -- true"))["account"].clone()
}

#[test]
fn joining_and_leaving_a_group_count_at_once_even_if_it_lists_nobody() {
    for through_directory in [false, true] {
        let Some(lab) = lab_with_groups(through_directory) else { return };
        assert_eq!(account_of_a_job_by(&lab, "ann"), "optics");
        lab.run_as("bo", "submit --account optics -- true").fails(1, "not in account optics");
        lab.set_group("optics", OPTICS, &["ann", "bo"]);
        assert_eq!(account_of_a_job_by(&lab, "bo"), "optics");
        lab.set_primary_group("gus", OPTICS);
        assert_eq!(account_of_a_job_by(&lab, "gus"), "optics");
        lab.run("account remove-user optics bo").fails(1, "has bo through @optics");

        lab.run_as("cora", "cancel 1").ok();
        lab.set_group("lab staff", STAFF, &[]);
        lab.run_as("cora", "cancel 2").fails(1, "an admin (root, @lab staff)");
    }
}

#[test]
fn a_leavers_jobs_keep_their_account_and_new_ones_do_not_get_it() {
    let Some(lab) = lab_with_groups(false) else { return };
    let running = lab.submit_as("ann", &format!("--gpus 4 :: {}", lab.gate("gate")));
    let waiting = lab.submit_as("ann", "--gpus 4 -- true");
    lab.at_gate("ann/gate");
    lab.set_group("optics", OPTICS, &[]);
    until("the server sees that ann has left, with no command of hers", || {
        lab.list("account").iter().any(|account| account["users"] == json!(["@optics"]))
    });
    assert_eq!(account_of_a_job_by(&lab, "ann"), "default");
    lab.open("gate");
    for job in [running, waiting] {
        assert_eq!(lab.await_state(job, "completed")["account"], "optics");
    }
    lab.run_as("ann", &format!("requeue {waiting}")).fails(1, "not in account optics");
}

#[test]
fn a_directory_that_hangs_or_is_down_takes_no_rights_even_over_a_restart() {
    for fault in ["slow", "down"] {
        let Some(mut lab) = lab_with_groups(true) else { return };
        let job = lab.submit_as("ann", "--hold -- true");
        lab.run_as("cora", "queue").ok();
        lab.write(fault, "");
        for _ in 0..2 {
            assert_eq!(account_of_a_job_by(&lab, "ann"), "optics");
            lab.run_as("cora", "account shares optics 2").ok();
            lab.run_as("cora", "config reload").ok();
            lab.kill_server();
            lab.start();
        }
        lab.run_as("ann", &format!("release {job}")).ok();
        if fault == "down" {
            until("the job waits for its user", || {
                lab.ok(&format!("why {job}")).contains("not know ann")
            });
        }
        fs::remove_file(lab.path(fault)).unwrap();
        assert_eq!(lab.await_state(job, "completed")["user"], "ann");
        lab.set_group("optics", OPTICS, &[]);
        until("ann has left", || account_of_a_job_by(&lab, "ann") == "default");
    }
}

#[test]
fn an_unknown_group_is_refused_with_its_line_but_a_server_starts_with_one() {
    let Some(mut lab) = lab_with_groups(false) else { return };
    let (rules, line) = (lab.read("home/rota.toml"), line_of(&lab, "@optics"));
    let saying = format!("{line}: there is no group `optcs`");
    lab.run_with_users("config check").ok();
    lab.run("account add-user optics @optcs").fails(1, &saying);
    assert_eq!(lab.read("home/rota.toml"), rules);
    lab.write("home/rota.toml", rules.replace("@optics", "@optcs"));
    lab.run_with_users("config check").fails(1, &saying);
    lab.run("config reload").fails(1, &saying);
    lab.stop_server();
    lab.start();
    lab.set_group("optcs", 61_202, &["bo"]);
    assert_eq!(account_of_a_job_by(&lab, "bo"), "optics");
    lab.set_group("guests", 61_203, &["gus"]);
    lab.ok("account add-user optics @guests");
    assert_eq!(account_of_a_job_by(&lab, "gus"), "optics");
}

#[test]
fn a_coordinator_who_adds_a_group_moves_nobody_out_of_their_default_account() {
    let Some(lab) = lab_with_groups(false) else { return };
    lab.ok("account add-coordinator optics ann");
    lab.set_group("guests", 61_203, &["gus"]);
    lab.run_as("ann", "account add-user optics @guests").ok();
    assert_eq!(account_of_a_job_by(&lab, "gus"), "default");
    lab.submit_as("gus", "--account optics -- true");
}

#[test]
fn history_is_replayed_with_the_groups_that_the_server_knows() {
    let Some(lab) = lab_with_groups(true) else { return };
    lab.run_as("ann", "run --gpus 1 -- true").ok();
    let replay = lab.run_as("bo", "sim --history --json");
    assert!(!replay.err.contains("get the default"), "{}", replay.err);
    assert!(replay.ok().contains("optics"));
    lab.write(
        "p.lua",
        "function slurm_job_submit() return 0 end\nfunction slurm_job_modify() return 0 end",
    );
    lab.ok("policy replay p.lua");
    let tried = lab.run_with_users("policy try p.lua --user ann --json").ok();
    assert!(tried.contains("optics"), "{tried}");
}

#[test]
fn a_node_speaks_for_a_group() {
    if !has_root() {
        return;
    }
    let mut lab = Cluster::idle(2, &format!("{}:7682", own_loopback()), "");
    lab.write("group", format!("class:x:{OPTICS}:\n"));
    lab.server_prefix =
        ["unshare", "--mount", "sh", "-c", "mount --bind group /etc/group && exec \"$@\"", "sh"]
            .map(String::from)
            .into();
    lab.start();
    lab.run("invite ws2 --speaks-for @clas").fails(1, "there is no group `clas`");
    lab.run("invite ws1 --speaks-for @class").fails(1, "there is a node ws1 already");
    assert!(!lab.read("home/rota.toml").contains("speaks_for"));
    let token = lab.token("ws2 --speaks-for @class");
    let rows: Vec<Value> = lab.list("audit").iter().map(|row| row["what"].clone()).collect();
    assert_eq!(rows, ["node ws2, which speaks for @class"]);
    lab.start_node("ws2", &format!("--join {token}"));
    lab.await_node("ws2", "up");
    let elsewhere = "submit --hold --nodelist ws1 -- true";
    lab.run_on("ws2", elsewhere).fails(1, "speaks_for");
    lab.set_group("class", OPTICS, &[&STUDENT.to_string()]);
    lab.run_on("ws2", elsewhere).ok();
    lab.set_group("class", OPTICS, &[]);
    lab.run_on("ws2", elsewhere).fails(1, "speaks_for");
}

fn backup(lab: &Lab) -> String {
    lab.ok("export backup");
    lab.read("backup")
}

fn backup_has(lab: &Lab, secret: &str) -> bool {
    let as_numbers = json!(secret.as_bytes()).to_string();
    let text = backup(lab);
    text.contains(secret) || text.contains(as_numbers.trim_matches(['[', ']']))
}

#[test]
fn a_removed_user_loses_jobs_secrets_and_rights_and_keeps_their_record() {
    let Some(mut lab) = lab_with_groups(false) else { return };
    lab.ok("account add-user optics cora");
    lab.write("cora/job.sh", format!("# in-her-script\n{}", lab.gate("gate")));
    let submit = |user: &str, line: &str| {
        let mut command = lab.command_as(user, line);
        Output::of(command.env("TOKEN", format!("token-of-{user}"))).ok()
    };
    submit("cora", "run --gpus 1 -- true");
    submit("cora", "submit --gpus 4 job.sh");
    submit("cora", "submit --gpus 4 --array 0-2 --snapshot job.sh");
    submit("bo", "submit --hold -- true");
    let process = lab.at_gate("cora/gate");
    let snapshots = || fs::read_dir(lab.path("home/state/snapshots")).unwrap().count();
    assert!(
        backup_has(&lab, "token-of-cora") && backup_has(&lab, "in-her-script") && snapshots() == 1
    );

    lab.run_as("bo", "user remove cora --yes").fails(1, "an admin");
    lab.run_as("cora", "user remove cora --yes").fails(1, "yourself");
    lab.run_as("cora", "user remove root --yes").fails(1, "cannot be removed");
    let asked = lab.run("user remove cora");
    assert!(asked.code == 1 && asked.err.contains("--yes"), "{}", asked.err);
    assert!(
        asked.out.contains("1 running job") && asked.out.contains("3 waiting jobs"),
        "{}",
        asked.out
    );
    assert_eq!(lab.show(2)["state"], "running");

    let rows = lab.list("audit").len();
    let removed = lab.run("user remove cora --yes");
    assert!(
        removed.err.contains(&format!("{} still names cora", line_of(&lab, "cora"))),
        "{}",
        removed.err
    );
    assert!(removed.err.contains("@lab staff"), "{}", removed.err);
    lab.await_state(2, "cancelled");
    until("her secrets are gone", || {
        !backup_has(&lab, "token-of-cora") && !backup_has(&lab, "in-her-script")
    });
    assert!(!is_alive(process) && snapshots() == 0 && backup_has(&lab, "token-of-bo"));
    assert_eq!(lab.list("audit").len(), rows + 1);
    assert!(
        lab.ok("usage").contains("cora") && lab.ok("history --user cora").contains("completed")
    );

    lab.stop_server();
    fs::remove_dir_all(lab.path("home/state")).unwrap();
    lab.ok("import backup");
    lab.start();
    for line in ["submit -- true", "run -- true", "cancel 7", "stop"] {
        lab.run_as("cora", line).fails(1, "cora has been removed from this lab");
    }
    let mut sbatch = lab.command_as("cora", "--wrap true");
    Output::of(sbatch.arg0("sbatch")).fails(1, "cora has been removed from this lab");
    lab.run_as("cora", "export mine").fails(1, "an admin");
    lab.ok("user add cora");
    lab.run_as("cora", "requeue 1").fails(1, "erased, by `rota user remove`");
    lab.run_as("cora", "run -- true").ok();
    lab.run_as("cora", "cancel 7").ok();
}

#[test]
fn a_user_whom_the_system_has_forgotten_can_be_removed_and_stays_barred() {
    let Some(mut lab) = Lab::shared(WORKSTATION) else { return };
    let job = lab.submit_as("gus", "--hold -- true");
    lab.delete_user("gus");
    lab.ok("user remove gus --yes");
    assert_eq!(lab.show(job)["state"], "cancelled");
    lab.kill_server();
    lab.start();
    lab.run_as("gus", "submit -- true").fails(1, "gus has been removed");
}

#[test]
fn a_removed_user_is_barred_on_the_nodes_too() {
    if !has_root() {
        return;
    }
    let lab = Cluster::with(2, "");
    lab.run_on("ws2", "run -- true").ok();
    lab.ok(&format!("user remove {STUDENT} --yes"));
    lab.run_on("ws2", "run -- true").fails(1, "has been removed from this lab");
    lab.run_on("ws2", "queue").ok();
}

#[test]
fn a_renamed_node_keeps_its_key_jobs_rules_and_history() {
    let mut lab = Cluster::with(2, "[partitions.all]\nnodes = 'ws[1-2]' # both\n");
    let ended = lab.submit("--nodelist ws2 :: echo before");
    lab.await_state(ended, "completed");
    let running = lab.gated("--nodelist ws2 --gpus 2", "gate");
    let waiting = lab.submit("--nodelist ws2 --gpus 1 -- true");
    lab.at_gate("gate");
    lab.run("node rename ws2 ws1").fails(1, "there is a node ws1 already");
    lab.run("node rename ws3 owl").fails(1, "ws3");
    lab.run("node rename ws2 a/b").fails(1, "a/b");
    lab.ok("node rename ws2 owl");

    assert!(lab.node("ws2").is_null() && lab.node("owl")["gpus_free"] == 0);
    assert_eq!(
        (&lab.node("owl")["state"], &lab.show(waiting)["state"]),
        (&json!("up"), &json!("pending"))
    );
    assert!(lab.read("home/rota.toml").contains("nodes = \"ws1,owl\" # both"));
    lab.ok("config reload");
    until("the node knows its name", || lab.read("ws2/membership.json").contains("owl"));
    lab.kill_server();
    lab.start();
    lab.await_node("owl", "up");
    lab.open("gate");
    for job in [ended, running, waiting] {
        let runs = lab.await_state(job, "completed")["runs"].to_string();
        assert!(runs.contains("owl") && !runs.contains("ws2"), "{runs}");
    }
    assert_eq!(lab.ok(&format!("logs {ended}")), "before\n");

    lab.kill_node("ws2");
    lab.ok("node rename owl hawk");
    lab.start_node("ws2", "");
    lab.await_node("hawk", "up");
    lab.ok(&format!("requeue {ended}"));
    lab.await_state(ended, "completed");
}

#[test]
fn the_servers_own_node_keeps_its_new_name_over_a_restart() {
    let mut lab = Lab::workstation();
    let job = lab.gated("--gpus 1", "gate");
    lab.at_gate("gate");
    lab.ok("node rename ws1 owl");
    lab.open("gate");
    lab.await_state(job, "completed");
    lab.stop_server();
    lab.start();
    lab.ok("run --gpus 4 --nodelist owl -- true");
    assert_eq!(lab.list("nodes").len(), 1);
}

#[test]
fn nothing_waits_for_a_removed_node() {
    let owner = "[accounts.a]\n[[owners]]\naccount = 'a'\nnode = 'ws2'\n";
    let mut lab = Cluster::with(2, owner);
    lab.ok("drain ws2");
    let job = lab.submit("--nodelist ws2 -- true");
    let removed = lab.run("node remove ws2");
    assert!(removed.err.contains(&format!("job {job} can never start")), "{}", removed.err);
    lab.await_exit("ws2");
    lab.stop_server();
    lab.start();
    lab.ok("config reload");
    for line in ["nodes", "gpus", "doctor"] {
        assert!(!lab.run(line).out.contains("ws2"), "{line}: {}", lab.run(line).out);
    }
    let listed = Output::of(lab.command("-N").arg0("sinfo")).ok();
    assert!(listed.contains("ws1") && !listed.contains("ws2"), "{listed}");
    assert!(lab.ok(&format!("why {job}")).contains("never"), "{}", lab.ok(&format!("why {job}")));
    assert_eq!(lab.list("queue")[0]["reason"], "node_unavailable");
    assert_eq!(Output::of(lab.command("-h -o %r").arg0("squeue")).ok(), "BadConstraints\n");
    lab.run("submit --nodelist ws2 -- true").fails(1, "ws2");
    Output::of(&mut lab.command_on("ws2", "queue")).fails(1, "has been removed from its cluster");
    lab.join("ws2", "");
    lab.await_state(job, "completed");
}

#[test]
fn a_node_that_was_removed_while_silent_stops_its_jobs_when_it_is_back() {
    let mut lab = Cluster::with(2, "");
    let jobs = ["one", "two"].map(|gate| lab.gated("--nodelist ws2 --gpus 1", gate));
    let processes = ["one", "two"].map(|gate| lab.at_gate(gate));
    let both = format!("jobs {} and {}", jobs[0], jobs[1]);
    lab.kill_node("ws2");
    lab.await_node("ws2", "silent");
    lab.ok("node rename ws2 owl");
    lab.run("node remove owl").fails(1, &format!("{both} are running on owl"));
    let said = lab.run("node remove owl --force").err;
    assert!(said.contains(&format!("{both} may still be running there")), "{said}");
    lab.kill_server();
    lab.start();
    assert!(processes.into_iter().all(is_alive));

    for saying in [format!("the cluster, so it has stopped {both}\n"), "the cluster\n".into()] {
        Output::of(&mut lab.command_on("ws2", "node"))
            .fails(1, &format!("node, owl, from {saying}"));
        assert!(!processes.into_iter().any(is_alive));
        assert_eq!(lab.ok("audit").matches("owl is back after its removal").count(), 1);
    }
    lab.join("ws2", "");
}

#[test]
fn a_node_that_a_restored_server_does_not_know_leaves_its_jobs_running() {
    let mut lab = Cluster::with(1, "");
    lab.write("backup", lab.ok("export"));
    lab.join("ws2", "");
    lab.ok("node rename ws2 owl");
    until("the node knows its name", || lab.read("ws2/membership.json").contains("owl"));
    let job = lab.gated("--nodelist owl", "gate");
    let process = lab.at_gate("gate");
    lab.stop_server();
    fs::rename(lab.path("home/state"), lab.path("lost")).unwrap();
    lab.ok("import backup");
    lab.start();
    assert_eq!(lab.await_exit("ws2"), Some(1));
    let log = lab.read("ws2.log");
    assert!(
        log.contains("key of owl's") && log.contains(&format!("running here: job {job}")),
        "{log}"
    );
    assert!(is_alive(process));
    lab.open("gate");
}

#[test]
fn a_change_names_only_the_jobs_that_it_strands() {
    let lab = Cluster::with(2, "");
    let [first, second, third] = ["--nodelist ws2", "--gpus 2", "--gpus 2"]
        .map(|options| lab.submit(&format!("--hold {options} -- true")));
    lab.ok("drain ws1 ws2");
    lab.ok(&format!("release {first} {second} {third}"));
    let said = lab.run("node remove ws2").err;
    assert!(said.contains(&format!("without ws2, job {first} can never start")), "{said}");
    let said = lab.run("account limit default per_job.gpus=1").err;
    assert!(said.contains(&format!("rules, jobs {second} and {third} can never start")), "{said}");
    for line in ["account add optics", "config reload"] {
        let output = lab.run(line);
        assert!(output.code == 0 && !output.err.contains("never"), "{}", output.err);
    }
}

#[test]
fn a_node_in_a_shared_table_is_invited_to_speak_for_everyone() {
    let lab = Cluster::with(1, "[nodes.'ws[2-4]']\nweight = 7\n");
    lab.token("ws3 --speaks-for everyone");
    let rules = lab.read("home/rota.toml");
    let tables =
        "[nodes.\"ws[2,4]\"]\nweight = 7\n[nodes.ws3]\nweight = 7\nspeaks_for = \"everyone\"\n";
    assert!(rules.ends_with(tables), "{rules}");
}

#[test]
fn the_service_of_a_removed_node_ends_without_a_failure_so_that_it_is_not_restarted() {
    if !has_root() {
        return;
    }
    let mut lab = Cluster::with(2, "");
    lab.ok("node remove ws2");
    lab.await_exit("ws2");
    let as_system = "mount -t tmpfs none /var/lib; cp -a ws2 /var/lib/rota; exec ./rota service";
    // It must not see the manual's machines, whose supervisors have the same folder and would be stopped.
    let apart = "--mount --pid --fork --mount-proc sh -ec";
    let ended = Output::of(lab.command_of("unshare", apart).arg(as_system));
    assert!(
        ended.code == 0 && ended.err.contains("an admin has removed this node"),
        "{}",
        ended.err
    );
}

#[test]
fn a_renamed_node_keeps_its_bookings_and_they_do_not_move() {
    let mut lab = Cluster::with(2, "");
    lab.join("ws3", "");
    lab.ok("book pinned --gpus 1 --user ann --node ws2 --at now --for 1d");
    lab.ok("book anywhere --gpus 3 --user bo --at now --for 1d");
    let (bookings, rows) = (json!(lab.list("bookings")).to_string(), lab.list("audit").len());
    lab.ok("node rename ws2 ws2b");
    assert_eq!(json!(lab.list("bookings")).to_string(), bookings.replace("ws2", "ws2b"));
    assert_eq!(lab.list("audit").len(), rows + 1);
}

#[test]
fn any_command_that_names_a_new_group_has_it_looked_up() {
    let Some(lab) = lab_with_groups(false) else { return };
    lab.set_group("class", 61_203, &["gus"]);
    lab.run("book tue --gpus 2 --user @clas --at now --for 1d").fails(1, "no group `clas`");
    lab.ok("book tue --gpus 2 --user @class --at now --for 1d");
    lab.run_as("gus", "run --booking tue --gpus 2 -- true").ok();
}

#[test]
fn a_groups_budget_is_each_members_own() {
    let Some(lab) = lab_with_groups(false) else { return };
    lab.set_group("optics", OPTICS, &["ann", "bo"]);
    let budget = "[limits]\nper_user.gpu_hours = 9\nexcept.'@optics'.per_user.gpu_hours = 0.0001\n";
    lab.write("home/rota.toml", lab.read("home/rota.toml") + budget);
    lab.ok("config reload");
    lab.run_as("ann", "run --gpus 4 -- sleep 0.2").ok();
    let job = lab.submit_as("ann", "--gpus 1 -- true");
    assert_eq!(lab.json(&format!("why {job}"))["limit"]["resource"], "gpu_hours");
    let rows: Vec<Value> =
        lab.list("usage --budgets").iter().map(|row| row["user"].clone()).collect();
    assert_eq!(json!(rows), json!(["ann", "@optics", null]));
    lab.run_as("bo", "run --gpus 1 -- true").ok();
    lab.set_group("optics", OPTICS, &["bo"]);
    lab.await_state(job, "completed");
}

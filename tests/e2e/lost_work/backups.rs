//! A backup is imported after the server that made it has gone on working.

use rota_tests::cluster::Cluster;
use rota_tests::*;

/// Loses the server's database, and starts it again from `backup`. Returns what `import` said.
fn restore(lab: &mut Lab) -> String {
    lab.kill_server();
    std::fs::remove_dir_all(lab.path("home/state/db")).unwrap();
    let import = lab.run("import backup");
    assert_eq!(import.code, 0, "{}", import.err);
    lab.start();
    import.err
}

/// An empty lab on which `old`'s backup has been imported, and what `import` said.
fn restore_elsewhere(old: &Lab) -> (Lab, String) {
    let new = Lab::idle("");
    new.write("backup", old.read("backup"));
    let import = new.run("import backup");
    assert_eq!(import.code, 0, "{}", import.err);
    (new, import.err)
}

#[test]
fn no_id_is_given_twice() {
    let old = Lab::workstation();
    old.ok("run -- true");
    old.ok("export backup");
    old.submit("--hold --array 0-499 -- true");
    let last = old.submit("--hold -- true");
    let (new, said) = restore_elsewhere(&old);
    let next = new.started().submit("--hold -- true");
    assert!(next > last, "{next} had been given, as had all up to {last}");
    assert!(said.contains(&next.to_string()), "{said}");
}

#[test]
fn a_job_that_may_have_run_since_comes_back_held_for_its_user_to_release() {
    let Some(mut lab) = Lab::shared(WORKSTATION) else { return };
    lab.gated("--gpus 4", "gate");
    let job = lab.submit_as("ann", "--gpus 1 :: echo ran >> runs");
    lab.ok("export backup");
    lab.open("gate");
    lab.ok(&format!("wait {job}"));
    let said = restore(&mut lab);
    lab.ok("run --gpus 4 -- true");
    let back = lab.show(job);
    assert!(back["state"] == "pending" && !back["held_by"].is_null(), "{back}");
    assert!(said.contains("held"), "{said}");
    for verb in ["why", "logs"] {
        let Output { out, err, .. } = lab.run_as("ann", &format!("{verb} {job}"));
        let words = (out + &err).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains("may have run after the backup"), "{words}");
    }
    assert_eq!(lab.read("ann/runs"), "ran\n");
    lab.run_as("ann", &format!("release {job}")).ok();
    lab.ok(&format!("wait {job}"));
}

#[test]
fn a_job_that_waited_in_the_backup_and_runs_now_is_adopted() {
    for node in ["ws2", "ws1"] {
        let mut lab = Cluster::with(2, "");
        let place = format!("--nodelist {node} --gpus 2");
        lab.gated(&place, "first");
        let job = lab.submit(&format!("{place} :: echo >> starts; {}; exit 7", lab.gate("gate")));
        lab.ok("export backup");
        lab.open("first");
        let process = lab.at_gate("gate");
        restore(&mut lab);
        lab.ok(&format!("run --nodelist {node} -- true"));
        assert!(is_alive(process), "the job on {node} was stopped");
        assert_eq!(lab.show(job)["state"], "running", "on {node}");
        lab.open("gate");
        assert_eq!(lab.run(&format!("wait {job}")).code, 7);
        assert_eq!(lab.read("starts"), "\n");
    }
}

#[test]
fn a_job_that_the_backup_lacks_keeps_its_card_until_it_has_finished() {
    for node in ["ws2", "ws1"] {
        let mut lab = Cluster::with(2, "");
        lab.ok("export backup");
        let on_node = |line: &str| format!("--nodelist {node} {line}");
        let script = format!("echo $ROTA_GPUS > card; {}; touch finished", lab.gate("gate"));
        // Its id is one that no job below could be given again.
        lab.submit("--hold --array 0-9 -- true");
        lab.submit(&on_node(&format!("--gpus 1 :: {script}")));
        let process = lab.at_gate("gate");
        restore(&mut lab);
        let other = lab.ok(&format!("run {}", on_node("--gpus 1 -- printenv ROTA_GPUS")));
        assert!(is_alive(process), "the job on {node} was stopped");
        assert_ne!(other, lab.read("card"), "on {node}");
        let both = lab.submit(&on_node("--gpus 2 -- test -e finished"));
        assert_eq!(lab.show(both)["state"], "pending", "on {node}");
        lab.open("gate");
        lab.ok(&format!("wait {both}"));
    }
}

#[test]
fn the_policys_files_come_back() {
    let script = "local rules = require('rules')\n\
                  function slurm_job_submit() slurm.log_user(rules.answer) return slurm.ERROR end\n\
                  function slurm_job_modify() return slurm.SUCCESS end\n";
    let files = [("home/p.lua", script), ("home/rules.lua", "return { answer = 'not today' }\n")];
    let old = Lab::idle(&format!("{WORKSTATION}[policy]\nscript = 'p.lua'\ntime = '20s'"));
    files.iter().for_each(|(name, text)| old.write(name, text));
    let old = old.started();
    old.ok("export backup");
    let (new, _) = restore_elsewhere(&old);
    files.iter().for_each(|(name, text)| assert_eq!(new.read(name), *text, "{name}"));
    let new = new.started();
    new.ok("config reload");
    new.run("submit -- true").fails(1, "not today");
}

#[test]
fn a_pipeline_whose_head_has_ended_since_goes_on() {
    let mut lab = Lab::workstation();
    let head = lab.gated("", "head");
    let middle = lab.submit(&format!("--dependency afterok:{head} :: {}", lab.gate("middle")));
    let tail = lab.submit(&format!("--dependency afterok:{middle} -- true"));
    lab.ok("export backup");
    lab.open("head");
    lab.at_gate("middle");
    restore(&mut lab);
    lab.await_state(head, "node_fail");
    assert_eq!(lab.show(middle)["state"], "running");
    lab.ok(&format!("release {tail}"));
    assert_eq!(lab.show(tail)["state"], "pending");
    lab.open("middle");
    lab.ok(&format!("wait {tail}"));
}

#[test]
fn a_held_job_outlives_the_cancel_of_one_that_it_waits_for_but_not_its_failure() {
    let old = Lab::workstation();
    old.gated("--gpus 4", "gate");
    let (done, failing) = (old.submit("--gpus 1 -- true"), old.submit("--gpus 1 -- false"));
    let [kept, doomed] =
        [done, failing].map(|on| old.submit(&format!("--dependency afterok:{on} -- true")));
    old.ok("export backup");
    let new = restore_elsewhere(&old).0.started();
    new.ok(&format!("cancel {done}"));
    new.ok(&format!("release {failing}"));
    new.await_state(doomed, "cancelled");
    assert_eq!(new.show(kept)["held_by"], "the import");
    new.ok(&format!("release {kept}"));
    new.ok(&format!("wait {kept}"));
}

#[test]
fn imported_rules_with_a_hook_are_closed_to_other_users_before_any_server_starts() {
    let old = Lab::with(&format!("{WORKSTATION}[notify]\ncommand = ['true', 'token']\n"));
    old.ok("export backup");
    let (new, _) = restore_elsewhere(&old);
    let rules = new.path("home/rota.toml").metadata().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&rules) & 0o044, 0);
}

#[test]
fn a_backup_replaces_an_earlier_one_and_no_other_file() {
    let lab = Lab::workstation();
    lab.write("backup", "");
    lab.ok("export backup");
    lab.ok("export backup");
    for text in ["x", "print('a script that is longer than the opening of a backup')"] {
        lab.write("save.py", text);
        lab.run("export save.py").fails(1, "is no backup");
        assert_eq!(lab.read("save.py"), text);
    }
}
